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
//! is at most 2^48. A window's size, stride, dilation and pads are at most 2^30. A slice's starts
//! and steps, and counts such as `max_per_class`, are at most 1 or the size that they refer to.

mod attention;
mod bounds;
mod conversion;
mod convolution;
mod custom;
mod detection;
mod elementwise;
mod indexing;
mod matrix;
mod movement;
#[cfg(feature = "next-level")]
mod next_level;
mod normalization;
mod op;
mod pooling;
mod recurrent;
mod reduction;
mod resize;
mod rule;
#[cfg(test)]
mod tests;
mod unroll;
mod widen;
mod window;

pub use attention::*;
pub use bounds::*;
pub use conversion::*;
pub use convolution::*;
pub use custom::*;
pub use detection::*;
pub use elementwise::*;
pub use indexing::*;
pub use matrix::*;
pub use movement::*;
#[cfg(feature = "next-level")]
pub use next_level::*;
pub use normalization::*;
pub use op::Op;
pub use pooling::*;
pub use recurrent::*;
pub use reduction::*;
pub use resize::*;
pub use window::Window;
