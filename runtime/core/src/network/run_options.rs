//! How one run is to go.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cancel::Stop;
use crate::execute::RunContext;
use crate::{Cancellation, Executor, Priority, Profiler};

/// How one run is to go.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct RunOptions {
    pub(super) priority: Priority,
    stop: Stop,
    executor: Option<Arc<dyn Executor>>,
    profiler: Option<Profiler>,
}

// The options never change, and a panic in the executor does not leave the loop that it serves.
impl UnwindSafe for RunOptions {}
impl RefUnwindSafe for RunOptions {}

impl RunOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How urgent the run is.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Lets the run be cancelled.
    pub fn cancellation(mut self, cancellation: &Cancellation) -> Self {
        self.stop.cancellation = Some(cancellation.clone());
        self
    }

    /// Cancels the run at this time.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.stop.deadline = Some(deadline);
        self
    }

    /// Cancels the run if one of the model's loops takes longer than this. The time is looked at
    /// between turns.
    pub fn loop_timeout(mut self, timeout: Duration) -> Self {
        self.stop.loop_timeout = Some(timeout);
        self
    }

    /// Runs the backends' parallel loops on these threads of the host's, for this run alone.
    pub fn executor(self, executor: Arc<dyn Executor>) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// Records where the run's time goes.
    pub fn profiler(self, profiler: &Profiler) -> Self {
        Self { profiler: Some(profiler.clone()), ..self }
    }

    pub(super) fn context(&self) -> RunContext<'_> {
        RunContext {
            stop: &self.stop,
            priority: self.priority as i32,
            recorder: self.profiler.as_ref().map(|profiler| &*profiler.0),
            executor: self.executor.as_ref(),
        }
    }
}
