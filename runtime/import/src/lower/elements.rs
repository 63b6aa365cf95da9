//! Converts tensors of any data type to and from `i64` and `f64`. Quantization is ignored.

use tenon_graph::{DataType, Element, Tensor, TensorInfo, bf16, f16, read_integer};

use crate::Result;
use crate::budget::try_collect;
use crate::error::{bail, ensure};

fn read<T: Element, U>(tensor: &Tensor, convert: impl Fn(T) -> U) -> Result<Vec<U>> {
    try_collect(tensor.as_slice::<T>()?.iter().copied().map(convert))
}

fn write<T: Copy, U: Element>(
    info: TensorInfo,
    values: &[T],
    convert: fn(T) -> U,
) -> Result<Tensor> {
    ensure!(values.len() == info.element_count(), "{} values do not fill {info}", values.len());
    let mut tensor = Tensor::zeros(info)?;
    for (element, &value) in tensor.as_mut_slice()?.iter_mut().zip(values) {
        *element = convert(value);
    }
    Ok(tensor)
}

/// The elements as whole numbers. Floats round towards zero, and what is too large saturates.
pub(crate) fn to_i64s(tensor: &Tensor) -> Result<Vec<i64>> {
    let count = tensor.info().element_count();
    match tensor.info().data_type() {
        packed if packed.bits() < 8 => {
            try_collect((0..count).map(|index| read_integer(packed, tensor.bytes(), index)))
        }
        DataType::Bool | DataType::Uint8 => read::<u8, _>(tensor, i64::from),
        DataType::Int8 => read::<i8, _>(tensor, i64::from),
        DataType::Int16 => read::<i16, _>(tensor, i64::from),
        DataType::Uint16 => read::<u16, _>(tensor, i64::from),
        DataType::Int32 => read::<i32, _>(tensor, i64::from),
        DataType::Uint32 => read::<u32, _>(tensor, i64::from),
        DataType::Int64 => read::<i64, _>(tensor, i64::from),
        DataType::Uint64 => read(tensor, |value: u64| value.try_into().unwrap_or(i64::MAX)),
        float if float.is_float() => try_collect(to_f64s(tensor)?.iter().map(|&v| v as i64)),
        other => bail!("cannot read numbers of type {other}"),
    }
}

/// The elements as real numbers.
pub(crate) fn to_f64s(tensor: &Tensor) -> Result<Vec<f64>> {
    match tensor.info().data_type() {
        DataType::Float16 => read(tensor, f16::to_f64),
        DataType::BFloat16 => read(tensor, bf16::to_f64),
        DataType::Float32 => read::<f32, _>(tensor, f64::from),
        DataType::Float64 => read::<f64, _>(tensor, f64::from),
        other if other.is_float() => bail!("cannot read numbers of type {other}"),
        _ => try_collect(to_i64s(tensor)?.iter().map(|&value| value as f64)),
    }
}

/// The elements as `f32`, for use as scales.
pub(crate) fn to_f32s(tensor: &Tensor) -> Result<Vec<f32>> {
    try_collect(to_f64s(tensor)?.iter().map(|&value| value as f32))
}

/// A tensor of these whole numbers. Narrower integers wrap.
pub(crate) fn from_i64s(info: TensorInfo, values: &[i64]) -> Result<Tensor> {
    match info.data_type() {
        DataType::Bool => write(info, values, |value| u8::from(value != 0)),
        DataType::Int8 => write(info, values, |value| value as i8),
        DataType::Uint8 => write(info, values, |value| value as u8),
        DataType::Int16 => write(info, values, |value| value as i16),
        DataType::Uint16 => write(info, values, |value| value as u16),
        DataType::Int32 => write(info, values, |value| value as i32),
        DataType::Uint32 => write(info, values, |value| value as u32),
        DataType::Int64 => write(info, values, |value| value),
        DataType::Uint64 => write(info, values, |value| value as u64),
        _ => from_f64s(info, &try_collect(values.iter().map(|&value| value as f64))?),
    }
}

/// A tensor of these real numbers. Integers round towards zero and saturate.
pub(crate) fn from_f64s(info: TensorInfo, values: &[f64]) -> Result<Tensor> {
    match info.data_type() {
        DataType::Float16 => write(info, values, f16::from_f64),
        DataType::BFloat16 => write(info, values, bf16::from_f64),
        DataType::Float32 => write(info, values, |value| value as f32),
        DataType::Float64 => write(info, values, |value| value),
        DataType::Bool => write(info, values, |value| u8::from(value != 0.0)),
        DataType::Int8 => write(info, values, |value| value as i8),
        DataType::Uint8 => write(info, values, |value| value as u8),
        DataType::Int16 => write(info, values, |value| value as i16),
        DataType::Uint16 => write(info, values, |value| value as u16),
        DataType::Int32 => write(info, values, |value| value as i32),
        DataType::Uint32 => write(info, values, |value| value as u32),
        DataType::Int64 => write(info, values, |value| value as i64),
        DataType::Uint64 => write(info, values, |value| value as u64),
        other => bail!("cannot write numbers of type {other}"),
    }
}
