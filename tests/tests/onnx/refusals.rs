//! What is unsupported or invalid is refused when the model is opened.

use tenon_graph::DataType::{Bool, Float32};

use crate::write::{Graph, Message, header, node, scalar};
use crate::{assert_mentions, failure, open, sketched};

fn one_input() -> Graph {
    Graph::default().input("x", Float32, "n")
}

#[test]
fn everything_unsupported_is_listed_at_once() {
    let branch = Graph::default()
        .node(node("StringSplit", "x", "d").named("inner"))
        .output("d", Float32, "");
    let graph = one_input()
        .input("choice", Bool, "")
        .initializer(header("words", 8, &[1]).bytes(6, "word"))
        .node(node("Relu", "x", "a").named("fine"))
        .node(node("Frobnicate", "a", "b").named("unknown"))
        .node(node("Pad", "b x", "c").text("mode", "spiral").named("value"))
        .node(node("Relu", "c", "d").int("leak", 1).named("extra"))
        .node(node("Cast", "d", "e").int("to", 17).named("narrow"))
        .node(node("Identity", "words", "f").named("text"))
        .node(node("Gelu", "e", "g").named("early"))
        .node(node("Concat", "g g", "h").float("axis", 0.0).named("kind"))
        .node(node("vendor::Magic", "h", "undeclared"))
        .node(
            node("If", "choice", "y")
                .graph("then_branch", branch.clone())
                .graph("else_branch", branch),
        )
        .output("y", Float32, None)
        .output("f", Float32, None)
        .untyped_output("undeclared");
    let message = open(graph.model(13)).unwrap_err();
    for parts in [
        ["`unknown`", "Frobnicate"],
        ["`value`", "spiral"],
        ["`extra`", "`leak`"],
        ["`narrow`", "float8"],
        ["`text`", "string"],
        ["`early`", "opset 13"],
        ["`kind`", "`axis`"],
        ["ONNX Runtime can run such nodes", "TenonExecutionProvider"],
        ["`undeclared`", "vendor::Magic"],
        ["`inner`", "StringSplit"],
    ] {
        let is_listed = message.lines().any(|line| parts.iter().all(|part| line.contains(part)));
        assert!(is_listed, "no line has {parts:?} in: {message}");
    }
    assert!(!message.contains("`fine`"), "{message}");
}

#[test]
fn opsets_whose_meaning_is_unknown_are_refused() {
    let graph = one_input().node(node("Add", "x x", "y")).output("y", Float32, None);
    assert_mentions(&open(graph.clone().model(6)).unwrap_err(), &["Add", "opset 6"]);
    assert_mentions(&open(graph.model(1000)).unwrap_err(), &["Add", "opset 1000"]);
}

#[test]
fn a_graph_that_contradicts_itself_is_refused() {
    for (nodes, reason) in [
        ([("x", "a"), ("ghost", "y")], "nothing defines `ghost`"),
        ([("y", "a"), ("a", "y")], "depends on itself"),
        ([("x", "y"), ("x", "y")], "`y` is defined twice"),
    ] {
        let graph = nodes.iter().fold(one_input(), |graph, (x, y)| graph.node(node("Relu", x, y)));
        assert_mentions(&open(graph.output("y", Float32, None).model(13)).unwrap_err(), &[reason]);
    }
}

#[test]
fn a_foreign_operator_with_declared_outputs_is_left_to_the_plugins() {
    let file = Graph::default()
        .input("x", Float32, "")
        .node(node("vendor::Magic", "x", "y").named("spell"))
        .output("y", Float32, "")
        .model(13);
    assert!(open(file.clone()).is_ok());
    assert_mentions(&failure(file, &[scalar(1f32)]), &["spell", "vendor::Magic"]);
}

#[test]
fn a_foreign_operator_in_a_function_does_not_take_the_type_of_a_namesake() {
    let function = Message::default().bytes(1, "f").names(4, "x").names(5, "y");
    let function = function.bytes(7, node("vendor::Magic", "x", "y").0);
    let graph =
        one_input().node(node("f", "x", "a")).node(node("IsNaN", "a", "y")).output("y", Bool, "n");
    let message = open(graph.model(13).bytes(25, function)).unwrap_err();
    assert_mentions(&message, &["vendor::Magic", "declares the types"]);
}

#[test]
fn a_mapped_body_gives_as_many_outputs_as_its_node() {
    let file = sketched::file("SequenceEmpty ; SequenceMap $0 body:{1,0,0}").unwrap();
    assert_mentions(&open(Message(file)).unwrap_err(), &["SequenceMap", "must give 1 outputs"]);
}
