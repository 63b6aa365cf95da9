//! Generates data for an input whose values do not matter.

use anyhow::{Context, Result};
use tenon::{Dimension, Limits, Port, Tensor};

use crate::numbers;

/// Beyond this many elements a tensor stays zero, which costs no memory until it is written. A
/// small model may declare a huge input.
const MAX_NOISE: usize = 1 << 24;

/// The same noise every time, or zeros for plain integers, which may be indices.
pub fn fill(port: &Port, shape: Option<&[usize]>, limits: &Limits) -> Result<Tensor> {
    let info = match shape {
        Some(shape) => port.info(shape),
        None => port.info(&assumed_shape(port)?),
    };
    info.validate()?;
    limits.check_tensor(&info, &port.name)?;
    let mut tensor = Tensor::zeros(info)?;
    let mut random = fastrand::Rng::with_seed(1);
    if port.data_type.is_float() {
        numbers::store(&mut tensor, (0..MAX_NOISE).map(|_| random.f64()));
    } else if port.quantization.is_some() {
        let size = tensor.bytes().len().min(MAX_NOISE * port.data_type.alignment());
        random.fill(&mut tensor.bytes_mut()[..size]);
    }
    Ok(tensor)
}

fn assumed_shape(port: &Port) -> Result<Vec<usize>> {
    let dimensions =
        port.dimensions.as_ref().context("the model gives no shape; add --shape or --input")?;
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => *size,
        Dimension::Variable { default, .. } => default.unwrap_or(1),
    };
    let shape: Vec<_> = dimensions.iter().map(size).collect();
    // A batch of one needs no remark.
    let is_open = |axis: &Dimension| matches!(axis, Dimension::Variable { default: None, .. });
    if dimensions.iter().skip(1).any(is_open) {
        tracing::warn!("input `{}` ({port}) is taken as {shape:?}; --shape sets it", port.name);
    }
    Ok(shape)
}
