//! The 8-bit micro-kernel for Arm's `smmla`, which does the work of two `sdot`.
//!
//! The instruction multiplies two words of two rows by two words of two columns. So weights are
//! packed as `[pair of words][lane][2]`, and a tile's sums are blocks of 2 by 2 until its epilogue.
//! A pair may straddle two spans. Each span then multiplies it, with zero for the other's word.

use std::arch::aarch64::{float32x4_t as Vector, vcombine_u64, vcreate_u64, vreinterpretq_f32_u64};

use tenon_plugin::graph::DataType;

use super::int8::Int8;
use super::tile::{self, MAX_ROWS, Product, Tile};
use super::{Gemm, Microkernel, PanelSource, Spec};
use crate::simd::{I8mm, Neon, Simd, unroll};

/// Only [`detect`] makes one.
pub struct Smmla(Neon<true>);

pub fn detect(simd: Neon<true>) -> Option<Smmla> {
    simd.i8mm().map(|_| Smmla(simd))
}

impl Microkernel for Smmla {
    fn spec(&self) -> Spec {
        Spec { step: 2, ..Spec::tiled::<Neon<true>>("i8mm", DataType::Int8, DataType::Int8) }
    }

    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]) {
        Int8(self.0).stage(flip, input, output);
    }

    fn pack(&self, source: &mut PanelSource, packed: &mut [u32]) {
        source.convert(|_, signed| signed);
        let packed = packed.as_chunks_mut::<2>().0;
        for (column, words) in source.rows.chunks(source.depth.words()).enumerate() {
            let (pairs, odd) = words.as_chunks();
            let pairs = pairs.iter().copied().chain(odd.first().map(|&word| [word, 0]));
            let places = packed[column..].iter_mut().step_by(source.lanes);
            places.zip(pairs).for_each(|(place, pair)| *place = pair);
        }
    }

    unsafe fn run(&self, job: &Gemm) {
        check_pairs(job);
        // SAFETY: `detect` found the instruction, and the last pair is whole. The rest is passed on
        // to the caller.
        unsafe { tile::run::<Neon<true>, Self>(self.0, job) }
    }

    unsafe fn run_row(&self, job: &Gemm, count: usize, size: usize) -> bool {
        check_pairs(&job.after(count.saturating_sub(1), size));
        // SAFETY: as above.
        unsafe { tile::run_row::<Neon<true>, Self>(self.0, job, count, size) }
    }
}

/// Panics unless the weights end with a whole pair.
fn check_pairs(job: &Gemm) {
    let words: usize = job.spans.iter().map(|span| span.words).sum();
    assert!(words.next_multiple_of(2) * job.columns.next_multiple_of(4) <= job.weights.len());
}

/// The sums, as `[pair of rows][vector][pair of columns]`.
type Blocks<const NV: usize> = [[[Vector; 2]; NV]; MAX_ROWS / 2];

impl Product<Neon<true>> for Smmla {
    const FLOAT_SUMS: bool = false;

    #[inline(always)]
    unsafe fn sums<const MR: usize, const NV: usize>(
        tile: Tile<Neon<true>, MR, NV>,
        _: impl FnMut(*const u32),
    ) -> [[Vector; NV]; MR] {
        let pair_size = 2 * NV * Neon::<true>::LANES;
        // SAFETY: the check covers every span of every row, and a pair of weights for every two of
        // their words. It also rules out an empty list, so the loop can test at its end.
        unsafe {
            let bias = tile.vectors(tile.job.bias.as_ptr());
            let mut first = [[bias[0]; 2]; NV];
            unroll!(v < NV, { first[v] = I8mm::swap_halves([bias[v]; 2]) });
            let mut blocks: Blocks<NV> = [first; _];
            let (mut panel, mut spans) = (tile.job.weights.as_ptr(), tile.job.spans.as_ptr_range());
            let mut straddles = false;
            loop {
                let (rows, words) = (tile.starts(&*spans.start), (*spans.start).words);
                let single = |r: usize, word| rows[r].add(word).cast::<u32>().read_unaligned();
                let mut word = 0;
                if straddles {
                    add(tile, &mut blocks, |r| u64::from(single(r, 0)) << 32, panel);
                    (word, panel) = (1, panel.add(pair_size));
                }
                while word + 1 < words {
                    let pair = |r: usize| rows[r].add(word).cast::<u64>().read_unaligned();
                    add(tile, &mut blocks, pair, panel);
                    (word, panel) = (word + 2, panel.add(pair_size));
                }
                straddles = word < words;
                if straddles {
                    add(tile, &mut blocks, |r| single(r, word).into(), panel);
                }
                spans.start = spans.start.add(1);
                if spans.start == spans.end {
                    break;
                }
            }
            let mut sums = [bias; MR];
            unroll!(r < MR, {
                unroll!(v < NV, { sums[r][v] = I8mm::swap_halves(blocks[r / 2][v])[r % 2] });
            });
            sums
        }
    }
}

/// Adds the products of one pair of words, which `input` gives for each row.
///
/// # Safety
/// The tile's token must have come through [`detect`], and `panel` must point to a pair of words
/// for each lane.
#[inline(always)]
unsafe fn add<const MR: usize, const NV: usize>(
    tile: Tile<Neon<true>, MR, NV>,
    blocks: &mut Blocks<NV>,
    input: impl Fn(usize) -> u64,
    panel: *const u32,
) {
    // SAFETY: passed on to the caller.
    unsafe {
        let i8mm = tile.simd.i8mm().unwrap_unchecked();
        let mut inputs = [tile.simd.splat(0.0); MAX_ROWS / 2];
        unroll!(pair < MR.div_ceil(2), {
            // An odd last row leaves the second half of its blocks unused.
            let second = if 2 * pair + 1 < MR { input(2 * pair + 1) } else { 0 };
            let both = vcombine_u64(vcreate_u64(input(2 * pair)), vcreate_u64(second));
            inputs[pair] = vreinterpretq_f32_u64(both);
        });
        unroll!(half < 2 * NV, {
            let columns = tile.simd.load(panel.add(half * Neon::<true>::LANES).cast());
            unroll!(pair < MR.div_ceil(2), {
                let sums = &mut blocks[pair][half / 2][half % 2];
                *sums = i8mm.multiply(*sums, inputs[pair], columns);
            });
        });
    }
}
