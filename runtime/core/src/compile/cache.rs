//! The disk cache of what backends compile. On any error here, the subgraph is just compiled again.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use blake3::Hash;
use tenon_graph::{Graph, Operand, TensorId};
use tenon_plugin::Error;

use super::blobs::has_weight_independent_blobs;
use super::sealed::Format;
use crate::BackendDescription;
use crate::backend::Outcome;
use crate::fingerprint::{Constants, Fingerprint};

const FORMAT: Format = Format { magic: b"TENONCCH", version: 1, name: "cache entry" };
/// Stands in an entry's place if the compiler has handed layers back. Its content is JSON.
const HANDED_BACK: Format = Format { magic: b"TENONHBK", version: 1, name: "cache entry" };
const EXTENSION: &str = "tenon-cache";

pub(crate) struct Cache {
    folder: PathBuf,
    limit: u64,
}

pub(super) struct Entry<'a> {
    cache: &'a Cache,
    key: Hash,
}

impl Cache {
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit }
    }

    pub(super) fn entry(&self, backend: &BackendDescription, subgraph: &Graph) -> Entry<'_> {
        let mut key = Fingerprint::default();
        key.bytes(&backend.id).bytes(&backend.version).bytes(&backend.capabilities.fingerprint);
        for option in backend.options.iter().filter(|option| option.affects_compiling) {
            key.bytes(&option.name).bytes(&option.value);
        }
        if has_weight_independent_blobs(&backend.capabilities) {
            add_structure(&mut key, subgraph);
        } else {
            key.graph(subgraph, Constants::ByContent);
        }
        Entry { cache: self, key: key.finish() }
    }

    /// Removes the least recently used entries until the rest fit. Other files are left alone.
    fn trim(&self) -> io::Result<()> {
        let mut entries = Vec::new();
        for path in std::fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()) {
            if let Some(metadata) =
                path.metadata().ok().filter(|_| path.extension() == Some(EXTENSION.as_ref()))
            {
                entries.push((metadata.modified()?, metadata.len(), path));
            }
        }
        entries.sort();
        let mut total: u64 = entries.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in entries {
            if total > self.limit {
                // Another process may be trimming too.
                drop(std::fs::remove_file(path));
                total -= size;
            }
        }
        Ok(())
    }
}

/// Adds all of a graph but the values of its constants, scales and zero points, which stay unread.
fn add_structure(key: &mut Fingerprint, graph: &Graph) {
    let add_ids = |key: &mut Fingerprint, ids: &[TensorId]| {
        ids.iter().fold(key.number(ids.len() as u64), |key, id| key.number(id.index() as u64));
    };
    // A whole graph's hash begins with its number of tensors, which is never this.
    key.number(u64::MAX).number(graph.operands().len() as u64);
    for Operand { info, constant, .. } in graph.operands() {
        key.info(&info.clone().with_quantization(None), Constants::ByContent);
        key.number(constant.is_some().into());
        match info.quantization() {
            Some(quantization) => key.granularity(quantization.granularity()),
            None => key.number(0),
        };
    }
    key.number(graph.layers().len() as u64);
    for layer in graph.layers() {
        add_ids(key.op(&layer.op), &layer.inputs);
        add_ids(key, &layer.outputs);
    }
    add_ids(key, graph.inputs());
    add_ids(key, graph.outputs());
}

impl Entry<'_> {
    fn path(&self) -> PathBuf {
        self.cache.folder.join(format!("{}.{EXTENSION}", self.key))
    }

    /// What `compile` answered: its bytes, or the layers that it handed back.
    pub fn read(&self) -> Option<Outcome<Vec<u8>>> {
        let path = self.path();
        let report = |why: &io::Error| {
            if why.kind() != io::ErrorKind::NotFound {
                tracing::info!("passing over {}: {why}", path.display());
            }
        };
        let read = |format: &Format| format.read(File::open(&path)?, self.key.as_bytes());
        let outcome = match read(&HANDED_BACK) {
            Ok(list) => Err(Error::handing_back(serde_json::from_slice(&list).ok()?)),
            Err(_) => Ok(read(&FORMAT).inspect_err(report).ok()?),
        };
        // Mark the entry as recently used. Failure is ignored, so that a read-only cache works.
        drop(
            File::options()
                .write(true)
                .open(&path)
                .and_then(|file| file.set_modified(SystemTime::now())),
        );
        Some(outcome)
    }

    /// Any other failure is not kept, since its cause may pass.
    pub fn write(&self, outcome: &Outcome<Vec<u8>>) {
        match outcome {
            Ok(compiled) => self.write_as(&FORMAT, compiled),
            Err(error) if error.handed_back().is_empty() => {}
            Err(error) => {
                let list = serde_json::json!(error.handed_back()).to_string();
                self.write_as(&HANDED_BACK, list.as_bytes());
            }
        }
    }

    fn write_as(&self, format: &Format, compiled: &[u8]) {
        let folder = &self.cache.folder;
        if compiled.len() as u64 > self.cache.limit {
            return tracing::warn!(
                "{} compiled bytes are more than the cache may hold",
                compiled.len()
            );
        }
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| format.write(&self.path(), self.key.as_bytes(), &[compiled]))
            .and_then(|()| self.cache.trim());
        if let Err(error) = written {
            tracing::warn!("cannot write to the cache in {}: {error}", folder.display());
        }
    }
}
