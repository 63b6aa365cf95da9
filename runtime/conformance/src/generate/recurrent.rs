//! Recurrent layers in floats, and the LSTM in TFLite's integer form too.

use tenon::graph::layers::{CellActivation, Gru, Lstm};
use tenon::graph::{Quantization, Result, TensorId};
use tenon::{DataType, TensorInfo};

use super::builder::{CaseBuilder, Outputs};
use super::families::Family;
use super::fill::Values;
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("Lstm", lstm, 80, |_, _| Class::Recurrent),
        Family::new("Gru", gru, 64, |_, _| Class::Recurrent),
    ]
}

const SEQUENCE_SCALE: f64 = 1.0 / 64.0;

/// Floats, or integers of this type, for real values up to `reach`.
fn tensor(
    s: &CaseBuilder,
    shape: &[usize],
    integers: DataType,
    reach: f64,
) -> (TensorInfo, Values) {
    let values = Values::Within(-reach, reach);
    if !s.elements.quantized {
        return (TensorInfo::new(s.elements.data_type, shape), values);
    }
    let zero_point = if integers == DataType::Uint8 { 128 } else { 0 };
    let scale = reach as f32 / (1u32 << (integers.bits() - 1)) as f32;
    let quantization = Quantization::per_tensor(scale, zero_point);
    (TensorInfo::new(integers, shape).with_quantization(quantization), values)
}

/// A matrix, and the scale of its integer form.
fn matrix(s: &mut CaseBuilder, name: &str, shape: [usize; 2]) -> Result<(TensorId, f64)> {
    let reach = 1.0 / (shape[1] as f64).sqrt();
    let (mut info, mut values) = tensor(s, &shape, DataType::Int8, reach);
    if s.elements.quantized && s.sampler.one_in(3, "per_row") {
        (info, values) = (s.in_groups(info, 0, None), Values::Stored(-127, 127));
    }
    Ok((s.parameter(name, info, values)?, reach / 128.0))
}

fn bias(s: &mut CaseBuilder, name: &str, count: usize, unit: f64) -> Result<TensorId> {
    let (data_type, reach) = match s.elements.quantized {
        true => (DataType::Int32, 0.5 / unit),
        false => (s.elements.data_type, 0.5),
    };
    s.parameter(name, TensorInfo::new(data_type, [count]), Values::Within(-reach, reach))
}

fn attributes(s: &mut CaseBuilder) -> Lstm {
    let mut op = Lstm::new()
        .coupled_gates(s.sampler.one_in(3, "coupled_gates"))
        .peephole(s.sampler.one_in(3, "peephole"))
        .layer_norm(s.sampler.one_in(3, "layer_norm"))
        .projection(s.sampler.one_in(3, "projection"))
        .cell_clip(s.sampler.seldom(3, "cell_clip", &[f32::INFINITY, 0.5]))
        .reverse(s.sampler.one_in(3, "reverse"))
        .activation(s.sampler.seldom(2, "activation", CellActivation::ALL));
    if op.projection {
        op.projection_clip = s.sampler.pick("projection_clip", &[f32::INFINITY, 0.25]);
    }
    if s.elements.quantized && op.layer_norm {
        let uneven = [4096.0, 3000.0, 2048.0, 5000.0].map(f32::recip);
        op.gate_scales = s.sampler.pick("gate_scales", &[op.gate_scales, uneven]);
    }
    if s.elements.quantized && op.projection {
        op.hidden_scale = s.sampler.pick("hidden_scale", &[op.hidden_scale, 0.011]);
        op.hidden_zero_point = s.sampler.pick("hidden_zero_point", &[0, -7]);
    }
    if !s.elements.quantized && s.sampler.one_in(6, "gate_clip") {
        op.gate_clip = 0.5;
    }
    op.lengths(!s.elements.quantized && s.sampler.one_in(3, "lengths"))
}

/// Lengths from below zero to beyond the last step.
fn lengths(s: &mut CaseBuilder, [steps, batch]: [usize; 2]) -> Result<TensorId> {
    let info = TensorInfo::new(DataType::Int32, [batch]);
    s.either("lengths", info, Values::Stored(-1, steps as i128 + 1))
}

fn gru(s: &mut CaseBuilder) -> Outputs {
    let op = Gru::new()
        .reset_after(s.sampler.flag("reset_after"))
        .reverse(s.sampler.one_in(3, "reverse"))
        .clip(s.sampler.seldom(3, "clip", &[f32::INFINITY, 0.5]))
        .activation(s.sampler.seldom(2, "activation", CellActivation::ALL))
        .lengths(s.sampler.one_in(3, "lengths"))
        .ungated(s.sampler.one_in(4, "ungated"));
    let (steps, batch) = (s.sampler.int("steps", 1..=4), s.sampler.int("batch", 1..=3));
    let (cells, depth) = (s.sampler.size("cells"), s.sampler.size("depth"));
    let (rows, mut operands) = (op.part_count() * cells, Vec::new());
    for (name, shape) in [("sequence", &[steps, batch, depth][..]), ("hidden", &[batch, cells])] {
        let (info, values) = tensor(s, shape, s.elements.data_type, 1.0);
        operands.push(s.operand(name, info, values, false)?);
    }
    if op.lengths {
        operands.push(lengths(s, [steps, batch])?);
    }
    operands.extend([
        matrix(s, "input_weights", [rows, depth])?.0,
        matrix(s, "recurrent_weights", [rows, cells])?.0,
        bias(s, "input_bias", rows, 1.0)?,
        bias(s, "recurrent_bias", rows, 1.0)?,
    ]);
    s.add(op, &operands)
}

fn lstm(s: &mut CaseBuilder) -> Outputs {
    let op = attributes(s);
    let (steps, batch) = (s.sampler.int("steps", 1..=4), s.sampler.int("batch", 1..=3));
    // The variance of very few sums can be so small that normalising it magnifies rounding.
    let cells = s.sampler.size("cells") + if op.layer_norm { 7 } else { 0 };
    let (depth, rows) = (s.sampler.size("depth"), op.gate_count() * cells);
    let width = if op.projection { s.sampler.size("width") } else { cells };

    let mut operands = Vec::new();
    let own = s.elements.data_type;
    for (name, shape, integers, reach) in [
        ("sequence", &[steps, batch, depth][..], own, SEQUENCE_SCALE * 128.0),
        ("hidden", &[batch, width], own, 1.0),
        ("cell", &[batch, cells], DataType::Int16, 8.0),
    ] {
        let (info, _) = tensor(s, shape, integers, reach);
        operands.push(s.operand(name, info, Values::Within(-1.0, 1.0), false)?);
    }
    if op.lengths {
        operands.push(lengths(s, [steps, batch])?);
    }
    let (input_weights, weight_scale) = matrix(s, "input_weights", [rows, depth])?;
    let (recurrent_weights, _) = matrix(s, "recurrent_weights", [rows, width])?;
    let unit = if op.layer_norm { 1.0 / 32768.0 / 1024.0 } else { SEQUENCE_SCALE * weight_scale };
    operands.extend([input_weights, recurrent_weights, bias(s, "bias", rows, unit)?]);
    for (name, count, is_there) in
        [("peephole", rows - cells, op.peephole), ("scales", rows, op.layer_norm)]
    {
        if is_there {
            let (info, values) = tensor(s, &[count], DataType::Int16, 1.0);
            operands.push(s.parameter(name, info, values)?);
        }
    }
    if op.projection {
        let (weights, scale) = matrix(s, "projection", [width, cells])?;
        let unit = f64::from(op.hidden_scale) * scale;
        operands.extend([weights, bias(s, "projection_bias", width, unit)?]);
    }
    s.add(op, &operands)
}
