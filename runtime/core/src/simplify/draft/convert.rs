//! From a graph to a draft, and back.

use std::cell::{OnceCell, RefCell};

use smallvec::SmallVec;
use tenon_graph::layers::Cast;
use tenon_graph::{Error, Graph, GraphBuilder, Op, Operand, Result, SourceNode, TensorId};

use super::{Draft, Folder, Node, NodeId, Value, ValueId, resolve};

impl<'a> Draft<'a> {
    pub fn new(graph: &Graph, folder: &'a mut dyn Folder) -> Self {
        let id = |tensor: &TensorId| ValueId(tensor.index() as u32);
        let value = |Operand { name, info, constant, .. }: &Operand| Value {
            name: name.clone(),
            info: info.clone(),
            producer: None,
            readers: 0,
            foldable: constant.is_some(),
            data: constant.as_ref().map_or_else(OnceCell::new, |data| Some(data.clone()).into()),
            replacement: None,
        };
        let mut draft = Self {
            values: Vec::with_capacity(2 * graph.operands().len()),
            nodes: Vec::with_capacity(2 * graph.layers().len()),
            order: (0..graph.layers().len() as u32).map(NodeId).collect(),
            inputs: graph.inputs().iter().map(id).collect(),
            outputs: graph.outputs().iter().map(id).collect(),
            namesake: NodeId(0),
            folder: RefCell::new(folder),
        };
        draft.values.extend(graph.operands().iter().map(value));
        for layer in graph.layers() {
            let node = draft.push_node(Node {
                name: layer.name.clone(),
                op: layer.op.clone(),
                inputs: layer.inputs.iter().map(id).collect(),
                outputs: layer.outputs.iter().map(id).collect(),
                sources: layer.sources.clone(),
                alive: false,
            });
            draft.enliven(node);
        }
        graph.outputs().iter().for_each(|output| draft.values[output.index()].readers += 1);
        draft
    }

    pub(super) fn push_node(&mut self, node: Node) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        let foldable = !matches!(node.op, Op::Custom(_))
            && node.inputs.iter().all(|&input| self.is_foldable(input));
        for output in &node.outputs {
            let output = &mut self.values[output.index()];
            (output.producer, output.foldable) = (Some(id), foldable);
        }
        self.nodes.push(node);
        id
    }

    /// `original` is the graph that the draft was made from.
    pub fn finish(mut self, original: &Graph) -> Result<Graph> {
        self.add_absorbed_sources(original);
        let mut copy =
            Copy { builder: GraphBuilder::new(), tensors: vec![None; self.values.len()] };
        for input in &self.inputs {
            let Value { name, info, .. } = &self.values[input.index()];
            copy.tensors[input.index()] = Some(copy.builder.input(name.clone(), info.clone())?);
        }
        for node in &self.order {
            let node = &mut self.nodes[node.index()];
            let inputs = copy.tensors_of(&self.values, &node.inputs)?;
            let infos = node.outputs.iter().map(|id| self.values[id.index()].info.clone());
            let op = std::mem::replace(&mut node.op, Cast::new().into());
            copy.builder.set_sources(node.sources.clone()).name_layers(node.name.clone());
            let outputs = copy.builder.add_declared(op, &inputs, infos.collect())?;
            for (value, tensor) in node.outputs.iter().zip(outputs) {
                copy.builder.name_tensor(tensor, self.values[value.index()].name.clone());
                copy.tensors[value.index()] = Some(tensor);
            }
        }
        let outputs = copy.tensors_of(&self.values, &self.outputs)?;
        copy.builder.finish(&outputs)
    }
}

/// The graph that a draft becomes. Constants enter it when they are first read.
struct Copy {
    builder: GraphBuilder,
    /// By value.
    tensors: Vec<Option<TensorId>>,
}

impl Copy {
    fn tensors_of(&mut self, values: &[Value], ids: &[ValueId]) -> Result<SmallVec<[TensorId; 6]>> {
        let tensor = |id: &ValueId| {
            if let Some(tensor) = self.tensors[id.index()] {
                return Ok(tensor);
            }
            let Value { name, info, data, .. } = &values[id.index()];
            let lost = || Error::Graph(format!("simplification lost the tensor `{name}`"));
            let data = data.get().cloned().flatten().ok_or_else(lost)?;
            let tensor = self.builder.shared_constant(name.clone(), info.clone(), data)?;
            Ok(*self.tensors[id.index()].insert(tensor))
        };
        ids.iter().map(tensor).collect()
    }
}

impl Draft<'_> {
    /// Passes the source nodes of each removed layer to the new node that writes the layer's
    /// result. If that result no longer exists, they go to the node that took over a reader.
    fn add_absorbed_sources(&mut self, original: &Graph) {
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
