//! The operations of feature level 5, and the operands that each takes.

use super::operand::Kind::{self, *};

pub struct OperationType {
    pub name: &'static str,
    /// What `T` may be in `forms`.
    pub types: &'static [Kind],
    /// In the notation of [`signature`](super::signature). Those of `IF` and `WHILE` depend on
    /// their models, and are not listed.
    pub forms: &'static [&'static str],
    /// The most axes that an input may have.
    pub max_rank: usize,
}

const fn op(name: &'static str, types: &'static [Kind], forms: &'static [&str]) -> OperationType {
    OperationType { name, types, forms, max_rank: usize::MAX }
}

/// One whose inputs have at most four axes.
const fn op4(name: &'static str, types: &'static [Kind], forms: &'static [&str]) -> OperationType {
    OperationType { max_rank: 4, ..op(name, types, forms) }
}

const BOOLS: &[Kind] = &[TensorBool8];
const BYTES: &[Kind] = &[TensorQuant8Asymm, TensorQuant8AsymmSigned];
const FLOATS: &[Kind] = &[TensorFloat32, TensorFloat16];
const PLAIN: &[Kind] = &[TensorFloat32, TensorFloat16, TensorInt32];
const REALS: &[Kind] = &[TensorFloat32, TensorFloat16, TensorQuant8Asymm, TensorQuant8AsymmSigned];
const NUMBERS: &[Kind] =
    &[TensorFloat32, TensorFloat16, TensorQuant8Asymm, TensorQuant8AsymmSigned, TensorInt32];
#[rustfmt::skip]
const ALL: &[Kind] = &[
    TensorFloat32, TensorFloat16, TensorQuant8Asymm, TensorQuant8AsymmSigned, TensorInt32,
    TensorBool8, TensorQuant8Symm, TensorQuant16Symm, TensorQuant16Asymm,
];

/// By code.
#[rustfmt::skip]
pub static OPERATIONS: [OperationType; 102] = [
    op4("ADD", NUMBERS, &["T T int -> T"]),
    op4("AVERAGE_POOL_2D", REALS, &["T int*9 | bool -> T", "T int*6 | bool -> T"]),
    op4("CONCATENATION", REALS, &["T+ int -> T"]),
    op4("CONV_2D", REALS, &[
        "T filter bias int*7 | bool | int int -> T",
        "T filter bias int*4 | bool | int int -> T",
    ]),
    op4("DEPTHWISE_CONV_2D", REALS, &[
        "T filter bias int*8 | bool | int int -> T",
        "T filter bias int*5 | bool | int int -> T",
    ]),
    op4("DEPTH_TO_SPACE", REALS, &["T int | bool -> T"]),
    op4("DEQUANTIZE", BYTES, &["filter/s8 -> f32/f16"]),
    op("EMBEDDING_LOOKUP", NUMBERS, &["i32 T -> T"]),
    op4("FLOOR", FLOATS, &["T -> T"]),
    op4("FULLY_CONNECTED", REALS, &["T T bias int -> T"]),
    op("HASHTABLE_LOOKUP", NUMBERS, &["i32 i32 T -> T u8"]),
    op4("L2_NORMALIZATION", REALS, &["T | int -> T"]),
    op4("L2_POOL_2D", FLOATS, &["T int*9 | bool -> T", "T int*6 | bool -> T"]),
    op4("LOCAL_RESPONSE_NORMALIZATION", FLOATS, &["T int real*3 | int -> T"]),
    op4("LOGISTIC", REALS, &["T -> T"]),
    op("LSH_PROJECTION", FLOATS, &["T any T? int -> i32"]),
    op4("LSTM", FLOATS, &["T T? T*3 T? T*3 T?*3 T? T*3 T?*2 T T int real real | T*4 -> T*4"]),
    op4("MAX_POOL_2D", REALS, &["T int*9 | bool -> T", "T int*6 | bool -> T"]),
    op4("MUL", NUMBERS, &["T T int -> T"]),
    op4("RELU", REALS, &["T -> T"]),
    op4("RELU1", REALS, &["T -> T"]),
    op4("RELU6", REALS, &["T -> T"]),
    op4("RESHAPE", NUMBERS, &["T sizes -> T"]),
    op4("RESIZE_BILINEAR", REALS, &[
        "T int int | bool | bool | bool -> T",
        "T real real | bool | bool | bool -> T",
    ]),
    op4("RNN", FLOATS, &["T*5 int -> T T"]),
    op4("SOFTMAX", REALS, &["T real | int -> T"]),
    op4("SPACE_TO_DEPTH", REALS, &["T int | bool -> T"]),
    op4("SVDF", FLOATS, &["T*3 T? T int int -> T T"]),
    op4("TANH", REALS, &["T -> T"]),
    op4("BATCH_TO_SPACE_ND", REALS, &["T sizes | bool -> T"]),
    op4("DIV", PLAIN, &["T T int -> T"]),
    op4("MEAN", REALS, &["T sizes int -> T"]),
    op4("PAD", REALS, &["T sizes -> T"]),
    op4("SPACE_TO_BATCH_ND", REALS, &["T sizes sizes | bool -> T"]),
    op4("SQUEEZE", REALS, &["T sizes? -> T"]),
    op4("STRIDED_SLICE", REALS, &["T sizes*3 int*3 -> T"]),
    op4("SUB", NUMBERS, &["T T int -> T"]),
    op4("TRANSPOSE", REALS, &["T sizes? -> T"]),
    op("ABS", PLAIN, &["T -> T"]),
    op("ARGMAX", NUMBERS, &["T int -> i32"]),
    op("ARGMIN", NUMBERS, &["T int -> i32"]),
    op4("AXIS_ALIGNED_BBOX_TRANSFORM", REALS, &["boxes T i32 boxes -> boxes"]),
    op4("BIDIRECTIONAL_SEQUENCE_LSTM", FLOATS, &[
        "T T? T*3 T? T*3 T?*3 T? T*3 T?*2 T? T*3 T? T*3 T?*3 T? T*3 T?*2 \
         T*4 T?*9 int real real bool bool T?*8 -> T | T | T*3 | T",
    ]),
    op4("BIDIRECTIONAL_SEQUENCE_RNN", FLOATS, &["T*9 T?*3 int bool bool -> T | T | T | T"]),
    op4("BOX_WITH_NMS_LIMIT", REALS, &["T boxes i32 real int int real*3 -> T boxes i32 i32"]),
    op("CAST", ALL, &["f32/f16/i32/u8 -> f32/f16/i32/u8", "T -> T"]),
    op4("CHANNEL_SHUFFLE", REALS, &["T int int -> T"]),
    op4("DETECTION_POSTPROCESSING", FLOATS, &[
        "T*3 real*4 bool int*3 real real bool -> T T i32 i32",
    ]),
    op("EQUAL", ALL, &["T T -> mask"]),
    op("EXP", FLOATS, &["T -> T"]),
    op("EXPAND_DIMS", NUMBERS, &["T int -> T"]),
    op("GATHER", NUMBERS, &["T int i32 -> T"]),
    op4("GENERATE_PROPOSALS", REALS, &[
        "T T T/s16 boxes real real int int real real bool -> T boxes i32",
    ]),
    op("GREATER", ALL, &["T T -> mask"]),
    op("GREATER_EQUAL", ALL, &["T T -> mask"]),
    op4("GROUPED_CONV_2D", REALS, &[
        "T filter bias int*8 bool -> T",
        "T filter bias int*5 bool -> T",
    ]),
    op4("HEATMAP_MAX_KEYPOINT", REALS, &["T boxes bool -> T boxes"]),
    op4("INSTANCE_NORMALIZATION", FLOATS, &["T real*3 bool -> T"]),
    op("LESS", ALL, &["T T -> mask"]),
    op("LESS_EQUAL", ALL, &["T T -> mask"]),
    op("LOG", FLOATS, &["T -> T"]),
    op("LOGICAL_AND", BOOLS, &["T T -> T"]),
    op("LOGICAL_NOT", BOOLS, &["T -> T"]),
    op("LOGICAL_OR", BOOLS, &["T T -> T"]),
    op("LOG_SOFTMAX", FLOATS, &["T real int -> T"]),
    op("MAXIMUM", NUMBERS, &["T T -> T"]),
    op("MINIMUM", NUMBERS, &["T T -> T"]),
    op("NEG", PLAIN, &["T -> T"]),
    op("NOT_EQUAL", ALL, &["T T -> mask"]),
    op4("PAD_V2", REALS, &["T sizes element -> T"]),
    op("POW", FLOATS, &["T T -> T"]),
    op("PRELU", REALS, &["T T -> T"]),
    op("QUANTIZE", FLOATS, &["T -> u8/i8"]),
    op4("QUANTIZED_16BIT_LSTM", BYTES, &["u8*9 i32*4 s16 u8 -> s16 u8"]),
    op4("RANDOM_MULTINOMIAL", FLOATS, &["T int i32 -> i32"]),
    op4("REDUCE_ALL", BOOLS, &["T sizes bool -> T"]),
    op4("REDUCE_ANY", BOOLS, &["T sizes bool -> T"]),
    op4("REDUCE_MAX", REALS, &["T sizes bool -> T"]),
    op4("REDUCE_MIN", REALS, &["T sizes bool -> T"]),
    op4("REDUCE_PROD", FLOATS, &["T sizes bool -> T"]),
    op4("REDUCE_SUM", FLOATS, &["T sizes bool -> T"]),
    op4("ROI_ALIGN", REALS, &["T boxes i32 int int real real int int bool -> T"]),
    op4("ROI_POOLING", REALS, &["T boxes i32 int int real real bool -> T"]),
    op("RSQRT", FLOATS, &["T -> T"]),
    op("SELECT", NUMBERS, &["mask T T -> T"]),
    op("SIN", FLOATS, &["T -> T"]),
    op("SLICE", NUMBERS, &["T sizes sizes -> T"]),
    op("SPLIT", NUMBERS, &["T int int -> T+"]),
    op("SQRT", FLOATS, &["T -> T"]),
    op("TILE", NUMBERS, &["T sizes -> T"]),
    op("TOPK_V2", NUMBERS, &["T int -> T i32"]),
    op4("TRANSPOSE_CONV_2D", REALS, &[
        "T filter bias int*7 bool -> T",
        "T filter bias sizes int*4 bool -> T",
    ]),
    op4("UNIDIRECTIONAL_SEQUENCE_LSTM", FLOATS, &[
        "T T? T*3 T? T*3 T?*3 T? T*3 T?*2 T T int real real bool T?*4 -> T | T T",
    ]),
    op4("UNIDIRECTIONAL_SEQUENCE_RNN", FLOATS, &["T*5 int int -> T | T"]),
    op4("RESIZE_NEAREST_NEIGHBOR", REALS, &[
        "T int int bool | bool | bool -> T",
        "T real real bool | bool | bool -> T",
    ]),
    op4("QUANTIZED_LSTM", BYTES, &[
        "i8 s8? s8*3 s8? s8*3 s16?*3 i32? i32*3 s8? i32? i8 s16 s16?*4 \
         real?*2 real*4 int real -> i8 s16 i8",
    ]),
    op("IF", ALL, &[]),
    op("WHILE", ALL, &[]),
    op("ELU", FLOATS, &["T real -> T"]),
    op("HARD_SWISH", REALS, &["T -> T"]),
    op("FILL", PLAIN, &["sizes element -> T"]),
    op("RANK", ALL, &["any -> int"]),
];
