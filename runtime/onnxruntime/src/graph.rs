//! The flow of values through a graph, and the parts of it that become models.
//!
//! A node goes by its place in the graph, whose nodes are in topological order.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tenon_import::onnx_fragment::{self as onnx, Node, Opset, Shape, Tensor, ValueInfo};

/// The nodes that are left to ONNX Runtime, each with the reason.
pub type Left = BTreeMap<usize, String>;

pub struct Graph<'g> {
    pub nodes: &'g [Node],
    /// By node: its inputs, and what its subgraphs take from outside.
    pub reads: Vec<Vec<&'g str>>,
    opsets: &'g [Opset],
    outer: Option<&'g Graph<'g>>,
    inputs: HashSet<&'g str>,
    outputs: HashSet<&'g str>,
    constants: HashMap<&'g str, &'g Tensor>,
    declared: HashMap<&'g str, &'g ValueInfo>,
    producers: HashMap<&'g str, usize>,
    readers: HashMap<&'g str, Vec<usize>>,
}

/// Some nodes, with the values that cross their border.
pub struct Part<'g> {
    /// Ascending.
    pub nodes: Vec<usize>,
    pub inputs: Vec<&'g str>,
    pub outputs: Vec<&'g str>,
}

impl<'g> Graph<'g> {
    pub fn new(graph: &'g onnx::Graph, opsets: &'g [Opset]) -> Self {
        let named =
            |names: Vec<&'g str>| Vec::from_iter(names.into_iter().filter(|it| !it.is_empty()));
        let reads = Vec::from_iter(graph.nodes.iter().map(onnx::reads).map(named));
        let (mut producers, mut readers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (place, node) in graph.nodes.iter().enumerate() {
            producers.extend(writes(node).map(|name| (name, place)));
            reads[place].iter().for_each(|&name| readers.entry(name).or_default().push(place));
        }
        let declared = [&graph.intermediates, &graph.outputs, &graph.inputs].into_iter().flatten();
        Self {
            nodes: &graph.nodes,
            reads,
            opsets,
            outer: None,
            inputs: graph.inputs.iter().map(|input| &*input.name).collect(),
            outputs: graph.outputs.iter().map(|output| &*output.name).collect(),
            constants: graph.initializers.iter().map(|tensor| (&*tensor.name, tensor)).collect(),
            declared: declared.map(|info| (&*info.name, info)).collect(),
            producers,
            readers,
        }
    }

    pub fn subgraphs(&self, place: usize) -> impl Iterator<Item = Graph<'_>> {
        let graphs = self.nodes[place].attributes.iter().filter_map(|it| it.graph.as_deref());
        graphs.map(|graph| Graph { outer: Some(self), ..Graph::new(graph, self.opsets) })
    }

    pub fn producer(&self, name: &str) -> Option<usize> {
        self.producers.get(name).copied()
    }

    pub fn readers(&self, name: &str) -> &[usize] {
        self.readers.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn is_input(&self, name: &str) -> bool {
        self.inputs.contains(name)
    }

    pub fn is_output(&self, name: &str) -> bool {
        self.outputs.contains(name)
    }

    pub fn constant(&self, name: &str) -> Option<&'g Tensor> {
        let outer = self.outer.filter(|_| !self.declared.contains_key(name));
        self.constants.get(name).copied().or_else(|| outer?.constant(name))
    }

    pub fn declaration(&self, name: &str) -> Option<&'g ValueInfo> {
        self.declared.get(name).copied().or_else(|| self.outer?.declaration(name))
    }

    /// The shape that ONNX Runtime has inferred, if it knows the rank.
    pub fn shape(&self, name: &str) -> Option<&'g Shape> {
        self.declaration(name)?.kind.as_ref()?.tensor.as_ref()?.shape.as_ref()
    }

    /// Whether the value can be an input or output of a model, unlike a sequence or a string.
    pub fn can_be_port(&self, name: &str) -> bool {
        self.declaration(name).is_some_and(|info| onnx::port(info).is_ok())
    }

    /// The nodes that compute from constants alone, of those that are not `left`.
    ///
    /// Such a node, the `DequantizeLinear` of a weight for one, is copied into every part that needs
    /// it. Otherwise the weight would reach the part as an input, which backends refuse.
    pub fn derived(&self, left: &Left) -> HashSet<usize> {
        let mut derived = HashSet::new();
        for (place, node) in self.nodes.iter().enumerate() {
            let is_fixed = |name: &&str| {
                self.constant(name).is_some()
                    || self.producer(name).is_some_and(|it| derived.contains(&it))
            };
            if !left.contains_key(&place) && is_pure(node) && self.reads[place].iter().all(is_fixed)
            {
                derived.insert(place);
            }
        }
        derived
    }

    /// These nodes, ascending, and the `derived` ones that they need.
    pub fn part(&self, own: &[usize], derived: &HashSet<usize>) -> Part<'g> {
        let (mut nodes, mut pending) = (BTreeSet::new(), own.to_vec());
        while let Some(place) = pending.pop() {
            if nodes.insert(place) {
                let producers = self.reads[place].iter().filter_map(|name| self.producer(name));
                pending.extend(producers.filter(|producer| derived.contains(producer)));
            }
        }
        let mut seen = HashSet::new();
        let is_input = |name: &&'g str| {
            let is_inside = self.producer(name).is_some_and(|producer| nodes.contains(&producer));
            !is_inside && self.constant(name).is_none() && seen.insert(*name)
        };
        let inputs =
            nodes.iter().flat_map(|&place| &self.reads[place]).copied().filter(is_input).collect();
        // Whoever else reads a derived value has a copy of its node.
        let is_output = |name: &&str| {
            let is_derived =
                self.producer(name).is_some_and(|producer| derived.contains(&producer));
            let is_elsewhere = |reader| own.binary_search(reader).is_err();
            self.is_output(name) || (!is_derived && self.readers(name).iter().any(is_elsewhere))
        };
        let outputs =
            own.iter().flat_map(|&place| writes(&self.nodes[place])).filter(is_output).collect();
        Part { nodes: nodes.into_iter().collect(), inputs, outputs }
    }

    /// The part as a model. `amend` may change the shape that is declared for each input.
    pub fn fragment(
        &self,
        part: &Part<'_>,
        amend: impl Fn(&str, &mut Option<Shape>),
    ) -> onnx::Fragment {
        let declare = |name: &str| {
            self.declaration(name).cloned().unwrap_or(ValueInfo { name: name.into(), kind: None })
        };
        let input = |&name: &&str| {
            let mut info = declare(name);
            if let Some(tensor) = info.kind.as_mut().and_then(|kind| kind.tensor.as_mut()) {
                amend(name, &mut tensor.shape);
            }
            info
        };
        let nodes = || part.nodes.iter().map(|&place| &self.nodes[place]);
        let reads = part.nodes.iter().flat_map(|&place| &self.reads[place]);
        let used = BTreeSet::from_iter(reads.chain(&part.outputs));
        let graph = onnx::Graph {
            nodes: nodes().cloned().collect(),
            initializers: used
                .into_iter()
                .filter_map(|name| self.constant(name).cloned())
                .collect(),
            inputs: part.inputs.iter().map(input).collect(),
            outputs: part.outputs.iter().copied().map(declare).collect(),
            intermediates: nodes().flat_map(writes).map(declare).collect(),
            ..Default::default()
        };
        onnx::Fragment { graph, opsets: self.opsets.into() }
    }
}

/// The outputs that are not left out.
pub fn writes(node: &Node) -> impl Iterator<Item = &str> {
    node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
}

pub fn has_subgraphs(node: &Node) -> bool {
    node.attributes.iter().any(|attribute| attribute.graph.is_some())
}

/// Whether two copies of the node are sure to give the same.
fn is_pure(node: &Node) -> bool {
    let draws = node.operator.starts_with("Random")
        || matches!(&*node.operator, "Bernoulli" | "Dropout" | "Multinomial");
    (node.domain.is_empty() || node.operator == "DequantizeLinear")
        && !draws
        && !has_subgraphs(node)
}

/// How a message names a node, which need not have a name of its own.
pub fn describe(node: &Node) -> String {
    let mut names = [&*node.name].into_iter().chain(writes(node));
    format!("{} `{}`", node.operator, names.find(|name| !name.is_empty()).unwrap_or_default())
}
