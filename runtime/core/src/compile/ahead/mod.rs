//! The file that compiling ahead of time writes.
//!
//! It holds the graphs as they were placed, not a recipe for finding them again, so it stays valid
//! when a later Tenon imports, simplifies or places differently. The content is the length of a
//! JSON header as a little-endian `u64`, the header, and the data that the header points into.
//!
//! The names of the fields that are serialised are the format. None may be renamed or removed,
//! and one that is added needs a default.

mod consistency;
mod data;

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use data::{Reader, Span, StoredConstant, Writer};
use serde::{Deserialize, Serialize};
use tenon_graph::Shape;
use tenon_import::{Model, Noise};

use super::identity;
use super::sealed::Format;
use super::stored_graph::{StoredGraph, indices};
use crate::Refusal;
use crate::place::{Member, Part, Placement};

const FORMAT: Format =
    Format { magic: b"TENONAOT", version: 1, name: "compiled file from `tenon compile`" };
const INCONSISTENT: &str = "its content contradicts itself";

/// The error completes a message that begins with the file's name.
type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Where a compiled model is read from.
#[derive(Clone)]
pub(crate) enum CompiledSource {
    File(PathBuf),
    Bytes(Arc<[u8]>),
}

/// Where a compiled model is written to.
pub(crate) enum CompiledSink<'a> {
    File(&'a Path),
    Bytes(&'a mut Vec<u8>),
}

/// What errors call a compiled model that has no file.
const IN_MEMORY: &str = "<compiled bytes>";

impl CompiledSource {
    pub fn path(&self) -> &Path {
        if let Self::File(path) = self { path } else { IN_MEMORY.as_ref() }
    }
}

impl CompiledSink<'_> {
    pub fn path(&self) -> &Path {
        if let Self::File(path) = self { path } else { IN_MEMORY.as_ref() }
    }
}

/// A model that has been placed and compiled for one set of input shapes.
pub(crate) struct CompiledFile {
    pub shapes: Vec<Shape>,
    /// For each input of the graph, the number of the model's input, state or noise that it reads.
    /// Files store these numbers, so the importers must never change how they assign them.
    pub inputs: Vec<usize>,
    /// The entries of `inputs` that are noise: random tensors that are drawn anew in each run.
    pub noise: Vec<(usize, Noise)>,
    pub placement: Placement,
    /// By part: the backend's compiled bytes, if the backend has a compiler.
    pub compiled: Vec<Option<Vec<u8>>>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    model: String,
    /// By location: the hash of each file that holds weights of the model.
    external: BTreeMap<String, String>,
    shapes: Vec<Vec<usize>>,
    inputs: Vec<usize>,
    /// An older reader ignores this field, then finds inputs that the model lacks and refuses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    noise: Vec<StoredNoise>,
    graph: StoredGraph,
    /// By layer.
    refusals: Vec<Vec<StoredRefusal>>,
    subgraphs: Vec<StoredPart>,
    constants: Vec<StoredConstant>,
}

#[derive(Serialize, Deserialize)]
struct StoredNoise {
    value: usize,
    shape: Vec<usize>,
    normal: bool,
    seed: Option<u64>,
}

impl StoredNoise {
    fn new((value, noise): &(usize, Noise)) -> Self {
        Self {
            value: *value,
            shape: noise.shape.to_vec(),
            normal: noise.is_normal,
            seed: noise.seed,
        }
    }

    fn restore(self) -> (usize, Noise) {
        (self.value, Noise { shape: self.shape.into(), is_normal: self.normal, seed: self.seed })
    }
}

#[derive(Serialize, Deserialize)]
struct StoredRefusal {
    backend: String,
    reason: String,
}

#[derive(Serialize, Deserialize)]
struct StoredPart {
    backend: String,
    layers: Vec<usize>,
    graph: StoredGraph,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    compiled: Option<Span>,
}

impl CompiledFile {
    pub fn write(
        &self,
        sink: &mut CompiledSink<'_>,
        model: &Model,
        members: &[Member],
    ) -> Result<()> {
        let (Placement { graph, refusals, parts }, mut data) =
            (&self.placement, Writer::new(model));
        let part = |(part, compiled): (&Part, &Option<Vec<u8>>)| StoredPart {
            backend: members[part.member].backend.id.to_string(),
            layers: part.layers.clone(),
            graph: StoredGraph::new(&part.graph, |constant| data.constant(constant)),
            inputs: indices(&part.inputs),
            outputs: indices(&part.outputs),
            compiled: compiled.as_ref().map(|bytes| data.append(bytes)),
        };
        let subgraphs = parts.iter().zip(&self.compiled).map(part).collect();
        let graph = StoredGraph::new(graph, |constant| data.constant(constant));
        let (constants, data) = data.finish()?;
        let refusal = |Refusal { backend, reason }| StoredRefusal { backend, reason };
        let refusals = refusals.iter().map(|list| list.iter().cloned().map(refusal).collect());
        let header = serde_json::to_vec(&Header {
            model: identity(model)?,
            external: external_hashes(model)?,
            shapes: self.shapes.iter().map(|shape| shape.to_vec()).collect(),
            inputs: self.inputs.clone(),
            noise: self.noise.iter().map(StoredNoise::new).collect(),
            graph,
            refusals: refusals.collect(),
            subgraphs,
            constants,
        })?;
        let content = [&(header.len() as u64).to_le_bytes()[..], &header, &data];
        Ok(match sink {
            CompiledSink::File(path) => FORMAT.write(path, &[], &content),
            CompiledSink::Bytes(bytes) => {
                // A load that is retried after a backend was lost must not append a second copy.
                bytes.clear();
                FORMAT.write_to(bytes, &[], &content)
            }
        }?)
    }

    pub fn read(source: &CompiledSource, model: &Model, members: &[Member]) -> Result<Self> {
        let content = match source {
            CompiledSource::File(path) => FORMAT.read(File::open(path)?, &[]),
            CompiledSource::Bytes(bytes) => FORMAT.read(&**bytes, &[]),
        }?;
        let (length, rest) = content.split_first_chunk().ok_or(INCONSISTENT)?;
        let length = u64::from_le_bytes(*length).try_into().unwrap_or(usize::MAX);
        let (header, data) = rest.split_at_checked(length).ok_or(INCONSISTENT)?;
        let header: Header =
            serde_json::from_slice(header).map_err(|error| format!("it is damaged: {error}"))?;
        header.check_model(model)?;

        let (mut data, limits) = (Reader::new(model, data), *model.limits());
        let constants = header.constants.iter().map(|constant| data.constant(constant));
        let constants = constants.collect::<Result<Vec<_>>>()?;
        let (graph, ids) = header.graph.restore(&constants, limits)?;
        let (mut parts, mut compiled) = (Vec::new(), Vec::new());
        for part in header.subgraphs {
            let backend = &part.backend;
            let member = members.iter().position(|member| *member.backend.id == *backend);
            let absent =
                || format!("it needs the backend {backend}, which is not among those in use");
            parts.push(Part {
                member: member.ok_or_else(absent)?,
                layers: part.layers,
                graph: part.graph.restore(&constants, limits)?.0.into(),
                inputs: ids.find(&part.inputs)?,
                outputs: ids.find(&part.outputs)?,
            });
            compiled.push(part.compiled.map(|span| data.take(span).map(Vec::from)).transpose()?);
        }
        let refusal = |StoredRefusal { backend, reason }| Refusal { backend, reason };
        let refusals = header.refusals.into_iter().map(|list| list.into_iter().map(refusal));
        let refusals = refusals.map(Iterator::collect).collect();
        let file = Self {
            shapes: header.shapes.iter().map(|shape| Shape::from_slice(shape)).collect(),
            inputs: header.inputs,
            noise: header.noise.into_iter().map(StoredNoise::restore).collect(),
            placement: Placement { graph: graph.into(), refusals, parts },
            compiled,
        };
        let mut shapes = model.inputs().iter().zip(&file.shapes);
        if let Some((port, shape)) = shapes.find(|(port, shape)| !port.accepts_shape(shape)) {
            let name = &port.name;
            return Err(format!(
                "it was compiled for {shape:?}, which contradicts input `{name}` ({port}); \
                 resize the input as it was then, or compile again"
            )
            .into());
        }
        if consistency::holds(&file, model) { Ok(file) } else { Err(INCONSISTENT.into()) }
    }
}

impl Header {
    fn check_model(&self, model: &Model) -> Result<()> {
        if identity(model)? != self.model {
            let other = "it was compiled from another model, or another version or signature of it";
            return Err(format!("{other}; compile this one again").into());
        }
        // Compare only files that both sides list, since another version of the importer may open
        // other files. The compiled file holds its own copy of any external data that it uses.
        let differs = |(location, hash): &(String, String)| {
            self.external.get(location).is_some_and(|stored| stored != hash)
        };
        match external_hashes(model)?.into_iter().find(differs) {
            Some((location, _)) => Err(format!(
                "it was compiled from other weights than are now in `{location}`; \
                 compile the model again"
            )
            .into()),
            None => Ok(()),
        }
    }
}

fn external_hashes(model: &Model) -> Result<BTreeMap<String, String>> {
    let mut hashes = BTreeMap::new();
    for (location, file) in model.external_data() {
        let mut hasher = blake3::Hasher::new();
        file.for_each_piece(|piece| _ = hasher.update(piece))?;
        hashes.insert(location.into(), hasher.finalize().to_string());
    }
    Ok(hashes)
}
