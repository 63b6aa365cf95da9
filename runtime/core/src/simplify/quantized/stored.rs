//! Finds the quantized tensor behind a value, through layers that only move data.

use tenon_graph::layers::{Bounds, Interpolation, PadMode, PoolFunction};
use tenon_graph::{ConstantTensor, Granularity, Op, Shape};

use crate::simplify::draft::{Draft, NodeId, ValueId, Values};

/// How many layers one search looks through.
pub const MAX_SEARCH_STEPS: u32 = 24;

/// A quantized tensor whose real values are exactly those of `value`.
pub fn stored(draft: &mut Draft, value: ValueId) -> Option<ValueId> {
    let source = |draft: &Draft, value| {
        if draft.is_quantized(value) {
            return Some(value);
        }
        let node = draft.producer(value).filter(|_| draft.is_f32(value))?;
        matches!(draft[node].op, Op::Dequantize(_)).then(|| draft.input(node))
    };
    // A `Gather` of quantized rows gives floats.
    move_source(draft, value, &source, &mut { MAX_SEARCH_STEPS })
        .filter(|&it| draft.is_quantized(it))
}

/// A `Cast` reads only stored integers, so it can bypass an earlier `Cast` that only relabels.
pub fn cancel_relabelling(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    if !matches!(draft[node].op, Op::Cast(_)) {
        return None;
    }
    let (input, output) = (draft.input(node), draft.output(node));
    let wanted = draft.info(output).clone();
    if let Some(source) = relabelled(draft, input) {
        let cancels = *draft.info(source) == wanted;
        return if cancels {
            Some(source)
        } else {
            draft.add_as(draft[node].op.clone(), &[source], wanted)
        };
    }
    let source = |draft: &Draft, value| {
        relabelled(draft, value).filter(|&source| draft.info(source).has_elements_of(&wanted))
    };
    (draft.is_quantized(output) && !draft.is_foldable(output))
        .then(|| move_source(draft, input, &source, &mut { MAX_SEARCH_STEPS }))?
}

fn relabelled(draft: &Draft, value: ValueId) -> Option<ValueId> {
    let node = draft.producer(value).filter(|&node| matches!(draft[node].op, Op::Cast(_)))?;
    let source = draft.input(node);
    (draft.info(source).data_type() == draft.info(value).data_type()).then_some(source)
}

/// Walks back from `value` through layers that only move data, until `source` matches. Then repeats
/// those layers on the tensor that `source` returned.
fn move_source(
    draft: &mut Draft,
    value: ValueId,
    source: &dyn Fn(&Draft, ValueId) -> Option<ValueId>,
    steps_left: &mut u32,
) -> Option<ValueId> {
    if let Some(source) = source(draft, value) {
        return Some(source);
    }
    *steps_left = steps_left.checked_sub(1)?;
    let node = draft.producer(value)?;
    let mut inputs = draft[node].inputs.clone();
    let moved = moved_inputs(draft, node)?;
    if let Op::Pad(pad) = &draft[node].op
        && pad.mode == PadMode::Constant
    {
        // A float 0 equals the zero point, which is the default padding. A stored 0 may not.
        let is_zero = inputs.get(1).is_none_or(|&with| draft.scalar(with) == Some(0.0));
        (is_zero && draft.is_f32(value)).then(|| inputs.truncate(1))?;
    }
    for input in inputs.iter_mut().take(moved) {
        *input = move_source(draft, *input, source, steps_left)?;
    }
    draft.name_after(node);
    if let Op::Reshape(_) = draft[node].op {
        return reshape(draft, inputs[0], &Shape::from_slice(draft.shape(value)));
    }
    let position = draft[node].outputs.iter().position(|&output| output == value)?;
    let outputs: Option<Values> = draft.add_many(draft[node].op.clone(), &inputs);
    match (outputs, &draft[node].op) {
        (None, Op::Transpose(it)) if it.axes == [1, 0] => transpose_packed(draft, inputs[0]),
        (outputs, _) => outputs?.get(position).copied(),
    }
}

/// If `node` only copies or selects elements: how many of its first inputs supply the elements.
pub fn moved_inputs(draft: &Draft, node: NodeId) -> Option<usize> {
    match &draft[node].op {
        Op::Concat(_) | Op::Pad(_) => Some(draft[node].inputs.len()),
        Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Split(_) | Op::Broadcast(_) => {
            Some(1)
        }
        Op::Gather(gather) if gather.dequantizes(draft.info(draft.input(node))) => None,
        Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) => Some(1),
        Op::Resize(resize) if resize.interpolation == Interpolation::Nearest => Some(1),
        Op::Pool2d(pool)
            if (pool.function, pool.activation) == (PoolFunction::Max, Bounds::NONE) =>
        {
            Some(1)
        }
        _ => None,
    }
}

/// Reshapes a quantized tensor. Per-axis scales are allowed if the reshape keeps their axis whole.
fn reshape(draft: &mut Draft, value: ValueId, shape: &[usize]) -> Option<ValueId> {
    let label = draft.info(value).quantization()?.clone();
    let Granularity::Axis(axis) = label.granularity() else { return draft.reshape(value, shape) };
    let extent = |shape: &[usize], axis| (shape[axis], shape[axis..].iter().product::<usize>());
    let old = extent(draft.shape(value), axis);
    let axis = (0..shape.len()).find(|&axis| extent(shape, axis) == old)?;
    let bare = draft.relabel(value, None)?;
    let reshaped = draft.reshape(bare, shape)?;
    draft.relabel(reshaped, Some(label.along(axis)))
}

/// Transposes a constant matrix that no layer can, since it has blocks or fewer than 8 bits.
fn transpose_packed(draft: &mut Draft, matrix: ValueId) -> Option<ValueId> {
    let data = draft.is_constant(matrix).then(|| draft.data(matrix))??.clone();
    let matrix = ConstantTensor::new(draft.info(matrix).clone(), data).ok()?.transposed().ok()?;
    Some(draft.constant(matrix.info().clone(), matrix.data().clone()))
}
