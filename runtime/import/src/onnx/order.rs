//! Which nodes must run, and an order in which they can. The standard asks for such an order, but
//! graph editors often break it, and leave nodes behind that nothing reads.

use std::collections::{HashMap, HashSet};

use super::proto;
use crate::Result;
use crate::error::ensure;

/// The indices of the nodes that `outputs` need, each after those whose outputs it reads.
pub(super) fn needed<'m>(
    nodes: &'m [proto::Node],
    outputs: impl Iterator<Item = &'m String>,
) -> Result<Vec<usize>> {
    let mut wanted: HashSet<_> = outputs.map(String::as_str).collect();
    let mut needed = Vec::new();
    for index in sorted(nodes)?.into_iter().rev() {
        let node = &nodes[index];
        if node.outputs.iter().any(|name| !name.is_empty() && wanted.contains(name.as_str())) {
            wanted.extend(reads(node));
            needed.push(index);
        }
    }
    needed.reverse();
    Ok(needed)
}

/// The nodes in the file's order, except that each comes after those whose outputs it reads.
fn sorted(nodes: &[proto::Node]) -> Result<Vec<usize>> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Unseen,
        Waiting,
        Placed,
    }
    let outputs = nodes.iter().enumerate().flat_map(|(index, node)| {
        node.outputs.iter().filter(|name| !name.is_empty()).map(move |name| (name.as_str(), index))
    });
    let producers: HashMap<_, _> = outputs.collect();
    let mut states = vec![State::Unseen; nodes.len()];
    let mut order = Vec::with_capacity(nodes.len());
    let mut pending: Vec<_> = (0..nodes.len()).rev().collect();
    while let Some(&index) = pending.last() {
        if states[index] == State::Unseen {
            states[index] = State::Waiting;
            for name in reads(&nodes[index]) {
                let Some(&producer) = producers.get(name) else { continue };
                ensure!(states[producer] != State::Waiting, "`{name}` depends on itself");
                pending.push(producer);
            }
            continue;
        }
        if std::mem::replace(&mut states[index], State::Placed) == State::Waiting {
            order.push(index);
        }
        pending.pop();
    }
    Ok(order)
}

/// A node's inputs, and whatever its subgraphs take from outside.
pub fn reads(node: &proto::Node) -> Vec<&str> {
    let mut names: Vec<_> = node.inputs.iter().map(String::as_str).collect();
    for graph in node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref()) {
        let own: HashSet<_> = (graph.inputs.iter().map(|input| &input.name))
            .chain(graph.initializers.iter().map(|tensor| &tensor.name))
            .chain(graph.nodes.iter().flat_map(|node| &node.outputs))
            .map(String::as_str)
            .collect();
        let outputs = graph.outputs.iter().map(|output| output.name.as_str());
        let used = graph.nodes.iter().flat_map(reads).chain(outputs);
        names.extend(used.filter(|name| !own.contains(name)));
    }
    names
}
