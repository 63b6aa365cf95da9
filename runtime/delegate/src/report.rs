//! What the delegate says at the severity `info`.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::time::Duration;

use tenon::graph::Shape;
use tenon::{Network, ProfileEvent, TensorInfo};
use tenon_import::fragment;
use tracing::{Level, info};

use crate::graph::Graph;
use crate::selection::Left;

/// A line for each node.
pub fn left(graph: &Graph, left: &Left) -> Vec<String> {
    let line = |(&place, reason): (&usize, &String)| {
        let node = &graph.nodes[place];
        format!("{} `{}`: {reason}", fragment::operator_name(&node.code), node.name)
    };
    left.iter().map(line).collect()
}

pub fn selection(graph: &Graph, refused: &Left, taken: usize, partitions: usize) {
    let (all, plural) = (graph.nodes.len(), if partitions == 1 { "" } else { "s" });
    info!(target: "tenon", "delegated {taken} of {all} nodes, in {partitions} partition{plural}");
    for line in left(graph, refused) {
        info!(target: "tenon", "LiteRT keeps {line}");
    }
}

/// A partition's inputs and outputs, and its layers that fell back.
pub fn partition(first_node: c_int, network: &Network, shapes: &[Shape], outputs: &[TensorInfo]) {
    if !tracing::enabled!(target: "tenon", Level::INFO) {
        return;
    }
    info!(target: "tenon", "the partition from node #{first_node}");
    for (port, shape) in network.inputs().iter().zip(shapes) {
        info!(target: "tenon", "  reads `{}` {}", port.name, port.info(shape));
    }
    for (port, info) in network.outputs().iter().zip(outputs) {
        info!(target: "tenon", "  writes `{}` {info}", port.name);
    }
    for layer in network.fallbacks() {
        info!(target: "tenon", "  runs on {}: {layer}", layer.backend);
    }
}

/// The time of each subgraph, layer and copy, summed over a kernel's runs.
#[derive(Default)]
pub struct Profile {
    runs: u32,
    totals: BTreeMap<String, Duration>,
}

impl Profile {
    pub fn add(&mut self, events: Vec<ProfileEvent>) {
        self.runs = self.runs.saturating_add(1);
        for ProfileEvent { kind, name, detail, backend, duration, .. } in events {
            let label = format!("{backend} {kind:?} `{name}` {detail}");
            *self.totals.entry(label).or_default() += duration;
        }
    }

    pub fn log(&self, first_node: c_int) {
        if self.runs == 0 {
            return;
        }
        info!(target: "tenon", "the partition from node #{first_node}, mean of {} runs", self.runs);
        let mut totals = Vec::from_iter(&self.totals);
        totals.sort_by_key(|&(_, total)| std::cmp::Reverse(total));
        for (label, &total) in totals {
            info!(target: "tenon", "  {:>10.1?} {label}", total / self.runs);
        }
    }
}
