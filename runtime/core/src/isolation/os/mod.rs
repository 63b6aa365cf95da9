//! What isolation needs of the system. Each platform has the same items.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::time::Duration;

#[cfg(unix)]
use unix as platform;
#[cfg(windows)]
use windows as platform;

pub(crate) use platform::{
    Child, Pipe, become_helper, end_helper, pipe, processor_time, receive_file, shared_memory,
};

/// The host's end of a pipe gives `WouldBlock` after waiting this long, so that the host can look
/// at the clock, at the caller's cancellation and at the child.
pub(super) const TICK: Duration = Duration::from_millis(20);
/// A process that is stuck in a driver does not die even when it is killed.
const KILLING_TIME: Duration = Duration::from_secs(5);
