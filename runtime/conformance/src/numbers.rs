//! A tensor's elements as `f64`, whatever their type.

use tenon::graph::{Granularity, bf16, f16};
use tenon::{DataType, Tensor, TensorInfo, TensorView};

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

/// A tensor that stores `values`. Integers are rounded to the nearest, and saturate.
pub(crate) fn from_stored(info: &TensorInfo, values: &[f64]) -> Tensor {
    fn each<T: bytemuck::Pod>(info: &TensorInfo, values: &[f64], convert: fn(f64) -> T) -> Tensor {
        let elements = Vec::from_iter(values.iter().copied().map(convert));
        from_bytes(info, bytemuck::cast_slice(&elements))
    }
    match info.data_type() {
        DataType::Float32 => each(info, values, |value| value as f32),
        DataType::Float16 => each(info, values, f16::from_f64),
        DataType::BFloat16 => each(info, values, bf16::from_f64),
        DataType::Float64 => each(info, values, |value| value),
        other => {
            let (least, most) = other.integer_range().map_or((0, 1), |range| range.into_inner());
            let saturate = |value: &f64| (value.round() as i128).clamp(least, most);
            from_integers(info, values.iter().map(saturate))
        }
    }
}

/// A tensor of integers or booleans, each of which is in its type's range.
pub(crate) fn from_integers(info: &TensorInfo, values: impl Iterator<Item = i128>) -> Tensor {
    let mut bytes = Vec::with_capacity(info.byte_size());
    match info.data_type().bits() {
        4 => {
            bytes.resize(info.byte_size(), 0);
            values.enumerate().for_each(|(at, n)| bytes[at / 2] |= (n as u8 & 0xf) << (at % 2 * 4));
        }
        8 => bytes.extend(values.map(|value| value as u8)),
        16 => bytes.extend(values.flat_map(|value| (value as u16).to_ne_bytes())),
        32 => bytes.extend(values.flat_map(|value| (value as u32).to_ne_bytes())),
        _ => bytes.extend(values.flat_map(|value| (value as u64).to_ne_bytes())),
    }
    from_bytes(info, &bytes)
}

pub(crate) fn from_bytes(info: &TensorInfo, bytes: &[u8]) -> Tensor {
    Tensor::from_bytes(info.clone(), bytes).expect("a case's tensors are valid, and small")
}

/// The scale and zero point of each element of a tensor that is not quantized in blocks.
pub(crate) fn scales(info: &TensorInfo) -> Option<impl Fn(usize) -> (f64, f64)> {
    let quantization = info.quantization()?;
    let (inner, size) = match quantization.granularity() {
        Granularity::Tensor => (1, 1),
        Granularity::Axis(axis) => (info.shape()[axis + 1..].iter().product(), info.shape()[axis]),
        _ => return None,
    };
    Some(move |index: usize| {
        let group = index / inner % size;
        (quantization.scales()[group].into(), quantization.zero_points()[group].into())
    })
}
