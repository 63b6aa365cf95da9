//! Keeps errors and panics from crossing the ABI as anything but a status and a message.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon_abi::{TENON_OK, TenonMessage, TenonStatus, Void};

use crate::checkpoint::{self, Cancelled, Poll};
use crate::wire::c_string;
use crate::{Error, Result};

thread_local! {
    static PANIC_PLACE: Cell<Option<String>> = const { Cell::new(None) };
}

/// A library has its own copy of `std`, so this hook is not the host's.
pub(super) fn silence_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let _ = PANIC_PLACE.try_with(|place| place.set(panic.location().map(ToString::to_string)));
    }));
}

/// Runs the body of an entry that can fail.
///
/// # Safety
///
/// `message` must be the one that the host passed to that entry.
pub(super) unsafe fn guard(
    message: *const TenonMessage,
    body: impl FnOnce() -> Result<()>,
) -> TenonStatus {
    let result =
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(describe(&*panic)));
    let Err(error) = result else { return TENON_OK };
    // SAFETY: the caller's promise; the text outlives the call.
    unsafe { ((*message).write)((*message).context, c_string(&error.to_string()).as_ptr()) };
    error.kind() as TenonStatus
}

/// Like [`guard`], for an entry that the caller can cancel.
///
/// # Safety
///
/// `poll` and `message` must be those that the host passed to that entry.
pub(super) unsafe fn guard_cancellable(
    poll: Poll,
    message: *const TenonMessage,
    body: impl FnOnce() -> Result<()>,
) -> TenonStatus {
    // SAFETY: the caller's promise.
    unsafe { checkpoint::with(Some(poll), || guard(message, body)) }
}

/// Runs the body of an entry that has no way to report a failure.
pub(super) fn contain(body: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(body)));
}

fn describe(panic: &(dyn Any + Send)) -> Error {
    if panic.is::<Cancelled>() {
        return Error::cancelled();
    }
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref().copied()).unwrap_or("no message");
    let place = PANIC_PLACE.take().map(|place| format!(" at {place}")).unwrap_or_default();
    Error::failed(format!("panic{place}: {text}"))
}

/// Hands an object to the host.
pub(super) fn into_raw<T>(object: T) -> *mut Void {
    Box::into_raw(Box::new(object)).cast()
}

/// Drops an object that the host hands back.
///
/// # Safety
///
/// `raw` must come from `into_raw::<T>`, and not be used again.
pub(super) unsafe fn destroy<T>(raw: *mut Void) {
    // SAFETY: the caller's promise.
    contain(|| drop(unsafe { Box::from_raw(raw.cast::<T>()) }));
}
