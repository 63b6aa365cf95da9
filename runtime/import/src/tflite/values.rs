//! Maps a subgraph's tensor indices to the tracer's tensors, during one call of the subgraph.

use std::collections::HashMap;

use tenon_graph::TensorId;

use crate::tracer::Tracer;

/// Holds each tensor in the tracer for as long as a node that is yet to be lowered reads it.
pub(super) struct Values(HashMap<usize, Entry>);

#[derive(Default)]
struct Entry {
    tensor: Option<TensorId>,
    reads_left: usize,
}

impl Values {
    /// `reads` has a number once for each time that a node or the subgraph's outputs read it.
    pub fn new(reads: impl IntoIterator<Item = usize>) -> Self {
        let mut entries: HashMap<_, Entry> = HashMap::new();
        for number in reads {
            entries.entry(number).or_default().reads_left += 1;
        }
        Self(entries)
    }

    /// Gives `number` its tensor, in place of any that it had.
    pub fn define(&mut self, tracer: &mut Tracer<'_>, number: usize, tensor: TensorId) {
        let entry = self.0.entry(number).or_default();
        let replaced = entry.tensor.replace(tensor);
        if entry.reads_left > 0 {
            tracer.hold(tensor);
            replaced.into_iter().for_each(|old| tracer.release(old));
        }
    }

    /// The tensor of `number`, if it is defined. This counts as no read.
    pub fn get(&self, number: usize) -> Option<TensorId> {
        self.0.get(&number)?.tensor
    }

    /// Whether a node that is yet to be lowered reads `number`, or the subgraph gives it back.
    pub fn is_read(&self, number: usize) -> bool {
        self.0.get(&number).is_some_and(|entry| entry.reads_left > 0)
    }

    /// Counts one read of `number` as done. Call it once the reading node has been lowered.
    pub fn done_with(&mut self, tracer: &mut Tracer<'_>, number: usize) {
        let Some(entry) = self.0.get_mut(&number) else { return };
        if let (1, Some(tensor)) = (entry.reads_left, entry.tensor) {
            tracer.release(tensor);
        }
        entry.reads_left = entry.reads_left.saturating_sub(1);
    }
}
