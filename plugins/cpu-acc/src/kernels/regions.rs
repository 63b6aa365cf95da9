//! Pooling of weighted cells, for `RoiAlign`.

use bytemuck::{Pod, Zeroable};

use super::lanes::{for_vectors, load};
use super::math::strict_max;
use crate::simd::{Simd, unroll};

/// The vectors of channels that share each product of two weights.
const WAYS: usize = 4;

/// A row or a column of an image, with its weight.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tap {
    pub cell: u32,
    pub weight: f32,
}

/// The cells where some rows and some columns cross, each weighted by both.
pub struct Bin<'a> {
    /// `[height, width, channels]`.
    pub image: &'a [f32],
    pub width: usize,
    pub rows: &'a [Tap],
    pub columns: &'a [Tap],
    /// The value that the greatest term is at least, if that is wanted rather than the sum.
    pub floor: Option<f32>,
}

/// Writes a result for each channel.
pub fn pool_bin<S: Simd>(simd: S, bin: &Bin, output: &mut [f32]) {
    let (channels, to) = (output.len(), output.as_mut_ptr());
    let are_below = |taps: &[Tap], size: usize| taps.iter().all(|tap| (tap.cell as usize) < size);
    let height = bin.image.len() / (bin.width * channels);
    assert!(are_below(bin.rows, height) && are_below(bin.columns, bin.width));
    simd.vectorize(
        #[inline(always)]
        move || {
            let grouped = channels - channels % (WAYS * S::LANES);
            for at in (0..grouped).step_by(WAYS * S::LANES) {
                // SAFETY: the taps are checked, and these channels exist.
                unsafe {
                    let results = combine::<S, WAYS>(simd, bin, channels, at, S::LANES);
                    unroll!(i < WAYS, { simd.store(to.add(at + i * S::LANES), results[i]) });
                }
            }
            for_vectors::<S>(
                channels - grouped,
                #[inline(always)]
                // SAFETY: as above.
                |at, count| unsafe {
                    let [result] = combine::<S, 1>(simd, bin, channels, grouped + at, count);
                    simd.store_first(to.add(grouped + at), result, count);
                },
            );
        },
    );
}

/// # Safety
/// The taps must lie in the image, and so must `N` vectors of `count` channels from `first` on.
#[inline(always)]
unsafe fn combine<S: Simd, const N: usize>(
    simd: S,
    bin: &Bin,
    channels: usize,
    first: usize,
    count: usize,
) -> [S::Vector; N] {
    let mut results = [simd.splat(bin.floor.unwrap_or(0.0)); N];
    for row in bin.rows {
        for column in bin.columns {
            let cell = row.cell as usize * bin.width + column.cell as usize;
            let weight = simd.splat(row.weight * column.weight);
            unroll!(i < N, {
                let at = cell * channels + first + i * S::LANES;
                // SAFETY: passed on to the caller.
                let values = unsafe { load(simd, bin.image.as_ptr().add(at), count) };
                results[i] = match bin.floor {
                    None => simd.mul_add(values, weight, results[i]),
                    Some(_) => strict_max(simd, results[i], simd.mul(values, weight)),
                };
            });
        }
    }
    results
}
