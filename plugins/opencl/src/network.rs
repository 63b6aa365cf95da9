//! What GpuCl keeps for one network.

use std::sync::Arc;

use tenon_plugin::{MemoryManager, Request, Result, TensorHandleFactory};
use tenon_plugin::{Workload, WorkloadFactory};

use crate::memory::Memory;
use crate::plan::Plan;
use crate::programs::Programs;
use crate::subgraph::Subgraph;
use crate::tickets::Tickets;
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
