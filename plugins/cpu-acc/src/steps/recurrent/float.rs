//! The gates of a float LSTM.

use tenon_plugin::graph::Operand;
use tenon_plugin::graph::layers::{Bounds, CellActivation, Lstm, LstmInputs};
use tenon_plugin::{Error, Result};

use super::{Gates, State, constant};
use crate::kernels::{Function, Kernels, LayerNorm};
use crate::memory::{elements, elements_mut};
use crate::steps::no_kernel;

pub fn activation(choice: CellActivation) -> Result<Function> {
    Ok(match choice {
        CellActivation::Tanh => Function::Tanh,
        CellActivation::Sigmoid => Function::Sigmoid,
        CellActivation::Relu => Function::Clamp(Bounds::RELU),
        CellActivation::Relu6 => Function::Clamp(Bounds::RELU6),
        CellActivation::Identity => Function::Clamp(Bounds::NONE),
        other => return Err(no_kernel(other)),
    })
}

pub struct FloatGates {
    cells: usize,
    /// How many gates have weights.
    count: usize,
    activation: Function,
    clip: f32,
    gate_clip: f32,
    peephole: Option<Vec<f32>>,
    /// Scales and biases.
    norm: Option<[Vec<f32>; 2]>,
}

impl FloatGates {
    pub fn new(op: &Lstm, roles: &LstmInputs<&Operand>) -> Result<Self> {
        let floats = |operand| Ok::<_, Error>(elements(constant(operand)?.bytes()?).to_vec());
        let norm = |scales| Ok::<_, Error>([floats(scales)?, floats(roles.bias)?]);
        Ok(Self {
            cells: roles.cell.info.shape()[1],
            count: op.gate_count(),
            activation: activation(op.activation)?,
            clip: op.cell_clip,
            gate_clip: op.gate_clip,
            peephole: roles.peephole.map(floats).transpose()?,
            norm: roles.norm_scales.map(norm).transpose()?,
        })
    }

    /// Computes one gate. `gate` is its index among the gates that have weights.
    fn compute_gate(
        &self,
        kernels: &dyn Kernels,
        (gate, products): (usize, [&[u8]; 2]),
        cell: &[f32],
        [values, spare]: [&mut [f32]; 2],
    ) {
        let (own, is_candidate) =
            (gate * self.cells..(gate + 1) * self.cells, gate + 2 == self.count);
        let [from_input, from_hidden] =
            products.map(|products| &elements::<f32>(products)[own.clone()]);
        for ((sum, from_input), from_hidden) in spare.iter_mut().zip(from_input).zip(from_hidden) {
            *sum = from_input + from_hidden;
        }
        if let Some(weights) = self.peephole.as_ref().filter(|_| !is_candidate) {
            let weights = &weights[gate.min(self.count - 2) * self.cells..];
            for ((sum, weight), cell) in spare.iter_mut().zip(weights).zip(cell) {
                *sum += weight * cell;
            }
        }
        let function = if is_candidate { self.activation } else { Function::Sigmoid };
        let Some([scale, bias]) = &self.norm else {
            self.clip_gate(spare);
            return kernels.unary(function, Some(spare), values);
        };
        let (scale, bias) = (&scale[own.clone()], Some(&bias[own]));
        kernels.layer_norm(&LayerNorm { scale, bias, epsilon: 1e-8, rms: false }, spare, values);
        self.clip_gate(values);
        kernels.unary(function, None, values);
    }

    fn clip_gate(&self, sums: &mut [f32]) {
        if self.gate_clip.is_finite() {
            sums.iter_mut().for_each(|sum| *sum = sum.clamp(-self.gate_clip, self.gate_clip));
        }
    }
}

impl Gates for FloatGates {
    fn scratch_size(&self) -> usize {
        4 * 4 * self.cells
    }

    fn advance(
        &self,
        kernels: &dyn Kernels,
        products: [&[u8]; 2],
        state: State,
        buffer: &mut [u8],
    ) {
        let mut rows =
            elements_mut::<f32>(&mut buffer[..self.scratch_size()]).chunks_mut(self.cells);
        let [input_gate, forget, candidate, spare] =
            [(); 4].map(|()| rows.next().unwrap_or_default());
        let (cell, gated) = (elements_mut::<f32>(state.cell), elements_mut::<f32>(state.gated));
        let last = self.count - 1;
        self.compute_gate(kernels, (last - 2, products), cell, [forget, spare]);
        self.compute_gate(kernels, (last - 1, products), cell, [candidate, spare]);
        if self.count == 4 {
            self.compute_gate(kernels, (0, products), cell, [input_gate, spare]);
        } else {
            input_gate
                .iter_mut()
                .zip(&*forget)
                .for_each(|(input_gate, forget)| *input_gate = 1.0 - forget);
        }
        for (((cell, forget), input_gate), candidate) in
            cell.iter_mut().zip(&*forget).zip(&*input_gate).zip(&*candidate)
        {
            *cell = (forget * *cell + input_gate * candidate).clamp(-self.clip, self.clip);
        }
        self.compute_gate(kernels, (last, products), cell, [gated, spare]);
        kernels.unary(self.activation, Some(cell), spare);
        gated.iter_mut().zip(&*spare).for_each(|(gate, cell)| *gate *= cell);
    }

    fn project(&self, sums: &[u8], hidden: &mut [u8]) {
        hidden.copy_from_slice(sums);
    }
}
