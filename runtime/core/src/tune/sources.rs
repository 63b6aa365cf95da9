//! Finds which of a model's nodes each simplified layer computes.
//!
//! Before simplification a layer has the name of its node. The passes give a new layer the name of
//! one of those that it replaces, and a new tensor the name of the one that it stands in for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tenon_graph::Graph;

use crate::place::LayerKey;

/// The layer of each node that no layer is named after.
#[derive(Default)]
pub(super) struct Sources(BTreeMap<Arc<str>, LayerKey>);

impl Sources {
    /// Adds one stage. A node belongs to the layer that writes its result or, if that has gone, to
    /// the layer of a node that read it.
    pub fn add(&mut self, source: &Graph, simplified: &Graph) {
        let (mut by_name, mut by_result) = (HashMap::new(), HashMap::new());
        for layer in simplified.layers() {
            by_name.entry(&layer.name).or_insert(layer);
            by_result.extend(layer.outputs.iter().map(|&id| (&simplified.operand(id).name, layer)));
        }
        let mut readers = vec![None; source.operands().len()];
        for node in source.layers().iter().rev() {
            let results = || node.outputs.iter();
            let writer = || results().find_map(|&id| by_result.get(&source.operand(id).name));
            let reader = || results().find_map(|id| readers[id.index()]);
            let namesake = by_name.get(&node.name);
            let Some(layer) = namesake.or_else(writer).copied().or_else(reader) else { continue };
            node.inputs.iter().for_each(|id| readers[id.index()] = Some(layer));
            if namesake.is_none() {
                self.0.entry(node.name.clone()).or_insert_with(|| LayerKey::of(layer));
            }
        }
    }

    /// The names of the nodes that each layer computes, beside the one that it is named after.
    pub fn by_layer(&self) -> HashMap<LayerKey, Vec<String>> {
        let mut nodes = HashMap::<_, Vec<_>>::new();
        for (node, layer) in &self.0 {
            nodes.entry(layer.clone()).or_default().push(node.to_string());
        }
        nodes
    }
}
