//! Quantization by a tensor's own range.

use tenon_plugin::Result;

use super::elementwise::unclamped;
use super::{Buffers, Step};
use crate::codec::Codec;
use crate::kernels::{Quant8, Reduction};
use crate::machine::{Machine, Workers};
use crate::memory::{CACHE_LINE, elements, elements_mut};

pub struct DynamicQuantize {
    /// The elements that one task takes.
    chunk: usize,
    chunks: usize,
    workers: Workers,
}

impl DynamicQuantize {
    pub fn new(machine: &Machine, count: usize) -> Self {
        let threads = machine.threads_for(2 * count / machine.lanes);
        let chunk = count.div_ceil(threads).next_multiple_of(CACHE_LINE).min(machine.caches.l1 / 8);
        Self { chunk, chunks: count.div_ceil(chunk), workers: machine.workers(threads, 0) }
    }
}

impl Step for DynamicQuantize {
    fn scratch_size(&self) -> usize {
        8 * self.chunks
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs: [scale_output, zero_output, _], scratch } =
            buffers;
        let (kernels, values) = (&*machine.kernels, elements::<f32>(inputs(0)));
        let chunk =
            |index: usize| &values[index * self.chunk..values.len().min((index + 1) * self.chunk)];
        self.workers.run_chunks(machine, (scratch, 8), &mut [], |index, extremes, _| {
            let found = [Reduction::Min, Reduction::Max]
                .map(|reduction| kernels.reduce(reduction, chunk(index)));
            elements_mut(extremes).copy_from_slice(&found);
        });
        let least = kernels.reduce(Reduction::Min, elements(scratch)).clamp(f32::NEG_INFINITY, 0.0);
        let greatest = kernels.reduce(Reduction::Max, elements(scratch)).clamp(0.0, f32::INFINITY);
        let scale = Some((greatest - least) / 255.0).filter(|&scale| scale != 0.0).unwrap_or(1.0);
        let zero_point = (-least / scale).round_ties_even() as u8;
        (elements_mut(scale_output)[0], zero_output[0]) = (scale, zero_point);

        let bytes = Quant8 { signed: false, scale, zero_point: zero_point.into() };
        let sink = unclamped(Codec::Bytes(bytes)).ties_to_even(true);
        self.workers.run_chunks(machine, (output, self.chunk), &mut [], |index, output, _| {
            sink.encode(kernels, chunk(index), output);
        });
        Ok(())
    }
}
