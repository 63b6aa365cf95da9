//! Matrix products, and the weights of every weighted sum.

use tenon_graph::layers::{Bounds, FullyConnected, InputPrecision, MatMul};
use tenon_graph::{DataType, Granularity, Quantization, TensorId, TensorInfo};

use super::activation::Activation;
use super::elements::{compute, relabel, to_float, widen};
use super::{Operator, Prepared, Site, builtin, one};
use crate::Result;
use crate::error::ensure;
use crate::lower::resolve_shape;
use crate::tflite::description::Declared;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(9, "FULLY_CONNECTED", 2, fully_connected),
    builtin(126, "BATCH_MATMUL", 2, batch_matmul),
];

/// Refuses the types for which no layer multiplies the inputs at these two positions.
pub(super) fn check_weighted_sum(site: &Site, input: usize, weights: usize) -> Result<()> {
    let (input, weights) = (site.input(input)?, site.input(weights)?);
    let (input_type, weight_type) = (input.data_type()?, weights.data_type()?);
    if input_type.is_float() {
        ensure!(
            weight_type.is_float() || weights.is_quantized(),
            "its {weight_type} weights have no scale"
        );
    } else {
        ensure!(
            input.is_quantized() && weights.is_quantized(),
            "its {input_type} input or {weight_type} weights have no scale"
        );
        ensure!(weight_type.bits() <= 8, "{weight_type} weights are not implemented");
        ensure!(
            !weights.quantization.iter().any(in_blocks),
            "weights in blocks need a float input"
        );
    }
    Ok(())
}

/// The inputs of a convolution, with weights of a kind that goes with `x`.
pub(super) fn weighted_sum_inputs(
    t: &mut Tracer,
    x: TensorId,
    weights: TensorId,
    bias: Option<TensorId>,
) -> Result<Vec<TensorId>> {
    let weights = match t.data_type(x) {
        float if float.is_float() => real_weights(t, weights, float)?,
        _ => whole_bytes(t, weights)?,
    };
    with_bias(t, x, weights, bias)
}

/// Like [`weighted_sum_inputs`], but quantized weights stay so under a float input. TFLite's
/// dynamic-range layers round that input to 8 bits, so a backend may too.
pub(super) fn dynamic_range_inputs(
    t: &mut Tracer,
    [x, weights]: [TensorId; 2],
    bias: Option<TensorId>,
) -> Result<(Vec<TensorId>, InputPrecision)> {
    if t.data_type(x).is_float() && t.info(weights).quantization().is_some() {
        let weights = signed(t, weights)?;
        return Ok((with_bias(t, x, weights, bias)?, InputPrecision::Int8));
    }
    Ok((weighted_sum_inputs(t, x, weights, bias)?, InputPrecision::Full))
}

fn with_bias(
    t: &mut Tracer,
    x: TensorId,
    weights: TensorId,
    bias: Option<TensorId>,
) -> Result<Vec<TensorId>> {
    // An empty bias is another way to leave it out.
    let Some(mut bias) = bias.filter(|&bias| t.info(bias).element_count() > 0) else {
        return Ok(vec![x, weights]);
    };
    let data_type = t.data_type(x);
    if data_type.is_float() {
        bias = to_float(t, bias, data_type)?;
    }
    let count = t.info(bias).element_count();
    Ok(vec![x, weights, t.reshape(bias, [count])?])
}

/// Weights as floats, however they are stored.
pub(super) fn real_weights(
    t: &mut Tracer,
    weights: TensorId,
    data_type: DataType,
) -> Result<TensorId> {
    let weights = signed(t, weights)?;
    to_float(t, weights, data_type)
}

/// Reads symmetric `uint8` weights as `int8`, since early converters mislabelled a float layer's
/// signed weights. Block-quantized weights came later, and their declared type is right.
pub(super) fn signed(t: &mut Tracer, weights: TensorId) -> Result<TensorId> {
    let is_symmetric = |q: &Quantization| !in_blocks(q) && q.shared_zero_point() == Some(0);
    match t.data_type(weights) {
        DataType::Uint8 if t.info(weights).quantization().is_some_and(is_symmetric) => {
            as_int8(t, weights)
        }
        _ => Ok(weights),
    }
}

fn in_blocks(quantization: &Quantization) -> bool {
    matches!(quantization.granularity(), Granularity::Block { .. })
}

pub(super) fn whole_bytes(t: &mut Tracer, weights: TensorId) -> Result<TensorId> {
    if t.data_type(weights).bits() < 8 { as_int8(t, weights) } else { Ok(weights) }
}

fn as_int8(t: &mut Tracer, x: TensorId) -> Result<TensorId> {
    let like =
        TensorInfo::new(DataType::Int8, []).with_quantization(t.info(x).quantization().cloned());
    relabel(t, x, &like)
}

/// `x` `[.., K]` by `weights` `[O, K]`.
pub(super) fn dense(
    t: &mut Tracer,
    inputs: [TensorId; 2],
    bias: Option<TensorId>,
    bounds: Bounds,
    output: &Declared,
) -> Result<TensorId> {
    let [mut x, weights] = inputs;
    let data_type = t.data_type(x);
    if output.is_quantized() && output.data_type()?.bits() > data_type.bits() {
        // A layer's result has the type of its input.
        x = widen(t, x, output.data_type()?)?;
    }
    let (inputs, precision) = dynamic_range_inputs(t, [x, weights], bias)?;
    compute(t, FullyConnected::new().activation(bounds).input_precision(precision), &inputs, output)
}

fn fully_connected(site: &Site) -> Prepared {
    // A `quant_spec` changes what the stored weights mean, and needs its own arithmetic.
    ensure!(!site.options().flag("quant_spec"), "a quant_spec is not implemented");
    check_weighted_sum(site, 0, 1)?;
    ensure!(!site.options().flag("weights_format"), "shuffled weights are not implemented");
    let (activation, keep_dims) = (Activation::of(site)?, site.options().flag("keep_dims"));
    one(move |t, operands| {
        let [mut x, weights] = operands.inputs()?;
        if !keep_dims {
            let [_, depth] = t.dimensions(weights)?;
            let rows = resolve_shape(&[-1, depth as i64], t.info(x).element_count())?;
            x = t.reshape(x, rows)?;
        }
        let y =
            dense(t, [x, weights], operands.optional(2), activation.bounds(), operands.output()?)?;
        activation.finish(t, y)
    })
}

fn batch_matmul(site: &Site) -> Prepared {
    let (adjoint_a, adjoint_b) =
        (site.options().flag("adjoint_x"), site.options().flag("adjoint_y"));
    let is_weighted = site.input(1)?.data.is_some() && check_weighted_sum(site, 0, 1).is_ok();
    one(move |t, operands| {
        let ([mut a, mut b], output) = (operands.inputs()?, operands.output()?);
        let (data_type, wanted) = (t.data_type(a), output.data_type()?);
        if data_type.bits() == 8 && wanted == DataType::Int32 {
            // A product of the stored values, whatever their zero points.
            (a, b) = (t.cast(a, wanted)?, t.cast(b, wanted)?);
        } else if is_weighted && !adjoint_a && t.rank(b) == 2 {
            if !adjoint_b {
                b = whole_bytes(t, b)?;
                b = t.transpose(b, [1, 0])?;
            }
            return dense(t, [a, b], None, Bounds::NONE, output);
        } else if data_type.is_float() {
            b = real_weights(t, b, data_type)?;
        }
        let inputs = t.equalize([a, b])?;
        compute(t, MatMul::new().transpose_a(adjoint_a).transpose_b(adjoint_b), &inputs, output)
    })
}
