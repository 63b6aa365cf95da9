//! How far a layer's result may be from the reference's. `docs/checking.md` has the tables.

use std::fmt;

use tenon::graph::layers::{Conv2d, FullyConnected, InputPrecision};
use tenon::graph::{Graph, Layer, Op};
use tenon::{TensorInfo, TensorView};

use crate::Arithmetic;
use crate::numbers::{self, FloatFormat, distance};

/// How much a correct implementation of a layer can differ from the reference. Each family of
/// cases gives the class of its layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// Each result is a copy of an input's element.
    Moved,
    /// Nothing needs rounding, unless the output has another scale.
    Exact,
    /// An operation or two for each result.
    Rounded,
    /// A function that is approximated by a series or a table.
    Function,
    /// Many terms, in any order.
    Sum,
    /// Sums and functions in turn.
    Composite,
    /// Errors are fed back, step after step.
    Recurrent,
}

/// How far the elements of one tensor may be from the reference's.
///
/// All is in stored units, which for a quantized tensor are steps.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tolerance {
    pub(crate) absolute: f64,
    /// Of the expected magnitude, or of `floor` if that is more.
    pub(crate) relative: f64,
    pub(crate) floor: f64,
    /// Terms cancel, so the floor is at least the tensor's greatest magnitude.
    pub(crate) cancels: bool,
    /// Beyond this, a result may be infinite.
    pub(crate) overflow: Option<f64>,
    /// A transform such as Winograd's carries a NaN to outputs that do not depend on it.
    pub(crate) spreads_nan: bool,
    /// Where NaN is expected, anything will do.
    pub(crate) nan_unspecified: bool,
}

/// How a tensor differs from the reference's.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// How many elements are out of tolerance.
    pub wrong: usize,
    /// The greatest difference, in stored units. A misplaced NaN counts as infinite.
    pub largest_error: f64,
    /// The wrong element that is furthest off.
    pub worst: Option<Mismatch>,
}

/// An element that is out of tolerance, in stored units.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Mismatch {
    /// Its place, in row-major order.
    pub index: usize,
    /// The reference's value.
    pub expected: f64,
    /// The backend's.
    pub found: f64,
    /// How far apart they might have been.
    pub allowed: f64,
}

/// Rounding an input to 8 bits moves a typical sum by about 1/500 of the input's greatest element.
const ROUNDED_INPUT: f64 = 1.0 / 64.0;

fn may_round_input(graph: &Graph, layer: &Layer) -> bool {
    let (Op::FullyConnected(FullyConnected { input_precision, .. })
    | Op::Conv2d(Conv2d { input_precision, .. })) = layer.op
    else {
        return false;
    };
    input_precision == InputPrecision::Int8 && graph.info(layer.inputs[1]).quantization().is_some()
}

impl Tolerance {
    /// For the output of `layer` at this index. Panics if it has no such output.
    pub fn new(graph: &Graph, layer: &Layer, output: usize, arithmetic: Arithmetic) -> Self {
        let (class, info) = (Class::of(graph, layer), graph.info(layer.outputs[output]));
        let input = layer.inputs.first().map_or(info, |&id| graph.info(id));
        if info.data_type().is_float() {
            let mut tolerance = Self::for_floats(class, info, arithmetic);
            tolerance.cancels |= matches!(layer.op, Op::Dequantize(_) | Op::Gather(_))
                && input.quantization().is_some();
            tolerance.spreads_nan = matches!(
                layer.op,
                Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::TransposeConv2d(_) | Op::Conv3d(_)
            );
            if may_round_input(graph, layer) {
                tolerance.relative += ROUNDED_INPUT;
            }
            return tolerance;
        }
        let is_from_floats = input.data_type().is_float();
        let steps = match &layer.op {
            Op::DynamicQuantize(_) => 1,
            Op::Resize(_) if info.quantization().is_none() && class == Class::Sum => 1,
            _ if info.quantization().is_none() || class == Class::Moved => return Self::default(),
            // Nothing but the rule for ties is left to decide the result.
            Op::Quantize(_) if is_from_floats && divides_exactly(info) => 0,
            _ => steps(class, info),
        };
        let mut tolerance = Self::steps(steps.max(arithmetic.rounding_steps.unwrap_or(0).into()));
        if is_from_floats && (steps > 0 || arithmetic.float16) || info.data_type().bits() > 16 {
            let format = FloatFormat::computed(input.data_type(), arithmetic.float16);
            tolerance.absolute = tolerance.absolute.max(1.0);
            tolerance.relative = 2.0 * format.epsilon.max(f32::EPSILON.into());
            tolerance.cancels = true;
        }
        tolerance
    }

    pub(crate) fn steps(steps: u32) -> Self {
        Self { absolute: steps.into(), ..Self::default() }
    }

    fn for_floats(class: Class, info: &TensorInfo, arithmetic: Arithmetic) -> Self {
        let format = FloatFormat::computed(info.data_type(), arithmetic.float16);
        let is_narrow = format.epsilon > f32::EPSILON.into();
        let (wide, narrow) = match class {
            Class::Moved | Class::Exact if !arithmetic.float16 => (0.0, 0.0),
            Class::Moved | Class::Exact => (1.0, 1.0),
            Class::Rounded => (4.0, 4.0),
            Class::Function => (128.0, 8.0),
            Class::Sum | Class::Composite | Class::Recurrent => (1024.0, 16.0),
        };
        Self {
            absolute: format.least_normal,
            relative: format.epsilon * if is_narrow { narrow } else { wide },
            floor: if class == Class::Function { 1.0 } else { 0.0 },
            cancels: matches!(class, Class::Sum | Class::Composite | Class::Recurrent),
            overflow: arithmetic.float16.then_some(format.greatest),
            spreads_nan: false,
            nan_unspecified: arithmetic.nan_unspecified,
        }
    }

    /// Compares two tensors of one type and shape.
    pub fn compare(&self, expected: &TensorView<'_>, found: &TensorView<'_>) -> Comparison {
        let values = numbers::stored(expected);
        let fitted = self.fitted_to(&values);
        compare(expected, found, |index, found| fitted.admits(values[index], found), &fitted)
    }

    /// With what depends on the whole of the expected tensor filled in.
    pub(crate) fn fitted_to(mut self, expected: &[f64]) -> Self {
        if self.cancels {
            self.floor = self.floor.max(numbers::peak(expected));
        }
        self.spreads_nan &= expected.iter().any(|value| value.is_nan());
        self
    }

    pub(crate) fn allowed(&self, expected: f64) -> f64 {
        if !expected.is_finite() {
            return 0.0;
        }
        self.absolute + self.relative * expected.abs().max(self.floor)
    }

    pub(crate) fn admits(&self, expected: f64, found: f64) -> bool {
        let overflows = |limit| found.is_infinite() && expected * found.signum() >= limit;
        distance(expected, found) <= self.allowed(expected)
            || (self.spreads_nan && found.is_nan())
            || (self.nan_unspecified && expected.is_nan())
            || self.overflow.is_some_and(overflows)
    }
}

/// Judges each element by `admits`. `fitted` only serves to say what was allowed.
pub(crate) fn compare(
    expected: &TensorView<'_>,
    found: &TensorView<'_>,
    admits: impl Fn(usize, f64) -> bool,
    fitted: &Tolerance,
) -> Comparison {
    let mut comparison = Comparison::default();
    if expected.bytes() == found.bytes() {
        return comparison;
    }
    let data_type = expected.info().data_type();
    // An `f64` cannot tell such integers from their neighbours.
    let needs_bits = data_type.is_integer() && data_type.bits() == 64 && fitted.absolute == 0.0;
    let bits_differ = |at: usize| expected.bytes()[at * 8..][..8] != found.bytes()[at * 8..][..8];
    let pairs = numbers::stored(expected).into_iter().zip(numbers::stored(found));
    for (index, (expected, found)) in pairs.enumerate() {
        let is_open = fitted.nan_unspecified && expected.is_nan();
        let error = if is_open { 0.0 } else { distance(expected, found) };
        comparison.largest_error = comparison.largest_error.max(error);
        if admits(index, found) && !(needs_bits && bits_differ(index)) {
            continue;
        }
        comparison.wrong += 1;
        if comparison.worst.is_none_or(|worst| error > distance(worst.expected, worst.found)) {
            let allowed = fitted.allowed(expected);
            comparison.worst = Some(Mismatch { index, expected, found, allowed });
        }
    }
    comparison
}

/// Whether each result of `layer` must be the integer nearest to the unrounded one.
pub(crate) fn must_be_nearest(graph: &Graph, layer: &Layer, arithmetic: Arithmetic) -> bool {
    let (Some(&input), &[output]) = (layer.inputs.first(), &layer.outputs[..]) else {
        return false;
    };
    let (input, output) = (graph.info(input).data_type(), graph.info(output));
    arithmetic.rounding_steps.is_none()
        && output.quantization().is_some()
        && output.data_type().bits() <= 8
        && !(input.is_float() && (input.bits() < 32 || arithmetic.float16))
        && matches!(Class::of(graph, layer), Class::Exact | Class::Rounded | Class::Sum)
}

fn steps(class: Class, info: &TensorInfo) -> u32 {
    let (narrow, wide) = match class {
        Class::Function | Class::Composite => (1, 32),
        Class::Recurrent => (3, 256),
        _ => (1, 2),
    };
    if info.data_type().bits() <= 8 { narrow } else { wide }
}

/// Whether every scale is a power of two.
fn divides_exactly(info: &TensorInfo) -> bool {
    let scales = info.quantization().map_or(&[][..], |quantization| quantization.scales());
    scales.iter().all(|scale| scale.is_normal() && scale.to_bits() << 9 == 0)
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [found, expected] = [self.found, self.expected].map(short);
        write!(f, "element {} is {found}, not {expected}", self.index)?;
        match self.allowed {
            allowed if allowed < f32::MIN_POSITIVE as f64 * 2.0 => Ok(()),
            allowed if allowed >= 0.5 => write!(f, " ± {}", (allowed * 100.0).round() / 100.0),
            allowed => write!(f, " ± {allowed:.1e}"),
        }
    }
}

/// With no more digits than its type has.
fn short(value: f64) -> String {
    match value {
        _ if value.fract() == 0.0 && value.abs() < 1e15 => value.to_string(),
        _ if f64::from(value as f32) == value => format!("{:?}", value as f32),
        _ => format!("{value:?}"),
    }
}
