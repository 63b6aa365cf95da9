//! Fits bare numbers to an input, which gives them their shape and type.

use anyhow::{Context, Result, bail, ensure};
use tenon::{DataType, Dimension, Port, Tensor};

use super::array;
use crate::files::text::{Numbers, is_row_of};

/// For a quantized input the numbers are the stored integers, unless they `are_real`.
pub fn fit(text: &Numbers, port: &Port, shape: Option<&[usize]>, are_real: bool) -> Result<Tensor> {
    let is_confirmed = shape.is_some();
    let shape = shape.map_or_else(|| shape_for(text, port), |shape| Ok(shape.into()))?;
    let (info, values) = (port.info(&shape), &text.values);
    info.validate()?;
    text.ensure_count(info.element_count(), format_args!("{}{shape:?}", port.data_type))?;
    text.ensure_not_transposed(&shape)?;
    if !is_confirmed {
        ensure_table_fits(text, &shape)?;
    }
    let array = Tensor::from_slice(&shape, values)?;
    let is_quantized = port.quantization.is_some();
    if port.data_type.is_float() || (is_quantized && are_real) {
        return array::fit(array, port, None);
    }
    if let Some(value) = values.iter().find(|value| value.fract() != 0.0) {
        let advice = if is_quantized { "; add --quantize if these are real values" } else { "" };
        bail!("{value} is not a whole number, as {} needs{advice}", port.data_type);
    }
    if port.data_type == DataType::Bool {
        ensure!(values.iter().all(|value| [0.0, 1.0].contains(value)), "a bool is 0 or 1");
        return crate::numbers::from_stored(info, values.iter().copied());
    }
    array::convert_integers(&array, info)
}

/// The one shape that holds the numbers, taking a batch of one if more axes are open.
fn shape_for(text: &Numbers, port: &Port) -> Result<Vec<usize>> {
    let unclear = || format!("text does not give the shape of {port}; add --shape");
    let axes = port.dimensions.as_ref().with_context(unclear)?;
    let size = |axis: &Dimension| if let Dimension::Fixed(size) = axis { *size } else { 1 };
    let mut shape: Vec<_> = axes.iter().map(size).collect();
    let is_open = |&axis: &usize| !matches!(axes[axis], Dimension::Fixed(_));
    match Vec::from_iter((0..axes.len()).filter(is_open))[..] {
        [] => {}
        [axis] | [0, axis] => {
            let others = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
            shape[axis] = text.values.len().checked_div(others).unwrap_or(0).max(1);
            if shape[axis] > 1 && shape[axis] * others == text.values.len() {
                ensure_lines_fit(text, &shape)?;
            }
        }
        _ => bail!(unclear()),
    }
    Ok(shape)
}

/// A table with other rows than the tensor's is most likely meant for another tensor.
fn ensure_table_fits(text: &Numbers, shape: &[usize]) -> Result<()> {
    let is_vector = shape.iter().filter(|&&size| size > 1).count() < 2;
    match text.table() {
        Some([rows, columns]) if !is_vector && !is_row_of(shape, columns) => bail!(
            "it is a table of {rows} rows of {columns} numbers, which are no rows of {shape:?}; \
             if they are only wrapped so, confirm the shape with --shape"
        ),
        _ => Ok(()),
    }
}

/// Checks line lengths, which expose decimal commas or an index column as extra numbers.
fn ensure_lines_fit(text: &Numbers, shape: &[usize]) -> Result<()> {
    match text.widths.iter().find(|&&width| !is_row_of(shape, width)) {
        None => Ok(()),
        Some(width) => bail!(
            "a line holds {width} numbers, which is no row of {shape:?}; remove any column of \
             indices and use decimal points, or confirm the shape with --shape"
        ),
    }
}
