//! The two types that kernels compute in, and their conversions from and to stored elements.
//!
//! `f64` serves every float and every quantized tensor. `i128` holds every plain integer exactly.

use bytemuck::Pod;
use tenon_plugin::graph::layers::Bounds;
use tenon_plugin::graph::{DataType, TensorInfo, bf16, f16, read_integer};

/// Whether a kernel computes with this tensor's elements as `f64`, rather than as `i128`.
pub(crate) fn is_real(info: &TensorInfo) -> bool {
    info.data_type().is_float() || info.quantization().is_some()
}

pub(crate) trait Number: Pod + PartialOrd + Send + Sync {
    const ZERO: Self;
    const ONE: Self;

    fn from_real(value: f64) -> Self;
    fn from_signed(value: i64) -> Self;
    fn from_unsigned(value: u64) -> Self;
    fn to_real(self) -> f64;
    /// A real saturates at the limits. An integer ignores them, and so wraps when it is stored.
    fn to_signed(self, min: i64, max: i64) -> i64;
    fn to_unsigned(self) -> u64;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// The mean of `count` values with this sum.
    fn over(self, count: usize) -> Self;
    /// The values within `bounds` that a tensor of this type can hold: the least and the greatest.
    fn limits(bounds: Bounds, data_type: DataType) -> [Self; 2];

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The lesser, or NaN if either is.
    fn lesser(self, other: Self) -> Self {
        if other < self || other.is_nan() { other } else { self }
    }

    /// The greater, or NaN if either is.
    fn greater(self, other: Self) -> Self {
        if other > self || other.is_nan() { other } else { self }
    }

    fn within(self, [min, max]: [Self; 2]) -> Self {
        self.greater(min).lesser(max)
    }
}

impl Number for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;

    fn from_real(value: f64) -> Self {
        value
    }
    fn from_signed(value: i64) -> Self {
        value as Self
    }
    fn from_unsigned(value: u64) -> Self {
        value as Self
    }
    fn to_real(self) -> f64 {
        self
    }
    fn to_signed(self, min: i64, max: i64) -> i64 {
        (self as i64).clamp(min, max)
    }
    fn to_unsigned(self) -> u64 {
        self as u64
    }
    fn plus(self, other: Self) -> Self {
        self + other
    }
    fn times(self, other: Self) -> Self {
        self * other
    }
    fn over(self, count: usize) -> Self {
        self / count as Self
    }
    fn limits(bounds: Bounds, _: DataType) -> [Self; 2] {
        [bounds.min.into(), bounds.max.into()]
    }
}

impl Number for i128 {
    const ZERO: Self = 0;
    const ONE: Self = 1;

    fn from_real(value: f64) -> Self {
        value as Self
    }
    fn from_signed(value: i64) -> Self {
        value.into()
    }
    fn from_unsigned(value: u64) -> Self {
        value.into()
    }
    fn to_real(self) -> f64 {
        self as f64
    }
    fn to_signed(self, _: i64, _: i64) -> i64 {
        self as i64
    }
    fn to_unsigned(self) -> u64 {
        self as u64
    }
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
    fn over(self, count: usize) -> Self {
        self / count.max(1) as Self
    }
    fn limits(bounds: Bounds, data_type: DataType) -> [Self; 2] {
        let (min, max) = data_type.integer_range().map_or((0, 1), |range| range.into_inner());
        [bounds.min.ceil(), bounds.max.floor()].map(|limit| (limit as Self).clamp(min, max))
    }
}

/// The elements in `bytes`. Only an empty tensor's can be misaligned.
pub(crate) fn elements<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

pub(crate) fn elements_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// Fills `values` with the stored elements from `start` on.
pub(crate) fn load<N: Number>(data_type: DataType, bytes: &[u8], start: usize, values: &mut [N]) {
    fn each<T: Pod, N>(bytes: &[u8], start: usize, values: &mut [N], convert: impl Fn(T) -> N) {
        let stored = &elements(bytes)[start..][..values.len()];
        values.iter_mut().zip(stored).for_each(|(value, &element)| *value = convert(element));
    }
    match data_type {
        DataType::Float32 => each(bytes, start, values, |x: f32| N::from_real(x.into())),
        DataType::Float16 => each(bytes, start, values, |x: f16| N::from_real(x.into())),
        DataType::BFloat16 => each(bytes, start, values, |x: bf16| N::from_real(x.into())),
        DataType::Float64 => each(bytes, start, values, N::from_real),
        DataType::Bool => each(bytes, start, values, |x: u8| N::from_signed((x != 0).into())),
        DataType::Int8 => each(bytes, start, values, |x: i8| N::from_signed(x.into())),
        DataType::Uint8 => each(bytes, start, values, |x: u8| N::from_signed(x.into())),
        DataType::Int16 => each(bytes, start, values, |x: i16| N::from_signed(x.into())),
        DataType::Uint16 => each(bytes, start, values, |x: u16| N::from_signed(x.into())),
        DataType::Int32 => each(bytes, start, values, |x: i32| N::from_signed(x.into())),
        DataType::Uint32 => each(bytes, start, values, |x: u32| N::from_signed(x.into())),
        DataType::Int64 => each(bytes, start, values, N::from_signed),
        DataType::Uint64 => each(bytes, start, values, N::from_unsigned),
        DataType::Int4 | DataType::Uint4 | DataType::Int2 | DataType::Uint2 => {
            for (index, value) in (start..).zip(values) {
                *value = N::from_signed(read_integer(data_type, bytes, index));
            }
        }
        _ => unreachable!("{data_type} is beyond CpuRef's level"),
    }
}

/// Stores `values` from element `start` on. Elements that share bytes must be written in order.
pub(crate) fn store<N: Number>(data_type: DataType, values: &[N], bytes: &mut [u8], start: usize) {
    fn each<T: Pod, N: Copy>(
        values: &[N],
        bytes: &mut [u8],
        start: usize,
        convert: impl Fn(N) -> T,
    ) {
        let stored = &mut elements_mut(bytes)[start..][..values.len()];
        stored.iter_mut().zip(values).for_each(|(element, &value)| *element = convert(value));
    }
    let (min, max) = data_type.integer_range().map_or((0, 0), |range| range.into_inner());
    let narrow = |value: N| value.to_signed(min as i64, max as i64);
    match data_type {
        DataType::Float32 => each(values, bytes, start, |x| x.to_real() as f32),
        DataType::Float16 => each(values, bytes, start, |x| f16::from_f64(x.to_real())),
        DataType::BFloat16 => each(values, bytes, start, |x| bf16::from_f32(x.to_real() as f32)),
        DataType::Float64 => each(values, bytes, start, N::to_real),
        DataType::Bool => each(values, bytes, start, |x| u8::from(x != N::ZERO)),
        DataType::Int8 | DataType::Uint8 => each(values, bytes, start, |x| narrow(x) as u8),
        DataType::Int16 | DataType::Uint16 => each(values, bytes, start, |x| narrow(x) as u16),
        DataType::Int32 | DataType::Uint32 => each(values, bytes, start, |x| narrow(x) as u32),
        DataType::Int64 => each(values, bytes, start, narrow),
        DataType::Uint64 => each(values, bytes, start, N::to_unsigned),
        DataType::Int4 | DataType::Uint4 | DataType::Int2 | DataType::Uint2 => {
            let width = data_type.bits();
            for (index, &value) in (start..).zip(values) {
                let (byte, shift) = (&mut bytes[index * width / 8], index * width % 8);
                let bits = narrow(value) as u8 & ((1 << width) - 1);
                *byte = if shift == 0 { bits } else { *byte | bits << shift };
            }
        }
        _ => unreachable!("{data_type} is beyond CpuRef's level"),
    }
}

/// The sum of the products of two slices of one length.
pub(crate) fn dot<N: Number>(a: &[N], b: &[N]) -> N {
    // Independent partial sums let the compiler vectorize, which one running sum forbids.
    const LANES: usize = 8;
    tenon_plugin::checkpoint_after(a.len());
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [N::ZERO; LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for lane in 0..LANES {
            sums[lane] = sums[lane].plus(a[lane].times(b[lane]));
        }
    }
    let rest = a_rest.iter().zip(b_rest).fold(N::ZERO, |sum, (&a, &b)| sum.plus(a.times(b)));
    if a_blocks.is_empty() { rest } else { sums.into_iter().fold(rest, N::plus) }
}

/// Adds `factor` times `values` to `sums`.
pub(crate) fn add_scaled<N: Number>(sums: &mut [N], factor: N, values: &[N]) {
    tenon_plugin::checkpoint_after(sums.len());
    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = sum.plus(factor.times(value)));
}
