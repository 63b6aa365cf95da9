//! The gated recurrent unit.

use tenon_plugin::graph::layers::{Gru, GruInputs};

use super::lstm::{activation, clip, is_live};
use super::unary::sigmoid;
use crate::format::Unit;
use crate::kernel::{Kernel, Signature};
use crate::number::dot;
use crate::walk::{row, row_mut};
use crate::widen::Widen;

const UPDATE: usize = 0;
const RESET: usize = 1;
const CANDIDATE: usize = 2;

pub(super) fn gru(op: &Gru, layer: Signature) -> Option<Kernel> {
    let [steps, batch, depth] = [0, 1, 2].map(|axis| layer.inputs[0].shape()[axis]);
    let (op, cells) = (op.clone(), layer.inputs[1].shape()[1]);
    let activation = activation(op.activation)?;
    Some(Widen::new(layer, Unit::Real).spare(cells).kernel::<f64>(move |values| {
        let (Some(inputs), [results, hidden]) = (op.roles(&values.inputs), &mut values.outputs[..])
        else {
            unreachable!("the layer has passed its rule");
        };
        hidden.copy_from_slice(inputs.hidden);
        for step in 0..steps {
            let time = if op.reverse { steps - 1 - step } else { step };
            for sample in (0..batch).filter(|&sample| is_live(inputs.lengths, sample, time)) {
                let (x, hidden) = (
                    row(inputs.sequence, time * batch + sample, depth),
                    row_mut(hidden, sample, cells),
                );
                let next = row_mut(results, time * batch + sample, cells);
                advance(&op, activation, &inputs, [x, hidden], [next, values.spare]);
                hidden.copy_from_slice(next);
            }
        }
    }))
}

/// Writes one sample's next state. `kept` is room for the hidden state times the reset gate.
fn advance(
    op: &Gru,
    activation: fn(f64) -> f64,
    weights: &GruInputs<&[f64]>,
    [x, hidden]: [&[f64]; 2],
    [next, kept]: [&mut [f64]; 2],
) {
    let cells = hidden.len();
    let driven = |part: usize, c: usize| {
        let unit = part * cells + c;
        dot(row(weights.input_weights, unit, x.len()), x) + weights.input_bias[unit]
    };
    let recalled = |part: usize, c: usize, state: &[f64]| {
        let unit = part * cells + c;
        dot(row(weights.recurrent_weights, unit, cells), state) + weights.recurrent_bias[unit]
    };
    let sum = |part, c, state| clip(driven(part, c) + recalled(part, c, state), op.clip);
    if op.ungated {
        return (0..cells).for_each(|c| next[c] = activation(sum(0, c, hidden)));
    }
    let gate = |part, c| sigmoid(sum(part, c, hidden));
    if !op.reset_after {
        (0..cells).for_each(|c| kept[c] = gate(RESET, c) * hidden[c]);
    }
    for (c, next) in next.iter_mut().enumerate() {
        let memory = match op.reset_after {
            true => gate(RESET, c) * recalled(CANDIDATE, c, hidden),
            false => recalled(CANDIDATE, c, kept),
        };
        let candidate = activation(clip(driven(CANDIDATE, c) + memory, op.clip));
        *next = candidate + gate(UPDATE, c) * (hidden[c] - candidate);
    }
}
