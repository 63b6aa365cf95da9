//! Functions of two floats, on rows.

use tenon_plugin::graph::layers::Bounds;

use super::lanes::{for_vectors, load};
use super::math::{strict_max, strict_min};
use super::unary::below_zero;
use crate::simd::{MAX_LANES, Simd};

/// A function that [`binary`] applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    SquaredDifference,
    Prelu,
}

/// Where an operand's values are.
#[derive(Clone, Copy)]
pub enum Side<'a> {
    /// In the output, which replaces them.
    Output,
    /// A value for each column, with this distance between rows.
    Rows(&'a [f32], usize),
    /// One value for each row, with this distance between them.
    Scalars(&'a [f32], usize),
}

/// One operator over an output's rows.
#[derive(Clone, Copy)]
pub struct Binary<'a> {
    pub operator: Operator,
    pub sides: [Side<'a>; 2],
    /// The length of a row, which is not zero.
    pub columns: usize,
    pub bounds: Bounds,
}

pub fn binary<S: Simd>(simd: S, job: &Binary, output: &mut [f32]) {
    macro_rules! each {
        (|$a:ident, $b:ident| $result:expr) => {
            simd.vectorize(
                #[inline(always)]
                move || {
                    rows(
                        simd,
                        *job,
                        output,
                        #[inline(always)]
                        move |$a, $b| $result,
                    )
                },
            )
        };
    }
    match job.operator {
        Operator::Add => each!(|a, b| simd.add(a, b)),
        Operator::Sub => each!(|a, b| simd.sub(a, b)),
        Operator::Mul => each!(|a, b| simd.mul(a, b)),
        Operator::Div => each!(|a, b| simd.div(a, b)),
        Operator::Min => each!(|a, b| strict_min(simd, a, b)),
        Operator::Max => each!(|a, b| strict_max(simd, a, b)),
        Operator::SquaredDifference => each!(|a, b| simd.mul(simd.sub(a, b), simd.sub(a, b))),
        Operator::Prelu => each!(|a, b| below_zero(simd, a, simd.mul(a, b))),
    }
}

#[inline(always)]
fn rows<S: Simd>(
    simd: S,
    Binary { sides, columns, bounds, .. }: Binary,
    output: &mut [f32],
    function: impl Fn(S::Vector, S::Vector) -> S::Vector,
) {
    let (min, max) = (simd.splat(bounds.min), simd.splat(bounds.max));
    let mut repeated = [[0.0; MAX_LANES]; 2];
    for (row, output) in output.chunks_exact_mut(columns).enumerate() {
        let to = output.as_mut_ptr();
        let [left, right] = &mut repeated;
        let (a, a_mask) = locate(simd, sides[0], row, columns, to, left);
        let (b, b_mask) = locate(simd, sides[1], row, columns, to, right);
        for_vectors::<S>(
            columns,
            #[inline(always)]
            // SAFETY: each side has `columns` values, or a whole vector and a mask of zero.
            |at, count| unsafe {
                let a = load(simd, a.add(at & a_mask), count);
                let b = load(simd, b.add(at & b_mask), count);
                simd.store_first(to.add(at), simd.clamp(function(a, b), min, max), count);
            },
        );
    }
}

/// The start of an operand's row, and a mask for indices into it, which is zero for a scalar.
#[inline(always)]
fn locate<S: Simd>(
    simd: S,
    side: Side,
    row: usize,
    columns: usize,
    output: *mut f32,
    repeated: &mut [f32; MAX_LANES],
) -> (*const f32, usize) {
    match side {
        Side::Output => (output, usize::MAX),
        Side::Rows(values, pitch) => (values[row * pitch..][..columns].as_ptr(), usize::MAX),
        Side::Scalars(values, pitch) => {
            // SAFETY: the array is as long as any vector.
            unsafe { simd.store(repeated.as_mut_ptr(), simd.splat(values[row * pitch])) };
            (repeated.as_ptr(), 0)
        }
    }
}
