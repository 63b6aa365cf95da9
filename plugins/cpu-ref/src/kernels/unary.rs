//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tenon_plugin::graph::DataType;
use tenon_plugin::graph::layers::{Clamp, Unary, UnaryFunction};

use super::rescale::requantizer;
use crate::format::{Format, Unit, step_limits};
use crate::kernel::{Kernel, Signature};
use crate::number::{Number, is_real};

/// How many elements an elementwise kernel converts at a time, on its stack.
pub(super) const CHUNK: usize = 256;

pub(super) fn unary(op: &Unary, layer: Signature) -> Option<Kernel> {
    if is_real(layer.inputs[0]) {
        let (function, alpha, beta) =
            (real_function(op.function)?, op.alpha.into(), op.beta.into());
        if layer.inputs[0].quantization().is_some() && rounds(op.function) {
            // As `Dequantize` gives it: ten steps of 0.1 are 1 in single precision, but more here.
            let single = |x: f64| f64::from(x as f32);
            return Some(map(layer, Unit::Real, move |x| function(single(x), [alpha, beta])));
        }
        return Some(map(layer, Unit::Real, move |x| function(x, [alpha, beta])));
    }
    let function: fn(i128) -> i128 = match op.function {
        UnaryFunction::Abs => i128::abs,
        UnaryFunction::Neg => |x| -x,
        UnaryFunction::Sign => i128::signum,
        UnaryFunction::Square => |x| x.times(x),
        UnaryFunction::Not if layer.inputs[0].data_type() == DataType::Bool => |x| x ^ 1,
        UnaryFunction::Not => |x| !x,
        _ => return None,
    };
    Some(map(layer, Unit::Real, function))
}

fn rounds(function: UnaryFunction) -> bool {
    matches!(function, UnaryFunction::Ceil | UnaryFunction::Floor | UnaryFunction::Round)
}

/// The function of `x` and of the parameters `alpha` and `beta`.
fn real_function(function: UnaryFunction) -> Option<fn(f64, [f64; 2]) -> f64> {
    use UnaryFunction as F;
    Some(match function {
        F::Abs => |x, _| x.abs(),
        F::Neg => |x, _| -x,
        F::Sign => |x, _| if x == 0.0 { 0.0 } else { x.signum() },
        F::Square => |x, _| x * x,
        F::Ceil => |x, _| x.ceil(),
        F::Floor => |x, _| x.floor(),
        F::Round => |x, _| x.round_ties_even(),
        F::Sqrt => |x, _| x.sqrt(),
        F::Rsqrt => |x, _| x.sqrt().recip(),
        F::Reciprocal => |x, _| x.recip(),
        F::Exp => |x, _| x.exp(),
        F::Log => |x, _| x.ln(),
        F::Sin => |x, _| x.sin(),
        F::Cos => |x, _| x.cos(),
        F::Tan => |x, _| x.tan(),
        F::Asin => |x, _| x.asin(),
        F::Acos => |x, _| x.acos(),
        F::Atan => |x, _| x.atan(),
        F::Sinh => |x, _| x.sinh(),
        F::Cosh => |x, _| x.cosh(),
        F::Tanh => |x, _| x.tanh(),
        // The standard one calls `hypot`, which would make every binary need glibc 2.35.
        F::Asinh => |x, _| libm::asinh(x),
        F::Acosh => |x, _| x.acosh(),
        F::Atanh => |x, _| x.atanh(),
        F::Erf => |x, _| libm::erf(x),
        F::Sigmoid => |x, _| sigmoid(x),
        F::HardSigmoid => |x, [alpha, beta]| (alpha * x + beta).clamp(0.0, 1.0),
        F::HardSwish => |x, _| x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        F::LeakyRelu => |x, [alpha, _]| if x < 0.0 { alpha * x } else { x },
        F::Elu => |x, [alpha, _]| if x < 0.0 { alpha * x.exp_m1() } else { x },
        F::Softplus => |x, _| x.max(0.0) + (-x.abs()).exp().ln_1p(),
        F::Gelu => |x, _| x * libm::erfc(-x * FRAC_1_SQRT_2) / 2.0,
        F::GeluTanh => |x, _| gelu_by_tanh(x),
        F::IsNan => |x, _| u8::from(x.is_nan()).into(),
        _ => return None,
    })
}

pub(super) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn gelu_by_tanh(x: f64) -> f64 {
    let inner = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x);
    x * (1.0 + inner.tanh()) / 2.0
}

pub(super) fn clamp(op: &Clamp, layer: Signature) -> Kernel {
    let (input, output) = (layer.inputs[0], layer.outputs[0]);
    if let Some(multiplier) = requantizer(input, output) {
        let limits = step_limits(op.bounds, output);
        map(layer, Unit::Steps, move |x| multiplier.apply(x).within(limits))
    } else if is_real(input) {
        let limits = f64::limits(op.bounds, output.data_type());
        map(layer, Unit::Real, move |x: f64| x.within(limits))
    } else {
        let limits = i128::limits(op.bounds, output.data_type());
        map(layer, Unit::Real, move |x: i128| x.within(limits))
    }
}

pub(super) fn map<N: Number>(
    layer: Signature,
    unit: Unit,
    function: impl Fn(N) -> N + Send + Sync + 'static,
) -> Kernel {
    map_formats(Format::new(layer.inputs[0], unit), Format::new(layer.outputs[0], unit), function)
}

pub(super) fn map_formats<N: Number>(
    input: Format,
    output: Format,
    function: impl Fn(N) -> N + Send + Sync + 'static,
) -> Kernel {
    let count = input.element_count();
    Kernel::new(move |run| {
        let mut chunk = [N::ZERO; CHUNK];
        for start in (0..count).step_by(CHUNK) {
            let values = &mut chunk[..CHUNK.min(count - start)];
            input.read(run.inputs[0].bytes(), start, values);
            values.iter_mut().for_each(|value| *value = function(*value));
            output.write(values, run.outputs[0].bytes_mut(), start);
        }
    })
}
