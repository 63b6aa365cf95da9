//! Results that an optimisation would change: subnormals, sums of whole numbers, constant rows, and NaN
//! that must stay where it is.

use tenon::graph::layers::BinaryFunction::{Add, Div, Mul, Pow, Sub};
use tenon::graph::layers::UnaryFunction::{Ceil, Exp, Floor, Log, Rsqrt, Sign, Sqrt};
use tenon::graph::layers::{
    Attention, Bounds, Clamp, Conv2d, DepthwiseConv2d, FullyConnected, LayerNorm, Pool2d,
    PoolFunction, Reduce, ReduceFunction,
};
use tenon::graph::{DataType, Op, Tensor, TensorId};

use crate::case::{Case, FLOAT};
use crate::harness::{assert_agrees, assert_exact, for_cases};

const SPECIALS: [f32; 3] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];

fn new_case() -> Case {
    Case::new(0, DataType::Float32)
}

fn tensor(shape: &[usize], value: impl FnMut(usize) -> f32) -> Tensor {
    Tensor::from_slice(shape, &Vec::from_iter((0..shape.iter().product()).map(value))).unwrap()
}

fn filled(case: &mut Case, shape: &[usize], value: f32) -> TensorId {
    case.builder.constant(tensor(shape, |_| value)).unwrap()
}

fn last_input(case: &mut Case) -> &mut [f32] {
    case.inputs.last_mut().unwrap().as_mut_slice().unwrap()
}

/// Relative to the expected value, except for the last bit of a subnormal.
fn is_close(found: f32, expected: f32) -> bool {
    let is_near = (found - expected).abs() <= 1e-5 * expected.abs() + f32::from_bits(1);
    found == expected || (expected.is_finite() && is_near) || (found.is_nan() && expected.is_nan())
}

fn padded() -> Conv2d {
    Conv2d::new().pads_before([1; 2]).pads_after([1; 2])
}

#[test]
fn elementwise_layers_keep_subnormals_on_every_thread() {
    let tiny = |case: &mut Case| {
        case.given(tensor(&[1 << 15], |at| [1e-38, -3e-41, 1e-44, 0.0, 7e-39][at % 5]))
    };
    for function in [Log, Sqrt, Rsqrt, Sign, Floor, Ceil] {
        let mut case = new_case();
        let x = tiny(&mut case);
        let y = case.add(function, &[x], 0.0);
        assert_agrees(case, y, is_close);
    }
    for (function, operand) in [(Add, 1e-38), (Mul, 1e30), (Mul, 0.5), (Div, 2e-39), (Pow, 0.25)] {
        let mut case = new_case();
        let operands = [tiny(&mut case), filled(&mut case, &[1], operand)];
        let y = case.add(function, &operands, 0.0);
        assert_agrees(case, y, is_close);
    }
    let mut case = new_case();
    let x = case.given(tensor(&[999], |at| -60.0 - at as f32 / 20.0));
    let y = case.add(Exp, &[x], 0.0);
    assert_agrees(case, y, is_close);
}

#[test]
fn a_subnormal_after_a_product_of_zeros_is_kept() {
    const SHAPE: [usize; 4] = [1, 16, 16, 32];
    let layers: [(Op, &[usize]); 4] = [
        (Conv2d::new().into(), &[32, 1, 1, 32]),
        (padded().into(), &[32, 3, 3, 32]),
        (DepthwiseConv2d::new().into(), &[1, 1, 1, 32]),
        (FullyConnected::new().into(), &[32, 32]),
    ];
    for ((op, weights), form) in layers.iter().flat_map(|it| [0, 1, 2, 3].map(|form| (it, form))) {
        let mut case = new_case();
        let (x, weights) = (case.given(tensor(&SHAPE, |_| 0.0)), case.info(weights, 1.0));
        let weights = case.constant(weights, 1.0);
        let zeros = case.add(op.clone(), &[x, weights], 0.0);
        let epsilon = match form {
            0 => Some(filled(&mut case, &[1; 4], 1e-38)),
            1 => Some(filled(&mut case, &SHAPE, 1e-38)),
            2 => Some(case.given(tensor(&SHAPE, |_| 1e-38))),
            _ => None,
        };
        let y = match epsilon {
            Some(epsilon) => case.add(Add, &[zeros, epsilon], 0.0),
            None => case.add(Clamp::new().bounds(Bounds { min: 1e-38, max: 1.0 }), &[zeros], 0.0),
        };
        assert_exact(case, y, &[1e-38f32; 16 * 16 * 32]);
    }
}

#[test]
fn filters_of_whole_numbers_have_exact_sums() {
    for (side, unit) in [(32, 1.0), (8, 1.0), (32, 1.0 / 16.0)] {
        let mut case = new_case();
        let pixels = tensor(&[1, side, side, 32], |_| case.rng.u8(..).into());
        let weights = tensor(&[32, 3, 3, 32], |_| unit * f32::from(case.rng.i8(-2..=2)));
        let operands = [case.given(pixels), case.builder.constant(weights).unwrap()];
        let (sums, count) = (case.add(padded(), &operands, 0.0), filled(&mut case, &[1; 4], 25.0));
        let y = case.add(Div, &[sums, count], 0.0);
        assert_agrees(case, y, |found, expected| found == expected);
    }
}

#[test]
fn nan_and_infinity_reach_only_the_windows_that_hold_them() {
    for_cases(12, FLOAT, |case| {
        let (side, filters) = (case.pick(&[7, 9, 18, 23]), case.pick(&[32, 45]));
        let x = case.input(&[1, side, side, 32], 1.0);
        for special in SPECIALS {
            let at = case.size(0..=side * side * 32 - 1);
            last_input(case)[at] = special;
        }
        // Infinity times a weight of zero is NaN, but not times a tiny weight.
        let weight = |_| (case.rng.f32() - 0.5) * case.pick(&[0.0, 1e-12, 0.1, 0.1, 0.1]);
        let weights = tensor(&[filters, 3, 3, 32], weight);
        let operands = [x, case.builder.constant(weights).unwrap(), filled(case, &[filters], 0.3)];
        let mut y = case.add(padded(), &operands, 0.0);
        if case.rng.bool() {
            let other = case.input(&[1, side, side, 3], 1.0);
            let residual = case.weighted(Conv2d::new(), other, &[filters, 1, 1, 3], 0);
            y = case.add(Add, &[y, residual], 0.0);
        }
        let bounds = case.bounds();
        case.add(Clamp::new().bounds(bounds), &[y], 0.0)
    });
}

const CONSTANTS: [f32; 5] = [1234.567, -0.1, 7.7e9, 3e25, -2e38];

#[test]
fn a_constant_row_normalises_to_zero() {
    for columns in [3, 100, 768, 5000] {
        let mut case = new_case();
        let x = case.given(tensor(&[5, columns], |at| CONSTANTS[at / columns]));
        let scale = filled(&mut case, &[columns], 1.0);
        let y = case.add(LayerNorm::new().epsilon(1e-12), &[x, scale], 0.0);
        assert_exact(case, y, &vec![0f32; 5 * columns]);
    }
}

#[test]
fn a_large_mean_or_size_costs_a_norm_no_digits() {
    for (mean, spread, rms) in [(1e5, 1.0, false), (0.0, 1e25, false), (0.0, 1e25, true)] {
        let mut case = new_case();
        let x = tensor(&[4, 777], |_| mean + spread * case.rng.f32());
        let operands = [case.given(x), filled(&mut case, &[777], 1.0)];
        let y = case.add(LayerNorm::new().rms(rms), &operands, 0.0);
        assert_agrees(case, y, |found, expected| (found - expected).abs() < 1e-5);
    }
}

#[test]
fn equal_values_have_their_own_mean() {
    let mean = |axes: &[usize]| Reduce::new().function(ReduceFunction::Mean).axes(axes.into());
    let pool = Pool2d::new().function(PoolFunction::Average).window([13, 11]);
    let means: [Op; 4] =
        [mean(&[3]).into(), mean(&[1, 2]).into(), mean(&[1, 2, 3]).into(), pool.into()];
    for op in means {
        let mut case = new_case();
        let x = case.given(tensor(&[5, 13, 11, 43], |at| CONSTANTS[at / (13 * 11 * 43)]));
        let mean = case.add(op, &[x], 0.0);
        let y = case.add(Sub, &[x, mean], 0.0);
        assert_exact(case, y, &[0f32; 5 * 13 * 11 * 43]);
    }
}

#[test]
fn hidden_keys_and_values_may_hold_anything() {
    for_cases(40, FLOAT, |case| {
        let (length, sources) = case.pick(&[(1, 9), (5, 5), (60, 70), (3, 2500)]);
        let (causal, depth) = (case.rng.bool(), case.pick(&[5, 32]));
        let mut operands = vec![case.input(&[2, 2, length, depth], 1.0)];
        let spoilt = case.pick(&[sources - 1, sources / 2, 0]);
        for _ in 0..2 {
            operands.push(case.input(&[2, 1, sources, depth], 1.0));
            last_input(case)[spoilt * depth + 1] = case.pick(&SPECIALS);
        }
        if !causal || case.rng.bool() {
            let (rows, hiding) = (case.pick(&[1, length]), case.pick(&[SPECIALS[2], f32::MIN]));
            // One query sees the spoilt key, and one sees no key.
            let term = |at: usize| match (at / sources, at % sources) {
                (1, _) => 0.5,
                (2, _) => hiding,
                (_, source) if source == spoilt || source % 7 == 3 => hiding,
                _ => 0.0,
            };
            operands.push(case.given(tensor(&[1, 1, rows, sources], term)));
        }
        case.add(Attention::new().scale(0.3).causal(causal), &operands, 0.0)
    });
}
