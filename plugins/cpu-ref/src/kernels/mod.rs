//! A kernel for each kind of layer.

mod attention;
mod binary;
mod conversion;
mod convolution;
mod detection;
mod fourier;
mod gru;
mod indexing;
mod logistic16;
mod lstm;
mod matrix;
mod movement;
mod normalization;
mod pooling;
mod ranking;
mod reduction;
mod regions;
mod rescale;
mod resize;
mod unary;
mod windows;

use tenon_plugin::graph::Op;

use crate::kernel::{Kernel, Signature};
use crate::number::is_real;

/// Calls a kernel's generic constructor with the type of number that the first input needs.
macro_rules! by_number {
    ($module:ident::$function:ident($op:expr, $layer:expr)) => {
        if is_real($layer.inputs[0]) {
            $module::$function::<f64>($op, $layer)
        } else {
            $module::$function::<i128>($op, $layer)
        }
    };
}

/// The kernel of a valid layer, unless only a plugin knows what it computes.
pub(crate) fn prepare(op: &Op, layer: Signature) -> Option<Kernel> {
    Some(match op {
        Op::Custom(_) => return None,
        _ if layer.outputs.iter().all(|output| output.element_count() == 0) => Kernel::new(|_| ()),
        Op::Conv2d(op) => convolution::conv2d(op, layer),
        Op::DepthwiseConv2d(op) => convolution::depthwise(op, layer),
        Op::TransposeConv2d(op) => convolution::transposed(op, layer),
        Op::Conv3d(op) => convolution::conv3d(op, layer),
        Op::IntegerConv2d(op) => convolution::integer(op, layer),
        Op::Pool2d(op) => pooling::pool2d(op, layer),
        Op::Pool3d(op) => pooling::pool3d(op, layer),
        Op::Resize(op) => resize::resize(op, layer),
        Op::FullyConnected(op) => matrix::fully_connected(op, layer),
        Op::MatMul(op) => by_number!(matrix::mat_mul(op, layer)),
        Op::IntegerMatMul(_) => matrix::integer_mat_mul(layer),
        Op::Unary(op) => unary::unary(op, layer)?,
        Op::Clamp(op) => unary::clamp(op, layer),
        Op::Binary(op) => binary::binary(op, layer)?,
        Op::Compare(op) => by_number!(binary::compare(op, layer))?,
        Op::Select(_) => movement::select(layer),
        Op::Cast(_) => conversion::cast(layer),
        Op::Quantize(op) => conversion::quantize(op, layer),
        Op::Dequantize(_) => conversion::dequantize(layer),
        Op::DynamicQuantize(_) => conversion::dynamic_quantize(layer),
        Op::Reduce(op) => by_number!(reduction::reduce(op, layer))?,
        Op::CumSum(op) => by_number!(reduction::cum_sum(op, layer)),
        Op::ArgReduce(op) => by_number!(ranking::arg_reduce(op, layer)),
        Op::TopK(op) => by_number!(ranking::top_k(op, layer)),
        Op::Softmax(op) => normalization::softmax(op, layer),
        Op::BatchNorm(op) => normalization::batch_norm(op, layer),
        Op::LayerNorm(op) => normalization::layer_norm(op, layer),
        Op::LocalResponseNorm(op) => normalization::local_response_norm(op, layer),
        Op::Reshape(_) => movement::reshape(),
        Op::Transpose(op) => movement::transpose(op, layer),
        Op::Concat(op) => movement::concat(op, layer),
        Op::Split(op) => movement::split(op, layer),
        Op::Slice(op) => movement::slice(op, layer),
        Op::Pad(op) => movement::pad(op, layer),
        Op::Broadcast(_) => movement::broadcast(layer),
        Op::Gather(op) => indexing::gather(op, layer),
        Op::GatherElements(op) => indexing::gather_elements(op, layer),
        Op::GatherNd(op) => indexing::gather_nd(op, layer),
        Op::ScatterElements(op) => by_number!(indexing::scatter_elements(op, layer))?,
        Op::ScatterNd(op) => by_number!(indexing::scatter_nd(op, layer))?,
        Op::NonZero(_) => indexing::non_zero(layer),
        Op::DetectionPostProcess(op) => detection::post_process(op, layer),
        Op::NonMaxSuppression(op) => detection::non_max_suppression(op, layer),
        Op::Lstm(op) => lstm::lstm(op, layer)?,
        Op::Attention(op) => attention::attention(op, layer)?,
        Op::Rotary(op) => attention::rotary(op, layer),
        Op::UpdateSlice(op) => indexing::update_slice(op, layer),
        Op::Gru(op) => gru::gru(op, layer)?,
        Op::Fft(op) => fourier::fft(op, layer),
        Op::RoiAlign(op) => regions::roi_align(op, layer),
        _ => return None,
    })
}
