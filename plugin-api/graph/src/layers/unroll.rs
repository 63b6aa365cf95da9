//! Unrolls float recurrent layers into simpler layers.

use super::BinaryFunction::{Add, Mul, Sub};
use super::widen::in_float32;
use super::{
    Binary, Bounds, CellActivation, Clamp, Compare, Comparison, Concat, FullyConnected, Gru,
    GruInputs, LayerNorm, Lstm, LstmInputs, Select, Split, UnaryFunction,
};
use crate::{Error, GraphBuilder, Result, Tensor, TensorId};

/// Beyond this, the graph would cost more to plan than the layer to run.
const MOST_STEPS: usize = 256;
/// Unrolling is the only way in which a level-1 plugin can run a layer of level 2, so it goes further.
const MOST_LEVEL_2_STEPS: usize = 1 << 14;

/// What is added to one gate's products. The peephole is `[1, C]`, the normalisation a scale and
/// a bias `[C]`.
#[derive(Clone, Copy, Default)]
struct Gate {
    peephole: Option<TensorId>,
    norm: Option<[TensorId; 2]>,
}

pub(super) fn lstm(
    layer: &Lstm,
    b: &mut GraphBuilder,
    inputs: &[TensorId],
) -> Result<Option<Vec<TensorId>>> {
    let is_level_2 = layer.lengths || layer.gate_clip.is_finite();
    let most = if is_level_2 { MOST_LEVEL_2_STEPS } else { MOST_STEPS };
    if !(1..=most).contains(&b.info(inputs[0]).shape()[0]) {
        return Ok(None);
    }
    in_float32(b, inputs, |b, inputs| {
        let lacking = || Error::Graph("an Lstm lacks some of its inputs".into());
        unroll_lstm(layer, b, layer.roles(inputs).ok_or_else(lacking)?)
    })
}

fn unroll_lstm(
    layer: &Lstm,
    b: &mut GraphBuilder,
    inputs: LstmInputs<TensorId>,
) -> Result<Vec<TensorId>> {
    let gates = gates(layer, b, &inputs)?;
    let sequence = Sequence {
        values: inputs.sequence,
        weights: inputs.input_weights,
        bias: (!layer.layer_norm).then_some(inputs.bias),
        lengths: inputs.lengths,
        reverse: layer.reverse,
    };
    sequence.unroll(b, vec![inputs.hidden, inputs.cell], &|b, driven, state| {
        let recurrent = b.add(FullyConnected::new(), &[state[0], inputs.recurrent_weights])?;
        let sums = b.add(Add, &[driven, recurrent])?;
        let [mut hidden, cell] = lstm_step(layer, b, &gates, sums, state[1])?;
        if let Some([weights, bias]) = inputs.projection {
            let projection = FullyConnected::new().activation(within(layer.projection_clip));
            hidden = b.add(projection, &[hidden, weights, bias])?;
        }
        Ok(vec![hidden, cell])
    })
}

pub(super) fn gru(
    layer: &Gru,
    b: &mut GraphBuilder,
    inputs: &[TensorId],
) -> Result<Option<Vec<TensorId>>> {
    if !(1..=MOST_LEVEL_2_STEPS).contains(&b.info(inputs[0]).shape()[0]) {
        return Ok(None);
    }
    in_float32(b, inputs, |b, inputs| {
        let lacking = || Error::Graph("a Gru lacks some of its inputs".into());
        unroll_gru(layer, b, layer.roles(inputs).ok_or_else(lacking)?)
    })
}

fn unroll_gru(
    layer: &Gru,
    b: &mut GraphBuilder,
    inputs: GruInputs<TensorId>,
) -> Result<Vec<TensorId>> {
    let sequence = Sequence {
        values: inputs.sequence,
        weights: inputs.input_weights,
        bias: Some(inputs.input_bias),
        lengths: inputs.lengths,
        reverse: layer.reverse,
    };
    let recall = |b: &mut GraphBuilder, hidden| {
        b.add(FullyConnected::new(), &[hidden, inputs.recurrent_weights, inputs.recurrent_bias])
    };
    let open = |b: &mut GraphBuilder, activation, terms: [TensorId; 2]| {
        let sum = b.add(Binary::new().activation(within(layer.clip)), &terms)?;
        activate(b, activation, sum)
    };
    sequence.unroll(b, vec![inputs.hidden], &|b, driven, state| {
        let (hidden, recalled) = (state[0], recall(b, state[0])?);
        if layer.ungated {
            return Ok(vec![open(b, layer.activation, [driven, recalled])?]);
        }
        let (driven, recalled) = (split(b, driven, 1, 3)?, split(b, recalled, 1, 3)?);
        let update = open(b, CellActivation::Sigmoid, [driven[0], recalled[0]])?;
        let reset = open(b, CellActivation::Sigmoid, [driven[1], recalled[1]])?;
        let memory = if layer.reset_after {
            b.add(Mul, &[reset, recalled[2]])?
        } else {
            let kept = b.add(Mul, &[reset, hidden])?;
            let recalled = recall(b, kept)?;
            split(b, recalled, 1, 3)?[2]
        };
        let candidate = open(b, layer.activation, [driven[2], memory])?;
        let difference = b.add(Sub, &[hidden, candidate])?;
        let kept = b.add(Mul, &[update, difference])?;
        Ok(vec![b.add(Add, &[candidate, kept])?])
    })
}

/// Gives the next state from one step's product with the input, and the state before that step.
type Advance<'a> = dyn Fn(&mut GraphBuilder, TensorId, &[TensorId]) -> Result<Vec<TensorId>> + 'a;

/// What drives a recurrent layer.
struct Sequence {
    values: TensorId,
    weights: TensorId,
    bias: Option<TensorId>,
    lengths: Option<TensorId>,
    reverse: bool,
}

impl Sequence {
    /// Every step's hidden state, and then the last state. The hidden state is the state's first.
    fn unroll(
        &self,
        b: &mut GraphBuilder,
        mut state: Vec<TensorId>,
        advance: &Advance,
    ) -> Result<Vec<TensorId>> {
        let [steps, batch, depth] = std::array::from_fn(|axis| b.info(self.values).shape()[axis]);
        // The products with the sequence do not depend on the state, so they are taken all at once.
        let mut operands = vec![b.reshape(self.values, [steps * batch, depth])?, self.weights];
        operands.extend(self.bias);
        let products = b.add(FullyConnected::new(), &operands)?;
        let mut results = split(b, products, 0, steps)?;
        let lengths = self.lengths.map(|lengths| b.reshape(lengths, [batch, 1])).transpose()?;

        for step in 0..steps {
            let time = if self.reverse { steps - 1 - step } else { step };
            let mut next = advance(b, results[time], &state)?;
            results[time] = next[0];
            if let Some(lengths) = lengths {
                let now = b.constant(Tensor::from_slice([1, 1], &[time as i32])?)?;
                let is_live =
                    b.add(Compare::new().comparison(Comparison::Greater), &[lengths, now])?;
                let zero = b.constant(Tensor::from_slice([1, 1], &[0f32])?)?;
                results[time] = b.add(Select::new(), &[is_live, next[0], zero])?;
                for (new, &old) in next.iter_mut().zip(&state) {
                    *new = b.add(Select::new(), &[is_live, *new, old])?;
                }
            }
            state = next;
        }
        let width = b.info(state[0]).shape()[1];
        let joined = b.add(Concat::new(), &results)?;
        Ok([vec![b.reshape(joined, [steps, batch, width])?], state].concat())
    }
}

fn gates(layer: &Lstm, b: &mut GraphBuilder, inputs: &LstmInputs<TensorId>) -> Result<Vec<Gate>> {
    let count = layer.gate_count();
    let mut gates = vec![Gate::default(); count];
    if let Some(weights) = inputs.peephole {
        let cells = b.info(inputs.cell).shape()[1];
        let rows = b.reshape(weights, [count - 1, cells])?;
        let all_but_the_cell_gate = (0..count).filter(|&gate| gate != count - 2);
        for (gate, row) in all_but_the_cell_gate.zip(split(b, rows, 0, count - 1)?) {
            gates[gate].peephole = Some(row);
        }
    }
    if let Some(scales) = inputs.norm_scales {
        let parts = split(b, scales, 0, count)?.into_iter().zip(split(b, inputs.bias, 0, count)?);
        gates.iter_mut().zip(parts).for_each(|(gate, part)| gate.norm = Some(part.into()));
    }
    Ok(gates)
}

/// The gated cell and the new cell.
fn lstm_step(
    layer: &Lstm,
    b: &mut GraphBuilder,
    gates: &[Gate],
    sums: TensorId,
    cell: TensorId,
) -> Result<[TensorId; 2]> {
    let sums = split(b, sums, 1, gates.len())?;
    let open = |b: &mut GraphBuilder, gate: usize, cell: TensorId, activation| {
        let mut sum = sums[gate];
        if let Some(weights) = gates[gate].peephole {
            let seen = b.add(Mul, &[cell, weights])?;
            sum = b.add(Add, &[sum, seen])?;
        }
        if let Some([scale, bias]) = gates[gate].norm {
            sum = b.add(LayerNorm::new().epsilon(1e-8), &[sum, scale, bias])?;
        }
        if layer.gate_clip.is_finite() {
            sum = b.add(Clamp::new().bounds(within(layer.gate_clip)), &[sum])?;
        }
        activate(b, activation, sum)
    };
    let last = gates.len() - 1;
    let forget = open(b, last - 2, cell, CellActivation::Sigmoid)?;
    let admit = if layer.coupled_gates {
        let one = b.constant(Tensor::from_slice([1, 1], &[1.0f32])?)?;
        b.add(Sub, &[one, forget])?
    } else {
        open(b, 0, cell, CellActivation::Sigmoid)?
    };
    let candidate = open(b, last - 1, cell, layer.activation)?;
    let terms = [b.add(Mul, &[forget, cell])?, b.add(Mul, &[admit, candidate])?];
    let cell = b.add(Binary::new().activation(within(layer.cell_clip)), &terms)?;
    let factors =
        [open(b, last, cell, CellActivation::Sigmoid)?, activate(b, layer.activation, cell)?];
    Ok([b.add(Mul, &factors)?, cell])
}

fn activate(b: &mut GraphBuilder, activation: CellActivation, x: TensorId) -> Result<TensorId> {
    match activation {
        CellActivation::Tanh => b.add(UnaryFunction::Tanh, &[x]),
        CellActivation::Sigmoid => b.add(UnaryFunction::Sigmoid, &[x]),
        CellActivation::Relu => b.add(Clamp::new().bounds(Bounds::RELU), &[x]),
        CellActivation::Relu6 => b.add(Clamp::new().bounds(Bounds::RELU6), &[x]),
        CellActivation::Identity => Ok(x),
    }
}

fn split(b: &mut GraphBuilder, x: TensorId, axis: usize, parts: usize) -> Result<Vec<TensorId>> {
    let size = b.info(x).shape()[axis] / parts;
    b.add_many(Split::new().axis(axis).sizes(vec![size; parts]), &[x])
}

fn within(magnitude: f32) -> Bounds {
    Bounds { min: -magnitude, max: magnitude }
}
