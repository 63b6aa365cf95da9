//! Compiles each subgraph into a workload, reusing existing workloads and cached results.

mod ahead;
mod blobs;
mod cache;
mod identity;
mod sealed;
mod stored_graph;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

pub(crate) use ahead::{Compilation, CompiledSink, CompiledSource, DeviceMemory, unusable};
pub use ahead::{CompiledBackend, CompiledContents, CompiledFile, is_compiled_file};
use blake3::Hash;
pub(crate) use blobs::{Omissions, has_self_contained_blobs};
pub(crate) use cache::Cache;
pub(crate) use identity::{Computation, Renumbering, identity};
pub(crate) use stored_graph::{StoredGraph, StoredTensor, aligned_copy};
use tenon_graph::Graph;
use tenon_plugin::ErrorKind;

use crate::backend::{BackendNetwork, CompileControl, Outcome, Workload};
use crate::fingerprint::{Constants, Fingerprint};

/// A network's workloads, for as long as some plan uses them.
#[derive(Default)]
pub(crate) struct Workloads(HashMap<Hash, Weak<Workload>>);

impl Workloads {
    /// The workload for `subgraph`. An existing workload is reused if its subgraph is identical.
    pub fn get(
        &mut self,
        network: &Arc<BackendNetwork>,
        subgraph: &Graph,
        cache: Option<&Cache>,
        control: CompileControl<'_>,
    ) -> Outcome<Arc<Workload>> {
        let backend = &network.backend;
        let key =
            Fingerprint::default().bytes(&*backend.id).graph(subgraph, Constants::ById).finish();
        if let Some(workload) = self.0.get(&key).and_then(Weak::upgrade) {
            return Ok(workload);
        }
        if control.stop.is_due() {
            return Err(tenon_plugin::Error::new(ErrorKind::Cancelled, "cancelled"));
        }
        let workload = Arc::new(create(network, subgraph, cache, control)?);
        self.0.insert(key, Arc::downgrade(&workload));
        Ok(workload)
    }

    pub fn prune(&mut self) {
        self.0.retain(|_, workload| workload.strong_count() > 0);
    }
}

fn create(
    network: &Arc<BackendNetwork>,
    subgraph: &Graph,
    cache: Option<&Cache>,
    control: CompileControl<'_>,
) -> Outcome<Workload> {
    if !network.backend.capabilities().compiles {
        return network.create_workload(subgraph, None, control);
    }
    let entry = cache.map(|cache| cache.entry(&network.backend.description, subgraph));
    if let Some(cached) = entry.as_ref().and_then(cache::Entry::read) {
        match network.create_workload(subgraph, Some(&cached?), control) {
            Err(error) if matches!(error.kind(), ErrorKind::Stale | ErrorKind::Failed) => {
                tracing::info!(backend = &*network.backend.id, "compiling again: {error}");
            }
            outcome => return outcome,
        }
    }
    let compiled = network.compile(subgraph, entry.is_none(), control);
    entry.inspect(|entry| entry.write(&compiled));
    network.create_workload(subgraph, Some(&compiled?), control)
}
