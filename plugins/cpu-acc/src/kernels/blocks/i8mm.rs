//! Multiplies 8-bit inputs by blocks of 4-bit weights with Arm's `smmla`, two rows at a time.
//!
//! A step has two words for each column. Side by side, their low nibbles are the step's first and
//! third four terms, and their high nibbles the second and fourth. The inputs are packed to match,
//! so the weights keep the packing that the other kernels read. Sums and totals are blocks of 2 by 2
//! until they are stored. The results are those of the `sdot` tiles, bit for bit.

use std::any::Any;
use std::arch::aarch64::{float32x4_t as Vector, *};

use bytemuck::{Pod, Zeroable};

use super::integer::{self, Tiles};
use super::layout::{Cursor, STEP, VECTORS};
use super::{BlockLayout, BlockProduct, InputGroup};
use crate::kernels::requantize::MAGIC_BIAS;
use crate::simd::{I8mm, Neon, Simd, unroll};

/// One group of two rows, which takes the place of their two [`InputGroup`]s.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RowPair {
    /// `[step][nibble][row]`, each with two words of four terms.
    values: [[[[u32; 2]; 2]; 2]; 2],
    scales: [f32; 2],
    corrections: [f32; 2],
    /// Plus [`MAGIC_BIAS`]. Adding integers to its bits adds them to the float, and subtracting it
    /// again is faster than converting a sum.
    starts: [f32; 2],
}

/// If there are [`tiles`], makes a [`RowPair`] of each two rows of each group of a strip.
pub(super) fn pair_rows(isa: &dyn Any, layout: &BlockLayout, strip: &mut [InputGroup]) {
    if tiles(isa, layout).is_none() {
        return;
    }
    let height = strip.len() / layout.groups();
    for rows in strip.chunks_mut(height).flat_map(|group| group.as_chunks_mut::<2>().0) {
        let words = rows.map(|row| bytemuck::cast::<_, [[u32; 4]; 2]>(row.values));
        let quads =
            |step: usize, nibble: usize| words.map(|it| [it[step][nibble], it[step][nibble + 2]]);
        *rows = bytemuck::cast(RowPair {
            values: [[quads(0, 0), quads(0, 1)], [quads(1, 0), quads(1, 1)]],
            scales: rows.map(|row| row.scale),
            corrections: rows.map(|row| row.correction),
            starts: rows.map(|row| MAGIC_BIAS + row.start as f32),
        });
    }
}

/// `[pair of rows][pair of columns]`, for up to six rows.
type Blocks = [[Vector; 2 * VECTORS]; 3];

/// The tiles, if `isa` has `smmla` and the weights have 4 bits. A single row would waste half of
/// each `smmla`, so it keeps `sdot`.
pub(super) fn tiles(
    isa: &dyn Any,
    layout: &BlockLayout,
) -> Option<(Neon<true>, Tiles<Neon<true>>)> {
    let simd = *isa.downcast_ref::<Neon<true>>()?;
    let tiles = if layout.group() > STEP { with_steps::<2>() } else { with_steps::<1>() };
    (simd.i8mm().is_some() && layout.bits == 4).then_some((simd, tiles))
}

fn with_steps<const STEPS: usize>() -> Tiles<Neon<true>> {
    let (two, four) = ((2, tile::<2, STEPS> as _), (4, tile::<4, STEPS> as _));
    [(1, integer::tile::<_, 4, 1> as _), two, two, four, four, (6, tile::<6, STEPS> as _)]
}

/// # Safety
/// As for [`integer::tile`]. The weights must have 4 bits and groups of `STEPS` steps, and the rows
/// must be [paired](pair_rows).
unsafe fn tile<const MR: usize, const STEPS: usize>(
    simd: Neon<true>,
    job: &BlockProduct,
    start: &Cursor<Neon<true>>,
    (mut input, height): (*const InputGroup, usize),
    corner: [usize; 2],
) {
    let Some(i8mm) = simd.i8mm() else { unreachable!("these tiles are chosen only with smmla") };
    let (mut cursor, mut totals): (_, Blocks) = (*start, [[simd.splat(0.0); _]; _]);
    // SAFETY: the panel has this many groups, and so has each of the tile's rows.
    unsafe {
        for _ in 0..job.layout.groups() {
            let pairs = std::slice::from_raw_parts(input.cast::<RowPair>(), MR / 2);
            cursor.start_group::<4>();
            let mut sums = totals;
            unroll!(pair < MR / 2, { sums[pair] = [by_row(&pairs[pair].starts); _] });
            unroll!(step < STEPS, {
                multiply::<MR>((simd, i8mm), &mut sums, (pairs, step), &cursor);
                cursor.advance::<4>();
            });
            unroll!(pair < MR / 2, {
                unroll!(c < 2 * VECTORS, {
                    sums[pair][c] = simd.sub(sums[pair][c], simd.splat(MAGIC_BIAS));
                });
            });
            if job.layout.zero_point.is_none() {
                let zeros = by_column(cursor.zero_points());
                unroll!(pair < MR / 2, {
                    let corrections = by_row(&pairs[pair].corrections);
                    unroll!(c < 2 * VECTORS, {
                        sums[pair][c] = simd.mul_add(zeros[c], corrections, sums[pair][c]);
                    });
                });
            }
            let scales = by_column(cursor.scales());
            unroll!(pair < MR / 2, {
                let row_scales = by_row(&pairs[pair].scales);
                unroll!(c < 2 * VECTORS, {
                    let scale = simd.mul(scales[c], row_scales);
                    totals[pair][c] = simd.mul_add(sums[pair][c], scale, totals[pair][c]);
                });
            });
            input = input.wrapping_add(height);
        }
        let mut results = [[simd.splat(0.0); VECTORS]; MR];
        unroll!(r < MR, {
            unroll!(v < VECTORS, {
                let blocks = [totals[r / 2][2 * v], totals[r / 2][2 * v + 1]];
                results[r][v] = I8mm::swap_halves(blocks)[r % 2];
            });
        });
        job.store(simd, corner, results);
    }
}

/// Adds the products of one step.
///
/// # Safety
/// The cursor must be at that step.
#[inline(always)]
unsafe fn multiply<const MR: usize>(
    (simd, i8mm): (Neon<true>, I8mm),
    sums: &mut Blocks,
    (pairs, step): (&[RowPair], usize),
    cursor: &Cursor<Neon<true>>,
) {
    // SAFETY: a step is two vectors of each pair's inputs, and two words of each column's weights.
    unsafe {
        let mut bytes = [vdupq_n_u8(0); 2 * VECTORS];
        unroll!(c < 2 * VECTORS, {
            let (a, b) = (cursor.words(0)[c / 2], cursor.words(1)[c / 2]);
            bytes[c] = vreinterpretq_u8_f32([vzip1q_f32(a, b), vzip2q_f32(a, b)][c % 2]);
        });
        unroll!(half < 2, {
            let mut inputs = [simd.splat(0.0); 3];
            unroll!(pair < MR / 2, {
                inputs[pair] = simd.load(pairs[pair].values[step][half].as_ptr().cast());
            });
            unroll!(c < 2 * VECTORS, {
                let nibbles = [vandq_u8(bytes[c], vdupq_n_u8(0x0f)), vshrq_n_u8::<4>(bytes[c])];
                let columns = vreinterpretq_f32_u8(nibbles[half]);
                unroll!(pair < MR / 2, {
                    sums[pair][c] = i8mm.multiply(sums[pair][c], inputs[pair], columns);
                });
            });
        });
    }
}

/// A block that has a value for each of its rows.
#[inline(always)]
fn by_row(values: &[f32; 2]) -> Vector {
    // SAFETY: the target always has NEON, and the array is half a vector.
    unsafe {
        let both = vcombine_f32(vld1_f32(values.as_ptr()), vdup_n_f32(0.0));
        vzip1q_f32(both, both)
    }
}

/// The blocks that have a value for each of their columns.
#[inline(always)]
fn by_column([first, second]: [Vector; VECTORS]) -> [Vector; 2 * VECTORS] {
    let ([a, b], [c, d]) = (I8mm::swap_halves([first; 2]), I8mm::swap_halves([second; 2]));
    [a, b, c, d]
}
