//! Layer normalisation, along rows.

use super::lanes::{for_vectors, keep_first, load};
use super::reduce::{Reduction, across};
use crate::simd::Simd;

/// Brings each row to mean 0 and variance 1, then scales and shifts its columns.
#[derive(Clone, Copy)]
pub struct LayerNorm<'a> {
    /// A scale for each column. Never empty.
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
                let Some(moments) = moments(simd, job, input) else {
                    in_double_precision(job, input, output);
                    continue;
                };
                let (mean, error, factor) =
                    (simd.splat(moments[0]), simd.splat(moments[1]), simd.splat(moments[2]));
                for_vectors::<S>(
                    columns,
                    #[inline(always)]
                    // SAFETY: all four slices have `columns` elements.
                    |at, count| unsafe {
                        let x = simd.sub(load(simd, input.as_ptr().add(at), count), mean);
                        let x = simd.sub(x, error);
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

/// The rounded mean, its rounding error, and the reciprocal of the standard deviation. `None` if
/// the squares leave the range of floats.
///
/// This is the corrected two-pass algorithm. In a constant row, the rounded mean's error would be
/// all that is left of each value, and would be scaled up to 1.
#[inline(always)]
fn moments<S: Simd>(simd: S, job: LayerNorm, row: &[f32]) -> Option<[f32; 3]> {
    let len = row.len() as f32;
    let mean = if job.rms { 0.0 } else { simd.sum(across(simd, Reduction::Sum, row)) / len };
    // Each sum has two interleaved chains, which hide the latency of addition.
    let [mut sums, mut squares] = [[simd.splat(0.0); 2]; 2];
    for_vectors::<S>(
        row.len(),
        #[inline(always)]
        |at, count| {
            // SAFETY: the steps stay inside the row.
            let x = unsafe { load(simd, row.as_ptr().add(at), count) };
            let distance = keep_first(simd, simd.sub(x, simd.splat(mean)), count, 0.0);
            sums = [sums[1], simd.add(sums[0], distance)];
            squares = [squares[1], simd.mul_add(distance, distance, squares[0])];
        },
    );
    let error = if job.rms { 0.0 } else { simd.sum(simd.add(sums[0], sums[1])) / len };
    let square = simd.sum(simd.add(squares[0], squares[1])) / len;
    let padded = (square - error * error).max(0.0) + job.epsilon;
    (square.is_finite() && padded.is_normal()).then(|| [mean, error, padded.sqrt().recip()])
}

#[cold]
fn in_double_precision(job: LayerNorm, input: &[f32], output: &mut [f32]) {
    let (len, values) = (input.len() as f64, || input.iter().map(|&x| f64::from(x)));
    let mean = if job.rms { 0.0 } else { values().sum::<f64>() / len };
    let variance = values().map(|x| (x - mean) * (x - mean)).sum::<f64>() / len;
    let factor = (variance + f64::from(job.epsilon)).sqrt().recip();
    for (column, (result, x)) in output.iter_mut().zip(values()).enumerate() {
        let bias = job.bias.map_or(0.0, |bias| bias[column]);
        *result = ((x - mean) * factor) as f32 * job.scale[column] + bias;
    }
}
