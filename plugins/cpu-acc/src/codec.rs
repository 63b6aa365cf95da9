//! The element types that CpuAcc computes on, and their conversion to and from floats.

use tenon_plugin::graph::layers::Bounds;
use tenon_plugin::graph::{DataType, TensorInfo};
use tenon_plugin::{Error, Result};

use crate::kernels::{Kernels, Quant8, Quantizer};
use crate::memory::{elements, elements_mut};

/// How a tensor's real values are stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Codec {
    Float,
    Bytes(Quant8),
}

impl Codec {
    pub fn of(info: &TensorInfo) -> Result<Self> {
        match (info.data_type(), info.uniform_quantization()) {
            (DataType::Float32, _) => Ok(Self::Float),
            // The scale must be a normal float, and 255 times the scale must be finite.
            (DataType::Int8 | DataType::Uint8, Some((scale, _)))
                if !(1e-36..1e30).contains(&scale) =>
            {
                Err(Error::unsupported("its scales must lie between 1e-36 and 1e30"))
            }
            (kind @ (DataType::Int8 | DataType::Uint8), Some((scale, zero_point))) => {
                Ok(Self::Bytes(Quant8 { signed: kind == DataType::Int8, scale, zero_point }))
            }
            (kind, _) => Err(Error::unsupported(format!(
                "it computes in float32, or 8 bits with one scale, not in this {kind}"
            ))),
        }
    }

    /// The bytes of an element.
    pub fn size(self) -> usize {
        if self == Self::Float { 4 } else { 1 }
    }

    pub fn bytes(self) -> Option<Quant8> {
        match self {
            Self::Float => None,
            Self::Bytes(bytes) => Some(bytes),
        }
    }

    /// The same real values as `int8` if `flip` is 0x80, or as `uint8` if it is 0.
    pub fn with_flip(self, flip: u8) -> Self {
        let Self::Bytes(bytes) = self else { return self };
        let zero_point = bytes.unsigned_zero() - i32::from(flip);
        Self::Bytes(Quant8 { signed: flip != 0, zero_point, ..bytes })
    }

    /// The buffer that [`decode`](Self::decode) or [`Sink::write`] needs for `count` values.
    pub fn scratch_size(self, count: usize) -> usize {
        if self == Self::Float { 0 } else { 4 * count }
    }

    /// The real values of `data`.
    pub fn decode<'a>(
        self,
        kernels: &dyn Kernels,
        data: &'a [u8],
        buffer: &'a mut [u8],
    ) -> &'a [f32] {
        let Self::Bytes(bytes) = self else { return elements(data) };
        let values = elements_mut(&mut buffer[..4 * data.len()]);
        kernels.dequantize(bytes, data, values);
        values
    }
}

impl Quant8 {
    /// The stored values that `bounds` allow.
    pub fn clamped_range(self, bounds: Bounds) -> [i32; 2] {
        let [least, greatest] = self.range().map(|limit| limit as f32);
        let stored = |limit: f32| (limit / self.scale).round() + self.zero_point as f32;
        [bounds.min, bounds.max].map(|limit| stored(limit).clamp(least, greatest) as i32)
    }
}

/// How a step's float results are clamped and stored.
#[derive(Debug, Clone, Copy)]
pub struct Sink {
    pub codec: Codec,
    /// What the float kernel must clamp to. Unbounded for 8 bits, where the quantizer clamps.
    pub bounds: Bounds,
    pub quantizer: Option<Quantizer>,
}

impl Sink {
    pub fn new(codec: Codec, bounds: Bounds) -> Self {
        let quantizer =
            |bytes| Quantizer { bytes, range: bytes.clamped_range(bounds), to_even: false };
        let quantizer = codec.bytes().map(quantizer);
        Self { codec, bounds: if quantizer.is_some() { Bounds::NONE } else { bounds }, quantizer }
    }

    /// Rounds ties to even, rather than away from zero.
    pub fn ties_to_even(self, to_even: bool) -> Self {
        Self {
            quantizer: self.quantizer.map(|quantizer| Quantizer { to_even, ..quantizer }),
            ..self
        }
    }

    /// Stores `values` in `output`.
    pub fn encode(&self, kernels: &dyn Kernels, values: &[f32], output: &mut [u8]) {
        match self.quantizer {
            Some(quantizer) => kernels.quantize(quantizer, values, output),
            None => elements_mut(output).copy_from_slice(values),
        }
    }

    /// Has `compute` write floats: straight into `output`, or into `buffer` to be quantized.
    pub fn write(
        &self,
        kernels: &dyn Kernels,
        output: &mut [u8],
        buffer: &mut [u8],
        compute: impl FnOnce(&mut [f32]),
    ) {
        let Some(quantizer) = self.quantizer else { return compute(elements_mut(output)) };
        let values = elements_mut(&mut buffer[..4 * output.len()]);
        compute(values);
        kernels.quantize(quantizer, values, output);
    }
}
