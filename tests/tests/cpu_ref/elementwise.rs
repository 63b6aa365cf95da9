use std::f64::consts::{E, FRAC_PI_2, FRAC_PI_3, FRAC_PI_4, FRAC_PI_6, LN_2};

use tenon::graph::layers::{
    Binary, BinaryFunction as B, Bounds, Clamp, Compare, Comparison, Select, Unary,
    UnaryFunction as U,
};
use tenon::graph::{bf16, f16};

use crate::support::{Quantized, bools, check, check_fails, floats, tensor};

#[test]
fn every_unary_function_of_floats() {
    let cases = [
        (U::Abs, [-2.0, 3.0], [2.0, 3.0]),
        (U::Neg, [-2.0, 3.0], [2.0, -3.0]),
        (U::Sign, [-2.0, 0.0], [-1.0, 0.0]),
        (U::Square, [-2.0, 0.5], [4.0, 0.25]),
        (U::Ceil, [-1.5, 1.25], [-1.0, 2.0]),
        (U::Floor, [-1.5, 1.75], [-2.0, 1.0]),
        (U::Round, [2.5, -3.5], [2.0, -4.0]),
        (U::Sqrt, [9.0, -1.0], [3.0, f64::NAN]),
        (U::Rsqrt, [4.0, 0.0], [0.5, f64::INFINITY]),
        (U::Reciprocal, [4.0, -0.5], [0.25, -2.0]),
        (U::Exp, [0.0, 1.0], [1.0, E]),
        (U::Log, [E, 0.0], [1.0, f64::NEG_INFINITY]),
        (U::Sin, [0.0, FRAC_PI_6], [0.0, 0.5]),
        (U::Cos, [0.0, FRAC_PI_3], [1.0, 0.5]),
        (U::Tan, [0.0, FRAC_PI_4], [0.0, 1.0]),
        (U::Asin, [0.5, 1.0], [FRAC_PI_6, FRAC_PI_2]),
        (U::Acos, [0.5, 1.0], [FRAC_PI_3, 0.0]),
        (U::Atan, [0.0, -1.0], [0.0, -FRAC_PI_4]),
        (U::Sinh, [0.0, LN_2], [0.0, 0.75]),
        (U::Cosh, [0.0, LN_2], [1.0, 1.25]),
        (U::Tanh, [-1e4, LN_2], [-1.0, 0.6]),
        (U::Asinh, [0.0, 0.75], [0.0, LN_2]),
        (U::Acosh, [1.0, 1.25], [0.0, LN_2]),
        (U::Atanh, [0.0, 0.6], [0.0, LN_2]),
        (U::Erf, [1.0, -9.0], [0.842701, -1.0]),
        (U::Sigmoid, [-1e4, LN_2], [0.0, 2.0 / 3.0]),
        (U::HardSigmoid, [1.0, 9.0], [0.75, 1.0]),
        (U::HardSwish, [-1.5, 4.0], [-0.375, 4.0]),
        (U::LeakyRelu, [-8.0, 3.0], [-2.0, 3.0]),
        (U::Elu, [-LN_2, 3.0], [-0.125, 3.0]),
        (U::Softplus, [0.0, 1e4], [LN_2, 1e4]),
        (U::Gelu, [1.0, -1.0], [0.841345, -0.158655]),
        (U::GeluTanh, [1.0, -1.0], [0.841192, -0.158808]),
    ];
    assert_eq!(cases.len() + [U::Not, U::IsNan].len(), U::ALL.len());
    for (function, x, y) in cases {
        let op = Unary::new().function(function).alpha(0.25).beta(0.5);
        check(op, &[&floats([2], &x)], &floats([2], &y));
    }
    check(U::IsNan, &[&floats([2], &[f64::NAN, f64::INFINITY])], &bools([2], &[1, 0]));
}

#[test]
fn unary_functions_of_integers() {
    let x = tensor([3], &[-128i8, 0, 17]);
    check(U::Abs, &[&x], &tensor([3], &[-128i8, 0, 17]));
    check(U::Neg, &[&x], &tensor([3], &[-128i8, 0, -17]));
    check(U::Sign, &[&x], &tensor([3], &[-1i8, 0, 1]));
    check(U::Square, &[&x], &tensor([3], &[0i8, 0, 33]));
    check(U::Not, &[&x], &tensor([3], &[127i8, -1, -18]));
    check(U::Not, &[&bools([2], &[1, 0])], &bools([2], &[0, 1]));
}

#[test]
fn a_quantized_function_is_that_of_the_real_values() {
    let x = tensor([3], &[-10i8, -2, 22]).scaled(0.5, -10);
    check(U::Sqrt, &[&x], &tensor([3], &[100i8, 116, 127]).scaled(0.125, 100));
    let (a, b) = (tensor([1], &[30i16]).scaled(0.5, 0), tensor([1], &[-16i16]).scaled(0.25, 0));
    check(B::Div, &[&a, &b], &tensor([1], &[-375i16]).scaled(0.01, 0));
}

#[test]
fn clamp() {
    let relu6 = Clamp::new().bounds(Bounds::RELU6);
    check(
        relu6.clone(),
        &[&floats([3], &[-1.0, 7.0, f64::NAN])],
        &floats([3], &[0.0, 6.0, f64::NAN]),
    );
    let x = tensor([3], &[0u8, 104, 200]).scaled(0.5, 100);
    check(relu6, &[&x], &tensor([3], &[1u8, 9, 25]).scaled(0.25, 1));
    let inwards = Clamp::new().bounds(Bounds { min: -1.5, max: f32::INFINITY });
    check(inwards, &[&tensor([2], &[-2, i64::MAX - 1])], &tensor([2], &[-1, i64::MAX - 1]));
}

#[test]
fn binary_functions_of_floats_and_integers() {
    let cases = [
        (B::Add, [-5.0, 5.0], [-5, 5]),
        (B::Sub, [-9.0, 9.0], [-9, 9]),
        (B::Mul, [-14.0, -14.0], [-14, -14]),
        (B::Div, [-3.5, -3.5], [-3, -3]),
        (B::Min, [-7.0, -2.0], [-7, -2]),
        (B::Max, [2.0, 7.0], [2, 7]),
        (B::Pow, [49.0, 1.0 / 49.0], [49, 0]),
        (B::SquaredDifference, [81.0, 81.0], [81, 81]),
        (B::FloorDiv, [-4.0, -4.0], [-4, -4]),
        (B::FloorMod, [1.0, -1.0], [1, -1]),
        (B::Rem, [-1.0, 1.0], [-1, 1]),
        (B::Prelu, [-14.0, 7.0], [-14, 7]),
    ];
    for (function, real, integer) in cases {
        check(function, &[&floats([2], &[-7, 7]), &floats([2], &[2, -2])], &floats([2], &real));
        check(function, &[&tensor([2], &[-7, 7]), &tensor([2], &[2, -2])], &tensor([2], &integer));
    }
    check(B::Atan2, &[&floats([1], &[1]), &floats([1], &[-1])], &floats([1], &[3.0 * FRAC_PI_4]));
    check(B::FloorDiv, &[&floats([1], &[1]), &floats([1], &[0.1])], &floats([1], &[9]));
    let (a, b) = (floats([2], &[f64::NAN, 1.0]), floats([2], &[1.0, f64::NAN]));
    check(B::Min, &[&a, &b], &floats([2], &[f64::NAN; 2]));
    check(B::Max, &[&a, &b], &floats([2], &[f64::NAN; 2]));
}

#[test]
fn functions_of_bits() {
    let (a, b) = (bools([4], &[0, 0, 1, 1]), bools([4], &[0, 1, 0, 1]));
    check(B::And, &[&a, &b], &bools([4], &[0, 0, 0, 1]));
    check(B::Or, &[&a, &b], &bools([4], &[0, 1, 1, 1]));
    check(B::Xor, &[&a, &b], &bools([4], &[0, 1, 1, 0]));
    let (a, counts) = (tensor([3], &[-6i8, -6, 6]), tensor([3], &[1i8, 100, 8]));
    check(B::ShiftLeft, &[&a, &counts], &tensor([3], &[-12i8, 0, 0]));
    check(B::ShiftRight, &[&a, &counts], &tensor([3], &[-3i8, -1, 0]));
}

#[test]
fn wide_integers_are_exact_and_wrap() {
    let (a, b) = (tensor([2], &[(1i64 << 60) + 1, i64::MIN]), tensor([2], &[1i64, -1]));
    check(B::Add, &[&a, &b], &tensor([2], &[(1i64 << 60) + 2, i64::MAX]));
    check(B::Div, &[&a, &b], &a);
    let most = tensor([1], &[u64::MAX]);
    check(B::Mul, &[&most, &most], &tensor([1], &[1u64]));
    check(B::Pow, &[&most, &most], &most);
    check(B::Div, &[&most, &tensor([1], &[2u64])], &tensor([1], &[u64::MAX / 2]));
    let relu = Binary::new().activation(Bounds::RELU);
    check(relu, &[&tensor([2], &[i32::MAX, 1]), &tensor([1], &[1])], &tensor([2], &[0, 2]));
}

#[test]
fn dividing_integers_by_zero_fails() {
    for function in [B::Div, B::FloorDiv, B::FloorMod, B::Rem] {
        check_fails(function, &[&tensor([2], &[4, 4]), &tensor([2], &[0, 2])], "divided by zero");
    }
}

#[test]
fn other_floats_keep_their_precision() {
    let halves = |values: [f32; 2]| tensor([2], &values.map(f16::from_f32));
    check(B::Add, &[&halves([2048.0, 6e4]), &halves([1.0, 6e4])], &halves([2048.0, f32::INFINITY]));
    let brains = |value: f32| tensor([1], &[bf16::from_f32(value)]);
    check(B::Mul, &[&brains(17.0), &brains(17.0)], &brains(288.0));
    check(B::Add, &[&tensor([1], &[1.0]), &tensor([1], &[1e-12])], &tensor([1], &[1.0 + 1e-12]));
}

#[test]
fn both_operands_broadcast() {
    let (a, b) = (floats([2, 1, 2], &[10, 20, 30, 40]), floats([1, 2, 1], &[1, 2]));
    check(B::Sub, &[&a, &b], &floats([2, 2, 2], &[9, 19, 8, 18, 29, 39, 28, 38]));
    check(B::Sub, &[&floats([], &[3]), &floats([], &[1])], &floats([], &[2]));
    let long = tensor([1, 700], &Vec::from_iter(0..700));
    check(
        B::Add,
        &[&tensor([2, 1], &[0, 700]), &long],
        &tensor([2, 700], &Vec::from_iter(0..1400)),
    );
}

#[test]
fn comparisons_and_select() {
    let cases = [
        (Comparison::Equal, [0, 1, 0, 0]),
        (Comparison::NotEqual, [1, 0, 1, 1]),
        (Comparison::Less, [1, 0, 0, 0]),
        (Comparison::LessOrEqual, [1, 1, 0, 0]),
        (Comparison::Greater, [0, 0, 1, 0]),
        (Comparison::GreaterOrEqual, [0, 1, 1, 0]),
    ];
    let (a, b) = (floats([4], &[1.0, 2.0, 3.0, f64::NAN]), floats([1], &[2]));
    for (comparison, expected) in cases {
        check(Compare::new().comparison(comparison), &[&a, &b], &bools([4], &expected));
    }
    let (a, b) = (tensor([2], &[4i8, 2]).scaled(0.5, 0), tensor([1], &[3i8]).scaled(1.0, 1));
    check(Compare::new(), &[&a, &b], &bools([2], &[1, 0]));
    check(
        Compare::new(),
        &[&tensor([1], &[i64::MAX]), &tensor([1], &[i64::MAX - 1])],
        &bools([1], &[0]),
    );

    let operands = [&bools([2, 1], &[1, 0]), &tensor([1, 2], &[1i16, 2]), &tensor([1, 1], &[9i16])];
    check(Select::new(), &operands, &tensor([2, 2], &[1i16, 2, 9, 9]));
}
