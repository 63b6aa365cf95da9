//! The 8-bit micro-kernel for x86 without VNNI, built on `vpmaddubsw`.
//!
//! That instruction saturates when the magnitudes of two neighbouring weights sum past 128. Packing
//! finds the words with such pairs and splits each into two halves, which are added separately.

use std::arch::asm;
use std::arch::x86_64::{__m256, __m256i, __m512, _mm512_set1_epi16};

use tenon_plugin::Result;
use tenon_plugin::graph::DataType;

use super::tile::{self, MultiplyAdd};
use super::{Depth, Gemm, Microkernel, PanelSource, Problem, Spec};
use crate::kernels::convert::flip_bytes;
use crate::simd::{Avx2, Avx512, Simd};

/// Two weights whose magnitudes add up to this cannot saturate 16 bits, whatever the activations.
const SAFE_PAIR: usize = i16::MAX as usize / 255;

/// At most one word in this many may be split. Beyond that the 16-bit micro-kernel is as fast.
const WORDS_PER_SPLIT: usize = 16;

pub struct Maddubs<S>(pub S);

impl<S: Simd> Microkernel for Maddubs<S>
where
    Self: MultiplyAdd<S>,
{
    fn spec(&self) -> Spec {
        Spec::tiled::<S>("maddubs", DataType::Uint8, DataType::Int8)
    }

    fn accepts(&self, problem: &mut Problem) -> Result<Option<Vec<usize>>> {
        if !problem.is_symmetric {
            return Ok(None);
        }
        let (depth, largest) =
            (Depth { element_size: 1, ..problem.depth }, (problem.max_magnitudes)()?);
        // Quantizers that know of this instruction leave the top bit unused.
        if 2 * usize::from(largest.iter().copied().fold(0, u8::max)) <= SAFE_PAIR {
            return Ok(Some(Vec::new()));
        }
        let saturates =
            |pair: &[u8]| pair.iter().map(|&it| usize::from(it)).sum::<usize>() > SAFE_PAIR;
        let words = largest.chunks(depth.span_length).flat_map(|span| span.chunks(4)).enumerate();
        let risky = words.filter(|(_, word)| word.chunks(2).any(saturates));
        let most = depth.words() / WORDS_PER_SPLIT;
        let split = Vec::from_iter(risky.map(|(index, _)| index).take(most + 1));
        Ok((split.len() <= most).then_some(split))
    }

    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]) {
        flip_bytes(self.0, flip, input, output);
    }

    fn pack(&self, source: &mut PanelSource, packed: &mut [u32]) {
        source.convert(|_, signed| signed);
        for row in source.rows.chunks_mut(source.depth.words()) {
            let (words, rests) = row.split_at_mut(row.len() - source.repeated.len());
            for (&word, rest) in source.repeated.iter().zip(rests) {
                let whole: [i8; 4] = bytemuck::cast(words[word]);
                words[word] = bytemuck::cast(whole.map(|weight| weight / 2));
                *rest = bytemuck::cast(whole.map(|weight| weight - weight / 2));
            }
        }
        source.interleave(source.rows, packed);
    }

    unsafe fn run(&self, job: &Gemm) {
        // SAFETY: the token proves the instruction, and the rest is passed on to the caller.
        unsafe { tile::run::<S, Self>(self.0, job) }
    }
}

impl MultiplyAdd<Avx2<false>> for Maddubs<Avx2<false>> {
    const FLOAT_SUMS: bool = false;

    #[inline(always)]
    unsafe fn apply(_: Avx2<false>, sums: __m256, inputs: __m256, weights: __m256) -> __m256 {
        // SAFETY: the token proves AVX2.
        unsafe { dot_avx2(sums, inputs, weights) }
    }
}

impl MultiplyAdd<Avx512<false>> for Maddubs<Avx512<false>> {
    const FLOAT_SUMS: bool = false;

    #[inline(always)]
    unsafe fn apply(_: Avx512<false>, sums: __m512, inputs: __m512, weights: __m512) -> __m512 {
        // SAFETY: the token proves AVX-512 BW.
        unsafe { dot_avx512(sums, inputs, weights) }
    }
}

/// One `asm!` block, or the compiler would interleave several and spill the tile. The ones come
/// from memory, since the tile leaves no register for them.
#[target_feature(enable = "avx2")]
#[inline]
fn dot_avx2(mut sums: __m256, inputs: __m256, weights: __m256) -> __m256 {
    // SAFETY: any bits are a valid vector.
    static ONES: __m256i = unsafe { std::mem::transmute([1i16; 16]) };
    // SAFETY: the instructions touch only these registers, and read the static.
    unsafe {
        asm!(
            "vpmaddubsw {products}, {inputs}, {weights}",
            "vpmaddwd {products}, {products}, ymmword ptr [{ones}]",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums,
            inputs = in(ymm_reg) inputs,
            weights = in(ymm_reg) weights,
            ones = in(reg) &raw const ONES,
            products = out(ymm_reg) _,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    sums
}

/// As [`dot_avx2`]. An output operand without a type would get no valid register.
#[target_feature(enable = "avx512bw")]
#[inline]
fn dot_avx512(mut sums: __m512, inputs: __m512, weights: __m512) -> __m512 {
    let _products: __m512;
    // SAFETY: the instructions touch only these registers.
    unsafe {
        asm!(
            "vpmaddubsw {products}, {inputs}, {weights}",
            "vpmaddwd {products}, {products}, {ones}",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(zmm_reg) sums,
            inputs = in(zmm_reg) inputs,
            weights = in(zmm_reg) weights,
            ones = in(zmm_reg) _mm512_set1_epi16(1),
            products = out(zmm_reg) _products,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
