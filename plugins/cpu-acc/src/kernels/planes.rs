//! Packs an image's pixels into the planes of the depthwise kernel.

use super::convert::Quant8;
use super::lanes::{for_fours, for_vectors, load};
use crate::simd::{Simd, unroll};

/// How a value of the image is converted for a plane.
#[derive(Debug, Clone, Copy)]
pub enum Conversion {
    Floats,
    /// From bytes to floats, with the zero point subtracted.
    CenteredFloats(Quant8),
    /// From bytes to bytes, by XOR with this.
    Flip(u8),
}

/// Copies a few vectors of channels from one row of an image into planes.
#[derive(Clone, Copy)]
pub struct PackPlanes<'a> {
    pub input: &'a [u8],
    pub conversion: Conversion,
    /// The distance between pixels, in bytes.
    pub pixel_pitch: usize,
    pub pixels: usize,
    pub channels: usize,
    /// The words in a plane.
    pub plane_size: usize,
}

pub fn pack_planes<S: Simd>(simd: S, job: &PackPlanes, planes: &mut [u32]) {
    let PackPlanes { input, conversion, pixel_pitch, pixels, channels, plane_size } = *job;
    if pixels == 0 || channels == 0 {
        return;
    }
    let (element, pixel_words) = match conversion {
        Conversion::Floats => (4, S::LANES),
        Conversion::CenteredFloats(_) => (1, S::LANES),
        Conversion::Flip(_) => (1, S::LANES / 4),
    };
    assert!((pixels - 1) * pixel_pitch + channels * element <= input.len());
    assert!((channels.div_ceil(S::LANES) - 1) * plane_size + pixels * pixel_words <= planes.len());
    #[cfg(target_arch = "aarch64")]
    let (input, channels, planes) = {
        let done = if S::BY_FOURS { super::neon_bytes::pack_planes(job, planes) } else { 0 };
        if done == channels {
            return;
        }
        (&input[done..], channels - done, &mut planes[done / S::LANES * plane_size..])
    };
    let (input, planes) = (input.as_ptr(), planes.as_mut_ptr().cast::<f32>());
    simd.vectorize(
        #[inline(always)]
        move || {
            for_vectors::<S>(
                channels,
                #[inline(always)]
                // SAFETY: the assertions cover each pixel's channels, and its vector in each plane.
                move |at, count| unsafe {
                    let (from, to) =
                        (input.add(at * element), planes.add(at / S::LANES * plane_size));
                    match conversion {
                        Conversion::Floats => {
                            let whole = if count == S::LANES { pixels } else { 0 };
                            let done = for_fours::<S>(
                                whole * S::LANES,
                                #[inline(always)]
                                |at| {
                                    let (from, mut values) = (
                                        from.add(at / S::LANES * pixel_pitch),
                                        [simd.splat(0.0); 4],
                                    );
                                    unroll!(i < 4, {
                                        values[i] = simd.load(from.add(i * pixel_pitch).cast())
                                    });
                                    unroll!(i < 4, {
                                        simd.store(to.add(at + i * S::LANES), values[i])
                                    });
                                },
                            );
                            for x in done / S::LANES..pixels {
                                let values = load(simd, from.add(x * pixel_pitch).cast(), count);
                                simd.store(to.add(x * S::LANES), values);
                            }
                        }
                        Conversion::CenteredFloats(bytes) => {
                            for x in 0..pixels {
                                let stored = simd.load_bytes(from.add(x * pixel_pitch), count);
                                simd.store(to.add(x * S::LANES), bytes.centered(simd, stored));
                            }
                        }
                        Conversion::Flip(flip) => {
                            for x in 0..pixels {
                                let stored = simd.load_bytes(from.add(x * pixel_pitch), count);
                                let flipped = simd.xor(stored, simd.splat_int(flip.into()));
                                simd.store_bytes(
                                    to.cast::<u8>().add(x * S::LANES),
                                    flipped,
                                    S::LANES,
                                );
                            }
                        }
                    }
                },
            );
        },
    );
}
