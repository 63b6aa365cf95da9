//! Layers that do nothing, or that a cheaper layer can do.

use tenon_graph::layers::{BinaryFunction, Bounds, UnaryFunction};
use tenon_graph::{Op, Tensor};

use super::draft::{Draft, NodeId, ValueId, Values};

/// Replaces a layer that does nothing with its input. Most kinds need no test here, because a
/// rule's result is used only if it has the output's shape, type and quantization.
pub(super) fn drop_idle(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let is_idle = match &draft[node].op {
        Op::Reshape(_) | Op::Broadcast(_) | Op::Cast(_) | Op::Quantize(_) | Op::Pad(_) => true,
        Op::Reduce(_) | Op::Split(_) | Op::Concat(_) | Op::Resize(_) => true,
        Op::Slice(slice) => slice.steps.iter().zip(&slice.sizes).all(|(&by, &n)| by == 1 || n == 1),
        Op::ScatterElements(_) | Op::ScatterNd(_) => {
            draft.info(draft[node].inputs[2]).element_count() == 0
        }
        Op::Clamp(clamp) => clamp.bounds == Bounds::NONE,
        _ => false,
    };
    is_idle.then(|| draft.input(node))
}

/// A result with no elements needs no layer. Few backends would take one.
pub(super) fn drop_empty_result(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let info =
        Some(draft.info(draft.output(node))).filter(|info| info.element_count() == 0)?.clone();
    Some(draft.constant(info.clone(), Tensor::zeros(info).ok()?.into()))
}

pub(super) fn cheapen_arithmetic(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    use BinaryFunction::{Add, Div, Mul, Pow, Sub};
    let output = draft.output(node);
    let (function, ..) = draft.bounded_binary(output)?;
    let (x, scalar) = draft.with_scalar(output, function)?;
    match (function, scalar) {
        (Add | Sub, 0.0) | (Mul | Div | Pow, 1.0) => Some(x),
        (Pow, -1.0) => draft.add(UnaryFunction::Reciprocal, &[x]),
        (Pow, 2.0) => draft.add(UnaryFunction::Square, &[x]),
        // In 16 bits, the square would be rounded.
        (Pow, 3.0) if draft.data_type(x).bits() > 16 => {
            let square = draft.add(UnaryFunction::Square, &[x])?;
            draft.add(Mul, &[square, x])
        }
        _ => None,
    }
}

pub(super) fn drop_empty_parts(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::Concat(concat) = &draft[node].op else { return None };
    let inputs = draft[node].inputs.iter().copied();
    let kept: Values = inputs.filter(|&input| draft.shape(input)[concat.axis] > 0).collect();
    (kept.len() < draft[node].inputs.len()).then(|| draft.add(draft[node].op.clone(), &kept))?
}

/// Elementwise layers broadcast implicitly, so a `Broadcast` before one is usually redundant.
pub(super) fn drop_broadcasts(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    if !matches!(draft[node].op, Op::Binary(_) | Op::Compare(_) | Op::Select(_)) {
        return None;
    }
    (0..draft[node].inputs.len()).find_map(|position| {
        let source = draft.unbroadcast(draft[node].inputs[position])?;
        let mut inputs = draft[node].inputs.clone();
        inputs[position] = source;
        draft.add_like(draft[node].op.clone(), &inputs, draft.output(node))
    })
}
