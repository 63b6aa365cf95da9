//! Replaces layers on constants with their results.

use super::draft::{Draft, NodeId, ValueId, Values};

/// A result of up to this many elements is folded even if its inputs are smaller.
pub(super) const SMALL: usize = 1 << 16;

pub(super) fn fold(draft: &mut Draft, node: NodeId) -> Option<Values> {
    if !draft[node].inputs.iter().all(|&input| draft.is_constant(input)) {
        return fold_weights(draft, node);
    }
    let count = |values: &[ValueId]| -> usize {
        values.iter().map(|&value| draft.info(value).element_count()).sum()
    };
    let outputs = draft[node].outputs.clone();
    if outputs.is_empty() || count(&outputs) > SMALL.max(2 * count(&draft[node].inputs)) {
        return None;
    }
    outputs.into_iter().map(|output| constant(draft, output)).collect()
}

/// Backends pack weights ahead, so those are folded however much they grow.
fn fold_weights(draft: &mut Draft, node: NodeId) -> Option<Values> {
    let is_pending = |draft: &Draft, value| draft.is_foldable(value) && !draft.is_constant(value);
    if !draft[node].op.has_weights()
        || !draft[node].inputs[1..].iter().any(|&v| is_pending(draft, v))
    {
        return None;
    }
    let mut inputs = draft[node].inputs.clone();
    for input in &mut inputs[1..] {
        if is_pending(draft, *input) {
            *input = constant(draft, *input)?;
        }
    }
    Some(Values::from_slice(&[draft.add_like(
        draft[node].op.clone(),
        &inputs,
        draft.output(node),
    )?]))
}

fn constant(draft: &mut Draft, value: ValueId) -> Option<ValueId> {
    let data = draft.data(value)?.clone();
    Some(draft.constant(draft.info(value).clone(), data))
}
