//! Operators that work element by element.

use tenon_graph::layers::{
    Binary, BinaryFunction, Bounds, Clamp, Comparison, ReduceFunction, Unary, UnaryFunction,
};
use tenon_graph::{DataType, Op, Operand, TensorId};

use super::activation::{Activation, RELU_N1_TO_1};
use super::elements::{compute, relabel, requantize, scaled, widen};
use super::{Operands, Operator, Prepared, Site, builtin, custom, one};
use crate::Result;
use crate::budget::Effort;
use crate::tracer::Tracer;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Operator] = &[
    builtin(8, "FLOOR", 1, |_| unary(UnaryFunction::Floor)),
    builtin(14, "LOGISTIC", 1, |_| unary(UnaryFunction::Sigmoid)),
    builtin(19, "RELU", 1, |_| clamp(Bounds::RELU)),
    builtin(20, "RELU_N1_TO_1", 1, |_| clamp(RELU_N1_TO_1)),
    builtin(21, "RELU6", 1, |_| clamp(Bounds::RELU6)),
    builtin(28, "TANH", 1, |_| unary(UnaryFunction::Tanh)),
    builtin(47, "EXP", 1, |_| unary(UnaryFunction::Exp)),
    builtin(59, "NEG", 1, |_| unary(UnaryFunction::Neg)),
    builtin(66, "SIN", 1, |_| unary(UnaryFunction::Sin)),
    builtin(73, "LOG", 1, |_| unary(UnaryFunction::Log)),
    builtin(75, "SQRT", 1, |_| unary(UnaryFunction::Sqrt)),
    builtin(76, "RSQRT", 1, |_| unary(UnaryFunction::Rsqrt)),
    builtin(87, "LOGICAL_NOT", 1, |_| unary(UnaryFunction::Not)),
    builtin(92, "SQUARE", 1, |_| unary(UnaryFunction::Square)),
    builtin(98, "LEAKY_RELU", 1, leaky_relu),
    builtin(101, "ABS", 1, |_| unary(UnaryFunction::Abs)),
    builtin(104, "CEIL", 1, |_| unary(UnaryFunction::Ceil)),
    builtin(108, "COS", 1, |_| unary(UnaryFunction::Cos)),
    builtin(111, "ELU", 1, |_| unary(Unary::new().function(UnaryFunction::Elu).alpha(1.0))),
    builtin(116, "ROUND", 1, |_| unary(UnaryFunction::Round)),
    builtin(117, "HARD_SWISH", 1, |_| unary(UnaryFunction::HardSwish)),
    builtin(147, "BUCKETIZE", 1, bucketize),
    builtin(150, "GELU", 1, gelu),
    builtin(152, "RELU_0_TO_1", 1, |_| clamp(Bounds { min: 0.0, max: 1.0 })),
    builtin(158, "SIGN", 1, |_| unary(UnaryFunction::Sign)),
    custom("FlexErf", 1, |_| unary(UnaryFunction::Erf)),

    builtin(0, "ADD", 2, |site| binary(site, BinaryFunction::Add)),
    builtin(18, "MUL", 2, |site| binary(site, BinaryFunction::Mul)),
    builtin(41, "SUB", 2, |site| binary(site, BinaryFunction::Sub)),
    builtin(42, "DIV", 2, |site| binary(site, BinaryFunction::Div)),
    builtin(54, "PRELU", 2, |site| binary(site, BinaryFunction::Prelu)),
    builtin(55, "MAXIMUM", 2, |site| binary(site, BinaryFunction::Max)),
    builtin(57, "MINIMUM", 2, |site| binary(site, BinaryFunction::Min)),
    builtin(78, "POW", 2, |site| binary(site, BinaryFunction::Pow)),
    builtin(84, "LOGICAL_OR", 2, |site| binary(site, BinaryFunction::Or)),
    builtin(86, "LOGICAL_AND", 2, |site| binary(site, BinaryFunction::And)),
    builtin(90, "FLOOR_DIV", 2, |site| binary(site, BinaryFunction::FloorDiv)),
    builtin(95, "FLOOR_MOD", 2, |site| binary(site, BinaryFunction::FloorMod)),
    builtin(99, "SQUARED_DIFFERENCE", 2, |site| binary(site, BinaryFunction::SquaredDifference)),
    builtin(106, "ADD_N", 1, |_| one(add_n)),
    builtin(156, "ATAN2", 2, |site| binary(site, BinaryFunction::Atan2)),
    builtin(160, "BITWISE_XOR", 2, |site| binary(site, BinaryFunction::Xor)),
    builtin(161, "RIGHT_SHIFT", 2, |site| binary(site, BinaryFunction::ShiftRight)),

    builtin(58, "LESS", 2, |_| compare(Comparison::Less)),
    builtin(61, "GREATER", 2, |_| compare(Comparison::Greater)),
    builtin(62, "GREATER_EQUAL", 2, |_| compare(Comparison::GreaterOrEqual)),
    builtin(63, "LESS_EQUAL", 2, |_| compare(Comparison::LessOrEqual)),
    builtin(71, "EQUAL", 2, |_| compare(Comparison::Equal)),
    builtin(72, "NOT_EQUAL", 2, |_| compare(Comparison::NotEqual)),
    builtin(64, "SELECT", 3, |_| one(select_rows)),
    builtin(123, "SELECT_V2", 3, |_| one(|t, operands| select(t, operands.input(0)?, operands))),

    builtin(162, "STABLEHLO_LOGISTIC", 1, |_| unary(UnaryFunction::Sigmoid)),
    builtin(163, "STABLEHLO_ADD", 2, |site| binary(site, BinaryFunction::Add)),
    builtin(164, "STABLEHLO_DIVIDE", 2, |site| binary(site, BinaryFunction::Div)),
    builtin(165, "STABLEHLO_MULTIPLY", 2, |site| binary(site, BinaryFunction::Mul)),
    builtin(166, "STABLEHLO_MAXIMUM", 2, |site| binary(site, BinaryFunction::Max)),
    builtin(175, "STABLEHLO_ABS", 1, |_| unary(UnaryFunction::Abs)),
    builtin(176, "STABLEHLO_AND", 2, |site| binary(site, BinaryFunction::And)),
    builtin(177, "STABLEHLO_COSINE", 1, |_| unary(UnaryFunction::Cos)),
    builtin(178, "STABLEHLO_EXPONENTIAL", 1, |_| unary(UnaryFunction::Exp)),
    builtin(179, "STABLEHLO_FLOOR", 1, |_| unary(UnaryFunction::Floor)),
    builtin(180, "STABLEHLO_LOG", 1, |_| unary(UnaryFunction::Log)),
    builtin(181, "STABLEHLO_MINIMUM", 2, |site| binary(site, BinaryFunction::Min)),
    builtin(182, "STABLEHLO_NEGATE", 1, |_| unary(UnaryFunction::Neg)),
    builtin(183, "STABLEHLO_OR", 2, |site| binary(site, BinaryFunction::Or)),
    builtin(184, "STABLEHLO_POWER", 2, |site| binary(site, BinaryFunction::Pow)),
    builtin(185, "STABLEHLO_REMAINDER", 2, |site| binary(site, BinaryFunction::Rem)),
    builtin(186, "STABLEHLO_RSQRT", 1, |_| unary(UnaryFunction::Rsqrt)),
    builtin(187, "STABLEHLO_SELECT", 3, |_| one(select_rows)),
    builtin(188, "STABLEHLO_SUBTRACT", 2, |site| binary(site, BinaryFunction::Sub)),
    builtin(189, "STABLEHLO_TANH", 1, |_| unary(UnaryFunction::Tanh)),
    builtin(207, "STABLEHLO_SHIFT_LEFT", 2, |site| binary(site, BinaryFunction::ShiftLeft)),
];

fn unary(op: impl Into<Op>) -> Prepared {
    let op = op.into();
    one(move |t, operands| compute(t, op.clone(), &[operands.input(0)?], operands.output()?))
}

fn clamp(bounds: Bounds) -> Prepared {
    unary(Clamp::new().bounds(bounds))
}

fn leaky_relu(site: &Site) -> Prepared {
    unary(Unary::new().function(UnaryFunction::LeakyRelu).alpha(site.options().float("alpha")))
}

fn gelu(site: &Site) -> Prepared {
    let approximate = site.options().flag("approximate");
    unary(if approximate { UnaryFunction::GeluTanh } else { UnaryFunction::Gelu })
}

fn binary(site: &Site, function: BinaryFunction) -> Prepared {
    let activation = Activation::of(site)?;
    let layer = Binary::new().function(function).activation(activation.bounds());
    one(move |t, operands| {
        let [a, b] = operands.inputs()?;
        let (a, b) = (scale_zeros(t, a, b)?, scale_zeros(t, b, a)?);
        let [a, mut b] = t.equalize([a, b])?;
        // With 16-bit activations, a learnt operand can still have 8 bits.
        if t.data_type(a).bits() > t.data_type(b).bits() {
            b = widen(t, b, t.data_type(a))?;
        }
        let y = compute(t, layer.clone(), &[a, b], operands.output()?)?;
        activation.finish(t, y)
    })
}

/// The converter gives a constant of zeros no scale. Any will do, so it gets that of `other`.
fn scale_zeros(t: &mut Tracer, x: TensorId, other: TensorId) -> Result<TensorId> {
    let Operand { info, constant, .. } = t.graph().operand(x);
    let (None, Some(data), Some((scale, _))) =
        (info.quantization(), constant, t.info(other).uniform_quantization())
    else {
        return Ok(x);
    };
    t.budget.spend(Effort::Read, data.size())?;
    let is_zero = data.bytes()?.iter().all(|&byte| byte == 0);
    if is_zero { relabel(t, x, &scaled(t.data_type(other), scale)) } else { Ok(x) }
}

fn add_n(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let terms = operands.all()?;
    let mut sum = widen(t, terms[0], DataType::Int32)?;
    // Partial sums keep the first term's scale in 32 bits, where they cannot saturate.
    for &term in &terms[1..] {
        let term = widen(t, term, DataType::Int32)?;
        sum = t.binary(BinaryFunction::Add, sum, term)?;
    }
    requantize(t, sum, &operands.output()?.info()?)
}

fn compare(comparison: Comparison) -> Prepared {
    one(move |t, operands| t.compare(comparison, operands.input(0)?, operands.input(1)?))
}

/// A vector condition applies along the first axis, where broadcasting would use the last.
fn select_rows(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [condition, x] = operands.inputs()?;
    let mut shape = t.shape(condition);
    shape.resize(t.rank(x).max(shape.len()), 1);
    let condition = t.reshape(condition, shape)?;
    select(t, condition, operands)
}

fn select(t: &mut Tracer, condition: TensorId, operands: &Operands) -> Result<TensorId> {
    let ([_, a, b], output) = (operands.inputs()?, operands.output()?.info()?);
    let (a, b) = (requantize(t, a, &output)?, requantize(t, b, &output)?);
    t.select(condition, a, b)
}

/// Counts the boundaries that each element has reached.
fn bucketize(site: &Site) -> Prepared {
    let boundaries =
        Vec::from_iter(site.options().floats("boundaries").iter().copied().map(f64::from));
    one(move |t, operands| {
        let x = operands.input(0)?;
        let (last, data_type) = (t.rank(x), t.data_type(x));
        // An integer reaches a boundary when it reaches the next whole number.
        let place = |&boundary: &f64| if data_type.is_float() { boundary } else { boundary.ceil() };
        let boundaries: Vec<_> = boundaries.iter().map(place).collect();
        let boundaries = t.floats(data_type, &[boundaries.len()], &boundaries)?;
        let x = t.unsqueeze(x, &[last])?;
        let reached = t.compare(Comparison::GreaterOrEqual, x, boundaries)?;
        let reached = t.cast(reached, DataType::Int32)?;
        t.reduce(ReduceFunction::Sum, reached, &[last], false)
    })
}
