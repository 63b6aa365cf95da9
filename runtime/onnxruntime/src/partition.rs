//! Groups the nodes that are not left to ONNX Runtime into as few partitions as can run in order.

use std::collections::{BTreeMap, HashSet};

use crate::graph::{Graph, Left, writes};

/// The nodes of each partition, ascending. No path leaves a partition and comes back to it.
///
/// A node goes into the earliest partition that it can: that of its producers, or the next one if a
/// node that is left lies between. A `derived` node goes with its first reader instead, and is in no
/// partition if ONNX Runtime keeps one of its readers.
pub fn partitions(graph: &Graph<'_>, left: &Left, derived: &HashSet<usize>) -> Vec<Vec<usize>> {
    let places = 0..graph.nodes.len();
    let mut is_taken = Vec::from_iter(places.clone().map(|place| !left.contains_key(&place)));
    // For a node that is left, this is the earliest partition that can read its outputs.
    let mut numbers = vec![0; graph.nodes.len()];
    for place in places.clone() {
        let producers = graph.reads[place].iter().filter_map(|name| graph.producer(name));
        let after = |producer: usize| {
            numbers[producer] + usize::from(is_taken[producer] && !is_taken[place])
        };
        numbers[place] = producers.filter(|it| !derived.contains(it)).map(after).max().unwrap_or(0);
    }
    for place in places.clone().rev().filter(|place| derived.contains(place)) {
        let readers = || writes(&graph.nodes[place]).flat_map(|name| graph.readers(name));
        is_taken[place] = readers().all(|&reader| is_taken[reader]);
        numbers[place] = readers().map(|&reader| numbers[reader]).min().unwrap_or(0);
    }
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for place in places.filter(|&place| is_taken[place]) {
        partitions.entry(numbers[place]).or_default().push(place);
    }
    partitions.into_values().collect()
}
