//! Layers that move data without looking at it.

use tenon::graph::layers::{Broadcast, Concat, Pad, PadMode, Reshape, Slice, Split, Transpose};
use tenon::graph::{Result, TensorId};

use super::builder::{CaseBuilder, Outputs};
use super::families::Family;
use super::fill::{Values, specials};
use super::reduction::axis;
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("Reshape", reshape, 12, |_, _| Class::Moved),
        Family::new("Transpose", transpose, 60, |_, _| Class::Moved),
        Family::new("Concat", concat, 40, |_, _| Class::Moved),
        Family::new("Split", split, 32, |_, _| Class::Moved),
        Family::new("Slice", slice, 48, |_, _| Class::Moved),
        Family::new("Pad", pad, 32, |_, _| Class::Moved).of(PadMode::ALL),
        Family::new("Broadcast", broadcast, 32, |_, _| Class::Moved),
    ]
}

pub(super) fn moved(s: &mut CaseBuilder, least_rank: usize) -> Result<(TensorId, Vec<usize>)> {
    let fill = s.spiced(Values::Any, specials::ALL);
    let input = s.any_first_input(least_rank, fill)?;
    Ok((input, s.shape(input)))
}

/// An order of `rank` axes. The plainest swaps the last two.
fn permutation(s: &mut CaseBuilder, rank: usize) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..rank);
    for place in (1..rank).rev() {
        let back = s.sampler.int(&format!("order{}", rank - 1 - place), 0..=place);
        let back = if place == rank - 1 && back < 2 { back ^ 1 } else { back };
        axes.swap(place, place - back);
    }
    axes
}

pub(super) fn reshape(s: &mut CaseBuilder) -> Outputs {
    let (input, old) = moved(s, 0)?;
    let cut = s.sampler.int("cut", 0..=old.len());
    let shape = match s.sampler.int("form", 0..=3) {
        0 => vec![old[..cut].iter().product(), old[cut..].iter().product()],
        1 => vec![old.iter().product()],
        2 => [&old[..cut], &[1], &old[cut..]].concat(),
        _ => permutation(s, old.len()).into_iter().map(|axis| old[axis]).collect(),
    };
    s.add(Reshape::new().shape(shape), &[input])
}

pub(super) fn transpose(s: &mut CaseBuilder) -> Outputs {
    let (input, shape) =
        if s.elements.quantized && !s.is_chain && s.sampler.one_in(8, "per_channel") {
            let shape = s.sampler.shape(1);
            let (info, axis) =
                (s.tensor("input", &shape), s.sampler.axis("scale_axis", shape.len()));
            let info = s.in_groups(info, axis, None);
            (s.operand("input", info, Values::Any, false)?, shape)
        } else {
            moved(s, 0)?
        };
    let axes = permutation(s, shape.len());
    s.add(Transpose::new().axes(axes), &[input])
}

pub(super) fn concat(s: &mut CaseBuilder) -> Outputs {
    let (first, mut shape) = moved(s, 1)?;
    let (axis, mut inputs) = (axis(s, first), vec![first]);
    for part in 0..s.sampler.pick("parts", &[1, 2, 3, 0, 8, 1]) {
        let name = format!("part{part}");
        if s.sampler.one_in(8, &format!("repeated_{name}")) {
            inputs.push(first);
            continue;
        }
        let is_empty = !s.is_chain && s.sampler.one_in(12, &format!("empty_{name}"));
        shape[axis] = if is_empty { 0 } else { s.sampler.size(&name) };
        let is_constant = s.sampler.one_in(4, &format!("constant_{name}"));
        inputs.push(s.operand(&name, s.like(first, &shape), Values::Any, is_constant)?);
    }
    if s.sampler.flag("reversed") {
        inputs.reverse();
    }
    s.add(Concat::new().axis(axis), &inputs)
}

pub(super) fn split(s: &mut CaseBuilder) -> Outputs {
    let (input, shape) = moved(s, 1)?;
    let axis = axis(s, input);
    let (mut left, mut sizes) = (shape[axis], Vec::new());
    for part in 0..s.sampler.pick("parts", &[1, 2, 0, 5]) {
        let least = usize::from(s.is_chain || !s.sampler.one_in(8, "empty_parts"));
        if left > least {
            sizes.push(s.sampler.int(&format!("part{part}"), least..=left - least));
            left -= sizes[sizes.len() - 1];
        }
    }
    sizes.push(left);
    s.add(Split::new().axis(axis).sizes(sizes), &[input])
}

pub(super) fn slice(s: &mut CaseBuilder) -> Outputs {
    let (input, shape) = moved(s, 0)?;
    let mut op = Slice::new();
    for (&size, place) in shape.iter().zip((0..shape.len()).rev()) {
        let step: isize = s.sampler.seldom(3, &format!("step{place}"), &[1, 2, -1, 3, -2]);
        let skipped = s.sampler.int(&format!("skipped{place}"), 0..=size.saturating_sub(1) / 2);
        let most = (size - skipped).div_ceil(step.unsigned_abs());
        op.starts.push(if step > 0 { skipped } else { size.saturating_sub(skipped + 1) });
        op.sizes.push(most - s.sampler.int(&format!("cut{place}"), 0..=most / 2));
        op.steps.push(step);
    }
    s.add(op, &[input])
}

pub(super) fn pad(s: &mut CaseBuilder) -> Outputs {
    let mode = s.variant(PadMode::ALL);
    let (input, shape) = moved(s, 1)?;
    // In a chain, it is the padding of rows and columns that a convolution takes in.
    let is_spatial = s.is_chain && !s.sampler.one_in(4, "every_axis");
    let [before, after] = ["before", "after"].map(|side| {
        let cells = |place| match place {
            0 | 3.. if is_spatial => 0,
            _ => s.sampler.pick(&format!("{side}{place}"), &[0, 1, 2, 0, 1, 5]),
        };
        (0..shape.len()).rev().map(cells).collect()
    });
    let mut operands = vec![input];
    if mode == PadMode::Constant && s.sampler.flag("value") {
        operands.push(s.parameter("value", s.like(input, &[]), Values::Any)?);
    }
    s.add(Pad::new().before(before).after(after).mode(mode), &operands)
}

fn broadcast(s: &mut CaseBuilder) -> Outputs {
    let shape = s.sampler.shape(0);
    let (narrow, fill) =
        (s.sampler.narrowed("repeated", &shape), s.spiced(Values::Any, specials::ALL));
    let input = s.first_input(&narrow, fill)?;
    s.add(Broadcast::new().shape(shape), &[input])
}
