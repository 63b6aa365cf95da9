//! NEON's integer dot products. Each requires its instructions, and a `lane` below 4.

use std::arch::aarch64::*;
use std::arch::asm;

/// The low and the high 16 bits of each lane. For weights, a tile's rows share the result.
#[inline(always)]
unsafe fn unzip(pairs: int32x4_t) -> [int16x4_t; 2] {
    // SAFETY: passed on to the caller.
    unsafe { [vmovn_s32(pairs), vshrn_n_s32::<16>(pairs)] }
}

#[inline(always)]
pub unsafe fn dot_i16(sums: int32x4_t, inputs: int32x4_t, weights: int32x4_t) -> int32x4_t {
    // SAFETY: passed on to the caller.
    unsafe {
        let ([a, b], [first, second]) = (unzip(inputs), unzip(weights));
        vmlal_s16(vmlal_s16(sums, first, a), second, b)
    }
}

#[inline(always)]
pub unsafe fn dot_i16_by_lane(
    sums: int32x4_t,
    inputs: int32x4_t,
    lane: usize,
    weights: int32x4_t,
) -> int32x4_t {
    // SAFETY: passed on to the caller.
    unsafe {
        let (x, [first, second]) = (vreinterpretq_s16_s32(inputs), unzip(weights));
        match lane {
            0 => vmlal_laneq_s16::<1>(vmlal_laneq_s16::<0>(sums, first, x), second, x),
            1 => vmlal_laneq_s16::<3>(vmlal_laneq_s16::<2>(sums, first, x), second, x),
            2 => vmlal_laneq_s16::<5>(vmlal_laneq_s16::<4>(sums, first, x), second, x),
            _ => vmlal_laneq_s16::<7>(vmlal_laneq_s16::<6>(sums, first, x), second, x),
        }
    }
}

/// In assembly, since the intrinsics for `sdot` are not stable in Rust 1.94.
#[target_feature(enable = "neon,dotprod")]
#[inline]
pub fn dot_i8(mut sums: int32x4_t, inputs: int32x4_t, weights: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {weights:v}.16b, {inputs:v}.16b",
            sums = inout(vreg) sums,
            inputs = in(vreg) inputs,
            weights = in(vreg) weights,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline(always)]
pub unsafe fn dot_i8_by_lane(
    sums: int32x4_t,
    inputs: int32x4_t,
    lane: usize,
    weights: int32x4_t,
) -> int32x4_t {
    // SAFETY: passed on to the caller.
    unsafe {
        match lane {
            0 => dot_i8_of_lane::<0>(sums, inputs, weights),
            1 => dot_i8_of_lane::<1>(sums, inputs, weights),
            2 => dot_i8_of_lane::<2>(sums, inputs, weights),
            _ => dot_i8_of_lane::<3>(sums, inputs, weights),
        }
    }
}

#[target_feature(enable = "neon,dotprod")]
#[inline]
fn dot_i8_of_lane<const LANE: usize>(
    mut sums: int32x4_t,
    inputs: int32x4_t,
    weights: int32x4_t,
) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {weights:v}.16b, {inputs:v}.4b[{lane}]",
            sums = inout(vreg) sums,
            inputs = in(vreg) inputs,
            weights = in(vreg) weights,
            lane = const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
