//! Keeps a backend in a child process, the helper, so that it cannot take its host down.
//!
//! In the host, a [`proxy`] implements the SDK's traits and is reached through a table like any
//! backend. Each call borrows a *connection* to the helper, whose thread for that connection calls
//! the real plugin. A separate pipe carries *orders*, such as to cancel a call, to the helper's
//! main thread. Weights, tensors and state are in shared memory. The host starts no thread and installs
//! no signal handler for any of this.

mod description;
mod exchange;
mod frame;
mod graphs;
mod helper;
mod launcher;
mod os;
mod process;
mod protocol;
mod proxy;
mod states;
mod tensors;
mod transport;
mod watchdog;
mod weights;

#[cfg(all(unix, fuzzing))]
pub use helper::fuzz::{fuzz_protocol, fuzz_seeds};
pub use helper::helper_main;
pub(crate) use launcher::Launcher;
use process::Process;
pub(crate) use proxy::{Probe, Target};
pub(crate) use transport::{Spawn, spawn_child};
