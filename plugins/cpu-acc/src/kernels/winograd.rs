//! The transforms of Winograd's minimal filtering, for 3 by 3 kernels.
//!
//! A tile of `N` by `N` inputs gives `N - 2` by `N - 2` outputs from `N * N` products. `N` is 4,
//! which interpolates at 0, 1, -1 and infinity, or 6, which adds 2 and -2.

use tenon_plugin::graph::layers::Bounds;

use super::lanes::{for_vectors, load, store_column};
use super::math::{abs, negate};
use crate::memory::SharedSlice;
use crate::simd::{Simd, unroll};

/// The input transform of one tile. A "point" is one of its `side * side` transformed values.
#[derive(Clone, Copy)]
pub struct InputTile<'a> {
    /// 4 or 6.
    pub side: usize,
    /// Pixels of `channels` floats.
    pub input: &'a [f32],
    /// The floats between rows of `input`.
    pub row_pitch: usize,
    pub channels: usize,
    /// The floats between the points of the result, each of which is rounded up to whole vectors.
    pub point_pitch: usize,
}

/// The output transform of one tile.
#[derive(Clone, Copy)]
pub struct OutputTile<'a> {
    /// 4 or 6.
    pub side: usize,
    /// `channels` floats for each point, rounded up to whole vectors.
    pub points: &'a [f32],
    pub point_pitch: usize,
    pub channels: usize,
    /// The rows and columns that lie inside the output.
    pub size: [usize; 2],
    /// The distances in bytes between output rows, and between output pixels.
    pub pitches: [usize; 2],
    pub output: SharedSlice<'a>,
    /// Laid out like the output, and added before the clamp.
    pub residual: Option<&'a [u8]>,
    pub bounds: Bounds,
}

/// A panel of transformed weights.
#[derive(Clone, Copy)]
pub struct PanelWeights<'a> {
    /// `[point][channel][lane]`.
    pub points: &'a [f32],
    /// `[channel][lane]`: the [`sign_bits`] of each kernel's taps.
    pub signs: &'a [u32],
    /// A bias for each lane, in whole vectors.
    pub bias: &'a [f32],
}

/// Two bits for each tap: the lower is set if the weight is positive, and the upper if negative.
#[inline(always)]
pub fn sign_bits(tap: usize, weight: f32) -> u32 {
    u32::from(weight > 0.0) << (2 * tap) | u32::from(weight < 0.0) << (2 * tap + 1)
}

/// The point whose products reach every output with a factor of one, so that it can carry the bias.
pub fn bias_point(side: usize) -> usize {
    side + 1
}

/// For each point along one axis, the factors of the three taps.
pub fn tap_factors(side: usize) -> &'static [[f32; 3]] {
    const SIXTH: f32 = 1.0 / 6.0;
    match side {
        4 => &[[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]],
        _ => &[
            [0.25, 0.0, 0.0],
            [-SIXTH, -SIXTH, -SIXTH],
            [-SIXTH, SIXTH, -SIXTH],
            [SIXTH / 4.0, SIXTH / 2.0, SIXTH],
            [SIXTH / 4.0, -SIXTH / 2.0, SIXTH],
            [0.0, 0.0, 1.0],
        ],
    }
}

/// From `N` inputs along one axis to as many points.
#[inline(always)]
fn to_points<S: Simd, const N: usize>(simd: S, d: [S::Vector; 6]) -> [S::Vector; 6] {
    if N == 4 {
        return [
            simd.sub(d[0], d[2]),
            simd.add(d[1], d[2]),
            simd.sub(d[2], d[1]),
            simd.sub(d[1], d[3]),
            d[0],
            d[0],
        ];
    }
    let (two, minus_two, minus_four) = (simd.splat(2.0), simd.splat(-2.0), simd.splat(-4.0));
    let (even, odd) = (simd.mul_add(d[2], minus_four, d[4]), simd.mul_add(d[1], minus_four, d[3]));
    let (far_even, far_odd) = (simd.sub(d[4], d[2]), simd.sub(d[3], d[1]));
    [
        simd.mul_add(simd.sub(d[2], d[0]), minus_four, far_even),
        simd.add(even, odd),
        simd.sub(even, odd),
        simd.mul_add(far_odd, two, far_even),
        simd.mul_add(far_odd, minus_two, far_even),
        simd.mul_add(far_odd, minus_four, simd.sub(d[5], d[3])),
    ]
}

/// From `N` points along one axis to `N - 2` outputs.
#[inline(always)]
fn from_points<S: Simd, const N: usize>(simd: S, m: [S::Vector; 6]) -> [S::Vector; 4] {
    let (sum, difference) = (simd.add(m[1], m[2]), simd.sub(m[1], m[2]));
    if N == 4 {
        return [simd.add(m[0], sum), simd.sub(difference, m[3]), sum, sum];
    }
    let (far_sum, far_difference) = (simd.add(m[3], m[4]), simd.sub(m[3], m[4]));
    [
        simd.add(simd.add(m[0], sum), far_sum),
        simd.mul_add(far_difference, simd.splat(2.0), difference),
        simd.mul_add(far_sum, simd.splat(4.0), sum),
        simd.mul_add(far_difference, simd.splat(8.0), simd.add(difference, m[5])),
    ]
}

pub fn transform_input<S: Simd>(simd: S, job: &InputTile, points: &mut [f32]) {
    let InputTile { side, input, row_pitch, channels, point_pitch } = *job;
    assert!((side == 4 || side == 6) && (side - 1) * row_pitch + side * channels <= input.len());
    assert!((side * side - 1) * point_pitch + channels.next_multiple_of(S::LANES) <= points.len());
    // SAFETY: the assertions cover every pixel and point.
    unsafe {
        match side {
            4 => input_tile::<S, 4>(simd, *job, points.as_mut_ptr()),
            _ => input_tile::<S, 6>(simd, *job, points.as_mut_ptr()),
        }
    }
}

/// # Safety
/// The job must have passed the checks of [`transform_input`], with a side of `N`.
unsafe fn input_tile<S: Simd, const N: usize>(simd: S, job: InputTile, points: *mut f32) {
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut halfway = [[simd.splat(0.0); 6]; N];
            for_vectors::<S>(
                job.channels,
                #[inline(always)]
                // SAFETY: passed on to the caller.
                |at, count| unsafe {
                    let mut line = [simd.splat(0.0); 6];
                    for (y, halfway) in halfway.iter_mut().enumerate() {
                        let row = job.input.as_ptr().add(y * job.row_pitch + at);
                        unroll!(x < N, { line[x] = load(simd, row.add(x * job.channels), count) });
                        *halfway = to_points::<S, N>(simd, line);
                    }
                    #[allow(clippy::needless_range_loop, reason = "it indexes the inner arrays")]
                    for x in 0..N {
                        unroll!(y < N, { line[y] = halfway[y][x] });
                        let (column, to) =
                            (to_points::<S, N>(simd, line), points.add(x * job.point_pitch + at));
                        unroll!(y < N, { simd.store(to.add(y * N * job.point_pitch), column[y]) });
                    }
                },
            );
        },
    );
}

impl OutputTile<'_> {
    /// Panics unless the tile lies inside the output and the residual.
    fn check(&self) {
        let Self { side, channels, size, pitches, .. } = *self;
        assert!((side == 4 || side == 6) && size.iter().all(|size| (1..side - 1).contains(size)));
        let end = (size[0] - 1) * pitches[0] + (size[1] - 1) * pitches[1] + 4 * channels;
        assert!(end <= self.output.len() && self.residual.is_none_or(|it| end <= it.len()));
    }
}

/// Returns whether the sums were finite. If not, NaN or infinity may have spread to windows that do
/// not hold it, and [`direct_tile`] must replace the results.
///
/// # Safety
/// As for [`Kernels::winograd_output`](super::Kernels::winograd_output).
pub unsafe fn transform_output<S: Simd>(simd: S, job: &OutputTile) -> bool {
    let OutputTile { side, channels, .. } = *job;
    job.check();
    assert!(
        (side * side - 1) * job.point_pitch + channels.next_multiple_of(S::LANES)
            <= job.points.len()
    );
    // SAFETY: the bounds are checked, and the rest is passed on to the caller.
    unsafe {
        match side {
            4 => output_tile::<S, 4>(simd, *job),
            _ => output_tile::<S, 6>(simd, *job),
        }
    }
}

/// # Safety
/// The job must have passed the checks of [`transform_output`], with a side of `N`.
unsafe fn output_tile<S: Simd, const N: usize>(simd: S, job: OutputTile) -> bool {
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut halfway = [[simd.splat(0.0); 6]; 4];
            let mut zero_if_finite = simd.splat(0.0);
            for at in (0..job.channels).step_by(S::LANES) {
                let mut line = [simd.splat(0.0); 6];
                // SAFETY: passed on to the caller.
                unsafe {
                    unroll!(x < N, {
                        let from = job.points.as_ptr().add(x * job.point_pitch + at);
                        unroll!(y < N, { line[y] = simd.load(from.add(y * N * job.point_pitch)) });
                        let column = from_points::<S, N>(simd, line);
                        unroll!(y < N - 2, { halfway[y][x] = column[y] });
                    });
                    let count = S::LANES.min(job.channels - at);
                    unroll!(y < N - 2, {
                        if y < job.size[0] {
                            let row = from_points::<S, N>(simd, halfway[y]);
                            // Every point of a row reaches its first or its last result.
                            let ends = simd.add(row[0], row[N - 3]);
                            zero_if_finite = simd.mul_add(ends, simd.splat(0.0), zero_if_finite);
                            store_row::<S, N>(simd, &job, y * job.pitches[0] + 4 * at, row, count);
                        }
                    });
                }
            }
            simd.sum(zero_if_finite) == 0.0
        },
    )
}

/// Computes a tile by direct convolution. It ignores the points of both jobs.
///
/// # Safety
/// As for [`Kernels::winograd_direct`](super::Kernels::winograd_direct).
pub unsafe fn direct_tile<S: Simd>(
    simd: S,
    tile: &InputTile,
    panel: PanelWeights,
    job: &OutputTile,
) {
    let (InputTile { side, input, row_pitch, channels, .. }, lanes) = (*tile, panel.bias.len());
    job.check();
    assert!(side == job.side && job.channels.next_multiple_of(S::LANES) <= lanes);
    assert!(
        side * side * channels * lanes <= panel.points.len()
            && channels * lanes <= panel.signs.len()
    );
    simd.vectorize(
        #[inline(always)]
        move || {
            for at in (0..job.channels).step_by(S::LANES) {
                // SAFETY: the assertions cover the weights and the bias, and the check the output.
                unsafe {
                    let mut sums = [[simd.load(panel.bias.as_ptr().add(at)); 4]; 4];
                    for channel in 0..channels {
                        let points = panel.points.as_ptr().add(channel * lanes + at);
                        let signs =
                            simd.load(panel.signs.as_ptr().add(channel * lanes + at).cast());
                        let taps = taps_of(simd, side, (points, channels * lanes), signs);
                        for (y, row) in sums.iter_mut().enumerate().take(job.size[0]) {
                            for (x, sum) in row.iter_mut().enumerate().take(job.size[1]) {
                                for (tap, &weight) in taps.as_flattened().iter().enumerate() {
                                    let pixel =
                                        (y + tap / 3) * row_pitch + (x + tap % 3) * channels;
                                    let value = simd.splat(input[pixel + channel]);
                                    *sum = simd.mul_add(value, weight, *sum);
                                }
                            }
                        }
                    }
                    let count = S::LANES.min(job.channels - at);
                    for (y, &row) in sums.iter().enumerate().take(job.size[0]) {
                        store_row::<S, 6>(simd, job, y * job.pitches[0] + 4 * at, row, count);
                    }
                }
            }
        },
    );
}

/// Recovers a vector of 3 by 3 kernels from their points, which saves keeping both in memory.
///
/// # Safety
/// There must be a vector at each of `side * side` places, `pitch` floats apart.
#[inline(always)]
unsafe fn taps_of<S: Simd>(
    simd: S,
    side: usize,
    (points, pitch): (*const f32, usize),
    signs: S::Vector,
) -> [[S::Vector; 3]; 3] {
    let zero = simd.splat(0.0);
    let (mut halfway, mut taps) = ([[zero; 4]; 3], [[zero; 3]; 3]);
    let places = [0, 1, 2, side - 1];
    unroll!(x < 4, {
        let mut column = [zero; 4];
        unroll!(y < 4, {
            // SAFETY: passed on to the caller.
            column[y] = unsafe { simd.load(points.add((places[y] * side + places[x]) * pitch)) };
        });
        let column = to_taps(simd, side, column);
        unroll!(y < 3, { halfway[y][x] = column[y] });
    });
    unroll!(y < 3, {
        taps[y] = to_taps(simd, side, halfway[y]);
        unroll!(x < 3, { taps[y][x] = with_sign_bits(simd, taps[y][x], 3 * y + x, signs) });
    });
    taps
}

/// A recovered tap with its true sign. Rounding may have changed the sign of a zero or tiny weight,
/// and that sign decides whether a product with infinity is NaN, or which infinity.
#[inline(always)]
fn with_sign_bits<S: Simd>(simd: S, weight: S::Vector, tap: usize, signs: S::Vector) -> S::Vector {
    let (zero, size) =
        (simd.splat(0.0), simd.max(simd.splat(f32::MIN_POSITIVE), abs(simd, weight)));
    let mut result = zero;
    for (sign, signed) in [(1.0, size), (-1.0, negate(simd, size))] {
        let bit = simd.and(signs, simd.splat_int(sign_bits(tap, sign).cast_signed()));
        result = simd.if_less(zero, simd.to_float(bit), [signed, result]);
    }
    result
}

/// Undoes [`tap_factors`] along one axis, from the first three points and the last.
#[inline(always)]
fn to_taps<S: Simd>(simd: S, side: usize, points: [S::Vector; 4]) -> [S::Vector; 3] {
    let [first, middle] = if side == 4 { [1.0, 1.0] } else { [4.0, -3.0] };
    let difference = simd.sub(points[1], points[2]);
    [simd.mul(points[0], simd.splat(first)), simd.mul(difference, simd.splat(middle)), points[3]]
}

/// # Safety
/// The job's columns, from byte `start` on, must have `count` channels in the output and residual.
#[inline(always)]
unsafe fn store_row<S: Simd, const N: usize>(
    simd: S,
    job: &OutputTile,
    start: usize,
    mut row: [S::Vector; 4],
    count: usize,
) {
    let (min, max) = (simd.splat(job.bounds.min), simd.splat(job.bounds.max));
    let mut column = [(job.output.as_ptr(), min); 4];
    unroll!(x < N - 2, {
        let place = start + x * job.pitches[1];
        if let Some(residual) = job.residual.filter(|_| x < job.size[1]) {
            // SAFETY: passed on to the caller.
            row[x] =
                simd.add(row[x], unsafe { load(simd, residual.as_ptr().add(place).cast(), count) });
        }
        column[x] = (job.output.as_ptr().wrapping_add(place), simd.clamp(row[x], min, max));
    });
    // SAFETY: passed on to the caller.
    unsafe { store_column::<S, false, 4>(simd, column, job.size[1].min(N - 2), count) };
}
