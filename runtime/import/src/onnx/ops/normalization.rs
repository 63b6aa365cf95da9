//! Normalisations.

use tenon_graph::layers::ReduceFunction::Mean;
use tenon_graph::layers::{
    BatchNorm, Comparison, LayerNorm, LocalResponseNorm, UnaryFunction as U,
};
use tenon_graph::{DataType, TensorId};

use super::reduce::{l2_norm, sum_of};
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::lower::resolve_axes;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("BatchNormalization", 7, 5..=5, batch_norm)
        .outputs(3)
        .note("not `spatial` = 0, nor training before opset 14"),
    op("GroupNormalization", 18, 3..=3, group_norm),
    op("InstanceNormalization", 1, 3..=3, instance_norm),
    op("LayerNormalization", 1, 2..=3, |node| layer_norm(node, false))
        .outputs(3)
        .note("before opset 17, as ONNX Runtime defines it"),
    op("LpNormalization", 1, 1..=1, lp_normalization),
    op("LRN", 1, 1..=1, local_response_norm),
    op("MeanVarianceNormalization", 9, 1..=1, mean_variance_normalization),
    op("RMSNormalization", 23, 2..=2, |node| layer_norm(node, true)),
    op("SimplifiedLayerNormalization", 1, 2..=2, |node| layer_norm(node, true))
        .note("as ONNX Runtime defines it"),
];

/// The mean and the variance along `axes`, which stay.
fn moments(c: &mut Call, x: TensorId, axes: &[usize]) -> Result<[TensorId; 2]> {
    let mean = c.reduce(Mean, x, axes, true)?;
    let centred = c.minus(x, mean)?;
    let squares = c.unary(U::Square, centred)?;
    Ok([mean, c.reduce(Mean, squares, axes, true)?])
}

fn batch_norm(node: &mut Node) -> Result<Lowering> {
    node.only("spatial", 1)?;
    let layer = BatchNorm::new().epsilon(node.float("epsilon", 1e-5)?);
    let (momentum, is_training) =
        (node.float("momentum", 0.9)?, node.flag("training_mode", false)?);
    let gives_statistics = node.has_output(1) || node.has_output(2);
    ensure!(is_training || !gives_statistics, "only `training_mode` gives more than one output");
    layers(move |c| {
        let mut inputs: [_; 5] = c.inputs()?;
        let input = inputs[0];
        // A vector is a batch with one channel.
        let x = if c.rank(input) == 1 { c.unsqueeze(input, &[1])? } else { input };
        let x = c.channels_last(x)?;
        inputs[0] = x;
        let mut running = Vec::new();
        if is_training {
            let (axes, wide) = (Vec::from_iter(0..c.rank(x) - 1), c.widen(x)?);
            for (given, own) in inputs[3..].iter_mut().zip(moments(c, wide, &axes)?) {
                let (own, old) = (c.view_like(own, *given)?, c.cast_like(*given, own)?);
                let (old, new) = (c.scaled(old, momentum)?, c.scaled(own, 1.0 - momentum)?);
                let blend = c.plus(old, new)?;
                running.push(c.cast_like(blend, *given)?);
                *given = own;
            }
        }
        // Statistics that are wider than the input would overflow in its type.
        let widest = inputs.iter().map(|&id| c.data_type(id)).max_by_key(|t| t.bits());
        for input in &mut inputs {
            *input = c.cast(*input, widest.unwrap_or(DataType::Float32))?;
        }
        let y = c.add(layer.clone(), &inputs)?;
        let y = c.cast_like(y, x)?;
        let y = c.channels_first(y)?;
        Ok([vec![c.view_like(y, input)?], running].concat())
    })
}

/// The last axis of `x` normalised, with no scale or bias.
fn standardize(c: &mut Call, layer: &LayerNorm, x: TensorId) -> Result<TensorId> {
    let ones = c.full_like(x, &[c.last_size(x)?], 1.0)?;
    Ok(c.add(layer.clone(), &[x, ones])?)
}

fn layer_norm(node: &mut Node, rms: bool) -> Result<Lowering> {
    let layer = LayerNorm::new().epsilon(node.float("epsilon", 1e-5)?).rms(rms);
    let axis = node.int("axis", -1)?;
    let stash = node.data_type("stash_type")?.unwrap_or(DataType::Float32);
    layers(move |c| {
        let ([x, scale], bias) = (c.inputs()?, c.optional(2)?);
        let axis = c.axis(x, axis)?;
        let mut outputs = vec![normalize_from(c, &layer, x, axis, scale, bias)?];
        if c.wants(1) || c.wants(2) {
            let (axes, x) = (Vec::from_iter(axis..c.rank(x)), c.widen(x)?);
            let [mean, variance] = moments(c, x, &axes)?;
            let padded = c.plus(variance, f64::from(layer.epsilon))?;
            let inverse_deviation = c.unary(U::Rsqrt, padded)?;
            outputs.extend([c.cast(mean, stash)?, c.cast(inverse_deviation, stash)?]);
        }
        Ok(outputs)
    })
}

/// Normalises over all axes from `axis` on. The scale and the bias may broadcast in any way.
pub(super) fn normalize_from(
    c: &mut Call,
    layer: &LayerNorm,
    x: TensorId,
    axis: usize,
    scale: TensorId,
    bias: Option<TensorId>,
) -> Result<TensorId> {
    let (rows, row) = (c.flatten_from(x, axis)?, c.info(x).with_shape(&c.shape(x)[axis..]));
    let parameters = Vec::from_iter([scale].into_iter().chain(bias));
    if parameters.iter().all(|&parameter| *c.info(parameter) == row) {
        let flat = parameters.iter().map(|&parameter| c.flatten_from(parameter, 0));
        let inputs = [Ok(rows)].into_iter().chain(flat).collect::<Result<Vec<_>>>()?;
        let y = c.add(layer.clone(), &inputs)?;
        return c.view_like(y, x);
    }
    let rows = c.widen(rows)?;
    let y = standardize(c, layer, rows)?;
    let (y, factors) = (c.view_like(y, x)?, c.cast_like(scale, y)?);
    let (y, bias) = (c.times(y, factors)?, bias.map(|bias| c.cast_like(bias, y)).transpose()?);
    let y = c.offset(y, bias)?;
    c.cast_like(y, scale)
}

fn instance_norm(node: &mut Node) -> Result<Lowering> {
    let layer = LayerNorm::new().epsilon(node.float("epsilon", 1e-5)?);
    layers(move |c| normalize_groups(c, &layer, c.size(c.labelled(0)?, 1)?, false))
}

fn group_norm(node: &mut Node) -> Result<Lowering> {
    node.ignore(&["stash_type"]);
    let layer = LayerNorm::new().epsilon(node.float("epsilon", 1e-5)?);
    let (groups, scales_groups) = (node.count("num_groups", None)?, node.opset < 21);
    layers(move |c| normalize_groups(c, &layer, groups, scales_groups))
}

/// The scale and the bias are those of each group if `scales_groups`, else of each channel.
fn normalize_groups(
    c: &mut Call,
    layer: &LayerNorm,
    groups: usize,
    scales_groups: bool,
) -> Result<TensorId> {
    c.compute_in_float32()?;
    let [x, scale, bias] = c.inputs()?;
    let (shape, channels) = (c.shape(x), c.size(x, 1)?);
    ensure!(channels.is_multiple_of(groups), "{channels} channels do not form {groups} groups");
    let length = shape[1..].iter().product::<usize>() / groups.max(1);
    let rows = c.view(x, [shape[0], groups, length])?;
    let y = standardize(c, layer, rows)?;
    let y = if scales_groups { y } else { c.view_like(y, x)? };
    let (scale, bias) = (c.along(scale, 1, c.rank(y))?, c.along(bias, 1, c.rank(y))?);
    let y = c.times(y, scale)?;
    let y = c.plus(y, bias)?;
    c.view(y, shape)
}

fn lp_normalization(node: &mut Node) -> Result<Lowering> {
    let (axis, power) = (node.int("axis", -1)?, node.int("p", 2)?);
    ensure!(matches!(power, 1 | 2), "`p` = {power} is unsupported");
    layers(move |c| {
        let input = c.input(0)?;
        let (x, axes) = (c.widen(input)?, [c.axis(input, axis)?]);
        let norm = if power == 1 { sum_of(c, U::Abs, x, &axes)? } else { l2_norm(c, x, &axes)? };
        let has_length = c.test(norm, Comparison::NotEqual, 0.0)?;
        let divisor = c.keep(has_length, norm, 1.0)?;
        let y = c.over(x, divisor)?;
        c.cast_like(y, input)
    })
}

fn mean_variance_normalization(node: &mut Node) -> Result<Lowering> {
    let axes = node.ints("axes")?.unwrap_or_else(|| vec![0, 2, 3]);
    let epsilon = f64::from(node.float("epsilon", 1e-9)?);
    layers(move |c| {
        let input = c.input(0)?;
        let (x, mut axes) = (c.widen(input)?, resolve_axes(&axes, c.rank(input))?);
        if axes.is_empty() {
            axes.extend(0..c.rank(x));
        }
        let [mean, variance] = moments(c, x, &axes)?;
        let (centred, deviation) = (c.minus(x, mean)?, c.unary(U::Sqrt, variance)?);
        let divisor = c.plus(deviation, epsilon)?;
        let y = c.over(centred, divisor)?;
        c.cast_like(y, input)
    })
}

fn local_response_norm(node: &mut Node) -> Result<Lowering> {
    let size = node.count("size", None)?;
    let layer = LocalResponseNorm::new()
        .before((size - 1) / 2)
        .after(size / 2)
        .bias(node.float("bias", 1.0)?)
        .alpha(node.float("alpha", 1e-4)? / size as f32)
        .beta(node.float("beta", 0.75)?);
    layers(move |c| {
        let x = c.input(0)?;
        let x = c.channels_last(x)?;
        let y = c.add(layer.clone(), &[x])?;
        c.channels_first(y)
    })
}
