//! Common subexpression elimination: finds nodes that repeat an earlier node.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use smallvec::SmallVec;
use tenon_graph::{Constant, Op};

use super::draft::{Draft, NodeId, ValueId, Values};

/// Constants of up to this many bytes are compared by content, as importers duplicate them.
const TINY: usize = 32;
/// How many nodes are remembered under one hash, which keeps the work for a node bounded.
const ALIKE: usize = 8;

/// The nodes that a sweep has visited, by hash.
#[derive(Default)]
pub(super) struct Seen(HashMap<u64, SmallVec<[NodeId; 4]>>);

impl Seen {
    /// The outputs of an earlier node that computes the same. If there is none, remembers `node`.
    pub fn twin(&mut self, draft: &Draft, node: NodeId) -> Option<Values> {
        let hash = hash(draft, node, self.0.hasher().build_hasher());
        let alike = self.0.entry(hash).or_default();
        alike.retain(|earlier| draft.is_alive(*earlier));
        if let Some(&twin) = alike.iter().find(|&&earlier| are_twins(draft, earlier, node)) {
            return Some(draft[twin].outputs.clone());
        }
        if alike.len() < ALIKE {
            alike.push(node);
        }
        None
    }
}

fn hash(draft: &Draft, node: NodeId, mut hasher: impl Hasher) -> u64 {
    std::mem::discriminant(&draft[node].op).hash(&mut hasher);
    for &input in &draft[node].inputs {
        match constant(draft, input) {
            Some(data) if data.size() <= TINY => data.bytes().ok().hash(&mut hasher),
            Some(data) => data.id().hash(&mut hasher),
            None => input.index().hash(&mut hasher),
        }
    }
    if let Op::Slice(slice) = &draft[node].op {
        slice.starts.iter().for_each(|start| start.hash(&mut hasher));
    }
    hasher.finish()
}

fn are_twins(draft: &Draft, a: NodeId, b: NodeId) -> bool {
    let (a, b) = (&draft[a], &draft[b]);
    let all = |a: &[ValueId], b: &[ValueId], test: &dyn Fn(ValueId, ValueId) -> bool| {
        a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| test(a, b))
    };
    a.op == b.op
        && all(&a.inputs, &b.inputs, &|a, b| a == b || are_equal_constants(draft, a, b))
        && all(&a.outputs, &b.outputs, &|a, b| draft.info(a) == draft.info(b))
}

fn are_equal_constants(draft: &Draft, a: ValueId, b: ValueId) -> bool {
    let (Some(left), Some(right)) = (constant(draft, a), constant(draft, b)) else { return false };
    draft.info(a) == draft.info(b)
        && (left.id() == right.id()
            || (left.size().max(right.size()) <= TINY
                && left.bytes().is_ok_and(|it| Ok(it) == right.bytes())))
}

fn constant<'d>(draft: &'d Draft, value: ValueId) -> Option<&'d Constant> {
    draft.is_constant(value).then(|| draft.data(value))?
}
