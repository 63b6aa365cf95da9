//! Operators that write elements by index.

use tenon_graph::layers::{BinaryFunction, Comparison, ScatterFunction, ScatterNd, UpdateSlice};
use tenon_graph::{DataType, TensorId};

use super::creation::counting;
use super::elements::requantize;
use super::gather::as_indices;
use super::{Operands, Operator, Prepared, builtin, one};
use crate::Result;
use crate::error::ensure;
use crate::lower::{Stride, to_size};
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(68, "SPARSE_TO_DENSE", 4, |_| one(sparse_to_dense)),
    builtin(122, "SCATTER_ND", 3, |_| one(scatter_nd)),
    builtin(125, "SEGMENT_SUM", 2, |_| one(sorted_segment_sum)),
    builtin(151, "DYNAMIC_UPDATE_SLICE", 3, |_| one(dynamic_update_slice)),
    builtin(153, "UNSORTED_SEGMENT_PROD", 3, |_| unsorted(ScatterFunction::Mul)),
    builtin(154, "UNSORTED_SEGMENT_MAX", 3, |_| unsorted(ScatterFunction::Max)),
    builtin(155, "UNSORTED_SEGMENT_SUM", 3, |_| unsorted(ScatterFunction::Add)),
    builtin(157, "UNSORTED_SEGMENT_MIN", 3, |_| unsorted(ScatterFunction::Min)),
];

fn scatter(
    t: &mut Tracer,
    function: ScatterFunction,
    [data, indices, updates]: [TensorId; 3],
) -> Result<TensorId> {
    let indices = as_indices(t, indices)?;
    Ok(t.add(ScatterNd::new().function(function), &[data, indices, updates])?)
}

fn scatter_nd(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [indices, updates, shape] = operands.inputs()?;
    let shape = t.read_sizes(shape)?;
    // Booleans add up as bytes do.
    let data_type = t.data_type(updates);
    let updates =
        if data_type == DataType::Bool { t.cast(updates, DataType::Int32)? } else { updates };
    let zeros = t.filled(&t.info(updates).with_shape(shape), 0.0)?;
    let sums = scatter(t, ScatterFunction::Add, [zeros, indices, updates])?;
    if data_type == DataType::Bool { t.cast(sums, data_type) } else { Ok(sums) }
}

fn sparse_to_dense(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [indices, shape, values, default] = operands.inputs()?;
    let (shape, count) = (t.read_sizes(shape)?, t.shape(indices).first().copied().unwrap_or(1));
    let indices = t.reshape(indices, [count, shape.len()])?;
    let default = t.reshape(default, [])?;
    let (data, values) = (t.broadcast_to(default, &shape)?, t.broadcast_to(values, &[count])?);
    scatter(t, ScatterFunction::Replace, [data, indices, values])
}

/// The start is data, as in a KV cache. Scattering lets one plan serve every start.
fn dynamic_update_slice(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [x, update, start] = operands.inputs()?;
    let (shape, part) = (t.shape(x), t.shape(update));
    let fits =
        part.len() == shape.len() && part.iter().zip(&shape).all(|(part, whole)| part <= whole);
    ensure!(fits, "an update of {part:?} does not fit in {shape:?}");
    let update = requantize(t, update, &t.info(x).clone())?;
    // Trailing axes that are replaced whole need no coordinates.
    let Some(last) = (0..shape.len()).rfind(|&axis| part[axis] < shape[axis]) else {
        return Ok(update);
    };
    let (depth, start) = (last + 1, as_indices(t, start)?);
    let (data_type, grid) = (t.data_type(start), [&part[..depth], &[1]].concat());

    let room: Vec<_> = (0..depth).map(|axis| (shape[axis] - part[axis]) as i64).collect();
    let room = t.integers(data_type, &[depth], &room)?;
    let start = t.slice_axis(start, 0, Stride::contiguous(0, depth))?;
    let start = t.binary_scalar(BinaryFunction::Max, start, 0.0)?;
    let start = t.binary(BinaryFunction::Min, start, room)?;
    if part[..last] == shape[..last] {
        let start = t.slice_axis(start, 0, Stride::contiguous(last, 1))?;
        let start = t.cast(start, DataType::Int32)?;
        return Ok(t.add(UpdateSlice::new().axis(last), &[x, update, start])?);
    }
    let mut offsets = Vec::new();
    for axis in 0..depth {
        let along = counting(t, data_type, &grid, axis)?;
        offsets.push(t.broadcast_to(along, &grid)?);
    }
    let offsets = t.concat(&offsets, depth)?;
    let coordinates = t.binary(BinaryFunction::Add, offsets, start)?;
    scatter(t, ScatterFunction::Replace, [x, coordinates, update])
}

fn sorted_segment_sum(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [data, segments] = operands.inputs()?;
    let count = match t.dimensions(segments)? {
        [0] => 0,
        [size] => {
            let last = t.slice_axis(segments, 0, Stride::contiguous(size - 1, 1))?;
            to_size(t.read_i64(last)?)? + 1
        }
    };
    combine_segments(t, ScatterFunction::Add, data, segments, count)
}

fn unsorted(function: ScatterFunction) -> Prepared {
    one(move |t, operands| {
        let [data, segments, count] = operands.inputs()?;
        let count = to_size(t.read_i64(count)?)?;
        combine_segments(t, function, data, segments, count)
    })
}

fn combine_segments(
    t: &mut Tracer,
    function: ScatterFunction,
    data: TensorId,
    segments: TensorId,
    count: usize,
) -> Result<TensorId> {
    let (shape, leading) = (t.shape(data), t.rank(segments));
    ensure!(
        shape.starts_with(&t.shape(segments)),
        "the segments {} do not fit {shape:?}",
        t.info(segments)
    );
    // An empty segment holds the function's identity, which for floats is finite.
    let largest = if t.data_type(data).is_float() { f32::MAX.into() } else { f64::INFINITY };
    let identity = match function {
        ScatterFunction::Mul => 1.0,
        ScatterFunction::Min => largest,
        ScatterFunction::Max => -largest,
        _ => 0.0,
    };
    // Rows with a negative segment id go to an extra segment at the end, which is then dropped.
    let totals = t.info(data).with_shape([&[count.saturating_add(1)], &shape[leading..]].concat());
    let totals = t.filled(&totals, identity)?;
    let (zero, spare) = (t.scalar_like(segments, 0.0)?, t.scalar_like(segments, count as f64)?);
    let is_dropped = t.compare(Comparison::Less, segments, zero)?;
    let segments = t.select(is_dropped, spare, segments)?;
    let segments = t.unsqueeze(segments, &[leading])?;
    let totals = scatter(t, function, [totals, segments, data])?;
    t.slice_axis(totals, 0, Stride::contiguous(0, count))
}
