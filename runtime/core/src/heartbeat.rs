//! Signs that a backend is at work, for the host of an isolated one.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

#[derive(Debug, Default)]
pub(crate) struct Heartbeat {
    has_beaten: AtomicBool,
    count: AtomicU64,
}

impl Heartbeat {
    /// It writes only once between two counts, so threads do not fight over the cache line.
    pub fn beat(&self) {
        if !self.has_beaten.load(Ordering::Relaxed) {
            self.has_beaten.store(true, Ordering::Relaxed);
        }
    }

    /// A number that differs from an earlier one if there has been a beat since.
    pub fn count(&self) -> u64 {
        let more = u64::from(self.has_beaten.swap(false, Ordering::Relaxed));
        self.count.fetch_add(more, Ordering::Relaxed) + more
    }
}
