//! Finds the layer that took over the work of each layer that the passes removed.

use tenon_graph::{Graph, SourceNode, TensorId};

use super::{Draft, NodeId, ValueId, resolve};

impl Draft<'_> {
    /// A removed layer of `original` belongs to the new node that writes its result. If its result
    /// is no longer written, it belongs to the node that stands for one of its readers.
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
                // The layers of one node follow each other.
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

    /// The living node that a pass added to write what stands in for a tensor of `original`.
    fn new_writer(&self, original: &Graph, tensor: TensorId) -> Option<NodeId> {
        let value = resolve(&self.values, ValueId(tensor.index() as u32));
        let writer = self.values[value.index()].producer?;
        (writer.index() >= original.layers().len() && self[writer].alive).then_some(writer)
    }
}
