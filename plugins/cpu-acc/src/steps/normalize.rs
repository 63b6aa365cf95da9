//! Softmax and layer normalisation.

use tenon_plugin::graph::{Graph, Layer, layers};
use tenon_plugin::{Error, Result};

use super::elementwise::unclamped;
use super::rows::{Chunk, Extent, Rows};
use crate::codec::{Codec, Sink};
use crate::kernels::{self, transpose};
use crate::memory::{elements, elements_mut, split_scratch, total_scratch};

/// Along the middle axis of `[outer, columns, inner]`.
pub struct Softmax {
    job: kernels::Softmax,
    outer: usize,
    inner: usize,
    input: Codec,
    sink: Sink,
}

impl Softmax {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Softmax) -> Result<Self> {
        if !(op.beta > 0.0 && op.beta.is_normal()) {
            return Err(Error::unsupported("its beta must be positive"));
        }
        let info = graph.info(layer.inputs[0]);
        let shape = info.shape();
        Ok(Self {
            job: kernels::Softmax { columns: shape[op.axis], beta: op.beta, log: op.log },
            outer: shape[..op.axis].iter().product(),
            inner: shape[op.axis + 1..].iter().product(),
            input: Codec::of(info)?,
            sink: unclamped(Codec::of(graph.info(layer.outputs[0]))?),
        })
    }

    fn slab(&self) -> usize {
        self.job.columns * self.inner
    }

    fn parts(&self) -> [usize; 3] {
        let transposed = if self.inner > 1 { 4 * self.slab() } else { 0 };
        [
            self.input.scratch_size(self.slab()),
            transposed,
            self.sink.codec.scratch_size(self.slab()),
        ]
    }
}

impl Rows for Softmax {
    fn extent(&self) -> Extent {
        Extent {
            rows: self.outer,
            row_size: self.slab() * self.sink.codec.size(),
            operations: (self.outer * self.inner).saturating_mul(12 * self.job.columns + 512),
            least_rows: 1,
            scratch_size: total_scratch(self.parts()),
        }
    }

    fn write(&self, Chunk { kernels, inputs, first, scratch }: Chunk, output: &mut [u8]) {
        let size = self.slab() * self.input.size();
        let input = &inputs(0)[first * size..];
        if self.input == Codec::Float && self.inner == 1 {
            return kernels.softmax(self.job, Some(elements(input)), elements_mut(output));
        }
        let [input_buffer, transposed, output_buffer] = split_scratch(scratch, self.parts());
        let (transposed, columns, inner) =
            (elements_mut::<u32>(transposed), self.job.columns, self.inner);
        for (input, output) in input.chunks(size).zip(output.chunks_mut(self.extent().row_size)) {
            let input = self.input.decode(kernels, input, input_buffer);
            self.sink.write(kernels, output, output_buffer, |output| {
                if inner == 1 {
                    return kernels.softmax(self.job, Some(input), output);
                }
                transpose(
                    (bytemuck::cast_slice(input), inner),
                    (transposed, columns),
                    [columns, inner],
                );
                kernels.softmax(self.job, None, bytemuck::cast_slice_mut(transposed));
                transpose(
                    (transposed, columns),
                    (bytemuck::cast_slice_mut(output), inner),
                    [inner, columns],
                );
            });
        }
    }
}

pub struct LayerNorm {
    op: layers::LayerNorm,
    count: usize,
    columns: usize,
    has_bias: bool,
}

impl LayerNorm {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::LayerNorm) -> Result<Self> {
        Codec::of(graph.info(layer.inputs[0]))?;
        let [count, columns] = [0, 1].map(|place| graph.info(layer.inputs[place]).element_count());
        Ok(Self { op: op.clone(), count, columns, has_bias: layer.inputs.len() > 2 })
    }
}

impl Rows for LayerNorm {
    fn extent(&self) -> Extent {
        let (rows, row_size) = (self.count / self.columns, 4 * self.columns);
        Extent { rows, row_size, operations: 6 * self.count, least_rows: 1, scratch_size: 0 }
    }

    fn write(&self, Chunk { kernels, inputs, first, .. }: Chunk, output: &mut [u8]) {
        let job = kernels::LayerNorm {
            scale: elements(inputs(1)),
            bias: self.has_bias.then(|| elements(inputs(2))),
            epsilon: self.op.epsilon,
            rms: self.op.rms,
        };
        kernels.layer_norm(
            &job,
            &elements(inputs(0))[first * self.columns..],
            elements_mut(output),
        );
    }
}
