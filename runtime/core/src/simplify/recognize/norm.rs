//! Layer and RMS normalisation over the last axis.
//!
//! A scale and a bias after the norm are fused later, by `fuse::channels`. Casts between floats may
//! occur anywhere in the pattern, so the matchers here look through them.

use tenon_graph::layers::{BinaryFunction, LayerNorm, ReduceFunction, UnaryFunction};
use tenon_graph::{DataType, Op, Shape};

use super::is_about;
use crate::simplify::draft::{Draft, NodeId, ValueId};
use BinaryFunction::{Add, Div, Mul, Pow, SquaredDifference, Sub};

/// `deviations / sqrt(mean(deviations²) + epsilon)`.
pub fn recognize_norm(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let output = draft.output(node);
    let (deviations, padded) = match binary(draft, output, Div) {
        Some([deviations, divisor]) => (deviations, root(draft, divisor)?),
        None => either(binary(draft, output, Mul)?, |a, b| Some((a, inverse_root(draft, b)?)))?,
    };
    let (squares, epsilon) = variance(draft, padded)?;
    let centred =
        binary(draft, deviations, Sub).filter(|&[x, centre]| mean(draft, centre) == Some(x));
    let fits = square(draft, squares) == Some(deviations)
        || centred.is_some_and(|operands| is_squared_difference(draft, squares, operands));
    let x = fits.then(|| centred.map_or(deviations, |[x, _]| x))?;
    normalize(draft, LayerNorm::new().epsilon(epsilon).rms(centred.is_none()), x, output)
}

/// TensorFlow's form: `x * factor + (bias - mean(x) * factor)`, where `factor` is the inverse
/// deviation, perhaps times a scale.
pub fn recognize_distributed_norm(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let output = draft.output(node);
    let (x, centre, factor, bias) = either(binary(draft, output, Add)?, |scaled, offset| {
        let [bias, shift] = binary(draft, offset, Sub)?;
        let (centre, factor, x) = either(binary(draft, shift, Mul)?, |centre, factor| {
            Some((centre, factor, mean(draft, centre)?))
        })?;
        either(binary(draft, scaled, Mul)?, |a, b| {
            ((a, b) == (x, factor)).then_some((x, centre, factor, bias))
        })
    })?;
    let (padded, scale) = match inverse_root(draft, factor) {
        Some(padded) => (padded, None),
        None => {
            either(binary(draft, factor, Mul)?, |a, b| Some((inverse_root(draft, a)?, Some(b))))?
        }
    };
    let (squares, epsilon) = variance(draft, padded)?;
    if !is_squared_difference(draft, squares, [x, centre]) {
        return None;
    }
    let mut result = normalize(draft, LayerNorm::new().epsilon(epsilon), x, output)?;
    for (function, operand) in scale.map(|scale| (Mul, scale)).into_iter().chain([(Add, bias)]) {
        let operand = draft.cast(operand, draft.data_type(output))?;
        result = draft.add(function, &[result, operand])?;
    }
    Some(result)
}

/// Turns `sum(x) / n` into a mean. The fused layer does not overflow in `Float16`, and the mean of
/// equal terms is exactly that term.
pub fn recognize_mean(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let output = draft.output(node);
    let (sum, by) = draft.scaled(output).filter(|_| draft.fits_f32(output))?;
    let mut summing = draft.private_producer(sum)?;
    if let Op::Reshape(_) = draft[summing].op {
        summing = draft.private_producer(draft.input(summing))?;
    }
    let Op::Reduce(reduce) = &draft[summing].op else { return None };
    let (reduce, terms) = (reduce.clone(), draft.input(summing));
    let count = reduce.axes.iter().map(|&axis| draft.shape(terms)[axis]).product::<usize>() as f32;
    // `sum * (1 / n)` rounds differently from `sum / n`, and a model may compare the result.
    let divides = draft.with_scalar(output, Div) == Some((sum, count))
        || (draft.data_type(sum) == DataType::Float16
            && is_about(by * count, 1.0, DataType::Float16));
    if reduce.function != ReduceFunction::Sum || !divides {
        return None;
    }
    let mean = draft.add(reduce.function(ReduceFunction::Mean), &[terms])?;
    draft.reshape(mean, &Shape::from_slice(draft.shape(output)))
}

/// `layer` on `x` with a scale of 1, in the type of `output`.
fn normalize(draft: &mut Draft, layer: LayerNorm, x: ValueId, output: ValueId) -> Option<ValueId> {
    let channels = *draft.shape(x).last().filter(|_| draft.fits_f32(x))?;
    let (data_type, one) = (draft.common_type(&[x, output]), draft.filled(&[1], 1.0f32)?);
    let (x, one) = (draft.cast(x, data_type)?, draft.cast(one, data_type)?);
    let ones = draft.broadcast(one, &[channels])?;
    let result = draft.add(layer, &[x, ones])?;
    draft.cast(result, draft.data_type(output))
}

/// Tries two operands in both orders.
fn either<T>([a, b]: [ValueId; 2], test: impl Fn(ValueId, ValueId) -> Option<T>) -> Option<T> {
    test(a, b).or_else(|| test(b, a))
}

fn unary(draft: &Draft, value: ValueId, function: UnaryFunction) -> Option<ValueId> {
    draft.unary(value, function).map(|x| draft.uncast(x))
}

fn binary(draft: &Draft, value: ValueId, function: BinaryFunction) -> Option<[ValueId; 2]> {
    draft.binary(value, function).map(|operands| operands.map(|x| draft.uncast(x)))
}

/// `x`, if `value` is `sqrt(x)`.
pub(super) fn root(draft: &Draft, value: ValueId) -> Option<ValueId> {
    unary(draft, value, UnaryFunction::Sqrt).or_else(|| power(draft, value, 0.5))
}

/// `x`, if `value` is `1 / sqrt(x)`.
pub(super) fn inverse_root(draft: &Draft, value: ValueId) -> Option<ValueId> {
    let over = || binary(draft, value, Div).filter(|&[a, _]| draft.scalar(a) == Some(1.0));
    let reciprocal = || unary(draft, value, UnaryFunction::Reciprocal).or_else(|| Some(over()?[1]));
    unary(draft, value, UnaryFunction::Rsqrt)
        .or_else(|| root(draft, reciprocal()?))
        .or_else(|| power(draft, value, -0.5))
}

/// `squares` and `epsilon`, if `value` is `mean(squares) + epsilon`. The addition is optional: in
/// 16 bits a small epsilon rounds to zero, and an earlier rule drops `x + 0`.
fn variance(draft: &Draft, value: ValueId) -> Option<(ValueId, f32)> {
    let (variance, epsilon) = draft.with_scalar(value, Add).unwrap_or((value, 0.0));
    Some((mean(draft, draft.uncast(variance))?, epsilon))
}

/// `x`, if `value` is its mean along the last axis.
fn mean(draft: &Draft, value: ValueId) -> Option<ValueId> {
    let reduced = |value, function| {
        let node = draft.producer(value)?;
        let Op::Reduce(reduce) = &draft[node].op else { return None };
        let last = draft.shape(value).len().checked_sub(1)?;
        let fits = reduce.function == function && reduce.axes == [last];
        fits.then(|| draft.uncast(draft.input(node)))
    };
    reduced(value, ReduceFunction::Mean).or_else(|| {
        let (sum, by) = draft.scaled(value)?;
        let x = reduced(draft.uncast(sum), ReduceFunction::Sum)?;
        is_about(by * *draft.shape(x).last()? as f32, 1.0, draft.data_type(value)).then_some(x)
    })
}

/// `x`, if `value` is `x²`.
pub(super) fn square(draft: &Draft, value: ValueId) -> Option<ValueId> {
    unary(draft, value, UnaryFunction::Square)
        .or_else(|| binary(draft, value, Mul).and_then(|[a, b]| (a == b).then_some(a)))
        .or_else(|| power(draft, value, 2.0))
}

fn power(draft: &Draft, value: ValueId, exponent: f32) -> Option<ValueId> {
    let (x, found) = draft.with_scalar(value, Pow)?;
    (found == exponent).then(|| draft.uncast(x))
}

fn is_squared_difference(draft: &Draft, value: ValueId, [a, b]: [ValueId; 2]) -> bool {
    let operands = binary(draft, value, SquaredDifference);
    let operands = operands.or_else(|| binary(draft, square(draft, value)?, Sub));
    operands == Some([a, b]) || operands == Some([b, a])
}
