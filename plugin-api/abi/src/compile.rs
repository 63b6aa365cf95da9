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

/// A request that can take layers back. Since level 2, a `TenonCompile` is the `base` of this struct
/// if its `size` covers all of it. A plugin of level 1 may use it after the same test.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonCompile2 {
    /// The request.
    pub base: TenonCompile,
    /// Gives layers of `base.graph` to the next backend, and takes `base.context`. Name every layer
    /// that the compiler rejects, in any number of calls, and then return `TENON_UNSUPPORTED`. The
    /// host asks again about the other layers, and caches what `compile` has handed back.
    pub hand_back: unsafe extern "C" fn(
        context: *const Void,
        layers: *const u32,
        layer_count: u32,
        reason: *const c_char,
    ),
}

/// A new workload. The struct arrives zeroed except for `size`.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonWorkload {
    /// The size of this struct in the host.
    pub size: u32,
    /// The backend's object, which it keeps unchanged while runs share it.
    pub object: *mut Void,
    /// The host memory that each run needs for itself.
    pub scratch_size: u64,
    /// The bytes of device memory that this workload has newly allocated, which count against
    /// `memory_budget`. Leave out memory that an earlier workload has reported, such as shared
    /// weights.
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
    /// The shape rule of the one custom layer in `graph`. The layer's outputs arrive as the model
    /// declares them, and stay that way if the entry returns `TENON_UNSUPPORTED`.
    pub infer_custom: Option<
        unsafe extern "C" fn(
            backend: *mut Void,
            graph: *const TenonGraph,
            outputs: *const TenonTensorSink,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Lets the backend fuse layers of a subgraph that was placed on it, or hand layers back to the
    /// host. If the entry fails or its reply is invalid, the whole subgraph goes to the next
    /// backend. A backend that never does either should leave this null, which makes planning
    /// faster.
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
