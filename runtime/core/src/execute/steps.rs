//! Carries out a schedule's steps.
//!
//! The pointers that are passed to backends are valid because `Executable::run` has checked the
//! caller's tensors against the graph, and the schedule's layout has been validated.

use std::time::Instant;

use tenon_abi::TenonBuffer;
use tenon_graph::{Tensor, TensorId};

use super::{Binding, Executable, PlanMemory, RunContext};
use crate::backend::{Buffers, Handle, Outcome, RunControl};
use crate::schedule::{Location, Sharing, Step};
use crate::{EventKind, Result, blame, interrupt};

struct Execution<'a> {
    executable: &'a Executable,
    memory: &'a mut PlanMemory,
    ports: &'a [Binding<'a>],
    context: RunContext<'a>,
    control: RunControl<'a>,
}

pub(super) fn run(
    executable: &Executable,
    memory: &mut PlanMemory,
    ports: &[Binding<'_>],
    context: RunContext<'_>,
    interrupt: interrupt::Flag<'_>,
) -> Result<()> {
    let RunContext { stop, priority, recorder, .. } = context;
    let control = RunControl {
        stop,
        interrupt,
        priority,
        events: recorder.map(|recorder| &recorder.reported),
    };
    memory.bind(executable, ports, recorder)?;
    let mut execution = Execution { executable, memory, ports, context, control };
    for &step in &executable.schedule.steps {
        execution.take(step)?;
    }
    execution.memory.deliver(executable, ports, recorder);
    Ok(())
}

impl Execution<'_> {
    fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Run(part) => self.start(part, false),
            Step::Submit(part) => self.start(part, true),
            // `start` may already have waited for the part, to free one of `backend.permits`.
            Step::Wait(part) => {
                match self.memory.pending.iter().position(|&(pending, ..)| pending == part) {
                    Some(position) => self.wait(position),
                    None => Ok(()),
                }
            }
            Step::Transfer { skip_if: Some(sharing), .. } if self.is_shared(sharing) => Ok(()),
            Step::Transfer { tensor, from, to, .. } => self.transfer(tensor, from, to),
        }
    }

    fn start(&mut self, part: usize, queues: bool) -> Result<()> {
        let (Some(task), workload) =
            (&self.executable.schedule.tasks[part], &self.executable.workloads[part])
        else {
            return Ok(());
        };
        let backend = workload.backend();
        self.context.stop.check()?;
        // Check this first: after a fork, runs of the parent may hold `backend.permits` for ever.
        backend.check_device().map_err(|cause| backend.error(cause))?;
        if !backend.permits.try_take() {
            // `backend.permits` limits concurrent runs. Blocking on it while this run's submitted
            // parts hold slots could deadlock with another run, so finish those parts first.
            while !self.memory.pending.is_empty() {
                self.wait(0)?;
            }
            backend.permits.take()?;
        }
        self.memory.buffers.clear();
        for &(location, size) in &task.buffers {
            let buffer = self.buffer(location, size);
            self.memory.buffers.push(buffer);
        }
        self.memory.fences.clear();
        let fences = self.memory.pending.iter().filter(|(part, ..)| task.fences.contains(part));
        self.memory.fences.extend(fences.map(|&(_, ticket, _)| ticket));
        let (inputs, outputs) = self.memory.buffers.split_at_mut(task.input_count);
        let buffers = Buffers { inputs, outputs, scratch: self.memory.starts[task.scratch] };
        let began = self.context.recorder.map(|_| Instant::now());
        // SAFETY: see the head of this file. `drop` waits for whatever is still pending.
        let outcome = unsafe {
            if queues {
                workload.submit(buffers, &self.memory.fences, &self.control).map(Some)
            } else {
                workload.run(buffers, &self.control).map(|()| None)
            }
        };
        match outcome {
            Ok(Some(ticket)) => {
                self.memory.pending.push((part, ticket, began));
                self.collect_events(part, began);
                Ok(())
            }
            ended => self.end(part, began, ended.map(drop)),
        }
    }

    fn wait(&mut self, position: usize) -> Result<()> {
        let (part, ticket, began) = self.memory.pending.remove(position);
        // SAFETY: the ticket is this workload's, and has just left the list.
        let outcome = unsafe { self.executable.workloads[part].wait(ticket, &self.control) };
        self.end(part, began, outcome)
    }

    fn end(&self, part: usize, began: Option<Instant>, outcome: Outcome) -> Result<()> {
        let backend = self.executable.workloads[part].backend();
        backend.permits.give_back();
        outcome.map_err(|cause| backend.error(self.explain(part, cause)))?;
        if let Some((recorder, began)) = self.context.recorder.zip(began) {
            recorder.add(EventKind::Subgraph, &format!("subgraph {part}"), "", &backend.id, began);
        }
        self.collect_events(part, began);
        self.show_outputs(part)
    }

    fn explain(&self, part: usize, cause: tenon_plugin::Error) -> tenon_plugin::Error {
        let Executable { parts, model_inputs: Some(inputs), .. } = self.executable else {
            return cause;
        };
        blame::explain(
            cause,
            (&parts[part].graph, &parts[part].inputs),
            self.executable.graph(),
            inputs,
        )
    }

    fn collect_events(&self, part: usize, began: Option<Instant>) {
        if let Some((recorder, began)) = self.context.recorder.zip(began) {
            recorder.collect(
                &self.executable.workloads[part].backend().id,
                &self.executable.parts[part].graph,
                began,
            );
        }
    }

    /// Passes a part's outputs to the `on_tensor` callback. Each part then has only one layer.
    fn show_outputs(&self, index: usize) -> Result<()> {
        let Executable { on_tensor: Some(show), schedule, parts, .. } = self.executable else {
            return Ok(());
        };
        let (graph, part) = (self.executable.graph(), &parts[index]);
        let locations =
            schedule.tasks[index].iter().flat_map(|task| &task.buffers[task.input_count..]);
        for (output, &(location, size)) in part.outputs.iter().zip(locations) {
            let mut value = Tensor::zeros(graph.info(*output).clone())?;
            self.read(location, value.bytes_mut().as_mut_ptr(), size)?;
            for layer in part.layers.iter().map(|&layer| &graph.layers()[layer]) {
                if let Some(slot) = layer.outputs.iter().position(|id| id == output) {
                    show(layer, slot, value.view());
                }
            }
        }
        Ok(())
    }

    fn transfer(&self, tensor: TensorId, from: Location, to: Location) -> Result<()> {
        let (operand, began) = (
            self.executable.graph().operand(tensor),
            self.context.recorder.map(|_| Instant::now()),
        );
        let size = operand.info.byte_size();
        if let (Location::Host { .. }, Location::Host { .. }) = (from, to)
            && self.buffer(from, size).data == self.buffer(to, size).data
        {
            // One buffer holds both the data and the output of an update in place.
            return Ok(());
        }
        let (direction, device) = match (from, to) {
            (_, Location::Slot(slot)) => {
                let source = self.buffer(from, size).data;
                // SAFETY: a slot is only ever filled from host memory of its tensor's size.
                self.with_handle(slot, |handle| unsafe { handle.write(source) })?;
                ("from the host", Some(slot))
            }
            (from, Location::Host { .. }) => {
                self.read(from, self.buffer(to, size).data, size)?;
                match from {
                    Location::Slot(slot) => ("to the host", Some(slot)),
                    Location::Host { .. } => ("within the host", None),
                }
            }
        };
        if let Some((recorder, began)) = self.context.recorder.zip(began) {
            let backend = device.map_or("", |slot| &self.executable.network_of(slot).backend.id);
            recorder.add(EventKind::Copy, &operand.name, direction, backend, began);
        }
        Ok(())
    }

    fn read(&self, from: Location, to: *mut u8, size: usize) -> Result<()> {
        // SAFETY: both callers pass room for the tensor at `from`.
        unsafe {
            let Location::Slot(slot) = from else {
                to.copy_from(self.buffer(from, size).data, size);
                return Ok(());
            };
            self.with_handle(slot, |handle| handle.read(to))
        }
    }

    /// Copies to or from a slot, or the state that replaces it. No copy involves a slot that a
    /// registered buffer replaces.
    fn with_handle(&self, slot: usize, copy: impl FnOnce(&Handle) -> Outcome) -> Result<()> {
        let copied =
            match self.memory.stand_ins[slot].and_then(|(port, _)| self.ports[port].state()) {
                Some(state) => state.with_handle(copy),
                None => copy(self.memory.handle(slot)),
            };
        copied.map_err(|cause| self.executable.network_of(slot).backend.error(cause))
    }

    fn is_shared(&self, sharing: Sharing) -> bool {
        match sharing {
            Sharing::Slot(slot) => self.memory.slot_is_shared[slot],
            Sharing::Port(port) => self.memory.port_is_shared[port],
            Sharing::Region(region) => self.memory.starts[region] != self.memory.blocks[region],
        }
    }

    fn buffer(&self, location: Location, size: usize) -> TenonBuffer {
        let (memory, size) = (&*self.memory, size as u64);
        match location {
            Location::Host { region, offset } => TenonBuffer {
                data: memory.starts[region].wrapping_add(offset),
                size,
                handle: std::ptr::null_mut(),
            },
            Location::Slot(slot) => {
                let stand_in = memory.stand_ins[slot].map(|(_, handle)| handle);
                TenonBuffer {
                    data: std::ptr::null_mut(),
                    size,
                    handle: stand_in.unwrap_or_else(|| memory.handle(slot).raw()),
                }
            }
        }
    }
}

impl Drop for Execution<'_> {
    /// A run that fails must not return while a device is still using its memory.
    fn drop(&mut self) {
        while !self.memory.pending.is_empty() {
            drop(self.wait(0));
        }
    }
}
