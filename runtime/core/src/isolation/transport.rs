//! What is at the other end of the host's connections: a child process, or a fuzzer's stand-in.

use std::fs::File;
use std::io;
use std::process::{Command, ExitStatus};

use super::os;

/// Starts a helper, which is to read its orders from the file.
pub(crate) type Spawn = fn(Command, File) -> io::Result<Box<dyn Transport>>;

pub(crate) trait Transport: Send + Sync {
    /// The id of the process.
    fn id(&self) -> u32;

    fn has_ended(&self) -> bool;

    /// Ends the helper and whatever it has started. Gives its status, the first time.
    fn kill(&self) -> Option<ExitStatus>;

    /// Sends an open file over one of the helper's connections.
    fn send_file(&self, pipe: &os::Pipe, file: &File) -> io::Result<()>;

    /// The host is about to wait for a reply. A helper without a thread of its own works now.
    fn before_read(&self) {}
}

pub(crate) fn spawn_child(command: Command, orders: File) -> io::Result<Box<dyn Transport>> {
    Ok(Box::new(os::Child::spawn(command, orders)?))
}
