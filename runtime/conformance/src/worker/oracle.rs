//! Decides whether a backend's outputs are right.

use fastrand::Rng;
use tenon::graph::{Graph, Layer, Op, TensorId};
use tenon::{Network, Runtime, Tensor, TensorInfo};

use super::guarded::CANARY;
use super::subject::BackendUnderTest;
use super::{CaseResult, fail};
use crate::generate::Case;
use crate::numbers::{self, FloatFormat};
use crate::protocol::Outcome;
use crate::reference::{self, Values, pick};
use crate::tolerance::{self, Class, must_be_nearest};
use crate::{Arithmetic, Fault, RoundingBias, Tolerance};

/// How far a stored integer may be from the unrounded result and still count as correctly rounded.
/// A fixed-point multiplier rounds twice, so it can be off by three quarters.
const NEAREST: f64 = 0.76;
/// How often the reference is run with disturbed values, to see how far errors carry.
const DISTURBANCES: u64 = 6;

/// One set of inputs, with the reference's results for them.
pub(super) struct Oracle<'a> {
    pub inputs: Vec<Tensor>,
    graph: &'a Graph,
    /// Those of every tensor, or the error that the run must end in.
    values: Result<Values, String>,
    /// Whether the answers are the reference's, so that it can be asked about other inputs.
    is_derived: bool,
    tolerance: Option<Tolerance>,
    runtime: &'a Runtime,
    arithmetic: Arithmetic,
}

impl<'a> Oracle<'a> {
    pub fn new(subject: &'a BackendUnderTest<'_>, case: &'a Case, set: u64) -> Self {
        let Some(answers) = &case.answers else {
            return Self::of(subject, &case.graph, case.inputs(set));
        };
        let (graph, inputs) = (&case.graph, case.inputs(set));
        let mut values = reference::given(graph, &inputs);
        graph
            .outputs()
            .iter()
            .zip(answers)
            .for_each(|(id, y)| values[id.index()] = Some(y.clone()));
        let (runtime, arithmetic) = (&subject.runtime, subject.summary.arithmetic);
        let (values, tolerance) = (Ok(values), case.tolerance);
        Self { inputs, graph, values, is_derived: false, tolerance, runtime, arithmetic }
    }

    fn of(subject: &'a BackendUnderTest<'_>, graph: &'a Graph, inputs: Vec<Tensor>) -> Self {
        let (runtime, arithmetic) = (&subject.runtime, subject.summary.arithmetic);
        let values =
            reference::complete(runtime, graph, reference::given(graph, &inputs), |_, _, y| y);
        let values = values.map_err(|error| error.to_string());
        Self { inputs, graph, values, is_derived: true, tolerance: None, runtime, arithmetic }
    }

    pub fn must_fail(&self) -> bool {
        self.values.is_err()
    }

    pub fn put_to(&self, network: &Network) -> tenon::Result<Vec<Tensor>> {
        network.run(&Vec::from_iter(self.inputs.iter().map(Tensor::view)))
    }

    pub fn ask(&self, network: &Network) -> CaseResult {
        self.judge(&self.put_to(network))
    }

    pub fn judge(&self, answer: &tenon::Result<Vec<Tensor>>) -> CaseResult {
        match (&self.values, answer) {
            (Err(_), Err(_)) => Ok(()),
            (Err(error), Ok(_)) => {
                fail(Fault::MissedError, format!("the run must fail, as on {error}"))
            }
            (Ok(_), Err(error)) if error.is_out_of_memory() => {
                Err(Outcome::OutOfMemory(Fault::FailedRun, error.to_string()))
            }
            (Ok(_), Err(error)) => fail(Fault::FailedRun, error.to_string()),
            (Ok(values), Ok(found)) => {
                let mut outputs = self.graph.outputs().iter().zip(found);
                outputs.try_for_each(|(&id, found)| self.judge_output(values, id, found))
            }
        }
    }

    /// Whether the backend gets each layer right when it has that layer alone.
    pub fn is_right_layer_by_layer(&self, subject: &BackendUnderTest<'_>) -> bool {
        let Ok(values) = &self.values else { return false };
        self.graph.layers().iter().enumerate().all(|(index, layer)| {
            let (alone, sources) = self.graph.extract(&[index], &layer.outputs);
            let oracle = Oracle::of(subject, &alone, pick(values, &sources));
            subject.load(&alone).and_then(|network| oracle.ask(&network)).is_ok()
        })
    }

    fn judge_output(&self, values: &Values, id: TensorId, found: &Tensor) -> CaseResult {
        let writes = |layer: &'a Layer| Some((layer, layer.outputs.iter().position(|&y| y == id)?));
        let (Some(expected), Some((layer, place))) =
            (&values[id.index()], self.graph.layers().iter().find_map(writes))
        else {
            return Ok(());
        };
        if expected.bytes() == found.bytes() {
            return Ok(());
        }
        let numbers = numbers::stored(&expected.view());
        let mut tolerance = self.tolerance(values, layer, place, &numbers);
        let compare = |tolerance: &Tolerance, admits: &dyn Fn(usize, f64) -> bool| {
            tolerance::compare(&expected.view(), &found.view(), admits, tolerance)
        };
        let is_single = self.graph.layers().len() == 1;
        let is_quantized = expected.info().quantization().is_some();
        let unrounded = (self.is_derived && is_single && is_quantized && tolerance.absolute > 0.0)
            .then(|| pick(values, &layer.inputs))
            .and_then(|x| reference::unrounded(self.runtime, &layer.op, &x, expected.info()));
        let clamped_zero = clamped_zero(&layer.op, expected.info());
        let is_nearest = |at: usize, y: f64| match unrounded.as_ref().map(|all| all[at]) {
            Some(exact) if exact.is_nan() => {
                self.arithmetic.nan_unspecified
                    || clamped_zero.is_some_and(|it| (y - it).abs() <= NEAREST)
            }
            exact => exact.is_some_and(|exact| (y - exact).abs() <= NEAREST),
        };

        let mut comparison =
            compare(&tolerance, &|at, y| tolerance.admits(numbers[at], y) || is_nearest(at, y));
        if comparison.wrong > 0 && self.is_derived {
            tolerance.absolute += self.drift(values, id, &numbers);
            let flushed = self.flushed(id).unwrap_or_else(|| numbers.clone());
            comparison = compare(&tolerance, &|at, y| {
                tolerance.admits(numbers[at], y)
                    || tolerance.admits(flushed[at], y)
                    || is_nearest(at, y)
            });
        }
        let (name, count) = (&self.graph.operand(id).name, numbers.len());
        if let Some(worst) = comparison.worst {
            let width = expected.info().data_type().alignment();
            let bytes = found.bytes().get(worst.index * width..(worst.index + 1) * width);
            let is_unwritten =
                width > 1 && bytes.is_some_and(|all| all.iter().all(|&b| b == CANARY));
            let note = if is_unwritten { ", as if it was never written" } else { "" };
            let is_tie = matches!(layer.op, Op::Quantize(_)) && comparison.largest_error == 1.0;
            let fault = if is_single && is_tie { Fault::Rounding } else { Fault::WrongResult };
            let wrong = comparison.wrong;
            return fail(
                fault,
                format!("in `{name}`, {worst}{note} ({wrong} of {count} are wrong)"),
            );
        }
        let is_strict = must_be_nearest(self.graph, layer, self.arithmetic);
        let Some(unrounded) = unrounded.as_ref().filter(|_| is_strict) else {
            return Ok(());
        };
        let comparison = compare(&tolerance, &|at, y| y == numbers[at] || is_nearest(at, y));
        if let Some(worst) = comparison.worst {
            let (at, y, wrong) = (worst.index, worst.found, comparison.wrong);
            let seen = format!("element {at} is {y}, but {:.2} before rounding", unrounded[at]);
            return fail(
                Fault::Rounding,
                format!("in `{name}`, {seen} ({wrong} of {count} are so far off)"),
            );
        }
        RoundingBias::among(self.graph, layer, unrounded, &found.view())
            .map_or(Ok(()), |bias| fail(Fault::BiasedRounding, format!("in `{name}`, {bias}")))
    }

    /// The tolerance of this layer alone. Terms may cancel in the results of a small tensor, so the
    /// magnitude of the terms is estimated from the inputs.
    fn tolerance(
        &self,
        values: &Values,
        layer: &Layer,
        place: usize,
        expected: &[f64],
    ) -> Tolerance {
        if let Some(stated) = self.tolerance {
            return stated;
        }
        let mut tolerance =
            Tolerance::new(self.graph, layer, place, self.arithmetic).fitted_to(expected);
        let (class, output) = (Class::of(self.graph, layer), self.graph.info(layer.outputs[place]));
        let Some(input) = layer.inputs.first().and_then(|id| values[id.index()].as_ref()) else {
            return tolerance;
        };
        let terms = match (&layer.op, input.info().quantization()) {
            _ if !output.data_type().is_float() => 0.0,
            (Op::Dequantize(_) | Op::Gather(_), Some(quantization)) => {
                let scale = quantization.scales().iter().fold(0.0, |most, scale| scale.max(most));
                f64::from(scale) * (input.info().data_type().bits() as f64).exp2()
            }
            (Op::Softmax(_) | Op::Custom(_), _) => 0.0,
            _ if class == Class::Sum => numbers::peak(&numbers::stored(&input.view())),
            _ => f64::from(u8::from(tolerance.cancels)),
        };
        tolerance.floor = tolerance.floor.max(terms);
        // In a chain, an earlier layer's last bit decides a tie.
        if self.graph.layers().len() > 1 && output.quantization().is_some() && class != Class::Moved
        {
            tolerance.absolute = tolerance.absolute.max(1.0);
        }
        tolerance
    }

    /// An output as it is if subnormal operands are read as zero.
    fn flushed(&self, output: TensorId) -> Option<Vec<f64>> {
        let mut values = reference::given(self.graph, &self.inputs);
        change_floats(&mut values, self.arithmetic, |x, format| {
            if x.abs() < format.least_normal { 0f64.copysign(x) } else { x }
        });
        let values = reference::complete(self.runtime, self.graph, values, |_, _, y| y).ok()?;
        Some(numbers::stored(&values[output.index()].as_ref()?.view()))
    }

    /// The allowance for errors that propagate: twice the distance that an output moves when each
    /// earlier layer errs by its whole tolerance. For a single composite layer, the last bits of
    /// its operands are perturbed instead.
    fn drift(&self, values: &Values, output: TensorId, expected: &[f64]) -> f64 {
        let (layers, is_float) =
            (self.graph.layers(), self.graph.info(output).data_type().is_float());
        let class = Class::of(self.graph, &layers[0]);
        let is_composite = is_float && matches!(class, Class::Composite | Class::Recurrent);
        if layers.len() == 1 && !is_composite {
            return 0.0;
        }
        let mut furthest = 0f64;
        for trial in 0..DISTURBANCES {
            let mut rng = Rng::with_seed(trial);
            let mut sign = || if trial == 0 || (trial > 1 && rng.bool()) { 1.0 } else { -1.0 };
            let mut given = reference::given(self.graph, &self.inputs);
            if layers.len() == 1 {
                change_floats(&mut given, self.arithmetic, |x, f| x * (1.0 + sign() * f.epsilon));
            }
            let disturb = |layer: &Layer, place: usize, result: Tensor| {
                let mut numbers = numbers::stored(&result.view());
                if layer.outputs[place] == output {
                    let moves = expected.iter().zip(&numbers).map(|(a, b)| (a - b).abs());
                    furthest = moves.filter(|by| by.is_finite()).fold(furthest, f64::max);
                }
                let tolerance = self.tolerance(values, layer, place, &numbers);
                numbers.iter_mut().for_each(|y| *y += sign() * tolerance.allowed(*y));
                numbers::from_stored(result.info(), &numbers)
            };
            reference::complete(self.runtime, self.graph, given, disturb).ok();
        }
        2.0 * furthest
    }
}

/// A quantized NaN, as of 0/0, is stored as real zero, which the activation may then clamp to this.
fn clamped_zero(op: &Op, output: &TensorInfo) -> Option<f64> {
    let (Op::Binary(op), Some((scale, zero))) = (op, output.uniform_quantization()) else {
        return None;
    };
    let range = output.data_type().integer_range()?;
    let real = 0f32.max(op.activation.min).min(op.activation.max);
    Some(
        (f64::from(real / scale) + f64::from(zero))
            .clamp(*range.start() as f64, *range.end() as f64),
    )
}

fn change_floats(
    values: &mut Values,
    arithmetic: Arithmetic,
    mut change: impl FnMut(f64, FloatFormat) -> f64,
) {
    for tensor in values.iter_mut().flatten().filter(|x| x.info().data_type().is_float()) {
        let format = FloatFormat::computed(tensor.info().data_type(), arithmetic.float16);
        let changed = numbers::stored(&tensor.view()).into_iter().map(|x| change(x, format));
        *tensor = numbers::from_stored(tensor.info(), &Vec::from_iter(changed));
    }
}
