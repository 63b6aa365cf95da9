//! Which layers CpuAcc takes, and what each is before any are fused. Nothing here packs weights.

use tenon_plugin::graph::layers::{
    self, Bounds, Pool2d, PoolFunction, ReduceFunction, Rounding, ScatterFunction, UnaryFunction,
};
use tenon_plugin::graph::{DataType, Graph, Layer, Op, TensorInfo};
use tenon_plugin::{Error, Result};

use super::widening::widened;
use crate::codec::{Codec, Sink};
use crate::gemm::Conv;
use crate::kernels::Function;
use crate::machine::Machine;
use crate::steps::arg_reduce::ArgReduce;
use crate::steps::attention::Attention;
use crate::steps::broadcast::Broadcast;
use crate::steps::copy::{Copies, RowConcat};
use crate::steps::dynamic_quantize::{DynamicQuantize, integer_matmul_conv};
use crate::steps::elementwise::{Elementwise, function_of};
use crate::steps::gather::Gather;
use crate::steps::indexed::Indexed;
use crate::steps::integer_matmul::IntegerMatMul;
use crate::steps::local_response::LocalResponse;
use crate::steps::matmul::Shapes;
use crate::steps::normalize::{LayerNorm, Softmax};
use crate::steps::pool::Pool;
use crate::steps::ranking::{Detection, Suppression, TopK};
use crate::steps::reduce::Reduce;
use crate::steps::resize::Resize;
use crate::steps::rows::Rows;
use crate::steps::select::Select;
use crate::steps::{Step, generic, lstm, transposed};
use crate::weight_cache::WeightCache;

type Pack = Box<dyn FnOnce(&Machine, &WeightCache) -> Result<Box<dyn Step>>>;

/// A layer, by the ways in which it can be fused.
pub enum Node {
    /// The output is the bytes of the first input.
    View,
    Convolution(Conv),
    Depthwise(Conv),
    Transposed(Conv),
    MatMul(Shapes),
    /// Can be part of a tail, or have one.
    Elementwise(Elementwise),
    /// Can have a tail.
    Rows(Box<dyn Rows>),
    /// Is never fused.
    Unfused(Box<dyn Step>),
    /// Is never fused, and has weights to pack. A run reads only this many of its first inputs.
    Packing {
        inputs: usize,
        pack: Pack,
    },
    /// One step for each output.
    PerOutput(Vec<Copies>),
}

/// The node for a layer, or the reason why CpuAcc leaves it to another backend.
pub fn describe(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Node> {
    let is_empty = |&id| graph.info(id).element_count() == 0;
    if matches!(layer.op, Op::Custom(_)) || layer.inputs.is_empty() || layer.outputs.is_empty() {
        return Err(no_kernel(layer));
    }
    if let Some(node) = movement(machine, graph, layer)? {
        return Ok(node);
    }
    if layer.inputs.iter().chain(&layer.outputs).any(is_empty) {
        return Err(Error::unsupported("it does not compute on empty tensors"));
    }
    if has_long_side(graph, layer) {
        return Err(Error::unsupported("the sides of its images must be at most 2^24"));
    }
    if let Some(step) = unfused(machine, graph, layer)? {
        return Ok(Node::Unfused(step));
    }
    arithmetic(machine, graph, layer)
        .or_else(|refusal| widened(machine, graph, layer)?.ok_or(refusal))
}

/// Spatial steps keep a table with an entry for each row and column.
fn has_long_side(graph: &Graph, layer: &Layer) -> bool {
    let is_spatial = matches!(
        layer.op,
        Op::Conv2d(_)
            | Op::DepthwiseConv2d(_)
            | Op::TransposeConv2d(_)
            | Op::Pool2d(_)
            | Op::Resize(_)
    );
    let is_long = |id| graph.info(id).shape()[1..3].iter().any(|&side| side > 1 << 24);
    is_spatial && (is_long(layer.inputs[0]) || is_long(layer.outputs[0]))
}

/// The node for a layer that computes in float32 or in 8 bits.
fn arithmetic(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Node> {
    let (input, output) = (graph.info(layer.inputs[0]), graph.info(layer.outputs[0]));
    let unary = |function, bounds, to_even| {
        let sink = Sink::new(Codec::of(output)?, bounds).ties_to_even(to_even);
        Ok(Node::Elementwise(Elementwise::unary(
            &*machine.kernels,
            function,
            Codec::of(input)?,
            sink,
        )))
    };
    let rows = |rows: Box<dyn Rows>| Ok(Node::Rows(rows));
    match &layer.op {
        Op::Conv2d(op) => {
            Conv::spatial(graph, layer, |size| op.windows(size), op.groups, op.activation)
                .map(Node::Convolution)
        }
        Op::DepthwiseConv2d(op) => {
            Conv::spatial(graph, layer, |size| op.windows(size), input.shape()[3], op.activation)
                .map(Node::Depthwise)
        }
        Op::FullyConnected(op) => {
            Conv::fully_connected(graph, layer, op.activation).map(Node::Convolution)
        }
        Op::TransposeConv2d(op) => transposed::describe(graph, layer, op).map(Node::Transposed),
        Op::MatMul(op) => Shapes::new(graph, layer, op).map(Node::MatMul),
        Op::Attention(op) => {
            Ok(Node::Unfused(Box::new(Attention::new(machine, graph, layer, op)?)))
        }
        Op::IntegerMatMul(_) => {
            integer_matmul_conv(graph, layer).map(Node::Convolution).or_else(|_| {
                Ok(Node::Unfused(Box::new(IntegerMatMul::new(
                    machine,
                    &input_infos(graph, layer),
                )?)))
            })
        }
        Op::DynamicQuantize(_) => {
            Ok(Node::Unfused(Box::new(DynamicQuantize::new(machine, input.element_count()))))
        }
        // From `int32`, the one cast that can replace its input and so join a tail.
        Op::Cast(_) => Ok(Node::Elementwise(Elementwise::Floats(Function::FromInteger))),
        Op::Unary(op) if op.function == UnaryFunction::IsNan => {
            Codec::of(input).map(|_| Node::Elementwise(Elementwise::IsNan))
        }
        Op::Select(_) => rows(Box::new(Select::new(graph, layer))),
        Op::Unary(op) => unary(Some(function_of(op)?), Bounds::NONE, false),
        Op::Clamp(op) => unary(None, op.bounds, false),
        Op::Quantize(op) => unary(None, Bounds::NONE, op.rounding == Rounding::ToEven),
        Op::Dequantize(_) => unary(None, Bounds::NONE, false),
        Op::Binary(op) => {
            Ok(Node::Elementwise(Elementwise::Binary(Box::new(Broadcast::new(graph, layer, op)?))))
        }
        Op::Pool2d(op) if is_float_mean(op, input) => {
            let mean = layers::Reduce::new().function(ReduceFunction::Mean).axes(vec![1, 2]);
            rows(Box::new(Reduce::new(graph, layer, &mean)?))
        }
        Op::Pool2d(op) => rows(Box::new(Pool::new(graph, layer, op)?)),
        Op::ArgReduce(op) => rows(Box::new(ArgReduce::new(graph, layer, op)?)),
        Op::Reduce(op) => rows(Box::new(Reduce::new(graph, layer, op)?)),
        Op::Resize(_) if input == output => Ok(Node::View),
        Op::Resize(op) => rows(Box::new(Resize::new(graph, layer, op)?)),
        Op::Softmax(op) => rows(Box::new(Softmax::new(graph, layer, op)?)),
        Op::LayerNorm(op) => rows(Box::new(LayerNorm::new(graph, layer, op)?)),
        Op::LocalResponseNorm(op) => rows(Box::new(LocalResponse::new(input, op)?)),
        Op::Lstm(op) => {
            let layer = lstm::Unpacked::new(graph, layer, op)?;
            let pack =
                Box::new(|machine: &Machine, cache: &WeightCache| layer.pack(machine, cache));
            Ok(Node::Packing { inputs: lstm::Unpacked::INPUTS, pack })
        }
        _ => Err(no_kernel(layer)),
    }
}

/// Whether a pool is just the mean of each whole image of floats.
fn is_float_mean(pool: &Pool2d, input: &TensorInfo) -> bool {
    (pool.function, pool.activation) == (PoolFunction::Average, Bounds::NONE)
        && input.data_type() == DataType::Float32
        && pool.window == input.shape()[1..3]
        && [pool.pads_before, pool.pads_after, pool.dilations] == [[0; 2], [0; 2], [1; 2]]
}

/// The step for a layer that picks, ranks, or works on elements of any type, if this is one.
fn unfused(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Option<Box<dyn Step>>> {
    let (inputs, output) = (&input_infos(graph, layer)[..], graph.info(layer.outputs[0]));
    let types = (inputs[0].data_type(), output.data_type());
    let is_integer = !types.0.is_float() && inputs[0].quantization().is_none();
    Ok(Some(match &layer.op {
        Op::Cast(_) if types != (DataType::Int32, DataType::Float32) => {
            generic::cast(machine, inputs[0], output)?
        }
        Op::Compare(op) => generic::compare(machine, op.comparison, inputs, output)?,
        Op::Select(_) if types.1.bits() != 32 || output.rank() == 0 => {
            generic::select(machine, inputs, output)
        }
        Op::Unary(_) | Op::Binary(_) | Op::Clamp(_) if is_integer => {
            generic::integer(machine, &layer.op, inputs, output)?
        }
        Op::Binary(op) => return Ok(generic::float_binary(machine, op, inputs, output)),
        Op::Gather(op) => Box::new(Gather::new(graph, layer, op)),
        Op::GatherElements(op) => Box::new(Indexed::elements(inputs, op.axis)),
        Op::GatherNd(op) => Box::new(Indexed::slices(inputs, op.batch_axes)),
        Op::ScatterElements(op) if op.function == ScatterFunction::Replace => {
            Box::new(Indexed::elements(inputs, op.axis))
        }
        Op::ScatterNd(op) if op.function == ScatterFunction::Replace => {
            Box::new(Indexed::slices(inputs, 0))
        }
        Op::ScatterElements(_) | Op::ScatterNd(_) => {
            return Err(Error::unsupported("its updates must replace what is there"));
        }
        Op::TopK(op) => Box::new(TopK::new(inputs[0], op)?),
        Op::NonMaxSuppression(op) => Box::new(Suppression::new(inputs, op)?),
        Op::DetectionPostProcess(op) => Box::new(Detection::new(inputs, op)?),
        _ => return Ok(None),
    }))
}

fn input_infos<'a>(graph: &'a Graph, layer: &Layer) -> Vec<&'a TensorInfo> {
    layer.inputs.iter().map(|&id| graph.info(id)).collect()
}

fn no_kernel(layer: &Layer) -> Error {
    Error::unsupported(format!("it has no kernel for {}", layer.op.name()))
}

/// The node for a layer that only moves elements, if this is one.
fn movement(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Option<Node>> {
    let infos @ [input, output] = [graph.info(layer.inputs[0]), graph.info(layer.outputs[0])];
    let row_concat = match &layer.op {
        Op::Concat(op) => RowConcat::concat(machine, &input_infos(graph, layer), output, op.axis),
        Op::Pad(op) => RowConcat::pad(machine, &input_infos(graph, layer), output, op),
        _ => None,
    };
    if let Some(row_concat) = row_concat {
        return Ok(Some(Node::Rows(Box::new(row_concat))));
    }
    let copies = match &layer.op {
        Op::Reshape(_) => return Ok(Some(Node::View)),
        Op::Cast(_) if input.data_type() == output.data_type() => return Ok(Some(Node::View)),
        Op::Split(op) => {
            return Ok(Some(Node::PerOutput(Copies::split(machine, graph, layer, op.axis))));
        }
        Op::Concat(op) => Copies::concat(machine, graph, layer, op.axis),
        Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_) if output.element_count() == 0 => {
            Copies::nothing()
        }
        Op::Transpose(op)
            if op.axes.iter().filter(|&&axis| input.shape()[axis] > 1).is_sorted() =>
        {
            return Ok(Some(Node::View));
        }
        Op::Transpose(op) => Copies::transpose(machine, infos, &op.axes),
        Op::Slice(op) => Copies::slice(machine, infos, op),
        Op::Broadcast(_) => Copies::broadcast(machine, infos),
        Op::Pad(op) if input.element_count() > 0 => {
            Copies::pad(machine, &input_infos(graph, layer), output, op)?
        }
        _ => return Ok(None),
    };
    Ok(Some(Node::Unfused(Box::new(copies))))
}
