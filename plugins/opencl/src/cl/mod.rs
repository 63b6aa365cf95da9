//! Owned OpenCL objects, whose calls fail with errors that the host can act on.

mod api;
mod context;
mod device;
mod host_range;
mod program;
mod queue;
mod status;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use api::{Raw, Release};
use bytemuck::Pod;
pub use context::{Buffer, Context};
pub use device::Device;
pub use program::{Kernel, Program};
pub use queue::{Event, Queue};
use status::{Outcome, outcome};

/// One reference to an OpenCL object. The driver keeps the object while queued work needs it.
struct Object {
    raw: Raw,
    release: Release,
}

// SAFETY: every call of OpenCL 1.2 is thread-safe but `clSetKernelArg`, which is unsafe here.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// `create` is given the place for its status.
    fn new(release: Release, create: impl FnOnce(*mut i32) -> Raw) -> Outcome<Self> {
        let mut status = 0;
        let raw = create(&raw mut status);
        outcome(status).map(|()| Self { raw, release })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if !has_forked() {
            // SAFETY: this reference is ours. If a lost device objects, nothing can be done.
            unsafe { (self.release)(self.raw) };
        }
    }
}

const FORKED: &str = "OpenCL cannot be used after a fork";

/// Whether the driver was started by another process, with which its threads have stayed.
fn has_forked() -> bool {
    static STARTER: OnceLock<u32> = OnceLock::new();
    *STARTER.get_or_init(std::process::id) != std::process::id()
}

/// One property of one object. It takes the room for the value, the value, and its real size.
trait Property: Fn(usize, *mut c_void, *mut usize) -> i32 + Sized {
    fn value<T: Pod>(self) -> Outcome<T> {
        let mut value = T::zeroed();
        outcome(self(size_of::<T>(), (&raw mut value).cast(), null_mut())).map(|()| value)
    }

    fn list<T: Pod>(self) -> Outcome<Vec<T>> {
        let mut size = 0;
        outcome(self(0, null_mut(), &raw mut size))?;
        let mut list = vec![T::zeroed(); size.div_ceil(size_of::<T>())];
        outcome(self(size, list.as_mut_ptr().cast(), null_mut())).map(|()| list)
    }

    fn text(self) -> Outcome<String> {
        Ok(String::from_utf8_lossy(&self.list()?).trim_end_matches('\0').trim().into())
    }
}

impl<F: Fn(usize, *mut c_void, *mut usize) -> i32> Property for F {}

/// # Safety
///
/// `object` must be of the kind that `query` takes, and outlive the result.
unsafe fn property(query: api::Query, object: Raw, name: u32) -> impl Property {
    // SAFETY: the caller's promise. `Property` passes only as much room as its value has.
    move |room, value, size| unsafe { query(object, name, room, value, size) }
}
