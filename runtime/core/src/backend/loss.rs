//! Whether a backend has been lost, with its device or with its helper process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tenon_plugin::Error;

use super::{Backend, Outcome};

/// The process that an isolated backend lives in.
pub(crate) trait HelperProcess: Send + Sync {
    /// Its id, while it serves this process.
    fn pid(&self) -> Option<u32>;

    /// Why it can no longer be called.
    fn loss(&self) -> Option<Error>;

    /// Whether it was lost to a fork or to an interruption, which are no fault of the plugin's.
    fn is_blameless(&self) -> bool;

    /// Zeroed memory that it maps too. A workload's buffer that begins there is not copied.
    fn share_memory(self: Arc<Self>, size: usize) -> Outcome<Box<dyn HelperMemory>>;
}

/// Whole pages that a helper process has mapped, until this is dropped.
pub(crate) trait HelperMemory: Send {
    fn start(&self) -> *mut u8;
}

#[derive(Default)]
pub(super) struct Health {
    pub process: Option<Arc<dyn HelperProcess>>,
    reported_loss: OnceLock<Error>,
    is_given_up: AtomicBool,
}

impl Backend {
    pub fn process(&self) -> Option<&dyn HelperProcess> {
        self.health.process.as_deref()
    }

    /// Memory that its helper process maps too. Fails unless it is isolated.
    pub fn share_memory(&self, size: usize) -> crate::Result<Box<dyn HelperMemory>> {
        let process =
            self.health.process.clone().ok_or_else(|| Error::failed("it is not isolated"));
        process.and_then(|process| process.share_memory(size)).map_err(|cause| self.error(cause))
    }

    /// Why it can no longer be used.
    pub fn loss(&self) -> Option<Error> {
        self.health.reported_loss.get().cloned().or_else(|| self.process()?.loss())
    }

    pub fn check_not_lost(&self) -> crate::Result<()> {
        self.loss().map_or(Ok(()), |loss| Err(self.error(loss)))
    }

    /// Notes that the backend has said that its device is gone.
    pub fn report_loss(&self, cause: &Error) {
        if self.loss().is_none() && self.health.reported_loss.set(cause.clone()).is_ok() {
            let origin = &self.description.origin;
            tracing::warn!(backend = &*self.id, "the device is lost ({origin}): {cause}");
        }
    }

    /// Notes that no new instance will replace this lost one.
    pub fn give_up(&self) {
        self.health.is_given_up.store(true, Ordering::Release);
    }

    pub fn is_given_up(&self) -> bool {
        self.health.is_given_up.load(Ordering::Acquire)
    }
}
