//! A stored file of each kind, and a runtime that opens whatever is put in its place.
//!
//! The fuzz target `cache` shares it. An input is a byte that chooses the kind and the model, and
//! then the content, which is sealed here so that damage gets behind the checksum.

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;
use tenon::graph::{Limit, Limits};
use tenon::{CompiledFile, ImportOptions, Model, Network, Port};
use tenon::{Runtime, RuntimeBuilder, Tensor};

use super::models::{self, options};

/// The header, a zero byte and the data of a file that is loaded with its model.
pub const COMPILED: u8 = 0;
/// Like `COMPILED`, but loaded from memory and without the model.
pub const ALONE: u8 = 1;
/// Like `COMPILED`, but loaded from memory and matched to the model by what it computes.
const BY_CONTENT: u8 = 2;
/// Like `COMPILED`, but only described, as by `tenon inspect`.
const INSPECTED: u8 = 3;
pub const PLACEMENT: u8 = 4;
/// A placement file, for a host that has parsed the model itself.
const HOSTS_PLACEMENT: u8 = 5;
const CACHED: u8 = 6;
/// A cache entry that lists the layers which a compiler has handed back.
const HANDED_BACK: u8 = 7;
/// A compiled file and a cache entry, with the seal as it is given.
const UNSEALED: u8 = 8;
pub const KINDS: u8 = 9;
/// The magic, the version and the checksum.
const SEAL: usize = 8 + 4 + 32;

/// Files whose backends are not here: of version 1, and with weights inside blobs or left out.
const FOREIGN: [&[u8]; 5] = [
    include_bytes!("../../../released/0.1/stored/double.compiled"),
    include_bytes!("../../../released/0.1/stored/graph.compiled"),
    include_bytes!("../../../released/0.1/stored/total.compiled"),
    include_bytes!("../../../released/0.2/stored/copied.compiled"),
    include_bytes!("../../../released/0.2/stored/negated.compiled"),
];

pub struct Library {
    runtime: Runtime,
    folder: TempDir,
    models: Vec<Model>,
    /// By model: the name, kind and backend of each layer.
    layers: Vec<Vec<[String; 3]>>,
    /// A cache entry that the first model reads.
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
        let builder =
            builder.option("MockA.driver", folder.path().join("driver").to_str().unwrap());
        std::fs::write(folder.path().join("driver"), "a fingerprint").unwrap();
        let runtime = builder.cache(folder.path().join("cache")).build().unwrap();

        // A damaged graph may be valid, and yet take hours.
        let limits = Limits::new().with(Limit::TensorBytes, 1 << 16).with(Limit::RunWork, 1 << 22);
        let models = Vec::from_iter(models::all().map(|model| model.with_limits(limits)));

        let load =
            |index: usize| runtime.load_with(models[index].clone(), &options(index)).unwrap();
        load(0);
        let entries = std::fs::read_dir(folder.path().join("cache")).unwrap();
        let entry = entries.map(|entry| entry.unwrap().path()).min().unwrap();
        let layers = (0..models.len()).map(|index| layers_of(&load(index))).collect();
        Self { runtime, folder, models, layers, entry }
    }

    /// Inputs that are not damaged.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let entry = std::fs::read(&self.entry).unwrap();
        let mut seeds = vec![
            [&[CACHED], &entry[SEAL..]].concat(),
            [&[HANDED_BACK], &br#"[[[0], "it does not fit"]]"#[..]].concat(),
            [&[UNSEALED], &entry[..]].concat(),
        ];
        seeds.extend(FOREIGN.map(|file| [vec![INSPECTED], content_of(file, |_| {})].concat()));
        for (index, model) in self.models.iter().enumerate() {
            let mut add = |kinds: &[u8], content: &[u8]| {
                let first = |kind: &u8| [kind + KINDS * index as u8];
                seeds.extend(kinds.iter().map(|kind| [&first(kind), content].concat()));
            };
            let [whole, without_weights] = [false, true].map(|leaves_weights| {
                let options = options(index).weights_in_model(leaves_weights);
                self.runtime.compile_to_bytes(model.clone(), &options).unwrap()
            });
            let mut hash = Value::Null;
            let content = content_of(&whole, |header| hash = header["model"].clone());
            add(&[COMPILED, ALONE, BY_CONTENT, INSPECTED], &content);
            add(&[COMPILED, INSPECTED], &content_of(&without_weights, |_| {}));
            add(&[COMPILED], &content_of(&without_weights, make_version_1));
            add(&[UNSEALED], &whole);
            add(&[PLACEMENT, HOSTS_PLACEMENT], self.placement(index, hash).to_string().as_bytes());
        }
        seeds
    }

    /// Loads a model with the file that `input` describes, and runs it twice.
    pub fn open(&self, input: &[u8]) -> tenon::Result<Vec<Tensor>> {
        let (&first, content) = input.split_first().unwrap_or((&0, &[]));
        let index = usize::from(first / KINDS) % self.models.len();
        // No input may depend on the one before it.
        drop(std::fs::remove_file(&self.entry));
        let Some(network) = self.load(first % KINDS, index, content)? else {
            return Ok(Vec::new());
        };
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

    /// Gives no network for a file that is only described.
    fn load(&self, kind: u8, index: usize, content: &[u8]) -> tenon::Result<Option<Network>> {
        let load = |options: &_| self.runtime.load_with(self.models[index].clone(), options);
        let (options, mut import) = (options(index), ImportOptions::default());
        import.limits = *self.models[index].limits();
        let file = |bytes: &[u8]| {
            let path = self.folder.path().join("file");
            std::fs::write(&path, bytes).map(|()| path).unwrap()
        };
        let network = match kind {
            COMPILED => load(&options.compiled(file(&compiled_file(content)))),
            ALONE => {
                let file = CompiledFile::from_bytes(compiled_file(content), &import)?;
                self.runtime.load(file.model()?)
            }
            BY_CONTENT => {
                load(&options.compiled_bytes(compiled_file(content)).match_by_content(true))
            }
            INSPECTED => {
                let contents =
                    CompiledFile::open(file(&compiled_file(content)), &import)?.contents()?;
                assert_eq!(contents.plan.layers().len(), contents.plan.graph().layers().len());
                contents.plan.fallbacks();
                return Ok(None);
            }
            PLACEMENT => load(&options.tuned(file(content))),
            HOSTS_PLACEMENT => {
                let nodes = self.layers[index].iter().map(|[name, ..]| (&**name, &**name));
                load(&self.runtime.tuned_for_host(&options.tuned(file(content)), nodes)?)
            }
            CACHED | HANDED_BACK => {
                let magic = if kind == CACHED { b"TENONCCH" } else { b"TENONHBK" };
                let key = self.entry.file_stem().unwrap().as_encoded_bytes();
                let key = blake3::Hash::from_hex(key).unwrap();
                std::fs::write(&self.entry, seal(magic, 1, key.as_bytes(), content)).unwrap();
                load(&options)
            }
            _ => {
                std::fs::write(&self.entry, content).unwrap();
                load(&options.clone().compiled(&self.entry)).or_else(|_| load(&options))
            }
        };
        network.map(Some)
    }

    /// As tuning would write it, except that every other entry is as in a file from 0.1.
    fn placement(&self, index: usize, hash: Value) -> Value {
        let layers = self.layers[index].iter().enumerate().map(|(at, [name, kind, backend])| {
            let others = at.is_multiple_of(2).then_some([name]);
            json!({"name": name, "kind": kind, "backend": backend, "also_computes": others})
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

fn layers_of(network: &Network) -> Vec<[String; 3]> {
    let plan = network.plan().unwrap();
    let layers = plan.graph().layers().iter().zip(plan.layers());
    layers.map(|(it, placed)| [&*it.name, it.op.name(), &*placed.backend].map(Into::into)).collect()
}

/// A compiled file as an input's content, after `change` has had its header.
fn content_of(file: &[u8], change: impl FnOnce(&mut Value)) -> Vec<u8> {
    let (length, rest) = file[SEAL..].split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let mut header = serde_json::from_slice(header).unwrap();
    change(&mut header);
    [header.to_string().as_bytes(), &[0], data].concat()
}

fn make_version_1(header: &mut Value) {
    let is_new = |field: &str| ["backends", "interface", "computation"].contains(&field);
    header.as_object_mut().unwrap().retain(|field, _| !is_new(field));
}

/// The JSON and the data of an input's content.
pub fn split(content: &[u8]) -> (&[u8], &[u8]) {
    let end = content.iter().position(|&byte| byte == 0);
    end.map_or((content, &[]), |end| (&content[..end], &content[end + 1..]))
}

fn compiled_file(content: &[u8]) -> Vec<u8> {
    let (header, data) = split(content);
    let version = if String::from_utf8_lossy(header).contains("interface") { 2 } else { 1 };
    // As in a real file, spaces align the data.
    let length = (SEAL + 8 + header.len()).next_multiple_of(64) - SEAL - 8;
    let spaces = vec![b' '; length - header.len()];
    let content = [&(length as u64).to_le_bytes(), header, &spaces, data].concat();
    seal(b"TENONAOT", version, &[], &content)
}

fn seal(magic: &[u8; 8], version: u32, context: &[u8], content: &[u8]) -> Vec<u8> {
    let sum = blake3::Hasher::new().update(context).update(content).finalize();
    [&magic[..], &version.to_le_bytes(), sum.as_bytes(), content].concat()
}
