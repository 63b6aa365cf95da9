//! Compensated sums of floats.
//!
//! Equal values sum without error, so a normalisation that subtracts their mean leaves zero. Blocks
//! are summed pairwise, which is exact for equal values. The rounding error of adding each block to
//! the running total is kept in a second float.

use super::lanes::{for_vectors, load};
use crate::simd::{MAX_LANES, Simd, unroll};

/// The terms of a block.
const BLOCK: usize = 8;

/// Sums `rows` and divides by `divisor`. Each row, and `errors`, is as long as `output`.
pub fn sum_rows<S: Simd>(
    simd: S,
    rows: &[f32],
    divisor: f64,
    errors: &mut [f32],
    output: &mut [f32],
) {
    let columns = output.len();
    assert!(errors.len() == columns && rows.len().is_multiple_of(columns));
    simd.vectorize(
        #[inline(always)]
        move || {
            let mut is_finite = true;
            if columns == 1 {
                output[0] = (along_row(simd, rows) / divisor) as f32;
                is_finite = output[0].is_finite();
            } else {
                down_columns(simd, rows, [output, errors]);
                for (sum, &error) in output.iter_mut().zip(&*errors) {
                    *sum = ((f64::from(*sum) + f64::from(error)) / divisor) as f32;
                    is_finite &= sum.is_finite();
                }
            }
            if !is_finite {
                in_double_precision(rows, divisor, output);
            }
        },
    );
}

#[inline(always)]
fn along_row<S: Simd>(simd: S, row: &[f32]) -> f64 {
    let exact_sum = |values: &[f32]| values.iter().map(|&x| f64::from(x)).sum::<f64>();
    if row.len() < 2 * S::LANES {
        return exact_sum(row);
    }
    let (mut state, mut blocks) = ([simd.splat(0.0); 2], row.chunks_exact(BLOCK * S::LANES));
    let mut lanes = [[0.0; MAX_LANES]; 2];
    // SAFETY: a block has that many vectors, the steps stay inside the rest, and both arrays are as
    // long as any vector.
    unsafe {
        for block in &mut blocks {
            state = add(simd, state, pairwise(simd, block.as_ptr(), S::LANES, S::LANES));
        }
        let rest = blocks.remainder();
        for_vectors::<S>(
            rest.len(),
            #[inline(always)]
            |at, count| state = add(simd, state, load(simd, rest.as_ptr().add(at), count)),
        );
        simd.store(lanes[0].as_mut_ptr(), state[0]);
        simd.store(lanes[1].as_mut_ptr(), state[1]);
    }
    exact_sum(&lanes[0][..S::LANES]) + exact_sum(&lanes[1][..S::LANES])
}

/// Leaves each column's sum and its error in `state`, both of which are as long as a row.
#[inline(always)]
fn down_columns<S: Simd>(simd: S, mut rows: &[f32], state: [&mut [f32]; 2]) {
    let columns = state[0].len();
    let [sums, errors] = state.map(|floats| {
        floats[..columns].fill(0.0);
        floats.as_mut_ptr()
    });
    while rows.len() >= columns {
        let is_block = rows.len() >= BLOCK * columns;
        for_vectors::<S>(
            columns,
            #[inline(always)]
            // SAFETY: the state and each of the rows that are read have these columns.
            |at, count| unsafe {
                let (from, sums, errors) = (rows.as_ptr().add(at), sums.add(at), errors.add(at));
                let term = match is_block {
                    true => pairwise(simd, from, columns, count),
                    false => load(simd, from, count),
                };
                let state = add(simd, [load(simd, sums, count), load(simd, errors, count)], term);
                simd.store_first(sums, state[0], count);
                simd.store_first(errors, state[1], count);
            },
        );
        rows = &rows[if is_block { BLOCK * columns } else { columns }..];
    }
}

/// # Safety
/// There must be `count` floats at each of [`BLOCK`] places, `pitch` apart.
#[inline(always)]
unsafe fn pairwise<S: Simd>(simd: S, from: *const f32, pitch: usize, count: usize) -> S::Vector {
    let mut terms = [simd.splat(0.0); BLOCK];
    // SAFETY: passed on to the caller.
    unroll!(i < BLOCK, { terms[i] = unsafe { load(simd, from.add(i * pitch), count) } });
    let [a, b, c, d, e, f, g, h] = terms;
    simd.add(simd.add(simd.add(a, b), simd.add(c, d)), simd.add(simd.add(e, f), simd.add(g, h)))
}

/// Adds a term to a sum, and the rounding error to the sum's error, by Knuth's TwoSum.
#[inline(always)]
fn add<S: Simd>(simd: S, [sum, error]: [S::Vector; 2], term: S::Vector) -> [S::Vector; 2] {
    let next = simd.add(sum, term);
    let taken = simd.sub(next, sum);
    let lost = simd.add(simd.sub(sum, simd.sub(next, taken)), simd.sub(term, taken));
    [next, simd.add(error, lost)]
}

/// An infinite sum makes its error NaN, and a sum may overflow where the mean does not.
#[cold]
fn in_double_precision(rows: &[f32], divisor: f64, output: &mut [f32]) {
    let columns = output.len();
    for (column, result) in output.iter_mut().enumerate().filter(|(_, it)| !it.is_finite()) {
        let terms = rows[column..].iter().step_by(columns).map(|&x| f64::from(x));
        *result = (terms.sum::<f64>() / divisor) as f32;
    }
}
