//! NEON, with or without the extensions for 8-bit products.
//!
//! Every `unsafe` block here has the same reason: the token proves that the processor has the
//! instructions, and the callers of the memory operations vouch for the bytes that they name.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;
use std::arch::is_aarch64_feature_detected;
use std::mem::transmute;

use super::neon_dot::{dot_i8, dot_i8_by_lane, dot_i16, dot_i16_by_lane};
use super::{Dot, I8mm, Simd, TRANSPOSE_4X4, intrinsics};

/// Proof of NEON, and of `sdot` if `DOT` is set.
#[derive(Debug, Clone, Copy)]
pub struct Neon<const DOT: bool> {
    /// A field, not a parameter, so that all kernels without `smmla` are compiled once.
    i8mm: Option<I8mm>,
}

impl<const DOT: bool> Neon<DOT> {
    pub fn detect() -> Option<Self> {
        let base = is_aarch64_feature_detected!("neon");
        (base && (!DOT || is_aarch64_feature_detected!("dotprod"))).then_some(Self { i8mm: None })
    }
}

impl Neon<true> {
    pub fn i8mm(self) -> Option<I8mm> {
        self.i8mm
    }

    pub fn detect_i8mm() -> Option<Self> {
        Self::detect().and(Some(Self { i8mm: Some(I8mm::detect()?) }))
    }
}

/// The target always has NEON. The call only keeps a kernel's tiles in separate functions.
#[inline(never)]
fn with_neon<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "neon,dotprod")]
fn with_dot<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[inline(always)]
fn ints(vector: float32x4_t) -> int32x4_t {
    unsafe { transmute(vector) }
}

#[inline(always)]
fn lanes(vector: int32x4_t) -> float32x4_t {
    unsafe { transmute(vector) }
}

impl<const DOT: bool> Simd for Neon<DOT> {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const DOT: Dot = if DOT { Dot::I8I8 } else { Dot::I16I16 };
    const BY_LANE: bool = true;
    const BY_FOURS: bool = true;
    const STRICT_BOUNDS: bool = true;

    type Vector = float32x4_t;
    type Floats = Neon<false>;

    fn floats(self) -> Neon<false> {
        Neon { i8mm: None }
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        if DOT { unsafe { with_dot(kernel) } } else { with_neon(kernel) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> float32x4_t {
        unsafe { from.cast::<float32x4_t>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> float32x4_t {
        unsafe {
            if count == 4 {
                return self.load(from);
            }
            let second = if count > 1 { from.add(1).read_unaligned() } else { 0.0 };
            let third = if count > 2 { from.add(2).read_unaligned() } else { 0.0 };
            transmute([from.read_unaligned(), second, third, 0.0])
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: float32x4_t) {
        unsafe { to.cast::<float32x4_t>().write_unaligned(value) }
    }

    #[inline(always)]
    unsafe fn store_first(self, mut to: *mut f32, value: float32x4_t, count: usize) {
        unsafe {
            if count == 4 {
                return self.store(to, value);
            }
            let mut rest = vget_low_f32(value);
            if count & 2 != 0 {
                to.cast::<float32x2_t>().write_unaligned(rest);
                (to, rest) = (to.add(2), vget_high_f32(value));
            }
            if count & 1 != 0 {
                to.write_unaligned(vget_lane_f32::<0>(rest));
            }
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8, count: usize) -> float32x4_t {
        unsafe {
            let bytes = match count {
                4 => from.cast::<u32>().read_unaligned(),
                _ => (0..count).rev().fold(0, |bytes, i| bytes << 8 | u32::from(*from.add(i))),
            };
            let halves = vmovl_u8(vreinterpret_u8_u32(vdup_n_u32(bytes)));
            vreinterpretq_f32_u32(vmovl_u16(vget_low_u16(halves)))
        }
    }

    /// In assembly, since Rust has no stable float16 type.
    #[inline(always)]
    unsafe fn load_float16(self, from: *const u16) -> float32x4_t {
        let floats: float32x4_t;
        unsafe {
            std::arch::asm!(
                "fcvtl {floats:v}.4s, {shorts:v}.4h",
                floats = lateout(vreg) floats,
                shorts = in(vreg) vld1_u8(from.cast()),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        floats
    }

    #[inline(always)]
    unsafe fn load_bfloat16(self, from: *const u16) -> float32x4_t {
        unsafe {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(from.cast()))))
        }
    }

    #[inline(always)]
    unsafe fn load_byte_pairs(self, from: *const u16) -> float32x4_t {
        unsafe { vreinterpretq_f32_u16(vmovl_u8(vld1_u8(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, mut to: *mut u8, value: float32x4_t, count: usize) {
        unsafe {
            let halves = vreinterpret_u8_s16(vmovn_s32(ints(value)));
            let mut rest = vget_lane_u32::<0>(vreinterpret_u32_u8(vuzp1_u8(halves, halves)));
            if count == 4 {
                return to.cast::<u32>().write_unaligned(rest);
            }
            if count & 2 != 0 {
                to.cast::<u16>().write_unaligned(rest as u16);
                (to, rest) = (to.add(2), rest >> 16);
            }
            if count & 1 != 0 {
                to.write(rest as u8);
            }
        }
    }

    intrinsics! {
        add(a, b) = vaddq_f32(a, b);
        sub(a, b) = vsubq_f32(a, b);
        mul(a, b) = vmulq_f32(a, b);
        div(a, b) = vdivq_f32(a, b);
        sqrt(a) = vsqrtq_f32(a);
        mul_add(a, b, c) = vfmaq_f32(c, b, a);
        // Not `fmax`, which would also keep a NaN in `a`.
        max(a, b) = vbslq_f32(vcgtq_f32(a, b), a, b);
        min(a, b) = vbslq_f32(vcltq_f32(a, b), a, b);
        at_least(a, min) = vmaxq_f32(a, min);
        at_most(a, max) = vminq_f32(a, max);
        and(a, b) = lanes(vandq_s32(ints(a), ints(b)));
        xor(a, b) = lanes(veorq_s32(ints(a), ints(b)));
        or(a, b) = lanes(vorrq_s32(ints(a), ints(b)));
        add_halves(a) = lanes(vpaddlq_s16(vreinterpretq_s16_f32(a)));
        add_int(a, b) = lanes(vaddq_s32(ints(a), ints(b)));
        mul_int(a, b) = lanes(vmulq_s32(ints(a), ints(b)));
        clamp_int(a, min, max) = lanes(vminq_s32(vmaxq_s32(ints(a), ints(min)), ints(max)));
        to_exponent(a) = lanes(vshlq_n_s32::<23>(ints(a)));
        to_float(a) = vcvtq_f32_s32(ints(a));
        to_int(a) = lanes(vcvtq_s32_f32(a));
    }

    #[inline(always)]
    fn shift_right(self, a: float32x4_t, bits: usize) -> float32x4_t {
        unsafe {
            vreinterpretq_f32_u32(vshlq_u32(vreinterpretq_u32_f32(a), vdupq_n_s32(-(bits as i32))))
        }
    }

    #[inline(always)]
    fn dot_pairs(
        self,
        sums: float32x4_t,
        inputs: float32x4_t,
        weights: float32x4_t,
    ) -> float32x4_t {
        unsafe {
            let (x, w) = (vreinterpretq_s8_f32(inputs), vreinterpretq_s8_f32(weights));
            let pairs = vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w)), vmull_high_s8(x, w));
            vreinterpretq_f32_s16(vaddq_s16(vreinterpretq_s16_f32(sums), pairs))
        }
    }

    #[inline(always)]
    fn if_less(self, a: float32x4_t, b: float32x4_t, [yes, no]: [float32x4_t; 2]) -> float32x4_t {
        unsafe { vbslq_f32(vcltq_f32(a, b), yes, no) }
    }

    #[inline(always)]
    fn if_nan(self, a: float32x4_t, [yes, no]: [float32x4_t; 2]) -> float32x4_t {
        unsafe { vbslq_f32(vceqq_f32(a, a), no, yes) }
    }

    #[inline(always)]
    fn sum(self, a: float32x4_t) -> f32 {
        unsafe { vaddvq_f32(a) }
    }

    #[inline(always)]
    fn sum_each(self, [a, b, c, d]: [float32x4_t; 4]) -> [f32; 4] {
        unsafe { transmute(vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d))) }
    }

    #[inline(always)]
    fn reduce_max(self, a: float32x4_t) -> f32 {
        unsafe { vmaxvq_f32(a) }
    }

    #[inline(always)]
    fn dot(self, sums: float32x4_t, inputs: float32x4_t, weights: float32x4_t) -> float32x4_t {
        let (sums, inputs, weights) = (ints(sums), ints(inputs), ints(weights));
        lanes(unsafe {
            if DOT { dot_i8(sums, inputs, weights) } else { dot_i16(sums, inputs, weights) }
        })
    }

    #[inline(always)]
    fn by_channel(self, pixels: float32x4_t) -> float32x4_t {
        unsafe {
            let order = vld1q_u8(TRANSPOSE_4X4.as_ptr());
            vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(pixels), order))
        }
    }

    #[inline(always)]
    fn low_bytes(self, [a, b, c, d]: [float32x4_t; 4]) -> float32x4_t {
        unsafe {
            let first = vuzp1q_u16(vreinterpretq_u16_f32(a), vreinterpretq_u16_f32(b));
            let second = vuzp1q_u16(vreinterpretq_u16_f32(c), vreinterpretq_u16_f32(d));
            vreinterpretq_f32_u8(vuzp1q_u8(
                vreinterpretq_u8_u16(first),
                vreinterpretq_u8_u16(second),
            ))
        }
    }

    #[inline(always)]
    fn dot_lane(
        self,
        sums: float32x4_t,
        (inputs, lane): (float32x4_t, usize),
        weights: float32x4_t,
    ) -> float32x4_t {
        let (sums, inputs, weights) = (ints(sums), ints(inputs), ints(weights));
        lanes(unsafe {
            match DOT {
                true => dot_i8_by_lane(sums, inputs, lane, weights),
                false => dot_i16_by_lane(sums, inputs, lane, weights),
            }
        })
    }
}
