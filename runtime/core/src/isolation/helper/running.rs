//! Runs a workload on the tensors in a connection's shared memory.
//!
//! Each workload is wrapped in a plan of its own, so that `execute` provides what the workload
//! would get in the host: scratch, alignment, tensor handles, imports and queues.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_graph::Graph;
use tenon_plugin::{Error, ErrorKind, NetworkId};

use super::Connection;
use super::server::out_of_order;
use super::state::SharedState;
use crate::backend::{BackendNetwork, Outcome, Workload};
use crate::cancel::Stop;
use crate::execute::{Binding, Bindings, Executable, MemoryPool, RunContext};
use crate::isolation::protocol::{Event, Run};
use crate::isolation::tensors::Layout;
use crate::place::{Part, Placement};
use crate::profile::Recorder;
use crate::{EventKind, LoadOptions, ProfileEvent};

pub(super) struct Runnable {
    pub network: NetworkId,
    /// Shared with the other workloads of the network.
    pub memory: Arc<MemoryPool>,
    backend: Arc<BackendNetwork>,
    executable: Executable,
    layout: Layout,
}

impl Runnable {
    pub fn new(
        network: NetworkId,
        graph: Graph,
        workload: Workload,
        memory: Arc<MemoryPool>,
    ) -> Outcome<Self> {
        let (layout, graph) = (Layout::new(&graph), Arc::new(graph));
        let part = Part {
            member: 0,
            layers: (0..graph.layers().len()).collect(),
            inputs: graph.inputs().to_vec(),
            outputs: graph.outputs().to_vec(),
            graph: graph.clone(),
        };
        let refusals = vec![Vec::new(); graph.layers().len()];
        let placement = Placement { graph, refusals, parts: vec![part] };
        let backend = workload.network.clone();
        let (workloads, options) = (vec![Arc::new(workload)], LoadOptions::new());
        let executable = Executable::new(placement, workloads, memory.clone(), &options);
        Ok(Self { network, memory, backend, executable: executable.map_err(cause)?, layout })
    }

    /// `state` finds a state that the host has shared.
    pub fn run(
        &self,
        run: &Run,
        connection: &Connection,
        state: impl Fn(u64) -> Outcome<Arc<SharedState>>,
    ) -> Outcome<Vec<Event>> {
        let (graph, stop) = (self.executable.graph(), stop(connection, run.timeout));
        let tensors = connection.tensors.as_ref().filter(|it| it.size() >= self.layout.size);
        let tensors = tensors.ok_or_else(out_of_order)?;
        let state_of = |port: usize| {
            let mut number = [0; size_of::<u64>()];
            tensors.read(Layout::entry(port), &mut number);
            Some(u64::from_ne_bytes(number)).filter(|&number| number > 0).map(&state).transpose()
        };
        let infos = || graph.inputs().iter().chain(graph.outputs()).map(|&id| graph.info(id));
        let states = (0..self.layout.ports.len()).map(state_of).collect::<Outcome<Vec<_>>>()?;
        let mut imports = Vec::new();
        for ((state, twin), info) in states.iter().zip(&self.layout.twins).zip(infos()) {
            let updated = state.as_ref().filter(|_| twin.is_some());
            imports.push(updated.map(|state| state.import(&self.backend, info)).transpose()?);
        }
        let imported =
            Vec::from_iter(imports.iter().map(|import| {
                Some(Binding::of_state(import.as_ref()?.as_ref()?.tensor.as_ref()?))
            }));
        let mut ports = Bindings::new();
        for (port, info) in infos().enumerate() {
            // Data that is updated in place lies in its output's memory.
            let port = self.layout.twins[port].map_or(port, |twin| twin.max(port));
            let own = || tensors.part(&self.layout.ports[port]);
            let memory = states[port].as_ref().map_or_else(own, |state| state.memory.whole());
            // SAFETY: the mappings outlive the run, and the host keeps off them until it has the
            // reply. The ranges are aligned and apart, and so are the buffers that the proxy got.
            let bytes = unsafe { Binding::raw(info, memory) };
            ports.push(imported[port].or(bytes).ok_or_else(out_of_order)?);
        }
        let recorder = run.profiles.then(Recorder::new);
        let context = RunContext {
            stop: &stop,
            priority: run.priority,
            recorder: recorder.as_ref(),
            executor: None,
        };
        self.executable.run(&ports, context).map_err(cause)?;
        let events = recorder.iter().flat_map(Recorder::finish);
        Ok(events.filter_map(|event| translate(graph, event)).collect())
    }
}

pub(super) fn stop(connection: &Connection, timeout: Option<Duration>) -> Stop {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    Stop {
        loop_timeout: None,
        cancellation: Some(connection.cancellation.clone()),
        deadline,
        heartbeat: Some(connection.heartbeat.clone()),
    }
}

/// The event as a backend would have reported it. The host times the whole workload itself.
fn translate(graph: &Graph, event: ProfileEvent) -> Option<Event> {
    let ProfileEvent { kind, name, detail, start, duration, .. } = event;
    let (name, layer) = match kind {
        EventKind::Subgraph | EventKind::Planning => return None,
        EventKind::Layer => (detail, graph.layers().iter().position(|layer| *layer.name == name)),
        EventKind::Copy => (format!("copy {detail}: {name}"), None),
        EventKind::Backend => (name, None),
    };
    let [start_ns, duration_ns] = [start, duration].map(|time| time.as_nanos() as u64);
    Some(Event { name, layer: layer.map(|index| index as u32), start_ns, duration_ns })
}

fn cause(error: crate::Error) -> Error {
    match error {
        crate::Error::Backend { cause, .. } => cause,
        crate::Error::Cancelled => Error::new(ErrorKind::Cancelled, "cancelled"),
        crate::Error::OutOfMemory(_) => Error::new(ErrorKind::OutOfMemory, error.to_string()),
        error => Error::failed(error.to_string()),
    }
}
