//! Statuses, their messages, and the guard around every call.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon::plugin::ErrorKind;
use tenon::{Error, ModelError, graph};

use crate::arguments::c_text;

/// `TENON_OK`, or one of `TENON_ERROR_*`. Take any other value as an error too.
pub type Status = i32;

/// Success.
pub const TENON_OK: Status = 0;
/// A failure of no other kind.
pub const TENON_ERROR_OTHER: Status = 1;
/// A pointer is NULL, an index is out of range, or a tensor does not fit.
pub const TENON_ERROR_ARGUMENT: Status = 2;
/// A setting's name or value is wrong, or names a backend that cannot be used.
pub const TENON_ERROR_SETTING: Status = 3;
/// A file cannot be read or used.
pub const TENON_ERROR_FILE: Status = 4;
/// The model is damaged, or does not work out at these shapes.
pub const TENON_ERROR_MODEL: Status = 5;
/// Tenon does not know one of the model's operators, or no allowed backend takes a layer.
pub const TENON_ERROR_UNSUPPORTED: Status = 6;
/// A backend failed.
pub const TENON_ERROR_BACKEND: Status = 7;
/// A backend's device is gone, or its isolated process has crashed or hung.
pub const TENON_ERROR_DEVICE_LOST: Status = 8;
/// Host or device memory ran out.
pub const TENON_ERROR_OUT_OF_MEMORY: Status = 9;
/// A fault in Tenon itself.
pub const TENON_ERROR_INTERNAL: Status = 10;
/// The model asks for more than a limit allows. The message names the limit.
pub const TENON_ERROR_LIMIT: Status = 11;
/// The tokens do not fit in the session's key-value cache, which is as it was.
pub const TENON_ERROR_CACHE_FULL: Status = 12;
/// The session's state is gone with its device. Runs fail until `tenon_session_reset`.
pub const TENON_ERROR_STATE_LOST: Status = 13;
/// A backend's device is taken, perhaps by another process. The same call may succeed later.
pub const TENON_ERROR_BUSY: Status = 14;
/// The run was cancelled.
pub const TENON_ERROR_CANCELLED: Status = 15;
/// The run did not end within the session's timeout.
pub const TENON_ERROR_DEADLINE: Status = 16;
/// A run that has not ended has the session, or one of its buffers.
pub const TENON_ERROR_IN_USE: Status = 17;
/// The setting "compile-in-runs" is off, and the network is not prepared for these shapes.
pub const TENON_ERROR_NOT_PREPARED: Status = 18;

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Clone)]
pub(crate) struct Failure {
    pub status: Status,
    message: String,
}

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn argument(message: impl Into<String>) -> Self {
        Self::new(TENON_ERROR_ARGUMENT, message)
    }

    pub fn setting(message: impl Into<String>) -> Self {
        Self::new(TENON_ERROR_SETTING, message)
    }

    /// Says what it is about.
    pub fn of(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        Self { status: status_of(&error), message: error.to_string() }
    }
}

fn status_of(error: &Error) -> Status {
    match error {
        Error::Model(error) => status_of_import(error),
        Error::OutOfMemory(_) => TENON_ERROR_OUT_OF_MEMORY,
        Error::Binding(_) | Error::ShapesUnknown(_) | Error::Graph(graph::Error::Tensor(_)) => {
            TENON_ERROR_ARGUMENT
        }
        Error::Graph(error) => status_of_graph(error),
        Error::Setting(_) => TENON_ERROR_SETTING,
        Error::Unplaced { .. } => TENON_ERROR_UNSUPPORTED,
        Error::Backend { cause, .. } => match cause.kind() {
            ErrorKind::OutOfMemory => TENON_ERROR_OUT_OF_MEMORY,
            ErrorKind::DeviceLost => TENON_ERROR_DEVICE_LOST,
            ErrorKind::Busy => TENON_ERROR_BUSY,
            _ => TENON_ERROR_BACKEND,
        },
        Error::CompiledFile { .. } | Error::PlacementFile { .. } => TENON_ERROR_FILE,
        Error::CacheFull { .. } => TENON_ERROR_CACHE_FULL,
        Error::StateLost(_) => TENON_ERROR_STATE_LOST,
        Error::Cancelled => TENON_ERROR_CANCELLED,
        Error::NotPrepared(_) => TENON_ERROR_NOT_PREPARED,
        Error::Panic(_) => TENON_ERROR_INTERNAL,
        _ => TENON_ERROR_OTHER,
    }
}

fn status_of_import(error: &ModelError) -> Status {
    match error {
        ModelError::File { cause, .. } | ModelError::Node { cause, .. } => status_of_import(cause),
        ModelError::Io { .. } => TENON_ERROR_FILE,
        ModelError::Unsupported(_) => TENON_ERROR_UNSUPPORTED,
        ModelError::Graph(error) => status_of_graph(error),
        _ => TENON_ERROR_MODEL,
    }
}

fn status_of_graph(error: &graph::Error) -> Status {
    match error {
        graph::Error::OutOfMemory(_) => TENON_ERROR_OUT_OF_MEMORY,
        graph::Error::Limit { .. } => TENON_ERROR_LIMIT,
        graph::Error::Setting(_) => TENON_ERROR_SETTING,
        _ => TENON_ERROR_MODEL,
    }
}

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

/// Runs a call's body, out of which nothing may unwind.
pub(crate) fn guard(body: impl FnOnce() -> Result) -> Status {
    report(catch(body))
}

/// Turns a panic into a failure.
pub(crate) fn catch(body: impl FnOnce() -> Result) -> Result {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let formatted = || panic.downcast_ref::<String>().map(String::as_str);
        let text = panic.downcast_ref::<&str>().copied().or_else(formatted);
        Err(Error::Panic(text.unwrap_or("no message").into()).into())
    })
}

/// Makes a failure's message this thread's last error.
pub(crate) fn report(outcome: Result) -> Status {
    let Err(Failure { status, message }) = outcome else { return TENON_OK };
    // The slot is gone when a call comes from `atexit` or from another thread-local's destructor.
    let _ = LAST_ERROR.try_with(|last| last.replace(Some(c_text(message))));
    status
}

/// The message of this thread's latest failed call, or "" if there was none. It is valid until
/// another call fails on this thread, or the thread ends.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_last_error() -> *const c_char {
    let last = LAST_ERROR.try_with(|last| last.borrow().as_ref().map(|text| text.as_ptr()));
    last.ok().flatten().unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;
    use std::ptr::{dangling_mut, null};

    use super::*;
    use crate::arguments::destroy;
    use crate::runtime::tenon_runtime_create;

    fn last_error() -> String {
        // SAFETY: it is a C string until the next call fails.
        unsafe { CStr::from_ptr(tenon_last_error()) }.to_string_lossy().into()
    }

    #[test]
    fn a_panic_in_a_call_is_a_status_and_a_message() {
        let (settings, mut runtime) = ([c"panic=fail".as_ptr(), null()], dangling_mut());
        // SAFETY: the header's rules.
        let status = unsafe { tenon_runtime_create(settings.as_ptr(), &mut runtime) };
        assert_eq!((status, runtime.is_null()), (TENON_ERROR_INTERNAL, true));
        assert_eq!(last_error(), "panicked: told to fail");
    }

    #[test]
    fn a_panic_while_a_handle_is_destroyed_goes_no_further() {
        struct Handle;

        impl Drop for Handle {
            fn drop(&mut self) {
                panic!("it will not go");
            }
        }

        // SAFETY: it comes from `Box::into_raw`.
        unsafe { destroy(Box::into_raw(Box::new(Handle))) };
        assert_eq!(last_error(), "panicked: it will not go");
    }
}
