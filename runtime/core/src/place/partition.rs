//! Groups layers into subgraphs that form no cycle.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tenon_graph::{Graph, Layer, Op, TensorId};

/// Layers, ascending, that one member runs together.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Group {
    pub member: usize,
    pub layers: Vec<usize>,
}

impl Group {
    pub fn one_by_one(&self) -> impl Iterator<Item = Self> {
        self.layers.iter().map(|&layer| Self { member: self.member, layers: vec![layer] })
    }
}

/// Whether the layer only moves data, and so may need no workload at all if it stands alone.
pub(super) fn is_view(layer: &Layer) -> bool {
    matches!(layer.op, Op::Reshape(_) | Op::Concat(_) | Op::Split(_))
}

/// Whether the layer's outputs are its inputs' bytes, in their order.
pub(super) fn computes_nothing(graph: &Graph, layer: &Layer) -> bool {
    let info = |ids: &[TensorId]| graph.info(ids[0]);
    let is_outermost = |axis: usize| info(&layer.inputs).shape()[..axis].iter().all(|&n| n == 1);
    match &layer.op {
        Op::Reshape(_) => true,
        Op::Cast(_) => info(&layer.inputs).data_type() == info(&layer.outputs).data_type(),
        Op::Concat(concat) => is_outermost(concat.axis),
        Op::Split(split) => is_outermost(split.axis),
        _ => false,
    }
}

/// Schedules the graph, staying on one backend for as long as it has a layer that is ready. The
/// groups come out in an order in which they can run, so no cycle between them is possible.
pub(super) fn partition(graph: &Graph, members: &[usize]) -> Vec<Group> {
    let producers = graph.producers();
    let mut readers = vec![Vec::new(); members.len()];
    let mut waiting = vec![0; members.len()];
    for (index, layer) in graph.layers().iter().enumerate() {
        for producer in layer.inputs.iter().filter_map(|input| producers[input.index()]) {
            readers[producer].push(index);
            waiting[index] += 1;
        }
    }
    let mut ready = vec![BinaryHeap::new(); members.iter().max().map_or(0, |last| last + 1)];
    for layer in (0..members.len()).filter(|&layer| waiting[layer] == 0) {
        ready[members[layer]].push(Reverse(layer));
    }
    let mut groups = Vec::new();
    while let Some(&Reverse(earliest)) = ready.iter().filter_map(BinaryHeap::peek).max() {
        let (member, mut layers) = (members[earliest], Vec::new());
        while let Some(Reverse(layer)) = ready[member].pop() {
            layers.push(layer);
            for &reader in &readers[layer] {
                waiting[reader] -= 1;
                if waiting[reader] == 0 {
                    ready[members[reader]].push(Reverse(reader));
                }
            }
        }
        let group = Group { member, layers };
        if group.layers.iter().all(|&layer| is_view(&graph.layers()[layer])) {
            groups.extend(group.one_by_one());
        } else {
            groups.push(group);
        }
    }
    groups
}
