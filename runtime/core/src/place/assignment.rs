//! Which backend has each layer so far, and who has refused it.

use std::collections::{BTreeMap, VecDeque};

use tenon_graph::{Graph, Op};

use super::offer::{Accepted, Refused, offer};
use super::partition::Group;
use super::splice::Replacement;
use super::{Rules, SupportCache};
use crate::backend::{Backend, Outcome};
use crate::simplify::Folder;
use crate::{Error, Refusal, Result, UnplacedLayer};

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
        let least = self.rules.policy.min_subgraph_size;
        for Group { layers, .. } in
            groups.iter().filter(|group| group.layers.len() < least && groups.len() > 1)
        {
            if !self.rules.policy.strict
                && layers.iter().all(|&layer| self.has_later_backend(layer))
            {
                let reason = format!("its subgraph would have fewer than {least} layers");
                layers.iter().for_each(|&layer| self.evict(layer, reason.clone()));
            }
        }
        !self.is_settled()
    }

    fn has_later_backend(&mut self, layer: usize) -> bool {
        self.layers[layer]
            .candidates
            .clone()
            .into_iter()
            .skip(1)
            .any(|member| self.offer(layer, member).is_ok())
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
            match self.offer(layer, candidates[0]) {
                Ok(decomposed) => {
                    self.layers[layer].decomposed = decomposed;
                    return true;
                }
                Err(refusal) => self.refuse(layer, refusal.to_string()),
            }
        }
    }

    fn offer(&mut self, layer: usize, member: usize) -> Outcome<Option<Replacement>> {
        if self.rules.steering.forbids(&self.graph.layers()[layer], member) {
            return Err(tenon_plugin::Error::unsupported(Refusal::FORBIDDEN));
        }
        self.rules.members[member].network.as_ref().map_err(Clone::clone)?;
        if self.support_cache.has_accepted(member, self.graph, layer) {
            return Ok(None);
        }
        match offer(self.backend(member), self.graph, layer, self.folder, 0) {
            Ok(Accepted::Whole(alone)) => {
                self.support_cache.note(member, layer, alone);
                Ok(None)
            }
            Ok(Accepted::Decomposed(replacement)) => Ok(Some(replacement)),
            Err(Refused { reason, partly }) => {
                self.shared.extend(partly.map(|replacement| (layer, *replacement)));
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
