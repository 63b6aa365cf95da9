//! The forms of real values that are narrower than float32.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use tenon_plugin::graph::{DataType, TensorInfo};
use tenon_plugin::{Error, Result};

use crate::kernels::{Kernels, Quant8, Quant16, Quantizer};
use crate::memory::{elements, elements_mut};

/// With scales in this range, the product of any two values is a normal float.
pub const SCALES: std::ops::Range<f32> = 1e-15..1e10;

#[derive(Debug, Clone, Copy)]
pub enum Storage {
    Bytes(Quant8),
    Int16(Quant16),
    Float16,
    BFloat16,
}

impl Storage {
    /// `None` for a tensor that is neither quantized nor a 16-bit float.
    pub fn of(info: &TensorInfo) -> Result<Option<Self>> {
        let usable = info.uniform_quantization().filter(|(scale, _)| SCALES.contains(scale));
        Ok(Some(match (info.data_type(), usable) {
            (DataType::Float16, _) => Self::Float16,
            (DataType::BFloat16, _) => Self::BFloat16,
            _ if info.quantization().is_none() => return Ok(None),
            (DataType::Int16, Some((scale, zero_point))) => {
                Self::Int16(Quant16 { scale, zero_point })
            }
            (kind @ (DataType::Int8 | DataType::Uint8), Some((scale, zero_point))) => {
                Self::Bytes(Quant8 { signed: kind == DataType::Int8, scale, zero_point })
            }
            _ => {
                return Err(Error::unsupported(
                    "it needs int8, uint8 or int16, with one scale between 1e-15 and 1e10",
                ));
            }
        }))
    }

    /// The bytes of an element.
    pub fn size(self) -> usize {
        if matches!(self, Self::Bytes(_)) { 1 } else { 2 }
    }

    pub fn decode(self, kernels: &dyn Kernels, stored: &[u8], floats: &mut [f32]) {
        match self {
            Self::Bytes(bytes) => kernels.dequantize(bytes, stored, floats),
            Self::Int16(format) => kernels.dequantize16(format, elements(stored), floats),
            Self::Float16 => kernels.widen_floats(false, elements(stored), floats),
            Self::BFloat16 => kernels.widen_floats(true, elements(stored), floats),
        }
    }

    /// `to_even` says where ties between quantized values go.
    pub fn encode(self, kernels: &dyn Kernels, to_even: bool, floats: &[f32], stored: &mut [u8]) {
        match self {
            Self::Bytes(bytes) => {
                kernels.quantize(
                    Quantizer { bytes, range: bytes.range(), to_even },
                    floats,
                    stored,
                );
            }
            Self::Int16(format) => {
                kernels.quantize16(format, to_even, floats, elements_mut(stored))
            }
            Self::Float16 => elements_mut::<f16>(stored).convert_from_f32_slice(floats),
            Self::BFloat16 => elements_mut::<bf16>(stored).convert_from_f32_slice(floats),
        }
    }
}
