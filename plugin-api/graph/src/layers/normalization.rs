//! Normalisations.

use super::rule::{
    Inferred, Rule, Work, axis_size, ensure, exactly, float, real, rescaled, size_from_end,
    with_optional,
};
use super::widen::in_float32;
use super::{BinaryFunction, Reduce, ReduceFunction, UnaryFunction};
use crate::declare::layer;
use crate::{GraphBuilder, Result, Shape, Tensor, TensorId, TensorInfo};

layer! {
    /// `exp(beta * x)` over its sum along an axis.
    Softmax = 22 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
        /// The inverse temperature.
        2 @ 1 => beta: f32 = 1.0,
        /// Whether the logarithm of the result is given.
        3 @ 1 => log: bool = false,
    }
}

layer! {
    /// `(x - mean) / sqrt(variance + epsilon) * scale + bias` on floats. The inputs are `x`
    /// `[.., C]`, then `scale`, `bias`, `mean` and `variance`, each `[C]`.
    BatchNorm = 23 @ 1 {
        /// Keeps the divisor from zero.
        1 @ 1 => epsilon: f32 = 1e-5,
    }
}

layer! {
    /// Brings the last axis of floats `[.., C]` to mean 0 and variance 1, multiplies by a scale
    /// `[C]` and adds an optional bias `[C]`.
    LayerNorm = 24 @ 1 {
        /// Added to the variance.
        1 @ 1 => epsilon: f32 = 1e-5,
        /// Whether the mean is taken to be zero, which gives RMS normalisation.
        2 @ 1 => rms: bool = false,
    }
}

layer! {
    /// `x / (bias + alpha * sum) ^ beta` on floats, with the sum of the squares of a window along
    /// the last axis. The window ends where the axis does.
    LocalResponseNorm = 45 @ 1 {
        /// How many elements before `x` the window holds.
        1 @ 1 => before: usize = 0,
        /// How many elements after `x` it holds.
        2 @ 1 => after: usize = 0,
        /// Keeps the divisor from zero.
        3 @ 1 => bias: f32 = 1.0,
        /// The weight of the sum, which is not divided by the window's size.
        4 @ 1 => alpha: f32 = 1.0,
        /// The exponent.
        5 @ 1 => beta: f32 = 0.5,
    }
}

impl Rule for Softmax {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        real(input)?;
        axis_size(input, self.axis)?;
        Ok(vec![input.clone()])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        // TFLite also widens int8 logits to int16 probabilities.
        rescaled(inferred, declared)
            || (inferred.quantization().is_some() && declared.uniform_quantization().is_some())
    }
}

impl Rule for BatchNorm {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input, parameters @ ..] = exactly::<5>(inputs)?;
        per_channel(input, &parameters)
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        in_float32(b, inputs, |b, inputs| {
            let [x, scale, bias, mean, variance] = std::array::from_fn(|place| inputs[place]);
            let inverse = inverse_deviation(b, variance, self.epsilon)?;
            let factor = b.add(BinaryFunction::Mul, &[scale, inverse])?;
            let shift = b.add(BinaryFunction::Mul, &[mean, factor])?;
            let offset = b.add(BinaryFunction::Sub, &[bias, shift])?;
            let scaled = along_channels(b, BinaryFunction::Mul, x, factor)?;
            Ok(vec![along_channels(b, BinaryFunction::Add, scaled, offset)?])
        })
    }
}

impl Rule for LayerNorm {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let ([input, _], _) = with_optional(inputs)?;
        per_channel(input, &inputs[1..])
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        in_float32(b, inputs, |b, inputs| {
            let mut x = inputs[0];
            let last = b.info(x).rank() - 1;
            let mean = Reduce::new().function(ReduceFunction::Mean).axes(vec![last]);
            // The second round removes the first one's rounding error. In a constant row that
            // error is all that is left, and it would be scaled up to 1.
            for _ in 0..if self.rms { 0 } else { 2 } {
                let centre = b.add(mean.clone(), &[x])?;
                x = b.add(BinaryFunction::Sub, &[x, centre])?;
            }
            let squares = b.add(BinaryFunction::Mul, &[x, x])?;
            let variance = b.add(mean, &[squares])?;
            let inverse = inverse_deviation(b, variance, self.epsilon)?;
            x = b.add(BinaryFunction::Mul, &[x, inverse])?;
            x = along_channels(b, BinaryFunction::Mul, x, inputs[1])?;
            if let Some(&bias) = inputs.get(2) {
                x = along_channels(b, BinaryFunction::Add, x, bias)?;
            }
            Ok(vec![x])
        })
    }
}

impl Rule for LocalResponseNorm {
    const WORK: Work<Self> = Work::Combines(|norm, inputs, results| {
        [results, size_from_end(inputs[0], 1).min(norm.before + norm.after)]
    });
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        per_channel(input, &[])
    }

    fn resolve(&mut self, inputs: &[&TensorInfo]) {
        let channels = size_from_end(inputs[0], 1);
        (self.before, self.after) = (self.before.min(channels), self.after.min(channels));
    }
}

fn per_channel(input: &TensorInfo, parameters: &[&TensorInfo]) -> Inferred {
    float(input)?;
    let expected = input.with_shape([axis_size(input, input.rank().saturating_sub(1))?]);
    for &parameter in parameters {
        ensure!(*parameter == expected, "its parameters must be {expected}, not {parameter}");
    }
    Ok(vec![input.clone()])
}

fn inverse_deviation(b: &mut GraphBuilder, variance: TensorId, epsilon: f32) -> Result<TensorId> {
    let ones = Shape::from_elem(1, b.info(variance).rank());
    let epsilon = b.constant(Tensor::from_slice(ones, &[epsilon])?)?;
    let padded = b.add(BinaryFunction::Add, &[variance, epsilon])?;
    b.add(UnaryFunction::Rsqrt, &[padded])
}

fn along_channels(
    b: &mut GraphBuilder,
    function: BinaryFunction,
    x: TensorId,
    channels: TensorId,
) -> Result<TensorId> {
    let mut shape = Shape::from_elem(1, b.info(x).rank() - 1);
    shape.push(b.info(channels).element_count());
    let channels = b.reshape(channels, shape)?;
    b.add(function, &[x, channels])
}
