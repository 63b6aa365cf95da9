//! The walk through a sequence, which all recurrent layers share.
//!
//! The GEMM of the sequence does not depend on the state, so it covers many time steps at once.

use tenon_plugin::Result;
use tenon_plugin::graph::TensorInfo;

use super::gemm::RecurrentGemm;
use crate::machine::Machine;
use crate::memory::elements;

/// The rows of the sequence that are multiplied at once, unless one step has more.
const BLOCK_ROWS: usize = 96;

#[derive(Clone, Copy)]
pub struct Sequence {
    steps: usize,
    /// The time steps that one GEMM of the sequence covers.
    block: usize,
    pub batch: usize,
    reverse: bool,
}

/// One time step of a whole batch.
pub struct TimeStep<'a> {
    pub time: usize,
    lengths: Option<&'a [i32]>,
    /// The step's rows of the sequence's GEMM.
    pub from_input: &'a [u8],
}

/// Computes one time step into its part of the output, with a buffer to work in.
type Advance<'a> = dyn FnMut(TimeStep, &mut [u8], &mut [u8]) -> Result<()> + 'a;

impl Sequence {
    pub fn new(info: &TensorInfo, reverse: bool) -> Self {
        let [steps, batch] = [0, 1].map(|axis| info.shape()[axis]);
        let block = steps.div_ceil(steps.div_ceil((BLOCK_ROWS / batch).max(1)));
        Self { steps, block, batch, reverse }
    }

    /// The rows of the sequence's GEMM.
    pub fn block_rows(&self) -> usize {
        self.block * self.batch
    }

    /// Calls `advance` for each time step in which any sample is live. `advance` gets the step's
    /// part of `output`, and `buffer`, which is also the scratch memory of `gemm`.
    pub fn walk(
        &self,
        machine: &Machine,
        (gemm, values, lengths): (&RecurrentGemm, &[u8], Option<&[u8]>),
        [output, products, buffer]: [&mut [u8]; 3],
        advance: &mut Advance,
    ) -> Result<()> {
        let Self { steps, block, reverse, .. } = *self;
        let lengths = lengths.map(elements::<i32>);
        let longest = lengths.and_then(|lengths| lengths.iter().max());
        let live = longest.map_or(steps, |&length| steps.min(length.max(0) as usize));
        let (result_size, product_size) = (output.len() / steps, gemm.output_size / block);
        output[live * result_size..].fill(0);
        let mut ready = 0..0;
        for step in 0..live {
            let time = if reverse { live - 1 - step } else { step };
            if !ready.contains(&time) {
                // The last block overlaps the previous block, so that all blocks have one shape.
                let first = (time - time % block).min(steps - block);
                let values = &values[first * (gemm.input_size / block)..][..gemm.input_size];
                gemm.run(machine, time, values, products, buffer)?;
                ready = first..first + block;
            }
            // Each of the step's 32-bit products takes a sample's whole hidden state.
            tenon_plugin::checkpoint_after(product_size / 4 * (result_size / self.batch));
            let from_input = &products[(time - ready.start) * product_size..][..product_size];
            let results = &mut output[time * result_size..][..result_size];
            advance(TimeStep { time, lengths, from_input }, results, buffer)?;
        }
        Ok(())
    }

    /// Each sample's part of a tensor of one time step.
    pub fn samples<'a>(&self, bytes: &'a [u8]) -> std::slice::Chunks<'a, u8> {
        bytes.chunks(bytes.len() / self.batch)
    }

    /// See [`samples`](Self::samples).
    pub fn samples_mut<'a>(&self, bytes: &'a mut [u8]) -> std::slice::ChunksMut<'a, u8> {
        bytes.chunks_mut(bytes.len() / self.batch)
    }

    /// Takes the live samples' results as their hidden states, and zeroes the other results.
    pub fn commit(&self, step: &TimeStep, results: &mut [u8], hidden: &mut [u8]) {
        let pairs = self.samples_mut(results).zip(self.samples_mut(hidden));
        for (sample, (result, hidden)) in pairs.enumerate() {
            if step.is_live(sample) { hidden.copy_from_slice(result) } else { result.fill(0) }
        }
    }
}

impl TimeStep<'_> {
    /// Whether a sample's length reaches this step.
    pub fn is_live(&self, sample: usize) -> bool {
        self.lengths.is_none_or(|lengths| self.time < lengths[sample].max(0) as usize)
    }
}
