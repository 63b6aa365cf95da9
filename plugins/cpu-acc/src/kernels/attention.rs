//! The matrix products of attention. They read keys and values as they lie, without packing.

use super::lanes::{for_vectors, load};
use crate::memory::CACHE_LINE;
use crate::simd::{Simd, unroll};

/// The bytes that will be read next, whose prefetches are spread over a product. They are in two
/// places, since two streams come from memory faster than one.
pub type Ahead<'a> = [&'a [u8]; 2];

/// `[rows, terms]` times `[terms, columns]`. The right operand and the result are dense.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub left: &'a [f32],
    /// The distances in `left` between rows and between terms.
    pub strides: [usize; 2],
    pub right: &'a [f32],
    pub columns: usize,
    /// Whether the result is added to what the output holds.
    pub accumulates: bool,
    pub ahead: Ahead<'a>,
}

/// The dot product of each query with each key.
#[derive(Clone, Copy)]
pub struct KeyScores<'a> {
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub depth: usize,
    pub ahead: Ahead<'a>,
}

/// The most vectors of a [`panel_product`].
pub fn panel_vectors<S: Simd>(_: S) -> usize {
    S::REGISTERS / 8
}

/// A product of many rows, whose columns are a few whole vectors.
pub fn panel_product<S: Simd>(simd: S, job: &Product, output: &mut [f32]) {
    assert!(job.columns.is_multiple_of(S::LANES));
    match job.columns / S::LANES {
        1 => panel::<S, 1>(simd, job, output),
        2 => panel::<S, 2>(simd, job, output),
        3 if const { S::REGISTERS >= 32 } => panel::<S, 3>(simd, job, output),
        4 if const { S::REGISTERS >= 32 } => panel::<S, 4>(simd, job, output),
        _ => unreachable!("a panel is too wide"),
    }
}

fn panel<S: Simd, const NV: usize>(simd: S, job: &Product, output: &mut [f32]) {
    let (job, [rows, terms]) = (*job, job.check(output));
    let mut streams = job.ahead.map(|bytes| {
        let lines = bytes.chunks(CACHE_LINE);
        (lines.len().div_ceil(rows.div_ceil(6)), lines)
    });
    simd.vectorize(
        #[inline(always)]
        move || {
            let (to, mut row) = (output.as_mut_ptr(), 0);
            while row < rows {
                for (share, lines) in &mut streams {
                    lines.take(*share).for_each(|line| simd.prefetch(line.as_ptr()));
                }
                let tile = Tile { job, terms, corner: [row, 0], last_lanes: S::LANES, to };
                // SAFETY: the job is checked, and no tile is taller than the rows that are left.
                row += unsafe {
                    match rows - row {
                        // Single rows are bound by latency, so 8 rows are split as 4 + 4.
                        6 | 7 | 10.. => tile.run::<S, 6, NV>(simd, || ()),
                        4.. => tile.run::<S, 4, NV>(simd, || ()),
                        _ => tile.run::<S, 1, NV>(simd, || ()),
                    }
                };
            }
        },
    );
}

/// Calls `$function::<S, MR>` for each of a few even bands of rows, with the band's first row and
/// its share of the bytes to prefetch. A band's sums, of four vectors a row, fit in the registers.
macro_rules! for_bands {
    ($function:ident($simd:expr, $job:expr, $output:expr), $rows:expr) => {{
        let (rows, ahead) = ($rows, $job.ahead);
        let bands = rows.div_ceil(if S::REGISTERS >= 32 { 4 } else { 3 });
        for band in 0..bands {
            let [first, end] = [band, band + 1].map(|band| rows * band / bands);
            let ahead = ahead.map(|it| &it[it.len() * first / rows..it.len() * end / rows]);
            match end - first {
                1 => $function::<S, 1>($simd, $job, first, ahead, $output),
                2 => $function::<S, 2>($simd, $job, first, ahead, $output),
                4 if const { S::REGISTERS >= 32 } => {
                    $function::<S, 4>($simd, $job, first, ahead, $output)
                }
                _ => $function::<S, 3>($simd, $job, first, ahead, $output),
            }
        }
    }};
}

/// A product of a few rows, with any number of columns. It prefetches at a steady pace, since it
/// takes less time than its right operand takes to arrive from memory.
pub fn mix_values<S: Simd>(simd: S, job: &Product, output: &mut [f32]) {
    for_bands!(mix_band(simd, job, output), output.len() / job.columns);
}

fn mix_band<S: Simd, const MR: usize>(
    simd: S,
    job: &Product,
    first: usize,
    ahead: Ahead,
    output: &mut [f32],
) {
    let (job, [rows, terms]) = (*job, job.check(output));
    assert!(first + MR <= rows);
    let wide = job.columns / (4 * S::LANES) * 4 * S::LANES;
    let calls = wide / 16 + 2 * (job.columns - wide).div_ceil(S::LANES);
    let mut ahead = Prefetcher::new(ahead, terms * calls, job.right);
    simd.vectorize(
        #[inline(always)]
        move || {
            let to = output.as_mut_ptr();
            // SAFETY: the job is checked, and the tiles stay inside its rows and columns.
            unsafe {
                for column in (0..wide).step_by(4 * S::LANES) {
                    Tile { job, terms, corner: [first, column], last_lanes: S::LANES, to }
                        .run::<S, MR, 4>(
                            simd,
                            #[inline(always)]
                            || ahead.four_vectors(simd),
                        );
                }
                for column in (wide..job.columns).step_by(S::LANES) {
                    let last_lanes = S::LANES.min(job.columns - column);
                    Tile { job, terms, corner: [first, column], last_lanes, to }.run::<S, MR, 1>(
                        simd,
                        #[inline(always)]
                        || ahead.two_lines(simd),
                    );
                }
            }
        },
    );
}

/// Writes `[queries, keys]`, for a few queries. The lanes run along the depth.
pub fn key_scores<S: Simd>(simd: S, job: &KeyScores, scores: &mut [f32]) {
    for_bands!(score_band(simd, job, scores), job.queries.len() / job.depth);
}

fn score_band<S: Simd, const MR: usize>(
    simd: S,
    &KeyScores { queries, keys, depth, .. }: &KeyScores,
    first: usize,
    ahead: Ahead,
    scores: &mut [f32],
) {
    let count = keys.len() / depth;
    let queries = queries[first * depth..][..MR * depth].as_ptr();
    let scores = scores[first * count..][..MR * count].as_mut_ptr();
    let calls = count.div_ceil(4) * depth.div_ceil(S::LANES) * (S::LANES / 4);
    let mut ahead = Prefetcher::new(ahead, calls, keys);
    simd.vectorize(
        #[inline(always)]
        move || {
            for key in (0..count).step_by(4) {
                let (mut sums, mut rows) = ([[simd.splat(0.0); 4]; MR], [keys.as_ptr(); 4]);
                // SAFETY: the last key stands in for those that do not exist, and only the scores
                // of the others are stored. The queries and scores were sliced above.
                unsafe {
                    unroll!(k < 4, { rows[k] = rows[k].add((key + k).min(count - 1) * depth) });
                    for_vectors::<S>(
                        depth,
                        #[inline(always)]
                        |at, lanes| {
                            ahead.four_vectors(simd);
                            let mut factors = [simd.splat(0.0); MR];
                            unroll!(r < MR, {
                                factors[r] = load(simd, queries.add(r * depth + at), lanes);
                            });
                            unroll!(k < 4, {
                                let key = load(simd, rows[k].add(at), lanes);
                                unroll!(r < MR, {
                                    sums[r][k] = simd.mul_add(factors[r], key, sums[r][k]);
                                });
                            });
                        },
                    );
                    unroll!(r < MR, {
                        let (four, to) = (simd.sum_each(sums[r]), scores.add(r * count + key));
                        if key + 4 <= count {
                            to.cast::<[f32; 4]>().write(four);
                        } else {
                            unroll!(k < 3, {
                                if key + k < count {
                                    to.add(k).write(four[k]);
                                }
                            });
                        }
                    });
                }
            }
        },
    );
}

impl Product<'_> {
    /// The rows and the terms. Panics unless `left` has them all.
    fn check(&self, output: &[f32]) -> [usize; 2] {
        let [rows, terms] = [output.len(), self.right.len()].map(|count| count / self.columns);
        assert!(rows > 0 && terms > 0);
        assert!((rows - 1) * self.strides[0] + (terms - 1) * self.strides[1] < self.left.len());
        [rows, terms]
    }
}

/// The part of a product whose sums stay in registers.
#[derive(Clone, Copy)]
struct Tile<'a> {
    job: Product<'a>,
    terms: usize,
    /// The first row and column.
    corner: [usize; 2],
    /// The columns of the last vector.
    last_lanes: usize,
    /// The job's output.
    to: *mut f32,
}

impl Tile<'_> {
    /// Computes `MR` rows by `NV` vectors, and returns `MR`. Calls `prefetch` for each term.
    ///
    /// # Safety
    /// The job must have passed its check, and have those rows and columns.
    #[inline(always)]
    unsafe fn run<S: Simd, const MR: usize, const NV: usize>(
        self,
        simd: S,
        mut prefetch: impl FnMut(),
    ) -> usize {
        let Self { job, corner: [row, column], .. } = self;
        let lanes = |vector: usize| if vector + 1 == NV { self.last_lanes } else { S::LANES };
        let (mut sums, mut left) = ([[simd.splat(0.0); NV]; MR], [job.left.as_ptr(); MR]);
        // SAFETY: passed on to the caller.
        unsafe {
            let to = |r: usize, v| self.to.add((row + r) * job.columns + column + v * S::LANES);
            unroll!(r < MR, { left[r] = left[r].add((row + r) * job.strides[0]) });
            if const { MR > 4 } {
                // If it sees that the rows are evenly spaced, the compiler recomputes their
                // addresses for every term.
                left = std::hint::black_box(left);
            }
            if job.accumulates {
                unroll!(r < MR, {
                    unroll!(v < NV, { sums[r][v] = load(simd, to(r, v), lanes(v)) });
                });
            }
            let (mut right, mut at) = (job.right.as_ptr().add(column), 0usize);
            for _ in 0..self.terms {
                prefetch();
                // Only the shorter side of the tile is held in registers.
                if const { MR < NV } {
                    let mut factors = [simd.splat(0.0); MR];
                    unroll!(r < MR, { factors[r] = simd.splat(*left[r].add(at)) });
                    unroll!(v < NV, {
                        let vector = load(simd, right.add(v * S::LANES), lanes(v));
                        unroll!(r < MR, {
                            sums[r][v] = simd.mul_add(factors[r], vector, sums[r][v]);
                        });
                    });
                } else {
                    let mut vectors = [simd.splat(0.0); NV];
                    unroll!(v < NV, { vectors[v] = load(simd, right.add(v * S::LANES), lanes(v)) });
                    unroll!(r < MR, {
                        let factor = simd.splat(*left[r].add(at));
                        unroll!(v < NV, {
                            sums[r][v] = simd.mul_add(factor, vectors[v], sums[r][v]);
                        });
                    });
                }
                (right, at) = (right.wrapping_add(job.columns), at.wrapping_add(job.strides[1]));
            }
            unroll!(r < MR, {
                unroll!(v < NV, { simd.store_first(to(r, v), sums[r][v], lanes(v)) });
            });
        }
        MR
    }
}

/// Walks through two streams of bytes in even steps of at most a cache line.
struct Prefetcher {
    at: [*const u8; 2],
    steps: [usize; 2],
}

impl Prefetcher {
    /// For a kernel that prefetches `lines` times in all. A stream without bytes stays at `idle`,
    /// because each prefetch of an unmapped page would walk the page tables.
    fn new(ahead: Ahead, lines: usize, idle: &[f32]) -> Self {
        Self {
            at: ahead.map(|it| if it.is_empty() { idle.as_ptr().cast() } else { it.as_ptr() }),
            steps: ahead.map(|it| (2 * it.len() / lines.max(1)).min(CACHE_LINE)),
        }
    }

    /// Prefetches a line of each stream.
    #[inline(always)]
    fn two_lines<S: Simd>(&mut self, simd: S) {
        unroll!(stream < 2, {
            simd.prefetch(self.at[stream]);
            self.at[stream] = self.at[stream].wrapping_add(self.steps[stream]);
        });
    }

    #[inline(always)]
    fn four_vectors<S: Simd>(&mut self, simd: S) {
        unroll!(_pair < S::LANES / 8, { self.two_lines(simd) });
    }
}
