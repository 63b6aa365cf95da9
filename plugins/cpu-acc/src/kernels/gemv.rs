//! A float32 matrix times one vector.
//!
//! A GEMM tile of one row has too few sums to hide the latency of its additions. A panel here is as
//! wide as [`GEMV_VECTORS`] vectors, so the kernel runs as fast as the weights arrive.

use crate::simd::{Simd, unroll};

/// The vectors of results that one panel gives.
pub const GEMV_VECTORS: usize = 8;

/// Adds `input` times a panel `[depth, GEMV_VECTORS * LANES]` to `bias`, and writes as many of the
/// sums as fit in `output`.
pub fn gemv<S: Simd>(simd: S, panel: &[f32], bias: &[f32], input: &[f32], output: &mut [f32]) {
    let width = GEMV_VECTORS * S::LANES;
    assert!(panel.len() == input.len() * width && bias.len() == width);
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut sums = [simd.splat(0.0); GEMV_VECTORS];
            // SAFETY: the bias and each row of the panel have `width` elements, and no store goes
            // beyond the output's length.
            unsafe {
                unroll!(i < GEMV_VECTORS, { sums[i] = simd.load(bias.as_ptr().add(i * S::LANES)) });
                let mut row = panel.as_ptr();
                for &value in input {
                    let value = simd.splat(value);
                    unroll!(i < GEMV_VECTORS, {
                        let weights = simd.load(row.add(i * S::LANES));
                        sums[i] = simd.mul_add(value, weights, sums[i]);
                    });
                    row = row.add(width);
                }
                unroll!(i < GEMV_VECTORS, {
                    let at = i * S::LANES;
                    if at < output.len() {
                        let count = S::LANES.min(output.len() - at);
                        simd.store_first(output.as_mut_ptr().add(at), sums[i], count);
                    }
                });
            }
        },
    );
}
