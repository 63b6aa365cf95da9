//! Sums and extremes, over windows of pixels or along rows.

use tenon_plugin::graph::layers::Bounds;

use super::lanes::{fold, for_fours, for_vectors, keep_first, load, load_four};
use super::math::{negate, strict_max, strict_min};
use crate::simd::{Simd, unroll};

/// How values are combined. NaN propagates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Max,
    Min,
}

impl Reduction {
    #[inline(always)]
    fn identity(self) -> f32 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
        }
    }

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        match self {
            Self::Sum => simd.add(a, b),
            Self::Max if const { S::STRICT_BOUNDS } => simd.at_least(a, b),
            Self::Min if const { S::STRICT_BOUNDS } => simd.at_most(a, b),
            Self::Max => strict_max(simd, a, b),
            Self::Min => strict_min(simd, a, b),
        }
    }
}

/// Evenly spaced windows of one size. All distances count floats.
#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub reduction: Reduction,
    pub input: &'a [f32],
    /// A window's rows and columns.
    pub taps: [usize; 2],
    /// The distances between a window's rows, and between its columns.
    pub pitches: [usize; 2],
    /// The distance between windows.
    pub step: usize,
    /// The results of each window. At least one.
    pub channels: usize,
    /// What a sum is divided by.
    pub divisor: f32,
    pub bounds: Bounds,
}

pub fn pool<S: Simd>(simd: S, job: &Pool, output: &mut [f32]) {
    simd.vectorize(
        #[inline(always)]
        move || match job.reduction {
            Reduction::Sum => windows(simd, Reduction::Sum, *job, output),
            Reduction::Max => windows(simd, Reduction::Max, *job, output),
            Reduction::Min => windows(simd, Reduction::Min, *job, output),
        },
    );
}

#[inline(always)]
fn windows<S: Simd>(simd: S, reduction: Reduction, job: Pool, output: &mut [f32]) {
    let Pool { input, taps: [rows, columns], pitches, channels, .. } = job;
    let reach = match rows * columns {
        0 => None,
        _ => Some((rows - 1) * pitches[0] + (columns - 1) * pitches[1] + channels),
    };
    for (index, output) in output.chunks_exact_mut(channels).enumerate() {
        let window = reach.map_or(&[][..], |reach| &input[index * job.step..][..reach]);
        let done = for_fours::<S>(
            channels,
            #[inline(always)]
            // SAFETY: `window` holds the channels of every tap, and `output` as many results.
            |at| unsafe {
                let mut results = [simd.splat(reduction.identity()); 4];
                for y in 0..if columns > 0 { rows } else { 0 } {
                    let first = window.as_ptr().add(y * pitches[0] + at);
                    let mut row = load_four(simd, first);
                    for x in 1..columns {
                        let taps = load_four(simd, first.add(x * pitches[1]));
                        unroll!(i < 4, { row[i] = reduction.apply(simd, row[i], taps[i]) });
                    }
                    unroll!(i < 4, { results[i] = reduction.apply(simd, results[i], row[i]) });
                }
                unroll!(i < 4, {
                    simd.store(
                        output.as_mut_ptr().add(at + i * S::LANES),
                        finish(simd, reduction, results[i], &job),
                    );
                });
            },
        );
        for_vectors::<S>(
            channels - done,
            #[inline(always)]
            // SAFETY: `window` holds the channels of every tap, and `output` as many results.
            |at, count| unsafe {
                let (at, mut result) = (done + at, simd.splat(reduction.identity()));
                for y in 0..rows {
                    // A separate sum for each row rounds less, and lets the rows run in parallel.
                    let mut row = simd.splat(reduction.identity());
                    for x in 0..columns {
                        let tap = window.as_ptr().add(y * pitches[0] + x * pitches[1] + at);
                        row = reduction.apply(simd, row, load(simd, tap, count));
                    }
                    result = reduction.apply(simd, result, row);
                }
                simd.store_first(
                    output.as_mut_ptr().add(at),
                    finish(simd, reduction, result, &job),
                    count,
                );
            },
        );
    }
}

/// Divides a sum, and clamps.
#[inline(always)]
fn finish<S: Simd>(simd: S, reduction: Reduction, mut result: S::Vector, job: &Pool) -> S::Vector {
    if reduction == Reduction::Sum {
        result = simd.div(result, simd.splat(job.divisor));
    }
    simd.clamp(result, simd.splat(job.bounds.min), simd.splat(job.bounds.max))
}

/// Combines all of `values`.
pub fn reduce<S: Simd>(simd: S, function: Reduction, values: &[f32]) -> f32 {
    simd.vectorize(
        #[inline(always)]
        move || match function {
            Reduction::Sum => simd.sum(across(simd, Reduction::Sum, values)),
            Reduction::Max => strict_greatest(simd, across(simd, Reduction::Max, values)),
            Reduction::Min => {
                -strict_greatest(simd, negate(simd, across(simd, Reduction::Min, values)))
            }
        },
    )
}

/// Combines the values that fall in each lane.
#[inline(always)]
pub fn across<S: Simd>(simd: S, function: Reduction, values: &[f32]) -> S::Vector {
    let [a, b] = fold(
        simd,
        values,
        function.identity(),
        #[inline(always)]
        |state, vector, count| {
            function.apply(simd, state, keep_first(simd, vector, count, function.identity()))
        },
    );
    function.apply(simd, a, b)
}

#[inline(always)]
fn strict_greatest<S: Simd>(simd: S, lanes: S::Vector) -> f32 {
    simd.reduce_max(lanes) + simd.sum(simd.if_nan(lanes, [lanes, simd.splat(0.0)]))
}
