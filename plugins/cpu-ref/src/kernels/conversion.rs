//! Changes of element type.

use std::convert::identity;

use tenon_plugin::graph::layers::{Quantize, Rounding};

use super::rescale::requantizer;
use super::unary::{map, map_formats};
use crate::format::{Format, Unit};
use crate::kernel::{Kernel, Signature};
use crate::number::Number;
use crate::widen::Widen;

pub(super) fn cast(layer: Signature) -> Kernel {
    let (from, to) = (layer.inputs[0].data_type(), layer.outputs[0].data_type());
    if from == to {
        super::movement::reshape()
    } else if from.is_float() || to.is_float() {
        map(layer, Unit::Stored, identity::<f64>)
    } else {
        map(layer, Unit::Stored, identity::<i128>)
    }
}

pub(super) fn quantize(op: &Quantize, layer: Signature) -> Kernel {
    let (input, output) = (layer.inputs[0], layer.outputs[0]);
    if op.rounding == Rounding::AwayFromZero
        && let Some(multiplier) = requantizer(input, output)
    {
        return map(layer, Unit::Steps, move |steps| multiplier.apply(steps));
    }
    let output = Format::new(output, Unit::Real).rounding(op.rounding);
    map_formats(Format::new(input, Unit::Real), output, identity::<f64>)
}

pub(super) fn dequantize(layer: Signature) -> Kernel {
    map(layer, Unit::Real, identity::<f64>)
}

/// In single precision throughout, since that decides the rounding.
pub(super) fn dynamic_quantize(layer: Signature) -> Kernel {
    Widen::new(layer, Unit::Real).kernel::<f64>(|values| {
        let [least, greatest] = [Number::lesser, Number::greater]
            .map(|pick| values.inputs[0].iter().copied().fold(0.0, pick) as f32);
        let scale = Some((greatest - least) / 255.0).filter(|&scale| scale != 0.0).unwrap_or(1.0);
        let zero_point = (-least / scale).round_ties_even();
        for (result, &x) in values.outputs[0].iter_mut().zip(values.inputs[0].iter()) {
            *result = ((x as f32 / scale).round_ties_even() + zero_point).into();
        }
        values.outputs[1][0] = scale.into();
        values.outputs[2][0] = zero_point.into();
    })
}
