//! The gated recurrent unit, in float32.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use tenon_plugin::graph::layers::{self, Bounds};
use tenon_plugin::graph::{Constant, DataType, Graph, Layer, Operand, Tensor};
use tenon_plugin::{Error, Result};

use super::constant;
use super::float::activation;
use super::gemm::{RecurrentGemm, UnpackedGemm};
use super::sequence::{Sequence, TimeStep};
use crate::codec::Codec;
use crate::kernels::{Function, Kernels};
use crate::machine::Machine;
use crate::memory::{elements, elements_mut, split_scratch, total_scratch};
use crate::steps::{Buffers, Step};
use crate::weight_cache::WeightCache;

/// A layer that is checked, and has yet to pack its weights.
pub struct UnpackedGru(Gru<UnpackedGemm>);

struct Gru<G> {
    sequence: Sequence,
    gates: Gates,
    has_lengths: bool,
    input: G,
    /// The product with the hidden state. It lacks the candidate's part if that has its own GEMM.
    recurrent: G,
    /// The candidate's product, if it must wait for the reset gate.
    candidate: Option<G>,
}

#[derive(Clone, Copy)]
struct Gates {
    cells: usize,
    activation: Function,
    clip: f32,
    ungated: bool,
}

impl UnpackedGru {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Gru) -> Result<Self> {
        let operands = Vec::from_iter(layer.inputs.iter().map(|&id| graph.operand(id)));
        let roles =
            op.roles(&operands).ok_or_else(|| Error::unsupported("its inputs do not fit"))?;
        if roles.sequence.info.data_type() != DataType::Float32 {
            return Err(Error::unsupported("its tensors must be float32"));
        }
        let (sequence, cells) =
            (Sequence::new(&roles.sequence.info, op.reverse), roles.hidden.info.shape()[1]);
        let gemm = |rows, weights: &Operand, bias: &Operand| {
            let mut gemm = UnpackedGemm::new(rows, Codec::Float, weights)?;
            gemm.finish_floats(bias, Bounds::NONE).map(|()| gemm)
        };
        let part = |rows: Range<usize>| {
            let weights = rows_of(roles.recurrent_weights, rows.clone())?;
            gemm(sequence.batch, &weights, &rows_of(roles.recurrent_bias, rows)?)
        };
        let (recurrent, candidate) = match op.reset_after || op.ungated {
            true => (gemm(sequence.batch, roles.recurrent_weights, roles.recurrent_bias)?, None),
            false => (part(0..2 * cells)?, Some(part(2 * cells..3 * cells)?)),
        };
        let activation = activation(op.activation)?;
        Ok(Self(Gru {
            sequence,
            gates: Gates { cells, activation, clip: op.clip, ungated: op.ungated },
            has_lengths: op.lengths,
            input: gemm(sequence.block_rows(), roles.input_weights, roles.input_bias)?,
            recurrent,
            candidate,
        }))
    }

    /// A run reads only the sequence, the state and the lengths.
    pub fn input_count(&self) -> usize {
        2 + usize::from(self.0.has_lengths)
    }

    pub fn pack(self, machine: &Machine, cache: &WeightCache) -> Result<Box<dyn Step>> {
        let Gru { sequence, gates, has_lengths, input, recurrent, candidate } = self.0;
        let (input, recurrent) = (input.pack(machine, cache)?, recurrent.pack(machine, cache)?);
        let candidate = candidate.map(|it| it.pack(machine, cache)).transpose()?;
        Ok(Box::new(Gru { sequence, gates, has_lengths, input, recurrent, candidate }))
    }
}

/// Some rows of a constant, with an id that follows from its id, so that later plans hit the cache.
fn rows_of(operand: &Operand, rows: Range<usize>) -> Result<Operand> {
    let (whole, mut part) = (constant(operand)?.clone(), operand.clone());
    let mut shape = operand.info.shape().to_vec();
    let row_size = whole.size() / std::mem::replace(&mut shape[0], rows.len());
    part.info = operand.info.with_shape(shape);
    let (info, bytes) = (part.info.clone(), rows.start * row_size..rows.end * row_size);
    let mut identity = DefaultHasher::new();
    (whole.id(), &bytes).hash(&mut identity);
    part.constant = Some(Constant::deferred(Some(identity.finish()), info.clone(), move || {
        let mut copy = Tensor::zeros(info.clone())?;
        copy.bytes_mut().copy_from_slice(&whole.load()?.bytes()?[bytes.clone()]);
        Ok(Arc::new(copy))
    }));
    Ok(part)
}

impl Gates {
    /// Adds `from_input` to `sums`, and applies the clip and `function`.
    fn open(self, kernels: &dyn Kernels, function: Function, from_input: &[f32], sums: &mut [f32]) {
        sums.iter_mut().zip(from_input).for_each(|(sum, term)| *sum += term);
        if self.clip.is_finite() {
            kernels.unary(Function::Clamp(Bounds { min: -self.clip, max: self.clip }), None, sums);
        }
        kernels.unary(function, None, sums);
    }

    /// Turns one sample's first `2 * cells` recurrent sums into its update and reset gates, and
    /// writes what the reset gate lets through: of the other sums if there are any, or of `hidden`.
    fn reset(
        self,
        kernels: &dyn Kernels,
        [from_input, hidden]: [&[f32]; 2],
        sums: &mut [f32],
        kept: &mut [f32],
    ) {
        let (gates, recalled) = sums.split_at_mut(2 * self.cells);
        self.open(kernels, Function::Sigmoid, from_input, gates);
        let source = if recalled.is_empty() { hidden } else { recalled };
        for ((kept, reset), value) in kept.iter_mut().zip(&gates[self.cells..]).zip(source) {
            *kept = reset * value;
        }
    }

    /// Turns the candidate's recurrent term in `result` into one sample's next state.
    fn update(
        self,
        kernels: &dyn Kernels,
        [from_input, hidden, update]: [&[f32]; 3],
        result: &mut [f32],
    ) {
        self.open(kernels, self.activation, &from_input[2 * self.cells..], result);
        for ((candidate, hidden), update) in result.iter_mut().zip(hidden).zip(update) {
            *candidate += update * (hidden - *candidate);
        }
    }
}

impl Gru<RecurrentGemm> {
    /// The bytes of the sequence's products, the recurrent sums, the candidate's input, and scratch.
    fn parts(&self) -> [usize; 4] {
        let gemms = [&self.input, &self.recurrent].into_iter().chain(&self.candidate);
        [
            self.input.output_size,
            self.recurrent.output_size,
            self.candidate.as_ref().map_or(0, |it| it.input_size),
            gemms.map(RecurrentGemm::scratch_size).fold(0, usize::max),
        ]
    }

    /// Writes the next state of every sample to `results`.
    fn advance(
        &self,
        machine: &Machine,
        &TimeStep { time, from_input, .. }: &TimeStep,
        hidden: &[u8],
        [results, sums, kept, buffer]: [&mut [u8]; 4],
    ) -> Result<()> {
        let (Self { sequence, gates, .. }, kernels) = (self, &*machine.kernels);
        if gates.ungated {
            self.recurrent.run(machine, time, hidden, results, buffer)?;
            gates.open(kernels, gates.activation, elements(from_input), elements_mut(results));
            return Ok(());
        }
        self.recurrent.run(machine, time, hidden, sums, buffer)?;
        let given = || sequence.samples(from_input).zip(sequence.samples(hidden));
        let let_through = if self.candidate.is_some() { &mut *kept } else { &mut *results };
        let written = sequence.samples_mut(sums).zip(sequence.samples_mut(let_through));
        for ((from_input, hidden), (sums, kept)) in given().zip(written) {
            let given = [from_input, hidden].map(elements);
            gates.reset(kernels, given, elements_mut(sums), elements_mut(kept));
        }
        if let Some(candidate) = &self.candidate {
            candidate.run(machine, time, kept, results, buffer)?;
        }
        let written = sequence.samples(sums).zip(sequence.samples_mut(results));
        for ((from_input, hidden), (update, result)) in given().zip(written) {
            gates.update(kernels, [from_input, hidden, update].map(elements), elements_mut(result));
        }
        Ok(())
    }
}

impl Step for Gru<RecurrentGemm> {
    fn scratch_size(&self) -> usize {
        total_scratch(self.parts())
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs: [hidden, ..], scratch } = buffers;
        let [products, sums, kept, buffer] = split_scratch(scratch, self.parts());
        hidden.copy_from_slice(inputs(1));
        let driver = (&self.input, inputs(0), self.has_lengths.then(|| inputs(2)));
        self.sequence.walk(
            machine,
            driver,
            [output, products, buffer],
            &mut |step, results, buffer| {
                self.advance(machine, &step, hidden, [results, sums, kept, buffer])?;
                self.sequence.commit(&step, results, hidden);
                Ok(())
            },
        )
    }
}
