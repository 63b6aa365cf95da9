//! Sets up a runtime, and fills its registry of backends.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::ThreadPool;

use crate::backend::options::{self, Setting};
use crate::backend::{Backend, Entries, Environment, Pool};
use crate::compile::Cache;
use crate::discovery::{self, Discovery};
use crate::memory::Allocator;
use crate::runtime::REFERENCE;
use crate::suggest::hint;
use crate::{Error, Origin, Result, Runtime};

const MOST_THREADS: usize = 1024;
const DEFAULT_CACHE_LIMIT: u64 = 1 << 30;

/// Sets up a [`Runtime`].
#[must_use]
pub struct RuntimeBuilder {
    folders: Vec<PathBuf>,
    default_paths: bool,
    allow_world_writable: bool,
    threads: Option<usize>,
    thread_pool: Option<Arc<ThreadPool>>,
    options: Vec<(String, String)>,
    linked: Vec<fn() -> Result<Entries, String>>,
    allocators: HashMap<String, Arc<dyn Allocator>>,
    cache: Option<PathBuf>,
    cache_limit: u64,
    compile_only: bool,
}

impl RuntimeBuilder {
    pub(crate) fn new() -> Self {
        Self {
            folders: Vec::new(),
            default_paths: true,
            allow_world_writable: false,
            threads: None,
            thread_pool: None,
            options: Vec::new(),
            linked: Vec::new(),
            allocators: HashMap::new(),
            cache: None,
            cache_limit: DEFAULT_CACHE_LIMIT,
            compile_only: false,
        }
    }

    /// Adds a folder that is searched for plugins, before the usual ones.
    pub fn backend_path(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// Whether `TENON_BACKEND_PATH`, the folders beside the executable and the user's data folder
    /// are searched. They are by default.
    pub fn default_paths(mut self, search: bool) -> Self {
        self.default_paths = search;
        self
    }

    /// Whether plugins are loaded from files and folders that anyone may write to.
    pub fn allow_world_writable(mut self, allow: bool) -> Self {
        self.allow_world_writable = allow;
        self
    }

    /// Adds a backend that is linked into the program. A plugin with its id replaces it.
    pub fn register<B: tenon_plugin::Backend>(mut self) -> Self {
        self.linked.push(Entries::linked::<B>);
        self
    }

    /// How many threads one run may use, its caller's included. The default, and what 0 means, is
    /// as many as the CPU set and quota allow.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count).filter(|&count| count > 0);
        self
    }

    /// Borrows helpers from the host's own pool, rather than starting threads.
    pub fn thread_pool(mut self, pool: Arc<ThreadPool>) -> Self {
        self.thread_pool = Some(pool);
        self
    }

    /// Sets a backend's option, named as in `CpuAcc.isa`.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.push((name.into(), value.into()));
        self
    }

    /// Says where a backend's host memory comes from.
    pub fn allocator(mut self, backend: impl Into<String>, allocator: Arc<dyn Allocator>) -> Self {
        self.allocators.insert(backend.into(), allocator);
        self
    }

    /// Keeps what backends compile in this folder. Without one, nothing is kept.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache = Some(folder.into());
        self
    }

    /// The most bytes that the cache may hold; 1 GiB by default. The least recently used go first.
    pub fn cache_limit(mut self, bytes: u64) -> Self {
        self.cache_limit = bytes;
        self
    }

    /// Makes a runtime that can only [`compile`](Runtime::compile), and so needs no devices.
    pub fn compile_only(mut self, only: bool) -> Self {
        self.compile_only = only;
        self
    }

    /// Finds and starts the backends. One that cannot be used is only reported, in
    /// [`Runtime::discovery`]; a wrong option is an error.
    pub fn build(self) -> Result<Runtime> {
        let settings = self.options.iter().map(parse_setting).collect::<Result<Vec<_>>>()?;
        let pool = Arc::new(Pool::new(self.thread_count()?, self.thread_pool.clone()));
        let mut report = Discovery::default();
        let system: Arc<dyn Allocator> = Arc::new(crate::memory::HugePages);
        let mut backends: Vec<Arc<Backend>> = Vec::new();
        for (origin, entries) in self.candidates(&mut report) {
            let id = entries.id.clone();
            let created = match backends.iter().find(|backend| *backend.id == id) {
                // Replacing a linked-in backend is what a plugin is for.
                Some(first) if origin == Origin::BuiltIn && first.description.origin != origin => {
                    continue;
                }
                Some(first) => Err(format!("the id {id} is taken by {}", first.description.origin)),
                None if id == REFERENCE && origin != Origin::BuiltIn => {
                    Err(format!("{REFERENCE} cannot be replaced"))
                }
                None => {
                    let environment = Environment {
                        pool: pool.clone(),
                        allocator: self.allocators.get(&id).unwrap_or(&system).clone(),
                        options: options::resolve(&entries, &settings)?,
                        compile_only: self.compile_only,
                    };
                    Backend::create(entries, origin.clone(), environment)
                }
            };
            match (created, &origin) {
                (Ok(backend), _) => backends.push(Arc::new(backend)),
                (Err(reason), Origin::File(path)) => report.skip(path, Some(id), reason),
                (Err(reason), built_in) => {
                    report.skip(built_in.to_string().as_ref(), Some(id), reason)
                }
            }
        }
        let named = settings.iter().map(|setting| &setting.backend).chain(self.allocators.keys());
        check_known(named, &backends, &report)?;
        backends.sort_by_key(|backend| {
            (*backend.id == *REFERENCE, -i64::from(backend.description.priority))
        });
        let cache = self.cache.map(|folder| Cache::new(folder, self.cache_limit));
        Ok(Runtime::assemble(backends, report, pool.thread_count(), cache, self.compile_only))
    }

    fn thread_count(&self) -> Result<usize> {
        let available = || {
            std::thread::available_parallelism().map_or(1, |count| count.get().min(MOST_THREADS))
        };
        let lent = self.thread_pool.as_ref().map(|pool| pool.current_num_threads());
        match self.threads.or(lent).unwrap_or_else(available) {
            count @ ..=MOST_THREADS => Ok(count),
            count => Err(Error::Setting(format!(
                "{count} threads are too many; the most is {MOST_THREADS}"
            ))),
        }
    }

    /// Every table that can be read, in the order in which ids are given out.
    fn candidates(&self, report: &mut Discovery) -> Vec<(Origin, Entries)> {
        let folders = discovery::search_order(&self.folders, self.default_paths);
        let files = discovery::scan(&folders, self.allow_world_writable, report);
        let mut candidates: Vec<_> =
            files.into_iter().map(|(path, entries)| (Origin::File(path), entries)).collect();
        let mut linked = self.linked.clone();
        linked.insert(0, Entries::linked::<tenon_cpu_ref::CpuRef>);
        #[cfg(feature = "cpu-acc")]
        linked.push(Entries::linked::<tenon_cpu_acc::CpuAcc>);
        for read in linked {
            match read() {
                Ok(entries) => candidates.push((Origin::BuiltIn, entries)),
                Err(reason) => report.skip(Path::new(&Origin::BuiltIn.to_string()), None, reason),
            }
        }
        candidates
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder").field("folders", &self.folders).finish_non_exhaustive()
    }
}

fn parse_setting((key, value): &(String, String)) -> Result<Setting> {
    let unqualified =
        || Error::Setting(format!("the option `{key}` must be written as Backend.name"));
    let (backend, name) = key.split_once('.').ok_or_else(unqualified)?;
    Ok(Setting { backend: backend.into(), name: name.into(), value: value.clone() })
}

/// A backend that was found but cannot be used may still be configured.
fn check_known<'a>(
    mut named: impl Iterator<Item = &'a String>,
    backends: &[Arc<Backend>],
    report: &Discovery,
) -> Result<()> {
    let skipped = report.skipped.iter().filter_map(|skipped| skipped.id.as_deref());
    let known: Vec<_> = backends.iter().map(|backend| &*backend.id).chain(skipped).collect();
    match named.find(|id| !known.contains(&id.as_str())) {
        Some(id) => Err(Error::Setting(format!(
            "there is no backend `{id}` to configure; {}",
            hint(id, known)
        ))),
        None => Ok(()),
    }
}
