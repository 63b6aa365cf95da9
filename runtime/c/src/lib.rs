//! libtenon: runs TFLite and ONNX models on backends that are plugins.
//!
//! A runtime finds the backends and loads networks, and a session runs a network. Any threads may
//! share a runtime, a network, a plan or a registered buffer. A session serves one thread at a time,
//! except where a call says otherwise. Handles may be destroyed in any order, even while a started
//! run is under way.
//!
//! - A call that can fail returns a status, and `tenon_last_error` then says why. Whatever it was
//!   to give through a pointer is NULL or 0.
//! - NULL is an error wherever it is not said to be allowed. Any other pointer must be valid.
//! - Text is UTF-8 and ends with a zero byte. On Unix a path may be any bytes.
//! - No argument is kept after the call, except for callbacks, their contexts and registered memory.
//! - Settings are a list of "name=value" texts that ends with NULL, or NULL for none.
//!   The manual lists them in settings.md.
//!
//! A program built with this header works with every later libtenon. Later versions only add
//! functions, settings, statuses, data types, kinds of event, and fields at the end of the structs
//! that the library gives by pointer and says may grow.

// Every function's conditions are the ones above, which is where C programmers read them.
#![allow(clippy::missing_safety_doc)]

mod arguments;
mod extent;
mod log;
mod network;
mod plan;
mod port;
mod runtime;
mod session;
mod settings;
mod shared_buffer;
mod status;
mod tensor;

use std::ffi::c_char;

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn tenon_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
