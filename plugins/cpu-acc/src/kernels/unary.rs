//! Functions of one float.

use tenon_plugin::graph::layers::Bounds;

use super::interleave::{Interleaved, map_groups};
use super::lanes::map;
use super::math;
use crate::simd::Simd;

/// A function that [`unary`] applies.
#[derive(Debug, Clone, Copy)]
pub enum Function {
    Clamp(Bounds),
    Abs,
    Neg,
    Square,
    Sqrt,
    Rsqrt,
    Reciprocal,
    /// With ties to even.
    Round,
    Floor,
    Ceil,
    Exp,
    Log,
    Softplus,
    Sin,
    Cos,
    Tanh,
    Erf,
    Sigmoid,
    /// `x * sigmoid(x)`.
    Swish,
    HardSigmoid {
        slope: f32,
        offset: f32,
    },
    HardSwish,
    LeakyRelu(f32),
    Elu(f32),
    Gelu,
    GeluTanh,
    /// The value of the bits as an `i32`.
    FromInteger,
    /// A function that is too rare to have a vector form.
    Scalar(fn(f32) -> f32),
}

/// Applies `function` to `input`, or to the output itself if there is none.
pub fn unary<S: Simd>(simd: S, function: Function, input: Option<&[f32]>, output: &mut [f32]) {
    macro_rules! each {
        (|$x:ident| $result:expr) => {
            simd.vectorize(
                #[inline(always)]
                move || {
                    map(
                        simd,
                        input,
                        output,
                        #[inline(always)]
                        move |$x, _| $result,
                    )
                },
            )
        };
    }
    // For long dependency chains. The expression is compiled for interleaved and single vectors.
    macro_rules! interleaved {
        (|$simd:ident, $x:ident| $result:expr) => {
            simd.vectorize(
                #[inline(always)]
                move || {
                    let $simd = Interleaved(simd);
                    let (input, output) = map_groups(
                        simd,
                        input,
                        output,
                        #[inline(always)]
                        move |$x| $result,
                    );
                    let $simd = simd;
                    map(
                        simd,
                        input,
                        output,
                        #[inline(always)]
                        move |$x, _| $result,
                    )
                },
            )
        };
    }
    match function {
        Function::Clamp(Bounds { min, max }) => {
            // Unlike `Simd::clamp`, this keeps the sign of a zero on every instruction set.
            each!(|x| simd.min(simd.splat(max), simd.max(simd.splat(min), x)));
        }
        Function::FromInteger => each!(|x| simd.to_float(x)),
        Function::Abs => each!(|x| math::abs(simd, x)),
        Function::Neg => each!(|x| math::negate(simd, x)),
        Function::Square => each!(|x| simd.mul(x, x)),
        Function::Sqrt => each!(|x| simd.sqrt(x)),
        Function::Rsqrt => each!(|x| simd.div(simd.splat(1.0), simd.sqrt(x))),
        Function::Reciprocal => each!(|x| simd.div(simd.splat(1.0), x)),
        Function::Exp => interleaved!(|simd, x| math::exp_with_subnormals(simd, x)),
        Function::Round => each!(|x| math::round(simd, x)),
        Function::Floor => each!(|x| math::floor(simd, x)),
        Function::Ceil => each!(|x| math::negate(simd, math::floor(simd, math::negate(simd, x)))),
        Function::Log => each!(|x| math::log(simd, x)),
        Function::Softplus => each!(|x| math::softplus(simd, x)),
        Function::Sin => sines(simd, (0.0, f32::sin), input, output),
        Function::Cos => sines(simd, (1.0, f32::cos), input, output),
        Function::Tanh => interleaved!(|simd, x| math::tanh(simd, x)),
        Function::Erf => each!(|x| math::erf(simd, x)),
        Function::Sigmoid => interleaved!(|simd, x| math::sigmoid(simd, x)),
        Function::Swish => interleaved!(|simd, x| math::times_sigmoid(simd, x, x)),
        Function::HardSigmoid { slope, offset } => each!(|x| ramp(simd, x, slope, offset)),
        Function::HardSwish => each!(|x| simd.mul(x, ramp(simd, x, 1.0 / 6.0, 0.5))),
        Function::LeakyRelu(slope) => {
            each!(|x| below_zero(simd, x, simd.mul(x, simd.splat(slope))));
        }
        Function::Elu(scale) => {
            each!(|x| below_zero(
                simd,
                x,
                simd.mul(math::exp_minus_one(simd, x), simd.splat(scale))
            ));
        }
        Function::Gelu => interleaved!(|simd, x| math::gelu(simd, x)),
        Function::GeluTanh => interleaved!(|simd, x| math::gelu_tanh(simd, x)),
        Function::Scalar(function) => {
            for (index, result) in output.iter_mut().enumerate() {
                *result = function(input.map_or(*result, |input| input[index]));
            }
        }
    }
}

/// Applies [`math::sine`], and then `exact` to the large angles that it left as they were.
fn sines<S: Simd>(
    simd: S,
    (quarter_turns, exact): (f32, fn(f32) -> f32),
    input: Option<&[f32]>,
    output: &mut [f32],
) {
    let largest = simd.vectorize(
        #[inline(always)]
        || {
            let mut largest = simd.splat(0.0);
            let (input, output) = map_groups(
                simd,
                input,
                output,
                #[inline(always)]
                |group| {
                    for x in group {
                        largest = simd.max(math::abs(simd, x), largest);
                    }
                    math::sine(Interleaved(simd), group, quarter_turns)
                },
            );
            map(
                simd,
                input,
                output,
                #[inline(always)]
                |x, _| {
                    largest = simd.max(math::abs(simd, x), largest);
                    math::sine(simd, x, quarter_turns)
                },
            );
            simd.reduce_max(largest)
        },
    );
    if largest > math::MAX_ANGLE {
        output.iter_mut().filter(|y| y.abs() > math::MAX_ANGLE).for_each(|y| *y = exact(*y));
    }
}

#[inline(always)]
fn ramp<S: Simd>(simd: S, x: S::Vector, slope: f32, offset: f32) -> S::Vector {
    let line = simd.mul_add(x, simd.splat(slope), simd.splat(offset));
    simd.clamp(line, simd.splat(0.0), simd.splat(1.0))
}

/// `x`, or `result` where `x` is below zero.
#[inline(always)]
pub fn below_zero<S: Simd>(simd: S, x: S::Vector, result: S::Vector) -> S::Vector {
    simd.if_less(x, simd.splat(0.0), [result, x])
}
