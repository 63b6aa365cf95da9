//! `plugins/sample-c` against `CpuRef`.

use std::sync::LazyLock;

use proptest::prelude::{ProptestConfig, Strategy, any};
use proptest::test_runner::{RngSeed, TestRunner};
use tenon::graph::layers::{
    BatchNorm, Binary, BinaryFunction, Bounds, Clamp, Custom, FullyConnected, UnaryFunction,
};
use tenon::graph::{Graph, GraphBuilder, TensorId};
use tenon::{DataType, ImportOptions, Model, Pass, Runtime, Tensor, TensorInfo};
use tenon_tests::PluginFolder;

use crate::support::{
    assert_right, assert_says, backend, expected, float, graph, on, placement, run, values,
};

#[allow(dead_code)]
#[path = "../tflite/flat.rs"]
mod flat;

fn runtime(grain: &str) -> Runtime {
    // Compiled once. The bytes are kept, since a static folder would never be removed.
    static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let folder = PluginFolder::default();
        folder.add_c("sample", "plugins/sample-c/sample.c", &[]);
        std::fs::read(folder.file("sample")).unwrap()
    });
    let folder = PluginFolder::default();
    std::fs::write(folder.file("sample"), &*LIBRARY).unwrap();
    let builder = tenon_tests::builder().backend_path(folder.path()).threads(2);
    builder.option("SampleC.grain", grain).build().unwrap()
}

/// Adds a layer that `choice` selects, which reads earlier tensors of the shape `[rows, width]`.
fn grow(b: &mut GraphBuilder, earlier: &[TensorId], choice: [u8; 4]) -> TensorId {
    let [kind, first, second, bounds] = choice.map(usize::from);
    let [x, y] = [first, second].map(|index| earlier[index % earlier.len()]);
    let bounds = [Bounds::NONE, Bounds::RELU, Bounds { min: -1.5, max: 2.0 }][bounds % 3];
    let &[rows, width] = b.info(x).shape() else { unreachable!() };
    let mut constant = |shape: &[usize]| b.constant(values(shape, second)).unwrap();
    let binary = |function| Binary::new().function(function).activation(bounds).into();
    let dense = FullyConnected::new().activation(bounds).into();
    let (op, inputs): (tenon::graph::Op, _) = match kind % 7 {
        0 => (binary(BinaryFunction::Add), vec![x, y]),
        1 => (binary(BinaryFunction::Mul), vec![x, y]),
        2 => (binary(BinaryFunction::Add), vec![x, constant(&[1, width])]),
        3 => (binary(BinaryFunction::Mul), vec![constant(&[rows, 1]), x]),
        4 => (Clamp::new().bounds(bounds).into(), vec![x]),
        5 => (dense, vec![x, constant(&[width, width])]),
        _ => (dense, vec![x, constant(&[width, width]), constant(&[width])]),
    };
    b.add(op, &inputs).unwrap()
}

#[test]
fn random_graphs_equal_the_reference() {
    let runtimes = ["1", "5", "1024"].map(runtime);
    let choices = proptest::collection::vec(any::<[u8; 4]>(), 1..10);
    let graphs = (1..5usize, 1..9usize, choices).prop_map(|(rows, width, choices)| {
        let mut b = GraphBuilder::new();
        let mut tensors = vec![b.input("x", float([rows, width])).unwrap()];
        for choice in choices {
            tensors.push(grow(&mut b, &tensors, choice));
        }
        b.finish(&Vec::from_iter(tensors[1..].iter().rev().step_by(3).copied())).unwrap()
    });
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    let config = ProptestConfig { cases: 150, rng_seed, failure_persistence, ..Default::default() };
    let check = |(graph, index): (Graph, usize)| {
        let network = runtimes[index].load_with(graph.clone(), &on(&["SampleC"])).unwrap();
        let (found, expected) =
            (run(&network, &graph).unwrap().concat(), expected(&graph).concat());
        let tolerance = 1e-5 * expected.iter().fold(1.0, |most, value| value.abs().max(most));
        assert_eq!(found.len(), expected.len());
        let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance;
        assert!(found.iter().zip(&expected).all(is_close), "{found:?} is not {expected:?}");
        Ok(())
    };
    TestRunner::new(config).run(&(graphs, 0..runtimes.len()), check).unwrap();
}

#[test]
fn both_operands_broadcast_and_a_nan_survives_an_activation() {
    let mut b = GraphBuilder::new();
    let inputs = [[2, 1], [1, 3]].map(|shape| b.input("x", float(shape)).unwrap());
    let sum = b.add(Binary::new().activation(Bounds::RELU6), &inputs).unwrap();
    let network = runtime("2").load_with(b.finish(&[sum]).unwrap(), &on(&["SampleC"])).unwrap();
    let column = Tensor::from_slice([2, 1], &[1.0, f32::NAN]).unwrap();
    let row = Tensor::from_slice([1, 3], &[-4.0f32, 2.0, 9.0]).unwrap();
    let outputs = network.run(&[column.view(), row.view()]).unwrap();
    let found = format!("{:?}", outputs[0].as_slice::<f32>().unwrap());
    assert_eq!(found, "[0.0, 3.0, 6.0, NaN, NaN, NaN]");
}

#[test]
fn what_it_refuses_runs_elsewhere() {
    let mixed = graph(|b, x, y| {
        let sum = b.add(BinaryFunction::Add, &[x, y]).unwrap();
        let difference = b.add(BinaryFunction::Sub, &[y, sum]).unwrap();
        let size = b.add(UnaryFunction::Abs, &[difference]).unwrap();
        vec![b.add(BinaryFunction::Mul, &[size, sum]).unwrap()]
    });
    let runtime = runtime("3");
    let network = runtime.load_with(mixed.clone(), &on(&["SampleC", "CpuRef"])).unwrap();
    assert_eq!(placement(&network), ["SampleC", "CpuRef", "CpuRef", "SampleC"]);
    let plan = network.plan().unwrap();
    assert_eq!(plan.layers()[1].refusals[0].reason, "only Add and Mul are supported");
    assert_right(&network, &mixed);

    let mut b = GraphBuilder::new();
    let x = b.input("x", TensorInfo::new(DataType::Int32, [2])).unwrap();
    let sum = b.add(BinaryFunction::Add, &[x, x]).unwrap();
    let refusal = runtime.refusal("SampleC", &b.finish(&[sum]).unwrap(), 0).unwrap();
    assert_eq!(refusal.unwrap(), "only plain float32 is supported");
}

#[test]
fn it_is_never_given_an_output_that_no_layer_writes() {
    // It takes only the decomposition of this layer, and all of that folds into a constant.
    let constant = graph(|b, _, _| {
        let ones = Tensor::from_slice([4], &[1.0f32; 4]).unwrap();
        let operands =
            [values(&[2, 4], 0), values(&[4], 1), values(&[4], 2), values(&[4], 3), ones];
        let operands = operands.map(|operand| b.constant(operand).unwrap());
        vec![b.add(BatchNorm::new().epsilon(0.0), &operands).unwrap()]
    });
    let options = on(&["SampleC", "CpuRef"]).disable_passes(Pass::ALL.iter().copied());
    assert_right(&runtime("1").load_with(constant.clone(), &options).unwrap(), &constant);
}

#[test]
fn its_option_is_declared_and_reaches_it() {
    let option = backend(&runtime("5"), "SampleC").options[0].clone();
    assert_eq!([option.name, option.default, option.value], ["grain", "1024", "5"]);
    let refused = runtime("0");
    assert_says(&refused.discovery().skipped[0].reason, "grain must be at least 1");
}

fn custom(layer: Custom, output: &[usize]) -> Graph {
    let mut b = GraphBuilder::new();
    let x = b.input("x", float([2, 3])).unwrap();
    let outputs = b.add_declared(layer, &[x], vec![float(output)]).unwrap();
    b.finish(&outputs).unwrap()
}

fn sums_of_squares(network: &tenon::Network) -> Tensor {
    let input = Tensor::from_slice([2, 3], &[1.0f32, 2.0, 3.0, -4.0, 0.0, 0.5]).unwrap();
    network.run(&[input.view()]).unwrap().remove(0)
}

#[test]
fn it_runs_its_custom_operator_and_refuses_any_other() {
    let (runtime, named) = (runtime("1"), |name: &str| Custom::new().operator(name.to_owned()));
    let network = runtime.load(custom(named("SumOfSquares"), &[2])).unwrap();
    assert_eq!(sums_of_squares(&network).as_slice::<f32>().unwrap(), [14.0, 16.25]);

    let refused = [
        (named("SumOfSquare"), [2], "the only custom operator is SumOfSquares"),
        (named("SumOfSquares"), [3], "the output must be the input without its last axis"),
        (named("SumOfSquares").options(vec![1]), [2], "SumOfSquares has no options"),
    ];
    for (layer, output, why) in refused {
        assert_says(runtime.load(custom(layer, &output)).unwrap_err(), why);
    }
}

/// The custom operator and then `NEG`, in a file that is wrong about the shape of both results.
fn model_file() -> Vec<u8> {
    use flat::Field::{Byte, Children, Int, Ints, Text};
    let tensor = |shape: &[i32]| vec![(0, Ints(shape.into()))];
    let node = |index| vec![(0, Int(index)), (1, Ints(vec![index])), (2, Ints(vec![index + 1]))];
    let codes = vec![vec![(0, Byte(32)), (1, Text("SumOfSquares".into()))], vec![(0, Byte(59))]];
    let subgraph = vec![
        (0, Children(vec![tensor(&[2, 3]), tensor(&[1, 1]), tensor(&[1, 1])])),
        (1, Ints(vec![0])),
        (2, Ints(vec![2])),
        (3, Children(vec![node(0), node(1)])),
    ];
    let buffers = Children(vec![Vec::new()]);
    let model =
        vec![(0, Int(3)), (1, Children(codes)), (2, Children(vec![subgraph])), (4, buffers)];
    flat::serialize(&model, "TFL3")
}

#[test]
fn its_shape_rule_gives_the_shapes_in_a_model_file() {
    let model = || Model::from_bytes(model_file(), &ImportOptions::default()).unwrap();
    let output = sums_of_squares(&runtime("1").load(model()).unwrap());
    assert_eq!(output.info().shape(), [2]);
    assert_eq!(output.as_slice::<f32>().unwrap(), [-14.0, -16.25]);

    let without = tenon_tests::builder().build().unwrap();
    assert_says(without.load(model()).unwrap_err(), "the custom operator SumOfSquares");
}
