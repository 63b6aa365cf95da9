//! Operators that take a regular part of a tensor.

use tenon_graph::layers::{BinaryFunction, Comparison, Gather, GatherElements};
use tenon_graph::{Shape, TensorId};

use super::creation::counting;
use super::{Operands, Operator, Prepared, Site, builtin, one};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::{Stride, resolve_axes, resolve_axis, to_size};
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(45, "STRIDED_SLICE", 4, strided_slice),
    builtin(65, "SLICE", 3, |_| one(slice)),
    builtin(105, "REVERSE_V2", 2, |_| one(reverse)),
    builtin(112, "REVERSE_SEQUENCE", 2, reverse_sequence),
];

fn slice(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [x, begin, sizes] = operands.inputs()?;
    let (shape, sizes) = (t.shape(x), t.read_i64s(sizes)?);
    let fits = sizes.len() == shape.len() && t.info(begin).shape() == [shape.len()];
    ensure!(fits, "it needs one start and one size for each axis of {shape:?}");
    if !t.is_constant(begin) && !sizes.contains(&-1) {
        return moving_window(t, x, begin, &sizes);
    }
    let mut strides = Vec::new();
    for ((start, size), available) in t.read_sizes(begin)?.into_iter().zip(sizes).zip(shape) {
        strides.push(Stride::contiguous(
            start,
            if size == -1 { available.saturating_sub(start) } else { to_size(size)? },
        ));
    }
    t.slice(x, &strides)
}

/// A slice of known size whose start is data. A `Gather` lets one plan serve every start.
fn moving_window(
    t: &mut Tracer,
    mut x: TensorId,
    begin: TensorId,
    sizes: &[i64],
) -> Result<TensorId> {
    for (axis, &size) in sizes.iter().enumerate() {
        let (size, available) = (to_size(size)?, t.shape(x)[axis]);
        ensure!(size <= available, "it cannot take {size} of {available} elements");
        if size < available {
            let start = t.slice_axis(begin, 0, Stride::contiguous(axis, 1))?;
            let offsets = counting(t, t.data_type(start), &[size], 0)?;
            let indices = t.binary(BinaryFunction::Add, offsets, start)?;
            x = t.add(Gather::new().axis(axis), &[x, indices])?;
        }
    }
    Ok(x)
}

/// The masks of `STRIDED_SLICE`, with one bit for each entry of `begin` and `end`.
#[derive(Clone, Copy)]
struct Masks {
    open_begin: i64,
    open_end: i64,
    ellipsis: i64,
    new_axis: i64,
    shrink: i64,
    /// Whether each end counts from its begin.
    relative_ends: bool,
}

fn strided_slice(site: &Site) -> Prepared {
    let options = site.options();
    let masks = Masks {
        open_begin: options.int("begin_mask"),
        open_end: options.int("end_mask"),
        ellipsis: options.int("ellipsis_mask"),
        new_axis: options.int("new_axis_mask"),
        shrink: options.int("shrink_axis_mask"),
        relative_ends: options.flag("offset"),
    };
    ensure!(masks.ellipsis.count_ones() <= 1, "it has more than one ellipsis");
    one(move |t, operands| {
        let [x, begin, end, steps] = operands.inputs()?;
        let (begin, end, steps) = (t.read_i64s(begin)?, t.read_i64s(end)?, t.read_i64s(steps)?);
        let fits = begin.len() <= 32 && [end.len(), steps.len()] == [begin.len(); 2];
        ensure!(fits, "{begin:?}, {end:?} and {steps:?} make no slice");
        let (strides, shape) = masks.resolve(&t.shape(x), &begin, &end, &steps)?;
        let part = t.slice(x, &strides)?;
        Ok(t.reshape(part, shape)?)
    })
}

impl Masks {
    /// What is taken from each axis of `input`, and the shape of the result.
    fn resolve(
        self,
        input: &[usize],
        begin: &[i64],
        end: &[i64],
        steps: &[i64],
    ) -> Result<(Vec<Stride>, Shape)> {
        let has = |mask: i64, entry: usize| mask >> entry & 1 == 1;
        let mut strides: Vec<_> = input.iter().map(|&size| Stride::contiguous(0, size)).collect();
        let (mut shape, mut axis) = (Shape::new(), 0);
        for entry in 0..begin.len() {
            if has(self.ellipsis, entry) {
                let later = (entry + 1..begin.len()).filter(|&later| !has(self.new_axis, later));
                let next = input.len().saturating_sub(later.count()).max(axis);
                shape.extend_from_slice(&input[axis..next]);
                axis = next;
                continue;
            }
            if has(self.new_axis, entry) {
                shape.push(1);
                continue;
            }
            let Some(&size) = input.get(axis) else {
                bail!("it slices more axes than {input:?} has")
            };
            let start = Some(begin[entry]).filter(|_| !has(self.open_begin, entry));
            if has(self.shrink, entry) {
                let index = start.unwrap_or(0);
                let Ok(index) = resolve_axis(index, size) else {
                    bail!("{size} elements have no index {index}")
                };
                strides[axis] = Stride::contiguous(index, 1);
            } else {
                let stop = Some(end[entry]).filter(|_| !has(self.open_end, entry));
                strides[axis] = match stop {
                    Some(length) if self.relative_ends => span(size, start, length, steps[entry])?,
                    _ => Stride::python(size, start, stop, steps[entry])?,
                };
                shape.push(strides[axis].count);
            }
            axis += 1;
        }
        shape.extend_from_slice(&input[axis..]);
        Ok((strides, shape))
    }
}

/// A slice whose end lies `length` beyond its start, wherever on the axis that turns out to be.
fn span(size: usize, start: Option<i64>, length: i64, step: i64) -> Result<Stride> {
    let rest = Stride::python(size, start, None, step)?;
    let distance = if length.signum() == step.signum() { length.unsigned_abs() } else { 0 };
    let (count, available) = (distance.div_ceil(step.unsigned_abs()), rest.count);
    // LiteRT would leave the end of its output unwritten.
    ensure!(count <= available as u64, "it takes {count} elements where the axis has {available}");
    Ok(if count == 0 { Stride::contiguous(0, 0) } else { Stride { count: count as usize, ..rest } })
}

fn reverse(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [x, axes] = operands.inputs()?;
    let mut strides = t.whole(x);
    for axis in resolve_axes(&t.read_i64s(axes)?, t.rank(x))? {
        strides[axis] = Stride::reversed(strides[axis].count);
    }
    t.slice(x, &strides)
}

/// Step `i` of a sequence of length `n` reads step `n - 1 - i`, and later steps read themselves.
fn reverse_sequence(site: &Site) -> Prepared {
    let axes = ["sequence_axis", "batch_axis"].map(|name| site.options().int(name));
    one(move |t, operands| {
        let [x, lengths] = operands.inputs()?;
        let shape = t.shape(x);
        let (time, batch) =
            (resolve_axis(axes[0], shape.len())?, resolve_axis(axes[1], shape.len())?);
        let mut per_batch = Shape::from_elem(1, shape.len());
        per_batch[batch] = shape[batch];
        let lengths = t.reshape(lengths, per_batch)?;
        let steps = counting(t, t.data_type(lengths), &shape, time)?;
        let last = t.binary_scalar(BinaryFunction::Sub, lengths, 1.0)?;
        let mirrored = t.binary(BinaryFunction::Sub, last, steps)?;
        let inside = t.compare(Comparison::Less, steps, lengths)?;
        let sources = t.select(inside, mirrored, steps)?;
        let sources = t.broadcast_to(sources, &shape)?;
        Ok(t.add(GatherElements::new().axis(time), &[x, sources])?)
    })
}
