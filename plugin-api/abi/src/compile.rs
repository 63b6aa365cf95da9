//! From a subgraph to a workload.

use std::ffi::c_char;

use abi_stable::StableAbi;

use crate::{TenonGraph, TenonMessage, TenonStatus, TenonTensor, Void};

/// For `compile`: the bytes are not kept, and go only to this instance's next `create_workload` for
/// the subgraph. A backend that holds on to what it has compiled need not serialise it.
pub const TENON_COMPILE_TRANSIENT: u32 = 1;

/// A piece of working memory that is needed from one step to another, inclusive.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonMemoryBlock {
    /// The size in bytes.
    pub size: u64,
    /// Set by `plan_memory`, to a multiple of 64.
    pub offset: u64,
    /// The first step that uses it.
    pub first_step: u32,
    /// The last step that uses it.
    pub last_step: u32,
}

/// A request to compile a subgraph, or to make its workload.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonCompile {
    /// The size of this struct in the host.
    pub size: u32,
    /// `TENON_COMPILE_*` bits.
    pub flags: u32,
    /// The subgraph, with the backend's substitutions made.
    pub graph: *const TenonGraph,
    /// For `create_workload`: what `compile` gave for this subgraph, perhaps in another process or
    /// on another machine. Otherwise null.
    pub compiled: *const u8,
    /// The length of `compiled`.
    pub compiled_size: u64,
    /// The time left until the caller's deadline, or `UINT64_MAX`.
    pub timeout_ns: u64,
    /// The first argument of each function below.
    pub context: *const Void,
    /// Not zero once the caller has cancelled, or the deadline has passed.
    pub should_stop: unsafe extern "C" fn(context: *const Void) -> u32,
    /// Tells the user how far the work is, from 0 to 1.
    pub progress: unsafe extern "C" fn(context: *const Void, fraction: f32),
    /// Lays blocks out with the host's memory strategy, so that those needed at once do not
    /// overlap. Returns the total size, or `UINT64_MAX` on failure.
    pub plan_memory: unsafe extern "C" fn(
        context: *const Void,
        blocks: *mut TenonMemoryBlock,
        count: u32,
    ) -> u64,
}

/// A new workload. It arrives zeroed but for `size`.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonWorkload {
    /// The size of this struct in the host.
    pub size: u32,
    /// The backend's object, which it keeps unchanged while runs share it.
    pub object: *mut Void,
    /// The host memory that each run needs for itself.
    pub scratch_size: u64,
    /// What the workload holds on the device, which counts against the memory budget. What it
    /// shares with an earlier workload, such as weights, is left out.
    pub device_size: u64,
}

/// Takes a backend's changes to a subgraph. Layers that are not mentioned are kept.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonOptimization {
    /// The size of this struct in the host.
    pub size: u32,
    /// The first argument of each function below.
    pub context: *mut Void,
    /// Gives layers to the next backend. The host then asks again about what is left.
    pub hand_back: unsafe extern "C" fn(
        context: *mut Void,
        layers: *const u32,
        layer_count: u32,
        reason: *const c_char,
    ),
    /// Replaces layers by a graph, often of one custom layer. `inputs` and `outputs` name the
    /// subgraph's tensor for each input and output of `replacement`.
    pub substitute: unsafe extern "C" fn(
        context: *mut Void,
        layers: *const u32,
        layer_count: u32,
        replacement: *const TenonGraph,
        inputs: *const u32,
        outputs: *const u32,
    ),
}

/// Takes the descriptions of a custom layer's outputs.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonTensorSink {
    /// The first argument of `push`.
    pub context: *mut Void,
    /// Copies the description of the next output.
    pub push: unsafe extern "C" fn(context: *mut Void, tensor: *const TenonTensor),
}

/// Takes compiled bytes.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonByteSink {
    /// The first argument of `append`.
    pub context: *mut Void,
    /// Copies the next bytes.
    pub append: unsafe extern "C" fn(context: *mut Void, data: *const u8, size: u64),
}

/// The steps before `create_workload`.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonCompilerBlock {
    /// The shape rule of the one custom layer in `graph`, whose outputs are as the model declares
    /// them. `TENON_UNSUPPORTED` leaves them so.
    pub infer_custom: Option<
        unsafe extern "C" fn(
            backend: *mut Void,
            graph: *const TenonGraph,
            outputs: *const TenonTensorSink,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Lets the backend fuse or hand back parts of a subgraph that was placed on it. The host
    /// validates the reply; an invalid one, like a failure, hands back everything.
    pub optimize_subgraph: Option<
        unsafe extern "C" fn(
            backend: *mut Void,
            graph: *const TenonGraph,
            reply: *const TenonOptimization,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Does the slow part of making a workload, and gives its result as bytes.
    pub compile: Option<
        unsafe extern "C" fn(
            network: *mut Void,
            request: *const TenonCompile,
            compiled: *const TenonByteSink,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
}
