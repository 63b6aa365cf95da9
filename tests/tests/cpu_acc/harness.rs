//! Runs a case everywhere, and compares.

use std::io::Write;
use std::sync::LazyLock;

use tenon::graph::{DataType, Element, Graph, Tensor, TensorId, bf16, f16};
use tenon::{LoadOptions, Network, Pass, Runtime};

use crate::case::Case;

/// Float results may be this far off, relative to one or to themselves, whichever is more.
const TOLERANCE: f32 = 1e-4;

/// CpuAcc with one instruction set and thread count.
pub struct Subject {
    pub name: String,
    runtime: Runtime,
}

impl Subject {
    /// With no other backend to fall back on.
    pub fn load(&self, graph: &Graph) -> Network {
        load(&self.runtime, graph, "CpuAcc")
    }
}

fn load(runtime: &Runtime, graph: &Graph, backend: &str) -> Network {
    runtime.load_with(graph.clone(), &LoadOptions::new().backends([backend])).unwrap()
}

/// Each value of the `isa` option that this processor has, with one thread and with two.
pub fn runtimes() -> &'static [Subject] {
    static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(|| {
        let builder = tenon_tests::builder_with_cpu_acc;
        let cpu_acc = |runtime: &Runtime| runtime.backends().find(|it| it.id == "CpuAcc").cloned();
        let options = cpu_acc(&builder().threads(1).build().unwrap()).unwrap().options;
        let option = options.iter().find(|option| option.name == "isa").unwrap();
        let mut subjects = Vec::new();
        for isa in option.choices.iter().filter(|&choice| *choice != option.default) {
            for threads in [1, 2] {
                let runtime = builder().threads(threads).option("CpuAcc.isa", isa).build().unwrap();
                let properties = cpu_acc(&runtime).unwrap().capabilities.properties;
                if !properties.contains(&("isa".into(), isa.clone())) {
                    // Not `eprintln!`, whose output the test harness would hide.
                    let notice = format!("skipping CpuAcc's {isa}: not on this processor\n");
                    std::io::stderr().write_all(notice.as_bytes()).unwrap();
                    break;
                }
                subjects.push(Subject { name: format!("{isa} on {threads} threads"), runtime });
            }
        }
        assert!(!subjects.is_empty());
        subjects
    });
    &SUBJECTS
}

fn run(network: &Network, inputs: &[Tensor]) -> Vec<Tensor> {
    network.run(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap()
}

fn reference(graph: &Graph, inputs: &[Tensor]) -> Vec<Tensor> {
    run(&load(&runtimes()[0].runtime, graph, "CpuRef"), inputs)
}

fn seeded(count: u64, types: &[DataType]) -> impl Iterator<Item = (Case, String)> {
    (0..count)
        .zip(types.iter().cycle())
        .map(|(seed, &data_type)| (Case::new(seed, data_type), format!("seed {seed}")))
}

/// Compares `count` graphs with CpuRef, taking the types in turn: floats to a tolerance, and each
/// quantized layer to one step.
pub fn for_cases(count: u64, types: &[DataType], make: impl Fn(&mut Case) -> TensorId) {
    for (mut case, seed) in seeded(count, types) {
        let output = make(&mut case);
        let graph = case.builder.finish(&[output]).unwrap();
        if graph.layers().len() > 1 && !case.data_type.is_float() {
            layer_by_layer(&graph, &case.inputs, &seed);
            continue;
        }
        let expected = reference(&graph, &case.inputs);
        for subject in runtimes() {
            let found = run(&subject.load(&graph), &case.inputs);
            assert_near(&found[0], &expected[0], &describe(&graph, &seed, subject));
        }
    }
}

/// Like [`for_cases`], for one layer with several outputs.
pub fn for_close_cases(count: u64, types: &[DataType], make: impl Fn(&mut Case) -> Vec<TensorId>) {
    for (mut case, seed) in seeded(count, types) {
        let outputs = make(&mut case);
        let graph = case.builder.finish(&outputs).unwrap();
        let expected = reference(&graph, &case.inputs);
        for subject in runtimes() {
            for (found, expected) in run(&subject.load(&graph), &case.inputs).iter().zip(&expected)
            {
                assert_near(found, expected, &describe(&graph, &seed, subject));
            }
        }
    }
}

/// The message with which a run of the case fails.
pub fn failure(case: Case, output: TensorId) -> String {
    let network = runtimes()[0].load(&case.builder.finish(&[output]).unwrap());
    network.run(&Vec::from_iter(case.inputs.iter().map(Tensor::view))).unwrap_err().to_string()
}

/// Asserts that CpuAcc refuses the case with these `words`, and gives the results that CpuRef then
/// computes.
#[track_caller]
pub fn left_to_cpu_ref(case: Case, output: TensorId, words: &str) -> Tensor {
    let graph = case.builder.finish(&[output]).unwrap();
    let network = runtimes()[0].runtime.load(graph).unwrap();
    let plan = network.plan().unwrap();
    let mut refusals = plan.layers().iter().flat_map(|layer| &layer.refusals);
    assert!(refusals.any(|refusal| refusal.reason.contains(words)), "{:?}", plan.layers());
    run(&network, &case.inputs).remove(0)
}

/// Like [`for_cases`], for layers whose every bit must be CpuRef's.
pub fn for_exact_cases(count: u64, types: &[DataType], make: impl Fn(&mut Case) -> Vec<TensorId>) {
    for (mut case, seed) in seeded(count, types) {
        let outputs = make(&mut case);
        let graph = case.builder.finish(&outputs).unwrap();
        let expected = reference(&graph, &case.inputs);
        for subject in runtimes() {
            let found = run(&subject.load(&graph), &case.inputs);
            let is_same = found.iter().map(Tensor::bytes).eq(expected.iter().map(Tensor::bytes));
            assert!(is_same, "{}", describe(&graph, &seed, subject));
        }
    }
}

/// Compares a case with values that were worked out from the layers' definitions.
#[track_caller]
pub fn assert_exact<T: Element>(case: Case, output: TensorId, expected: &[T]) {
    let graph = case.builder.finish(&[output]).unwrap();
    for subject in runtimes() {
        let found = run(&subject.load(&graph), &case.inputs);
        assert_eq!(found[0].as_slice::<T>().unwrap(), expected, "{}", subject.name);
    }
}

/// Compares each float result of a case with CpuRef's by `agree(found, expected)`.
#[track_caller]
pub fn assert_agrees(case: Case, output: TensorId, agree: impl Fn(f32, f32) -> bool) {
    let graph = case.builder.finish(&[output]).unwrap();
    let unsimplified = LoadOptions::new().backends(["CpuRef"]).disable_passes(Pass::ALL.to_vec());
    let reference = runtimes()[0].runtime.load_with(graph.clone(), &unsimplified).unwrap();
    let expected = numbers(&run(&reference, &case.inputs)[0]);
    for subject in runtimes() {
        let found = numbers(&run(&subject.load(&graph), &case.inputs)[0]);
        for (index, (&found, &expected)) in found.iter().zip(&expected).enumerate() {
            assert!(
                agree(found, expected),
                "element {index} is {found:e}, not {expected:e}, in {}",
                describe(&graph, "a case", subject)
            );
        }
    }
}

/// One step of error grows from layer to layer. So each layer is judged on the inputs that CpuAcc
/// gave it, with all results kept so that none can be fused, and fusing must then change nothing.
fn layer_by_layer(graph: &Graph, inputs: &[Tensor], seed: &str) {
    let results: Vec<_> = graph.layers().iter().map(|layer| layer.outputs[0]).collect();
    let (unfused, sources) = graph.extract(&Vec::from_iter(0..results.len()), &results);
    let given = |id: &TensorId| {
        graph.inputs().iter().position(|input| input == id).map(|place| inputs[place].clone())
    };
    let mut judged: Vec<Tensor> = Vec::new();
    for subject in runtimes() {
        let context = describe(graph, seed, subject);
        let found = run(&subject.load(&unfused), &Vec::from_iter(sources.iter().filter_map(given)));
        let value = |id: &TensorId| {
            given(id)
                .or_else(|| Some(found[results.iter().position(|result| result == id)?].clone()))
        };
        let fused = run(&subject.load(graph), inputs);
        assert!(
            fused[0].bytes() == value(&graph.outputs()[0]).unwrap().bytes(),
            "fusing changed {context}"
        );
        if found.iter().map(Tensor::bytes).ne(judged.iter().map(Tensor::bytes)) {
            for (index, result) in found.iter().enumerate() {
                let (layer, operands) = graph.extract(&[index], &results[index..=index]);
                let expected =
                    reference(&layer, &Vec::from_iter(operands.iter().filter_map(value)));
                assert_near(result, &expected[0], &format!("layer {index} of {context}"));
            }
            judged = found;
        }
    }
}

fn describe(graph: &Graph, seed: &str, subject: &Subject) -> String {
    let layers = graph.layers().iter().map(|layer| {
        let infos = layer.inputs.iter().chain(&layer.outputs).map(|&id| graph.info(id).to_string());
        format!("\n{:?} on {}", layer.op, Vec::from_iter(infos).join(", "))
    });
    format!("{seed}, {}:{}", subject.name, String::from_iter(layers))
}

fn numbers(tensor: &Tensor) -> Vec<f32> {
    match tensor.info().data_type() {
        DataType::Int8 => tensor.bytes().iter().map(|byte| byte.cast_signed().into()).collect(),
        DataType::Uint8 => tensor.bytes().iter().map(|&byte| byte.into()).collect(),
        DataType::Int16 => converted::<i16>(tensor),
        DataType::Float16 => converted::<f16>(tensor),
        DataType::BFloat16 => converted::<bf16>(tensor),
        _ => converted::<f32>(tensor),
    }
}

fn converted<T: Element + Into<f32>>(tensor: &Tensor) -> Vec<f32> {
    tensor.as_slice::<T>().unwrap().iter().map(|&value| value.into()).collect()
}

fn assert_near(found: &Tensor, expected: &Tensor, context: &str) {
    assert_eq!(found.info(), expected.info(), "{context}");
    let is_float = found.info().data_type().is_float();
    // A short float may round to its neighbour.
    let tolerance = match found.info().data_type() {
        DataType::Float16 => f16::EPSILON.into(),
        DataType::BFloat16 => bf16::EPSILON.into(),
        _ => TOLERANCE,
    };
    for (index, (found, expected)) in numbers(found).into_iter().zip(numbers(expected)).enumerate()
    {
        let allowed = if is_float { tolerance * expected.abs().max(1.0) } else { 1.0 };
        let is_same = found == expected || (found.is_nan() && expected.is_nan());
        let is_near = expected.is_finite() && (found - expected).abs() <= allowed;
        assert!(is_same || is_near, "element {index} is {found}, not {expected}, in {context}");
    }
}
