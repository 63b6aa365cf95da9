//! Which backend has each layer so far, and who has refused it.

use std::collections::{BTreeMap, VecDeque};

use tenon_graph::{Graph, Op};

use super::offer::{Accepted, Refused};
use super::partition::{Group, computes_nothing};
use super::signed::converts_sign;
use super::splice::Replacement;
use super::{Rules, SupportCache, signed};
use crate::backend::{Backend, Outcome};
use crate::simplify::Folder;
use crate::{Error, REFERENCE, Refusal, Result, UnplacedLayer};

pub(super) struct Assignment<'a> {
    graph: &'a Graph,
    rules: Rules<'a>,
    folder: &'a mut dyn Folder,
    support_cache: &'a mut SupportCache,
    layers: Vec<State>,
    unassigned: Vec<usize>,
    /// By layer: the decompositions that an older backend runs some parts of.
    shared: BTreeMap<usize, Replacement>,
}

struct State {
    /// The first of these has the layer, or is asked next.
    candidates: VecDeque<usize>,
    refusals: Vec<Refusal>,
    /// Whether a backend that the layer was allowed to use has refused it.
    has_fallen_back: bool,
    /// What the backend runs in the layer's place, if it takes only the layer's decomposition.
    decomposed: Option<Replacement>,
}

impl<'a> Assignment<'a> {
    pub fn new(
        graph: &'a Graph,
        rules: Rules<'a>,
        folder: &'a mut dyn Folder,
        support_cache: &'a mut SupportCache,
    ) -> Self {
        support_cache.start(graph);
        let fresh = |layer| State {
            candidates: rules.steering.candidates(graph, layer),
            refusals: Vec::new(),
            has_fallen_back: false,
            decomposed: None,
        };
        let layers: Vec<_> = graph.layers().iter().map(fresh).collect();
        Self {
            graph,
            rules,
            folder,
            support_cache,
            unassigned: (0..layers.len()).collect(),
            layers,
            shared: BTreeMap::new(),
        }
    }

    /// The member that has each layer. The assignment must be settled.
    pub fn members(&self) -> Vec<usize> {
        self.layers.iter().map(|state| state.candidates[0]).collect()
    }

    pub fn backend(&self, member: usize) -> &'a Backend {
        &self.rules.members[member].backend
    }

    pub fn decomposed(&self, layer: usize) -> Option<&Replacement> {
        self.layers[layer].decomposed.as_ref()
    }

    /// The decompositions that must take their layers' places in the graph.
    pub fn take_shared(&mut self) -> Vec<Replacement> {
        std::mem::take(&mut self.shared).into_values().collect()
    }

    pub fn is_settled(&self) -> bool {
        self.unassigned.is_empty()
    }

    pub fn into_refusals(self) -> Vec<Vec<Refusal>> {
        self.layers.into_iter().map(|state| state.refusals).collect()
    }

    /// Takes a layer from its backend.
    pub fn evict(&mut self, layer: usize, reason: String) {
        self.refuse(layer, reason);
        self.unassigned.push(layer);
    }

    /// Finds a backend for each layer that has none.
    pub fn settle(&mut self) -> Result<()> {
        while !self.is_settled() {
            let mut unassigned = std::mem::take(&mut self.unassigned);
            unassigned.retain(|&layer| self.rules.stop.is_due() || !self.assign(layer));
            self.rules.stop.check()?;
            if !unassigned.is_empty() {
                return Err(self.unplaced(unassigned));
            }
            self.evict_incomplete();
        }
        Ok(())
    }

    /// Moves on each subgraph that is too small to be worth its hand-over. Says whether any was.
    pub fn evict_small(&mut self, groups: &[Group]) -> bool {
        let Rules { members, policy, .. } = self.rules;
        if policy.strict || groups.windows(2).all(|pair| pair[0].member == pair[1].member) {
            return false;
        }
        // Nothing is handed over to a CPU backend, so its subgraphs are never too small.
        for Group { member, layers } in groups.iter().filter(|it| !members[it.member].is_cpu()) {
            let declared = self.backend(*member).min_subgraph_size();
            let least = policy.min_subgraph_size.or(declared).unwrap_or(1);
            let counts = |layer: &&usize| {
                let layer = &self.graph.layers()[**layer];
                !computes_nothing(self.graph, layer) && !converts_sign(self.graph, layer)
            };
            let size = layers.iter().filter(counts).count();
            if size < least && layers.iter().all(|&layer| self.may_move_on(layer)) {
                let reason = match (size, policy.min_subgraph_size) {
                    (0, _) => "its subgraph would compute nothing".into(),
                    (_, Some(_)) => format!("its subgraph would have fewer than {least} layers"),
                    _ => format!(
                        "its subgraph would have fewer than the {least} layers that it declares"
                    ),
                };
                layers.iter().for_each(|&layer| self.evict(layer, reason.clone()));
            }
        }
        !self.is_settled()
    }

    /// Whether a later backend takes the layer. `CpuRef` is slower than any hand-over, so it may
    /// get only a layer that computes nothing.
    fn may_move_on(&mut self, layer: usize) -> bool {
        let mut later = self.layers[layer].candidates.clone().into_iter().skip(1);
        // A backend that wants a whole graph would pass the layer on.
        let next = later.find(|&member| {
            !self.backend(member).capabilities().all_or_nothing
                && self.rules.offer(self.graph, layer, member, self.folder).is_ok()
        });
        next.is_some_and(|member| {
            *self.backend(member).id != *REFERENCE
                || (computes_nothing(self.graph, &self.graph.layers()[layer])
                    && !self.rules.steering.is_last_resort(member))
        })
    }

    fn evict_incomplete(&mut self) {
        let members = self.members();
        if members.windows(2).all(|pair| pair[0] == pair[1]) {
            return;
        }
        let wants_all = |&member: &usize| self.backend(member).capabilities().all_or_nothing;
        // Only the first goes, since the next may then get everything.
        let Some(first) = members.iter().copied().filter(wants_all).min() else { return };
        for layer in (0..members.len()).filter(|&layer| members[layer] == first) {
            self.evict(layer, "it runs all of a graph or nothing".into());
        }
    }

    fn refuse(&mut self, layer: usize, reason: String) {
        let state = &mut self.layers[layer];
        if let Some(member) = state.candidates.pop_front() {
            state.has_fallen_back |=
                !self.rules.steering.forbids(&self.graph.layers()[layer], member);
            state.refusals.push(Refusal {
                backend: self.rules.members[member].backend.id.to_string(),
                reason,
            });
        }
    }

    fn assign(&mut self, layer: usize) -> bool {
        loop {
            let State { candidates, has_fallen_back, .. } = &self.layers[layer];
            if candidates.is_empty() || (self.rules.policy.strict && *has_fallen_back) {
                return false;
            }
            let member = candidates[0];
            match self.offer(layer, member) {
                Ok(decomposed) => {
                    self.layers[layer].decomposed = decomposed;
                    return true;
                }
                Err(refusal) => {
                    let refusal = signed::explain(
                        refusal,
                        self.graph,
                        layer,
                        member,
                        self.rules,
                        self.folder,
                    );
                    self.refuse(layer, refusal.to_string());
                }
            }
        }
    }

    fn offer(&mut self, layer: usize, member: usize) -> Outcome<Option<Replacement>> {
        if self.support_cache.has_accepted(member, self.graph, layer) {
            return Ok(None);
        }
        match self.rules.offer(self.graph, layer, member, self.folder) {
            Ok(Accepted::Whole(alone)) => {
                self.support_cache.note(member, layer, alone);
                Ok(None)
            }
            Ok(Accepted::Decomposed(replacement)) => Ok(Some(replacement)),
            Err(Refused { reason, partly }) => {
                if !self.rules.steering.selects_by_kind(&self.graph.layers()[layer]) {
                    self.shared.extend(partly.map(|replacement| (layer, *replacement)));
                }
                Err(reason)
            }
        }
    }

    fn unplaced(&self, mut layers: Vec<usize>) -> Error {
        layers.sort_unstable();
        let reference = self.rules.reference;
        let reference_would_help = |&layer: &usize| {
            let was_asked =
                self.layers[layer].refusals.iter().any(|refusal| *refusal.backend == *reference.id);
            !was_asked
                && reference
                    .supports(&self.graph.extract(&[layer], &self.graph.layers()[layer].outputs).0)
                    .is_ok()
        };
        let advice = if layers.iter().any(|&layer| !self.layers[layer].candidates.is_empty()) {
            "\nstrict mode keeps them from falling back to the next backend"
        } else if layers.iter().any(reference_would_help) {
            "\nCpuRef can run them: add it to the backends, and pin them nowhere else"
        } else {
            ""
        };
        let is_of_onnx_runtime = |&layer: &usize| matches!(&self.graph.layers()[layer].op, Op::Custom(it) if it.operator.starts_with("com.microsoft"));
        let mut advice = String::from(advice);
        if layers.iter().any(is_of_onnx_runtime) {
            advice = format!("{advice}\n{}", tenon_import::PROVIDER_ADVICE);
        }
        let describe = |index: usize| {
            let layer = &self.graph.layers()[index];
            let kind = match &layer.op {
                Op::Custom(custom) => format!("the custom operator {}", custom.operator),
                op => op.name().into(),
            };
            UnplacedLayer {
                name: layer.name.to_string(),
                kind,
                refusals: self.layers[index].refusals.clone(),
                sources: layer.sources.to_vec(),
            }
        };
        Error::Unplaced { layers: layers.into_iter().map(describe).collect(), advice }
    }
}
