//! The LSTM operators. They have a tensor for each gate, where the layer has one for all gates.

use std::ops::Range;

use tenon_graph::layers::{Bounds, CellActivation, Lstm};
use tenon_graph::{DataType, Granularity, Quantization, Tensor, TensorId, TensorInfo};

use super::activation::Activation;
use super::elements::{relabel, scaled};
use super::joining::split;
use super::matrix::{dense, real_weights};
use super::recurrent::{both_directions, swap_time};
use super::{Operands, Operator, Prepared, Site, builtin, recurrent};
use crate::Result;
use crate::budget::{Effort, reserve};
use crate::error::{bail, ensure};
use crate::tflite::description::Declared;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(16, "LSTM", 5, general),
    builtin(44, "UNIDIRECTIONAL_SEQUENCE_LSTM", 20, unidirectional),
    builtin(52, "BIDIRECTIONAL_SEQUENCE_LSTM", 39, bidirectional),
];

/// Where the operands of one direction are among a node's inputs.
#[derive(Clone, Copy)]
struct Positions {
    /// The first of the 17 weights and biases.
    weights: usize,
    /// The hidden state, which the cell state follows.
    states: usize,
    /// The first of the 4 normalisation scales.
    norms: Option<usize>,
}

const ONE_WAY: Positions = Positions { weights: 1, states: 18, norms: Some(20) };
const FORWARD: Positions = Positions { weights: 1, states: 35, norms: None };
const BACKWARD: Positions = Positions { weights: 18, states: 37, norms: None };
const AUXILIARY_INPUT: usize = 39;

// Counted from `Positions::weights`. The gates are in the layer's order.
const INPUT_WEIGHTS: Range<usize> = 0..4;
const RECURRENT_WEIGHTS: Range<usize> = 4..8;
const PEEPHOLES: Range<usize> = 8..11;
const BIASES: Range<usize> = 11..15;
const PROJECTION_WEIGHTS: usize = 15;
const PROJECTION_BIAS: usize = 16;

struct Direction {
    layer: Lstm,
    positions: Positions,
    /// The weights and bias of a projection that the model lacks. See [`relabelling`].
    relabelling: Option<[Declared; 2]>,
}

impl Direction {
    fn new(site: &Site, positions: Positions) -> Result<Self> {
        let options = site.options();
        ensure!(!options.flag("diagonal"), "diagonal recurrent weights are not implemented");
        let activation = match Activation::from_code(options.int("activation"))? {
            // Only Android's operations have this.
            _ if options.flag("sigmoid") => CellActivation::Sigmoid,
            Activation::Tanh => CellActivation::Tanh,
            Activation::Clamp(Bounds::NONE) => CellActivation::Identity,
            Activation::Clamp(Bounds::RELU) => CellActivation::Relu,
            Activation::Clamp(Bounds::RELU6) => CellActivation::Relu6,
            Activation::Clamp(_) => bail!("the activation RELU_N1_TO_1 is not implemented"),
        };
        let has = |position: usize| site.optional(position).is_some_and(|t| !t.shape.contains(&0));
        let clip =
            |name| Some(options.float(name)).filter(|&clip| clip > 0.0).unwrap_or(f32::INFINITY);
        let layer = Lstm::new()
            .coupled_gates(!has(positions.weights + INPUT_WEIGHTS.start))
            .peephole(has(positions.weights + PEEPHOLES.end - 1))
            .layer_norm(positions.norms.is_some_and(|first| has(first + 1)))
            .projection(has(positions.weights + PROJECTION_WEIGHTS))
            .cell_clip(clip("cell_clip"))
            .projection_clip(if has(positions.weights + PROJECTION_WEIGHTS) {
                clip("projection_clip")
            } else {
                f32::INFINITY
            })
            .activation(activation);
        if site.input(0)?.data_type()?.is_float() {
            return Ok(Self { layer, positions, relabelling: None });
        }
        let mut layer = with_scales(layer, site)?;
        let relabelling = relabelling(site, &layer, site.input(positions.states)?)?;
        layer.projection |= relabelling.is_some();
        Ok(Self { layer, positions, relabelling })
    }

    /// For `sequence` `[T, B, I]`: every hidden state, the last one, and the last cell state.
    fn lower(
        &self,
        t: &mut Tracer,
        operands: &Operands,
        sequence: TensorId,
    ) -> Result<Vec<TensorId>> {
        let Positions { weights, states, norms } = self.positions;
        let ([_, batch, _], data_type) = (t.dimensions(sequence)?, t.data_type(sequence));
        let mut inputs = vec![sequence];
        for state in [operands.input(states)?, operands.input(states + 1)?] {
            let width = t.info(state).element_count() / batch.max(1);
            inputs.push(t.reshape(state, [batch, width])?);
        }
        let gates = |t: &mut Tracer, first: usize, range: Range<usize>| {
            let parts =
                range.skip(self.layer.coupled_gates.into()).map(|at| operands.input(first + at));
            stack(t, &parts.collect::<Result<Vec<_>>>()?, data_type)
        };
        for range in [INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES] {
            inputs.push(gates(t, weights, range)?);
        }
        if self.layer.peephole {
            inputs.push(gates(t, weights, PEEPHOLES)?);
        }
        if let Some(first) = norms.filter(|_| self.layer.layer_norm) {
            inputs.push(gates(t, first, 0..4)?);
        }
        if let Some([weights, bias]) = &self.relabelling {
            inputs.extend([weights.add_to(t)?, bias.add_to(t)?]);
        } else if self.layer.projection {
            inputs.push(stack(t, &[operands.input(weights + PROJECTION_WEIGHTS)?], data_type)?);
            let bias_type = if data_type.is_float() { data_type } else { DataType::Int32 };
            let info = TensorInfo::new(bias_type, &t.shape(inputs[1])[1..]);
            let bias = operands
                .optional(weights + PROJECTION_BIAS)
                .filter(|&b| t.info(b).element_count() > 0);
            inputs.push(bias.map_or_else(|| t.filled(&info, 0.0), Ok)?);
        }
        Ok(t.add_many(self.layer.clone(), &inputs)?)
    }
}

/// The integer LSTM, whose inner scales come from the node's five intermediate tensors.
fn with_scales(mut layer: Lstm, site: &Site) -> Result<Lstm> {
    let (input, inner) = (site.input(0)?.data_type()?, site.intermediates());
    ensure!(
        input == DataType::Int8 && inner.len() == 5,
        "only the integer form with int8 activations and 16-bit gates is implemented"
    );
    let uniform = |index: usize| inner[index].quantization.as_ref().and_then(Quantization::uniform);
    if layer.layer_norm {
        for gate in usize::from(layer.coupled_gates)..4 {
            let Some((scale, _)) = uniform(gate) else { bail!("its gate {gate} has no scale") };
            layer.gate_scales[gate] = scale;
        }
    }
    let Some((scale, zero_point)) = uniform(4) else { bail!("its hidden state has no scale") };
    // The integer kernels take no other activation, whatever the options say.
    Ok(layer.hidden_scale(scale).hidden_zero_point(zero_point).activation(CellActivation::Tanh))
}

/// Without a projection, TFLite stores each result at the inner hidden scale and reads it back at
/// the state's scale, which may differ. This builds a diagonal projection with the same effect.
fn relabelling(site: &Site, layer: &Lstm, state: &Declared) -> Result<Option<[Declared; 2]>> {
    let inner = (layer.hidden_scale, layer.hidden_zero_point);
    let (scale, zero_point) = state.info()?.uniform_quantization().unwrap_or(inner);
    if layer.projection || (scale, zero_point) == inner {
        return Ok(None);
    }
    let cells = state.shape.last().copied().unwrap_or(1);
    let info = scaled(DataType::Int8, scale / inner.0).with_shape([cells; 2]);
    site.budget.spend(Effort::Read, info.element_count())?;
    let mut diagonal = site.budget.zeros("relabelling", info)?;
    diagonal.bytes_mut().iter_mut().step_by(cells + 1).for_each(|weight| *weight = 1);
    let bias = Tensor::from_slice([cells], &vec![inner.1.saturating_sub(zero_point); cells])?;
    Ok(Some([diagonal, bias].map(|tensor| Declared::constant("relabelling", tensor))))
}

/// Concatenates the gates' tensors, for a sequence of `data_type`. Each row keeps its scale.
fn stack(t: &mut Tracer, parts: &[TensorId], data_type: DataType) -> Result<TensorId> {
    let (mut stored, mut scales, mut zero_points) = (Vec::new(), Vec::new(), Vec::new());
    for &part in parts {
        if data_type.is_float() {
            stored.push(real_weights(t, part, data_type)?);
            continue;
        }
        if let Some(quantization) = t.info(part).quantization() {
            let rows = t.shape(part).first().copied().unwrap_or(1);
            t.budget.spend(Effort::Copy, rows)?;
            reserve(&mut scales, rows)?;
            reserve(&mut zero_points, rows)?;
            scales.extend(quantization.scales().iter().cycle().take(rows));
            zero_points.extend(quantization.zero_points().iter().cycle().take(rows));
        }
        stored.push(t.cast(part, t.data_type(part))?);
    }
    let joined = t.concat(&stored, 0)?;
    let by_row =
        (!scales.is_empty()).then(|| Quantization::new(Granularity::Axis(0), scales, zero_points));
    relabel(t, joined, &t.info(joined).clone().with_quantization(by_row))
}

/// One step, or with an input of rank 3 a time-major sequence.
fn general(site: &Site) -> Prepared {
    if site.options().flag("basic_kernel") {
        return recurrent(&[1, 4], basic);
    }
    let direction = Direction::new(site, ONE_WAY)?;
    recurrent(&[18, 19], move |t, operands| {
        let x = operands.input(0)?;
        let sequence = t.raise_rank(x, 3)?;
        let mut results = direction.lower(t, operands, sequence)?;
        if t.rank(x) == 2 {
            results[0] = results[1];
        }
        Ok(results)
    })
}

fn unidirectional(site: &Site) -> Prepared {
    let (direction, time_major) =
        (Direction::new(site, ONE_WAY)?, site.options().flag("time_major"));
    recurrent(&[18, 19], move |t, operands| {
        let sequence = swap_time(t, operands.input(0)?, time_major)?;
        let mut results = direction.lower(t, operands, sequence)?;
        results[0] = swap_time(t, results[0], time_major)?;
        Ok(results)
    })
}

fn bidirectional(site: &Site) -> Prepared {
    ensure!(
        site.optional(AUXILIARY_INPUT).is_none_or(|t| t.shape.contains(&0)),
        "an auxiliary input is not implemented"
    );
    let (time_major, merge) =
        (site.options().int_or("time_major", 1) != 0, site.options().flag("merge_outputs"));
    let (forward, mut backward) = (Direction::new(site, FORWARD)?, Direction::new(site, BACKWARD)?);
    backward.layer.reverse = true;
    recurrent(&[35, 36, 37, 38], move |t, operands| {
        let sequence = swap_time(t, operands.input(0)?, time_major)?;
        let (forward, backward) =
            (forward.lower(t, operands, sequence)?, backward.lower(t, operands, sequence)?);
        both_directions(t, &forward, &backward, time_major, merge)
    })
}

/// One step with one matrix for the joined input and hidden state, whose gates are input, cell,
/// forget and output. Its last two outputs are that joined input, and the gates' sums.
fn basic(t: &mut Tracer, operands: &Operands) -> Result<Vec<TensorId>> {
    let [x, hidden, weights, bias, cell] = operands.inputs()?;
    let ([_, depth], [_, cells]) = (t.dimensions(x)?, t.dimensions(cell)?);
    let inner = joined_and_sums(t, [x, hidden, weights, bias])?;
    let mut reorder = |gates| {
        let gates = split(t, gates, 0, vec![cells; 4])?;
        t.concat(&[gates[0], gates[2], gates[1], gates[3]], 0)
    };
    let (weights, bias) = (reorder(weights)?, reorder(bias)?);
    let weights = split(t, weights, 1, vec![depth, cells])?;
    let sequence = t.raise_rank(x, 3)?;
    let states = t
        .add_many(Lstm::new(), &[sequence, hidden, cell, weights[0], weights[1], bias])?
        .split_off(1);
    let mut results = states.clone();
    for (value, declared) in inner.into_iter().zip(operands.outputs().skip(2)) {
        results.push(relabel(t, value, &declared.info()?)?);
    }
    Ok([results, states].concat())
}

/// What the basic kernel computes on its way. Few models read these, and then no layer remains.
fn joined_and_sums(
    t: &mut Tracer,
    [x, hidden, weights, bias]: [TensorId; 4],
) -> Result<[TensorId; 2]> {
    /// The integer kernel's sums have three bits before the point, whatever the file declares.
    const SUM_SCALE: f32 = 1.0 / 4096.0;
    let like = t.info(x).clone();
    let hidden = relabel(t, hidden, &like)?;
    let joined = t.concat(&[x, hidden], 1)?;
    let sums = if like.data_type().is_float() { like } else { scaled(DataType::Int16, SUM_SCALE) };
    Ok([joined, dense(t, [joined, weights], Some(bias), Bounds::NONE, &Declared::new("", &sums))?])
}
