//! The 16-bit fixed-point arithmetic of an integer LSTM, with every rounding of TFLite's.
//!
//! The loops are plain Rust without branches, which the compiler vectorizes, so every instruction
//! set gives the same bits. The sigmoid and tanh take 16-bit values with at most 6 `whole_bits`
//! before the point, and give results with none. Nothing here can overflow: `Wrapping` only avoids
//! the overflow checks, which would keep the loops scalar.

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

/// `2 / (1 + x)` with two bits before the point, by three Newton steps.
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

/// A factor as `fraction * 2^(exponent - 31)`.
#[derive(Debug, Clone, Copy)]
pub struct Rescale {
    fraction: i32,
    exponent: i32,
}

impl Rescale {
    /// For a factor that is not negative.
    pub fn new(factor: f32) -> Self {
        // A greater factor would saturate the same sums.
        let bits = factor.min((1 << 29) as f32).to_bits().cast_signed();
        match (bits >> 23) - 126 {
            ..-31 => Self { fraction: 0, exponent: 0 },
            exponent => Self { fraction: (bits & 0x7f_ffff | 0x80_0000) << 7, exponent },
        }
    }

    /// `1 / sqrt(variance)`, for a variance of 1 to 2^30. TFLite leaves this fraction near 2^28.
    pub fn inverse_root(variance: u32) -> Self {
        let shift = variance.ilog2().div_ceil(2).saturating_sub(3);
        let fraction = 1.0 / f64::from(variance).sqrt() * (1u64 << (31 + shift)) as f64;
        Self { fraction: fraction as i32, exponent: -shift.cast_signed() }
    }

    /// Rounds twice, as TFLite does: the product with ties up, then the shift with ties away from
    /// zero. The result stops at 17 bits, where any 16-bit sum with it saturates.
    #[inline(always)]
    pub fn apply(self, value: i32) -> i32 {
        let first = 31i32.wrapping_sub(self.exponent.max(0)) as usize;
        let second = self.exponent.min(0).wrapping_neg() as usize;
        let half = |bits: usize| Wrapping(1i64) << bits >> 1;
        let product = Wrapping(i64::from(value) * i64::from(self.fraction));
        let upper = ((product + half(first)) >> first).0;
        let size =
            ((Wrapping(upper.wrapping_abs()) + half(second)) >> second).0.min(1 << 16) as i32;
        if upper < 0 { size.wrapping_neg() } else { size }
    }
}

#[inline(always)]
fn saturate(value: i32) -> i32 {
    value.clamp(i16::MIN.into(), i16::MAX.into())
}

/// A gate's products with the input and with the hidden state, each with a factor for each cell.
pub struct GateSums<'a> {
    pub products: [&'a [i32]; 2],
    pub factors: [&'a [Rescale]; 2],
    /// Is added to the product with the input.
    pub bias: &'a [i32],
}

/// Rescales both products and adds them, in 16 bits.
pub fn gate_sums<S: Simd>(simd: S, job: &GateSums, sums: &mut [i32]) {
    let len = sums.len();
    let [from_input, from_hidden] = job.products.map(|products| &products[..len]);
    let [first, second] = job.factors.map(|factors| &factors[..len]);
    let bias = &job.bias[..len];
    simd.vectorize(
        #[inline(always)]
        move || {
            let from_input = from_input.iter().zip(bias).zip(first);
            for ((sum, ((&from_input, &bias), first)), (&from_hidden, second)) in
                sums.iter_mut().zip(from_input).zip(from_hidden.iter().zip(second))
            {
                let early = saturate(first.apply(from_input.saturating_add(bias)));
                *sum = saturate(early.wrapping_add(second.apply(from_hidden)));
            }
        },
    );
}

/// The gates after their activations, each with 15 bits after the point.
pub struct CellUpdate<'a> {
    pub input_gate: &'a [i32],
    pub forget: &'a [i32],
    pub candidate: &'a [i32],
    /// The cell's bits before the point, at most 6.
    pub whole_bits: u32,
    /// The least and greatest stored cell.
    pub range: [i32; 2],
}

/// `forget * cell + input_gate * candidate`, with each term rounded away from zero at a tie.
pub fn update_cell<S: Simd>(simd: S, job: &CellUpdate, cell: &mut [i16]) {
    #[inline(always)]
    fn product(a: i32, b: i32, bits: usize) -> Wrapping<i32> {
        let exact = Wrapping(a) * Wrapping(b);
        (exact + (Wrapping(1i32) << bits >> 1) + (exact >> 31)) >> bits
    }
    let [input_gate, forget, candidate] =
        [job.input_gate, job.forget, job.candidate].map(|gate| &gate[..cell.len()]);
    let (bits, [min, max]) = (15 + job.whole_bits as usize, job.range);
    simd.vectorize(
        #[inline(always)]
        move || {
            for (((cell, &forget), &input_gate), &candidate) in
                cell.iter_mut().zip(forget).zip(input_gate).zip(candidate)
            {
                let sum =
                    product(forget, (*cell).into(), 15) + product(input_gate, candidate, bits);
                *cell = sum.0.max(min).min(max) as i16;
            }
        },
    );
}

/// The output gate and the activated cell, and how their product is stored.
pub struct HiddenState<'a> {
    pub factors: [&'a [i32]; 2],
    pub rescale: Rescale,
    pub zero_point: i32,
    pub range: [i32; 2],
}

pub fn hidden_state<S: Simd>(simd: S, job: &HiddenState, hidden: &mut [u8]) {
    let HiddenState { factors, rescale, zero_point, range: [min, max] } = *job;
    let [gate, cell] = factors.map(|values| &values[..hidden.len()]);
    simd.vectorize(
        #[inline(always)]
        move || {
            for ((hidden, &gate), &cell) in hidden.iter_mut().zip(gate).zip(cell) {
                let steps = rescale.apply(gate.wrapping_mul(cell));
                *hidden = steps.wrapping_add(zero_point).max(min).min(max) as u8;
            }
        },
    );
}
