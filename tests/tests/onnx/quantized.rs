//! QDQ, QOperator and dynamically quantized models.

use tenon_graph::DataType::{Float32, Int8};

use crate::write::{Graph, floats, node, scalar, tensor};
use crate::{BACKENDS, check, check_node, load, open};

#[test]
fn quantizing_rounds_ties_to_even_and_saturates() {
    let inputs = [floats(&[4], &[1.0, 3.0, 5.0, 1000.0]), scalar(2f32), scalar(1u8)];
    let expected = [tensor(&[4], &[1u8, 3, 3, 255])];
    check_node(13, node("QuantizeLinear", "a b c", "y"), &inputs, &expected);
}

#[test]
fn scales_lie_along_an_axis_or_in_blocks() {
    let x = tensor(&[2, 3], &[1i8, 2, 3, 4, 5, 6]);
    let by_row = [x.clone(), floats(&[2], &[1.0, 10.0]), tensor(&[2], &[0i8, 4])];
    let expected = [floats(&[2, 3], &[1.0, 2.0, 3.0, 0.0, 10.0, 20.0])];
    check_node(13, node("DequantizeLinear", "a b c", "y").int("axis", 0), &by_row, &expected);
    let by_block = [x, floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0])];
    let expected = [floats(&[2, 3], &[1.0, 2.0, 6.0, 12.0, 15.0, 24.0])];
    check_node(21, node("DequantizeLinear", "a b", "y").int("block_size", 2), &by_block, &expected);
}

/// Two channels with a multiplier of 2, and a scale for each filter.
fn depthwise() -> Graph {
    Graph::default()
        .input("x", Int8, "1 2 1 1")
        .constant("w", tensor(&[4, 1, 1, 1], &[1i8; 4]))
        .constant("scales", floats(&[4], &[1.0, 2.0, 3.0, 4.0]))
        .constant("zeros", tensor(&[4], &[0i8; 4]))
        .constant("one", scalar(1f32))
        .constant("zero", scalar(0i8))
        .output("y", Int8, None)
}

#[test]
fn both_quantized_forms_become_one_integer_convolution() {
    let operator = node("QLinearConv", "x one zero w scales zeros one zero", "y").int("group", 2);
    let spelt_out = depthwise()
        .node(node("DequantizeLinear", "x one zero", "real_x"))
        .node(node("DequantizeLinear", "w scales zeros", "real_w").int("axis", 0))
        .node(node("Conv", "real_x real_w", "real_y").int("group", 2))
        .node(node("QuantizeLinear", "real_y one zero", "y"));
    for graph in [depthwise().node(operator), spelt_out] {
        let inputs = [tensor(&[1, 2, 1, 1], &[4i8, 4])];
        let file = graph.model(13);
        check(file.clone(), &inputs, &[tensor(&[1, 4, 1, 1], &[4i8, 8, 12, 16])]);
        let plan = load(open(file).unwrap(), BACKENDS[0]).unwrap().plan().unwrap();
        let graph = plan.graph();
        assert!(graph.layers().iter().any(|layer| layer.op.name() == "DepthwiseConv2d"));
        let mut results = graph.layers().iter().flat_map(|layer| &layer.outputs);
        assert!(results.all(|&result| graph.info(result).data_type() == Int8));
    }
}

#[test]
fn a_bias_joins_its_product_unless_the_range_between_them_stands_for_a_clip() {
    // The product's range ends just below 16.
    for (result, expected) in
        [("/fc/MatMul_output_0", [3i8, 54, 20, 70]), ("/act/Clip_output_0", [3, 54, 16, 66])]
    {
        let rounding = node("QuantizeLinear", &format!("{result} eighth zero"), "product");
        let graph = Graph::default()
            .input("x", Int8, "1 2 2")
            .constant("w", tensor(&[2, 2], &[1i8, 0, 0, 1]))
            .constant("b", tensor(&[2], &[0i8, 50]))
            .constant("one", scalar(1f32))
            .constant("eighth", scalar(0.125f32))
            .constant("zero", scalar(0i8))
            .node(node("DequantizeLinear", "x one zero", "real_x"))
            .node(node("DequantizeLinear", "w one zero", "real_w"))
            .node(node("DequantizeLinear", "b one zero", "real_b"))
            .node(node("MatMul", "real_x real_w", result).named("/fc/MatMul"))
            .node(rounding.named(&format!("{result}_QuantizeLinear")))
            .node(node("DequantizeLinear", "product eighth zero", "real_product"))
            .node(node("Add", "real_b real_product", "real_y"))
            .node(node("QuantizeLinear", "real_y one zero", "y"))
            .output("y", Int8, None);
        let x = tensor(&[1, 2, 2], &[3i8, 4, 20, 20]);
        check(graph.model(13), &[x], &[tensor(&[1, 2, 2], &expected)]);
    }
}

#[test]
fn a_quantized_difference_keeps_its_operands_in_order() {
    let graph = Graph::default()
        .input("x", Int8, "1 2")
        .constant("c", tensor(&[1], &[4i8]))
        .constant("half", scalar(0.5f32))
        .constant("quarter", scalar(0.25f32))
        .constant("zero", scalar(0i8))
        .node(node("DequantizeLinear", "x half", "real_x"))
        .node(node("DequantizeLinear", "c quarter", "real_c"))
        .node(node("Sub", "real_x real_c", "difference"))
        .node(node("QuantizeLinear", "difference quarter zero", "stored"))
        .node(node("DequantizeLinear", "stored quarter zero", "y"))
        .output("y", Float32, None);
    check(graph.model(13), &[tensor(&[1, 2], &[6i8, 10])], &[floats(&[1, 2], &[2.0, 4.0])]);
}

#[test]
fn an_integer_convolution_pads_with_the_zero_point() {
    let inputs = [tensor(&[1, 1, 2], &[11u8, 13]), tensor(&[1, 1, 2], &[2u8, 3]), scalar(10u8)];
    let conv = node("ConvInteger", "a b c", "y").ints("pads", &[1, 1]);
    check_node(13, conv, &inputs, &[tensor(&[1, 1, 3], &[3i32, 11, 6])]);
}

#[test]
fn dynamic_quantization_uses_the_range_of_each_input() {
    // The range is 255 wide, so the scale is 1 and 0.4 is lost.
    let x = floats(&[1, 3], &[-55.0, 0.4, 200.0]);
    let inputs = [x, tensor(&[3, 1], &[1i8, 100, 2]), scalar(0.5f32)];
    let product = node("com.microsoft::DynamicQuantizeMatMul", "a b c", "y");
    check_node(13, product, &inputs, &[floats(&[1, 1], &[172.5])]);
}

#[test]
fn four_bit_weights_have_a_scale_and_zero_point_for_each_block() {
    // 17 weights in two blocks of 16: 1, 2, 1, 2, … less 1, then 5 less 3.
    let packed = [[0x21u8; 8], [0xf5; 8]].concat();
    let product = node("com.microsoft::MatMulNBits", "x w scales zeros", "y");
    let graph = Graph::default()
        .input("x", Float32, "1 17")
        .constant("w", tensor(&[1, 2, 8], &packed))
        .constant("scales", floats(&[2], &[1.0, 100.0]))
        .constant("zeros", tensor(&[1], &[0x31u8]))
        .node(product.int("K", 17).int("N", 1).int("block_size", 16))
        .output("y", Float32, None);
    check(graph.model(17), &[floats(&[1, 17], &[1.0; 17])], &[floats(&[1, 1], &[208.0])]);
}
