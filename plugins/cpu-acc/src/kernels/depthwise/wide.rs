//! Depthwise tiles of a few pixels by two or four vectors, for NEON.
//!
//! One of NEON's vectors has only four channels. A wider tile shares its addresses among more of
//! them, and stores all of a pixel's bytes at once.

use tenon_plugin::graph::layers::Window;

use super::{ANY, ByteTaps, Depthwise, DepthwiseEpilogue, PlaneType};
use crate::kernels::lanes::gather_bytes;
use crate::simd::{Simd, unroll};

/// Computes whole pairs of vectors, if there is a tile for the window. Returns what is left to do.
///
/// # Safety
/// As for [`depthwise`](super::depthwise), and the job must have passed its check.
#[inline(always)]
pub unsafe fn convolve<'a, S: Simd>(simd: S, job: &Depthwise<'a>) -> Option<Depthwise<'a>> {
    let mut vector = 0;
    while let left @ 2.. = job.channels / S::LANES - vector {
        let (count, kernel) = match left {
            4.. => (4, kernel::<S, 4>(job)),
            _ => (2, kernel::<S, 2>(job)),
        };
        let Some(kernel) = kernel else { break };
        // SAFETY: the kernel is the one for this job, which has these vectors.
        unsafe { kernel(simd, job, vector) };
        vector += count;
    }
    let channel = vector * S::LANES;
    (channel < job.channels).then(|| {
        let (epilogue, element) = match job.epilogue {
            DepthwiseEpilogue::Bytes(scales, requantizer) => {
                (DepthwiseEpilogue::Bytes(&scales[channel..], requantizer), 1)
            }
            floats => (floats, 4),
        };
        Depthwise {
            planes: &job.planes[vector * job.plane_size..],
            channels: job.channels - channel,
            weights: &job.weights[channel * job.plane_type.filter_words(job.windows)..],
            epilogue,
            output: job.output.skip(channel * element),
            ..*job
        }
    })
}

/// Computes some vectors of a job, from the given one on.
type Kernel<S> = unsafe fn(S, &Depthwise, usize);

#[inline(always)]
fn kernel<S: Simd, const NV: usize>(job: &Depthwise) -> Option<Kernel<S>> {
    let [vertical, horizontal @ Window { size, stride, dilation, .. }] = job.windows;
    if job.plane_type == PlaneType::Floats {
        return Some(match (vertical.size, size, stride, dilation) {
            (3, 3, 1, 1) => on_floats::<S, NV, 3, 3, 1>,
            (3, 3, 2, 1) => on_floats::<S, NV, 3, 3, 2>,
            (_, 5, 1, 1) => on_floats::<S, NV, ANY, 5, 1>,
            (_, 5, 2, 1) => on_floats::<S, NV, ANY, 5, 2>,
            (_, _, 1, _) => on_floats::<S, NV, ANY, ANY, 1>,
            _ => return None,
        });
    }
    if const { !S::DOT.is_8_bit() } {
        return None;
    }
    Some(match (vertical.size, ByteTaps::of(horizontal).words, stride) {
        (3, 1, 1) => rows::<S, true, NV, 3, 1, 1>,
        (3, 1, 2) => rows::<S, true, NV, 3, 1, 2>,
        (_, 2, 1) => rows::<S, true, NV, ANY, 2, 1>,
        (_, 2, 2) => rows::<S, true, NV, ANY, 2, 2>,
        _ => return None,
    })
}

/// Drops the extensions from the token, so that all instruction sets share the float kernels.
unsafe fn on_floats<
    S: Simd,
    const NV: usize,
    const H: usize,
    const W: usize,
    const STRIDE: usize,
>(
    simd: S,
    job: &Depthwise,
    vector: usize,
) {
    // SAFETY: passed on to the caller.
    unsafe { rows::<_, false, NV, H, W, STRIDE>(simd.floats(), job, vector) }
}

/// Computes `NV` vectors, from `vector` on.
///
/// # Safety
/// The job must have passed its check, and all lanes of those vectors must be channels. `BYTES` must
/// match its planes. `H` is the window's height. `W` is the width of an undilated window for floats,
/// and [`ByteTaps::words`] for bytes. `H` may be [`ANY`], and for floats `W` may then be too.
unsafe fn rows<
    S: Simd,
    const BYTES: bool,
    const NV: usize,
    const H: usize,
    const W: usize,
    const STRIDE: usize,
>(
    simd: S,
    job: &Depthwise,
    vector: usize,
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            // A copy that the stores cannot alias.
            let (job, windows) = (*job, *job.windows);
            let [rows, columns] = job.size;
            let element = if matches!(job.epilogue, DepthwiseEpilogue::Floats(_)) { 4 } else { 1 };
            // SAFETY: the check covers these rows and vectors, and whole tiles.
            unsafe {
                let mut tile = Tile::<S, BYTES, NV, H, W, STRIDE> {
                    simd,
                    job: &job,
                    windows,
                    vector,
                    sources: job.sources.as_ptr(),
                    input: job.planes.as_ptr().cast(),
                    output: job.output.as_ptr().add(vector * S::LANES * element),
                };
                for y in 0..rows {
                    tile.sources = job.sources.as_ptr().add(y * windows[0].stride);
                    tile.input = job.planes.as_ptr().add(vector * job.plane_size).cast();
                    for _ in 0..columns / 4 {
                        tile.compute::<4>();
                    }
                    if columns & 2 != 0 {
                        tile.compute::<2>();
                    }
                    if columns & 1 != 0 {
                        tile.compute::<1>();
                    }
                }
            }
        },
    );
}

/// A place in an output row. The methods require what [`rows`] does.
struct Tile<
    'a,
    S,
    const BYTES: bool,
    const NV: usize,
    const H: usize,
    const W: usize,
    const STRIDE: usize,
> {
    simd: S,
    job: &'a Depthwise<'a>,
    windows: [Window; 2],
    vector: usize,
    /// From the top of the row's windows.
    sources: *const usize,
    /// The first plane, plus the offset of the next window in a row.
    input: *const f32,
    output: *mut u8,
}

impl<
    S: Simd,
    const BYTES: bool,
    const NV: usize,
    const H: usize,
    const W: usize,
    const STRIDE: usize,
> Tile<'_, S, BYTES, NV, H, W, STRIDE>
{
    /// The sets of weights for a row of taps.
    const PHASES: usize = if BYTES { 1 + STRIDE % 2 } else { 1 };
    /// The words of a pixel in a plane.
    const PIXEL: usize = if BYTES { S::LANES / 4 } else { S::LANES };

    /// Computes the next `N` pixels, and goes past them.
    #[inline(always)]
    unsafe fn compute<const N: usize>(&mut self) {
        let Self { simd, job, windows: [vertical, horizontal], .. } = *self;
        let height = if H == ANY { vertical.size } else { H };
        // A window of any width takes a pass for each column of taps.
        let passes = if W == ANY { horizontal.size } else { 1 };
        let pass_size = Self::PHASES * W.max(1) * S::LANES;
        let filter_size = S::LANES + height * passes * pass_size;
        // SAFETY: the check covers each source row as far as these windows reach, and the filters.
        unsafe {
            // Or the compiler would load all weights before the loop, only to spill them.
            let filters = opaque(job.weights.as_ptr().add(self.vector * filter_size).cast());
            let mut sums = [[simd.splat(0.0); N]; NV];
            if const { H == ANY } {
                unroll!(v < NV, { sums[v] = [simd.load(filters.add(v * filter_size)); N] });
                let mut taps = filters.add(S::LANES);
                for ky in 0..height {
                    let row = self.input.add(*self.sources.add(ky * vertical.dilation));
                    for pass in 0..passes {
                        let row = row.add(pass * horizontal.dilation * Self::PIXEL);
                        unroll!(v < NV, {
                            let taps = taps.add(v * filter_size);
                            self.add_taps(&mut sums[v], row.add(v * job.plane_size), taps);
                        });
                        taps = taps.add(pass_size);
                    }
                }
            } else {
                unroll!(v < NV, {
                    let filter = filters.add(v * filter_size);
                    sums[v] = [simd.load(filter); N];
                    unroll!(ky < H, {
                        let row = self.input.add(*self.sources.add(ky * vertical.dilation));
                        let taps = filter.add(S::LANES + ky * pass_size);
                        self.add_taps(&mut sums[v], row.add(v * job.plane_size), taps);
                    });
                });
            }
            self.store(sums);
        }
        self.input = self.input.wrapping_add(N * STRIDE * Self::PIXEL);
    }

    /// Adds one pass over a row of one plane.
    #[inline(always)]
    unsafe fn add_taps<const N: usize>(
        &self,
        sums: &mut [S::Vector; N],
        row: *const f32,
        taps: *const f32,
    ) {
        let simd = self.simd;
        // SAFETY: passed on to the caller.
        unsafe {
            unroll!(k < if W == ANY { 1 } else { W }, {
                unroll!(i < N, {
                    let phase = i % Self::PHASES;
                    let weights = simd.load(taps.add((phase * W + k) * S::LANES));
                    sums[i] = if const { BYTES } {
                        let pixels = row.add(((i - phase) * STRIDE + 4 * k) * Self::PIXEL);
                        simd.dot(sums[i], simd.by_channel(simd.load(pixels)), weights)
                    } else {
                        let pixel = row.add((i * STRIDE + k) * Self::PIXEL);
                        simd.mul_add(simd.load(pixel), weights, sums[i])
                    };
                });
            });
        }
    }

    /// Clamps or requantizes the sums, stores them, and goes past them.
    #[inline(always)]
    unsafe fn store<const N: usize>(&mut self, sums: [[S::Vector; N]; NV]) {
        let Self { simd, job, .. } = *self;
        // SAFETY: the check covers the scales, and these channels of each pixel of the row.
        unsafe {
            match job.epilogue {
                DepthwiseEpilogue::Floats(_) if const { BYTES } => {
                    std::hint::unreachable_unchecked()
                }
                DepthwiseEpilogue::Floats(bounds) => {
                    let (min, max) = (simd.splat(bounds.min), simd.splat(bounds.max));
                    unroll!(i < N, {
                        unroll!(v < NV, {
                            let to = self.output.cast::<f32>().add(v * S::LANES);
                            simd.store(to, simd.clamp(sums[v][i], min, max));
                        });
                        self.output = self.output.wrapping_add(job.pixel_pitch);
                    });
                }
                DepthwiseEpilogue::Bytes(scales, requantizer) => {
                    let mut pixels = [[sums[0][0]; NV]; N];
                    unroll!(v < NV, {
                        let scales = simd.load(scales.as_ptr().add((self.vector + v) * S::LANES));
                        unroll!(i < N, {
                            let sum = if BYTES { simd.to_float(sums[v][i]) } else { sums[v][i] };
                            pixels[i][v] = requantizer.round(simd, sum, scales);
                        });
                    });
                    unroll!(i < N, {
                        let bytes = gather_bytes(simd, pixels[i]);
                        simd.store_first(self.output.cast(), bytes, NV * S::LANES / 4);
                        self.output = self.output.wrapping_add(job.pixel_pitch);
                    });
                }
            }
        }
    }
}

/// The same pointer, which the compiler must take to be a new one each time.
#[inline(always)]
fn opaque(pointer: *const f32) -> *const f32 {
    let mut address = pointer.addr();
    // SAFETY: the assembly is empty.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) address, options(nomem, nostack, preserves_flags))
    };
    pointer.with_addr(address)
}
