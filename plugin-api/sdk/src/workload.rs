//! Subgraphs made executable.

use crate::{Control, Error, Request, Result, Run, TensorHandleFactory};

/// Makes the workloads of one network, at every input shape. It lives as long as the network, so
/// it is the place for packed weights, keyed by [`Constant::id`](crate::graph::Constant::id).
pub trait WorkloadFactory: Send + Sync {
    /// Makes a subgraph executable. After an error its layers go to the next backend.
    fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>>;

    /// For a backend that [`compiles`](crate::Capabilities::compiles): does the slow part of making
    /// a workload. The bytes come back in [`Request::compiled`], perhaps on another machine.
    fn compile(&self, _request: &Request<'_>) -> Result<Vec<u8>> {
        Err(Error::unsupported("it has no compiler"))
    }

    /// What holds this network's working memory.
    fn memory_manager(&self) -> Option<&dyn MemoryManager> {
        None
    }

    /// For a backend with [`tensor_handles`](crate::Capabilities::tensor_handles): their maker.
    fn tensor_handle_factory(&self) -> Option<&dyn TensorHandleFactory> {
        None
    }
}

/// Holds working memory that a network can do without while it is idle.
pub trait MemoryManager {
    /// Called before the first working memory is set up for a run, and again after a release.
    fn acquire(&self) -> Result<()>;

    /// Follows each acquisition, when no run is in progress and the only handles left are those
    /// over callers' memory.
    fn release(&self);
}

/// An executable subgraph. Runs share it, so it keeps nothing from one to the next.
pub trait Workload: Send + Sync {
    /// Computes the outputs.
    fn run(&self, run: Run<'_>) -> Result<()>;

    /// The bytes of [`Run::scratch`] that each run needs.
    fn scratch_size(&self) -> usize {
        0
    }

    /// The bytes of device memory that this workload has newly allocated, which count against the
    /// memory budget. Leave out memory that an earlier workload has reported, such as shared
    /// weights.
    fn device_size(&self) -> u64 {
        0
    }

    /// For a backend that [`queues`](crate::Capabilities::queues): starts a run and names it by a
    /// ticket. Its memory and handles stay valid until [`wait`](Self::wait) returns. An error gives
    /// no ticket, so the device must by then have finished with whatever was queued.
    fn submit(&self, run: Run<'_>) -> Result<u64> {
        self.run(run).map(|()| 0)
    }

    /// Called once for each ticket. Whatever it returns, the device has finished with the run.
    fn wait(&self, _ticket: u64, _control: Control<'_>) -> Result<()> {
        Ok(())
    }
}
