//! ONNX models, written here and run through the runtime. Expected values are worked out from the
//! operators' definitions.

mod attention;
mod blocks;
#[cfg(target_os = "linux")]
mod capped;
mod control;
#[path = "../damage/mod.rs"]
mod damage;
mod damaged;
mod decoders;
mod files;
mod fused;
mod graphs;
mod half;
mod kv_cache;
mod limits;
mod loops;
mod memory;
mod metadata;
mod operators;
mod overwritten;
mod packed;
mod quantized;
mod random;
mod recurrent;
mod refusals;
mod shapes;
mod sketched;
mod write;

use std::sync::LazyLock;

use tenon::{ImportOptions, LoadOptions, Model, Network, Runtime};
use tenon_graph::{DataType, Tensor};

use write::{Graph, Message, Node};

/// The oracle alone, and the usual order of preference.
const BACKENDS: [&[&str]; 2] = [&["CpuRef"], &["CpuAcc", "CpuRef"]];

fn open(file: Message) -> Result<Model, String> {
    tenon_tests::keep_seed(&file.0);
    Model::from_bytes(file, &ImportOptions::default()).map_err(|error| error.to_string())
}

fn load(model: Model, backends: &[&str]) -> Result<Network, String> {
    let options = LoadOptions::new().backends(backends.iter().copied());
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap());
    RUNTIME.load_with(model, &options).map_err(|error| error.to_string())
}

fn run(network: &Network, inputs: &[Tensor]) -> Result<Vec<Tensor>, String> {
    network.run(&Vec::from_iter(inputs.iter().map(Tensor::view))).map_err(|e| e.to_string())
}

/// Runs one network on each pair of inputs and expected outputs in turn, on every backend.
#[track_caller]
fn check_runs(model: Model, runs: &[(&[Tensor], &[Tensor])]) {
    for backends in BACKENDS {
        let network = load(model.clone(), backends).unwrap();
        for (inputs, expected) in runs {
            let outputs = run(&network, inputs).unwrap();
            assert_eq!(outputs.len(), expected.len());
            for (found, expected) in outputs.iter().zip(*expected) {
                assert_eq!(found.info(), expected.info(), "on {backends:?}");
                if expected.info().data_type() != DataType::Float32 {
                    assert_eq!(found.bytes(), expected.bytes(), "on {backends:?}");
                    continue;
                }
                let [found, expected] = [found, expected].map(|t| t.as_slice::<f32>().unwrap());
                let is_close = |(a, b): (&f32, &f32)| match b.is_finite() {
                    true => (a - b).abs() <= 1e-5 * b.abs().max(1.0),
                    false => a == b,
                };
                let all_close = found.iter().zip(expected).all(is_close);
                assert!(all_close, "{found:?} is not {expected:?} on {backends:?}");
            }
        }
    }
}

#[track_caller]
fn check(file: Message, inputs: &[Tensor], expected: &[Tensor]) {
    check_runs(open(file).unwrap(), &[(inputs, expected)]);
}

/// A model of one node, which reads `a`, `b`, … and writes `y` and `z`. `a` is the model's input,
/// and so are the others unless `constant`.
fn single(node: Node, inputs: &[Tensor], outputs: &[Tensor], constant: bool) -> Graph {
    let mut graph = Graph::default().node(node);
    for (name, input) in ('a'..).map(String::from).zip(inputs) {
        graph = match constant && name != "a" {
            true => graph.constant(&name, input.clone()),
            false => graph.input(&name, input.info().data_type(), None),
        };
    }
    let outputs = ["y", "z"].into_iter().zip(outputs);
    outputs.fold(graph, |graph, (name, output)| graph.output(name, output.info().data_type(), None))
}

/// Checks one node with its further inputs as constants, and again with them given at run time.
#[track_caller]
fn check_node(opset: i64, node: Node, inputs: &[Tensor], expected: &[Tensor]) {
    check(single(node.clone(), inputs, expected, true).model(opset), &inputs[..1], expected);
    check(single(node, inputs, expected, false).model(opset), inputs, expected);
}

/// Why a model cannot be opened, loaded or run on these inputs.
#[track_caller]
fn failure(file: Message, inputs: &[Tensor]) -> String {
    open(file).and_then(|model| run(&load(model, BACKENDS[0])?, inputs)).unwrap_err()
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}
