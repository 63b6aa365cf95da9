//! One life of a backend.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tenon_plugin::{Error, ErrorKind};

use crate::BackendDescription;
use crate::backend::Backend;
use crate::isolation::Process;

pub(crate) struct Instance {
    /// The proxy, if it is isolated.
    pub backend: Arc<Backend>,
    /// What the plugin says of itself, which is not what a proxy says.
    pub(super) description: BackendDescription,
    process: Option<Arc<Process>>,
    reported_loss: OnceLock<Error>,
    is_last: AtomicBool,
}

impl Instance {
    pub(super) fn in_host(backend: Backend) -> Self {
        let (description, backend) = (backend.description.clone(), Arc::new(backend));
        Self {
            backend,
            description,
            process: None,
            reported_loss: OnceLock::new(),
            is_last: false.into(),
        }
    }

    pub fn isolated(
        proxy: Backend,
        description: BackendDescription,
        process: Arc<Process>,
    ) -> Self {
        Self { description, process: Some(process), ..Self::in_host(proxy) }
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref()?.pid()
    }

    /// Why it can no longer be used.
    pub fn loss(&self) -> Option<Error> {
        let death = || Some(Error::new(ErrorKind::DeviceLost, self.process.as_ref()?.death()?));
        let fork = || self.is_parents().then(Process::left_behind);
        self.reported_loss.get().cloned().or_else(death).or_else(fork)
    }

    /// Whether it is lost, and no other will take its place.
    pub fn is_given_up(&self) -> bool {
        self.is_last.load(Ordering::Acquire)
    }

    pub(super) fn give_up(&self) {
        self.is_last.store(true, Ordering::Release);
    }

    /// Whether its helper serves the process that this one was forked from.
    fn is_parents(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.is_parents())
    }

    /// Whether it was lost to a fork or to an interruption, which are no fault of the plugin's.
    pub(super) fn is_blameless(&self) -> bool {
        self.is_parents() || self.process.as_ref().is_some_and(|it| it.was_interrupted())
    }

    /// It has said that its device is gone.
    pub fn report_loss(&self, cause: &Error) {
        if self.loss().is_none() && self.reported_loss.set(cause.clone()).is_ok() {
            let origin = &self.description.origin;
            tracing::warn!(backend = &*self.backend.id, "the device is lost ({origin}): {cause}");
        }
    }
}
