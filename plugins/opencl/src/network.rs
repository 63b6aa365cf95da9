//! What GpuCl keeps for one network.

use std::sync::Arc;

use tenon_plugin::{
    MemoryManager, Request, Result, TensorHandleFactory, Workload, WorkloadFactory,
};

use crate::memory::Memory;
use crate::plan::Plan;
use crate::precision::Precision;
use crate::programs::Programs;
use crate::subgraph::Subgraph;
use crate::tickets::Tickets;
use crate::weights::Weights;

pub struct Network {
    pub precision: Precision,
    pub programs: Arc<Programs>,
    pub memory: Memory,
    pub weights: Weights,
    pub tickets: Arc<Tickets>,
}

impl WorkloadFactory for Network {
    fn compile(&self, request: &Request<'_>) -> Result<Vec<u8>> {
        let variants = Plan::new(request, self.precision)?.variants();
        for (done, &variant) in variants.iter().enumerate() {
            request.check_cancelled()?;
            self.programs.build(variant)?;
            request.report_progress((done + 1) as f32 / variants.len() as f32);
        }
        if request.is_transient() { Ok(Vec::new()) } else { self.programs.store(&variants) }
    }

    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
        let plan = Plan::new(request, self.precision)?;
        if let Some(stored) = request.compiled().filter(|bytes| !bytes.is_empty()) {
            self.programs.restore(&plan.variants(), stored)?;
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
