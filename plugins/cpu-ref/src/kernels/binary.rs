//! Functions of two elements, which broadcast.

use tenon_plugin::Error;
use tenon_plugin::graph::TensorInfo;
use tenon_plugin::graph::layers::{Binary, BinaryFunction, Bounds, Compare, Comparison};

use super::unary::CHUNK;
use crate::fixed_point::{self, Multiplier};
use crate::format::{Format, Unit, scale, step_limits};
use crate::kernel::{Kernel, Signature};
use crate::number::{Number, is_real};
use crate::walk::Walk;

pub(super) fn binary(op: &Binary, layer: Signature) -> Option<Kernel> {
    let output = layer.outputs[0];
    let data_type = output.data_type();
    match op.function {
        BinaryFunction::Add | BinaryFunction::Sub if fixed_point::applies_to(output) => {
            Some(quantized_sum(op, layer))
        }
        BinaryFunction::Mul if fixed_point::applies_to(output) => {
            Some(quantized_product(op, layer))
        }
        _ if is_real(output) => {
            let function = real_function(op.function)?;
            let limits = f64::limits(op.activation, data_type);
            Some(zip(layer, Unit::Real, move |a, b| Some(function(a, b).within(limits))))
        }
        _ => {
            let function = integer_function(op.function)?;
            let [min, max] = i128::limits(Bounds::NONE, data_type);
            // The number of values is a power of two, so `max - min` is the mask of their bits.
            let wrap = move |x: i128| (x.wrapping_sub(min) & (max - min)) + min;
            let limits = i128::limits(op.activation, data_type);
            Some(zip(layer, Unit::Real, move |a, b| Some(wrap(function(a, b)?).within(limits))))
        }
    }
}

fn real_function(function: BinaryFunction) -> Option<fn(f64, f64) -> f64> {
    use BinaryFunction as F;
    Some(match function {
        F::Add => |a, b| a + b,
        F::Sub => |a, b| a - b,
        F::Mul => |a, b| a * b,
        F::Div => |a, b| a / b,
        F::Min => Number::lesser,
        F::Max => Number::greater,
        F::Pow => f64::powf,
        F::SquaredDifference => |a, b| (a - b) * (a - b),
        F::FloorDiv => |a, b| (a / b).floor(),
        F::FloorMod => |a, b| with_sign_of(a % b, b),
        F::Rem => |a, b| a % b,
        F::Prelu => prelu,
        F::Atan2 => f64::atan2,
        _ => return None,
    })
}

/// The function gives `None` for a division by zero.
fn integer_function(function: BinaryFunction) -> Option<fn(i128, i128) -> Option<i128>> {
    use BinaryFunction as F;
    Some(match function {
        F::Add => |a, b| Some(a + b),
        F::Sub => |a, b| Some(a - b),
        F::Mul => |a, b| Some(a.times(b)),
        F::Div => i128::checked_div,
        F::Min => |a, b| Some(a.min(b)),
        F::Max => |a, b| Some(a.max(b)),
        F::Pow => power,
        F::SquaredDifference => |a, b| Some((a - b).times(a - b)),
        F::FloorDiv => |a, b| Some((a - with_sign_of(a.checked_rem(b)?, b)) / b),
        F::FloorMod => |a, b| Some(with_sign_of(a.checked_rem(b)?, b)),
        F::Rem => i128::checked_rem,
        F::Prelu => |a, b| Some(prelu(a, b)),
        F::And => |a, b| Some(a & b),
        F::Or => |a, b| Some(a | b),
        F::Xor => |a, b| Some(a ^ b),
        F::ShiftLeft => |a, b| Some(a << shift_count(b)),
        F::ShiftRight => |a, b| Some(a >> shift_count(b)),
        _ => return None,
    })
}

fn with_sign_of<N: Number>(remainder: N, divisor: N) -> N {
    let differs = remainder != N::ZERO && (remainder < N::ZERO) != (divisor < N::ZERO);
    if differs { remainder.plus(divisor) } else { remainder }
}

fn prelu<N: Number>(x: N, slope: N) -> N {
    if x < N::ZERO { x.times(slope) } else { x }
}

/// A negative count, like a large one, shifts every bit out.
fn shift_count(count: i128) -> u32 {
    u32::try_from(count).map_or(64, |count| count.min(64))
}

fn power(base: i128, exponent: i128) -> Option<i128> {
    // A negative power is that of the reciprocal, which rounds towards zero.
    let base = if exponent < 0 { 1i128.checked_div(base)? } else { base };
    let (high, low) = ((exponent.unsigned_abs() >> 32) as u32, exponent.unsigned_abs() as u32);
    let upper = base.wrapping_pow(high).wrapping_pow(1 << 16).wrapping_pow(1 << 16);
    Some(upper.times(base.wrapping_pow(low)))
}

/// TFLite shifts both operands left for precision, brings them to one scale, and adds.
fn quantized_sum(op: &Binary, layer: Signature) -> Kernel {
    let output = layer.outputs[0];
    let headroom = f64::from(if output.data_type().bits() == 8 { 1 << 20 } else { 1 << 15 });
    let scales = [0, 1].map(|operand| f64::from(scale(layer.inputs[operand])));
    let common = 2.0 * scales[0].max(scales[1]);
    let [left, right] = scales.map(|scale| Multiplier::new(scale / common));
    let total = Multiplier::new(common / (headroom * f64::from(scale(output))));
    let sign = if op.function == BinaryFunction::Sub { -1.0 } else { 1.0 };
    let limits = step_limits(op.activation, output);
    zip(layer, Unit::Steps, move |a: f64, b| {
        let sum = left.apply(a * headroom) + sign * right.apply(b * headroom);
        Some(total.apply(sum).within(limits))
    })
}

fn quantized_product(op: &Binary, layer: Signature) -> Kernel {
    let [a, b] = [0, 1].map(|operand| f64::from(scale(layer.inputs[operand])));
    let multiplier = Multiplier::new(a * b / f64::from(scale(layer.outputs[0])));
    let limits = step_limits(op.activation, layer.outputs[0]);
    zip(layer, Unit::Steps, move |a: f64, b| Some(multiplier.apply(a * b).within(limits)))
}

pub(super) fn compare<N: Number>(op: &Compare, layer: Signature) -> Option<Kernel> {
    let holds: fn(&N, &N) -> bool = match op.comparison {
        Comparison::Equal => N::eq,
        Comparison::NotEqual => N::ne,
        Comparison::Less => N::lt,
        Comparison::LessOrEqual => N::le,
        Comparison::Greater => N::gt,
        Comparison::GreaterOrEqual => N::ge,
        _ => return None,
    };
    Some(zip(layer, Unit::Real, move |a, b| Some(if holds(&a, &b) { N::ONE } else { N::ZERO })))
}

fn zip<N: Number>(
    layer: Signature,
    unit: Unit,
    function: impl Fn(N, N) -> Option<N> + Send + Sync + 'static,
) -> Kernel {
    let tensors = [layer.inputs[0], layer.inputs[1], layer.outputs[0]];
    let walk = Walk::broadcast(layer.outputs[0].shape(), tensors.map(TensorInfo::shape));
    let formats = tensors.map(|info| Format::new(info, unit));
    Kernel::fallible(move |run| {
        let mut chunks = [[N::ZERO; CHUNK]; 2];
        let mut is_defined = true;
        walk.rows([0; 3], &mut |row| {
            for start in (0..walk.row.size).step_by(CHUNK) {
                let (at, length) = (walk.row.advance(row, start), CHUNK.min(walk.row.size - start));
                for (operand, chunk) in chunks.iter_mut().enumerate() {
                    let distinct = if walk.row.strides[operand] == 0 { 1 } else { length };
                    let (read, repeated) = chunk[..length].split_at_mut(distinct);
                    formats[operand].read(run.inputs[operand].bytes(), at[operand], read);
                    repeated.fill(read[0]);
                }
                let [results, others] = &mut chunks;
                for (a, &b) in results[..length].iter_mut().zip(&*others) {
                    let result = function(*a, b);
                    is_defined &= result.is_some();
                    *a = result.unwrap_or(N::ZERO);
                }
                formats[2].write(&mut results[..length], run.outputs[0].bytes_mut(), at[2]);
            }
        });
        if is_defined { Ok(()) } else { Err(Error::failed("an integer is divided by zero")) }
    })
}
