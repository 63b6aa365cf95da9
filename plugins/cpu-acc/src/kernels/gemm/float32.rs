//! The float32 micro-kernel.

use tenon_plugin::graph::DataType;

use super::tile::{self, MultiplyAdd};
use super::{Gemm, Microkernel, PanelSource, Spec};
use crate::simd::Simd;

pub struct Float32<S>(pub S);

impl<S: Simd> Microkernel for Float32<S> {
    fn spec(&self) -> Spec {
        Spec::tiled::<S>("f32", DataType::Float32, DataType::Float32)
    }

    fn stage(&self, _: u8, input: &[u8], output: &mut [u8]) {
        output.copy_from_slice(input);
    }

    fn pack(&self, source: &mut PanelSource, packed: &mut [u32]) {
        source.interleave(bytemuck::cast_slice(&source.floats()), packed);
    }

    unsafe fn run(&self, job: &Gemm) {
        // SAFETY: the token proves the instruction, and the rest is passed on to the caller.
        unsafe { tile::run::<S, Self>(self.0, job) }
    }

    unsafe fn run_row(&self, job: &Gemm, count: usize, size: usize) -> bool {
        // SAFETY: as above.
        unsafe { tile::run_row::<S, Self>(self.0, job, count, size) }
    }
}

impl<S: Simd> MultiplyAdd<S> for Float32<S> {
    const FLOAT_SUMS: bool = true;
    const BY_LANE: bool = true;

    #[inline(always)]
    unsafe fn apply(simd: S, sums: S::Vector, inputs: S::Vector, weights: S::Vector) -> S::Vector {
        simd.mul_add(inputs, weights, sums)
    }
}
