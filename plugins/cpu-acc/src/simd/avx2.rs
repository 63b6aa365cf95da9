//! AVX2 with FMA, with or without AVX-VNNI.
//!
//! Every `unsafe` block here has the same reason: the token proves that the processor has the
//! instructions, and the callers of the memory operations vouch for the bytes that they name.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Dot, Simd, TRANSPOSE_4X4, intrinsics};

/// Proof of AVX2, FMA and F16C, and of AVX-VNNI if `VNNI` is set.
#[derive(Debug, Clone, Copy)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let base = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        (base && (!VNNI || is_x86_feature_detected!("avxvnni"))).then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "avx2,fma,f16c,avxvnni")]
fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// One `asm!` block. Given intrinsics, the compiler starts several multiplications at once, and a
/// tile that fills the registers then spills.
#[target_feature(enable = "avx2")]
#[inline]
fn dot_i16(mut sums: __m256, inputs: __m256, weights: __m256) -> __m256 {
    unsafe {
        asm!(
            "vpmaddwd {products}, {inputs}, {weights}",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums,
            inputs = in(ymm_reg) inputs,
            weights = in(ymm_reg) weights,
            products = out(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// One `asm!` block, as [`dot_i16`] is.
#[target_feature(enable = "avx2")]
#[inline]
fn dot_pairs(mut sums: __m256, inputs: __m256, weights: __m256) -> __m256 {
    unsafe {
        asm!(
            "vpmaddubsw {products}, {weights}, {inputs}",
            "vpaddw {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums,
            inputs = in(ymm_reg) inputs,
            weights = in(ymm_reg) weights,
            products = out(ymm_reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Permutes words, and then the bytes within each 128 bits. In assembly, so that the compiler
/// cannot merge the two shuffles into a longer sequence.
#[target_feature(enable = "avx2")]
#[inline]
fn shuffle(vector: __m256, words: __m256i, bytes: __m256i) -> __m256 {
    let shuffled;
    unsafe {
        asm!(
            "vpermd {shuffled}, {words}, {vector}",
            "vpshufb {shuffled}, {shuffled}, {bytes}",
            vector = in(ymm_reg) vector,
            words = in(ymm_reg) words,
            bytes = in(ymm_reg) bytes,
            shuffled = out(ymm_reg) shuffled,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    shuffled
}

#[inline(always)]
fn ints(vector: __m256) -> __m256i {
    unsafe { transmute(vector) }
}

#[inline(always)]
fn lanes(vector: __m256i) -> __m256 {
    unsafe { transmute(vector) }
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const DOT: Dot = if VNNI { Dot::U8I8 } else { Dot::I16I16 };
    const PREFETCHES: bool = true;

    type Vector = __m256;
    type Floats = Avx2<false>;

    fn floats(self) -> Avx2<false> {
        Avx2(())
    }

    #[inline(always)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        unsafe { if VNNI { with_vnni(kernel) } else { with_avx2(kernel) } }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> __m256 {
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> __m256 {
        unsafe {
            let places = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), places))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m256) {
        unsafe { _mm256_storeu_ps(to, value) }
    }

    /// In pieces, because a masked store takes dozens of micro-operations on AMD's cores.
    #[inline(always)]
    unsafe fn store_first(self, mut to: *mut f32, value: __m256, count: usize) {
        unsafe {
            if count == 8 {
                return _mm256_storeu_ps(to, value);
            }
            let mut rest = _mm256_castps256_ps128(value);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(value));
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                to.write_unaligned(_mm_cvtss_f32(rest));
            }
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8, count: usize) -> __m256 {
        unsafe {
            let bytes = match count {
                8 => from.cast::<i64>().read_unaligned(),
                _ => (0..count).rev().fold(0, |bytes, i| bytes << 8 | i64::from(*from.add(i))),
            };
            lanes(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes)))
        }
    }

    #[inline(always)]
    unsafe fn load_float16(self, from: *const u16) -> __m256 {
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bfloat16(self, from: *const u16) -> __m256 {
        unsafe {
            lanes(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))))
        }
    }

    #[inline(always)]
    unsafe fn load_byte_pairs(self, from: *const u16) -> __m256 {
        unsafe { lanes(_mm256_cvtepu8_epi16(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, mut to: *mut u8, value: __m256, count: usize) {
        unsafe {
            let halves = _mm256_shuffle_epi8(ints(value), _mm256_set1_epi32(0x0c08_0400));
            let high = _mm256_extracti128_si256::<1>(halves);
            let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), high);
            if count == 8 {
                return _mm_storeu_si64(to, bytes);
            }
            let mut rest = _mm_cvtsi128_si64(bytes);
            if count & 4 != 0 {
                to.cast::<u32>().write_unaligned(rest as u32);
                (to, rest) = (to.add(4), rest >> 32);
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

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        unsafe { _mm256_set1_ps(value) }
    }

    intrinsics! {
        add(a, b) = _mm256_add_ps(a, b);
        sub(a, b) = _mm256_sub_ps(a, b);
        mul(a, b) = _mm256_mul_ps(a, b);
        div(a, b) = _mm256_div_ps(a, b);
        sqrt(a) = _mm256_sqrt_ps(a);
        mul_add(a, b, c) = _mm256_fmadd_ps(a, b, c);
        max(a, b) = _mm256_max_ps(a, b);
        min(a, b) = _mm256_min_ps(a, b);
        and(a, b) = _mm256_and_ps(a, b);
        xor(a, b) = _mm256_xor_ps(a, b);
        or(a, b) = _mm256_or_ps(a, b);
        add_halves(a) = lanes(_mm256_madd_epi16(ints(a), _mm256_set1_epi16(1)));
        dot_pairs(sums, inputs, weights) = dot_pairs(sums, inputs, weights);
        add_int(a, b) = lanes(_mm256_add_epi32(ints(a), ints(b)));
        mul_int(a, b) = lanes(_mm256_mullo_epi32(ints(a), ints(b)));
        clamp_int(a, min, max) = lanes(_mm256_min_epi32(_mm256_max_epi32(ints(a), ints(min)), ints(max)));
        to_exponent(a) = lanes(_mm256_slli_epi32::<23>(ints(a)));
        to_float(a) = _mm256_cvtepi32_ps(ints(a));
        to_int(a) = lanes(_mm256_cvttps_epi32(a));
    }

    #[inline(always)]
    fn shift_right(self, a: __m256, bits: usize) -> __m256 {
        unsafe { lanes(_mm256_srl_epi32(ints(a), _mm_cvtsi32_si128(bits as i32))) }
    }

    #[inline(always)]
    fn if_less(self, a: __m256, b: __m256, [yes, no]: [__m256; 2]) -> __m256 {
        unsafe { _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_LT_OQ>(a, b)) }
    }

    #[inline(always)]
    fn if_nan(self, a: __m256, [yes, no]: [__m256; 2]) -> __m256 {
        unsafe { _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_UNORD_Q>(a, a)) }
    }

    #[inline(always)]
    fn sum(self, a: __m256) -> f32 {
        unsafe {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn sum_each(self, [a, b, c, d]: [__m256; 4]) -> [f32; 4] {
        unsafe {
            let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let all =
                _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xee>(ab, cd));
            transmute(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
        }
    }

    #[inline(always)]
    fn reduce_max(self, a: __m256) -> f32 {
        unsafe {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn dot(self, sums: __m256, inputs: __m256, weights: __m256) -> __m256 {
        unsafe {
            if VNNI {
                lanes(_mm256_dpbusd_avx_epi32(ints(sums), ints(inputs), ints(weights)))
            } else {
                dot_i16(sums, inputs, weights)
            }
        }
    }

    #[inline(always)]
    fn by_channel(self, pixels: __m256) -> __m256 {
        unsafe {
            let order = _mm256_broadcastsi128_si256(_mm_loadu_si128(TRANSPOSE_4X4.as_ptr().cast()));
            shuffle(pixels, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7), order)
        }
    }

    #[inline(always)]
    fn prefetch(self, line: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.cast()) }
    }
}
