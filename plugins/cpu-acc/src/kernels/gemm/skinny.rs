//! The micro-kernel for a skinny float32 GEMM, such as a layer that outputs a mask or a score.
//!
//! A tile would leave most of its lanes idle. Here a panel is a single column. The lanes run along
//! each sum, and are added up at its end.

use tenon_plugin::graph::DataType;

use super::float32::Float32;
use super::{Epilogue, Gemm, Microkernel, PanelSource, Row, Spec};
use crate::kernels::lanes::{for_vectors, load};
use crate::simd::{Simd, unroll};

/// The rows that share each load of weights.
const MR: usize = 4;

pub struct Skinny<S>(pub S);

impl<S: Simd> Microkernel for Skinny<S> {
    fn spec(&self) -> Spec {
        let (input, weights) = (DataType::Float32, DataType::Float32);
        Spec { name: "f32-skinny", input, weights, rows: MR, lanes: 1, vectors: 1, step: 1 }
    }

    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]) {
        Float32(self.0).stage(flip, input, output);
    }

    fn pack(&self, source: &mut PanelSource, packed: &mut [u32]) {
        Float32(self.0).pack(source, packed);
    }

    unsafe fn run(&self, job: &Gemm) {
        let simd = self.0;
        assert_eq!(job.columns, 1);
        job.check(1);
        simd.vectorize(
            #[inline(always)]
            move || {
                // A copy that the stores cannot alias.
                let (job, (tiles, rest)) = (*job, job.rows.as_chunks::<MR>());
                // SAFETY: the bounds are checked, and the rest is passed on to the caller.
                unsafe {
                    for rows in tiles {
                        store(&job, rows, sums(simd, &job, rows));
                    }
                    for row in rest {
                        store(&job, &[*row], sums(simd, &job, &[*row]));
                    }
                }
            },
        );
    }
}

/// # Safety
/// The job must have passed its check, and these must be among its rows.
#[inline(always)]
unsafe fn sums<S: Simd, const N: usize>(simd: S, job: &Gemm, rows: &[Row; N]) -> [f32; N] {
    let (mut partial, mut weights) = ([simd.splat(0.0); N], job.weights.as_ptr().cast::<f32>());
    for span in job.spans {
        for_vectors::<S>(
            span.words,
            #[inline(always)]
            // SAFETY: the check covers every span of every row, and as many weights.
            |at, count| unsafe {
                let factors = load(simd, weights.add(at), count);
                unroll!(r < N, {
                    let words = job.input.as_ptr().add(rows[r].input + span.offset).cast::<f32>();
                    let inputs = load(simd, words.add(at), count);
                    partial[r] = simd.mul_add(inputs, factors, partial[r]);
                });
            },
        );
        weights = weights.wrapping_add(span.words);
    }
    let mut sums = [f32::from_bits(job.bias[0]); N];
    unroll!(r < N, { sums[r] += simd.sum(partial[r]) });
    sums
}

/// # Safety
/// As for [`sums`], and no other thread may touch the rows' outputs.
#[inline(always)]
unsafe fn store<const N: usize>(job: &Gemm, rows: &[Row; N], sums: [f32; N]) {
    let Epilogue::Float { bounds, residual } = job.epilogue else {
        unreachable!("this micro-kernel sums floats")
    };
    for (row, mut sum) in rows.iter().zip(sums) {
        // SAFETY: the check covers each row's place in the output and in the residual.
        unsafe {
            if let Some(residual) = residual {
                sum += residual.as_ptr().add(row.output).cast::<f32>().read_unaligned();
            }
            // Keeps NaN, as `Simd::clamp` does.
            let sum = if bounds.min > sum { bounds.min } else { sum };
            let sum = if bounds.max < sum { bounds.max } else { sum };
            job.output.as_ptr().add(row.output).cast::<f32>().write_unaligned(sum);
        }
    }
}
