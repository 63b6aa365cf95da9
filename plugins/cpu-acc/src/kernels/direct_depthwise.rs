//! One output pixel of a depthwise convolution, from the image and the weights as they are stored.

use tenon_plugin::graph::layers::Bounds;

use super::convert::Quant8;
use super::lanes::load;
use super::requantize::{MAGIC_BIAS, Requantizer};
use crate::simd::{Simd, unroll};

/// The vectors of channels that are summed at once, to hide the latency of a multiply-add.
const WAYS: usize = 4;

/// The quantization of an 8-bit layer.
pub struct ByteFormats {
    pub input: Quant8,
    /// XOR with this makes a weight unsigned.
    pub weight_flip: u8,
    /// For each channel, the zero point of those unsigned weights.
    pub weight_zeros: Vec<f32>,
    /// For each channel, the factor that requantizes its sum.
    pub scales: Vec<f32>,
    pub requantizer: Requantizer,
}

/// The taps of one window that lie inside the image. Distances count bytes.
#[derive(Clone, Copy)]
pub struct DepthwisePixel<'a> {
    /// From the first tap on.
    pub input: &'a [u8],
    pub weights: &'a [u8],
    /// A word for each channel: `f32`, or `i32` in an 8-bit layer.
    pub bias: Option<&'a [u32]>,
    /// The rows and columns of taps.
    pub taps: [usize; 2],
    /// The distances between rows and between columns of taps.
    pub input_pitches: [usize; 2],
    pub weight_pitches: [usize; 2],
    /// `None` for floats.
    pub formats: Option<&'a ByteFormats>,
    /// What floats are clamped to.
    pub bounds: Bounds,
}

pub fn depthwise_pixel<S: Simd>(simd: S, job: &DepthwisePixel, output: &mut [u8]) {
    let (job, channels) = (*job, output.len() / if job.formats.is_some() { 1 } else { 4 });
    let [rows, columns] = job.taps;
    if rows > 0 && columns > 0 {
        let reach = |[down, across]: [usize; 2]| (rows - 1) * down + (columns - 1) * across;
        assert!(reach(job.input_pitches) + output.len() <= job.input.len());
        assert!(reach(job.weight_pitches) + output.len() <= job.weights.len());
    }
    assert!(job.bias.is_none_or(|bias| channels <= bias.len()));
    assert!(job.formats.is_none_or(|it| channels <= it.scales.len().min(it.weight_zeros.len())));
    let output = output.as_mut_ptr();
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut at = 0;
            // SAFETY: the assertions cover all channels.
            unsafe {
                while at + WAYS * S::LANES <= channels {
                    vectors::<S, WAYS>(simd, &job, (at, S::LANES), output);
                    at += WAYS * S::LANES;
                }
                while at < channels {
                    vectors::<S, 1>(simd, &job, (at, S::LANES.min(channels - at)), output);
                    at += S::LANES;
                }
            }
        },
    );
}

/// Computes `N` vectors of `count` channels each, from channel `first` on.
///
/// # Safety
/// The job's slices and the output must have those channels.
#[inline(always)]
unsafe fn vectors<S: Simd, const N: usize>(
    simd: S,
    job: &DepthwisePixel,
    (first, count): (usize, usize),
    output: *mut u8,
) {
    let (mut sums, channel) = ([simd.splat(0.0); N], |v: usize| first + v * S::LANES);
    // SAFETY: passed on to the caller.
    unsafe {
        if let Some(bias) = job.bias {
            unroll!(v < N, { sums[v] = load(simd, bias.as_ptr().add(channel(v)).cast(), count) });
        }
        let Some(formats) = job.formats else {
            job.for_taps(
                #[inline(always)]
                |input, weights| {
                    unroll!(v < N, {
                        let x = load(simd, input.cast::<f32>().add(channel(v)), count);
                        let w = load(simd, weights.cast::<f32>().add(channel(v)), count);
                        sums[v] = simd.mul_add(x, w, sums[v]);
                    });
                },
            );
            let (min, max) = (simd.splat(job.bounds.min), simd.splat(job.bounds.max));
            unroll!(v < N, {
                let result = simd.clamp(sums[v], min, max);
                simd.store_first(output.cast::<f32>().add(channel(v)), result, count);
            });
            return;
        };
        // XOR with `flip` makes a byte the float `MAGIC_BIAS` plus its unsigned value.
        let (flip, mut zeros) = (simd.splat(MAGIC_BIAS + f32::from(formats.weight_flip)), sums);
        unroll!(v < N, {
            let zero = load(simd, formats.weight_zeros.as_ptr().add(channel(v)), count);
            (zeros[v], sums[v]) = (simd.add(zero, simd.splat(MAGIC_BIAS)), simd.to_float(sums[v]));
        });
        job.for_taps(
            #[inline(always)]
            |input, weights| {
                unroll!(v < N, {
                    let x = simd.load_bytes(input.add(channel(v)), count);
                    let w = simd.load_bytes(weights.add(channel(v)), count);
                    let w = simd.sub(simd.xor(w, flip), zeros[v]);
                    sums[v] = simd.mul_add(formats.input.centered(simd, x), w, sums[v]);
                });
            },
        );
        unroll!(v < N, {
            let scales = load(simd, formats.scales.as_ptr().add(channel(v)), count);
            let rounded = formats.requantizer.round(simd, sums[v], scales);
            simd.store_bytes(output.add(channel(v)), rounded, count);
        });
    }
}

impl DepthwisePixel<'_> {
    /// Calls `add` with the addresses of each tap's input and weights.
    #[inline(always)]
    fn for_taps(&self, mut add: impl FnMut(*const u8, *const u8)) {
        for y in 0..self.taps[0] {
            for x in 0..self.taps[1] {
                let offset = |[down, across]: [usize; 2]| y * down + x * across;
                add(
                    self.input.as_ptr().wrapping_add(offset(self.input_pitches)),
                    self.weights.as_ptr().wrapping_add(offset(self.weight_pitches)),
                );
            }
        }
    }
}
