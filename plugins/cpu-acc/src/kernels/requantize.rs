//! Requantization of sums to 8 bits, in three or four instructions.

use crate::simd::Simd;

/// Adding this to a small float rounds it to an integer, which is then in the float's low bits.
pub const MAGIC_BIAS: f32 = 12_582_912.0;

/// An output's zero point and range, each plus [`MAGIC_BIAS`].
#[derive(Debug, Clone, Copy)]
pub struct Requantizer {
    zero: f32,
    min: f32,
    max: f32,
}

impl Requantizer {
    pub fn new(zero_point: i32, [min, max]: [i32; 2]) -> Self {
        let [zero, min, max] = [zero_point, min, max].map(|value| MAGIC_BIAS + value as f32);
        Self { zero, min, max }
    }

    /// Scales, rounds and clamps. The low byte of each lane is the stored value.
    #[inline(always)]
    pub fn round<S: Simd>(self, simd: S, sums: S::Vector, scales: S::Vector) -> S::Vector {
        let rounded = simd.mul_add(sums, scales, simd.splat(self.zero));
        // Positive floats order as their bits do, and more execution ports compare integers.
        simd.clamp_int(rounded, simd.splat(self.min), simd.splat(self.max))
    }

    /// The stored value of one sum.
    pub fn byte(self, sum: i32, scale: f32) -> u8 {
        (sum as f32).mul_add(scale, self.zero).clamp(self.min, self.max).to_bits() as u8
    }

    /// A result of [`round`](Self::round) minus the zero point, as a float.
    #[inline(always)]
    pub fn centered<S: Simd>(self, simd: S, rounded: S::Vector) -> S::Vector {
        simd.sub(rounded, simd.splat(self.zero))
    }
}
