//! An error in a run names its layer, and the input that the bad value came from.

use tenon::graph::layers::{BinaryFunction, Cast, Gather, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder};
use tenon::{DataType, LoadOptions, Runtime, Selector, Tensor, TensorInfo};

use crate::graphs::{assert_mentions, chain, input};
use crate::rig::{Rig, on};

/// Looks up `tokens` and `positions` in a table of 10 rows, and divides `positions` by `stride`.
fn embedding() -> tenon::graph::Result<Graph> {
    let mut b = GraphBuilder::new();
    let ids = TensorInfo::new(DataType::Int32, [2]);
    let table = b.input("table", TensorInfo::new(DataType::Float32, [10, 1]))?;
    let (tokens, positions) = (b.input("tokens", ids.clone())?, b.input("positions", ids.clone())?);
    let stride = b.input("stride", ids)?;
    let table = b.name_layers("scale").add(UnaryFunction::Neg, &[table])?;
    let wide = TensorInfo::new(DataType::Int64, [2]);
    let tokens = b.name_layers("widen").add_declared(Cast::new(), &[tokens], vec![wide])?[0];
    let places = b.name_layers("places").add(Gather::new(), &[table, positions])?;
    let words = b.name_layers("words").add(Gather::new(), &[table, tokens])?;
    let blocks = b.name_layers("blocks").add(BinaryFunction::Div, &[positions, stride])?;
    b.finish(&[words, places, blocks])
}

fn failure(runtime: &Runtime, options: &LoadOptions, values: [i32; 3]) -> String {
    let network = runtime.load_with(embedding().unwrap(), options).unwrap();
    let table = Tensor::from_slice([10, 1], &[0f32; 10]).unwrap();
    let [a, b, c] = values.map(|value| Tensor::from_slice([2], &[1, value]).unwrap());
    network.run(&[table.view(), a.view(), b.view(), c.view()]).unwrap_err().to_string()
}

fn names_layer_and_input(runtime: &Runtime, id: &str, other: &str) {
    // In the second, the value reaches the layer through another backend.
    for options in [on(&[id]), on(&[id]).pin(Selector::Name("widen".into()), other)] {
        assert_eq!(
            failure(runtime, &options, [50_000, 1, 1]),
            format!(
                "backend {id}: Gather `words`: the index 50000 is outside an axis of size 10; \
                 its indices come from the input `tokens`"
            )
        );
        let positions = ["Gather `places`: the index -11", "from the input `positions`"];
        assert_mentions(failure(runtime, &options, [1, -11, 1]), &positions);
        let stride = ["Binary `blocks`", "its divisors come from the input `stride`"];
        assert_mentions(failure(runtime, &options, [1, 1, 0]), &stride);
    }
}

#[test]
fn on_the_cpu() {
    let runtime = tenon_tests::builder().build().unwrap();
    names_layer_and_input(&runtime, "CpuAcc", "CpuRef");
    names_layer_and_input(&runtime, "CpuRef", "CpuAcc");
}

#[cfg(target_os = "linux")]
#[test]
fn in_a_helper() {
    let runtime = tenon_tests::isolated(tenon_tests::builder()).build().unwrap();
    names_layer_and_input(&runtime, "CpuAcc", "CpuRef");
}

#[test]
fn a_backend_that_gives_no_layer_has_its_subgraph_named() {
    let network = Rig::new("fail_at=run").runtime().load_with(chain(), &on(&["MockA"])).unwrap();
    let error = network.run(&[input().view()]).unwrap_err();
    assert_mentions(error, &["told to fail at run", "from `product` to `negation`"]);
}
