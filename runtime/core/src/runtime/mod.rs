//! The runtime: the backends, threads and settings that networks share.

mod builder;
mod run_queue;

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub use builder::RuntimeBuilder;
pub use run_queue::Priority;
use run_queue::RunQueue;
use tenon_graph::Graph;
use tenon_plugin::ErrorKind;

use crate::backend::{Backend, Pool};
use crate::compile::Cache;
use crate::registry::Registration;
use crate::suggest::hint;
use crate::sync::lock;
use crate::{BackendDescription, Discovery, Error, REFERENCE, Recovery, Result, Skipped};

/// Backends, threads and settings that networks share. Cheap to clone.
///
/// Two runtimes in one process share nothing but the code of the libraries that both have loaded.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// In the order of preference, so `CpuRef` is last.
    registrations: Vec<Registration>,
    /// What was found at the start. Dormant backends may yet add to it.
    discovery: Discovery,
    listing: OnceLock<Listing>,
    /// The warnings that are given only once.
    warned: Mutex<HashSet<String>>,
    pub recovery: Recovery,
    pub pool: Arc<Pool>,
    next_network: AtomicU64,
    pub run_queue: RunQueue,
    cache: CacheSettings,
    pub compile_only: bool,
}

struct CacheSettings {
    folder: Option<PathBuf>,
    limit: u64,
}

/// What is known once every backend has been started.
struct Listing {
    backends: Vec<BackendDescription>,
    discovery: Discovery,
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

    fn assemble(
        registrations: Vec<Registration>,
        discovery: Discovery,
        recovery: Recovery,
        pool: Arc<Pool>,
        cache: CacheSettings,
        compile_only: bool,
    ) -> Self {
        let (run_queue, next_network) = (RunQueue::new(pool.thread_count()), AtomicU64::new(0));
        Self(Arc::new(Shared {
            registrations,
            discovery,
            listing: OnceLock::new(),
            warned: Mutex::default(),
            recovery,
            pool,
            next_network,
            run_queue,
            cache,
            compile_only,
        }))
    }

    /// The backends that can be used, in the default order of preference. Those that are used only
    /// when named are started for this.
    pub fn backends(&self) -> impl ExactSizeIterator<Item = &BackendDescription> {
        self.listing().backends.iter()
    }

    /// The backends that a load uses unless it is given a list, in order. None is started for this.
    pub fn default_backends(&self) -> impl Iterator<Item = &BackendDescription> {
        let registrations = self.0.registrations.iter().filter(|entry| !entry.only_when_named);
        registrations.filter_map(|entry| entry.description().ok())
    }

    /// Warns of each plugin that is installed, but is broken or finds no device, and so is missing
    /// from the [default backends](Self::default_backends). A runtime warns of each only once.
    ///
    /// A load without a list of backends does this itself. It is for a host that makes its own
    /// list from the default one.
    #[doc(hidden)]
    pub fn warn_of_missing_backends(&self) {
        for Skipped { path, id, reason, .. } in self.missed() {
            let path = path.display();
            self.warn_once(match id {
                Some(id) => format!("going on without {id} ({path}): {reason}"),
                None => format!("going on without {path}: {reason}"),
            });
        }
    }

    /// Fails where [`warn_of_missing_backends`](Self::warn_of_missing_backends) would warn, as a
    /// [strict](crate::LoadOptions::strict) load without a list of backends does.
    #[doc(hidden)]
    pub fn check_no_backend_is_missing(&self) -> Result<()> {
        let Some(Skipped { path, id, reason, died, .. }) = self.missed().next() else {
            return Ok(());
        };
        let kind = if *died { ErrorKind::DeviceLost } else { ErrorKind::Unavailable };
        let message = format!("{reason}; to go on without it, list the backends to use");
        let backend = id.clone().unwrap_or_else(|| path.display().to_string());
        Err(Error::Backend { backend, cause: tenon_plugin::Error::new(kind, message) })
    }

    /// The default backends for a host that runs refused nodes itself. The host's kernels are faster
    /// than `CpuRef`, so that is listed only if there is nothing else.
    ///
    /// Like a load without a list, it warns of a backend that is missing, or fails if `is_strict`.
    #[doc(hidden)]
    pub fn backends_for_host(&self, is_strict: bool) -> Result<Vec<String>> {
        let mut ids = self.default_list(is_strict)?;
        if ids.len() > 1 {
            ids.retain(|&id| id != REFERENCE);
        }
        Ok(ids.into_iter().map(String::from).collect())
    }

    pub(crate) fn missed(&self) -> impl Iterator<Item = &Skipped> {
        self.0.discovery.skipped.iter().filter(|skipped| skipped.is_missed)
    }

    /// The ids for a load that is given no list.
    pub(crate) fn default_list(&self, needs_every_backend: bool) -> Result<Vec<&str>> {
        if needs_every_backend {
            self.check_no_backend_is_missing()?;
        }
        self.warn_of_missing_backends();
        Ok(self.default_backends().map(|backend| &*backend.id).collect())
    }

    pub(crate) fn warn_once(&self, warning: String) {
        if lock(&self.0.warned).insert(warning.clone()) {
            tracing::warn!("{warning}");
        }
    }

    /// One backend, or why it cannot be used. No other is started for this.
    pub fn backend(&self, id: &str) -> Result<&BackendDescription> {
        self.registration(id)?.description().map_err(|skipped| unusable(id, skipped))
    }

    /// Where backends were looked for, and what was passed over. Those that are used only when
    /// named are started for this.
    pub fn discovery(&self) -> &Discovery {
        &self.listing().discovery
    }

    /// The process that an isolated backend lives in now, for a debugger or a monitor.
    pub fn process_id(&self, backend: &str) -> Option<u32> {
        self.registration(backend).ok()?.pid()
    }

    /// How many threads one run may use.
    pub fn thread_count(&self) -> usize {
        self.0.pool.thread_count()
    }

    /// Asks a backend about the layer at this index of `graph`. Gives its reason if it refuses.
    pub fn refusal(&self, backend: &str, graph: &Graph, layer: usize) -> Result<Option<String>> {
        let missing = || Error::Setting(format!("the graph has no layer {layer}"));
        let (alone, _) =
            graph.extract(&[layer], &graph.layers().get(layer).ok_or_else(missing)?.outputs);
        let answer = self.instance(backend)?.supports(&alone);
        Ok(answer.err().map(|refusal| refusal.to_string()))
    }

    fn listing(&self) -> &Listing {
        self.0.listing.get_or_init(|| {
            let (mut backends, mut discovery) = (Vec::new(), self.0.discovery.clone());
            for entry in &self.0.registrations {
                match entry.description() {
                    Ok(description) => backends.push(description.clone()),
                    Err(skipped) => discovery.skipped.push(skipped.clone()),
                }
            }
            backends.sort_by_key(|backend| (backend.id == REFERENCE, -i64::from(backend.priority)));
            Listing { backends, discovery }
        })
    }

    pub(crate) fn registration(&self, id: &str) -> Result<&Registration> {
        let Shared { registrations, discovery, .. } = &*self.0;
        let missing = || match (discovery.skipped_with_id(id), discovery.crashed_without_id()) {
            (Some(skipped), _) => unusable(id, skipped),
            (None, Some(Skipped { reason, .. })) => {
                Error::Setting(format!("there is no backend `{id}`, perhaps because {reason}"))
            }
            (None, None) => {
                let hint = hint(id, registrations.iter().map(|entry| &*entry.id));
                // A library that cannot be opened gives no id, and may be the one that is meant.
                let suspects = self.missed().filter(|skipped| skipped.id.is_none());
                let suspects: String = suspects
                    .map(|it| format!("; {} was skipped: {}", it.path.display(), it.reason))
                    .collect();
                Error::Setting(format!("there is no backend `{id}`; {hint}{suspects}"))
            }
        };
        registrations.iter().find(|entry| entry.id == id).ok_or_else(missing)
    }

    pub(crate) fn instance(&self, id: &str) -> Result<Arc<Backend>> {
        self.registration(id)?.backend().map_err(|skipped| unusable(id, skipped))
    }

    /// Whether a crash or a hang at the start may be why there is no usable backend with this id.
    pub(crate) fn may_have_died(&self, id: &str) -> bool {
        let discovery = &self.0.discovery;
        let skipped = match self.registration(id) {
            Ok(entry) => entry.failure(),
            Err(_) => discovery.skipped_with_id(id).or(discovery.crashed_without_id()),
        };
        skipped.is_some_and(|skipped| skipped.died)
    }

    /// The compile cache of a network, which may have a folder of its own.
    pub(crate) fn cache(&self, own_folder: Option<&Path>) -> Option<Cache> {
        let CacheSettings { folder, limit } = &self.0.cache;
        Some(Cache::new(own_folder.or(folder.as_deref())?.into(), *limit))
    }

    pub(crate) fn new_network_id(&self) -> u64 {
        self.0.next_network.fetch_add(1, Ordering::Relaxed)
    }
}

fn unusable(id: &str, skipped: &Skipped) -> Error {
    if skipped.died {
        let cause = tenon_plugin::Error::new(ErrorKind::DeviceLost, &*skipped.reason);
        return Error::Backend { backend: id.into(), cause };
    }
    Error::Setting(format!("the backend {id} cannot be used: {}", skipped.reason))
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Runtime")
            .field(&Vec::from_iter(self.0.registrations.iter().map(|s| &s.id)))
            .finish()
    }
}
