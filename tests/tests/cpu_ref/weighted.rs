use tenon::graph::layers::{
    Bounds, Conv2d, Conv3d, DepthwiseConv2d, FullyConnected, InputPrecision, IntegerConv2d,
    IntegerMatMul, MatMul, TransposeConv2d,
};
use tenon::graph::{DataType, Granularity};

use crate::support::{Quantized, check, empty, floats, packed, tensor};

#[test]
fn conv2d_pads_strides_and_dilates() {
    let picture = floats([1, 3, 3, 1], &[1, 2, 3, 4, 5, 6, 7, 8, 9]);
    let operands = [&picture, &floats([1, 2, 2, 1], &[1000, 100, 10, 1])];
    check(Conv2d::new(), &operands, &floats([1, 2, 2, 1], &[1245, 2356, 4578, 5689]));
    check(Conv2d::new().dilations([2, 1]), &operands, &floats([1, 1, 2, 1], &[1278, 2389]));
    let padded = Conv2d::new().strides([2, 2]).pads_before([1, 0]).pads_after([0, 1]);
    check(padded, &operands, &floats([1, 2, 2, 1], &[12, 30, 4578, 6090]));
}

#[test]
fn conv2d_keeps_groups_and_pictures_apart() {
    let input = floats([2, 1, 1, 4], &[1, 2, 3, 4, -1, -2, -3, -4]);
    let (weights, bias) =
        (floats([4, 1, 1, 2], &[1, 0, 0, 1, 1, 0, 1, 1]), floats([4], &[2, 0, 0, 0]));
    let op = Conv2d::new().groups(2).activation(Bounds::RELU6);
    check(op, &[&input, &weights, &bias], &floats([2, 1, 1, 4], &[3, 2, 3, 6, 1, 0, 0, 0]));
}

#[test]
fn quantized_padding_is_real_zero() {
    let input = tensor([1, 1, 2, 1], &[104u8, 108]).scaled(0.5, 100);
    let weights = tensor([1, 1, 2, 1], &[11u8, 8]).scaled(1.0, 10);
    let expected = tensor([1, 1, 3, 1], &[48u8, 44, 64]).scaled(0.5, 50);
    let op = Conv2d::new().pads_before([0, 1]).pads_after([0, 1]);
    check(op, &[&input, &weights, &tensor([1], &[6])], &expected);
}

#[test]
fn a_convolution_rounds_twice_and_a_fully_connected_layer_once() {
    let bytes = |shape: &[usize], value: i8, scale| tensor(shape, &[value]).scaled(scale, 0);
    let (pixel, row) = (&[1; 4], &[1; 2]);
    check(Conv2d::new(), &[&bytes(pixel, 5, 1.0), &bytes(pixel, 1, 1.0)], &bytes(pixel, 2, 4.0));
    check(FullyConnected::new(), &[&bytes(row, 5, 1.0), &bytes(row, 1, 1.0)], &bytes(row, 1, 4.0));
}

#[test]
fn int16_sums_exceed_32_bits() {
    let input = tensor([1, 1, 1, 2048], &[16384i16; 2048]).scaled(1.0, 0);
    let weights = tensor([1, 1, 1, 2048], &[-128i8; 2048]).scaled(1.0, 0);
    let expected = tensor([1, 1, 1, 1], &[4096i16]).scaled(1048576.0, 0);
    check(Conv2d::new(), &[&input, &weights, &tensor([1], &[1i64 << 33])], &expected);
}

#[test]
fn depthwise() {
    let input = floats([1, 1, 2, 2], &[1, 2, 3, 4]);
    let weights = floats([1, 1, 2, 2], &[10, 100, 1, 1]);
    check(DepthwiseConv2d::new(), &[&input, &weights], &floats([1, 1, 1, 2], &[13, 204]));
    let doubled = floats([1, 1, 2, 4], &[1, 2, 3, 4, 10, 10, 10, 10]);
    check(DepthwiseConv2d::new(), &[&input, &doubled], &floats([1, 1, 1, 4], &[31, 32, 46, 48]));
}

#[test]
fn transposed_taps_overlap_and_are_cropped() {
    let operands = [&floats([1, 1, 2, 1], &[1, 10]), &floats([1, 1, 3, 1], &[1, 2, 3])];
    let op = TransposeConv2d::new().strides([1, 2]).output_size([1, 5]);
    check(op.clone(), &operands, &floats([1, 1, 5, 1], &[1, 2, 13, 20, 30]));
    check(
        op.dilations([1, 2]).pads_before([0, 2]),
        &operands,
        &floats([1, 1, 5, 1], &[12, 0, 23, 0, 30]),
    );
}

#[test]
fn conv3d() {
    let input = floats([1, 3, 1, 2, 1], &[1, 2, 3, 4, 5, 6]);
    let weights = floats([1, 2, 1, 2, 1], &[1000, 100, 10, 1]);
    let op = Conv3d::new().pads_after([1, 0, 0]);
    check(op, &[&input, &weights], &floats([1, 3, 1, 1, 1], &[1234, 3456, 5600]));
}

#[test]
fn fully_connected() {
    let input = floats([2, 1, 2], &[1, 2, 3, 4]);
    let (weights, bias) = (floats([2, 2], &[10, 1, -1, 0]), floats([2], &[100, 2]));
    let op = FullyConnected::new().activation(Bounds::RELU);
    check(op, &[&input, &weights, &bias], &floats([2, 1, 2], &[112, 1, 134, 0]));
    check(
        FullyConnected::new(),
        &[&empty([1, 0]), &empty([2, 0]), &bias],
        &floats([1, 2], &[100, 2]),
    );

    let many = floats([37, 11], &Vec::from_iter((0..37 * 11).map(|index| index / 11)));
    let sums = floats([37], &Vec::from_iter((0..37).map(|unit| 11 * unit)));
    check(FullyConnected::new(), &[&floats([11], &[1; 11]), &many], &sums);
}

#[test]
fn floats_meet_block_quantized_weights() {
    // The rows are 1 2 3 and -1 -2 -3.
    let nibbles = packed(DataType::Int4, [2, 3], &[0x21, 0xf3, 0xde]);
    let blocks = Granularity::Block { axis: 1, size: 2 };
    let weights = nibbles.grouped(blocks, &[1.0, 10.0, 0.5, 100.0], &[0; 4]);
    check(
        FullyConnected::new(),
        &[&floats([3], &[1, 1, 2]), &weights],
        &floats([2], &[63.0, -601.5]),
    );
}

#[test]
fn mat_mul_transposes_and_broadcasts() {
    let a = [floats([2, 3], &[1, 2, 3, 4, 5, 6]), floats([3, 2], &[1, 4, 2, 5, 3, 6])];
    let b = [floats([3, 2], &[100, 1, 10, 0, 1, 0]), floats([2, 3], &[100, 10, 1, 1, 0, 0])];
    for (i, j) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let op = MatMul::new().transpose_a(i == 1).transpose_b(j == 1);
        check(op, &[&a[i], &b[j]], &floats([2, 2], &[123, 1, 456, 4]));
    }
    let (a, b) = (tensor([2, 1, 1, 1], &[1i64, 1 << 60]), tensor([1, 2, 1, 1], &[3i64, 5]));
    check(MatMul::new(), &[&a, &b], &tensor([2, 2, 1, 1], &[3i64, 5, 3 << 60, 5 << 60]));
    check(MatMul::new(), &[&empty([1, 0]), &empty([0, 2])], &floats([1, 2], &[0, 0]));
    let (a, b) =
        (tensor([1, 2], &[12u8, 14]).scaled(0.5, 10), tensor([2, 1], &[3i8, -4]).scaled(2.0, 0));
    check(MatMul::new(), &[&a, &b], &tensor([1, 1], &[95u8]).scaled(2.0, 100));
}

#[test]
fn integer_mat_mul_subtracts_zero_points_by_row_and_column() {
    let (a, a_zero) = (tensor([2, 2], &[11u8, 12, 203, 204]), tensor([2, 1], &[10u8, 200]));
    let (b, b_zero) = (tensor([2, 2], &[10i8, 127, 1, -128]), tensor([1, 2], &[0i8, -128]));
    check(IntegerMatMul::new(), &[&a, &b, &a_zero, &b_zero], &tensor([2, 2], &[12, 255, 34, 765]));
}

#[test]
fn integer_conv2d_pads_with_the_zero_point() {
    let (x, x_zero) = (tensor([1, 1, 2, 2], &[11u8, 12, 13, 14]), tensor([1], &[10u8]));
    let (w, w_zero) = (tensor([2, 1, 2, 1], &[10i8, 1, -128, 127]), tensor([2], &[0i8, -128]));
    let op = IntegerConv2d::new().groups(2).pads_before([0, 1]);
    check(op, &[&x, &w, &x_zero, &w_zero], &tensor([1, 1, 2, 2], &[1, 510, 13, 1020]));
}

#[test]
fn floats_meet_weights_as_they_are_stored() {
    let (x, sums) = (floats([1, 2], &[0.25, 10.0]), floats([1, 3], &[40.25, 50.5, 60.75]));
    let columns = tensor([2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(tenon::graph::f16::from_f32));
    check(FullyConnected::new().transposed_weights(true), &[&x, &columns], &sums);
    let (x, bytes) =
        (floats([1, 1, 1, 2], &[0.25, 10.0]), tensor([1, 1, 1, 2], &[3i8, 5]).scaled(0.5, 1));
    let op = Conv2d::new().input_precision(InputPrecision::Int8);
    check(op, &[&x, &bytes], &floats([1, 1, 1, 1], &[20.25]));
}
