//! Passes the runtime's log to Python's logger `tenon`.
//!
//! A backend may log from any thread, where waiting for the GIL could deadlock. So lines are
//! queued, and the next call that returns to Python hands them over.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, OnceLock};

use pyo3::prelude::{PyAnyMethods, PyResult, Python};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// Further lines of one call are dropped.
const MAX_WAITING: usize = 1024;

/// A level of Python's `logging`, and a message.
type Line = (u8, String);

static WAITING: OnceLock<Mutex<Receiver<Line>>> = OnceLock::new();

/// Not done on import, since the `tenon` command has a log of its own.
pub fn start() {
    WAITING.get_or_init(|| {
        let (sender, receiver) = mpsc::sync_channel(MAX_WAITING);
        let log = tracing_subscriber::fmt().with_writer(Queue(INFO, sender));
        // It fails only where the command has run in this process, whose log then serves.
        let _ = log.without_time().with_level(false).with_target(false).try_init();
        Mutex::new(receiver)
    });
}

pub fn flush(py: Python<'_>) -> PyResult<()> {
    // The lock is only ever held with the GIL, so a fork cannot catch it.
    let next = || WAITING.get()?.try_lock().ok()?.try_recv().ok();
    while let Some((level, message)) = next() {
        let logger = py.import("logging")?.call_method1("getLogger", ("tenon",))?;
        logger.call_method1("log", (level, message))?;
    }
    Ok(())
}

const INFO: u8 = 20;
const WARNING: u8 = 30;
const ERROR: u8 = 40;

/// Takes a whole line with each write.
struct Queue(u8, SyncSender<Line>);

impl MakeWriter<'_> for Queue {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0, self.1.clone())
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        let level = match *event.level() {
            Level::ERROR => ERROR,
            Level::WARN => WARNING,
            _ => INFO,
        };
        Self(level, self.1.clone())
    }
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let message = tenon_cli::visible_lines(String::from_utf8_lossy(line).trim());
        let _ = self.1.try_send((self.0, message));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
