//! Cancellation from deep inside a kernel, which has neither a `Control` nor a `Result`.

use std::cell::Cell;
use std::panic::resume_unwind;

use tenon_abi::Void;

/// A millisecond or less of most kernels, beside which asking the host costs nothing.
const OPERATIONS_PER_POLL: usize = 1 << 18;

/// The `should_stop` of a run or of a request, with its context.
#[derive(Clone, Copy)]
pub(crate) struct Poll(pub unsafe extern "C" fn(*const Void) -> u32, pub *const Void);

// SAFETY: the ABI lets `should_stop` be called from any thread.
unsafe impl Sync for Poll {}

/// What a checkpoint unwinds with.
pub(crate) struct Cancelled;

thread_local! {
    static POLL: Cell<Option<Poll>> = const { Cell::new(None) };
    static OPERATIONS_LEFT: Cell<usize> = const { Cell::new(0) };
}

/// That of the call which this thread is serving.
pub(crate) fn current() -> Option<Poll> {
    POLL.get()
}

/// Does `work`, whose checkpoints ask `poll`.
///
/// # Safety
///
/// The call that `poll` came with must not return before this does.
pub(crate) unsafe fn with<T>(poll: Option<Poll>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Poll>);

    impl Drop for Restore {
        fn drop(&mut self) {
            POLL.set(self.0);
        }
    }

    let _outer = Restore(POLL.replace(poll));
    work()
}

/// Ends the present run or compilation here, if its caller has cancelled it. It also tells the
/// host of an isolated backend that the work goes on.
///
/// It is [`Control::check_cancelled`](crate::Control::check_cancelled) for the loops of a long
/// layer. It unwinds the stack as a panic does, without a message, and the SDK answers the host
/// with [`Cancelled`](crate::ErrorKind::Cancelled). So call it only where a panic would be safe.
///
/// It works on the thread that the host has called, and in the tasks of
/// [`Host::parallel_for`](crate::Host::parallel_for). On other threads, and in a build with
/// `panic = "abort"`, it always returns.
pub fn checkpoint() {
    let Some(Poll(should_stop, context)) = POLL.get() else { return };
    // SAFETY: the promise made to `with`.
    if unsafe { should_stop(context) } != 0 && cfg!(panic = "unwind") && !std::thread::panicking() {
        resume_unwind(Box::new(Cancelled));
    }
}

/// A [`checkpoint`] that is cheap enough for an inner loop. It is told roughly how many arithmetic
/// operations this turn of the loop has, and asks the host only when enough have added up.
#[inline]
pub fn checkpoint_after(operations: usize) {
    let left = OPERATIONS_LEFT.get().checked_sub(operations.max(1));
    OPERATIONS_LEFT.set(left.unwrap_or(OPERATIONS_PER_POLL));
    if left.is_none() {
        checkpoint();
    }
}
