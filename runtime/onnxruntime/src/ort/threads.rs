//! Runs the backends' parallel loops on a session's own threads.
//!
//! `intra_op_num_threads` then holds for the whole model, and no second pool competes with workers
//! that ONNX Runtime keeps spinning.

use std::cell::Cell;
use std::ffi::c_void;

use ort_sys::OrtKernelContext;

use super::{Api, Lent};

thread_local! {
    /// The call that this thread is serving. Only a call gives access to the session's threads.
    static SERVED: Cell<Option<(Api, *const OrtKernelContext)>> = const { Cell::new(None) };
}

/// Outside [`during`](Self::during), as in a load, a loop's caller does all of its work.
pub struct SessionThreads;

impl SessionThreads {
    pub(super) fn during<T>(context: Lent<'_, OrtKernelContext>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<(Api, *const OrtKernelContext)>);
        impl Drop for Restore {
            fn drop(&mut self) {
                SERVED.set(self.0);
            }
        }
        let _restore = Restore(SERVED.replace(Some((context.api, context.raw()))));
        work()
    }
}

impl tenon::Executor for SessionThreads {
    fn parallel_for(&self, count: usize, mut task: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn call(task: *mut c_void, _: usize) {
            // SAFETY: it is the reference below, which outlives the loop.
            (unsafe { *task.cast::<&(dyn Fn() + Sync)>() })();
        }
        let Some((api, context)) = SERVED.get() else { return };
        // SAFETY: the call is under way, and the loop ends before this function returns.
        let status = unsafe {
            (api.KernelContext_ParallelFor)(context, call, count, 0, (&raw mut task).cast())
        };
        // After a failure the caller does what is left.
        drop(api.check(status));
    }
}
