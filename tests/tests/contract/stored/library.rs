//! A stored file of each kind, and a runtime that opens whatever is put in its place.
//!
//! The fuzz target `cache` shares it. An input is a byte that chooses the kind and the model, and
//! then the content, which is sealed here so that damage gets behind the checksum.

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;
use tenon::graph::layers::{BinaryFunction, Concat, Reshape, Softmax, Split, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder, Limit, Limits};
use tenon::{CompiledFile, ImportOptions, Port, TensorInfo};
use tenon::{DataType, LoadOptions, Model, Pass, Runtime, RuntimeBuilder, Selector, Tensor};

/// The header, a zero byte and the data.
pub const COMPILED: u8 = 0;
pub const PLACEMENT: u8 = 1;
pub const CACHED: u8 = 2;
/// A compiled file and a cache entry, with the seal as it is given.
const UNSEALED: u8 = 3;
/// Like `COMPILED`, but described and then loaded without the model.
pub const ALONE: u8 = 4;
pub const KINDS: u8 = 5;
/// The magic, the version and the checksum.
const SEAL: usize = 8 + 4 + 32;

pub struct Library {
    runtime: Runtime,
    folder: TempDir,
    models: [Model; 3],
    entry: PathBuf,
}

impl Library {
    /// `builder` must have `MockA` and `MockB`.
    pub fn new(builder: RuntimeBuilder) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let device = ["handles", "sub_tensors", "queues", "fences"];
        let builder =
            device.iter().fold(builder, |it, name| it.option(format!("MockA.{name}"), "true"));
        let builder = builder.option("MockA.compiler", "full").option("MockA.fuse", "well");
        let builder = builder.option("MockA.imports", "pointer").threads(1);
        let runtime = builder.cache(folder.path().join("cache")).build().unwrap();

        let file =
            |bytes: &'static [u8]| Model::from_bytes(bytes, &ImportOptions::default()).unwrap();
        let digits = file(include_bytes!("../../../examples/digits.tflite"));
        let with_state = file(include_bytes!("../../../../runtime/c/tests/total.tflite"));
        // A damaged graph may be valid, and yet take hours.
        let limits = Limits::new().with(Limit::TensorBytes, 1 << 16).with(Limit::RunWork, 1 << 22);
        let models = [mixed().unwrap().into(), digits, with_state].map(|it| it.with_limits(limits));

        runtime.load_with(models[0].clone(), &options(0)).unwrap();
        let entries = std::fs::read_dir(folder.path().join("cache")).unwrap();
        let entry = entries.map(|entry| entry.unwrap().path()).min().unwrap();
        Self { runtime, folder, models, entry }
    }

    /// Inputs that are not damaged.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let entry = std::fs::read(&self.entry).unwrap();
        let mut seeds =
            vec![[&[CACHED], &entry[SEAL..]].concat(), [&[UNSEALED], &entry[..]].concat()];
        for (index, model) in self.models.iter().enumerate() {
            self.runtime.compile(model.clone(), &options(index), self.file()).unwrap();
            let whole = std::fs::read(self.file()).unwrap();
            let (length, rest) = whole[SEAL..].split_first_chunk().unwrap();
            let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
            let hash = serde_json::from_slice::<Value>(header).unwrap()["model"].take();
            let placement = self.placement(index, hash).to_string();
            let first = |kind: u8| [kind + KINDS * index as u8];
            seeds.push([&first(COMPILED), header, &[0], data].concat());
            seeds.push([&first(ALONE), header, &[0], data].concat());
            seeds.push([&first(PLACEMENT), placement.as_bytes()].concat());
        }
        seeds
    }

    /// Loads a model with the file that `input` describes, and runs it twice.
    pub fn open(&self, input: &[u8]) -> tenon::Result<Vec<Tensor>> {
        let (&first, content) = input.split_first().unwrap_or((&0, &[]));
        let index = usize::from(first / KINDS) % self.models.len();
        let (model, options) = (self.models[index].clone(), options(index));
        let write = |path: &PathBuf, bytes: &[u8]| std::fs::write(path, bytes).unwrap();
        let network = match first % KINDS {
            COMPILED => {
                write(&self.file(), &compiled_file(content));
                self.runtime.load_with(model, &options.compiled(self.file()))
            }
            ALONE => {
                let mut import = ImportOptions::default();
                import.limits = *model.limits();
                let file = CompiledFile::from_bytes(compiled_file(content), &import)?;
                file.contents().inspect(|contents| _ = contents.plan.layers())?;
                self.runtime.load(file.model()?)
            }
            PLACEMENT => {
                write(&self.file(), content);
                self.runtime.load_with(model, &options.tuned(self.file()))
            }
            CACHED => {
                let key =
                    blake3::Hash::from_hex(self.entry.file_stem().unwrap().as_encoded_bytes());
                write(&self.entry, &seal(b"TENONCCH", 1, key.unwrap().as_bytes(), content));
                self.runtime.load_with(model, &options)
            }
            _ => {
                write(&self.entry, content);
                let compiled = options.clone().compiled(&self.entry);
                let adopted = self.runtime.load_with(model.clone(), &compiled);
                adopted.or_else(|_| self.runtime.load_with(model, &options))
            }
        }?;
        let count = |port: &Port| {
            let mut input = Tensor::zeros(port.info(&port.default_shape().unwrap())).unwrap();
            let floats: &mut [f32] = input.as_mut_slice().unwrap_or_default();
            floats.iter_mut().zip(1u8..).for_each(|(value, number)| *value = number.into());
            input
        };
        let inputs = Vec::from_iter(network.inputs().iter().map(count));
        let inputs = Vec::from_iter(inputs.iter().map(Tensor::view));
        network.profile(&inputs)?;
        network.fallbacks();
        let mut session = network.session();
        session.run(&inputs).and_then(|_| session.run(&inputs))
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("file")
    }

    /// As tuning would write it.
    fn placement(&self, index: usize, hash: Value) -> Value {
        let network = self.runtime.load_with(self.models[index].clone(), &options(index)).unwrap();
        let plan = network.plan().unwrap();
        let layers = plan.graph().layers().iter().zip(plan.layers()).map(|(layer, placed)| {
            json!({"name": &*layer.name, "kind": layer.op.name(), "backend": placed.backend})
        });
        let backends =
            self.runtime.backends().map(|it| json!({"id": it.id, "version": it.version}));
        json!({
            "format": "tenon-placement",
            "version": 1,
            "model": {"name": "model", "hash": hash},
            "threads": 1,
            "backends": Vec::from_iter(backends),
            "layers": Vec::from_iter(layers),
        })
    }
}

/// The JSON and the data of an input's content.
pub fn split(content: &[u8]) -> (&[u8], &[u8]) {
    let end = content.iter().position(|&byte| byte == 0);
    end.map_or((content, &[]), |end| (&content[..end], &content[end + 1..]))
}

fn compiled_file(content: &[u8]) -> Vec<u8> {
    let (header, data) = split(content);
    seal(b"TENONAOT", 2, &[], &[&(header.len() as u64).to_le_bytes(), header, data].concat())
}

fn seal(magic: &[u8; 8], version: u32, context: &[u8], content: &[u8]) -> Vec<u8> {
    let sum = blake3::Hasher::new().update(context).update(content).finalize();
    [&magic[..], &version.to_le_bytes(), sum.as_bytes(), content].concat()
}

fn options(model: usize) -> LoadOptions {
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
    let x = b.input("x", TensorInfo::new(DataType::Float32, [2, 2]))?;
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
