//! Graphs of 16-bit floats get the same passes, and follow their twins in `Float32`.

use std::f32::consts::SQRT_2;

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::{self, Add, Div, Max, Mul, Pow, Sub};
use tenon_graph::layers::UnaryFunction::{Erf, Neg, Reciprocal, Rsqrt, Sqrt, Tanh};
use tenon_graph::layers::{BatchNorm, Cast, Conv2d, MatMul, Reduce, ReduceFunction, Softmax};
use tenon_graph::{DataType, Op, TensorId};

use crate::net::{Net, kinds, numbers};

/// Builds a graph as a converter would leave it.
struct Converted {
    net: Net,
    /// That of the inputs and constants, which are rounded to it even in the twin.
    narrow: DataType,
    /// That of the tensors between layers.
    data_type: DataType,
    /// Bit `n` says that layer `n` is kept in `Float32`, between casts.
    kept: u32,
}

impl Converted {
    fn cast(&mut self, x: TensorId, to: DataType) -> TensorId {
        self.net.builder.add_as(Cast::new(), &[x], to, None).unwrap()
    }

    fn convert(&mut self, x: TensorId) -> TensorId {
        // The double negation keeps passes from looking back through the cast.
        let narrow = self.cast(x, self.narrow);
        let narrow = (0..2).fold(narrow, |x, _| self.net.add(Neg, &[x]));
        self.cast(narrow, self.data_type)
    }

    fn input(&mut self, shape: &[usize], size: f32) -> TensorId {
        let value = self.net.noise(shape, -size / 2.0, size);
        let x = self.net.input_of(value);
        self.convert(x)
    }

    fn positive(&mut self, shape: &[usize]) -> TensorId {
        let value = self.net.positive(shape);
        self.convert(value)
    }

    fn weights(&mut self, shape: &[usize]) -> TensorId {
        let value = self.net.noise(shape, -0.1, 0.3);
        let value = self.net.constant(value);
        self.convert(value)
    }

    fn add(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> TensorId {
        let own = if self.kept & 1 == 1 { DataType::Float32 } else { self.data_type };
        self.kept >>= 1;
        let inputs = Vec::from_iter(inputs.iter().map(|&x| self.cast(x, own)));
        let result = self.net.add(op, &inputs);
        self.cast(result, self.data_type)
    }

    fn with(&mut self, function: BinaryFunction, x: TensorId, scalar: f32) -> TensorId {
        let scalar = self.net.scalar(x, scalar);
        let scalar = self.convert(scalar);
        self.add(function, &[x, scalar])
    }

    fn mean(&mut self, x: TensorId, axis: usize) -> TensorId {
        self.add(Reduce::new().function(ReduceFunction::Mean).axes(vec![axis]), &[x])
    }
}

/// Checks the results against the twin's, and gives the kinds of layer that compute.
#[track_caller]
fn follow_twin(narrow: DataType, kept: u32, build: impl Fn(&mut Converted) -> TensorId) -> String {
    let run = |data_type, disabled| {
        let mut graph = Converted { net: Net::new(1), narrow, data_type, kept };
        let y = build(&mut graph);
        let (graph, results) = graph.net.run(&[y], disabled);
        (kinds(&graph), numbers(&results[0]))
    };
    let ((kinds, found), (_, expected)) = (run(narrow, &[]), run(DataType::Float32, Pass::ALL));
    let epsilon = if narrow == DataType::Float16 { 1.0 / 1024.0 } else { 1.0 / 128.0 };
    let tolerance = 3.0 * epsilon * expected.iter().fold(0.0, |most, x| x.abs().max(most));
    let agree = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(agree, "{kinds}, keeping {kept:b}, gives {found:?}, not {expected:?}");
    Vec::from_iter(kinds.split(' ').filter(|kind| !["Cast", "Neg"].contains(kind))).join(" ")
}

const NARROW: [DataType; 2] = [DataType::Float16, DataType::BFloat16];

fn norm(graph: &mut Converted, axis: usize, form: u32) -> TensorId {
    let flag = |bit: u32| form >> bit & 1 == 1;
    let mut x = graph.input(&[6, 16], 4000.0);
    if flag(0) {
        let mean = graph.mean(x, axis);
        x = graph.add(Sub, &[x, mean]);
    }
    let squares = if flag(1) { graph.with(Pow, x, 2.0) } else { graph.add(Mul, &[x, x]) };
    let variance = graph.mean(squares, axis);
    // In `Float16` the smaller one is zero.
    let padded = graph.with(Add, variance, if flag(2) { 1e-5 } else { 1e-12 });
    let root = graph.add(Sqrt, &[padded]);
    if flag(3) {
        return graph.add(Div, &[x, root]);
    }
    let inverse = graph.add(Reciprocal, &[root]);
    graph.add(Mul, &[x, inverse])
}

#[test]
fn spelt_out_norms_do_not_overflow_wherever_their_casts_are() {
    for (form, kept) in (0..16).flat_map(|form| [0, 0b1, 0b110, 0b101010, !0].map(|it| (form, it)))
    {
        for narrow in NARROW {
            assert_eq!(follow_twin(narrow, kept, |graph| norm(graph, 1, form)), "LayerNorm");
        }
        follow_twin(DataType::Float16, kept, |graph| norm(graph, 0, form));
    }
}

#[test]
fn a_norm_takes_in_its_scale_and_bias() {
    let kinds = follow_twin(DataType::Float16, 0, |graph| {
        let (y, [scale, bias]) = (norm(graph, 1, 15), [(); 2].map(|()| graph.positive(&[1, 16])));
        let y = graph.add(Mul, &[y, scale]);
        graph.add(Add, &[y, bias])
    });
    assert_eq!(kinds, "LayerNorm");
}

#[test]
fn a_variance_from_the_mean_of_squares_does_not_overflow() {
    follow_twin(DataType::Float16, 0, |graph| {
        let x = graph.input(&[6, 16], 4000.0);
        let (mean, squares) = (graph.mean(x, 1), graph.add(Mul, &[x, x]));
        let terms = [graph.mean(squares, 1), graph.add(Mul, &[mean, mean])];
        let variance = graph.add(Sub, &terms);
        let variance = graph.with(Max, variance, 0.0);
        let padded = graph.with(Add, variance, 1e-5);
        let factors = [graph.add(Sub, &[x, mean]), graph.add(Rsqrt, &[padded])];
        graph.add(Mul, &factors)
    });
}

#[test]
fn a_sum_over_its_count_does_not_overflow() {
    for (function, operand) in [(Div, 300.0), (Mul, 1.0 / 300.0)] {
        let kinds = follow_twin(DataType::Float16, 0, |graph| {
            let x = graph.input(&[300, 2], 4000.0);
            let sum = graph.add(Reduce::new().function(ReduceFunction::Sum).axes(vec![0]), &[x]);
            graph.with(function, sum, operand)
        });
        assert_eq!(kinds, "Reduce");
    }
}

#[test]
fn gelu_is_found_from_rounded_constants() {
    for (narrow, name) in NARROW.into_iter().flat_map(|it| [(it, "Gelu"), (it, "GeluTanh")]) {
        let kinds = follow_twin(narrow, 0, |graph| {
            let x = graph.input(&[40], 4.0);
            let squashed = if name == "Gelu" {
                let inner = graph.with(Div, x, SQRT_2);
                graph.add(Erf, &[inner])
            } else {
                let cube = graph.with(Pow, x, 3.0);
                let cube = graph.with(Mul, cube, 0.044715);
                let inner = graph.add(Add, &[x, cube]);
                let inner = graph.with(Mul, inner, 0.797_884_6);
                graph.add(Tanh, &[inner])
            };
            let factors = [graph.with(Add, squashed, 1.0), graph.with(Mul, x, 0.5)];
            graph.add(Mul, &factors)
        });
        assert_eq!(kinds, name);
    }
}

#[test]
fn attention_keeps_its_scores_in_float32() {
    for (narrow, kept) in NARROW.into_iter().flat_map(|it| [(it, 0), (it, 0b1000), (it, 0b1100)]) {
        let kinds = follow_twin(narrow, kept, |graph| {
            let [queries, keys, values] = [(); 3].map(|()| graph.input(&[1, 2, 4, 8], 400.0));
            let mask = graph.input(&[1, 1, 4, 4], 1.0);
            let scores = graph.add(MatMul::new().transpose_b(true), &[queries, keys]);
            let scores = graph.with(Mul, scores, 1e-4);
            let scores = graph.add(Add, &[scores, mask]);
            let weights = graph.add(Softmax::new().axis(3), &[scores]);
            graph.add(MatMul::new(), &[weights, values])
        });
        assert_eq!(kinds, "Attention");
    }
}

#[test]
fn channel_arithmetic_moves_into_weights_that_can_hold_it() {
    for narrow in NARROW {
        let kinds = follow_twin(narrow, 0, |graph| {
            let (x, weights) = (graph.input(&[1, 4, 4, 3], 2.0), graph.weights(&[5, 2, 2, 3]));
            let x = graph.with(Sub, x, 0.3);
            let y = graph.add(Conv2d::new(), &[x, weights]);
            let [scale, bias, mean, variance] = [(); 4].map(|()| graph.positive(&[5]));
            let y = graph.add(BatchNorm::new(), &[y, scale, bias, mean, variance]);
            graph.with(Div, y, 3.0)
        });
        assert_eq!(kinds, "Conv2d");
    }
    // Powers of two would move into any weights that had the range.
    for (size, factor) in [(0.01, 32768.0), (1000.0, 0.5f32.powi(20))] {
        let kinds = follow_twin(DataType::Float16, 0, |graph| {
            let (x, weights) = (graph.input(&[1, 4, 4, 3], size), graph.positive(&[5, 2, 2, 3]));
            let weights = graph.with(Mul, weights, 2.0);
            let y = graph.add(Conv2d::new(), &[x, weights]);
            graph.with(Mul, y, factor)
        });
        assert_eq!(kinds, "Conv2d Mul");
    }
}
