//! Changes of element type. The output tensor says what is converted to.

use super::rule::{Inferred, Rule, Work, ensure, exactly, real};
use super::{BinaryFunction, Compare, Reduce, ReduceFunction, Select, UnaryFunction};
use crate::declare::{choice, layer};
use crate::{DataType, GraphBuilder, Result, Tensor, TensorId, TensorInfo};

layer! {
    /// Converts stored values to the output's data type, and ignores quantization on both sides, so
    /// it can also relabel a tensor. Floats become integers by rounding towards zero and
    /// saturating; integers wrap; whatever is not zero is true.
    Cast = 15 @ 1 {}
}

choice! {
    /// Where a value halfway between two integers goes.
    Rounding {
        /// Away from zero, as in TFLite.
        AwayFromZero = 1 @ 1,
        /// To the even one, as in ONNX.
        ToEven = 2 @ 1,
    }
}

layer! {
    /// Stores floats, or quantized values, in the output's quantization, saturating.
    Quantize = 16 @ 1 {
        /// Where ties go.
        1 @ 1 => rounding: Rounding = Rounding::AwayFromZero,
    }
}

layer! {
    /// Gives the real values of a quantized tensor, as floats.
    Dequantize = 17 @ 1 {}
}

layer! {
    /// Quantizes `Float32` values by their own range, widened to hold zero, with ties to even. The
    /// outputs are the plain `Uint8` values, then the `Float32` scale and the `Uint8` zero point,
    /// both of rank 0. If every value is zero, the scale is 1.
    DynamicQuantize = 41 @ 1 {}
}

impl Rule for Cast {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        Ok(vec![input.clone()])
    }

    fn allows(&self, _: &TensorInfo, _: &TensorInfo) -> bool {
        true
    }
}

impl Rule for Quantize {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        real(input)?;
        Ok(vec![input.clone()])
    }

    fn allows(&self, _: &TensorInfo, declared: &TensorInfo) -> bool {
        declared.quantization().is_some()
    }
}

impl Rule for Dequantize {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        ensure!(input.quantization().is_some(), "{input} is not quantized");
        Ok(vec![TensorInfo::new(DataType::Float32, input.shape())])
    }

    fn allows(&self, _: &TensorInfo, declared: &TensorInfo) -> bool {
        declared.data_type().is_float()
    }
}

impl Rule for DynamicQuantize {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        ensure!(input.data_type() == DataType::Float32, "it needs float32, not {input}");
        Ok(vec![
            TensorInfo::new(DataType::Uint8, input.shape()),
            TensorInfo::new(DataType::Float32, []),
            TensorInfo::new(DataType::Uint8, []),
        ])
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        use BinaryFunction::{Add, Div, Max, Min, Sub};
        let rank = b.info(inputs[0]).rank();
        let mut constant = |value: f32| b.constant(Tensor::from_slice(vec![1; rank], &[value])?);
        let (zero, one, levels) = (constant(0.0)?, constant(1.0)?, constant(255.0)?);
        let over_all = |function| Reduce::new().function(function).axes((0..rank).collect());
        let least = b.add(over_all(ReduceFunction::Min), inputs)?;
        let least = b.add(Min, &[least, zero])?;
        let greatest = b.add(over_all(ReduceFunction::Max), inputs)?;
        let greatest = b.add(Max, &[greatest, zero])?;
        let range = b.add(Sub, &[greatest, least])?;
        let scale = b.add(Div, &[range, levels])?;
        let is_flat = b.add(Compare::new(), &[scale, zero])?;
        let scale = b.add(Select::new(), &[is_flat, one, scale])?;

        let mut steps = |x| b.add(Div, &[x, scale]).and_then(|x| b.add(UnaryFunction::Round, &[x]));
        let (below_zero, values) = (steps(least)?, steps(inputs[0])?);
        let zero_point = b.add(Sub, &[zero, below_zero])?;
        let values = b.add(Add, &[values, zero_point])?;
        let mut to_byte = |x| b.add_as(Cast::new(), &[x], DataType::Uint8, None);
        let (values, zero_point) = (to_byte(values)?, to_byte(zero_point)?);
        Ok(Some(vec![values, b.reshape(scale, [])?, b.reshape(zero_point, [])?]))
    }
}
