//! The disk cache of what backends compile. On any error here, the subgraph is just compiled again.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use blake3::Hash;
use tenon_graph::Graph;

use super::sealed::Format;
use crate::BackendDescription;
use crate::fingerprint::{Constants, Fingerprint};

const FORMAT: Format = Format { magic: b"TENONCCH", version: 1, name: "cache entry" };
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
        for option in &backend.options {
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

    pub fn read(&self) -> Option<Vec<u8>> {
        let path = self.path();
        let report = |why: &io::Error| {
            if why.kind() != io::ErrorKind::NotFound {
                tracing::info!("passing over {}: {why}", path.display());
            }
        };
        let content = File::open(&path).and_then(|file| FORMAT.read(file, self.key.as_bytes()));
        let content = content.inspect_err(report).ok()?;
        // Mark the entry as recently used. Failure is ignored, so that a read-only cache works.
        drop(
            File::options()
                .write(true)
                .open(&path)
                .and_then(|file| file.set_modified(SystemTime::now())),
        );
        Some(content)
    }

    pub fn write(&self, compiled: &[u8]) {
        let folder = &self.cache.folder;
        if compiled.len() as u64 > self.cache.limit {
            return tracing::warn!(
                "{} compiled bytes are more than the cache may hold",
                compiled.len()
            );
        }
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| FORMAT.write(&self.path(), self.key.as_bytes(), &[compiled]))
            .and_then(|()| self.cache.trim());
        if let Err(error) = written {
            tracing::warn!("cannot write to the cache in {}: {error}", folder.display());
        }
    }
}
