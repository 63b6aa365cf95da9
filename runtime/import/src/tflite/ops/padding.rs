//! Operators that put cells around or between a tensor's elements.

use tenon_graph::TensorId;
use tenon_graph::layers::{Pad, PadMode};

use super::elements::requantize;
use super::{Operands, Operator, Prepared, Site, builtin, one};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::Stride;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(34, "PAD", 2, |_| one(pad)),
    builtin(60, "PADV2", 2, |_| one(pad)),
    builtin(100, "MIRROR_PAD", 2, mirror_pad),
    builtin(203, "DILATE", 3, |_| one(dilate_operator)),
];

/// The sizes before and after each axis.
pub(super) fn read_pairs(t: &mut Tracer, pairs: TensorId) -> Result<Vec<[usize; 2]>> {
    let sizes = t.read_sizes(pairs)?;
    let (pairs, []) = sizes.as_chunks() else { bail!("{sizes:?} are no pairs of sizes") };
    Ok(pairs.to_vec())
}

fn layer(pads: &[[usize; 2]]) -> Pad {
    let side = |side: usize| pads.iter().map(|pair| pair[side]).collect();
    Pad::new().before(side(0)).after(side(1))
}

/// Pads with `value`, or with real zero.
pub(super) fn pad_by(
    t: &mut Tracer,
    x: TensorId,
    pads: &[[usize; 2]],
    value: Option<TensorId>,
) -> Result<TensorId> {
    if pads.iter().all(|&pair| pair == [0, 0]) {
        return Ok(x);
    }
    let like = t.info(x).clone();
    let value = value.map(|value| requantize(t, value, &like)).transpose()?;
    Ok(t.add(layer(pads), &Vec::from_iter([x].into_iter().chain(value)))?)
}

/// Cuts `margins` off both ends of each axis.
pub(super) fn crop(t: &mut Tracer, x: TensorId, margins: &[[usize; 2]]) -> Result<TensorId> {
    let mut strides = t.whole(x);
    for (stride, &[before, after]) in strides.iter_mut().zip(margins) {
        let Some(count) = stride.count.checked_sub(before.saturating_add(after)) else {
            bail!("it cannot cut {margins:?} off {}", t.info(x));
        };
        *stride = Stride::contiguous(before, count);
    }
    t.slice(x, &strides)
}

/// Spreads the elements along each axis `steps` apart, with `value` in between.
fn dilate(t: &mut Tracer, x: TensorId, steps: &[usize], value: TensorId) -> Result<TensorId> {
    let shape = t.shape(x);
    ensure!(
        steps.len() == shape.len() && !steps.contains(&0),
        "{shape:?} cannot be dilated by {steps:?}"
    );
    // Each element gets its gap after it, and the last gap is cut off again.
    let (mut split, mut gaps, mut merged, mut last_gaps) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (&size, &step) in shape.iter().zip(steps) {
        split.push(size);
        gaps.push([0, 0]);
        if step > 1 {
            split.push(1);
            gaps.push([0, step - 1]);
        }
        merged.push(size.saturating_mul(step));
        last_gaps.push([0, if size == 0 { 0 } else { step - 1 }]);
    }
    let x = t.reshape(x, split)?;
    let x = pad_by(t, x, &gaps, Some(value))?;
    let x = t.reshape(x, merged)?;
    crop(t, x, &last_gaps)
}

fn dilate_operator(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [x, steps, value] = operands.inputs()?;
    let steps = t.read_sizes(steps)?;
    dilate(t, x, &steps, value)
}

fn pad(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let pads = read_pairs(t, operands.input(1)?)?;
    pad_by(t, operands.input(0)?, &pads, operands.optional(2))
}

fn mirror_pad(site: &Site) -> Prepared {
    let mode = match site.options().int("mode") {
        0 => PadMode::Reflect,
        1 => PadMode::Symmetric,
        other => bail!("the mode {other} is unknown"),
    };
    one(move |t, operands| {
        let pads = read_pairs(t, operands.input(1)?)?;
        Ok(t.add(layer(&pads).mode(mode), &[operands.input(0)?])?)
    })
}
