//! Brings quantized results to their output's scale.

use tenon_plugin::graph::layers::Bounds;
use tenon_plugin::graph::{DataType, TensorInfo};

use crate::fixed_point::{self, Multiplier};
use crate::format::{of_channel, scale, scales, step_limits};
use crate::kernel::Signature;
use crate::number::Number;

/// What turns steps of `input` into steps of `output`, if TFLite's arithmetic covers both.
pub(super) fn requantizer(input: &TensorInfo, output: &TensorInfo) -> Option<Multiplier> {
    (fixed_point::applies_to(input) && fixed_point::applies_to(output))
        .then(|| Multiplier::new(f64::from(scale(input)) / f64::from(scale(output))))
}

/// The last step of a layer with weights: the bias, each channel's scale and the activation. The
/// sums and the results are in [`Unit::Steps`](crate::format::Unit::Steps).
pub(super) struct OutputStage {
    channels: usize,
    scaling: Scaling,
    limits: [f64; 2],
}

enum Scaling {
    Float,
    Exact(Vec<f64>),
    Fixed(Vec<Multiplier>),
    FixedWide(Vec<Multiplier>),
}

impl OutputStage {
    /// Multiplies in double precision, as LiteRT's fully connected reference kernel does.
    pub fn exact(layer: Signature, activation: Bounds) -> Self {
        let (input, weights, output) = (layer.inputs[0], layer.inputs[1], layer.outputs[0]);
        let channels = output.shape()[output.rank() - 1];
        let factor =
            |weight| f64::from(scale(input)) * f64::from(weight) / f64::from(scale(output));
        let scaling = match input.quantization() {
            Some(_) => Scaling::Exact(scales(weights).iter().copied().map(factor).collect()),
            None => Scaling::Float,
        };
        Self { channels, scaling, limits: step_limits(activation, output) }
    }

    /// Multiplies in fixed point, as LiteRT's reference convolutions do.
    pub fn fixed_point(layer: Signature, activation: Bounds) -> Self {
        let exact = Self::exact(layer, activation);
        let input = layer.inputs[0];
        let factors = match &exact.scaling {
            Scaling::Exact(factors) if fixed_point::applies_to(input) => factors,
            _ => return exact,
        };
        let multipliers = factors.iter().copied().map(Multiplier::new).collect();
        let is_wide = input.data_type().bits() == 16
            && layer.inputs.get(2).is_none_or(|bias| bias.data_type() == DataType::Int64);
        let scaling = if is_wide { Scaling::FixedWide } else { Scaling::Fixed };
        Self { scaling: scaling(multipliers), ..exact }
    }

    pub fn apply(&self, sums: &mut [f64], bias: Option<&[f64]>) {
        for row in sums.chunks_exact_mut(self.channels) {
            for (channel, result) in row.iter_mut().enumerate() {
                let sum = bias.map_or(*result, |bias| *result + bias[channel]);
                let scaled = match &self.scaling {
                    Scaling::Float => sum,
                    Scaling::Exact(factors) => (sum * of_channel(factors, channel)).round(),
                    Scaling::Fixed(multipliers) => of_channel(multipliers, channel).apply(sum),
                    Scaling::FixedWide(multipliers) => {
                        of_channel(multipliers, channel).apply_wide(sum)
                    }
                };
                *result = scaled.within(self.limits);
            }
        }
    }
}
