//! Arithmetic, logic, comparisons and casts.

use tenon_graph::layers::{BinaryFunction as B, Comparison, UnaryFunction as U};
use tenon_graph::{DataType, TensorId, TensorInfo};

use super::{MANY, Operator, op, phase};
use crate::Result;
use crate::error::ensure;
use crate::lower::{from_f64s, to_f64s};
use crate::onnx::call::Call;
use crate::onnx::node::{Node, missing};
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("Abs", 1, 1..=1, |_| unary(U::Abs)),
    op("Acos", 7, 1..=1, |_| unary(U::Acos)),
    op("Acosh", 9, 1..=1, |_| unary(U::Acosh)),
    op("Add", 7, 2..=2, |_| binary(B::Add)),
    op("And", 7, 2..=2, |_| binary(B::And)),
    op("Asin", 7, 1..=1, |_| unary(U::Asin)),
    op("Asinh", 9, 1..=1, |_| unary(U::Asinh)),
    op("Atan", 7, 1..=1, |_| unary(U::Atan)),
    op("Atanh", 9, 1..=1, |_| unary(U::Atanh)),
    op("BitCast", 26, 1..=1, bit_cast).note("to or from floats, the input is read while planning"),
    op("BitShift", 11, 2..=2, bit_shift),
    op("BitwiseAnd", 18, 2..=2, |_| binary(B::And)),
    op("BitwiseNot", 18, 1..=1, |_| unary(U::Not)),
    op("BitwiseOr", 18, 2..=2, |_| binary(B::Or)),
    op("BitwiseXor", 18, 2..=2, |_| binary(B::Xor)),
    op("Cast", 6, 1..=1, cast),
    op("CastLike", 15, 2..=2, cast_like),
    op("Ceil", 1, 1..=1, |_| unary(U::Ceil)),
    op("Cos", 7, 1..=1, |_| unary(U::Cos)),
    op("Cosh", 9, 1..=1, |_| unary(U::Cosh)),
    op("Div", 7, 2..=2, |_| binary(B::Div)),
    op("Equal", 7, 2..=2, |_| compare(Comparison::Equal)),
    op("Erf", 9, 1..=1, |_| unary(U::Erf)),
    op("Exp", 1, 1..=1, |_| unary(U::Exp)),
    op("Expm1", 29, 1..=1, expm1),
    op("Floor", 1, 1..=1, |_| unary(U::Floor)),
    op("Greater", 7, 2..=2, |_| compare(Comparison::Greater)),
    op("GreaterOrEqual", 12, 2..=2, |_| compare(Comparison::GreaterOrEqual)),
    op("IsInf", 10, 1..=1, is_inf),
    op("IsNaN", 9, 1..=1, |_| unary(U::IsNan)),
    op("Less", 7, 2..=2, |_| compare(Comparison::Less)),
    op("LessOrEqual", 12, 2..=2, |_| compare(Comparison::LessOrEqual)),
    op("Log", 1, 1..=1, |_| unary(U::Log)),
    op("Log1p", 29, 1..=1, log1p),
    op("Max", 1, 1..=MANY, |_| binary(B::Max)),
    op("Mean", 1, 1..=MANY, mean),
    op("Min", 1, 1..=MANY, |_| binary(B::Min)),
    op("Mod", 10, 2..=2, |n| binary(if n.flag("fmod", false)? { B::Rem } else { B::FloorMod })),
    op("Mul", 7, 2..=2, |_| binary(B::Mul)),
    op("Neg", 1, 1..=1, |_| unary(U::Neg)),
    op("Not", 1, 1..=1, |_| unary(U::Not)),
    op("Or", 7, 2..=2, |_| binary(B::Or)),
    op("Pow", 7, 2..=2, pow),
    op("PRelu", 7, 2..=2, |_| binary(B::Prelu)),
    op("Reciprocal", 1, 1..=1, |_| unary(U::Reciprocal)),
    op("Round", 11, 1..=1, |_| unary(U::Round)),
    op("Sign", 9, 1..=1, |_| unary(U::Sign)),
    op("Sin", 7, 1..=1, |_| unary(U::Sin)),
    op("Sinh", 9, 1..=1, |_| unary(U::Sinh)),
    op("Sqrt", 1, 1..=1, |_| unary(U::Sqrt)),
    op("Sub", 7, 2..=2, |_| binary(B::Sub)),
    op("Sum", 1, 1..=MANY, sum),
    op("Tan", 7, 1..=1, |_| unary(U::Tan)),
    op("Where", 9, 3..=3, select),
    op("Xor", 7, 2..=2, |_| binary(B::Xor)),
];

pub(super) fn unary(function: U) -> Result<Lowering> {
    layers(move |c| {
        let x = c.input(0)?;
        c.unary(function, x)
    })
}

fn binary(function: B) -> Result<Lowering> {
    layers(move |c| combine(c, function))
}

/// Combines all inputs, from the left.
fn combine(c: &mut Call, function: B) -> Result<TensorId> {
    let inputs = c.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |result, &next| c.binary(function, result, next))
}

fn sum(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        if c.input_count() > 2 {
            c.compute_in_float32()?;
        }
        combine(c, B::Add)
    })
}

fn mean(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        c.compute_in_float32()?;
        let sum = combine(c, B::Add)?;
        c.over(sum, c.input_count() as f64)
    })
}

fn compare(comparison: Comparison) -> Result<Lowering> {
    layers(move |c| {
        let [a, b] = c.inputs()?;
        c.test(a, comparison, b)
    })
}

fn select(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let [condition, a, b] = c.inputs()?;
        let [a, b] = phase::branches(c, [condition, a, b])?.unwrap_or([a, b]);
        c.select(condition, a, b)
    })
}

fn bit_shift(node: &mut Node) -> Result<Lowering> {
    binary(node.choice("direction", &[("LEFT", B::ShiftLeft), ("RIGHT", B::ShiftRight)])?)
}

fn pow(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let [x, exponent] = c.inputs()?;
        let data_type = power_type(c, x, exponent)?;
        let (base, exponent) = (c.cast(x, data_type)?, c.cast(exponent, data_type)?);
        let power = c.binary(B::Pow, base, exponent)?;
        c.cast_like(power, x)
    })
}

/// A type that holds both operands. Rounding an odd exponent to an even one would lose the sign.
fn power_type(c: &mut Call, base: TensorId, exponent: TensorId) -> Result<DataType> {
    let (own, other) = (c.data_type(base), c.data_type(exponent));
    if own == other || !(own.is_float() || other.is_float()) {
        return Ok(own);
    }
    if own.is_float() && c.is_constant(exponent) {
        let values = c.read_f64s(exponent)?;
        if to_f64s(&from_f64s(TensorInfo::new(own, [values.len()]), &values)?)? == values {
            return Ok(own);
        }
    }
    let fits_single = |it: DataType| it == DataType::Float32 || it.bits() <= 16;
    let is_single = own.is_float() && fits_single(own) && fits_single(other);
    Ok(if is_single { DataType::Float32 } else { DataType::Float64 })
}

/// `tanh(x / 2) * (exp(x) + 1)`, which subtracts nothing and so stays accurate near 0.
fn expm1(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let (half, power) = (c.times(x, 0.5)?, c.unary(U::Exp, x)?);
        let (ratio, sum) = (c.unary(U::Tanh, half)?, c.plus(power, 1.0)?);
        let y = c.times(ratio, sum)?;
        // Here the result is `x` in every type, and halving `x` could underflow.
        let magnitude = c.unary(U::Abs, x)?;
        let is_tiny = c.test(magnitude, Comparison::Less, 1e-20)?;
        c.select(is_tiny, x, y)
    })
}

/// `log(u) * x / (u - 1)` with `u = 1 + x`. The quotient cancels the error of rounding `u`.
fn log1p(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let u = c.plus(x, 1.0)?;
        let (log, rounded) = (c.unary(U::Log, u)?, c.minus(u, 1.0)?);
        let correction = c.over(x, rounded)?;
        let y = c.times(log, correction)?;
        let is_tiny = c.test(u, Comparison::Equal, 1.0)?;
        let is_infinite = c.test(x, Comparison::Equal, f64::INFINITY)?;
        let is_own_result = c.binary(B::Or, is_tiny, is_infinite)?;
        c.select(is_own_result, x, y)
    })
}

fn is_inf(node: &mut Node) -> Result<Lowering> {
    let signs = (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?);
    layers(move |c| {
        let x = c.input(0)?;
        let (x, sought) = match signs {
            (true, true) => (c.unary(U::Abs, x)?, f64::INFINITY),
            (true, false) => (x, f64::NEG_INFINITY),
            (false, true) => (x, f64::INFINITY),
            (false, false) => (x, f64::NAN),
        };
        c.test(x, Comparison::Equal, sought)
    })
}

/// Attributes that matter only to 8-bit floats.
const FLOAT8_ATTRIBUTES: &[&str] = &["saturate", "round_mode"];

fn cast(node: &mut Node) -> Result<Lowering> {
    node.ignore(FLOAT8_ATTRIBUTES);
    let data_type = node.data_type("to")?.ok_or_else(|| missing("to"))?;
    layers(move |c| {
        let x = c.labelled(0)?;
        c.cast(x, data_type)
    })
}

fn cast_like(node: &mut Node) -> Result<Lowering> {
    node.ignore(FLOAT8_ATTRIBUTES);
    layers(|c| c.cast_like(c.labelled(0)?, c.labelled(1)?))
}

fn bit_cast(node: &mut Node) -> Result<Lowering> {
    let to = node.data_type("to")?.ok_or_else(|| missing("to"))?;
    layers(move |c| {
        let x = c.input(0)?;
        let from = c.data_type(x);
        ensure!(from.bits() == to.bits(), "{from} and {to} differ in width");
        if from == to || !(from.is_float() || to.is_float()) {
            return c.cast(x, to);
        }
        let bits = c.value(x)?.with_info(TensorInfo::new(to, c.shape(x)))?;
        Ok(c.constant(bits)?)
    })
}
