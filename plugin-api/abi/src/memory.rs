//! Memory that need not be the host's.

use abi_stable::StableAbi;

use crate::{TenonMessage, TenonStatus, TenonTensor, Void};

/// Memory that the host process can address.
pub const TENON_SOURCE_HOST_POINTER: u32 = 1;
/// A file descriptor that can be mapped, such as a dma-buf or a memfd.
pub const TENON_SOURCE_FILE_DESCRIPTOR: u32 = 2;

/// The host will read a mapping.
pub const TENON_MAP_READ: u32 = 1;
/// The host will overwrite all of a mapping.
pub const TENON_MAP_WRITE: u32 = 2;

/// Where a tensor lies in memory that is shared. It stays valid, and its owner's, for as long as
/// the handle that imported or exported it.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonExternalMemory {
    /// One of `TENON_SOURCE_*`.
    pub source: u32,
    /// The descriptor, for that source.
    pub file_descriptor: i32,
    /// The start of the memory, for that source.
    pub pointer: *mut u8,
    /// Where the tensor's first element is.
    pub offset: u64,
    /// The size of the whole memory.
    pub capacity: u64,
    /// The distance in bytes between neighbours along each axis, or null if the tensor is dense,
    /// as an exported one always is. This list is only borrowed.
    pub strides: *const u64,
}

/// Tensor handles, for a backend with `TENON_CAPABILITY_TENSOR_HANDLES`. It needs `create_handle`,
/// and either `read` and `write` or `map` and `unmap`. One run at a time uses a handle.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonHandleBlock {
    /// Allocates a tensor.
    pub create_handle: Option<
        unsafe extern "C" fn(
            network: *mut Void,
            tensor: *const TenonTensor,
            handle: *mut *mut Void,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Makes a tensor over memory that the backend does not own. After `TENON_UNSUPPORTED` the host
    /// copies instead. Between runs the owner reads and writes that memory directly, with no call
    /// of `read`, `write` or `map`. So in each run the backend must flush or invalidate whatever
    /// caches lie between: the device must see the current inputs, and the owner must see the
    /// outputs. Tensors that are never in use at the same time may be imported over the same bytes.
    pub import_memory: Option<
        unsafe extern "C" fn(
            network: *mut Void,
            tensor: *const TenonTensor,
            memory: *const TenonExternalMemory,
            handle: *mut *mut Void,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Makes a tensor over the bytes of `parent` from `offset`, a multiple of the backend's
    /// alignment. It is destroyed before its parent.
    pub create_sub_tensor: Option<
        unsafe extern "C" fn(
            parent: *mut Void,
            tensor: *const TenonTensor,
            offset: u64,
            handle: *mut *mut Void,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Destroys a handle from any of the three above.
    pub destroy_handle: Option<unsafe extern "C" fn(handle: *mut Void)>,
    /// Describes a handle's memory as one of `TENON_SOURCE_*`. After `TENON_UNSUPPORTED` the host
    /// copies.
    pub export_memory: Option<
        unsafe extern "C" fn(
            handle: *mut Void,
            source: u32,
            memory: *mut TenonExternalMemory,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Copies the whole tensor to the host, densely.
    pub read: Option<
        unsafe extern "C" fn(
            handle: *mut Void,
            data: *mut u8,
            size: u64,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Copies the whole tensor from the host.
    pub write: Option<
        unsafe extern "C" fn(
            handle: *mut Void,
            data: *const u8,
            size: u64,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Makes the whole tensor addressable, densely, for one of `TENON_MAP_*`.
    pub map: Option<
        unsafe extern "C" fn(
            handle: *mut Void,
            access: u32,
            data: *mut *mut u8,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Follows each `map` that succeeded.
    pub unmap: Option<
        unsafe extern "C" fn(handle: *mut Void, message: *const TenonMessage) -> TenonStatus,
    >,
}
