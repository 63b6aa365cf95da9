//! Grows a group of layers along tensors that nothing else reads.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::Bounds;
use tenon_plugin::graph::{Graph, Op, TensorId, TensorInfo};

use super::node::{Node, describe};
use super::subnormals::{flushed_tensors, survive_flushing};
use super::{Action, Group};
use crate::codec::Codec;
use crate::gemm::Conv;
use crate::kernels::{Function, Operator};
use crate::machine::Machine;
use crate::steps::elementwise::Elementwise;
use crate::steps::post_ops::{PostOps, Rescaling};

/// A graph's nodes. A node is free until a group takes it.
pub struct Nodes<'a> {
    graph: &'a Graph,
    free: Vec<Option<Node>>,
    /// By layer: the tensors that its node reads during a run.
    inputs: Vec<Vec<TensorId>>,
    /// By tensor: its only reader, unless it is read several times or is an output of the graph.
    readers: Vec<Option<usize>>,
    /// By tensor: whether it can be a residual in a kernel that flushes subnormals.
    flushed: Vec<bool>,
}

impl<'a> Nodes<'a> {
    pub fn new(machine: &Machine, graph: &'a Graph) -> Result<Self> {
        let flushed = flushed_tensors(graph);
        let count = graph.layers().len();
        let (free, inputs) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let mut nodes = Self { graph, free, inputs, readers: Vec::new(), flushed };
        for layer in graph.layers() {
            let node = describe(machine, graph, layer)?;
            nodes.inputs.push(match &node {
                Node::Convolution(conv) if conv.dynamic_zero_point().is_some() => {
                    vec![layer.inputs[0], layer.inputs[2]]
                }
                Node::Convolution(_)
                | Node::DynamicRange(..)
                | Node::Depthwise(_)
                | Node::Transposed(_) => {
                    vec![layer.inputs[0]]
                }
                Node::Packing { inputs, .. } | Node::Fusing { inputs, .. } => {
                    layer.inputs[..*inputs].to_vec()
                }
                Node::Lookup(_) => vec![layer.inputs[1]],
                _ => layer.inputs.clone(),
            });
            nodes.free.push(Some(node));
        }
        nodes.find_readers();
        nodes.join_swishes();
        nodes.find_readers();
        Ok(nodes)
    }

    fn find_readers(&mut self) {
        let mut uses = vec![0; self.graph.operands().len()];
        self.inputs
            .iter()
            .flatten()
            .chain(self.graph.outputs())
            .for_each(|id| uses[id.index()] += 1);
        self.readers = vec![None; uses.len()];
        for (layer, inputs) in self.inputs.iter().enumerate() {
            for id in inputs.iter().filter(|id| uses[id.index()] == 1) {
                self.readers[id.index()] = Some(layer);
            }
        }
    }

    /// Fuses `x * sigmoid(x)` into Swish, so that `x` has one reader and Swish can be a post-op.
    fn join_swishes(&mut self) {
        for index in 0..self.free.len() {
            if let Some(Node::Elementwise(Elementwise::Floats(Function::Sigmoid))) =
                self.free[index]
                && let Some((reader, Node::Elementwise(Elementwise::Binary(mul)))) =
                    self.after(index)
                && (mul.operator, mul.sink.bounds) == (Operator::Mul, Bounds::NONE)
                && self.inputs[reader].contains(&self.inputs[index][0])
            {
                self.free[reader] = Some(Node::Elementwise(Elementwise::Floats(Function::Swish)));
                self.inputs[reader] = std::mem::take(&mut self.inputs[index]);
                self.free[index] = None;
            }
        }
    }

    fn output(&self, layer: usize) -> TensorId {
        self.graph.layers()[layer].outputs[0]
    }

    /// The only reader of `layer`'s output, if that reader is free.
    fn after(&self, layer: usize) -> Option<(usize, &Node)> {
        let reader = self.readers[self.output(layer).index()]?;
        Some((reader, self.free[reader].as_ref()?))
    }

    /// If a convolution can start a chain: the indices of the layers up to and including the
    /// depthwise layer, the float functions among them, and the depthwise layer.
    fn path_to_depthwise(
        &self,
        layer: usize,
        conv: &Conv,
    ) -> Option<(Vec<usize>, Vec<Function>, Conv)> {
        let (mut path, mut functions) = (vec![layer], Vec::new());
        if conv.groups > 1 || !matches!(self.graph.layers()[layer].op, Op::Conv2d(_)) {
            return None;
        }
        loop {
            let (next, node) = self.after(path[path.len() - 1])?;
            path.push(next);
            match node {
                Node::Elementwise(Elementwise::Floats(function)) => functions.push(*function),
                Node::Depthwise(depthwise) if depthwise.filters == depthwise.channels => {
                    return Some((path.split_off(1), functions, depthwise.clone()));
                }
                _ => return None,
            }
        }
    }

    /// Starts a group at `layer`, unless an earlier group has taken that layer.
    pub fn start(&mut self, layer: usize) -> Option<(Node, Fusion<'a, '_>)> {
        let (node, inputs) = (self.free[layer].take()?, self.inputs[layer].clone());
        Some((node, Fusion { nodes: self, layers: vec![layer], inputs }))
    }
}

/// A group that is growing.
pub struct Fusion<'a, 'b> {
    nodes: &'b mut Nodes<'a>,
    layers: Vec<usize>,
    inputs: Vec<TensorId>,
}

impl<'a> Fusion<'a, '_> {
    fn last(&self) -> usize {
        self.layers[self.layers.len() - 1]
    }

    pub fn output_info(&self) -> &'a TensorInfo {
        self.nodes.graph.info(self.nodes.output(self.last()))
    }

    /// Fuses the layer that reads the group's output. Returns its node, and each operand's index
    /// among the group's inputs. `None` stands for the group's output so far.
    pub fn absorb_next(&mut self) -> Option<(Node, [Option<usize>; 2])> {
        let (current, next) = (self.nodes.output(self.last()), self.nodes.after(self.last())?.0);
        let mut places = [None; 2];
        for (place, &id) in places.iter_mut().zip(&self.nodes.inputs[next]) {
            if id != current {
                *place = Some(self.inputs.len());
                self.inputs.push(id);
            }
        }
        self.layers.push(next);
        Some((self.nodes.free[next].take()?, places))
    }

    /// The next layer, if it is elementwise and can work in place.
    fn next_in_place(&self) -> Option<(usize, &Elementwise)> {
        let (next, Node::Elementwise(layer)) = self.nodes.after(self.last())? else { return None };
        let shape = self.nodes.graph.info(self.nodes.output(next)).shape();
        (layer.works_in_place() && shape == self.output_info().shape()).then_some((next, layer))
    }

    /// Fuses all the elementwise layers that follow.
    pub fn post_ops(&mut self) -> PostOps {
        let info = self.output_info();
        let channels = info.shape().last().copied().unwrap_or(1);
        let mut post_ops =
            PostOps { channels, element_size: info.data_type().alignment(), ..PostOps::default() };
        while self.next_in_place().is_some()
            && let Some((Node::Elementwise(layer), places)) = self.absorb_next()
        {
            post_ops.layers.push((layer, places));
        }
        post_ops
    }

    /// Fuses the next layer if it is `operator` without a clamp, and the shape of its other operand
    /// `suits`. Returns that operand's index among the group's inputs.
    fn absorb_operation(
        &mut self,
        operator: Operator,
        suits: impl Fn(&[usize]) -> bool,
    ) -> Option<usize> {
        let (next, Elementwise::Binary(layer)) = self.next_in_place()? else { return None };
        let current = self.nodes.output(self.last());
        let &operand = self.nodes.inputs[next].iter().find(|&&id| id != current)?;
        let is_plain = (layer.operator, layer.sink.bounds) == (operator, Bounds::NONE);
        if !is_plain || !suits(self.nodes.graph.info(operand).shape()) {
            return None;
        }
        self.absorb_next().and_then(|(_, [a, b])| a.or(b))
    }

    /// Like [`post_ops`](Self::post_ops), but the GEMM's epilogue dequantizes the integer sums.
    fn rescaling_post_ops(&mut self) -> PostOps {
        let Some((_, Elementwise::Floats(Function::FromInteger))) = self.next_in_place() else {
            return self.post_ops();
        };
        self.absorb_next();
        let is_row = |shape: &[usize]| shape.iter().rev().skip(1).all(|&size| size == 1);
        let factors = self.absorb_operation(Operator::Mul, is_row);
        let offsets = self.absorb_operation(Operator::Add, is_row);
        let whole = self.output_info().shape();
        let residual = self.absorb_operation(Operator::Add, |shape| shape == whole);
        PostOps { rescaling: Some(Rescaling { factors, offsets }), residual, ..self.post_ops() }
    }

    /// Like [`post_ops`](Self::post_ops), but a float GEMM's epilogue adds a residual and clamps.
    pub fn gemm_post_ops(&mut self, conv: &mut Conv) -> PostOps {
        if conv.dynamic_zero_point().is_some() {
            return self.rescaling_post_ops();
        }
        let mut residual = None;
        while conv.input == Codec::Float && conv.bounds == Bounds::NONE {
            let suits = |&id: &TensorId| {
                self.nodes.graph.info(id).shape() == self.output_info().shape()
                    && self.nodes.flushed[id.index()]
            };
            let bounds = match self.next_in_place() {
                Some((_, Elementwise::Floats(Function::Clamp(bounds)))) => *bounds,
                Some((next, Elementwise::Binary(sum)))
                    if sum.operator == Operator::Add
                        && residual.is_none()
                        && self.nodes.inputs[next].iter().all(suits) =>
                {
                    sum.sink.bounds
                }
                _ => break,
            };
            if !survive_flushing(bounds) {
                break;
            }
            conv.bounds = bounds;
            residual = self.absorb_next().and_then(|(_, [a, b])| a.or(b)).or(residual);
        }
        PostOps { residual, ..self.post_ops() }
    }

    /// Fuses the depthwise layer that follows the group's convolution, and the functions between.
    pub fn depthwise_after(&mut self, conv: &Conv) -> Option<(Vec<Function>, Conv)> {
        let (path, functions, depthwise) = self.nodes.path_to_depthwise(self.last(), conv)?;
        for _ in path {
            self.absorb_next();
        }
        Some((functions, depthwise))
    }

    /// The pointwise convolution that follows, unless it is better off starting the next chain.
    pub fn projection(&self) -> Option<Conv> {
        let (next, Node::Convolution(conv)) = self.nodes.after(self.last())? else { return None };
        let widens = conv.filters >= conv.channels;
        let starts_chain = widens && self.nodes.path_to_depthwise(next, conv).is_some();
        (conv.is_pointwise() && conv.dynamic_zero_point().is_none() && !starts_chain)
            .then(|| conv.clone())
    }

    /// The group, with the index of its last layer.
    pub fn finish(self, action: Action) -> (usize, Group) {
        let (last, all) = (self.last(), self.nodes.graph.layers());
        let names: Vec<_> = self.layers.iter().map(|&layer| all[layer].op.name()).collect();
        let (name, outputs) = (names.join("+"), all[last].outputs.clone());
        (last, Group { layer: self.layers[0], name, inputs: self.inputs, outputs, action })
    }
}
