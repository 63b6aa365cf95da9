//! Joins the SDK's `Host` to the runtime's `Pool`, and watches what their loops do.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::ffi::c_char;
use std::sync::Arc;

use loom::cell::UnsafeCell;
use tenon_abi::{TenonServices, TenonTask, Void};

use crate::host::Host;
use crate::pool::Pool;

/// Whether some execution has run a task on another thread than its loop's. Loom does not see it.
static WAS_SHARED: AtomicBool = AtomicBool::new(false);

/// Tries the executions with at most so many `preemptions`, or `LOOM_MAX_PREEMPTIONS` if that is
/// set. Gives their number.
pub fn explore(preemptions: usize, model: fn()) -> usize {
    static EXECUTIONS: AtomicUsize = AtomicUsize::new(0);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(move || {
        EXECUTIONS.fetch_add(1, Ordering::Relaxed);
        model();
    });
    assert!(WAS_SHARED.swap(false, Ordering::Relaxed), "no worker has ever joined a loop");
    EXECUTIONS.swap(0, Ordering::Relaxed)
}

/// A pool, as a backend sees it.
pub struct Rig {
    pub host: Host,
    _owned: (Box<TenonServices>, Box<Pool>),
}

// SAFETY: the table never changes, and its one pointer is to the pool.
unsafe impl Send for Rig {}
// SAFETY: as above.
unsafe impl Sync for Rig {}

impl Rig {
    pub fn new(pool: Pool) -> Arc<Self> {
        unsafe extern "C" fn parallel_for(pool: *const Void, count: u64, task: *const TenonTask) {
            // SAFETY: the context is the pool, and the SDK's tasks are `Sync`.
            unsafe { (*pool.cast::<Pool>()).parallel_for(count, &*task) }
        }
        extern "C" fn log(_: *const Void, _: u32, _: *const c_char) {}
        extern "C" fn allocate(_: *const Void, _: u64, _: u64) -> *mut u8 {
            std::ptr::null_mut()
        }
        extern "C" fn free(_: *const Void, _: *mut u8, _: u64, _: u64) {}
        extern "C" fn keep(_: *const Void) {}

        let pool = Box::new(pool);
        let services = Box::new(TenonServices {
            size: size_of::<TenonServices>() as u32,
            thread_count: pool.thread_count() as u32,
            context: (&raw const *pool).cast(),
            parallel_for,
            log,
            allocate,
            free,
            retain: keep,
            release: keep,
        });
        // SAFETY: the rig drops the table after the host.
        Arc::new(Self { host: unsafe { Host::retain(&services) }, _owned: (services, pool) })
    }

    /// A loop whose tasks each do `task`. It checks that each index comes once, that no two threads
    /// have one worker's number, and that the caller and the tasks see each other's writes.
    pub fn check_loop(&self, count: usize, task: impl Fn(usize) + Sync) {
        let (results, scratch) = (Plain::many(count), Plain::many(self.host.thread_count()));
        let caller = loom::thread::current().id();
        self.host.parallel_for(count, |index, worker| {
            WAS_SHARED.fetch_or(loom::thread::current().id() != caller, Ordering::Relaxed);
            scratch[worker].add(1);
            results[index].add(1);
            task(index);
        });
        assert!(results.iter().all(|calls| calls.add(0) == 1));
        assert_eq!(scratch.iter().map(|calls| calls.add(0)).sum::<usize>(), count);
    }
}

/// A number in ordinary memory. Loom fails if two uses of it are not ordered.
#[derive(Default)]
pub struct Plain(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and panics before a use that would be a race.
unsafe impl Sync for Plain {}

impl Plain {
    fn many(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::default()).collect()
    }

    pub fn add(&self, more: usize) -> usize {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe {
            *value += more;
            *value
        })
    }
}
