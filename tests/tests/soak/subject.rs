//! The plugins under test, and networks that use all of them.

use std::sync::LazyLock;

use tenon::graph::layers::{BinaryFunction, Conv2d, Custom, Reshape, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder};
use tenon::{DataType, LoadOptions, Network, Pass, RunOptions, Runtime, RuntimeBuilder};
use tenon::{Selector, Tensor, TensorInfo};
use tenon_tests::PluginFolder;

/// Each runs the layers that are named after it.
const BACKENDS: [&str; 5] = ["CpuAcc", "MockA", "SampleC", "MockSolo", "CpuRef"];

/// `CpuAcc`, a device with memory, a queue and a compiler, a plugin in C, and one that needs a
/// thread of its own. Each is loaded from its library.
pub fn builder() -> RuntimeBuilder {
    static FOLDER: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let (built, folder) =
            (PluginFolder::default(), std::path::Path::new(env!("CARGO_TARGET_TMPDIR")));
        let file = folder.join("sample_backend.so");
        built.add_c("sample", "plugins/sample-c/sample.c", &[]);
        std::fs::copy(built.file("sample"), &file).map(|_| file).unwrap()
    });
    static CPU_ACC: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
        let runtime = tenon_tests::builder_with_cpu_acc().build().unwrap();
        runtime.backend("CpuAcc").unwrap().origin.to_string().into()
    });
    let files = [FOLDER.clone(), CPU_ACC.clone(), mock("a"), mock("solo")];
    let builder = files.into_iter().fold(tenon_tests::builder(), RuntimeBuilder::backend_file);
    let options =
        [("handles", "true"), ("queues", "true"), ("compiler", "full"), ("concurrent_runs", "4")];
    options
        .iter()
        .fold(builder.threads(2), |it, (name, value)| it.option(format!("MockA.{name}"), *value))
}

pub fn mock(name: &str) -> std::path::PathBuf {
    tenon_tests::mock_folder().join(format!("libmock_{name}_backend.so"))
}

pub fn isolated() -> RuntimeBuilder {
    tenon_tests::isolated(builder())
}

/// Small whole numbers, whose sums and products are exact in any order.
pub fn values(shape: &[usize], seed: usize) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let values = (0..shape.iter().product()).map(|_: usize| f32::from(random.i8(-3..4)));
    Tensor::from_slice(shape, &Vec::from_iter(values)).unwrap()
}

/// A model, some inputs, and what `CpuRef` alone makes of them.
pub struct Case {
    graph: Graph,
    examples: Vec<(Tensor, Vec<Tensor>)>,
}

impl Case {
    /// Its weights follow from `seed`.
    pub fn small(seed: usize) -> Self {
        Self::new(4, seed, 3.0, 7)
    }

    /// Large enough that `CpuAcc` uses its threads.
    pub fn large() -> Self {
        Self::new(40, 0, 3.0, 2)
    }

    /// For a runtime whose `MockA.factor` is `factor`.
    pub fn new(size: usize, seed: usize, factor: f32, examples: usize) -> Self {
        let runtime = tenon_tests::builder().threads(1).build().unwrap();
        let plain = graph(size, seed, Some(factor)).unwrap();
        let reference = runtime.load_with(plain, &LoadOptions::new().backends(["CpuRef"])).unwrap();
        let example = |seed| {
            let input = values(&[1, size, size, 8], seed);
            let outputs = reference.run(&[input.view()]).unwrap();
            (input, outputs)
        };
        Self {
            graph: graph(size, seed, None).unwrap(),
            examples: (0..examples).map(example).collect(),
        }
    }

    pub fn load(&self, runtime: &Runtime) -> Network {
        let options = LoadOptions::new().backends(BACKENDS).disable_passes(Pass::ALL.to_vec());
        let pin =
            |options: LoadOptions, id: &&str| options.pin(Selector::Name(id.to_string()), *id);
        runtime.load_with(self.graph.clone(), &BACKENDS.iter().fold(options, pin)).unwrap()
    }

    /// One run, in a way and with an input that follow from `turn`.
    pub fn check(&self, network: &Network, turn: usize) {
        let (input, expected) = &self.examples[turn % self.examples.len()];
        let outputs = match turn % 16 {
            1 => network.profile(&[input.view()]).unwrap().0,
            2 => network.spawn(vec![input.clone()], &RunOptions::new()).unwrap().wait().unwrap(),
            3..8 => network.run(&[input.view()]).unwrap(),
            _ => {
                let mut output = Tensor::zeros(expected[0].info().clone()).unwrap();
                network.run_into(&[input.view()], &mut [output.view_mut()]).unwrap();
                vec![output]
            }
        };
        assert!(outputs == *expected, "the answer of turn {turn} is wrong");
    }

    /// A run that nobody waits for. It sends whether it was right.
    pub fn spawn(&self, network: &Network, verdicts: std::sync::mpsc::Sender<bool>) {
        let (input, expected) = self.examples[0].clone();
        let judge =
            move |outputs: tenon::Result<_>| _ = verdicts.send(outputs.ok() == Some(expected));
        network.spawn_then(vec![input], &RunOptions::new(), judge).unwrap();
    }
}

/// With a `factor`, a product stands in for the mock's custom layer.
fn graph(size: usize, seed: usize, factor: Option<f32>) -> tenon::graph::Result<Graph> {
    let mut b = GraphBuilder::new();
    let x = b.input("x", TensorInfo::new(DataType::Float32, [1, size, size, 8]))?;
    let weights = b.constant(values(&[8, 3, 3, 8], 100 + seed))?;
    let y = b.name_layers("CpuAcc").add(Conv2d::new(), &[x, weights])?;
    let info = b.name_layers("MockA").info(y).clone();
    let scaled = match factor {
        Some(factor) => {
            let factor = b.constant(Tensor::from_slice([1; 4], &[factor])?)?;
            b.add(BinaryFunction::Mul, &[y, factor])?
        }
        None => {
            b.add_declared(Custom::new().operator("Scale".into()), &[y], vec![info.clone()])?[0]
        }
    };
    let sum = b.name_layers("SampleC").add(BinaryFunction::Add, &[scaled, y])?;
    let negated = b.name_layers("MockSolo").add(UnaryFunction::Neg, &[sum])?;
    let flat = Reshape::new().shape(vec![info.element_count()]);
    let flat = b.name_layers("CpuRef").add(flat, &[negated])?;
    let output = b.add(UnaryFunction::Neg, &[flat])?;
    b.finish(&[output])
}
