//! AVX-512, with or without VNNI.
//!
//! Every `unsafe` block here has the same reason: the token proves that the processor has the
//! instructions, and the callers of the memory operations vouch for the bytes that they name.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Dot, Simd, TRANSPOSE_4X4, intrinsics};

/// Proof of AVX-512 F, BW, DQ and VL, and of VNNI if `VNNI` is set.
#[derive(Debug, Clone, Copy)]
pub struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!VNNI || is_x86_feature_detected!("avx512vnni"));
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// One `asm!` block. Given intrinsics, the compiler starts several multiplications at once, and a
/// tile that fills the registers then spills.
#[target_feature(enable = "avx512bw")]
#[inline]
fn dot_i16(mut sums: __m512, inputs: __m512, weights: __m512) -> __m512 {
    // An output without a type gets no valid register.
    let _products: __m512;
    unsafe {
        asm!(
            "vpmaddwd {products}, {inputs}, {weights}",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(zmm_reg) sums,
            inputs = in(zmm_reg) inputs,
            weights = in(zmm_reg) weights,
            products = out(zmm_reg) _products,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// One `asm!` block, as [`dot_i16`] is.
#[target_feature(enable = "avx512bw")]
#[inline]
fn dot_pairs(mut sums: __m512, inputs: __m512, weights: __m512) -> __m512 {
    let _products: __m512;
    unsafe {
        asm!(
            "vpmaddubsw {products}, {weights}, {inputs}",
            "vpaddw {sums}, {sums}, {products}",
            sums = inout(zmm_reg) sums,
            inputs = in(zmm_reg) inputs,
            weights = in(zmm_reg) weights,
            products = out(zmm_reg) _products,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Permutes words, and then the bytes within each 128 bits. Given intrinsics, the compiler merges
/// the two shuffles and makes seven instructions of them.
#[target_feature(enable = "avx512bw")]
#[inline]
fn shuffle(vector: __m512, words: __m512i, bytes: __m512i) -> __m512 {
    let shuffled;
    unsafe {
        asm!(
            "vpermd {shuffled}, {words}, {vector}",
            "vpshufb {shuffled}, {shuffled}, {bytes}",
            vector = in(zmm_reg) vector,
            words = in(zmm_reg) words,
            bytes = in(zmm_reg) bytes,
            shuffled = out(zmm_reg) shuffled,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    shuffled
}

/// The mask of the first `count` lanes.
#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

#[inline(always)]
fn ints(vector: __m512) -> __m512i {
    unsafe { transmute(vector) }
}

#[inline(always)]
fn lanes(vector: __m512i) -> __m512 {
    unsafe { transmute(vector) }
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    const DOT: Dot = if VNNI { Dot::U8I8 } else { Dot::I16I16 };
    const MASKS: bool = true;
    const PREFETCHES: bool = true;

    type Vector = __m512;
    type Floats = Avx512<false>;

    fn floats(self) -> Avx512<false> {
        Avx512(())
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        unsafe { if VNNI { with_vnni(kernel) } else { with_avx512(kernel) } }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> __m512 {
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> __m512 {
        unsafe { _mm512_maskz_loadu_ps(first(count), from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m512) {
        unsafe { _mm512_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, value: __m512, count: usize) {
        unsafe { _mm512_mask_storeu_ps(to, first(count), value) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8, count: usize) -> __m512 {
        unsafe { lanes(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first(count), from.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_float16(self, from: *const u16) -> __m512 {
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bfloat16(self, from: *const u16) -> __m512 {
        unsafe {
            lanes(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))))
        }
    }

    #[inline(always)]
    unsafe fn load_byte_pairs(self, from: *const u16) -> __m512 {
        unsafe { lanes(_mm512_cvtepu8_epi16(_mm256_loadu_si256(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8, value: __m512, count: usize) {
        unsafe { _mm_mask_storeu_epi8(to.cast(), first(count), _mm512_cvtepi32_epi8(ints(value))) }
    }

    #[inline(always)]
    fn prefetch(self, line: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
    }

    #[inline(always)]
    fn prefetch_vector(self, vector: *const u32) {
        unsafe { _mm_prefetch::<_MM_HINT_T0>(vector.cast()) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        unsafe { _mm512_set1_ps(value) }
    }

    intrinsics! {
        add(a, b) = _mm512_add_ps(a, b);
        sub(a, b) = _mm512_sub_ps(a, b);
        mul(a, b) = _mm512_mul_ps(a, b);
        div(a, b) = _mm512_div_ps(a, b);
        sqrt(a) = _mm512_sqrt_ps(a);
        mul_add(a, b, c) = _mm512_fmadd_ps(a, b, c);
        max(a, b) = _mm512_max_ps(a, b);
        min(a, b) = _mm512_min_ps(a, b);
        and(a, b) = _mm512_and_ps(a, b);
        xor(a, b) = _mm512_xor_ps(a, b);
        or(a, b) = _mm512_or_ps(a, b);
        add_halves(a) = lanes(_mm512_madd_epi16(ints(a), _mm512_set1_epi16(1)));
        dot_pairs(sums, inputs, weights) = dot_pairs(sums, inputs, weights);
        add_int(a, b) = lanes(_mm512_add_epi32(ints(a), ints(b)));
        mul_int(a, b) = lanes(_mm512_mullo_epi32(ints(a), ints(b)));
        clamp_int(a, min, max) = lanes(_mm512_min_epi32(_mm512_max_epi32(ints(a), ints(min)), ints(max)));
        to_exponent(a) = lanes(_mm512_slli_epi32::<23>(ints(a)));
        to_float(a) = _mm512_cvtepi32_ps(ints(a));
        to_int(a) = lanes(_mm512_cvttps_epi32(a));
    }

    #[inline(always)]
    fn shift_right(self, a: __m512, bits: usize) -> __m512 {
        unsafe { lanes(_mm512_srl_epi32(ints(a), _mm_cvtsi32_si128(bits as i32))) }
    }

    #[inline(always)]
    fn if_less(self, a: __m512, b: __m512, [yes, no]: [__m512; 2]) -> __m512 {
        unsafe { _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b), no, yes) }
    }

    #[inline(always)]
    fn if_nan(self, a: __m512, [yes, no]: [__m512; 2]) -> __m512 {
        unsafe { _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_UNORD_Q>(a, a), no, yes) }
    }

    #[inline(always)]
    fn sum(self, a: __m512) -> f32 {
        unsafe { _mm512_reduce_add_ps(a) }
    }

    #[inline(always)]
    fn sum_each(self, [a, b, c, d]: [__m512; 4]) -> [f32; 4] {
        unsafe {
            let ab = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let cd = _mm512_add_ps(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            let all =
                _mm512_add_ps(_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xee>(ab, cd));
            let half = _mm256_add_ps(_mm512_castps512_ps256(all), _mm512_extractf32x8_ps::<1>(all));
            transmute(_mm_add_ps(_mm256_castps256_ps128(half), _mm256_extractf128_ps::<1>(half)))
        }
    }

    #[inline(always)]
    fn reduce_max(self, a: __m512) -> f32 {
        unsafe { _mm512_reduce_max_ps(a) }
    }

    #[inline(always)]
    fn dot(self, sums: __m512, inputs: __m512, weights: __m512) -> __m512 {
        unsafe {
            if VNNI {
                lanes(_mm512_dpbusd_epi32(ints(sums), ints(inputs), ints(weights)))
            } else {
                dot_i16(sums, inputs, weights)
            }
        }
    }

    #[inline(always)]
    fn by_channel(self, pixels: __m512) -> __m512 {
        unsafe {
            let order = _mm_loadu_si128(TRANSPOSE_4X4.as_ptr().cast());
            shuffle(pixels, _mm512_cvtepu8_epi32(order), _mm512_broadcast_i32x4(order))
        }
    }
}
