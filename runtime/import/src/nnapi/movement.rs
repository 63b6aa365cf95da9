//! Operations that move elements, and compute nothing.

use tenon_graph::layers::Comparison;
use tenon_graph::{DataType, Shape, TensorId};

use super::Lowering::{As, Many, One};
use super::call::int;
use super::{Call, Operation};
use crate::Result;
use crate::error::ensure;
use crate::lower::Stride;
use crate::tflite::dialect::relabel;
use crate::tflite::fragment::Value;

pub(super) const OPERATIONS: &[Operation] = &[
    ("CHANNEL_SHUFFLE", One(channel_shuffle)),
    ("CONCATENATION", One(concatenation)),
    ("EMBEDDING_LOOKUP", One(|c| gather(c, c.input(1)?, 0, c.input(0)?))),
    ("EXPAND_DIMS", As("EXPAND_DIMS")),
    ("FILL", As("FILL")),
    ("GATHER", One(|c| c.int(1).and_then(|axis| gather(c, c.input(0)?, axis, c.input(2)?)))),
    ("PAD", As("PAD")),
    ("PAD_V2", One(pad_with_value)),
    ("RANK", As("RANK")),
    ("RESHAPE", One(reshape)),
    ("SLICE", One(slice)),
    ("SPLIT", Many(split)),
    ("SQUEEZE", One(squeeze)),
    ("STRIDED_SLICE", One(strided_slice)),
    ("TILE", As("TILE")),
    ("TRANSPOSE", One(transpose)),
];

fn channel_shuffle(c: &mut Call) -> Result<TensorId> {
    let (x, groups, axis) = (c.input(0)?, c.size(1)?, c.axis(2)?);
    let shape = c.shape(x);
    let channels = shape[axis];
    ensure!(
        groups > 0 && channels.is_multiple_of(groups),
        "{channels} channels do not form {groups} groups"
    );
    let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    c.rearrange(x, &[outer, groups, channels / groups, inner], &[0, 2, 1, 3], &shape)
}

fn concatenation(c: &mut Call) -> Result<TensorId> {
    let count = c.input_count() - 1;
    let axis = int("axis", c.int(count)?);
    c.tflite("CONCATENATION", &[axis], &c.all()?[..count])
}

/// Layers count a negative index from the end, but here it must fail the run. So it becomes one
/// that is beyond any axis.
fn refusing_negatives(c: &mut Call, indices: TensorId) -> Result<TensorId> {
    let (zero, beyond) = (c.scalar_like(indices, 0.0)?, c.scalar_like(indices, (1 << 30).into())?);
    let is_negative = c.compare(Comparison::Less, indices, zero)?;
    c.select(is_negative, beyond, indices)
}

fn gather(c: &mut Call, data: TensorId, axis: i64, indices: TensorId) -> Result<TensorId> {
    let indices = refusing_negatives(c, indices)?;
    c.tflite("GATHER", &[int("axis", axis)], &[data, indices])
}

/// The value for a quantized tensor is a stored integer.
fn pad_with_value(c: &mut Call) -> Result<TensorId> {
    let (x, value) = (c.input(0)?, c.input(2)?);
    let like = c.info(x).clone();
    let value = relabel(c, value, &like)?;
    c.tflite("PADV2", &[], &[x, c.input(1)?, value])
}

fn reshape(c: &mut Call) -> Result<TensorId> {
    c.dimensions::<1>(c.input(1)?)?;
    c.tflite("RESHAPE", &[], &c.all()?)
}

fn slice(c: &mut Call) -> Result<TensorId> {
    let (x, mut begin, sizes) = (c.input(0)?, c.input(1)?, c.input(2)?);
    if !c.is_constant(begin) {
        begin = refusing_negatives(c, begin)?;
    }
    c.tflite("SLICE", &[], &[x, begin, sizes])
}

fn split(c: &mut Call) -> Result<Vec<TensorId>> {
    let (parts, outputs) = (c.size(2)?, c.outputs.len());
    ensure!(parts == outputs, "it makes {parts} parts, but has {outputs} outputs");
    c.tflite_many("SPLIT", &[], &[Some(c.input(1)?), Some(c.input(0)?)])
}

fn squeeze(c: &mut Call) -> Result<TensorId> {
    let axes = c.optional(1).map_or(Ok(Vec::new()), |axes| c.read_i64s(axes))?;
    c.tflite("SQUEEZE", &[("axes", Value::Ints(axes))], &[c.input(0)?])
}

/// An axis that is shrunk must be cut to one element, where TFLite ignores its end and its stride.
fn strided_slice(c: &mut Call) -> Result<TensorId> {
    let (x, masks) = (c.input(0)?, [c.int(4)?, c.int(5)?, c.int(6)?]);
    let [begin, end, steps] = [1, 2, 3].map(|at| c.input(at).and_then(|id| c.read_i64s(id)));
    let (input, begin, end, steps) = (c.shape(x), begin?, end?, steps?);
    ensure!(
        [begin.len(), end.len(), steps.len()] == [input.len(); 3],
        "it needs one begin, end and stride for each axis of {input:?}"
    );
    let (mut strides, mut shape) = (Vec::new(), Shape::new());
    for (axis, (&size, &step)) in input.iter().zip(&steps).enumerate() {
        let [has_open_begin, has_open_end, is_shrunk] = masks.map(|mask| mask >> axis & 1 == 1);
        let start = Some(begin[axis]).filter(|_| !has_open_begin);
        let stride = Stride::python(size, start, Some(end[axis]).filter(|_| !has_open_end), step)?;
        ensure!(
            !is_shrunk || (stride.count == 1 && step > 0),
            "its axis {axis} is shrunk, and so needs one element and a positive stride"
        );
        shape.extend((!is_shrunk).then_some(stride.count));
        strides.push(stride);
    }
    let part = c.slice(x, &strides)?;
    Ok(c.reshape(part, shape)?)
}

fn transpose(c: &mut Call) -> Result<TensorId> {
    let x = c.input(0)?;
    let reversed = Vec::from_iter((0..c.rank(x) as i64).rev());
    let axes = match c.optional(1) {
        Some(axes) => axes,
        None => c.integers(DataType::Int32, &[reversed.len()], &reversed)?,
    };
    c.tflite("TRANSPOSE", &[], &[x, axes])
}
