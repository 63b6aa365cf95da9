//! Calls into the runtime without the GIL, and turns what goes wrong into exceptions.

use std::panic::{self, AssertUnwindSafe};

use pyo3::exceptions::PyMemoryError;
use pyo3::{PyErr, PyResult, Python};
use tenon::{ModelError, graph};

mod exception {
    pyo3::import_exception!(tenon, Error);
    pyo3::import_exception!(tenon, BackendError);
    pyo3::import_exception!(tenon, CacheFull);
    pyo3::import_exception!(tenon, InvalidArgument);
    pyo3::import_exception!(tenon, ModelError);
    pyo3::import_exception!(tenon, StateLost);
}

pub fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> tenon::Result<T> + Send,
) -> PyResult<T> {
    // PyO3's own exception for a panic would pass through `except Exception`.
    let outcome = crate::signals::detach(py, || panic::catch_unwind(AssertUnwindSafe(work)));
    crate::log::flush(py)?;
    let panicked = |panic: Box<dyn std::any::Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
        exception::Error::new_err(format!("Tenon panicked: {text}"))
    };
    outcome?.map_err(panicked)?.map_err(raise)
}

pub fn raise(error: impl Into<tenon::Error>) -> PyErr {
    use tenon::Error::{Backend, Binding, Graph, Model, Setting, ShapesUnknown, Unplaced};
    let error = error.into();
    // Messages quote names from models and plugins.
    let message = tenon_cli::visible_lines(&error.to_string());
    match error {
        _ if error.is_out_of_memory() => PyMemoryError::new_err(message),
        Binding(_) | Setting(_) | ShapesUnknown(_) | Graph(graph::Error::Setting(_)) => {
            exception::InvalidArgument::new_err(message)
        }
        tenon::Error::CacheFull { .. } => exception::CacheFull::new_err(message),
        tenon::Error::StateLost(_) => exception::StateLost::new_err(message),
        Backend { .. } | Unplaced { .. } => exception::BackendError::new_err(message),
        Model(error) => match io_kind(&error) {
            Some(kind) => std::io::Error::new(kind, message).into(),
            None => exception::ModelError::new_err(message),
        },
        Graph(_) => exception::ModelError::new_err(message),
        _ => exception::Error::new_err(message),
    }
}

fn io_kind(error: &ModelError) -> Option<std::io::ErrorKind> {
    match error {
        ModelError::Io { cause, .. } => Some(cause.kind()),
        ModelError::File { cause, .. } => io_kind(cause),
        _ => None,
    }
}
