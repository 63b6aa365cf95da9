//! Plain recurrent networks and SVDF.

use tenon_graph::layers::{BinaryFunction, Bounds, CellActivation, FullyConnected, Gru, MatMul};
use tenon_graph::{DataType, TensorId};

use super::activation::Activation;
use super::elements::{relabel, requantize, scaled, widen};
use super::matrix::{real_weights, weighted_sum_inputs};
use super::{Operands, Operator, Prepared, Site, builtin, recurrent};
use crate::Result;
use crate::error::ensure;
use crate::lower::Stride;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(24, "RNN", 5, single_step),
    builtin(27, "SVDF", 5, svdf),
    builtin(35, "UNIDIRECTIONAL_SEQUENCE_RNN", 5, unidirectional),
    builtin(46, "BIDIRECTIONAL_SEQUENCE_RNN", 9, bidirectional),
];

const AUXILIARY_INPUT: usize = 9;

/// Between `[B, T, ..]` and `[T, B, ..]`, unless the model has time first anyway.
pub(super) fn swap_time(t: &mut Tracer, x: TensorId, time_major: bool) -> Result<TensorId> {
    match t.dimensions(x)? {
        _ if time_major => Ok(x),
        [a @ 1, b, width] | [a, b @ 1, width] => Ok(t.reshape(x, [b, a, width])?),
        _ => Ok(t.transpose(x, [1, 0, 2])?),
    }
}

/// The outputs and then the states, given each direction's sequence and then its states.
pub(super) fn both_directions(
    t: &mut Tracer,
    forward: &[TensorId],
    backward: &[TensorId],
    time_major: bool,
    merge: bool,
) -> Result<Vec<TensorId>> {
    let mut outputs =
        vec![swap_time(t, forward[0], time_major)?, swap_time(t, backward[0], time_major)?];
    if merge {
        outputs = vec![t.concat(&outputs, 2)?];
    }
    Ok([&outputs, &forward[1..], &backward[1..]].concat())
}

fn float_activation(site: &Site) -> Result<Activation> {
    ensure!(site.input(0)?.data_type()?.is_float(), "it is implemented for float inputs only");
    Activation::of(site)
}

/// The layer that runs a whole sequence.
fn sequence_layer(site: &Site) -> Result<Gru> {
    let layer = Gru::new().ungated(true);
    Ok(match float_activation(site)? {
        Activation::Tanh => layer,
        Activation::Clamp(Bounds::RELU) => layer.activation(CellActivation::Relu),
        Activation::Clamp(Bounds::RELU6) => layer.activation(CellActivation::Relu6),
        // The other bounds are symmetric about zero.
        Activation::Clamp(bounds) => layer.activation(CellActivation::Identity).clip(bounds.max),
    })
}

/// Every hidden state and the last one, for `sequence` `[T, B, I]`. The weights, the recurrent
/// weights, the bias and the state are the inputs from `first` on.
fn run_sequence(
    t: &mut Tracer,
    operands: &Operands,
    sequence: TensorId,
    first: usize,
    layer: Gru,
) -> Result<Vec<TensorId>> {
    let driving =
        weighted_sum_inputs(t, sequence, operands.input(first)?, operands.optional(first + 2))?;
    let feedback = real_weights(t, operands.input(first + 1)?, t.data_type(sequence))?;
    let ([_, batch, _], [cells, _]) = (t.dimensions(sequence)?, t.dimensions(feedback)?);
    let hidden = t.reshape(operands.input(first + 3)?, [batch, cells])?;
    let zeros = t.filled(&t.info(sequence).with_shape([cells]), 0.0)?;
    let bias = driving.get(2).copied().unwrap_or(zeros);
    Ok(t.add_many(layer, &[sequence, hidden, driving[1], feedback, bias, zeros])?)
}

fn single_step(site: &Site) -> Prepared {
    let activation = float_activation(site)?;
    recurrent(&[4], move |t, operands| {
        let [x, weights, feedback] = operands.inputs()?;
        let inputs = weighted_sum_inputs(t, x, weights, operands.optional(3))?;
        let driven = t.add(FullyConnected::new(), &inputs)?;
        let feedback = real_weights(t, feedback, t.data_type(x))?;
        let echo = t.add(FullyConnected::new(), &[operands.input(4)?, feedback])?;
        let sum = t.binary(BinaryFunction::Add, driven, echo)?;
        let hidden = activation.apply(t, sum)?;
        Ok(vec![hidden, hidden])
    })
}

fn unidirectional(site: &Site) -> Prepared {
    let (layer, time_major) = (sequence_layer(site)?, site.options().flag("time_major"));
    recurrent(&[4], move |t, operands| {
        let sequence = swap_time(t, operands.input(0)?, time_major)?;
        let results = run_sequence(t, operands, sequence, 1, layer.clone())?;
        Ok(vec![swap_time(t, results[0], time_major)?, results[1]])
    })
}

fn bidirectional(site: &Site) -> Prepared {
    ensure!(
        site.optional(AUXILIARY_INPUT).is_none_or(|t| t.shape.contains(&0)),
        "an auxiliary input is not implemented"
    );
    let (time_major, merge) =
        (site.options().flag("time_major"), site.options().flag("merge_outputs"));
    let layer = sequence_layer(site)?;
    recurrent(&[4, 8], move |t, operands| {
        let sequence = swap_time(t, operands.input(0)?, time_major)?;
        let forward = run_sequence(t, operands, sequence, 1, layer.clone())?;
        let backward = run_sequence(t, operands, sequence, 5, layer.clone().reverse(true))?;
        both_directions(t, &forward, &backward, time_major, merge)
    })
}

/// Each filter keeps its last results in the state, and each unit sums `rank` filters over time.
fn svdf(site: &Site) -> Prepared {
    let (rank, activation) = (site.options().positive("rank")?, Activation::of(site)?);
    recurrent(&[4], move |t, operands| {
        let ([x, feature_weights, time_weights], state) = (operands.inputs()?, operands.input(4)?);
        let ([batch, _], [filters, memory]) = (t.dimensions(x)?, t.dimensions(time_weights)?);
        ensure!(
            memory > 0 && filters.is_multiple_of(rank),
            "{filters} filters of {memory} steps do not fit rank {rank}"
        );
        let kept = t.info(state).clone();
        let x = if t.data_type(x) == kept.data_type() { x } else { widen(t, x, kept.data_type())? };
        let inputs = weighted_sum_inputs(t, x, feature_weights, None)?;
        let newest = t.add_as(
            FullyConnected::new(),
            &inputs,
            kept.data_type(),
            kept.quantization().cloned(),
        )?;
        let newest = t.reshape(newest, [batch, filters, 1])?;
        let history = t.reshape(state, [batch, filters, memory])?;
        let history = t.slice_axis(history, 2, Stride::contiguous(1, memory - 1))?;
        let history = t.concat(&[history, newest], 2)?;

        let (units, terms) = (filters / rank, rank * memory);
        let rows = t.reshape(history, [batch, units, 1, terms])?;
        let sums = filter_over_time(t, rows, time_weights, operands.optional(3))?;
        let y = requantize(t, sums, &operands.output()?.info()?)?;
        Ok(vec![activation.apply(t, y)?, t.reshape(history, kept.shape())?])
    })
}

/// `[B, U]`: the product of each of `rows` `[B, U, 1, K]` with its unit's weights, plus the bias.
fn filter_over_time(
    t: &mut Tracer,
    rows: TensorId,
    weights: TensorId,
    bias: Option<TensorId>,
) -> Result<TensorId> {
    let [batch, units, _, terms] = t.dimensions(rows)?;
    let scale = |x| t.info(x).uniform_quantization().map(|(scale, _)| scale);
    let (inputs, sum) = match scale(rows).zip(scale(weights)) {
        Some((a, b)) => {
            ([widen(t, rows, DataType::Int32)?, weights], scaled(DataType::Int32, a * b))
        }
        None => ([rows, real_weights(t, weights, t.data_type(rows))?], t.info(rows).clone()),
    };
    let columns = t.reshape(inputs[1], [1, units, terms, 1])?;
    let sums = t.add_as(
        MatMul::new(),
        &[inputs[0], columns],
        sum.data_type(),
        sum.quantization().cloned(),
    )?;
    let sums = t.reshape(sums, [batch, units])?;
    let Some(bias) = bias else { return Ok(sums) };
    let bias = relabel(t, bias, &sum)?;
    t.binary(BinaryFunction::Add, sums, bias)
}
