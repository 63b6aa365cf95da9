//! The library, as a client meets it through the C API.

#![cfg(target_os = "linux")]

#[path = "../../examples/replay/client/mod.rs"]
mod client;

mod control_flow;
mod devices;
mod executions;
mod memory;
mod misuse;
mod operations;
mod rig;
mod support_library;
