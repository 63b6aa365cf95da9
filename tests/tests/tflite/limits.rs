//! A small file that asks for too much is refused in the name of a limit.

use tenon_graph::Limit::{
    FoldingWork, Layers, LoopIterations, Nesting, Rank, TensorBytes, TotalBytes,
};
use tenon_graph::Limits;

use crate::damage::specialize::{assert_exceeds, assert_exceeds_default, assert_needs};
use crate::flat::Field::Int;
use crate::writer::{BOOL, File, Subgraph, builtin, float, tensor};
use crate::{code, import, run_on_zeros, sketched, storage};

fn file(sketch: &str) -> Vec<u8> {
    sketched::file(sketch).unwrap()
}

#[test]
fn each_limit_can_be_met_exactly() {
    for (file, limit, needed) in [
        (file("TANH@28 f32[1,1,1,1,1]"), Rank, 5),
        (file("FILL@94 i32[2]=10 f32[] > f32[]"), TensorBytes, 400),
        (file("ADD@0 !f32[1000] !f32[1000] > f32[]"), TotalBytes, 8000),
        (file("ADD@0 i64[250]=1 i64[250]=1"), TotalBytes, 4000),
    ] {
        assert_needs(&file, limit, needed);
    }
}

#[test]
fn huge_requests_are_refused_by_default_before_any_work() {
    for (sketch, limit) in [
        ("TANH@28 f32[65536,65536,65536]", TensorBytes),
        ("TANH@28 !f32[65536,65536,65536] > f32[]", TensorBytes),
        ("RANGE@96 i32[]=0 i32[]=2000000000 i32[]=1", FoldingWork),
        ("ONE_HOT@85 i32[] i32[]=2000000000 f32[] f32[] > f32[]", FoldingWork),
        ("UNIQUE@103 i8[2000000000] > i8[] i32[]", FoldingWork),
    ] {
        assert_exceeds_default(&file(sketch), limit);
    }
}

#[test]
fn sparse_tensors_count_at_their_dense_size() {
    assert_exceeds(&File::from(storage::sparse_product()).bytes(), TotalBytes, 8);
}

/// A subgraph that calls each of these in turn.
fn calling(callees: &[i32]) -> Subgraph {
    let mut graph = Subgraph::default();
    let x = graph.input(float(&[1]));
    let call = |x, &callee| graph.apply(builtin(31).options(16, &[Int(callee)]), &[x], float(&[1]));
    let y = callees.iter().fold(x, call);
    graph.returning(&[y])
}

#[test]
fn calls_nest_as_deep_as_the_limit_without_exhausting_the_stack() {
    let chain = Vec::from_iter((1..32).map(|next| calling(&[next])).chain([calling(&[])]));
    assert_needs(&File::new(chain).bytes(), Nesting, 32);
    assert_exceeds_default(&File::from(calling(&[0])).bytes(), Nesting);
}

#[test]
fn no_setting_lets_a_call_exhaust_the_stack() {
    let model = import(calling(&[0])).unwrap().with_limits(Limits::NONE);
    let error = run_on_zeros(&model).unwrap_err();
    assert!(error.to_string().contains("calls itself"), "{error}");
}

#[test]
fn calls_cannot_multiply_a_model_without_end() {
    let doubling = Vec::from_iter((1..31).map(|next| calling(&[next; 2])).chain([calling(&[])]));
    assert_exceeds(&File::new(doubling).bytes(), Layers, 1000);
}

#[test]
fn an_endless_loop_ends_at_the_limit() {
    let repeat = builtin(code::WHILE).options(93, &[Int(1), Int(2)]);
    let mut condition = Subgraph::default();
    condition.input(float(&[1]));
    let always = condition.tensor(tensor(BOOL, &[]).data(&[1u8]));
    let main = Subgraph::single(repeat, &[float(&[1])], &[float(&[1])]);
    let file = File::new([main, condition.returning(&[always]), calling(&[])]);
    assert_exceeds(&file.bytes(), LoopIterations, 1000);
}

#[test]
fn a_long_name_cannot_be_copied_without_end() {
    let mut graph = Subgraph::default();
    let x = graph.input(float(&[1]).named(&"n".repeat(10_000)));
    assert_exceeds(&File::from(graph.returning(&[x; 1000])).bytes(), FoldingWork, 1 << 24);
}
