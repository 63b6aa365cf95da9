//! Products of plain integers by constant weights, as convolutions with a run-time zero point.

use tenon_plugin::graph::layers::IntegerConv2d;
use tenon_plugin::graph::{DataType, Granularity, Graph, Layer, Quantization, TensorInfo};
use tenon_plugin::{Error, Result};

use super::Conv;
use crate::codec::Codec;
use crate::kernels::Quant8;
use crate::weights::{View, Weights};

/// An `IntegerMatMul` by one constant matrix, as a fully connected layer.
pub fn integer_matmul(graph: &Graph, layer: &Layer) -> Result<Conv> {
    let [a, b, a_zero] = [0, 1, 2].map(|place| graph.info(layer.inputs[place]));
    let [depth, filters] = [2, 1].map(|back| b.shape()[b.rank() - back]);
    if b.element_count() != depth * filters || a_zero.element_count() != 1 {
        return Err(Error::unsupported(
            "it needs one matrix of weights, and one zero point for the rest",
        ));
    }
    gemm(graph, layer, [a.element_count() / depth, depth, filters], View::Columns)
}

pub fn integer_conv(graph: &Graph, layer: &Layer, op: &IntegerConv2d) -> Result<Conv> {
    let [input, weights, output] =
        [layer.inputs[0], layer.inputs[1], layer.outputs[0]].map(|id| graph.info(id).shape());
    let sizes = [1, weights[1..].iter().product(), weights[0]];
    let conv = Conv {
        batch: input[0],
        input_size: [input[1], input[2]],
        output_size: [output[1], output[2]],
        channels: input[3],
        groups: op.groups,
        windows: op.windows([weights[1], weights[2]]),
        ..gemm(graph, layer, sizes, View::Rows)?
    };
    conv.checked()
}

/// The layer's inputs are its operands, and then their zero points.
fn gemm(
    graph: &Graph,
    layer: &Layer,
    [rows, depth, filters]: [usize; 3],
    view: View,
) -> Result<Conv> {
    let [a, b, b_zero] = [0, 1, 3].map(|place| graph.operand(layer.inputs[place]));
    let (Some(data), Some(zeros)) = (&b.constant, &b_zero.constant) else {
        return Err(Error::unsupported("its weights and their zero point must be constant"));
    };
    let info = TensorInfo::new(b.info.data_type(), [filters, depth]);
    let mut weights = Weights { info, data: data.clone(), view };
    let quantization = match zeros.bytes()? {
        // Quantizers write a list even where it repeats one value.
        all @ &[zero, ..] if all[1..] == all[..all.len() - 1] => {
            Quantization::per_tensor(1.0, weights.value(zero))
        }
        zeros => {
            let zeros = zeros.iter().map(|&zero| weights.value(zero)).collect();
            Quantization::new(Granularity::Axis(0), vec![1.0; filters], zeros)
        }
    };
    weights.info = weights.info.with_quantization(quantization);
    let input = Quant8 { signed: a.info.data_type() == DataType::Int8, scale: 1.0, zero_point: 0 };
    Conv::bare_gemm(rows, Codec::Bytes(input), weights)
}
