use tenon::graph::layers::{
    Binary, BinaryFunction, Clamp, Dequantize, Quantize, Rounding, Select, Unary, UnaryFunction,
};
use tenon::graph::{DataType, Quantization, Tensor, TensorId};

use crate::case::{Case, FLOAT, REALS, TYPES};
use crate::harness::{assert_exact, for_cases, for_exact_cases};

/// A shape that broadcasts to `shape`.
pub fn narrowed(case: &mut Case, shape: &[usize]) -> Vec<usize> {
    shape.iter().map(|&size| case.pick(&[1, size, size])).collect()
}

fn binary(case: &mut Case, function: BinaryFunction) -> TensorId {
    let shape = case.shape();
    let operands = [1.0, 3.0].map(|magnitude| {
        let shape = narrowed(case, &shape);
        case.input(&shape, magnitude)
    });
    let op = Binary::new().function(function).activation(case.bounds());
    case.add(op, &operands, 3.0)
}

#[test]
fn binary_functions_with_broadcasting() {
    use BinaryFunction::{Add, Div, Max, Min, Mul, Prelu, SquaredDifference, Sub};
    for function in [Add, Sub, Mul, Div, Min, Max, SquaredDifference, Prelu] {
        for_cases(24, REALS, |case| {
            (case.special_floats, case.extreme) = (case.rng.bool(), case.rng.u8(..4) == 0);
            binary(case, function)
        });
    }
}

#[test]
fn a_constant_for_each_of_a_few_channels() {
    for_cases(18, TYPES, |case| {
        let channels = case.rng.usize(2..18);
        let shapes = [[1, case.rng.usize(3..20), 11, channels], [1, 1, 1, channels]];
        let mut operands = shapes.map(|shape| case.input(&shape, 1.0));
        operands.rotate_left(case.rng.usize(..2));
        let difference = case.add(BinaryFunction::Sub, &operands, 3.0);
        let factors = case.input(&shapes[1], 1.0);
        case.add(BinaryFunction::Mul, &[difference, factors], 3.0)
    });
}

#[test]
fn rarer_binary_functions() {
    use BinaryFunction::{Atan2, FloorDiv, FloorMod, Pow, Rem};
    for function in [Pow, FloorDiv, FloorMod, Rem, Atan2] {
        for_cases(6, FLOAT, |case| {
            case.special_floats = case.rng.bool();
            binary(case, function)
        });
    }
}

#[test]
fn unary_functions() {
    use UnaryFunction::*;
    let functions = [
        Abs,
        Neg,
        Square,
        Sqrt,
        Rsqrt,
        Reciprocal,
        Exp,
        Tanh,
        Erf,
        Sigmoid,
        HardSigmoid,
        HardSwish,
        LeakyRelu,
        Elu,
        Gelu,
        GeluTanh,
        Ceil,
        Floor,
        Round,
        Log,
        Sin,
        Cos,
        Softplus,
        Sign,
        Tan,
        Asin,
        Acos,
        Atan,
        Sinh,
        Cosh,
    ];
    for function in functions {
        for_cases(4, REALS, |case| {
            case.special_floats = true;
            let x = case.input(&[3, 401], 6.0);
            case.add(Unary::new().function(function).alpha(0.2).beta(0.4), &[x], 4.0)
        });
    }
}

#[test]
fn clamps() {
    for_cases(16, REALS, |case| {
        case.special_floats = true;
        let (shape, bounds) = (case.shape(), case.pick(&[-1.0, 0.0, 0.5]));
        let x = case.input(&shape, 3.0);
        case.add(
            Clamp::new().bounds(tenon::graph::layers::Bounds { min: bounds, max: 2.0 }),
            &[x],
            2.0,
        )
    });
}

#[test]
fn large_tensors_are_shared_between_threads() {
    for_cases(4, REALS, |case| {
        let (a, b) = (case.input(&[7, 301, 19], 1.0), case.input(&[7, 1, 19], 1.0));
        case.add(BinaryFunction::Sub, &[b, a], 2.0)
    });
}

#[test]
fn selection_where_a_value_is_nan() {
    for_exact_cases(16, FLOAT, |case| {
        case.special_floats = true;
        let shape = case.shape();
        let [x, yes, no] = [0; 3].map(|_| {
            let shape = narrowed(case, &shape);
            case.input(&shape, 1.0)
        });
        let condition = case.builder.add(UnaryFunction::IsNan, &[x]).unwrap();
        vec![case.builder.add(Select::new(), &[condition, yes, no]).unwrap(), condition]
    });
}

#[test]
fn conversions() {
    let quantized = [DataType::Int8, DataType::Uint8, DataType::Int16];
    for_cases(48, REALS, |case| {
        case.special_floats = true;
        let shape = case.shape();
        let x = case.input(&shape, 2.0);
        case.data_type = case.pick(if case.data_type.is_float() { &quantized } else { REALS });
        match case.data_type {
            DataType::Float32 | DataType::Float16 => case.add(Dequantize::new(), &[x], 0.0),
            _ => case.add(Quantize::new(), &[x], 1.5),
        }
    });
}

#[test]
fn quantization_sends_ties_where_it_is_told() {
    for (rounding, expected) in
        [(Rounding::AwayFromZero, [-2i8, -1, 0, 2, 3, 4]), (Rounding::ToEven, [-1, -1, 1, 1, 3, 3])]
    {
        let mut case = Case::new(0, FLOAT[0]);
        let x = case
            .given(Tensor::from_slice([6], &[-1.25f32, -0.75, -0.25, 0.25, 0.75, 1.25]).unwrap());
        let quantization = Some(Quantization::per_tensor(0.5, 1));
        let y = case.builder.add_as(
            Quantize::new().rounding(rounding),
            &[x],
            DataType::Int8,
            quantization,
        );
        assert_exact(case, y.unwrap(), &expected);
    }
}
