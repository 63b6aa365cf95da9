//! Lets Python's signal handlers run during a long call, so that Ctrl-C stops it.

use std::cell::Cell;
use std::ops::Deref;

use pyo3::prelude::{PyAnyMethods, PyErr, PyResult, Python};
use pyo3::pyfunction;

thread_local! {
    /// Only the main thread runs handlers, so no other need ever wait for the GIL during a call.
    static IS_MAIN_THREAD: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Does `work` without the GIL. If a handler raises meanwhile, the work stops and that is the error.
pub fn detach<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    if IS_MAIN_THREAD.get().is_none() {
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        IS_MAIN_THREAD.set(Some(main.eq(threading.call_method0("get_ident")?)?));
    }
    py.detach(|| with_handlers(work))
}

fn with_handlers<T>(work: impl FnOnce() -> T) -> PyResult<T> {
    if IS_MAIN_THREAD.get() != Some(true) {
        return Ok(work());
    }
    let raised = Cell::new(None);
    let run_handlers = || {
        let error = Python::try_attach(|py| py.check_signals().err()).flatten();
        error.map(|error| raised.set(Some(error))).is_some()
    };
    let result = tenon::interruptible(&run_handlers, work);
    raised.into_inner().map_or(Ok(result), Err)
}

/// In a forked child, the thread that forked has become the main one.
#[pyfunction]
pub fn after_fork() {
    IS_MAIN_THREAD.set(None);
}

/// A value whose destructor may wait for a backend, and so runs as a call does.
pub struct SlowToDrop<T: Send>(Option<T>);

impl<T: Send> From<T> for SlowToDrop<T> {
    fn from(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for SlowToDrop<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl<T: Send> Drop for SlowToDrop<T> {
    /// As Python does for `__del__`, it sets a pending exception aside, and only prints a new one.
    fn drop(&mut self) {
        let value = self.0.take();
        Python::try_attach(|py| {
            let pending = PyErr::take(py);
            if let Err(raised) = py.detach(|| with_handlers(|| drop(value))) {
                raised.write_unraisable(py, None);
            }
            pending.into_iter().for_each(|error| error.restore(py));
        });
    }
}
