//! Offers one layer to one backend: whole, or else as its decomposition.

use tenon_graph::{Graph, GraphBuilder, Op};
use tenon_plugin::Error;

use super::partition::is_view;
use super::splice::{Replacement, splice};
use crate::Pass;
use crate::backend::Backend;
use crate::simplify::{Folder, ignores_hidden_keys, simplify};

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

/// Offers a layer and then its decomposition, so that a new fusion takes no work from an old plugin.
pub(super) fn offer(
    backend: &Backend,
    graph: &Graph,
    layer: usize,
    folder: &mut dyn Folder,
    depth: usize,
) -> Result<Accepted, Refused> {
    let outputs = &graph.layers()[layer].outputs;
    let (alone, inputs) = graph.extract(&[layer], outputs);
    let Err(reason) = backend.supports(&alone) else { return Ok(Accepted::Whole(alone)) };
    let refused = |reason| Refused { reason, partly: None };
    let Some(parts) =
        decompose(backend, &alone, folder).filter(|_| depth < MAX_DECOMPOSITION_DEPTH)
    else {
        return Err(refused(reason));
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
            Err(_) if !is_too_old => return Err(refused(reason)),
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
            Err(_) => Err(refused(reason)),
        },
    }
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
    builder.set_sources(layer.sources.clone()).name_layers(layer.name.clone());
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
