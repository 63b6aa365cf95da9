//! Which backend has each layer so far, and who has refused it.

use std::collections::VecDeque;

use tenon_graph::{Graph, GraphBuilder, Op};

use super::partition::Group;
use super::splice::{Replacement, splice};
use super::{Rules, SupportCache};
use crate::backend::{Backend, Outcome};
use crate::simplify::{Folder, ignores_hidden_keys, simplify};
use crate::{Error, Pass, Refusal, Result, UnplacedLayer};

/// A decomposition may use layers that decompose in turn, but not for ever.
const MAX_DECOMPOSITION_DEPTH: usize = 4;

pub(super) struct Assignment<'a> {
    graph: &'a Graph,
    rules: Rules<'a>,
    folder: &'a mut dyn Folder,
    support_cache: &'a mut SupportCache,
    layers: Vec<State>,
    unassigned: Vec<usize>,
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
            candidates: rules.steering.candidates(layer),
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
            return Err(tenon_plugin::Error::unsupported("the caller forbids it there"));
        }
        self.rules.members[member].network.as_ref().map_err(Clone::clone)?;
        if self.support_cache.has_accepted(member, self.graph, layer) {
            return Ok(None);
        }
        Ok(match offer(self.backend(member), self.graph, layer, self.folder, 0)? {
            Accepted::Whole(alone) => {
                self.support_cache.note(member, layer, alone);
                None
            }
            Accepted::Decomposed(replacement) => Some(replacement),
        })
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
        Error::Unplaced {
            layers: layers.into_iter().map(describe).collect(),
            advice: advice.into(),
        }
    }
}

enum Accepted {
    /// With the graph of that layer alone.
    Whole(Graph),
    Decomposed(Replacement),
}

/// Offers a layer and then its decomposition, so that a new fusion takes no work from an old plugin.
fn offer(
    backend: &Backend,
    graph: &Graph,
    layer: usize,
    folder: &mut dyn Folder,
    depth: usize,
) -> Outcome<Accepted> {
    let outputs = &graph.layers()[layer].outputs;
    let (alone, inputs) = graph.extract(&[layer], outputs);
    let Err(mut refusal) = backend.supports(&alone) else { return Ok(Accepted::Whole(alone)) };
    let mut accepted = || {
        let parts =
            decompose(backend, &alone, folder).filter(|_| depth < MAX_DECOMPOSITION_DEPTH)?;
        let offers =
            (0..parts.layers().len()).map(|part| offer(backend, &parts, part, folder, depth + 1));
        let mut nested = Vec::new();
        for offer in offers {
            // A backend that is too old for the layer never saw it, so only this reason is its own.
            let explain = |reason| {
                if backend.check_level(&alone).is_err() {
                    refusal = reason;
                }
            };
            if let Accepted::Decomposed(replacement) = offer.map_err(explain).ok()? {
                nested.push(replacement);
            }
        }
        splice(parts, &nested).ok()
    };
    let (graph, _) = accepted().ok_or(refusal)?;
    Ok(Accepted::Decomposed(Replacement {
        layers: vec![layer],
        graph,
        inputs,
        outputs: outputs.clone(),
    }))
}

/// The one layer of `alone` as simpler ones, with what they compute from constants folded.
fn decompose(backend: &Backend, alone: &Graph, folder: &mut dyn Folder) -> Option<Graph> {
    let mut builder = GraphBuilder::with_limits(folder.limits());
    // `extract` numbers the tensors in the order in which the layer reads them, as this does.
    let layer = &alone.layers()[0];
    for operand in &alone.operands()[..alone.operands().len() - layer.outputs.len()] {
        let (name, info) = (operand.name.clone(), operand.info.clone());
        match operand.constant.clone() {
            Some(data) => builder.shared_constant(name, info, data).ok()?,
            None => builder.input(name, info).ok()?,
        };
    }
    builder.name_layers(layer.name.clone());
    let outputs = match &layer.op {
        Op::Attention(attention) if !ignores_hidden_keys(backend.capabilities()) => {
            attention.decompose_adding_masks(&mut builder, &layer.inputs)
        }
        op => op.decompose(&mut builder, &layer.inputs),
    };
    let outputs = outputs.ok()??;
    if !outputs
        .iter()
        .map(|&id| builder.info(id))
        .eq(layer.outputs.iter().map(|&id| alone.info(id)))
    {
        return None;
    }
    // Any other pass might put the layer together again.
    let is_kept = |pass: &Pass| matches!(pass, Pass::ConstantFolding | Pass::DeadCode);
    let disabled: Vec<_> = Pass::ALL.iter().copied().filter(|pass| !is_kept(pass)).collect();
    let parts = simplify(builder.finish(&outputs).ok()?, &disabled, folder).ok()?;
    // A backend fills an output only by running the one layer that writes it.
    let (mut producers, outputs) = (parts.producers(), parts.outputs());
    outputs.iter().all(|output| producers[output.index()].take().is_some()).then_some(parts)
}
