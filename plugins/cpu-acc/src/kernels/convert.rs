//! Quantization and dequantization of 8-bit and 16-bit values, and widening of 16-bit floats.

use super::lanes::{for_vectors, load};
use super::math::with_sign;
use super::requantize::MAGIC_BIAS;
use crate::simd::{MAX_LANES, Simd};

/// The quantization of an 8-bit tensor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quant8 {
    pub signed: bool,
    pub scale: f32,
    pub zero_point: i32,
}

impl Quant8 {
    /// The least and greatest stored value.
    pub fn range(self) -> [i32; 2] {
        if self.signed { [-128, 127] } else { [0, 255] }
    }

    /// XOR with this makes a stored value unsigned.
    #[inline]
    pub fn flip(self) -> u8 {
        if self.signed { 0x80 } else { 0 }
    }

    /// The zero point of the values in that unsigned form.
    #[inline]
    pub fn unsigned_zero(self) -> i32 {
        self.zero_point + i32::from(self.flip())
    }

    /// Subtracts the zero point from zero-extended bytes, and gives floats.
    #[inline(always)]
    pub(super) fn centered<S: Simd>(self, simd: S, bytes: S::Vector) -> S::Vector {
        let offset = simd.xor(bytes, simd.splat(MAGIC_BIAS + f32::from(self.flip())));
        simd.sub(offset, simd.splat(MAGIC_BIAS + self.unsigned_zero() as f32))
    }
}

/// How floats are quantized to 8 bits.
#[derive(Debug, Clone, Copy)]
pub struct Quantizer {
    pub bytes: Quant8,
    /// The least and greatest stored value.
    pub range: [i32; 2],
    /// Whether ties round to even, rather than away from zero.
    pub to_even: bool,
}

pub fn dequantize<S: Simd>(simd: S, bytes: Quant8, input: &[u8], output: &mut [f32]) {
    #[cfg(target_arch = "aarch64")]
    let (input, output) = match S::BY_FOURS {
        true => super::neon_bytes::dequantize(bytes, input, output),
        false => (input, output),
    };
    let (len, from, to) = (input.len(), input.as_ptr(), output[..input.len()].as_mut_ptr());
    simd.vectorize(
        #[inline(always)]
        move || {
            for_vectors::<S>(
                len,
                #[inline(always)]
                // SAFETY: both slices have `len` elements.
                move |at, count| unsafe {
                    let steps = bytes.centered(simd, simd.load_bytes(from.add(at), count));
                    simd.store_first(to.add(at), simd.mul(steps, simd.splat(bytes.scale)), count);
                },
            );
        },
    );
}

/// NaN becomes real zero.
pub fn quantize<S: Simd>(simd: S, quantizer: Quantizer, input: &[f32], output: &mut [u8]) {
    #[cfg(target_arch = "aarch64")]
    let (input, output) = match S::BY_FOURS {
        true => super::neon_bytes::quantize(quantizer, input, output),
        false => (input, output),
    };
    let (len, from, to) = (output.len(), input[..output.len()].as_ptr(), output.as_mut_ptr());
    let Quantizer { bytes: Quant8 { scale, zero_point, .. }, range, to_even } = quantizer;
    let [min, max] = range.map(|limit| (limit - zero_point) as f32);
    simd.vectorize(
        #[inline(always)]
        move || {
            for_vectors::<S>(
                len,
                #[inline(always)]
                // SAFETY: both slices have `len` elements.
                move |at, count| unsafe {
                    let steps = simd.div(load(simd, from.add(at), count), simd.splat(scale));
                    let steps = simd.if_nan(steps, [simd.splat(0.0), steps]);
                    let steps = simd.clamp(steps, simd.splat(min), simd.splat(max));
                    let rounded = if to_even {
                        simd.add(steps, simd.splat(MAGIC_BIAS))
                    } else {
                        let almost_half = with_sign(simd, simd.splat(0.5f32.next_down()), steps);
                        simd.to_int(simd.add(steps, almost_half))
                    };
                    let stored = simd.add_int(rounded, simd.splat_int(zero_point));
                    simd.store_bytes(to.add(at), stored, count);
                },
            );
        },
    );
}

/// Writes each byte XOR `flip`.
pub fn flip_bytes<S: Simd>(simd: S, flip: u8, input: &[u8], output: &mut [u8]) {
    simd.vectorize(
        #[inline(always)]
        move || {
            for (to, from) in output.iter_mut().zip(input) {
                *to = from ^ flip;
            }
        },
    );
}

/// Writes the table's entry for each byte of `input`, or of the output itself if there is none.
pub fn look_up<S: Simd>(_: S, table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) {
    #[cfg(target_arch = "aarch64")]
    let (input, output) = match S::BY_FOURS {
        true => super::neon_bytes::look_up(table, input, output),
        false => (input, output),
    };
    match input {
        Some(input) => output.iter_mut().zip(input).for_each(|(y, &x)| *y = table[usize::from(x)]),
        None => output.iter_mut().for_each(|y| *y = table[usize::from(*y)]),
    }
}

/// The quantization of an `int16` tensor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quant16 {
    pub scale: f32,
    pub zero_point: i32,
}

pub fn dequantize16<S: Simd>(simd: S, format: Quant16, input: &[i16], output: &mut [f32]) {
    let (input, zero) = (&input[..output.len()], format.zero_point as f32);
    simd.vectorize(
        #[inline(always)]
        move || {
            for (real, &stored) in output.iter_mut().zip(input) {
                *real = (f32::from(stored) - zero) * format.scale;
            }
        },
    );
}

/// Ties round to even or away from zero. NaN becomes real zero.
pub fn quantize16<S: Simd>(
    simd: S,
    format: Quant16,
    to_even: bool,
    input: &[f32],
    output: &mut [i16],
) {
    let (input, zero) = (&input[..output.len()], format.zero_point as f32);
    let [min, max] = [i16::MIN, i16::MAX].map(|limit| f32::from(limit) - zero);
    let tie = if to_even { f32::NAN } else { 0.5 };
    simd.vectorize(
        #[inline(always)]
        move || {
            for (stored, &real) in output.iter_mut().zip(input) {
                let steps = real / format.scale;
                let steps = if steps.is_nan() { 0.0 } else { steps };
                let steps = if steps < min { min } else { steps };
                let steps = if steps > max { max } else { steps };
                let even = steps + MAGIC_BIAS - MAGIC_BIAS;
                let rounded =
                    if (steps - even).abs() == tie { steps + tie.copysign(steps) } else { even };
                *stored = (rounded + (MAGIC_BIAS + zero)).to_bits() as i16;
            }
        },
    );
}

/// Widens float16 or bfloat16 values.
pub fn widen_floats<S: Simd>(simd: S, is_bfloat: bool, input: &[u16], output: &mut [f32]) {
    let (len, from, to) = (output.len(), input[..output.len()].as_ptr(), output.as_mut_ptr());
    simd.vectorize(
        #[inline(always)]
        move || {
            for_vectors::<S>(
                len,
                #[inline(always)]
                // SAFETY: both slices have `len` elements, and the array is as long as any vector.
                move |at, count| unsafe {
                    let (mut from, mut last) = (from.add(at), [0; MAX_LANES]);
                    if count < S::LANES {
                        from.copy_to_nonoverlapping(last.as_mut_ptr(), count);
                        from = last.as_ptr();
                    }
                    let floats =
                        if is_bfloat { simd.load_bfloat16(from) } else { simd.load_float16(from) };
                    simd.store_first(to.add(at), floats, count);
                },
            );
        },
    );
}
