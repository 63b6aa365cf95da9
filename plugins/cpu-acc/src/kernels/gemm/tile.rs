//! One tile of the product: its sums stay in registers from the bias to the store.

use std::ops::Range;

use tenon_plugin::graph::layers::Bounds;

use super::by_lane::add_vectors;
use super::halves::{self, add_halves};
use super::{Epilogue, Gemm, Row};
use crate::kernels::lanes::{store_column, store_lanes};
use crate::memory::{CACHE_LINE, SharedSlice};
use crate::simd::{Shortcut, Simd, unroll};

// The products that a tile can be made of.
pub const FLOATS: u8 = 0;
pub const INTEGERS: u8 = 1;
pub const SHORTCUT: u8 = 2;

/// The words that a tile multiplies while a line comes from the second-level cache.
const WORDS_AHEAD: usize = 4;

/// Computes some of the job's rows.
///
/// # Safety
/// The job must have passed its check and have `NV` vectors. `rows` must be among its rows, and
/// a multiple of `MR`. A shortcut must be one that the processor has.
pub unsafe fn tiles<S: Simd, const FORM: u8, const MR: usize, const NV: usize>(
    simd: S,
    job: &Gemm,
    rows: Range<usize>,
) {
    if rows.is_empty() {
        return;
    }
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut first = rows.start;
            // The next job's weights come in evenly during this one, so that no tile waits for them.
            let streams = const { S::PREFETCHES && MR > 2 } && job.lookahead > 0 && first == 0;
            let mut ahead = job.weights.as_ptr().cast::<u8>().wrapping_add(job.lookahead);
            let advance = match streams {
                true => (4 * NV * S::LANES * MR).div_ceil(rows.end).min(CACHE_LINE),
                false => 0,
            };
            while first < rows.end {
                // SAFETY: passed on to the caller.
                unsafe {
                    let rows = &*job.rows.as_ptr().add(first).cast();
                    let tile = Tile::<S, MR, NV> { simd, job, first, rows };
                    let sums = if const { S::PREFETCHES && MR > 2 } && streams {
                        tile.accumulate::<FORM>(
                            #[inline(always)]
                            |weights| {
                                simd.prefetch(ahead);
                                ahead = ahead.wrapping_add(advance);
                                let soon = weights.wrapping_add(WORDS_AHEAD * NV * S::LANES);
                                unroll!(v < NV, {
                                    simd.prefetch_vector(soon.wrapping_add(v * S::LANES))
                                });
                            },
                        )
                    } else {
                        tile.accumulate::<FORM>(|_| ())
                    };
                    if const { sums_floats::<S>(FORM) } {
                        tile.store_floats(sums);
                    } else {
                        tile.store_integers(sums);
                    }
                }
                first += MR;
            }
        },
    );
}

/// # Safety
/// A shortcut must be one that the processor has.
#[inline(always)]
pub unsafe fn multiply_add<S: Simd, const FORM: u8>(
    simd: S,
    sums: S::Vector,
    inputs: S::Vector,
    weights: S::Vector,
) -> S::Vector {
    if const { FORM == FLOATS } {
        simd.mul_add(inputs, weights, sums)
    } else if const { FORM == INTEGERS } {
        simd.dot(sums, inputs, weights)
    } else {
        // SAFETY: passed on to the caller.
        unsafe { simd.shortcut(sums, [inputs, weights]) }
    }
}

pub const fn sums_floats<S: Simd>(form: u8) -> bool {
    form == FLOATS || (form == SHORTCUT && matches!(S::SHORTCUT, Some(Shortcut::Bfloats)))
}

/// `MR` rows, from the job's row `first`, by `NV` vectors. The methods require what [`tiles`]
/// does.
#[derive(Clone, Copy)]
struct Tile<'a, S, const MR: usize, const NV: usize> {
    simd: S,
    job: &'a Gemm<'a>,
    first: usize,
    rows: &'a [Row; MR],
}

impl<S: Simd, const MR: usize, const NV: usize> Tile<'_, S, MR, NV> {
    /// The columns of the last vector.
    #[inline(always)]
    fn tail(self) -> usize {
        self.job.columns - (NV - 1) * S::LANES
    }

    #[inline(always)]
    unsafe fn vectors<T>(self, words: *const T) -> [S::Vector; NV] {
        let mut vectors = [self.simd.splat(0.0); NV];
        unroll!(v < NV, {
            // SAFETY: every caller passes a word for each lane of the panel.
            vectors[v] = unsafe { self.simd.load(words.add(v * S::LANES).cast()) };
        });
        vectors
    }

    /// The sums. `prefetch` is called with each word's weights.
    #[inline(always)]
    unsafe fn accumulate<const FORM: u8>(
        self,
        mut prefetch: impl FnMut(*const u32),
    ) -> [[S::Vector; NV]; MR] {
        let Self { simd, job, .. } = self;
        // SAFETY: the check covers every span of every row, and as many words of weights. It also
        // rules out empty lists and spans, so both loops can test at their ends.
        unsafe {
            let mut sums = [self.vectors(job.bias.as_ptr()); MR];
            let (mut panel, mut spans) = (job.weights.as_ptr(), job.spans.as_ptr_range());
            loop {
                let mut rows = [job.input.as_ptr().add((*spans.start).offset).cast::<f32>(); MR];
                unroll!(r < MR, { rows[r] = rows[r].byte_add(self.rows[r].input) });
                let (mut word, words) = (0, (*spans.start).words);
                // Floats round differently this way, so the end of a band does not take it. The
                // last word or two are left to the loops below.
                if const { MR <= 2 } && job.rows.len() == MR && words >= halves::MIN_WORDS {
                    let half = (words - 1) / 2;
                    add_halves::<S, FORM, MR, NV>(simd, &mut sums, (&rows, half), panel);
                    (word, panel) = (2 * half, panel.add(2 * half * NV * S::LANES));
                }
                while const { S::BY_LANE && FORM != SHORTCUT } && words - word >= S::LANES {
                    add_vectors::<S, FORM, MR, NV>(simd, &mut sums, (&rows, word), panel);
                    (word, panel) = (word + S::LANES, panel.add(S::LANES * NV * S::LANES));
                }
                while !S::BY_LANE || word < words {
                    let weights = self.vectors(panel);
                    prefetch(panel);
                    unroll!(r < MR, {
                        let input = simd.splat(rows[r].add(word).read_unaligned());
                        unroll!(v < NV, {
                            sums[r][v] =
                                multiply_add::<S, FORM>(simd, sums[r][v], input, weights[v]);
                        });
                    });
                    (word, panel) = (word + 1, panel.add(NV * S::LANES));
                    if word == words {
                        break;
                    }
                }
                spans.start = spans.start.add(1);
                if spans.start == spans.end {
                    return sums;
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_residual(self, sums: &mut [[S::Vector; NV]; MR], residual: Option<SharedSlice>) {
        let Self { simd, job, .. } = self;
        if let Some(residual) = residual {
            unroll!(r < MR, {
                unroll!(v < NV, {
                    // SAFETY: the check holds the residual to the output's extent.
                    let term = unsafe {
                        let from =
                            residual.as_ptr().add(self.rows[r].output + v * job.vector_pitch);
                        match v + 1 < NV {
                            true => simd.load(from.cast()),
                            false => simd.load_first(from.cast(), self.tail()),
                        }
                    };
                    sums[r][v] = simd.add(sums[r][v], term);
                });
            });
        }
    }

    #[inline(always)]
    unsafe fn store_floats(self, mut sums: [[S::Vector; NV]; MR]) {
        let Self { simd, job, .. } = self;
        let Epilogue::Float { bounds, residual } = job.epilogue else { return };
        // SAFETY: passed on to the caller.
        unsafe { self.add_residual(&mut sums, residual) };
        if bounds.min > Bounds::NONE.min {
            let min = simd.splat(bounds.min);
            unroll!(r < MR, { unroll!(v < NV, { sums[r][v] = simd.max(min, sums[r][v]) }) });
        }
        if bounds.max < Bounds::NONE.max {
            let max = simd.splat(bounds.max);
            unroll!(r < MR, { unroll!(v < NV, { sums[r][v] = simd.min(max, sums[r][v]) }) });
        }
        // SAFETY: passed on to the caller.
        unsafe { self.store::<false>(sums) }
    }

    #[inline(always)]
    unsafe fn store_integers(self, mut sums: [[S::Vector; NV]; MR]) {
        let Self { simd, job, .. } = self;
        // SAFETY: the check covers all that is read for a lane or a row, and the output.
        unsafe {
            if let Some((by_lane, by_row)) = job.correction.filter(|_| S::DOT.is_8_bit()) {
                let by_lane = self.vectors(by_lane.as_ptr());
                unroll!(r < MR, {
                    let factor = simd.splat_int(*by_row.get_unchecked(self.first + r));
                    unroll!(v < NV, {
                        sums[r][v] = simd.add_int(sums[r][v], simd.mul_int(factor, by_lane[v]));
                    });
                });
            }
            if let Epilogue::Bytes(scaling) | Epilogue::CenteredFloats(scaling) = &job.epilogue {
                let requantizer = scaling.requantizer;
                unroll!(v < NV, {
                    let scales = simd.load(scaling.scales.as_ptr().add(v * S::LANES));
                    unroll!(r < MR, {
                        sums[r][v] = requantizer.round(simd, simd.to_float(sums[r][v]), scales);
                    });
                });
                if matches!(job.epilogue, Epilogue::Bytes(_)) {
                    return self.store::<true>(sums);
                }
                unroll!(r < MR, {
                    unroll!(v < NV, { sums[r][v] = requantizer.steps(simd, sums[r][v]) });
                });
            } else if let Epilogue::Dequantized { factors, offsets, residual } = job.epilogue {
                unroll!(v < NV, {
                    let factors = simd.load(factors.as_ptr().add(v * S::LANES));
                    let offsets = simd.load(offsets.as_ptr().add(v * S::LANES));
                    unroll!(r < MR, {
                        let scaled = simd.mul(simd.to_float(sums[r][v]), factors);
                        sums[r][v] = simd.add(scaled, offsets);
                    });
                });
                self.add_residual(&mut sums, residual);
            }
            self.store::<false>(sums);
        }
    }

    #[inline(always)]
    unsafe fn store<const BYTES: bool>(self, results: [[S::Vector; NV]; MR]) {
        let (simd, output, pitch) = (self.simd, self.job.output.as_ptr(), self.job.vector_pitch);
        let mut column = [(output, results[0][0]); MR];
        // SAFETY: the check covers the columns of every row.
        unsafe {
            unroll!(r < MR, {
                let row = output.add(self.rows[r].output);
                unroll!(v < NV - 1, {
                    store_lanes::<S, BYTES>(simd, row.add(v * pitch), results[r][v], S::LANES);
                });
                column[r] = (row.add((NV - 1) * pitch), results[r][NV - 1]);
            });
            store_column::<S, BYTES, MR>(simd, column, MR, self.tail());
        }
    }
}
