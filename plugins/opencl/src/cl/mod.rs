//! Owned OpenCL objects, whose calls fail with errors that the host can act on.

mod context;
mod device;
mod program;
mod queue;

use std::ffi::c_void;
use std::sync::OnceLock;

use cl3::error_codes::error_text;
pub use context::{Buffer, Context};
pub use device::Device;
pub use program::{Kernel, Program};
pub use queue::{Event, Queue};

type Outcome<T = ()> = Result<T, i32>;

/// One reference to an OpenCL object. The driver keeps the object while queued work needs it.
struct Object {
    raw: *mut c_void,
    release: unsafe fn(*mut c_void) -> Outcome,
}

// SAFETY: every call of OpenCL 1.2 is thread-safe but `clSetKernelArg`, which is unsafe here.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Drop for Object {
    fn drop(&mut self) {
        if !has_forked() {
            // SAFETY: this reference is ours. If a lost device objects, nothing can be done.
            let _ = unsafe { (self.release)(self.raw) };
        }
    }
}

const FORKED: &str = "OpenCL cannot be used after a fork";

/// Whether the driver was started by another process, with which its threads have stayed.
fn has_forked() -> bool {
    static STARTER: OnceLock<u32> = OnceLock::new();
    *STARTER.get_or_init(std::process::id) != std::process::id()
}

fn describe(call: &str, code: i32) -> String {
    format!("{call} gave {} ({code})", error_text(code))
}

/// A text that the driver has given, with its terminator.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').trim().into()
}
