//! Finds the layer that took over the work of each layer that the passes removed.

use tenon_graph::{Graph, SourceNode, TensorId};

use super::{Draft, NodeId, ValueId, resolve};

impl Draft<'_> {
    /// Passes the source nodes of each removed layer to the new node that writes the layer's
    /// result. If that result no longer exists, they go to the node that took over a reader.
    pub(super) fn add_absorbed_sources(&mut self, original: &Graph) {
        let mut absorbed: Vec<Vec<&SourceNode>> = vec![Vec::new(); self.nodes.len()];
        let mut readers = vec![None; original.operands().len()];
        for (index, layer) in original.layers().iter().enumerate().rev() {
            let itself = Some(NodeId(index as u32)).filter(|&node| self[node].alive);
            let writer = || layer.outputs.iter().find_map(|&id| self.new_writer(original, id));
            let reader = || layer.outputs.iter().find_map(|id| readers[id.index()]);
            let Some(heir) = itself.or_else(writer).or_else(reader) else { continue };
            layer.inputs.iter().for_each(|id| readers[id.index()] = Some(heir));
            let list = &mut absorbed[heir.index()];
            for source in layer.sources.iter().filter(|it| !self[heir].sources.contains(it)) {
                // The layers of one source node are adjacent, so this removes duplicates.
                if list.last() != Some(&source) {
                    list.push(source);
                }
            }
        }
        for (node, list) in self.nodes.iter_mut().zip(absorbed).filter(|(_, list)| !list.is_empty())
        {
            node.sources = node.sources.iter().chain(list.into_iter().rev()).cloned().collect();
        }
    }

    /// The node that writes the replacement of `tensor`, if a pass added that node and it is alive.
    fn new_writer(&self, original: &Graph, tensor: TensorId) -> Option<NodeId> {
        let value = resolve(&self.values, ValueId(tensor.index() as u32));
        let writer = self.values[value.index()].producer?;
        (writer.index() >= original.layers().len() && self[writer].alive).then_some(writer)
    }
}
