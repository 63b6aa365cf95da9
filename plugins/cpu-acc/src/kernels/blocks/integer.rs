//! Multiplies 8-bit inputs by blocks of weights. Each group is summed exactly, and then scaled.
//!
//! Without an 8-bit dot product, a lane keeps two 16-bit sums. Each has 16 products of at most
//! 15 × 127, which fit even after half of the zero point's correction. So a group needs only one
//! widening. Weights of 8 bits then take two passes, one for each nibble.

use super::layout::{Cursor, STEP, VECTORS, place};
use super::{BlockProduct, InputGroup, Totals};
use crate::simd::{Dot, Simd, unroll};

/// The rows of the tallest tile.
pub const fn strip_height<S: Simd>() -> usize {
    if S::REGISTERS >= 32 { 6 } else { 4 }
}

/// `input` comes from [`quantize_groups`](super::quantize_groups).
///
/// # Safety
/// The output must be writable, and no other thread may touch the job's columns of its rows.
pub unsafe fn integer_product<S: Simd>(simd: S, job: &BlockProduct, input: &[InputGroup]) {
    #[cfg(target_arch = "aarch64")]
    if let Some((simd, tiles)) = super::i8mm::tiles(&simd, &job.layout) {
        // SAFETY: passed on to the caller.
        return unsafe { cover(simd, job, input, tiles) };
    }
    let tiles = match job.layout.bits {
        2 => tiles::<S, 2>(),
        4 => tiles::<S, 4>(),
        8 => tiles::<S, 8>(),
        bits => unreachable!("weights of {bits} bits"),
    };
    // SAFETY: passed on to the caller.
    unsafe { cover(simd, job, input, tiles) }
}

/// Covers the job with tiles, which must be those for its layout.
#[inline(always)]
unsafe fn cover<S: Simd>(simd: S, job: &BlockProduct, input: &[InputGroup], tiles: Tiles<S>) {
    job.check::<S>();
    let groups = job.layout.groups();
    assert_eq!(input.len(), job.rows * groups);
    let (first, size) = (Cursor::new(simd, &job.layout, job.weights, 0), job.layout.panel_size());
    // A panel stays in the L1 cache while all rows pass over it.
    for panel in 0..job.panels() {
        let start = first.ahead(panel * size);
        let mut row = 0;
        while row < job.rows {
            let top = row - row % strip_height::<S>();
            let height = strip_height::<S>().min(job.rows - top);
            let (rows, tile) = tiles[top + height - row - 1];
            let input = input[top * groups + row - top..].as_ptr();
            // SAFETY: the bounds are checked, and the rest is passed on to the caller.
            unsafe { tile(simd, job, &start, (input, height), [row, panel]) };
            row += rows;
        }
    }
}

type Tile<S> = unsafe fn(S, &BlockProduct, &Cursor<S>, (*const InputGroup, usize), [usize; 2]);

/// The tallest tile for 1 to 6 rows, with its height.
pub(super) type Tiles<S> = [(usize, Tile<S>); 6];

fn tiles<S: Simd, const BITS: usize>() -> Tiles<S> {
    let [one, two, four]: [(_, Tile<S>); 3] =
        [(1, tile::<S, BITS, 1>), (2, tile::<S, BITS, 2>), (4, tile::<S, BITS, 4>)];
    let six = if const { strip_height::<S>() == 6 } { (6, tile::<S, BITS, 6> as _) } else { four };
    [one, two, two, four, four, six]
}

/// Computes `MR` rows of a panel. Their groups start at `input`, in a strip of `height` rows.
///
/// # Safety
/// As for [`BlockProduct::store`]. The cursor must be at the start of the panel.
pub(super) unsafe fn tile<S: Simd, const BITS: usize, const MR: usize>(
    simd: S,
    job: &BlockProduct,
    start: &Cursor<S>,
    (mut input, height): (*const InputGroup, usize),
    corner: [usize; 2],
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            job.prefetch_output::<S, MR>(simd, corner);
            let (mut cursor, mut totals) = (*start, [[simd.splat(0.0); VECTORS]; MR]);
            let is_long = job.layout.group() > STEP;
            let corrects = BITS == 8 || job.layout.zero_point.is_none();
            // SAFETY: the panel has this many groups, and so has each of the tile's rows.
            unsafe {
                for _ in 0..job.layout.groups() {
                    let group = Group::<S, BITS, MR> { simd, rows: &*input.cast(), is_long };
                    cursor.start_group::<BITS>();
                    if const { BITS == 8 && !S::DOT.is_8_bit() } {
                        let high = group.sum(&mut cursor.clone(), 4);
                        let mut scales = cursor.scales();
                        unroll!(v < VECTORS, { scales[v] = simd.mul(scales[v], simd.splat(16.0)) });
                        group.add(high, scales, None, &mut totals);
                    }
                    let sums = group.sum(&mut cursor, 0);
                    if corrects {
                        group.add(sums, cursor.scales(), Some(cursor.zero_points()), &mut totals);
                    } else {
                        group.add(sums, cursor.scales(), None, &mut totals);
                    }
                    input = input.wrapping_add(height);
                }
                job.store(simd, corner, totals);
            }
        },
    );
}

/// One group of a tile's rows.
#[derive(Clone, Copy)]
struct Group<'a, S, const BITS: usize, const MR: usize> {
    simd: S,
    rows: &'a [InputGroup; MR],
    /// Whether it has two steps.
    is_long: bool,
}

impl<S: Simd, const BITS: usize, const MR: usize> Group<'_, S, BITS, MR> {
    /// Whether weights are made signed, by subtracting 128.
    const FLIPS: bool = BITS == 8 && matches!(S::DOT, Dot::I8I8);

    /// The integer sums. Each weight is first shifted right by `shift`.
    ///
    /// # Safety
    /// The cursor must have started a group, which this goes past.
    #[inline(always)]
    unsafe fn sum(self, cursor: &mut Cursor<S>, shift: usize) -> Totals<S, MR> {
        let mut sums = [[self.simd.splat(0.0); VECTORS]; MR];
        unroll!(r < MR, { sums[r] = [self.simd.splat_int(self.rows[r].start); VECTORS] });
        unroll!(step < 2, {
            if step == 0 || self.is_long {
                unroll!(quad < STEP / 4, {
                    let (word, bit) = place(BITS, 4 * quad);
                    // SAFETY: the group has this step.
                    let weights = self.unpack(unsafe { cursor.words(word) }, bit + shift);
                    self.multiply(&mut sums, weights, [step, quad]);
                });
                cursor.advance::<BITS>();
            }
        });
        sums
    }

    /// Leaves one weight, or one nibble of it, in each byte.
    #[inline(always)]
    fn unpack(self, mut words: [S::Vector; VECTORS], shift: usize) -> [S::Vector; VECTORS] {
        let simd = self.simd;
        let mask = simd.splat_int(if BITS == 2 { 0x0303_0303 } else { 0x0f0f_0f0f });
        unroll!(v < VECTORS, {
            if Self::FLIPS {
                words[v] = simd.xor(words[v], simd.splat_int(0x8080_8080u32.cast_signed()));
            } else if BITS < 8 || !S::DOT.is_8_bit() {
                words[v] = simd.and(simd.shift_right(words[v], shift), mask);
            }
        });
        words
    }

    /// Adds the products of four terms.
    #[inline(always)]
    fn multiply(
        self,
        sums: &mut Totals<S, MR>,
        weights: [S::Vector; VECTORS],
        [step, quad]: [usize; 2],
    ) {
        let simd = self.simd;
        unroll!(r < MR, {
            let quads = self.rows[r].values[step * STEP..].as_ptr().cast::<f32>();
            // SAFETY: a step has four words, which is a vector where lanes can be picked.
            let inputs = unsafe {
                if Self::picks_lanes() { simd.load(quads) } else { simd.splat(*quads.add(quad)) }
            };
            unroll!(v < VECTORS, {
                sums[r][v] = match S::DOT {
                    _ if Self::picks_lanes() => {
                        simd.dot_lane(sums[r][v], (inputs, quad), weights[v])
                    }
                    Dot::I16I16 => simd.dot_pairs(sums[r][v], inputs, weights[v]),
                    // Here it is the weights that are unsigned.
                    Dot::U8I8 | Dot::I8I8 => simd.dot(sums[r][v], weights[v], inputs),
                };
            });
        });
    }

    #[inline(always)]
    const fn picks_lanes() -> bool {
        S::BY_LANE && S::LANES == STEP / 4 && matches!(S::DOT, Dot::I8I8)
    }

    /// Corrects the sums for any `zero_points`, scales them, and adds them to the totals.
    #[inline(always)]
    fn add(
        self,
        sums: Totals<S, MR>,
        scales: [S::Vector; VECTORS],
        zero_points: Option<[S::Vector; VECTORS]>,
        totals: &mut Totals<S, MR>,
    ) {
        let simd = self.simd;
        unroll!(r < MR, {
            let InputGroup { scale, correction, .. } = self.rows[r];
            unroll!(v < VECTORS, {
                let sum = if S::DOT.is_8_bit() { sums[r][v] } else { simd.add_halves(sums[r][v]) };
                let mut sum = simd.to_float(sum);
                if let Some(zeros) = zero_points {
                    let zero =
                        if Self::FLIPS { simd.sub(zeros[v], simd.splat(128.0)) } else { zeros[v] };
                    sum = simd.mul_add(zero, simd.splat(correction), sum);
                }
                let scale = simd.mul(scales[v], simd.splat(scale));
                totals[r][v] = simd.mul_add(sum, scale, totals[r][v]);
            });
        });
    }
}
