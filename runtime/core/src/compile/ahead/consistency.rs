//! Checks that a compiled file has the invariants that placement guarantees and scheduling needs.

use std::collections::{HashMap, HashSet};

use tenon_graph::{Graph, TensorId, TensorInfo};
use tenon_import::{Model, Port};

use super::Compilation;
use crate::compile::Omissions;
use crate::place::{Part, Placement};

pub(super) fn holds(file: &Compilation, omissions: &Omissions) -> bool {
    let without_blob =
        file.placement.parts.iter().zip(&file.blobs).filter(|(_, blob)| blob.is_none());
    let mut needed =
        file.constants_of_host().chain(without_blob.flat_map(|(part, _)| part.graph.constants()));
    is_covered(&file.placement) && !needed.any(|constant| omissions.contains(constant))
}

/// Whether the graph's ports match the model's inputs, states, noise, outputs and next states.
pub(super) fn fits_model(file: &Compilation, model: &Model) -> bool {
    let (graph, ports) = (&file.placement.graph, model.inputs().iter().zip(&file.shapes));
    let states = || model.states().iter().map(|state| state.info().clone());
    let given: Vec<_> =
        ports.clone().map(|(port, shape)| port.info(shape)).chain(states()).collect();
    let is_like = |id: TensorId, other: &TensorInfo| {
        let info = graph.info(id);
        info.data_type() == other.data_type() && info.shape() == other.shape()
    };
    let noise = file.noise.iter().map(|(value, noise)| (*value, noise.info()));
    let values: HashMap<_, _> = given.iter().cloned().enumerate().chain(noise).collect();
    let is_given =
        |(&id, value): (&TensorId, &usize)| values.get(value).is_some_and(|info| is_like(id, info));
    // Each noise tensor must be an input of the graph, whose size was checked against the limits.
    let read: HashSet<_> = file.inputs.iter().collect();
    let next_states = graph.outputs().iter().skip(model.outputs().len());
    let is_declared =
        |(&id, port): (&TensorId, &Port)| is_like(id, &port.info(&port.least_shape()));
    file.shapes.len() == model.inputs().len()
        && (!model.is_compiled() || graph.outputs().iter().zip(model.outputs()).all(is_declared))
        && ports.into_iter().all(|(port, shape)| port.accepts_shape(shape))
        && values.len() == given.len() + file.noise.len()
        && file.noise.iter().all(|(value, _)| read.contains(value))
        && file.inputs.len() == graph.inputs().len()
        && graph.inputs().iter().zip(&file.inputs).all(is_given)
        && graph.outputs().len() == model.outputs().len() + model.states().len()
        && next_states.zip(states()).all(|(&id, state)| is_like(id, &state))
}

/// Whether the parts cover the graph once, in an order in which they can run.
fn is_covered(Placement { graph, refusals, parts }: &Placement) -> bool {
    let mut layers: Vec<_> = parts.iter().flat_map(|part| &part.layers).copied().collect();
    layers.sort_unstable();
    let mut ready: HashSet<_> = graph.inputs().iter().copied().collect();
    let follows = |part: &Part| {
        is_cut_from(graph, part)
            && part.inputs.iter().all(|input| ready.contains(input))
            && part.outputs.iter().all(|&output| ready.insert(output))
    };
    layers.into_iter().eq(0..graph.layers().len())
        && refusals.len() == graph.layers().len()
        && parts.iter().all(follows)
        && graph.outputs().iter().all(|&id| ready.contains(&id) || is_constant(graph, id))
}

/// Whether the part's inputs and outputs match those that its layers have in the whole graph.
fn is_cut_from(graph: &Graph, part: &Part) -> bool {
    let layers = || part.layers.iter().map(|&layer| &graph.layers()[layer]);
    let written: HashSet<_> = layers().flat_map(|layer| &layer.outputs).collect();
    let read = layers().flat_map(|layer| &layer.inputs);
    let needed: HashSet<_> =
        read.filter(|&id| !written.contains(id) && !is_constant(graph, *id)).collect();
    let agree = |inner: &[TensorId], outer: &[TensorId]| {
        inner.iter().map(|&id| part.graph.info(id)).eq(outer.iter().map(|&id| graph.info(id)))
    };
    !part.layers.is_empty()
        && part.inputs.len() == needed.len()
        && part.inputs.iter().collect::<HashSet<_>>() == needed
        && part.outputs.iter().all(|output| written.contains(output))
        && agree(part.graph.inputs(), &part.inputs)
        && agree(part.graph.outputs(), &part.outputs)
}

fn is_constant(graph: &Graph, id: TensorId) -> bool {
    graph.operand(id).constant.is_some()
}
