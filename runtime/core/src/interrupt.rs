//! Interrupts a thread's work in the runtime by polling a callback of the host's.
//!
//! A [`Cancellation`](crate::Cancellation) is set by another thread, and belongs to one load or
//! run. An interpreter such as Python learns of Ctrl-C only when its own thread polls, and needs
//! every wait to end, even in a destructor. So an interrupt belongs to the thread.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::sync::lock;
use crate::{Error, Result};

/// The time between calls of the callback, which can be slow: Python may wait 5 ms for the GIL.
const INTERVAL: Duration = Duration::from_millis(200);
/// The shorter interval for `check_before_commit`. A run briefer than this never calls the host.
const MOMENT: Duration = Duration::from_millis(1);
/// Polls that come this close together are a *burst*, as between the steps of a small model.
const BURST: Duration = Duration::from_micros(50);
/// How many polls of a burst are answered without reading the clock, which costs as much as a step.
const SKIPPED: u8 = 7;
/// How often a sleeping thread looks at the clock.
const TICK: Duration = Duration::from_millis(50);

struct Scope<'a> {
    ask: &'a dyn Fn() -> bool,
    /// Empty until the first poll, so that a call which never polls reads no clock.
    last_asked: Cell<Option<Instant>>,
    is_interrupted: AtomicBool,
    /// When a backend's poll last read the clock, and how many more need not.
    burst: Cell<(Option<Instant>, u8)>,
}

thread_local! {
    static SCOPE: Cell<*const Scope<'static>> = const { Cell::new(std::ptr::null()) };
}

/// Does `work`, and stops what it does in the runtime once `is_interrupted` returns `true`.
///
/// This is for Ctrl-C. `is_interrupted` is called on this thread only, about five times a second,
/// and may not use a network that `work` is using. After it has returned `true`, or panicked, loads
/// and runs end with [`Error::Cancelled`], and leave a [`Session`](crate::Session)'s state as it
/// was. A helper that does not stop in time is killed, and a new one starts at the next use.
///
/// ```
/// # std::env::set_current_dir("../../tests/examples").unwrap();
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// static SIGNALLED: AtomicBool = AtomicBool::new(false);
/// let network = tenon::interruptible(&|| SIGNALLED.load(Ordering::Relaxed), || {
///     tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)
/// })?;
/// # Ok::<(), tenon::Error>(())
/// ```
pub fn interruptible<T>(is_interrupted: &dyn Fn() -> bool, work: impl FnOnce() -> T) -> T {
    struct Restore(*const Scope<'static>);

    impl Drop for Restore {
        fn drop(&mut self) {
            SCOPE.set(self.0);
        }
    }

    let (last_asked, burst) = Default::default();
    let scope = Scope { ask: is_interrupted, last_asked, is_interrupted: false.into(), burst };
    let _outer = Restore(SCOPE.replace(std::ptr::from_ref(&scope).cast()));
    work()
}

fn with_scope<T>(visit: impl FnOnce(Option<&Scope<'_>>) -> T) -> T {
    // SAFETY: the pointer is set only during `interruptible`, which is further up this stack.
    visit(unsafe { SCOPE.get().as_ref() })
}

impl Scope<'_> {
    fn poll(&self, now: Instant, interval: Duration) -> bool {
        if self.is_interrupted.load(Ordering::Relaxed) {
            return true;
        }
        match self.last_asked.get() {
            None => self.last_asked.set(Some(now)),
            Some(last) if now - last < interval => {}
            Some(_) => {
                // A run that the callback makes is outside the scope, or it would call back again.
                let scope = SCOPE.replace(std::ptr::null());
                // The caller may be a backend, and a panic must not unwind through the ABI.
                let answer = catch_unwind(AssertUnwindSafe(self.ask)).unwrap_or(true);
                SCOPE.set(scope);
                self.is_interrupted.store(answer, Ordering::Relaxed);
                self.last_asked.set(Some(Instant::now()));
            }
        }
        self.is_interrupted.load(Ordering::Relaxed)
    }
}

/// Whether this thread has been interrupted. Calls the host's callback at most once per `INTERVAL`.
pub(crate) fn is_interrupted() -> bool {
    with_scope(|scope| scope.is_some_and(|scope| scope.poll(Instant::now(), INTERVAL)))
}

/// Like [`is_interrupted`], for a running backend. Within a burst the answer may be a few polls late.
pub(crate) fn is_interrupted_in_run() -> bool {
    let poll = |scope: &Scope<'_>| match scope.burst.get() {
        (read, left @ 1..) => {
            scope.burst.set((read, left - 1));
            scope.is_interrupted.load(Ordering::Relaxed)
        }
        (read, 0) => {
            let now = Instant::now();
            let is_burst = read.is_some_and(|read| now - read < BURST);
            scope.burst.set((Some(now), if is_burst { SKIPPED } else { 0 }));
            scope.poll(now, INTERVAL)
        }
    };
    with_scope(|scope| scope.is_some_and(poll))
}

/// Fails with [`Error::Cancelled`] if this thread is in [`interruptible`] work that has been
/// interrupted. It is for a host's own waits within that work.
#[doc(hidden)]
pub fn check() -> Result<()> {
    if is_interrupted() { Err(Error::Cancelled) } else { Ok(()) }
}

/// Like [`check`], but with a fresher answer, for use just before a step that cannot be undone.
pub(crate) fn check_before_commit() -> Result<()> {
    let is_interrupted =
        with_scope(|scope| scope.is_some_and(|scope| scope.poll(Instant::now(), MOMENT)));
    if is_interrupted { Err(Error::Cancelled) } else { Ok(()) }
}

/// Lets worker threads see whether the thread that they work for has been interrupted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flag<'a>(Option<&'a AtomicBool>);

impl Flag<'_> {
    /// Gives `work` this thread's flag.
    pub fn with<T>(work: impl FnOnce(Flag<'_>) -> T) -> T {
        with_scope(|scope| work(Flag(scope.map(|scope| &scope.is_interrupted))))
    }

    pub fn is_set(self) -> bool {
        self.0.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

/// Waits as `Condvar::wait_while` does, but fails if this thread is interrupted first.
pub(crate) fn wait_while<'a, T>(
    mutex: &'a Mutex<T>,
    changed: &Condvar,
    mut condition: impl FnMut(&mut T) -> bool,
) -> Result<MutexGuard<'a, T>> {
    loop {
        let waited = changed.wait_timeout_while(lock(mutex), TICK, &mut condition);
        let (guard, waited) = waited.unwrap_or_else(PoisonError::into_inner);
        if !waited.timed_out() {
            return Ok(guard);
        }
        drop(guard);
        check()?;
    }
}
