//! Products of floats by weights of 2, 4 or 8 bits, which are unpacked in registers.

mod float;
#[cfg(target_arch = "aarch64")]
mod i8mm;
mod integer;
mod layout;
mod quantize;

use tenon_plugin::graph::layers::Bounds;

pub use self::float::{expand_blocks, float_product};
pub use self::integer::integer_product;
pub use self::layout::{BlockLayout, STEP, ScaleType, VECTORS, interleave_weights, place};
pub use self::quantize::{InputGroup, quantize_groups};
use crate::memory::SharedSlice;
use crate::simd::{Simd, unroll};

/// Some rows of input times consecutive panels.
#[derive(Clone, Copy)]
pub struct BlockProduct<'a> {
    pub layout: BlockLayout,
    /// From the first panel on. Whatever follows the last may be prefetched.
    pub weights: &'a [u8],
    pub rows: usize,
    pub columns: usize,
    /// For each lane of each panel.
    pub bias: Option<&'a [f32]>,
    pub bounds: Bounds,
    /// From the first column of the first row on.
    pub output: SharedSlice<'a>,
    /// The floats from one row of the output to the next.
    pub pitch: usize,
}

/// The float sums of `MR` rows of a panel.
type Totals<S, const MR: usize> = [[<S as Simd>::Vector; VECTORS]; MR];

impl BlockProduct<'_> {
    fn panels(&self) -> usize {
        self.columns.div_ceil(self.layout.lanes)
    }

    /// Panics unless the weights, the bias and the output are large enough.
    fn check<S: Simd>(&self) {
        self.layout.check::<S>();
        assert!(self.rows > 0 && self.panels() * self.layout.panel_size() <= self.weights.len());
        assert!(self.bias.is_none_or(|bias| self.panels() * self.layout.lanes <= bias.len()));
        assert!(4 * ((self.rows - 1) * self.pitch + self.columns) <= self.output.len());
    }

    /// A tile's rows lie far apart in the output, so the processor would not fetch them in time.
    #[inline(always)]
    fn prefetch_output<S: Simd, const MR: usize>(&self, simd: S, [row, panel]: [usize; 2]) {
        unroll!(r < MR, {
            let first = (row + r) * self.pitch + panel * VECTORS * S::LANES;
            simd.prefetch(self.output.as_ptr().wrapping_add(4 * first));
        });
    }

    /// Adds the bias to a tile, clamps it and stores it.
    ///
    /// # Safety
    /// The job must have passed its check, and no other thread may touch the tile, which must be
    /// one of the job's.
    #[inline(always)]
    unsafe fn store<S: Simd, const MR: usize>(
        &self,
        simd: S,
        [row, panel]: [usize; 2],
        totals: Totals<S, MR>,
    ) {
        let (min, max) = (simd.splat(self.bounds.min), simd.splat(self.bounds.max));
        unroll!(v < VECTORS, {
            let column = (panel * VECTORS + v) * S::LANES;
            if column >= self.columns {
                return;
            }
            let count = S::LANES.min(self.columns - column);
            // SAFETY: the check covers every lane of the bias, and these columns of these rows.
            unsafe {
                let bias = match self.bias {
                    Some(bias) => simd.load(bias.as_ptr().add(column)),
                    None => simd.splat(0.0),
                };
                let mut results = [(self.output.as_ptr(), bias); MR];
                unroll!(r < MR, {
                    let to = self.output.as_ptr().add(4 * ((row + r) * self.pitch + column));
                    results[r] = (to, simd.clamp(simd.add(totals[r][v], bias), min, max));
                });
                super::lanes::store_column::<S, false, MR>(simd, results, MR, count);
            }
        });
    }
}
