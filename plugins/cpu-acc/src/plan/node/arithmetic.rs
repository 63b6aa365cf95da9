//! Layers that SIMD kernels compute, in float32 or in 8 bits.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{
    self, Bounds, Pool2d, PoolFunction, ReduceFunction, Rounding, UnaryFunction,
};
use tenon_plugin::graph::{DataType, Graph, Layer, Op, TensorInfo};

use super::{Node, convolution, input_infos, no_kernel};
use crate::codec::{Codec, Sink};
use crate::gemm::{Conv, integer_conv, integer_matmul};
use crate::kernels::Function;
use crate::machine::Machine;
use crate::steps::arg_reduce::ArgReduce;
use crate::steps::attention::attention;
use crate::steps::broadcast::Broadcast;
use crate::steps::cum_sum::CumSum;
use crate::steps::dynamic_quantize::DynamicQuantize;
use crate::steps::elementwise::{Elementwise, function_of};
use crate::steps::fourier::Fft;
use crate::steps::integer_matmul::IntegerMatMul;
use crate::steps::integer_reduce::IntegerReduce;
use crate::steps::local_response::LocalResponse;
use crate::steps::matmul::Shapes;
use crate::steps::normalize::{LayerNorm, Softmax};
use crate::steps::pool::Pool;
use crate::steps::post_ops::PostOps;
use crate::steps::recurrent::{UnpackedGru, UnpackedLstm};
use crate::steps::reduce::Reduce;
use crate::steps::regions::RoiAlign;
use crate::steps::resize::Resize;
use crate::steps::rotary::Rotary;
use crate::steps::rows::{Chunked, Rows};
use crate::steps::select::Select;
use crate::steps::{Step, dynamic_range, transposed};
use crate::weight_cache::WeightCache;

pub fn describe(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Node> {
    let (input, output) = (graph.info(layer.inputs[0]), graph.info(layer.outputs[0]));
    let unary = |function, bounds, to_even| {
        let sink = Sink::new(Codec::of(output)?, bounds).ties_to_even(to_even);
        let layer = Elementwise::unary(&*machine.kernels, function, Codec::of(input)?, sink);
        Ok(Node::Elementwise(layer))
    };
    let rows = |rows: Box<dyn Rows>| Ok(Node::Rows(rows));
    let unfused = |step: Box<dyn Step>| Ok(Node::Unfused(step));
    let weighted = |conv, precision, count| match dynamic_range::pays(machine, &conv, precision) {
        true => Ok(Node::DynamicRange(conv, count)),
        false => Ok(Node::Convolution(conv)),
    };
    match &layer.op {
        Op::Conv3d(op) => convolution::conv3d(machine, graph, layer, op),
        _ if convolution::has_variable_weights(graph, layer) => {
            convolution::variable_weights(graph, layer)
        }
        Op::Conv2d(op) => {
            let conv =
                Conv::spatial(graph, layer, |size| op.windows(size), op.groups, op.activation)?;
            weighted(conv, op.input_precision, input.shape()[0])
        }
        Op::IntegerConv2d(op) => integer_conv(graph, layer, op).map(Node::Convolution),
        Op::DepthwiseConv2d(op) => {
            Conv::spatial(graph, layer, |size| op.windows(size), input.shape()[3], op.activation)
                .map(convolution::depthwise)
        }
        Op::FullyConnected(op) => {
            let conv = Conv::fully_connected(graph, layer, op)?;
            let rows = conv.input_size[0];
            weighted(conv, op.input_precision, rows)
        }
        Op::TransposeConv2d(op) => transposed::describe(graph, layer, op).map(Node::Transposed),
        Op::MatMul(op) => Shapes::new(graph, layer, op).map(Node::MatMul),
        Op::Attention(op) => unfused(attention(machine, &input_infos(graph, layer), op)?),
        Op::Rotary(op) => rows(Box::new(Rotary::new(&input_infos(graph, layer), op)?)),
        Op::IntegerMatMul(_) => match integer_matmul(graph, layer) {
            Ok(conv) => Ok(Node::Convolution(conv)),
            Err(_) => unfused(Box::new(IntegerMatMul::new(machine, &input_infos(graph, layer))?)),
        },
        Op::DynamicQuantize(_) => {
            unfused(Box::new(DynamicQuantize::new(machine, input.element_count())))
        }
        // This cast can work in place, and so can be a post-op.
        Op::Cast(_)
            if (input.data_type(), output.data_type()) == (DataType::Int32, DataType::Float32) =>
        {
            Ok(Node::Elementwise(Elementwise::Floats(Function::FromInteger)))
        }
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
        Op::Pool2d(op) => rows(Box::new(Pool::of_images(graph, layer, op)?)),
        Op::Pool3d(op) => rows(Box::new(Pool::new(graph, layer, op)?)),
        Op::CumSum(op) => rows(Box::new(CumSum::new(input, op)?)),
        Op::ArgReduce(op) => rows(Box::new(ArgReduce::new(graph, layer, op)?)),
        Op::Reduce(op) if !input.data_type().is_float() && input.quantization().is_none() => {
            rows(Box::new(IntegerReduce::new(input, op)?))
        }
        Op::Reduce(op) => rows(Box::new(Reduce::new(graph, layer, op)?)),
        Op::Resize(_) if input == output => Ok(Node::View),
        Op::Resize(op) => rows(Box::new(Resize::new(graph, layer, op)?)),
        Op::Softmax(op) => rows(Box::new(Softmax::new(graph, layer, op)?)),
        Op::LayerNorm(op) => rows(Box::new(LayerNorm::new(graph, layer, op)?)),
        Op::LocalResponseNorm(op) => rows(Box::new(LocalResponse::new(input, op)?)),
        Op::Lstm(op) => {
            let layer = UnpackedLstm::new(graph, layer, op)?;
            let inputs = layer.input_count();
            Ok(Node::Packing {
                inputs,
                pack: Box::new(|machine, cache| layer.pack(machine, cache)),
            })
        }
        Op::Gru(op) => {
            let layer = UnpackedGru::new(graph, layer, op)?;
            let inputs = layer.input_count();
            Ok(Node::Packing {
                inputs,
                pack: Box::new(|machine, cache| layer.pack(machine, cache)),
            })
        }
        Op::Fft(op) => {
            let (_, input, op) = (Codec::of(input)?, input.clone(), op.clone());
            let pack = move |machine: &Machine, _: &WeightCache| -> Result<Box<dyn Step>> {
                let rows = Box::new(Fft::new(&input, &op));
                Ok(Box::new(Chunked::new(machine, rows, PostOps::default())))
            };
            Ok(Node::Packing { inputs: 1, pack: Box::new(pack) })
        }
        Op::RoiAlign(op) => {
            unfused(Box::new(RoiAlign::new(machine, &input_infos(graph, layer), op)?))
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
