//! The mock's factory and workloads.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenon_plugin::graph::TensorInfo;
use tenon_plugin::{
    Control, Error, ErrorKind, ExternalMemory, HostBuffer, MemoryManager, Request, Result, Run,
    TensorHandle, TensorHandleFactory, Workload, WorkloadFactory,
};

use crate::device::Device;
use crate::memory::{Buffer, Place};
use crate::program::Program;

pub const REJECTIONS: &[&str] = &["well", "one-by-one", "late", "and-succeeds", "unknown-layer"];

pub struct Factory(pub Arc<Device>);

impl Factory {
    fn reject(&self, request: &Request<'_>) -> Result<()> {
        let (unwanted, layers) = (self.0.text("reject"), request.graph().layers());
        let is_unwanted = |&index: &usize| {
            !unwanted.is_empty()
                && (layers[index].name.contains(unwanted) || layers[index].op.name() == unwanted)
        };
        let rejected = Vec::from_iter((0..layers.len()).filter(is_unwanted));
        let hand_back = |layers: &[usize]| request.hand_back(layers, "it does not fit a tile");
        match self.0.text("rejects") {
            _ if rejected.is_empty() => Ok(()),
            "one-by-one" => Err(hand_back(&rejected[..1])),
            "unknown-layer" => Err(hand_back(&[999])),
            "and-succeeds" => {
                hand_back(&rejected);
                Ok(())
            }
            _ => Err(hand_back(&rejected)),
        }
    }

    /// The revision is not in the fingerprint, so that a test can make cached bytes stale.
    fn bytes_for(&self, request: &Request<'_>) -> Vec<u8> {
        let revision = std::fs::read_to_string(format!("{}.revision", self.0.text("driver")));
        format!(
            "{} {} {}",
            self.0.text("target"),
            revision.unwrap_or_default(),
            request.graph().layers().len()
        )
        .into()
    }
}

impl WorkloadFactory for Factory {
    fn compile(&self, request: &Request<'_>) -> Result<Vec<u8>> {
        self.0.enter("compile", "")?;
        request.report_progress(0.5);
        self.0.pass_gate(|| request.check_cancelled())?;
        if self.0.text("rejects") != "late" {
            self.reject(request)?;
        }
        request.report_progress(1.0);
        Ok(self.bytes_for(request))
    }

    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        let (device, layers) = (self.0.clone(), request.graph().layers());
        device.enter(
            "create_workload",
            Vec::from_iter(layers.iter().map(|layer| layer.op.name())).join(","),
        )?;
        for constant in request.graph().operands().iter().flat_map(|operand| &operand.constant) {
            device.note("constant", constant.id());
        }
        self.reject(request)?;
        match request.compiled() {
            None if device.text("compiler") != "none" => {
                return Err(Error::unsupported("it only runs compiled models"));
            }
            Some(bytes) if bytes != self.bytes_for(request) => {
                return Err(Error::new(ErrorKind::Stale, "these bytes are for another chip"));
            }
            _ => {}
        }
        Ok(Box::new(Job {
            program: Program::new(request, device.options.real("factor")? as f32)?,
            _weights: device.host.allocate(1000)?,
            queue: Mutex::default(),
            device,
        }))
    }

    fn memory_manager(&self) -> Option<&dyn MemoryManager> {
        Some(self)
    }

    fn tensor_handle_factory(&self) -> Option<&dyn TensorHandleFactory> {
        Some(self)
    }
}

impl MemoryManager for Factory {
    fn acquire(&self) -> Result<()> {
        self.0.enter("acquire", "")
    }

    fn release(&self) {
        self.0.note("release", "");
    }
}

impl TensorHandleFactory for Factory {
    fn create(&self, info: &TensorInfo) -> Result<Box<dyn TensorHandle>> {
        Ok(Box::new(Buffer::create(&self.0, info)?))
    }

    fn import(&self, info: &TensorInfo, memory: &ExternalMemory) -> Result<Box<dyn TensorHandle>> {
        Ok(Box::new(Buffer::import(&self.0, info, memory)?))
    }
}

impl Drop for Factory {
    fn drop(&mut self) {
        self.0.note("destroy_network", "");
    }
}

struct Job {
    device: Arc<Device>,
    program: Program,
    _weights: HostBuffer,
    queue: Mutex<HashMap<u64, Submission>>,
}

struct Submission {
    /// The scratch, then the inputs, then the outputs.
    places: Vec<Place>,
    fences: Vec<u64>,
}

impl Job {
    /// Checks that host memory is as the mock declared that it needs it.
    fn host_place(&self, bytes: &[u8]) -> Place {
        let needs = &self.device.capabilities;
        assert!(
            bytes.as_ptr().addr().is_multiple_of(needs.alignment.max(1) as usize),
            "misaligned"
        );
        for past in 0..needs.over_read as usize {
            // SAFETY: the host has promised that these bytes can be read.
            unsafe { bytes.as_ptr().wrapping_add(bytes.len() + past).read_volatile() };
        }
        Place::dense(bytes.as_ptr(), bytes.len())
    }

    fn place(&self, run: &mut Run<'_>, index: usize) -> Result<Place> {
        if let Some(&Some(output)) = self.program.updated.get(index) {
            let data = &run.inputs[index];
            // Asking for a handle that is not there allocates, which a test without a journal counts.
            let has_handle =
                !self.device.text("journal").is_empty() && data.handle::<Buffer>().is_ok();
            assert!(data.bytes().is_empty() && !has_handle, "the data has a buffer");
            return self.place(run, run.inputs.len() + output);
        }
        Ok(match (index.checked_sub(run.inputs.len()), self.device.capabilities.tensor_handles) {
            (None, true) => run.inputs[index].handle::<Buffer>()?.place,
            (None, false) => self.host_place(run.inputs[index].bytes()),
            (Some(output), true) => run.outputs[output].handle::<Buffer>()?.place,
            (Some(output), false) => self.host_place(run.outputs[output].bytes_mut()),
        })
    }

    /// `place` gives the inputs and then the outputs.
    fn execute(
        &self,
        scratch: Place,
        control: Control<'_>,
        mut place: impl FnMut(usize) -> Result<Place>,
    ) -> Result<()> {
        self.device.pass_gate(|| control.check_cancelled())?;
        // SAFETY: the host keeps a run's memory until it has ended.
        let floats = unsafe { scratch.floats() };
        let within =
            |floats: &mut [f32]| Place::dense(floats.as_mut_ptr().cast(), size_of_val(floats));
        for (index, stretch) in self.program.inputs.iter().enumerate() {
            // SAFETY: as above, and both are of one tensor.
            unsafe { within(&mut floats[stretch.clone()]).copy_from(place(index)?) };
        }
        self.device.host.parallel_for(4, |_, _| self.device.panic_if_told("task"));
        self.program.execute(floats);
        // Gives another run the time to break a limit.
        std::thread::yield_now();
        for (index, stretch) in (self.program.inputs.len()..).zip(&self.program.outputs) {
            // SAFETY: as above.
            unsafe { place(index)?.copy_from(within(&mut floats[stretch.clone()])) };
        }
        control.record("mock kernel", None, Duration::ZERO, Duration::from_nanos(1));
        Ok(())
    }
}

impl Workload for Job {
    fn scratch_size(&self) -> usize {
        self.program.size
    }

    fn device_size(&self) -> u64 {
        self.device.options.integer("workload_size").unwrap_or(0) as u64
    }

    fn run(&self, mut run: Run<'_>) -> Result<()> {
        self.device.enter("run", run.control.priority())?;
        self.device.running.raise(1)?;
        let scratch = Place::dense(run.scratch.as_mut_ptr(), run.scratch.len());
        let result = self.execute(scratch, run.control, |index| self.place(&mut run, index));
        self.device.running.lower(1);
        result
    }

    fn submit(&self, mut run: Run<'_>) -> Result<u64> {
        self.device.enter("submit", "")?;
        self.device.running.raise(1)?;
        let mut places = vec![Place::dense(run.scratch.as_mut_ptr(), run.scratch.len())];
        for index in 0..run.inputs.len() + run.outputs.len() {
            places.push(self.place(&mut run, index)?);
        }
        let ticket = self.device.next_ticket.fetch_add(1, Ordering::Relaxed);
        let fences = run.control.fences().to_vec();
        let mut open = self.device.open_tickets.lock().expect("no panic under the lock");
        assert!(fences.iter().all(|fence| open.contains(fence)), "a fence is no open ticket");
        fences.iter().for_each(|fence| self.device.note("fence", fence));
        open.insert(ticket);
        let submission = Submission { places, fences };
        self.queue.lock().expect("no panic under the lock").insert(ticket, submission);
        Ok(ticket)
    }

    fn wait(&self, ticket: u64, control: Control<'_>) -> Result<()> {
        let Submission { places, fences } = self
            .queue
            .lock()
            .expect("no panic under the lock")
            .remove(&ticket)
            .expect("a ticket that is open");
        let mut open = self.device.open_tickets.lock().expect("no panic under the lock");
        assert!(!fences.iter().any(|fence| open.contains(fence)), "a fence is waited for late");
        open.remove(&ticket);
        drop(open);
        let result = self.execute(places[0], control, |index| Ok(places[index + 1]));
        self.device.running.lower(1);
        self.device.enter("wait", "").and(result)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.device.note("destroy_workload", "");
    }
}
