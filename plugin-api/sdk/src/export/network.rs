//! The entries that take a backend's per-network object.

use tenon_abi::{TenonByteSink, TenonCompile, TenonMessage, TenonStatus, TenonWorkload, Void};

use super::guard::{self, contain, guard, guard_cancellable, into_raw};
use crate::checkpoint::Poll;
use crate::{MemoryManager, Request, Result, WorkloadFactory};

pub(super) unsafe fn factory<'a>(network: *mut Void) -> &'a dyn WorkloadFactory {
    // SAFETY: the host passes what `create_network` gave it, until `destroy`.
    unsafe { &**network.cast::<Box<dyn WorkloadFactory>>() }
}

fn poll(request: &TenonCompile) -> Poll {
    Poll(request.should_stop, request.context)
}

/// Calls `make`, and discards its result if it was given stand-ins for scales that could not be read.
fn serve<T>(request: &Request<'_>, make: impl FnOnce(&Request<'_>) -> Result<T>) -> Result<T> {
    let made = make(request);
    request.graph().quantizations().try_for_each(|it| it.check_reads())?;
    made
}

pub(super) unsafe extern "C" fn destroy(network: *mut Void) {
    // SAFETY: the contract.
    unsafe { guard::destroy::<Box<dyn WorkloadFactory>>(network) }
}

pub(super) unsafe extern "C" fn acquire_memory(
    network: *mut Void,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        guard(message, || factory(network).memory_manager().map_or(Ok(()), MemoryManager::acquire))
    }
}

pub(super) unsafe extern "C" fn release_memory(network: *mut Void) {
    // SAFETY: the contract.
    let factory = unsafe { factory(network) };
    contain(|| factory.memory_manager().into_iter().for_each(MemoryManager::release));
}

pub(super) unsafe extern "C" fn compile(
    network: *mut Void,
    request: *const TenonCompile,
    sink: *const TenonByteSink,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract; the bytes outlive the call that they are passed to.
    unsafe {
        guard_cancellable(poll(&*request), message, || {
            let bytes = serve(&Request::new(request)?, |it| factory(network).compile(it))?;
            ((*sink).append)((*sink).context, bytes.as_ptr(), bytes.len() as u64);
            Ok(())
        })
    }
}

pub(super) unsafe extern "C" fn create_workload(
    network: *mut Void,
    request: *const TenonCompile,
    created: *mut TenonWorkload,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        guard_cancellable(poll(&*request), message, || {
            let workload =
                serve(&Request::new(request)?, |it| factory(network).create_workload(it))?;
            (*created).scratch_size = workload.scratch_size() as u64;
            (*created).device_size = workload.device_size();
            (*created).object = into_raw(workload);
            Ok(())
        })
    }
}
