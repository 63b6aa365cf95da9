//! One query's attention, a key at a time, without reading the keys and values that are hidden.

use super::mask::hides;
use super::operands::{Operands, Problem};
use crate::kernels::Reduction;

impl Problem {
    /// The bytes that [`Operands::redo_nan_rows`] needs.
    pub fn exact_buffer_size(&self) -> usize {
        4 * (self.depth + self.depth.max(self.width))
    }
}

impl Operands<'_> {
    /// Computes again the rows of `results` that hold NaN, if the layer's rules may remove it.
    /// Rows are numbered through all heads, from `first`.
    pub fn redo_nan_rows(&self, first: usize, results: &mut [f32], buffer: &mut [f32]) {
        let Problem { op, mask, width, .. } = self.problem;
        let may_change = op.causal || op.window > 0 || op.zeroes_nan_weights || mask.is_some();
        if may_change && self.kernels.reduce(Reduction::Sum, results).is_nan() {
            for (row, result) in (first..).zip(results.chunks_mut(*width)) {
                if result.iter().any(|x| x.is_nan()) && self.attend(row, result, buffer).is_none() {
                    result.fill(if op.zeroes_nan_weights { 0.0 } else { f32::NAN });
                }
            }
        }
    }

    /// `None` if the weights are NaN.
    #[cold]
    fn attend(&self, row: usize, result: &mut [f32], buffer: &mut [f32]) -> Option<()> {
        let Problem { length, heads_per_group, depth, .. } = *self.problem;
        let (head, position, cap) = (row / length, row % length, self.problem.op.soft_cap);
        let (group, mask) = (head / heads_per_group, self.mask_row(head, position));
        let (query, buffer) = buffer.split_at_mut(depth);
        self.scale_queries(row, query);
        let score = |key: usize, buffer: &mut [f32]| {
            let term = mask.map_or(0.0, |mask| self.terms(mask, &(key..key + 1), buffer)[0]);
            if hides(term) {
                return (term, true);
            }
            let product = dot(query, self.floats(self.keys(group, &(key..key + 1)), buffer));
            (term + if cap == 0.0 { product } else { cap * (product / cap).tanh() }, false)
        };
        let seen = self.problem.seen(self.count(group), position);
        let peak = seen.clone().try_fold(f32::NEG_INFINITY, |peak, key| {
            let (score, _) = score(key, buffer);
            (!score.is_nan()).then(|| peak.max(score))
        });
        let (peak, mut total) = (peak.filter(|peak| peak.is_finite())?, 0.0);
        tenon_plugin::checkpoint_after(seen.len() * depth);
        result.fill(0.0);
        for key in seen {
            let (score, is_hidden) = score(key, buffer);
            // Floats as low as a hiding mask are so far apart that only the peak has any weight.
            if !is_hidden || score == peak {
                let weight = (score - peak).exp();
                let value = self.floats(self.values(group, &(key..key + 1)), buffer);
                total += weight;
                result.iter_mut().zip(value).for_each(|(sum, x)| *sum += weight * x);
            }
        }
        result.iter_mut().for_each(|sum| *sum /= total);
        Some(())
    }
}

/// Keeps eight partial sums, so that the compiler can vectorize it.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
