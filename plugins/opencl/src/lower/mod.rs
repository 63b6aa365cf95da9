//! Turns layers into launches of kernels, or says why it cannot. It needs no device.

mod attention;
mod axes;
mod elementwise;
mod indexing;
mod integers;
mod launch;
mod lines;
mod matrix;
mod movement;
mod spatial;
mod tail;
mod tensors;
mod weighted;

pub use launch::{Argument, Launch, Operand, Storage};
pub use movement::copy_whole;
use tenon_plugin::graph::layers::Bounds;
use tenon_plugin::graph::{DataType, Graph, Layer, Op, TensorId, TensorInfo};
use tenon_plugin::{Error, Result};
pub use tensors::Tensors;

use crate::kernels::Format;

/// Kernels count in `int`. With sizes below this, a sum of two cannot overflow.
const LARGEST: usize = (1 << 30) - 1;

/// A layer that is being lowered.
#[derive(Clone, Copy)]
struct Site<'a> {
    tensors: &'a Tensors<'a>,
    layer: &'a Layer,
    /// The layer's index, by which a fault names it.
    index: usize,
}

/// The launches of each layer of a subgraph, with that layer's index, in an order in which they can
/// run. A layer has none if its outputs are views, or if another's kernel computes it.
pub fn lower_all(tensors: &Tensors<'_>) -> Result<Vec<(usize, Vec<Launch>)>> {
    let layers = tensors.graph.layers();
    let (mut is_fused, mut lowered) = (vec![false; layers.len()], Vec::new());
    for (index, layer) in layers.iter().enumerate() {
        if is_fused[index] {
            continue;
        }
        let site = Site { tensors, layer, index };
        let mut launches = site.lower()?;
        let fused = match &layer.op {
            Op::Attention(_) => Vec::from_iter(attention::transposer(site)),
            _ => tail::attach(site, &mut launches, &is_fused),
        };
        fused.iter().for_each(|&layer| is_fused[layer] = true);
        // The operands of the last fused layer may not be ready before its turn.
        lowered.push((fused.last().copied().unwrap_or(index), (index, launches)));
    }
    lowered.sort_by_key(|&(turn, _)| turn);
    Ok(lowered.into_iter().map(|(_, launches)| launches).collect())
}

/// Fails if the layer cannot be lowered.
pub fn check(tensors: &Tensors<'_>, layer: &Layer) -> Result<()> {
    Site { tensors, layer, index: 0 }.lower().map(drop)
}

/// Fails if a layer has a tensor that no kernel can index. [`Tensors`] counts on that.
pub fn check_sizes(graph: &Graph, layer: &Layer) -> Result<()> {
    layer.inputs.iter().chain(&layer.outputs).try_for_each(|&id| {
        require(graph.info(id).element_count() > 0, "a tensor is empty")?;
        require_small(graph.info(id).element_count())
    })
}

impl<'a> Site<'a> {
    fn lower(self) -> Result<Vec<Launch>> {
        self.check_types()?;
        let single = match &self.layer.op {
            Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Split(_) | Op::Broadcast(_) => {
                return movement::rearrange(self);
            }
            Op::Cast(_) if self.info(0).data_type() == self.output_info().data_type() => {
                return movement::rearrange(self);
            }
            Op::Concat(op) => return movement::concat(op, self),
            Op::FullyConnected(op) => return matrix::fully_connected(op, self),
            Op::MatMul(op) => return matrix::mat_mul(op, self),
            Op::Attention(op) => return attention::attention(op, self),
            Op::Rotary(op) => return attention::rotary(op, self),
            Op::UpdateSlice(op) => return indexing::update_slice(op, self),
            Op::Reduce(op) => return lines::reduce(op, self),
            Op::IntegerMatMul(_) => matrix::integer_mat_mul(self),
            Op::Conv2d(op) => spatial::conv2d(op, self),
            Op::TransposeConv2d(op) => spatial::transpose_conv2d(op, self),
            Op::DepthwiseConv2d(op) => spatial::depthwise_conv2d(op, self),
            Op::Pool2d(op) => spatial::pool2d(op, self),
            Op::Resize(op) => spatial::resize(op, self),
            Op::Pad(op) => movement::pad(op, self),
            Op::Softmax(op) => lines::softmax(op, self),
            Op::LayerNorm(op) => Ok(lines::layer_norm(op, self)),
            Op::ArgReduce(op) => Ok(lines::arg_reduce(op, self)),
            Op::CumSum(op) => lines::cum_sum(op, self),
            Op::Gather(op) => indexing::gather(op, self),
            Op::GatherElements(op) => indexing::gather_elements(op, self),
            Op::GatherNd(op) => indexing::gather_nd(op, self),
            _ => match elementwise::Step::of(self.tensors.graph, self.layer) {
                Some(step) => elementwise::map(&step?, self),
                None => integers::evaluate(self),
            },
        };
        Ok(vec![single?])
    }

    /// Weights and biases have more forms than other tensors, and are checked where they are read.
    fn check_types(self) -> Result<()> {
        let (graph, Layer { op, inputs, outputs, .. }) = (self.tensors.graph, self.layer);
        let plain_inputs = match op {
            Op::Conv2d(_)
            | Op::DepthwiseConv2d(_)
            | Op::TransposeConv2d(_)
            | Op::FullyConnected(_) => &inputs[..1],
            Op::Gather(op)
                if op.dequantizes(self.info(0)) && self.output_info().data_type().is_float() =>
            {
                &inputs[1..]
            }
            _ => inputs,
        };
        plain_inputs.iter().chain(outputs).try_for_each(|&id| check_type(graph.info(id)))
    }

    fn info(self, input: usize) -> &'a TensorInfo {
        self.tensors.graph.info(self.layer.inputs[input])
    }

    fn output_info(self) -> &'a TensorInfo {
        self.tensors.graph.info(self.layer.outputs[0])
    }

    fn input(self, index: usize) -> Operand {
        self.tensors.operand(self.layer.inputs[index])
    }

    fn optional(self, index: usize) -> Operand {
        self.layer.inputs.get(index).map_or(Operand::ABSENT, |&id| self.tensors.operand(id))
    }

    fn output(self) -> Operand {
        self.tensors.operand(self.layer.outputs[0])
    }

    fn steps(self, id: TensorId) -> &'a [isize] {
        &self.tensors.view(id).steps
    }

    fn input_steps(self, index: usize) -> &'a [isize] {
        self.steps(self.layer.inputs[index])
    }

    fn input_shape(self, index: usize) -> &'a [usize] {
        self.info(index).shape()
    }

    fn output_shape(self) -> &'a [usize] {
        self.output_info().shape()
    }

    fn is_constant(self, index: usize) -> bool {
        self.tensors.graph.operand(self.layer.inputs[index]).constant.is_some()
    }

    fn is_quantized(self) -> bool {
        self.info(0).quantization().is_some()
    }

    /// The first input's scale over the output's.
    fn ratio(self) -> Result<f32> {
        let ratio = scale(self.info(0)) / scale(self.output_info());
        require(ratio.is_normal(), "its scales are too far apart for float32").map(|()| ratio)
    }

    /// Adds the arguments that `FAULT` declares.
    fn reporting(self, launch: Launch, can_fail: bool) -> Launch {
        let storage = if can_fail { Storage::Fault } else { Storage::Nothing };
        launch.on([Operand::new(storage, Format::Int32)]).with(self.index)
    }
}

fn format_of(data_type: DataType) -> Option<Format> {
    Some(match data_type {
        DataType::Float32 => Format::Float32,
        DataType::Float16 => Format::Float16,
        DataType::Int8 => Format::Int8,
        DataType::Uint8 | DataType::Bool => Format::Uint8,
        DataType::Int16 => Format::Int16,
        DataType::Uint16 => Format::Uint16,
        DataType::Int32 => Format::Int32,
        DataType::Uint32 => Format::Uint32,
        DataType::Int64 => Format::Int64,
        _ => return None,
    })
}

fn check_type(info: &TensorInfo) -> Result<()> {
    let data_type = info.data_type();
    if format_of(data_type).is_none() {
        return Err(Error::unsupported(format!("it has no kernels for {data_type}")));
    }
    let has_one_scale =
        info.uniform_quantization().is_some_and(|(scale, _)| scale >= f32::MIN_POSITIVE);
    require(
        info.quantization().is_none() || (has_one_scale && data_type.bits() == 8),
        "apart from weights, its quantized tensors have 8 bits and one positive scale",
    )
}

/// Whether kernels compute with a tensor's elements as floats.
fn is_real(info: &TensorInfo) -> bool {
    info.data_type().is_float() || info.quantization().is_some()
}

fn require_real(info: &TensorInfo) -> Result<()> {
    require(is_real(info), "it has this layer only for floats and quantized tensors")
}

/// 1 if the tensor is not quantized.
fn scale(info: &TensorInfo) -> f32 {
    info.uniform_quantization().map_or(1.0, |(scale, _)| scale)
}

/// An activation's limits as kernels see `output`. In steps, they also keep to its type's range.
fn limits(bounds: Bounds, output: &TensorInfo) -> Bounds {
    let Some((scale, zero_point)) = output.uniform_quantization() else { return bounds };
    let least = if output.data_type().is_signed_integer() { -128 } else { 0 } - zero_point;
    let in_steps = |limit: f32| (limit / scale).round().clamp(least as f32, (least + 255) as f32);
    Bounds { min: in_steps(bounds.min), max: in_steps(bounds.max) }
}

/// The format that an inner loop can be compiled for: that of these operands, if they are floats
/// of one format.
fn common_format(operands: &[Operand]) -> Option<Format> {
    let format = operands[0].format;
    (format.is_float() && operands.iter().all(|it| it.format == format)).then_some(format)
}

fn require(condition: bool, otherwise: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::unsupported(otherwise)) }
}

fn require_small(size: usize) -> Result<()> {
    require(size <= LARGEST, "its kernels count in 32 bits, and the layer is too large for that")
}

/// For a sum of products of two 8-bit steps.
fn require_short_sum(terms: usize) -> Result<()> {
    require(terms <= i32::MAX as usize / (255 * 255), "its sums could overflow 32 bits")
}
