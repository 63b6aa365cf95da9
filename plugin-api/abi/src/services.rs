//! What the host lends a backend.

use std::ffi::c_char;

use abi_stable::StableAbi;

use crate::Void;

/// Something failed.
pub const TENON_LOG_ERROR: u32 = 1;
/// Something that the user should know.
pub const TENON_LOG_WARNING: u32 = 2;
/// A notable step.
pub const TENON_LOG_INFO: u32 = 3;
/// Detail for the backend's author.
pub const TENON_LOG_DEBUG: u32 = 4;

/// The host's threads, log and memory. The table belongs to one backend instance, and stays valid
/// until that instance is destroyed and every `retain` is released. A library with a thread pool of
/// its own may keep that pool, and should size it by `thread_count`.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonServices {
    /// The size of this struct in the host.
    pub size: u32,
    /// The most tasks that one `parallel_for` runs at once.
    pub thread_count: u32,
    /// The first argument of each function below.
    pub context: *const Void,
    /// Calls `task` once for each index below `count`, and returns when all are done. The calling
    /// thread takes part. `worker` is below `thread_count`, and differs between tasks of this call
    /// that run at once. Neighbouring indices tend to go to one worker.
    pub parallel_for:
        unsafe extern "C" fn(context: *const Void, count: u64, task: *const TenonTask),
    /// Writes a line to the host's log at one of `TENON_LOG_*`.
    pub log: unsafe extern "C" fn(context: *const Void, level: u32, text: *const c_char),
    /// Zeroed memory from the allocator that the host chose for this backend, or null. `size` is
    /// not zero and `alignment` is a power of two.
    pub allocate: unsafe extern "C" fn(context: *const Void, size: u64, alignment: u64) -> *mut u8,
    /// Gives back what `allocate` returned for this size and alignment.
    pub free: unsafe extern "C" fn(context: *const Void, data: *mut u8, size: u64, alignment: u64),
    /// Keeps this table valid until a matching `release`.
    pub retain: unsafe extern "C" fn(context: *const Void),
    /// Undoes one `retain`.
    pub release: unsafe extern "C" fn(context: *const Void),
}

/// The body of a parallel loop.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonTask {
    /// The first argument of `call`.
    pub context: *mut Void,
    /// Does the work of one index.
    pub call: unsafe extern "C" fn(context: *mut Void, index: u64, worker: u32),
}
