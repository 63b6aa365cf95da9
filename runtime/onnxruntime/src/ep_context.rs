//! Partitions that travel as `EPContext` nodes.
//!
//! A node holds two files that Tenon reads anyway, or their names. `ep_cache_context` is the
//! partition as an ONNX model, from which any shape can be planned. `notes` is a compiled file for
//! that model, if its shapes are fixed and a backend has a compiler.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, Result, ensure};
use tenon::Model;
use tenon_import::onnx_fragment::{Attribute, AttributeKind, Node, Weights};

use crate::NAME;
use crate::kernel::Program;
use crate::options::{Entries, Setup, is_on};
use crate::ort::Ports;
use crate::selection::Partition;

const OPERATOR: &str = "EPContext";
const DOMAIN: &str = "com.microsoft";
const MODEL: &str = "ep_cache_context";
const COMPILED: &str = "notes";
const EMBED_MODE: &str = "embed_mode";
const SOURCE: &str = "source";

/// ONNX Runtime's session options for such nodes.
pub struct Options {
    pub is_written: bool,
    is_embedded: bool,
    /// The file of the model that has the nodes.
    path: Option<PathBuf>,
}

/// What a node will hold.
pub struct Content {
    model: Vec<u8>,
    compiled: Option<Vec<u8>>,
}

impl Options {
    pub fn new(entries: &Entries) -> Self {
        Self {
            is_written: is_on(entries, "ep.context_enable"),
            is_embedded: is_on(entries, "ep.context_embed_mode"),
            path: entries
                .get("ep.context_file_path")
                .filter(|it| !it.is_empty())
                .map(PathBuf::from),
        }
    }

    /// The node `name`. Unless its content is embedded, that is written beside the new model.
    pub fn write(
        &self,
        name: &str,
        ports: Ports,
        content: Content,
        source: Option<&Path>,
    ) -> Result<Node> {
        let store = |bytes: Vec<u8>, extension: &str| {
            if self.is_embedded {
                return Ok(bytes);
            }
            let model = self.path.as_deref().or(source);
            let model =
                model.context("set `ep.context_file_path`, or set `ep.context_embed_mode` to 1")?;
            // Named after its content, so that a later export cannot change what an earlier one runs.
            let (stem, hash) = (model.file_stem().unwrap_or_default(), blake3::hash(&bytes));
            let file = format!("{}_tenon_{}.{extension}", stem.display(), &hash.to_hex()[..16]);
            let path = model.with_file_name(&file);
            // Writing it again would empty it under a session that is reading it.
            if hash_of(&path).ok() != Some(hash) {
                fs::write(&path, bytes)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            anyhow::Ok(file.into_bytes())
        };
        let text = |name: &str, text: Vec<u8>| Attribute {
            name: name.into(),
            kind: AttributeKind::Text as i32,
            text: Some(text.into()),
            ..Attribute::default()
        };
        let mut attributes = vec![
            Attribute {
                name: EMBED_MODE.into(),
                kind: AttributeKind::Integer as i32,
                integer: Some(self.is_embedded.into()),
                ..Attribute::default()
            },
            text(SOURCE, NAME.to_bytes().into()),
            text("ep_sdk_version", env!("CARGO_PKG_VERSION").into()),
            text("partition_name", name.into()),
            text(MODEL, store(content.model, "onnx")?),
        ];
        if let Some(compiled) = content.compiled {
            attributes.push(text(COMPILED, store(compiled, "tenon")?));
        }
        let (Ports { inputs, outputs }, operator, domain) = (ports, OPERATOR.into(), DOMAIN.into());
        Ok(Node {
            inputs,
            outputs,
            name: name.into(),
            operator,
            domain,
            attributes,
            ..Node::default()
        })
    }

    /// Loads a node of the model in the file `source`.
    pub fn load(&self, setup: &Setup, node: &Node, source: Option<&Path>) -> Result<Program> {
        let text = |name| attribute(node, name).and_then(|it| it.text.clone());
        let (model, compiled) = (text(MODEL).context("it has no content")?, text(COMPILED));
        let options = setup.load.clone();
        let (model, options) = if attribute(node, EMBED_MODE).and_then(|it| it.integer) == Some(0) {
            let beside = source.or(self.path.as_deref());
            let beside = beside.context("its content is in a file, so load the model by its path or set `ep.context_file_path`")?;
            let compiled = compiled.map(|name| locate(beside, &name)).transpose()?;
            let model = Model::from_file_with(locate(beside, &model)?, &setup.import)?;
            (model, compiled.into_iter().fold(options, |options, file| options.compiled(file)))
        } else {
            let options =
                compiled.iter().fold(options, |options, bytes| options.compiled_bytes(&**bytes));
            (Model::from_bytes(model, &setup.import)?, options)
        };
        let ports = [model.inputs().len(), model.outputs().len()];
        ensure!(
            ports == [node.inputs.len(), node.outputs.len()],
            "its content belongs to another node"
        );
        let (weights, fragment) = Weights::of(&model, &setup.import)?;
        Ok(Program::load(setup, model, &options, (&weights, &fragment))?)
    }
}

impl Content {
    pub fn of(setup: &Setup, weights: &Weights, partition: &Partition) -> Result<Self> {
        let model = weights.encode(&partition.fragment)?;
        let compiles =
            |id: &String| setup.runtime.backend(id).is_ok_and(|it| it.capabilities.compiles);
        let Some(shapes) =
            partition.shapes.as_ref().filter(|_| setup.backends.iter().any(compiles))
        else {
            return Ok(Self { model, compiled: None });
        };
        let (copy, options) = (
            Model::from_bytes(model.clone(), &setup.import)?,
            // The node holds the model too.
            setup.load.clone().input_shapes(shapes).weights_in_model(true),
        );
        match setup.runtime.compile_to_bytes(copy, &options) {
            Err(tenon::Error::ShapesUnknown(_)) => Ok(Self { model, compiled: None }),
            compiled => Ok(Self { model, compiled: Some(compiled?) }),
        }
    }
}

/// Whether this is a node that Tenon wrote.
pub fn is_ours(node: &Node) -> bool {
    let source = attribute(node, SOURCE).and_then(|it| it.text.as_deref());
    node.operator == OPERATOR && node.domain == DOMAIN && source == Some(NAME.to_bytes())
}

fn attribute<'n>(node: &'n Node, name: &str) -> Option<&'n Attribute> {
    node.attributes.iter().find(|attribute| attribute.name == name)
}

fn hash_of(file: &Path) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(fs::File::open(file)?)?.finalize())
}

/// A file in the folder of `model`, or below it.
fn locate(model: &Path, name: &[u8]) -> Result<PathBuf> {
    let name = Path::new(str::from_utf8(name).context("the name of its file is not UTF-8")?);
    let descends =
        name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(descends, "its file `{}` lies outside the model's folder", name.display());
    Ok(model.with_file_name(name))
}
