//! Functions of two floats, on rows.

use tenon_plugin::graph::layers::Bounds;

use super::convert::{Quant8, Quantizer};
use super::lanes::{for_fours, for_vectors, load, load_four};
use super::math::{strict_max, strict_min};
use super::unary::below_zero;
use crate::simd::{MAX_LANES, Simd, unroll};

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

/// One operator over two 8-bit operands of the output's shape.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code, reason = "only NEON has the kernel"))]
pub struct ByteBinary<'a> {
    pub operator: Operator,
    /// `None` for what is in the output.
    pub operands: [Option<&'a [u8]>; 2],
    pub formats: [Quant8; 2],
    pub quantizer: Quantizer,
}

/// Dequantizes, applies the operator and quantizes in registers, if the instruction set has a kernel
/// for that. Returns how many of the first elements it has written.
#[cfg_attr(not(target_arch = "aarch64"), allow(unused_variables))]
pub fn byte_binary<S: Simd>(_: S, job: &ByteBinary, output: &mut [u8]) -> usize {
    #[cfg(target_arch = "aarch64")]
    if S::BY_FOURS {
        return super::neon_bytes::binary(job, output);
    }
    0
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
    let clamp = (bounds != Bounds::NONE).then_some([min, max]);
    // Rows of channels are short, so they should cost no more than a step of each pointer.
    if const { S::BY_FOURS } && columns.is_multiple_of(4 * S::LANES) && output.len() >= columns {
        let (rows, mut to) = (output.len() / columns, output.as_mut_ptr());
        let walk = |side| match side {
            Side::Output => Some((to.cast_const(), columns)),
            Side::Rows(values, pitch) => {
                Some((values[..(rows - 1) * pitch + columns].as_ptr(), pitch))
            }
            Side::Scalars(..) => None,
        };
        if let [Some((mut a, a_pitch)), Some((mut b, b_pitch))] = sides.map(walk) {
            for _ in 0..rows {
                for_fours::<S>(
                    columns,
                    #[inline(always)]
                    // SAFETY: both sides and the output have these rows.
                    |at| unsafe {
                        four(simd, [a.add(at), b.add(at)], to.add(at), &function, clamp)
                    },
                );
                (a, b, to) =
                    (a.wrapping_add(a_pitch), b.wrapping_add(b_pitch), to.wrapping_add(columns));
            }
            return;
        }
    }
    let mut repeated = [[0.0; MAX_LANES]; 2];
    for (row, output) in output.chunks_exact_mut(columns).enumerate() {
        let to = output.as_mut_ptr();
        let [left, right] = &mut repeated;
        let (a, a_mask) = locate(simd, sides[0], row, columns, to, left);
        let (b, b_mask) = locate(simd, sides[1], row, columns, to, right);
        let done = for_fours::<S>(
            columns,
            #[inline(always)]
            // SAFETY: each side has `columns` values, or four vectors and a mask of zero.
            |at| unsafe {
                four(simd, [a.add(at & a_mask), b.add(at & b_mask)], to.add(at), &function, clamp);
            },
        );
        for_vectors::<S>(
            columns - done,
            #[inline(always)]
            // SAFETY: each side has `columns` values, or a whole vector and a mask of zero.
            |at, count| unsafe {
                let at = done + at;
                let a = load(simd, a.add(at & a_mask), count);
                let b = load(simd, b.add(at & b_mask), count);
                simd.store_first(to.add(at), simd.clamp(function(a, b), min, max), count);
            },
        );
    }
}

/// # Safety
/// Each pointer must point to four vectors.
#[inline(always)]
unsafe fn four<S: Simd>(
    simd: S,
    [a, b]: [*const f32; 2],
    to: *mut f32,
    function: &impl Fn(S::Vector, S::Vector) -> S::Vector,
    clamp: Option<[S::Vector; 2]>,
) {
    // SAFETY: passed on to the caller.
    unsafe {
        let (mut results, b) = (load_four(simd, a), load_four(simd, b));
        unroll!(i < 4, { results[i] = function(results[i], b[i]) });
        if let Some([min, max]) = clamp {
            unroll!(i < 4, { results[i] = simd.clamp(results[i], min, max) });
        }
        unroll!(i < 4, { simd.store(to.add(i * S::LANES), results[i]) });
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
            unroll!(i < if S::BY_FOURS { 4 } else { 1 }, {
                let to = repeated[i * S::LANES..][..S::LANES].as_mut_ptr();
                // SAFETY: that is a whole vector.
                unsafe { simd.store(to, simd.splat(values[row * pitch])) };
            });
            (repeated.as_ptr(), 0)
        }
    }
}
