//! Folds shape arithmetic directly in the importer.
//!
//! Exporters compute each shape with a handful of nodes over tiny integer tensors. Sending each to
//! the evaluator would cost more than the rest of a trace. Other cases still go to the evaluator.

use tenon_graph::layers::{BinaryFunction, Bounds, Comparison, UnaryFunction};
use tenon_graph::{DataType, Graph, Op, TensorId, TensorInfo};

use crate::Result;
use crate::tracer::Tracer;

const MAX_ELEMENTS: usize = 32;
/// No lowering of shape arithmetic takes more layers.
const MAX_LAYERS: usize = 4;

/// A constant in place of `id`, if the layers from `first_layer` on are shape arithmetic.
pub(super) fn fold(tracer: &mut Tracer<'_>, first_layer: usize, id: TensorId) -> Result<TensorId> {
    let graph = tracer.graph();
    let is_candidate = is_short(tracer, first_layer);
    let Some(values) = is_candidate.then(|| evaluate(graph, first_layer, id)).flatten() else {
        return Ok(id);
    };
    let info = graph.info(id).clone();
    tracer.integers(info.data_type(), info.shape(), &values)
}

/// Whether the layers from `first_layer` on are few enough to be shape arithmetic.
pub(super) fn is_short(tracer: &Tracer<'_>, first_layer: usize) -> bool {
    (1..=MAX_LAYERS).contains(&(tracer.graph().layers().len() - first_layer))
}

pub(super) fn is_small(info: &TensorInfo) -> bool {
    info.element_count() <= MAX_ELEMENTS
        && info.quantization().is_none()
        && matches!(info.data_type(), DataType::Int64 | DataType::Int32 | DataType::Bool)
}

fn evaluate(graph: &Graph, first_layer: usize, id: TensorId) -> Option<Vec<i64>> {
    let operand = graph.operand(id);
    let info = &operand.info;
    if !is_small(info) {
        return None;
    }
    if let Some(value) = operand.value().ok()? {
        return match info.data_type() {
            DataType::Int64 => value.as_slice().ok().map(<[i64]>::to_vec),
            DataType::Int32 => {
                Some(value.as_slice::<i32>().ok()?.iter().map(|&v| v.into()).collect())
            }
            _ => Some(value.bytes().iter().map(|&v| v.into()).collect()),
        };
    }
    let layer = graph.layers()[first_layer..].iter().find(|layer| layer.outputs == [id])?;
    let inputs = layer.inputs.iter().map(|&input| evaluate(graph, first_layer, input));
    let inputs = inputs.collect::<Option<Vec<_>>>()?;
    apply(&layer.op, graph.info(*layer.inputs.first()?), inputs, info)
}

/// The elements of a layer's `output`. `first` describes its first input.
pub(super) fn apply(
    op: &Op,
    first: &TensorInfo,
    inputs: Vec<Vec<i64>>,
    output: &TensorInfo,
) -> Option<Vec<i64>> {
    let values = apply_wide(op, first, inputs, output)?;
    // Leave an `Int32` overflow to the evaluator.
    let fits = |&value: &i64| output.data_type() != DataType::Int32 || i32::try_from(value).is_ok();
    values.iter().all(fits).then_some(values)
}

fn apply_wide(
    op: &Op,
    first: &TensorInfo,
    mut inputs: Vec<Vec<i64>>,
    output: &TensorInfo,
) -> Option<Vec<i64>> {
    let count = output.element_count();
    // Each operand must be a single element or have the output's size.
    let at = |input: usize, index: usize| match inputs[input].as_slice() {
        &[single] => Some(single),
        whole => (whole.len() == count).then(|| whole[index]),
    };
    match op {
        Op::Cast(_) if output.data_type() == DataType::Bool => {
            Some(inputs[0].iter().map(|&value| (value != 0).into()).collect())
        }
        Op::Reshape(_) | Op::Cast(_) => inputs.pop(),
        Op::Concat(concat) if concat.axis == 0 => Some(inputs.concat()),
        Op::Gather(_) if first.rank() == 1 => {
            let size = inputs[0].len() as i64;
            let position =
                |index: i64| usize::try_from(if index < 0 { index + size } else { index });
            inputs[1].iter().map(|&index| inputs[0].get(position(index).ok()?).copied()).collect()
        }
        Op::Slice(slice) => pick(&inputs[0], first, output, |axis, index| {
            (axis, slice.starts[axis].wrapping_add_signed(index as isize * slice.steps[axis]))
        }),
        Op::Transpose(moved) => pick(&inputs[0], first, output, |axis, i| (moved.axes[axis], i)),
        Op::Unary(unary)
            if unary.function == UnaryFunction::Not && output.data_type() == DataType::Bool =>
        {
            Some(inputs[0].iter().map(|&value| 1 - value).collect())
        }
        Op::Broadcast(_) => (0..count).map(|index| at(0, index)).collect(),
        Op::Select(_) => (0..count).map(|i| at(if at(0, i)? != 0 { 1 } else { 2 }, i)).collect(),
        Op::Binary(binary) if binary.activation == Bounds::NONE => {
            (0..count).map(|i| compute(binary.function, at(0, i)?, at(1, i)?)).collect()
        }
        Op::Compare(layer) => (0..count)
            .map(|i| compare(layer.comparison, at(0, i)?, at(1, i)?).map(i64::from))
            .collect(),
        _ => None,
    }
}

/// Moves elements. `source` maps an output's axis and index to the input's.
fn pick(
    values: &[i64],
    input: &TensorInfo,
    output: &TensorInfo,
    source: impl Fn(usize, usize) -> (usize, usize),
) -> Option<Vec<i64>> {
    let pitch = |info: &TensorInfo, axis: usize| info.shape()[axis + 1..].iter().product::<usize>();
    let element = |flat: usize| {
        let offsets = output.shape().iter().enumerate().map(|(axis, size)| {
            let (axis, index) = source(axis, flat / pitch(output, axis) % size);
            index * pitch(input, axis)
        });
        values.get(offsets.sum::<usize>()).copied()
    };
    (0..output.element_count()).map(element).collect()
}

fn compute(function: BinaryFunction, a: i64, b: i64) -> Option<i64> {
    match function {
        BinaryFunction::Add => a.checked_add(b),
        BinaryFunction::Sub => a.checked_sub(b),
        BinaryFunction::Mul => a.checked_mul(b),
        BinaryFunction::Div => a.checked_div(b),
        BinaryFunction::FloorMod if b > 0 => Some(a.rem_euclid(b)),
        BinaryFunction::Min => Some(a.min(b)),
        BinaryFunction::Max => Some(a.max(b)),
        BinaryFunction::And => Some(a & b),
        BinaryFunction::Or => Some(a | b),
        _ => None,
    }
}

fn compare(comparison: Comparison, a: i64, b: i64) -> Option<bool> {
    match comparison {
        Comparison::Equal => Some(a == b),
        Comparison::Less => Some(a < b),
        Comparison::LessOrEqual => Some(a <= b),
        Comparison::Greater => Some(a > b),
        Comparison::GreaterOrEqual => Some(a >= b),
        _ => None,
    }
}
