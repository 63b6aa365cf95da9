//! Has layers read large weights as the model stores them, so that no converted copy is made.
//!
//! This sweep comes after all others, since those fuse more into plain weights.

use tenon_graph::Op;

use super::draft::{Draft, NodeId, ValueId, Values};
use super::folding::SMALL;
use super::quantized::stored;

/// `keeps_quantized` says whether quantized weights may replace their real values.
pub(super) fn read_as_stored(
    draft: &mut Draft,
    node: NodeId,
    keeps_quantized: bool,
) -> Option<Values> {
    if !matches!(draft[node].op, Op::FullyConnected(_) | Op::Conv2d(_)) {
        return None;
    }
    let (mut op, mut inputs) = (draft[node].op.clone(), draft[node].inputs.clone());
    let weights = inputs[1];
    if !draft.is_foldable(weights)
        || draft.is_foldable(inputs[0])
        || !draft.data_type(weights).is_float()
        || draft.info(weights).element_count() <= SMALL
    {
        return None;
    }
    if let Op::FullyConnected(layer) = &mut op
        && let Some(matrix) = untransposed(draft, weights)
    {
        (inputs[1], layer.transposed_weights) = (matrix, !layer.transposed_weights);
    } else if let Some(short) = draft.cast_source(weights).filter(|_| draft.is_f32(weights)) {
        inputs[1] = short;
    } else if keeps_quantized && matches!(op, Op::Conv2d(_)) {
        inputs[1] = stored(draft, weights)?;
    } else {
        return None;
    }
    draft.name_after(node);
    Some(Values::from_slice(&[draft.add_like(op, &inputs, draft.output(node))?]))
}

fn untransposed(draft: &Draft, matrix: ValueId) -> Option<ValueId> {
    let node = draft.producer(matrix)?;
    matches!(&draft[node].op, Op::Transpose(it) if it.axes == [1, 0]).then(|| draft.input(node))
}
