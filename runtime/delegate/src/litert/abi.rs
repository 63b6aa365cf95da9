//! The structs of LiteRT's `common.h`, named without their `TfLite` prefix.
//!
//! LiteRT only ever appends fields. A struct that it allocates ends here at the last field that
//! is used, unless it is indexed as an array.

use std::ffi::{c_char, c_int, c_void};

pub type Status = c_int;
pub const OK: Status = 0;
pub const ERROR: Status = 1;

/// The delegate's kernels work out their own shapes, so a resize need not undo them.
pub const ALLOW_DYNAMIC_TENSORS: i64 = 1;

pub const CUSTOM_OPERATOR: i32 = 32;

pub mod allocation {
    use std::ffi::c_int;

    /// In the model's file.
    pub const READ_ONLY: c_int = 1;
    /// Placed by LiteRT's planner, before the run.
    pub const ARENA: c_int = 2;
    /// Allocated by each resize.
    pub const DYNAMIC: c_int = 4;
    /// Computed while the graph is prepared, and then taken for a constant.
    pub const PREPARED: c_int = 5;
}

pub mod quantization {
    use std::ffi::c_int;

    pub const NONE: c_int = 0;
    pub const AFFINE: c_int = 1;
    pub const BLOCKWISE: c_int = 2;
}

/// `TfLiteIntArray` and `TfLiteFloatArray`.
#[repr(C)]
pub struct Array<T> {
    pub size: c_int,
    pub data: [T; 0],
}

pub type IntArray = Array<c_int>;

impl<T> Array<T> {
    /// The elements; none for a null pointer.
    ///
    /// # Safety
    ///
    /// `array` must be null, or valid and unchanged for `'a`.
    pub unsafe fn elements<'a>(array: *const Self) -> &'a [T] {
        if array.is_null() {
            return &[];
        }
        // SAFETY: the caller's promise; `size` elements follow the header.
        unsafe { slice((&raw const (*array).data).cast(), (*array).size) }
    }
}

/// `count` elements at `data`; none for a null pointer or a negative count.
///
/// # Safety
///
/// Unless `data` is null, they must be valid and unchanged for `'a`.
pub unsafe fn slice<'a, T>(data: *const T, count: impl TryInto<usize>) -> &'a [T] {
    match count.try_into() {
        // SAFETY: the caller's promise.
        Ok(count) if !data.is_null() => unsafe { std::slice::from_raw_parts(data, count) },
        _ => &[],
    }
}

#[repr(C)]
pub struct Tensor {
    pub element_type: c_int,
    pub data: *mut u8,
    pub dims: *const IntArray,
    scale: f32,
    zero_point: i32,
    pub allocation_type: c_int,
    pub bytes: usize,
    allocation: *const c_void,
    pub name: *const c_char,
    delegate: *mut Delegate,
    buffer_handle: c_int,
    data_is_stale: bool,
    pub is_variable: bool,
    pub quantization: Quantization,
    pub sparsity: *const Sparsity,
    pub dims_signature: *const IntArray,
}

#[repr(C)]
pub struct Quantization {
    pub kind: c_int,
    pub params: *const c_void,
}

#[repr(C)]
pub struct AffineQuantization {
    pub scale: *const Array<f32>,
    pub zero_point: *const IntArray,
    pub quantized_dimension: i32,
}

/// The first two are indices of tensors.
#[repr(C)]
pub struct BlockwiseQuantization {
    pub scale: i32,
    pub zero_point: i32,
    pub blocksize: i32,
}

#[repr(C)]
pub struct Sparsity {
    pub traversal_order: *const IntArray,
    pub block_map: *const IntArray,
    pub dim_metadata: *const DimensionMetadata,
    pub dim_metadata_size: c_int,
}

#[repr(C)]
pub struct DimensionMetadata {
    pub is_sparse: c_int,
    pub dense_size: c_int,
    pub array_segments: *const IntArray,
    pub array_indices: *const IntArray,
}

#[repr(C)]
pub struct Node {
    pub inputs: *const IntArray,
    pub outputs: *const IntArray,
    pub intermediates: *const IntArray,
    temporaries: *const IntArray,
    pub user_data: *mut c_void,
    pub builtin_data: *const u8,
    pub custom_initial_data: *const u8,
    pub custom_initial_data_size: c_int,
}

#[repr(C)]
pub struct Context {
    pub tensors_size: usize,
    pub get_execution_plan: unsafe extern "C" fn(*mut Self, *mut *const IntArray) -> Status,
    pub tensors: *mut Tensor,
    implementation: *mut c_void,
    /// Frees the array, with `free`.
    pub resize_tensor: unsafe extern "C" fn(*mut Self, *mut Tensor, *mut IntArray) -> Status,
    pub report_error: unsafe extern "C" fn(*mut Self, *const c_char, ...),
    add_tensors: *const c_void,
    pub get_node_and_registration: unsafe extern "C" fn(
        *mut Self,
        c_int,
        *mut *const Node,
        *mut *const Registration,
    ) -> Status,
    pub replace_node_subsets_with_delegate_kernels:
        unsafe extern "C" fn(*mut Self, Registration, *const IntArray, *mut Delegate) -> Status,
    recommended_num_threads: c_int,
    get_external_context: *const c_void,
    set_external_context: *const c_void,
    allow_fp32_relax_to_fp16: bool,
    profiler: *mut c_void,
    allocate_persistent_buffer: *const c_void,
    allocate_buffer_for_eval: *const c_void,
    request_scratch_buffer_in_arena: *const c_void,
    get_scratch_buffer: *const c_void,
    resize_tensor_explicit: *const c_void,
    pub preview_delegate_partitioning: unsafe extern "C" fn(
        *mut Self,
        *const IntArray,
        *mut *const DelegateParams,
        *mut c_int,
    ) -> Status,
}

#[repr(C)]
#[derive(Default)]
pub struct Registration {
    pub init: Option<unsafe extern "C" fn(*mut Context, *const c_char, usize) -> *mut c_void>,
    pub free: Option<unsafe extern "C" fn(*mut Context, *mut c_void)>,
    pub prepare: Option<unsafe extern "C" fn(*mut Context, *mut Node) -> Status>,
    pub invoke: Option<unsafe extern "C" fn(*mut Context, *mut Node) -> Status>,
    pub profiling_string: *const c_void,
    pub builtin_code: i32,
    pub custom_name: *const c_char,
    pub version: c_int,
    pub registration_external: *const c_void,
    pub async_kernel: *const c_void,
    pub inplace_operator: u64,
}

#[repr(C)]
pub struct DelegateParams {
    delegate: *mut Delegate,
    pub nodes_to_replace: *const IntArray,
    input_tensors: *const IntArray,
    pub output_tensors: *const IntArray,
}

#[repr(C)]
#[derive(Default)]
pub struct Delegate {
    pub data: *mut c_void,
    pub prepare: Option<unsafe extern "C" fn(*mut Context, *mut Self) -> Status>,
    pub copy_from_buffer_handle: *const c_void,
    pub copy_to_buffer_handle: *const c_void,
    pub free_buffer_handle: *const c_void,
    pub flags: i64,
    pub opaque_delegate_builder: *const c_void,
}
