//! The entries that take a workload.

use tenon_abi::{TenonMessage, TenonRun, TenonStatus, Void};

use super::guard::{self, guard, guard_cancellable};
use crate::checkpoint::Poll;
use crate::wire::{slice, slice_mut};
use crate::{Control, Run, Workload};

unsafe fn workload<'a>(raw: *mut Void) -> &'a dyn Workload {
    // SAFETY: the host passes what `create_workload` gave it, until `destroy`.
    unsafe { &**raw.cast::<Box<dyn Workload>>() }
}

unsafe fn borrow(raw: &TenonRun) -> Run<'_> {
    // SAFETY: the callers pass the host's run, whose buffers are as `Run::new` needs them.
    unsafe {
        let scratch = slice_mut(raw.scratch, raw.scratch_size);
        let outputs = slice_mut(raw.outputs, raw.output_count);
        Run::new(slice(raw.inputs, raw.input_count), outputs, scratch, Control::new(raw))
    }
}

fn poll(run: &TenonRun) -> Poll {
    Poll(run.should_stop, run.context)
}

pub(super) unsafe extern "C" fn destroy(raw: *mut Void) {
    // SAFETY: the contract.
    unsafe { guard::destroy::<Box<dyn Workload>>(raw) }
}

pub(super) unsafe extern "C" fn run(
    raw: *mut Void,
    run: *const TenonRun,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe { guard_cancellable(poll(&*run), message, || workload(raw).run(borrow(&*run))) }
}

pub(super) unsafe extern "C" fn submit(
    raw: *mut Void,
    run: *const TenonRun,
    ticket: *mut u64,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe {
        guard_cancellable(poll(&*run), message, || {
            workload(raw).submit(borrow(&*run)).map(|given| *ticket = given)
        })
    }
}

pub(super) unsafe extern "C" fn wait(
    raw: *mut Void,
    run: *const TenonRun,
    ticket: u64,
    message: *const TenonMessage,
) -> TenonStatus {
    // SAFETY: the contract.
    unsafe { guard(message, || workload(raw).wait(ticket, Control::new(&*run))) }
}
