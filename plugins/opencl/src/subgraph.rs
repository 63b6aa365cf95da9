//! A subgraph on the device. Its kernels are queued in one go, and waited for once.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tenon_plugin::{Control, Error, Request, Result, Run, Workload};

use crate::cl::{Buffer, Queue};
use crate::fault::Fault;
use crate::lock;
use crate::memory::{Memory, Tensor};
use crate::network::Network;
use crate::plan::{Place, Plan};
use crate::step::Step;
use crate::tickets::{Submission, Tickets};

pub struct Subgraph {
    steps: Mutex<Vec<Step>>,
    constants: Vec<Arc<Buffer>>,
    /// The inputs, then the outputs.
    edges: Vec<Edge>,
    scratch_size: usize,
    /// Where the run's fault is in the scratch, if any kernel can report one.
    fault: Option<usize>,
    device_size: u64,
    memory: Memory,
    tickets: Arc<Tickets>,
}

struct Edge {
    /// In bytes.
    size: usize,
    /// Whether it holds data when a run begins. State that is updated in place comes in an output,
    /// and its input has no tensor.
    arrives_filled: bool,
}

impl Subgraph {
    pub fn new(network: &Network, request: &Request<'_>, plan: Plan) -> Result<Self> {
        let Network { programs, memory, weights, tickets, .. } = network;
        let (graph, queue) = (request.graph(), memory.queue());
        let (states, updated): (Vec<_>, Vec<_>) = graph.updates_in_place().unzip();
        let edge = |id, arrives_filled| Edge { size: graph.info(id).byte_size(), arrives_filled };
        let inputs = graph.inputs().iter().map(|id| edge(*id, !states.contains(id)));
        let edges = Vec::from_iter(
            inputs.chain(graph.outputs().iter().map(|id| edge(*id, updated.contains(id)))),
        );
        let largest = edges.iter().map(|edge| edge.size).fold(plan.scratch_size, usize::max);
        queue.context.check_buffer_size(largest)?;

        let (mut constants, mut device_size) = (Vec::new(), plan.scratch_size as u64);
        for upload in &plan.uploads {
            request.check_cancelled()?;
            let (buffer, is_new) = weights.get(queue, upload)?;
            device_size += if is_new { buffer.size() as u64 } else { 0 };
            constants.push(buffer);
        }
        let steps = plan.launches.into_iter().map(|it| Step::new(&queue.context, programs, it));
        Ok(Self {
            steps: Mutex::new(steps.collect::<Result<_>>()?),
            constants,
            edges,
            scratch_size: plan.scratch_size,
            fault: plan.fault,
            device_size,
            memory: memory.clone(),
            tickets: tickets.clone(),
        })
    }

    /// Queues a run, whose memory and `submission` must stay until the queue has finished with it.
    fn enqueue(
        &self,
        run: &Run<'_>,
        queue: &Queue,
        scratch: &Buffer,
        submission: &mut Submission,
    ) -> Result<()> {
        static NO_FAULT: [u8; size_of::<Fault>()] = [0; _];
        for edge in (0..self.edges.len()).filter(|&edge| self.edges[edge].arrives_filled) {
            self.tensor(run, edge)?.take_from_host(queue)?;
        }
        if let Some(offset) = self.fault {
            // SAFETY: the source is static.
            unsafe { queue.write(scratch, offset, &NO_FAULT[..]) }?;
        }
        let locate = |place| {
            let edge = match place {
                Place::Nowhere => return Ok((scratch, 0)),
                Place::Scratch(offset) => return Ok((scratch, offset)),
                Place::Constant(index) => return Ok((&*self.constants[index], 0)),
                Place::Input(index) => index,
                Place::Output(index) => run.inputs.len() + index,
            };
            self.tensor(run, edge).map(|tensor| (&*tensor.buffer, tensor.offset))
        };
        submission.delay = submission.began.map(|began| began.elapsed()).unwrap_or_default();
        for step in lock(&self.steps).iter_mut() {
            run.control.check_cancelled()?;
            // SAFETY: the buffers are borrowed, and each has the size that its layer was lowered for.
            let timing = unsafe {
                step.bind(&queue.context, locate)?;
                queue.launch(&step.kernel, step.items, step.group)?
            };
            submission.timings.extend(timing);
        }
        for edge in run.inputs.len()..self.edges.len() {
            self.tensor(run, edge)?.give_to_host(queue)?;
        }
        if let Some(offset) = self.fault {
            submission.fault.push(Fault::default());
            // SAFETY: the list's memory stays where it is until the ticket is closed.
            unsafe {
                queue.read(scratch, offset, bytemuck::cast_slice_mut(&mut submission.fault))
            }?;
        }
        submission.end = Some(queue.mark()?);
        queue.flush()
    }

    fn tensor<'a>(&self, run: &'a Run<'_>, edge: usize) -> Result<&'a Tensor> {
        let tensor: &Tensor = match edge.checked_sub(run.inputs.len()) {
            None => run.inputs[edge].handle()?,
            Some(output) => run.outputs[output].handle()?,
        };
        if tensor.size != self.edges[edge].size {
            return Err(Error::failed("a tensor is not of the size that the subgraph has"));
        }
        Ok(tensor)
    }

    /// The device's clock has its own origin, so times count from when the first step was queued.
    fn record(&self, submission: &Submission, control: Control<'_>) {
        let mut origin = None;
        for (step, event) in lock(&self.steps).iter().zip(&submission.timings) {
            let Some([queued, start, end]) = event.times() else { continue };
            let since = submission.delay + start.saturating_sub(*origin.get_or_insert(queued));
            control.record(
                &step.name.to_string_lossy(),
                step.layer,
                since,
                end.saturating_sub(start),
            );
        }
    }
}

impl Workload for Subgraph {
    fn run(&self, run: Run<'_>) -> Result<()> {
        let control = run.control;
        self.wait(self.submit(run)?, control)
    }

    fn device_size(&self) -> u64 {
        self.device_size
    }

    /// The network's commands run in order, which honours the run's fences.
    fn submit(&self, run: Run<'_>) -> Result<u64> {
        self.memory.queue().context.check_alive()?;
        let (ticket, is_profiled) = (self.tickets.open(), run.control.is_profiling());
        let queued = self.tickets.with(ticket, |submission| {
            submission.began = is_profiled.then(Instant::now);
            self.memory.take_turn(self.scratch_size, is_profiled, |queue, scratch| {
                self.enqueue(&run, queue, scratch, submission)
            })
        });
        queued.map(|()| ticket).inspect_err(|_| self.tickets.close(ticket))
    }

    fn wait(&self, ticket: u64, control: Control<'_>) -> Result<()> {
        let outcome = self.tickets.with(ticket, |submission| {
            submission.end.iter().try_for_each(|end| self.memory.queue().wait(end))?;
            if control.is_profiling() {
                self.record(submission, control);
            }
            control.check_cancelled()?;
            submission.fault.iter().try_for_each(|fault| fault.check())
        });
        self.tickets.close(ticket);
        outcome
    }
}
