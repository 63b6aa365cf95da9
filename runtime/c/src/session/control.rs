//! Hands a session to one run at a time, on the caller's thread or on one of the runtime's.

use std::ffi::c_void;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tenon::Cancellation;

use super::runner::{Runner, Stop};
use crate::status::{Failure, Result, Status, TENON_ERROR_CANCELLED, TENON_ERROR_IN_USE, report};

/// A sequence of runs of a network, one at a time. It holds their options, their bound buffers,
/// the latest outputs, and any recurrent state or key-value cache.
pub struct Session {
    control: Mutex<Control>,
    ended: Condvar,
}

/// Is told that a started run has ended, with `tenon_last_error` set if it has failed. It may use
/// the session, start its next run or destroy it. It must return, without throwing and without
/// waiting for another run.
pub type RunCallback = Option<unsafe extern "C" fn(context: *mut c_void, status: Status)>;

#[derive(Default)]
struct Control {
    /// Empty while a run has it.
    runner: Option<Box<Runner>>,
    /// A started run that no thread has taken yet.
    queued: Option<Started>,
    /// Of the latest run. It serves the next too, unless it has been used.
    cancellation: Cancellation,
    latest: Progress,
    /// The threads that are inside a callback. A callback that starts a run may outlast that run.
    notifying: Vec<usize>,
    is_closing: bool,
}

/// How far the latest started run has got.
#[derive(Default)]
enum Progress {
    #[default]
    NeverStarted,
    UnderWay,
    Ended(Result),
}

struct Started {
    runner: Box<Runner>,
    stop: Stop,
    callback: RunCallback,
    context: *mut c_void,
}

// SAFETY: the header says that the callback is called, with its context, on another thread.
unsafe impl Send for Started {}

fn in_use() -> Failure {
    Failure::new(TENON_ERROR_IN_USE, "the session's run has not ended")
}

/// Unlike `thread::current`, it leaves no allocation behind on a thread of the host's.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

impl Control {
    /// Takes the runner for a run, whose time counts from now.
    fn begin(&mut self) -> Result<(Box<Runner>, Stop)> {
        if self.is_closing {
            return Err(Failure::new(TENON_ERROR_CANCELLED, "the session is being destroyed"));
        }
        let runner = self.runner.take().ok_or_else(in_use)?;
        if self.cancellation.is_cancelled() {
            self.cancellation = Cancellation::new();
        }
        let deadline = runner.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Ok((runner, Stop { cancellation: self.cancellation.clone(), deadline }))
    }

    /// Whether a started run, or a callback on another thread, is still to end.
    fn is_pending(&self) -> bool {
        matches!(self.latest, Progress::UnderWay)
            || self.notifying.iter().any(|&thread| thread != this_thread())
    }
}

impl Session {
    pub(super) fn new(runner: Runner) -> Self {
        let control = Control { runner: Some(Box::new(runner)), ..Control::default() };
        Self { control: Mutex::new(control), ended: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Control> {
        self.control.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does something brief between runs.
    pub(super) fn with<T>(&self, body: impl FnOnce(&mut Runner) -> Result<T>) -> Result<T> {
        body(self.lock().runner.as_mut().ok_or_else(in_use)?)
    }

    /// Does a run on this thread, unlocked so that another can cancel it. `body` must not unwind.
    pub(super) fn run(&self, body: impl FnOnce(&mut Runner, &Stop) -> Result) -> Result {
        let (mut runner, stop) = self.lock().begin()?;
        let outcome = body(&mut runner, &stop);
        self.lock().runner = Some(runner);
        outcome
    }

    pub(super) fn start(self: &Arc<Self>, callback: RunCallback, context: *mut c_void) -> Result {
        let mut control = self.lock();
        let (mut runner, stop) = control.begin()?;
        let session = self.clone();
        // The job finds the run once `control` is unlocked.
        let queued = runner
            .bindings
            .claim()
            .and_then(|()| Ok(runner.network.enqueue(runner.priority, move || session.serve())?));
        if queued.is_ok() {
            control.queued = Some(Started { runner, stop, callback, context });
            control.latest = Progress::UnderWay;
        } else {
            runner.bindings.release();
            control.runner = Some(runner);
        }
        queued
    }

    /// Carries out the queued run, unless another thread has taken it.
    fn serve(&self) {
        let queued = self.lock().queued.take();
        let Some(Started { mut runner, stop, callback, context }) = queued else { return };
        let outcome = runner.run_claimed(&stop);
        let mut control = self.lock();
        (control.runner, control.latest) = (Some(runner), Progress::Ended(outcome.clone()));
        if let Some(callback) = callback {
            control.notifying.push(this_thread());
            drop(control);
            // SAFETY: the caller gave both.
            unsafe { callback(context, report(outcome)) };
            control = self.lock();
            control.notifying.retain(|&thread| thread != this_thread());
        }
        self.ended.notify_all();
    }

    pub(super) fn wait(&self, timeout: Duration) -> Result {
        let waited = self.ended.wait_timeout_while(self.lock(), timeout, |it| it.is_pending());
        let (control, _) = waited.unwrap_or_else(PoisonError::into_inner);
        match &control.latest {
            Progress::NeverStarted => Err(Failure::argument("no run has been started")),
            Progress::Ended(outcome) if !control.is_pending() => outcome.clone(),
            _ => Err(in_use()),
        }
    }

    pub(super) fn cancel(&self) {
        self.lock().cancellation.cancel();
    }

    /// Ends any run, and frees what the session holds. A job may keep the empty shell for longer.
    pub(super) fn close(&self) {
        self.lock().is_closing = true;
        self.cancel();
        // Waiting for its turn could take for ever, if this thread is the one that serves the queue.
        self.serve();
        let waited = self.ended.wait_while(self.lock(), |control| control.is_pending());
        let runner = waited.unwrap_or_else(PoisonError::into_inner).runner.take();
        drop(runner);
    }
}
