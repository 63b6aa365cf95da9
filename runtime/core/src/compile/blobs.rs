//! What a backend may declare about its *blobs*, the bytes that its compiler gives.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tenon_graph::Constant;
use tenon_plugin::{Capabilities, Error};

use super::stored_graph::deferred_bytes;
use crate::backend::{Outcome, declares};

/// Whether a backend makes its workloads from its blobs, and loads no constant for that. Only one
/// that loads its constants itself can be given a constant without data.
pub(crate) fn has_self_contained_blobs(backend: &Capabilities) -> bool {
    backend.loads_constants && declares(backend, "self_contained_bytes")
}

/// Whether a backend copes with blobs that were compiled under another fingerprint.
pub(super) fn has_portable_blobs(backend: &Capabilities) -> bool {
    declares(backend, "portable_bytes")
}

/// Whether a backend's blobs are the same whatever a subgraph's constants and scales hold.
pub(super) fn has_weight_independent_blobs(backend: &Capabilities) -> bool {
    declares(backend, "weight_independent_bytes")
}

/// Makes constants that have a size but no data, and notices if one is asked for.
#[derive(Default)]
pub(crate) struct Omissions {
    ids: HashSet<u64>,
    was_read: Arc<AtomicBool>,
}

impl Omissions {
    /// A constant whose loading fails. It gets a new id unless it is given one.
    pub fn constant(&mut self, id: Option<u64>, size: usize) -> Constant {
        let was_read = self.was_read.clone();
        let constant = deferred_bytes(id, size, move || {
            was_read.store(true, Ordering::Relaxed);
            Err(tenon_graph::Error::Graph("a compiled file has left this constant out".into()))
        });
        self.ids.insert(constant.id());
        constant
    }

    pub fn contains(&self, constant: &Constant) -> bool {
        self.ids.contains(&constant.id())
    }

    /// A plugin is not told why a constant cannot be loaded, and might even go on without it.
    pub fn check_unread(&self) -> Outcome {
        let reason = "it asks for weights that were left out because it declared \
                      `self_contained_bytes`";
        if self.was_read.load(Ordering::Relaxed) { Err(Error::failed(reason)) } else { Ok(()) }
    }
}
