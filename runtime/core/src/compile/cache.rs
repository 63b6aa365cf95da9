//! The disk cache of what backends compile. On any error here, the subgraph is just compiled again.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use blake3::Hash;
use tenon_graph::Graph;
use tenon_plugin::Error;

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
        Entry { cache: self, key: key.graph(subgraph, Constants::ByContent).finish() }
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
