//! Decides which backend runs each layer, and cuts the graph into subgraphs.
//!
//! Each layer goes to the first backend that accepts it. Whatever a backend later hands back, or
//! fails to compile, moves on to the next, and only the subgraphs that this changes are made again.

mod adapt;
mod assignment;
mod mean;
mod offer;
mod part;
mod partition;
mod policy;
mod signed;
mod splice;
mod steering;
mod support_cache;
mod whole;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use adapt::adapt;
pub(crate) use part::Part;
pub(crate) use policy::{Policy, SteeringRule};
pub use steering::Selector;
pub(crate) use steering::{LayerKey, Preferences, Steering};
pub(crate) use support_cache::SupportCache;
use tenon_graph::Graph;
use tenon_plugin::ErrorKind;
pub(crate) use whole::place_whole;

use crate::backend::{Backend, BackendNetwork, Outcome};
use crate::cancel::Stop;
use crate::simplify::Folder;
use crate::{ACCELERATED, Error, Pass, REFERENCE, Refusal, Result};
use assignment::Assignment;
use part::{Origins, Rejection};
use partition::Group;

/// A backend that a network may use.
pub(crate) struct Member {
    pub backend: Arc<Backend>,
    /// The error is why it stays out of this network.
    pub network: Outcome<Arc<BackendNetwork>>,
    /// Whether it was given up before this load, which therefore does not depend on it.
    pub was_lost: bool,
}

impl Member {
    /// Whether it is one of Tenon's own CPU backends. Any other counts as an accelerator.
    pub fn is_cpu(&self) -> bool {
        [ACCELERATED, REFERENCE].contains(&&*self.backend.id)
    }
}

pub(crate) struct Placement {
    pub graph: Arc<Graph>,
    /// By layer.
    pub refusals: Vec<Vec<Refusal>>,
    /// In an order in which they can run.
    pub parts: Vec<Part>,
}

/// What stays the same for every graph of a network.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub members: &'a [Member],
    pub steering: &'a Steering,
    pub policy: &'a Policy,
    pub skipped_passes: &'a [Pass],
    /// Asked only to give advice when a layer finds no place.
    pub reference: &'a Backend,
    pub stop: &'a Stop,
}

impl Rules<'_> {
    /// Says that a group's backend has failed at `action`. Fails unless its layers may move on.
    fn give_up_on(&self, group: &Group, action: &str, cause: &tenon_plugin::Error) -> Result<()> {
        let backend = &self.members[group.member].backend;
        // A cancellation that meets the backend while it loads a constant looks like a failure.
        self.stop.check()?;
        backend.check_device().map_err(|cause| backend.error(cause))?;
        let action = format!("{action} {} layers", group.layers.len());
        self.policy.go_on_without(backend, &action, cause)
    }
}

/// Places `graph`, and gives what `compile` made of each part.
pub(crate) fn place<T>(
    graph: Arc<Graph>,
    rules: Rules<'_>,
    folder: &mut dyn Folder,
    support_cache: &mut SupportCache,
    mut compile: impl FnMut(&Part) -> Outcome<T>,
) -> Result<(Placement, Vec<T>)> {
    rules.steering.note_selections(&graph);
    let mut assignment = Assignment::new(&graph, rules, folder, support_cache);
    let uses = graph.use_counts();
    let mut made: HashMap<Group, (Part, Origins, Option<T>)> = HashMap::new();
    let mut out_of_memory = None;
    let groups = loop {
        let (settled, shared) = (assignment.settle(), assignment.take_shared());
        if !shared.is_empty() {
            let (graph, _) = splice::splice(Graph::clone(&graph), &shared)
                .map_err(|reason| Error::Graph(tenon_graph::Error::Graph(reason)))?;
            return place(graph.into(), rules, folder, support_cache, compile);
        }
        // If no other backend takes what ran out of memory, that is the cause to report.
        settled.map_err(|unplaced| out_of_memory.take().unwrap_or(unplaced))?;
        let mut groups = partition::partition(&graph, &assignment.members());
        if assignment.evict_small(&groups) {
            continue;
        }
        if rules.policy.is_layer_by_layer {
            groups = groups.iter().flat_map(Group::one_by_one).collect();
        }
        made = groups.iter().filter_map(|group| made.remove_entry(group)).collect();
        for group in &groups {
            if !made.contains_key(group) {
                match Part::cut(&graph, &uses, group, &assignment) {
                    Ok((part, origins)) => drop(made.insert(group.clone(), (part, origins, None))),
                    Err(Rejection::HandedBack(layers)) => {
                        layers.into_iter().for_each(|(layer, why)| assignment.evict(layer, why))
                    }
                    Err(Rejection::Failed { reason, cause }) => {
                        // With `Unsupported`, a backend hands everything back.
                        if cause.kind() != ErrorKind::Unsupported {
                            rules.give_up_on(group, "optimize", &cause)?;
                        }
                        group
                            .layers
                            .iter()
                            .for_each(|&layer| assignment.evict(layer, reason.clone()));
                    }
                }
            }
        }
        // Compiling can take minutes, so it waits until no backend hands anything back.
        for group in &groups {
            let Some((part, origins, slot @ None)) =
                made.get_mut(group).filter(|_| assignment.is_settled())
            else {
                continue;
            };
            match compile(part) {
                Ok(compiled) => *slot = Some(compiled),
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(Error::Cancelled),
                Err(error) => {
                    let error = match origins.of(error.handed_back()) {
                        Ok(layers) if layers.is_empty() => error,
                        Ok(layers) => {
                            layers
                                .into_iter()
                                .for_each(|(layer, why)| assignment.evict(layer, why));
                            continue;
                        }
                        Err(problem) => tenon_plugin::Error::failed(format!(
                            "what it hands back is invalid: {problem}"
                        )),
                    };
                    rules.give_up_on(group, "compile", &error)?;
                    group.layers.iter().for_each(|&layer| {
                        assignment.evict(layer, format!("it failed to compile: {error}"))
                    });
                    let error = rules.members[group.member].backend.error(error);
                    out_of_memory = error.is_out_of_memory().then_some(error);
                }
            }
        }
        if assignment.is_settled() {
            break groups;
        }
    };
    let finished = groups.iter().filter_map(|group| made.remove(group));
    let (parts, compiled) =
        finished.filter_map(|(part, _, compiled)| Some((part, compiled?))).unzip();
    let refusals = assignment.into_refusals();
    Ok((Placement { graph, refusals, parts }, compiled))
}
