//! Rotary position embeddings.

use tenon_plugin::graph::{DataType, TensorInfo, layers};
use tenon_plugin::{Error, Result};

use super::rows::{Chunk, Extent, Rows};
use crate::kernels::Rotation;
use crate::memory::{elements, elements_mut};

pub struct Rotary {
    shape: [usize; 4],
    /// The shape of the cosines, and of the sines.
    angles: [usize; 3],
    interleaved: bool,
}

impl Rotary {
    pub fn new(inputs: &[&TensorInfo], op: &layers::Rotary) -> Result<Self> {
        if inputs[0].data_type() != DataType::Float32 {
            return Err(Error::unsupported("it rotates floats of at most 32 bits"));
        }
        Ok(Self {
            shape: std::array::from_fn(|axis| inputs[0].shape()[axis]),
            angles: std::array::from_fn(|axis| inputs[1].shape()[axis]),
            interleaved: op.interleaved,
        })
    }
}

impl Rows for Rotary {
    fn extent(&self) -> Extent {
        let (rows, depth) = (self.shape[..3].iter().product(), self.shape[3]);
        let operations = 3 * rows * depth;
        Extent { rows, row_size: 4 * depth, operations, least_rows: 1, scratch_size: 0 }
    }

    fn write(&self, Chunk { kernels, inputs, first, .. }: Chunk, output: &mut [u8]) {
        let ([_, heads, length, depth], [batch, steps, pairs]) = (self.shape, self.angles);
        // The rows whose angles are all the same, or follow each other.
        let (run, pitch) = if steps == 1 { (heads * length, 0) } else { (length, pairs) };
        let (mut row, mut output) = (first, elements_mut::<f32>(output));
        while !output.is_empty() {
            let count = (run - row % run).min(output.len() / depth);
            let angles = (row / (heads * length) % batch * steps + row % steps) * pairs;
            let job = Rotation {
                input: &elements(inputs(0))[row * depth..],
                depth,
                pairs,
                interleaved: self.interleaved,
                cosines: &elements(inputs(1))[angles..],
                sines: &elements(inputs(2))[angles..],
                pitch,
            };
            kernels.rotate(&job, &mut output[..count * depth]);
            (row, output) = (row + count, &mut output[count * depth..]);
        }
    }
}
