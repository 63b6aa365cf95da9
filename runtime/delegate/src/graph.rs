//! An interpreter's subgraph, and the parts of it that become models.
//!
//! A node goes by its place in the order of execution, and a tensor by LiteRT's index.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::c_int;

use anyhow::Result;
use tenon::Model;
use tenon_import::fragment::{self, Code, Declared, Node, Subgraph};

use crate::litert::{Context, Partition};

pub struct Graph {
    pub tensors: Vec<Declared>,
    pub nodes: Vec<Node>,
    /// LiteRT's index of each node.
    pub indices: Vec<c_int>,
    pub outputs: Vec<usize>,
    places: HashMap<c_int, usize>,
}

/// The tensors that nodes compute from constants alone, each with its node.
///
/// Such a node, the `DEQUANTIZE` of a float16 weight for one, is copied into every part that
/// needs it. Otherwise the weight would reach later parts as an input, which backends refuse.
pub type Derived = HashMap<usize, usize>;

/// What one kernel runs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Part {
    pub nodes: BTreeSet<usize>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// Recurrent state, which stays in LiteRT's tensors.
    pub variables: Vec<usize>,
}

impl Graph {
    pub fn read(context: &mut Context, tensors: Vec<Declared>) -> Result<Self> {
        let indices = context.execution_plan()?;
        let nodes = indices
            .iter()
            .enumerate()
            .map(|(place, &index)| context.node(index, place))
            .collect::<Result<_>>()?;
        // A context does not list its outputs, but they are those of a partition of all nodes.
        let whole = context.partitions(&indices)?;
        let outputs = whole.into_iter().flat_map(|partition| partition.outputs).collect();
        let places = indices.iter().copied().zip(0..).collect();
        Ok(Self { tensors, nodes, indices, outputs, places })
    }

    /// Each node's name as Tenon would read it from the model's file, and its name here.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let namesake = |node: &Node| node.outputs.first().copied().or(reads(node).next());
        let nodes = self.nodes.iter();
        nodes.filter_map(move |node| Some((&*self.tensors[namesake(node)?].name, &*node.name)))
    }

    /// What the nodes for which `may_copy` holds compute from constants.
    pub fn derived(&self, may_copy: impl Fn(usize) -> bool) -> Derived {
        let mut derived = Derived::new();
        for (place, node) in self.nodes.iter().enumerate() {
            let is_fixed = |tensor| self.is_constant(tensor) || derived.contains_key(&tensor);
            // A custom operator may give something new each time.
            let is_pure = matches!(node.code, Code::Builtin(_))
                && node.outputs.iter().all(|&tensor| !self.tensors[tensor].is_variable);
            if may_copy(place) && is_pure && reads(node).all(is_fixed) {
                derived.extend(node.outputs.iter().map(|&tensor| (tensor, place)));
            }
        }
        derived
    }

    fn is_constant(&self, tensor: usize) -> bool {
        self.tensors[tensor].data.is_some() && !self.tensors[tensor].is_variable
    }

    pub fn part(&self, partition: &Partition, derived: &Derived) -> Part {
        let is_derived = |tensor: &usize| derived.contains_key(tensor);
        let mut pending: Vec<_> = partition.nodes.iter().map(|index| self.places[index]).collect();
        pending.retain(|&place| !self.nodes[place].outputs.iter().any(is_derived));
        let mut nodes = BTreeSet::new();
        while let Some(place) = pending.pop() {
            if nodes.insert(place) {
                pending.extend(reads(&self.nodes[place]).filter_map(|read| derived.get(&read)));
            }
        }
        let written: HashSet<_> = nodes.iter().flat_map(|&n| &self.nodes[n].outputs).collect();
        let is_variable = |tensor: &usize| self.tensors[*tensor].is_variable;
        let is_input = |t: &usize| !(self.is_constant(*t) || is_variable(t) || written.contains(t));
        let read: BTreeSet<_> = nodes.iter().flat_map(|&n| reads(&self.nodes[n])).collect();
        let outputs = BTreeSet::from_iter(partition.outputs.iter().copied());
        Part {
            inputs: read.into_iter().filter(is_input).collect(),
            outputs: outputs.into_iter().filter(|t| !is_derived(t) && !is_variable(t)).collect(),
            variables: self.tensors_of(&nodes).into_iter().filter(is_variable).collect(),
            nodes,
        }
    }

    /// Every tensor that these nodes mention, ascending.
    fn tensors_of(&self, nodes: &BTreeSet<usize>) -> Vec<usize> {
        let mentioned = nodes.iter().map(|&place| &self.nodes[place]).flat_map(|node| {
            reads(node).chain(node.outputs.iter().chain(&node.intermediates).copied())
        });
        BTreeSet::from_iter(mentioned).into_iter().collect()
    }

    /// The part as a model, whose inputs and outputs are each followed by the variables.
    pub fn model(&self, part: &Part) -> tenon::Result<Model> {
        let used = self.tensors_of(&part.nodes);
        let local = |tensor: usize| used.partition_point(|&other| other < tensor);
        let all_local = |tensors: &[usize]| tensors.iter().copied().map(local).collect();
        let renumbered = |node: &Node| Node {
            inputs: node.inputs.iter().map(|input| input.map(local)).collect(),
            outputs: all_local(&node.outputs),
            intermediates: all_local(&node.intermediates),
            ..node.clone()
        };
        Ok(fragment::model(Subgraph {
            tensors: used.iter().map(|&tensor| self.tensors[tensor].clone()).collect(),
            inputs: all_local(&part.inputs),
            outputs: all_local(&part.outputs),
            nodes: part.nodes.iter().map(|&place| renumbered(&self.nodes[place])).collect(),
        })?)
    }
}

impl Part {
    /// The tensors of the model's inputs.
    pub fn sources(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().chain(&self.variables).copied()
    }

    /// The tensors of the model's outputs.
    pub fn targets(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().chain(&self.variables).copied()
    }
}

pub fn reads(node: &Node) -> impl Iterator<Item = usize> {
    node.inputs.iter().flatten().copied()
}
