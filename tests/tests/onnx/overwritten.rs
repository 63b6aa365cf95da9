//! Whatever happens to a model's files once it is open, it gives its own answer or names the file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tenon::{ImportOptions, LoadOptions, Model, ModelError, Network, Runtime, Tensor};
use tenon_graph::DataType::{Bool, Float32};

use crate::write::{Graph, Message, flag, floats, header, node};

const SIDE: usize = 256;

#[derive(Debug, Clone, Copy)]
enum Layout {
    Inline,
    External,
}

const LAYOUTS: [Layout; 2] = [Layout::Inline, Layout::External];

/// A model on disk. It multiplies by a matrix of ones if its input `first` is set, else by twos.
struct Saved {
    folder: TempDir,
    layout: Layout,
}

fn matrix(value: f32) -> Tensor {
    floats(&[SIDE, SIDE], &vec![value; SIDE * SIDE])
}

fn external(name: &str, location: &str, offset: usize) -> Message {
    let entries = [("location", location), ("offset", &offset.to_string())]
        .map(|(key, value)| Message::default().bytes(1, key).bytes(2, value));
    entries
        .iter()
        .fold(header(name, 1, &[SIDE as i64; 2]), |w, entry| w.bytes(13, entry))
        .int(14, 1)
}

impl Saved {
    fn new(layout: Layout) -> Self {
        let saved = Self { folder: tempfile::tempdir().unwrap(), layout };
        let graph = Graph::default().initializer(external("a", "weights.bin", 0));
        let graph = graph.initializer(external("b", "weights.bin", 4 * SIDE * SIDE));
        fs::write(saved.model(), Self::branches(graph)).unwrap();
        fs::write(saved.weights(), saved.content(1.0)).unwrap();
        saved
    }

    fn branches(weights: Graph) -> Message {
        let product =
            |inputs| Graph::default().node(node("MatMul", inputs, "z")).output("z", Float32, None);
        let branch = node("If", "first", "y").graph("then_branch", product("x a"));
        let graph = weights.input("x", Float32, "rows 256").input("first", Bool, "");
        graph.node(branch.graph("else_branch", product("x b"))).output("y", Float32, None).model(18)
    }

    fn model(&self) -> PathBuf {
        self.folder.path().join("model.onnx")
    }

    fn weights(&self) -> PathBuf {
        match self.layout {
            Layout::Inline => self.model(),
            Layout::External => self.folder.path().join("weights.bin"),
        }
    }

    /// The file that has the weights, with these times as large.
    fn content(&self, factor: f32) -> Vec<u8> {
        let [a, b] = [factor, 2.0 * factor].map(matrix);
        match self.layout {
            Layout::Inline => Self::branches(Graph::default().constant("a", a).constant("b", b)).0,
            Layout::External => [a.bytes(), b.bytes()].concat(),
        }
    }

    /// As `cp -p` does with a file of the same size and age.
    fn overwrite(&self) {
        rewrite_unnoticed(&self.weights(), &self.content(5.0));
    }

    fn truncate(&self) {
        File::options().write(true).open(self.weights()).unwrap().set_len(100).unwrap();
    }

    fn rename_over(&self) {
        let new = self.folder.path().join("new");
        fs::write(&new, self.content(5.0)).unwrap();
        fs::rename(new, self.weights()).unwrap();
    }

    fn delete(&self) {
        fs::remove_file(self.weights()).unwrap();
    }

    fn write_the_same(&self) {
        fs::write(self.weights(), self.content(1.0)).unwrap();
    }
}

fn rewrite_unnoticed(path: &Path, content: &[u8]) {
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::write(path, content).unwrap();
    File::options().write(true).open(path).unwrap().set_modified(modified).unwrap();
}

fn runtime() -> Runtime {
    tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap()
}

/// Fails, or checks the answer.
fn run(network: &Network, rows: usize, first: bool) -> tenon::Result<()> {
    let inputs = [floats(&[rows, SIDE], &vec![1.0; rows * SIDE]), flag(first)];
    let outputs = network.run(&inputs.each_ref().map(Tensor::view))?;
    let sum = SIDE as f32 * if first { 1.0 } else { 2.0 };
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), vec![sum; rows * SIDE]);
    Ok(())
}

#[track_caller]
fn assert_names(error: tenon::Error, file: &Path) {
    let name = file.file_name().unwrap().to_str().unwrap();
    assert!(error.to_string().contains(&format!("{name}: the file has changed")), "{error}");
    assert!(matches!(error, tenon::Error::Model(ModelError::Io { .. })), "{error:?}");
}

#[test]
fn a_file_that_is_changed_in_place_is_named_when_its_weights_are_needed() {
    let runtime = runtime();
    for layout in LAYOUTS {
        for change in [Saved::overwrite, Saved::truncate] {
            for backends in crate::BACKENDS {
                let (saved, options) = (Saved::new(layout), LoadOptions::new());
                let options = options.backends(backends.iter().copied());
                let model = Model::from_file(saved.model()).unwrap();
                let network = runtime.load_with(model.clone(), &options).unwrap();
                run(&network, 1, true).unwrap();

                change(&saved);
                run(&network, 1, true).unwrap();
                run(&network, 3, true).unwrap();
                assert_names(run(&network, 1, false).unwrap_err(), &saved.weights());
                let late = runtime.load_with(model, &options).and_then(|it| run(&it, 1, true));
                assert_names(late.unwrap_err(), &saved.weights());

                saved.write_the_same();
                run(&network, 1, false).unwrap();
            }
        }
    }
}

#[test]
fn a_file_may_be_replaced_deleted_or_touched() {
    let runtime = runtime();
    for layout in LAYOUTS {
        for change in [Saved::rename_over, Saved::delete, Saved::write_the_same] {
            let saved = Saved::new(layout);
            let model = Model::from_file(saved.model()).unwrap();
            change(&saved);
            run(&runtime.load(model).unwrap(), 1, false).unwrap();
        }
    }
}

#[test]
fn a_copy_outlasts_any_change() {
    let (runtime, mut options) = (runtime(), ImportOptions::default());
    options.copy = true;
    for layout in LAYOUTS {
        for change in [Saved::overwrite, Saved::truncate] {
            let saved = Saved::new(layout);
            let model = Model::from_file_with(saved.model(), &options).unwrap();
            change(&saved);
            run(&runtime.load(model).unwrap(), 1, false).unwrap();
        }
    }
}

#[test]
fn a_compiled_file_reads_only_the_weights_that_it_was_compiled_for() {
    let (runtime, folder) = (runtime(), tempfile::tempdir().unwrap());
    let (path, compiled) = (folder.path().join("sum.onnx"), folder.path().join("sum.compiled"));
    let input = matrix(1.0);
    let mut sizes = Vec::new();
    // The names put the weights at each alignment.
    for name in ["w", "ww", "www", "wwww"] {
        let file = |value| {
            let graph = Graph::default().constant(name, matrix(value));
            let graph = graph.input("x", Float32, "256 256").output("y", Float32, None);
            graph.node(node("Add", &format!("x {name}"), "y")).model(18).0
        };
        fs::write(&path, file(2.0)).unwrap();
        let model = Model::from_file(&path).unwrap();
        let sharing = LoadOptions::new().weights_in_model(true);
        runtime.compile(model.clone(), &sharing, &compiled).unwrap();
        sizes.push(compiled.metadata().unwrap().len());
        let alone = runtime.load_compiled(&compiled, &LoadOptions::new()).map(drop);
        let needs_model = alone.is_err_and(|it| it.to_string().contains("left in the model"));
        assert_eq!(needs_model, sizes.last() < Some(&(8 << 10)));

        let options = LoadOptions::new().compiled(&compiled);
        let in_memory = Model::from_bytes(file(2.0), &ImportOptions::default()).unwrap();
        let networks =
            [model.clone(), in_memory].map(|it| runtime.load_with(it, &options).unwrap());
        rewrite_unnoticed(&path, &file(5.0));
        for network in networks {
            assert!(network.run(&[input.view()]).unwrap() == [matrix(3.0)]);
        }
        let error = runtime.load_with(model, &options).unwrap_err().to_string();
        assert!(error.contains("sum.onnx: the file has changed"), "{error}");
    }
    assert_eq!(sizes.iter().filter(|&&size| size < 8 << 10).count(), 1, "{sizes:?}");
}
