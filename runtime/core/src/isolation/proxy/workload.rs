//! The proxy's networks and workloads, each of which refers to a real one in the helper.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tenon_graph::{Constant, Quantization};
use tenon_plugin::{Error, MemoryManager, NetworkId, Result, Run, Workload, WorkloadFactory};

use super::Remote;
use crate::isolation::exchange::{Call, Exchange};
use crate::isolation::protocol::{self, Event, Job, Reply, Request};
use crate::isolation::tensors::Layout;
use crate::isolation::watchdog::JobSize;
use crate::isolation::weights::Lease;

pub(super) struct Factory {
    remote: Arc<Remote>,
    network: NetworkId,
    has_self_contained_blobs: bool,
}

struct RemoteWorkload {
    remote: Arc<Remote>,
    number: u64,
    layout: Layout,
    size: JobSize,
    _weights: Lease,
}

impl Factory {
    pub fn create(
        remote: Arc<Remote>,
        network: NetworkId,
        has_self_contained_blobs: bool,
    ) -> Result<Self> {
        remote.process.tell("creating a network", &Request::CreateNetwork(network))?;
        Ok(Self { remote, network, has_self_contained_blobs })
    }

    /// The ids of the constants that the backend has promised not to read, and that a compiled
    /// file may therefore lack. The helper itself reads stored scales.
    fn unread(&self, request: &tenon_plugin::Request<'_>) -> HashSet<u64> {
        if !self.has_self_contained_blobs || request.compiled().is_none() {
            return HashSet::new();
        }
        let mut ids = HashSet::from_iter(request.graph().constants().map(Constant::id));
        for scales in request.graph().quantizations().flat_map(Quantization::constants) {
            ids.remove(&scales.id());
        }
        ids
    }

    /// Makes a call that may be slow, and so reports progress and can be cancelled.
    fn work<T>(
        &self,
        doing: &'static str,
        request: &tenon_plugin::Request<'_>,
        ask: impl FnOnce(&mut Exchange<'_>, Job) -> Result<T>,
    ) -> Result<(T, Lease)> {
        let (graph, lease) =
            self.remote.send_withholding(request.graph(), &self.unread(request))?;
        let call = Call {
            job: Some(JobSize::of(request.graph())),
            is_cancelled: &|| request.check_cancelled().is_err(),
            progress: &|fraction| request.report_progress(fraction),
            ..Call::new(doing)
        };
        let job = Job { network: self.network, graph, timeout: request.timeout() };
        let outcome = ask(&mut self.remote.process.begin(call)?, job);
        for (layers, reason) in outcome.as_ref().err().map_or(&[][..], Error::handed_back) {
            request.hand_back(&Vec::from_iter(layers.iter().map(|&it| it as usize)), reason);
        }
        Ok((outcome?, lease))
    }
}

impl WorkloadFactory for Factory {
    fn create_workload(&self, request: &tenon_plugin::Request<'_>) -> Result<Box<dyn Workload>> {
        let number = self.remote.next_workload.fetch_add(1, Ordering::Relaxed);
        let ((), lease) = self.work("creating a workload", request, |exchange, job| {
            let compiled = request.compiled().map(<[u8]>::to_vec);
            exchange.tell(&Request::CreateWorkload { job, compiled, workload: number })
        })?;
        let (remote, layout) = (self.remote.clone(), Layout::new(request.graph()));
        let size = JobSize::of(request.graph());
        Ok(Box::new(RemoteWorkload { remote, number, layout, size, _weights: lease }))
    }

    fn compile(&self, request: &tenon_plugin::Request<'_>) -> Result<Vec<u8>> {
        let is_transient = request.is_transient();
        let ask = |exchange: &mut Exchange<'_>, job| match exchange
            .ask(&Request::Compile { job, is_transient })?
        {
            Reply::Compiled(bytes) => Ok(bytes),
            _ => Err(exchange.unexpected()),
        };
        Ok(self.work("compiling", request, ask)?.0)
    }

    fn memory_manager(&self) -> Option<&dyn MemoryManager> {
        Some(self)
    }
}

impl MemoryManager for Factory {
    /// Does nothing: the helper acquires the memory in the first run.
    fn acquire(&self) -> Result<()> {
        Ok(())
    }

    fn release(&self) {
        drop(self.remote.process.tell("releasing memory", &Request::ReleaseMemory(self.network)));
        self.remote.process.close_idle_connections();
    }
}

impl Drop for Factory {
    fn drop(&mut self) {
        let request = Request::DestroyNetwork(self.network);
        drop(self.remote.process.tell("destroying a network", &request));
    }
}

impl Workload for RemoteWorkload {
    /// Except for shared states, the caller's outputs are written only after the helper has said
    /// that all went well.
    fn run(&self, run: Run<'_>) -> Result<()> {
        let (control, layout) = (run.control, &self.layout);
        let is_cancelled = || control.check_cancelled().is_err();
        let call =
            Call { job: Some(self.size), is_cancelled: &is_cancelled, ..Call::new("running") };
        let mut exchange = self.remote.process.begin(call)?;
        let tensors = exchange.tensors(layout.size)?;
        let (states, input_count) = (&self.remote.process.states, run.inputs.len());
        let inputs = run.inputs.iter().map(|input| input.bytes());
        let outputs = run.outputs.iter_mut().map(|output| &*output.bytes_mut());
        for (port, bytes) in inputs.chain(outputs).enumerate() {
            let state = states.number_of(bytes);
            tensors.write(Layout::entry(port), &state.unwrap_or(0).to_ne_bytes());
            if state.is_none() && (port < input_count || layout.twins[port].is_some()) {
                tensors.write(layout.ports[port].start, bytes);
            }
        }
        let request = Request::Run(protocol::Run {
            workload: self.number,
            priority: control.priority(),
            timeout: control.timeout(),
            profiles: control.is_profiling(),
        });
        let Reply::Ran(events) = exchange.ask(&request)? else { return Err(exchange.unexpected()) };
        let tensors = exchange.tensors(layout.size)?;
        for (output, range) in run.outputs.iter_mut().zip(&layout.ports[input_count..]) {
            if states.number_of(output.bytes_mut()).is_none() {
                tensors.read(range.start, output.bytes_mut());
            }
        }
        for Event { name, layer, start_ns, duration_ns } in events {
            let [start, duration] = [start_ns, duration_ns].map(Duration::from_nanos);
            control.record(&name, layer.map(|layer| layer as usize), start, duration);
        }
        Ok(())
    }
}

impl Drop for RemoteWorkload {
    fn drop(&mut self) {
        let request = Request::DestroyWorkload(self.number);
        drop(self.remote.process.tell("destroying a workload", &request));
    }
}
