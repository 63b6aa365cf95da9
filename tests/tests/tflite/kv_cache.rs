//! A static cache that `DYNAMIC_UPDATE_SLICE` writes, and a session keeps.

use tenon::{Error, ImportOptions, Model, Tensor};

use crate::writer::{File, INT32, Subgraph, builtin, float, tensor};
use crate::{assert_near, code, load};

/// Writes `tokens` to a cache of three rows at `input_pos`, and gives the cache doubled.
fn open(capacity: usize) -> Model {
    let mut graph = Subgraph::default();
    let cache = graph.input(float(&[1, 3]));
    let tokens = graph.input(float(&[1, 1]).named("decode_tokens:0"));
    let start = graph.input(tensor(INT32, &[2]).named("input_pos"));
    let update = builtin(code::DYNAMIC_UPDATE_SLICE);
    let next = graph.apply(update, &[cache, tokens, start], float(&[1, 3]));
    let doubled = graph.apply(builtin(code::ADD), &[next, next], float(&[1, 3]));
    let mut options = ImportOptions::default();
    options.kv_cache = Some(capacity);
    Model::from_bytes(File::from(graph.returning(&[next, doubled])).bytes(), &options).unwrap()
}

#[test]
fn a_session_keeps_it_and_updates_it_in_place() {
    let mut session = load(&open(3)).unwrap().session();
    let inputs = |token: f32, at: i32| {
        [Tensor::from_slice([1, 1], &[token]).unwrap(), Tensor::from_slice([2], &[0, at]).unwrap()]
    };
    let steps = [(5.0, [10., 0., 0.]), (6.0, [10., 12., 0.]), (7.0, [10., 12., 14.])];
    for (at, (token, expected)) in (0..).zip(steps) {
        let inputs = inputs(token, at);
        let inputs = inputs.each_ref().map(Tensor::view);
        let plan = session.stages_for(&inputs).unwrap().remove(0).plan;
        assert_eq!(plan.graph().updates_in_place().count(), usize::from(at > 0));
        let [output] = &session.run(&inputs).unwrap()[..] else { panic!("the cache is an output") };
        assert_near(output, &expected);
    }
    let full = session.run(&inputs(8.0, 3).each_ref().map(Tensor::view));
    assert!(matches!(full, Err(Error::CacheFull { length: 3, .. })));
    session.reset();
    assert_near(
        &session.run(&inputs(1.0, 1).each_ref().map(Tensor::view)).unwrap()[0],
        &[0., 2., 0.],
    );
}

#[test]
fn its_capacity_is_at_most_the_file_s() {
    let error = load(&open(4)).unwrap_err().to_string();
    assert!(error.contains("room for only 3 tokens"), "{error}");
}
