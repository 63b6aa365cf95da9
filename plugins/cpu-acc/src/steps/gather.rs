//! Picks slices of a tensor by index.

use tenon_plugin::Result;
use tenon_plugin::graph::{DataType, Graph, Layer, layers};

use super::indexed::copy_cell;
use super::{Buffers, Step, resolve_index};
use crate::machine::Machine;
use crate::memory::elements;

/// Data `[batches, outer, size, slice]` and indices `[batches, count]`.
pub struct Gather {
    outer: usize,
    size: usize,
    /// In bytes.
    slice: usize,
    count: usize,
    wide_indices: bool,
}

impl Gather {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Gather) -> Self {
        let (data, indices) = (graph.info(layer.inputs[0]), graph.info(layer.inputs[1]));
        let product = |sizes: &[usize]| sizes.iter().product::<usize>();
        Self {
            outer: product(&data.shape()[op.batch_axes..op.axis]),
            size: data.shape()[op.axis],
            slice: product(&data.shape()[op.axis + 1..]) * data.data_type().alignment(),
            count: product(&indices.shape()[op.batch_axes..]),
            wide_indices: indices.data_type() == DataType::Int64,
        }
    }

    fn pick<I: Copy + Into<i64>>(
        &self,
        data: &[u8],
        indices: &[I],
        output: &mut [u8],
    ) -> Result<()> {
        let blocks =
            data.chunks(self.size * self.slice).zip(output.chunks_mut(self.count * self.slice));
        for (block, (data, output)) in blocks.enumerate() {
            let indices = &indices[block / self.outer * self.count..];
            for (output, &index) in output.chunks_mut(self.slice).zip(indices) {
                let place = resolve_index(index.into(), self.size)?;
                copy_cell(self.slice, &data[place * self.slice..], output);
            }
        }
        Ok(())
    }
}

impl Step for Gather {
    fn run(&self, _: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        if self.wide_indices {
            self.pick::<i64>(inputs(0), elements(inputs(1)), output)
        } else {
            self.pick::<i32>(inputs(0), elements(inputs(1)), output)
        }
    }
}
