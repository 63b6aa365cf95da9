//! Keeps quantized tensors quantized.
//!
//! ONNX's QDQ format writes a quantized layer as a float layer between `Dequantize` and `Quantize`.
//! These rules give the integer layer that a TFLite file would hold. To *relabel* a tensor is to
//! change its scales and zero points, its *label*, but not its stored integers.

mod bias;
mod clipping;
mod layers;
mod stored;
mod tables;
mod weights;

pub(super) use clipping::is_plain_rounding;
pub(super) use layers::fuse_quantize;
pub(super) use stored::{cancel_relabelling, stored};
pub(super) use tables::gather_first;
pub(super) use weights::keep_weights_quantized;
