//! A float32 step between conversions, for the types and layers that have no kernel of their own.

mod storage;
mod twin;
mod weights;

use tenon_plugin::Result;

use self::storage::Storage;
pub use self::twin::Float32Fallback;
use super::{Buffers, Step};
use crate::machine::{Machine, Workers};
use crate::memory::{CACHE_LINE, elements, elements_mut};

/// A tensor, and where its floats lie in the working memory.
struct Converted {
    storage: Storage,
    floats: std::ops::Range<usize>,
    /// The elements that one task converts.
    chunk: usize,
    workers: Workers,
}

impl Converted {
    fn new(machine: &Machine, storage: Storage, count: usize, used: &mut usize) -> Self {
        let (threads, floats) = (machine.threads_for(count / 2), *used..*used + 4 * count);
        *used = floats.end.next_multiple_of(CACHE_LINE);
        let chunk = count.div_ceil(threads).next_multiple_of(CACHE_LINE);
        Self { storage, floats, chunk, workers: machine.workers(threads, 0) }
    }

    fn decode(&self, machine: &Machine, stored: &[u8], floats: &mut [u8]) {
        self.workers.run_chunks(machine, (floats, 4 * self.chunk), &mut [], |index, floats, _| {
            let (floats, size) = (elements_mut(floats), self.storage.size());
            let stored = &stored[index * self.chunk * size..][..floats.len() * size];
            self.storage.decode(&*machine.kernels, stored, floats);
        });
    }

    fn encode(&self, machine: &Machine, to_even: bool, floats: &[u8], stored: &mut [u8]) {
        let size = self.storage.size();
        self.workers.run_chunks(
            machine,
            (stored, self.chunk * size),
            &mut [],
            |index, stored, _| {
                let floats = &elements(floats)[index * self.chunk..][..stored.len() / size];
                self.storage.encode(&*machine.kernels, to_even, floats, stored);
            },
        );
    }
}

struct Widened {
    step: Box<dyn Step>,
    /// By place. `None` is passed on as it is.
    inputs: Vec<Option<Converted>>,
    output: Option<Converted>,
    to_even: bool,
    /// The bytes of the inputs' floats, and of those and the output's.
    ends: [usize; 2],
}

impl Step for Widened {
    fn scratch_size(&self) -> usize {
        self.ends[1] + self.step.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (floats, scratch) = scratch.split_at_mut(self.ends[1]);
        let (decoded, results) = floats.split_at_mut(self.ends[0]);
        for (place, input) in self.inputs.iter().enumerate() {
            if let Some(input) = input {
                input.decode(machine, inputs(place), &mut decoded[input.floats.clone()]);
            }
        }
        let inputs = &|place: usize| match &self.inputs[place] {
            Some(input) => &decoded[input.floats.clone()],
            None => inputs(place),
        };
        let more_outputs = Default::default();
        let Some(converted) = &self.output else {
            return self.step.run(machine, Buffers { inputs, output, more_outputs, scratch });
        };
        let results = &mut results[..converted.floats.len()];
        self.step.run(machine, Buffers { inputs, output: results, more_outputs, scratch })?;
        converted.encode(machine, self.to_even, results, output);
        Ok(())
    }
}
