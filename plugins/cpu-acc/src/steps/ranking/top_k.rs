//! The greatest or least elements along an axis.

use tenon_plugin::graph::{DataType, TensorInfo, layers};
use tenon_plugin::{Error, Result};

use super::{Candidate, best_first};
use crate::machine::Machine;
use crate::memory::{elements_mut, split_scratch, total_scratch};
use crate::steps::generic::ComputeType;
use crate::steps::{Buffers, Step};

/// Along the middle axis of `[outer, length, inner]`.
pub struct TopK {
    op: layers::TopK,
    length: usize,
    inner: usize,
    data_type: DataType,
}

impl TopK {
    pub fn new(input: &TensorInfo, op: &layers::TopK) -> Result<Self> {
        let (length, data_type) = (input.shape()[op.axis], input.data_type());
        if (data_type.bits() > 16 && data_type != DataType::Float32) || length > Candidate::LIMIT {
            return Err(Error::unsupported("it ranks under 2^32 values that float32 can hold"));
        }
        let inner = input.shape()[op.axis + 1..].iter().product();
        Ok(Self { op: op.clone(), length, inner, data_type })
    }

    fn parts(&self) -> [usize; 2] {
        [4 * self.length * self.inner, size_of::<Candidate>() * self.length]
    }
}

impl Step for TopK {
    fn scratch_size(&self) -> usize {
        total_scratch(self.parts())
    }

    fn run(&self, _: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs: [indices, ..], scratch } = buffers;
        let (k, inner, size) = (self.op.k, self.inner, self.data_type.alignment());
        let [scores, candidates] = split_scratch(scratch, self.parts());
        let (scores, candidates) = (elements_mut::<f32>(scores), elements_mut(candidates));
        let outputs = output
            .chunks_mut(k * inner * size)
            .zip(elements_mut::<i64>(indices).chunks_mut(k * inner));
        for (slab, (values, indices)) in inputs(0).chunks(scores.len() * size).zip(outputs) {
            f32::load(self.data_type, slab, scores);
            for lane in 0..inner {
                let scores = scores[lane..].iter().step_by(inner).enumerate();
                for (candidate, (index, &score)) in candidates.iter_mut().zip(scores) {
                    *candidate = Candidate::new(score, self.op.smallest, index);
                }
                for (place, index) in best_first(candidates, k).take(k).enumerate() {
                    let (from, to) = (index * inner + lane, place * inner + lane);
                    values[to * size..][..size].copy_from_slice(&slab[from * size..][..size]);
                    indices[to] = index as i64;
                }
            }
        }
        Ok(())
    }
}
