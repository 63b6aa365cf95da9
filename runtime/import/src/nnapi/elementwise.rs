//! Operations that work element by element.

use tenon_graph::layers::{BinaryFunction, Comparison, Unary, UnaryFunction};
use tenon_graph::{DataType, TensorId};

use super::Lowering::{As, One};
use super::{Call, Operation};
use crate::Result;
use crate::tflite::dialect::relabel;

pub(super) const OPERATIONS: &[Operation] = &[
    ("ABS", As("ABS")),
    ("ELU", One(elu)),
    ("EXP", As("EXP")),
    ("FLOOR", As("FLOOR")),
    ("HARD_SWISH", As("HARD_SWISH")),
    ("LOG", As("LOG")),
    ("LOGICAL_NOT", As("LOGICAL_NOT")),
    ("LOGISTIC", As("LOGISTIC")),
    ("NEG", As("NEG")),
    ("RELU", As("RELU")),
    ("RELU1", As("RELU_N1_TO_1")),
    ("RELU6", As("RELU6")),
    ("RSQRT", As("RSQRT")),
    ("SIN", As("SIN")),
    ("SQRT", As("SQRT")),
    ("TANH", As("TANH")),
    ("ADD", One(|c| fused(c, "ADD"))),
    ("DIV", One(divide)),
    ("LOGICAL_AND", As("LOGICAL_AND")),
    ("LOGICAL_OR", As("LOGICAL_OR")),
    ("MAXIMUM", As("MAXIMUM")),
    ("MINIMUM", As("MINIMUM")),
    ("MUL", One(|c| fused(c, "MUL"))),
    ("POW", As("POW")),
    ("PRELU", As("PRELU")),
    ("SUB", One(|c| fused(c, "SUB"))),
    ("EQUAL", As("EQUAL")),
    ("GREATER", As("GREATER")),
    ("GREATER_EQUAL", As("GREATER_EQUAL")),
    ("LESS", As("LESS")),
    ("LESS_EQUAL", As("LESS_EQUAL")),
    ("NOT_EQUAL", As("NOT_EQUAL")),
    ("SELECT", As("SELECT_V2")),
    ("CAST", One(cast)),
    ("DEQUANTIZE", As("DEQUANTIZE")),
    ("QUANTIZE", As("QUANTIZE")),
];

fn elu(c: &mut Call) -> Result<TensorId> {
    let (x, alpha) = (c.input(0)?, c.real(1)?);
    Ok(c.add(Unary::new().function(UnaryFunction::Elu).alpha(alpha), &[x])?)
}

/// A function of two tensors, with a fused activation.
fn fused(c: &mut Call, operator: &'static str) -> Result<TensorId> {
    let activation = c.activation(2)?;
    c.tflite(operator, &[activation], &[c.input(0)?, c.input(1)?])
}

/// Integers round down, where TFLite's round towards zero.
fn divide(c: &mut Call) -> Result<TensorId> {
    let (a, b) = (c.input(0)?, c.input(1)?);
    if c.data_type(a).is_float() {
        return fused(c, "DIV");
    }
    // A divisor of zero gives zero on Android, and would fail a layer's run.
    let (zero, one) = (c.scalar_like(b, 0.0)?, c.scalar_like(b, 1.0)?);
    let is_zero = c.compare(Comparison::Equal, b, zero)?;
    let (divisor, activation) = (c.select(is_zero, one, b)?, c.activation(2)?);
    let quotient = c.tflite("FLOOR_DIV", &[activation], &[a, divisor])?;
    c.select(is_zero, zero, quotient)
}

fn cast(c: &mut Call) -> Result<TensorId> {
    let (mut x, output) = (c.input(0)?, c.outputs[0].info()?);
    if (c.data_type(x), output.data_type()) == (DataType::Int32, DataType::Uint8) {
        // Android saturates, where a `Cast` layer wraps.
        x = c.binary_scalar(BinaryFunction::Max, x, 0.0)?;
        x = c.binary_scalar(BinaryFunction::Min, x, 255.0)?;
    }
    relabel(c, x, &output)
}
