//! The file that compiling ahead of time writes.
//!
//! It holds the graphs as they were placed, not a recipe for finding them again, so it stays valid
//! when a later Tenon imports, simplifies or places differently. The content is the length of a
//! JSON header as a little-endian `u64`, the header, and the data that the header points into.
//!
//! A *blob* is the bytes that a backend's compiler gave for one subgraph.

mod consistency;
mod contents;
mod data;
mod device_memory;
mod file;
mod header;
mod interface;
mod restore;
mod verbatim;
mod write;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use contents::{CompiledBackend, CompiledContents};
pub(crate) use device_memory::DeviceMemory;
pub use file::{CompiledFile, is_compiled_file};
use tenon_graph::{Constant, Quantization, Shape};
use tenon_import::Noise;

use super::sealed::Format;
use crate::place::Placement;

const FORMAT: Format =
    Format { magic: b"TENONAOT", version: 2, name: "compiled file from `tenon compile`" };
const INCONSISTENT: &str = "its content contradicts itself";

/// What errors call a compiled model that has no file.
const IN_MEMORY: &str = "<compiled bytes>";

/// The error completes a message that begins with the file's name.
type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Where a compiled model is read from.
#[derive(Clone)]
pub(crate) enum CompiledSource {
    File(PathBuf),
    Bytes(Arc<[u8]>),
    Open(CompiledFile),
}

/// Where a compiled model is written to.
pub(crate) enum CompiledSink<'a> {
    File(&'a Path),
    Bytes(&'a mut Vec<u8>),
}

impl CompiledSink<'_> {
    pub fn path(&self) -> &Path {
        if let Self::File(path) = self { path } else { IN_MEMORY.as_ref() }
    }
}

/// A model that has been placed and compiled for one set of input shapes.
pub(crate) struct Compilation {
    pub shapes: Vec<Shape>,
    /// For each input of the graph, the number of the model's input, state or noise that it reads.
    /// Files store these numbers, so the importers must never change how they assign them.
    pub inputs: Vec<usize>,
    /// The entries of `inputs` that are noise: random tensors that are drawn anew in each run.
    pub noise: Vec<(usize, Noise)>,
    pub placement: Placement,
    /// By part, if its backend has a compiler.
    pub blobs: Vec<Option<Constant>>,
}

impl Compilation {
    /// The constants that the host reads itself: outputs, and stored scales, which it lists for a
    /// plugin of level 1.
    fn constants_of_host(&self) -> impl Iterator<Item = &Constant> {
        let Placement { graph, parts, .. } = &self.placement;
        let outputs = graph.outputs().iter().filter_map(|&id| graph.operand(id).constant.as_ref());
        let graphs = parts.iter().map(|part| &part.graph).chain([graph]);
        outputs.chain(graphs.flat_map(|it| it.quantizations()).flat_map(Quantization::constants))
    }
}

/// The error for a compiled file that cannot be written or used.
pub(crate) fn unusable(path: &Path, reason: impl ToString) -> crate::Error {
    crate::Error::CompiledFile { path: path.into(), reason: reason.to_string() }
}
