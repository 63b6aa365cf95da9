//! Operators that change data type or quantization, and helpers that give a result its own.

use tenon_graph::layers::{Bounds, Cast, Clamp, Dequantize, Quantize};
use tenon_graph::{DataType, Op, Quantization, TensorId, TensorInfo};

use super::{Operands, Operator, Prepared, Site, builtin, one};
use crate::Result;
use crate::error::ensure;
use crate::tflite::description::{Content, Declared};
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(6, "DEQUANTIZE", 1, |_| one(dequantize)),
    builtin(53, "CAST", 1, |_| one(cast)),
    builtin(80, "FAKE_QUANT", 1, fake_quantize),
    builtin(114, "QUANTIZE", 1, quantize),
    // Sparse constants are dense once they are read.
    builtin(124, "DENSIFY", 1, |_| one(|_, operands| operands.input(0))),
    builtin(159, "BITCAST", 1, bitcast),
];

/// Adds a layer that computes, whose result has the scale of `output` if it is quantized.
pub(crate) fn compute(
    t: &mut Tracer,
    op: impl Into<Op>,
    inputs: &[TensorId],
    output: &Declared,
) -> Result<TensorId> {
    let input = t.info(inputs[0]);
    if input.quantization().is_none() || output.quantization.is_none() {
        return Ok(t.add(op, inputs)?);
    }
    // Old files leave the type of an inner tensor at its default, and mean the input's.
    let data_type = if output.is_quantized() { output.data_type()? } else { input.data_type() };
    Ok(t.add_as(op, inputs, data_type, output.quantization.clone())?)
}

/// Converts an operator's result to the type and quantization that the model declares. An operator
/// that only moves data keeps the stored values, even where the model gives them another scale.
pub(in crate::tflite) fn conform(
    t: &mut Tracer,
    x: TensorId,
    output: &Declared,
) -> Result<TensorId> {
    let (found, Content::Numbers(declared)) = (t.info(x), &output.content) else { return Ok(x) };
    // See `compute` for floats with a scale.
    if declared.is_float() && output.quantization.is_some() && found.quantization().is_some() {
        return Ok(x);
    }
    let is_index = found.data_type() == DataType::Int64 && declared.is_integer();
    ensure!(
        found.data_type() == *declared || is_index,
        "it gives {found}, but `{}` is declared as {declared}",
        output.name
    );
    relabel(t, x, &output.info()?)
}

/// Reinterprets the stored values of `x` with the type and quantization of `like`.
pub(crate) fn relabel(t: &mut Tracer, x: TensorId, like: &TensorInfo) -> Result<TensorId> {
    if t.info(x).has_elements_of(like) {
        return Ok(x);
    }
    Ok(t.add_as(Cast::new(), &[x], like.data_type(), like.quantization().cloned())?)
}

/// Requantizes `x` to the type and quantization of `like`, if both are quantized.
pub(crate) fn requantize(t: &mut Tracer, x: TensorId, like: &TensorInfo) -> Result<TensorId> {
    let found = t.info(x);
    if found.quantization().is_none()
        || like.quantization().is_none()
        || found.has_elements_of(like)
    {
        return relabel_if_same_type(t, x, like);
    }
    Ok(t.add_as(Quantize::new(), &[x], like.data_type(), like.quantization().cloned())?)
}

fn relabel_if_same_type(t: &mut Tracer, x: TensorId, like: &TensorInfo) -> Result<TensorId> {
    if t.data_type(x) == like.data_type() { relabel(t, x, like) } else { Ok(x) }
}

/// A quantized `x` in a wider signed type, with its scale and no zero point, so nothing is lost.
pub(super) fn widen(t: &mut Tracer, x: TensorId, data_type: DataType) -> Result<TensorId> {
    let Some((scale, _)) = t.info(x).uniform_quantization() else { return Ok(x) };
    requantize(t, x, &scaled(data_type, scale))
}

/// Elements that are quantized without a zero point.
pub(super) fn scaled(data_type: DataType, scale: f32) -> TensorInfo {
    TensorInfo::new(data_type, []).with_quantization(Quantization::per_tensor(scale, 0))
}

/// The real values of `x` as floats of `data_type`.
pub(super) fn to_float(t: &mut Tracer, x: TensorId, data_type: DataType) -> Result<TensorId> {
    match t.info(x).quantization() {
        Some(_) => Ok(t.add_as(Dequantize::new(), &[x], data_type, None)?),
        None => t.cast(x, data_type),
    }
}

fn dequantize(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let x = operands.input(0)?;
    let info = t.info(x);
    ensure!(info.data_type().is_float() || info.quantization().is_some(), "{info} has no scale");
    to_float(t, x, operands.output()?.data_type()?)
}

fn quantize(site: &Site) -> Prepared {
    let output = site.output()?.info()?;
    ensure!(
        output.quantization().is_some() || output.data_type().is_float(),
        "its output has no scale"
    );
    one(move |t, operands| {
        let x = operands.input(0)?;
        if output.data_type().is_float() || t.info(x).has_elements_of(&output) {
            return relabel(t, x, &output);
        }
        Ok(t.add_as(Quantize::new(), &[x], output.data_type(), output.quantization().cloned())?)
    })
}

fn cast(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    relabel(t, operands.input(0)?, &operands.output()?.info()?)
}

fn bitcast(site: &Site) -> Prepared {
    let (from, to) = (site.input(0)?.data_type()?, site.output()?.data_type()?);
    // Casts between integers of one width wrap, which keeps the bits.
    let keeps_bits =
        from == to || (from.is_integer() && to.is_integer() && from.bits() == to.bits());
    ensure!(keeps_bits, "reading {from} as {to} is not implemented");
    one(cast)
}

fn fake_quantize(site: &Site) -> Prepared {
    let options = site.options();
    let (min, max, bits) = (options.float("min"), options.float("max"), options.int("bits"));
    ensure!(
        (2..=16).contains(&bits) && min < max,
        "{bits} bits from {min} to {max} are no valid range"
    );
    let steps = ((1 << bits) - 1 - i32::from(options.flag("narrow_range"))) as f32;
    let scale = (max - min) / steps;
    // Nudge the range, so that zero is exactly representable.
    let zero = (-min / scale).clamp(0.0, steps).round();
    let bounds = Bounds { min: -zero * scale, max: (steps - zero) * scale };
    let grid = Quantization::per_tensor(scale, zero as i32);
    one(move |t, operands| {
        let x = t.add(Clamp::new().bounds(bounds), &[operands.input(0)?])?;
        let stored = t.add_as(Quantize::new(), &[x], DataType::Int32, Some(grid.clone()))?;
        to_float(t, stored, t.data_type(x))
    })
}
