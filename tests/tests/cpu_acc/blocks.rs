//! Matrices of 2, 4 or 8 bits that are quantized by row or in blocks, and tied embeddings.

use tenon::graph::layers::BinaryFunction::{Add, Mul};
use tenon::graph::layers::{FullyConnected, Gather, InputPrecision, UnaryFunction};
use tenon::graph::{DataType, Granularity, Quantization, Tensor, TensorId, TensorInfo, bf16, f16};

use crate::case::{Case, FLOAT};
use crate::harness::{
    assert_agrees, assert_exact, failure, for_cases, for_close_cases, for_exact_cases, runtimes,
};

const INTEGERS: [DataType; 6] = {
    use DataType::*;
    [Int2, Uint2, Int4, Uint4, Int8, Uint8]
};

const BLOCKS: [usize; 7] = [16, 32, 32, 48, 64, 256, 4096];

/// Weights whose sums are about as large as their inputs. Without a block, each row has a scale.
fn matrix(case: &mut Case, [filters, depth]: [usize; 2], block: Option<usize>) -> TensorId {
    let data_type = case.pick(&INTEGERS);
    let range = data_type.integer_range().unwrap();
    let range = *range.start() as i32..=*range.end() as i32;
    let groups = filters * block.map_or(1, |size| depth.div_ceil(size));
    let step = 4.0 / (depth as f32).sqrt() / (1 << data_type.bits()) as f32;
    let round = case.pick::<fn(f32) -> f32>(&[
        |scale| scale,
        |scale| f16::from_f32(scale).into(),
        |scale| bf16::from_f32(scale).into(),
    ]);
    let scales = (0..groups).map(|_| round(step * (2.0 * case.rng.f32() - 1.0))).collect();
    let shared = case.rng.bool().then(|| case.rng.i32(range.clone()));
    let zeros = (0..groups).map(|_| shared.unwrap_or_else(|| case.rng.i32(range.clone())));
    let granularity =
        block.map_or(Granularity::Axis(0), |size| Granularity::Block { axis: 1, size });
    let quantization = Quantization::new(granularity, scales, zeros.collect());
    case.constant(TensorInfo::new(data_type, [filters, depth]).with_quantization(quantization), 1.0)
}

/// Rows that 8 bits hold exactly, if each 32 values have a scale of their own.
fn on_grids(case: &mut Case, rows: usize, depth: usize) -> TensorId {
    let (mut values, mut scale) = (Vec::new(), 0.0);
    for term in (0..rows).flat_map(|_| 0..depth) {
        if term % 32 == 0 {
            scale = case.pick(&[1.0 / 128.0, -1.0 / 512.0, 0.0]);
        }
        values.push(scale * if term % 16 == 0 { 127.0 } else { case.rng.i32(-127..=127) as f32 });
    }
    case.given(Tensor::from_slice([rows, depth], &values).unwrap())
}

/// A product of one of a few sizes, perhaps with a bias and with the layers of a gated unit.
fn product(case: &mut Case, precision: InputPrecision) -> TensorId {
    let [rows, depth, filters] = match case.size(0..=5) {
        0 => [case.size(1..=3), case.pick(&[576, 1203]), case.size(280..=300)],
        1 => [case.size(64..=75), case.size(90..=130), case.channels()],
        _ => [case.size(1..=13), case.size(1..=200), case.channels()],
    };
    let rounds = precision == InputPrecision::Int8;
    let x = if rounds { on_grids(case, rows, depth) } else { case.input(&[rows, depth], 1.0) };
    let block = Some(case.pick(&BLOCKS)).filter(|_| rounds || case.size(0..=3) > 0);
    let mut operands = vec![x, matrix(case, [filters, depth], block)];
    if case.rng.bool() {
        operands.push(case.constant(TensorInfo::new(case.data_type, [filters]), 0.5));
    }
    let op = FullyConnected::new().input_precision(precision).activation(case.bounds());
    let mut y = case.add(op, &operands, 0.0);
    if case.data_type == DataType::Float32 && case.rng.bool() {
        let gate = case.add(UnaryFunction::Sigmoid, &[y], 0.0);
        y = case.add(Mul, &[y, gate], 0.0);
        for function in [Mul, Add] {
            let operands = [y, case.input(&[rows, filters], 1.0)];
            y = case.add(function, &operands, 0.0);
        }
    }
    y
}

#[test]
fn floats_times_blocks() {
    let types = [DataType::Float32, DataType::Float32, DataType::Float32, DataType::Float16];
    for_cases(40, &types, |case| product(case, InputPrecision::Full));
}

#[test]
fn rounding_the_input_loses_nothing_that_8_bits_can_hold() {
    for_cases(36, FLOAT, |case| product(case, InputPrecision::Int8));
}

/// The sum of each of `rows`, which are padded with zeros, by weights of one scale in all.
fn row_sums(precision: InputPrecision, rows: &[[f32; 2]]) -> (Case, TensorId) {
    let (mut case, mut values) = (Case::new(0, DataType::Float32), vec![0.0; 40 * rows.len()]);
    values.chunks_mut(40).zip(rows).for_each(|(to, from)| to[..2].copy_from_slice(from));
    let x = case.given(Tensor::from_slice([rows.len(), 40], &values).unwrap());
    let info = TensorInfo::new(DataType::Uint4, [3, 40]);
    let mut ones = Tensor::zeros(info.with_quantization(Quantization::per_tensor(1.0, 8))).unwrap();
    ones.bytes_mut().fill(0x99);
    let ones = case.builder.constant(ones).unwrap();
    let y = case.add(FullyConnected::new().input_precision(precision), &[x, ones], 0.0);
    (case, y)
}

#[test]
fn only_a_product_that_permits_it_rounds_its_input() {
    let (case, y) = row_sums(InputPrecision::Full, &[[127.0, 0.25]]);
    assert_exact::<f32>(case, y, &[127.25; 3]);

    let (case, y) = row_sums(InputPrecision::Int8, &[[127.0, 0.25]]);
    let graph = case.builder.finish(&[y]).unwrap();
    for subject in runtimes() {
        let sum = if subject.name.starts_with("portable") { 127.25 } else { 127.0 };
        let found = subject.load(&graph).run(&[case.inputs[0].view()]).unwrap();
        assert_eq!(found[0].as_slice::<f32>().unwrap(), [sum; 3], "{}", subject.name);
    }
}

#[test]
fn nan_and_infinity_stay_in_their_own_row() {
    let rows = [[f32::INFINITY, 1.0], [3e38, -2e38], [1.0, f32::NAN], [127.0, 3.0], [0.0, 0.0]];
    for precision in [InputPrecision::Full, InputPrecision::Int8] {
        for rows in [&rows[..2], &rows] {
            let (case, y) = row_sums(precision, rows);
            assert_agrees(case, y, |found, expected| match expected.is_finite() {
                true => (found - expected).abs() <= 0.02 * expected,
                false => !found.is_finite(),
            });
        }
    }
}

fn look_up(case: &mut Case, table: TensorId) -> TensorId {
    let (rows, count) = (case.shape_of(table)[0] as i32, case.pick(&[1, 3, 20]));
    let indices = Vec::from_iter((0..2 * count).map(|_| case.rng.i32(-rows..rows)));
    let wide = Vec::from_iter(indices.iter().map(|&index| i64::from(index)));
    let indices = match case.rng.bool() {
        true => Tensor::from_slice([2, count], &indices),
        false => Tensor::from_slice([2, count], &wide),
    };
    let indices = case.given(indices.unwrap());
    case.builder.add(Gather::new(), &[table, indices]).unwrap()
}

#[test]
fn rows_of_quantized_tables_are_exact() {
    for_exact_cases(30, FLOAT, |case| {
        let (shape, block) = ([case.channels(), case.size(1..=150)], case.pick(&BLOCKS));
        let block = case.pick(&[Some(block), Some(block), None, Some(10)]);
        let table = matrix(case, shape, block);
        vec![look_up(case, table)]
    });
}

#[test]
fn tables_that_are_also_weights() {
    for_close_cases(12, &[DataType::Float32, DataType::Float32, DataType::Float16], |case| {
        let shape = case.pick(&[[523, 127], [109, 610]]);
        let table = match case.data_type == DataType::Float32 && case.rng.bool() {
            true => {
                let block = case.pick(&[None, Some(32)]);
                matrix(case, shape, block)
            }
            false => case.constant(TensorInfo::new(case.data_type, shape), 0.1),
        };
        let (rows, x) = (look_up(case, table), case.input(&[2, shape[1]], 1.0));
        vec![rows, case.add(FullyConnected::new(), &[x, table], 0.0)]
    });
}

#[test]
fn an_index_beyond_a_quantized_table_fails_the_run() {
    let mut case = Case::new(0, DataType::Float32);
    let table = matrix(&mut case, [5, 32], Some(32));
    let indices = case.given(Tensor::from_slice([2], &[0, 5]).unwrap());
    let rows = case.builder.add(Gather::new(), &[table, indices]).unwrap();
    assert!(failure(case, rows).contains("the index 5 is outside"));
}
