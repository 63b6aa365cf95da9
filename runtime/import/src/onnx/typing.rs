//! The data type of a node's outputs, worked out at load.
//!
//! Tracing finds every type anyway, but a port needs its type before any shape is known, and people
//! expose an intermediate tensor by adding only its name to the outputs. Tracing checks the result.

use tenon_graph::DataType::{self, Bool, Float32, Int32, Int64, Uint8};

use super::{proto, types};

/// What is known of a node's types. A sequence or an optional has the type of its elements.
pub(super) struct Typing<'a> {
    pub operator: &'a str,
    pub attributes: &'a [(&'a str, &'a proto::Attribute)],
    pub inputs: &'a [Option<DataType>],
    /// The outputs of the node's subgraph.
    pub subgraph: &'a [Option<DataType>],
}

impl Typing<'_> {
    pub fn output(&self, index: usize) -> Option<DataType> {
        let input = |index: usize| *self.inputs.get(index)?;
        let from_subgraph = |index: usize| *self.subgraph.get(index)?;
        match (self.operator, index) {
            ("Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual", _)
            | ("IsInf" | "IsNaN" | "OptionalHasElement", _)
            | ("Dropout", 1) => Some(Bool),
            ("ArgMax" | "ArgMin" | "NonMaxSuppression" | "NonZero", _)
            | ("SequenceLength" | "Shape" | "Size", _)
            | ("MaxPool" | "TopK" | "Unique", 1..) => Some(Int64),
            ("ConvInteger" | "MatMulInteger", _) | ("EmbedLayerNormalization", 1) => Some(Int32),
            ("DynamicQuantizeLinear", 1) => Some(Float32),
            ("DynamicQuantizeLinear" | "Unpack", _) => Some(Uint8),

            ("BitCast" | "Cast", _) => self.stated("to"),
            ("Bernoulli" | "EyeLike" | "RandomNormalLike" | "RandomUniformLike", _) => {
                self.stated("dtype").or(input(0))
            }
            ("RandomNormal" | "RandomUniform" | "SequenceEmpty", _) => {
                self.stated("dtype").or(Some(Float32))
            }
            ("Multinomial", _) => self.stated("dtype").or(Some(Int32)),
            ("BlackmanWindow" | "HammingWindow" | "HannWindow" | "MelWeightMatrix", _) => {
                self.stated("output_datatype").or(Some(Float32))
            }
            ("ConstantOfShape", _) => self.stated("value").or(Some(Float32)),
            ("LayerNormalization", 1..) => self.stated("stash_type").or(Some(Float32)),
            ("Pack", _) => self.stated("output_type").or(Some(Uint8)),
            ("DequantizePacked", _) => self.stated("output_dtype").or(Some(Float32)),
            ("DequantizeLinear", _) => self.stated("output_dtype").or(input(1)),
            ("QuantizeLinear", _) => input(2).or(self.stated("output_dtype")).or(Some(Uint8)),
            ("QGemm", _) => input(8).or(input(7).and(input(0))).or(Some(Float32)),

            ("CastLike" | "QLinearConcat" | "QLinearWhere" | "SequenceInsert" | "Where", _)
            | ("RMSNormalization" | "SimplifiedLayerNormalization", _) => input(1),
            ("EmbedLayerNormalization" | "GatherBlockQuantized" | "MatMulIntegerToFloat", _)
            | ("OneHot" | "QAttention", _)
            | ("Attention", 2) => input(2),
            ("BatchNormalization" | "LinearAttention", 1..) => input(3).or(input(0)),
            ("QLinearConv" | "QLinearMatMul", _) => input(7),

            ("If" | "Scan" | "SequenceMap", _) => from_subgraph(index),
            ("Loop", _) => input(2 + index).or(from_subgraph(1 + index)),
            _ => input(0),
        }
    }

    /// The type that an attribute names, or that of the tensor which it holds.
    fn stated(&self, name: &str) -> Option<DataType> {
        let (_, attribute) = self.attributes.iter().find(|(key, _)| *key == name)?;
        let held = attribute.tensor.as_ref().map(|tensor| tensor.data_type.into());
        types::data_type(held.or(attribute.integer)?).ok()
    }
}
