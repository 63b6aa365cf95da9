//! Which layers CpuAcc takes, and the node for each before fusion. Nothing here packs weights.

mod arithmetic;
mod convolution;
mod movement;
mod scalar;
mod tables;

use tenon_plugin::graph::{Graph, Layer, Op, TensorInfo};
use tenon_plugin::{Error, Result};

use super::{Action, plan};
use crate::gemm::Conv;
use crate::machine::Machine;
use crate::steps::Step;
use crate::steps::convolution::Convolution;
use crate::steps::copy::Copies;
use crate::steps::elementwise::Elementwise;
use crate::steps::matmul::Shapes;
use crate::steps::post_ops::PostOps;
use crate::steps::rows::Rows;
use crate::steps::widened::Float32Fallback;
use crate::weight_cache::WeightCache;

type Pack = Box<dyn FnOnce(&Machine, &WeightCache) -> Result<Box<dyn Step>>>;
type Build = Box<dyn FnOnce(&Machine, &WeightCache, PostOps) -> Result<Box<dyn Step>>>;

/// A layer, classified by how it can be fused.
pub enum Node {
    /// The output is the bytes of the first input.
    View,
    Convolution(Conv),
    /// A float convolution that quantizes its input, which has this many rows or images.
    DynamicRange(Conv, usize),
    Depthwise(Conv),
    Transposed(Conv),
    MatMul(Shapes),
    /// Can be a post-op, or have post-ops.
    Elementwise(Elementwise),
    /// Can have post-ops.
    Rows(Box<dyn Rows>),
    /// Is never fused.
    Unfused(Box<dyn Step>),
    /// Is never fused, and has weights to pack. A run reads only this many of its first inputs.
    Packing {
        inputs: usize,
        pack: Pack,
    },
    /// Like `Packing`, but can have post-ops.
    Fusing {
        inputs: usize,
        build: Build,
    },
    /// Like `Packing`, but a run reads only its second input.
    Lookup(Pack),
    /// One step for each output.
    PerOutput(Vec<Copies>),
}

/// The node for a layer, or the reason why CpuAcc leaves it to another backend.
///
/// The first of these that takes the layer wins: [`movement`], [`tables`], [`scalar`],
/// [`arithmetic`], and last the float32 fallback. So a `Cast` to its own type is a view, one from
/// `int32` to float32 is arithmetic, and all others are scalar. A refusal by the first three is final.
pub fn describe(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Node> {
    let is_empty = |&id| graph.info(id).element_count() == 0;
    if matches!(layer.op, Op::Custom(_)) || layer.inputs.is_empty() || layer.outputs.is_empty() {
        return Err(no_kernel(layer));
    }
    if let Some(node) = movement::describe(machine, graph, layer)? {
        return Ok(node);
    }
    if layer.inputs.iter().chain(&layer.outputs).any(is_empty) {
        return Err(Error::unsupported("it does not compute on empty tensors"));
    }
    if has_long_side(graph, layer) {
        return Err(Error::unsupported("the sides of its images must be at most 2^24"));
    }
    if convolution::has_shifted_bias(graph, layer)? {
        return Err(Error::unsupported("the zero points of its bias must be 0"));
    }
    if let Some(node) = tables::describe(machine, graph, layer)? {
        return Ok(node);
    }
    if let Some(step) = scalar::describe(machine, graph, layer)? {
        return Ok(Node::Unfused(step));
    }
    arithmetic::describe(machine, graph, layer)
        .or_else(|refusal| widened(machine, graph, layer)?.ok_or(refusal))
}

/// Runs a layer in float32 between conversions. `None` if there is nothing to convert.
fn widened(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Option<Node>> {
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

/// Spatial steps keep a table with an entry for each row and column.
fn has_long_side(graph: &Graph, layer: &Layer) -> bool {
    let is_spatial = matches!(
        layer.op,
        Op::Conv2d(_)
            | Op::IntegerConv2d(_)
            | Op::DepthwiseConv2d(_)
            | Op::TransposeConv2d(_)
            | Op::Pool2d(_)
            | Op::Pool3d(_)
            | Op::Resize(_)
    );
    let is_long = |id| graph.info(id).shape()[1..].iter().rev().skip(1).any(|&side| side > 1 << 24);
    is_spatial && (is_long(layer.inputs[0]) || is_long(layer.outputs[0]))
}

fn input_infos<'a>(graph: &'a Graph, layer: &Layer) -> Vec<&'a TensorInfo> {
    layer.inputs.iter().map(|&id| graph.info(id)).collect()
}

fn no_kernel(layer: &Layer) -> Error {
    Error::unsupported(format!("it has no kernel for {}", layer.op.name()))
}
