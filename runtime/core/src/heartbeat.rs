//! Signs that an isolated backend is still working, which the host's watchdog asks for.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

#[derive(Debug, Default)]
pub(crate) struct Heartbeat {
    has_beaten: AtomicBool,
    count: AtomicU64,
}

impl Heartbeat {
    /// Writes only if the flag is clear, so that threads do not contend for the cache line.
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
