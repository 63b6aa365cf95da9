//! An opened model, from which any number of networks can be loaded.

use std::path::PathBuf;

use pyo3::prelude::{PyResult, Python};
use pyo3::pybacked::PyBackedBytes;
use pyo3::{FromPyObject, pyclass, pymethods};
use tenon::ImportOptions;

use crate::call::{detached, raise};
use crate::network::{Port, port};

/// The fields of `_session.Recipe` that say how a model is opened.
#[derive(FromPyObject)]
struct Opening {
    source: Source,
    signature: Option<String>,
    copy: bool,
    mmap: bool,
    limits: Vec<String>,
}

#[derive(FromPyObject)]
enum Source {
    Content(PyBackedBytes),
    File(PathBuf),
}

#[pyclass(frozen, module = "tenon._native")]
pub struct Model(pub tenon::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, recipe: Opening) -> PyResult<Self> {
        let Opening { source, signature, copy, mmap, limits } = recipe;
        detached(py, || {
            let mut import = ImportOptions::default();
            (import.signature, import.copy) = (signature, copy);
            // SAFETY: the manual has the caller promise that a mapped file does not change.
            unsafe { import.set_mmap(mmap) };
            limits.iter().try_for_each(|setting| import.limits.set(setting))?;
            Ok(Self(match source {
                Source::Content(bytes) => tenon::Model::from_bytes(bytes, &import)?,
                Source::File(path) => tenon::Model::from_file_with(path, &import)?,
            }))
        })
    }

    fn optional_inputs(&self) -> Vec<Port> {
        self.0.optional_inputs().iter().map(port).collect()
    }

    fn feeding(&self, name: &str) -> PyResult<Self> {
        self.0.feeding(name).map(Self).map_err(raise)
    }
}
