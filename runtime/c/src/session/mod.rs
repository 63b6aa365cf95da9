//! The calls on a session.

mod bindings;
mod control;
mod profile;
mod runner;

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bindings::Role;
use control::{RunCallback, Session};
use profile::Event;
use runner::Runner;
use tenon::{Input, Output, Priority};

use crate::arguments::{self, array, borrow, pointer_to, result};
use crate::network::Network;
use crate::shared_buffer::SharedBuffer;
use crate::status::{Failure, Result, Status, guard};
use crate::tensor::{Buffer, Tensor, each};

/// Still served, however many more urgent runs there are.
pub const TENON_PRIORITY_LOW: i32 = -1;
/// The default.
pub const TENON_PRIORITY_NORMAL: i32 = 0;
/// Served first.
pub const TENON_PRIORITY_HIGH: i32 = 1;

/// A timeout that never passes.
pub const TENON_NO_TIMEOUT: u64 = u64::MAX;

/// A reference that outlasts the handle, for a call during which a callback may destroy that.
unsafe fn share(session: *const Session) -> Result<Arc<Session>> {
    // SAFETY: the header's rules, and every session's handle comes from `Arc::into_raw`.
    unsafe {
        borrow(session, "session")?;
        Arc::increment_strong_count(session);
        Ok(Arc::from_raw(session))
    }
}

/// The whole of a call that does something brief between runs.
unsafe fn between_runs(
    session: *const Session,
    body: impl FnOnce(&mut Runner) -> Result,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { borrow(session, "session") }?.with(body))
}

/// The whole of a call that gives one value between runs.
unsafe fn query<T: Default>(
    session: *const Session,
    value: (*mut T, &str),
    read: impl FnOnce(&Runner) -> Result<T>,
) -> Status {
    let read = |session: &Session| session.with(|runner| read(runner));
    // SAFETY: the header's rules.
    unsafe { arguments::query((session, "session"), value, read) }
}

/// Makes a session in the model's first state. It is cheap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_create(
    network: *const Network,
    session: *mut *mut Session,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (session, network) =
            unsafe { (result(session, "session")?, borrow(network, "network")?) };
        *session = Arc::into_raw(Arc::new(Session::new(Runner::new(&network.inner)))).cast_mut();
        Ok(())
    })
}

/// Frees the handle, which may be NULL, and its outputs. It first cancels a started run, and waits
/// for that run and its callback. If the run was still queued, this thread calls the callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_destroy(session: *mut Session) {
    guard(|| {
        if !session.is_null() {
            // SAFETY: the header's rules, and the handle comes from `Arc::into_raw`.
            unsafe { Arc::from_raw(session) }.close();
        }
        Ok(())
    });
}

/// Runs the model on its inputs, given in the model's order, and keeps the outputs for
/// `tenon_session_output`. New shapes are compiled for first. The last run's outputs may be among
/// the inputs. A run that fails leaves the session's outputs and state as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_run(
    session: *mut Session,
    inputs: *const Tensor,
    input_count: usize,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (session, inputs) =
            unsafe { (borrow(session, "session")?, array(inputs, input_count, "inputs")?) };
        // SAFETY: as above.
        let mut inputs = each("input", inputs, |input| unsafe { input.view() }.map(Input::Tensor))?;
        session.run(|runner, stop| {
            runner
                .run(stop, |it, options| Ok(Some(it.session.run_to_tensors(&mut inputs, options)?)))
        })
    })
}

/// An output of the latest run that succeeded and had no buffers for its outputs. It is valid
/// until another such run succeeds or is started, or the session is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_output(
    session: *const Session,
    index: usize,
    output: *mut *const Tensor,
) -> Status {
    let read = |runner: &Runner| match &runner.outputs.items[..] {
        [] => Err(Failure::argument("there are no outputs before a run that keeps them")),
        outputs => pointer_to(outputs, index, "output"),
    };
    // SAFETY: the header's rules.
    unsafe { query(session, (output, "output"), read) }
}

/// Like `tenon_session_run`, but writes the outputs to the caller's buffers, which must have their
/// types and shapes, and may overlap neither each other nor an input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_run_into(
    session: *mut Session,
    inputs: *const Tensor,
    input_count: usize,
    outputs: *const Buffer,
    output_count: usize,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (session, inputs, outputs) = unsafe {
            let inputs = array(inputs, input_count, "inputs")?;
            (borrow(session, "session")?, inputs, array(outputs, output_count, "outputs")?)
        };
        // SAFETY: as above.
        let mut read = each("input", inputs, |input| unsafe { input.view() }.map(Input::Tensor))?;
        check_apart(inputs, outputs)?;
        // SAFETY: as above, and no output overlaps anything.
        let mut written = each("output", outputs, |it| unsafe { it.view() }.map(Output::Tensor))?;
        session.run(|runner, stop| {
            runner.run(stop, |it, options| {
                Ok(it.session.run_with(&mut read, &mut written, options).map(|()| None)?)
            })
        })
    })
}

/// Has `tenon_session_run_bound` and `tenon_session_start` read this input from `buffer`, until
/// another is bound. NULL unbinds the input. The run checks the type and shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_bind_input(
    session: *mut Session,
    index: usize,
    buffer: *mut SharedBuffer,
) -> Status {
    // SAFETY: the header's rules.
    unsafe { bind(session, Role::Input, index, buffer) }
}

/// Likewise for an output, which may overlap no other input or output. Bind every output, or bind
/// none and have the run keep them for `tenon_session_output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_bind_output(
    session: *mut Session,
    index: usize,
    buffer: *mut SharedBuffer,
) -> Status {
    // SAFETY: the header's rules.
    unsafe { bind(session, Role::Output, index, buffer) }
}

unsafe fn bind(
    session: *mut Session,
    role: Role,
    index: usize,
    buffer: *mut SharedBuffer,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (session, buffer) = unsafe { (borrow(session, "session")?, buffer.as_ref()) };
        let buffer = buffer.map(|buffer| buffer.0.clone());
        // The old buffer goes once the session is unlocked, since that may call the host back.
        session.with(|runner| runner.bindings.bind(role, index, buffer)).map(drop)
    })
}

/// Like `tenon_session_run`, on the bound buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_run_bound(session: *mut Session) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        unsafe { borrow(session, "session") }?
            .run(|runner, stop| runner.bindings.claim().and_then(|()| runner.run_claimed(stop)))
    })
}

/// Queues a run on the bound buffers for one of the runtime's threads, and returns at once. If it
/// returns `TENON_OK`, `callback` will be called exactly once, unless it is NULL.
///
/// Until the run has ended, the session can be waited for, cancelled or destroyed. Any other call on
/// it gives `TENON_ERROR_IN_USE`, and so does another session's run with one of its buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_start(
    session: *mut Session,
    callback: RunCallback,
    context: *mut c_void,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { share(session) }?.start(callback, context))
}

/// Waits until the run that was started last has ended and its callback has returned, and gives the
/// run's status. If `timeout_ns` pass first, it gives `TENON_ERROR_IN_USE` and the run goes on. The
/// timeout may be 0 or `TENON_NO_TIMEOUT`. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_wait(session: *mut Session, timeout_ns: u64) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { share(session) }?.wait(Duration::from_nanos(timeout_ns)))
}

/// Asks the session's present run, if it has one, to end with `TENON_ERROR_CANCELLED`. The run stops
/// between subgraphs, or sooner if the backend looks, so it may still succeed. Later runs are not
/// affected. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_cancel(session: *mut Session) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { borrow(session, "session") }.map(Session::cancel))
}

/// Gives later runs one of `TENON_PRIORITY_*`. It orders the runtime's queue of started runs, and
/// backends are told of it in every run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_set_priority(
    session: *mut Session,
    priority: i32,
) -> Status {
    let set = |runner: &mut Runner| {
        runner.priority = match priority {
            TENON_PRIORITY_LOW => Priority::Low,
            TENON_PRIORITY_NORMAL => Priority::Normal,
            TENON_PRIORITY_HIGH => Priority::High,
            _ => return Err(Failure::argument(format!("{priority} is no priority"))),
        };
        Ok(())
    };
    // SAFETY: the header's rules.
    unsafe { between_runs(session, set) }
}

/// Gives each later run a deadline, this long after the call that runs or starts it. The run then
/// stops as if it were cancelled, with `TENON_ERROR_DEADLINE`. The default is `TENON_NO_TIMEOUT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_set_timeout(
    session: *mut Session,
    timeout_ns: u64,
) -> Status {
    let set = |runner: &mut Runner| {
        runner.timeout = (timeout_ns != TENON_NO_TIMEOUT).then(|| Duration::from_nanos(timeout_ns));
        Ok(())
    };
    // SAFETY: the header's rules.
    unsafe { between_runs(session, set) }
}

/// Unless `enabled` is 0, later runs record where their time goes, for `tenon_session_event`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_set_profiling(
    session: *mut Session,
    enabled: c_int,
) -> Status {
    let set = |runner: &mut Runner| {
        runner.is_profiling = enabled != 0;
        Ok(())
    };
    // SAFETY: the header's rules.
    unsafe { between_runs(session, set) }
}

/// How many events the latest run has recorded, even if it failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_event_count(
    session: *const Session,
    count: *mut usize,
) -> Status {
    // SAFETY: the header's rules.
    unsafe { query(session, (count, "count"), |runner| Ok(runner.events.items.len())) }
}

/// One of them, in the order in which they began. It is valid until the session's next run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_event(
    session: *const Session,
    index: usize,
    event: *mut *const Event,
) -> Status {
    let read = |it: &Runner| pointer_to(&it.events.items, index, "event");
    // SAFETY: the header's rules.
    unsafe { query(session, (event, "event"), read) }
}

/// Goes back to the model's first recurrent state, and empties a key-value cache. The options and
/// the bound buffers stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_reset(session: *mut Session) -> Status {
    let reset = |runner: &mut Runner| {
        runner.session.reset();
        Ok(())
    };
    // SAFETY: the header's rules.
    unsafe { between_runs(session, reset) }
}

/// How many tokens the key-value cache holds. It is 0 without the setting "kv-cache".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_cache_length(
    session: *const Session,
    length: *mut usize,
) -> Status {
    // SAFETY: the header's rules.
    unsafe { query(session, (length, "length"), |runner| Ok(runner.session.cache_length())) }
}

/// Keeps only the first `length` tokens of the key-value cache, which must hold that many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_truncate_cache(
    session: *mut Session,
    length: usize,
) -> Status {
    // SAFETY: the header's rules.
    unsafe { between_runs(session, |runner| Ok(runner.session.truncate_cache(length)?)) }
}

fn check_apart(inputs: &[Tensor], outputs: &[Buffer]) -> Result {
    for (index, output) in outputs.iter().enumerate() {
        let own = output.addresses();
        let overlaps = |other: Range<usize>| own.start.max(other.start) < own.end.min(other.end);
        let input = inputs.iter().map(Tensor::addresses).position(overlaps);
        let earlier = outputs[..index].iter().map(Buffer::addresses).position(overlaps);
        if let Some((role, other)) =
            input.map(|at| ("input", at)).or(earlier.map(|at| ("output", at)))
        {
            return Err(Failure::argument(format!("output {index} overlaps {role} {other}")));
        }
    }
    Ok(())
}
