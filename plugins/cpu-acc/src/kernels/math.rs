//! Transcendental functions on vectors, to within a few units in the last place.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use super::interleave::Arithmetic;
use super::requantize::MAGIC_BIAS;
use crate::simd::Simd;

/// The coefficients start with that of the highest power.
#[inline(always)]
fn polynomial<S: Arithmetic, const N: usize>(simd: S, x: S::Vector, terms: [f32; N]) -> S::Vector {
    let mut sum = simd.splat(terms[0]);
    for &term in &terms[1..] {
        sum = simd.mul_add(sum, x, simd.splat(term));
    }
    sum
}

#[inline(always)]
pub fn abs<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    simd.and(x, simd.splat(f32::from_bits(u32::MAX >> 1)))
}

/// `magnitude`, which is positive, with the sign of `x`.
#[inline(always)]
pub fn with_sign<S: Arithmetic>(simd: S, magnitude: S::Vector, x: S::Vector) -> S::Vector {
    simd.xor(magnitude, simd.and(x, simd.splat(-0.0)))
}

#[inline(always)]
pub fn negate<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    simd.xor(x, simd.splat(-0.0))
}

/// Results below 1.7e-38 are zero, which saves time where they could not matter.
#[inline(always)]
fn exp<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    let (series, biased) = split_exp(simd, x, -87.3);
    simd.mul(series, simd.to_exponent(biased))
}

/// Like [`exp`], but with subnormal results.
#[inline(always)]
pub fn exp_with_subnormals<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    // Below this, the result rounds to zero.
    const LEAST: f32 = -104.0;
    const LIFT: u32 = 64;
    let (series, biased) = split_exp(simd, x, LEAST);
    // A small result is made `2^LIFT` times too large, and rounds as it is brought back.
    let (zero, small) = (simd.splat(0.0), simd.splat(-64.0));
    let lift = simd.if_less(x, small, [simd.splat(LIFT as f32), zero]);
    let back = simd.if_less(x, simd.splat(LEAST), [zero, simd.splat(1.0 / (1u128 << LIFT) as f32)]);
    let back = simd.if_less(x, small, [back, simd.splat(1.0)]);
    simd.mul(simd.mul(series, simd.to_exponent(simd.add(biased, lift))), back)
}

/// `exp(max(x, least))` is `2^n * exp(r)`, where `r` is within half of `ln 2` of zero. Returns the
/// factor for `r`, and a number that `to_exponent` turns into the factor for `n`.
#[inline(always)]
fn split_exp<S: Arithmetic>(simd: S, x: S::Vector, least: f32) -> (S::Vector, S::Vector) {
    // The first part of `ln 2` is short enough for its multiples to be exact.
    const PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    // `2^128` is not a float, so the power is `2^(n - 1)` and the series is doubled. At -87.3 the
    // bits of that power are all zero.
    const EXPONENT_BIAS: f32 = 126.0;
    const SERIES: [f32; 7] = [1.0 / 360.0, 1.0 / 60.0, 1.0 / 12.0, 1.0 / 3.0, 1.0, 2.0, 2.0];
    let x = simd.min(simd.splat(89.0), simd.max(simd.splat(least), x));
    let biased = simd.mul_add(x, simd.splat(LOG2_E), simd.splat(MAGIC_BIAS + EXPONENT_BIAS));
    let n = simd.sub(biased, simd.splat(MAGIC_BIAS + EXPONENT_BIAS));
    let r = simd.mul_add(n, simd.splat(-PARTS[1]), simd.mul_add(n, simd.splat(-PARTS[0]), x));
    (polynomial(simd, r, SERIES), biased)
}

/// `2^x` for an `x` that is not positive, by a minimax fit. Results below 8.3e-39 are zero.
#[inline(always)]
pub fn exp2_negative<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    const EXPONENT_BIAS: f32 = 127.0;
    #[allow(clippy::approx_constant, reason = "the fit moves it off `ln 2`")]
    const TERMS: [f32; 6] =
        [1.326_473_9e-3, 9.671_517e-3, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    let x = simd.max(simd.splat(-EXPONENT_BIAS), x);
    let biased = simd.add(x, simd.splat(MAGIC_BIAS + EXPONENT_BIAS));
    let fraction = simd.sub(x, simd.sub(biased, simd.splat(MAGIC_BIAS + EXPONENT_BIAS)));
    simd.mul(polynomial(simd, fraction, TERMS), simd.to_exponent(biased))
}

#[inline(always)]
pub fn exp_minus_one<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    const SERIES: [f32; 6] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];
    let near = simd.mul(x, polynomial(simd, x, SERIES));
    let far = simd.sub(exp(simd, x), simd.splat(1.0));
    simd.if_less(abs(simd, x), simd.splat(0.3), [near, far])
}

/// `2^((x - peak) * rate)`, for an `x` that is no greater than the peak.
#[inline(always)]
pub fn exp2_shifted<S: Arithmetic>(simd: S, x: S::Vector, [peak, rate]: [f32; 2]) -> S::Vector {
    exp2_negative(simd, simd.mul(simd.sub(x, simd.splat(peak)), simd.splat(rate)))
}

/// `numerator * sigmoid(x)`.
#[inline(always)]
pub fn times_sigmoid<S: Arithmetic>(simd: S, numerator: S::Vector, x: S::Vector) -> S::Vector {
    simd.div(numerator, simd.add(simd.splat(1.0), exp(simd, negate(simd, x))))
}

#[inline(always)]
pub fn sigmoid<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    times_sigmoid(simd, simd.splat(1.0), x)
}

#[inline(always)]
pub fn tanh<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    let grown = exp_minus_one(simd, simd.mul(abs(simd, x), simd.splat(-2.0)));
    let magnitude = simd.div(abs(simd, grown), simd.add(grown, simd.splat(2.0)));
    with_sign(simd, magnitude, x)
}

/// `1 - erf(x)` for positive `x`, by formula 7.1.26 of Abramowitz and Stegun: within 1.5e-7.
#[inline(always)]
fn erfc<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    const TERMS: [f32; 5] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let one = simd.splat(1.0);
    let t = simd.div(one, simd.mul_add(x, simd.splat(0.327_591_1), one));
    let bell = exp(simd, negate(simd, simd.mul(x, x)));
    simd.mul(simd.mul(polynomial(simd, t, TERMS), t), bell)
}

#[inline(always)]
pub fn erf<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    const SERIES: [f32; 6] = [-1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let size = abs(simd, x);
    let series = polynomial(simd, simd.mul(x, x), SERIES);
    let near = simd.mul(simd.mul(x, simd.splat(FRAC_2_SQRT_PI)), series);
    let far = with_sign(simd, simd.sub(simd.splat(1.0), erfc(simd, size)), x);
    simd.if_less(size, simd.splat(0.5), [near, far])
}

/// The normal distribution's tail is a power of two whose exponent is close to a polynomial. The
/// terms are a minimax fit that keeps the result within 2e-7 before rounding.
#[inline(always)]
pub fn gelu<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    const EXPONENT: [f32; 7] = [
        2.386_144e-5,
        -6.893_397_7e-4,
        7.823_499e-3,
        -0.053_027_656,
        -0.459_041_54,
        -1.151_121_9,
        -1.0,
    ];
    // From 14 on the tail rounds to zero, and further out the polynomial rises again.
    let size = simd.min(simd.splat(14.0), abs(simd, x));
    let tail = exp2_negative(simd, polynomial(simd, size, EXPONENT));
    simd.mul(x, simd.if_less(x, simd.splat(0.0), [tail, simd.sub(simd.splat(1.0), tail)]))
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`.
#[inline(always)]
pub fn gelu_tanh<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    const SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let factor = polynomial(simd, simd.mul(x, x), [SLOPE * 0.044_715, SLOPE]);
    times_sigmoid(simd, x, simd.mul(x, factor))
}

/// The largest angle that [`sine`] reduces. It has fewer than 2^15 quarter turns.
pub const MAX_ANGLE: f32 = 50_000.0;

/// `sin(x + quarter_turns * pi / 2)`, within 2e-7. An `x` beyond [`MAX_ANGLE`] is returned as it is.
#[inline(always)]
pub fn sine<S: Arithmetic>(simd: S, x: S::Vector, quarter_turns: f32) -> S::Vector {
    // Cody and Waite's reduction. The first three parts of `pi / 2` have at most 9 bits, so their
    // multiples are exact even without a fused multiply-add.
    const PARTS: [f32; 4] = [
        402.0 / (1u64 << 8) as f32,
        507.0 / (1u64 << 20) as f32,
        337.0 / (1u64 << 30) as f32,
        6.077_100_6e-11,
    ];
    const SINE: [f32; 5] = [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
    const COSINE: [f32; 6] =
        [-1.0 / 3_628_800.0, 1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0];
    let biased = simd.mul_add(x, simd.splat(FRAC_2_PI), simd.splat(MAGIC_BIAS));
    let (n, mut r) = (simd.sub(biased, simd.splat(MAGIC_BIAS)), x);
    for part in PARTS {
        r = simd.mul_add(n, simd.splat(-part), r);
    }
    let square = simd.mul(r, r);
    let sine = simd.mul(r, polynomial(simd, square, SINE));
    let cosine = polynomial(simd, square, COSINE);
    // In the exponent, each of the quadrant's two bits makes a normal float that can be compared.
    let quadrant = simd.to_exponent(simd.add(biased, simd.splat(quarter_turns)));
    let is_odd = simd.and(quadrant, simd.splat(f32::from_bits(1 << 23)));
    let is_negative = simd.and(quadrant, simd.splat(f32::from_bits(2 << 23)));
    let y = simd.if_less(simd.splat(0.0), is_odd, [cosine, sine]);
    let y = simd.if_less(simd.splat(0.0), is_negative, [negate(simd, y), y]);
    simd.if_less(simd.splat(MAX_ANGLE), abs(simd, x), [x, y])
}

/// `ln(1 + x)` for `x` from -0.5 to 1, by the series of `2 * atanh(x / (2 + x))`.
#[inline(always)]
fn log_near_one<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    const SERIES: [f32; 7] = [1.0 / 13.0, 1.0 / 11.0, 1.0 / 9.0, 1.0 / 7.0, 0.2, 1.0 / 3.0, 1.0];
    let doubled = simd.div(x, simd.mul_add(x, simd.splat(0.5), simd.splat(1.0)));
    let square = simd.mul(simd.mul(doubled, doubled), simd.splat(0.25));
    simd.mul(doubled, polynomial(simd, square, SERIES))
}

/// `ln(1 + exp(x))`.
#[inline(always)]
pub fn softplus<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    let rest = exp_with_subnormals(simd, negate(simd, abs(simd, x)));
    simd.add(simd.max(simd.splat(0.0), x), log_near_one(simd, rest))
}

/// Splits `x` into `2^n * m`, where `m` is within a factor of `sqrt(2)` of 1.
#[inline(always)]
pub fn log<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    const LEAST: i32 = FRAC_1_SQRT_2.to_bits().cast_signed();
    const MANTISSA: i32 = (1 << 23) - 1;
    const LIFT: f32 = (1 << 23) as f32;
    let (zero, normal) = (simd.splat(0.0), simd.splat(f32::MIN_POSITIVE));
    let lifted = simd.if_less(x, normal, [simd.mul(x, simd.splat(LIFT)), x]);
    let bits = simd.add_int(lifted, simd.splat_int(-LEAST));
    let m = simd.add_int(simd.and(bits, simd.splat_int(MANTISSA)), simd.splat_int(LEAST));
    let n = simd.to_float(simd.and(bits, simd.splat_int(!MANTISSA)));
    let back = simd.if_less(x, normal, [simd.splat(-23.0), zero]);
    let n = simd.mul_add(n, simd.splat(1.0 / LIFT), back);
    let y = simd.mul_add(n, simd.splat(LN_2), log_near_one(simd, simd.sub(m, simd.splat(1.0))));
    let y = simd.if_less(zero, x, [y, simd.splat(f32::NEG_INFINITY)]);
    let y = simd.if_less(x, zero, [simd.splat(f32::NAN), y]);
    simd.if_less(x, simd.splat(f32::INFINITY), [y, x])
}

/// To the nearest whole number, with ties to even.
#[inline(always)]
pub fn round<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    // From here on every float is whole, so adding this rounds a smaller one.
    let (size, whole) = (abs(simd, x), simd.splat((1 << 23) as f32));
    let rounded = simd.sub(simd.add(size, whole), whole);
    simd.if_less(size, whole, [with_sign(simd, rounded, x), x])
}

#[inline(always)]
pub fn floor<S: Arithmetic>(simd: S, x: S::Vector) -> S::Vector {
    let nearest = round(simd, x);
    simd.if_less(x, nearest, [simd.sub(nearest, simd.splat(1.0)), nearest])
}

/// The greater, or NaN if either is.
#[inline(always)]
pub fn strict_max<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    simd.if_nan(b, [b, simd.max(b, a)])
}

/// The lesser, or NaN if either is.
#[inline(always)]
pub fn strict_min<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    simd.if_nan(b, [b, simd.min(b, a)])
}
