//! Fits bare numbers to an input, which gives them their shape and type.

use anyhow::{Context, Result, bail, ensure};
use tenon::{DataType, Dimension, Port, Tensor};

use super::array;
use crate::report::text::counted;

/// For a quantized input the numbers are the stored integers, unless they `are_real`.
pub fn fit(values: &[f64], port: &Port, shape: Option<&[usize]>, are_real: bool) -> Result<Tensor> {
    let shape = shape.map_or_else(|| shape_for(values.len(), port), |shape| Ok(shape.into()))?;
    let info = port.info(&shape);
    info.validate()?;
    ensure!(
        info.element_count() == values.len(),
        "it holds {}, but {}{shape:?} takes {}",
        counted(values.len(), "number"),
        port.data_type,
        info.element_count()
    );
    let is_quantized = port.quantization.is_some();
    if port.data_type.is_float() || (is_quantized && are_real) {
        return array::fit(Tensor::from_slice(&shape, values)?, port, None);
    }
    if let Some(value) = values.iter().find(|value| value.fract() != 0.0) {
        let advice = if is_quantized { "; add --quantize if these are real values" } else { "" };
        bail!("{value} is not a whole number, as {} needs{advice}", port.data_type);
    }
    if port.data_type == DataType::Bool {
        ensure!(values.iter().all(|value| [0.0, 1.0].contains(value)), "a bool is 0 or 1");
        return crate::numbers::from_stored(info, values);
    }
    array::convert_integers(values, info)
}

/// The one shape that has `count` elements, taking a batch of one if more axes are open.
fn shape_for(count: usize, port: &Port) -> Result<Vec<usize>> {
    let unclear = || format!("text does not give the shape of {port}; add --shape");
    let axes = port.dimensions.as_ref().with_context(unclear)?;
    let size = |axis: &Dimension| if let Dimension::Fixed(size) = axis { *size } else { 1 };
    let mut shape: Vec<_> = axes.iter().map(size).collect();
    let is_open = |&axis: &usize| !matches!(axes[axis], Dimension::Fixed(_));
    match Vec::from_iter((0..axes.len()).filter(is_open))[..] {
        [] => {}
        [axis] | [0, axis] => {
            let others = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
            shape[axis] = count.checked_div(others).unwrap_or(0).max(1);
        }
        _ => bail!(unclear()),
    }
    Ok(shape)
}
