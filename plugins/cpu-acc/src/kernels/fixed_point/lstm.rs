//! The steps of an integer LSTM between its products and its activations.

use std::num::Wrapping;

use crate::simd::Simd;

/// A factor as `fraction * 2^(exponent - 31)`.
#[derive(Debug, Clone, Copy)]
pub struct Rescale {
    fraction: i32,
    exponent: i32,
}

impl Rescale {
    /// For a factor that is not negative.
    pub fn new(factor: f32) -> Self {
        // Any greater one saturates the same sums.
        let bits = factor.min((1 << 29) as f32).to_bits().cast_signed();
        match (bits >> 23) - 126 {
            ..-31 => Self { fraction: 0, exponent: 0 },
            exponent => Self { fraction: (bits & 0x7f_ffff | 0x80_0000) << 7, exponent },
        }
    }

    /// Rounds twice, as TFLite does: the product with ties up, then the shift with ties away from
    /// zero. The result stops at 17 bits, where any 16-bit sum with it saturates.
    #[inline(always)]
    fn apply(self, value: i32) -> i32 {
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
    /// Joins the first product.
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

/// Open gates, each with 15 bits after the point.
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
