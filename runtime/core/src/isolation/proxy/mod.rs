//! The backend that stands in for an isolated one.

mod optimization;
mod start;
mod workload;

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

pub(crate) use start::{Probe, Target};
use tenon_abi as abi;
use tenon_graph::{Graph, Layer, TensorInfo};
use tenon_plugin::{
    Backend, BackendContext, BackendInfo, Capabilities, Error, LayerSupport, NetworkId,
    Optimization, Result, Setup, WorkloadFactory,
};

use super::Process;
use super::exchange::Call;
use super::graphs::SentGraph;
use super::protocol::{Reply, Request};
use super::weights::{Lease, Weights};
use crate::backend::HelperProcess;
use crate::sync::lock;

struct Proxy {
    remote: Arc<Remote>,
    capabilities: Capabilities,
    has_self_contained_blobs: bool,
}

/// What the proxy shares with its networks and workloads.
struct Remote {
    process: Arc<Process>,
    weights: Mutex<Weights>,
    next_workload: AtomicU64,
}

impl Remote {
    fn send(&self, graph: &Graph) -> Result<(SentGraph, Lease)> {
        self.send_withholding(graph, &HashSet::new())
    }

    fn send_withholding(&self, graph: &Graph, ids: &HashSet<u64>) -> Result<(SentGraph, Lease)> {
        self.with_weights(|weights, process| weights.send(process, graph, ids))
            .unwrap_or_else(|| Err(Process::left_behind()))
    }

    /// Returns `None` in a fork of the host, where a vanished thread may still hold the lock.
    fn with_weights<T>(&self, action: impl FnOnce(&mut Weights, &Process) -> T) -> Option<T> {
        (!self.process.is_inherited()).then(|| action(&mut lock(&self.weights), &self.process))
    }
}

impl Backend for Proxy {
    const INFO: BackendInfo = BackendInfo::new("Proxy", "", abi::TENON_NEWEST_LEVEL);

    fn create(_: Setup) -> Result<Self> {
        start::NEXT.take().ok_or_else(|| Error::failed("the proxy has no helper"))
    }

    fn workload_factory(&self, network: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
        Ok(Box::new(workload::Factory::create(
            self.remote.clone(),
            network,
            self.has_self_contained_blobs,
        )?))
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    fn context(&self) -> Option<&dyn BackendContext> {
        Some(self)
    }

    fn optimize_subgraph(&self, subgraph: &Graph) -> Result<Optimization> {
        let (sent, _lease) = self.remote.send(subgraph)?;
        let mut exchange = self.remote.process.begin(Call::new("optimizing a subgraph"))?;
        match exchange.ask(&Request::Optimize(sent))? {
            Reply::Optimized { handed_back, substitutions } => {
                optimization::restore(subgraph, handed_back, substitutions)
            }
            _ => Err(exchange.unexpected()),
        }
    }
}

impl LayerSupport for Proxy {
    fn supports(&self, graph: &Graph, _: &Layer) -> Result<()> {
        let (sent, _lease) = self.remote.send(graph)?;
        self.remote.process.tell("being asked about a layer", &Request::Supports(sent))
    }

    fn custom_outputs(&self, graph: &Graph, _: &Layer) -> Result<Vec<TensorInfo>> {
        let (sent, _lease) = self.remote.send(graph)?;
        let mut exchange = self.remote.process.begin(Call::new("shaping a custom layer"))?;
        match exchange.ask(&Request::CustomOutputs(sent))? {
            Reply::Outputs(outputs) => outputs.iter().map(|it| Ok(it.info(&[])?)).collect(),
            _ => Err(exchange.unexpected()),
        }
    }
}

impl Proxy {
    fn notify(&self, doing: &'static str, event: u32, network: NetworkId, succeeded: bool) {
        let (process, request) =
            (&self.remote.process, Request::Notify { event, network, succeeded });
        // The death of a helper has already been logged.
        if let Err(error) = process.tell(doing, &request)
            && process.pid().is_some()
        {
            tracing::warn!(backend = process.id.get(), "its context failed: {error}");
        }
    }
}

impl BackendContext for Proxy {
    fn before_load(&self, network: NetworkId) -> Result<()> {
        let event = abi::TENON_EVENT_BEFORE_LOAD;
        let request = Request::Notify { event, network, succeeded: true };
        self.remote.process.tell("beginning a load", &request)
    }

    fn after_load(&self, network: NetworkId, succeeded: bool) {
        self.notify("ending a load", abi::TENON_EVENT_AFTER_LOAD, network, succeeded);
        self.remote.with_weights(Weights::sweep);
    }

    fn after_run(&self, network: NetworkId, succeeded: bool) {
        self.notify("ending a run", abi::TENON_EVENT_AFTER_RUN, network, succeeded);
        // A run does not wait for another thread's weights to be copied.
        if let Ok(mut weights) = self.remote.weights.try_lock() {
            weights.sweep_stale(&self.remote.process);
        }
    }

    fn before_unload(&self, network: NetworkId) {
        self.notify("beginning an unload", abi::TENON_EVENT_BEFORE_UNLOAD, network, true);
    }

    fn after_unload(&self, network: NetworkId) {
        self.notify("ending an unload", abi::TENON_EVENT_AFTER_UNLOAD, network, true);
        self.remote.with_weights(Weights::sweep);
    }
}
