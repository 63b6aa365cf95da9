//! `tenon._native`, over which the Python package is written. `tenon/_native.pyi` describes it.

mod arrays;
mod call;
mod log;
mod memory;
mod model;
mod network;
mod outputs;
mod runtime;
mod settings;
mod signals;
mod state;

use std::ffi::OsString;

use pyo3::prelude::{Bound, PyModule, PyModuleMethods, PyResult, Python};
use pyo3::{pyfunction, pymodule, wrap_pyfunction};
// Linking the crate exports its entry points, so this library is the LiteRT delegate too, and the
// wheel holds the runtime once.
use tenon_delegate as _;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<memory::Memory>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<network::Network>()?;
    module.add_class::<runtime::Runtime>()?;
    module.add_function(wrap_pyfunction!(signals::after_fork, module)?)?;
    module.add_function(wrap_pyfunction!(settings::backend_policy, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}

/// Runs the `tenon` command, and gives its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>, this_program: Vec<OsString>) -> u8 {
    py.detach(|| tenon_cli::main(arguments, this_program))
}
