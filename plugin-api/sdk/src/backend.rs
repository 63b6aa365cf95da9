//! A backend as a whole.

use tenon_abi as abi;
use tenon_graph::{Graph, Layer, TensorInfo};

use crate::{
    Capabilities, Error, Host, Optimization, OptionInfo, Options, Result, WorkloadFactory,
};

/// Names a network within one runtime.
pub type NetworkId = u64;

/// What is known of a backend before it is created.
#[derive(Debug, Clone, Copy)]
pub struct BackendInfo {
    pub(crate) id: &'static str,
    pub(crate) version: &'static str,
    pub(crate) level: u32,
    pub(crate) priority: i32,
    pub(crate) flags: u32,
    pub(crate) optimizes: bool,
    pub(crate) options: &'static [OptionInfo],
}

impl BackendInfo {
    /// `id` is what users call the backend. `level` is the ABI level that it was written for: the
    /// host offers it nothing newer, even after a rebuild. In an older host, the backend works at
    /// that host's level.
    pub const fn new(id: &'static str, version: &'static str, level: u32) -> Self {
        assert!(level >= 1 && level <= abi::TENON_NEWEST_LEVEL, "this SDK has no such level");
        Self { id, version, level, priority: 0, flags: 0, optimizes: true, options: &[] }
    }

    /// Higher is asked first. The default is 0, and `CpuAcc` has 100.
    #[must_use]
    pub const fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// The settings that users may change.
    #[must_use]
    pub const fn options(self, options: &'static [OptionInfo]) -> Self {
        Self { options, ..self }
    }

    /// Keeps the backend out of the default list.
    #[must_use]
    pub const fn only_when_named(self) -> Self {
        Self { flags: self.flags | abi::TENON_PLUGIN_ONLY_WHEN_NAMED, ..self }
    }

    /// Has the host make every call into an instance from one and the same thread.
    #[must_use]
    pub const fn single_threaded(self) -> Self {
        Self { flags: self.flags | abi::TENON_PLUGIN_SINGLE_THREADED, ..self }
    }

    /// Keeps the host from calling [`Backend::optimize_subgraph`], which makes planning quicker.
    #[must_use]
    pub const fn never_optimizes(self) -> Self {
        Self { optimizes: false, ..self }
    }
}

/// What a backend is created from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The host's threads, log and memory.
    pub host: Host,
    /// The value of each declared option.
    pub options: Options,
    /// The instance will only compile, for the target that its options name. It needs no device,
    /// unless its compiler is part of the device's driver.
    pub compile_only: bool,
}

/// A backend. Each runtime in a process creates one of its own.
pub trait Backend: LayerSupport + Send + Sync + Sized + 'static {
    /// The id, version, level, priority and options.
    const INFO: BackendInfo;

    /// Creates the backend. If its hardware is absent, it says why in an error of the kind
    /// [`Unavailable`](crate::ErrorKind::Unavailable).
    fn create(setup: Setup) -> Result<Self>;

    /// Makes the object that all of one network's workloads come from.
    fn workload_factory(&self, network: NetworkId) -> Result<Box<dyn WorkloadFactory>>;

    /// What the backend can do and what it needs. Asked once.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// What is told of loads, runs and unloads.
    fn context(&self) -> Option<&dyn BackendContext> {
        None
    }

    /// Fuses or hands back parts of a subgraph that was placed on this backend.
    fn optimize_subgraph(&self, _subgraph: &Graph) -> Result<Optimization> {
        Ok(Optimization::default())
    }
}

/// Says which layers a backend can run.
pub trait LayerSupport {
    /// Accepts `layer`, or says why not with [`Error::unsupported`]. Within a network, the host may
    /// take an acceptance to hold for an identical layer.
    fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()>;

    /// The shape rule of a custom layer, whose outputs are so far as the model declares them.
    fn custom_outputs(&self, _graph: &Graph, _layer: &Layer) -> Result<Vec<TensorInfo>> {
        Err(Error::unsupported("it has no custom operators"))
    }
}

/// Is told of the life of each network that lists the backend. The calls always come in pairs.
pub trait BackendContext {
    /// An error keeps the backend out of this network.
    fn before_load(&self, _network: NetworkId) -> Result<()> {
        Ok(())
    }

    /// Follows every [`before_load`](Self::before_load). Only a load that succeeded is unloaded.
    fn after_load(&self, _network: NetworkId, _succeeded: bool) {}

    /// Follows every run.
    fn after_run(&self, _network: NetworkId, _succeeded: bool) {}

    /// No run is in progress, and everything of the network still exists.
    fn before_unload(&self, _network: NetworkId) {}

    /// Everything of the network has been dropped.
    fn after_unload(&self, _network: NetworkId) {}
}
