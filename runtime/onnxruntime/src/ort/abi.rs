//! The tables of a plugin execution provider, as of API 24, which `ort-sys` does not declare.
//!
//! Each begins with the version that it was written for, so that ONNX Runtime reads no further.

use std::ffi::{c_char, c_void};

use ort_sys::{
    OrtEpDevice, OrtGraph, OrtHardwareDevice, OrtKernelContext, OrtKeyValuePairs, OrtLogger,
    OrtNode, OrtSessionOptions, OrtStatusPtr as Status,
};

/// An optional entry that Tenon leaves null, or one of ONNX Runtime's that it does not call.
pub type Unused = Option<unsafe extern "system" fn()>;

/// `OrtEpGraphSupportInfo`.
#[repr(C)]
pub struct SupportInfo([u8; 0]);

/// The start of `OrtEpApi`.
#[repr(C)]
pub struct EpApi {
    pub create_device: unsafe extern "system" fn(
        factory: *mut Factory,
        hardware: *const OrtHardwareDevice,
        metadata: *const OrtKeyValuePairs,
        options: *const OrtKeyValuePairs,
        device: *mut *mut OrtEpDevice,
    ) -> Status,
    release_device: Unused,
    pub add_nodes_to_fuse: unsafe extern "system" fn(
        support: *mut SupportInfo,
        nodes: *const *const OrtNode,
        count: usize,
        options: *const FusionOptions,
    ) -> Status,
}

/// `OrtNodeFusionOptions`.
#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}

/// `OrtEpFactory`.
#[repr(C)]
pub struct Factory {
    pub version: u32,
    pub name: extern "system" fn(*const Self) -> *const c_char,
    pub vendor: extern "system" fn(*const Self) -> *const c_char,
    pub supported_devices: unsafe extern "system" fn(
        this: *mut Self,
        hardware: *const *const OrtHardwareDevice,
        hardware_count: usize,
        devices: *mut *mut OrtEpDevice,
        room: usize,
        count: *mut usize,
    ) -> Status,
    pub create_provider: unsafe extern "system" fn(
        this: *mut Self,
        hardware: *const *const OrtHardwareDevice,
        metadata: *const *const OrtKeyValuePairs,
        count: usize,
        options: *const OrtSessionOptions,
        logger: *const OrtLogger,
        provider: *mut *mut Provider,
    ) -> Status,
    pub release_provider: unsafe extern "system" fn(*mut Self, *mut Provider),
    pub vendor_id: extern "system" fn(*const Self) -> u32,
    pub own_version: extern "system" fn(*const Self) -> *const c_char,
    /// The check of a compiled model's compatibility, and the two entries of an allocator.
    pub unused: [Unused; 3],
    pub create_data_transfer: unsafe extern "system" fn(*mut Self, *mut *mut c_void) -> Status,
    pub is_stream_aware: extern "system" fn(*const Self) -> bool,
    /// Streams, details of unsuitable hardware, imported resources, and two for custom operators.
    pub more_unused: [Unused; 5],
}

/// `OrtEp`.
#[repr(C)]
pub struct Provider {
    pub version: u32,
    pub name: extern "system" fn(*const Self) -> *const c_char,
    pub capability:
        unsafe extern "system" fn(*mut Self, *const OrtGraph, *mut SupportInfo) -> Status,
    pub compile: unsafe extern "system" fn(
        this: *mut Self,
        graphs: *const *const OrtGraph,
        fused_nodes: *const *const OrtNode,
        count: usize,
        kernels: *mut *mut Kernel,
        context_nodes: *mut *mut OrtNode,
    ) -> Status,
    pub release_kernels: unsafe extern "system" fn(*mut Self, *mut *mut Kernel, usize),
    /// From `GetPreferredDataLayout` to `IsConcurrentRunSupported`. By default the layout is the
    /// file's, and runs may be concurrent.
    pub unused: [Unused; 10],
}

/// `OrtNodeComputeInfo`.
#[repr(C)]
pub struct Kernel {
    pub version: u32,
    pub create_state: unsafe extern "system" fn(*mut Self, *mut c_void, *mut *mut c_void) -> Status,
    pub compute: unsafe extern "system" fn(*mut Self, *mut c_void, *mut OrtKernelContext) -> Status,
    pub release_state: extern "system" fn(*mut Self, *mut c_void),
}
