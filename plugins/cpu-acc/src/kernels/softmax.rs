//! Softmax along rows: whole, or online, a block of columns at a time.

use std::f32::consts::LOG2_E;

use bytemuck::{Pod, Zeroable};

use super::binary::Side;
use super::interleave::{Interleaved, map_groups};
use super::lanes::{fold, keep_first, map};
use super::math::exp2_shifted;
use crate::simd::Simd;

/// `exp(beta * x)` over its sum, for each row.
#[derive(Debug, Clone, Copy)]
pub struct Softmax {
    /// The length of a row, which is not zero.
    pub columns: usize,
    /// Positive.
    pub beta: f32,
    /// Whether this is log-softmax.
    pub log: bool,
}

/// Reads `input`, or the output itself if there is none.
pub fn softmax<S: Simd>(simd: S, job: Softmax, input: Option<&[f32]>, output: &mut [f32]) {
    simd.vectorize(
        #[inline(always)]
        move || {
            for (row, output) in output.chunks_exact_mut(job.columns).enumerate() {
                let input = input.map(|input| &input[row * job.columns..][..job.columns]);
                softmax_row(simd, job, input, output);
            }
        },
    );
}

#[inline(always)]
fn softmax_row<S: Simd>(simd: S, job: Softmax, input: Option<&[f32]>, output: &mut [f32]) {
    let peak = peak(simd, input.unwrap_or(output));
    let shift = [peak, (job.beta * LOG2_E).min(f32::MAX)];
    // Log-softmax needs only the total of the powers, so it keeps the values.
    let total = powers(simd, (shift, job.log), input, output);
    let terms = if job.log { [peak, job.beta, -total.ln()] } else { [0.0, total.recip(), 0.0] };
    let (origin, factor, offset) =
        (simd.splat(terms[0]), simd.splat(terms[1]), simd.splat(terms[2]));
    map(
        simd,
        None,
        output,
        #[inline(always)]
        |x, _| simd.mul_add(simd.sub(x, origin), factor, offset),
    );
}

/// A row's running maximum and total.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct OnlineSoftmax {
    /// The sum of `exp(score - peak)`.
    pub total: f32,
    pub peak: f32,
}

impl OnlineSoftmax {
    /// The peak starts finite, or a first score of minus infinity would give NaN rather than 0.
    pub const EMPTY: Self = Self { total: 0.0, peak: f32::MIN };

    /// Inverts each total, and returns them as the operand that normalises the rows.
    pub fn finish(states: &mut [Self]) -> Side<'_> {
        states.iter_mut().for_each(|state| state.total = state.total.recip());
        Side::Scalars(bytemuck::cast_slice(states), size_of::<Self>() / size_of::<f32>())
    }
}

/// Replaces each row's next scores with `exp(score - peak)`, not yet divided by the total. If a
/// row's peak rises, its total and its row of `sums`, made with the old peak, are scaled down.
pub fn online_softmax<S: Simd>(
    simd: S,
    scores: &mut [f32],
    states: &mut [OnlineSoftmax],
    sums: &mut [f32],
) {
    let [columns, width] = [scores.len(), sums.len()].map(|count| count / states.len());
    simd.vectorize(
        #[inline(always)]
        move || {
            for (row, (scores, state)) in scores.chunks_exact_mut(columns).zip(states).enumerate() {
                let peak = peak(simd, scores);
                if state.total == 0.0 {
                    state.peak = state.peak.max(peak);
                } else if peak > state.peak {
                    let factor = exp2_shifted(simd, simd.splat(state.peak), [peak, LOG2_E]);
                    let sums = &mut sums[row * width..][..width];
                    map(
                        simd,
                        None,
                        sums,
                        #[inline(always)]
                        |sum, _| simd.mul(sum, factor),
                    );
                    *state = OnlineSoftmax { total: state.total * simd.reduce_max(factor), peak };
                }
                state.total += powers(simd, ([state.peak, LOG2_E], false), None, scores);
            }
        },
    );
}

/// The maximum. It may miss a NaN, which still makes the total NaN.
#[inline(always)]
fn peak<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let [a, b] = fold(
        simd,
        values,
        f32::NEG_INFINITY,
        #[inline(always)]
        |peak, x, count| simd.max(peak, keep_first(simd, x, count, f32::NEG_INFINITY)),
    );
    simd.reduce_max(simd.max(a, b))
}

/// Sums [`exp2_shifted`] of the values. Writes those powers, or if `stays` the values themselves.
#[inline(always)]
fn powers<S: Simd>(
    simd: S,
    (shift, stays): ([f32; 2], bool),
    input: Option<&[f32]>,
    output: &mut [f32],
) -> f32 {
    let mut total = simd.splat(0.0);
    let (rest, last) = map_groups(
        simd,
        input,
        output,
        #[inline(always)]
        |x| {
            let powers @ [a, b, c, d] = exp2_shifted(Interleaved(simd), x, shift);
            total = simd.add(total, simd.add(simd.add(a, b), simd.add(c, d)));
            if stays { x } else { powers }
        },
    );
    map(
        simd,
        rest,
        last,
        #[inline(always)]
        |x, count| {
            let power = exp2_shifted(simd, x, shift);
            total = simd.add(total, keep_first(simd, power, count, 0.0));
            if stays { x } else { power }
        },
    );
    simd.sum(total)
}
