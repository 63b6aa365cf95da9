//! Softmax and layer normalisation, along rows.

use std::f32::consts::LOG2_E;

use super::interleave::{Interleaved, map_groups};
use super::lanes::{fold, for_vectors, keep_first, load, map};
use super::math::below_peak;
use super::reduce::{Fold, across};
use crate::simd::Simd;

/// `exp(beta * x)` over its sum, for each row.
#[derive(Debug, Clone, Copy)]
pub struct Softmax {
    /// The length of a row, which is not zero.
    pub columns: usize,
    /// Positive.
    pub beta: f32,
    /// Whether the logarithm is given.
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
    // A NaN that this misses still reaches the sum.
    let [a, b] = fold(
        simd,
        input.unwrap_or(output),
        f32::NEG_INFINITY,
        #[inline(always)]
        |peak, x, count| simd.max(peak, keep_first(simd, x, count, f32::NEG_INFINITY)),
    );
    let peak = simd.greatest(simd.max(a, b));
    let (shift, mut total) = ([peak, (job.beta * LOG2_E).min(f32::MAX)], simd.splat(0.0));
    // The logarithm needs only the total, so the values stay.
    let (rest, last) = map_groups(
        simd,
        input,
        output,
        #[inline(always)]
        |x| {
            let powers @ [a, b, c, d] = below_peak(Interleaved(simd), x, shift);
            total = simd.add(total, simd.add(simd.add(a, b), simd.add(c, d)));
            if job.log { x } else { powers }
        },
    );
    map(
        simd,
        rest,
        last,
        #[inline(always)]
        |x, count| {
            let power = below_peak(simd, x, shift);
            total = simd.add(total, keep_first(simd, power, count, 0.0));
            if job.log { x } else { power }
        },
    );
    let total = simd.sum(total);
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

/// Brings each row to mean 0 and variance 1, then scales and shifts its columns.
#[derive(Clone, Copy)]
pub struct LayerNorm<'a> {
    /// One for each column, of which there is at least one.
    pub scale: &'a [f32],
    pub bias: Option<&'a [f32]>,
    pub epsilon: f32,
    /// Whether the mean is taken to be zero.
    pub rms: bool,
}

pub fn layer_norm<S: Simd>(simd: S, job: &LayerNorm, input: &[f32], output: &mut [f32]) {
    let (job, columns) = (*job, job.scale.len());
    assert!(job.bias.is_none_or(|bias| bias.len() == columns));
    simd.vectorize(
        #[inline(always)]
        move || {
            for (input, output) in input.chunks_exact(columns).zip(output.chunks_exact_mut(columns))
            {
                let (mean, factor) = moments(simd, job, input);
                for_vectors::<S>(
                    columns,
                    #[inline(always)]
                    // SAFETY: all four slices have `columns` elements.
                    |at, count| unsafe {
                        let x = simd.sub(load(simd, input.as_ptr().add(at), count), mean);
                        let scale = load(simd, job.scale.as_ptr().add(at), count);
                        let bias = match job.bias {
                            Some(bias) => load(simd, bias.as_ptr().add(at), count),
                            None => simd.splat(0.0),
                        };
                        let result = simd.mul_add(simd.mul(x, factor), scale, bias);
                        simd.store_first(output.as_mut_ptr().add(at), result, count);
                    },
                );
            }
        },
    );
}

/// The mean, and one over the deviation.
#[inline(always)]
fn moments<S: Simd>(simd: S, job: LayerNorm, row: &[f32]) -> (S::Vector, S::Vector) {
    let len = row.len() as f32;
    let mean = if job.rms { 0.0 } else { simd.sum(across(simd, Fold::Sum, row)) / len };
    let mean = simd.splat(mean);
    let [a, b] = fold(
        simd,
        row,
        0.0,
        #[inline(always)]
        |squares, x, count| {
            let distance = keep_first(simd, simd.sub(x, mean), count, 0.0);
            simd.mul_add(distance, distance, squares)
        },
    );
    let variance = simd.sum(simd.add(a, b)) / len;
    (mean, simd.splat((variance + job.epsilon).sqrt().recip()))
}
