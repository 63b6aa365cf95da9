//! A compiled file without its model, on a backend whose compiler bakes the weights in.

use std::path::PathBuf;

use tenon::graph::layers::{BinaryFunction, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder};
use tenon::{
    CompiledContents, CompiledFile, Error, ImportOptions, LoadOptions, Model, Network, Pass,
    RuntimeBuilder, Selector, Settings, Tensor,
};
use tenon_tests::{PluginFolder, warnings, workspace};

use crate::support::{assert_right, assert_says, float, on, placement, values};

const LENGTH: usize = 1 << 14;
/// The size of each of the three constants of [`sums`].
const WEIGHT: usize = 4 * LENGTH;

struct Bakery(PluginFolder);

impl Bakery {
    fn new() -> Self {
        let folder = PluginFolder::default();
        folder.add_c("baker", "tests/plugins/baker.c", &[]);
        Self(folder)
    }

    /// `options` are Baker's, as `name=value` with spaces between.
    fn builder(&self, options: &str) -> RuntimeBuilder {
        let builder = tenon_tests::builder().backend_path(self.0.path()).threads(1);
        let options = options.split_whitespace().map(|option| option.split_once('=').unwrap());
        options.fold(builder, |it, (name, value)| it.option(format!("Baker.{name}"), value))
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("sums.tenon")
    }

    fn compile_with(
        &self,
        model: impl Into<Model>,
        baker: &str,
        options: &LoadOptions,
    ) -> tenon::Result<CompiledContents> {
        self.builder(baker).compile_only(true).build()?.compile(model, options, self.file())?;
        CompiledFile::open(self.file(), &ImportOptions::default())?.contents()
    }

    fn compile(&self, baker: &str) -> CompiledContents {
        self.compile_with(sums(), baker, &both()).unwrap()
    }

    /// On a board that has no compiler.
    fn load(&self, baker: &str, options: &LoadOptions) -> tenon::Result<Network> {
        let board = self.builder(&format!("compiler=false {baker}")).build()?;
        board.load_compiled(self.file(), options)
    }
}

fn both() -> LoadOptions {
    on(&["Baker", "CpuRef"]).disable_passes(Pass::ALL.iter().copied())
}

fn weights(seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_slice([LENGTH], &Vec::from_iter((0..LENGTH).map(|_| random.f32()))).unwrap()
}

/// `(x + a) * b + c`, whose product is left to the CPU.
fn sums() -> Graph {
    let mut b = GraphBuilder::new();
    let x = b.input("x", float([LENGTH])).unwrap();
    let functions = [BinaryFunction::Add, BinaryFunction::Mul, BinaryFunction::Add];
    let y = functions.into_iter().zip(1..).fold(x, |value, (function, seed)| {
        let constant = b.constant(weights(seed)).unwrap();
        b.add(function, &[value, constant]).unwrap()
    });
    b.finish(&[y]).unwrap()
}

/// The outputs of a session that is given the same inputs each time.
fn three_runs(network: &Network) -> [Vec<Tensor>; 3] {
    let input = |port: &tenon::Port| match port.info(&port.default_shape().unwrap()) {
        info if info == float(info.shape()) => values(info.shape(), 1),
        info => Tensor::zeros(info).unwrap(),
    };
    let inputs = Vec::from_iter(network.inputs().iter().map(input));
    let (inputs, mut session) =
        (Vec::from_iter(inputs.iter().map(Tensor::view)), network.session());
    [(); 3].map(|()| session.run(&inputs).unwrap())
}

#[test]
fn a_weight_is_stored_beside_a_blob_only_if_the_backend_may_need_it() {
    let bakery = Bakery::new();
    for (baker, beside, copies) in [
        ("weights=copied", 1, 3),
        ("weights=none", 3, 3),
        ("weights=negated property=self_contained_bytes", 1, 3),
        ("weights=negated", 3, 5),
    ] {
        let contents = bakery.compile(baker);
        assert_eq!(contents.constant_bytes, beside * WEIGHT, "{baker}");
        assert_eq!(contents.file_bytes / WEIGHT, copies, "{baker}");
        let network = bakery.load(baker, &LoadOptions::new()).unwrap();
        assert_eq!(placement(&network), ["Baker", "CpuRef", "Baker"]);
        assert_right(&network, &sums());
        let runtime = bakery.builder(baker).build().unwrap();
        assert_right(&runtime.load_with(sums(), &both().compiled(bakery.file())).unwrap(), &sums());
        #[cfg(target_os = "linux")]
        {
            let isolated = tenon_tests::isolated(bakery.builder(baker)).build().unwrap();
            assert_right(&isolated.load_compiled(bakery.file(), &both()).unwrap(), &sums());
        }
    }
}

#[test]
fn a_weight_within_a_blob_can_still_be_read() {
    let bakery = Bakery::new();
    bakery.compile("weights=copied");
    let plan = bakery.load("", &both()).unwrap().plan().unwrap();
    let found = Vec::from_iter(plan.graph().constants().map(|it| it.bytes().unwrap().to_vec()));
    assert!(found == [1, 2, 3].map(|seed| weights(seed).bytes().to_vec()));
}

#[test]
fn a_backend_that_reads_what_it_promised_not_to_is_stopped() {
    let (bakery, baker) = (Bakery::new(), "weights=none property=self_contained_bytes");
    bakery.compile(baker);
    assert_says(bakery.load(baker, &both()).unwrap_err(), "Baker: it asks for weights");
    #[cfg(target_os = "linux")]
    {
        let isolated = tenon_tests::isolated(bakery.builder(baker)).build().unwrap();
        let error = isolated.load_compiled(bakery.file(), &both()).unwrap_err();
        assert_says(error, "self_contained_bytes");
    }
}

#[test]
fn a_file_for_another_target_is_refused_by_the_host() {
    let bakery = Bakery::new();
    let contents = bakery.compile("target=large");
    let baker = &contents.backends[0];
    assert_eq!(
        (baker.version.as_deref(), baker.fingerprint.as_deref()),
        (Some("3.1"), Some("large"))
    );
    // Baker itself would take the bytes.
    let error = bakery.load("target=small", &both()).unwrap_err();
    assert_says(error, "compiled for `large`, and Baker here is `small`; compile the model again");
    for (baker, options) in [
        ("target=small", both().ignore_fingerprints(true)),
        ("target=small property=portable_bytes", both()),
        ("target=", both()),
    ] {
        assert_right(&bakery.load(baker, &options).unwrap(), &sums());
    }
}

#[test]
fn compiling_places_within_the_memory_budget_as_a_load_does() {
    let (bakery, baker) = (Bakery::new(), format!("budget={}", WEIGHT + 1000));
    let (contents, warned) = warnings(|| bakery.compile(&baker));
    assert_says(warned.concat(), "cannot hold 1 layers");
    assert_says(&contents.plan.layers()[2].refusals[0], "memory budget");
    let network = bakery.load(&baker, &both()).unwrap();
    assert_right(&network, &sums());
    let usual = bakery.builder(&baker).build().unwrap().load_with(sums(), &both()).unwrap();
    assert_eq!([placement(&network), placement(&usual)], [["Baker", "CpuRef", "CpuRef"]; 2]);

    let all_sums = both().forbid(Selector::Kind("Binary".into()), "CpuRef");
    assert!(bakery.compile_with(sums(), &baker, &all_sums).is_err());
}

#[test]
fn the_ports_states_and_metadata_are_the_models() {
    let bakery = Bakery::new();
    let runtime = bakery.builder("").build().unwrap();
    for name in ["examples/digits.tflite", "released/0.1/models/total.tflite"] {
        let model = Model::from_file(workspace().join("tests").join(name)).unwrap();
        bakery.compile_with(model.clone(), "", &both()).unwrap();
        // SAFETY: the file is replaced only by renaming.
        let mapped = unsafe { Settings::new().allow_mmap() }.set("mmap", "true").unwrap();
        let alone = mapped.open(bakery.file()).unwrap();
        assert!(alone.is_compiled() && tenon::is_compiled_file(bakery.file()));
        assert_eq!((alone.metadata(), alone.states()), (model.metadata(), model.states()));
        let ports = |model: &Model| {
            let ports = [model.inputs(), model.outputs()].concat().into_iter();
            Vec::from_iter(
                ports.map(|it| (it.name, it.data_type, it.quantization, it.metadata.normalization)),
            )
        };
        assert_eq!(ports(&alone), ports(&model));

        let run = |model| three_runs(&runtime.load_with(model, &both()).unwrap());
        assert_eq!(run(alone), run(model));
    }
}

#[test]
fn what_needs_the_model_says_so() {
    let bakery = Bakery::new();
    bakery.compile("");
    let pinned = both().pin(Selector::Name("*".into()), "CpuRef");
    for options in [pinned, both().tuned("any.json"), both().on_tensor(|_, _, _| {})] {
        assert_says(bakery.load("", &options).unwrap_err(), "needs the model itself");
    }
    assert_says(bakery.load("", &both().input_shapes([[3]])).unwrap_err(), "float32[16384]");
    let model = Settings::new().open(bakery.file()).unwrap();
    assert_says(model.clone().with_input_shape(0, &[3]).unwrap_err(), "has fixed shapes");
    let runtime = tenon_tests::builder().build().unwrap();
    assert_says(runtime.load(model.clone()).unwrap_err(), "it needs the backend Baker");
    assert_says(runtime.compile_to_bytes(model, &on(&["CpuRef"])).unwrap_err(), "use the model");
    assert_says(Model::from_file(bakery.file()).unwrap_err(), "a compiled file, not a model");

    let old = workspace().join("tests/released/0.1/stored/digits.compiled");
    assert_says(runtime.load_compiled(old, &both()).unwrap_err(), "version 1 needs its model");
}

#[test]
fn weights_are_aligned_and_never_read_from_a_file_that_has_changed() {
    let bakery = Bakery::new();
    bakery.compile("weights=none");
    let mut bytes = std::fs::read(bakery.file()).unwrap();
    let start = |seed| {
        let weights = weights(seed);
        bytes.windows(64).position(|window| window == &weights.bytes()[..64]).unwrap()
    };
    let starts = [1, 2, 3].map(start);
    assert_eq!(starts.map(|start| start % 64), [0; 3]);

    let runtime = bakery.builder("weights=none").build().unwrap();
    let model = Settings::new().open(bakery.file()).unwrap();
    bytes[starts[0]] ^= 1;
    std::fs::write(bakery.file(), bytes).unwrap();
    assert_says(runtime.load(model).unwrap_err(), "the file has changed");
    assert_says(bakery.load("weights=none", &both()).unwrap_err(), "damaged or incomplete");
}

#[test]
fn a_host_without_the_models_file_matches_it_by_content() {
    // `x + weights` and `-(x - y)`, with the ports in either order.
    let pair = |is_reversed: bool, seed| {
        let mut b = GraphBuilder::new();
        let mut inputs = ["x", "y"].map(|name| b.input(name, float([LENGTH])).unwrap());
        inputs.rotate_left(is_reversed.into());
        let constant = b.constant(weights(seed)).unwrap();
        let sum = b.add(BinaryFunction::Add, &[inputs[0], constant]).unwrap();
        let difference = b.add(BinaryFunction::Sub, &inputs).unwrap();
        let mut outputs = [sum, b.add(UnaryFunction::Neg, &[difference]).unwrap()];
        outputs.rotate_left(is_reversed.into());
        b.finish(&outputs).unwrap()
    };
    let bakery = Bakery::new();
    bakery.compile_with(pair(false, 1), "", &both()).unwrap();
    let board = bakery.builder("compiler=false").build().unwrap();
    let options = both().compiled(bakery.file());
    assert_says(board.load_with(pair(true, 1), &options).unwrap_err(), "from another model");

    let options = options.match_by_content(true);
    let network = board.load_with(pair(true, 1), &options).unwrap();
    assert_eq!(placement(&network)[0], "Baker");
    assert_right(&network, &pair(true, 1));
    for other in [pair(true, 2), sums()] {
        let error = board.load_with(other, &options).unwrap_err();
        assert!(matches!(error, Error::CompiledFile { .. }), "{error}");
        assert_says(error, "computes something else");
    }
}

#[test]
fn the_samples_of_version_2_load() {
    let (bakery, samples) = (Bakery::new(), workspace().join("tests/released/0.2/stored"));
    let load = |name: &str, baker: &str| {
        let runtime = bakery.builder(&format!("compiler=false {baker}")).build().unwrap();
        runtime
            .load_compiled(samples.join(name).with_extension("compiled"), &LoadOptions::new())
            .unwrap()
    };
    let ones = Tensor::from_slice([32], &[1f32; 32]).unwrap();
    for name in ["copied", "negated"] {
        let outputs = load(name, &format!("weights={name}")).run(&[ones.view()]).unwrap();
        assert_eq!(
            outputs[0].as_slice::<f32>().unwrap(),
            Vec::from_iter((1..=32).map(|it| 2.0 * it as f32))
        );
    }
    let model = Model::from_file(workspace().join("tests/released/0.1/models/total.tflite"));
    let usual = tenon_tests::builder().build().unwrap().load_with(model.unwrap(), &on(&["CpuRef"]));
    assert_eq!(three_runs(&load("total", "")), three_runs(&usual.unwrap()));
}
