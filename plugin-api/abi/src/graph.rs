//! Graphs as they cross the boundary. New layers and attributes change none of these structs.

use std::ffi::c_char;

use abi_stable::StableAbi;

use crate::Void;

/// An attribute's values are `int64_t`.
pub const TENON_ATTRIBUTE_INTS: u32 = 1;
/// An attribute's values are `float`.
pub const TENON_ATTRIBUTE_FLOATS: u32 = 2;
/// An attribute's values are bytes, with no zero at their end.
pub const TENON_ATTRIBUTE_BYTES: u32 = 3;
/// An attribute's one value is a constant `TenonTensor` without attributes of its own. Only a
/// tensor's scales and zero points can have this type. The scales are then float32, float16 or
/// bfloat16, in any shape. Their zero points are either one integer for all, or a tensor of
/// integers in the shape of the scales, whose last axis may be longer; the extra elements are
/// ignored. A plugin that loads such scales itself must check that they are finite. Since level 2.
pub const TENON_ATTRIBUTE_TENSOR: u32 = 4;

/// A quantized tensor's scales, as floats: `real = scale * (stored - zero_point)`.
pub const TENON_TENSOR_SCALES: u32 = 1;
/// One zero point for each scale, as integers. Default: zeros.
pub const TENON_TENSOR_ZERO_POINTS: u32 = 2;
/// The axis along which the scales vary. Default: one scale for the whole tensor.
pub const TENON_TENSOR_QUANTIZED_AXIS: u32 = 3;
/// Block quantization: this many consecutive elements along the quantized axis share a scale.
pub const TENON_TENSOR_BLOCK_SIZE: u32 = 4;

/// A keyed list of values. An attribute that is at its default is left out. The readers in
/// `tenon_layers.h` give a layer's attributes typed, and with the defaults filled in.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonAttribute {
    /// Not zero, and unique among the attributes of a tensor, or of a kind of layer.
    pub key: u32,
    /// One of `TENON_ATTRIBUTE_*`.
    pub value_type: u32,
    /// The number of values.
    pub count: u64,
    /// The values.
    pub values: *const Void,
}

/// The data of a constant tensor.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonConstant {
    /// Equal ids mean equal bytes, in every subgraph and at every shape of a network.
    pub id: u64,
    /// Aligned to the element type. `over_read` does not pad it, so never read past its end. Given
    /// to `create_workload`, it stays valid until that workload is destroyed. Only a backend that
    /// has declared `TENON_CAPABILITY_LOADS_CONSTANTS` may find it null, and must then call `load`.
    pub data: *const u8,
    /// The size in bytes.
    pub size: u64,
    /// The argument of `retain` and `load`.
    pub owner: *const Void,
    /// Keeps `data` valid until the result is given to `release`. Null, with `release`, in a graph
    /// whose constants the receiver must copy; never null in a graph from the host.
    pub retain: Option<unsafe extern "C" fn(owner: *const Void) -> *mut Void>,
    /// Undoes one `retain` or `load`, from any thread.
    pub release: Option<unsafe extern "C" fn(retained: *mut Void)>,
    /// Makes the data and sets `data` to it, valid until the result is given to `release`. Returns
    /// null if there is no memory. `owner` may also be a result of `retain`. Any thread may call
    /// it. Never null in a graph from the host.
    pub load: Option<unsafe extern "C" fn(owner: *const Void, data: *mut *const u8) -> *mut Void>,
}

/// A tensor of fixed shape, dense and row-major.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonTensor {
    /// The name, which need not be unique.
    pub name: *const c_char,
    /// The size along each axis.
    pub shape: *const u64,
    /// Keyed by `TENON_TENSOR_*`.
    pub attributes: *const TenonAttribute,
    /// Null unless the tensor is constant.
    pub constant: *const TenonConstant,
    /// One of `TENON_DATA_TYPE_*`.
    pub data_type: u32,
    /// The length of `shape`.
    pub rank: u32,
    /// The length of `attributes`.
    pub attribute_count: u32,
}

/// An operation on tensors of a graph.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonLayer {
    /// The name, which need not be unique.
    pub name: *const c_char,
    /// Indices into the graph's tensors.
    pub inputs: *const u32,
    /// Indices into the graph's tensors.
    pub outputs: *const u32,
    /// Keyed by the constants of the layer's kind.
    pub attributes: *const TenonAttribute,
    /// One of `TENON_LAYER_*`.
    pub kind: u32,
    /// The length of `inputs`.
    pub input_count: u32,
    /// The length of `outputs`.
    pub output_count: u32,
    /// The length of `attributes`.
    pub attribute_count: u32,
}

/// Layers in an order in which they can run. A graph from the host has been validated, and holds
/// nothing newer than the plugin's level. A list of length zero may be null.
#[repr(C)]
#[derive(StableAbi)]
pub struct TenonGraph {
    /// Each is an input, a constant or the output of one layer.
    pub tensors: *const TenonTensor,
    /// The layers.
    pub layers: *const TenonLayer,
    /// The tensors that a run is given, in the order of its input buffers.
    pub inputs: *const u32,
    /// The tensors that a run writes, in the order of its output buffers. From the host, each is
    /// the output of a layer, and is listed once.
    pub outputs: *const u32,
    /// The length of `tensors`.
    pub tensor_count: u32,
    /// The length of `layers`.
    pub layer_count: u32,
    /// The length of `inputs`.
    pub input_count: u32,
    /// The length of `outputs`.
    pub output_count: u32,
}
