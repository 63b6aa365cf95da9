//! Stopping a load or a run early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::heartbeat::Heartbeat;
use crate::{Error, Result, interrupt};

/// Cancels the loads and runs that were given a clone of it. They stop between workloads, or
/// sooner if the backend looks.
#[derive(Debug, Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// One that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels, for good.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// When a piece of work is to stop.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stop {
    pub cancellation: Option<Cancellation>,
    pub deadline: Option<Instant>,
    pub loop_timeout: Option<Duration>,
    /// In a helper, it beats at each poll.
    pub heartbeat: Option<Arc<Heartbeat>>,
}

impl Stop {
    pub fn is_due(&self) -> bool {
        self.is_cancelled_or_late() || interrupt::is_interrupted()
    }

    /// Like [`is_due`](Self::is_due), without looking for an interrupt of this thread.
    pub fn is_cancelled_or_late(&self) -> bool {
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.beat());
        self.cancellation.as_ref().is_some_and(Cancellation::is_cancelled)
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_due() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Fails if a loop that began at `start` has had its time.
    pub fn check_loop(&self, start: Instant) -> Result<()> {
        let is_late = self.loop_timeout.is_some_and(|timeout| start.elapsed() > timeout);
        if is_late { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// The time left, as the ABI gives it.
    pub fn timeout_ns(&self) -> u64 {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        left.and_then(|left| left.as_nanos().try_into().ok()).unwrap_or(u64::MAX)
    }
}
