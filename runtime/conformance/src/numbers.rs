//! A tensor's elements as `f64`, whatever their type.

use tenon::graph::{bf16, f16};
use tenon::{DataType, TensorView};

/// The elements as they are stored. Integers beyond 2^53 are rounded.
pub(crate) fn stored(tensor: &TensorView<'_>) -> Vec<f64> {
    fn each<T: bytemuck::Pod>(bytes: &[u8], convert: impl Fn(T) -> f64) -> Vec<f64> {
        let elements = bytes.chunks_exact(size_of::<T>());
        elements.map(|element| convert(bytemuck::pod_read_unaligned(element))).collect()
    }
    let bytes = tensor.bytes();
    let nibbles = || {
        let both = bytes.iter().flat_map(|byte| [byte << 4, byte & 0xf0]);
        both.take(tensor.info().element_count())
    };
    match tensor.info().data_type() {
        DataType::Float32 => each::<f32>(bytes, f64::from),
        DataType::Float16 => each::<f16>(bytes, f64::from),
        DataType::BFloat16 => each::<bf16>(bytes, f64::from),
        DataType::Float64 => each::<f64>(bytes, f64::from),
        DataType::Int4 => nibbles().map(|high| (high.cast_signed() >> 4).into()).collect(),
        DataType::Uint4 => nibbles().map(|high| (high >> 4).into()).collect(),
        DataType::Int8 => each::<i8>(bytes, f64::from),
        DataType::Int16 => each::<i16>(bytes, f64::from),
        DataType::Uint16 => each::<u16>(bytes, f64::from),
        DataType::Int32 => each::<i32>(bytes, f64::from),
        DataType::Uint32 => each::<u32>(bytes, f64::from),
        DataType::Int64 => each::<i64>(bytes, |value| value as f64),
        DataType::Uint64 => each::<u64>(bytes, |value| value as f64),
        _ => each::<u8>(bytes, f64::from),
    }
}

/// The greatest finite magnitude.
pub(crate) fn peak(values: &[f64]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |peak, value| value.abs().max(peak))
}

/// The precision and range of a float type.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FloatFormat {
    /// The distance from 1 to the next number.
    pub epsilon: f64,
    pub least_normal: f64,
    pub greatest: f64,
}

impl FloatFormat {
    pub fn of(data_type: DataType) -> Self {
        let [epsilon, least_normal, greatest] = match data_type {
            DataType::Float16 => [f16::EPSILON, f16::MIN_POSITIVE, f16::MAX].map(f64::from),
            DataType::BFloat16 => [bf16::EPSILON, bf16::MIN_POSITIVE, bf16::MAX].map(f64::from),
            DataType::Float64 => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
            _ => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
        };
        Self { epsilon, least_normal, greatest }
    }

    /// What a backend that may have declared float16 arithmetic keeps of such a tensor.
    pub fn computed(data_type: DataType, float16: bool) -> Self {
        let own = Self::of(data_type);
        let half = Self::of(DataType::Float16);
        if float16 { Self { epsilon: own.epsilon.max(half.epsilon), ..half } } else { own }
    }
}
