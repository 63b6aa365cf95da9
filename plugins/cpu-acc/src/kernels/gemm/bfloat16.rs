//! The micro-kernel for `fast_math`: both operands are rounded to bfloat16, and summed in float32.

use tenon_plugin::Result;
use tenon_plugin::graph::DataType;

use super::tile::{self, MultiplyAdd};
use super::{Gemm, Microkernel, PanelSource, Problem, Spec};
use crate::memory::{elements, elements_mut};
use crate::simd::Simd;

/// Only the `detect` functions below make one.
pub struct Bfloat16<S>(S);

impl<S: Simd> Microkernel for Bfloat16<S>
where
    Self: MultiplyAdd<S>,
{
    fn spec(&self) -> Spec {
        Spec::tiled::<S>("bf16", DataType::BFloat16, DataType::BFloat16)
    }

    fn accepts(&self, problem: &mut Problem) -> Result<Option<Vec<usize>>> {
        Ok(problem.may_round_to_16_bits().then(Vec::new))
    }

    fn stage(&self, _: u8, input: &[u8], output: &mut [u8]) {
        let (input, output) = (elements::<u32>(input), elements_mut::<u16>(output));
        self.0.vectorize(
            #[inline(always)]
            move || {
                for (to, &from) in output.iter_mut().zip(input) {
                    *to = to_bfloat16(from);
                }
            },
        );
    }

    fn pack(&self, source: &mut PanelSource, packed: &mut [u32]) {
        let rounded = Vec::from_iter(source.floats().iter().map(|it| to_bfloat16(it.to_bits())));
        source.interleave(&bytemuck::pod_collect_to_vec(&rounded), packed);
    }

    unsafe fn run(&self, job: &Gemm) {
        // SAFETY: `detect` found the instruction, and the rest is passed on to the caller.
        unsafe { tile::run::<S, Self>(self.0, job) }
    }
}

/// Rounds the bits of a float to those of the nearest bfloat16, with ties to even.
#[inline(always)]
fn to_bfloat16(bits: u32) -> u16 {
    const QUIET: u32 = 1 << 22;
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    ((if f32::from_bits(bits).is_nan() { bits | QUIET } else { rounded }) >> 16) as u16
}

#[cfg(target_arch = "x86_64")]
pub mod avx512 {
    use std::arch::asm;
    use std::arch::x86_64::__m512;

    use super::{Bfloat16, MultiplyAdd};
    use crate::simd::Avx512;

    pub fn detect(simd: Avx512<true>) -> Option<Bfloat16<Avx512<true>>> {
        is_x86_feature_detected!("avx512bf16").then_some(Bfloat16(simd))
    }

    impl MultiplyAdd<Avx512<true>> for Bfloat16<Avx512<true>> {
        const FLOAT_SUMS: bool = true;

        #[inline(always)]
        unsafe fn apply(_: Avx512<true>, sums: __m512, inputs: __m512, weights: __m512) -> __m512 {
            // SAFETY: passed on to the caller.
            unsafe { dot(sums, inputs, weights) }
        }
    }

    /// In assembly, since the intrinsic would need tiles that are compiled for AVX-512 BF16.
    #[target_feature(enable = "avx512f")]
    #[inline]
    unsafe fn dot(mut sums: __m512, inputs: __m512, weights: __m512) -> __m512 {
        // SAFETY: passed on to the caller. The instruction touches only these registers.
        unsafe {
            asm!(
                "vdpbf16ps {sums}, {inputs}, {weights}",
                sums = inout(zmm_reg) sums,
                inputs = in(zmm_reg) inputs,
                weights = in(zmm_reg) weights,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }
}

#[cfg(target_arch = "aarch64")]
pub mod neon {
    use std::arch::aarch64::float32x4_t as Vector;
    use std::arch::{asm, is_aarch64_feature_detected};

    use super::{Bfloat16, MultiplyAdd};
    use crate::simd::Neon;

    pub fn detect(simd: Neon<true>) -> Option<Bfloat16<Neon<true>>> {
        is_aarch64_feature_detected!("bf16").then_some(Bfloat16(simd))
    }

    impl MultiplyAdd<Neon<true>> for Bfloat16<Neon<true>> {
        const FLOAT_SUMS: bool = true;

        /// The assembly enables the extension itself, so the tiles need not be compiled for it.
        #[inline(always)]
        unsafe fn apply(_: Neon<true>, mut sums: Vector, x: Vector, weights: Vector) -> Vector {
            // SAFETY: passed on to the caller. The instruction touches only these registers.
            unsafe {
                asm!(
                    ".arch_extension bf16",
                    "bfdot {sums:v}.4s, {weights:v}.8h, {inputs:v}.8h",
                    sums = inout(vreg) sums,
                    inputs = in(vreg) x,
                    weights = in(vreg) weights,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    }
}

/// Lets any processor test all of this micro-kernel except the instruction.
#[cfg(test)]
pub mod scalar_model {
    use super::{Bfloat16, MultiplyAdd};

    type Model = crate::simd::Arrays<16, 32, true>;

    pub fn detect(simd: Model) -> Option<Bfloat16<Model>> {
        Some(Bfloat16(simd))
    }

    impl MultiplyAdd<Model> for Bfloat16<Model> {
        const FLOAT_SUMS: bool = true;

        #[inline(never)]
        unsafe fn apply(_: Model, sums: [f32; 16], x: [f32; 16], w: [f32; 16]) -> [f32; 16] {
            let pair = |it: f32| [it.to_bits() << 16, it.to_bits() & !0xffff].map(f32::from_bits);
            let ([x, w], mut sums) = ([x, w].map(|words| words.map(pair)), sums);
            (0..16).for_each(|i| sums[i] += x[i][0] * w[i][0] + x[i][1] * w[i][1]);
            sums
        }
    }
}
