//! Plans a layer that has no kernel for its types as its twin in float32.

use tenon_plugin::graph::{Graph, Layer};
use tenon_plugin::{Error, Result};

use super::node::{Node, describe};
use super::{Action, plan};
use crate::machine::Machine;
use crate::steps::Step;
use crate::steps::convolution::Convolution;
use crate::steps::post_ops::PostOps;
use crate::steps::widened::Float32Fallback;
use crate::weight_cache::WeightCache;

/// `None` if the layer has no twin.
pub fn widened(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Option<Node>> {
    let Some(fallback) = Float32Fallback::of(graph, layer)? else { return Ok(None) };
    let node = describe(machine, &fallback.graph, &fallback.graph.layers()[0])?;
    let inputs = fallback.input_count();
    let pack = move |machine: &Machine, cache: &WeightCache| {
        let step: Box<dyn Step> = match node {
            // Winograd's rounding would show in 16 bits.
            Node::Convolution(conv) if fallback.is_quantized() => {
                Box::new(Convolution::new(machine, cache, conv, PostOps::default())?)
            }
            _ => match plan(machine, cache, &fallback.graph, &|| Ok(()))?.pop().map(|it| it.action)
            {
                Some(Action::Run(step)) => step,
                _ => return Err(Error::unsupported("in float32 it would only move its input")),
            },
        };
        Ok(fallback.wrap(machine, step))
    };
    Ok(Some(Node::Packing { inputs, pack: Box::new(pack) }))
}
