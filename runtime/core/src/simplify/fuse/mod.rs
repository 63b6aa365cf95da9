//! Fusions: rules that move a layer's work into a neighbour that can do the work at no extra cost.

pub(super) mod activation;
pub(super) mod channels;
pub(super) mod context;
mod limits;
pub(super) mod matrix;
pub(super) mod padding;

use smallvec::SmallVec;
use tenon_graph::Op;

use super::draft::{Draft, NodeId, ValueId};
use super::layout::is_view;

/// A producer to fuse into. Its result has one reader, perhaps through transposes and reshapes.
struct Producer {
    node: NodeId,
    /// Those transposes and reshapes, from the reader back to the producer.
    views: SmallVec<[NodeId; 4]>,
}

impl Producer {
    fn of(draft: &Draft, value: ValueId) -> Option<Self> {
        let mut producer = Self { node: draft.private_producer(value)?, views: SmallVec::new() };
        while is_view(&draft[producer.node].op)
            && producer.views.len() < producer.views.inline_size()
        {
            producer.views.push(producer.node);
            producer.node = draft.private_producer(draft.input(producer.node))?;
        }
        Some(producer)
    }

    /// Whether `axis`, as the reader sees it, is the last axis of the node's result.
    fn is_channel_axis(&self, draft: &Draft, axis: usize) -> bool {
        let follow = |axis: usize, &view: &NodeId| {
            if let Op::Transpose(transpose) = &draft[view].op {
                return Some(transpose.axes[axis]);
            }
            let extent =
                |shape: &[usize], axis| (shape[axis], shape[axis..].iter().product::<usize>());
            let (before, after) = (draft.shape(draft.input(view)), draft.shape(draft.output(view)));
            (0..before.len()).rfind(|&source| extent(before, source) == extent(after, axis))
        };
        let last = draft.shape(draft.output(self.node)).len().checked_sub(1);
        last.is_some() && self.views.iter().try_fold(axis, follow) == last
    }

    /// Adds `op` in place of the producer, and repeats the transposes and reshapes on its result.
    fn rebuild(&self, draft: &mut Draft, op: Op, inputs: &[ValueId]) -> Option<ValueId> {
        draft.name_after(self.node);
        let mut value = draft.add_like(op, inputs, draft.output(self.node))?;
        for &view in self.views.iter().rev() {
            draft.name_after(view);
            value = draft.add(draft[view].op.clone(), &[value])?;
        }
        Some(value)
    }
}
