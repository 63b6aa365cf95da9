//! Sets up a runtime.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rayon::ThreadPool;
use tenon_plugin::Cores;

use super::CacheSettings;
use crate::backend::options::Setting;
use crate::backend::{Executor, PluginTable, Pool};
use crate::contain::contain;
use crate::discovery::{self, Discovery, Source};
use crate::isolation::{Launcher, Spawn, spawn_child};
use crate::memory::Allocator;
use crate::registry::{self, Isolated, Setup};
use crate::{Error, Recovery, Result, Runtime};

const MAX_THREADS: usize = Pool::MAX_THREADS;
const DEFAULT_CACHE_LIMIT: u64 = 1 << 30;

/// Sets up a [`Runtime`].
#[must_use]
pub struct RuntimeBuilder {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
    default_paths: bool,
    allow_world_writable: bool,
    threads: Option<usize>,
    thread_pool: Option<Arc<ThreadPool>>,
    executor: Option<Arc<dyn Executor>>,
    options: Vec<(String, String)>,
    linked: Vec<fn() -> Result<PluginTable, String>>,
    allocators: HashMap<String, Arc<dyn Allocator>>,
    cache: Option<PathBuf>,
    cache_limit: u64,
    compile_only: bool,
    isolated: Isolated,
    isolation_timeout: Option<Duration>,
    helper: Option<PathBuf>,
    helper_arguments: Vec<OsString>,
    pub(crate) spawn_helper: Spawn,
    recovery: Recovery,
}

impl RuntimeBuilder {
    pub(crate) fn new() -> Self {
        Self {
            files: Vec::new(),
            folders: Vec::new(),
            default_paths: true,
            allow_world_writable: false,
            threads: None,
            thread_pool: None,
            executor: None,
            options: Vec::new(),
            linked: Vec::new(),
            allocators: HashMap::new(),
            cache: None,
            cache_limit: DEFAULT_CACHE_LIMIT,
            compile_only: false,
            isolated: Isolated::default(),
            isolation_timeout: None,
            helper: None,
            helper_arguments: Vec::new(),
            spawn_helper: spawn_child,
            recovery: Recovery::default(),
        }
    }

    /// Adds a folder that is searched for plugins, before the usual ones.
    pub fn backend_path(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    /// Adds one plugin, whatever its file is called, before those in any folder.
    pub fn backend_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.files.push(file.into());
        self
    }

    /// Whether `TENON_BACKEND_PATH`, the folders beside the executable and the user's data folder
    /// are searched. They are by default.
    pub fn default_paths(mut self, search: bool) -> Self {
        self.default_paths = search;
        self
    }

    /// Whether plugins are loaded from files that anyone may write to or replace.
    pub fn allow_world_writable(mut self, allow: bool) -> Self {
        self.allow_world_writable = allow;
        self
    }

    /// Adds a backend that is linked into the program. A plugin with its id replaces it.
    pub fn register<B: tenon_plugin::Backend>(mut self) -> Self {
        self.linked.push(PluginTable::linked::<B>);
        self
    }

    /// How many threads one run may use, its caller's included. The default, and what 0 means, is
    /// as many as the CPU set and quota allow, leaving out little cores beside big ones.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count).filter(|&count| count > 0);
        self
    }

    /// Borrows workers from the host's own pool, rather than starting threads.
    pub fn thread_pool(mut self, pool: Arc<ThreadPool>) -> Self {
        self.thread_pool = Some(pool);
        self
    }

    /// Runs the backends' parallel loops on the host's own threads, whatever library they belong to.
    /// [`threads`](Self::threads) says how many of them one loop may use.
    pub fn executor(mut self, executor: Arc<dyn Executor>) -> Self {
        self.executor = Some(executor);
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

    /// Keeps this backend in a child process, so that a crash or a hang in it leaves this one
    /// alive. Every plugin file is then tried in a child before it is opened here.
    ///
    /// The child is the [`helper`](Self::helper) program. It is no sandbox against malice.
    ///
    /// ```no_run
    /// let runtime = tenon::Runtime::builder().isolate("VendorNpu").helper("tenon").build()?;
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn isolate(mut self, backend: impl Into<String>) -> Self {
        self.isolated.ids.push(backend.into());
        self
    }

    /// Whether to [`isolate`](Self::isolate) every plugin, and `CpuAcc` even if it is linked in.
    /// `CpuRef` and [registered](Self::register) backends stay in this process.
    pub fn isolate_all(mut self, all: bool) -> Self {
        self.isolated.all = all;
        self
    }

    /// How long a call into an isolated backend may go without progress before it counts as hung.
    /// The default is a minute, and ten seconds for opening and unloading its library.
    ///
    /// A run or a compilation makes progress when it polls for a cancellation, ends a parallel task
    /// or reports a new fraction, for as long as the size of its subgraph can explain that.
    pub fn isolation_timeout(mut self, timeout: Duration) -> Self {
        self.isolation_timeout = Some(timeout);
        self
    }

    /// The program that isolated backends live in: the `tenon` command of this version, or any
    /// that calls [`helper_main`](crate::helper_main).
    ///
    /// The default is this program if it has called that, and otherwise the `tenon` command beside
    /// the library or program that holds the runtime, or in `../bin` from it.
    pub fn helper(mut self, program: impl Into<PathBuf>) -> Self {
        self.helper = Some(program.into());
        self
    }

    /// What the helper is given before the runtime's own argument, such as an interpreter's script.
    pub fn helper_arguments(mut self, words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.helper_arguments = words.into_iter().map(Into::into).collect();
        self
    }

    /// What happens when an isolated backend crashes or hangs, or any backend loses its device.
    pub fn recovery(mut self, recovery: Recovery) -> Self {
        self.recovery = recovery;
        self
    }

    /// Finds and starts the backends. One that cannot be used is listed in
    /// [`Runtime::discovery`], and a load that misses it warns. A wrong option is an error.
    pub fn build(self) -> Result<Runtime> {
        contain(|| {
            let settings = self.options.iter().map(parse_setting).collect::<Result<_>>()?;
            let (threads, mut report) = (self.thread_count()?, Discovery::default());
            let sources = self.sources(&mut report);
            let launcher = (self.isolated.all || !self.isolated.ids.is_empty()).then(|| {
                Launcher::new(
                    self.helper,
                    self.helper_arguments,
                    self.isolation_timeout,
                    self.spawn_helper,
                )
            });
            let pool = Arc::new(Pool::new(threads, self.thread_pool, self.executor));
            let setup = Setup {
                settings,
                pool: pool.clone(),
                allocators: self.allocators,
                compile_only: self.compile_only,
                isolated: self.isolated,
                launcher: launcher.transpose()?,
                recovery: self.recovery,
            };
            let backends = registry::register_all(sources, setup, &mut report)?;
            let cache = CacheSettings { folder: self.cache, limit: self.cache_limit };
            Ok(Runtime::assemble(backends, report, self.recovery, pool, cache, self.compile_only))
        })
    }

    fn thread_count(&self) -> Result<usize> {
        let useful = || {
            let available = std::thread::available_parallelism().map_or(1, usize::from);
            Cores::detect().useful_threads(available).min(MAX_THREADS)
        };
        let lent = self.thread_pool.as_ref().map(|pool| pool.current_num_threads());
        match self.threads.or(lent).unwrap_or_else(useful) {
            count @ ..=MAX_THREADS => Ok(count),
            count => Err(Error::Setting(format!(
                "{count} threads are too many; the most is {MAX_THREADS}"
            ))),
        }
    }

    /// In the order in which ids are given out.
    fn sources(&self, report: &mut Discovery) -> Vec<Source> {
        let folders = discovery::search_order(&self.folders, self.default_paths);
        let mut sources = discovery::scan(&self.files, &folders, self.allow_world_writable, report);
        sources.push(Source::Linked(PluginTable::linked::<tenon_cpu_ref::CpuRef>));
        sources.extend(self.linked.iter().copied().map(Source::Linked));
        #[cfg(feature = "cpu-acc")]
        sources.push(Source::CpuAcc(PluginTable::linked::<tenon_cpu_acc::CpuAcc>));
        sources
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
