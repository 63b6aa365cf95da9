//! One output row of one vector of channels, a few windows at a time.

use tenon_plugin::graph::layers::Window;

use super::{Depthwise, DepthwiseEpilogue};
use crate::kernels::lanes::store_column;
use crate::simd::{Simd, unroll};

/// Stands for a stride that is only known at run time.
pub const ANY: usize = 0;

/// # Safety
/// The job must have passed its check, and `BYTES` tell its cells. For floats, `WORDS` is 1 or the
/// width of an undilated window. For bytes it is [`ByteTaps::words`](super::Quads::words).
pub unsafe fn rows<S: Simd, const BYTES: bool, const WORDS: usize, const STRIDE: usize>(
    simd: S,
    job: &Depthwise,
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            // A copy that the stores cannot alias.
            let (job, [vertical, horizontal]) = (*job, *job.windows);
            let [rows, columns] = job.size;
            let filter_size = job.plane_type.filter_words(job.windows) * S::LANES;
            let element = if matches!(job.epilogue, DepthwiseEpilogue::Floats(_)) { 4 } else { 1 };
            for y in 0..rows {
                for vector in 0..job.channels.div_ceil(S::LANES) {
                    let channel = vector * S::LANES;
                    // SAFETY: the check covers these rows and vectors, and whole tiles.
                    unsafe {
                        let start = y * columns * job.pixel_pitch + channel * element;
                        let line = Line::<S, BYTES, WORDS, STRIDE> {
                            simd,
                            job: &job,
                            windows: [vertical, horizontal],
                            plane: job.planes.as_ptr().add(vector * job.plane_size).cast(),
                            sources: job.sources.as_ptr().add(y * vertical.stride),
                            filter: job.weights.as_ptr().add(vector * filter_size).cast(),
                            output: job.output.as_ptr().add(start),
                            channel,
                        };
                        let mut x = 0;
                        while x + 6 < columns {
                            line.store(x, line.accumulate::<8>(x));
                            x += 8;
                        }
                        if x + 4 < columns {
                            line.store(x, line.accumulate::<6>(x));
                        } else if x < columns {
                            line.store(x, line.accumulate::<4>(x));
                        }
                    }
                }
            }
        },
    );
}

/// The methods require what [`rows`] does.
#[derive(Clone, Copy)]
struct Line<'a, S, const BYTES: bool, const WORDS: usize, const STRIDE: usize> {
    simd: S,
    job: &'a Depthwise<'a>,
    windows: [Window; 2],
    plane: *const f32,
    sources: *const usize,
    filter: *const f32,
    output: *mut u8,
    channel: usize,
}

impl<S: Simd, const BYTES: bool, const WORDS: usize, const STRIDE: usize>
    Line<'_, S, BYTES, WORDS, STRIDE>
{
    /// The sums of `N` windows, from an even column `x`, as floats.
    #[inline(always)]
    unsafe fn accumulate<const N: usize>(self, x: usize) -> [S::Vector; N] {
        // SAFETY: passed on to the caller.
        unsafe { if const { BYTES } { self.sum_bytes(x) } else { self.sum_floats(x) } }
    }

    #[inline(always)]
    unsafe fn sum_bytes<const N: usize>(self, x: usize) -> [S::Vector; N] {
        let Self { simd, windows: [vertical, _], .. } = self;
        let (phases, pixel) = (1 + STRIDE % 2, S::LANES / 4);
        // SAFETY: the check covers each source row as far as these windows reach, and the filter.
        unsafe {
            let mut sums = [simd.load(self.filter); N];
            let mut filter = self.filter.add(S::LANES);
            for ky in 0..vertical.size {
                let row =
                    self.plane.add(*self.sources.add(ky * vertical.dilation) + x * STRIDE * pixel);
                unroll!(k < WORDS, {
                    let mut byte_words = sums[0];
                    unroll!(i < N, {
                        if i.is_multiple_of(phases) {
                            byte_words =
                                simd.by_channel(simd.load(row.add((i * STRIDE + 4 * k) * pixel)));
                        }
                        let weights = simd.load(filter.add((i % phases * WORDS + k) * S::LANES));
                        sums[i] = simd.dot(sums[i], byte_words, weights);
                    });
                });
                filter = filter.add(phases * WORDS * S::LANES);
            }
            unroll!(i < N, { sums[i] = simd.to_float(sums[i]) });
            sums
        }
    }

    #[inline(always)]
    unsafe fn sum_floats<const N: usize>(self, x: usize) -> [S::Vector; N] {
        let Self { simd, windows: [vertical, horizontal], .. } = self;
        let stride = if STRIDE == ANY { horizontal.stride } else { STRIDE };
        let passes = if WORDS == 1 { horizontal.size } else { 1 };
        // SAFETY: the check covers each source row as far as these windows reach, and the filter.
        unsafe {
            let mut sums = [simd.load(self.filter); N];
            let mut filter = self.filter.add(S::LANES);
            for ky in 0..vertical.size {
                let row = self.plane.add(*self.sources.add(ky * vertical.dilation));
                for pass in 0..passes {
                    let row = row.add((x * stride + pass * horizontal.dilation) * S::LANES);
                    let mut weights = [simd.splat(0.0); WORDS];
                    unroll!(k < WORDS, { weights[k] = simd.load(filter.add(k * S::LANES)) });
                    unroll!(i < N, {
                        unroll!(k < WORDS, {
                            let input = simd.load(row.add((i * stride + k) * S::LANES));
                            sums[i] = simd.mul_add(input, weights[k], sums[i]);
                        });
                    });
                    filter = filter.add(WORDS * S::LANES);
                }
            }
            sums
        }
    }

    #[inline(always)]
    unsafe fn store<const N: usize>(self, x: usize, sums: [S::Vector; N]) {
        let Self { simd, job, .. } = self;
        let (pixels, count) = (job.size[1] - x, S::LANES.min(job.channels - self.channel));
        let mut column = [(self.output.wrapping_add(x * job.pixel_pitch), sums[0]); N];
        unroll!(i < N - 1, { column[i + 1].0 = column[i].0.wrapping_add(job.pixel_pitch) });
        // SAFETY: the check covers the scales, and `count` channels of each pixel of the row.
        unsafe {
            match job.epilogue {
                DepthwiseEpilogue::Floats(_) if const { BYTES } => {}
                DepthwiseEpilogue::Floats(bounds) => {
                    let (min, max) = (simd.splat(bounds.min), simd.splat(bounds.max));
                    unroll!(i < N, { column[i].1 = simd.clamp(sums[i], min, max) });
                    store_column::<S, false, N>(simd, column, pixels, count);
                }
                DepthwiseEpilogue::Bytes(scales, requantizer) => {
                    let scales = simd.load(scales.as_ptr().add(self.channel));
                    unroll!(i < N, { column[i].1 = requantizer.round(simd, sums[i], scales) });
                    store_column::<S, true, N>(simd, column, pixels, count);
                }
            }
        }
    }
}
