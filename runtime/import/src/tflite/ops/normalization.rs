//! Normalisations, all along the last axis.

use tenon_graph::layers::{
    BinaryFunction, LocalResponseNorm, ReduceFunction, Softmax, UnaryFunction,
};
use tenon_graph::{DataType, Op, TensorId, TensorInfo};

use super::activation::Activation;
use super::elements::{compute, requantize, scaled, widen};
use super::{Operator, Prepared, Site, builtin, one};
use crate::Result;
use crate::error::ensure;
use crate::lower::{resolve_axis, to_size};
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(11, "L2_NORMALIZATION", 1, l2_normalization),
    builtin(13, "LOCAL_RESPONSE_NORMALIZATION", 1, local_response_normalization),
    builtin(25, "SOFTMAX", 1, |site| softmax(Softmax::new().beta(site.options().float("beta")))),
    builtin(50, "LOG_SOFTMAX", 1, |_| softmax(Softmax::new().log(true))),
];

/// The least norm that is divided by.
const L2_EPSILON: f64 = 1e-6;

fn softmax(layer: Softmax) -> Prepared {
    one(move |t, operands| {
        let x = operands.input(0)?;
        compute(t, layer.clone().axis(resolve_axis(-1, t.rank(x))?), &[x], operands.output()?)
    })
}

fn local_response_normalization(site: &Site) -> Prepared {
    ensure!(site.input(0)?.data_type()?.is_float(), "it is implemented for floats only");
    let (options, radius) = (site.options(), to_size(site.options().int("radius"))?);
    let layer = LocalResponseNorm::new()
        .before(radius)
        .after(radius)
        .bias(options.float("bias"))
        .alpha(options.float("alpha"))
        .beta(options.float("beta"));
    one(move |t, operands| Ok(t.add(layer.clone(), &[operands.input(0)?])?))
}

fn l2_normalization(site: &Site) -> Prepared {
    let (input, activation) = (site.input(0)?, Activation::of(site)?);
    ensure!(
        !input.is_quantized() || input.data_type()?.bits() == 8,
        "it is implemented for floats and 8 bits only"
    );
    one(move |t, operands| {
        let x = operands.input(0)?;
        let axis = resolve_axis(-1, t.rank(x))?;
        let y = match t.info(x).uniform_quantization() {
            Some((scale, _)) => integer_l2(t, x, axis, scale, &operands.output()?.info()?)?,
            None => {
                let squares = t.add(BinaryFunction::Mul, &[x, x])?;
                let sum = t.reduce(ReduceFunction::Sum, squares, &[axis], true)?;
                let norm = t.add(UnaryFunction::Sqrt, &[sum])?;
                let norm = t.binary_scalar(BinaryFunction::Max, norm, L2_EPSILON)?;
                t.add(BinaryFunction::Div, &[x, norm])?
            }
        };
        activation.apply(t, y)
    })
}

/// The same steps in 32-bit fixed point, in which the sum of the squares is exact.
fn integer_l2(
    t: &mut Tracer,
    x: TensorId,
    axis: usize,
    scale: f32,
    output: &TensorInfo,
) -> Result<TensorId> {
    const MAX_TERMS: usize = i32::MAX as usize / (255 * 255);
    const FRACTION: f32 = 1.0 / 16384.0;
    ensure!(t.shape(x)[axis] <= MAX_TERMS, "it can sum at most {MAX_TERMS} quantized squares");
    let fixed = |t: &mut Tracer, op: Op, inputs: &[TensorId], scale: f32| {
        t.add_as(
            op,
            inputs,
            DataType::Int32,
            scaled(DataType::Int32, scale).quantization().cloned(),
        )
    };
    let x = widen(t, x, DataType::Int32)?;
    let squares = fixed(t, UnaryFunction::Square.into(), &[x], scale * scale)?;
    let sum = t.reduce(ReduceFunction::Sum, squares, &[axis], true)?;
    let norm = fixed(t, UnaryFunction::Sqrt.into(), &[sum], scale * FRACTION)?;
    let norm = t.binary_scalar(BinaryFunction::Max, norm, (scale * FRACTION).into())?;
    let unit = fixed(t, BinaryFunction::Div.into(), &[x, norm], FRACTION * FRACTION)?;
    requantize(t, unit, output)
}
