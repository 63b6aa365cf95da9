//! Layers whose indices are data.

use tenon::graph::layers::{
    Gather, GatherElements, GatherNd, NonZero, ScatterElements, ScatterFunction, ScatterNd,
    UpdateSlice,
};
use tenon::graph::{Graph, Layer, Op, Result, TensorId};
use tenon::{DataType, TensorInfo};

use super::builder::{CaseBuilder, Outputs, unusable};
use super::families::Family;
use super::fill::{Values, specials};
use super::movement::moved;
use super::quantization::Scales;
use super::reduction::axis;
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("Gather", gather, 48, gather_class).named(["elements", "quantized rows"]),
        Family::new("GatherElements", gather_elements, 32, |_, _| Class::Moved),
        Family::new("GatherNd", gather_nd, 32, |_, _| Class::Moved),
        Family::new("ScatterElements", scatter_elements, 16, scatter_class)
            .of(ScatterFunction::ALL),
        Family::new("ScatterNd", scatter_nd, 16, scatter_class).of(ScatterFunction::ALL),
        Family::new("UpdateSlice", update_slice, 32, |_, _| Class::Moved)
            .named(["into a copy", "in place"]),
        Family::new("NonZero", non_zero, 16, |_, _| Class::Exact),
    ]
}

fn gather_class(graph: &Graph, layer: &Layer) -> Class {
    let [data, output] = [layer.inputs[0], layer.outputs[0]].map(|id| graph.info(id));
    if output.has_elements_of(data) { Class::Moved } else { Class::Rounded }
}

fn scatter_class(_: &Graph, layer: &Layer) -> Class {
    let (Op::ScatterElements(ScatterElements { function, .. })
    | Op::ScatterNd(ScatterNd { function, .. })) = layer.op
    else {
        unreachable!("{} is no scatter", layer.op.name())
    };
    match function {
        ScatterFunction::Replace => Class::Moved,
        ScatterFunction::Min | ScatterFunction::Max => Class::Exact,
        _ => Class::Sum,
    }
}

/// Indices into an axis of `size`. Stray ones lie outside it, and must fail the run.
fn indices(s: &mut CaseBuilder, shape: &[usize], size: usize) -> Result<TensorId> {
    let size = size as i128;
    let values = match s.sampler.pick("index_range", &[0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 2, 3]) {
        _ if size == 0 => return Err(unusable("nothing to index")),
        0 => Values::Stored(0, size - 1),
        1 => Values::Stored(-size, size - 1),
        2 => Values::Stored(size, size),
        _ => Values::Stored(-size - 1, -size - 1),
    };
    let index_type = s.sampler.pick("index_type", &[DataType::Int32, DataType::Int64]);
    s.either("indices", TensorInfo::new(index_type, shape), values)
}

/// `leading`, and then up to two more axes.
fn list_shape(s: &mut CaseBuilder, leading: &[usize]) -> Vec<usize> {
    let more = (0..s.sampler.pick("index_rank", &[1, 0, 2])).map(|axis| format!("count{axis}"));
    leading
        .iter()
        .copied()
        .chain(Vec::from_iter(more).iter().map(|name| s.sampler.size(name)))
        .collect()
}

/// Rows of an embedding table, as their real values.
fn quantized_rows(s: &mut CaseBuilder) -> Outputs {
    if !s.elements.quantized || s.elements.data_type.bits() > 8 {
        return Err(unusable("a table is quantized, in at most 8 bits"));
    }
    s.scales = Scales::Moderate;
    let block = s.sampler.pick("block", &[None, Some(32), Some(16), Some(5)]);
    let (rows, mut columns) = (s.sampler.size("rows"), s.sampler.width("columns"));
    if !s.sampler.one_in(4, "ragged") {
        columns = columns.next_multiple_of(block.unwrap_or(4));
    }
    let info = s.tensor("table", &[rows, columns]);
    let info = s.in_groups(info, usize::from(block.is_some()), block);
    let info = s.in_any_form(info);
    let table = s.parameter("table", info, Values::Any)?;
    let list = list_shape(s, &[]);
    let indices = indices(s, &list, rows)?;
    s.add(Gather::new(), &[table, indices])
}

fn gather(s: &mut CaseBuilder) -> Outputs {
    if s.variant(&[false, true]) {
        return quantized_rows(s);
    }
    let (data, shape) = moved(s, 1)?;
    let axis = axis(s, data);
    let batch_axes =
        if s.sampler.one_in(3, "batched") { s.sampler.int("batch_axes", 0..=axis) } else { 0 };
    let list = list_shape(s, &shape[..batch_axes]);
    let indices = indices(s, &list, shape[axis])?;
    s.add(Gather::new().axis(axis).batch_axes(batch_axes), &[data, indices])
}

/// Data, an index for some of its elements, and the axis that they index.
fn by_element(s: &mut CaseBuilder, data: TensorId) -> Result<(TensorId, usize)> {
    let (shape, axis) = (s.shape(data), axis(s, data));
    let cut = usize::from(s.sampler.one_in(3, "fewer"));
    let mut list = Vec::from_iter(shape.iter().map(|&size| size - cut.min(size / 2)));
    list[axis] = s.sampler.size("count");
    Ok((indices(s, &list, shape[axis])?, axis))
}

fn by_coordinates(s: &mut CaseBuilder, data: TensorId, batch_axes: usize) -> Result<TensorId> {
    let shape = s.shape(data);
    let depth = s.sampler.int("depth", 1..=shape.len() - batch_axes);
    let mut list = list_shape(s, &shape[..batch_axes]);
    list.push(depth);
    indices(s, &list, shape[batch_axes..][..depth].iter().copied().min().unwrap_or(0))
}

fn gather_elements(s: &mut CaseBuilder) -> Outputs {
    let (data, _) = moved(s, 1)?;
    let (indices, axis) = by_element(s, data)?;
    s.add(GatherElements::new().axis(axis), &[data, indices])
}

fn gather_nd(s: &mut CaseBuilder) -> Outputs {
    let (data, shape) = moved(s, 1)?;
    let batch_axes = s.sampler.int("batch_axes", 0..=(shape.len() - 1).min(2));
    let indices = by_coordinates(s, data, batch_axes)?;
    s.add(GatherNd::new().batch_axes(batch_axes), &[data, indices])
}

/// Adds a scatter with an update for all that `gather` would read.
fn scatter(s: &mut CaseBuilder, op: Op, gather: Op, [data, indices]: [TensorId; 2]) -> Outputs {
    let updates = s.builder.infer(&gather, &[data, indices])?.remove(0);
    // An element may be updated many times over.
    let is_real = s.elements.quantized || s.elements.data_type.is_float();
    let is_product = s.variant(ScatterFunction::ALL) == ScatterFunction::Mul;
    let values = if is_real && is_product { Values::Within(0.9, 1.1) } else { Values::Any };
    let updates = s.operand("updates", updates, values, false)?;
    s.add(op, &[data, indices, updates])
}

fn scatter_elements(s: &mut CaseBuilder) -> Outputs {
    s.scales = Scales::Moderate;
    let (function, data) = (s.variant(ScatterFunction::ALL), s.any_first_input(1, Values::Any)?);
    let (indices, axis) = by_element(s, data)?;
    let op = ScatterElements::new().axis(axis).function(function);
    scatter(s, op.into(), GatherElements::new().axis(axis).into(), [data, indices])
}

fn scatter_nd(s: &mut CaseBuilder) -> Outputs {
    s.scales = Scales::Moderate;
    let (function, data) = (s.variant(ScatterFunction::ALL), s.any_first_input(1, Values::Any)?);
    let indices = by_coordinates(s, data, 0)?;
    scatter(s, ScatterNd::new().function(function).into(), GatherNd::new().into(), [data, indices])
}

fn update_slice(s: &mut CaseBuilder) -> Outputs {
    let (in_place, (data, mut shape)) = (s.variant(&[false, true]), moved(s, 1)?);
    let axis = axis(s, data);
    let (size, rows) = (shape[axis] as i128, s.sampler.size("rows").min(shape[axis]));
    shape[axis] = rows;
    let update = s.operand("update", s.like(data, &shape), Values::Any, false)?;
    let last = size - rows as i128;
    // Stray starts put a row outside the axis, and must fail the run.
    let values = match s.sampler.pick("start_range", &[0, 0, 0, 1, 0, 0, 0, 1, 2, 3]) {
        _ if shape.contains(&0) => Values::Stored(0, 0),
        0 => Values::Stored(0, last),
        1 => Values::Stored(-size, last),
        2 => Values::Stored(last + 1, last + 1),
        _ => Values::Stored(-size - 1, -size - 1),
    };
    let count = if axis > 0 && s.sampler.flag("start_per_row") { shape[0] } else { 1 };
    let starts = s.either("starts", TensorInfo::new(DataType::Int32, [count]), values)?;
    s.add(UpdateSlice::new().axis(axis).in_place(in_place), &[data, update, starts])
}

fn non_zero(s: &mut CaseBuilder) -> Outputs {
    let fill = s.spiced(Values::Grid(4.0), specials::NOT_FINITE);
    let input = s.any_first_input(0, fill)?;
    s.add(NonZero::new(), &[input])
}
