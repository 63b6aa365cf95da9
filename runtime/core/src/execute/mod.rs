//! Runs a plan.
//!
//! Each concurrent run borrows a working memory from its network's pool. Once the pool is large
//! enough, a run allocates nothing. `schedule` defines the terms part, region and slot.

mod binding;
mod bindings;
mod plan_memory;
mod pool;
mod ports;
mod shared_buffer;
mod state;
mod steps;
mod working_memory;

use std::sync::{Arc, OnceLock};

pub(crate) use binding::Binding;
pub(crate) use bindings::Bindings;
use plan_memory::PlanMemory;
pub(crate) use pool::MemoryPool;
pub use shared_buffer::{BufferLayout, SharedBuffer, SharedMemory};
pub(crate) use state::StateTensor;
use tenon_graph::{Graph, TensorId};

use crate::backend::{BackendNetwork, Executor, Workload};
use crate::cancel::Stop;
use crate::load_options::TensorCallback;
use crate::place::{Part, Placement};
use crate::plan::Decisions;
use crate::profile::Recorder;
use crate::schedule::Schedule;
use crate::{Error, LoadOptions, Plan, Result, Subgraph, interrupt};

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
    memory: Arc<MemoryPool>,
    /// Its number in that pool.
    id: u64,
    schedule: Schedule,
    parts: Vec<Part>,
    workloads: Vec<Arc<Workload>>,
    on_tensor: Option<Arc<TensorCallback>>,
    /// The names of the model's inputs, for error messages. `None` in a helper process, which
    /// leaves it to the host to explain errors.
    model_inputs: Option<Arc<[String]>>,
}

impl Executable {
    /// `workloads` has one workload for each part.
    pub fn new(
        placement: Placement,
        workloads: Vec<Arc<Workload>>,
        memory: Arc<MemoryPool>,
        options: &LoadOptions,
    ) -> Result<Self> {
        let mut schedule = Schedule::new(&placement, &workloads, options)?;
        let Placement { graph, refusals, parts } = placement;
        let subgraph = |(index, (part, workload)): (usize, (&Part, &Arc<Workload>))| Subgraph {
            backend: workload.backend().id.to_string(),
            layers: part.layers.clone(),
            is_view: schedule.tasks[index].is_none(),
        };
        let decisions = Decisions {
            graph,
            refusals,
            layers: OnceLock::new(),
            subgraphs: parts.iter().zip(&workloads).enumerate().map(subgraph).collect(),
            edges: std::mem::take(&mut schedule.edges),
            memory: schedule.memory,
        };
        Ok(Self {
            plan: Plan(Arc::new(decisions)),
            id: memory.new_id(),
            memory,
            schedule,
            parts,
            workloads,
            on_tensor: options.on_tensor.clone(),
            model_inputs: None,
        })
    }

    /// Makes a run's error name the failing layer, and the model inputs that feed that layer.
    pub fn explaining_errors(mut self, model_inputs: Arc<[String]>) -> Self {
        self.model_inputs = Some(model_inputs);
        self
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
        match self.settle_states(ports) {
            // Other plans may be holding the device's memory.
            Err(error) if error.is_out_of_memory() => {
                self.memory.release();
                self.settle_states(ports)
            }
            settled => settled,
        }?;
        let mut loan = self.memory.lend(self, ports)?;
        interrupt::Flag::with(|flag| steps::run(self, loan.memory(), ports, context, flag))
    }

    fn network_of(&self, slot: usize) -> &Arc<BackendNetwork> {
        &self.workloads[self.schedule.slots[slot].part].network
    }

    /// Whether all its workloads are [light](tenon_plugin::Capabilities::light_workloads).
    pub fn is_light(&self) -> bool {
        self.workloads.iter().all(|workload| workload.backend().capabilities().light_workloads)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        if !self.schedule.slots.is_empty() {
            self.memory.forget(self.id);
        }
    }
}
