//! Merges neighbouring transposes and reshapes.

use foldhash::HashMap;
use tenon_graph::{Op, Shape};

use super::view::{Runs, View};
use crate::simplify::draft::{Draft, NodeId, ValueId};

/// Remembers the transposes that a sweep has visited, so that equal transposes are computed once.
#[derive(Default)]
pub struct Merger(HashMap<(ValueId, Runs), NodeId>);

impl Merger {
    pub fn merge(&mut self, draft: &mut Draft, node: NodeId) -> Option<ValueId> {
        match draft[node].op {
            Op::Reshape(_) => merge_reshapes(draft, node),
            Op::Transpose(_) => self.merge_transposes(draft, node),
            _ => None,
        }
    }

    fn merge_transposes(&mut self, draft: &mut Draft, node: NodeId) -> Option<ValueId> {
        let output = draft.output(node);
        let (view, shape) = (View::of(draft, output), Shape::from_slice(draft.shape(output)));
        if view.transposes > 1 || !view.moves_data() {
            return view.emit(draft, &shape);
        }
        let earlier = self.0.entry((view.root, view.runs)).or_insert(node);
        if *earlier == node || !draft.is_alive(*earlier) {
            *earlier = node;
            return None;
        }
        draft.reshape(draft.output(*earlier), &shape)
    }
}

fn merge_reshapes(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let (input, shape) = (draft.input(node), Shape::from_slice(draft.shape(draft.output(node))));
    match draft.producer(input) {
        Some(earlier) if matches!(draft[earlier].op, Op::Reshape(_)) => {
            draft.reshape(draft.input(earlier), &shape)
        }
        _ => (*draft.shape(input) == *shape).then_some(input),
    }
}
