//! Turns blocks of weights into floats, for inputs that may not be rounded.

use std::ops::Range;

use super::layout::{BlockLayout, Cursor, STEP, VECTORS, place};
use super::{BlockProduct, Totals};
use crate::simd::{Simd, unroll};

/// The exponent bits of a float.
const EXPONENT: i32 = 0xff << 23;

/// Makes floats of weights, with neither a shift nor a conversion for each.
///
/// A mask keeps a weight's bits where they lie in a float's mantissa, along with the exponent that
/// makes their lowest worth one. That float is a power of two plus the weight, so one exact
/// subtraction removes both the power and the zero point.
#[derive(Clone, Copy)]
struct Unpacker<S: Simd, const BITS: usize> {
    simd: S,
    /// For each of the [`POSITIONS`].
    masks: [S::Vector; 4],
    offsets: Totals<S, 4>,
}

/// The bits at which a weight may start. Any other is shifted to one of these.
const POSITIONS: [usize; 4] = [0, 4, 8, 12];

impl<S: Simd, const BITS: usize> Unpacker<S, BITS> {
    const fn power(position: usize) -> f32 {
        (1 << (23 - POSITIONS[position])) as f32
    }

    #[inline(always)]
    fn new(simd: S) -> Self {
        let mut masks = [simd.splat(0.0); 4];
        unroll!(p < 4, {
            let mask = Self::power(p).to_bits().cast_signed() | ((1 << BITS) - 1) << POSITIONS[p];
            // If it knew the mask, the compiler would set the exponent anew for each weight.
            masks[p] = simd.splat_int(std::hint::black_box(mask));
        });
        Self { simd, masks, offsets: [[simd.splat(0.0); VECTORS]; 4] }
    }

    #[inline(always)]
    fn set_zero_points(&mut self, zeros: [S::Vector; VECTORS]) {
        unroll!(p < 4, {
            let power = self.simd.splat(Self::power(p));
            unroll!(v < VECTORS, { self.offsets[p][v] = self.simd.add(zeros[v], power) });
        });
    }

    /// One term of the cursor's step for each column, less its zero point.
    ///
    /// # Safety
    /// The cursor's group must have a step left.
    #[inline(always)]
    unsafe fn term(&self, cursor: &Cursor<S>, term: usize) -> [S::Vector; VECTORS] {
        let (simd, (word, bit)) = (self.simd, place(BITS, term));
        let position = bit % 16 / 4;
        // SAFETY: passed on to the caller.
        let mut weights = unsafe { cursor.words(word) };
        unroll!(v < VECTORS, {
            let word = simd.shift_right(weights[v], bit - POSITIONS[position]);
            let float = simd.and(simd.or(word, simd.splat_int(EXPONENT)), self.masks[position]);
            weights[v] = simd.sub(float, self.offsets[position][v]);
        });
        weights
    }
}

/// A GEMV for each of the rows of `input`, which are padded with zeros to whole groups.
///
/// # Safety
/// The output must be writable, and no other thread may touch the job's columns of its rows.
pub unsafe fn float_product<S: Simd>(simd: S, job: &BlockProduct, input: &[f32]) {
    job.check::<S>();
    assert_eq!(input.len(), job.rows * job.layout.groups() * job.layout.group());
    let product = match (job.layout.bits, job.rows) {
        (2, 1) => gemv::<S, 2, 1>,
        (2, 2) => gemv::<S, 2, 2>,
        (4, 1) => gemv::<S, 4, 1>,
        (4, 2) => gemv::<S, 4, 2>,
        (8, 1) => gemv::<S, 8, 1>,
        (8, 2) => gemv::<S, 8, 2>,
        (bits, rows) => unreachable!("{rows} rows by weights of {bits} bits"),
    };
    // SAFETY: the bounds are checked, and the rest is passed on to the caller.
    unsafe { product(simd, job, input) }
}

/// # Safety
/// As for [`float_product`], whose checks must have passed.
unsafe fn gemv<S: Simd, const BITS: usize, const MR: usize>(
    simd: S,
    job: &BlockProduct,
    input: &[f32],
) {
    let (layout, pitch) = (&job.layout, input.len() / MR);
    simd.vectorize(
        #[inline(always)]
        // SAFETY: each panel has these groups, and each row of the input has their terms.
        move || unsafe {
            let zeros = [[simd.splat(0.0); VECTORS]; MR];
            let mut unpacker = Unpacker::<S, BITS>::new(simd);
            for panel in 0..job.panels() {
                let mut cursor =
                    Cursor::new(simd, layout, job.weights, panel * layout.panel_size());
                let (mut totals, mut input) = (zeros, input.as_ptr());
                for _ in 0..layout.groups() {
                    cursor.start_group::<BITS>();
                    unpacker.set_zero_points(cursor.zero_points());
                    // Even and odd terms are summed apart, to hide the latency of a multiply-add.
                    let mut sums = [zeros; 2];
                    for _ in 0..layout.group() / STEP {
                        unroll!(quad < STEP / 4, {
                            unroll!(i < 4, {
                                let weights = unpacker.term(&cursor, 4 * quad + i);
                                let input = (input.add(4 * quad + i), pitch);
                                multiply(simd, &mut sums[i % 2], input, weights);
                            });
                        });
                        cursor.advance::<BITS>();
                        input = input.add(STEP);
                    }
                    let scales = cursor.scales();
                    unroll!(r < MR, {
                        unroll!(v < VECTORS, {
                            let sum = simd.add(sums[0][r][v], sums[1][r][v]);
                            totals[r][v] = simd.mul_add(sum, scales[v], totals[r][v]);
                        });
                    });
                }
                job.store(simd, [0, panel], totals);
            }
        },
    );
}

/// # Safety
/// Each of `MR` rows, `pitch` apart, must have a float at `input`.
#[inline(always)]
unsafe fn multiply<S: Simd, const MR: usize>(
    simd: S,
    sums: &mut Totals<S, MR>,
    (input, pitch): (*const f32, usize),
    weights: [S::Vector; VECTORS],
) {
    unroll!(r < MR, {
        // SAFETY: passed on to the caller.
        let input = simd.splat(unsafe { *input.add(r * pitch) });
        unroll!(v < VECTORS, { sums[r][v] = simd.mul_add(input, weights[v], sums[r][v]) });
    });
}

/// Writes the real values of some `groups` of the panel that `weights` starts with, as
/// `[term][lane]`.
pub fn expand_blocks<S: Simd>(
    simd: S,
    layout: &BlockLayout,
    weights: &[u8],
    groups: Range<usize>,
    output: &mut [f32],
) {
    layout.check::<S>();
    assert!(groups.end <= layout.groups() && layout.panel_size() <= weights.len());
    assert_eq!(output.len(), groups.len() * layout.group() * layout.lanes);
    let per_block = layout.block / layout.group();
    let mut cursor =
        Cursor::new(simd, layout, weights, groups.start / per_block * layout.block_size());
    cursor.skip(layout, groups.start % per_block);
    let expand = match layout.bits {
        2 => expand::<S, 2>,
        4 => expand::<S, 4>,
        8 => expand::<S, 8>,
        bits => unreachable!("weights of {bits} bits"),
    };
    // SAFETY: the panel has these groups.
    unsafe { expand(simd, cursor, layout.group(), output) }
}

/// # Safety
/// The cursor's panel must have as many groups of `length` terms left as fill the output.
unsafe fn expand<S: Simd, const BITS: usize>(
    simd: S,
    mut cursor: Cursor<S>,
    length: usize,
    output: &mut [f32],
) {
    let lanes = VECTORS * S::LANES;
    simd.vectorize(
        #[inline(always)]
        // SAFETY: passed on to the caller, and each store stays inside its step's chunk.
        move || unsafe {
            let mut unpacker = Unpacker::<S, BITS>::new(simd);
            for group in output.chunks_exact_mut(length * lanes) {
                cursor.start_group::<BITS>();
                unpacker.set_zero_points(cursor.zero_points());
                let scales = cursor.scales();
                for step in group.chunks_exact_mut(STEP * lanes) {
                    unroll!(quad < STEP / 4, {
                        unroll!(i < 4, {
                            let [low, high] = unpacker.term(&cursor, 4 * quad + i);
                            let to = step.as_mut_ptr().add((4 * quad + i) * lanes);
                            simd.store(to, simd.mul(low, scales[0]));
                            simd.store(to.add(S::LANES), simd.mul(high, scales[1]));
                        });
                    });
                    cursor.advance::<BITS>();
                }
            }
        },
    );
}
