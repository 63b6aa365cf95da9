//! Layers whose indices are data.

use tenon::graph::layers::{
    Gather, GatherElements, GatherNd, NonZero, ScatterElements, ScatterFunction, ScatterNd,
};
use tenon::graph::{Op, Result, TensorId};
use tenon::{DataType, TensorInfo};

use super::fill::{Values, specials};
use super::movement::moved;
use super::quantization::Scales;
use super::reduction::axis;
use super::sketch::{Made, Sketch, unusable};

/// Indices into an axis of `size`. Stray ones lie outside it, and must fail the run.
fn indices(s: &mut Sketch, shape: &[usize], size: usize) -> Result<TensorId> {
    let size = size as i128;
    let values = match s.draw.pick("index_range", &[0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 2, 3]) {
        _ if size == 0 => return Err(unusable("nothing to index")),
        0 => Values::Stored(0, size - 1),
        1 => Values::Stored(-size, size - 1),
        2 => Values::Stored(size, size),
        _ => Values::Stored(-size - 1, -size - 1),
    };
    let index_type = s.draw.pick("index_type", &[DataType::Int32, DataType::Int64]);
    s.either("indices", TensorInfo::new(index_type, shape), values)
}

/// `leading`, and then up to two more axes.
fn list_shape(s: &mut Sketch, leading: &[usize]) -> Vec<usize> {
    let more = (0..s.draw.pick("index_rank", &[1, 0, 2])).map(|axis| format!("count{axis}"));
    leading
        .iter()
        .copied()
        .chain(Vec::from_iter(more).iter().map(|name| s.draw.size(name)))
        .collect()
}

pub(super) fn gather(s: &mut Sketch) -> Made {
    let (data, shape) = moved(s, 1)?;
    let axis = axis(s, data);
    let batch_axes =
        if s.draw.one_in(3, "batched") { s.draw.int("batch_axes", 0..=axis) } else { 0 };
    let list = list_shape(s, &shape[..batch_axes]);
    let indices = indices(s, &list, shape[axis])?;
    s.add(Gather::new().axis(axis).batch_axes(batch_axes), &[data, indices])
}

/// Data, an index for some of its elements, and the axis that they index.
fn by_element(s: &mut Sketch, data: TensorId) -> Result<(TensorId, usize)> {
    let (shape, axis) = (s.shape(data), axis(s, data));
    let cut = usize::from(s.draw.one_in(3, "fewer"));
    let mut list = Vec::from_iter(shape.iter().map(|&size| size - cut.min(size / 2)));
    list[axis] = s.draw.size("count");
    Ok((indices(s, &list, shape[axis])?, axis))
}

fn by_coordinates(s: &mut Sketch, data: TensorId, batch_axes: usize) -> Result<TensorId> {
    let shape = s.shape(data);
    let depth = s.draw.int("depth", 1..=shape.len() - batch_axes);
    let mut list = list_shape(s, &shape[..batch_axes]);
    list.push(depth);
    indices(s, &list, shape[batch_axes..][..depth].iter().copied().min().unwrap_or(0))
}

pub(super) fn gather_elements(s: &mut Sketch) -> Made {
    let (data, _) = moved(s, 1)?;
    let (indices, axis) = by_element(s, data)?;
    s.add(GatherElements::new().axis(axis), &[data, indices])
}

pub(super) fn gather_nd(s: &mut Sketch) -> Made {
    let (data, shape) = moved(s, 1)?;
    let batch_axes = s.draw.int("batch_axes", 0..=(shape.len() - 1).min(2));
    let indices = by_coordinates(s, data, batch_axes)?;
    s.add(GatherNd::new().batch_axes(batch_axes), &[data, indices])
}

/// Adds a scatter with an update for all that `gather` would read.
fn scatter(s: &mut Sketch, op: Op, gather: Op, [data, indices]: [TensorId; 2]) -> Made {
    let updates = s.builder.infer(&gather, &[data, indices])?.remove(0);
    // An element may be updated many times over.
    let is_real = s.elements.quantized || s.elements.data_type.is_float();
    let is_product = s.variant(ScatterFunction::ALL) == ScatterFunction::Mul;
    let values = if is_real && is_product { Values::Within(0.9, 1.1) } else { Values::Any };
    let updates = s.operand("updates", updates, values, false)?;
    s.add(op, &[data, indices, updates])
}

pub(super) fn scatter_elements(s: &mut Sketch) -> Made {
    s.scales = Scales::Moderate;
    let (function, data) = (s.variant(ScatterFunction::ALL), s.any_subject(1, Values::Any)?);
    let (indices, axis) = by_element(s, data)?;
    let op = ScatterElements::new().axis(axis).function(function);
    scatter(s, op.into(), GatherElements::new().axis(axis).into(), [data, indices])
}

pub(super) fn scatter_nd(s: &mut Sketch) -> Made {
    s.scales = Scales::Moderate;
    let (function, data) = (s.variant(ScatterFunction::ALL), s.any_subject(1, Values::Any)?);
    let indices = by_coordinates(s, data, 0)?;
    scatter(s, ScatterNd::new().function(function).into(), GatherNd::new().into(), [data, indices])
}

pub(super) fn non_zero(s: &mut Sketch) -> Made {
    let fill = s.spiced(Values::Grid(4.0), specials::NOT_FINITE);
    let input = s.any_subject(0, fill)?;
    s.add(NonZero::new(), &[input])
}
