//! Elementwise layers on any type: casts, comparisons, integers and the rarer float functions.
//!
//! A piece of each operand is broadcast and converted to `f32`, `f64` or `i64`. So each function is
//! one simple loop, whatever the shapes and the types.

mod compute_type;

use std::sync::atomic::{AtomicBool, Ordering};

use tenon_plugin::graph::layers::{Binary, BinaryFunction, Bounds, Comparison, UnaryFunction};
use tenon_plugin::graph::{DataType, Op, TensorInfo};
use tenon_plugin::{Error, Result};

pub use self::compute_type::ComputeType;
use super::{Buffers, Step, no_kernel};
use crate::machine::{Machine, Workers};

/// The elements that are converted at a time.
const PIECE: usize = 256;

/// Replaces the first operand's values by the results, and says whether all are defined.
type Function<N> = Box<dyn Fn(&mut [N], [&[N]; 2]) -> bool + Send + Sync>;

/// Reads a tensor as if it were broadcast to an output.
pub struct Operand {
    data_type: DataType,
    /// The output's sizes with this operand's strides, innermost first. The first stride is 0 or 1.
    axes: Vec<(usize, usize)>,
}

impl Operand {
    pub fn new(info: &TensorInfo, output: &TensorInfo) -> Self {
        let (mut axes, mut count) = (Vec::<(usize, usize)>::new(), 1);
        for (&size, &own) in output.shape().iter().zip(info.shape()).rev() {
            let stride = if own == 1 { 0 } else { count };
            match axes.last_mut() {
                _ if size == 1 => {}
                Some((inner, step)) if *inner * *step == stride => *inner *= size,
                _ => axes.push((size, stride)),
            }
            count *= own;
        }
        axes.resize(axes.len().max(1), (1, 0));
        Self { data_type: info.data_type(), axes }
    }

    /// Fills `values` with what the output's elements from `first` on read.
    pub fn load<N: ComputeType>(&self, bytes: &[u8], mut first: usize, mut values: &mut [N]) {
        let (width, stride) = self.axes[0];
        while let Some(run) = values.split_off_mut(..values.len().min(width - first % width))
            && !run.is_empty()
        {
            let (mut rest, mut start) = (first, 0);
            for (size, stride) in &self.axes {
                (rest, start) = (rest / size, start + rest % size * stride);
            }
            let distinct = if stride == 0 { 1 } else { run.len() };
            let (read, repeated) = run.split_at_mut(distinct);
            N::load(self.data_type, &bytes[start * self.data_type.alignment()..], read);
            repeated.fill(read[0]);
            first += run.len();
        }
    }
}

struct Generic<N> {
    operands: Vec<Operand>,
    function: Function<N>,
    output: DataType,
    /// The elements that one task takes.
    chunk: usize,
    workers: Workers,
}

/// A step that applies `function` to up to three inputs.
fn step<N: ComputeType>(
    machine: &Machine,
    inputs: &[&TensorInfo],
    output: &TensorInfo,
    function: Function<N>,
) -> Box<dyn Step> {
    let count = output.element_count();
    let threads = machine.threads_for(count * inputs.len() / 2);
    Box::new(Generic {
        operands: inputs.iter().map(|info| Operand::new(info, output)).collect(),
        function,
        output: output.data_type(),
        chunk: count.div_ceil(threads).next_multiple_of(PIECE),
        workers: machine.workers(threads, 0),
    })
}

impl<N: ComputeType> Step for Generic<N> {
    fn run(&self, machine: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        let (size, is_undefined) = (self.output.alignment(), AtomicBool::new(false));
        self.workers.run_chunks(
            machine,
            (output, self.chunk * size),
            &mut [],
            |index, output, _| {
                let mut pieces = [[N::zeroed(); PIECE]; 3];
                let firsts = (index * self.chunk..).step_by(PIECE);
                for (first, output) in firsts.zip(output.chunks_mut(PIECE * size)) {
                    let mut values =
                        pieces.each_mut().map(|piece| &mut piece[..output.len() / size]);
                    for (place, operand) in self.operands.iter().enumerate() {
                        operand.load(inputs(place), first, values[place]);
                    }
                    let [results, second, third] = &mut values;
                    if !(self.function)(results, [second, third]) {
                        is_undefined.store(true, Ordering::Relaxed);
                    }
                    N::store(self.output, results, output);
                }
            },
        );
        match is_undefined.into_inner() {
            true => Err(Error::failed("an integer is divided by zero")),
            false => Ok(()),
        }
    }
}

/// A function of two values, or of the first, that may have no result.
fn partial<N: ComputeType>(
    function: impl Fn(N, N) -> Option<N> + Send + Sync + 'static,
) -> Function<N> {
    Box::new(move |values, [others, _]| {
        let mut is_defined = true;
        for (a, &b) in values.iter_mut().zip(others) {
            let result = function(*a, b);
            is_defined &= result.is_some();
            *a = result.unwrap_or(b);
        }
        is_defined
    })
}

fn total<N: ComputeType>(function: impl Fn(N, N) -> N + Send + Sync + 'static) -> Function<N> {
    partial(move |a, b| Some(function(a, b)))
}

pub fn cast(machine: &Machine, input: &TensorInfo, output: &TensorInfo) -> Result<Box<dyn Step>> {
    let types = [input.data_type(), output.data_type()];
    if types.iter().any(|data_type| data_type.bits() < 8) {
        return Err(Error::unsupported("it does not cast values of under 8 bits"));
    }
    Ok(if types.contains(&DataType::Float64) {
        step::<f64>(machine, &[input], output, Box::new(|_, _| true))
    } else if types.iter().any(|data_type| data_type.is_float()) {
        step::<f32>(machine, &[input], output, Box::new(|_, _| true))
    } else {
        step::<i64>(machine, &[input], output, Box::new(|_, _| true))
    })
}

/// Elements of any width pass as integers, which keeps their bits.
pub fn select(machine: &Machine, inputs: &[&TensorInfo], output: &TensorInfo) -> Box<dyn Step> {
    let bits = match output.data_type().bits() {
        8 => DataType::Uint8,
        16 => DataType::Uint16,
        32 => DataType::Uint32,
        _ => DataType::Uint64,
    };
    let [yes, no, output] =
        [inputs[1], inputs[2], output].map(|it| TensorInfo::new(bits, it.shape()));
    let function = |conditions: &mut [i64], [yes, no]: [&[i64]; 2]| {
        for ((value, &yes), &no) in conditions.iter_mut().zip(yes).zip(no) {
            *value = if *value != 0 { yes } else { no };
        }
        true
    };
    step(machine, &[inputs[0], &yes, &no], &output, Box::new(function))
}

pub fn compare(
    machine: &Machine,
    comparison: Comparison,
    inputs: &[&TensorInfo],
    output: &TensorInfo,
) -> Result<Box<dyn Step>> {
    let predicate = Predicate::of(comparison)?;
    let (data_type, is_quantized) = (inputs[0].data_type(), inputs[0].quantization().is_some());
    Ok(if data_type == DataType::Float64 || is_quantized {
        let [a, b] = [0, 1].map(|side| inputs[side].uniform_quantization().unwrap_or((1.0, 0)));
        let real = |x: f64, (scale, zero): (f32, i32)| (x - f64::from(zero)) * f64::from(scale);
        let function = move |x, y| f64::from(predicate.on(real(x, a), real(y, b)));
        step(machine, inputs, output, total(function))
    } else if data_type.is_float() {
        step(machine, inputs, output, total(move |a: f32, b| f32::from(predicate.on(a, b))))
    } else {
        // Flipping the sign bit orders unsigned values as signed ones.
        let flip = if data_type == DataType::Uint64 { i64::MIN } else { 0 };
        step(
            machine,
            inputs,
            output,
            total(move |a, b| i64::from(predicate.on(a ^ flip, b ^ flip))),
        )
    })
}

/// Whether less, equal and greater each count as true, and whether the result is negated.
#[derive(Clone, Copy)]
struct Predicate([bool; 3], bool);

impl Predicate {
    fn of(comparison: Comparison) -> Result<Self> {
        let orders = match comparison {
            Comparison::Equal | Comparison::NotEqual => [false, true, false],
            Comparison::Less => [true, false, false],
            Comparison::LessOrEqual => [true, true, false],
            Comparison::Greater => [false, false, true],
            Comparison::GreaterOrEqual => [false, true, true],
            other => return Err(no_kernel(other)),
        };
        Ok(Self(orders, comparison == Comparison::NotEqual))
    }

    fn on<N: ComputeType>(self, a: N, b: N) -> bool {
        let Self([less, equal, greater], opposite) = self;
        (less & (a < b) | equal & (a == b) | greater & (a > b)) ^ opposite
    }
}

/// `None` unless `op` is a float32 function that has no vector kernel.
pub fn float_binary(
    machine: &Machine,
    op: &Binary,
    inputs: &[&TensorInfo],
    output: &TensorInfo,
) -> Option<Box<dyn Step>> {
    let function: fn(f32, f32) -> f32 = match op.function {
        _ if output.data_type() != DataType::Float32 => return None,
        BinaryFunction::Pow => f32::powf,
        // In single precision 1 / 0.1 would round up to 10, though the quotient is less.
        BinaryFunction::FloorDiv => |a, b| (f64::from(a) / f64::from(b)).floor() as f32,
        BinaryFunction::FloorMod => |a, b| match a % b {
            rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        },
        BinaryFunction::Rem => |a, b| a % b,
        BinaryFunction::Atan2 => f32::atan2,
        _ => return None,
    };
    let Bounds { min, max } = op.activation;
    Some(step(machine, inputs, output, total(move |a, b| function(a, b).clamp(min, max))))
}

/// A `Unary`, `Binary` or `Clamp` of booleans or plain integers.
pub fn integer(
    machine: &Machine,
    op: &Op,
    inputs: &[&TensorInfo],
    output: &TensorInfo,
) -> Result<Box<dyn Step>> {
    let data_type = output.data_type();
    if data_type == DataType::Uint64 {
        return Err(Error::unsupported("it does not compute in uint64"));
    }
    let (function, bounds) = match op {
        Op::Unary(op) => (integer_unary(op.function, data_type)?, Bounds::NONE),
        Op::Binary(op) => (integer_binary(op.function)?, op.activation),
        Op::Clamp(op) => (total(|a, _| a), op.bounds),
        other => return Err(no_kernel(other.name())),
    };
    if bounds == Bounds::NONE {
        return Ok(step(machine, inputs, output, function));
    }
    // The result wraps to its own type before it is clamped.
    let range = data_type.integer_range().map_or((0, 1), |range| range.into_inner());
    let [least, greatest] = [range.0 as i64, range.1 as i64];
    let wrap =
        move |x: i64| (x.wrapping_sub(least) & greatest.wrapping_sub(least)).wrapping_add(least);
    let [min, max] =
        [bounds.min.ceil(), bounds.max.floor()].map(|x| (x as i64).clamp(least, greatest));
    let clamped = move |values: &mut [i64], others: [&[i64]; 2]| {
        let is_defined = function(values, others);
        values.iter_mut().for_each(|x| *x = wrap(*x).max(min).min(max));
        is_defined
    };
    Ok(step(machine, inputs, output, Box::new(clamped)))
}

fn integer_unary(function: UnaryFunction, data_type: DataType) -> Result<Function<i64>> {
    let ones = if data_type == DataType::Bool { 1 } else { -1 };
    Ok(match function {
        UnaryFunction::Abs => total(|x: i64, _| x.wrapping_abs()),
        UnaryFunction::Neg => total(|x: i64, _| x.wrapping_neg()),
        UnaryFunction::Sign => total(|x: i64, _| x.signum()),
        UnaryFunction::Square => total(|x: i64, _| x.wrapping_mul(x)),
        UnaryFunction::Not => total(move |x, _| x ^ ones),
        other => return Err(no_kernel(other)),
    })
}

fn integer_binary(function: BinaryFunction) -> Result<Function<i64>> {
    use BinaryFunction as F;
    // Whether rounding towards zero went up.
    let overshoots = |a: i64, b: i64| a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    Ok(match function {
        F::Add => total(i64::wrapping_add),
        F::Sub => total(i64::wrapping_sub),
        F::Mul => total(i64::wrapping_mul),
        F::Min => total(i64::min),
        F::Max => total(i64::max),
        F::SquaredDifference => total(|a: i64, b| a.wrapping_sub(b).wrapping_pow(2)),
        F::Prelu => total(|a: i64, b| if a < 0 { a.wrapping_mul(b) } else { a }),
        F::And => total(|a: i64, b| a & b),
        F::Or => total(|a: i64, b| a | b),
        F::Xor => total(|a: i64, b| a ^ b),
        F::ShiftLeft => total(|a: i64, b| if (0..64).contains(&b) { a << b } else { 0 }),
        F::ShiftRight => total(|a: i64, b| a >> b.cast_unsigned().min(63)),
        F::Div => dividing(i64::wrapping_div),
        F::Rem => dividing(i64::wrapping_rem),
        F::FloorDiv => dividing(move |a, b| a.wrapping_div(b) - i64::from(overshoots(a, b))),
        F::FloorMod => dividing(move |a, b| a.wrapping_rem(b) + b * i64::from(overshoots(a, b))),
        F::Pow => partial(power),
        other => return Err(no_kernel(other)),
    })
}

fn dividing(function: impl Fn(i64, i64) -> i64 + Send + Sync + 'static) -> Function<i64> {
    partial(move |a, b| (b != 0).then(|| function(a, b)))
}

/// A negative power is that of the reciprocal, which rounds towards zero.
fn power(base: i64, exponent: i64) -> Option<i64> {
    let mut square = if exponent < 0 { 1i64.checked_div(base)? } else { base };
    let (mut result, mut rest) = (1i64, exponent.unsigned_abs());
    while rest > 0 {
        result = if rest & 1 == 1 { result.wrapping_mul(square) } else { result };
        (square, rest) = (square.wrapping_mul(square), rest >> 1);
    }
    Some(result)
}
