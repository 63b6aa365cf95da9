//! Runs the backends' parallel loops on threads that the host owns.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::call::contain;

/// A host's own thread pool. Give it to a [runtime](crate::RuntimeBuilder::executor) or to
/// [one run](crate::RunOptions::executor). An isolated backend keeps the threads of its process.
///
/// ```
/// struct Scoped;
///
/// impl tenon::Executor for Scoped {
///     fn parallel_for(&self, count: usize, task: &(dyn Fn() + Sync)) {
///         std::thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(task))));
///     }
/// }
///
/// let runtime = tenon::Runtime::builder().executor(std::sync::Arc::new(Scoped)).threads(4).build()?;
/// # Ok::<(), tenon::Error>(())
/// ```
pub trait Executor: Send + Sync {
    /// Calls `task` up to `count` times, on as many threads at once as it can spare, and returns
    /// when those calls have returned. `count` is at most the runtime's thread count.
    ///
    /// The calls share the work among themselves, and the calling thread does what they leave. So a
    /// busy pool may make fewer calls, or none.
    fn parallel_for(&self, count: usize, task: &(dyn Fn() + Sync));
}

impl fmt::Debug for dyn Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Executor")
    }
}

/// Where the loops that this thread opens run.
#[derive(Clone)]
pub(super) enum Route {
    /// Wherever the runtime has them run.
    Usual,
    Host(Arc<dyn Executor>),
    /// On this thread. It is inside a host's loop, and a host's pool need not be re-entrant.
    Serial,
}

thread_local! {
    // The ABI's `parallel_for` does not say which run it serves, but a run stays on its thread.
    static ROUTE: RefCell<Route> = const { RefCell::new(Route::Usual) };
}

impl Route {
    pub fn current() -> Self {
        ROUTE.try_with(|route| route.borrow().clone()).unwrap_or(Self::Usual)
    }

    fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Route);
        impl Drop for Restore {
            fn drop(&mut self) {
                ROUTE.set(self.0.clone());
            }
        }
        let _restore = Restore(ROUTE.replace(self));
        work()
    }
}

/// Does `work`, with its parallel loops on `executor` if there is one.
pub(crate) fn with_executor<T>(
    executor: Option<&Arc<dyn Executor>>,
    work: impl FnOnce() -> T,
) -> T {
    match executor {
        Some(executor) => Route::Host(executor.clone()).during(work),
        None => work(),
    }
}

/// Calls `task` with each index below `count` and a worker's number below `workers`.
///
/// Backends index scratch memory by the worker's number, so the numbers are given out here. An
/// executor that calls too often, too seldom or panics then cannot break a backend.
pub(super) fn run_on(
    executor: &dyn Executor,
    count: u64,
    workers: usize,
    task: impl Fn(u64, usize) + Sync,
) {
    let (next_index, next_worker) = (AtomicU64::new(0), AtomicUsize::new(0));
    let work = |worker| {
        let draw =
            || Some(next_index.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < count);
        Route::Serial.during(|| std::iter::from_fn(draw).for_each(|index| task(index, worker)));
    };
    let join = || match next_worker.fetch_add(1, Ordering::Relaxed) {
        worker if worker < workers => work(worker),
        _ => {}
    };
    contain(|| executor.parallel_for(count.min(workers as u64) as usize, &join));
    work(0);
}
