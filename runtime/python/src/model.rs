//! An opened model, from which any number of networks can be loaded.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::{PyResult, Python};
use pyo3::pybacked::PyBackedBytes;
use pyo3::{FromPyObject, pyclass, pymethods};

use crate::call::{detached, raise};
use crate::network::{Port, port};
use crate::settings::{self, Pairs};

#[derive(FromPyObject)]
enum Source {
    Content(PyBackedBytes),
    File(PathBuf),
}

/// The fields of `tenon.ModelMetadata`, in their order.
type Metadata =
    (String, String, String, Option<i64>, String, String, String, BTreeMap<String, String>);

#[pyclass(frozen, module = "tenon._native")]
pub struct Model(pub tenon::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, source: Source, settings: Pairs) -> PyResult<Self> {
        detached(py, || {
            let settings = settings::defaults().set_all(settings)?;
            Ok(Self(match source {
                Source::Content(bytes) => settings.open_bytes(bytes)?,
                Source::File(path) => settings.open(path)?,
            }))
        })
    }

    fn metadata(&self) -> Metadata {
        let metadata = self.0.metadata().clone();
        (
            metadata.producer_name,
            metadata.producer_version,
            metadata.domain,
            metadata.version,
            metadata.description,
            metadata.graph_name,
            metadata.graph_description,
            metadata.properties,
        )
    }

    fn optional_inputs(&self) -> Vec<Port> {
        self.0.optional_inputs().iter().map(port).collect()
    }

    fn feeding(&self, name: &str) -> PyResult<Self> {
        self.0.feeding(name).map(Self).map_err(raise)
    }
}
