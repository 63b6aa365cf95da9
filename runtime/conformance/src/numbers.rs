//! A tensor's elements as `f64`, whatever their type.

use bytemuck::Pod;
use tenon::graph::{Granularity, bf16, f16, read_integer};
use tenon::{DataType, Tensor, TensorInfo, TensorView};

/// The elements as they are stored. Integers beyond 2^53 are rounded.
pub fn elements<'a>(tensor: &TensorView<'a>) -> Box<dyn Iterator<Item = f64> + 'a> {
    fn each<'a, T: Pod>(
        bytes: &'a [u8],
        convert: impl Fn(T) -> f64 + 'a,
    ) -> Box<dyn Iterator<Item = f64> + 'a> {
        let elements = bytes.chunks_exact(size_of::<T>());
        Box::new(elements.map(move |element| convert(bytemuck::pod_read_unaligned(element))))
    }
    let bytes = tensor.bytes();
    let count = tensor.info().element_count();
    match tensor.info().data_type() {
        DataType::Float32 => each::<f32>(bytes, f64::from),
        DataType::Float16 => each::<f16>(bytes, f64::from),
        DataType::BFloat16 => each::<bf16>(bytes, f64::from),
        DataType::Float64 => each::<f64>(bytes, f64::from),
        packed if packed.bits() < 8 => {
            Box::new((0..count).map(move |index| read_integer(packed, bytes, index) as f64))
        }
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

/// All the [`elements`].
pub fn stored(tensor: &TensorView<'_>) -> Vec<f64> {
    elements(tensor).collect()
}

/// How far apart two values are. It is infinite if only one is NaN or that infinity.
pub fn distance(expected: f64, found: f64) -> f64 {
    match (expected.is_nan(), found.is_nan()) {
        (true, true) => 0.0,
        (false, false) if expected == found => 0.0,
        (false, false) => (expected - found).abs(),
        _ => f64::INFINITY,
    }
}

/// The greatest finite magnitude.
pub fn peak(values: &[f64]) -> f64 {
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

/// Writes `values` to the start of a tensor of zeros. Integers are rounded to the nearest, and
/// saturate.
pub fn store(tensor: &mut Tensor, values: impl Iterator<Item = f64>) {
    match tensor.info().data_type() {
        DataType::Float32 => write(tensor, values.map(|value| value as f32)),
        DataType::Float16 => write(tensor, values.map(f16::from_f64)),
        DataType::BFloat16 => write(tensor, values.map(bf16::from_f64)),
        DataType::Float64 => write(tensor, values),
        other => {
            let (least, most) = other.integer_range().map_or((0, 1), |range| range.into_inner());
            store_integers(tensor, values.map(|value| (value.round() as i128).clamp(least, most)));
        }
    }
}

fn store_integers(tensor: &mut Tensor, values: impl Iterator<Item = i128>) {
    match tensor.info().data_type().bits() {
        width @ ..8 => {
            let (count, bytes) = (tensor.info().element_count(), tensor.bytes_mut());
            for (bit, value) in (0..count * width).step_by(width).zip(values) {
                bytes[bit / 8] |= (value as u8 % (1 << width)) << (bit % 8);
            }
        }
        8 => write(tensor, values.map(|value| value as u8)),
        16 => write(tensor, values.map(|value| value as u16)),
        32 => write(tensor, values.map(|value| value as u32)),
        _ => write(tensor, values.map(|value| value as u64)),
    }
}

fn write<T: Pod>(tensor: &mut Tensor, values: impl Iterator<Item = T>) {
    let places = bytemuck::cast_slice_mut::<u8, T>(tensor.bytes_mut());
    places.iter_mut().zip(values).for_each(|(place, value)| *place = value);
}

fn zeros(info: &TensorInfo) -> Tensor {
    Tensor::zeros(info.clone()).expect("a case's tensors are valid, and small")
}

pub(crate) fn from_stored(info: &TensorInfo, values: &[f64]) -> Tensor {
    let mut tensor = zeros(info);
    store(&mut tensor, values.iter().copied());
    tensor
}

/// A tensor of integers or booleans, each of which is in its type's range.
pub(crate) fn from_integers(info: &TensorInfo, values: impl Iterator<Item = i128>) -> Tensor {
    let mut tensor = zeros(info);
    store_integers(&mut tensor, values);
    tensor
}

pub(crate) fn from_bytes(info: &TensorInfo, bytes: &[u8]) -> Tensor {
    let mut tensor = zeros(info);
    tensor.bytes_mut().copy_from_slice(bytes);
    tensor
}

/// The scale and zero point of each element of a tensor that is not quantized in blocks.
pub fn scales(info: &TensorInfo) -> Option<impl Fn(usize) -> (f64, f64) + use<>> {
    let quantization = info.quantization()?.clone();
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
