//! Turns the file's graphs into `Body`s of steps, and collects every unsupported node.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use prost::Message;
use tenon_graph::{DataType, SourceNode};

use super::foreign::Declarations;
use super::literal::{Literal, Literals};
use super::node::Node;
use super::ports::{self, Ports};
use super::program::{Body, Compiled, Lowering, Slot, Step};
use super::typing::Typing;
use super::{ops, order, proto, types};
use crate::budget::Effort;
use crate::error::{bail, ensure, invalid};
use crate::lower::resolve_shape;
use crate::model::Imported;
use crate::{Error, Result, Unsupported};

/// How a decoder's key-value cache is held, if not as the file says.
#[derive(Clone, Copy)]
pub(super) struct Caches {
    /// Whether a session will keep it, so that its layout is Tenon's own affair.
    pub is_kept: bool,
    /// See [`Compiled::shared_caches`].
    pub shared: usize,
}

pub(super) fn compile<'m>(
    graph: &'m proto::Graph,
    imports: &'m [proto::Opset],
    functions: &'m [proto::Function],
    literals: Literals<'m>,
    caches: Caches,
) -> Result<Imported> {
    let (declared, (required, defaulted)) =
        (Ports::new(graph, literals.budget), ports::inputs(graph));
    let (mut inputs, mut outputs, mut refused) = (Vec::new(), Vec::new(), Vec::new());
    for info in required {
        match declared.read("graph input", info, None)? {
            Ok(port) => inputs.push(port),
            Err(refusal) => refused.push(refusal),
        }
    }
    let key = |f: &'m proto::Function| (domain(&f.domain), f.name.as_str(), f.overload.as_str());
    let mut compiler = Compiler {
        literals,
        keeps_cache: caches.is_kept,
        functions: functions.iter().map(|function| (key(function), function)).collect(),
        declarations: Declarations::new(&inputs),
        scope: Scope { opsets: opsets(imports).collect(), ..Scope::default() },
        slots: Vec::new(),
        open: Vec::new(),
        nesting: 0,
        main_node: 0,
        subgraph_types: Vec::new(),
        refused,
    };
    let (body, names) = compiler.graph_with_names(graph)?;
    for (info, &slot) in graph.outputs.iter().zip(&body.outputs) {
        match declared.read("graph output", info, compiler.slots[slot].data_type)? {
            Ok(port) => outputs.push(port),
            Err(refusal) => compiler.refused.push(refusal),
        }
    }
    if !compiler.refused.is_empty() {
        compiler.refused.iter_mut().for_each(|node| node.is_onnx = true);
        return Err(Error::Unsupported(compiler.refused));
    }
    let mut optional = Vec::new();
    for info in defaulted {
        if let Some(&Some(slot)) = names.get(info.name.as_str())
            && let facts @ SlotFacts { constant: Some(_), .. } = &compiler.slots[slot]
            && !facts.is_taken.get()
            && let Ok(port) = declared.read("graph input", info, facts.data_type)?
        {
            optional.push((port, slot));
        }
    }
    let program = Box::new(Compiled {
        body: body.into(),
        constants: compiler.slots.into_iter().map(|slot| slot.constant).collect(),
        outputs: outputs.clone(),
        optional,
        fed: Vec::new(),
        shared_caches: caches.shared,
    });
    Ok(Imported {
        inputs,
        outputs,
        states: Vec::new(),
        program,
        external: compiler.literals.external.into_opened(),
        cache: None,
    })
}

pub(super) struct Compiler<'m> {
    pub literals: Literals<'m>,
    /// See [`Caches::is_kept`].
    pub keeps_cache: bool,
    functions: HashMap<(&'m str, &'m str, &'m str), &'m proto::Function>,
    declarations: Declarations<'m>,
    scope: Scope<'m>,
    slots: Vec<SlotFacts>,
    /// The bodies that are being compiled, outermost first.
    open: Vec<Body>,
    nesting: usize,
    /// The index of the main graph's node that is being compiled, or that calls the one that is.
    main_node: usize,
    /// The output types of the graph that was compiled last.
    subgraph_types: Vec<Option<DataType>>,
    refused: Vec<Unsupported>,
}

/// A function's absent inputs have no slot.
type Names<'m> = HashMap<&'m str, Option<Slot>>;

/// What names mean in the model, or in one call of a function.
#[derive(Default)]
struct Scope<'m> {
    /// One table for each graph, outermost first.
    names: Vec<Names<'m>>,
    opsets: HashMap<&'m str, i64>,
    arguments: HashMap<&'m str, &'m proto::Attribute>,
    /// What the names of nodes begin with.
    prefix: String,
}

#[derive(Default)]
struct SlotFacts {
    constant: Option<Literal>,
    /// For a renamed or reshaped constant: the result, and the slot of the original constant.
    view: Option<(Literal, Slot)>,
    /// Whether a lowering captured the constant at load, so that it can no longer be fed.
    is_taken: Cell<bool>,
    data_type: Option<DataType>,
    /// Why any node that reads it is refused.
    refusal: Option<String>,
    /// Its body's place in [`Compiler::open`].
    owner: usize,
    /// The last step of that body that reads the slot, directly or in a subgraph.
    last_read: usize,
}

impl From<Literal> for SlotFacts {
    fn from(literal: Literal) -> Self {
        let data_type = Some(literal.info.data_type());
        Self { constant: Some(literal), data_type, ..Self::default() }
    }
}

impl<'m> Compiler<'m> {
    pub fn is_constant(&self, slot: Slot) -> bool {
        self.slots[slot].constant.is_some()
    }

    pub fn constant(&self, slot: Slot) -> Option<&Literal> {
        let (literal, source) = self.view(slot)?;
        self.slots[source].is_taken.set(true);
        Some(literal)
    }

    fn view(&self, slot: Slot) -> Option<(&Literal, Slot)> {
        let SlotFacts { constant, view, .. } = &self.slots[slot];
        let view = view.as_ref().map(|(literal, source)| (literal, *source));
        constant.as_ref().map(|literal| (literal, slot)).or(view)
    }

    pub fn graph(&mut self, graph: &'m proto::Graph) -> Result<Body> {
        self.graph_with_names(graph).map(|(body, _)| body)
    }

    fn graph_with_names(&mut self, graph: &'m proto::Graph) -> Result<(Body, Names<'m>)> {
        let first_slot = self.slots.len();
        self.open.push(Body::default());
        self.scope.names.push(HashMap::new());
        self.declarations.add(graph);
        self.initializers(graph)?;
        let (mut inputs, mut input_ranks) = (Vec::new(), Vec::new());
        for info in ports::inputs(graph).0 {
            let port = types::port(info).ok();
            let data_type = port.as_ref().map(|port| port.data_type);
            inputs.push(self.define(&info.name, SlotFacts { data_type, ..SlotFacts::default() })?);
            input_ranks.push(port.and_then(|port| Some(port.dimensions?.len())));
        }
        self.nodes(&graph.nodes, graph.outputs.iter().map(|output| &output.name))?;
        let outputs = graph.outputs.iter().map(|proto::ValueInfo { name, .. }| {
            self.read(name)?.ok_or_else(|| invalid!("nothing gives the output `{name}`"))
        });
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        self.subgraph_types = outputs.iter().map(|&slot| self.slots[slot].data_type).collect();
        let names = self.scope.names.pop().unwrap_or_default();
        let declared = graph.outputs.iter().map(|info| types::port(info).ok()).collect();
        let mut body =
            Body { inputs, outputs, input_ranks, declared, ..self.open.pop().unwrap_or_default() };
        for (slot, facts) in self.slots.iter().enumerate().skip(first_slot) {
            if facts.owner == self.open.len() && facts.constant.is_none() {
                let step = body.steps.get_mut(facts.last_read);
                step.map_or(&mut body.last_reads, |step| &mut step.last_reads).push(slot);
            }
        }
        Ok((body, names))
    }

    fn initializers(&mut self, graph: &'m proto::Graph) -> Result<()> {
        let dense = graph.initializers.iter().map(|tensor| (tensor, None));
        let sparse = graph.sparse_initializers.iter().map(|whole| (&whole.values, Some(whole)));
        for (tensor, sparse) in dense.chain(sparse) {
            let facts = match (types::data_type(tensor.data_type.into()), sparse) {
                (Err(reason), _) => {
                    SlotFacts { refusal: Some(reason.to_string()), ..SlotFacts::default() }
                }
                (_, Some(sparse)) => self.literals.sparse(sparse)?.into(),
                (_, None) => self.literals.dense(tensor)?.into(),
            };
            // Merged graphs repeat initializers. As in ONNX Runtime, the last one holds.
            self.scope.names.last_mut().and_then(|names| names.remove(tensor.name.as_str()));
            self.define(&tensor.name, facts)?;
        }
        Ok(())
    }

    fn nodes(
        &mut self,
        nodes: &'m [proto::Node],
        outputs: impl Iterator<Item = &'m String>,
    ) -> Result<()> {
        self.nesting += 1;
        // These also stop functions that call themselves, or double the model at each level.
        self.literals.budget.check_nesting(self.nesting)?;
        self.literals.budget.count_operators(nodes.len())?;
        for index in order::needed(nodes, outputs)? {
            if self.nesting == 1 {
                self.main_node = index;
            }
            self.node(&nodes[index])?;
        }
        self.nesting -= 1;
        Ok(())
    }

    fn node(&mut self, node: &'m proto::Node) -> Result<()> {
        let mut names = [&node.name].into_iter().chain(&node.outputs);
        let own_name = names.find(|name| !name.is_empty()).unwrap_or(&node.operator);
        self.literals.budget.spend(Effort::Copy, self.scope.prefix.len())?;
        let name = format!("{}{own_name}", self.scope.prefix);
        let operator = ops::full_name(domain(&node.domain), &node.operator);
        let inputs = node.inputs.iter().map(|input| self.read(input)).collect::<Result<Vec<_>>>();
        let inputs = inputs.map_err(|error| invalid!("node `{name}` ({operator}): {error}"))?;
        // Each call of a function is inlined anew, into vectors that double as they grow.
        let slots =
            inputs.len() * size_of::<Option<Slot>>() + node.outputs.len() * size_of::<SlotFacts>();
        let listed: usize = node.attributes.iter().map(proto::Attribute::listed).sum();
        let texts = name.len() + operator.len() + listed * size_of::<i64>();
        self.literals.budget.keep(3 * (size_of::<Step>() + slots) + texts)?;
        let key = (domain(&node.domain), node.operator.as_str(), node.overload.as_str());
        if let Some(function) = self.functions.get(&key) {
            return self.inline(function, node, &name, &inputs);
        }
        let lowered = self.attributes(node).and_then(|attributes| {
            Ok((self.parse(node, &name, &inputs, attributes.clone())?, attributes))
        });
        let (constant, lower, attributes) = match lowered {
            Ok(((Lowering::Constant(literal), _), attributes)) => (Some(literal), None, attributes),
            Ok(((Lowering::Layers(lower), listed), attributes)) => {
                (None, Some((lower, listed)), attributes)
            }
            Err(reason) => {
                let refusal = Unsupported::new(&name, &operator, reason)?;
                self.refused.push(Unsupported { index: Some(self.main_node), ..refusal });
                (None, None, Vec::new())
            }
        };
        let types = Vec::from_iter(inputs.iter().map(|&slot| self.slots[slot?].data_type));
        let subgraph = std::mem::take(&mut self.subgraph_types);
        let typing = Typing {
            operator: &node.operator,
            attributes: &attributes,
            inputs: &types,
            subgraph: &subgraph,
        };
        let mut view = self.viewed_constant(node, &inputs);
        let define = |(index, name): (usize, &'m String)| {
            let declared = self.declarations.data_type(name);
            let computed = || SlotFacts {
                data_type: declared.or(typing.output(index)),
                view: view.take(),
                ..SlotFacts::default()
            };
            let facts = constant.clone().map_or_else(computed, SlotFacts::from);
            (!name.is_empty()).then(|| self.define(name, facts)).transpose()
        };
        let outputs = node.outputs.iter().enumerate().map(define).collect::<Result<_>>()?;
        if let (Some((lower, listed)), Some(body)) = (lower, self.open.last_mut()) {
            let (index, name, last_reads) = (self.main_node, Arc::<str>::from(name), Vec::new());
            body.steps.push(Step {
                sources: [SourceNode::new(index, name.clone())].into(),
                index,
                name,
                operator,
                inputs,
                outputs,
                lower,
                listed,
                last_reads,
            });
        }
        Ok(())
    }

    /// The [view](SlotFacts::view) that the node gives. Exporters tie weights through such nodes.
    fn viewed_constant(
        &self,
        node: &proto::Node,
        inputs: &[Option<Slot>],
    ) -> Option<(Literal, Slot)> {
        let (literal, source) = self.view((*inputs.first()?)?)?;
        let info = match (domain(&node.domain), node.operator.as_str(), inputs) {
            ("", "Identity", _) => literal.info.clone(),
            ("", "Reshape", &[_, Some(sizes)]) => {
                let sizes = self.slots[sizes].constant.as_ref()?;
                self.literals.budget.check_rank(&sizes.name, sizes.info.element_count()).ok()?;
                let sizes = sizes.view().ok()?.as_slice().ok()?;
                literal.info.with_shape(resolve_shape(sizes, literal.info.element_count()).ok()?)
            }
            _ => return None,
        };
        let fits = info.validate().is_ok() && info.element_count() == literal.info.element_count();
        fits.then(|| (Literal { info, ..literal.clone() }, source))
    }

    /// The lowering, and [`Step::listed`].
    fn parse(
        &mut self,
        node: &'m proto::Node,
        name: &str,
        inputs: &[Option<Slot>],
        attributes: Vec<(&'m str, &'m proto::Attribute)>,
    ) -> Result<(Lowering, usize)> {
        if let Some(reason) = inputs.iter().find_map(|&slot| self.slots[slot?].refusal.as_ref()) {
            bail!("{reason}");
        }
        let domain = domain(&node.domain);
        let Some(operator) = ops::find(domain, &node.operator) else {
            ensure!(!ops::is_standard(domain), "the operator is unsupported");
            ensure!(
                !ops::is_machine_specific(domain),
                "ONNX Runtime optimized this file for one processor when it saved it; use the \
                 original model"
            );
            return Ok((self.declarations.custom(node, &attributes, self.literals.budget)?, 0));
        };
        let opset = self.scope.opsets.get(domain).copied().or(ops::implied_opset(domain));
        let opset = opset.ok_or_else(|| invalid!("the model imports no opset of its domain"))?;
        let listed = attributes.iter().map(|(_, attribute)| attribute.listed()).sum();
        let node = Node { compiler: self, attributes, inputs, proto: node, name, opset };
        Ok((operator.parse(domain, node)?, listed))
    }

    /// The node's attributes, with references to a calling node's resolved.
    fn attributes(&self, node: &'m proto::Node) -> Result<Vec<(&'m str, &'m proto::Attribute)>> {
        let mut attributes = Vec::new();
        for attribute in &node.attributes {
            if attribute.reference.is_empty() {
                attributes.push((attribute.name.as_str(), attribute));
            } else if let Some(argument) = self.scope.arguments.get(attribute.reference.as_str()) {
                ensure!(argument.graph.is_none(), "passing a graph to a function is unsupported");
                self.literals.budget.spend(Effort::Copy, argument.encoded_len())?;
                attributes.push((attribute.name.as_str(), argument));
            }
        }
        Ok(attributes)
    }

    fn inline(
        &mut self,
        function: &'m proto::Function,
        node: &'m proto::Node,
        name: &str,
        inputs: &[Option<Slot>],
    ) -> Result<()> {
        ensure!(
            inputs.len() <= function.inputs.len() && node.outputs.len() <= function.outputs.len(),
            "node `{name}` has more inputs or outputs than its function `{}`",
            function.name
        );
        self.literals.budget.spend(Effort::Copy, function.encoded_len())?;
        self.literals.budget.spend(Effort::Compute, self.scope.opsets.len())?;
        let given = inputs.iter().copied().chain(std::iter::repeat(None));
        let defaults = function.defaults.iter().map(|default| (default.name.as_str(), default));
        let scope = Scope {
            names: vec![function.inputs.iter().map(String::as_str).zip(given).collect()],
            opsets: self.scope.opsets.clone().into_iter().chain(opsets(&function.opsets)).collect(),
            arguments: defaults.chain(self.attributes(node)?).collect(),
            prefix: format!("{name}/"),
        };
        let caller = std::mem::replace(&mut self.scope, scope);
        let declared = std::mem::take(&mut self.declarations.tensors);
        self.nodes(&function.nodes, function.outputs[..node.outputs.len()].iter())?;
        let results = function.outputs[..node.outputs.len()].iter().map(|name| self.read(name));
        let results = results.collect::<Result<Vec<_>>>()?;
        (self.scope, self.declarations.tensors) = (caller, declared);
        node.outputs.iter().zip(results).try_for_each(|(name, slot)| self.bind(name, slot))
    }

    fn define(&mut self, name: &'m str, facts: SlotFacts) -> Result<Slot> {
        let (slot, owner) = (self.slots.len(), self.open.len() - 1);
        let last_read = self.open[owner].steps.len();
        self.slots.push(SlotFacts { owner, last_read, ..facts });
        self.bind(name, Some(slot)).map(|()| slot)
    }

    fn bind(&mut self, name: &'m str, slot: Option<Slot>) -> Result<()> {
        let earlier = self.scope.names.last_mut().and_then(|names| names.insert(name, slot));
        ensure!(earlier.is_none() || name.is_empty(), "`{name}` is defined twice");
        Ok(())
    }

    /// The slot of `name`, or none for an input that is left out.
    fn read(&mut self, name: &str) -> Result<Option<Slot>> {
        if name.is_empty() {
            return Ok(None);
        }
        let slot = self.scope.names.iter().rev().find_map(|names| names.get(name));
        let slot = *slot.ok_or_else(|| invalid!("nothing defines `{name}`"))?;
        if let Some(facts) = slot.map(|slot| &mut self.slots[slot]) {
            facts.last_read = self.open[facts.owner].steps.len();
        }
        Ok(slot)
    }
}

/// The default domain has two spellings.
fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

fn opsets(opsets: &[proto::Opset]) -> impl Iterator<Item = (&str, i64)> {
    opsets.iter().map(|opset| (domain(&opset.domain), opset.version))
}
