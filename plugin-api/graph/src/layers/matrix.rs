//! Matrix products.

use super::rule::{
    Inferred, Rule, Work, broadcast, check_bias, dimensions, ensure, exactly, numeric, rescaled,
    resized, size_from_end, weighted_sum, with_optional,
};
use super::weights::{are_hybrid, are_short_floats, at_least_4_bits, like_input};
use super::{BinaryFunction, Bounds, Cast, InputPrecision};
use crate::declare::layer;
use crate::schema::Level;
use crate::{DataType, GraphBuilder, TensorId, TensorInfo};

layer! {
    /// Input `[.., K]`, weights `[O, K]` and optional bias `[O]` give `[.., O]`. Quantization is as
    /// for `Conv2d`. A float input may also meet weights that are quantized in any way, which then
    /// stand for their real values. Since level 2, a `Float32` input may meet weights of 16-bit floats.
    FullyConnected = 8 @ 1 {
        /// The least and greatest result.
        1 @ 1 => activation: Bounds = Bounds::NONE,
        /// How a float input may be rounded, if the weights are quantized.
        2 @ 2 => input_precision: InputPrecision = InputPrecision::Full,
        /// Whether the weights are stored as `[K, O]`. Such weights must be floats.
        3 @ 2 => transposed_weights: bool = false,
    }
}

layer! {
    /// `[.., M, K]` times `[.., K, N]` gives `[.., M, N]`. The leading axes broadcast.
    MatMul = 9 @ 1 {
        /// Whether the first operand is stored as `[.., K, M]`.
        1 @ 1 => transpose_a: bool = false,
        /// Whether the second operand is stored as `[.., N, K]`.
        2 @ 1 => transpose_b: bool = false,
    }
}

layer! {
    /// `(a - a_zero)` times `(b - b_zero)` as `Int32`, for scales that are known only at run time.
    /// The inputs are plain 8-bit integers: `a` `[.., M, K]`, `b` `[.., K, N]`, `a_zero`
    /// `[.., M, 1]` and `b_zero` `[.., 1, N]`. A zero point has its operand's type and rank, and
    /// any of its axes may be 1. The leading axes of `a` and `b` broadcast.
    IntegerMatMul = 42 @ 1 {}
}

impl Rule for FullyConnected {
    const WORK: Work<Self> =
        Work::Combines(|_, inputs, results| [results, size_from_end(inputs[0], 1)]);
    const HAS_WEIGHTS: bool = true;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let ([input, weights], bias) = with_optional(inputs)?;
        let [rows, columns] = dimensions("weights", weights)?;
        let (units, depth) =
            if self.transposed_weights { (columns, rows) } else { (rows, columns) };
        ensure!(
            !self.transposed_weights || weights.data_type().is_float(),
            "transposed weights must be floats, not {weights}"
        );
        ensure!(
            input.shape().last() == Some(&depth),
            "the input {input} does not end in the depth of the weights {weights}"
        );
        if are_hybrid(input, weights) || are_short_floats(input, weights) {
            bias.map_or(Ok(()), |bias| check_bias(input, bias, units))?;
        } else {
            weighted_sum(input, weights, usize::from(self.transposed_weights), bias)?;
        }
        self.activation.check()?;
        Ok(vec![input.with_shape(resized(input, input.rank() - 1, units)?)])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }

    fn level(&self, inputs: &[&TensorInfo], _: &[&TensorInfo]) -> Level {
        if are_short_floats(inputs[0], inputs[1]) { 2 } else { 1 }
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> crate::Result<Option<Vec<TensorId>>> {
        let (plain, mut operands) = (Self::new().activation(self.activation), inputs.to_vec());
        if self.transposed_weights {
            operands[1] = b.transpose(operands[1], [1, 0])?;
        }
        if are_short_floats(b.info(inputs[0]), b.info(inputs[1])) {
            operands[1] = like_input(b, inputs[0], operands[1])?;
        }
        operands[1] = at_least_4_bits(b, operands[1])?;
        (plain != *self || operands != inputs).then(|| b.add_many(plain, &operands)).transpose()
    }
}

impl Rule for MatMul {
    const WORK: Work<Self> = Work::Combines(|layer, inputs, results| {
        [results, size_from_end(inputs[0], if layer.transpose_a { 2 } else { 1 })]
    });
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [a, b] = exactly(inputs)?;
        numeric(a)?;
        numeric(b)?;
        let fits = match (a.quantization(), b.quantization()) {
            (None, None) => a.data_type() == b.data_type(),
            (left, right) => left.is_some() && right.is_some(),
        };
        ensure!(fits, "it cannot multiply {a} by {b}");
        let (batch_a, [rows, depth_a]) = matrix(a, self.transpose_a)?;
        let (batch_b, [depth_b, columns]) = matrix(b, self.transpose_b)?;
        ensure!(depth_a == depth_b, "the inner sizes of {a} and {b} differ");
        let mut shape = broadcast(batch_a, batch_b)?;
        shape.extend([rows, columns]);
        Ok(vec![a.with_shape(shape)])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

impl Rule for IntegerMatMul {
    const WORK: Work<Self> =
        Work::Combines(|_, inputs, results| [results, size_from_end(inputs[0], 1)]);
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [a, b, a_zero, b_zero] = exactly(inputs)?;
        let wide = [a, b].map(|operand| TensorInfo::new(DataType::Int32, operand.shape()));
        let outputs = MatMul::new().infer(&wide.each_ref())?;
        for (operand, zero, inner) in [(a, a_zero, a.rank() - 1), (b, b_zero, b.rank() - 2)] {
            let is_bytes = matches!(operand.data_type(), DataType::Int8 | DataType::Uint8);
            ensure!(
                is_bytes && operand.quantization().is_none(),
                "it needs plain 8-bit integers, not {operand}"
            );
            let most = resized(operand, inner, 1)?;
            let fits = zero.has_elements_of(operand) && broadcast(zero.shape(), &most)? == most;
            ensure!(fits, "{zero} cannot be the zero point of {operand}");
        }
        Ok(outputs)
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> crate::Result<Option<Vec<TensorId>>> {
        let mut centred = |index: usize| {
            let mut widen = |x| b.add_as(Cast::new(), &[x], DataType::Int32, None);
            let operands = [widen(inputs[index])?, widen(inputs[index + 2])?];
            b.add(BinaryFunction::Sub, &operands)
        };
        let operands = [centred(0)?, centred(1)?];
        b.add_many(MatMul::new(), &operands).map(Some)
    }
}

fn matrix(tensor: &TensorInfo, transposed: bool) -> Result<(&[usize], [usize; 2]), String> {
    let (batch, &[rows, columns]) =
        tensor.shape().split_last_chunk().ok_or_else(|| format!("{tensor} is no matrix"))?;
    Ok((batch, if transposed { [columns, rows] } else { [rows, columns] }))
}
