//! The product's inner step where a multiplier can take one lane of a register: each row's words
//! are then loaded a vector at a time.

use super::INTEGERS;
use crate::simd::{Simd, unroll};

/// Adds the products of `LANES` words of each row, from `word` on, to a tile's sums.
///
/// # Safety
/// The rows must have those words, and `panel` must have `NV` vectors for each.
#[inline(always)]
pub unsafe fn add_vectors<S: Simd, const FORM: u8, const MR: usize, const NV: usize>(
    simd: S,
    sums: &mut [[S::Vector; NV]; MR],
    (rows, word): (&[*const f32; MR], usize),
    panel: *const u32,
) {
    let mut inputs = [simd.splat(0.0); MR];
    // SAFETY: passed on to the caller.
    unroll!(r < MR, { inputs[r] = unsafe { simd.load(rows[r].add(word)) } });
    unroll!(lane < S::LANES, {
        // One vector of weights at a time, since sums and inputs leave only two registers.
        unroll!(v < NV, {
            // SAFETY: passed on to the caller.
            let weights = unsafe { simd.load(panel.add((lane * NV + v) * S::LANES).cast()) };
            add_column::<S, FORM, MR, NV>(simd, sums, v, (&inputs, lane), weights);
        });
    });
}

#[inline(always)]
fn add_column<S: Simd, const FORM: u8, const MR: usize, const NV: usize>(
    simd: S,
    sums: &mut [[S::Vector; NV]; MR],
    v: usize,
    (inputs, lane): (&[S::Vector; MR], usize),
    weights: S::Vector,
) {
    unroll!(r < MR, {
        sums[r][v] = if FORM == INTEGERS {
            simd.dot_lane(sums[r][v], (inputs[r], lane), weights)
        } else {
            simd.mul_add(simd.splat_lane(inputs[r], lane), weights, sums[r][v])
        };
    });
}
