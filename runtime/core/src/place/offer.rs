//! Offers one layer to one backend: whole, or else as its decomposition or in an equal form.

use tenon_graph::{Graph, GraphBuilder, Layer, Op, TensorId};
use tenon_plugin::Error;

use super::partition::is_view;
use super::splice::{Replacement, splice};
use super::{Rules, mean};
use crate::backend::Backend;
use crate::simplify::{Folder, ignores_hidden_keys, simplify};
use crate::{Pass, Refusal};

/// A decomposition may use layers that decompose in turn, but not for ever.
const MAX_DECOMPOSITION_DEPTH: usize = 4;

pub(super) enum Accepted {
    /// With the graph of that layer alone.
    Whole(Graph),
    Decomposed(Replacement),
}

pub(super) struct Refused {
    pub reason: Error,
    /// The decomposition, if the backend is too old for the layer and runs only some of the parts.
    /// It got those parts before the layer existed, so they must be placed one by one.
    pub partly: Option<Box<Replacement>>,
}

impl From<Error> for Refused {
    fn from(reason: Error) -> Self {
        Self { reason, partly: None }
    }
}

impl Rules<'_> {
    /// Offers a layer to a member, unless the caller forbids that or the member stays out.
    pub(super) fn offer(
        &self,
        graph: &Graph,
        layer: usize,
        member: usize,
        folder: &mut dyn Folder,
    ) -> Result<Accepted, Refused> {
        if self.steering.forbids(&graph.layers()[layer], member) {
            return Err(Error::unsupported(Refusal::FORBIDDEN).into());
        }
        self.members[member].network.as_ref().map_err(Clone::clone)?;
        let backend = &self.members[member].backend;
        offer(backend, graph, layer, folder, 0).or_else(|refused| {
            let form =
                self.offers_equal_forms(member).then(|| offer_mean(backend, graph, layer, folder));
            form.flatten().map(Accepted::Decomposed).ok_or(refused)
        })
    }

    pub(super) fn offers_equal_forms(&self, member: usize) -> bool {
        !self.members[member].is_cpu() && !self.skipped_passes.contains(&Pass::EqualForms)
    }

    /// The members that may get the layer, in order. In strict mode that is only the first.
    pub(super) fn permitted(&self, graph: &Graph, layer: usize) -> Vec<usize> {
        let layer = &graph.layers()[layer];
        let candidates = self.steering.candidates(graph, layer).into_iter();
        let permitted = candidates.filter(|&member| !self.steering.forbids(layer, member));
        permitted.take(if self.policy.strict { 1 } else { usize::MAX }).collect()
    }

    /// The member that the layer would go to first.
    pub(super) fn first_taker(
        &self,
        graph: &Graph,
        layer: usize,
        folder: &mut dyn Folder,
    ) -> Option<usize> {
        let mut permitted = self.permitted(graph, layer).into_iter();
        permitted.find(|&member| self.offer(graph, layer, member, folder).is_ok())
    }
}

/// The first equal form of a mean that the backend takes all of.
fn offer_mean(
    backend: &Backend,
    graph: &Graph,
    layer: usize,
    folder: &mut dyn Folder,
) -> Option<Replacement> {
    let Layer { op: Op::Reduce(_), outputs, .. } = &graph.layers()[layer] else { return None };
    let (alone, inputs) = graph.extract(&[layer], outputs);
    let graph = mean::forms(&alone).into_iter().find_map(|form| {
        let parts = rebuild(&alone, folder, |builder, x| form.build(builder, &alone, x[0]))?;
        let is_taken =
            |part| matches!(offer(backend, &parts, part, folder, 1), Ok(Accepted::Whole(_)));
        (0..parts.layers().len()).all(is_taken).then_some(parts)
    })?;
    Some(Replacement { layers: vec![layer], graph, inputs, outputs: outputs.clone() })
}

/// Offers a layer and then its decomposition, so that a new fusion takes no work from an old plugin.
fn offer(
    backend: &Backend,
    graph: &Graph,
    layer: usize,
    folder: &mut dyn Folder,
    depth: usize,
) -> Result<Accepted, Refused> {
    let outputs = &graph.layers()[layer].outputs;
    let (alone, inputs) = graph.extract(&[layer], outputs);
    let Err(reason) = backend.supports(&alone) else { return Ok(Accepted::Whole(alone)) };
    let Some(parts) =
        decompose(backend, &alone, folder).filter(|_| depth < MAX_DECOMPOSITION_DEPTH)
    else {
        return Err(reason.into());
    };
    let is_too_old = backend.check_level(&alone).is_err();
    let (mut nested, mut first_refusal, mut takes_some) = (Vec::new(), None, false);
    for (index, part) in parts.layers().iter().enumerate() {
        match offer(backend, &parts, index, folder, depth + 1) {
            Ok(accepted) => {
                takes_some |= !is_view(part);
                if let Accepted::Decomposed(replacement) = accepted {
                    nested.push(replacement);
                }
            }
            Err(_) if !is_too_old => return Err(reason.into()),
            Err(refusal) => {
                takes_some |= refusal.partly.is_some();
                first_refusal.get_or_insert(refusal.reason);
            }
        }
    }
    let replacement =
        |graph| Replacement { layers: vec![layer], graph, inputs, outputs: outputs.clone() };
    match first_refusal {
        // The backend never saw the layer itself, so only this reason is its own.
        Some(reason) => {
            let shares = takes_some && !backend.capabilities().all_or_nothing;
            Err(Refused { reason, partly: shares.then(|| replacement(parts).into()) })
        }
        None => match splice(parts, &nested) {
            Ok((graph, _)) => Ok(Accepted::Decomposed(replacement(graph))),
            Err(_) => Err(reason.into()),
        },
    }
}

/// The one layer of `alone` as simpler ones.
fn decompose(backend: &Backend, alone: &Graph, folder: &mut dyn Folder) -> Option<Graph> {
    rebuild(alone, folder, |builder, inputs| match &alone.layers()[0].op {
        Op::Attention(attention) if !ignores_hidden_keys(backend.capabilities()) => {
            attention.decompose_adding_masks(builder, inputs)
        }
        op => op.decompose(builder, inputs),
    })
}

/// The layers that `build` adds in place of the one layer of `alone`, with what they compute from
/// constants folded.
fn rebuild(
    alone: &Graph,
    folder: &mut dyn Folder,
    build: impl FnOnce(&mut GraphBuilder, &[TensorId]) -> tenon_graph::Result<Option<Vec<TensorId>>>,
) -> Option<Graph> {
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
    builder.set_sources(layer.sources.clone()).name_layers(layer.name.clone());
    let outputs = build(&mut builder, &layer.inputs).ok()??;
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
