use tenon::graph::layers::{
    Attention, Binary, BinaryFunction, Bounds, Cast, DynamicQuantize, FullyConnected,
    IntegerMatMul, MatMul,
};
use tenon::graph::{DataType, Granularity, Quantization, Tensor, TensorInfo};

use crate::case::{FLOAT, REALS, TYPES};
use crate::elementwise::narrowed;
use crate::harness::{for_cases, for_exact_cases};

#[test]
fn matmuls_of_two_inputs() {
    for_cases(64, REALS, |case| {
        let (rows, depth, columns) =
            (case.pick(&[1, 2, 7, 13, 110]), case.channels(), case.channels());
        let turned = [case.rng.bool(), case.rng.bool()];
        let operands =
            [([rows, depth], turned[0]), ([depth, columns], turned[1])].map(|([a, b], turned)| {
                let shape = [narrowed(case, &[2, 3]), if turned { vec![b, a] } else { vec![a, b] }]
                    .concat();
                case.input(&shape, 1.0)
            });
        case.add(MatMul::new().transpose_a(turned[0]).transpose_b(turned[1]), &operands, 4.0)
    });
}

#[test]
fn attention_with_groups_and_masks() {
    for_cases(24, &[FLOAT[0], FLOAT[0], FLOAT[0], DataType::Float16], |case| {
        let ([batch, groups], [depth, width]) = (case.pair(1..=2), case.pair(1..=20));
        let (heads, length) = (groups * case.size(1..=3), case.pick(&[1, 5, 26, 51]));
        let sources = length + case.size(0..=20);
        let shapes = [
            [batch, heads, length, depth],
            [batch, groups, sources, depth],
            [batch, groups, sources, width],
        ];
        let mut inputs = shapes.map(|shape| case.input(&shape, 1.5)).to_vec();
        if case.rng.bool() {
            let shape = narrowed(case, &[batch, heads, length, sources]);
            inputs.push(case.input(&shape, 4.0));
        }
        let op = Attention::new().scale(0.4).causal(case.rng.bool());
        case.add(op, &inputs, 0.0)
    });
}

/// More keys than any second-level cache takes at once. The mask hides a query's first keys, which
/// may be whole key blocks or all of them.
#[test]
fn attention_to_long_sequences() {
    for_cases(6, FLOAT, |case| {
        let (sources, depth, width) = (case.size(450..=600), 16, 300);
        let length = case.pick(&[1, 30, 200]);
        let shapes = [[1, 1, length, depth], [1, 1, sources, depth], [1, 1, sources, width]];
        let mut inputs = shapes.map(|shape| case.input(&shape, 1.5)).to_vec();
        let mut mask = vec![0f32; length * sources];
        for row in mask.chunks_mut(sources) {
            row[..case.pick(&[0, 1, 330, sources])].fill(f32::NEG_INFINITY);
        }
        inputs.push(case.given(Tensor::from_slice([1, 1, length, sources], &mask).unwrap()));
        let op = Attention::new().scale(0.8).causal(case.rng.bool());
        case.add(op, &inputs, 0.0)
    });
}

#[test]
fn floats_times_quantized_weights() {
    for_cases(4, FLOAT, |case| {
        let (depth, filters) = (case.channels(), case.channels());
        let scales = (0..filters).map(|_| case.rng.f32() / 200.0).collect();
        let quantization = Quantization::new(Granularity::Axis(0), scales, vec![3; filters]);
        let info = TensorInfo::new(case.pick(&TYPES[1..]), [filters, depth])
            .with_quantization(quantization);
        let inputs = [case.input(&[5, depth], 1.0), case.constant(info, 1.0)];
        case.add(FullyConnected::new(), &inputs, 0.0)
    });
}

#[test]
fn floats_times_weights_that_must_be_expanded() {
    for_cases(12, FLOAT, |case| {
        let (shape, axis, size) = ([case.channels(), case.channels()], case.size(0..=1), 8);
        let (granularity, groups) = match case.rng.bool() {
            true => {
                (Granularity::Block { axis, size }, shape[axis].div_ceil(size) * shape[1 - axis])
            }
            false => (Granularity::Axis(1), shape[1]),
        };
        let scales = (0..groups).map(|_| case.rng.f32() / 50.0).collect();
        let zeros = (0..groups).map(|_| case.rng.i32(0..4)).collect();
        let info = TensorInfo::new(
            case.pick(&[DataType::Int4, DataType::Uint4, DataType::Int8, DataType::Uint2]),
            shape,
        )
        .with_quantization(Quantization::new(granularity, scales, zeros));
        let inputs = [case.input(&[5, shape[1]], 1.0), case.constant(info, 1.0)];
        case.add(FullyConnected::new(), &inputs, 0.0)
    });
}

#[test]
fn integer_matmuls_are_exact() {
    for_exact_cases(24, &TYPES[1..], |case| {
        case.extreme = case.rng.bool();
        let (rows, depth, columns) = (case.size(1..=30), case.size(1..=200), case.channels());
        let (left, right, zeros) =
            (case.data_type, case.pick(&TYPES[1..]), case.pick(&[1, columns]));
        let inputs = [
            case.input_like(TensorInfo::new(left, [2, rows, depth]), 0.0),
            case.constant(TensorInfo::new(right, [1, depth, columns]), 0.0),
            case.input_like(TensorInfo::new(left, [1, 1, 1]), 0.0),
            case.constant(TensorInfo::new(right, [1, 1, zeros]), 0.0),
        ];
        case.builder.add_many(IntegerMatMul::new(), &inputs).unwrap()
    });
}

#[test]
fn integer_matmuls_of_two_inputs_are_exact() {
    for_exact_cases(24, &TYPES[1..], |case| {
        case.extreme = case.rng.bool();
        let (rows, columns) = (case.size(1..=14), case.channels());
        let depth = case.pick(&[1, 40, 255, 256, 257, 1030]);
        let [a, b] = [[rows, depth], [depth, columns]]
            .map(|matrix| [&narrowed(case, &[2, 3]), &matrix[..]].concat());
        let zeros = [[a[0], a[1], rows, 1], [b[0], b[1], 1, columns]].map(|it| narrowed(case, &it));
        let (left, right) = (case.data_type, case.pick(&TYPES[1..]));
        let inputs = [(left, &a), (right, &b), (left, &zeros[0]), (right, &zeros[1])]
            .map(|(kind, shape)| case.input_like(TensorInfo::new(kind, shape), 0.0));
        case.builder.add_many(IntegerMatMul::new(), &inputs).unwrap()
    });
}

#[test]
fn dynamic_quantization_is_exact() {
    for_exact_cases(10, FLOAT, |case| {
        let (count, magnitude) =
            (case.pick(&[1, 2, 77, 60_001]), case.pick(&[0.0, 0.01, 1.0, 900.0]));
        let x = case.input(&[count], magnitude);
        case.builder.add_many(DynamicQuantize::new(), &[x]).unwrap()
    });
}

/// The GEMM's epilogue fuses some of these layers, in some orders and shapes.
#[test]
fn arithmetic_after_an_integer_matmul_is_exact() {
    use BinaryFunction::{Add, Mul, Sub};
    for_exact_cases(60, FLOAT, |case| {
        let (rows, depth, columns) = (case.pick(&[1, 7, 100]), case.channels(), case.channels());
        let kind = case.pick(&TYPES[1..]);
        let [x, x_zero] =
            [[rows, depth], [1, 1]].map(|it| case.input_like(TensorInfo::new(kind, it), 0.0));
        let [weights, zeros] = [[depth, columns], [1, 1]]
            .map(|it| case.constant(TensorInfo::new(DataType::Int8, it), 0.0));
        let sums = case.builder.add(IntegerMatMul::new(), &[x, weights, x_zero, zeros]).unwrap();
        let mut y = case.add(Cast::new(), &[sums], 0.0);
        for &function in case.pick::<&[_]>(&[&[Mul, Add, Add], &[Add, Mul], &[Mul, Sub], &[]]) {
            let shape = narrowed(case, &[rows, columns]);
            let mut operands = [y, case.input(&shape, 1.0)];
            case.rng.shuffle(&mut operands);
            let bounds = case.pick(&[
                Bounds::NONE,
                Bounds::NONE,
                Bounds::NONE,
                Bounds { min: -9.0, max: 99.0 },
            ]);
            y = case.add(Binary::new().function(function).activation(bounds), &operands, 0.0);
        }
        vec![y]
    });
}

#[test]
fn a_dynamically_quantized_layer() {
    for_cases(6, FLOAT, |case| {
        let (x, columns) = (case.input(&[29, 70], 1.0), case.channels() + 60);
        let quantized = case.builder.add_many(DynamicQuantize::new(), &[x]).unwrap();
        let [scale, zero] =
            [1, 2].map(|place| case.builder.reshape(quantized[place], [1, 1]).unwrap());
        let [weights, zeros] = [[70, columns], [1, 1]]
            .map(|shape| case.constant(TensorInfo::new(DataType::Int8, shape), 0.0));
        let sums =
            case.builder.add(IntegerMatMul::new(), &[quantized[0], weights, zero, zeros]).unwrap();
        let (floats, bias) = (case.add(Cast::new(), &[sums], 0.0), case.input(&[1, columns], 1.0));
        let scaled = case.add(BinaryFunction::Mul, &[floats, scale], 0.0);
        case.add(BinaryFunction::Add, &[bias, scaled], 0.0)
    });
}
