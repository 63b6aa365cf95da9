//! Kinds of fault that other runtimes have had, on every backend.

use tenon::graph::layers::UnaryFunction::{Ceil, Floor};
use tenon::graph::layers::{
    BinaryFunction, Concat, DepthwiseConv2d, Interpolation, Pool2d, PoolFunction, Resize, Sampling,
    TransposeConv2d,
};
use tenon::graph::{Granularity, Op, Tensor};

use crate::support::{Quantized, assert_matches, empty, floats, graph, run_on, tensor};

/// Operand `variable` is the network's input, and the others are constants.
#[track_caller]
fn check(op: impl Into<Op>, operands: &[&Tensor], variable: usize, expected: &Tensor) {
    let (op, input) = (op.into(), &operands[variable..=variable]);
    let graph = graph(input, |builder, ids| {
        let constant = |operand: &&Tensor| builder.constant((*operand).clone()).unwrap();
        let mut operands: Vec<_> = operands.iter().map(constant).collect();
        operands[variable] = ids[0];
        builder.add_declared(op.clone(), &operands, vec![expected.info().clone()]).unwrap()
    });
    for backends in [&["CpuRef"][..], &["CpuAcc", "CpuRef"]] {
        assert_matches(&run_on(backends, graph.clone(), input).unwrap()[0], expected, &op);
    }
}

#[test]
fn broadcasting_keeps_the_order_of_the_operands() {
    let (row, one) = (floats([1, 2], &[3, 5]), floats([1, 1], &[1]));
    check(BinaryFunction::Sub, &[&row, &one], 0, &floats([1, 2], &[2, 4]));
    check(BinaryFunction::Sub, &[&one, &row], 1, &floats([1, 2], &[-2, -4]));
    check(BinaryFunction::Div, &[&row, &floats([1, 1], &[2])], 0, &floats([1, 2], &[1.5, 2.5]));
    check(BinaryFunction::Div, &[&one, &row], 1, &floats([1, 2], &[1.0 / 3.0, 0.2]));

    let (row, one) =
        (tensor([1, 2], &[7i8, 11]).scaled(0.5, 1), tensor([1, 1], &[2i8]).scaled(0.25, -2));
    check(BinaryFunction::Sub, &[&row, &one], 0, &tensor([1, 2], &[2i8, 4]).scaled(1.0, 0));
    check(BinaryFunction::Sub, &[&one, &row], 1, &tensor([1, 2], &[-2i8, -4]).scaled(1.0, 0));
}

#[test]
fn depthwise_scales_follow_the_output_channels() {
    let input = tensor([1, 1, 1, 2], &[4i8, 4]).scaled(1.0, 0);
    let weights = tensor([1, 1, 1, 4], &[1i8; 4]).grouped(
        Granularity::Axis(3),
        &[1.0, 2.0, 3.0, 4.0],
        &[0; 4],
    );
    let expected = tensor([1, 1, 1, 4], &[4i8, 8, 12, 16]).scaled(1.0, 0);
    check(DepthwiseConv2d::new(), &[&input, &weights], 0, &expected);
}

#[test]
fn a_transposed_convolution_has_its_stated_size() {
    let op = TransposeConv2d::new().strides([2, 2]).output_size([3, 3]);
    let operands = [&floats([1; 4], &[1]), &floats([1, 2, 2, 1], &[1; 4])];
    check(op, &operands, 0, &floats([1, 3, 3, 1], &[1, 1, 0, 1, 1, 0, 0, 0, 0]));
}

#[test]
fn cells_beyond_the_padding_never_count() {
    let op = Pool2d::new().function(PoolFunction::Average).ceil_mode(true).count_padding(true);
    let (op, input) = (op.strides([1, 2]), floats([1, 1, 3, 1], &[2, 4, 6]));
    check(op.clone().window([1, 2]), &[&input], 0, &floats([1, 1, 2, 1], &[3, 6]));
    let padded = op.window([1, 3]).pads_after([0, 1]);
    check(padded, &[&input], 0, &floats([1, 1, 2, 1], &[4, 3]));
}

#[test]
fn resizing_follows_each_convention() {
    let cases = [
        (Sampling::HalfPixel, [0.0, 1.0, 3.0, 4.0]),
        (Sampling::AlignCorners, [0.0, 4.0 / 3.0, 8.0 / 3.0, 4.0]),
        (Sampling::Asymmetric, [0.0, 2.0, 4.0, 4.0]),
    ];
    for (sampling, expected) in cases {
        let op =
            Resize::new().size([1, 4]).interpolation(Interpolation::Bilinear).sampling(sampling);
        check(op, &[&floats([1, 1, 2, 1], &[0, 4])], 0, &floats([1, 1, 4, 1], &expected));
    }
}

#[test]
fn empty_tensors_come_in_and_go_out() {
    let (nothing, seven) = (empty([0]), floats([1], &[7]));
    check(Concat::new(), &[&nothing, &seven], 0, &seven);
    check(BinaryFunction::Add, &[&nothing, &seven], 0, &nothing);
}

#[test]
fn a_quantized_value_is_rounded_as_it_would_be_dequantized() {
    for (function, scale, steps) in [(Ceil, 0.1, [10u8, 20, 30]), (Floor, 0.01, [0, 100, 200])] {
        let whole = tensor([3], &steps).scaled(scale, 0);
        check(function, &[&whole], 0, &whole);
    }
}
