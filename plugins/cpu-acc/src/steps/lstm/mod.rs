//! Long short-term memory: GEMMs by packed weights, and the gates between them.
//!
//! The GEMM of the sequence does not depend on the state, so it covers many time steps at once.
//! Only the GEMM of the hidden state, and the projection, go step by step.

mod float;
mod gemm;
mod integer;

use tenon_plugin::graph::layers::{self, Bounds, LstmInputs};
use tenon_plugin::graph::{Constant, Graph, Layer, Operand};
use tenon_plugin::{Error, Result};

use self::float::FloatGates;
use self::gemm::{LstmGemm, UnpackedGemm};
use self::integer::IntegerGates;
use super::{Buffers, Step};
use crate::codec::Codec;
use crate::kernels::Kernels;
use crate::machine::Machine;
use crate::memory::{split_scratch, total_scratch};
use crate::weight_cache::WeightCache;

/// The rows of the sequence that are multiplied at once, unless one step has more.
const BLOCK_ROWS: usize = 96;

/// Updates one sample's state from the results of both GEMMs, in floats or in integers.
trait Gates: Send + Sync {
    fn scratch_size(&self) -> usize;
    /// Updates the cell, and writes the activated cell times the output gate.
    fn advance(&self, kernels: &dyn Kernels, products: [&[u8]; 2], state: State, buffer: &mut [u8]);
    /// Stores the projection's sums as a hidden state.
    fn project(&self, sums: &[u8], hidden: &mut [u8]);
}

struct State<'a> {
    cell: &'a mut [u8],
    gated: &'a mut [u8],
}

fn constant(operand: &Operand) -> Result<&Constant> {
    operand.constant.as_ref().ok_or_else(|| Error::unsupported("its weights must be constant"))
}

/// A layer that is checked, and has yet to pack its weights.
pub struct Unpacked {
    shape: Shape,
    gates: Box<dyn Gates>,
    input: UnpackedGemm,
    recurrent: UnpackedGemm,
    projection: Option<UnpackedGemm>,
}

#[derive(Clone, Copy)]
struct Shape {
    steps: usize,
    /// The time steps that one GEMM of the sequence covers.
    block: usize,
    batch: usize,
    reverse: bool,
}

impl Unpacked {
    /// Only the sequence and the two states are read during a run.
    pub const INPUTS: usize = 3;

    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Lstm) -> Result<Self> {
        let operands = Vec::from_iter(layer.inputs.iter().map(|&id| graph.operand(id)));
        let roles: LstmInputs<&Operand> =
            op.roles(&operands).ok_or_else(|| Error::unsupported("its inputs do not fit"))?;
        let [steps, batch] = [0, 1].map(|axis| roles.sequence.info.shape()[axis]);
        let block = steps.div_ceil(steps.div_ceil((BLOCK_ROWS / batch).max(1)));
        let (sequence, hidden) = (Codec::of(&roles.sequence.info)?, Codec::of(&roles.hidden.info)?);
        let mut input = UnpackedGemm::new(block * batch, sequence, roles.input_weights)?;
        let recurrent = UnpackedGemm::new(batch, hidden, roles.recurrent_weights)?;
        let (gates, gated): (Box<dyn Gates>, _) = if sequence == Codec::Float {
            if !op.layer_norm {
                input.finish_floats(roles.bias, Bounds::NONE)?;
            }
            (Box::new(FloatGates::new(op, &roles)?), Codec::Float)
        } else {
            let gates = IntegerGates::new(op, &roles)?;
            let gated = Codec::Bytes(gates.gated);
            (Box::new(gates), gated)
        };
        let projection = roles.projection.map(|[weights, bias]| {
            let mut projection = UnpackedGemm::new(batch, gated, weights)?;
            if gated == Codec::Float {
                let bounds = Bounds { min: -op.projection_clip, max: op.projection_clip };
                projection.finish_floats(bias, bounds)?;
            }
            Ok::<_, Error>(projection)
        });
        let shape = Shape { steps, block, batch, reverse: op.reverse };
        Ok(Self { shape, gates, input, recurrent, projection: projection.transpose()? })
    }

    pub fn pack(self, machine: &Machine, cache: &WeightCache) -> Result<Box<dyn Step>> {
        let (input, recurrent) =
            (self.input.pack(machine, cache)?, self.recurrent.pack(machine, cache)?);
        let projection = self.projection.map(|it| it.pack(machine, cache)).transpose()?;
        let buffers =
            [&input, &recurrent].into_iter().chain(&projection).map(LstmGemm::scratch_size);
        let parts = [
            input.output_size,
            recurrent.output_size,
            projection.as_ref().map_or(0, |it| it.input_size),
            projection.as_ref().map_or(0, |it| it.output_size),
            buffers.fold(self.gates.scratch_size(), usize::max),
        ];
        Ok(Box::new(Lstm {
            shape: self.shape,
            gates: self.gates,
            input,
            recurrent,
            projection,
            parts,
        }))
    }
}

struct Lstm {
    shape: Shape,
    gates: Box<dyn Gates>,
    input: LstmGemm,
    recurrent: LstmGemm,
    projection: Option<LstmGemm>,
    /// The bytes of both GEMMs' results, of the projection's input and output, and of scratch.
    parts: [usize; 5],
}

impl Lstm {
    /// One time step for the whole batch, given its rows of the sequence's GEMM.
    fn advance(
        &self,
        machine: &Machine,
        from_input: &[u8],
        [hidden, cell]: [&mut [u8]; 2],
        [from_hidden, gated, sums, buffer]: [&mut [u8]; 4],
    ) -> Result<()> {
        self.recurrent.run(machine, hidden, from_hidden, buffer)?;
        let (batch, kernels) = (self.shape.batch, &*machine.kernels);
        let results = if self.projection.is_some() { &mut *gated } else { &mut *hidden };
        let products = samples(from_input, batch).zip(samples(from_hidden, batch));
        let states = samples_mut(cell, batch).zip(samples_mut(results, batch));
        for ((from_input, from_hidden), (cell, gated)) in products.zip(states) {
            self.gates.advance(kernels, [from_input, from_hidden], State { cell, gated }, buffer);
        }
        if let Some(projection) = &self.projection {
            projection.run(machine, gated, sums, buffer)?;
            for (sums, hidden) in samples(sums, batch).zip(samples_mut(hidden, batch)) {
                self.gates.project(sums, hidden);
            }
        }
        Ok(())
    }
}

fn samples(bytes: &[u8], batch: usize) -> impl Iterator<Item = &[u8]> {
    bytes.chunks(bytes.len() / batch)
}

fn samples_mut(bytes: &mut [u8], batch: usize) -> impl Iterator<Item = &mut [u8]> {
    bytes.chunks_mut(bytes.len() / batch)
}

impl Step for Lstm {
    fn scratch_size(&self) -> usize {
        total_scratch(self.parts)
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs: [hidden, cell, _], scratch } = buffers;
        let Shape { steps, block, reverse, .. } = self.shape;
        let [from_input, from_hidden, gated, sums, buffer] = split_scratch(scratch, self.parts);
        hidden.copy_from_slice(inputs(1));
        cell.copy_from_slice(inputs(2));
        let mut ready = 0..0;
        for step in 0..steps {
            let time = if reverse { steps - 1 - step } else { step };
            if !ready.contains(&time) {
                // The last block overlaps the previous block, so that all blocks have one shape.
                let first = (time - time % block).min(steps - block);
                let sequence = &inputs(0)[first * (self.input.input_size / block)..];
                self.input.run(machine, &sequence[..self.input.input_size], from_input, buffer)?;
                ready = first..first + block;
            }
            let from_input =
                &from_input[(time - ready.start) * from_hidden.len()..][..from_hidden.len()];
            self.advance(machine, from_input, [hidden, cell], [from_hidden, gated, sums, buffer])?;
            output[time * hidden.len()..][..hidden.len()].copy_from_slice(hidden);
        }
        Ok(())
    }
}
