//! Runs a workload on the tensors in a connection's shared memory.
//!
//! Each workload is wrapped in a plan of its own, so that `execute` provides what the workload
//! would get in the host: scratch, alignment, tensor handles, imports and queues.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_graph::{Graph, TensorView, TensorViewMut};
use tenon_plugin::{Error, ErrorKind, NetworkId};

use super::Connection;
use super::server::out_of_order;
use crate::backend::{Outcome, Workload};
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
        let (workloads, options) = (vec![Arc::new(workload)], LoadOptions::new());
        let executable = Executable::new(placement, workloads, memory.clone(), &options);
        Ok(Self { network, memory, executable: executable.map_err(cause)?, layout })
    }

    pub fn run(&self, run: &Run, connection: &mut Connection) -> Outcome<Vec<Event>> {
        let (graph, stop) = (self.executable.graph(), stop(connection, run.timeout));
        // SAFETY: this is the helper, during a run.
        let bytes = unsafe { connection.tensors.as_mut().ok_or_else(out_of_order)?.bytes_mut() };
        let (mut rest, mut taken) = (bytes, 0);
        let mut next = |range: &std::ops::Range<usize>| {
            let bytes = rest.split_off_mut(..range.end - taken).ok_or_else(out_of_order)?;
            Outcome::Ok(&mut bytes[range.start - std::mem::replace(&mut taken, range.end)..])
        };
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (&id, range) in graph.inputs().iter().zip(&self.layout.inputs) {
            inputs.push(TensorView::from_bytes(graph.info(id).clone(), next(range)?)?);
        }
        for (&id, range) in graph.outputs().iter().zip(&self.layout.outputs) {
            outputs.push(TensorViewMut::from_bytes(graph.info(id).clone(), next(range)?)?);
        }
        let ports: Bindings<'_> = inputs
            .iter()
            .map(Binding::read)
            .chain(outputs.iter_mut().map(Binding::write))
            .collect();
        let recorder = run.profiles.then(Recorder::new);
        let context = RunContext {
            stop: &stop,
            priority: run.priority,
            recorder: recorder.as_ref(),
            executor: None,
        };
        self.executable.run(&ports, context).map_err(cause)?;
        let events = recorder.into_iter().flat_map(Recorder::finish);
        Ok(events.filter_map(|event| translate(graph, event)).collect())
    }
}

pub(super) fn stop(connection: &Connection, timeout: Option<Duration>) -> Stop {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    Stop {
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
