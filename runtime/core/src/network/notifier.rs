//! Tells backends of a network's life, always in pairs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tenon_abi as abi;

use crate::backend::{Backend, Outcome};

pub(super) struct Notifier {
    pub network: u64,
    /// Those that have been told that the load begins, and whether they agreed to it.
    told: Vec<(Arc<Backend>, bool)>,
    loaded: AtomicBool,
}

impl Notifier {
    pub fn new(network: u64) -> Self {
        Self { network, told: Vec::new(), loaded: AtomicBool::new(false) }
    }

    pub fn before_load(&mut self, backend: &Arc<Backend>) -> Outcome {
        let outcome = backend.notify(abi::TENON_EVENT_BEFORE_LOAD, self.network, true);
        self.told.push((backend.clone(), outcome.is_ok()));
        outcome
    }

    pub fn after_load(&self) {
        self.loaded.store(true, Ordering::Relaxed);
        for (backend, agreed) in &self.told {
            self.tell(backend, abi::TENON_EVENT_AFTER_LOAD, *agreed);
        }
    }

    pub fn after_run(&self, succeeded: bool) {
        self.tell_members(abi::TENON_EVENT_AFTER_RUN, succeeded);
    }

    pub fn before_unload(&self) {
        self.tell_members(abi::TENON_EVENT_BEFORE_UNLOAD, true);
    }

    fn tell_members(&self, event: u32, succeeded: bool) {
        if self.loaded.load(Ordering::Relaxed) {
            let members = self.told.iter().filter(|(_, agreed)| *agreed);
            members.for_each(|(backend, _)| self.tell(backend, event, succeeded));
        }
    }

    fn tell(&self, backend: &Backend, event: u32, succeeded: bool) {
        if let Err(error) = backend.notify(event, self.network, succeeded) {
            tracing::warn!(backend = &*backend.id, "its context failed: {error}");
        }
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        if self.loaded.load(Ordering::Relaxed) {
            return self.tell_members(abi::TENON_EVENT_AFTER_UNLOAD, true);
        }
        self.told
            .iter()
            .for_each(|(backend, _)| self.tell(backend, abi::TENON_EVENT_AFTER_LOAD, false));
    }
}
