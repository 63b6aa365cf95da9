//! Making a backend, and what it says of itself.

use std::ffi::c_char;

use abi_stable::StableAbi;

use crate::{TenonMessage, TenonServices, TenonStatus, Void};

/// The backend is used only when the user names it.
pub const TENON_PLUGIN_ONLY_WHEN_NAMED: u32 = 1;
/// Every entry of an instance, from `create` to `destroy`, is called on one and the same thread.
pub const TENON_PLUGIN_SINGLE_THREADED: u32 = 2;

/// `true` or `false`.
pub const TENON_OPTION_BOOL: u32 = 1;
/// A whole number.
pub const TENON_OPTION_INTEGER: u32 = 2;
/// A real number.
pub const TENON_OPTION_REAL: u32 = 3;
/// Any text, or one of the option's choices.
pub const TENON_OPTION_TEXT: u32 = 4;

/// The instance will only compile, for the target that its options name. It needs no device,
/// unless its compiler is part of the device's driver.
pub const TENON_SETUP_COMPILE_ONLY: u32 = 1;

/// Workloads take and give the backend's tensor handles, not host memory. See `TenonHandleBlock`.
pub const TENON_CAPABILITY_TENSOR_HANDLES: u32 = 1;
/// `compile` is called before `create_workload`, and its bytes are cached.
pub const TENON_CAPABILITY_COMPILES: u32 = 2;
/// `submit` and `wait` are called instead of `run`.
pub const TENON_CAPABILITY_QUEUES: u32 = 4;
/// The backend gets every layer of a graph, or none.
pub const TENON_CAPABILITY_ALL_OR_NOTHING: u32 = 8;
/// `create_sub_tensor` works.
pub const TENON_CAPABILITY_SUB_TENSORS: u32 = 16;
/// `submit` honours `fences`, so the host does not wait between two workloads of this backend. The
/// backend's tickets must be unique within a network. A backend that runs all submissions in order
/// on one queue honours fences without reading them.
pub const TENON_CAPABILITY_FENCES: u32 = 32;
/// The backend calls a constant's `load` whenever it needs a constant whose `data` is null. Weights
/// that the backend packs into its own form then take no memory in the host.
pub const TENON_CAPABILITY_LOADS_CONSTANTS: u32 = 256;
/// Workloads are small and quick to make, and those of a network share their packed weights. The
/// host then keeps the plans of many shapes. It may also skip `supports` and `optimize_subgraph`,
/// and offer a whole graph to `create_workload`, which must answer `TENON_UNSUPPORTED` if the
/// backend does not run every layer. Since level 2.
pub const TENON_CAPABILITY_LIGHT_WORKLOADS: u32 = 512;

/// A setting that a backend offers. The host checks values against it.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonOption {
    /// What follows `Backend.` in the user's setting.
    pub name: *const c_char,
    /// One line for the user.
    pub help: *const c_char,
    /// The default, as a user would write it.
    pub default_value: *const c_char,
    /// The values allowed, with `|` between them, or null for any.
    pub choices: *const c_char,
    /// One of `TENON_OPTION_*`.
    pub option_type: u32,
}

/// The value of an option.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonOptionValue {
    /// As the user wrote it, or the default.
    pub text: *const c_char,
    /// The value of an integer option; 0 or 1 for a bool.
    pub integer: i64,
    /// The value of a real option.
    pub real: f64,
}

/// What an instance is made from.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonSetup {
    /// The size of this struct in the host.
    pub size: u32,
    /// `TENON_SETUP_*` bits.
    pub flags: u32,
    /// May be kept.
    pub services: *const TenonServices,
    /// One value for each declared option, in the order of the declarations.
    pub options: *const TenonOptionValue,
}

/// A fact about a backend, which is shown to users.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonProperty {
    /// What it is about.
    pub name: *const c_char,
    /// The fact.
    pub value: *const c_char,
}

/// What an instance can do and what it needs. The struct arrives zeroed except for `size`, and zero
/// always means "none" or "no limit". Whatever it points at must last until the instance is
/// destroyed.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonCapabilities {
    /// The size of this struct in the host.
    pub size: u32,
    /// `TENON_CAPABILITY_*` bits.
    pub flags: u32,
    /// The most workloads that may be running, or be submitted and not yet waited for, at once.
    pub concurrent_runs: u32,
    /// The alignment that host buffers need beyond their elements': a power of two, up to 4096.
    pub alignment: u32,
    /// How many bytes the backend may read past the end of a run's host buffers. Constants are not
    /// padded, and must not be read past their end.
    pub over_read: u32,
    /// The `TENON_SOURCE_*` bits that `import_memory` takes.
    pub import_sources: u32,
    /// The `TENON_SOURCE_*` bits that `export_memory` gives.
    pub export_sources: u32,
    /// The length of `properties`.
    pub property_count: u32,
    /// The most bytes that all networks together may hold in handles and workloads.
    pub memory_budget: u64,
    /// Names the hardware and driver. Cached bytes are only offered under the same fingerprint.
    pub fingerprint: *const c_char,
    /// Facts about the backend, which are shown to users. The host also acts on these:
    ///
    /// - `min_subgraph_size`, a count: a smaller subgraph is not worth the trip to the device;
    /// - `run_time_options`, names joined by `|`: the options that do not affect compiling;
    /// - `self_contained_bytes`, `true`: `create_workload` loads no constant, so a compiled file
    ///   omits them. It needs `TENON_CAPABILITY_LOADS_CONSTANTS`;
    /// - `weight_independent_bytes`, `true`: `compile` reads no constant, scale or zero point, so
    ///   cached bytes serve any weights;
    /// - `portable_bytes`, `true`: a compiled file's bytes are offered under any fingerprint;
    /// - `fork_safe`, `true`: a forked child may use this instance's queue and handles;
    /// - `hidden_keys`, `ignored`: NaN in the keys that `Attention` hides reaches no result;
    /// - `float_arithmetic`, `float16`; `rounding_steps`, `1` or `2`; `nan`, `unspecified`:
    ///   arithmetic that `tenon check` and `tenon diff` must allow for.
    pub properties: *const TenonProperty,
}

/// The life of a backend. Each runtime in a process makes an instance of its own.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonInstanceBlock {
    /// Higher is asked first. `CpuAcc` has 100.
    pub priority: i32,
    /// `TENON_PLUGIN_*` bits.
    pub flags: u32,
    /// The settings offered.
    pub options: *const TenonOption,
    /// The length of `options`.
    pub option_count: u32,
    /// Makes an instance, or says why the backend is `TENON_UNAVAILABLE`. If this entry is null,
    /// the other entries get null as `backend`.
    pub create: Option<
        unsafe extern "C" fn(
            setup: *const TenonSetup,
            backend: *mut *mut Void,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Called last, after everything that the instance made has been destroyed.
    pub destroy: Option<unsafe extern "C" fn(backend: *mut Void)>,
    /// Called once, after `create`.
    pub describe:
        Option<unsafe extern "C" fn(backend: *mut Void, capabilities: *mut TenonCapabilities)>,
}
