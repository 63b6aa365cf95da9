//! The backend that is being checked.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon::graph::Graph;
use tenon::plugin::{Capabilities, Sources};
use tenon::{LoadOptions, Network, Origin, Pass, Recovery, Runtime, RuntimeBuilder};

use super::canary::{CanaryAllocator, GappedPacking};
use super::capacity::MOST_FILLED;
use super::{CaseResult, fail};
use crate::generate::{Case, is_view};
use crate::protocol::{Outcome, Reply, enter_slow};
use crate::recipe::Scenario;
use crate::{Arithmetic, Backend, Error, Fault, Result};

pub(super) struct BackendUnderTest<'a> {
    pub runtime: Runtime,
    pub summary: Backend,
    pub capabilities: Capabilities,
    single_threaded: bool,
    pub watch: Arc<CanaryAllocator>,
    is_isolated: bool,
    builder: &'a (dyn Fn() -> RuntimeBuilder + Sync),
    plugin: PathBuf,
}

fn with_plugin(builder: RuntimeBuilder, plugin: &Path) -> RuntimeBuilder {
    // Whoever names a file to be checked means it to be run.
    let builder = builder.default_paths(false).allow_world_writable(true).backend_file(plugin);
    builder.recovery(Recovery::Fail)
}

impl<'a> BackendUnderTest<'a> {
    pub fn start(builder: &'a (dyn Fn() -> RuntimeBuilder + Sync), plugin: &Path) -> Result<Self> {
        let build = |builder| {
            enter_slow("being loaded and started");
            with_plugin(builder, plugin).build().map_err(|error| Error::Plugin(error.to_string()))
        };
        // An allocator is given by id, and only a first runtime can tell the id.
        let (id, watch) = (description(&build(builder())?)?.id, Arc::<CanaryAllocator>::default());
        let runtime = build(builder().allocator(id, watch.clone()))?;
        let described = description(&runtime)?;
        let summary = Backend {
            id: described.id,
            version: described.version,
            properties: described.capabilities.properties.clone(),
            arithmetic: Arithmetic::declared(&described.capabilities)?,
        };
        let (capabilities, single_threaded) = (described.capabilities, described.single_threaded);
        let (is_isolated, plugin) = (described.isolated, plugin.into());
        Ok(Self {
            runtime,
            summary,
            capabilities,
            single_threaded,
            watch,
            is_isolated,
            builder,
            plugin,
        })
    }

    /// Why a scenario does not apply to the backend, if it does not.
    pub fn exemption(&self, scenario: Scenario) -> Option<&'static str> {
        let has = &self.capabilities;
        let shares = |sources: Sources| {
            has.tensor_handles && (sources.host_pointer || sources.file_descriptor)
        };
        let is_fork_safe = has.properties.iter().any(|it| it.0 == "fork_safe" && it.1 == "true");
        let has_driver = (has.tensor_handles || has.queues) && !is_fork_safe;
        Some(match scenario {
            Scenario::Compiled if !has.compiles => "it does not compile to bytes",
            Scenario::Fork if has_driver || self.single_threaded => {
                "a device's driver need not survive a fork"
            }
            Scenario::Fences if !(has.queues && has.fences) => "it declares no fences",
            Scenario::Fences if has.concurrent_runs == Some(1) => {
                "with one run at a time, it is never given a fence"
            }
            Scenario::Imports if !shares(has.imports) => "it declares no imports",
            Scenario::Exports if !shares(has.exports) => "it declares no exports",
            Scenario::SubTensors if !has.sub_tensors => "it declares no sub-tensors",
            Scenario::Exports | Scenario::SubTensors if has.all_or_nothing => {
                "it shares no graph with another backend"
            }
            Scenario::Deferred if !has.loads_constants => "it does not load constants itself",
            Scenario::Light if !has.light_workloads => "it declares no light workloads",
            Scenario::Budget => match has.memory_budget {
                None => "it declares no memory budget",
                Some(bytes) if bytes > MOST_FILLED => "its memory budget is too large to fill",
                Some(_) => return None,
            },
            _ => return None,
        })
    }

    /// Starts another instance of the backend, in a runtime of its own.
    pub fn another(
        &self,
        adjust: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder,
    ) -> CaseResult<Runtime> {
        let builder = (self.builder)().allocator(&self.summary.id, self.watch.clone());
        let runtime = adjust(with_plugin(builder, &self.plugin)).build();
        let failed =
            |why: String| Outcome::Failed(Fault::Lifecycle, format!("another instance: {why}"));
        let runtime = runtime.map_err(|error| failed(error.to_string()))?;
        match description(&runtime).map_err(|error| error.to_string()) {
            Ok(_) => Ok(runtime),
            // A device may well have one owner at a time.
            Err(why) if why.starts_with("unavailable") => Err(Outcome::Skipped(why)),
            Err(why) => Err(failed(why)),
        }
    }

    /// An isolated backend's crash shows here only as an error or a refusal.
    pub fn unless_dead<T>(&self, tried: CaseResult<T>) -> CaseResult<T> {
        if !self.is_isolated || self.runtime.process_id(&self.summary.id).is_some() {
            return tried;
        }
        match tried {
            Err(Outcome::Failed(_, seen) | Outcome::Skipped(seen)) => fail(Fault::Crash, seen),
            _ => fail(Fault::Crash, "its process has ended"),
        }
    }

    /// Whether the backend claims every layer, or its reason for not.
    pub fn accepts(&self, graph: &Graph) -> Result<(), String> {
        (0..graph.layers().len()).try_for_each(|layer| {
            let refusal = self.runtime.refusal(&self.summary.id, graph, layer);
            refusal.map_err(|error| error.to_string())?.map_or(Ok(()), Err)
        })
    }

    /// Like [`accepts`](Self::accepts), and tells the check which case to blame for a crash.
    pub fn is_asked_about(&self, case: &Case) -> Result<(), String> {
        if self.unless_dead(Ok(())).is_ok() {
            Reply::Asking(case.recipe.clone()).send();
        }
        self.accepts(&case.graph)
    }

    /// Gives the backend the graph as it is, with nothing to fall back on.
    pub fn options(&self, graph: &Graph) -> LoadOptions {
        let options = LoadOptions::new()
            .backends([&self.summary.id])
            .disable_passes(Pass::ALL.iter().copied())
            .min_subgraph_size(1)
            .on_progress(|_, _| enter_slow("compiling"));
        match graph.layers() {
            // Unless its result is watched, the runtime does such a layer's work itself.
            [only] if is_view(only) => options.on_tensor(|_, _, _| ()),
            _ => options,
        }
    }

    pub fn load(&self, graph: &Graph) -> CaseResult<Network> {
        self.load_in(&self.runtime, graph)
    }

    pub fn load_in(&self, runtime: &Runtime, graph: &Graph) -> CaseResult<Network> {
        runtime.load_with(graph.clone(), &self.options(graph)).or_else(not_loaded)
    }

    /// Loads with gaps between the blocks of working memory, which [`CanaryAllocator`] looks after.
    pub fn load_watched(&self, graph: &Graph) -> CaseResult<Network> {
        enter_slow("compiling");
        let options = self.options(graph).memory_strategy(GappedPacking(self.watch.clone()));
        self.load_with(graph, &options)
    }

    pub fn load_with(&self, graph: &Graph, options: &LoadOptions) -> CaseResult<Network> {
        self.runtime.load_with(graph.clone(), options).or_else(not_loaded)
    }
}

fn description(runtime: &Runtime) -> Result<tenon::BackendDescription> {
    let loaded = runtime.backends().find(|backend| matches!(backend.origin, Origin::File(_)));
    let reason = || runtime.discovery().skipped.first().map(|skipped| skipped.reason.clone());
    loaded.cloned().ok_or_else(|| Error::Plugin(reason().unwrap_or("it is no library".into())))
}

/// Handing layers back is a backend's right. Any other change of mind is a broken claim.
pub(super) fn not_loaded<T>(error: tenon::Error) -> CaseResult<T> {
    if error.is_out_of_memory() {
        return Err(Outcome::OutOfMemory(Fault::Compile, error.to_string()));
    }
    let reason = match &error {
        tenon::Error::Unplaced { layers, .. } => {
            layers.iter().flat_map(|layer| &layer.refusals).next().map(|first| first.reason.clone())
        }
        _ => None,
    };
    match reason.unwrap_or_else(|| error.to_string()) {
        reason if reason.starts_with("handed back") => Err(Outcome::Skipped(reason)),
        reason => fail(Fault::Compile, format!("it claims to support this, but {reason}")),
    }
}
