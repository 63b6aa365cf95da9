//! Weights that are narrower than a layer's float input, and what a backend may do with that input.

use super::{Cast, Dequantize};
use crate::declare::choice;
use crate::{DataType, GraphBuilder, Result, TensorId, TensorInfo};

choice! {
    /// How coarsely a backend may round a float input before it multiplies it by quantized weights.
    /// It is a permission: a backend may always be more precise, and `CpuRef` never rounds.
    InputPrecision {
        /// The input keeps the precision of its type.
        Full = 1 @ 2,
        /// Each row of a matrix, each image, or each part of either may be quantized to 8 bits by
        /// its own range, widened to hold zero. If it holds NaN or infinity, all results of that
        /// row or image may be NaN.
        Int8 = 2 @ 2,
    }
}

/// Whether a `Float32` input meets weights of 16-bit floats.
pub(super) fn are_short_floats(input: &TensorInfo, weights: &TensorInfo) -> bool {
    input.data_type() == DataType::Float32
        && matches!(weights.data_type(), DataType::Float16 | DataType::BFloat16)
}

/// Whether a float input meets quantized weights.
pub(super) fn are_hybrid(input: &TensorInfo, weights: &TensorInfo) -> bool {
    input.data_type().is_float() && weights.quantization().is_some()
}

/// The real values of `weights`, in the type of the float `input`.
pub(super) fn like_input(
    b: &mut GraphBuilder,
    input: TensorId,
    weights: TensorId,
) -> Result<TensorId> {
    let data_type = b.info(input).data_type();
    match b.info(weights).quantization() {
        Some(_) => b.add_as(Dequantize::new(), &[weights], data_type, None),
        None => b.add_as(Cast::new(), &[weights], data_type, None),
    }
}

/// `weights`, with 2-bit integers widened to 4 bits, which level 1 has.
pub(super) fn at_least_4_bits(b: &mut GraphBuilder, weights: TensorId) -> Result<TensorId> {
    let wider = match b.info(weights).data_type() {
        DataType::Int2 => DataType::Int4,
        DataType::Uint2 => DataType::Uint4,
        _ => return Ok(weights),
    };
    let quantization = b.info(weights).quantization().cloned();
    b.add_as(Cast::new(), &[weights], wider, quantization)
}
