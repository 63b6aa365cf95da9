//! Every kind of layer has a descriptor, which holds its attributes, and a shape rule.
//!
//! Unless a layer says otherwise:
//!
//! - its operands have one data type, and are either all quantized or none is;
//! - on quantized tensors it computes with the real numbers that they stand for, and its output
//!   may have any per-tensor quantization;
//! - if it only moves data, its output has its input's quantization;
//! - an optional input comes last and is left out.
//!
//! No attribute is NaN. A tensor has at most 64 axes, and the product of its sizes other than zero
//! is at most 2^48. A window's size, stride, dilation and pads are at most 2^30.
//!
//! The host clamps attributes whose exact value makes no difference. A slice's start is at most the
//! size of its axis, and so is the magnitude of its step, unless the step is 1. `max_per_class` is
//! at most the number of boxes.
//!
//! In a quantized layer, each limit of `activation` or `bounds` is divided by the output's scale in
//! float32, rounded with ties away from zero, and added to the zero point. The stored result is
//! clamped to those limits and to the range of its type.
//!
//! If a backend refuses one of these layers, the host offers it the layer's decomposition:
//!
//! - `BatchNorm` and `LayerNorm` become `Binary`, `Unary`, `Reduce` and `Reshape` layers;
//! - `Attention` becomes `MatMul`, `Softmax`, `Binary` and `Reshape` layers, and also `Compare`,
//!   `Select` and `Unary` layers if the backend declares `hidden_keys`. Before that, one that is
//!   `counted`, has a `window` or `zeroes_nan_weights` becomes one of level 1 between such layers;
//! - `Rotary` becomes `Binary` and data-moving layers;
//! - `UpdateSlice` loses `in_place`, and then becomes `ScatterNd` with computed indices;
//! - a float `Lstm` of up to 256 steps is unrolled into `FullyConnected`, `LayerNorm`, elementwise
//!   and data-moving layers, and so are a `Gru` and an `Lstm` of level 2, of up to 16,384 steps;
//! - `Fft` becomes a `FullyConnected` layer, if its matrix has at most 2^26 elements;
//! - `RoiAlign` becomes `Gather`, `Reduce` and elementwise layers. With a `sampling_ratio` of 0 the
//!   mean also takes `MatMul` and `Select` layers, and the maximum does not decompose;
//! - `DynamicQuantize` becomes `Reduce`, `Cast`, `Reshape` and elementwise layers;
//! - `IntegerMatMul` becomes `Cast`, `Binary` and `MatMul` layers on `Int32`;
//! - `IntegerConv2d` becomes `IntegerMatMul` and data-moving layers;
//! - `FullyConnected` and `Conv2d` lose what level 2 added to them: `input_precision` is dropped,
//!   and their weights are transposed, cast or dequantized. Weights of 2 bits are widened to 4;
//! - a `Gather` of quantized rows becomes `Gather` layers on the bytes and on the scales, and then
//!   `Cast`, `Binary` and data-moving layers on the rows that were picked.
//!
//! A layer on 16-bit floats decomposes into float32 layers between `Cast` layers. A layer on
//! `Float64` does not decompose.

mod attention;
mod bounds;
mod conversion;
mod convolution;
mod custom;
mod detection;
mod elementwise;
mod fourier;
mod indexing;
mod integer_convolution;
mod matrix;
mod movement;
mod normalization;
mod op;
mod pooling;
mod quantized_rows;
mod recurrent;
mod reduction;
mod regions;
mod resize;
mod rotary;
mod rule;
#[cfg(test)]
mod tests;
mod unroll;
mod update_slice;
mod weights;
mod widen;
mod window;

pub use attention::*;
pub use bounds::*;
pub use conversion::*;
pub use convolution::*;
pub use custom::*;
pub use detection::*;
pub use elementwise::*;
pub use fourier::*;
pub use indexing::*;
pub use integer_convolution::*;
pub use matrix::*;
pub use movement::*;
pub use normalization::*;
pub use op::Op;
pub use pooling::*;
pub use recurrent::*;
pub use reduction::*;
pub use regions::*;
pub use resize::*;
pub use rotary::*;
pub use update_slice::*;
pub use weights::InputPrecision;
pub use window::Window;
