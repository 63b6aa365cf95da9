//! Turns a panic into an error.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result, interrupt};

/// Wraps each public call that may reach a host's callback. What a panic leaves behind is valid:
/// locks outlive it, and working memory and backends' hooks are given back by their owners' `drop`.
pub(crate) fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(body));
    let result = result.unwrap_or_else(|panic| Err(Error::Panic(text(&*panic))));
    // Whatever fails after an interruption, such as a helper that was killed, fails because of it.
    result.or_else(|error| interrupt::check().and(Err(error)))
}

fn text(panic: &dyn Any) -> String {
    let formatted = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("no message").into()
}
