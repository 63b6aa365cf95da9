//! NEON's loops over bytes, which take 16 at a time where the portable loops would take 4.
//!
//! Each gives the same results as the portable loop of its name, and says what it has left for
//! that loop.
//!
//! Every `unsafe` block here has the same reason: the target always has NEON, and each load or store
//! lies inside a slice that was cut to size for it.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;

use super::binary::{ByteBinary, Operator};
use super::convert::{Quant8, Quantizer};
use super::planes::{Conversion, PackPlanes};
use super::requantize::MAGIC_BIAS;
use crate::simd::unroll;

/// Turns stored bytes into real values.
#[derive(Clone, Copy)]
struct Decoder {
    flip: uint8x16_t,
    /// [`MAGIC_BIAS`] plus the zero point.
    zero: float32x4_t,
    scale: float32x4_t,
}

impl Decoder {
    /// For each quarter of a table's first vector: the indices that put its bytes into the low bytes
    /// of the second vector's lanes.
    const SPREAD: [[u8; 16]; 4] = {
        let (mut indices, mut byte) = ([[0; 16]; 4], 0);
        while byte < 64 {
            indices[byte / 16][byte % 16] =
                if byte % 4 == 0 { byte / 4 } else { 16 + byte % 4 } as u8;
            byte += 1;
        }
        indices
    };

    #[inline(always)]
    fn new(format: Quant8) -> Self {
        let zero = MAGIC_BIAS + format.unsigned_zero() as f32;
        unsafe {
            let flip = vdupq_n_u8(format.flip());
            Self { flip, zero: vdupq_n_f32(zero), scale: vdupq_n_f32(format.scale) }
        }
    }

    #[inline(always)]
    fn decode(self, bytes: &[u8; 16]) -> [float32x4_t; 4] {
        self.centered(bytes).map(|steps| unsafe { vmulq_f32(steps, self.scale) })
    }

    /// Only subtracts the zero point.
    #[inline(always)]
    fn centered(self, bytes: &[u8; 16]) -> [float32x4_t; 4] {
        let mut reals = [self.zero; 4];
        unsafe {
            let magic = vreinterpretq_u8_f32(vdupq_n_f32(MAGIC_BIAS));
            let table = uint8x16x2_t(veorq_u8(vld1q_u8(bytes.as_ptr()), self.flip), magic);
            unroll!(i < 4, {
                let biased = vqtbl2q_u8(table, vld1q_u8(Self::SPREAD[i].as_ptr()));
                reals[i] = vsubq_f32(vreinterpretq_f32_u8(biased), self.zero);
            });
        }
        reals
    }
}

/// Turns real values into stored bytes, without the slow `fdiv`. A product by the reciprocal, once
/// corrected by its exact remainder, is the correctly rounded quotient.
#[derive(Clone, Copy)]
struct Encoder {
    /// The real values of the least and the greatest byte.
    bounds: [float32x4_t; 2],
    scale: float32x4_t,
    reciprocal: float32x4_t,
    zero_point: uint8x16_t,
    to_even: bool,
}

impl Encoder {
    /// `None` if a remainder could underflow, or if the range lacks real zero, which NaN becomes.
    #[inline(always)]
    fn new(Quantizer { bytes, range: [min, max], to_even }: Quantizer) -> Option<Self> {
        let Quant8 { scale, zero_point, .. } = bytes;
        let suits = (1e-20..1e30).contains(&scale) && (min..=max).contains(&zero_point);
        suits.then(|| unsafe {
            Self {
                bounds: [min, max].map(|limit| vdupq_n_f32((limit - zero_point) as f32 * scale)),
                scale: vdupq_n_f32(scale),
                reciprocal: vdupq_n_f32(scale.recip()),
                zero_point: vdupq_n_u8(zero_point as u8),
                to_even,
            }
        })
    }

    #[inline(always)]
    fn encode(self, reals: [float32x4_t; 4], bytes: &mut [u8; 16]) {
        unsafe {
            let mut steps = [vdupq_n_u16(0); 4];
            unroll!(i < 4, {
                let real = vminq_f32(vmaxq_f32(reals[i], self.bounds[0]), self.bounds[1]);
                let rough = vmulq_f32(real, self.reciprocal);
                let exact = vfmaq_f32(rough, vfmsq_f32(real, rough, self.scale), self.reciprocal);
                let whole =
                    if self.to_even { vcvtnq_s32_f32(exact) } else { vcvtaq_s32_f32(exact) };
                steps[i] = vreinterpretq_u16_s32(whole);
            });
            let first = vreinterpretq_u8_u16(vuzp1q_u16(steps[0], steps[1]));
            let second = vreinterpretq_u8_u16(vuzp1q_u16(steps[2], steps[3]));
            vst1q_u8(bytes.as_mut_ptr(), vaddq_u8(vuzp1q_u8(first, second), self.zero_point));
        }
    }
}

pub fn dequantize<'a>(
    format: Quant8,
    input: &'a [u8],
    output: &'a mut [f32],
) -> (&'a [u8], &'a mut [f32]) {
    let (decoder, (chunks, rest)) = (Decoder::new(format), input.as_chunks::<16>());
    let (outputs, last) = output[..input.len()].as_chunks_mut::<16>();
    for (to, from) in outputs.iter_mut().zip(chunks) {
        *to = unsafe { std::mem::transmute::<[float32x4_t; 4], [f32; 16]>(decoder.decode(from)) };
    }
    (rest, last)
}

pub fn quantize<'a>(
    quantizer: Quantizer,
    input: &'a [f32],
    output: &'a mut [u8],
) -> (&'a [f32], &'a mut [u8]) {
    let Some(encoder) = Encoder::new(quantizer) else { return (input, output) };
    let (chunks, rest) = input[..output.len()].as_chunks::<16>();
    let (outputs, last) = output.as_chunks_mut::<16>();
    for (to, &from) in outputs.iter_mut().zip(chunks) {
        encoder.encode(unsafe { std::mem::transmute::<[f32; 16], [float32x4_t; 4]>(from) }, to);
    }
    (rest, last)
}

/// Returns how many elements it has written.
pub fn binary(job: &ByteBinary, output: &mut [u8]) -> usize {
    match job.operator {
        Operator::Add => combine(job, output, |a, b| unsafe { vaddq_f32(a, b) }),
        Operator::Sub => combine(job, output, |a, b| unsafe { vsubq_f32(a, b) }),
        Operator::Mul => combine(job, output, |a, b| unsafe { vmulq_f32(a, b) }),
        _ => 0,
    }
}

fn combine(
    job: &ByteBinary,
    output: &mut [u8],
    function: impl Fn(float32x4_t, float32x4_t) -> float32x4_t,
) -> usize {
    let Some(encoder) = Encoder::new(job.quantizer) else { return 0 };
    let (len, to) = (output.len() / 16 * 16, output.as_mut_ptr());
    let sides = job.operands.map(|side| side.map_or(to.cast_const(), |it| it[..len].as_ptr()));
    let decoders = job.formats.map(Decoder::new);
    for at in (0..len).step_by(16) {
        let mut reals = decoders[0].decode(unsafe { &*sides[0].add(at).cast() });
        let others = decoders[1].decode(unsafe { &*sides[1].add(at).cast() });
        unroll!(i < 4, { reals[i] = function(reals[i], others[i]) });
        encoder.encode(reals, unsafe { &mut *to.add(at).cast() });
    }
    len
}

/// Returns how many channels it has packed.
pub fn pack_planes(job: &PackPlanes, planes: &mut [u32]) -> usize {
    let PackPlanes { input, conversion, pixel_pitch, pixels, channels, plane_size } = *job;
    if matches!(conversion, Conversion::Floats) {
        return 0;
    }
    for at in (0..channels / 16).map(|group| 16 * group) {
        let input = &input[at..][..(pixels - 1) * pixel_pitch + 16];
        let pixel = |x: usize| unsafe { &*input.as_ptr().add(x * pixel_pitch).cast::<[u8; 16]>() };
        let row = if matches!(conversion, Conversion::Flip(_)) { pixels } else { 4 * pixels };
        let planes = planes[at / 4 * plane_size..][..3 * plane_size + row].as_mut_ptr();
        match conversion {
            Conversion::Floats => {}
            Conversion::CenteredFloats(format) => {
                let decoder = Decoder::new(format);
                for x in 0..pixels {
                    let steps = decoder.centered(pixel(x));
                    unroll!(i < 4, {
                        unsafe { vst1q_f32(planes.add(i * plane_size + 4 * x).cast(), steps[i]) };
                    });
                }
            }
            Conversion::Flip(flip) => {
                let flip = u64::from_ne_bytes([flip; 8]);
                for x in 0..pixels {
                    let halves: [u64; 2] = bytemuck::cast(*pixel(x));
                    let words: [u32; 4] = bytemuck::cast(halves.map(|half| half ^ flip));
                    unroll!(i < 4, { unsafe { planes.add(i * plane_size + x).write(words[i]) } });
                }
            }
        }
    }
    channels / 16 * 16
}

pub fn look_up<'a>(
    table: &[u8; 256],
    input: Option<&'a [u8]>,
    output: &'a mut [u8],
) -> (Option<&'a [u8]>, &'a mut [u8]) {
    let inputs = input.map(|input| input[..output.len()].as_chunks::<16>());
    let (outputs, last) = output.as_chunks_mut::<16>();
    unsafe {
        let quarters = [0, 64, 128, 192].map(|start| vld1q_u8_x4(table[start..].as_ptr()));
        for (index, to) in outputs.iter_mut().enumerate() {
            let bytes = vld1q_u8(inputs.map_or(to.as_ptr(), |(chunks, _)| chunks[index].as_ptr()));
            // An index outside a quarter gives zero.
            let mut found = vqtbl4q_u8(quarters[0], bytes);
            unroll!(i < 3, {
                let indices = veorq_u8(bytes, vdupq_n_u8(64 * (i as u8 + 1)));
                found = vorrq_u8(found, vqtbl4q_u8(quarters[i + 1], indices));
            });
            vst1q_u8(to.as_mut_ptr(), found);
        }
    }
    (inputs.map(|(_, rest)| rest), last)
}
