//! Weights that stay as narrow as they are stored, and the integer products that go with them.

use tenon::graph::layers::BinaryFunction::{Add, Mul};
use tenon::graph::layers::{
    Bounds, Cast, Compare, Comparison, Conv2d, DepthwiseConv2d, FullyConnected, InputPrecision,
    IntegerConv2d, IntegerMatMul, UnaryFunction,
};
use tenon::graph::{DataType, Granularity, Quantization, Tensor, TensorId, TensorInfo, f16};

use crate::case::{Case, FLOAT, TYPES};
use crate::harness::{assert_agrees, assert_exact, for_cases, for_exact_cases};

const NARROW: [DataType; 4] =
    [DataType::Float16, DataType::BFloat16, DataType::Int8, DataType::Uint8];

/// Depths and filters of just over 2^16 weights, from which they stay narrow.
const LARGE: [[usize; 2]; 3] = [[1202, 55], [259, 257], [64, 1031]];

/// Weights whose sums are about as large as their inputs.
fn weights(case: &mut Case, data_type: DataType, shape: &[usize]) -> TensorId {
    let magnitude = 1.5 / (shape[1..].iter().product::<usize>() as f32).sqrt();
    let middle = if data_type == DataType::Uint8 { 128 } else { 0 };
    let spread = case.pick(&[0, 20]);
    let scales = (0..shape[0]).map(|_| magnitude / 128.0 * (0.5 + case.rng.f32())).collect();
    let zeros = (0..shape[0]).map(|_| middle + case.rng.i32(-spread..=spread)).collect();
    let quantization = Quantization::new(Granularity::Axis(0), scales, zeros);
    let quantization = (!data_type.is_float()).then_some(quantization);
    case.constant(TensorInfo::new(data_type, shape).with_quantization(quantization), magnitude)
}

fn bias(case: &mut Case, filters: usize) -> TensorId {
    case.constant(TensorInfo::new(case.data_type, [filters]), 0.5)
}

/// `count` rows or images that 8 bits hold exactly, each with a scale and a zero point of its own.
fn on_grids(case: &mut Case, shape: &[usize], count: usize) -> TensorId {
    let (mut values, length) = (Vec::new(), shape.iter().product::<usize>() / count);
    for _ in 0..count {
        let (scale, zero) = (case.pick(&[1.0 / 64.0, 1.0 / 512.0, 0.0]), case.pick(&[0, 99, 255]));
        let mut steps = Vec::from_iter((0..length).map(|_| case.rng.i32(0..=255)));
        (steps[0], steps[length - 1]) = (0, 255);
        values.extend(steps.iter().map(|step| scale * (step - zero) as f32));
    }
    case.given(Tensor::from_slice(shape, &values).unwrap())
}

#[test]
fn floats_times_narrow_weights() {
    for (data_type, rows) in NARROW.into_iter().flat_map(|it| [1, 2, 9].map(|rows| (it, rows))) {
        for_cases(2, FLOAT, |case| {
            let [depth, filters] = LARGE[(rows + case.size(0..=2)) % 3];
            let x = case.input(&[rows, depth], 1.0);
            let operands = [x, weights(case, data_type, &[filters, depth]), bias(case, filters)];
            let op = FullyConnected::new().activation(case.bounds());
            case.add(op, &operands, 0.0)
        });
    }
}

#[test]
fn quantized_layers_with_large_weights() {
    for_cases(8, &TYPES[1..], |case| {
        let side = case.size(3..=5);
        let x = case.input(&[1, side, 4, 90], 1.0);
        let op = Conv2d::new().activation(case.bounds());
        case.weighted(op, x, &[84, 3, 3, 90], 0)
    });
}

/// Through the direct GEMM, Winograd's algorithm and a chain.
#[test]
fn convolutions_with_narrow_weights() {
    for_cases(16, FLOAT, |case| {
        let (data_type, groups) = (case.pick(&NARROW), case.pick(&[1, 1, 2]));
        let ([depth, filters], side) = case.pick(&[([90, 84], 1), ([90, 84], 4), ([16, 16], 16)]);
        let x = case.input(&[1, side, side, depth * groups], 1.0);
        let operands = [x, weights(case, data_type, &[filters, 3, 3, depth]), bias(case, filters)];
        let op = Conv2d::new().groups(groups).pads_before([1; 2]).pads_after([1; 2]);
        let op = op.strides([case.size(1..=2); 2]);
        let y = case.add(op, &operands, 0.0);
        if case.rng.bool() {
            y
        } else {
            case.weighted(DepthwiseConv2d::new(), y, &[1, 1, 1, filters], 3)
        }
    });
}

#[test]
fn transposed_weights() {
    for_cases(15, &[DataType::Float32, DataType::Float16, DataType::BFloat16], |case| {
        let [depth, filters] = case.pick(&[LARGE[0], LARGE[1], [33, 19], [70, 1]]);
        let rows = case.pick(&[1, 7]);
        let x = case.input(&[rows, depth], 1.0);
        case.weighted(FullyConnected::new().transposed_weights(true), x, &[depth, filters], 1)
    });
}

#[test]
fn dynamic_range_loses_nothing_that_8_bits_can_hold() {
    for_cases(12, FLOAT, |case| {
        let ([depth, filters], rows) = (case.pick(&LARGE), case.pick(&[1, 2, 13]));
        let (x, data_type) = (on_grids(case, &[rows, depth], rows), case.pick(&TYPES[1..]));
        let operands = [x, weights(case, data_type, &[filters, depth]), bias(case, filters)];
        let op =
            FullyConnected::new().input_precision(InputPrecision::Int8).activation(case.bounds());
        let terms = [case.add(op, &operands, 0.0), case.input(&[rows, filters], 1.0)];
        case.add(Add, &terms, 0.0)
    });
    for_cases(8, FLOAT, |case| {
        let (side, groups) = (case.pick(&[1, 3]), case.size(1..=2));
        let (depth, filters) = if side == 1 { (260, 260) } else { (90, 84) };
        let (x, data_type) =
            (on_grids(case, &[2, 3, 2, depth * groups], 2), case.pick(&TYPES[1..]));
        let operands = [x, weights(case, data_type, &[filters, side, side, depth])];
        let op = Conv2d::new().groups(groups).pads_before([side / 2; 2]).pads_after([side / 2; 2]);
        case.add(op.input_precision(InputPrecision::Int8), &operands, 0.0)
    });
}

/// The sum of each row of `rows`, whose other elements are zero.
fn row_sums(precision: InputPrecision, rows: &[[f32; 2]]) -> (Case, TensorId) {
    let (mut case, depth) = (Case::new(0, DataType::Float32), 8200);
    let mut values = vec![0.0; rows.len() * depth];
    values.chunks_mut(depth).zip(rows).for_each(|(to, from)| to[..2].copy_from_slice(from));
    let x = case.given(Tensor::from_slice([rows.len(), depth], &values).unwrap());
    let info = TensorInfo::new(DataType::Int8, [8, depth]);
    let mut ones = Tensor::zeros(info.with_quantization(Quantization::per_tensor(1.0, 0))).unwrap();
    ones.bytes_mut().fill(1);
    let ones = case.builder.constant(ones).unwrap();
    let op = FullyConnected::new().input_precision(precision).activation(Bounds::RELU);
    let y = case.add(op, &[x, ones], 0.0);
    (case, y)
}

#[test]
fn only_a_layer_that_permits_it_rounds_its_input() {
    for (precision, sum) in [(InputPrecision::Full, 255.25), (InputPrecision::Int8, 255.0)] {
        let (case, y) = row_sums(precision, &[[255.0, 0.25]]);
        assert_exact::<f32>(case, y, &[sum; 8]);
    }
}

#[test]
fn nan_and_infinity_spoil_their_own_row_visibly() {
    let rows = [[1.0, f32::NAN], [255.0, 3.0], [f32::INFINITY, 1.0], [3e38, -2e38], [0.0, 0.0]];
    let (case, y) = row_sums(InputPrecision::Int8, &rows);
    assert_agrees(case, y, |found, expected| match expected.is_finite() {
        true => (found - expected).abs() <= 0.02 * expected,
        false => found.is_nan(),
    });
}

#[test]
fn integer_convolutions_are_exact() {
    for_exact_cases(48, &TYPES[1..], |case| {
        case.extreme = case.rng.bool();
        let (mut kernel, mut sizes) = (case.pair(1..=3), [case.channels(), case.channels()]);
        let mut groups = case.pick(&[1, 1, 2]);
        match case.size(0..=5) {
            0 => (kernel, sizes, groups) = ([3; 2], [90, 84], 1),
            1 => (sizes, groups) = ([1, case.size(1..=2)], case.channels()),
            _ => {}
        }
        let (filters, dilations) = (sizes[1] * groups, case.pair(1..=2));
        let [height, width] = [0, 1].map(|it| (kernel[it] - 1) * dilations[it] + case.size(1..=3));
        let (left, right, zeros) =
            (case.data_type, case.pick(&TYPES[1..]), case.pick(&[1, filters]));
        let inputs = [
            case.input_like(TensorInfo::new(left, [2, height, width, sizes[0] * groups]), 0.0),
            case.constant(TensorInfo::new(right, [filters, kernel[0], kernel[1], sizes[0]]), 0.0),
            case.input_like(TensorInfo::new(left, [1]), 0.0),
            case.constant(TensorInfo::new(right, [zeros]), 0.0),
        ];
        let op = IntegerConv2d::new().strides(case.pair(1..=2)).dilations(dilations).groups(groups);
        let op = op.pads_before(case.pair(0..=2)).pads_after(case.pair(0..=1));
        let mut y = case.builder.add(op, &inputs).unwrap();
        if case.rng.bool() {
            case.data_type = DataType::Float32;
            y = case.add(Cast::new(), &[y], 0.0);
            for (function, shape) in
                [(Mul, vec![1; 4]), (Add, vec![1, 1, 1, filters]), (Add, case.shape_of(y))]
            {
                let operands = [y, case.input(&shape, 1.0)];
                y = case.add(function, &operands, 0.0);
            }
        }
        vec![y]
    });
}

#[test]
fn large_integer_matmuls_are_exact() {
    for_exact_cases(10, &TYPES[1..], |case| {
        case.extreme = case.rng.bool();
        let ([depth, columns], rows) = (case.pick(&LARGE), case.pick(&[1, 2, 7]));
        let (left, right) = (case.data_type, case.pick(&TYPES[1..]));
        let inputs = [
            case.input_like(TensorInfo::new(left, [rows, depth]), 0.0),
            case.constant(TensorInfo::new(right, [depth, columns]), 0.0),
            case.input_like(TensorInfo::new(left, [1, 1]), 0.0),
            case.constant(TensorInfo::new(right, [1, columns]), 0.0),
        ];
        case.builder.add_many(IntegerMatMul::new(), &inputs).unwrap()
    });
}

/// 2048 + 1.5 in float16, which rounds to 2050.
fn inexact_sum() -> (Case, [TensorId; 2]) {
    let mut case = Case::new(0, DataType::Float16);
    let [a, b] =
        [2048.0, 1.5].map(|it| case.given(Tensor::from_slice([1], &[f16::from_f32(it)]).unwrap()));
    let sum = case.add(Add, &[a, b], 0.0);
    (case, [sum, a])
}

#[test]
fn float16_is_rounded_only_where_that_shows() {
    let less_first = |case: &mut Case, x, first| {
        let negated = case.add(UnaryFunction::Neg, &[first], 0.0);
        case.add(Add, &[x, negated], 0.0)
    };
    let (mut case, [sum, first]) = inexact_sum();
    let y = less_first(&mut case, sum, first);
    assert_exact(case, y, &[f16::from_f32(1.5)]);

    let (mut case, [sum, first]) = inexact_sum();
    let floor = case.add(UnaryFunction::Floor, &[sum], 0.0);
    let y = less_first(&mut case, floor, first);
    assert_exact(case, y, &[f16::from_f32(2.0)]);

    let (mut case, [sum, first]) = inexact_sum();
    let wide = case.builder.add_as(Cast::new(), &[sum], DataType::Float32, None).unwrap();
    let wide = case.builder.add(UnaryFunction::Abs, &[wide]).unwrap();
    let rounded = case.add(Cast::new(), &[wide], 0.0);
    let y = less_first(&mut case, rounded, first);
    assert_exact(case, y, &[f16::from_f32(2.0)]);

    let (mut case, [sum, _]) = inexact_sum();
    let rounded = case.given(Tensor::from_slice([1], &[f16::from_f32(2050.0)]).unwrap());
    let y =
        case.builder.add(Compare::new().comparison(Comparison::Equal), &[sum, rounded]).unwrap();
    let y = case.builder.add_as(Cast::new(), &[y], DataType::Uint8, None).unwrap();
    assert_exact(case, y, &[1u8]);
}
