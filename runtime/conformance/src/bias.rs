//! Finds rounding that errs to one side, although each result alone is within its tolerance.
//!
//! Such errors do not cancel in the next layer's sums, so they cost a model accuracy. A plain mean
//! of the errors cannot tell them from a legitimate rule for ties, or from a multiplier that rounds
//! twice, since those lean too. But they only affect results near a tie. So a result counts as an
//! error only if it is further from its unrounded value than they explain, and a sign test then
//! asks whether the errors favour one side.

use std::collections::HashSet;
use std::fmt;

use tenon::graph::layers::{BinaryFunction, PoolFunction, ReduceFunction};
use tenon::graph::{Graph, Layer, Op};
use tenon::{Runtime, Tensor, TensorView};

use crate::tolerance::must_be_nearest;
use crate::{Arithmetic, numbers, reference};

/// How far a multiplier of 15 bits can move a result of 8, in steps.
const IMPRECISION: f64 = 0.01;
/// A bias of up to this many steps is no fault, however certain it is.
const HARMLESS: f64 = 1.0 / 64.0;
/// By Hoeffding's inequality, errors of random sign exceed this many times the root of their
/// number with a probability below 1e-5. They must exceed [`HARMLESS`] on top of that.
const DEVIATIONS: f64 = 5.0;
/// Unrounded results that agree to this part of a step are rounded alike, so they count once.
const RESOLUTION: f64 = 1024.0;

/// Rounding that errs to one side more often than chance, ties and double rounding explain.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RoundingBias {
    side: &'static str,
    /// The mean error to that side, in steps.
    mean: f64,
    /// How many different results that is the mean of.
    count: usize,
}

impl RoundingBias {
    /// The bias, if there is one, in what a backend has `found` for `layer` on these `operands`.
    pub fn find(
        runtime: &Runtime,
        (graph, layer): (&Graph, &Layer),
        operands: &[Tensor],
        found: &TensorView<'_>,
        arithmetic: Arithmetic,
    ) -> Option<Self> {
        if !must_be_nearest(graph, layer, arithmetic) {
            return None;
        }
        let output = graph.info(layer.outputs[0]);
        let unrounded = reference::unrounded(runtime, &layer.op, operands, output)?;
        Self::among(graph, layer, &unrounded, found)
    }

    pub(crate) fn among(
        graph: &Graph,
        layer: &Layer,
        unrounded: &[f64],
        found: &TensorView<'_>,
    ) -> Option<Self> {
        let scales = numbers::scales(graph.info(layer.outputs[0]))?;
        let results = unrounded.iter().zip(numbers::elements(found)).enumerate();
        let results =
            results.map(|(at, (exact, found))| [exact - scales(at).1, found - scales(at).1]);
        Self::test(results, double_rounding(graph, layer))
    }

    /// `results` are pairs of an unrounded and a rounded value, less their zero point. One that is
    /// within `excused` of a tie may go either way.
    fn test(results: impl Iterator<Item = [f64; 2]>, excused: f64) -> Option<Self> {
        let mut seen = HashSet::new();
        let is_new = |[exact, _]: &[f64; 2]| {
            exact.is_finite() && seen.insert((exact * RESOLUTION).round() as i64)
        };
        let results = Vec::from_iter(results.filter(is_new));
        let count = results.len();
        let lean = |sides: [&'static str; 2], sign: fn(f64) -> f64| {
            let errors = || results.iter().map(|&[exact, found]| (found - exact) * sign(exact));
            let wrong = || errors().filter(|error| error.abs() > 0.5 + excused + IMPRECISION);
            let excess = wrong().map(f64::signum).sum::<f64>();
            let bound = HARMLESS * count as f64 + DEVIATIONS * (wrong().count() as f64).sqrt();
            let mean = excess.signum() * errors().sum::<f64>() / count as f64;
            let side = sides[usize::from(excess > 0.0)];
            (excess.abs() > bound).then_some(Self { side, mean, count })
        };
        let leans = [
            lean(["downwards", "upwards"], |_| 1.0),
            lean(["towards zero", "away from zero"], f64::signum),
        ];
        leans.into_iter().flatten().max_by(|a, b| a.mean.total_cmp(&b.mean))
    }
}

/// How near to a tie a result must be for a fixed-point multiplier to round it the wrong way.
///
/// gemmlowp writes a multiplier as `m / 2^s`, with `m` from 1/2 to 1. It rounds the product with
/// `m`, which moves the result by up to `1 / 2^(s + 1)` of a step, and then rounds the shift.
fn double_rounding(graph: &Graph, layer: &Layer) -> f64 {
    const WIDEST: f64 = 0.25;
    let (input, output) = (graph.info(layer.inputs[0]), graph.info(layer.outputs[0]));
    let (Some(_), Some((output_scale, _))) = (input.quantization(), output.uniform_quantization())
    else {
        return if input.data_type().is_float() { 0.0 } else { WIDEST };
    };
    let scale = |place: usize| {
        let scales = graph.info(layer.inputs[place]).quantization().map(|it| it.scales());
        scales.map_or(f64::INFINITY, |scales| scales.iter().copied().fold(0.0, f32::max).into())
    };
    let unit = match &layer.op {
        Op::Conv2d(_)
        | Op::DepthwiseConv2d(_)
        | Op::TransposeConv2d(_)
        | Op::Conv3d(_)
        | Op::FullyConnected(_)
        | Op::MatMul(_) => scale(0) * scale(1),
        Op::Binary(op) if op.function == BinaryFunction::Mul => scale(0) * scale(1),
        // The terms are brought to a common scale that is far finer than a step.
        Op::Binary(op) if matches!(op.function, BinaryFunction::Add | BinaryFunction::Sub) => 0.0,
        Op::Reduce(op) if op.function == ReduceFunction::Mean => {
            scale(0) * output.element_count() as f64 / input.element_count().max(1) as f64
        }
        Op::Pool2d(op) if op.function == PoolFunction::Average => {
            let fewest_cells = |axis: usize| {
                let padding = op.pads_before[axis] + op.pads_after[axis];
                if op.ceil_mode { 1 } else { op.window[axis].saturating_sub(padding).max(1) }
            };
            scale(0) / (fewest_cells(0) * fewest_cells(1)) as f64
        }
        _ => return WIDEST,
    };
    // A multiplier just below a power of two may be rounded up to it.
    (unit / f64::from(output_scale) * 1.001).log2().floor().exp2().min(WIDEST)
}

impl fmt::Display for RoundingBias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { side, mean, count } = self;
        write!(f, "rounding errs {side}, by {mean:.3} steps on average over {count} results")
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::RoundingBias;

    /// The side to which `round` leans, on sums that are multiplied by `multiplier`.
    fn side(multiplier: f64, mut round: impl FnMut(f64) -> f64) -> Option<&'static str> {
        let mut rng = Rng::with_seed(1);
        let exact =
            (0..20_000).map(|_| ((rng.f64() * 250.0 - 125.0) / multiplier).round() * multiplier);
        let excused = multiplier.log2().floor().exp2().min(0.25);
        RoundingBias::test(exact.map(|x| [x, round(x)]), excused).map(|bias| bias.side)
    }

    #[test]
    fn admits_every_rule_for_ties_and_double_rounding() {
        let half_up = |x: f64| (x + 0.5).floor();
        let rules: [fn(f64) -> f64; 4] =
            [f64::round, f64::round_ties_even, half_up, |x| (x - 0.5).ceil()];
        for multiplier in [0.5, 0.4, 0.25, 0.17, 0.125, 0.07, 1.0 / 64.0, 0.0031f64] {
            let shift = (-multiplier.log2().floor() - 1.0).exp2();
            for rule in rules {
                assert_eq!(side(multiplier, rule), None, "{multiplier}");
                assert_eq!(side(multiplier, |x| rule(half_up(x * shift) / shift)), None);
            }
        }
    }

    #[test]
    fn admits_noise_and_an_error_that_one_value_repeats() {
        let mut rng = Rng::with_seed(0x9e37_79b9_7f4a_7c15);
        assert_eq!(side(0.0031, |x| (x + rng.f64() * 0.5 - 0.25).round()), None);
        assert_eq!(RoundingBias::test(std::iter::repeat_n([3.4, 4.0], 10_000), 0.0), None);
    }

    #[test]
    fn finds_a_misplaced_threshold() {
        assert_eq!(side(0.0031, |x| (x + 0.44).floor()), Some("downwards"));
        assert_eq!(side(0.0031, |x| (x + 0.6).floor()), Some("upwards"));
        assert_eq!(side(0.0031, |x| (x.abs() + 0.4).floor().copysign(x)), Some("towards zero"));
        assert_eq!(side(0.0031, |x| (x.abs() + 0.6).floor().copysign(x)), Some("away from zero"));
    }
}
