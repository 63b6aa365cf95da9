//! Long short-term memory. The integer form computes with real values, and rounds and saturates
//! them as TFLite does wherever it stores an intermediate result.

use tenon_plugin::graph::layers::{CellActivation, Lstm, LstmInputs};
use tenon_plugin::graph::{DataType, Granularity, Quantization, TensorInfo};

use super::logistic16;
use super::normalization::standardize;
use super::unary::sigmoid;
use crate::fixed_point::Multiplier;
use crate::format::{Format, Unit, of_channel, scale, scales};
use crate::kernel::{Kernel, Signature};
use crate::number::dot;
use crate::walk::{row, row_mut};
use crate::widen::Widen;

const INPUT: usize = 0;
const FORGET: usize = 1;
const CELL: usize = 2;
const OUTPUT: usize = 3;

/// In the integer form, the step of an open gate, and of the product of two.
const GATE_STEP: f64 = 1.0 / 32768.0;
const PRODUCT_STEP: f32 = (GATE_STEP * GATE_STEP) as f32;
/// What a gate's activation reads there: 16 bits, three of them before the point.
const SUM_SCALE: f32 = 1.0 / 4096.0;

pub(super) fn lstm(op: &Lstm, layer: Signature) -> Option<Kernel> {
    let infos = op.roles(layer.inputs)?;
    let [steps, batch, depth] = [0, 1, 2].map(|axis| infos.sequence.shape()[axis]);
    let (width, cells) = (infos.hidden.shape()[1], infos.cell.shape()[1]);
    let recurrence = Recurrence::new(op, &infos)?;
    let mut widen = Widen::new(layer, Unit::Real).spare(4 * cells);
    if infos.sequence.quantization().is_some() {
        scale_biases(op, layer, &mut widen.inputs)?;
    }
    Some(widen.kernel::<f64>(move |values| {
        let op = &recurrence.op;
        let (Some(inputs), [results, hidden, cell]) =
            (op.roles(&values.inputs), &mut values.outputs[..])
        else {
            unreachable!("the layer has passed its rule");
        };
        hidden.copy_from_slice(inputs.hidden);
        cell.copy_from_slice(inputs.cell);
        for step in 0..steps {
            let time = if op.reverse { steps - 1 - step } else { step };
            for sample in (0..batch).filter(|&sample| is_live(inputs.lengths, sample, time)) {
                let x = row(inputs.sequence, time * batch + sample, depth);
                let state = [row_mut(hidden, sample, width), row_mut(cell, sample, cells)];
                recurrence.step(&inputs, x, state, values.spare);
                let result = row_mut(results, time * batch + sample, width);
                result.copy_from_slice(row(hidden, sample, width));
            }
        }
    }))
}

/// Makes the integer form's biases read as real values. Their scales follow from other tensors'.
fn scale_biases(op: &Lstm, layer: Signature, formats: &mut [Format]) -> Option<()> {
    let places = op.roles(&Vec::from_iter(0..layer.inputs.len()))?;
    let mut rescale = |bias: usize, weights: usize, factor: f32| {
        let units = Vec::from_iter(scales(layer.inputs[weights]).iter().map(|s| s * factor));
        let granularity = if units.len() == 1 { Granularity::Tensor } else { Granularity::Axis(0) };
        let zero_points = vec![0; units.len()];
        let quantization = Quantization::new(granularity, units, zero_points);
        formats[bias] =
            Format::new(&layer.inputs[bias].clone().with_quantization(quantization), Unit::Real);
    };
    match places.norm_scales {
        Some(scales) => rescale(places.bias, scales, 1.0 / 1024.0),
        None => rescale(places.bias, places.input_weights, scale(layer.inputs[places.sequence])),
    }
    if let Some([weights, bias]) = places.projection {
        rescale(bias, weights, op.hidden_scale);
    }
    Some(())
}

/// The values that an intermediate result can take: any, or those of a quantized integer.
#[derive(Clone, Copy)]
struct Grid(Option<(f64, [f64; 2])>);

impl Grid {
    fn new(data_type: DataType, quantization: Option<(f32, i32)>) -> Self {
        Self(quantization.zip(data_type.integer_range()).map(|((scale, zero), range)| {
            (scale.into(), [range.start(), range.end()].map(|&end| end as f64 - f64::from(zero)))
        }))
    }

    fn snap(self, value: f64) -> f64 {
        self.0.map_or(value, |(scale, [min, max])| (value / scale).round().clamp(min, max) * scale)
    }

    /// A whole number of `step`s in this grid's, by a fixed-point multiplier. It does not saturate.
    fn rescale(self, value: f64, step: f32) -> f64 {
        self.0.map_or(value, |(scale, _)| {
            let multiplier = Multiplier::new((step / scale as f32).into());
            multiplier.apply((value / f64::from(step)).round()) * scale
        })
    }

    /// The nearest step, however far out it is.
    fn round(self, value: f64) -> f64 {
        self.0.map_or(value, |(scale, _)| (value / scale).round() * scale)
    }

    /// `function` of `value`, if this grid is 16-bit fixed point with a few bits before the point.
    fn fixed(self, function: fn(i32, u32) -> i32, value: f64) -> Option<f64> {
        let (scale, _) = self.0?;
        let whole = (0..=6).find(|&whole| scale == GATE_STEP * f64::from(1 << whole))?;
        Some(f64::from(function((value / scale).round() as i16 as i32, whole)) * GATE_STEP)
    }
}

struct Recurrence {
    op: Lstm,
    activation: fn(f64) -> f64,
    /// For each row, the step of its product with the input, and with the hidden state.
    steps: [Vec<f32>; 2],
    /// For each row, the step of its normalisation's scale.
    norm_steps: Vec<f32>,
    sums: [Grid; 4],
    activated: Grid,
    cell: Grid,
    gated: Grid,
    hidden: Grid,
}

impl Recurrence {
    fn new(op: &Lstm, infos: &LstmInputs<&TensorInfo>) -> Option<Self> {
        let of_tensor =
            |info: &TensorInfo| Grid::new(info.data_type(), info.uniform_quantization());
        let inner = |data_type, scale, zero| {
            Grid::new(data_type, infos.sequence.quantization().map(|_| (scale, zero)))
        };
        let steps = |weights: &TensorInfo, operand| {
            scales(weights).iter().map(|s| s * scale(operand)).collect()
        };
        Some(Self {
            steps: [
                steps(infos.input_weights, infos.sequence),
                steps(infos.recurrent_weights, infos.hidden),
            ],
            norm_steps: infos.norm_scales.map(|info| scales(info).into()).unwrap_or_default(),
            activated: inner(DataType::Int16, SUM_SCALE, 0),
            op: op.clone(),
            activation: activation(op.activation)?,
            sums: op.gate_scales.map(|scale| inner(DataType::Int16, scale, 0)),
            cell: of_tensor(infos.cell),
            gated: inner(DataType::Int8, op.hidden_scale, op.hidden_zero_point),
            hidden: of_tensor(infos.hidden),
        })
    }

    /// Advances one sample's state by one step. `spare` is room for the four gates.
    fn step(
        &self,
        weights: &LstmInputs<&[f64]>,
        x: &[f64],
        [hidden, cell]: [&mut [f64]; 2],
        spare: &mut [f64],
    ) {
        let cells = cell.len();
        for gate in usize::from(self.op.coupled_gates)..OUTPUT {
            self.open(gate, weights, [x, hidden, cell], row_mut(spare, gate, cells));
        }
        // 16 bits cannot hold 1.
        let open = if self.activated.0.is_some() { 1.0 - GATE_STEP } else { 1.0 };
        for (c, state) in cell.iter_mut().enumerate() {
            let [admit, forget, candidate] =
                [INPUT, FORGET, CELL].map(|gate| spare[gate * cells + c]);
            let admit = if self.op.coupled_gates { open - forget } else { admit };
            let sum = self.cell.round(forget * *state) + self.cell.round(admit * candidate);
            *state = self.cell.snap(clip(sum, self.op.cell_clip));
        }

        let gated = row_mut(spare, OUTPUT, cells);
        self.open(OUTPUT, weights, [x, hidden, cell], gated);
        let grid = if self.op.projection { self.gated } else { self.hidden };
        for (gate, &state) in gated.iter_mut().zip(&*cell) {
            *gate = grid.snap(grid.rescale(*gate * self.activate(self.cell, state), PRODUCT_STEP));
        }
        let Some([projection, bias]) = weights.projection else {
            return hidden.copy_from_slice(gated);
        };
        for (p, h) in hidden.iter_mut().enumerate() {
            let sum = dot(row(projection, p, cells), gated) + bias[p];
            *h = self.hidden.snap(clip(sum, self.op.projection_clip));
        }
    }

    /// Computes one gate, up to and with its activation.
    fn open(
        &self,
        gate: usize,
        weights: &LstmInputs<&[f64]>,
        [x, hidden, cell]: [&[f64]; 3],
        values: &mut [f64],
    ) {
        let (cells, grid) = (cell.len(), self.sums[gate]);
        let index = gate - usize::from(self.op.coupled_gates);
        let bias = row(weights.bias, index, cells);
        let peephole = weights.peephole.filter(|_| gate != CELL);
        let peephole = peephole.map(|all| row(all, index - usize::from(gate == OUTPUT), cells));
        for (c, sum) in values.iter_mut().enumerate() {
            let unit = index * cells + c;
            let early_bias = if self.op.layer_norm { 0.0 } else { bias[c] };
            let driven = dot(row(weights.input_weights, unit, x.len()), x) + early_bias;
            let echo = dot(row(weights.recurrent_weights, unit, hidden.len()), hidden);
            *sum = grid.snap(grid.rescale(driven, of_channel(&self.steps[0], unit)));
            *sum = grid.snap(*sum + grid.rescale(echo, of_channel(&self.steps[1], unit)));
            if let Some(peephole) = peephole {
                *sum = grid.snap(*sum + peephole[c] * cell[c]);
            }
        }
        if let Some(scales) = weights.norm_scales {
            let parameters = row(scales, index, cells).iter().zip(bias);
            if let Grid(Some((sum_step, _))) = grid {
                let steps = (index * cells..).map(|unit| of_channel(&self.norm_steps, unit));
                normalize_integers(values, sum_step, parameters.zip(steps));
            } else {
                standardize(values, 1e-8, true);
                values
                    .iter_mut()
                    .zip(parameters)
                    .for_each(|(y, (scale, bias))| *y = *y * scale + bias);
            }
        }
        for y in values {
            *y = clip(*y, self.op.gate_clip);
            *y = match gate {
                CELL => self.activate(self.activated, *y),
                _ => self.activated.fixed(logistic16::sigmoid, *y).unwrap_or_else(|| sigmoid(*y)),
            };
        }
    }

    /// The cell's activation of a value that lies on `grid`.
    fn activate(&self, grid: Grid, value: f64) -> f64 {
        let is_tanh = self.op.activation == CellActivation::Tanh;
        let fixed = is_tanh.then(|| grid.fixed(logistic16::tanh, value)).flatten();
        fixed.unwrap_or_else(|| (self.activation)(value))
    }
}

/// A gate's normalisation in the integer form. `parameters` has each cell's scale and bias, and the
/// step of that scale. TFLite keeps whole steps of the variance, and 1024ths of a normalised value.
fn normalize_integers<'a>(
    values: &mut [f64],
    sum_step: f64,
    parameters: impl Iterator<Item = ((&'a f64, &'a f64), f32)>,
) {
    values.iter_mut().for_each(|sum| *sum = (*sum / sum_step).round());
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = (dot(values, values) / count - mean * mean).floor().max(1.0);
    let inverse = Multiplier::inverse_root(variance as u32);
    for (y, ((scale, bias), step)) in values.iter_mut().zip(parameters) {
        let normalized = inverse.apply(1024.0 * *y - (1024.0 * mean).trunc());
        let [scale, bias] = [*scale, 1024.0 * bias].map(|real| (real / f64::from(step)).round());
        let steps = ((normalized * scale + bias) / 1024.0).round();
        let stored = Multiplier::new((step / SUM_SCALE).into()).apply(steps);
        *y = stored.clamp(i16::MIN.into(), i16::MAX.into()) * f64::from(SUM_SCALE);
    }
}

pub(super) fn activation(choice: CellActivation) -> Option<fn(f64) -> f64> {
    Some(match choice {
        CellActivation::Tanh => f64::tanh,
        CellActivation::Sigmoid => sigmoid,
        CellActivation::Relu => |x| x.clamp(0.0, f64::INFINITY),
        CellActivation::Relu6 => |x| x.clamp(0.0, 6.0),
        CellActivation::Identity => |x| x,
        _ => return None,
    })
}

/// Whether a sample takes part in the step at `time`.
pub(super) fn is_live(lengths: Option<&[f64]>, sample: usize, time: usize) -> bool {
    lengths.is_none_or(|lengths| (time as f64) < lengths[sample])
}

pub(super) fn clip(value: f64, magnitude: f32) -> f64 {
    value.clamp((-magnitude).into(), magnitude.into())
}
