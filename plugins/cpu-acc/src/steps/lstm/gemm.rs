//! A recurrent layer's GEMMs, each a fully connected step that gives floats or exact integer sums.

use tenon_plugin::Result;
use tenon_plugin::graph::Operand;
use tenon_plugin::graph::layers::Bounds;

use super::constant;
use crate::codec::Codec;
use crate::gemm::Conv;
use crate::machine::Machine;
use crate::steps::convolution::Convolution;
use crate::steps::post_ops::PostOps;
use crate::steps::{Buffers, Step};
use crate::weight_cache::WeightCache;
use crate::weights::{View, Weights};

/// A GEMM whose weights are not packed yet.
pub struct UnpackedGemm(Conv);

impl UnpackedGemm {
    pub fn new(rows: usize, input: Codec, weights: &Operand) -> Result<Self> {
        let (info, data) = (weights.info.clone(), constant(weights)?.clone());
        Conv::bare_gemm(rows, input, Weights { info, data, view: View::Rows }).map(Self)
    }

    /// Adds a bias and a clamp to a float GEMM.
    pub fn finish_floats(&mut self, bias: &Operand, bounds: Bounds) -> Result<()> {
        (self.0.bias, self.0.bounds) = (Some(constant(bias)?.clone()), bounds);
        Ok(())
    }

    pub fn pack(self, machine: &Machine, cache: &WeightCache) -> Result<LstmGemm> {
        let conv = self.0;
        Ok(LstmGemm {
            zero_point: [conv.input.bytes().map_or(0, |bytes| bytes.zero_point as u8)],
            input_size: conv.image_size(),
            output_size: conv.output_size[0] * conv.output_pixel_size(),
            step: Convolution::new(machine, cache, conv, PostOps::default())?,
        })
    }
}

pub struct LstmGemm {
    step: Convolution,
    zero_point: [u8; 1],
    /// The bytes of all rows.
    pub input_size: usize,
    pub output_size: usize,
}

impl LstmGemm {
    pub fn scratch_size(&self) -> usize {
        self.step.scratch_size()
    }

    pub fn run(
        &self,
        machine: &Machine,
        input: &[u8],
        output: &mut [u8],
        scratch: &mut [u8],
    ) -> Result<()> {
        let inputs = &|place| if place == 0 { input } else { &self.zero_point[..] };
        self.step
            .run(machine, Buffers { inputs, output, more_outputs: Default::default(), scratch })
    }
}
