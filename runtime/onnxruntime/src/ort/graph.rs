//! Reads a graph into the importer's terms. The C API has no call that serializes one.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::ptr;

use anyhow::{Context as _, Result, bail};
use ort_sys::{OrtGraph, OrtNode, OrtValueInfo};
use tenon_import::onnx_fragment::{Attribute, AttributeKind, Graph, Node, Opset, Weights};

use super::{Lent, VERSION, abi, c_str, path};

/// A graph whose nodes may be claimed.
pub struct Offer<'a> {
    /// It is self-contained: what a subgraph takes from an outer scope is an initializer, or else is
    /// declared among the intermediates. Only a model's own inputs are listed as inputs.
    pub graph: Graph,
    pub opsets: Vec<Opset>,
    /// The nodes that cannot be claimed, each with the reason. These have no attributes in `graph`.
    pub unavailable: BTreeMap<usize, String>,
    nodes: Vec<Lent<'a, OrtNode>>,
}

/// The names of a node's inputs and outputs.
pub struct Ports {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

impl<'a> Lent<'a, OrtGraph> {
    /// `None` for a model that was given as bytes.
    pub fn model_path(self) -> Result<Option<PathBuf>> {
        // SAFETY: the graph owns the C string.
        let path = unsafe { path(self.get(self.api.Graph_GetModelPath)?) };
        Ok(Some(path).filter(|path| !path.as_os_str().is_empty()))
    }

    /// The node whose subgraph this is, if it is one.
    pub fn parent(self) -> Result<Option<Lent<'a, OrtNode>>> {
        self.part(self.api.Graph_GetParentNode)
    }

    pub fn offer(self, weights: &mut Weights) -> Result<Offer<'a>> {
        let (nodes, mut reader) = (self.nodes()?, Reader::new(weights, true));
        let mut unavailable = BTreeMap::new();
        for (place, &node) in nodes.iter().enumerate() {
            let read = node.check_is_free().and_then(|()| reader.node(node)).or_else(|reason| {
                unavailable.insert(place, format!("{reason:#}"));
                reader.outline(node)
            })?;
            reader.graph.nodes.push(read);
        }
        let mut graph = reader.finish(self)?;
        if self.parent()?.is_some() {
            graph.intermediates.append(&mut graph.inputs);
        }
        Ok(Offer { graph, opsets: self.opsets()?, unavailable, nodes })
    }

    fn nodes(self) -> Result<Vec<Lent<'a, OrtNode>>> {
        let nodes = self.parts(self.api.Graph_GetNumNodes, self.api.Graph_GetNodes)?;
        Ok(nodes.into_iter().flatten().collect())
    }

    fn opsets(self) -> Result<Vec<Opset>> {
        let count = self.get(self.api.Graph_GetNumOperatorSets)?;
        let (mut domains, mut versions) = (vec![ptr::null(); count], vec![0; count]);
        // SAFETY: both lists have room, and the graph owns the C strings.
        unsafe {
            let list = self.api.Graph_GetOperatorSets;
            self.api.check(list(self.raw, domains.as_mut_ptr(), versions.as_mut_ptr(), count))?;
            let opset = |(domain, version)| Opset {
                domain: c_str(domain).to_string_lossy().into(),
                version,
            };
            Ok(domains.into_iter().zip(versions).map(opset).collect())
        }
    }
}

impl Offer<'_> {
    /// Whether a provider has claimed the node before.
    pub fn is_assigned(&self, place: usize) -> bool {
        self.nodes[place].check_is_free().is_err()
    }

    /// Claims these nodes as one partition. With `has_constants`, the partition has taken the
    /// constants that it reads, and ONNX Runtime frees those that nothing else does.
    pub fn claim(
        &self,
        support: Lent<'_, abi::SupportInfo>,
        places: &[usize],
        has_constants: bool,
    ) -> Result<()> {
        let nodes = Vec::from_iter(places.iter().map(|&place| self.nodes[place].raw()));
        let options =
            abi::FusionOptions { version: VERSION, drop_constant_initializers: has_constants };
        // SAFETY: the nodes belong to the graph that `support` is for, and it copies the list.
        support.api.check(unsafe {
            let add = (*(support.api.GetEpApi)().cast::<abi::EpApi>()).add_nodes_to_fuse;
            add(support.raw().cast_mut(), nodes.as_ptr(), nodes.len(), &options)
        })
    }
}

impl<'a> Lent<'a, OrtNode> {
    pub fn name(self) -> Result<String> {
        self.text(self.api.Node_GetName)
    }

    pub fn operator(self) -> Result<String> {
        self.text(self.api.Node_GetOperatorType)
    }

    pub fn ports(self) -> Result<Ports> {
        let names = |values: Vec<Option<Lent<'_, OrtValueInfo>>>| {
            values
                .into_iter()
                .map(|value| value.map_or(Ok(String::new()), Lent::<OrtValueInfo>::name))
                .collect::<Result<_>>()
        };
        Ok(Ports { inputs: names(self.inputs()?)?, outputs: names(self.outputs()?)? })
    }

    fn inputs(self) -> Result<Vec<Option<Lent<'a, OrtValueInfo>>>> {
        self.parts(self.api.Node_GetNumInputs, self.api.Node_GetInputs)
    }

    fn outputs(self) -> Result<Vec<Option<Lent<'a, OrtValueInfo>>>> {
        self.parts(self.api.Node_GetNumOutputs, self.api.Node_GetOutputs)
    }

    /// What its subgraphs take from outside.
    fn implicit_inputs(self) -> Result<Vec<Option<Lent<'a, OrtValueInfo>>>> {
        self.parts(self.api.Node_GetNumImplicitInputs, self.api.Node_GetImplicitInputs)
    }

    /// Each with the name of its attribute.
    pub fn subgraphs(self) -> Result<Vec<(String, Lent<'a, OrtGraph>)>> {
        let (api, count) = (self.api, self.get(self.api.Node_GetNumSubgraphs)?);
        let (mut graphs, mut names) = (vec![ptr::null(); count], vec![ptr::null(); count]);
        // SAFETY: both lists have room, and the node owns what they then point to.
        unsafe {
            api.check((api.Node_GetSubgraphs)(
                self.raw,
                graphs.as_mut_ptr(),
                count,
                names.as_mut_ptr(),
            ))?;
            let pair =
                |(name, graph)| Ok((c_str(name).to_string_lossy().into(), Lent::new(api, graph)?));
            names.into_iter().zip(graphs).map(pair).collect()
        }
    }

    fn check_is_free(self) -> Result<()> {
        match &*self.text(self.api.Node_GetEpName)? {
            "" => Ok(()),
            provider => bail!("{provider} has it already"),
        }
    }
}

/// Builds one graph.
struct Reader<'w> {
    graph: Graph,
    weights: &'w mut Weights,
    /// Whether values of outer scopes are to be declared in this graph.
    is_outermost: bool,
    declared: HashSet<String>,
}

impl<'w> Reader<'w> {
    fn new(weights: &'w mut Weights, is_outermost: bool) -> Self {
        Self { graph: Graph::default(), weights, is_outermost, declared: HashSet::new() }
    }

    fn node(&mut self, node: Lent<'_, OrtNode>) -> Result<Node> {
        let (api, mut read) = (node.api, Self::header(node)?);
        for value in [node.inputs()?, node.implicit_inputs()?, node.outputs()?]
            .into_iter()
            .flatten()
            .flatten()
        {
            self.declare(value)?;
        }
        for attribute in
            node.parts(api.Node_GetNumAttributes, api.Node_GetAttributes)?.into_iter().flatten()
        {
            read.attributes.extend(attribute.read()?);
        }
        for (name, subgraph) in node.subgraphs()? {
            let mut reader = Reader::new(self.weights, false);
            for inner in subgraph.nodes()? {
                let read = inner.check_is_free().and_then(|()| reader.node(inner));
                reader.graph.nodes.push(read.with_context(|| format!("a node of its `{name}`"))?);
            }
            let (kind, graph) =
                (AttributeKind::Graph as i32, Some(reader.finish(subgraph)?.into()));
            read.attributes.push(Attribute { name, kind, graph, ..Attribute::default() });
        }
        Ok(read)
    }

    /// Only what the node reads and writes.
    fn outline(&self, node: Lent<'_, OrtNode>) -> Result<Node> {
        let mut outline = Self::header(node)?;
        for value in node.implicit_inputs()?.into_iter().flatten() {
            outline.inputs.push(value.name()?);
        }
        Ok(outline)
    }

    fn header(node: Lent<'_, OrtNode>) -> Result<Node> {
        let Ports { inputs, outputs } = node.ports()?;
        let (operator, domain) = (node.operator()?, node.text(node.api.Node_GetDomain)?);
        Ok(Node { inputs, outputs, name: node.name()?, operator, domain, ..Node::default() })
    }

    fn declare(&mut self, value: Lent<'_, OrtValueInfo>) -> Result<()> {
        let (api, name) = (value.api, value.name()?);
        if self.declared.contains(&name)
            || (!self.is_outermost && value.get(api.ValueInfo_IsFromOuterScope)?)
        {
            return Ok(());
        }
        // An initializer that the caller may override is not constant, and arrives with each run.
        let is_constant = value.get(api.ValueInfo_IsConstantInitializer)?;
        match if is_constant { value.part(api.ValueInfo_GetInitializerValue)? } else { None } {
            Some(constant) => {
                let (header, bytes) = constant.constant(name.clone())?;
                self.graph.initializers.push(self.weights.keep(header, bytes)?);
            }
            None => self.graph.intermediates.push(value.declaration()?),
        }
        self.declared.insert(name);
        Ok(())
    }

    /// Adds the inputs and outputs.
    fn finish(mut self, graph: Lent<'_, OrtGraph>) -> Result<Graph> {
        let api = graph.api;
        for input in graph.parts(api.Graph_GetNumInputs, api.Graph_GetInputs)?.into_iter().flatten()
        {
            self.graph.inputs.push(input.declaration()?);
        }
        for output in
            graph.parts(api.Graph_GetNumOutputs, api.Graph_GetOutputs)?.into_iter().flatten()
        {
            // No node need read a constant that is an output.
            self.declare(output)?;
            self.graph.outputs.push(output.declaration()?);
        }
        Ok(self.graph)
    }
}
