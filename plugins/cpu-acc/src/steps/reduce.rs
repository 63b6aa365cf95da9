//! Sums, means and extremes along neighbouring axes.

use tenon_plugin::graph::layers::{self, Bounds, ReduceFunction};
use tenon_plugin::graph::{Graph, Layer, TensorInfo};
use tenon_plugin::{Error, Result};

use super::elementwise::unclamped;
use super::no_kernel;
use super::rows::{Chunk, Extent, Rows};
use crate::codec::{Codec, Sink};
use crate::kernels::{Kernels, Pool, Quant8, Reduction};
use crate::memory::{elements, elements_mut, split_scratch, total_scratch};

/// Extremes and 8-bit sums reduce blocks of this many values, and then the blocks' results. One
/// long float sum would lose small terms, and a long walk down each channel would miss the cache.
const BLOCK: usize = 64;

/// Reduces the middle axis of `[outer, length, inner]`.
pub struct Reduce {
    reduction: Reduction,
    shape: [usize; 3],
    divisor: f64,
    input: Codec,
    sink: Sink,
}

/// The shape as `[outer, length, inner]`, where `length` is that of all the `axes`.
pub fn around_axes(info: &TensorInfo, axes: &[usize]) -> Result<[usize; 3]> {
    let mut shape = [1; 3];
    for (axis, &size) in info.shape().iter().enumerate().filter(|(_, size)| **size > 1) {
        match (axes.contains(&axis), shape) {
            (true, [_, _, 1]) => shape[1] *= size,
            (true, _) => {
                return Err(Error::unsupported("the axes that it reduces must be neighbours"));
            }
            (false, [_, 1, _]) => shape[0] *= size,
            (false, _) => shape[2] *= size,
        }
    }
    Ok(shape)
}

impl Reduce {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Reduce) -> Result<Self> {
        let reduction = match op.function {
            ReduceFunction::Sum | ReduceFunction::Mean => Reduction::Sum,
            ReduceFunction::Max => Reduction::Max,
            ReduceFunction::Min => Reduction::Min,
            other => return Err(no_kernel(other)),
        };
        let info = graph.info(layer.inputs[0]);
        let shape = around_axes(info, &op.axes)?;
        let mut divisor = if op.function == ReduceFunction::Mean { shape[1] as f64 } else { 1.0 };
        let mut input = Codec::of(info)?;
        if let (Codec::Bytes(bytes), Reduction::Sum) = (input, reduction) {
            // Whole numbers sum exactly.
            input = Codec::Bytes(Quant8 { scale: 1.0, ..bytes });
            divisor /= f64::from(bytes.scale);
        }
        if divisor > f32::MAX.into() {
            return Err(Error::unsupported("its scale is too small for so long a sum"));
        }
        Ok(Self {
            reduction,
            shape,
            divisor,
            input,
            sink: unclamped(Codec::of(graph.info(layer.outputs[0]))?),
        })
    }

    /// The elements along the reduced axis that one block has.
    fn block(&self) -> usize {
        let [_, length, inner] = self.shape;
        length.min(if inner == 1 { BLOCK * BLOCK } else { BLOCK })
    }

    /// Whether it sums floats, and so keeps an error for each sum.
    fn is_compensated(&self) -> bool {
        (self.input, self.reduction) == (Codec::Float, Reduction::Sum)
    }

    fn parts(&self) -> [usize; 3] {
        let [_, length, inner] = self.shape;
        if self.is_compensated() {
            return [0, 4 * inner, 0];
        }
        [
            self.input.scratch_size(self.block() * inner),
            4 * length.div_ceil(self.block()) * inner,
            self.input.scratch_size(inner),
        ]
    }

    /// Combines the rows of `input`, which are as long as `output`.
    fn combine(&self, kernels: &dyn Kernels, input: &[f32], divisor: f32, output: &mut [f32]) {
        let (reduction, channels) = (self.reduction, output.len());
        if channels == 1 {
            output[0] = kernels.reduce(reduction, input) / divisor;
            return;
        }
        let (taps, pitches) = ([1, input.len() / channels], [0, channels]);
        kernels.pool(
            &Pool {
                reduction,
                input,
                taps,
                pitches,
                step: 0,
                channels,
                divisor,
                bounds: Bounds::NONE,
            },
            output,
        );
    }
}

impl Rows for Reduce {
    fn extent(&self) -> Extent {
        let [outer, length, inner] = self.shape;
        Extent {
            rows: outer,
            row_size: inner * self.sink.codec.size(),
            operations: outer.saturating_mul(2 * length * inner + 256),
            least_rows: 1,
            scratch_size: total_scratch(self.parts()),
        }
    }

    fn write(&self, Chunk { kernels, inputs, first, scratch }: Chunk, output: &mut [u8]) {
        let (length, row_size) = (self.shape[1], self.shape[2] * self.input.size());
        let [input_buffer, partials, output_buffer] = split_scratch(scratch, self.parts());
        let slabs = inputs(0)[first * length * row_size..].chunks(length * row_size);
        if self.is_compensated() {
            for (slab, output) in slabs.zip(output.chunks_mut(row_size)) {
                kernels.sum_rows(
                    elements(slab),
                    self.divisor,
                    elements_mut(partials),
                    elements_mut(output),
                );
            }
            return;
        }
        let (partials, divisor) = (elements_mut::<f32>(partials), self.divisor as f32);
        for (slab, output) in slabs.zip(output.chunks_mut(row_size)) {
            self.sink.write(kernels, output, output_buffer, |output| {
                if length == self.block() {
                    return self.combine(
                        kernels,
                        self.input.decode(kernels, slab, input_buffer),
                        divisor,
                        output,
                    );
                }
                for (block, partial) in
                    slab.chunks(self.block() * row_size).zip(partials.chunks_mut(output.len()))
                {
                    self.combine(
                        kernels,
                        self.input.decode(kernels, block, input_buffer),
                        1.0,
                        partial,
                    );
                }
                self.combine(kernels, partials, divisor, output);
            });
        }
    }
}
