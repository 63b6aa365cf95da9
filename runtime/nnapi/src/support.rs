//! Finds the operations that some devices take.
//!
//! Whether a backend takes an operation depends on its neighbours, through folding and fusion. So
//! the runtime is asked about the whole model, the operations that it refuses are taken out, and
//! that is repeated until it refuses none.

use std::collections::{HashMap, HashSet};

use tenon::LoadOptions;
use tenon_import::nnapi;

use crate::device::{Device, DeviceType};
use crate::error::Result;
use crate::model::{Graph, Operation};
use crate::setup::Setup;

/// For each operation in the order in which they were added, why it is refused, if it is.
pub type Refusals = Vec<Option<String>>;

/// The options of a load on these devices alone.
pub fn load_options(devices: &[&Device]) -> Result<LoadOptions> {
    let ids = devices.iter().map(|device| &device.id);
    // The client has no operation of its own for the transposes around an NCHW one.
    Ok(Setup::get()?.load.clone().backends(ids).adapters_on_cpu(true))
}

pub fn refusals(graph: &Graph, devices: &[&Device]) -> Result<Refusals> {
    let has_cpu = devices.iter().any(|device| device.kind == DeviceType::Cpu);
    let (setup, options) = (Setup::get()?, load_options(devices)?);
    Query { setup, options, has_cpu, callees: HashMap::new() }.ask(graph)
}

struct Query {
    setup: &'static Setup,
    options: LoadOptions,
    has_cpu: bool,
    /// The first refusal in each model that another runs.
    callees: HashMap<*const Graph, Option<String>>,
}

impl Query {
    fn ask(&mut self, graph: &Graph) -> Result<Refusals> {
        // Nobody can be asked about layers that only an execution decides. The CPU takes any.
        let unknown =
            (!self.has_cpu).then(|| "its layers are known only in an execution".to_owned());
        let mut refusals = vec![unknown; graph.operations.len()];
        let (mut kept, mut removed) = (graph.order.clone(), Vec::new());
        let mut leaving = HashSet::new();
        for (index, operation) in graph.operations.iter().enumerate() {
            if !is_implemented(graph, operation, &mut HashSet::new()) {
                refusals[index] = Some("this operation is not implemented".into());
                leaving.insert(index);
            }
        }
        loop {
            removed.extend(kept.extract_if(.., |index| leaving.contains(index)));
            if kept.is_empty() {
                return Ok(refusals);
            }
            leaving = self.ask_once(graph, &kept, &removed, &mut refusals)?;
            if leaving.is_empty() {
                return Ok(refusals);
            }
        }
    }

    /// Notes what is learnt about the operations `kept`, and gives those that must be taken out.
    fn ask_once(
        &mut self,
        graph: &Graph,
        kept: &[usize],
        removed: &[usize],
        refusals: &mut Refusals,
    ) -> Result<HashSet<usize>> {
        let part = graph.part(kept, removed);
        let inputs = || part.inputs.iter().map(|&operand| (operand, graph.declared(operand)));
        let unranked: HashSet<_> =
            inputs().filter(|(_, it)| !it.has_rank()).map(|it| it.0).collect();
        if !unranked.is_empty() {
            let reads_one = |&index: &usize| {
                graph.operations[index].inputs.iter().any(|input| unranked.contains(input))
            };
            return Ok(kept.iter().copied().filter(reads_one).collect());
        }
        let model = part.translate(|_| false)?.with_limits(self.setup.limits);
        let support = self.setup.runtime.support(model, &self.options)?;
        if support.is_complete {
            kept.iter().for_each(|&index| refusals[index] = None);
        }
        let has_guessed_shapes = inputs().any(|(_, declared)| !declared.is_specified());
        for node in &support.refused {
            let operation = &graph.operations[node.index];
            if !support.is_complete && operation.is_control_flow() {
                refusals[node.index] = self.ask_about_callees(graph, operation)?;
            } else if support.is_complete
                || !(has_guessed_shapes || graph.depends_on_execution(operation))
            {
                refusals[node.index] = Some(node.reason.clone());
            }
        }
        Ok(support.refused.iter().map(|node| node.index).collect())
    }

    /// For an `IF` or a `WHILE` whose way depends on data: each of its models must be taken whole.
    fn ask_about_callees(
        &mut self,
        graph: &Graph,
        operation: &Operation,
    ) -> Result<Option<String>> {
        let mut first = None;
        for callee in graph.callees(operation) {
            let key = std::sync::Arc::as_ptr(callee);
            if !self.callees.contains_key(&key) {
                let refusal = first_refusal(callee, self.ask(callee)?);
                self.callees.insert(key, refusal);
            }
            first = first.or_else(|| self.callees[&key].clone());
        }
        Ok(first)
    }
}

/// With the operation's name.
pub fn first_refusal(graph: &Graph, refusals: Refusals) -> Option<String> {
    let mut named = graph.operations.iter().zip(refusals).enumerate();
    named.find_map(|(index, (operation, why))| Some(format!("{}: {}", operation.name(index), why?)))
}

/// `seen` has the models that have been looked at, since one may be run from many places.
fn is_implemented(graph: &Graph, operation: &Operation, seen: &mut HashSet<*const Graph>) -> bool {
    if !operation.is_control_flow() {
        return nnapi::is_implemented(operation.kind.name);
    }
    graph.callees(operation).all(|callee| {
        !seen.insert(std::sync::Arc::as_ptr(callee))
            || callee.operations.iter().all(|inner| is_implemented(callee, inner, seen))
    })
}
