//! From a graph to a draft, and back.

use std::cell::{OnceCell, RefCell};

use smallvec::SmallVec;
use tenon_graph::layers::Cast;
use tenon_graph::{Error, Graph, GraphBuilder, Layer, Op, Operand, Result, SourceNode, TensorId};

use super::{Draft, Folder, Node, NodeId, Value, ValueId, resolve};

impl<'a> Draft<'a> {
    pub fn new(graph: Graph, folder: &'a mut dyn Folder) -> Self {
        let id = |tensor: &TensorId| ValueId(tensor.index() as u32);
        let value = |Operand { name, info, constant, .. }| Value {
            name,
            info,
            producer: None,
            readers: 0,
            foldable: constant.is_some(),
            data: constant.map_or_else(OnceCell::new, |data| Some(data).into()),
            replacement: None,
        };
        let mut draft = Self {
            values: Vec::with_capacity(2 * graph.operands().len()),
            nodes: Vec::with_capacity(2 * graph.layers().len()),
            order: (0..graph.layers().len() as u32).map(NodeId).collect(),
            inputs: graph.inputs().iter().map(id).collect(),
            outputs: graph.outputs().iter().map(id).collect(),
            original_inputs: Vec::with_capacity(graph.layers().len()),
            namesake: NodeId(0),
            folder: RefCell::new(folder),
        };
        let (operands, layers) = graph.into_lists();
        draft.values.extend(operands.into_iter().map(value));
        for Layer { name, op, inputs: original_inputs, outputs, sources, .. } in layers {
            let [inputs, outputs] =
                [&original_inputs, &outputs].map(|it| it.iter().map(id).collect());
            let node = draft.push_node(Node { name, op, inputs, outputs, sources, alive: false });
            draft.enliven(node);
            draft.original_inputs.push(original_inputs);
        }
        draft.outputs.iter().for_each(|output| draft.values[output.index()].readers += 1);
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

    pub fn finish(mut self) -> Result<Graph> {
        self.add_absorbed_sources();
        let mut copy =
            Copy { builder: GraphBuilder::new(), tensors: vec![None; self.values.len()] };
        let read = self.values.iter().filter(|value| value.readers > 0).count();
        copy.builder.reserve(self.inputs.len() + read, self.order.len());
        for input in &self.inputs {
            let Value { name, info, .. } = &self.values[input.index()];
            copy.tensors[input.index()] = Some(copy.builder.input(name.clone(), info.clone())?);
        }
        for node in &self.order {
            let node = &mut self.nodes[node.index()];
            let inputs = copy.tensors_of(&self.values, &node.inputs)?;
            let outputs = node.outputs.iter().map(|id| &self.values[id.index()]);
            let outputs = outputs.map(|value| (value.name.clone(), value.info.clone()));
            let op = std::mem::replace(&mut node.op, Cast::new().into());
            let (name, sources) = (node.name.clone(), node.sources.clone());
            let outputs = copy.builder.add_named(name, sources, op, &inputs, outputs)?;
            for (value, &tensor) in node.outputs.iter().zip(outputs) {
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
    fn add_absorbed_sources(&mut self) {
        // Pairs of an heir and a removed node.
        let mut absorbed = Vec::new();
        let mut readers = vec![None; self.values.len()];
        for (index, inputs) in self.original_inputs.iter().enumerate().rev() {
            let (node, outputs) = (NodeId(index as u32), &self.nodes[index].outputs);
            let itself = self[node].alive.then_some(node);
            let writer = || outputs.iter().find_map(|&value| self.new_writer(value));
            let reader = || outputs.iter().find_map(|value| readers[value.index()]);
            let Some(heir) = itself.or_else(writer).or_else(reader) else { continue };
            inputs.iter().for_each(|id| readers[id.index()] = Some(heir));
            absorbed.extend((heir != node).then_some((heir.index(), index)));
        }
        absorbed.sort_unstable();
        let mut sources: Vec<SourceNode> = Vec::new();
        for group in absorbed.chunk_by(|a, b| a.0 == b.0) {
            let own = &self.nodes[group[0].0].sources;
            for source in group.iter().flat_map(|&(_, removed)| &*self.nodes[removed].sources) {
                // The layers of one source node are adjacent, so this removes duplicates.
                if !own.contains(source) && sources.last() != Some(source) {
                    sources.push(source.clone());
                }
            }
            if !sources.is_empty() {
                let all = own.iter().cloned().chain(sources.drain(..)).collect();
                self.nodes[group[0].0].sources = all;
            }
        }
    }

    /// The node that writes the replacement of `value`, if a pass added that node and it is alive.
    fn new_writer(&self, value: ValueId) -> Option<NodeId> {
        let writer = self.values[resolve(&self.values, value).index()].producer?;
        (writer.index() >= self.original_inputs.len() && self[writer].alive).then_some(writer)
    }
}
