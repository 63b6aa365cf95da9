//! Settings, as the package passes them in.

use std::ffi::OsString;

use pyo3::{PyResult, pyfunction};
use tenon::Settings;

use crate::call::raise;

/// Names with their values, in order.
pub type Pairs = Vec<(String, OsString)>;

pub fn defaults() -> Settings {
    // SAFETY: the manual has the caller promise that a mapped file does not change.
    unsafe { Settings::new().allow_mmap() }
}

/// Whether the settings list the backends, and whether they are strict.
#[pyfunction]
pub fn backend_policy(settings: Pairs) -> PyResult<(bool, bool)> {
    let settings = defaults().set_all(settings).map_err(raise)?;
    Ok((settings.backends().is_some(), settings.is_strict()))
}
