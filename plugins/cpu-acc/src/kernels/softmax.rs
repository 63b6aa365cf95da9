//! Softmax: of whole rows, or online, a block of scores at a time.

use std::f32::consts::LOG2_E;

use bytemuck::{Pod, Zeroable};
use tenon_plugin::graph::layers::Attention;

use super::gemm::MAX_PANEL_LANES;
use super::interleave::{Interleaved, map_groups};
use super::lanes::{fold, keep_first, map};
use super::math::{exp2_negative, exp2_shifted};
use crate::simd::{Simd, unroll};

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

/// The state of an online softmax down each column of a matrix, whose rows are whole vectors.
pub struct ColumnSoftmax<'a> {
    /// A mask in the layout of the scores. A term is added to its score, or replaces it if it hides.
    pub terms: Option<&'a [f32]>,
    /// Each column's first row, and the row after its last. Its other scores get no weight.
    pub edges: Option<&'a [[f32; MAX_PANEL_LANES]; 2]>,
    /// For each column, as in [`OnlineSoftmax`].
    pub peaks: &'a mut [f32],
    pub totals: &'a mut [f32],
    /// Rows as long as those of the scores.
    pub sums: &'a mut [f32],
}

/// Masks the scores, and then does for each column what [`online_softmax`] does for a row.
pub fn online_softmax_columns<S: Simd>(simd: S, job: ColumnSoftmax, scores: &mut [f32]) {
    let ColumnSoftmax { terms, edges, peaks, totals, sums } = job;
    let (columns, len) = (peaks.len(), scores.len());
    assert!(columns.is_multiple_of(S::LANES) && columns <= MAX_PANEL_LANES);
    assert!(totals.len() == columns && terms.is_none_or(|terms| terms.len() >= len));
    let (rows, sum_rows) = (len / columns, sums.len() / columns);
    simd.vectorize(
        #[inline(always)]
        move || {
            let (hidden, rate) = (simd.splat(f32::NEG_INFINITY), simd.splat(LOG2_E));
            for column in (0..columns).step_by(S::LANES) {
                let at = |row: usize| row.wrapping_mul(columns).wrapping_add(column);
                let (scores, sums) = (scores.as_mut_ptr(), sums.as_mut_ptr());
                // SAFETY: each slice has a vector at `column` in each of its rows.
                unsafe {
                    if let Some(terms) = terms {
                        let limit = simd.splat(Attention::HIDING_MASK);
                        for row in 0..rows {
                            let term = simd.load(terms.as_ptr().add(at(row)));
                            let sum = simd.add(simd.load(scores.add(at(row))), term);
                            simd.store(scores.add(at(row)), simd.if_less(limit, term, [sum, term]));
                        }
                    }
                    if let Some([starts, ends]) = edges {
                        let start = simd.load(starts.as_ptr().add(column));
                        let end = simd.load(ends.as_ptr().add(column));
                        let mut number = simd.splat(0.0);
                        for row in 0..rows {
                            let score = simd.load(scores.add(at(row)));
                            let score = simd.if_less(number, end, [score, hidden]);
                            let score = simd.if_less(number, start, [hidden, score]);
                            simd.store(scores.add(at(row)), score);
                            number = simd.add(number, simd.splat(1.0));
                        }
                    }

                    // Four rows at a time hide latencies. The last row stands in for missing ones.
                    let old_peak = simd.load(peaks.as_ptr().add(column));
                    let mut four = [old_peak; 4];
                    for row in (0..rows).step_by(4) {
                        unroll!(i < 4, {
                            let score = simd.load(scores.add(at((row + i).min(rows - 1))));
                            four[i] = simd.max(score, four[i]);
                        });
                    }
                    let peak = simd.max(simd.max(four[0], four[1]), simd.max(four[2], four[3]));
                    let mut total = simd.splat(0.0);
                    for row in (0..rows / 4).map(|group| 4 * group) {
                        unroll!(i < 4, {
                            let score = simd.load(scores.add(at(row + i)));
                            four[i] = simd.mul(simd.sub(score, peak), rate);
                        });
                        let powers @ [a, b, c, d] = exp2_negative(Interleaved(simd), four);
                        unroll!(i < 4, { simd.store(scores.add(at(row + i)), powers[i]) });
                        total = simd.add(total, simd.add(simd.add(a, b), simd.add(c, d)));
                    }
                    for row in rows - rows % 4..rows {
                        let shifted = simd.sub(simd.load(scores.add(at(row))), peak);
                        let power = exp2_negative(simd, simd.mul(shifted, rate));
                        simd.store(scores.add(at(row)), power);
                        total = simd.add(total, power);
                    }

                    let factor = exp2_negative(simd, simd.mul(simd.sub(old_peak, peak), rate));
                    for row in 0..sum_rows {
                        let sum = sums.add(at(row));
                        simd.store(sum, simd.mul(simd.load(sum), factor));
                    }
                    let own = totals.as_mut_ptr().add(column);
                    simd.store(own, simd.mul_add(simd.load(own), factor, total));
                    simd.store(peaks.as_mut_ptr().add(column), peak);
                }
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
