//! Fits an array to an input, where that leaves no doubt about what it means.

use anyhow::{Context, Result, bail, ensure};
use tenon::{DataType, Limits, Port, Tensor, TensorInfo};

use crate::files::Array;
use crate::numbers::{self, LARGEST_EXACT};

/// Reads `array` for the port, converts it to the port's type, and adds the batch axis if it lacks
/// one.
pub fn read(
    array: &Array,
    port: &Port,
    shape: Option<&[usize]>,
    limits: &Limits,
) -> Result<Tensor> {
    let admit = |found: &TensorInfo| {
        target(found, port, shape)?;
        Ok(limits.check_tensor(found, &port.name)?)
    };
    fit(array.read(admit)?, port, shape)
}

/// What an array like `found` is to become.
fn target(found: &TensorInfo, port: &Port, shape: Option<&[usize]>) -> Result<TensorInfo> {
    let fits = |candidate: &&[usize]| match shape {
        Some(shape) => shape == *candidate,
        None => port.accepts_shape(candidate),
    };
    let batched = [&[1], found.shape()].concat();
    let fitting = [found.shape(), &batched].into_iter().find(fits);
    Ok(port.info(fitting.with_context(|| mismatch(found, port, shape))?))
}

fn mismatch(found: &TensorInfo, port: &Port, shape: Option<&[usize]>) -> String {
    match shape {
        Some(shape) => format!("expected {}{shape:?}, but got {found}", port.data_type),
        None => format!("expected {port}, but got {found}"),
    }
}

/// Like [`read`], for an array that has been read.
pub fn fit(array: Tensor, port: &Port, shape: Option<&[usize]>) -> Result<Tensor> {
    let found = array.info();
    let (info, mismatch) = (target(found, port, shape)?, || mismatch(found, port, shape));
    let (from, to) = (found.data_type(), info.data_type());
    // NumPy's default integers may be converted. Narrower types are deliberate: uint8 given for an
    // int8 or float input is probably an image that has not been scaled.
    let is_whole_number = matches!(from, DataType::Int32 | DataType::Int64);
    let is_unpacked = to.bits() < 8
        && from == if to.is_signed_integer() { DataType::Int8 } else { DataType::Uint8 };
    if from == to {
        Ok(array.with_info(info)?)
    } else if from.is_float() && (to.is_float() || info.quantization().is_some()) {
        convert_reals(&array, port, info)
    } else if to.is_integer() && (is_whole_number || is_unpacked) {
        convert_integers(&array, info).with_context(mismatch)
    } else {
        bail!(mismatch())
    }
}

fn convert_reals(array: &Tensor, port: &Port, info: TensorInfo) -> Result<Tensor> {
    let given = || numbers::elements(&array.view());
    let tensor = numbers::from_real(info, given())?;
    let pairs = || given().zip(numbers::real(&tensor.view()));
    if let Some((value, _)) = pairs().find(|(given, kept)| given.is_finite() && kept.is_infinite())
    {
        bail!("{value:e} is too large for {}", port.data_type);
    }
    if let Some((scale, _)) = tensor.info().uniform_quantization() {
        ensure!(!given().any(f64::is_nan), "NaN cannot be quantized");
        let clipped = pairs().filter(|(given, kept)| (given - kept).abs() > scale.into()).count();
        let (name, info) = (&port.name, tensor.info());
        ensure!(
            clipped <= info.element_count() / 2,
            "most of its values lie beyond what {info} stands for; floats are taken as real \
             values, so save stored values as {}",
            info.data_type()
        );
        if clipped > 0 {
            tracing::warn!("{clipped} values for input `{name}` are clipped to fit {info}");
        }
    }
    Ok(tensor)
}

/// A tensor that stores these whole numbers, if its type can.
pub fn convert_integers(array: &Tensor, info: TensorInfo) -> Result<Tensor> {
    let range = info.data_type().integer_range();
    let fits = |value: i128| {
        (-LARGEST_EXACT..=LARGEST_EXACT).contains(&value)
            && range.as_ref().is_some_and(|range| range.contains(&value))
    };
    if let Some(value) = numbers::elements(&array.view()).find(|&value| !fits(value as i128)) {
        bail!("{value} cannot be converted to {}", info.data_type());
    }
    numbers::from_stored(info, numbers::elements(&array.view()))
}
