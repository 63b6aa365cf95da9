//! Avoids computing rows that are then discarded, as when a classifier reads only its first token.

use tenon_graph::layers::Slice;
use tenon_graph::{Op, Shape};

use super::draft::{Draft, NodeId, ValueId};

/// Moves a `Slice` or `Gather` of at most half the rows above a layer that works row by row.
pub(super) fn select_first(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let axis = selected_axis(draft, node)?;
    let (whole, part) = (draft.input(node), draft.output(node));
    let producer = draft.private_producer(whole)?;
    let [before, after] = [whole, part].map(|value| draft.info(value).element_count());
    if axis + 1 == draft.shape(whole).len() || after == 0 || after > before / 2 {
        return None;
    }
    let by_rows = match &draft[producer].op {
        Op::Unary(_) | Op::Clamp(_) | Op::LayerNorm(_) | Op::FullyConnected(_) => 1,
        Op::Binary(_) => 2,
        _ => return None,
    };
    let mut inputs = draft[producer].inputs.clone();
    for input in &mut inputs[..by_rows] {
        *input = select(draft, node, axis, *input)?;
    }
    draft.name_after(producer);
    draft.add_like(draft[producer].op.clone(), &inputs, part)
}

/// The axis along which a `Slice`, or a `Gather` with fixed indices, selects. `None` for several.
fn selected_axis(draft: &Draft, node: NodeId) -> Option<usize> {
    match &draft[node].op {
        Op::Gather(gather)
            if gather.batch_axes == 0 && draft.is_foldable(draft[node].inputs[1]) =>
        {
            Some(gather.axis)
        }
        Op::Slice(slice) => {
            let shape = draft.shape(draft.input(node));
            let is_cut =
                |&axis: &usize| slice.sizes[axis] != shape[axis] || slice.starts[axis] != 0;
            let mut cut = (0..shape.len()).filter(is_cut);
            cut.next().filter(|_| cut.next().is_none())
        }
        _ => None,
    }
}

/// Applies `node`'s selection to an operand of the layer before it. The operand may be broadcast.
fn select(draft: &mut Draft, node: NodeId, axis: usize, operand: ValueId) -> Option<ValueId> {
    let (whole, mut shape) = (draft.shape(draft.input(node)), Shape::from(draft.shape(operand)));
    if shape.len() != whole.len() {
        return None;
    }
    match (&draft[node].op, shape[axis] == whole[axis]) {
        (Op::Slice(slice), true) => {
            shape[axis] = slice.sizes[axis];
            let slice = Slice::new().starts(slice.starts.clone()).steps(slice.steps.clone());
            draft.add(slice.sizes(shape.to_vec()), &[operand])
        }
        (Op::Slice(_), false) => Some(operand),
        (gather, true) => draft.add(gather.clone(), &[operand, draft[node].inputs[1]]),
        (_, false) => {
            shape.remove(axis);
            shape.insert_many(axis, draft.shape(draft[node].inputs[1]).iter().map(|_| 1));
            draft.reshape(operand, &shape)
        }
    }
}
