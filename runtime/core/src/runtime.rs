//! The runtime: a registry of backends, and the door to loading networks.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tenon_graph::Graph;
use tenon_import::Model;

use crate::backend::Backend;
use crate::compile::Cache;
use crate::network::Scheduler;
use crate::suggest::hint;
use crate::tune;
use crate::{BackendDescription, Discovery, Error, LoadOptions, Network, Result, RuntimeBuilder};

/// The id of the reference backend.
pub(crate) const REFERENCE: &str = "CpuRef";

/// Backends, threads and settings that networks share. Cheap to clone.
///
/// Two runtimes in one process share nothing but the code of the libraries that both have loaded.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// In the order of preference, so `CpuRef` is last.
    backends: Vec<Arc<Backend>>,
    discovery: Discovery,
    thread_count: usize,
    next_network: AtomicU64,
    pub scheduler: Scheduler,
    pub cache: Option<Cache>,
    compile_only: bool,
}

impl Runtime {
    /// A runtime with the linked-in backends and those in the usual folders.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Sets up a runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::new()
    }

    pub(crate) fn assemble(
        backends: Vec<Arc<Backend>>,
        discovery: Discovery,
        thread_count: usize,
        cache: Option<Cache>,
        compile_only: bool,
    ) -> Self {
        let (scheduler, next_network) = (Scheduler::new(thread_count), AtomicU64::new(0));
        Self(Arc::new(Shared {
            backends,
            discovery,
            thread_count,
            next_network,
            scheduler,
            cache,
            compile_only,
        }))
    }

    /// The backends that can be used, in the default order of preference.
    pub fn backends(&self) -> impl ExactSizeIterator<Item = &BackendDescription> {
        self.0.backends.iter().map(|backend| &backend.description)
    }

    /// Where backends were looked for, and what was passed over.
    pub fn discovery(&self) -> &Discovery {
        &self.0.discovery
    }

    /// How many threads one run may use.
    pub fn thread_count(&self) -> usize {
        self.0.thread_count
    }

    /// Asks a backend about the layer at this index of `graph`. Gives its reason if it refuses.
    pub fn refusal(&self, backend: &str, graph: &Graph, layer: usize) -> Result<Option<String>> {
        let missing = || Error::Setting(format!("the graph has no layer {layer}"));
        let (alone, _) =
            graph.extract(&[layer], &graph.layers().get(layer).ok_or_else(missing)?.outputs);
        Ok(self.backend(backend)?.supports(&alone).err().map(|refusal| refusal.to_string()))
    }

    /// Loads a [`Model`] or a [`Graph`] on the default backends.
    pub fn load(&self, model: impl Into<Model>) -> Result<Network> {
        self.load_with(model, &LoadOptions::new())
    }

    /// Loads a [`Model`] or a [`Graph`]. If its input shapes are known, it is compiled for them.
    pub fn load_with(&self, model: impl Into<Model>, options: &LoadOptions) -> Result<Network> {
        if self.0.compile_only {
            return Err(Error::Setting("this runtime was built only to compile".into()));
        }
        let model = model.into();
        let options = tune::resolve(self, &model, options)?;
        Network::load(self, model, &options)
    }

    /// Places and compiles a model, and writes the result to a file for [`LoadOptions::compiled`].
    pub fn compile(
        &self,
        model: impl Into<Model>,
        options: &LoadOptions,
        file: impl AsRef<Path>,
    ) -> Result<()> {
        let model = model.into();
        let options = tune::resolve(self, &model, options)?;
        Network::compile_ahead(self, model, &options, file.as_ref())
    }

    pub(crate) fn backend(&self, id: &str) -> Result<&Arc<Backend>> {
        let missing = || {
            let mut skipped = self.0.discovery.skipped.iter();
            Error::Setting(match skipped.find(|skipped| skipped.id.as_deref() == Some(id)) {
                Some(skipped) => format!("the backend {id} cannot be used: {}", skipped.reason),
                None => format!(
                    "there is no backend `{id}`; {}",
                    hint(id, self.backends().map(|b| &*b.id))
                ),
            })
        };
        self.0.backends.iter().find(|backend| *backend.id == *id).ok_or_else(missing)
    }

    pub(crate) fn default_backends(&self) -> impl Iterator<Item = &Arc<Backend>> {
        self.0.backends.iter().filter(|backend| !backend.description.only_when_named)
    }

    pub(crate) fn new_network_id(&self) -> u64 {
        self.0.next_network.fetch_add(1, Ordering::Relaxed)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime").field(&Vec::from_iter(self.backends().map(|b| &b.id))).finish()
    }
}
