//! A *draft* is a graph that is being rewritten. Its layers are *nodes* and its tensors are
//! *values*. A value is *fixed* if it is a constant or can be computed from constants alone.
//!
//! A sweep visits the nodes in order and asks a rule for replacements for each node's outputs. A
//! rule may inspect producers and add nodes, but never edits a node. If the rule returns `None`,
//! its additions are discarded, so it may build first and fail at any `?`. Otherwise the new nodes
//! are visited next, and nodes without readers are removed. Reader counts are always exact.

mod build;
mod convert;
mod query;

use std::cell::{OnceCell, RefCell};
use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;
use tenon_graph::{Constant, Op, SourceNode, TensorId, TensorInfo};

use super::Folder;

/// A sweep looks for an interrupt at about one node in this many, since looking reads the clock.
const POLL_INTERVAL: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ValueId(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeId(u32);

pub(super) type Values = SmallVec<[ValueId; 4]>;

impl ValueId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

struct Value {
    name: Arc<str>,
    info: TensorInfo,
    producer: Option<NodeId>,
    /// How many node inputs and graph outputs refer to it.
    readers: u32,
    /// Whether the value is a constant, or can be computed from constants.
    foldable: bool,
    /// Computed on first use. Holds `None` if the data cannot be computed.
    data: OnceCell<Option<Constant>>,
    replacement: Option<ValueId>,
}

pub(super) struct Node {
    pub name: Arc<str>,
    pub op: Op,
    pub inputs: Values,
    pub outputs: Values,
    /// The model's nodes that this node comes from. An added node inherits those of `namesake`.
    sources: Arc<[SourceNode]>,
    alive: bool,
}

pub(super) struct Draft<'a> {
    values: Vec<Value>,
    nodes: Vec<Node>,
    /// The living nodes, each after its producers.
    order: Vec<NodeId>,
    inputs: Vec<ValueId>,
    outputs: Vec<ValueId>,
    /// By original node: the inputs that it had in the graph, before any was replaced.
    original_inputs: Vec<Vec<TensorId>>,
    /// The node that added nodes are named after.
    namesake: NodeId,
    folder: RefCell<&'a mut dyn Folder>,
}

impl Index<NodeId> for Draft<'_> {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }
}

impl Draft<'_> {
    /// Offers every node to `rule`, which may give a value for each of its outputs.
    pub fn sweep(&mut self, mut rule: impl FnMut(&mut Self, NodeId) -> Option<Values>) {
        let mut pending: Vec<_> = self.order.drain(..).rev().collect();
        let (mut orphans, mut is_interrupted) = (Vec::new(), false);
        while let Some(node) = pending.pop() {
            for input in &mut self.nodes[node.index()].inputs {
                *input = resolve(&self.values, *input);
            }
            let (first_node, first_value) = (self.nodes.len(), self.values.len());
            self.namesake = node;
            // After an interrupt, skip the rules: the caller will discard the graph.
            is_interrupted |=
                node.index() % POLL_INTERVAL == 0 && crate::interrupt::is_interrupted();
            let replacements = if is_interrupted { None } else { rule(self, node) };
            let Some(replacements) = replacements else {
                self.nodes.truncate(first_node);
                self.values.truncate(first_value);
                self.order.push(node);
                continue;
            };
            self.redirect(node, &replacements, first_value);
            for added in (first_node..self.nodes.len()).rev().map(|index| NodeId(index as u32)) {
                if self.is_read(added) {
                    self.enliven(added);
                    pending.push(added);
                }
            }
            orphans.push(node);
            self.remove(&mut orphans);
        }
        self.outputs.iter_mut().for_each(|output| *output = resolve(&self.values, *output));
        self.order.retain(|node| self.nodes[node.index()].alive);
    }

    /// Names the nodes that the running rule adds from now on after `node`.
    pub fn name_after(&mut self, node: NodeId) {
        self.namesake = node;
    }

    /// Removes the nodes that no output needs.
    pub fn remove_dead(&mut self) {
        let mut orphans = self.order.iter().copied().filter(|&n| !self.is_read(n)).collect();
        self.remove(&mut orphans);
        self.order.retain(|node| self.nodes[node.index()].alive);
    }

    /// Gives each unread node an imaginary reader, so that the node and its replacements stay.
    pub fn keep_dead(&mut self) {
        for &node in &self.order {
            if !self.is_read(node) {
                let outputs = &self.nodes[node.index()].outputs;
                outputs.iter().for_each(|output| self.values[output.index()].readers += 1);
            }
        }
    }

    fn redirect(&mut self, node: NodeId, replacements: &[ValueId], first_added: usize) {
        for (&old, &new) in self.nodes[node.index()].outputs.iter().zip(replacements) {
            debug_assert_eq!(self.info(old), self.info(new), "{}", self[node].name);
            let replaced = &mut self.values[old.index()];
            replaced.replacement = Some(new);
            let (readers, name) = (std::mem::take(&mut replaced.readers), replaced.name.clone());
            self.values[new.index()].readers += readers;
            if new.index() >= first_added {
                self.values[new.index()].name = name;
            }
        }
    }

    fn is_read(&self, node: NodeId) -> bool {
        self[node].outputs.iter().any(|&output| self.readers(output) > 0)
    }

    fn enliven(&mut self, node: NodeId) {
        let node = &mut self.nodes[node.index()];
        node.alive = true;
        node.inputs.iter().for_each(|input| self.values[input.index()].readers += 1);
    }

    /// Removes `orphans`, then every node that loses its last reader as a result.
    fn remove(&mut self, orphans: &mut Vec<NodeId>) {
        while let Some(node) = orphans.pop() {
            self.nodes[node.index()].alive = false;
            for position in 0..self[node].inputs.len() {
                let input = self[node].inputs[position];
                let input = &mut self.values[input.index()];
                input.readers -= 1;
                if let (0, Some(producer)) = (input.readers, input.producer)
                    && !self.is_read(producer)
                {
                    orphans.push(producer);
                }
            }
        }
    }
}

fn resolve(values: &[Value], mut value: ValueId) -> ValueId {
    while let Some(replacement) = values[value.index()].replacement {
        value = replacement;
    }
    value
}
