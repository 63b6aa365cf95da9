//! Recurrent operations. Their states are ordinary inputs and outputs, where TFLite has variables.

use tenon_graph::layers::{Lstm, Split};
use tenon_graph::{DataType, Quantization, TensorId, TensorInfo};

use super::Lowering::Many;
use super::call::{Setting, int, options};
use super::{Call, Operation};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::Stride;
use crate::tflite::dialect::{Builtin, relabel};
use crate::tflite::fragment::{Declared, Value};

pub(super) const OPERATIONS: &[Operation] = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", Many(bidirectional_lstm)),
    ("BIDIRECTIONAL_SEQUENCE_RNN", Many(bidirectional_rnn)),
    ("LSTM", Many(lstm)),
    ("QUANTIZED_16BIT_LSTM", Many(uint8_lstm)),
    ("QUANTIZED_LSTM", Many(int8_lstm)),
    ("RNN", Many(rnn)),
    ("SVDF", Many(svdf)),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", Many(sequence_lstm)),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", Many(sequence_rnn)),
];

fn inputs(c: &Call, positions: impl Iterator<Item = usize>) -> Vec<Option<TensorId>> {
    positions.map(|position| c.optional(position)).collect()
}

/// The cell's clip at `position`, and the projection's after it.
fn clips(c: &mut Call, position: usize) -> Result<Vec<Setting>> {
    let mut clip = |position| -> Result<Value> {
        Ok(Value::Float(if c.optional(position).is_some() { c.real(position)? } else { 0.0 }))
    };
    Ok(vec![("cell_clip", clip(position)?), ("projection_clip", clip(position + 1)?)])
}

/// The activation at `position`, and the clips after it.
fn lstm_settings(c: &mut Call, position: usize) -> Result<Vec<Setting>> {
    let mut settings = clips(c, position + 1)?;
    settings.push(match c.int(position)? {
        6 => int("sigmoid", true),
        code => int("activation", code),
    });
    Ok(settings)
}

/// The first output is the original kernel's scratch space, and holds zeros.
fn lstm(c: &mut Call) -> Result<Vec<TensorId>> {
    c.dimensions::<2>(c.input(0)?)?;
    let settings = lstm_settings(c, 20)?;
    let results = c.tflite_many("LSTM", &settings, &inputs(c, (0..20).chain(23..27)))?;
    let (hidden, cell) = (results[1], results[2]);
    let ([batch, cells], gates) = (c.dimensions(cell)?, 3 + c.optional(1).iter().len());
    let scratch = c.info(cell).with_shape([batch, gates * cells]);
    Ok(vec![c.filled(&scratch, 0.0)?, hidden, cell, hidden])
}

fn sequence_lstm(c: &mut Call) -> Result<Vec<TensorId>> {
    let mut settings = lstm_settings(c, 20)?;
    settings.push(int("time_major", c.flag(23)?));
    c.tflite_many("UNIDIRECTIONAL_SEQUENCE_LSTM", &settings, &inputs(c, (0..20).chain(24..28)))
}

/// TFLite has the scales of the gates and of the hidden state in five tensors without data.
fn int8_lstm(c: &mut Call) -> Result<Vec<TensorId>> {
    let scaled = |scale, zero_point| {
        let info = TensorInfo::new(DataType::Int8, []);
        Declared::new("", &info.with_quantization(Quantization::per_tensor(scale, zero_point)))
    };
    let gates = (26..30).map(|position| Ok(scaled(c.real(position)?, 0)));
    let mut intermediates = gates.collect::<Result<Vec<_>>>()?;
    intermediates.push(scaled(c.real(31)?, c.int(30)? as i32));
    let mut inputs = inputs(c, 0..24);
    inputs[19] = Some(exact_cell(c, 19)?);
    let (inputs, outputs) = (&inputs, &c.outputs.clone());
    let (options, intermediates) = (options(&clips(c, 24)?), &intermediates);
    let results = Builtin { name: "LSTM", options, inputs, outputs, intermediates }.lower(c)?;
    Ok(vec![results[1], declared_cell(c, results[2], 1)?, results[1]])
}

/// Its gates are in the layer's order.
///
/// Android joins the recurrent weights and then the input weights, and multiplies that matrix by the
/// input and then the state. Its documentation does not say so, but its tests and TFLite rely on it.
fn uint8_lstm(c: &mut Call) -> Result<Vec<TensorId>> {
    let inputs = c.all()?;
    let ([_, depth], [_, cells]) = (c.dimensions(inputs[0])?, c.dimensions(inputs[14])?);
    let halves = [c.concat(&inputs[5..9], 0)?, c.concat(&inputs[1..5], 0)?];
    let joined = c.concat(&halves, 1)?;
    let weights = c.add_many(Split::new().axis(1).sizes(vec![depth, cells]), &[joined])?;
    let (sequence, bias) = (c.raise_rank(inputs[0], 3)?, c.concat(&inputs[9..13], 0)?);
    let operands = [sequence, inputs[14], exact_cell(c, 13)?, weights[0], weights[1], bias];
    let results = c.add_many(Lstm::new(), &operands)?;
    Ok(vec![declared_cell(c, results[2], 0)?, results[1]])
}

/// The cell state at `position`. Android takes a scale that is near a power of two for that power.
fn exact_cell(c: &mut Call, position: usize) -> Result<TensorId> {
    let cell = c.input(position)?;
    let power = c.info(cell).uniform_quantization().map_or(0.0, |(scale, _)| scale.log2());
    ensure!((power - power.round()).abs() < 1e-3, "its cell state's scale is no power of two");
    let exact =
        c.info(cell).clone().with_quantization(Quantization::per_tensor(power.round().exp2(), 0));
    relabel(c, cell, &exact)
}

fn declared_cell(c: &mut Call, cell: TensorId, output: usize) -> Result<TensorId> {
    let declared = c.outputs[output].info()?;
    let ratio = |(ours, _): (f32, _)| Some(declared.uniform_quantization()?.0 / ours);
    let is_same = c
        .info(cell)
        .uniform_quantization()
        .and_then(ratio)
        .is_some_and(|it| (it - 1.0).abs() < 1e-3);
    if is_same { relabel(c, cell, &declared) } else { Ok(cell) }
}

fn rnn(c: &mut Call) -> Result<Vec<TensorId>> {
    c.compute_in_float32()?;
    let activation = int("activation", c.int(5)?);
    c.tflite_many("RNN", &[activation], &inputs(c, 0..5))
}

fn sequence_rnn(c: &mut Call) -> Result<Vec<TensorId>> {
    let settings = [int("activation", c.int(5)?), int("time_major", c.flag(6)?)];
    c.tflite_many("UNIDIRECTIONAL_SEQUENCE_RNN", &settings, &inputs(c, 0..5))
}

/// One direction of a bidirectional operation.
struct Direction {
    /// Those of the operator for one direction, whose input weights follow its sequence.
    inputs: Vec<Option<TensorId>>,
    /// One for each of the input weights.
    auxiliary_weights: Vec<Option<TensorId>>,
}

fn bidirectional_lstm(c: &mut Call) -> Result<Vec<TensorId>> {
    let direction = |weights, states, auxiliary_weights, norms| Direction {
        inputs: inputs(c, [0..1, weights, states, norms].into_iter().flatten()),
        auxiliary_weights: inputs(c, auxiliary_weights),
    };
    let directions =
        [direction(1..18, 35..37, 40..44, 53..57), direction(18..35, 37..39, 44..48, 57..61)];
    let (settings, merges, is_time_major) = (lstm_settings(c, 48)?, c.flag(51)?, c.flag(52)?);
    let operator = ("UNIDIRECTIONAL_SEQUENCE_LSTM", settings);
    both_ways(c, operator, directions, c.optional(39), is_time_major, merges)
}

fn bidirectional_rnn(c: &mut Call) -> Result<Vec<TensorId>> {
    let direction = |weights, auxiliary_weights| Direction {
        inputs: inputs(c, (0..1).chain(weights)),
        auxiliary_weights: vec![c.optional(auxiliary_weights)],
    };
    let directions = [direction(1..5, 10), direction(5..9, 11)];
    let (settings, is_time_major) = (vec![int("activation", c.int(12)?)], c.flag(13)?);
    let (operator, merges) = (("UNIDIRECTIONAL_SEQUENCE_RNN", settings), c.flag(14)?);
    both_ways(c, operator, directions, c.optional(9), is_time_major, merges)
}

/// Runs `operator` forwards, and on the reversed sequence. Gives the sequences and then the states.
///
/// An auxiliary input with weights of its own is more features for both directions. Without
/// weights, it is the backward direction's sequence.
fn both_ways(
    c: &mut Call,
    (operator, mut settings): (&'static str, Vec<Setting>),
    directions: [Direction; 2],
    auxiliary: Option<TensorId>,
    is_time_major: bool,
    merges: bool,
) -> Result<Vec<TensorId>> {
    settings.push(int("time_major", is_time_major));
    let time = usize::from(!is_time_major);
    let (mut sequences, mut states) = (Vec::new(), Vec::new());
    for (Direction { mut inputs, auxiliary_weights }, is_backward) in
        directions.into_iter().zip([false, true])
    {
        let mut sequence = c.input(0)?;
        match (auxiliary, auxiliary_weights.iter().any(Option::is_some)) {
            (Some(auxiliary), true) => {
                sequence = c.concat(&[sequence, auxiliary], 2)?;
                for (weights, more) in inputs[1..].iter_mut().zip(auxiliary_weights) {
                    *weights = weights.zip(more).map(|(a, b)| c.concat(&[a, b], 1)).transpose()?;
                }
            }
            (Some(auxiliary), false) if is_backward => sequence = auxiliary,
            (None, true) => bail!("it has auxiliary weights, but no auxiliary input"),
            _ => {}
        }
        let steps = c.dimensions::<3>(sequence)?[time];
        let order =
            if is_backward { Stride::reversed(steps) } else { Stride::contiguous(0, steps) };
        inputs[0] = Some(c.slice_axis(sequence, time, order)?);
        let results = c.tflite_many(operator, &settings, &inputs)?;
        sequences.push(c.slice_axis(results[0], time, order)?);
        states.extend(&results[1..]);
    }
    if merges {
        sequences = vec![c.concat(&sequences, 2)?];
    }
    let (found, least) = (c.outputs.len(), sequences.len());
    let most = least + states.len();
    ensure!(found == least || found == most, "it needs {least} or {most} outputs, not {found}");
    Ok([sequences, states].concat())
}

/// Android's state has each filter's past results first and a zero last. TFLite's has a stale value
/// first, and then the same results.
fn svdf(c: &mut Call) -> Result<Vec<TensorId>> {
    c.compute_in_float32()?;
    let ([batch, _], [filters, memory]) = (c.dimensions(c.input(0)?)?, c.dimensions(c.input(2)?)?);
    ensure!(memory > 0, "its memory is empty");
    let (settings, state) = ([int("rank", c.int(5)?), int("activation", c.int(6)?)], c.input(4)?);
    let zeros = c.info(state).with_shape([batch, filters, 1]);
    let (zeros, state) = (c.filled(&zeros, 0.0)?, c.reshape(state, [batch, filters, memory])?);
    let past = c.slice_axis(state, 2, Stride::contiguous(0, memory - 1))?;
    let mut inputs = inputs(c, 0..4);
    inputs.push(Some(c.concat(&[zeros, past], 2)?));
    let results = c.tflite_many("SVDF", &settings, &inputs)?;
    let past = c.slice_axis(results[1], 2, Stride::contiguous(1, memory - 1))?;
    let state = c.concat(&[past, zeros], 2)?;
    Ok(vec![c.reshape(state, [batch, filters * memory])?, results[0]])
}
