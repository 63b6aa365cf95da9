//! Linear interpolation.

use super::lanes::{for_vectors, load};
use crate::simd::Simd;

/// One output pixel of a row, between two input pixels.
#[derive(Debug, Clone, Copy)]
pub struct Lerp {
    /// Where the two input pixels start.
    pub sources: [usize; 2],
    /// The weight of the second input pixel.
    pub weight: f32,
}

/// Writes `channels` values for each of `lerps`.
pub fn lerp_pixels<S: Simd>(
    simd: S,
    lerps: &[Lerp],
    channels: usize,
    input: &[f32],
    output: &mut [f32],
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            for (&Lerp { sources: [a, b], weight }, output) in
                lerps.iter().zip(output.chunks_exact_mut(channels))
            {
                mix(simd, [&input[a..], &input[b..]], weight, output);
            }
        },
    );
}

/// Writes the row that lies `weight` of the way from the first to the second.
pub fn lerp_rows<S: Simd>(simd: S, rows: [&[f32]; 2], weight: f32, output: &mut [f32]) {
    simd.vectorize(
        #[inline(always)]
        move || mix(simd, rows, weight, output),
    );
}

#[inline(always)]
fn mix<S: Simd>(simd: S, [a, b]: [&[f32]; 2], weight: f32, output: &mut [f32]) {
    if weight == 0.0 {
        // An infinity times that weight would be NaN.
        return output.copy_from_slice(&a[..output.len()]);
    }
    let (len, to) = (output.len(), output.as_mut_ptr());
    let (a, b) = (a[..len].as_ptr(), b[..len].as_ptr());
    let (near, far) = (simd.splat(1.0 - weight), simd.splat(weight));
    for_vectors::<S>(
        len,
        #[inline(always)]
        // SAFETY: all three slices have `len` elements.
        |at, count| unsafe {
            let (a, b) = (load(simd, a.add(at), count), load(simd, b.add(at), count));
            simd.store_first(to.add(at), simd.mul_add(b, far, simd.mul(a, near)), count);
        },
    );
}
