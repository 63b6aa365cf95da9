//! The micro-kernel for `fast_math` on Arm processors that have float16 arithmetic but no bfloat16.
//!
//! A float16 sum of ones stops growing at 2,048. So only a short *run* of terms is summed in
//! float16, eight columns to a register, and each run is then added to a float32 total. Weights are
//! packed as `[term][lane]`.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use half::f16;
use tenon_plugin::Result;
use tenon_plugin::graph::DataType;

use super::tile::{self, Product, Tile};
use super::{Gemm, Microkernel, PanelSource, Problem, Spec};
use crate::memory::{elements, elements_mut};
use crate::simd::{Neon, Simd, unroll};

/// The words of a run, which has twice as many terms. Widening the run then adds a fifth to its time.
const RUN_WORDS: usize = 16;

/// Only [`detect`] makes one.
pub struct Float16(Neon<true>);

/// bfloat16 has the range of float32 and sums in float32, so a processor that has both uses that.
pub fn detect(simd: Neon<true>) -> Option<Float16> {
    (is_aarch64_feature_detected!("fp16") && !is_aarch64_feature_detected!("bf16"))
        .then_some(Float16(simd))
}

impl Microkernel for Float16 {
    fn spec(&self) -> Spec {
        Spec { rows: 4, ..Spec::tiled::<Neon<true>>("f16", DataType::Float16, DataType::Float16) }
    }

    fn accepts(&self, problem: &mut Problem) -> Result<Option<Vec<usize>>> {
        Ok(problem.may_round_to_16_bits().then(Vec::new))
    }

    fn stage(&self, _: u8, input: &[u8], output: &mut [u8]) {
        let (input, last_input) = elements::<f32>(input).as_chunks::<8>();
        let (output, last_output) = elements_mut::<u16>(output).as_chunks_mut::<8>();
        output.iter_mut().zip(input).for_each(|(to, from)| *to = narrow(from));
        for (to, &from) in last_output.iter_mut().zip(last_input) {
            *to = narrow(&[from; 8])[0];
        }
    }

    fn pack(&self, source: &mut PanelSource, packed: &mut [u32]) {
        let packed: &mut [f16] = bytemuck::cast_slice_mut(packed);
        for (column, filter) in source.floats().chunks(source.depth.length()).enumerate() {
            let places = packed[column..].iter_mut().step_by(source.lanes);
            places.zip(filter).for_each(|(place, &weight)| *place = f16::from_f32(weight));
        }
    }

    unsafe fn run(&self, job: &Gemm) {
        // SAFETY: `detect` found the instructions, and the rest is passed on to the caller.
        unsafe { tile::run::<Neon<true>, Self>(self.0, job) }
    }
}

/// The float16 sums of each row's first and second eight columns.
type Run<const MR: usize> = [[uint16x8_t; 2]; MR];

impl Product<Neon<true>> for Float16 {
    const FLOAT_SUMS: bool = true;
    const SHORT_TILES: bool = true;

    #[inline(always)]
    unsafe fn sums<const MR: usize, const NV: usize>(
        tile: Tile<Neon<true>, MR, NV>,
        _: impl FnMut(*const u32),
    ) -> [[float32x4_t; NV]; MR] {
        // SAFETY: the check covers every span of every row, and as many words of weights.
        unsafe {
            let mut totals = [tile.vectors(tile.job.bias.as_ptr()); MR];
            let mut panel = tile.job.weights.as_ptr().cast::<u16>();
            for span in tile.job.spans {
                let (rows, mut word) = (tile.starts(span), 0);
                while word < span.words {
                    let end = span.words.min(word + RUN_WORDS);
                    let (mut run, mut inputs) = ([[vdupq_n_u16(0); 2]; MR], [vdupq_n_u16(0); MR]);
                    while word + 4 <= end {
                        unroll!(r < MR, {
                            inputs[r] = rows[r].add(word).cast::<uint16x8_t>().read_unaligned();
                        });
                        unroll!(term < 8, { add::<MR, NV>(&mut run, (&inputs, term), &mut panel) });
                        word += 4;
                    }
                    while word < end {
                        unroll!(r < MR, {
                            let pair = tile.simd.load_first(rows[r].add(word), 1);
                            inputs[r] = vreinterpretq_u16_f32(pair);
                        });
                        unroll!(term < 2, { add::<MR, NV>(&mut run, (&inputs, term), &mut panel) });
                        word += 1;
                    }
                    unroll!(r < MR, {
                        unroll!(v < NV, {
                            totals[r][v] = vaddq_f32(totals[r][v], widen(run[r][v / 2], v % 2));
                        });
                    });
                }
            }
            totals
        }
    }
}

/// Adds the products of one term of the inputs, and goes past its weights.
///
/// # Safety
/// The processor must have float16 arithmetic, and `panel` must point to `4 * NV` weights.
#[inline(always)]
unsafe fn add<const MR: usize, const NV: usize>(
    run: &mut Run<MR>,
    (inputs, term): (&[uint16x8_t; MR], usize),
    panel: &mut *const u16,
) {
    // SAFETY: passed on to the caller.
    unsafe {
        unroll!(half < NV.div_ceil(2), {
            let weights = match 2 * half + 1 < NV {
                true => vld1q_u16(panel.add(8 * half)),
                false => vcombine_u16(vld1_u16(panel.add(8 * half)), vdup_n_u16(0)),
            };
            unroll!(r < MR, {
                run[r][half] = mul_add(run[r][half], (inputs[r], term), weights);
            });
        });
        *panel = panel.add(4 * NV);
    }
}

/// Multiplies the weights by one of eight inputs. The assembly enables the extension itself, so the
/// tiles need not be compiled for it.
///
/// # Safety
/// The processor must have float16 arithmetic.
#[inline(always)]
unsafe fn mul_add(
    mut sums: uint16x8_t,
    (inputs, lane): (uint16x8_t, usize),
    weights: uint16x8_t,
) -> uint16x8_t {
    macro_rules! by_lane {
        ($($lane:literal)*) => {
            match lane {
                $($lane => asm!(
                    ".arch_extension fp16",
                    concat!("fmla {sums:v}.8h, {weights:v}.8h, {inputs:v}.h[", $lane, "]"),
                    sums = inout(vreg) sums,
                    inputs = in(vreg_low16) inputs,
                    weights = in(vreg) weights,
                    options(pure, nomem, nostack, preserves_flags),
                ),)*
                _ => unreachable!("a vector has eight lanes"),
            }
        };
    }
    // SAFETY: passed on to the caller. The instruction touches only these registers.
    unsafe { by_lane!(0 1 2 3 4 5 6 7) };
    sums
}

/// The first or second `half` of eight float16 values, as floats.
#[inline(always)]
fn widen(shorts: uint16x8_t, half: usize) -> float32x4_t {
    let floats;
    // SAFETY: all of NEON has these instructions, which touch only these registers.
    unsafe {
        match half {
            0 => asm!(
                "fcvtl {:v}.4s, {:v}.4h",
                lateout(vreg) floats,
                in(vreg) shorts,
                options(pure, nomem, nostack, preserves_flags),
            ),
            _ => asm!(
                "fcvtl2 {:v}.4s, {:v}.8h",
                lateout(vreg) floats,
                in(vreg) shorts,
                options(pure, nomem, nostack, preserves_flags),
            ),
        }
    }
    floats
}

/// The bits of the nearest float16 values.
#[inline(always)]
fn narrow(floats: &[f32; 8]) -> [u16; 8] {
    let shorts: uint16x8_t;
    // SAFETY: the array is two vectors. All of NEON has these instructions, which touch only these
    // registers.
    unsafe {
        asm!(
            "fcvtn {shorts:v}.4h, {first:v}.4s",
            "fcvtn2 {shorts:v}.8h, {second:v}.4s",
            shorts = out(vreg) shorts,
            first = in(vreg) vld1q_f32(floats.as_ptr()),
            second = in(vreg) vld1q_f32(floats[4..].as_ptr()),
            options(pure, nomem, nostack, preserves_flags),
        );
        std::mem::transmute(shorts)
    }
}
