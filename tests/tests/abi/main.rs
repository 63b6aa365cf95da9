//! The ABI from the outside: plugins in C, plugins that are wrong, and how they are found.

#![cfg(unix)]

mod c_header;
mod compiled_file;
mod cpp_sdk;
#[cfg(target_os = "linux")]
mod device;
mod discovery;
mod growth;
#[cfg(target_os = "linux")]
mod isolation;
mod missing;
mod opencl;
mod placement_file;
mod released;
mod sample_c;
#[cfg(target_os = "linux")]
mod search_order;
mod support;
