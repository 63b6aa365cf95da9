//! Graphs as editors, converters and optimizers leave them.

use tenon_graph::DataType::{Bool, Float32, Int8, Int64};

use crate::write::{Graph, Message, flag, flags, floats, ints, node, scalar, tensor};
use crate::{assert_mentions, check, check_runs, failure, open};

#[test]
fn a_node_that_no_output_needs_may_be_unsupported() {
    let graph = Graph::default()
        .input("x", Float32, None)
        .node(node("Cast", "x", "text").int("to", 8))
        .node(node("StringSplit", "text", "words counts"))
        .node(node("Neg", "x", "y"))
        .output("y", Float32, None);
    check(graph.clone().model(29), &[scalar(2f32)], &[scalar(-2f32)]);
    let needed = graph.output("counts", Int64, None).model(29);
    assert_mentions(&failure(needed, &[]), &["Cast", "StringSplit"]);
}

#[test]
fn an_output_needs_no_type() {
    let branch = || Graph::default().node(node("ArgMax", "x", "best")).untyped_output("best");
    let graph = Graph::default()
        .input("x", Float32, "2")
        .constant("yes", flag(true))
        .node(node("Neg", "x", "negated"))
        .node(node("Less", "negated x", "is_positive"))
        .node(
            node("If", "yes", "place")
                .graph("then_branch", branch())
                .graph("else_branch", branch()),
        );
    let graph = ["negated", "is_positive", "place"].into_iter().fold(graph, Graph::untyped_output);
    let model = open(graph.model(21)).unwrap();
    assert!(model.outputs().iter().map(|port| port.data_type).eq([Float32, Bool, Int64]));
    let expected = [floats(&[2], &[1.0, -2.0]), flags(&[2], &[0, 1]), ints(&[1])];
    check_runs(model, &[(&[floats(&[2], &[-1.0, 2.0])], &expected)]);
}

#[test]
fn an_initializer_that_is_an_input_can_be_fed() {
    let graph = Graph::default()
        .input("scale", Float32, "")
        .input("x", Float32, "")
        .constant("scale", scalar(3f32))
        .constant("codes", scalar(2i8))
        .node(node("DequantizeLinear", "codes scale", "gain"))
        .node(node("Mul", "x gain", "y"))
        .output("y", Float32, None);
    let model = open(graph.model(21)).unwrap();
    assert_eq!((&*model.inputs()[0].name, &*model.optional_inputs()[0].name), ("x", "scale"));
    check_runs(model.clone(), &[(&[scalar(1f32)], &[scalar(6f32)])]);

    let fed = model.feeding("scale").unwrap();
    assert!(fed.optional_inputs().is_empty());
    let [ten, twenty] = [10f32, 20.0].map(|scale| [scalar(1f32), scalar(scale)]);
    check_runs(fed, &[(&ten, &[scalar(20f32)]), (&twenty, &[scalar(40f32)])]);
    assert_mentions(
        &model.feeding("codes").unwrap_err().to_string(),
        &["no optional input `codes`"],
    );
}

#[test]
fn the_last_of_two_initializers_holds() {
    let graph = Graph::default().constant("w", scalar(1f32)).constant("w", scalar(2f32));
    let graph = graph.node(node("Neg", "w", "y")).output("y", Float32, None);
    check(graph.model(21), &[], &[scalar(-2f32)]);
}

#[test]
fn a_scalar_may_be_fed_with_axes_of_one() {
    let graph = Graph::default().input("x", Float32, "").node(node("Neg", "x", "y"));
    let file = graph.output("y", Float32, "").model(21);
    check(file.clone(), &[floats(&[1], &[2.0])], &[floats(&[1], &[-2.0])]);
    assert_mentions(&failure(file, &[floats(&[2], &[0.0; 2])]), &["`x` must be float32[]"]);
}

#[test]
fn onnx_runtime_s_domain_needs_no_import() {
    let graph = Graph::default()
        .input("x", Int8, None)
        .constant("scale", scalar(1f32))
        .constant("zero", scalar(0i8))
        .node(
            node("com.microsoft::QLinearLeakyRelu", "x scale zero scale zero", "y")
                .float("alpha", 0.5),
        )
        .output("y", Int8, None);
    let file =
        Message::default().int(1, 10).bytes(7, graph.0).bytes(8, Message::default().int(2, 18));
    check(file, &[scalar(-8i8)], &[scalar(-4i8)]);
}

#[test]
fn a_file_for_one_processor_points_to_the_original() {
    let reorder = node("com.microsoft.nchwc::ReorderInput", "x", "y");
    let graph = Graph::default().input("x", Float32, "1").node(reorder).output("y", Float32, "1");
    assert_mentions(&failure(graph.model(21), &[]), &["ReorderInput", "use the original"]);
}

#[test]
fn an_embedding_may_be_tied_to_packed_weights_through_a_reshape() {
    let codes = Vec::from_iter([0x99u8; 8].into_iter().chain([0xaa; 8]));
    let gather = node("com.microsoft::GatherBlockQuantized", "table token scales", "row");
    let product =
        node("com.microsoft::MatMulNBits", "row codes scales", "y").int("K", 16).int("N", 2);
    let graph = Graph::default()
        .input("token", Int64, "1")
        .constant("codes", tensor(&[2, 1, 8], &codes))
        .constant("scales", floats(&[2, 1], &[1.0, 0.25]))
        .constant("shape", ints(&[2, -1]))
        .node(node("Reshape", "codes shape", "table"))
        .node(gather.int("block_size", 16))
        .node(product.int("block_size", 16))
        .output("y", Float32, None);
    check(graph.model(21), &[ints(&[1])], &[floats(&[1, 2], &[8.0, 4.0])]);
}
