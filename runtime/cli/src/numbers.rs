//! A tensor's elements as plain numbers, whatever their type.

use anyhow::{Result, bail};
use tenon::graph::{Element, bf16, f16};
use tenon::{DataType, Tensor, TensorInfo, TensorView};

/// The elements as they are stored. Integers beyond 2^53 are rounded.
pub fn stored(tensor: &TensorView) -> Result<Vec<f64>> {
    fn each<T: Element>(tensor: &TensorView, convert: impl Fn(T) -> f64) -> Result<Vec<f64>> {
        Ok(tensor.as_slice::<T>()?.iter().copied().map(convert).collect())
    }
    let nibbles = || {
        let both = tensor.bytes().iter().flat_map(|byte| [byte << 4, byte & 0xf0]);
        both.take(tensor.info().element_count())
    };
    match tensor.info().data_type() {
        DataType::Float32 => each::<f32>(tensor, f64::from),
        DataType::Float16 => each::<f16>(tensor, f64::from),
        DataType::BFloat16 => each::<bf16>(tensor, f64::from),
        DataType::Float64 => each::<f64>(tensor, f64::from),
        DataType::Int4 => Ok(nibbles().map(|high| (high.cast_signed() >> 4).into()).collect()),
        DataType::Uint4 => Ok(nibbles().map(|high| (high >> 4).into()).collect()),
        DataType::Int8 => each::<i8>(tensor, f64::from),
        DataType::Uint8 | DataType::Bool => each::<u8>(tensor, f64::from),
        DataType::Int16 => each::<i16>(tensor, f64::from),
        DataType::Uint16 => each::<u16>(tensor, f64::from),
        DataType::Int32 => each::<i32>(tensor, f64::from),
        DataType::Uint32 => each::<u32>(tensor, f64::from),
        DataType::Int64 => each::<i64>(tensor, |value| value as f64),
        DataType::Uint64 => each::<u64>(tensor, |value| value as f64),
        other => bail!("the command cannot read {other} elements"),
    }
}

/// What the elements stand for, where one scale and zero point tell; otherwise as they are stored.
pub fn real(tensor: &TensorView) -> Result<Vec<f64>> {
    Ok(dequantize(stored(tensor)?, tensor.info()))
}

/// What stored values stand for in a tensor like `info`, as in [`real`].
pub fn dequantize(mut values: Vec<f64>, info: &TensorInfo) -> Vec<f64> {
    if let Some((scale, zero_point)) = info.uniform_quantization() {
        for value in &mut values {
            *value = f64::from(scale) * (*value - f64::from(zero_point));
        }
    }
    values
}

/// A quantized tensor as `float32`, and any other as it is.
pub fn dequantized(tensor: Tensor) -> Result<Tensor> {
    let info = tensor.info();
    match (info.quantization(), info.uniform_quantization()) {
        (None, _) => Ok(tensor),
        (_, None) => bail!("{info} has several scales, so the command cannot dequantize it"),
        _ => from_stored(TensorInfo::new(DataType::Float32, info.shape()), &real(&tensor.view())?),
    }
}

/// A tensor that stores `values`. Integers are rounded to the nearest, and saturate.
pub fn from_stored(info: TensorInfo, values: &[f64]) -> Result<Tensor> {
    fn each<T: Element>(
        info: TensorInfo,
        values: &[f64],
        convert: impl Fn(f64) -> T,
    ) -> Result<Tensor> {
        let elements: Vec<T> = values.iter().copied().map(convert).collect();
        Ok(Tensor::from_bytes(info, bytemuck::cast_slice(&elements))?)
    }
    let nibbles = |low: f64, high: f64| -> Vec<u8> {
        let nibble = |value: &f64| (value.round().clamp(low, high) as i8).cast_unsigned() & 0xf;
        let byte = |pair: &[f64]| nibble(&pair[0]) | (pair.get(1).map_or(0, nibble) << 4);
        values.chunks(2).map(byte).collect()
    };
    match info.data_type() {
        DataType::Float32 => each(info, values, |value| value as f32),
        DataType::Float16 => each(info, values, f16::from_f64),
        DataType::BFloat16 => each(info, values, bf16::from_f64),
        DataType::Float64 => each(info, values, |value| value),
        DataType::Bool => each(info, values, |value| u8::from(value != 0.0)),
        DataType::Int4 => Ok(Tensor::from_bytes(info, &nibbles(-8.0, 7.0))?),
        DataType::Uint4 => Ok(Tensor::from_bytes(info, &nibbles(0.0, 15.0))?),
        DataType::Int8 => each(info, values, |value| value.round() as i8),
        DataType::Uint8 => each(info, values, |value| value.round() as u8),
        DataType::Int16 => each(info, values, |value| value.round() as i16),
        DataType::Uint16 => each(info, values, |value| value.round() as u16),
        DataType::Int32 => each(info, values, |value| value.round() as i32),
        DataType::Uint32 => each(info, values, |value| value.round() as u32),
        DataType::Int64 => each(info, values, |value| value.round() as i64),
        DataType::Uint64 => each(info, values, |value| value.round() as u64),
        other => bail!("the command cannot make {other} elements"),
    }
}

/// A tensor that stands for `values`, which are quantized if `info` is.
pub fn from_real(info: TensorInfo, mut values: Vec<f64>) -> Result<Tensor> {
    if info.quantization().is_some() {
        let Some((scale, zero_point)) = info.uniform_quantization() else {
            bail!("{info} has several scales; give the stored integers, as an array");
        };
        for value in &mut values {
            *value = (*value / f64::from(scale)).round() + f64::from(zero_point);
        }
    }
    from_stored(info, &values)
}

#[cfg(test)]
mod tests {
    use tenon::graph::Quantization;

    use super::*;

    #[test]
    fn packs_signed_nibbles_low_first_and_saturates() {
        let tensor =
            from_stored(TensorInfo::new(DataType::Int4, [3]), &[-1.0, 2.0, -20.0]).unwrap();
        assert_eq!(tensor.bytes(), [0x2f, 0x08]);
        assert_eq!(stored(&tensor.view()).unwrap(), [-1.0, 2.0, -8.0]);
    }

    #[test]
    fn quantizes_and_dequantizes() {
        let quantization = Quantization::per_tensor(0.5, -10);
        let info = TensorInfo::new(DataType::Int8, [3]).with_quantization(quantization);
        let tensor = from_real(info, vec![0.0, 1.3, 1000.0]).unwrap();
        assert_eq!(tensor.as_slice::<i8>().unwrap(), [-10, -7, 127]);
        assert_eq!(real(&tensor.view()).unwrap(), [0.0, 1.5, 68.5]);
    }
}
