//! Long short-term memory and its relative, the GRU: GEMMs by packed weights, and the gates between.
//!
//! Only the GEMM of the hidden state, and the projection, go step by step.

mod float;
mod gemm;
mod gemv;
mod gru;
mod integer;
mod sequence;

use tenon_plugin::graph::layers::{self, Bounds, LstmInputs};
use tenon_plugin::graph::{Constant, Graph, Layer, Operand};
use tenon_plugin::{Error, Result};

use self::float::FloatGates;
use self::gemm::{RecurrentGemm, UnpackedGemm};
pub use self::gru::UnpackedGru;
use self::integer::IntegerGates;
use self::sequence::{Sequence, TimeStep};
use super::{Buffers, Step};
use crate::codec::Codec;
use crate::kernels::Kernels;
use crate::machine::Machine;
use crate::memory::{split_scratch, total_scratch};
use crate::weight_cache::WeightCache;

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
pub struct UnpackedLstm {
    sequence: Sequence,
    has_lengths: bool,
    gates: Box<dyn Gates>,
    input: UnpackedGemm,
    recurrent: UnpackedGemm,
    projection: Option<UnpackedGemm>,
}

impl UnpackedLstm {
    /// A run reads only the sequence, the two states and the lengths.
    pub fn input_count(&self) -> usize {
        3 + usize::from(self.has_lengths)
    }

    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Lstm) -> Result<Self> {
        let operands = Vec::from_iter(layer.inputs.iter().map(|&id| graph.operand(id)));
        let roles: LstmInputs<&Operand> =
            op.roles(&operands).ok_or_else(|| Error::unsupported("its inputs do not fit"))?;
        let steps = Sequence::new(&roles.sequence.info, op.reverse);
        let batch = steps.batch;
        let (sequence, hidden) = (Codec::of(&roles.sequence.info)?, Codec::of(&roles.hidden.info)?);
        let mut input = UnpackedGemm::new(steps.block_rows(), sequence, roles.input_weights)?;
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
        Ok(Self {
            sequence: steps,
            has_lengths: op.lengths,
            gates,
            input,
            recurrent,
            projection: projection.transpose()?,
        })
    }

    pub fn pack(self, machine: &Machine, cache: &WeightCache) -> Result<Box<dyn Step>> {
        let (input, recurrent) =
            (self.input.pack(machine, cache)?, self.recurrent.pack(machine, cache)?);
        let projection = self.projection.map(|it| it.pack(machine, cache)).transpose()?;
        let buffers =
            [&input, &recurrent].into_iter().chain(&projection).map(RecurrentGemm::scratch_size);
        let parts = [
            input.output_size,
            recurrent.output_size,
            projection.as_ref().map_or(0, |it| it.input_size),
            projection.as_ref().map_or(0, |it| it.output_size),
            buffers.fold(self.gates.scratch_size(), usize::max),
        ];
        Ok(Box::new(Lstm {
            sequence: self.sequence,
            has_lengths: self.has_lengths,
            gates: self.gates,
            input,
            recurrent,
            projection,
            parts,
        }))
    }
}

struct Lstm {
    sequence: Sequence,
    has_lengths: bool,
    gates: Box<dyn Gates>,
    input: RecurrentGemm,
    recurrent: RecurrentGemm,
    projection: Option<RecurrentGemm>,
    /// The bytes of both GEMMs' results, of the projection's input and output, and of scratch.
    parts: [usize; 5],
}

impl Lstm {
    /// Writes the next hidden state of every live sample to `results`, and updates its cell.
    fn advance(
        &self,
        machine: &Machine,
        step: &TimeStep,
        (hidden, cell, results): (&[u8], &mut [u8], &mut [u8]),
        [from_hidden, gated, sums, buffer]: [&mut [u8]; 4],
    ) -> Result<()> {
        self.recurrent.run(machine, step.time, hidden, from_hidden, buffer)?;
        let (sequence, kernels) = (&self.sequence, &*machine.kernels);
        let targets = if self.projection.is_some() { &mut *gated } else { &mut *results };
        let products = sequence.samples(step.from_input).zip(sequence.samples(from_hidden));
        let states = sequence.samples_mut(cell).zip(sequence.samples_mut(targets));
        for (sample, (products, (cell, gated))) in products.zip(states).enumerate() {
            if step.is_live(sample) {
                self.gates.advance(kernels, products.into(), State { cell, gated }, buffer);
            } else {
                gated.fill(0);
            }
        }
        if let Some(projection) = &self.projection {
            projection.run(machine, step.time, gated, sums, buffer)?;
            for (sums, result) in sequence.samples(sums).zip(sequence.samples_mut(results)) {
                self.gates.project(sums, result);
            }
        }
        Ok(())
    }
}

impl Step for Lstm {
    fn scratch_size(&self) -> usize {
        total_scratch(self.parts)
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs: [hidden, cell, _], scratch } = buffers;
        let [from_input, from_hidden, gated, sums, buffer] = split_scratch(scratch, self.parts);
        hidden.copy_from_slice(inputs(1));
        cell.copy_from_slice(inputs(2));
        let driver = (&self.input, inputs(0), self.has_lengths.then(|| inputs(3)));
        self.sequence.walk(
            machine,
            driver,
            [output, from_input, buffer],
            &mut |step, results, buffer| {
                let scratch = [&mut *from_hidden, gated, sums, buffer];
                self.advance(machine, &step, (hidden, cell, results), scratch)?;
                self.sequence.commit(&step, results, hidden);
                Ok(())
            },
        )
    }
}
