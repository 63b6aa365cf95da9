//! Biases, norms and GELU are fused across the roundings that a QDQ quantizer has put into them.

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::{self, Add, Div, Mul, Sub};
use tenon_graph::layers::UnaryFunction::{Erf, Sqrt, Square};
use tenon_graph::layers::{MatMul, Reduce, ReduceFunction};
use tenon_graph::{DataType, Quantization, Tensor, TensorId};

use crate::net::{Net, distance, kinds, lacking, numbers, quirky_first};

const SHAPE: [usize; 3] = [1, 6, 32];

/// Writes a pattern as a quantizer would, or as the float model has it.
struct Writer {
    net: Net,
    rounds: bool,
    /// The model's `Clip`, if it has one, and how many roundings come before it.
    clip: Option<(Clip, usize)>,
}

/// What the quantizer has made of a `Clip`.
#[derive(Debug, Clone, Copy)]
enum Clip {
    /// It is gone, and the rounding before it has its name and its range.
    Removed,
    /// It stays between two roundings, which both have its range.
    Kept,
    /// It stays, and only the rounding after it has its range.
    Unquantized,
}

impl Writer {
    /// Rounds to 8 bits, with a range that was calibrated as `low..high`.
    fn round(&mut self, x: TensorId, low: f32, high: f32) -> TensorId {
        if !self.rounds {
            return x;
        }
        let clip = self.clip.filter(|&(_, before)| before == 0).map(|(clip, _)| clip);
        self.clip = self.clip.and_then(|(clip, before)| Some((clip, before.checked_sub(1)?)));
        let (clip_low, clip_high) = (low / 8.0, high / 8.0);
        let x = match clip {
            None => return self.round_as(None, x, low, high),
            Some(Clip::Removed) => return self.round_as(Some("Clip"), x, clip_low, clip_high),
            Some(Clip::Kept) => self.round_as(None, x, clip_low, clip_high),
            Some(Clip::Unquantized) => self.round_as(None, x, low, high),
        };
        // The bounds are a little wider than the range, so that the range does all the clipping.
        let x = self.net.clamp(x, clip_low * 1.1, clip_high * 1.1);
        self.round_as(None, x, clip_low, clip_high)
    }

    /// Names the rounding after `node`, or else after the layer that gives `x`.
    fn round_as(&mut self, node: Option<&str>, x: TensorId, low: f32, high: f32) -> TensorId {
        let own = self.net.builder.graph().operand(x).name.clone();
        let (node, stored) = (node.unwrap_or(&own), self.output(x, low, high));
        self.net.builder.name_tensor(stored, format!("{node}_output_0_QuantizeLinear"));
        self.net.dequantize(stored)
    }

    fn output(&mut self, x: TensorId, low: f32, high: f32) -> TensorId {
        let scale = (high - low) / 255.0;
        self.net.quantize(x, scale, (-128.0 - low / scale).round() as i32)
    }

    /// A constant for each channel, around 0 or 1.
    fn channels(&mut self, centre: i32) -> TensorId {
        let label = Quantization::per_tensor(1.0 / 256.0, 0);
        let mut value = self.net.bytes(DataType::Int8, &[1, 1, SHAPE[2]], label);
        if centre == 1 {
            let label = Quantization::per_tensor(1.0 / 128.0, -128);
            value = value.clone().with_info(value.info().clone().with_quantization(label)).unwrap();
        }
        let constant = self.net.constant(value);
        self.net.dequantize(constant)
    }

    /// Applies a scalar that is quantized by its own range.
    fn with(&mut self, function: BinaryFunction, x: TensorId, scalar: f32) -> TensorId {
        let stored = Tensor::from_slice([1; 3], &[127i8]).unwrap();
        let info =
            stored.info().clone().with_quantization(Quantization::per_tensor(scalar / 255.0, -128));
        let stored = self.net.constant(stored.with_info(info).unwrap());
        let scalar = self.net.dequantize(stored);
        self.net.add(function, &[x, scalar])
    }

    fn linear(&mut self, x: TensorId) -> TensorId {
        let weights = self.net.dequantized_weights(&[SHAPE[2]; 2], 1);
        let weights = self.net.reshape(weights, &[1, SHAPE[2], SHAPE[2]]);
        let y = self.net.add(MatMul::new(), &[x, weights]);
        let (y, bias) = (self.round(y, -40.0, 40.0), self.channels(0));
        let y = self.net.add(Add, &[bias, y]);
        self.output(y, -40.0, 40.0)
    }

    fn norm(&mut self, x: TensorId) -> TensorId {
        let mean = Reduce::new().function(ReduceFunction::Mean).axes(vec![2]);
        let centre = self.net.add(mean.clone(), &[x]);
        let deviations = self.net.add(Sub, &[x, centre]);
        let squares = self.net.add(Square, &[deviations]);
        let variance = self.net.add(mean, &[squares]);
        let variance = self.round(variance, 0.0, 8.0);
        let variance = self.with(Add, variance, 1e-5);
        let variance = self.round(variance, 0.0, 8.0);
        let deviation = self.net.add(Sqrt, &[variance]);
        let y = self.net.add(Div, &[deviations, deviation]);
        let (y, scale) = (self.round(y, -4.0, 4.0), self.channels(1));
        let y = self.net.add(Mul, &[y, scale]);
        let (y, bias) = (self.round(y, -7.0, 7.0), self.channels(0));
        let y = self.net.add(Add, &[y, bias]);
        self.output(y, -6.0, 6.0)
    }

    fn gelu(&mut self, x: TensorId) -> TensorId {
        let inner = self.net.with(Div, x, std::f32::consts::SQRT_2);
        let gate = self.net.add(Erf, &[inner]);
        let gate = self.round(gate, -1.0, 1.0);
        let gate = self.with(Add, gate, 1.0);
        let gate = self.round(gate, 0.0, 2.0);
        let y = self.net.add(Mul, &[x, gate]);
        let y = self.round(y, -0.4, 6.0);
        let y = self.with(Mul, y, 0.5);
        self.output(y, -0.2, 3.0)
    }
}

type Pattern = fn(&mut Writer, TensorId) -> TensorId;

fn write(seed: u64, rounds: bool, pattern: Pattern) -> (Net, [TensorId; 1]) {
    finish(Writer { net: Net::new(seed), rounds, clip: None }, pattern)
}

fn finish(mut writer: Writer, pattern: Pattern) -> (Net, [TensorId; 1]) {
    let x = writer.net.dequantized_input(&SHAPE, 0.02, 5);
    let y = pattern(&mut writer, x);
    (writer.net, [y])
}

const LINEAR: (Pattern, &str) = (Writer::linear, "FullyConnected");
const NORM: (Pattern, &str) = (Writer::norm, "Dequantize LayerNorm Quantize");
const GELU: (Pattern, &str) = (Writer::gelu, "Gelu");

#[test]
fn fused_patterns_are_nearer_to_the_float_model() {
    for (pattern, expected) in [LINEAR, NORM, GELU] {
        for seed in 0..10 {
            let ((net, y), (float, float_y)) =
                (write(seed, true, pattern), write(seed, false, pattern));
            let exact = &float.run(&float_y, Pass::ALL).1[0];
            let ((graph, fused), (_, written)) = (net.run(&y, &[]), net.run(&y, Pass::ALL));
            assert_eq!(kinds(&graph), expected);
            assert!(distance(&fused[0], exact) <= 1.0, "{expected}, seed {seed}");
            let error = |found: &Tensor| -> f64 {
                numbers(found).iter().zip(numbers(exact)).map(|(a, b)| (a - b).abs()).sum()
            };
            assert!(error(&fused[0]) <= error(&written[0]), "{expected}, seed {seed}");
        }
    }
}

#[test]
fn a_rounding_that_stands_for_a_clip_stays_wherever_it_is() {
    for ((pattern, fused), roundings) in [(LINEAR, 1), (NORM, 4), (GELU, 3)] {
        let forms = [Clip::Removed, Clip::Kept, Clip::Unquantized].into_iter();
        for clip in forms.flat_map(|form| (0..roundings).map(move |before| (form, before))) {
            let writer = Writer { net: Net::new(1), rounds: true, clip: Some(clip) };
            let (net, y) = finish(writer, pattern);
            let ((graph, found), (_, written)) = (net.run(&y, &[]), net.run(&y, Pass::ALL));
            assert_ne!(kinds(&graph), fused, "{clip:?}");
            assert!(distance(&found[0], &written[0]) <= 3.0, "{fused}, {clip:?}");
        }
    }
    // What comes before the clip is still fused, and so is what comes after it.
    let (net, y) =
        finish(Writer { net: Net::new(1), rounds: true, clip: Some((Clip::Removed, 3)) }, NORM.0);
    assert_eq!(kinds(&net.run(&y, &[]).0), "Dequantize LayerNorm Quantize Add");
    let (net, y) = write(1, true, |it, x| {
        it.clip = Some((Clip::Removed, 0));
        let x = it.round(x, 0.0, 24.0);
        it.gelu(x)
    });
    assert_eq!(kinds(&net.run(&y, &[]).0), "Quantize Gelu");
}

#[test]
fn a_step_with_another_reader_stays() {
    let (net, [y]) = write(2, true, GELU.0);
    let mut layers = net.builder.graph().layers().iter();
    let gate = layers.find(|layer| layer.op == Erf.into()).unwrap().outputs[0];
    assert!(kinds(&net.run(&[y, gate], &[]).0).contains("Erf"));

    // The input's real values may have other readers.
    let (net, [y]) = write(2, true, NORM.0);
    let x = net.builder.graph().layers()[0].outputs[0];
    assert!(kinds(&net.run(&[y, x], &[]).0).contains("LayerNorm"));
}

#[test]
fn each_fusion_can_be_switched_off() {
    for ((pattern, fused), pass) in [(NORM, Pass::LayerNorm), (GELU, Pass::Functions)] {
        let (net, y) = write(3, true, pattern);
        for pass in [pass, Pass::Quantized] {
            assert_ne!(kinds(&net.run(&y, &[pass]).0), fused);
        }
    }
}

#[test]
fn an_accelerator_that_runs_only_the_integer_steps_keeps_them() {
    for (pattern, fused) in [NORM, GELU] {
        let (net, y) = write(4, true, pattern);
        let place = |lacks| net.run_on(&lacking(lacks), &quirky_first(), &y).0;
        let plan = place("Float32&Unary");
        let taken = plan.layers().iter().filter(|layer| layer.backend == "QuirkyA");
        assert_eq!(taken.count(), 3, "{}", kinds(plan.graph()));
        assert_eq!(kinds(place("").graph()), fused);
        assert_eq!(kinds(place("Float32&Unary&Binary").graph()), fused);
    }
}
