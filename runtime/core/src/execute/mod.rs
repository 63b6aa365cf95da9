//! Runs a plan.
//!
//! Each concurrent run borrows its own working memory from a pool. Once the pool is large enough, a
//! run allocates nothing. `schedule` defines the terms part, region and slot.

mod binding;
mod shared_buffer;
mod steps;
mod working_memory;

use std::sync::{Arc, Condvar, Mutex};

pub(crate) use binding::{Binding, Bindings};
pub use shared_buffer::{BufferLayout, SharedBuffer, SharedMemory};
use tenon_graph::{Graph, TensorId};
use tenon_plugin::ErrorKind;
use working_memory::WorkingMemory;

use crate::backend::{Executor, Workload};
use crate::cancel::Stop;
use crate::load_options::TensorCallback;
use crate::place::{Part, Placement};
use crate::plan::Decisions;
use crate::profile::Recorder;
use crate::schedule::Schedule;
use crate::sync::{lock, wait_while};
use crate::{Error, LayerPlacement, LoadOptions, Plan, Result, Subgraph, interrupt};

/// The settings of one run.
#[derive(Clone, Copy)]
pub(crate) struct RunContext<'a> {
    pub stop: &'a Stop,
    pub priority: i32,
    pub recorder: Option<&'a Recorder>,
    /// The host's threads, if they stand in for the runtime's.
    pub executor: Option<&'a Arc<dyn Executor>>,
}

/// A plan with its workloads. It never changes, so any number of runs can share it.
pub(crate) struct Executable {
    pub plan: Plan,
    /// Declared before the workloads, because working memory must be dropped first.
    memories: Mutex<Memories>,
    returned: Condvar,
    schedule: Schedule,
    parts: Vec<Part>,
    workloads: Vec<Arc<Workload>>,
    on_tensor: Option<Arc<TensorCallback>>,
    /// The names of the model's inputs, for error messages. `None` in a helper process, which
    /// leaves it to the host to explain errors.
    model_inputs: Option<Arc<[String]>>,
}

#[derive(Default)]
struct Memories {
    idle: Vec<WorkingMemory>,
    in_use: usize,
    waiting: usize,
}

/// Working memory that goes back to its executable, even if a callback panics.
struct Loan<'a> {
    lender: &'a Executable,
    memory: WorkingMemory,
}

impl Executable {
    /// `workloads` has one workload for each part.
    pub fn new(
        placement: Placement,
        workloads: Vec<Arc<Workload>>,
        options: &LoadOptions,
    ) -> Result<Self> {
        let mut schedule = Schedule::new(&placement, &workloads, options)?;
        let Placement { graph, refusals, parts } = placement;
        let unplaced = |refusals| LayerPlacement { backend: String::new(), subgraph: 0, refusals };
        let mut layers: Vec<_> = refusals.into_iter().map(unplaced).collect();
        let mut subgraphs = Vec::new();
        for (index, (part, workload)) in parts.iter().zip(&workloads).enumerate() {
            let backend = workload.backend().id.to_string();
            for &layer in &part.layers {
                (layers[layer].backend, layers[layer].subgraph) = (backend.clone(), index);
            }
            subgraphs.push(Subgraph {
                backend,
                layers: part.layers.clone(),
                is_view: schedule.tasks[index].is_none(),
            });
        }
        let (edges, memory) = (std::mem::take(&mut schedule.edges), schedule.memory);
        Ok(Self {
            plan: Plan(Arc::new(Decisions { graph, layers, subgraphs, edges, memory })),
            memories: Mutex::default(),
            returned: Condvar::new(),
            schedule,
            parts,
            workloads,
            on_tensor: options.on_tensor.clone(),
            model_inputs: None,
        })
    }

    /// Makes a run's error name the failing layer, and the model inputs that feed that layer.
    pub fn explaining_errors(self, model_inputs: Arc<[String]>) -> Self {
        Self { model_inputs: Some(model_inputs), ..self }
    }

    pub fn graph(&self) -> &Graph {
        self.plan.graph()
    }

    /// `ports` are the graph's inputs and then its outputs.
    pub fn run(&self, ports: &[Binding<'_>], context: RunContext<'_>) -> Result<()> {
        let (inputs, outputs) = (self.graph().inputs(), self.graph().outputs());
        let fits = |(index, (port, &id)): (usize, (&Binding<'_>, &TensorId))| {
            port.matches(self.graph().info(id)) && (index < inputs.len() || port.is_writable())
        };
        // The network has checked this, with better messages. Repeated, as memory safety needs it.
        if ports.len() != inputs.len() + outputs.len()
            || !ports.iter().zip(inputs.iter().chain(outputs)).enumerate().all(fits)
        {
            return Err(Error::Binding(
                "the tensors are not those that the plan was made for".into(),
            ));
        }
        let mut loan = self.borrow_memory()?;
        interrupt::Flag::with(|flag| steps::run(self, &mut loan.memory, ports, context, flag))
    }

    /// Frees the working memory that no run is using.
    pub fn release_memory(&self) {
        let idle = std::mem::take(&mut lock(&self.memories).idle);
        drop(idle);
    }

    fn borrow_memory(&self) -> Result<Loan<'_>> {
        let mut memories = lock(&self.memories);
        let memory = loop {
            if let Some(memory) = memories.idle.pop() {
                break memory;
            }
            // Allocate under the lock, or two runs could each get half of a backend's budget.
            match WorkingMemory::new(self) {
                Err(Error::Backend { cause, .. })
                    if cause.kind() == ErrorKind::OutOfMemory && memories.in_use > 0 =>
                {
                    memories.waiting += 1;
                    memories =
                        wait_while(&self.returned, memories, |m| m.idle.is_empty() && m.in_use > 0);
                    memories.waiting -= 1;
                }
                made => break made?,
            }
        };
        memories.in_use += 1;
        Ok(Loan { lender: self, memory })
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut memories = lock(&self.lender.memories);
        memories.idle.push(std::mem::take(&mut self.memory));
        memories.in_use -= 1;
        if memories.waiting > 0 {
            self.lender.returned.notify_all();
        }
    }
}
