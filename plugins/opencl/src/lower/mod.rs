//! Turns a layer into launches of kernels, or says why it cannot. It needs no device.

mod attention;
mod axes;
mod elementwise;
mod launch;
mod lines;
mod matrix;
mod movement;
mod spatial;

pub use launch::{Items, Launch, Operand};
pub use movement::copy_whole;
use tenon_plugin::graph::{DataType, Graph, Layer, Op, TensorId};
use tenon_plugin::{Error, Result};

/// Kernels count in `int`. With sizes below this, a sum of two cannot overflow.
const LARGEST: usize = (1 << 30) - 1;

/// A layer that is being lowered.
#[derive(Clone, Copy)]
struct Site<'a> {
    graph: &'a Graph,
    layer: &'a Layer,
    /// The lanes of the kernels' vectors.
    width: usize,
}

pub fn lower(graph: &Graph, layer: &Layer, width: usize) -> Result<Vec<Launch>> {
    for &id in layer.inputs.iter().chain(&layer.outputs) {
        let info = graph.info(id);
        if info.data_type() != DataType::Float32 {
            return Err(Error::unsupported(format!(
                "it has only float32, not {}",
                info.data_type()
            )));
        }
        require(info.element_count() > 0, "a tensor is empty")?;
        require_small(info.element_count())?;
    }
    let site = Site { graph, layer, width };
    let single = match &layer.op {
        Op::Reshape(_) => return Ok(Vec::new()),
        Op::Concat(op) => return movement::concat(op, site),
        Op::Split(op) => return movement::split(op, site),
        Op::FullyConnected(op) => return matrix::fully_connected(op, site),
        Op::MatMul(op) => return matrix::mat_mul(op, site),
        Op::Attention(op) => return attention::attention(op, site),
        Op::Conv2d(op) => spatial::conv2d(op, site),
        Op::TransposeConv2d(op) => spatial::transpose_conv2d(op, site),
        Op::DepthwiseConv2d(op) => spatial::depthwise_conv2d(op, site),
        Op::Pool2d(op) => spatial::pool2d(op, site),
        Op::Resize(op) => spatial::resize(op, site),
        Op::Unary(op) => elementwise::unary(op, site),
        Op::Clamp(op) => Ok(elementwise::clamp(op, site)),
        Op::Binary(op) => elementwise::binary(op, site),
        Op::Softmax(op) => Ok(lines::softmax(op, site)),
        Op::LayerNorm(op) => Ok(lines::layer_norm(op, site)),
        Op::Reduce(op) => lines::reduce(op, site),
        Op::Transpose(op) => movement::transpose(op, site),
        Op::Slice(op) => movement::slice(op, site),
        Op::Broadcast(_) => movement::broadcast(site),
        Op::Pad(op) => movement::pad(op, site),
        _ => Err(Error::unsupported("it has no kernel for this kind of layer")),
    };
    Ok(vec![single?])
}

impl<'a> Site<'a> {
    fn input(self, index: usize) -> Operand {
        self.layer.inputs[index].into()
    }

    fn output(self) -> Operand {
        self.layer.outputs[0].into()
    }

    /// An optional input, and whether it is there. If not, the first stands in and is not read.
    fn optional(self, index: usize) -> (Operand, bool) {
        let id = self.layer.inputs.get(index);
        (id.map_or(self.input(0), |&id| id.into()), id.is_some())
    }

    fn shape(self, id: TensorId) -> &'a [usize] {
        self.graph.info(id).shape()
    }

    fn input_shape(self, index: usize) -> &'a [usize] {
        self.shape(self.layer.inputs[index])
    }

    fn output_shape(self) -> &'a [usize] {
        self.shape(self.layer.outputs[0])
    }

    fn is_constant(self, index: usize) -> bool {
        self.graph.operand(self.layer.inputs[index]).constant.is_some()
    }
}

fn require(condition: bool, otherwise: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::unsupported(otherwise)) }
}

fn require_small(size: usize) -> Result<()> {
    require(size <= LARGEST, "its kernels count in 32 bits, and the layer is too large for that")
}

/// The work-items for a tensor whose innermost axis is cut into vectors.
fn vector_count(shape: &[usize], width: usize) -> usize {
    let (innermost, outer) = shape.split_last().unwrap_or((&1, &[]));
    outer.iter().product::<usize>() * innermost.div_ceil(width)
}
