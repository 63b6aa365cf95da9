//! TFLite files, written here field by field and run on `CpuRef`.

mod code;
mod control;
#[path = "../damage/mod.rs"]
mod damage;
mod damaged;
mod fields;
mod flat;
mod kv_cache;
mod limits;
mod metadata;
mod operators;
mod ports;
mod refusals;
mod sketched;
mod storage;
mod writer;

use std::sync::LazyLock;

use tenon::graph::{Constant, Graph};
use tenon::{
    DataType, ImportOptions, LoadOptions, Model, Network, Port, Runtime, Tensor, TensorInfo,
};
use tenon_import::{Evaluator, Step};
use writer::File;

fn import(file: impl Into<File>) -> tenon_import::Result<Model> {
    let bytes = file.into().bytes();
    tenon_tests::keep_seed(&bytes);
    Model::from_bytes(bytes, &ImportOptions::default())
}

fn load(model: &Model) -> tenon::Result<Network> {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| tenon_tests::builder().threads(1).build().unwrap());
    RUNTIME.load_with(model.clone(), &LoadOptions::new().backends(["CpuRef"]))
}

fn default_info(port: &Port) -> TensorInfo {
    port.info(&port.default_shape().unwrap())
}

/// A tensor that stores these numbers.
fn values(info: &TensorInfo, numbers: &[f64]) -> Tensor {
    let encode = |&number: &f64| match info.data_type() {
        DataType::Float32 => (number as f32).to_le_bytes().to_vec(),
        integer => (number as i64).to_le_bytes()[..integer.alignment()].to_vec(),
    };
    Tensor::from_bytes(info.clone(), &Vec::from_iter(numbers.iter().flat_map(encode))).unwrap()
}

/// The numbers that a tensor stores.
fn numbers(tensor: &Tensor) -> Vec<f64> {
    fn read<T: tenon::graph::Element + Into<f64>>(tensor: &Tensor) -> Vec<f64> {
        tensor.as_slice::<T>().unwrap().iter().map(|&value| value.into()).collect()
    }
    match tensor.info().data_type() {
        DataType::Int8 => read::<i8>(tensor),
        DataType::Uint8 => read::<u8>(tensor),
        DataType::Int16 => read::<i16>(tensor),
        DataType::Int32 => read::<i32>(tensor),
        _ => read::<f32>(tensor),
    }
}

#[track_caller]
fn assert_near(tensor: &Tensor, expected: &[f64]) {
    let found = numbers(tensor);
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-5 * b.abs().max(1.0);
    let holds = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(holds, "{found:?} is not {expected:?}");
}

/// Runs once, and compares each output's shape and stored numbers.
#[track_caller]
fn check_all(file: impl Into<File>, inputs: &[&[f64]], expected: &[(&[usize], &[f64])]) {
    let model = import(file).unwrap();
    let inputs = model.inputs().iter().zip(inputs).map(|(port, x)| values(&default_info(port), x));
    let inputs: Vec<_> = inputs.collect();
    let outputs =
        load(&model).unwrap().run(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
    assert_eq!(outputs.len(), expected.len());
    for (output, &(shape, numbers)) in outputs.iter().zip(expected) {
        assert_eq!(output.info().shape(), shape);
        assert_near(output, numbers);
    }
}

#[track_caller]
fn check(file: impl Into<File>, inputs: &[&[f64]], shape: &[usize], expected: &[f64]) {
    check_all(file, inputs, &[(shape, expected)]);
}

/// Runs each input in turn in one session and compares its output, and again after a reset.
#[track_caller]
fn check_sequence(file: impl Into<File>, runs: &[(&[f64], &[f64])]) {
    let model = import(file).unwrap();
    let mut session = load(&model).unwrap().session();
    for _ in 0..2 {
        for (input, expected) in runs {
            let input = values(&default_info(&model.inputs()[0]), input);
            assert_near(&session.run(&[input.view()]).unwrap()[0], expected);
        }
        session.reset();
    }
}

fn run_on_zeros(model: &Model) -> tenon::Result<Vec<Tensor>> {
    let inputs = model.inputs().iter().map(|port| Tensor::zeros(default_info(port)).unwrap());
    let inputs: Vec<_> = inputs.collect();
    load(model)?.run(&Vec::from_iter(inputs.iter().map(Tensor::view)))
}

/// The message with which reading, loading or running fails.
fn failure(file: impl Into<File>) -> String {
    match import(file) {
        Ok(model) => run_on_zeros(&model).unwrap_err().to_string(),
        Err(error) => error.to_string(),
    }
}

/// The layers of a model whose shapes need no computing, before any is simplified.
fn layers(model: &Model) -> Graph {
    struct Idle;
    impl Evaluator for Idle {
        fn fold(&mut self, _: &Graph) -> tenon_import::Result<Vec<Constant>> {
            unreachable!()
        }
        fn take(&mut self, _: Step) -> tenon_import::Result<()> {
            unreachable!()
        }
        fn read(&mut self, _: usize) -> tenon_import::Result<Tensor> {
            unreachable!()
        }
        fn custom_outputs(&mut self, _: &Graph) -> tenon_import::Result<Option<Vec<TensorInfo>>> {
            unreachable!()
        }
    }
    model
        .specialize(&Vec::from_iter(model.inputs().iter().map(default_info)), &mut Idle)
        .unwrap()
        .graph
}
