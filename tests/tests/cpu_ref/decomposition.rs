//! A layer's decomposition and its kernel are written apart, so each checks the other.

use tenon::graph::layers::{
    Attention, BatchNorm, CellActivation, Conv2d, DynamicQuantize, FullyConnected, InputPrecision,
    IntegerConv2d, IntegerMatMul, LayerNorm, Lstm,
};
use tenon::graph::{Op, Tensor, bf16, f16};

use crate::support::{Quantized, assert_matches, floats, graph, noise, run, run_on, tensor};

fn compare(op: impl Into<Op>, inputs: &[Tensor]) {
    let (op, inputs) = (op.into(), Vec::from_iter(inputs));
    let parts = graph(&inputs, |builder, ids| op.decompose(builder, ids).unwrap().unwrap());
    assert!(parts.layers().iter().all(|layer| layer.op.name() != op.name()));
    let found = run_on(&["CpuRef"], parts, &inputs).unwrap();
    let expected = run(op.clone(), &inputs).unwrap();
    assert_eq!(found.len(), expected.len());
    found.iter().zip(&expected).for_each(|(found, expected)| assert_matches(found, expected, &op));
}

fn noises(shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().enumerate().map(|(seed, shape)| noise(shape, seed)).collect()
}

#[test]
fn normalisations() {
    let mut inputs = noises(&[&[2, 4, 3], &[3], &[3], &[3]]);
    inputs.push(floats([3], &[0.5, 1.0, 2.0]));
    compare(BatchNorm::new(), &inputs);
    compare(LayerNorm::new(), &inputs[..3]);
    compare(LayerNorm::new().rms(true), &inputs[..2]);
}

#[test]
fn attention() {
    let inputs = noises(&[&[2, 6, 3, 4], &[2, 2, 5, 4], &[2, 2, 5, 7], &[1, 6, 1, 5]]);
    compare(Attention::new(), &inputs[..3]);
    compare(Attention::new().scale(0.5).causal(true), &inputs);
}

#[test]
fn attention_hides_what_hidden_keys_hold() {
    let (inf, nan) = (f32::INFINITY, f32::NAN);
    let keys = floats([1, 1, 3, 1], &[0.0, 0.0, nan]);
    let (queries, values) =
        (noise([1, 1, 3, 1], 0), floats([1, 1, 3, 2], &[1., 2., 3., 4., nan, inf]));
    let mut inputs = vec![queries, keys, values];
    let check = |op: Attention, inputs: &[Tensor], expected: [f32; 6]| {
        crate::support::check(
            op.clone(),
            &Vec::from_iter(inputs),
            &floats([1, 1, 3, 2], &expected),
        );
        compare(op, inputs);
    };
    check(Attention::new().causal(true), &inputs, [1.0, 2.0, 2.0, 3.0, nan, nan]);
    inputs.push(floats([1, 1, 3, 3], &[0.0, 0.0, -inf, -inf, 0.0, f32::MIN, -inf, -inf, -inf]));
    check(Attention::new(), &inputs, [2.0, 3.0, 3.0, 4.0, nan, nan]);
}

/// The squares and scores are beyond `Float16`, but the results are not.
#[test]
fn sixteen_bit_floats_are_widened_inside() {
    type Narrowing = fn(&[usize], &[f32]) -> Tensor;
    let narrowings: [Narrowing; 2] = [
        |shape, values| tensor(shape, &Vec::from_iter(values.iter().copied().map(f16::from_f32))),
        |shape, values| tensor(shape, &Vec::from_iter(values.iter().copied().map(bf16::from_f32))),
    ];
    for narrow in narrowings {
        let (x, ones) = (narrow(&[1, 2], &[4096.0, -2048.0]), narrow(&[2], &[1.0; 2]));
        compare(LayerNorm::new(), &[x.clone(), ones.clone()]);
        compare(LayerNorm::new().rms(true), &[x.clone(), ones.clone()]);
        let (scale, variance) = (narrow(&[2], &[64.0; 2]), narrow(&[2], &[1.0; 2]));
        let mean = narrow(&[2], &[4064.0, -2016.0]);
        compare(BatchNorm::new().epsilon(0.0), &[x, scale, ones, mean, variance]);
        compare(
            Attention::new().causal(true),
            &[(); 3].map(|()| narrow(&[1, 1, 2, 1], &[-600.0, 900.0])),
        );
        let shapes: [&[usize]; 6] = [&[2, 1, 1], &[1, 1], &[1, 1], &[4, 1], &[4, 1], &[4]];
        let inputs = shapes.map(|shape| narrow(shape, &vec![300.0; shape.iter().product()]));
        compare(Lstm::new(), &inputs);
    }
}

#[test]
fn lstm_with_every_set_of_flags() {
    for flags in 0..32 {
        let flag = |bit: usize| flags >> bit & 1 == 1;
        let op = Lstm::new().coupled_gates(flag(0)).peephole(flag(1)).layer_norm(flag(2));
        let op = op.projection(flag(3)).reverse(flag(4)).cell_clip(0.9).projection_clip(0.4);
        let op = op.activation(CellActivation::ALL[flags % CellActivation::ALL.len()]);
        let (rows, width) = (op.gate_count() * 5, if op.projection { 4 } else { 5 });
        let mut inputs =
            noises(&[&[3, 2, 6], &[2, width], &[2, 5], &[rows, 6], &[rows, width], &[rows]]);
        inputs.extend(op.peephole.then(|| noise([rows - 5], 7)));
        inputs.extend(op.layer_norm.then(|| noise([rows], 8)));
        if op.projection {
            inputs.extend([noise([4, 5], 9), noise([4], 10)]);
        }
        compare(op, &inputs);
    }
}

#[test]
fn run_time_quantization() {
    for input in [noise([7, 9], 0), floats([2], &[0, 0]), floats([], &[-3])] {
        compare(DynamicQuantize::new(), &[input]);
    }
    let (a, b) = (tensor([2, 1, 2], &[0u8, 255, 7, 9]), tensor([1, 2, 2], &[-128i8, 127, 3, 4]));
    compare(
        IntegerMatMul::new(),
        &[a, b, tensor([1, 1, 1], &[200u8]), tensor([1, 1, 2], &[5i8, -9])],
    );
}

#[test]
fn integer_convolutions() {
    let bytes = |shape: &[usize]| {
        let count = shape.iter().product::<usize>();
        tensor(shape, &Vec::from_iter((1..=count).map(|index| (index * 89) as u8)))
    };
    let x = bytes(&[2, 5, 6, 4]);
    compare(IntegerConv2d::new(), &[x.clone(), bytes(&[3, 1, 1, 4]), bytes(&[1]), bytes(&[1])]);
    let op = IntegerConv2d::new().groups(2).strides([2, 1]).dilations([1, 2]).pads_before([1, 2]);
    compare(op.pads_after([0, 1]), &[x, bytes(&[6, 2, 3, 2]), bytes(&[1]), bytes(&[6])]);
}

#[test]
fn weights_take_their_level_1_form() {
    let shorts = [1.0, -2.0, 0.5, 3.0, 4.0, 0.25].map(bf16::from_f32);
    let bytes = |shape: &[usize]| tensor(shape, &[1i8, -2, 3, 4, 5, -6]).scaled(0.5, 1);
    let (dense, conv) = (FullyConnected::new(), Conv2d::new());
    let cases: [(Op, _, _); 4] = [
        (dense.clone().transposed_weights(true).into(), noise([4, 3], 0), tensor([3, 2], &shorts)),
        (dense.input_precision(InputPrecision::Int8).into(), noise([4, 3], 0), bytes(&[2, 3])),
        (conv.clone().into(), noise([1, 2, 2, 3], 0), tensor([2, 1, 1, 3], &shorts)),
        (
            conv.input_precision(InputPrecision::Int8).into(),
            noise([1, 2, 2, 3], 0),
            bytes(&[2, 1, 1, 3]),
        ),
    ];
    for (op, x, weights) in cases {
        let inputs = [&x, &weights, &noise([2], 1)];
        assert_eq!(
            graph(&inputs, |builder, ids| builder.add_many(op.clone(), ids).unwrap()).level(),
            2
        );
        let parts = graph(&inputs, |builder, ids| op.decompose(builder, ids).unwrap().unwrap());
        assert_eq!(parts.level(), 1);
        let found = run_on(&["CpuRef"], parts, &inputs).unwrap();
        assert_matches(&found[0], &run(op.clone(), &inputs).unwrap()[0], &op);
    }
}
