//! The micro-kernel for any 8-bit layer, built on [`Simd::dot`]. An instruction set without an exact
//! 8-bit dot product gets both operands widened to 16 bits.

use tenon_plugin::graph::DataType;

use super::tile::{self, MultiplyAdd};
use super::{Gemm, Microkernel, PanelSource, Spec};
use crate::kernels::convert::flip_bytes;
use crate::simd::{Dot, Simd};

pub struct Int8<S>(pub S);

impl<S: Simd> Microkernel for Int8<S> {
    fn spec(&self) -> Spec {
        match S::DOT {
            Dot::I16I16 => Spec::tiled::<S>("i16", DataType::Int16, DataType::Int16),
            Dot::U8I8 => Spec::tiled::<S>("u8i8", DataType::Uint8, DataType::Int8),
            Dot::I8I8 => Spec::tiled::<S>("i8", DataType::Int8, DataType::Int8),
        }
    }

    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]) {
        if S::DOT.is_8_bit() {
            return flip_bytes(self.0, flip ^ S::DOT.offset(), input, output);
        }
        let output: &mut [u16] = bytemuck::cast_slice_mut(output);
        self.0.vectorize(
            #[inline(always)]
            move || {
                for (to, from) in output.iter_mut().zip(input) {
                    *to = u16::from(from ^ flip);
                }
            },
        );
    }

    /// Only 16 bits have room to subtract the zero point. With 8, [`Gemm::correction`] does that.
    fn pack(&self, source: &mut PanelSource, packed: &mut [u32]) {
        if S::DOT.is_8_bit() {
            source.convert(|_, signed| signed);
        } else {
            source.convert(|centered, _| centered);
        }
        source.interleave(source.rows, packed);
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

impl<S: Simd> MultiplyAdd<S> for Int8<S> {
    const FLOAT_SUMS: bool = false;
    const BY_LANE: bool = true;

    #[inline(always)]
    unsafe fn apply(simd: S, sums: S::Vector, inputs: S::Vector, weights: S::Vector) -> S::Vector {
        simd.dot(sums, inputs, weights)
    }

    #[inline(always)]
    unsafe fn by_lane(simd: S, sums: S::Vector, x: (S::Vector, usize), w: S::Vector) -> S::Vector {
        simd.dot_lane(sums, x, w)
    }
}
