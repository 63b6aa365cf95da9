//! The limits that a backend declares, shared by all networks of a runtime.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use tenon_plugin::{Error, ErrorKind};

use super::Outcome;
use crate::interrupt;
use crate::sync::lock;

/// Counts the workloads that are in progress.
pub(crate) struct RunPermits {
    free: Option<Mutex<u32>>,
    freed: Condvar,
}

impl RunPermits {
    pub fn new(limit: Option<u32>) -> Self {
        Self { free: limit.map(Mutex::new), freed: Condvar::new() }
    }

    pub fn try_take(&self) -> bool {
        self.free.as_ref().is_none_or(|free| {
            let mut free = lock(free);
            free.checked_sub(1).map(|left| *free = left).is_some()
        })
    }

    pub fn take(&self) -> crate::Result<()> {
        if let Some(free) = &self.free {
            *interrupt::wait_while(free, &self.freed, |free| *free == 0)? -= 1;
        }
        Ok(())
    }

    pub fn give_back(&self) {
        if let Some(free) = &self.free {
            *lock(free) += 1;
            self.freed.notify_one();
        }
    }
}

/// Counts the bytes that are held on a device.
pub(crate) struct Budget {
    left: Arc<AtomicU64>,
}

/// Bytes of a [`Budget`], until it is dropped.
pub(crate) struct Reservation {
    left: Arc<AtomicU64>,
    size: u64,
}

impl Budget {
    pub fn new(limit: Option<u64>) -> Self {
        Self { left: Arc::new(limit.unwrap_or(u64::MAX).into()) }
    }

    pub fn reserve(&self, size: u64) -> Outcome<Reservation> {
        let taken = self
            .left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(size));
        taken.map(|_| Reservation { left: self.left.clone(), size }).map_err(|left| {
            let message =
                format!("{size} more bytes are needed, and {left} are left of its memory budget");
            Error::new(ErrorKind::OutOfMemory, message)
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.left.fetch_add(self.size, Ordering::Relaxed);
    }
}
