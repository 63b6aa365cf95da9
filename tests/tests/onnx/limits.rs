//! A small file that asks for too much is refused in the name of a limit.

use tenon::{ImportOptions, Limits, Model};
use tenon_graph::DataType::{Bool, Float32, Int64};
use tenon_graph::Limit::{
    FoldingWork, Layers, LoopIterations, Nesting, Rank, TensorBytes, TotalBytes,
};

use crate::damage::specialize::{assert_exceeds, assert_exceeds_default, assert_needs};
use crate::write::{Graph, Message, Node, attribute, flag, header, node, scalar};
use crate::{open, sketched};

fn file(sketch: &str) -> Vec<u8> {
    sketched::file(sketch).unwrap()
}

#[test]
fn each_limit_can_be_met_exactly() {
    for (sketch, limit, needed) in [
        ("Relu f32[1,1,1,1,1]", Rank, 5),
        ("Expand f32[1] i64[2]=10,10", TensorBytes, 400),
        ("Loop i64[]=7 _ f32[2] body:{3,1,2} > f32[]", LoopIterations, 7),
        ("Loop i64[]=7 bool[] f32[2] body:{3,1,2} > f32[]", LoopIterations, 7),
        ("Scan f32[7,2] num_scan_inputs:1 body:{1,0}", LoopIterations, 7),
        ("RNN f32[7,1,2] f32[1,4,2] f32[1,4,4] activations:Softsign+Softsign", LoopIterations, 7),
        ("If bool[] then_branch:{0,0} else_branch:{0,0}", Nesting, 2),
    ] {
        assert_needs(&file(sketch), limit, needed);
    }
}

#[test]
fn huge_requests_are_refused_by_default_before_any_work() {
    for (sketch, limit) in [
        ("Relu f32[65536,65536,65536]", TensorBytes),
        ("ConstantOfShape i64[2]=16777216 > f32[]", TensorBytes),
        ("Range i64[]=0 i64[]=9223372036854775807 i64[]=1", TensorBytes),
        ("Range f32[]=0 f32[]=1e9 f32[]=1", FoldingWork),
        ("HannWindow i64[]=1000000000 > f32[]", FoldingWork),
        ("Resize f32[1,1,2] _ _ i64[3]=1,1,1000000000", FoldingWork),
        ("Unique f32[1000000000,0] axis:0", FoldingWork),
        ("Reshape f32[1] i64[100000000]", FoldingWork),
        ("Loop i64[]=9223372036854775807 _ f32[2] body:{3,1,2} > f32[]", LoopIterations),
        ("SplitToSequence f32[1000000000]", LoopIterations),
        ("GRU f32[1000000,1,2] f32[1,3,2] f32[1,3,1] activations:Sigmoid+Softsign", LoopIterations),
    ] {
        assert_exceeds_default(&file(sketch), limit);
    }
}

#[test]
fn a_number_above_32_bits_is_not_taken_for_its_low_bits() {
    let runtime = tenon_tests::builder().build().unwrap();
    let load = |pad: i64| {
        let file = file(&format!("Pad f32[2] i64[2]=0,{pad}"));
        runtime.load(Model::from_bytes(file, &ImportOptions::default()).unwrap())
    };
    for sign in [1, -1] {
        assert!(load(sign).is_ok() && load(sign * ((1 << 32) + 1)).is_err());
    }
}

#[test]
fn sparse_tensors_count_at_their_dense_size() {
    let sparse = |name| {
        let parts =
            Message::default().bytes(1, header(name, 1, &[0])).bytes(2, header("", 7, &[0]));
        parts.ints(3, &[1 << 18])
    };
    let graph = Graph(Message::default().bytes(15, sparse("a")).bytes(15, sparse("b")));
    assert_exceeds(&graph.output("a", Float32, None).model(13).0, TotalBytes, 3 << 19);
}

/// Branches within branches, with the model's own graph `depth` in all.
fn nested(depth: usize) -> Vec<u8> {
    let end = || Graph::default().output("x", Float32, "2");
    let inner = (1..depth).fold(end(), |inner, _| {
        let branch = node("If", "c", "y").graph("then_branch", inner).graph("else_branch", end());
        Graph::default().node(branch).output("y", Float32, "2")
    });
    inner.input("x", Float32, "2").input("c", Bool, "").model(13).0
}

#[test]
fn subgraphs_nest_as_deep_as_the_limit_without_exhausting_the_stack() {
    assert_needs(&nested(32), Nesting, 32);
    assert_exceeds_default(&nested(300), Nesting);
}

/// A model that calls the function `f0`. Each function `f{i}` has the nodes `body(i)`.
fn functions(count: usize, caller: Node, body: impl Fn(usize) -> Vec<Node>) -> Vec<u8> {
    let graph = Graph::default().input("x", Float32, "2").node(caller).output("y", Float32, "2");
    let function = |index| {
        let head = Message::default().bytes(1, format!("f{index}")).names(4, "x").names(5, "y");
        body(index).into_iter().fold(head, |function, node| function.bytes(7, node.0))
    };
    (0..count).fold(graph.model(13), |model, index| model.bytes(25, function(index))).0
}

#[test]
fn functions_cannot_multiply_a_model_without_end() {
    let call = |index: usize, input, output| node(&format!("f{index}"), input, output);
    assert_exceeds_default(&functions(1, call(0, "x", "y"), |_| vec![call(0, "x", "y")]), Nesting);

    let doubling = |index| match index {
        30 => vec![node("Relu", "x", "y")],
        _ => vec![call(index + 1, "x", "half"), call(index + 1, "half", "y")],
    };
    assert_exceeds(&functions(31, call(0, "x", "y"), doubling), Layers, 1000);
    assert_exceeds(&functions(31, call(0, "x", "y"), doubling), TotalBytes, 1 << 20);
    // Each node's name begins with its caller's.
    let long_name = call(0, "x", "y").named(&"n".repeat(10_000));
    assert_exceeds(&functions(31, long_name, doubling), FoldingWork, 1 << 24);
}

#[test]
fn no_setting_lets_a_function_exhaust_the_stack() {
    let call = || node("f0", "x", "y");
    let mut options = ImportOptions::default();
    options.limits = Limits::NONE;
    let error = Model::from_bytes(functions(1, call(), |_| vec![call()]), &options).unwrap_err();
    assert!(error.to_string().contains("calls itself"), "{error}");
}

#[test]
fn each_copy_of_a_functions_constants_counts() {
    let zeros = header("", 7, &[1000]);
    for value in [zeros.clone().bytes(7, [0; 1000]), zeros.bytes(9, [0; 8000])] {
        let body = |index| match index {
            8 => vec![node("Constant", "", "y").with(attribute("value", 4).bytes(5, &value))],
            _ => {
                [("x", "a"), ("a", "y")].map(|(x, y)| node(&format!("f{}", index + 1), x, y)).into()
            }
        };
        assert_exceeds(&functions(9, node("f0", "x", "y"), body), TotalBytes, 1 << 20);
    }
}

#[test]
fn a_sequence_counts_in_each_pass_that_carries_it() {
    let sketch =
        "SplitToSequence f32[1000] ; Loop i64[]=1000 _ $0 body:{3,1,2} ; SequenceAt $1 i64[]=0";
    assert_exceeds(&file(sketch), TotalBytes, 1 << 20);
}

#[test]
fn loops_within_loops_count_together() {
    let body =
        || Graph::default().input("i", Int64, "").input("go", Bool, "").output("go", Bool, "");
    let repeat = |graph: Graph, body| {
        graph.node(node("Loop", "_ always", "y").graph("body", body)).output("y", Int64, None)
    };
    let outer = repeat(body(), body().output("i", Int64, ""));
    let endless = repeat(Graph::default(), outer).constant("always", flag(true));
    assert_exceeds(&endless.clone().model(13).0, Layers, 1000);
    assert_exceeds(&endless.model(13).0, LoopIterations, 1000);
}

#[test]
fn the_layers_of_a_long_loop_count_as_memory() {
    let body =
        Graph::default().input("i", Int64, "").input("go", Bool, "").input("a", Float32, "2");
    let body = body.node(node("Mish", "a", "b")).output("go", Bool, "").output("b", Float32, "2");
    let graph = Graph::default().input("x", Float32, "2").constant("turns", scalar(65_000i64));
    let graph = graph.node(node("Loop", "turns _ x", "y").graph("body", body));
    assert_exceeds(&graph.output("y", Float32, "2").model(18).0, TotalBytes, 1 << 20);
}

#[test]
fn inputs_count_before_anybody_allocates_them() {
    assert_needs(&file("Add f32[100000] f32[100000]"), TotalBytes, 800_000);
}

#[test]
fn a_file_of_countless_empty_parts_is_not_decoded() {
    let parts = |tag| Graph((0..10_000).fold(Message::default(), |all, _| all.bytes(tag, "")));
    assert_exceeds(&parts(1).model(13).0, Layers, 1000);
    assert_exceeds(&parts(5).model(13).0, TotalBytes, 1 << 20);
}

#[test]
fn a_message_does_not_repeat_a_long_list_in_full() {
    for (operator, list) in [("MaxPool", "kernel_shape"), ("Transpose", "perm")] {
        let wrong = node(operator, "x", "y").ints(list, &[-1; 10_000]);
        let graph =
            Graph::default().input("x", Float32, "2").node(wrong).output("y", Float32, None);
        let message = open(graph.model(13)).unwrap_err();
        assert!(message.contains("[-1, -1") && message.len() < 2500, "{message}");
    }
}
