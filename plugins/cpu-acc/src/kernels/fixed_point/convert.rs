//! Between quantized 16-bit values and floats.

use crate::kernels::requantize::MAGIC_BIAS;
use crate::simd::Simd;

/// What the elements of a quantized `int16` tensor stand for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quant16 {
    pub scale: f32,
    pub zero_point: i32,
}

pub fn dequantize<S: Simd>(simd: S, format: Quant16, input: &[i16], output: &mut [f32]) {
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

/// Ties go to the even step or away from zero. NaN becomes real zero.
pub fn quantize<S: Simd>(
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
