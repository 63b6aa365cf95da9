//! Depthwise convolution over planes.
//!
//! A plane holds one vector's worth of channels for each pixel of some padded rows. So the kernel
//! meets no border, and neighbouring windows share their loads.

#[cfg(target_arch = "aarch64")]
mod wide;

use tenon_plugin::graph::layers::{Bounds, Window};

use super::lanes::store_column;
use super::requantize::Requantizer;
use crate::memory::SharedSlice;
use crate::simd::{Simd, unroll};

/// What a plane holds for each channel of a pixel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlaneType {
    /// A word of weights is one tap. 8-bit layers can use floats too, since their sums are small
    /// enough for floats to hold exactly.
    Floats,
    /// Staged bytes for an 8-bit dot product. A word of weights is four neighbouring taps.
    Bytes,
}

impl PlaneType {
    /// Whether byte planes support this window, and are faster for it than float planes.
    pub fn suit_bytes(horizontal: &Window) -> bool {
        horizontal.dilation == 1 && horizontal.stride <= 2 && (3..=7).contains(&horizontal.size)
    }

    pub fn pixel_words(self, lanes: usize) -> usize {
        if self == Self::Floats { lanes } else { lanes / 4 }
    }

    /// How many pixels of a plane's row the kernel reads for this many output columns.
    pub fn row_pixels(self, horizontal: &Window, columns: usize) -> usize {
        // A tile has 8 windows, except the last of a row, which has 4, 6 or 8.
        let last = columns.next_multiple_of(if columns % 8 > 4 { 2 } else { 4 }) - 1;
        match self {
            Self::Floats => last * horizontal.stride + horizontal.span(),
            Self::Bytes => last * horizontal.stride / 2 * 2 + 4 * ByteTaps::of(horizontal).words,
        }
    }

    /// The words of one channel's bias and weights.
    pub fn filter_words(self, [vertical, horizontal]: &[Window; 2]) -> usize {
        let ByteTaps { phases, words } = ByteTaps::of(horizontal);
        1 + vertical.size * if self == Self::Floats { horizontal.size } else { phases * words }
    }
}

/// The layout of a row of taps for [`PlaneType::Bytes`].
///
/// Loads start only at even pixels, so that two windows can share a load. A window that starts at
/// an odd pixel uses a second set of weights, shifted by a leading zero.
#[derive(Debug, Clone, Copy)]
pub struct ByteTaps {
    /// The sets of weights: two if some windows start on odd pixels.
    pub phases: usize,
    /// The words of a set, which ends with zeros.
    pub words: usize,
}

impl ByteTaps {
    pub fn of(horizontal: &Window) -> Self {
        let phases = 1 + horizontal.stride % 2;
        Self { phases, words: (horizontal.size + phases - 1).div_ceil(4) }
    }
}

/// How the sums are clamped or requantized.
#[derive(Clone, Copy)]
pub enum DepthwiseEpilogue<'a> {
    Floats(Bounds),
    /// With a scale for each lane.
    Bytes(&'a [f32], Requantizer),
}

/// Some output rows of a few vectors of channels.
#[derive(Clone, Copy)]
pub struct Depthwise<'a> {
    pub plane_type: PlaneType,
    pub planes: &'a [u32],
    /// The words in a plane.
    pub plane_size: usize,
    /// Where in a plane each padded row starts, from the first window's top.
    pub sources: &'a [usize],
    pub windows: &'a [Window; 2],
    /// The output's rows and columns.
    pub size: [usize; 2],
    pub channels: usize,
    /// `[vector][word][lane]`, with the bias first and then each row of taps.
    pub weights: &'a [u32],
    pub epilogue: DepthwiseEpilogue<'a>,
    pub output: SharedSlice<'a>,
    /// The distance between output pixels, in bytes.
    pub pixel_pitch: usize,
}

impl Depthwise<'_> {
    /// Panics unless all that the tiles will touch lies inside the slices.
    fn check(&self, lanes: usize) {
        let ([vertical, horizontal], [rows, columns]) = (self.windows, self.size);
        assert!(rows > 0 && columns > 0);
        let writes_bytes = matches!(self.epilogue, DepthwiseEpilogue::Bytes(..));
        let suits_bytes = PlaneType::suit_bytes(horizontal) && writes_bytes;
        assert!(self.plane_type == PlaneType::Floats || suits_bytes);
        let vectors = self.channels.div_ceil(lanes);
        let row =
            self.plane_type.row_pixels(horizontal, columns) * self.plane_type.pixel_words(lanes);
        let sources = &self.sources[..(rows - 1) * vertical.stride + vertical.span()];
        assert!(sources.iter().all(|start| start + row <= self.plane_size));
        assert!(vectors * self.plane_size <= self.planes.len());
        assert!(vectors * self.plane_type.filter_words(self.windows) * lanes <= self.weights.len());
        let element = match self.epilogue {
            DepthwiseEpilogue::Floats(_) => 4,
            DepthwiseEpilogue::Bytes(scales, _) => {
                assert!(vectors * lanes <= scales.len());
                1
            }
        };
        let end = (rows * columns - 1) * self.pixel_pitch + self.channels * element;
        assert!(end <= self.output.len());
    }
}

/// # Safety
/// As for [`Kernels::depthwise`](crate::kernels::Kernels::depthwise).
pub unsafe fn depthwise<S: Simd>(simd: S, job: &Depthwise) {
    job.check(S::LANES);
    #[cfg(target_arch = "aarch64")]
    let rest;
    #[cfg(target_arch = "aarch64")]
    let job = if const { S::BY_FOURS } {
        // SAFETY: the bounds are checked, and the rest is passed on to the caller.
        rest = unsafe { wide::convolve(simd, job) };
        let Some(rest) = &rest else { return };
        rest
    } else {
        job
    };
    // SAFETY: the bounds are checked, and the rest is passed on to the caller.
    unsafe {
        match job.plane_type {
            PlaneType::Floats => on_floats(simd.floats(), job),
            PlaneType::Bytes if const { S::DOT.is_8_bit() } => on_bytes(simd, job),
            PlaneType::Bytes => unreachable!("this instruction set has no 8-bit dot product"),
        }
    }
}

unsafe fn on_floats<S: Simd>(simd: S, job: &Depthwise) {
    let Window { size, stride, dilation, .. } = job.windows[1];
    // SAFETY: each arm's constants are those of the window.
    unsafe {
        match (size, stride, dilation) {
            (3, 1, 1) => rows::<S, false, 3, 1>(simd, job),
            (3, 2, 1) => rows::<S, false, 3, 2>(simd, job),
            (5, 1, 1) => rows::<S, false, 5, 1>(simd, job),
            (5, 2, 1) => rows::<S, false, 5, 2>(simd, job),
            (_, 1, _) => rows::<S, false, 1, 1>(simd, job),
            _ => rows::<S, false, 1, ANY>(simd, job),
        }
    }
}

unsafe fn on_bytes<S: Simd>(simd: S, job: &Depthwise) {
    let horizontal = &job.windows[1];
    // SAFETY: each arm's constants match the window, which has been checked to suit bytes.
    unsafe {
        match (ByteTaps::of(horizontal).words, horizontal.stride) {
            (1, 1) => rows::<S, true, 1, 1>(simd, job),
            (1, _) => rows::<S, true, 1, 2>(simd, job),
            (_, 1) => rows::<S, true, 2, 1>(simd, job),
            _ => rows::<S, true, 2, 2>(simd, job),
        }
    }
}

/// Stands for a stride or size that is only known at run time.
const ANY: usize = 0;

/// # Safety
/// The job must have passed its check, and `BYTES` must match its planes. For floats, `WORDS` is 1
/// or the width of an undilated window. For bytes it is [`ByteTaps::words`].
unsafe fn rows<S: Simd, const BYTES: bool, const WORDS: usize, const STRIDE: usize>(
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

/// One output row of one vector of channels. The methods require what [`rows`] does.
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
