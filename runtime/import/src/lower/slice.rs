//! Slices as Python writes them.

use tenon_graph::layers::{Concat, Slice};
use tenon_graph::{Op, TensorId};

use super::to_size;
use crate::Result;
use crate::error::ensure;
use crate::tracer::Tracer;

/// The indices that a slice takes from one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stride {
    pub start: usize,
    pub step: isize,
    pub count: usize,
}

impl Stride {
    /// `count` consecutive indices from `start` on.
    pub fn contiguous(start: usize, count: usize) -> Self {
        Self { start, step: 1, count }
    }

    /// All of an axis, last first.
    pub fn reversed(size: usize) -> Self {
        Self { start: size.saturating_sub(1), step: -1, count: size }
    }

    /// `[start:end:step]` of an axis of `size`: negative bounds count from the end, and bounds
    /// beyond the axis are brought back to it.
    pub fn python(size: usize, start: Option<i64>, end: Option<i64>, step: i64) -> Result<Self> {
        ensure!(step != 0, "a slice cannot have a step of 0");
        let size = size as i64;
        let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
        let place = |bound: i64| if bound < 0 { bound + size } else { bound }.clamp(low, high);
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let (start, end) = (start.map_or(first, place), end.map_or(last, place));
        let distance = ((end - start) * step.signum()).max(0).unsigned_abs();
        Ok(match distance.div_ceil(step.unsigned_abs()) as usize {
            0 => Self::contiguous(0, 0),
            1 => Self::contiguous(start as usize, 1),
            count => Self { start: start as usize, step: step as isize, count },
        })
    }
}

impl Tracer<'_> {
    /// The strides that take all of `x`, to be narrowed.
    pub fn whole(&self, x: TensorId) -> Vec<Stride> {
        self.info(x).shape().iter().map(|&size| Stride::contiguous(0, size)).collect()
    }

    /// Takes one stride from each axis.
    pub fn slice(&mut self, x: TensorId, strides: &[Stride]) -> Result<TensorId> {
        if strides == self.whole(x) {
            return Ok(x);
        }
        let layer = Slice::new()
            .starts(strides.iter().map(|stride| stride.start).collect())
            .steps(strides.iter().map(|stride| stride.step).collect())
            .sizes(strides.iter().map(|stride| stride.count).collect());
        Ok(self.add(layer, &[x])?)
    }

    /// Takes a stride from one axis, and all of the others.
    pub fn slice_axis(&mut self, x: TensorId, axis: usize, stride: Stride) -> Result<TensorId> {
        let mut strides = self.whole(x);
        ensure!(axis < strides.len(), "{} has no axis {axis}", self.info(x));
        strides[axis] = stride;
        self.slice(x, &strides)
    }

    /// Adds a layer that outputs padded rows and their count, and gives only that many rows.
    pub fn used_rows(&mut self, layer: impl Into<Op>, inputs: &[TensorId]) -> Result<TensorId> {
        let outputs = self.add_many(layer, inputs)?;
        self.hold(outputs[0]);
        let count = to_size(self.read_i64(outputs[1])?)?;
        self.release(outputs[0]);
        self.slice_axis(outputs[0], 0, Stride::contiguous(0, count))
    }

    /// Joins `parts` along `axis`.
    pub fn concat(&mut self, parts: &[TensorId], axis: usize) -> Result<TensorId> {
        match parts {
            &[only] => Ok(only),
            _ => Ok(self.add(Concat::new().axis(axis), parts)?),
        }
    }
}
