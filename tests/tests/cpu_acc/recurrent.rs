//! The LSTM and the GRU. In integers every bit must be CpuRef's, or a sequence would drift away.

use tenon::graph::layers::{CellActivation, Gru, Lstm};
use tenon::graph::{DataType, Granularity, Quantization, Tensor, TensorId, TensorInfo};

use crate::case::{Case, FLOAT, TYPES};
use crate::harness::{for_close_cases, for_exact_cases, left_to_cpu_ref};

fn quantized(data_type: DataType, shape: &[usize], scale: f32) -> TensorInfo {
    TensorInfo::new(data_type, shape).with_quantization(Quantization::per_tensor(scale, 0))
}

fn matrix(case: &mut Case, shape: [usize; 2]) -> TensorId {
    let magnitude = 2.0 / (shape[1] as f32).sqrt();
    let mut info = case.info(&shape, magnitude);
    if !case.data_type.is_float() && case.rng.bool() {
        let scales = (0..shape[0]).map(|_| (0.5 + case.rng.f32()) * magnitude / 128.0).collect();
        let quantization = Quantization::new(Granularity::Axis(0), scales, vec![0; shape[0]]);
        info = TensorInfo::new(DataType::Int8, shape).with_quantization(quantization);
    }
    case.constant(info, magnitude)
}

/// Floats, or 16-bit values of about one.
fn vector(case: &mut Case, count: usize) -> TensorId {
    let info = match case.data_type {
        DataType::Float32 => case.info(&[count], 1.0),
        _ => quantized(DataType::Int16, &[count], (0.5 + case.rng.f32()) / 32768.0),
    };
    case.constant(info, 1.0)
}

fn bias(case: &mut Case, count: usize) -> TensorId {
    if case.data_type.is_float() {
        return vector(case, count);
    }
    let sums = Vec::from_iter((0..count).map(|_| case.rng.i32(-9000..9000)));
    case.builder.constant(Tensor::from_slice([count], &sums).unwrap()).unwrap()
}

fn lengths(case: &mut Case, [steps, batch]: [usize; 2]) -> TensorId {
    let lengths = Vec::from_iter((0..batch).map(|_| case.rng.i32(-1..=steps as i32 + 1)));
    case.given(Tensor::from_slice([batch], &lengths).unwrap())
}

fn gru(case: &mut Case, op: Gru, [steps, batch]: [usize; 2]) -> Vec<TensorId> {
    let op = op.reset_after(case.rng.bool()).reverse(case.rng.bool()).lengths(case.rng.bool());
    let (depth, cells) = (case.channels(), case.channels());
    let rows = op.part_count() * cells;
    let mut inputs =
        vec![case.input(&[steps, batch, depth], 1.0), case.input(&[batch, cells], 1.0)];
    inputs.extend(op.lengths.then(|| lengths(case, [steps, batch])));
    inputs.extend([matrix(case, [rows, depth]), matrix(case, [rows, cells])]);
    inputs.extend([bias(case, rows), bias(case, rows)]);
    case.builder.add_many(op, &inputs).unwrap()
}

#[test]
fn grus() {
    for_close_cases(40, FLOAT, |case| {
        let op = Gru::new().ungated(case.rng.u8(..4) == 0).clip(case.pick(&[f32::INFINITY, 0.8]));
        let op = op.activation(case.pick(CellActivation::ALL));
        let shape = [case.size(1..=5), case.pick(&[1, 1, 3, 40])];
        gru(case, op, shape)
    });
}

/// A single sample takes the GEMV kernel, here with many panels and on two threads.
#[test]
fn a_wide_gru() {
    for_close_cases(2, FLOAT, |case| {
        let (op, cells) = (Gru::new().reset_after(case.rng.bool()), 430);
        let mut inputs = vec![case.input(&[3, 1, 5], 1.0), case.input(&[1, cells], 1.0)];
        inputs.extend([5, cells].map(|depth| matrix(case, [3 * cells, depth])));
        inputs.extend([(); 2].map(|()| bias(case, 3 * cells)));
        case.builder.add_many(op, &inputs).unwrap()
    });
}

/// These take several blocks of the sequence's GEMM.
#[test]
fn long_grus() {
    for_close_cases(6, FLOAT, |case| {
        gru(case, Gru::new().activation(CellActivation::Sigmoid), [130, 2])
    });
}

fn lstm(case: &mut Case, op: Lstm, [steps, batch]: [usize; 2]) -> Vec<TensorId> {
    let [coupled, peephole, norm, projection] = [0; 4].map(|_| case.rng.u8(..3) == 0);
    let op = op.coupled_gates(coupled).peephole(peephole).layer_norm(norm).projection(projection);
    let op = op.reverse(case.rng.bool()).projection_clip(case.pick(&[f32::INFINITY, 0.4]));
    // Normalising two or three values would amplify the rounding of floats.
    let (depth, cells) = (case.channels(), case.channels().max(if norm { 7 } else { 1 }));
    let (rows, width) = (op.gate_count() * cells, if projection { case.channels() } else { cells });
    let cell = match case.data_type {
        DataType::Float32 => case.info(&[batch, cells], 1.0),
        _ => quantized(DataType::Int16, &[batch, cells], 0.5f32.powi(case.rng.i32(9..=15))),
    };
    let mut inputs = vec![
        case.input(&[steps, batch, depth], 1.0),
        case.input(&[batch, width], 1.0),
        case.input_like(cell, 1.0),
    ];
    inputs.extend(op.lengths.then(|| lengths(case, [steps, batch])));
    inputs.extend([matrix(case, [rows, depth]), matrix(case, [rows, width]), bias(case, rows)]);
    inputs.extend(peephole.then(|| vector(case, rows - cells)));
    inputs.extend(norm.then(|| vector(case, rows)));
    if projection {
        inputs.extend([matrix(case, [width, cells]), bias(case, width)]);
    }
    case.builder.add_many(op, &inputs).unwrap()
}

#[test]
fn floats() {
    use CellActivation::{Identity, Relu, Relu6, Sigmoid, Tanh};
    for_close_cases(30, FLOAT, |case| {
        let activation = case.pick(&[Tanh, Tanh, Sigmoid, Relu, Relu6, Identity]);
        let op = Lstm::new().activation(activation).cell_clip(case.pick(&[f32::INFINITY, 0.8]));
        let op = op.lengths(case.rng.u8(..3) == 0).gate_clip(case.pick(&[f32::INFINITY, 0.4]));
        let shape = [case.size(1..=5), case.pick(&[1, 1, 3, 40])];
        lstm(case, op, shape)
    });
}

/// The runtime spells out no sequence this long, so only the whole layer can run it.
#[test]
fn a_long_float_sequence() {
    for_close_cases(2, FLOAT, |case| {
        lstm(case, Lstm::new().activation(CellActivation::Sigmoid), [301, 1])
    });
}

#[test]
fn integers() {
    for_exact_cases(60, &TYPES[1..], |case| {
        case.extreme = case.rng.u8(..5) == 0;
        let mut op = Lstm::new().cell_clip(case.pick(&[f32::INFINITY, 10.0, 0.8]));
        op = op.hidden_scale(0.007).hidden_zero_point(case.rng.i32(-9..9));
        if case.rng.u8(..3) == 0 {
            op = op.gate_scales([0; 4].map(|_| (0.5 + case.rng.f32()) / 5000.0));
        }
        let shape = case.pick(&[[1, 1], [9, 1], [5, 3], [101, 1], [5, 40]]);
        lstm(case, op, shape)
    });
}

/// Each gate's sum is -1 times -1, so the new cell is `sigmoid(1) * tanh(1)`.
#[test]
fn a_negative_scale_keeps_its_sign() {
    let mut case = Case::new(0, DataType::Int8);
    let zeros =
        |data_type, shape: &[usize]| Tensor::zeros(quantized(data_type, shape, 1.0 / 2048.0));
    let one = Tensor::from_bytes(quantized(DataType::Int8, &[1; 3], 1.0), &[1]);
    let states = [DataType::Int8, DataType::Int16].map(|data_type| zeros(data_type, &[1, 1]));
    let mut inputs =
        Vec::from_iter([one].into_iter().chain(states).map(|it| case.given(it.unwrap())));
    let negative = Quantization::new(Granularity::Axis(0), vec![-1.0; 4], vec![0; 4]);
    let weights = TensorInfo::new(DataType::Int8, [4, 1]).with_quantization(negative);
    let constants = [
        Tensor::from_bytes(weights, &[0xff; 4]),
        zeros(DataType::Int8, &[4, 1]),
        Tensor::from_slice([4], &[0i32; 4]),
    ];
    inputs.extend(constants.map(|it| case.builder.constant(it.unwrap()).unwrap()));
    let cell = case.builder.add_many(Lstm::new(), &inputs).unwrap()[2];
    let cell = left_to_cpu_ref(case, cell, "must not be negative");
    let real = f32::from(cell.as_slice::<i16>().unwrap()[0]) / 2048.0;
    assert!((real - 0.5568).abs() < 2e-3, "{real}");
}

/// Each sum of 16 bits reaches the forget gate in one layer and the cell gate in another, while the
/// other gates are set so that the new cell is that gate's value.
#[test]
fn every_value_of_both_activations() {
    const CELLS: usize = 32;
    const BATCH: usize = 65536 / CELLS;
    for_exact_cases(1, &[DataType::Int8], |case| {
        let sample = |n: usize| [n / 8, n / 8, n / 8, n / 8, n % 8].map(|x| x as u8);
        let samples = Vec::from_iter((0..BATCH).flat_map(sample));
        let bytes = |shape: &[usize], scale, data: &[u8]| {
            Tensor::from_bytes(quantized(DataType::Int8, shape, scale), data).unwrap()
        };
        let sequence = case.given(bytes(&[1, BATCH, 5], 1.0 / 4096.0, &samples));
        let hidden = case.input(&[BATCH, CELLS], 1.0);
        let minus_one = bytemuck::cast_slice(&[i16::MIN; 65536]);
        let cell = quantized(DataType::Int16, &[BATCH, CELLS], 1.0 / 32768.0);
        let cell = case.given(Tensor::from_bytes(cell, minus_one).unwrap());
        let layer = |(swept, fixed): (usize, [i32; 4])| {
            let row = |row: usize| if row / CELLS == swept { [64, 64, 64, 64, 32] } else { [0; 5] };
            let sum =
                |row| if row / CELLS == swept { (row % CELLS) as i32 } else { fixed[row / CELLS] };
            let [weights, recurrent, bias] = [
                bytes(&[4 * CELLS, 5], 1.0, &Vec::from_iter((0..4 * CELLS).flat_map(row))),
                bytes(&[4 * CELLS, CELLS], 1.0, &[0; 4 * CELLS * CELLS]),
                Tensor::from_slice([4 * CELLS], &Vec::from_iter((0..4 * CELLS).map(sum))).unwrap(),
            ]
            .map(|tensor| case.builder.constant(tensor).unwrap());
            let inputs = [sequence, hidden, cell, weights, recurrent, bias];
            case.builder.add_many(Lstm::new(), &inputs).unwrap()[2]
        };
        [(1, [0; 4]), (2, [32767, -32768, 0, 0])].map(layer).into()
    });
}
