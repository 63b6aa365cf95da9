//! The layers that backends have accepted, which they need not be asked about again.
//!
//! A language model is placed anew for each token, and most of its layers are as they were.

use tenon_graph::{Constant, Graph, Layer, TensorId};

/// By the layer's index in the last graph: the member that took it whole, and the graph of that
/// layer alone that it was shown.
#[derive(Default)]
pub(crate) struct SupportCache(Vec<Option<(usize, Graph)>>);

impl SupportCache {
    pub(super) fn start(&mut self, graph: &Graph) {
        self.0.resize_with(graph.layers().len(), || None);
    }

    pub(super) fn has_accepted(&self, member: usize, graph: &Graph, layer: usize) -> bool {
        self.0[layer].as_ref().is_some_and(|(taker, alone)| {
            *taker == member
                && is_same((alone, &alone.layers()[0]), (graph, &graph.layers()[layer]))
        })
    }

    pub(super) fn note(&mut self, member: usize, layer: usize, alone: Graph) {
        self.0[layer] = Some((member, alone));
    }
}

fn is_same((old_graph, old): (&Graph, &Layer), (new_graph, new): (&Graph, &Layer)) -> bool {
    let are_alike = |(&a, &b): (&TensorId, &TensorId)| {
        let (a, b) = (old_graph.operand(a), new_graph.operand(b));
        let [a_id, b_id] = [a, b].map(|operand| operand.constant.as_ref().map(Constant::id));
        a.info == b.info && a_id == b_id && a.name == b.name
    };
    (&old.op, &old.name, old.inputs.len(), old.outputs.len())
        == (&new.op, &new.name, new.inputs.len(), new.outputs.len())
        && old
            .inputs
            .iter()
            .zip(&new.inputs)
            .chain(old.outputs.iter().zip(&new.outputs))
            .all(are_alike)
}
