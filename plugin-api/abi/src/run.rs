//! Running a workload.

use std::ffi::c_char;

use abi_stable::StableAbi;

use crate::{TenonMessage, TenonStatus, Void};

/// In an event: no particular layer.
pub const TENON_NO_LAYER: u32 = 0xffff_ffff;

/// The data of one input or output. No output overlaps another buffer of the run.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonBuffer {
    /// Host memory; null for a backend with tensor handles. An input must not be written.
    pub data: *mut u8,
    /// The size of the tensor in bytes.
    pub size: u64,
    /// One of the backend's tensor handles; null for a backend without them.
    pub handle: *mut Void,
}

/// One execution of a workload, which is its part of one inference.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonRun {
    /// The size of this struct in the host.
    pub size: u32,
    /// -1, 0 or 1: higher is more urgent.
    pub priority: i32,
    /// The length of `inputs`.
    pub input_count: u32,
    /// The length of `outputs`.
    pub output_count: u32,
    /// One for each input of the subgraph.
    pub inputs: *const TenonBuffer,
    /// One for each output of the subgraph. The backend may overwrite the list itself.
    pub outputs: *mut TenonBuffer,
    /// This run's own memory, aligned to 64 bytes. It holds whatever was left in it.
    pub scratch: *mut u8,
    /// As the workload asked for.
    pub scratch_size: u64,
    /// The time left until the caller's deadline, or `UINT64_MAX`.
    pub timeout_ns: u64,
    /// The first argument of each function below.
    pub context: *const Void,
    /// Not zero once the caller has cancelled, or the deadline has passed.
    pub should_stop: unsafe extern "C" fn(context: *const Void) -> u32,
    /// Adds an event to the profile; null unless one is being taken. `layer` is an index into the
    /// subgraph or `TENON_NO_LAYER`, and `start_ns` counts from the call of `run` or `submit`.
    pub record: Option<
        unsafe extern "C" fn(
            context: *const Void,
            name: *const c_char,
            layer: u32,
            start_ns: u64,
            duration_ns: u64,
        ),
    >,
    /// For `submit` with `TENON_CAPABILITY_FENCES`: the tickets that must finish before this run
    /// begins. Fences occur when a workload reads a tensor that an earlier workload of the same
    /// backend and network writes, and the host has not yet waited for that ticket. So a model
    /// that is one subgraph has none. The host still calls `wait` for each of these tickets later.
    pub fences: *const u64,
    /// The length of `fences`.
    pub fence_count: u32,
}

/// Running without blocking, for a backend with `TENON_CAPABILITY_QUEUES`.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonQueueBlock {
    /// Starts a run and names it by a ticket. The memory and handles that `run` points at stay
    /// valid until `wait` returns; the struct and its lists do not. A failure gives no ticket, so
    /// the device must by then have finished with whatever part of the run was queued.
    pub submit: Option<
        unsafe extern "C" fn(
            workload: *mut Void,
            run: *const TenonRun,
            ticket: *mut u64,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Called once for each ticket, also after a cancellation, with a `run` that has no buffers.
    /// Whatever it returns, the device must have finished with the run's memory.
    pub wait: Option<
        unsafe extern "C" fn(
            workload: *mut Void,
            run: *const TenonRun,
            ticket: u64,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
}
