//! The product's inner step for a row or two, as when a language model decodes.
//!
//! So few sums wait for each other, and their weights come straight from memory. Taking both halves
//! of a span at once doubles the sums, and gives the processor two streams to fetch.

use super::tile::{multiply_add, sums_floats};
use crate::simd::{Simd, unroll};

/// Shorter spans are not worth the extra sums.
pub const MIN_WORDS: usize = 8;

/// Adds the products of the first `2 * half` words of each row to a tile's sums.
///
/// # Safety
/// The rows must have those words, and `panel` must have `NV` vectors for each. A shortcut must
/// be one that the processor has.
#[inline(always)]
pub unsafe fn add_halves<S: Simd, const FORM: u8, const MR: usize, const NV: usize>(
    simd: S,
    sums: &mut [[S::Vector; NV]; MR],
    (rows, half): (&[*const f32; MR], usize),
    panel: *const u32,
) {
    let mut later = [[simd.splat(0.0); NV]; MR];
    for word in 0..half {
        // SAFETY: passed on to the caller.
        unsafe {
            add_word::<S, FORM, MR, NV>(simd, sums, (rows, word), panel);
            add_word::<S, FORM, MR, NV>(simd, &mut later, (rows, half + word), panel);
        }
    }
    unroll!(r < MR, {
        unroll!(v < NV, {
            sums[r][v] = match const { sums_floats::<S>(FORM) } {
                true => simd.add(sums[r][v], later[r][v]),
                false => simd.add_int(sums[r][v], later[r][v]),
            };
        });
    });
}

#[inline(always)]
unsafe fn add_word<S: Simd, const FORM: u8, const MR: usize, const NV: usize>(
    simd: S,
    sums: &mut [[S::Vector; NV]; MR],
    (rows, word): (&[*const f32; MR], usize),
    panel: *const u32,
) {
    unroll!(r < MR, {
        unroll!(v < NV, {
            // SAFETY: passed on to the caller.
            sums[r][v] = unsafe {
                let weights = simd.load(panel.add((word * NV + v) * S::LANES).cast());
                let input = simd.splat(rows[r].add(word).read_unaligned());
                multiply_add::<S, FORM>(simd, sums[r][v], input, weights)
            };
        });
    });
}
