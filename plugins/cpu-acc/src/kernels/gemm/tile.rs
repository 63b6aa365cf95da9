//! The register tiles that most GEMM micro-kernels share. A tile is `MR` rows by `NV` vectors, and
//! its sums stay in registers from the bias to the store.

use std::ops::Range;

use tenon_plugin::graph::layers::Bounds;

use super::job::{Epilogue, Gemm, Row, Span};
use crate::kernels::lanes::{gather_bytes, store_column, store_lanes};
use crate::memory::{CACHE_LINE, SharedSlice};
use crate::simd::{MAX_LANES, Simd, unroll};

/// The rows of the tallest tile.
pub const MAX_ROWS: usize = 8;

/// How far ahead weights are prefetched: the words that a tile multiplies during one L2 access.
const WORDS_AHEAD: usize = 4;

/// A GEMV splits only spans of at least this many words.
const MIN_SPLIT_WORDS: usize = 8;

/// The instruction that a tile is built from. Its methods must be `#[inline(always)]`.
pub trait MultiplyAdd<S: Simd> {
    /// Whether the sums are `f32`, rather than `i32`.
    const FLOAT_SUMS: bool;
    /// Whether tiles use [`by_lane`](Self::by_lane), on an instruction set with [`Simd::BY_LANE`].
    const BY_LANE: bool = false;

    /// Multiplies each lane's word of `inputs` by its word of `weights`, and adds that to `sums`.
    ///
    /// # Safety
    /// The processor must have the instruction.
    unsafe fn apply(simd: S, sums: S::Vector, inputs: S::Vector, weights: S::Vector) -> S::Vector;

    /// The same, with one lane of the inputs for all lanes of the weights.
    ///
    /// # Safety
    /// As for [`apply`](Self::apply).
    #[inline(always)]
    unsafe fn by_lane(simd: S, sums: S::Vector, x: (S::Vector, usize), w: S::Vector) -> S::Vector {
        // SAFETY: passed on to the caller.
        unsafe { Self::apply(simd, sums, simd.splat_lane(x.0, x.1), w) }
    }
}

/// Computes a tile's sums. A [`MultiplyAdd`] is one. An instruction that does not work lane by lane
/// brings its own loop, and shares the choice of tiles and their epilogues.
pub trait Product<S: Simd> {
    /// Whether the sums are `f32`, rather than `i32`.
    const FLOAT_SUMS: bool;
    /// Whether the loop needs so many registers that a tile has at most four rows.
    const SHORT_TILES: bool = false;

    /// The bias plus the products. May call `prefetch` with the address of each word's weights.
    ///
    /// # Safety
    /// As for [`tiles`].
    unsafe fn sums<const MR: usize, const NV: usize>(
        tile: Tile<S, MR, NV>,
        prefetch: impl FnMut(*const u32),
    ) -> [[S::Vector; NV]; MR];
}

impl<S: Simd, M: MultiplyAdd<S>> Product<S> for M {
    const FLOAT_SUMS: bool = M::FLOAT_SUMS;

    #[inline(always)]
    unsafe fn sums<const MR: usize, const NV: usize>(
        tile: Tile<S, MR, NV>,
        prefetch: impl FnMut(*const u32),
    ) -> [[S::Vector; NV]; MR] {
        // SAFETY: passed on to the caller.
        unsafe { tile.accumulate::<M>(prefetch) }
    }
}

/// Picks the tallest tile whose sums, weights and one input fit in the registers. Beyond 8 rows
/// the general registers run out, and 8 sums already hide the latency of two multipliers.
///
/// # Safety
/// As for [`Microkernel::run`](super::Microkernel::run), and the processor must have `M`.
pub unsafe fn run<S: Simd, M: Product<S>>(simd: S, job: &Gemm) {
    job.check(S::LANES);
    assert_eq!(matches!(job.epilogue, Epilogue::Float { .. }), M::FLOAT_SUMS);
    let vectors = job.columns.div_ceil(S::LANES);
    // SAFETY: the bounds are checked, and each arm's width is that of the job.
    unsafe {
        if const { M::SHORT_TILES } {
            match vectors {
                1 => strip::<S, M, 4, 1>(simd, job),
                2 => strip::<S, M, 4, 2>(simd, job),
                3 => strip::<S, M, 4, 3>(simd, job),
                4 => strip::<S, M, 4, 4>(simd, job),
                _ => unreachable!("a panel is too wide"),
            }
        } else if const { S::REGISTERS >= 32 } {
            match vectors {
                1 => strip::<S, M, 8, 1>(simd, job),
                2 => strip::<S, M, 8, 2>(simd, job),
                // Multiplying by lane takes a register for each row.
                3 if const { S::BY_LANE } => strip::<S, M, 6, 3>(simd, job),
                3 if const { !S::BY_LANE } => strip::<S, M, 8, 3>(simd, job),
                // NEON's 16-bit multiply needs registers to unzip the weights, and can pick a lane
                // only from the first 16 registers.
                4 if const { S::BY_LANE && !M::FLOAT_SUMS && !S::DOT.is_8_bit() } => {
                    strip::<S, M, 4, 4>(simd, job)
                }
                4 => strip::<S, M, 6, 4>(simd, job),
                _ => unreachable!("a panel is too wide"),
            }
        } else {
            match vectors {
                1 => strip::<S, M, 8, 1>(simd, job),
                2 => strip::<S, M, 6, 2>(simd, job),
                3 => strip::<S, M, 3, 3>(simd, job),
                _ => unreachable!("a panel is too wide"),
            }
        }
    }
}

/// Computes `count` panels of four vectors for a single row, if vectors are so short that a call
/// for each panel would take much of the time. Returns whether it did.
///
/// # Safety
/// As for [`Microkernel::run_row`](super::Microkernel::run_row), and the processor must have `M`.
pub unsafe fn run_row<S: Simd, M: Product<S>>(
    simd: S,
    job: &Gemm,
    count: usize,
    size: usize,
) -> bool {
    if const { !S::BY_FOURS } {
        return false;
    }
    let (&[row], true) = (job.rows, job.columns == 4 * S::LANES && count > 0) else { return false };
    job.after(count - 1, size).check(S::LANES);
    assert_eq!(matches!(job.epilogue, Epilogue::Float { .. }), M::FLOAT_SUMS);
    simd.vectorize(
        #[inline(always)]
        move || {
            let (rows, job) = (&[row], *job);
            for index in 0..count {
                let job = &Gemm { rows, columns: 4 * S::LANES, ..job }.after(index, size);
                let tile = Tile::<S, 1, 4> { simd, job, first: 0, rows };
                // SAFETY: the last panel has passed its check, and the others lie before it.
                unsafe { tile.finish::<M>(M::sums(tile, |_| ())) };
            }
        },
    );
    true
}

/// Covers the rows with tall tiles, and the rest with shorter ones.
unsafe fn strip<S: Simd, M: Product<S>, const MR: usize, const NV: usize>(simd: S, job: &Gemm) {
    let count = job.rows.len();
    let [tall, fours, threes] = split_rows(count, MR, const { has_threes(MR, NV) });
    // With 32 registers, only the tallest of the job's tiles prefetch.
    let prefetching = if S::REGISTERS >= 32 && tall > 0 { tall } else { threes };
    // SAFETY: passed on to the caller. Each range is a whole number of its tiles.
    unsafe {
        tiles::<S, M, MR, NV>(simd, job, 0..tall, prefetching);
        if const { MR > 4 } {
            tiles::<S, M, 4, NV>(simd, job, tall..fours, prefetching);
        }
        if const { has_threes(MR, NV) } {
            tiles::<S, M, 3, NV>(simd, job, fours..threes, prefetching);
        }
        let twos = count - (count - threes) % 2;
        tiles::<S, M, 2, NV>(simd, job, threes..twos, 0);
        tiles::<S, M, 1, NV>(simd, job, twos..count, 0);
    }
}

/// Whether tiles of 3 rows replace those of 1 row, which with two vectors would mostly wait.
const fn has_threes(rows: usize, vectors: usize) -> bool {
    rows == 6 && vectors == 2
}

/// Where the tiles of `height` rows end, and then those of 4 and of 3 rows. Tiles of 1 or 2 rows
/// are bound by latency, so 8 rows are split as 4 + 4 and 7 rows as 4 + 3.
#[inline(always)]
fn split_rows(count: usize, height: usize, has_threes: bool) -> [usize; 3] {
    let shortens = match count % height {
        2 => height == 6,
        3 => height == 6 && !has_threes,
        1 | 5 => has_threes,
        _ => false,
    };
    let tall = (count / height).saturating_sub(shortens.into()) * height;
    let fours = if has_threes && count == 5 { 0 } else { count - (count - tall) % 4 };
    [tall, fours, if has_threes && count - fours >= 3 { fours + 3 } else { fours }]
}

/// Computes some of the job's rows. Prefetches of the next job's weights are spread evenly over
/// the job's first `prefetching` rows.
///
/// # Safety
/// The job must have passed its check and have `NV` vectors. `rows` must be among its rows, and
/// a multiple of `MR`. The processor must have `M`.
unsafe fn tiles<S: Simd, M: Product<S>, const MR: usize, const NV: usize>(
    simd: S,
    job: &Gemm,
    rows: Range<usize>,
    prefetching: usize,
) {
    if rows.is_empty() {
        return;
    }
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut first = rows.start;
            let streams =
                const { S::PREFETCHES && MR > 2 } && job.lookahead > 0 && first < prefetching;
            let (mut ahead, mut advance) = (std::ptr::null::<u8>(), 0);
            if streams {
                let next = job.next_weights(NV * S::LANES);
                ahead = next[next.len() * first / prefetching..].as_ptr().cast();
                advance = (4 * NV * S::LANES * MR).div_ceil(prefetching).min(CACHE_LINE);
            }
            while first < rows.end {
                // SAFETY: passed on to the caller.
                unsafe {
                    let rows = &*job.rows.as_ptr().add(first).cast();
                    let tile = Tile::<S, MR, NV> { simd, job, first, rows };
                    let sums = if const { S::PREFETCHES && MR > 2 } && streams {
                        M::sums(
                            tile,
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
                        M::sums(tile, |_| ())
                    };
                    tile.finish::<M>(sums);
                }
                first += MR;
            }
        },
    );
}

/// `MR` rows, from the job's row `first`, by `NV` vectors. The methods require what [`tiles`]
/// does.
#[derive(Clone, Copy)]
pub struct Tile<'a, S, const MR: usize, const NV: usize> {
    pub simd: S,
    pub job: &'a Gemm<'a>,
    first: usize,
    rows: &'a [Row; MR],
}

impl<S: Simd, const MR: usize, const NV: usize> Tile<'_, S, MR, NV> {
    /// The columns of the last vector.
    #[inline(always)]
    fn last_columns(self) -> usize {
        self.job.columns - (NV - 1) * S::LANES
    }

    /// Whether each row of the output is `NV` whole vectors of words, side by side.
    #[inline(always)]
    fn is_dense(self) -> bool {
        self.last_columns() == S::LANES && self.job.vector_pitch == 4 * S::LANES
    }

    #[inline(always)]
    pub unsafe fn vectors<T>(self, words: *const T) -> [S::Vector; NV] {
        let mut vectors = [self.simd.splat(0.0); NV];
        unroll!(v < NV, {
            // SAFETY: every caller passes a word for each lane of the panel.
            vectors[v] = unsafe { self.simd.load(words.add(v * S::LANES).cast()) };
        });
        vectors
    }

    /// Where a span starts in each row.
    #[inline(always)]
    pub unsafe fn starts(self, span: &Span) -> [*const f32; MR] {
        // SAFETY: the check covers every span of every row.
        unsafe {
            let mut rows = [self.job.input.as_ptr().add(span.offset).cast::<f32>(); MR];
            unroll!(r < MR, { rows[r] = rows[r].byte_add(self.rows[r].input) });
            rows
        }
    }

    /// Computes the sums. Calls `prefetch` with the address of each word's weights.
    #[inline(always)]
    unsafe fn accumulate<M: MultiplyAdd<S>>(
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
                let rows = self.starts(&*spans.start);
                let (mut word, words) = (0, (*spans.start).words);
                // A GEMV sums in another order. So it serves only whole jobs of a row or two: on the
                // last rows of a larger job, float results would depend on how rows are shared out.
                // The loops below add the last few words.
                if const { MR <= 2 } && job.rows.len() == MR && words >= MIN_SPLIT_WORDS {
                    let half = if S::BY_LANE { words / 8 * 4 } else { (words - 1) / 2 };
                    self.gemv::<M>(&mut sums, (&rows, half), panel);
                    (word, panel) = (2 * half, panel.add(2 * half * NV * S::LANES));
                }
                while const { S::BY_LANE && M::BY_LANE } && words - word >= S::LANES {
                    self.add_by_lane::<M>(&mut sums, (&rows, word), panel);
                    (word, panel) = (word + S::LANES, panel.add(S::LANES * NV * S::LANES));
                }
                if !S::BY_LANE || word < words {
                    loop {
                        let weights = self.vectors(panel);
                        prefetch(panel);
                        unroll!(r < MR, {
                            let input = match const { S::BY_LANE && M::BY_LANE } {
                                true => simd.load_first(rows[r].add(word), 1),
                                false => simd.splat(rows[r].add(word).read_unaligned()),
                            };
                            unroll!(v < NV, {
                                sums[r][v] = match const { S::BY_LANE && M::BY_LANE } {
                                    true => M::by_lane(simd, sums[r][v], (input, 0), weights[v]),
                                    false => M::apply(simd, sums[r][v], input, weights[v]),
                                };
                            });
                        });
                        (word, panel) = (word + 1, panel.add(NV * S::LANES));
                        if word == words {
                            break;
                        }
                    }
                }
                spans.start = spans.start.add(1);
                if spans.start == spans.end {
                    return sums;
                }
            }
        }
    }

    /// Adds the first `2 * half` words of a span to a row or two, as when a language model decodes.
    /// With [`Simd::BY_LANE`], `half` must be whole vectors.
    ///
    /// So few sums cannot hide the latency of a multiply-add, and the weights come from memory.
    /// Summing both halves of the span at once (split-K) doubles the sums and the memory streams.
    #[inline(always)]
    unsafe fn gemv<M: MultiplyAdd<S>>(
        self,
        sums: &mut [[S::Vector; NV]; MR],
        (rows, half): (&[*const f32; MR], usize),
        panel: *const u32,
    ) {
        let (simd, mut later) = (self.simd, [[self.simd.splat(0.0); NV]; MR]);
        let mut first = 0;
        while const { S::BY_LANE && M::BY_LANE } && first < half {
            let second = half + first;
            // SAFETY: the caller's span has these words, and its panel has `NV` vectors for each.
            unsafe {
                self.add_by_lane::<M>(sums, (rows, first), panel.add(first * NV * S::LANES));
                self.add_by_lane::<M>(
                    &mut later,
                    (rows, second),
                    panel.add(second * NV * S::LANES),
                );
            }
            first += S::LANES;
        }
        for word in first..half {
            // SAFETY: the caller's span has these words, and its panel has `NV` vectors for each.
            unsafe {
                self.add_word::<M>(sums, (rows, word), panel);
                self.add_word::<M>(&mut later, (rows, half + word), panel);
            }
        }
        unroll!(r < MR, {
            unroll!(v < NV, {
                sums[r][v] = match const { M::FLOAT_SUMS } {
                    true => simd.add(sums[r][v], later[r][v]),
                    false => simd.add_int(sums[r][v], later[r][v]),
                };
            });
        });
    }

    #[inline(always)]
    unsafe fn add_word<M: MultiplyAdd<S>>(
        self,
        sums: &mut [[S::Vector; NV]; MR],
        (rows, word): (&[*const f32; MR], usize),
        panel: *const u32,
    ) {
        unroll!(r < MR, {
            unroll!(v < NV, {
                // SAFETY: passed on to the caller.
                sums[r][v] = unsafe {
                    let weights = self.simd.load(panel.add((word * NV + v) * S::LANES).cast());
                    let input = self.simd.splat(rows[r].add(word).read_unaligned());
                    M::apply(self.simd, sums[r][v], input, weights)
                };
            });
        });
    }

    /// Adds `LANES` words from `word` on. Each row's words are loaded as one vector, and the
    /// multiply-adds pick them by lane, as NEON's can.
    #[inline(always)]
    unsafe fn add_by_lane<M: MultiplyAdd<S>>(
        self,
        sums: &mut [[S::Vector; NV]; MR],
        (rows, word): (&[*const f32; MR], usize),
        panel: *const u32,
    ) {
        let (simd, mut inputs) = (self.simd, [self.simd.splat(0.0); MR]);
        // SAFETY: the caller's span has these words, and its panel has `NV` vectors for each.
        unsafe {
            unroll!(r < MR, { inputs[r] = simd.load(rows[r].add(word)) });
            unroll!(lane < S::LANES, {
                // One vector of weights at a time, since sums and inputs leave only two registers.
                unroll!(v < NV, {
                    let weights = simd.load(panel.add((lane * NV + v) * S::LANES).cast());
                    self.add_column::<M>(sums, v, (&inputs, lane), weights);
                });
            });
        }
    }

    #[inline(always)]
    unsafe fn add_column<M: MultiplyAdd<S>>(
        self,
        sums: &mut [[S::Vector; NV]; MR],
        v: usize,
        (inputs, lane): (&[S::Vector; MR], usize),
        weights: S::Vector,
    ) {
        unroll!(r < MR, {
            // SAFETY: passed on to the caller.
            sums[r][v] = unsafe { M::by_lane(self.simd, sums[r][v], (inputs[r], lane), weights) };
        });
    }

    #[inline(always)]
    unsafe fn add_residual(self, sums: &mut [[S::Vector; NV]; MR], residual: Option<SharedSlice>) {
        let Self { simd, job, .. } = self;
        let Some(residual) = residual else { return };
        if const { S::BY_FOURS } && self.is_dense() {
            // Without the branches of partial loads, the compiler spills nothing.
            unroll!(r < MR, {
                // SAFETY: the check holds the residual to the output's extent.
                let terms = unsafe {
                    self.vectors(residual.as_ptr().add(self.rows[r].output).cast::<f32>())
                };
                unroll!(v < NV, { sums[r][v] = simd.add(sums[r][v], terms[v]) });
            });
        } else {
            unroll!(r < MR, {
                unroll!(v < NV, {
                    // SAFETY: the check holds the residual to the output's extent.
                    let term = unsafe {
                        let from =
                            residual.as_ptr().add(self.rows[r].output + v * job.vector_pitch);
                        match v + 1 < NV {
                            true => simd.load(from.cast()),
                            false => simd.load_first(from.cast(), self.last_columns()),
                        }
                    };
                    sums[r][v] = simd.add(sums[r][v], term);
                });
            });
        }
    }

    /// Applies the epilogue, and stores the results.
    #[inline(always)]
    unsafe fn finish<M: Product<S>>(self, sums: [[S::Vector; NV]; MR]) {
        // SAFETY: passed on to the caller.
        unsafe {
            if const { M::FLOAT_SUMS } {
                self.store_floats(sums)
            } else {
                self.store_integers(sums)
            }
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
            unroll!(r < MR, { unroll!(v < NV, { sums[r][v] = simd.at_least(sums[r][v], min) }) });
        }
        if bounds.max < Bounds::NONE.max {
            let max = simd.splat(bounds.max);
            unroll!(r < MR, { unroll!(v < NV, { sums[r][v] = simd.at_most(sums[r][v], max) }) });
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
                    unroll!(v < NV, { sums[r][v] = requantizer.centered(simd, sums[r][v]) });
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
        if const { BYTES && S::BY_FOURS } && self.last_columns() == S::LANES {
            // SAFETY: passed on to the caller.
            return unsafe { self.store_gathered(results) };
        }
        if const { !BYTES && S::BY_FOURS } && self.is_dense() {
            // With constant offsets, the compiler stores vectors in pairs.
            return unroll!(r < MR, {
                // SAFETY: the check covers the columns of every row.
                unsafe {
                    let row = output.add(self.rows[r].output).cast::<f32>();
                    unroll!(v < NV, { simd.store(row.add(v * S::LANES), results[r][v]) });
                }
            });
        }
        if const { !BYTES && S::BY_FOURS && NV == 1 } && self.job.columns == 1 {
            // The sums of windows, which every layer with asymmetric weights needs.
            return unroll!(r < MR, {
                // SAFETY: the check covers the column of every row.
                unsafe {
                    simd.store_first(output.add(self.rows[r].output).cast(), results[r][0], 1)
                };
            });
        }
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
            store_column::<S, BYTES, MR>(simd, column, MR, self.last_columns());
        }
    }

    /// Stores bytes, where every lane is a column. Each row's bytes are gathered into one vector.
    #[inline(always)]
    unsafe fn store_gathered(self, results: [[S::Vector; NV]; MR]) {
        let (simd, output, pitch) = (self.simd, self.job.output.as_ptr(), self.job.vector_pitch);
        let mut rows = [results[0][0]; MR];
        unroll!(r < MR, { rows[r] = gather_bytes(simd, results[r]) });
        // SAFETY: the check covers the columns of every row.
        unsafe {
            if pitch == S::LANES {
                unroll!(r < MR, {
                    let to = output.add(self.rows[r].output);
                    simd.store_first(to.cast(), rows[r], NV * S::LANES / 4);
                });
            } else {
                unroll!(r < MR, {
                    let (to, mut bytes) = (output.add(self.rows[r].output), [0u32; MAX_LANES]);
                    simd.store(bytes.as_mut_ptr().cast(), rows[r]);
                    unroll!(v < NV, {
                        let from = bytes.as_ptr().cast::<u8>().add(v * S::LANES);
                        from.copy_to_nonoverlapping(to.add(v * pitch), S::LANES);
                    });
                });
            }
        }
    }
}
