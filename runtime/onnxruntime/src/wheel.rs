//! What the Python package tells the library, since ONNX Runtime passes nothing on for it.

use std::ffi::{OsString, c_char};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::ort::path;

#[derive(Clone)]
pub struct Environment {
    /// The folders of vendors' wheels.
    pub backend_paths: Vec<PathBuf>,
    /// The program that hosts an isolated backend, and its arguments.
    pub helper: Vec<OsString>,
}

static ENVIRONMENT: Mutex<Environment> =
    Mutex::new(Environment { backend_paths: Vec::new(), helper: Vec::new() });

pub fn environment() -> Environment {
    ENVIRONMENT.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Sets the environment of the sessions that are made from now on.
///
/// # Safety
///
/// Each argument must be a list of C strings that ends with null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_onnxruntime_set_environment(
    backend_paths: *const *const c_char,
    helper: *const *const c_char,
) {
    let items = |list: *const *const c_char| {
        // SAFETY: the caller's promise.
        (0..).map_while(move |at| unsafe {
            Some(*list.add(at)).filter(|it| !it.is_null()).map(|it| path(it))
        })
    };
    *ENVIRONMENT.lock().unwrap_or_else(PoisonError::into_inner) = Environment {
        backend_paths: items(backend_paths).collect(),
        helper: items(helper).map(OsString::from).collect(),
    };
}

/// Serves one isolated backend, in a process that was started as a helper.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_onnxruntime_helper_main() {
    tenon::helper_main();
}
