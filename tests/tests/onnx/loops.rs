//! Loops whose body is compiled once. A compiled file unrolls its loops, and so serves as the oracle.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use tenon::{Cancellation, Error, Limit, LoadOptions, Model, Runtime, Selector, Tensor};
use tenon_graph::DataType::{Bool, Float32, Int32, Int64};

use crate::write::{Graph, Message, Node, flag, floats, ints, node, scalar, tensor};
use crate::{BACKENDS, assert_mentions, check_runs, failure, load, open, run};

fn runtime() -> Runtime {
    tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap()
}

/// A body that takes the turn `i`, the condition `go` and `a`, and gives `again`, `b` and `rows`.
fn body(nodes: impl IntoIterator<Item = Node>, again: &str, rows: &[&str]) -> Graph {
    let ports = Graph::default().input("i", Int64, "").input("go", Bool, "");
    let graph = nodes.into_iter().fold(ports.input("a", Float32, None), Graph::node);
    let graph = graph.output(again, Bool, "").output("b", Float32, None);
    rows.iter().fold(graph, |graph, row| graph.output(row, Float32, None))
}

/// Takes `x` through `count` turns of `body` to `y`.
fn repeat(count: i64, body: Graph) -> Graph {
    let graph = Graph::default().input("x", Float32, "2").constant("count", scalar(count));
    let graph = graph.constant("one", scalar(1f32));
    graph.node(node("Loop", "count _ x", "y").graph("body", body)).output("y", Float32, None)
}

fn counting_up(count: i64) -> Message {
    repeat(count, body([node("Add", "a one", "b")], "go", &[])).model(18)
}

/// Counts up for as long as the least element is below `end`.
fn counting_to(end: f32) -> Message {
    let nodes = [
        node("Add", "a one", "b"),
        node("ReduceMin", "b", "least").int("keepdims", 0),
        node("Less", "least end", "again"),
    ];
    repeat(i64::MAX, body(nodes, "again", &[])).constant("end", scalar(end)).model(18)
}

/// Checks that the model's loops are rolled, and that they give what they give when unrolled.
#[track_caller]
fn check_against_unrolled(file: Message) {
    let (model, runtime, mut random) = (open(file).unwrap(), runtime(), Rng::with_seed(7));
    for backends in BACKENDS {
        let options = LoadOptions::new().backends(backends.iter().copied());
        let compiled = runtime.compile_to_bytes(model.clone(), &options).unwrap();
        let rolled = runtime.load_with(model.clone(), &options).unwrap();
        let unrolled = runtime.load_with(model.clone(), &options.compiled_bytes(compiled)).unwrap();
        assert!(rolled.plans().unwrap().len() > 1 && unrolled.plans().unwrap().len() == 1);
        for _ in 0..3 {
            let inputs = Vec::from_iter(model.inputs().iter().map(|port| {
                let shape = port.default_shape().unwrap();
                let values = (0..shape.iter().product()).map(|_: usize| random.f32() - 0.5);
                floats(&shape, &Vec::from_iter(values))
            }));
            let [found, expected] = [&rolled, &unrolled].map(|it| run(it, &inputs).unwrap());
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found.info(), expected.info());
                let [found, expected] = [found, expected].map(|it| it.as_slice::<f32>().unwrap());
                let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * b.abs().max(1.0);
                assert!(found.iter().zip(expected).all(is_close), "{found:?} is not {expected:?}");
            }
        }
    }
}

#[test]
fn a_long_loop_is_planned_without_data_and_is_as_small_as_a_short_one() {
    let model = open(counting_up(70_000)).unwrap();
    let network = load(model.clone(), BACKENDS[1]).unwrap();
    let layers = network.plans().unwrap().into_iter().map(|plan| plan.graph().layers().len());
    assert_eq!(layers.sum::<usize>(), 1);
    assert_eq!(network.output_infos(&[[2]]).unwrap()[0].shape(), [2]);
    assert_eq!(run(&network, &[floats(&[2], &[0., 1.])]), Ok(vec![floats(&[2], &[7e4, 70_001.])]));

    let no_sums = LoadOptions::new().backends(["CpuRef"]);
    let no_sums = no_sums.forbid(Selector::Kind("Binary".into()), "CpuRef");
    assert_eq!(runtime().support(model.clone(), &no_sums).unwrap().refused.len(), 1);
    assert_eq!(load(model, BACKENDS[0]).unwrap().fallbacks().len(), 1);
}

#[test]
fn a_short_loop_is_unrolled() {
    let network = load(open(counting_up(16)).unwrap(), BACKENDS[1]).unwrap();
    assert_eq!(network.plans().unwrap().len(), 1);
}

#[test]
fn any_number_of_turns_from_data_needs_no_new_plan() {
    let counted = Graph::default().input("count", Int64, "").input("x", Float32, "2");
    let adding =
        node("Loop", "count _ x", "y").graph("body", body([node("Add", "a x", "b")], "go", &[]));
    let counted = open(counted.node(adding).output("y", Float32, None).model(18)).unwrap();
    let options = LoadOptions::new().compile_in_runs(false);
    let counted = runtime().load_with(counted, &options).unwrap();
    let tested = runtime().load_with(open(counting_to(100.)).unwrap(), &options).unwrap();
    for turns in [3, 1, 90, 0, -4, 17] {
        let (x, times) = (floats(&[2], &[1., 2.]), 1. + turns.max(0) as f32);
        let found = run(&counted, &[scalar(turns as i64), x]).unwrap();
        assert_eq!(found, [floats(&[2], &[times, 2. * times])]);
        let found = run(&tested, &[floats(&[2], &[100. - times, 200.])]).unwrap();
        assert_eq!(found, [floats(&[2], &[100., 200. + times])]);
    }
}

#[test]
fn scan_outputs_have_as_many_rows_as_the_data_asks_for() {
    let body = body([node("Add", "a x", "b")], "go", &["a"]);
    let graph = Graph::default().input("count", Int64, "").input("x", Float32, "1");
    let graph = graph.node(node("Loop", "count _ x", "_ y").graph("body", body));
    let network = load(open(graph.output("y", Float32, None).model(18)).unwrap(), BACKENDS[1]);
    for turns in [500, 2, 0, 500, 70] {
        let rows = Vec::from_iter((1..=turns).map(|turn| turn as f32));
        let found = run(network.as_ref().unwrap(), &[scalar(turns as i64), floats(&[1], &[1.])]);
        assert_eq!(found.unwrap(), [floats(&[turns, 1], &rows)]);
    }
}

#[test]
fn a_recurrence_reads_outer_values_and_rows() {
    let nodes = [
        node("Gather", "rows i", "row").int("axis", 1),
        node("Sub", "last i", "back"),
        node("Gather", "rows back", "mirrored").int("axis", 1),
        node("Sigmoid", "w", "invariant"),
        node("MatMul", "a invariant", "mixed"),
        node("Sum", "mixed row mirrored mirrored", "sum"),
        node("Tanh", "sum", "b"),
    ];
    let graph = Graph::default()
        .input("x", Float32, "3 2")
        .input("w", Float32, "2 2")
        .input("negated", Float32, "3 20 2")
        .constant("count", scalar(20i64))
        .constant("last", scalar(-1i64))
        .node(node("Neg", "negated", "rows"))
        .node(
            node("Loop", "count _ x", "y all old same")
                .graph("body", body(nodes, "go", &["b", "a", "w"])),
        );
    let outputs = ["y", "all", "old", "same", "rows"];
    let graph = outputs.iter().fold(graph, |graph, name| graph.output(name, Float32, None));
    check_against_unrolled(graph.model(18));
}

#[test]
fn carried_values_may_trade_places_and_start_in_another_shape() {
    let body = Graph::default()
        .input("i", Int64, "")
        .input("go", Bool, "")
        .input("a", Float32, None)
        .input("b", Float32, None)
        .input("sum", Float32, None)
        .node(node("Add", "sum a", "next"))
        .node(node("Sin", "a", "sine"))
        .output("go", Bool, "");
    let body = ["b", "sine", "next", "next"].iter().fold(body, |it, y| it.output(y, Float32, None));
    let graph = Graph::default()
        .input("x", Float32, "3")
        .constant("count", scalar(21i64))
        .constant("zero", scalar(0f32))
        .node(node("Loop", "count _ x x zero", "p q sum sums").graph("body", body));
    let graph = ["p", "q", "sum", "sums"].iter().fold(graph, |it, y| it.output(y, Float32, None));
    check_against_unrolled(graph.model(18));
}

#[test]
fn loops_nest() {
    let inner = Graph::default()
        .input("j", Int64, "")
        .input("on", Bool, "")
        .input("c", Float32, None)
        .node(node("Cos", "a", "outer"))
        .node(node("Exp", "x", "outermost"))
        .node(node("Sum", "c outer outermost", "s"))
        .node(node("Sigmoid", "s", "d"))
        .output("on", Bool, "")
        .output("d", Float32, None)
        .output("s", Float32, None);
    for (outer_count, inner_count) in [(17, 18), (2, 18), (17, 2)] {
        let nodes = [
            node("Neg", "a", "start"),
            node("Loop", "inner _ start", "end sums").graph("body", inner.clone()),
            node("ReduceMean", "sums", "mean"),
            node("Mul", "end mean", "scaled"),
            node("Reshape", "scaled pair", "b"),
        ];
        let graph = repeat(outer_count, body(nodes, "go", &[]));
        let graph =
            graph.constant("inner", scalar(inner_count as i64)).constant("pair", ints(&[2]));
        check_against_unrolled(graph.model(18));
    }
}

#[test]
fn a_scan_is_rolled_along_any_axis_and_direction() {
    let body = Graph::default()
        .input("sum", Float32, None)
        .input("p", Float32, None)
        .input("q", Float32, None)
        .node(node("Mul", "sum q", "scaled"))
        .node(node("Add", "scaled p", "next"))
        .output("next", Float32, None)
        .output("next", Float32, None)
        .output("p", Float32, None);
    let scan = node("Scan", "first x z", "total sums copies")
        .graph("body", body)
        .int("num_scan_inputs", 2)
        .ints("scan_input_axes", &[-1, 0])
        .ints("scan_input_directions", &[1, 0])
        .ints("scan_output_axes", &[1, 0])
        .ints("scan_output_directions", &[0, 1]);
    let graph = Graph::default().input("x", Float32, "3 19").input("z", Float32, "19 3");
    let graph = graph.constant("first", floats(&[3], &[0., 1., 2.])).node(scan);
    let graph = ["total", "sums", "copies"].iter().fold(graph, |it, y| it.output(y, Float32, None));
    check_against_unrolled(graph.model(16));
}

/// Writes each turn's sum of `x` to the row of `x` that the turn counts from the end.
fn writing_rows(count: i64) -> Message {
    let nodes = [
        node("Sub", "last i", "index"),
        node("ReduceSum", "a first", "row"),
        node("Tanh", "row", "update"),
        node("ScatterND", "a index update", "b"),
    ];
    let graph = Graph::default().input("x", Float32, "20 3").constant("count", scalar(count));
    let graph = graph.constant("last", tensor(&[1, 1], &[-1i64])).constant("first", ints(&[0]));
    let graph = graph
        .node(node("Loop", "count _ x", "y").graph("body", body(nodes, "go", &[])).named("fill"));
    graph.output("y", Float32, None).output("x", Float32, None).model(18)
}

#[test]
fn rows_are_written_in_place_and_only_within_the_tensor() {
    check_against_unrolled(writing_rows(18));
    let plans = load(open(writing_rows(18)).unwrap(), BACKENDS[0]).unwrap().plans().unwrap();
    let mut layers = plans.iter().flat_map(|plan| plan.graph().layers());
    assert!(layers.all(|layer| layer.op.name() != "ScatterNd"));
    let message = failure(writing_rows(21), &[floats(&[20, 3], &[0.; 60])]);
    assert_mentions(&message, &["`fill`", "-21", "size 20"]);
}

#[test]
fn a_loop_that_appends_to_a_sequence_is_rolled() {
    let body = Graph::default()
        .input("i", Int64, "")
        .input("go", Bool, "")
        .input("a", Float32, None)
        .input("list", Float32, None)
        .node(node("Sin", "a", "b"))
        .node(node("SequenceInsert", "list b", "longer"))
        .output("go", Bool, "")
        .output("b", Float32, None)
        .untyped_output("longer");
    for start in [node("SequenceEmpty", "", "start"), node("SequenceConstruct", "x", "start")] {
        let graph = Graph::default()
            .input("x", Float32, "2 3")
            .constant("count", scalar(20i64))
            .constant("fifth", scalar(4i64))
            .node(start)
            .node(node("Loop", "count _ x start", "_ items").graph("body", body.clone()))
            .node(node("ConcatFromSequence", "items", "joined").int("axis", 1))
            .node(node("ConcatFromSequence", "items", "stacked").int("axis", 1).int("new_axis", 1))
            .node(node("SequenceAt", "items fifth", "item"));
        let outputs = ["joined", "stacked", "item"];
        check_against_unrolled(
            outputs.iter().fold(graph, |it, y| it.output(y, Float32, None)).model(18),
        );
    }
}

#[test]
fn a_loop_reads_the_items_of_a_split_tensor() {
    let nodes = [node("SequenceAt", "items i", "item"), node("Sub", "item a", "b")];
    let splits = [
        (node("SplitToSequence", "rows single", "items").int("keepdims", 0), vec![2]),
        (node("SplitToSequence", "rows", "items"), vec![2, 2]),
    ];
    for (split, shape) in splits {
        let graph = repeat(20, body(nodes.clone(), "go", &[])).input("rows", Float32, "2 20");
        let file = graph.constant("single", scalar(1i64)).node(split.int("axis", 1)).model(18);
        let network = load(open(file.clone()).unwrap(), BACKENDS[0]).unwrap();
        assert_eq!(network.output_infos(&[&[2][..], &[2, 20]]).unwrap()[0].shape(), shape);
        check_against_unrolled(file);
    }
}

#[test]
fn weights_that_a_counter_picks_stay_constants() {
    let nodes = [node("Gather", "weights i", "w"), node("MatMul", "a w", "b")];
    let graph = repeat(20, body(nodes, "go", &[]));
    let graph = graph.constant("weights", floats(&[20, 2, 2], &[0.5; 80]));
    assert_eq!(
        load(open(graph.model(18)).unwrap(), BACKENDS[1]).unwrap().plans().unwrap().len(),
        1
    );
}

#[test]
fn what_a_loop_computes_from_constants_can_still_be_a_shape() {
    for (step, size) in [(node("Add", "n two", "m"), 41), (node("Max", "n i", "m"), 19)] {
        let body =
            Graph::default().input("i", Int64, "").input("go", Bool, "").input("n", Int64, "1");
        let body = body.node(step).output("go", Bool, "").output("m", Int64, "1");
        let graph = Graph::default()
            .input("x", Float32, "1")
            .constant("count", scalar(20i64))
            .constant("start", ints(&[1]))
            .constant("two", ints(&[2]))
            .node(node("Loop", "count _ start", "shape").graph("body", body))
            .node(node("Expand", "x shape", "y"))
            .output("y", Float32, None);
        let network = load(open(graph.model(18)).unwrap(), BACKENDS[1]).unwrap();
        assert_eq!(network.output_infos(&[[1]]).unwrap()[0].shape(), [size]);
    }
}

#[test]
fn a_loop_that_never_runs_computes_nothing() {
    let nodes = [node("Gather", "x index", "picked"), node("Add", "a picked", "b")];
    let graph = Graph::default()
        .input("start", Bool, "")
        .input("index", Int64, "")
        .input("x", Float32, "2")
        .constant("count", scalar(20i64))
        .node(node("Loop", "count start x", "y").graph("body", body(nodes, "go", &[])))
        .output("y", Float32, None);
    let x = floats(&[2], &[1., 2.]);
    check_runs(
        open(graph.model(18)).unwrap(),
        &[
            (&[flag(false), scalar(9i64), x.clone()], std::slice::from_ref(&x)),
            (&[flag(true), scalar(1i64), x.clone()], &[floats(&[2], &[41., 42.])]),
        ],
    );
}

#[test]
fn a_loop_whose_shapes_change_goes_turn_by_turn() {
    let nodes = [
        node("Concat", "a x", "b").int("axis", 0),
        node("ReduceSum", "b", "sum").int("keepdims", 0),
        node("Less", "sum end", "again"),
    ];
    let file = repeat(99, body(nodes, "again", &[])).constant("end", scalar(24f32)).model(18);
    let network = load(open(file).unwrap(), BACKENDS[1]).unwrap();
    // Each run follows an earlier one for some turns, and frees values before it turns off.
    for (x, length) in [(3., 8), (1., 24), (6., 4), (2., 12), (0.75, 32), (3., 8)] {
        let found = run(&network, &[floats(&[2], &[x, x])]).unwrap();
        assert_eq!(found, [floats(&[length], &vec![x; length])]);
    }
}

#[test]
fn each_turn_draws_noise_of_its_own() {
    let nodes = [
        node("RandomUniform", "", "r").ints("shape", &[1]).float("seed", 1.0),
        node("Add", "a r", "b"),
    ];
    let graph =
        Graph::default().constant("count", scalar(30i64)).constant("x", floats(&[1], &[0.]));
    let graph =
        graph.node(node("Loop", "count _ x", "sum all").graph("body", body(nodes, "go", &["r"])));
    let model = open(graph.output("sum", Float32, None).output("all", Float32, None).model(22));
    let [network, twin] = [(); 2].map(|()| load(model.clone().unwrap(), BACKENDS[1]).unwrap());
    let outputs = run(&network, &[]).unwrap();
    assert!(network.plans().unwrap().len() > 1);
    assert_eq!(outputs, run(&twin, &[]).unwrap());
    assert_ne!(outputs, run(&network, &[]).unwrap());
    let [sum, all] = [0, 1].map(|index| outputs[index].as_slice::<f32>().unwrap());
    assert_eq!(sum[0], all.iter().sum::<f32>());
    assert!((1..30).all(|turn| !all[..turn].contains(&all[turn])));
}

#[test]
fn an_endless_loop_is_refused() {
    let x = [floats(&[2], &[0., 0.])];
    assert_mentions(&failure(counting_up(i64::MAX), &x), &["the loop", "`run_work`"]);
    let model: Model = open(counting_to(f32::INFINITY)).unwrap();
    let limits = model.limits().with(Limit::RunWork, 1 << 22);
    let network = load(model.with_limits(limits), BACKENDS[1]).unwrap();
    assert_mentions(&run(&network, &x).unwrap_err(), &["turn 10", "`run_work`"]);
}

#[test]
fn only_turns_that_depend_on_data_count_as_data_iterations() {
    let x = [floats(&[2], &[0., 0.])];
    let limited = |file| {
        let model: Model = open(file).unwrap();
        assert_eq!(model.limits().get(Limit::DataIterations), 1 << 24);
        let limits = model.limits().with(Limit::DataIterations, 100);
        load(model.with_limits(limits), BACKENDS[1]).unwrap()
    };
    let refusal = run(&limited(counting_to(f32::INFINITY)), &x).unwrap_err();
    assert_mentions(&refusal, &["has not ended the loop", "101 iterations", "`data_iterations`"]);
    assert_eq!(run(&limited(counting_up(500)), &x).unwrap(), [floats(&[2], &[500.; 2])]);
    // The count starts anew in each run.
    let network = limited(counting_to(100.));
    for _ in 0..2 {
        assert_eq!(run(&network, &x).unwrap(), [floats(&[2], &[100.; 2])]);
    }
}

#[test]
fn each_turn_can_be_watched_and_the_run_cancelled() {
    let (cancellation, sums) = (Cancellation::new(), Arc::new(AtomicUsize::new(0)));
    let (canceller, counted) = (cancellation.clone(), sums.clone());
    let options = LoadOptions::new().on_tensor(move |layer, _, _| {
        if layer.op.name() == "Binary" && counted.fetch_add(1, Ordering::Relaxed) == 99 {
            canceller.cancel();
        }
    });
    let network = runtime().load_with(open(counting_to(f32::INFINITY)).unwrap(), &options).unwrap();
    let (x, options) =
        (floats(&[2], &[0., 0.]), tenon::RunOptions::new().cancellation(&cancellation));
    let outcome = network.run_allocating(&[x.view()], &options, |_, _| unreachable!());
    assert!(matches!(outcome, Err(Error::Cancelled)));
    assert_eq!(sums.load(Ordering::Relaxed), 100);
}

#[test]
fn a_sample_of_the_turns_can_be_tried_on_their_own() {
    let network = load(open(counting_up(20)).unwrap(), BACKENDS[0]).unwrap();
    let stages = network.session().stages_for(&[floats(&[2], &[0., 0.]).view()]).unwrap();
    let first = |inputs: &[Tensor]| inputs[0].as_slice::<f32>().unwrap()[0];
    let seen = Vec::from_iter(stages.iter().map(|stage| first(&stage.inputs)));
    assert_eq!(seen, [0., 0., 1., 2., 4., 8., 16., 20.]);
}

#[test]
fn a_counter_that_overflows_ends_its_loop() {
    let body = Graph::default().input("i", Int64, "").input("go", Bool, "");
    let body = (body.input("j", Int32, "").input("a", Float32, None))
        .node(node("Add", "j step", "next"))
        .node(node("Less", "j next", "again"))
        .node(node("Add", "a x", "b"))
        .output("again", Bool, "")
        .output("next", Int32, "")
        .output("b", Float32, None);
    let graph = Graph::default()
        .input("x", Float32, "1")
        .constant("count", scalar(100i64))
        .constant("start", scalar(i32::MAX - 30))
        .constant("step", scalar(1i32))
        .node(node("Loop", "count _ start x", "last y").graph("body", body))
        .output("y", Float32, None);
    check_runs(
        open(graph.model(18)).unwrap(),
        &[(&[floats(&[1], &[1.])], &[floats(&[1], &[32.])])],
    );
}
