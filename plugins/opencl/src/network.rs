//! What GpuCl keeps for one network, and the subgraphs that run on it.

use std::sync::Arc;
use std::time::Instant;

use tenon_plugin::{Control, Error, MemoryManager, Request, Result, Run, TensorHandleFactory};
use tenon_plugin::{Workload, WorkloadFactory};

use crate::cl::{Buffer, Kernel};
use crate::kernels::{GROUP, Source};
use crate::lower::{Items, Launch};
use crate::memory::{Memory, Tensor};
use crate::plan::{Place, Plan};
use crate::programs::Programs;
use crate::tickets::{Submission, Tickets};
use crate::weights::Weights;

pub struct Network {
    pub programs: Arc<Programs>,
    pub memory: Memory,
    pub weights: Weights,
    pub tickets: Arc<Tickets>,
}

impl WorkloadFactory for Network {
    fn compile(&self, request: &Request<'_>) -> Result<Vec<u8>> {
        let sources = Plan::new(request, self.programs.width)?.sources();
        for (done, source) in sources.iter().enumerate() {
            request.check_cancelled()?;
            self.programs.build(source)?;
            request.report_progress((done + 1) as f32 / sources.len() as f32);
        }
        if request.is_transient() { Ok(Vec::new()) } else { self.programs.store(&sources) }
    }

    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        let plan = Plan::new(request, self.programs.width)?;
        if let Some(stored) = request.compiled().filter(|bytes| !bytes.is_empty()) {
            self.programs.restore(&plan.sources(), stored)?;
        }
        self.weights.forget_unused();
        Ok(Box::new(Subgraph::new(self, request, plan)?))
    }

    fn memory_manager(&self) -> Option<&dyn MemoryManager> {
        Some(&self.memory)
    }

    fn tensor_handle_factory(&self) -> Option<&dyn TensorHandleFactory> {
        Some(&self.memory)
    }
}

/// A subgraph on the device. Its kernels are queued in one go, and waited for once.
struct Subgraph {
    steps: Vec<Step>,
    constants: Vec<Arc<Buffer>>,
    /// In bytes: the inputs, then the outputs.
    edge_sizes: Vec<usize>,
    scratch_size: usize,
    device_size: u64,
    memory: Memory,
    tickets: Arc<Tickets>,
}

/// A kernel, with every argument set except its tensors.
struct Step {
    layer: Option<usize>,
    source: &'static Source,
    kernel: Kernel,
    tensors: Vec<Place>,
    items: usize,
    group: usize,
}

impl Subgraph {
    fn new(network: &Network, request: &Request<'_>, plan: Plan) -> Result<Self> {
        let Network { memory, weights, tickets, .. } = network;
        let (graph, queue) = (request.graph(), memory.queue());
        let edges = graph.inputs().iter().chain(graph.outputs());
        let edge_sizes = Vec::from_iter(edges.map(|&id| graph.info(id).byte_size()));
        let largest = edge_sizes.iter().copied().fold(plan.scratch_size, usize::max);
        queue.context.check_buffer_size(largest)?;

        let (mut constants, mut device_size) = (Vec::new(), plan.scratch_size as u64);
        for (constant, layout) in &plan.constants {
            request.check_cancelled()?;
            let (buffer, is_new) = weights.get(queue, constant, *layout)?;
            device_size += if is_new { buffer.size() as u64 } else { 0 };
            constants.push(buffer);
        }
        let steps = plan.steps.into_iter().map(|(layer, launch)| Step::new(network, layer, launch));
        Ok(Self {
            steps: steps.collect::<Result<_>>()?,
            constants,
            edge_sizes,
            scratch_size: plan.scratch_size,
            device_size,
            memory: memory.clone(),
            tickets: tickets.clone(),
        })
    }

    fn enqueue(&self, run: &Run<'_>, submission: &mut Submission) -> Result<()> {
        let (began, queue) = (Instant::now(), self.memory.queue());
        self.memory.with_scratch(self.scratch_size, |scratch| {
            for input in run.inputs {
                submission.events.extend(input.handle::<Tensor>()?.take_from_host()?);
            }
            let first = submission.events.len();
            (submission.steps, submission.delay) =
                (first..first + self.steps.len(), began.elapsed());
            for step in &self.steps {
                run.control.check_cancelled()?;
                for (index, &place) in step.tensors.iter().enumerate() {
                    let (buffer, offset) = self.locate(place, run, scratch)?;
                    let start = (offset / size_of::<f32>()) as u32;
                    // SAFETY: only the holder of the scratch uses the network's kernels.
                    unsafe {
                        step.kernel.set_buffer(&queue.context, 2 * index, buffer)?;
                        step.kernel.set_value(&queue.context, 2 * index + 1, &[start])?;
                    }
                }
                // SAFETY: as above, and each tensor has the size that its layer was lowered for.
                submission
                    .events
                    .push(unsafe { queue.launch(&step.kernel, step.items, step.group) }?);
            }
            for output in run.outputs.iter() {
                submission.events.extend(output.handle::<Tensor>()?.give_to_host()?);
            }
            queue.flush()
        })
    }

    /// A tensor's buffer, and its offset in bytes.
    fn locate<'a>(
        &'a self,
        place: Place,
        run: &'a Run<'_>,
        scratch: &'a Buffer,
    ) -> Result<(&'a Buffer, usize)> {
        let (tensor, edge): (&Tensor, _) = match place {
            Place::Scratch(offset) => return Ok((scratch, offset)),
            Place::Constant(index) => return Ok((&self.constants[index], 0)),
            Place::Input(index) => (run.inputs[index].handle()?, index),
            Place::Output(index) => (run.outputs[index].handle()?, run.inputs.len() + index),
        };
        if tensor.size != self.edge_sizes[edge] {
            return Err(Error::failed("a tensor is not of the size that the subgraph has"));
        }
        Ok((&tensor.buffer, tensor.offset))
    }

    /// The device's clock has its own origin, so times count from when the first step was queued.
    fn record(&self, submission: &Submission, control: Control<'_>) {
        let mut origin = None;
        for (step, event) in self.steps.iter().zip(&submission.events[submission.steps.clone()]) {
            let Some([queued, start, end]) = event.times() else { continue };
            let since = submission.delay + start.saturating_sub(*origin.get_or_insert(queued));
            let name = step.source.name.to_string_lossy();
            control.record(&name, step.layer, since, end.saturating_sub(start));
        }
    }
}

impl Step {
    fn new(network: &Network, layer: Option<usize>, launch: Launch<Place>) -> Result<Self> {
        let Launch { source, tensors, items, mut values } = launch;
        let (context, kernel) = (&network.memory.queue().context, network.programs.kernel(source)?);
        let limit = GROUP.min(context.device.largest_group).min(kernel.largest_group(context)?);
        let group = 1 << limit.ilog2();
        let items = match items {
            Items::Each(count) => count,
            Items::Lines { count, length, step } => {
                // Each member of a team has some 16 elements or more.
                let team = group.min(1 << (length / 16).max(1).ilog2());
                values.splice(..0, [length, step, team].map(|size| vec![size as u32]));
                count * team
            }
        };
        values.insert(0, vec![items as u32]);
        for (index, words) in values.iter().enumerate() {
            // SAFETY: the kernel is new, and its pointers come before these arguments.
            unsafe { kernel.set_value(context, 2 * tensors.len() + index, words) }?;
        }
        Ok(Self { layer, source, kernel, tensors, items, group })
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

    /// The network's one queue is in order, which honours the run's fences.
    fn submit(&self, run: Run<'_>) -> Result<u64> {
        let queue = self.memory.queue();
        queue.context.check_alive()?;
        let ticket = self.tickets.open();
        if let Err(error) = self.tickets.with(ticket, |submission| self.enqueue(&run, submission)) {
            let error = queue.abandon(error);
            self.tickets.close(ticket);
            return Err(error);
        }
        Ok(ticket)
    }

    fn wait(&self, ticket: u64, control: Control<'_>) -> Result<()> {
        let outcome = self.tickets.with(ticket, |submission| {
            self.memory.queue().wait(&submission.events)?;
            if control.is_profiling() {
                self.record(submission, control);
            }
            control.check_cancelled()
        });
        self.tickets.close(ticket);
        outcome
    }
}
