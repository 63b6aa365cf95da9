//! A model that asks for too much is refused before the work begins, by the name of the limit.

use tenon::graph::layers::{BinaryFunction, Broadcast, Conv2d, MatMul, Reduce, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder, TensorId};
use tenon::{DataType, Limit, Limits, LoadOptions, Model, Network, Runtime, TensorInfo};

use crate::support::{empty, floats, graph};

fn load(graph: &Graph, setting: Option<&str>) -> tenon::Result<Network> {
    let mut limits = Limits::new();
    setting.inspect(|setting| limits.set(setting).unwrap());
    let model = Model::from(graph.clone()).with_limits(limits);
    let runtime = Runtime::builder().default_paths(false).threads(1).build()?;
    runtime.load_with(model, &LoadOptions::new().backends(["CpuRef"]))
}

#[track_caller]
fn refusal(graph: &Graph, setting: Option<&str>, limit: Limit) -> String {
    let error = load(graph, setting).map(drop).unwrap_err();
    assert_eq!(error.limit(), Some(limit), "{error}");
    error.to_string()
}

fn ones(b: &mut GraphBuilder, shape: [usize; 2]) -> TensorId {
    let one = b.constant(floats([1, 1], &[1])).unwrap();
    b.add(Broadcast::new().shape(shape.into()), &[one]).unwrap()
}

/// The input plus the product of a row and a column of this many ones.
fn dot_product(length: usize) -> Graph {
    graph(&[&floats([1, 1], &[0])], |b, inputs| {
        let (row, column) = (ones(b, [1, length]), ones(b, [length, 1]));
        let product = b.name_layers("dot").add(MatMul::new(), &[row, column]).unwrap();
        vec![b.name_layers("sum").add(BinaryFunction::Add, &[inputs[0], product]).unwrap()]
    })
}

#[test]
fn each_limit_refuses_when_it_is_lowered() {
    let model = dot_product(10_000);
    let outputs = load(&model, None).unwrap().run(&[floats([1, 1], &[1]).view()]).unwrap();
    assert_eq!(outputs, [floats([1, 1], &[10_001])]);
    for (setting, limit, words) in [
        ("rank=1", Limit::Rank, "needs 2 axes"),
        ("tensor_bytes=39999", Limit::TensorBytes, "float32[1, 10000]"),
        ("total_bytes=79999", Limit::TotalBytes, "keeping the constants"),
        ("total_bytes=16K", Limit::TotalBytes, "planning 4 layers"),
        ("layers=3", Limit::Layers, "needs 4 layers"),
        ("folding_work=30K", Limit::FoldingWork, "the layer `dot` (MatMul)"),
        ("run_work=30K", Limit::RunWork, "the layer `dot` (MatMul)"),
    ] {
        let message = refusal(&model, Some(setting), limit);
        assert!(message.contains(words) && message.contains(limit.name()), "{message}");
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn the_defaults_refuse_what_a_tiny_model_can_ask_for() {
    refusal(&dot_product(1 << 40), None, Limit::TensorBytes);

    let mut b = GraphBuilder::new();
    let square = ones(&mut b, [1 << 15, 1 << 15]);
    let cube = |b: &mut GraphBuilder, x| b.add(MatMul::new(), &[x, square]).unwrap();
    let last = (0..40).fold(square, |x, _| cube(&mut b, x));
    refusal(&b.finish(&[last]).unwrap(), None, Limit::RunWork);

    let mut b = GraphBuilder::new();
    let x = b.input("x", TensorInfo::new(DataType::Float32, [1 << 31])).unwrap();
    let y = b.add(UnaryFunction::Neg, &[x]).unwrap();
    refusal(&b.finish(&[y; 40]).unwrap(), None, Limit::TotalBytes);
}

#[test]
fn working_memory_counts() {
    let model = graph(&[&floats([1, 1], &[0])], |b, inputs| {
        let wide = b.add(Broadcast::new().shape(vec![1, 1 << 20]), inputs).unwrap();
        vec![b.add(Reduce::new().axes(vec![1]), &[wide]).unwrap()]
    });
    load(&model, Some("total_bytes=16M")).unwrap();
    assert!(refusal(&model, Some("total_bytes=4M"), Limit::TotalBytes).contains("of a run"));
}

#[test]
fn the_long_axes_of_empty_tensors_cost_nothing() {
    let (picture, weights) = (empty([1, 1 << 23, 1 << 23, 0]), empty([1, 1 << 23, 1 << 23, 0]));
    let model = graph(&[&picture, &weights], |b, inputs| {
        let sum = b.add(Reduce::new().axes(vec![0, 1, 2, 3]), &inputs[..1]).unwrap();
        vec![b.add(Conv2d::new(), inputs).unwrap(), sum]
    });
    refusal(&model, None, Limit::TensorBytes);
    let network = load(&model, Some("tensor_bytes=none")).unwrap();
    let zero = floats([1; 4], &[0]);
    assert_eq!(network.run(&[picture.view(), weights.view()]).unwrap(), [zero.clone(), zero]);
}
