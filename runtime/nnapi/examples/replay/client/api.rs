//! The C API, declared as a client would, and linked by name.

use std::ffi::{c_char, c_int, c_void};

use neuralnetworks as _;

pub type Handle = *mut c_void;

#[repr(C)]
pub struct OperandType {
    pub code: i32,
    pub rank: u32,
    pub dimensions: *const u32,
    pub scale: f32,
    pub zero_point: i32,
}

#[repr(C)]
pub struct ChannelScales {
    pub axis: u32,
    pub count: u32,
    pub scales: *const f32,
}

/// Calls one of the functions below.
macro_rules! nn {
    ($name:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: callers pass null, or objects and buffers that are alive.
        unsafe { $crate::client::api::$name($($argument),*) }
    };
}

pub(crate) use nn;

macro_rules! declare {
    ($($name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        unsafe extern "C" {$(
            #[link_name = concat!("ANeuralNetworks", stringify!($name))]
            pub fn $name($(_: $parameter),*) $(-> $result)?;
        )*}
    };
}

declare! {
    _getDefaultLoopTimeout() -> u64;
    _getDevice(u32, *mut Handle) -> c_int;
    _getDeviceCount(*mut u32) -> c_int;
    _getMaximumLoopTimeout() -> u64;
    _getRuntimeFeatureLevel() -> i64;
    _getSLDriverImpl() -> *const i64;
    Burst_create(Handle, *mut Handle) -> c_int;
    Burst_free(Handle);
    Compilation_create(Handle, *mut Handle) -> c_int;
    Compilation_createForDevices(Handle, *const Handle, u32, *mut Handle) -> c_int;
    Compilation_finish(Handle) -> c_int;
    Compilation_free(Handle);
    Compilation_getPreferredMemoryAlignmentForInput(Handle, u32, *mut u32) -> c_int;
    Compilation_getPreferredMemoryAlignmentForOutput(Handle, u32, *mut u32) -> c_int;
    Compilation_getPreferredMemoryPaddingForInput(Handle, u32, *mut u32) -> c_int;
    Compilation_getPreferredMemoryPaddingForOutput(Handle, u32, *mut u32) -> c_int;
    Compilation_setCaching(Handle, *const c_char, *const u8) -> c_int;
    Compilation_setPreference(Handle, i32) -> c_int;
    Compilation_setPriority(Handle, c_int) -> c_int;
    Compilation_setTimeout(Handle, u64) -> c_int;
    Device_getExtensionSupport(Handle, *const c_char, *mut bool) -> c_int;
    Device_getFeatureLevel(Handle, *mut i64) -> c_int;
    Device_getName(Handle, *mut *const c_char) -> c_int;
    Device_getType(Handle, *mut i32) -> c_int;
    Device_getVersion(Handle, *mut *const c_char) -> c_int;
    Device_wait(Handle) -> c_int;
    Event_createFromSyncFenceFd(c_int, *mut Handle) -> c_int;
    Event_free(Handle);
    Event_getSyncFenceFd(Handle, *mut c_int) -> c_int;
    Event_wait(Handle) -> c_int;
    Execution_burstCompute(Handle, Handle) -> c_int;
    Execution_compute(Handle) -> c_int;
    Execution_create(Handle, *mut Handle) -> c_int;
    Execution_enableInputAndOutputPadding(Handle, bool) -> c_int;
    Execution_free(Handle);
    Execution_getDuration(Handle, i32, *mut u64) -> c_int;
    Execution_getOutputOperandDimensions(Handle, i32, *mut u32) -> c_int;
    Execution_getOutputOperandRank(Handle, i32, *mut u32) -> c_int;
    Execution_setInput(Handle, i32, *const OperandType, *const u8, usize) -> c_int;
    Execution_setInputFromMemory(Handle, i32, *const OperandType, Handle, usize, usize) -> c_int;
    Execution_setLoopTimeout(Handle, u64) -> c_int;
    Execution_setMeasureTiming(Handle, bool) -> c_int;
    Execution_setOutput(Handle, i32, *const OperandType, *mut u8, usize) -> c_int;
    Execution_setOutputFromMemory(Handle, i32, *const OperandType, Handle, usize, usize) -> c_int;
    Execution_setReusable(Handle, bool) -> c_int;
    Execution_setTimeout(Handle, u64) -> c_int;
    Execution_startCompute(Handle, *mut Handle) -> c_int;
    Execution_startComputeWithDependencies(Handle, *const Handle, u32, u64, *mut Handle) -> c_int;
    MemoryDesc_addInputRole(Handle, Handle, u32, f32) -> c_int;
    MemoryDesc_addOutputRole(Handle, Handle, u32, f32) -> c_int;
    MemoryDesc_create(*mut Handle) -> c_int;
    MemoryDesc_finish(Handle) -> c_int;
    MemoryDesc_free(Handle);
    MemoryDesc_setDimensions(Handle, u32, *const u32) -> c_int;
    Memory_copy(Handle, Handle) -> c_int;
    Memory_createFromAHardwareBuffer(*const c_void, *mut Handle) -> c_int;
    Memory_createFromDesc(Handle, *mut Handle) -> c_int;
    Memory_createFromFd(usize, c_int, c_int, usize, *mut Handle) -> c_int;
    Memory_free(Handle);
    Model_addOperand(Handle, *const OperandType) -> c_int;
    Model_addOperation(Handle, i32, u32, *const u32, u32, *const u32) -> c_int;
    Model_create(*mut Handle) -> c_int;
    Model_finish(Handle) -> c_int;
    Model_free(Handle);
    Model_getExtensionOperandType(Handle, *const c_char, u16, *mut i32) -> c_int;
    Model_getExtensionOperationType(Handle, *const c_char, u16, *mut i32) -> c_int;
    Model_getSupportedOperationsForDevices(Handle, *const Handle, u32, *mut bool) -> c_int;
    Model_identifyInputsAndOutputs(Handle, u32, *const u32, u32, *const u32) -> c_int;
    Model_relaxComputationFloat32toFloat16(Handle, bool) -> c_int;
    Model_setOperandExtensionData(Handle, i32, *const c_void, usize) -> c_int;
    Model_setOperandSymmPerChannelQuantParams(Handle, i32, *const ChannelScales) -> c_int;
    Model_setOperandValue(Handle, i32, *const u8, usize) -> c_int;
    Model_setOperandValueFromMemory(Handle, i32, Handle, usize, usize) -> c_int;
    Model_setOperandValueFromModel(Handle, i32, Handle) -> c_int;
}

const OPERAND_TYPES: &str = "\
    FLOAT32 INT32 UINT32 TENSOR_FLOAT32 TENSOR_INT32 TENSOR_QUANT8_ASYMM BOOL \
    TENSOR_QUANT16_SYMM TENSOR_FLOAT16 TENSOR_BOOL8 FLOAT16 TENSOR_QUANT8_SYMM_PER_CHANNEL \
    TENSOR_QUANT16_ASYMM TENSOR_QUANT8_SYMM TENSOR_QUANT8_ASYMM_SIGNED SUBGRAPH";

const OPERATIONS: &str = "\
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE \
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D \
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU1 RELU6 \
    RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH BATCH_TO_SPACE_ND DIV MEAN PAD \
    SPACE_TO_BATCH_ND SQUEEZE STRIDED_SLICE SUB TRANSPOSE ABS ARGMAX ARGMIN \
    AXIS_ALIGNED_BBOX_TRANSFORM BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN \
    BOX_WITH_NMS_LIMIT CAST CHANNEL_SHUFFLE DETECTION_POSTPROCESSING EQUAL EXP EXPAND_DIMS \
    GATHER GENERATE_PROPOSALS GREATER GREATER_EQUAL GROUPED_CONV_2D HEATMAP_MAX_KEYPOINT \
    INSTANCE_NORMALIZATION LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX \
    MAXIMUM MINIMUM NEG NOT_EQUAL PAD_V2 POW PRELU QUANTIZE QUANTIZED_16BIT_LSTM \
    RANDOM_MULTINOMIAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_SUM \
    ROI_ALIGN ROI_POOLING RSQRT SELECT SIN SLICE SPLIT SQRT TILE TOPK_V2 TRANSPOSE_CONV_2D \
    UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN RESIZE_NEAREST_NEIGHBOR \
    QUANTIZED_LSTM IF WHILE ELU HARD_SWISH FILL RANK";

/// The code of an operand type or an operation, or -1.
pub fn code(name: &str) -> i32 {
    let place = |names: &str| names.split(' ').position(|known| known == name);
    place(OPERAND_TYPES).or_else(|| place(OPERATIONS)).map_or(-1, |place| place as i32)
}
