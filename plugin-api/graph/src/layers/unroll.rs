//! Unrolls a float LSTM into simpler layers.

use super::BinaryFunction::{Add, Mul, Sub};
use super::widen::in_float32;
use super::{
    Bounds, CellActivation, Clamp, Concat, FullyConnected, LayerNorm, Lstm, LstmInputs, Split,
    UnaryFunction,
};
use crate::{Error, GraphBuilder, Result, Tensor, TensorId};

/// Beyond this, the graph would cost more to plan than the layer to run.
const MOST_STEPS: usize = 256;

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
    let &[steps @ 1..=MOST_STEPS, batch, depth] = b.info(inputs[0]).shape() else {
        return Ok(None);
    };
    in_float32(b, inputs, |b, inputs| {
        let lacking = || Error::Graph("an Lstm lacks some of its inputs".into());
        unroll(layer, b, layer.roles(inputs).ok_or_else(lacking)?, [steps, batch, depth])
    })
}

fn unroll(
    layer: &Lstm,
    b: &mut GraphBuilder,
    inputs: LstmInputs<TensorId>,
    [steps, batch, depth]: [usize; 3],
) -> Result<Vec<TensorId>> {
    let gates = gates(layer, b, &inputs)?;
    // The products with the sequence do not depend on the state, so they are taken all at once.
    let mut operands =
        vec![b.reshape(inputs.sequence, [steps * batch, depth])?, inputs.input_weights];
    operands.extend((!layer.layer_norm).then_some(inputs.bias));
    let products = b.add(FullyConnected::new(), &operands)?;
    let mut results = split(b, products, 0, steps)?;

    let mut state = [inputs.hidden, inputs.cell];
    for index in 0..steps {
        let result = &mut results[if layer.reverse { steps - 1 - index } else { index }];
        let recurrent = b.add(FullyConnected::new(), &[state[0], inputs.recurrent_weights])?;
        let sums = b.add(Add, &[*result, recurrent])?;
        state = step(layer, b, &gates, sums, state[1])?;
        if let Some([weights, bias]) = inputs.projection {
            let projection = FullyConnected::new().activation(within(layer.projection_clip));
            state[0] = b.add(projection, &[state[0], weights, bias])?;
        }
        *result = state[0];
    }
    let width = b.info(state[0]).shape()[1];
    let joined = b.add(Concat::new(), &results)?;
    Ok(vec![b.reshape(joined, [steps, batch, width])?, state[0], state[1]])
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
fn step(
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
    let cell = b.add(super::Binary::new().activation(within(layer.cell_clip)), &terms)?;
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
