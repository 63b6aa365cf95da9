//! Convolutions that are not one GEMM or chain by constant weights.

use std::sync::Arc;

use tenon_plugin::graph::{
    Constant, DataType, Graph, GraphBuilder, Layer, Op, Tensor, TensorInfo, layers,
};
use tenon_plugin::{Error, Result};

use super::{Node, input_infos, no_kernel};
use crate::gemm::Conv;
use crate::machine::Machine;
use crate::plan::{Action, plan};
use crate::steps::conv3d::{Conv3d, Stacking};
use crate::steps::direct_depthwise::DirectDepthwise;
use crate::steps::rows::Chunked;
use crate::steps::variable_weights::VariableWeights;
use crate::steps::{Step, transposed};
use crate::threading;
use crate::weight_cache::WeightCache;

/// Whether the weights or the bias of a layer with weights are not constant.
pub fn has_variable_weights(graph: &Graph, layer: &Layer) -> bool {
    layer.op.has_weights()
        && layer.inputs[1..].iter().any(|&id| graph.operand(id).constant.is_none())
}

/// Whether a layer with weights has a bias from which zero points must be subtracted.
pub fn has_shifted_bias(graph: &Graph, layer: &Layer) -> Result<bool> {
    let bias = layer.inputs.get(2).filter(|_| layer.op.has_weights());
    Ok(match bias.and_then(|&id| graph.info(id).quantization()) {
        Some(quantization) => quantization.load()?.shared_zero_point() != Some(0),
        None => false,
    })
}

/// A chain, unless each image has a single window.
pub fn depthwise(conv: Conv) -> Node {
    let is_direct = conv.output_size == [1; 2]
        && conv.filters == conv.channels
        && conv.weights.info.data_type().bits() == 8 * conv.input.size();
    if !is_direct {
        return Node::Depthwise(conv);
    }
    let build = move |machine: &Machine, cache: &WeightCache, post_ops| {
        let rows = Box::new(DirectDepthwise::with_constants(machine, cache, &conv)?);
        Ok(Box::new(Chunked::new(machine, rows, post_ops)) as Box<dyn Step>)
    };
    Node::Fusing { inputs: 1, build: Box::new(build) }
}

/// Checks the layer as if its weights were constant, and picks a step that reads them in each run.
pub fn variable_weights(graph: &Graph, layer: &Layer) -> Result<Node> {
    let infos = input_infos(graph, layer);
    if infos.iter().any(|info| info.data_type() != DataType::Float32) {
        return Err(Error::unsupported("its weights and bias must be constant, or floats"));
    }
    let placeholder = |info: &TensorInfo| {
        let info = info.clone();
        Constant::deferred(None, info.clone(), move || Ok(Arc::new(Tensor::zeros(info.clone())?)))
    };
    let operands = infos
        .iter()
        .enumerate()
        .map(|(place, &info)| (info, (place > 0).then(|| placeholder(info))));
    let single = single_layer(layer.op.clone(), operands, graph.info(layer.outputs[0]))?;
    let (graph, layer) = (&single, &single.layers()[0]);
    let conv = match &layer.op {
        Op::Conv2d(op) => {
            Conv::spatial(graph, layer, |it| op.windows(it), op.groups, op.activation)?
        }
        // With `transposed_weights` it arrives again as its decomposition.
        Op::FullyConnected(op) if !op.transposed_weights => {
            Conv::fully_connected(graph, layer, op)?
        }
        Op::TransposeConv2d(op) => transposed::describe(graph, layer, op)?,
        Op::DepthwiseConv2d(op) if infos[0].shape()[3] == infos[1].shape()[3] => {
            let groups = infos[0].shape()[3];
            let conv = Conv::spatial(graph, layer, |it| op.windows(it), groups, op.activation)?;
            return Ok(Node::Rows(Box::new(DirectDepthwise::new(&conv))));
        }
        _ => return Err(Error::unsupported("its weights and bias must be constant")),
    };
    let is_transposed = matches!(layer.op, Op::TransposeConv2d(_));
    let new = if is_transposed { VariableWeights::transposed } else { VariableWeights::plain };
    let build = move |machine: &Machine, _: &WeightCache, post_ops| {
        Ok(Box::new(new(machine, conv, post_ops)) as Box<dyn Step>)
    };
    Ok(Node::Fusing { inputs: layer.inputs.len(), build: Box::new(build) })
}

/// Takes the layer if CpuAcc takes the `Conv2d` of its stacked frames.
pub fn conv3d(
    machine: &Machine,
    graph: &Graph,
    layer: &Layer,
    op: &layers::Conv3d,
) -> Result<Node> {
    let (stacking, reads_weights) =
        (Stacking::new(graph, layer, op)?, has_variable_weights(graph, layer));
    let constant = |place: usize| {
        graph.operand(layer.inputs[place]).constant.clone().filter(|_| !reads_weights)
    };
    let [input, weights, output] = &stacking.infos;
    let operands = [(input, None), (weights, constant(1).map(|it| stacking.constant_weights(&it)))];
    let bias = layer.inputs.get(2).map(|&id| (graph.info(id), constant(2)));
    let single =
        single_layer(stacking.op.clone().into(), operands.into_iter().chain(bias), output)?;
    super::describe(machine, &single, &single.layers()[0])?;

    // Threads take whole batches if there are enough of those. Otherwise they share each batch.
    let cycles = threading::cycles(machine, graph, layer);
    let (threads, batches) =
        (machine.threads_for(cycles.try_into().unwrap_or(usize::MAX)), stacking.batches);
    let threads =
        if batches >= 4 * threads || batches.is_multiple_of(threads) { threads } else { 1 };
    let refusal = no_kernel(layer);
    let build = move |machine: &Machine, cache: &WeightCache, post_ops| {
        let inner = if threads > 1 { &machine.serial() } else { machine };
        let Some(Action::Run(conv2d)) =
            plan(inner, cache, &single, &|| Ok(()))?.pop().map(|it| it.action)
        else {
            return Err(refusal);
        };
        Ok(Box::new(Conv3d::new(machine, stacking, (conv2d, reads_weights), threads, post_ops))
            as Box<dyn Step>)
    };
    let inputs = if reads_weights { layer.inputs.len() } else { 1 };
    Ok(Node::Fusing { inputs, build: Box::new(build) })
}

/// A graph of one layer. Each operand that has no constant is an input.
fn single_layer<'a>(
    op: Op,
    operands: impl Iterator<Item = (&'a TensorInfo, Option<Constant>)>,
    output: &TensorInfo,
) -> Result<Graph> {
    let build = || {
        let (mut builder, mut ids) = (GraphBuilder::new(), Vec::new());
        for (info, constant) in operands {
            ids.push(match constant {
                Some(data) => builder.shared_constant("weights", info.clone(), data)?,
                None => builder.input("input", info.clone())?,
            });
        }
        let results = builder.add_declared(op, &ids, vec![output.clone()])?;
        builder.finish(&results)
    };
    build().map_err(|error| Error::unsupported(error.to_string()))
}
