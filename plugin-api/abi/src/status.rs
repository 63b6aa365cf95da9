//! How a call ends.

use std::ffi::c_char;

use abi_stable::StableAbi;

use crate::Void;

/// How a call ended. A value that the caller does not know means `TENON_FAILED`.
pub type TenonStatus = i32;

/// Success.
pub const TENON_OK: TenonStatus = 0;
/// Any failure without a status of its own.
pub const TENON_FAILED: TenonStatus = 1;
/// The backend cannot do this, and another may be asked.
pub const TENON_UNSUPPORTED: TenonStatus = 2;
/// The hardware or its driver is absent.
pub const TENON_UNAVAILABLE: TenonStatus = 3;
/// The device is in use, and the same call may succeed later. The host does not retry: a busy run
/// fails, and the application decides whether to run again.
pub const TENON_BUSY: TenonStatus = 4;
/// Host or device memory ran out.
pub const TENON_OUT_OF_MEMORY: TenonStatus = 5;
/// The device is gone, with everything on it.
pub const TENON_DEVICE_LOST: TenonStatus = 6;
/// The call stopped because `should_stop` said so.
pub const TENON_CANCELLED: TenonStatus = 7;
/// The compiled bytes do not suit this backend. The host compiles again if it can.
pub const TENON_STALE: TenonStatus = 8;

/// Takes the reason for a failure.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonMessage {
    /// The first argument of `write`.
    pub context: *mut Void,
    /// Copies `text`.
    pub write: unsafe extern "C" fn(context: *mut Void, text: *const c_char),
}
