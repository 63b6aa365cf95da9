//! The operators into which ONNX Runtime's optimisers fuse common patterns.

use tenon_graph::layers::{LayerNorm, ReduceFunction, UnaryFunction};
use tenon_graph::{DataType, TensorId};

use super::activation::{Activation, swish};
use super::convolution::Convolution;
use super::matrix::{Gemm, multiply};
use super::normalization::normalize_from;
use super::{Operator, op};
use crate::Result;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

const NO_STATISTICS: &str = "without the mean and the inverse deviation";

pub(super) const OPERATORS: &[Operator] = &[
    op("BiasGelu", 1, 2..=2, |_| biased(UnaryFunction::Gelu)),
    op("EmbedLayerNormalization", 1, 1..=9, embed_layer_norm).outputs(3),
    op("FastGelu", 1, 1..=2, |_| biased(UnaryFunction::GeluTanh)),
    op("FusedConv", 1, 2..=4, conv),
    op("FusedGemm", 1, 2..=3, gemm),
    op("FusedMatMul", 1, 2..=2, mat_mul),
    op("Gelu", 1, 1..=1, |_| biased(UnaryFunction::Gelu)),
    op("QuickGelu", 1, 1..=1, |node| swish(node, 1.702)),
    op("SkipLayerNormalization", 1, 3..=5, |node| skip_layer_norm(node, false))
        .outputs(4)
        .note(NO_STATISTICS),
    op("SkipSimplifiedLayerNormalization", 1, 3..=4, |node| skip_layer_norm(node, true))
        .outputs(4)
        .note(NO_STATISTICS),
    op("TransposeMatMul", 1, 2..=2, mat_mul),
];

fn biased(function: UnaryFunction) -> Result<Lowering> {
    layers(move |c| {
        if c.has(1) {
            c.compute_in_float32()?;
        }
        let (x, bias) = (c.input(0)?, c.optional(1)?);
        let x = c.offset(x, bias)?;
        c.unary(function, x)
    })
}

fn conv(node: &mut Node) -> Result<Lowering> {
    let convolution = Convolution::read(node)?;
    let mut parameters = node.floats("activation_params")?.into_iter().flatten();
    let named =
        |name: String| Activation::named(&name, |_, usual| Ok(parameters.next().unwrap_or(usual)));
    let activation = node.text("activation")?.map(named).transpose()?;
    layers(move |c| {
        c.compute_in_float32()?;
        let (operands, bias, addend) = (c.inputs()?, c.optional(2)?, c.optional(3)?);
        let y = convolution.lower(c, operands, bias)?;
        let y = c.offset(y, addend)?;
        activation.as_ref().map_or(Ok(y), |activation| activation.apply(c, y))
    })
}

fn gemm(node: &mut Node) -> Result<Lowering> {
    let (gemm, name) = (Gemm::read(node)?, node.text("activation")?);
    let parameter = |name: &str, usual| node.float(&format!("activation_{name}"), usual);
    let activation = name.map(|name| Activation::named(&name, parameter)).transpose()?;
    layers(move |c| {
        c.compute_in_float32()?;
        let (operands, addend) = (c.inputs()?, c.optional(2)?);
        let y = gemm.lower(c, operands, addend)?;
        activation.as_ref().map_or(Ok(y), |activation| activation.apply(c, y))
    })
}

fn mat_mul(node: &mut Node) -> Result<Lowering> {
    let alpha = node.float("alpha", 1.0)?;
    let mut flags = |side: &str| -> Result<_> {
        Ok((
            node.flag(&format!("transBatch{side}"), false)?,
            node.flag(&format!("trans{side}"), false)?,
        ))
    };
    let flags = [flags("A")?, flags("B")?];
    layers(move |c| {
        if alpha != 1.0 {
            c.compute_in_float32()?;
        }
        let mut operands: [_; 2] = c.inputs()?;
        for (x, (has_rows_first, is_transposed)) in operands.iter_mut().zip(flags) {
            let Some(rows) = c.rank(*x).checked_sub(2) else { continue };
            *x = c.move_axis(*x, if has_rows_first { 0 } else { rows }, rows)?;
            *x = c.move_axis(*x, rows, rows + usize::from(is_transposed))?;
        }
        let y = multiply(c, operands[0], operands[1])?;
        c.scaled(y, alpha)
    })
}

fn normalize(
    c: &mut Call,
    layer: &LayerNorm,
    x: TensorId,
    scale: TensorId,
    bias: Option<TensorId>,
) -> Result<TensorId> {
    normalize_from(c, layer, x, c.axis(x, -1)?, scale, bias)
}

fn skip_layer_norm(node: &mut Node, rms: bool) -> Result<Lowering> {
    node.refuse_output(1, "mean")?;
    node.refuse_output(2, "inv_std_var")?;
    let layer = LayerNorm::new().epsilon(node.float("epsilon", 1e-12)?).rms(rms);
    layers(move |c| {
        c.compute_in_float32()?;
        let [x, skip, scale] = c.inputs()?;
        let (shift, bias) =
            if rms { (None, c.optional(3)?) } else { (c.optional(3)?, c.optional(4)?) };
        let x = c.offset(x, bias)?;
        let sum = c.plus(x, skip)?;
        // Outputs 1 and 2, the statistics, are unsupported, so `sum` only fills their places.
        Ok(vec![normalize(c, &layer, sum, scale, shift)?, sum, sum, sum])
    })
}

fn embed_layer_norm(node: &mut Node) -> Result<Lowering> {
    node.ignore(&["mask_index_type"]);
    let layer = LayerNorm::new().epsilon(node.float("epsilon", 1e-12)?);
    layers(move |c| {
        let (tokens, words, places) = (c.input(0)?, c.input(2)?, c.input(3)?);
        let [batch, length] = c.dimensions(tokens)?;
        let places = match c.optional(8)? {
            Some(positions) => c.gather(places, positions, 0)?,
            None => c.narrow(places, 0, 0, length)?,
        };
        let words = c.gather(words, tokens, 0)?;
        let (wide, places) = (c.widen(words)?, c.widen(places)?);
        let mut sum = c.plus(wide, places)?;
        if let (Some(segments), Some(table)) = (c.optional(1)?, c.optional(4)?) {
            let segments = c.gather(table, segments, 0)?;
            let segments = c.widen(segments)?;
            sum = c.plus(sum, segments)?;
        }
        let lengths = match c.optional(7)? {
            Some(mask) => c.reduce(ReduceFunction::Sum, mask, &[1], false)?,
            None => c.full(DataType::Int32, &[batch], 0.0)?,
        };
        let (scale, bias) = (c.input(5)?, c.optional(6)?);
        let (scale, bias) = (c.widen(scale)?, bias.map(|bias| c.widen(bias)).transpose()?);
        let y = normalize(c, &layer, sum, scale, bias)?;
        Ok(vec![c.cast_like(y, words)?, lengths, c.cast_like(sum, words)?])
    })
}
