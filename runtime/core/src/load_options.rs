//! How a model is loaded.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tenon_graph::{Layer, Shape, TensorView};

use crate::backend::ProgressCallback;
use crate::cancel::Stop;
use crate::compile::CompiledSource;
use crate::place::{Policy, SteeringRule};
use crate::{Cancellation, GreedyPacking, MemoryStrategy, Pass, Selector};

pub(crate) type TensorCallback = dyn Fn(&Layer, usize, TensorView<'_>) + Send + Sync;

/// How many plans a network keeps, beside those that were prepared.
#[derive(Clone, Copy)]
pub(crate) struct PlanCacheLimits {
    /// A count that the caller has set, which takes the place of `bytes`.
    pub plans: Option<usize>,
    pub bytes: u64,
}

/// How a model is placed and compiled.
#[derive(Clone)]
#[must_use]
pub struct LoadOptions {
    pub(crate) backends: Option<Vec<String>>,
    pub(crate) policy: Policy,
    pub(crate) disabled_passes: Vec<Pass>,
    pub(crate) memory_strategy: Arc<dyn MemoryStrategy>,
    pub(crate) input_shapes: Option<Vec<Shape>>,
    pub(crate) plan_cache: PlanCacheLimits,
    pub(crate) compile_in_runs: bool,
    pub(crate) seed: Option<u64>,
    pub(crate) cache: Option<PathBuf>,
    pub(crate) compiled: Option<CompiledSource>,
    pub(crate) has_weights_in_model: bool,
    pub(crate) ignores_fingerprints: bool,
    pub(crate) matches_by_content: bool,
    pub(crate) stop: Stop,
    pub(crate) on_progress: Option<Arc<ProgressCallback>>,
    pub(crate) on_tensor: Option<Arc<TensorCallback>>,
}

impl LoadOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            backends: None,
            policy: Policy::default(),
            disabled_passes: Vec::new(),
            memory_strategy: Arc::new(GreedyPacking),
            input_shapes: None,
            plan_cache: PlanCacheLimits { plans: None, bytes: 32 << 20 },
            compile_in_runs: true,
            seed: None,
            cache: None,
            compiled: None,
            has_weights_in_model: false,
            ignores_fingerprints: false,
            matches_by_content: false,
            stop: Stop::default(),
            on_progress: None,
            on_tensor: None,
        }
    }

    /// The backends to use, best first. The list is taken as given: `CpuRef` is not added. By
    /// default it is every backend by its priority, and then `CpuRef`.
    pub fn backends(mut self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.backends = Some(ids.into_iter().map(Into::into).collect());
        self
    }

    /// Runs the selected layers on this backend or not at all. The backend need not be in the
    /// list. Of several pins that select a layer, the last holds. A pin that selects none gets a
    /// warning.
    pub fn pin(mut self, layers: Selector, backend: impl Into<String>) -> Self {
        self.policy.pins.push(SteeringRule::new(layers, backend.into()));
        self
    }

    /// Makes the model's random operators repeatable: each run still draws anew, but every network
    /// that is loaded with this seed goes through the same sequence of runs. An operator that has a
    /// seed in the file keeps its own.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Keeps the selected layers off this backend.
    pub fn forbid(mut self, layers: Selector, backend: impl Into<String>) -> Self {
        self.policy.bans.push(SteeringRule::new(layers, backend.into()));
        self
    }

    /// Moves an accelerator's subgraph in which fewer layers compute to later backends, if they
    /// take all its layers and none would be computed by `CpuRef`. This overrides what the backends
    /// declare, and the default of 1.
    pub fn min_subgraph_size(mut self, layers: usize) -> Self {
        self.policy.min_subgraph_size = Some(layers);
        self
    }

    /// Fails, rather than fall back, when the first backend that a layer may use refuses it.
    /// Without a list of backends, it also fails if an installed plugin cannot be used.
    pub fn strict(mut self, strict: bool) -> Self {
        self.policy.strict = strict;
        self
    }

    /// Lets `CpuRef` run, with a warning, the layers that the listed backends refuse at shapes that
    /// come after the load. The load itself still fails for such layers.
    ///
    /// This is for a host that has given its nodes away and cannot take them back.
    pub fn last_resort(mut self, allow: bool) -> Self {
        self.policy.has_last_resort = allow;
        self
    }

    /// Lets a CPU backend run the *adapters* that the listed backends refuse: layers that only
    /// transpose, reshape, relabel integers as quantized, or convert between `Uint8` and `Int8`.
    ///
    /// This is for a host that gives its nodes to an accelerator alone. Tenon puts adapters around
    /// such nodes, and the host has no node of its own that it could run in their place.
    #[doc(hidden)]
    pub fn adapters_on_cpu(mut self, allow: bool) -> Self {
        self.policy.has_cpu_adapters = allow;
        self
    }

    /// Like [`adapters_on_cpu`](Self::adapters_on_cpu), but only for the conversions that let an
    /// accelerator run `Uint8` layers [as `Int8`](Pass::EqualForms).
    #[doc(hidden)]
    pub fn conversions_on_cpu(mut self, allow: bool) -> Self {
        self.policy.has_cpu_conversions = allow;
        self
    }

    /// Switches off steps of simplification.
    pub fn disable_passes(mut self, passes: impl IntoIterator<Item = Pass>) -> Self {
        self.disabled_passes.extend(passes);
        self
    }

    /// Lays out working memory with this instead of [`GreedyPacking`].
    pub fn memory_strategy(mut self, strategy: impl MemoryStrategy + 'static) -> Self {
        self.memory_strategy = Arc::new(strategy);
        self
    }

    /// Compiles for these shapes, one for each input, instead of the file's defaults.
    pub fn input_shapes(mut self, shapes: impl IntoIterator<Item: AsRef<[usize]>>) -> Self {
        self.input_shapes = Some(shapes.into_iter().map(|shape| shape.as_ref().into()).collect());
        self
    }

    /// Keeps this many plans beside those that were prepared, whatever their size.
    pub fn plan_cache_size(mut self, plans: usize) -> Self {
        self.plan_cache.plans = Some(plans);
        self
    }

    /// Keeps plans up to about this much memory, 32 MiB by default. The eight that were used last
    /// are kept in any case. Older ones are kept only if their backends declare
    /// [`light_workloads`](tenon_plugin::Capabilities::light_workloads), as the CPU backends do,
    /// since the size of other workloads is unknown.
    pub fn plan_cache_bytes(mut self, bytes: u64) -> Self {
        self.plan_cache.bytes = bytes;
        self
    }

    /// Whether a run at new shapes compiles, as by default, or fails.
    pub fn compile_in_runs(mut self, compile: bool) -> Self {
        self.compile_in_runs = compile;
        self
    }

    /// Keeps what backends compile for this network in `folder`, rather than in
    /// [the runtime's cache](crate::RuntimeBuilder::cache). The runtime's limit applies to the folder.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache = Some(folder.into());
        self
    }

    /// Takes the placement and the backends' compiled bytes from a file that
    /// [`Runtime::compile`](crate::Runtime::compile) wrote for this model.
    pub fn compiled(mut self, file: impl Into<PathBuf>) -> Self {
        self.compiled = Some(CompiledSource::File(file.into()));
        self
    }

    /// Like [`compiled`](Self::compiled), for the content of such a file, or what
    /// [`Runtime::compile_to_bytes`](crate::Runtime::compile_to_bytes) gave.
    pub fn compiled_bytes(mut self, bytes: impl Into<Arc<[u8]>>) -> Self {
        self.compiled = Some(CompiledSource::Bytes(bytes.into()));
        self
    }

    /// Has [`Runtime::compile`](crate::Runtime::compile) refer to the weights in the model's file
    /// rather than copy them. The compiled file is then smaller, but needs its model.
    pub fn weights_in_model(mut self, leave: bool) -> Self {
        self.has_weights_in_model = leave;
        self
    }

    /// Gives a backend the bytes of a compiled file even if they were compiled under another
    /// [fingerprint](tenon_plugin::Capabilities::fingerprint). The backend may still refuse them.
    pub fn ignore_fingerprints(mut self, ignore: bool) -> Self {
        self.ignores_fingerprints = ignore;
        self
    }

    /// Takes a [compiled](Self::compiled) file if its layers and weights are this model's, whatever
    /// the order of the ports, rather than if it was compiled from the same file.
    ///
    /// This is for a host that has parsed the model's file itself, and gives Tenon all its nodes.
    #[doc(hidden)]
    pub fn match_by_content(mut self, by_content: bool) -> Self {
        self.matches_by_content = by_content;
        self
    }

    /// Places layers as in a file that [`Runtime::tune`](crate::Runtime::tune) wrote for this
    /// model. Pins and bans still hold, and a layer that its backend refuses falls back as usual.
    /// If the file does not know some layers, a warning says so.
    pub fn tuned(mut self, file: impl Into<PathBuf>) -> Self {
        self.policy.file = Some(file.into());
        self
    }

    /// Lets the load, and later calls that prepare, be cancelled.
    pub fn cancellation(mut self, cancellation: &Cancellation) -> Self {
        self.stop.cancellation = Some(cancellation.clone());
        self
    }

    /// Is told a backend's id and how far it is with a subgraph, from 0 to 1, while it compiles.
    pub fn on_progress(mut self, callback: impl Fn(&str, f32) + Send + Sync + 'static) -> Self {
        self.on_progress = Some(Arc::new(callback));
        self
    }

    /// Makes each layer a subgraph of its own, which lets `tenon check` pass fences between them.
    #[doc(hidden)]
    pub fn layer_by_layer(mut self) -> Self {
        self.policy.is_layer_by_layer = true;
        self
    }

    /// Is given each layer, the index of each of its outputs and that output's value, in every
    /// run. Each layer then runs alone, so backends cannot fuse and runs are slower.
    pub fn on_tensor(
        mut self,
        callback: impl Fn(&Layer, usize, TensorView<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.policy.is_layer_by_layer = true;
        self.on_tensor = Some(Arc::new(callback));
        self
    }
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadOptions").field("backends", &self.backends).finish_non_exhaustive()
    }
}
