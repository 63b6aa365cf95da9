//! Branches, loops, sequences and local functions.

use tenon_graph::DataType::{Bool, Float32, Int64};

use crate::write::{Graph, Message, Node, attribute, flag, floats, ints, node, scalar, tensor};
use crate::{check, check_runs, open};

fn giving(node: Node) -> Graph {
    Graph::default().node(node).output("result", Float32, None)
}

#[test]
fn branches_see_outer_values_and_may_differ_in_shape() {
    let branch = node("If", "choice", "y")
        .graph("then_branch", giving(node("Neg", "doubled", "result")))
        .graph("else_branch", giving(node("ReduceSum", "doubled", "result")));
    // The branch comes before the node that it depends on.
    let graph = Graph::default()
        .input("choice", Bool, "")
        .input("x", Float32, "2")
        .node(branch)
        .node(node("Add", "x x", "doubled"))
        .output("y", Float32, None);
    let x = floats(&[2], &[1.0, 2.0]);
    check_runs(
        open(graph.model(16)).unwrap(),
        &[
            (&[flag(true), x.clone()], &[floats(&[2], &[-2.0, -4.0])]),
            (&[flag(false), x], &[floats(&[1], &[6.0])]),
        ],
    );
}

/// Doubles `x` while it is below 10, at most `count` times, and lists the passes.
pub fn doubling() -> Message {
    let body = Graph::default()
        .input("pass", Int64, "")
        .input("running", Bool, "")
        .input("x", Float32, "")
        .node(node("Add", "x x", "next"))
        .node(node("Less", "next ten", "go_on"))
        .output("go_on", Bool, "")
        .output("next", Float32, "")
        .output("pass", Int64, "");
    Graph::default()
        .input("count", Int64, "")
        .input("x", Float32, "")
        .constant("ten", scalar(10f32))
        .node(node("Less", "x ten", "start"))
        .node(node("Loop", "count start x", "y passes").graph("body", body))
        .output("y", Float32, "")
        .output("passes", Int64, None)
        .model(16)
}

#[test]
fn a_loop_ends_by_its_count_or_its_condition() {
    let inputs = |count: i64, x: f32| [scalar(count), scalar(x)];
    check_runs(
        open(doubling()).unwrap(),
        &[
            (&inputs(9, 1.5), &[scalar(12f32), ints(&[0, 1, 2])]),
            (&inputs(9, 3.0), &[scalar(12f32), ints(&[0, 1])]),
            (&inputs(2, 1.0), &[scalar(4f32), ints(&[0, 1])]),
            (&inputs(9, 11.0), &[scalar(11f32), ints(&[])]),
        ],
    );
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let body = Graph::default()
        .input("sum", Float32, None)
        .input("item", Float32, None)
        .node(node("Add", "sum item", "next"))
        .output("next", Float32, None)
        .output("next", Float32, None);
    let scan = node("Scan", "zero x", "total sums")
        .graph("body", body)
        .int("num_scan_inputs", 1)
        .ints("scan_input_axes", &[-1])
        .ints("scan_input_directions", &[1]);
    let graph = Graph::default()
        .input("x", Float32, None)
        .constant("zero", floats(&[1], &[0.0]))
        .node(scan)
        .output("total", Float32, None)
        .output("sums", Float32, None);
    let expected = [floats(&[1], &[7.0]), floats(&[3, 1], &[4.0, 6.0, 7.0])];
    check(graph.model(16), &[floats(&[1, 3], &[1.0, 2.0, 4.0])], &expected);
}

#[test]
fn sequences_live_inside_a_graph() {
    let negate = giving(node("Neg", "item", "result")).input("item", Float32, None);
    let graph = Graph::default()
        .input("x", Float32, "3")
        .constant("first", scalar(0i64))
        .node(node("SplitToSequence", "x", "items"))
        .node(node("SequenceAt", "items first", "head"))
        .node(node("SequenceErase", "items first", "tail"))
        .node(node("SequenceMap", "tail", "negated").graph("body", negate))
        .node(node("SequenceInsert", "negated head", "turned"))
        .node(node("ConcatFromSequence", "turned", "y").int("axis", 0))
        .output("y", Float32, None);
    check(graph.model(17), &[floats(&[3], &[1.0, 2.0, 3.0])], &[floats(&[3], &[-2.0, -3.0, 1.0])]);
}

fn function(name: &str, inputs: &str, nodes: &[Node]) -> Message {
    let head = Message::default().bytes(1, name).bytes(10, "local").names(4, inputs).names(5, "y");
    nodes.iter().fold(head, |function, node| function.bytes(7, &node.0))
}

#[test]
fn functions_have_attributes_defaults_and_absent_inputs() {
    let slope = attribute("alpha", 1).bytes(21, "slope");
    let nodes = [node("LeakyRelu", "x", "t").with(slope), node("Clip", "t _ limit", "y")];
    let leak = function("Leak", "x limit", &nodes).bytes(11, attribute("slope", 1).float(2, 0.5));
    let graph = Graph::default()
        .input("x", Float32, "2")
        .constant("three", scalar(3f32))
        .node(node("local::Leak", "x", "t"))
        .node(node("local::Leak", "t three", "y").float("slope", 0.25))
        .output("t", Float32, None)
        .output("y", Float32, None);
    let expected = [floats(&[2], &[-4.0, 8.0]), floats(&[2], &[-1.0, 3.0])];
    check(graph.model(16).bytes(25, leak), &[floats(&[2], &[-8.0, 8.0])], &expected);
}

#[test]
fn the_body_s_condition_ends_a_loop_that_was_given_none() {
    let body = Graph::default()
        .input("i", Int64, "1")
        .input("go", Bool, "")
        .node(node("Less", "i last", "again"))
        .output("again", Bool, None)
        .output("i", Int64, None);
    for inputs in ["most _", "_ _"] {
        let graph = Graph::default()
            .input("last", Int64, "")
            .constant("most", scalar(i64::MAX))
            .node(node("Loop", inputs, "y").graph("body", body.clone()))
            .output("y", Int64, None);
        // The counter has the shape that the body declares.
        check(graph.model(18), &[scalar(2i64)], &[tensor(&[3, 1], &[0i64, 1, 2])]);
    }
}
