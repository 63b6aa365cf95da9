//! The models of the [`Library`](super::library::Library), which between them use each part of the
//! stored formats.

use tenon::DataType::{Bool, Float32, Int64};
use tenon::graph::layers::{BinaryFunction, Concat, Reshape, Softmax, Split, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder};
use tenon::{ImportOptions, LoadOptions, Model, Pass, Selector, Tensor, TensorInfo};

use crate::onnx::{self, floats, node};

/// The last has state.
pub fn all() -> [Model; 4] {
    let file = |bytes: &[u8]| Model::from_bytes(bytes.to_vec(), &ImportOptions::default()).unwrap();
    [
        mixed().unwrap().into(),
        file(include_bytes!("../../../examples/digits.tflite")),
        file(&noisy().0),
        file(include_bytes!("../../../../runtime/c/tests/total.tflite")),
    ]
}

pub fn options(model: usize) -> LoadOptions {
    let options = LoadOptions::new().backends(["MockA", "MockB", "CpuRef"]);
    let pin = |options: LoadOptions, (name, backend): (&str, &str)| {
        options.pin(Selector::Name(name.into()), backend)
    };
    match model {
        0 => [("plain", "MockB"), ("view", "CpuRef")]
            .into_iter()
            .fold(options.disable_passes(Pass::ALL.to_vec()), pin),
        _ => options,
    }
}

/// A fusion, views, a device and the host, with tensors between all of them.
fn mixed() -> tenon::graph::Result<Graph> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", TensorInfo::new(Float32, [2, 2]))?;
    let weights = b.constant(Tensor::from_slice([2, 2], &[0.5f32; 4])?)?;
    let product = b.add(BinaryFunction::Mul, &[x, weights])?;
    let sum = b.add(BinaryFunction::Add, &[product, x])?;
    let rows = b.name_layers("view").add_many(Split::new().sizes(vec![1, 1]), &[sum])?;
    let low = b.name_layers("plain").add(UnaryFunction::Neg, &[rows[0]])?;
    let high = b.name_layers("device").add(UnaryFunction::Abs, &[rows[1]])?;
    let joined = b.name_layers("view").add(Concat::new(), &[high, low])?;
    let flat = b.name_layers("plain").add(Reshape::new().shape(vec![4]), &[joined])?;
    let scores = b.name_layers("softmax").add(Softmax::new(), &[flat])?;
    b.finish(&[scores, sum])
}

/// Noise, a loop, scales by block, and weights that are large enough to stay in the model.
fn noisy() -> onnx::Message {
    let body = onnx::Graph::default()
        .input("turn", Int64, "")
        .input("go", Bool, "")
        .input("a", Float32, "1 128")
        .node(node("Add", "a noise", "b"))
        .output("go", Bool, "")
        .output("b", Float32, "1 128");
    let table = node("DequantizeLinear", "stored scales", "table");
    let graph = onnx::Graph::default()
        .input("token", Int64, "1")
        .constant("turns", onnx::scalar(2i64))
        .constant("stored", onnx::tensor(&[64, 128], &[3i8; 8192]))
        .constant("scales", floats(&[64, 2], &Vec::from_iter((1..=128u8).map(f32::from))))
        .node(table.int("axis", 1).int("block_size", 64))
        .node(node("Gather", "table token", "x"))
        .node(node("RandomUniformLike", "x", "noise").float("seed", 1.0))
        .node(node("Loop", "turns _ x", "y").graph("body", body));
    graph.output("y", Float32, "1 128").model(21)
}
