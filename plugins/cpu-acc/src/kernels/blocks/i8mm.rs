//! Multiplies 8-bit inputs by blocks of 4-bit weights with Arm's `smmla`, two rows at a time.
//!
//! A step has two words for each column. Side by side, their low nibbles are the step's first and
//! third four terms, and their high nibbles the second and fourth. The inputs are sorted to match,
//! so the weights keep the packing that the other kernels read. Sums and totals are blocks of 2 by 2
//! until they are stored. The results are those of the `sdot` tiles, bit for bit.

use std::any::Any;
use std::arch::aarch64::{float32x4_t as Vector, *};

use super::integer::{self, Tiles};
use super::layout::{Cursor, STEP, VECTORS};
use super::{BlockLayout, BlockProduct, InputGroup};
use crate::simd::{I8mm, Neon, Simd, unroll};

/// The bits of 1.5 × 2²³. With a group's sum added they are still those of a float, and subtracting
/// that float is faster than converting the sum.
const MAGIC: i32 = crate::kernels::requantize::MAGIC_BIAS.to_bits().cast_signed();

/// `[pair of rows][pair of columns]`, for up to six rows.
type Blocks = [[Vector; 2 * VECTORS]; 3];

/// The tiles, if `isa` has `smmla` and the weights have 4 bits. A single row would waste half of
/// each `smmla`, so it keeps `sdot`.
pub(super) fn tiles(
    isa: &dyn Any,
    layout: &BlockLayout,
) -> Option<(Neon<true>, Tiles<Neon<true>>)> {
    let simd = *isa.downcast_ref::<Neon<true>>()?;
    let (two, four) = ((2, tile::<2> as _), (4, tile::<4> as _));
    let tiles = [(1, integer::tile::<_, 4, 1> as _), two, two, four, four, (6, tile::<6> as _)];
    (simd.i8mm().is_some() && layout.bits == 4).then_some((simd, tiles))
}

/// # Safety
/// As for [`integer::tile`]. The weights must have 4 bits.
unsafe fn tile<const MR: usize>(
    simd: Neon<true>,
    job: &BlockProduct,
    start: &Cursor<Neon<true>>,
    (mut input, height): (*const InputGroup, usize),
    corner: [usize; 2],
) {
    let Some(i8mm) = simd.i8mm() else { unreachable!("these tiles are chosen only with smmla") };
    let (mut cursor, mut totals): (_, Blocks) = (*start, [[simd.splat(0.0); _]; _]);
    let is_long = job.layout.group() > STEP;
    // SAFETY: the panel has this many groups, and so has each of the tile's rows.
    unsafe {
        for _ in 0..job.layout.groups() {
            let rows: &[InputGroup; MR] = &*input.cast();
            cursor.start_group::<4>();
            let mut sums = totals;
            unroll!(pair < MR / 2, {
                let starts = by_row(rows, pair, |row| f32::from_bits(row.start.cast_unsigned()));
                sums[pair] = [simd.add_int(starts, simd.splat_int(MAGIC)); _];
            });
            unroll!(step < 2, {
                if step == 0 || is_long {
                    multiply((simd, i8mm), &mut sums, (rows, step), &cursor);
                    cursor.advance::<4>();
                }
            });
            unroll!(pair < MR / 2, {
                unroll!(c < 2 * VECTORS, {
                    sums[pair][c] = simd.sub(sums[pair][c], simd.splat_int(MAGIC));
                });
            });
            if job.layout.zero_point.is_none() {
                let zeros = by_column(cursor.zero_points());
                unroll!(pair < MR / 2, {
                    let corrections = by_row(rows, pair, |row| row.correction);
                    unroll!(c < 2 * VECTORS, {
                        sums[pair][c] = simd.mul_add(zeros[c], corrections, sums[pair][c]);
                    });
                });
            }
            let scales = by_column(cursor.scales());
            unroll!(pair < MR / 2, {
                let row_scales = by_row(rows, pair, |row| row.scale);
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
    (rows, step): (&[InputGroup; MR], usize),
    cursor: &Cursor<Neon<true>>,
) {
    // SAFETY: a step is one vector of each row's inputs, and two words of each column's weights.
    unsafe {
        let mut inputs = [[simd.splat(0.0); 2]; 3];
        unroll!(pair < MR / 2, {
            let first = simd.load(rows[2 * pair].values[step * STEP..].as_ptr().cast());
            let second = simd.load(rows[2 * pair + 1].values[step * STEP..].as_ptr().cast());
            inputs[pair] = [vuzp1q_f32(first, second), vuzp2q_f32(first, second)];
        });
        unroll!(c < 2 * VECTORS, {
            let (a, b) = (cursor.words(0)[c / 2], cursor.words(1)[c / 2]);
            let bytes = vreinterpretq_u8_f32([vzip1q_f32(a, b), vzip2q_f32(a, b)][c % 2]);
            let nibbles = [vandq_u8(bytes, vdupq_n_u8(0x0f)), vshrq_n_u8::<4>(bytes)];
            unroll!(half < 2, {
                let columns = vreinterpretq_f32_u8(nibbles[half]);
                unroll!(pair < MR / 2, {
                    sums[pair][c] = i8mm.multiply(sums[pair][c], inputs[pair][half], columns);
                });
            });
        });
    }
}

/// A block that has a value for each of its rows.
#[inline(always)]
fn by_row(rows: &[InputGroup], pair: usize, value: impl Fn(&InputGroup) -> f32) -> Vector {
    let (first, second) = (value(&rows[2 * pair]), value(&rows[2 * pair + 1]));
    // SAFETY: the target always has NEON.
    unsafe { vcombine_f32(vdup_n_f32(first), vdup_n_f32(second)) }
}

/// The blocks that have a value for each of their columns.
#[inline(always)]
fn by_column([first, second]: [Vector; VECTORS]) -> [Vector; 2 * VECTORS] {
    let ([a, b], [c, d]) = (I8mm::swap_halves([first; 2]), I8mm::swap_halves([second; 2]));
    [a, b, c, d]
}
