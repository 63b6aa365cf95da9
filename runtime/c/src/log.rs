//! Hands the log of the runtime and its backends to the host, which cannot subscribe to `tracing`.

use std::ffi::{CStr, c_char, c_void};
use std::fmt::{Debug, Write};
use std::sync::{PoisonError, RwLock};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

use crate::arguments::c_text;
use crate::status::{Failure, Status, guard};

/// Something failed.
pub const TENON_LOG_ERROR: u32 = 1;
/// Something may be wrong.
pub const TENON_LOG_WARNING: u32 = 2;
/// What is going on.
pub const TENON_LOG_INFO: u32 = 3;
/// What is going on, in detail.
pub const TENON_LOG_DEBUG: u32 = 4;

/// Is given one message, on any thread, and perhaps on several at once. It must return, without
/// throwing and without calling into libtenon.
pub type LogCallback =
    Option<unsafe extern "C" fn(context: *mut c_void, level: u32, message: *const c_char)>;

struct Sink {
    level: u32,
    callback: LogCallback,
    context: *mut c_void,
}

// SAFETY: the header says that the callback is called, with its context, from any thread.
unsafe impl Send for Sink {}
// SAFETY: as above.
unsafe impl Sync for Sink {}

static SINK: RwLock<Sink> = RwLock::new(Sink {
    level: TENON_LOG_WARNING,
    callback: Some(to_standard_error),
    context: std::ptr::null_mut(),
});

/// A host that has not thought about the log must still hear that it has lost its accelerator.
unsafe extern "C" fn to_standard_error(_: *mut c_void, level: u32, message: *const c_char) {
    let severity = if level == TENON_LOG_ERROR { "error" } else { "warning" };
    let mut line = format!("tenon: {severity}: ");
    // SAFETY: the forwarder passes a C string.
    for character in unsafe { CStr::from_ptr(message) }.to_string_lossy().chars() {
        // Messages quote names from models and plugins, which must not steer a terminal.
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line.push('\n');
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}

/// Makes the runtime's messages reach the sink.
pub(crate) fn start() {
    // This library has its own copy of `tracing`, so only an earlier call can have set one.
    let _ = tracing::subscriber::set_global_default(Forwarder);
}

/// Sends the whole process's messages, up to one of `TENON_LOG_*`, to `callback`. With NULL,
/// nothing is logged. Until this is called, warnings and errors go to standard error. Once it
/// returns, the earlier callback is no longer in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_set_log(
    level: u32,
    callback: LogCallback,
    context: *mut c_void,
) -> Status {
    guard(|| {
        if callback.is_some() && !(TENON_LOG_ERROR..=TENON_LOG_DEBUG).contains(&level) {
            return Err(Failure::argument(format!("{level} is no log level")));
        }
        *SINK.write().unwrap_or_else(PoisonError::into_inner) = Sink { level, callback, context };
        start();
        Ok(())
    })
}

fn level_of(metadata: &Metadata<'_>) -> u32 {
    match *metadata.level() {
        Level::ERROR => TENON_LOG_ERROR,
        Level::WARN => TENON_LOG_WARNING,
        Level::INFO => TENON_LOG_INFO,
        _ => TENON_LOG_DEBUG,
    }
}

struct Forwarder;

impl Subscriber for Forwarder {
    /// The level may change.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let is_wanted = |sink: &Sink| sink.callback.is_some() && level_of(metadata) <= sink.level;
        metadata.is_event() && SINK.read().is_ok_and(|sink| is_wanted(&sink))
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        let (level, text) = (level_of(event.metadata()), c_text(message + &fields));
        let sink = SINK.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(callback) = sink.callback.filter(|_| level <= sink.level) {
            // SAFETY: the host gave both, and cannot take them back while the lock is held.
            unsafe { callback(sink.context, level, text.as_ptr()) };
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
