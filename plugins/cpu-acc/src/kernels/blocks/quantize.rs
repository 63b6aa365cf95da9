//! Rounds rows of floats to 8 bits, with a scale for each group.

use bytemuck::{Pod, Zeroable};

use super::integer::strip_height;
use super::layout::{BlockLayout, STEP};
use crate::kernels::requantize::MAGIC_BIAS;
use crate::simd::Simd;

/// A group's largest magnitude counts as at least this, so that its scale is a normal number.
const LEAST_MAGNITUDE: f32 = 128.0 * f32::MIN_POSITIVE;

/// One group of one row of input.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct InputGroup {
    /// Between -127 and 127. A group of one step uses the first half.
    pub values: [i8; 2 * STEP],
    /// NaN if any input was not finite.
    pub scale: f32,
    /// What the weights' zero point has to be multiplied by: the negated sum of the values.
    pub correction: f32,
    /// That product, if all weights share a zero point and have under 8 bits. Without an 8-bit dot
    /// product, it is split into two `i16`.
    pub start: i32,
}

/// Quantizes rows of `layout.depth` floats. The output is `[strip][group][row]`, where a *strip* is
/// the rows of the tallest tile. The last strip may have fewer. For `smmla`, each two rows of a
/// group are then interleaved.
pub fn quantize_groups<S: Simd>(
    simd: S,
    layout: &BlockLayout,
    input: &[f32],
    output: &mut [InputGroup],
) {
    let (depth, length, groups) = (layout.depth, layout.group(), layout.groups());
    assert_eq!(input.len() * groups, output.len() * depth);
    let zero_point = layout.zero_point.filter(|_| layout.bits < 8).map_or(0, i32::from);
    simd.vectorize(
        #[inline(always)]
        move || {
            let strips = output.chunks_mut(strip_height::<S>() * groups);
            for (strip, input) in strips.zip(input.chunks(strip_height::<S>() * depth)) {
                let height = strip.len() / groups;
                for (row, input) in input.chunks(depth).enumerate() {
                    for (group, values) in input.chunks(length).enumerate() {
                        let mut padded;
                        let values = match values.try_into() {
                            Ok(whole) => whole,
                            Err(_) => {
                                padded = [0.0; 2 * STEP];
                                padded[..values.len()].copy_from_slice(values);
                                &padded
                            }
                        };
                        quantize(simd, values, zero_point, &mut strip[group * height + row]);
                    }
                }
                #[cfg(target_arch = "aarch64")]
                super::i8mm::pair_rows(&simd, layout, strip);
            }
        },
    );
}

#[inline(always)]
fn quantize<S: Simd>(simd: S, values: &[f32; 2 * STEP], zero_point: i32, group: &mut InputGroup) {
    let (mut largest, mut sums) = (simd.splat(LEAST_MAGNITUDE), simd.splat(0.0));
    for vector in values.chunks_exact(S::LANES) {
        // SAFETY: the chunk is a whole vector.
        let vector = unsafe { simd.load(vector.as_ptr()) };
        largest = simd.max(simd.and(vector, simd.splat_int(i32::MAX)), largest);
    }
    let largest = simd.reduce_max(largest);
    let (factor, rounder) = (simd.splat(127.0 / largest), simd.splat(MAGIC_BIAS));
    for (vector, bytes) in values.chunks_exact(S::LANES).zip(group.values.chunks_mut(S::LANES)) {
        // SAFETY: both chunks have an element for each lane.
        unsafe {
            let rounded = simd.mul_add(simd.load(vector.as_ptr()), factor, rounder);
            simd.store_bytes(bytes.as_mut_ptr().cast(), rounded, S::LANES);
            sums = simd.add(sums, simd.sub(rounder, rounded));
        }
    }
    // An infinity has been multiplied by zero, so it too has made the sum NaN.
    group.correction = simd.sum(sums);
    group.scale = if group.correction.is_nan() { f32::NAN } else { largest * (1.0 / 127.0) };
    let start = zero_point.wrapping_mul(group.correction as i32);
    let half = start >> 1;
    group.start = if S::DOT.is_8_bit() { start } else { (start - half) << 16 | half & 0xffff };
}
