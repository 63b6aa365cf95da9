//! Post-ops: elementwise layers that are applied to a step's output while it is in the cache.

use std::ops::Range;

use super::Inputs;
use super::elementwise::Elementwise;
use crate::machine::Machine;
use crate::memory::{CACHE_LINE, SharedSlice};

/// A step's post-ops. They work in place, so none changes the size of an element.
#[derive(Default)]
pub struct PostOps {
    /// How an integer GEMM's epilogue dequantizes its sums.
    pub rescaling: Option<Rescaling>,
    /// The index of the input that a GEMM's epilogue adds to its floats.
    pub residual: Option<usize>,
    /// Each layer, with the step's inputs that it reads. `None` is the result so far.
    pub layers: Vec<(Elementwise, [Option<usize>; 2])>,
    /// The length of the output's last axis.
    pub channels: usize,
    pub element_size: usize,
}

/// The indices of the inputs that sums are multiplied by, and then added to. Each input has a value
/// for each channel, or a single value for all.
#[derive(Clone, Copy)]
pub struct Rescaling {
    pub factors: Option<usize>,
    pub offsets: Option<usize>,
}

impl PostOps {
    /// Applies the layers to `data`, which starts at element `first` of the output.
    pub fn apply(&self, machine: &Machine, inputs: Inputs, first: usize, data: &mut [u8]) {
        if self.layers.is_empty() {
            return;
        }
        // Several layers take turns on a piece that stays in the L1 cache.
        let size = if self.layers.len() > 1 { machine.caches.l1 / 4 } else { data.len() };
        let size = size.max(1).next_multiple_of(CACHE_LINE);
        for (index, piece) in data.chunks_mut(size).enumerate() {
            let first = first + index * size / self.element_size.max(1);
            for (layer, places) in &self.layers {
                layer.apply(&*machine.kernels, places.map(|place| place.map(inputs)), first, piece);
            }
        }
    }

    /// Applies the layers to some `columns` of some `pixels`. `block` starts at the first pixel.
    ///
    /// # Safety
    /// The block must be writable, and no other thread may touch those columns of those pixels.
    pub unsafe fn apply_to_block(
        &self,
        machine: &Machine,
        inputs: Inputs,
        block: SharedSlice,
        pixels: Range<usize>,
        columns: Range<usize>,
    ) {
        if self.layers.is_empty() {
            return;
        }
        let is_whole = columns.len() == self.channels;
        let (runs, length) = if is_whole {
            (1, pixels.len() * self.channels)
        } else {
            (pixels.len(), columns.len())
        };
        for run in 0..runs {
            let start = run * self.channels + columns.start;
            // SAFETY: passed on to the caller.
            let data = unsafe {
                block.slice(start * self.element_size..(start + length) * self.element_size)
            };
            self.apply(machine, inputs, pixels.start * self.channels + start, data);
        }
    }
}
