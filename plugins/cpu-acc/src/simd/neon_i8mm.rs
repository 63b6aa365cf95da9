//! Arm's 8-bit matrix multiplication, and the shuffles that go with it.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

/// Proof of `smmla`.
#[derive(Debug, Clone, Copy)]
pub struct I8mm(());

impl I8mm {
    pub(super) fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("i8mm").then_some(Self(()))
    }

    /// Multiplies two rows by two columns, each of eight `i8`. Adds the 2 by 2 products to `sums`,
    /// which has the first row in its first half.
    ///
    /// In assembly, since the intrinsic is not stable in Rust 1.94. The assembly enables the
    /// extension itself, so the tiles need not be compiled for it.
    #[inline(always)]
    pub fn multiply(
        self,
        mut sums: float32x4_t,
        rows: float32x4_t,
        columns: float32x4_t,
    ) -> float32x4_t {
        // SAFETY: the token proves the instruction, which touches only these registers.
        unsafe {
            asm!(
                ".arch_extension i8mm",
                "smmla {sums:v}.4s, {rows:v}.16b, {columns:v}.16b",
                sums = inout(vreg) sums,
                rows = in(vreg) rows,
                columns = in(vreg) columns,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }

    /// The first halves of both vectors, and then their second halves. That turns two rows of four
    /// columns into two blocks of 2 by 2, and back.
    #[inline(always)]
    pub fn swap_halves([a, b]: [float32x4_t; 2]) -> [float32x4_t; 2] {
        // SAFETY: the target always has NEON.
        unsafe {
            let (a, b) = (vreinterpretq_u64_f32(a), vreinterpretq_u64_f32(b));
            [vreinterpretq_f32_u64(vzip1q_u64(a, b)), vreinterpretq_f32_u64(vzip2q_u64(a, b))]
        }
    }
}
