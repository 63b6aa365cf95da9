//! A recurrent layer's GEMMs, each a fully connected step that gives floats or exact integer sums.

use tenon_plugin::Result;
use tenon_plugin::graph::Operand;
use tenon_plugin::graph::layers::Bounds;

use super::constant;
use super::gemv::Gemv;
use crate::codec::Codec;
use crate::gemm::Conv;
use crate::machine::Machine;
use crate::memory::elements;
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

    pub fn pack(self, machine: &Machine, cache: &WeightCache) -> Result<RecurrentGemm> {
        let conv = self.0;
        let is_gemv =
            conv.output_size[0] == 1 && conv.input == Codec::Float && conv.bounds == Bounds::NONE;
        Ok(RecurrentGemm {
            zero_point: [conv.input.bytes().map_or(0, |bytes| bytes.zero_point as u8)],
            input_size: conv.image_size(),
            output_size: conv.output_size[0] * conv.output_pixel_size(),
            product: match is_gemv {
                true => Product::Gemv(Gemv::new(machine, cache, &conv)?),
                false => Product::Gemm(Box::new(Convolution::new(
                    machine,
                    cache,
                    conv,
                    PostOps::default(),
                )?)),
            },
        })
    }
}

enum Product {
    Gemm(Box<Convolution>),
    Gemv(Gemv),
}

pub struct RecurrentGemm {
    product: Product,
    zero_point: [u8; 1],
    /// The bytes of all rows.
    pub input_size: usize,
    pub output_size: usize,
}

impl RecurrentGemm {
    pub fn scratch_size(&self) -> usize {
        match &self.product {
            Product::Gemm(step) => step.scratch_size(),
            Product::Gemv(_) => 0,
        }
    }

    /// The result does not depend on `time`, which is the number of the time step.
    pub fn run(
        &self,
        machine: &Machine,
        time: usize,
        input: &[u8],
        output: &mut [u8],
        scratch: &mut [u8],
    ) -> Result<()> {
        let inputs = &|place| if place == 0 { input } else { &self.zero_point[..] };
        match &self.product {
            Product::Gemm(step) => step.run(
                machine,
                Buffers { inputs, output, more_outputs: Default::default(), scratch },
            ),
            Product::Gemv(gemv) => {
                gemv.run(machine, elements(input), output, time % 2 == 1);
                Ok(())
            }
        }
    }
}
