//! The newest version of each operator whose meaning is known: that of LiteRT 2.4.
//!
//! A converter raises an operator's version when a file uses something that an older reader would
//! get wrong. Before raising a number here, honour or refuse what the version adds.

use crate::Result;
use crate::error::ensure;

/// An operator that is not listed has only its first version.
#[rustfmt::skip]
pub(super) const NEWEST: &[(i32, &[&str])] = &[
    (2, &["COS", "DEPTH_TO_SPACE", "DIV", "EXP", "FAKE_QUANT", "FLOOR_MOD", "L2_NORMALIZATION",
          "LEAKY_RELU", "LESS_EQUAL", "LOG", "LOG_SOFTMAX", "RANGE", "REDUCE_PROD", "SELECT_V2",
          "SIGN", "SIN", "SPACE_TO_DEPTH", "SQRT", "SQUARED_DIFFERENCE", "SQUEEZE", "SUM", "WHERE",
          "Landmarks2TransformMatrix", "TransformLandmarks", "TransformTensorBilinear"]),
    (3, &["ARG_MAX", "ARG_MIN", "AVERAGE_POOL_2D", "BIDIRECTIONAL_SEQUENCE_LSTM",
          "BIDIRECTIONAL_SEQUENCE_RNN", "FLOOR_DIV", "GELU", "GREATER", "GREATER_EQUAL", "LESS",
          "LOGISTIC", "MAX_POOL_2D", "MEAN", "MIRROR_PAD", "REDUCE_MAX", "REDUCE_MIN", "RELU",
          "RELU6", "RNN", "RSQRT", "SPARSE_TO_DENSE", "SPLIT_V", "TANH", "TILE", "TOPK_V2",
          "UNIDIRECTIONAL_SEQUENCE_RNN"]),
    (4, &["BATCH_TO_SPACE_ND", "LSTM", "MAXIMUM", "MINIMUM", "NOT_EQUAL", "RESIZE_BILINEAR",
          "RESIZE_NEAREST_NEIGHBOR", "REVERSE_V2", "SELECT", "SOFTMAX", "SPACE_TO_BATCH_ND", "SVDF",
          "UNIDIRECTIONAL_SEQUENCE_LSTM"]),
    (5, &["ABS", "BATCH_MATMUL", "BROADCAST_TO", "EQUAL", "FILL", "PACK", "SPLIT", "SUB",
          "TRANSPOSE_CONV"]),
    (6, &["ADD", "DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP", "GATHER_ND", "PAD", "PADV2",
          "QUANTIZE", "UNPACK"]),
    (7, &["CONCATENATION", "DEPTHWISE_CONV_2D"]),
    (8, &["CONV_2D", "GATHER", "MUL", "SLICE", "STRIDED_SLICE"]),
    (9, &["TRANSPOSE"]),
    (10, &["CAST", "DEQUANTIZE"]),
    (17, &["FULLY_CONNECTED"]),
];

pub(super) fn check(operator: &str, version: i32) -> Result<()> {
    let listed = NEWEST.iter().find(|(_, operators)| operators.contains(&operator));
    let newest = listed.map_or(1, |&(newest, _)| newest);
    ensure!(
        version <= newest,
        "it has version {version}, and Tenon knows it up to {newest}; use a newer Tenon, or \
         convert the model with an older converter"
    );
    Ok(())
}
