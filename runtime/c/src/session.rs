//! A session's handle, and runs.

use std::ops::Range;

use crate::arguments::{Store, array, borrow, borrow_mut, destroy, element, result};
use crate::network::Network;
use crate::status::{Failure, Result, Status, guard};
use crate::tensor::{Buffer, Tensor, each};

/// One thread's runs of a network. It holds their latest outputs, and any recurrent state or
/// key-value cache.
pub struct Session {
    inner: tenon::Session,
    outputs: Vec<Tensor>,
    /// What `outputs` point at.
    store: Store,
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
        let (inner, store) = (network.inner.session(), Store::default());
        *session = Box::into_raw(Box::new(Session { inner, outputs: Vec::new(), store }));
        Ok(())
    })
}

/// Frees the handle, which may be NULL, and its outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_destroy(session: *mut Session) {
    // SAFETY: the header's rules.
    unsafe { destroy(session) }
}

/// Runs the model on its inputs, given in the model's order, and keeps the outputs for
/// `tenon_session_output`. New shapes are compiled for first. The last run's outputs may be among
/// the inputs. A run that fails leaves the session as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_run(
    session: *mut Session,
    inputs: *const Tensor,
    input_count: usize,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (session, inputs) =
            unsafe { (borrow_mut(session, "session")?, array(inputs, input_count, "inputs")?) };
        // SAFETY: as above.
        let outputs =
            session.inner.run(&each("input", inputs, |input| unsafe { input.view() })?)?;
        let mut store = Store::default();
        let describe = |output: &tenon::Tensor| Tensor {
            data_type: output.info().data_type() as u32,
            rank: output.info().rank() as i32,
            shape: store.array(output.info().shape().iter().map(|&size| size as i64)),
            data: output.bytes().as_ptr().cast(),
            size: output.bytes().len(),
        };
        session.outputs = outputs.iter().map(describe).collect();
        store.array(outputs);
        session.store = store;
        Ok(())
    })
}

/// An output of the latest `tenon_session_run` that succeeded. It is valid until another does, or
/// the session is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_output(
    session: *const Session,
    index: usize,
    output: *mut *const Tensor,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (output, session) = unsafe { (result(output, "output")?, borrow(session, "session")?) };
        if session.outputs.is_empty() {
            return Err(Failure::argument("there are no outputs before `tenon_session_run`"));
        }
        *output = element(&session.outputs, index, "output")?;
        Ok(())
    })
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
            (borrow_mut(session, "session")?, inputs, array(outputs, output_count, "outputs")?)
        };
        // SAFETY: as above.
        let input_views = each("input", inputs, |input| unsafe { input.view() })?;
        check_apart(inputs, outputs)?;
        // SAFETY: as above, and no output overlaps anything.
        let mut output_views = each("output", outputs, |output| unsafe { output.view() })?;
        Ok(session.inner.run_into(&input_views, &mut output_views)?)
    })
}

/// Goes back to the model's first recurrent state, and empties a key-value cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_reset(session: *mut Session) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { borrow_mut(session, "session") }.map(|session| session.inner.reset()))
}

/// How many tokens the key-value cache holds. It is 0 without the setting "kv-cache".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_cache_length(
    session: *const Session,
    length: *mut usize,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (length, session) = unsafe { (result(length, "length")?, borrow(session, "session")?) };
        *length = session.inner.cache_length();
        Ok(())
    })
}

/// Keeps only the first `length` tokens of the key-value cache, which must hold that many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_truncate_cache(
    session: *mut Session,
    length: usize,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| Ok(unsafe { borrow_mut(session, "session") }?.inner.truncate_cache(length)?))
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
