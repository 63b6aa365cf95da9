//! A backend's executable subgraph.

use std::ffi::c_char;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenon_abi::{self as abi, TenonBuffer, TenonRun, TenonWorkload, Void};
use tenon_graph::{Constant, DataType, Graph, Tensor, TensorId, TensorInfo};
use tenon_plugin::__private::wire;

use super::limits::Reservation;
use super::{Backend, BackendNetwork, Object, Outcome, required};
use crate::blame;
use crate::cancel::Stop;
use crate::interrupt;
use crate::sync::lock;

pub(crate) struct Workload {
    pub network: Arc<BackendNetwork>,
    pub scratch_size: usize,
    /// What the layout inside the scratch loses to gaps.
    pub slack: usize,
    object: Object,
    reservation: Option<Reservation>,
    /// The contract lets a backend read these for as long as the workload lives.
    _constants: Vec<Constant>,
}

/// The memory of one call.
pub(crate) struct Buffers<'a> {
    pub inputs: &'a [TenonBuffer],
    pub outputs: &'a mut [TenonBuffer],
    pub scratch: *mut u8,
}

/// What a backend may ask of the host while it runs.
#[derive(Clone, Copy)]
pub(crate) struct RunControl<'a> {
    pub stop: &'a Stop,
    /// That of the thread whose run it is.
    pub interrupt: interrupt::Flag<'a>,
    pub priority: i32,
    /// Collects the backend's events, if a profile is being taken.
    pub events: Option<&'a Mutex<Vec<BackendEvent>>>,
}

pub(crate) struct BackendEvent {
    pub name: String,
    pub layer: Option<usize>,
    /// From the start of the workload.
    pub start: Duration,
    pub duration: Duration,
}

impl Workload {
    pub(super) fn adopt(
        network: Arc<BackendNetwork>,
        raw: &TenonWorkload,
        graph: &Graph,
        slack: usize,
    ) -> Outcome<Self> {
        let mut workload = Self {
            network,
            scratch_size: raw.scratch_size.try_into().unwrap_or(usize::MAX),
            slack,
            object: Object(raw.object),
            reservation: None,
            _constants: graph.constants().cloned().collect(),
        };
        workload.reservation = Some(workload.backend().budget.reserve(raw.device_size)?);
        if workload.backend().capabilities().tensor_handles {
            // A subgraph whose tensors could never be allocated is better placed elsewhere.
            workload.backend().budget.reserve(edge_bytes(graph))?;
        }
        Ok(workload)
    }

    pub fn backend(&self) -> &Backend {
        &self.network.backend
    }

    /// # Safety
    ///
    /// The buffers must be those of the workload's subgraph, as the contract describes them.
    pub unsafe fn run(&self, buffers: Buffers<'_>, control: &RunControl<'_>) -> Outcome {
        let (run, raw) =
            (required(self.backend().table().core.run)?, self.describe(buffers, control));
        // SAFETY: the caller's promise.
        self.backend().caller.try_call(|message| unsafe { run(self.object.0, &raw, message) })
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the memory must stay so until the ticket is waited for.
    /// `fences` must be tickets of this network that have not been waited for.
    pub unsafe fn submit(
        &self,
        buffers: Buffers<'_>,
        fences: &[u64],
        control: &RunControl<'_>,
    ) -> Outcome<u64> {
        let submit = required(self.backend().table().queue.submit)?;
        let raw = TenonRun {
            fences: fences.as_ptr(),
            fence_count: fences.len() as u32,
            ..self.describe(buffers, control)
        };
        let mut ticket = 0;
        self.backend().caller.try_call(|message| {
            // SAFETY: the caller's promise.
            unsafe { submit(self.object.0, &raw, &mut ticket, message) }
        })?;
        Ok(ticket)
    }

    /// # Safety
    ///
    /// The ticket must be from [`submit`](Self::submit), and not have been waited for.
    pub unsafe fn wait(&self, ticket: u64, control: &RunControl<'_>) -> Outcome {
        let none = Buffers { inputs: &[], outputs: &mut [], scratch: std::ptr::null_mut() };
        let (wait, raw) =
            (required(self.backend().table().queue.wait)?, self.describe(none, control));
        // SAFETY: the caller's promise.
        self.backend()
            .caller
            .try_call(|message| unsafe { wait(self.object.0, &raw, ticket, message) })
    }

    /// Runs a workload that was made for `graph`, which has no inputs, on host memory.
    pub fn evaluate(&self, graph: &Graph) -> Outcome<Vec<Tensor>> {
        let allocate = |&id: &TensorId| Tensor::zeros(graph.info(id).clone());
        let mut tensors = graph.outputs().iter().map(allocate).collect::<Result<Vec<_>, _>>()?;
        let mut scratch = Tensor::zeros(TensorInfo::new(DataType::Uint8, [self.scratch_size]))?;
        let describe = |tensor: &mut Tensor| {
            let bytes = tensor.bytes_mut();
            TenonBuffer {
                data: bytes.as_mut_ptr(),
                size: bytes.len() as u64,
                handle: std::ptr::null_mut(),
            }
        };
        let mut outputs: Vec<_> = tensors.iter_mut().map(describe).collect();
        let buffers = Buffers {
            inputs: &[],
            outputs: &mut outputs,
            scratch: scratch.bytes_mut().as_mut_ptr(),
        };
        let (stop, interrupt) = (&Stop::default(), interrupt::Flag::default());
        // SAFETY: each buffer is an allocation of its own, of the size that was asked for.
        unsafe { self.run(buffers, &RunControl { stop, interrupt, priority: 0, events: None }) }
            .map_err(|cause| blame::name_layer(cause, graph))?;
        Ok(tensors)
    }

    fn describe(&self, buffers: Buffers<'_>, control: &RunControl<'_>) -> TenonRun {
        TenonRun {
            size: size_of::<TenonRun>() as u32,
            priority: control.priority,
            input_count: buffers.inputs.len() as u32,
            output_count: buffers.outputs.len() as u32,
            inputs: buffers.inputs.as_ptr(),
            outputs: buffers.outputs.as_mut_ptr(),
            scratch: buffers.scratch,
            scratch_size: if buffers.scratch.is_null() { 0 } else { self.scratch_size as u64 },
            timeout_ns: control.stop.timeout_ns(),
            context: std::ptr::from_ref(control).cast(),
            should_stop,
            record: control.events.map(|_| record as _),
            fences: std::ptr::null(),
            fence_count: 0,
        }
    }
}

/// The bytes of the handles that a subgraph's inputs and outputs need.
pub(crate) fn edge_bytes(graph: &Graph) -> u64 {
    let size = |id: TensorId| graph.info(id).byte_size() as u64;
    let edges = graph.inputs().iter().chain(graph.outputs());
    let total = edges.map(|&id| size(id)).fold(0, u64::saturating_add);
    graph.updates_in_place().map(|(data, _)| size(data)).fold(total, u64::saturating_sub)
}

impl Drop for Workload {
    fn drop(&mut self) {
        if let Some(destroy) = self.backend().table().core.destroy_workload {
            // SAFETY: runs borrow the workload, so none is left.
            self.backend().caller.call(|| unsafe { destroy(self.object.0) });
        }
    }
}

unsafe extern "C" fn should_stop(context: *const Void) -> u32 {
    // SAFETY: a backend passes the run's own context, during the call that it came with.
    let control = unsafe { &*context.cast::<RunControl<'_>>() };
    let is_interrupted = || interrupt::is_interrupted_in_run() || control.interrupt.is_set();
    (control.stop.is_cancelled_or_late() || is_interrupted()).into()
}

unsafe extern "C" fn record(
    context: *const Void,
    name: *const c_char,
    layer: u32,
    start: u64,
    duration: u64,
) {
    // SAFETY: as in `should_stop`, and the name is a C string.
    let (control, name) = unsafe { (&*context.cast::<RunControl<'_>>(), wire::string(name)) };
    if let Some(events) = control.events {
        let layer = (layer != abi::TENON_NO_LAYER).then_some(layer as usize);
        let [start, duration] = [start, duration].map(Duration::from_nanos);
        lock(events).push(BackendEvent { name, layer, start, duration });
    }
}
