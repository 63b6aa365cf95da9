//! Generates data for an input whose values do not matter.

use anyhow::{Context, Result};
use tenon::{Dimension, Model, Port, Tensor};

use crate::numbers;

/// Beyond this many elements a tensor stays zero, which costs no memory until it is written. A
/// small model may declare a huge input.
const MAX_NOISE: usize = 1 << 24;

/// The same noise every time, or zeros for plain integers, which may be indices. `tokens` are those
/// of a decoder that keeps its cache, whose masks then show every token.
pub fn fill(
    model: &Model,
    input: usize,
    shape: Option<&[usize]>,
    tokens: Option<&Tensor>,
) -> Result<Tensor> {
    let (port, decoder) = (&model.inputs()[input], model.cache_ports().zip(tokens));
    let is_mask = decoder.is_some_and(|(cache, _)| cache.masks.contains(&input));
    let implied = |axis: usize, dimensions: &[Dimension]| {
        let (cache, sizes) = decoder.map(|(cache, tokens)| (cache, tokens.info().shape()))?;
        if is_mask && axis + 1 == dimensions.len() {
            return sizes.iter().take(2).next_back().copied();
        }
        let theirs = model.inputs()[cache.tokens].dimensions.as_deref()?;
        let is_alike = |&other: &usize| theirs.get(other) == Some(&dimensions[axis]);
        sizes.get([axis].into_iter().chain(0..theirs.len()).find(is_alike)?).copied()
    };
    let info = match shape {
        Some(shape) => port.info(shape),
        None => port.info(&assumed_shape(port, implied)?),
    };
    info.validate()?;
    model.limits().check_tensor(&info, &port.name)?;
    let mut tensor = Tensor::zeros(info)?;
    let mut random = fastrand::Rng::with_seed(1);
    if is_mask && !port.data_type.is_float() {
        numbers::store(&mut tensor, std::iter::repeat(1.0));
    } else if port.data_type.is_float() {
        numbers::store(&mut tensor, (0..MAX_NOISE).map(|_| random.f64()));
    } else if port.quantization.is_some() {
        let size = tensor.bytes().len().min(MAX_NOISE * port.data_type.alignment());
        random.fill(&mut tensor.bytes_mut()[..size]);
    }
    Ok(tensor)
}

/// `implied` gives the size of an open axis, if that follows from another input.
fn assumed_shape(
    port: &Port,
    implied: impl Fn(usize, &[Dimension]) -> Option<usize>,
) -> Result<Vec<usize>> {
    let dimensions =
        port.dimensions.as_ref().context("the model gives no shape; add --shape or --input")?;
    let size = |(axis, dimension): (usize, &Dimension)| match dimension {
        Dimension::Fixed(size) => Some(*size),
        Dimension::Variable { default, .. } => implied(axis, dimensions).or(*default),
    };
    let sizes = Vec::from_iter(dimensions.iter().enumerate().map(size));
    let shape = Vec::from_iter(sizes.iter().map(|size| size.unwrap_or(1)));
    // A batch of one needs no remark.
    if sizes.iter().skip(1).any(Option::is_none) {
        tracing::warn!("input `{}` ({port}) is taken as {shape:?}; --shape sets it", port.name);
    }
    Ok(shape)
}
