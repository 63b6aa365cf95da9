//! The sigmoid and the hyperbolic tangent, with every rounding of TFLite's integer LSTM.
//!
//! Arguments are 16-bit values with at most 6 `whole_bits` before the point, and results have none.
//! Nothing here can overflow: wrapping only spares the checks, which would keep the loops scalar.

use std::num::Wrapping;

use crate::simd::Simd;

type Lane = Wrapping<i32>;

const ZERO: Lane = Wrapping(0);
const ALMOST_ONE: Lane = Wrapping(32767);
/// One, with two bits before the point.
const WIDE_ONE: Lane = Wrapping(8192);
/// `exp(-x)` for `x` of 1/4, 1/2, 1, 2, 4 and 8. From 16 on it rounds to zero.
const DECAYS: [i32; 6] = [25520, 19875, 12055, 4435, 600, 11];

pub fn sigmoid<S: Simd>(simd: S, whole_bits: u32, values: &mut [i32]) {
    simd.vectorize(
        #[inline(always)]
        move || {
            for x in values {
                let upper =
                    (two_over_one_plus(exp_negative(*x, whole_bits as usize)) << 1).min(ALMOST_ONE);
                let sided = if *x < 0 { ALMOST_ONE - upper } else { upper };
                *x = if *x == 0 { 16384 } else { sided.0 };
            }
        },
    );
}

pub fn tanh<S: Simd>(simd: S, whole_bits: u32, values: &mut [i32]) {
    // Moving the point doubles the argument.
    let doubled = whole_bits as usize + 1;
    simd.vectorize(
        #[inline(always)]
        move || {
            for x in values {
                let size = ((two_over_one_plus(exp_negative(*x, doubled)) - WIDE_ONE) << 2)
                    .min(ALMOST_ONE);
                let sided = if *x < 0 { -size } else { size };
                *x = if *x == 0 { 0 } else { sided.0 };
            }
        },
    );
}

/// `exp(-|x|)`, for an `x` that is not zero: whole quarters from a table, and a series for the rest.
#[inline(always)]
fn exp_negative(x: i32, whole_bits: usize) -> Lane {
    let below = (Wrapping(x.wrapping_abs()) - Wrapping(1)) << whole_bits;
    let quarters = (below >> 13).0;
    // The rest, of up to a quarter, is measured from its middle.
    let y = Wrapping(4096) - (below & Wrapping(8191)) - (Wrapping(1) << whole_bits);
    let square = times(y, y);
    let higher = ((times(square, square) + Wrapping(2)) >> 2) + times(square, y);
    let series = y + ((times(higher, Wrapping(10923)) + square + Wrapping(1)) >> 1);
    let middle = Wrapping(28918);
    let mut result = (middle + times(middle, series)).min(ALMOST_ONE);
    for (bit, factor) in DECAYS.into_iter().enumerate() {
        result = if quarters & 1 << bit != 0 { times(result, Wrapping(factor)) } else { result };
    }
    if quarters >> DECAYS.len() == 0 { result } else { ZERO }
}

/// With two bits before the point: three of Newton's steps from the guess `(48 - 32 * half) / 17`.
#[inline(always)]
fn two_over_one_plus(x: Lane) -> Lane {
    let half = (x + Wrapping(32768)) >> 1;
    let mut y = Wrapping(23130) + times(half, Wrapping(-15420));
    for _ in 0..3 {
        y += times(y, WIDE_ONE - times(half, y)) << 2;
    }
    y
}

/// Both factors have 16 bits, and saying so gives the compiler cheaper multiplications.
#[inline(always)]
fn times(a: Lane, b: Lane) -> Lane {
    (Wrapping(i32::from(a.0 as i16)) * Wrapping(i32::from(b.0 as i16)) + Wrapping(1 << 14)) >> 15
}
