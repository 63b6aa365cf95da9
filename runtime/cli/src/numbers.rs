//! Between a tensor's elements and the real numbers that they stand for.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tenon::{DataType, Tensor, TensorInfo, TensorView};
pub use tenon_conformance::numbers::{distance, elements, peak, scales, store, stored};

/// Beyond this, a 64-bit integer does not survive its way through an `f64`.
pub const LARGEST_EXACT: i128 = (1 << f64::MANTISSA_DIGITS) - 1;

/// Integers beyond [`LARGEST_EXACT`], by their indices among numbers that are kept as `f64`.
pub type LargeIntegers = BTreeMap<usize, i128>;

/// What the elements stand for. Those that are quantized in blocks are given as they are stored.
pub fn real<'a>(tensor: &TensorView<'a>) -> impl Iterator<Item = f64> + use<'a> {
    elements(tensor).enumerate().map(dequantizer(tensor.info()))
}

/// Gives what a stored value stands for at an index of a tensor like `info`, as in [`real`].
pub fn dequantizer(info: &TensorInfo) -> impl Fn((usize, f64)) -> f64 + use<> {
    let scales = scales(info);
    move |(index, value)| {
        let (scale, zero_point) = scales.as_ref().map_or((1.0, 0.0), |scales| scales(index));
        scale * (value - zero_point)
    }
}

/// A quantized tensor as `float32`, and any other as it is.
pub fn dequantized(tensor: Tensor) -> Result<Tensor> {
    let info = tensor.info();
    if info.quantization().is_none() {
        return Ok(tensor);
    }
    ensure!(
        scales(info).is_some(),
        "{info} has scales by block, so the command cannot dequantize it"
    );
    from_stored(TensorInfo::new(DataType::Float32, info.shape()), real(&tensor.view()))
}

/// The elements of a tensor of integers that [`elements`] may round.
pub fn large_integers(tensor: &Tensor) -> Result<LargeIntegers> {
    fn among<T: Copy + Into<i128>>(values: &[T]) -> LargeIntegers {
        let all = values.iter().copied().map(T::into).enumerate();
        all.filter(|(_, value): &(_, i128)| value.abs() > LARGEST_EXACT).collect()
    }
    Ok(match tensor.info().data_type() {
        DataType::Int64 => among(tensor.as_slice::<i64>()?),
        DataType::Uint64 => among(tensor.as_slice::<u64>()?),
        _ => LargeIntegers::new(),
    })
}

/// A tensor that stores `values`. Integers are rounded to the nearest, and saturate.
pub fn from_stored(info: TensorInfo, values: impl IntoIterator<Item = f64>) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(info)?;
    store(&mut tensor, values.into_iter());
    Ok(tensor)
}

/// A tensor that stands for `values`, which are quantized if `info` is.
pub fn from_real(info: TensorInfo, values: impl IntoIterator<Item = f64>) -> Result<Tensor> {
    match (info.quantization(), info.uniform_quantization()) {
        (None, _) => from_stored(info, values),
        (_, None) => bail!("{info} has several scales; give the stored integers, as an array"),
        (_, Some((scale, zero_point))) => {
            let quantize = |value: f64| (value / f64::from(scale)).round() + f64::from(zero_point);
            from_stored(info, values.into_iter().map(quantize))
        }
    }
}

#[cfg(test)]
mod tests {
    use tenon::graph::Quantization;

    use super::*;

    #[test]
    fn packs_signed_nibbles_low_first_and_saturates() {
        let tensor = from_stored(TensorInfo::new(DataType::Int4, [3]), [-1.0, 2.0, -20.0]).unwrap();
        assert_eq!(tensor.bytes(), [0x2f, 0x08]);
        assert_eq!(stored(&tensor.view()), [-1.0, 2.0, -8.0]);
    }

    #[test]
    fn quantizes_and_dequantizes() {
        let quantization = Quantization::per_tensor(0.5, -10);
        let info = TensorInfo::new(DataType::Int8, [3]).with_quantization(quantization);
        let tensor = from_real(info, [0.0, 1.3, 1000.0]).unwrap();
        assert_eq!(tensor.as_slice::<i8>().unwrap(), [-10, -7, 127]);
        assert_eq!(Vec::from_iter(real(&tensor.view())), [0.0, 1.5, 68.5]);
    }
}
