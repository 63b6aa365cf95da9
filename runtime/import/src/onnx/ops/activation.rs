//! Activations.

use tenon_graph::DataType;
use tenon_graph::TensorId;
use tenon_graph::layers::{
    ArgReduce, BinaryFunction as B, Comparison, Softmax, Unary, UnaryFunction as U,
};

use super::elementwise::unary;
use super::{Operator, op};
use crate::Result;
use crate::error::bail;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("Celu", 12, 1..=1, celu),
    op("Clip", 1, 1..=3, clip),
    op("Elu", 1, 1..=1, by_name),
    op("GeGLU", 29, 2..=2, geglu),
    op("Gelu", 20, 1..=1, |node| unary(gelu_function(node)?)),
    op("Hardmax", 1, 1..=1, |node| along_classes(node, hardmax)),
    op("HardSigmoid", 1, 1..=1, by_name),
    op("HardSwish", 14, 1..=1, |_| unary(U::HardSwish)),
    op("LeakyRelu", 1, 1..=1, by_name),
    op("LogSoftmax", 1, 1..=1, |node| along_classes(node, log_softmax)),
    op("Mish", 18, 1..=1, mish),
    op("Relu", 1, 1..=1, by_name),
    op("Selu", 6, 1..=1, selu),
    op("Shrink", 9, 1..=1, shrink),
    op("Sigmoid", 1, 1..=1, by_name),
    op("Softmax", 1, 1..=1, |node| along_classes(node, softmax)),
    op("Softplus", 1, 1..=1, by_name),
    op("Softsign", 1, 1..=1, by_name),
    op("SwiGLU", 28, 2..=2, swiglu),
    op("Swish", 24, 1..=1, |node| swish(node, 1.0)),
    op("Tanh", 1, 1..=1, by_name),
    op("ThresholdedRelu", 1, 1..=1, by_name),
];

/// An activation that is an operator, or that a recurrent or fused operator names.
#[derive(Clone)]
pub(super) enum Activation {
    Layer(Unary),
    Clamp(f32, f32),
    Affine(f32, f32),
    ScaledTanh(f32, f32),
    Thresholded(f32),
    Softsign,
}

impl Activation {
    /// `parameter` is asked for `alpha` and then `beta`, if they apply, with their defaults.
    pub fn named(name: &str, mut parameter: impl FnMut(&str, f32) -> Result<f32>) -> Result<Self> {
        let layer = |function| Unary::new().function(function);
        Ok(match name.to_ascii_lowercase().as_str() {
            "relu" => Self::Clamp(0.0, f32::INFINITY),
            "tanh" => Self::Layer(layer(U::Tanh)),
            "sigmoid" => Self::Layer(layer(U::Sigmoid)),
            "softplus" => Self::Layer(layer(U::Softplus)),
            "softsign" => Self::Softsign,
            "elu" => Self::Layer(layer(U::Elu).alpha(parameter("alpha", 1.0)?)),
            "leakyrelu" => Self::Layer(layer(U::LeakyRelu).alpha(parameter("alpha", 0.01)?)),
            "thresholdedrelu" => Self::Thresholded(parameter("alpha", 1.0)?),
            "hardsigmoid" => Self::Layer(
                layer(U::HardSigmoid).alpha(parameter("alpha", 0.2)?).beta(parameter("beta", 0.5)?),
            ),
            "clip" => Self::Clamp(parameter("alpha", f32::MIN)?, parameter("beta", f32::MAX)?),
            "affine" => Self::Affine(parameter("alpha", 1.0)?, parameter("beta", 0.0)?),
            "scaledtanh" => Self::ScaledTanh(parameter("alpha", 1.0)?, parameter("beta", 1.0)?),
            _ => bail!("the activation `{name}` is unsupported"),
        })
    }

    pub fn apply(&self, c: &mut Call, input: TensorId) -> Result<TensorId> {
        let has_steps = matches!(self, Self::Affine(..) | Self::ScaledTanh(..) | Self::Softsign);
        let x = if has_steps { c.widen_half(input)? } else { input };
        let y = match *self {
            Self::Layer(ref layer) => Ok(c.add(layer.clone(), &[x])?),
            Self::Clamp(min, max) => c.clamp(x, min, max),
            Self::Affine(alpha, beta) => {
                let scaled = c.scaled(x, alpha)?;
                c.plus(scaled, f64::from(beta))
            }
            Self::ScaledTanh(alpha, beta) => {
                let scaled = c.scaled(x, beta)?;
                let squashed = c.unary(U::Tanh, scaled)?;
                c.scaled(squashed, alpha)
            }
            Self::Thresholded(alpha) => {
                let passes = c.test(x, Comparison::Greater, f64::from(alpha))?;
                c.keep(passes, x, 0.0)
            }
            Self::Softsign => {
                let magnitude = c.unary(U::Abs, x)?;
                let divisor = c.plus(magnitude, 1.0)?;
                c.over(x, divisor)
            }
        }?;
        c.cast_like(y, input)
    }
}

pub(super) fn by_name(node: &mut Node) -> Result<Lowering> {
    let name = &node.proto.operator;
    let activation = Activation::named(name, |name, default| node.float(name, default))?;
    layers(move |c| {
        let x = c.input(0)?;
        activation.apply(c, x)
    })
}

fn gelu_function(node: &mut Node) -> Result<U> {
    node.choice("approximate", &[("none", U::Gelu), ("tanh", U::GeluTanh)])
}

fn geglu(node: &mut Node) -> Result<Lowering> {
    let function = gelu_function(node)?;
    gated_unit(move |c, gate| c.unary(function, gate))
}

fn swiglu(node: &mut Node) -> Result<Lowering> {
    let alpha = node.float("alpha", 1.0)?;
    gated_unit(move |c, gate| self_gated(c, gate, alpha))
}

/// The activation of the first input, times the second.
fn gated_unit(
    activate: impl Fn(&mut Call, TensorId) -> Result<TensorId> + Send + Sync + 'static,
) -> Result<Lowering> {
    layers(move |c| {
        c.compute_in_float32()?;
        let [gate, value] = c.inputs()?;
        let activated = activate(c, gate)?;
        c.times(activated, value)
    })
}

fn celu(node: &mut Node) -> Result<Lowering> {
    let alpha = f64::from(node.float("alpha", 1.0)?);
    layers(move |c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let ratio = c.over(x, alpha)?;
        if alpha < 0.0 {
            // The ratio has the other sign, so `Elu` would take the wrong branch.
            let (is_positive, power) =
                (c.test(x, Comparison::Greater, 0.0)?, c.unary(U::Exp, ratio)?);
            let excess = c.minus(power, 1.0)?;
            let curve = c.times(excess, alpha)?;
            return c.select(is_positive, x, curve);
        }
        let y = c.add(Unary::new().function(U::Elu).alpha(1.0), &[ratio])?;
        c.scaled(y, alpha)
    })
}

fn selu(node: &mut Node) -> Result<Lowering> {
    let (alpha, gamma) = (node.float("alpha", 1.673_263_2)?, node.float("gamma", 1.050_701)?);
    layers(move |c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let y = c.add(Unary::new().function(U::Elu).alpha(alpha), &[x])?;
        c.scaled(y, gamma)
    })
}

fn mish(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let soft = c.unary(U::Softplus, x)?;
        let gate = c.unary(U::Tanh, soft)?;
        c.times(x, gate)
    })
}

pub(super) fn swish(node: &mut Node, default_alpha: f32) -> Result<Lowering> {
    let alpha = node.float("alpha", default_alpha)?;
    layers(move |c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        self_gated(c, x, alpha)
    })
}

/// `x * sigmoid(alpha * x)`.
pub(super) fn self_gated(c: &mut Call, x: TensorId, alpha: f32) -> Result<TensorId> {
    let scaled = c.scaled(x, alpha)?;
    let gate = c.unary(U::Sigmoid, scaled)?;
    c.times(x, gate)
}

fn shrink(node: &mut Node) -> Result<Lowering> {
    let (bias, limit) = (f64::from(node.float("bias", 0.0)?), f64::from(node.float("lambd", 0.5)?));
    layers(move |c| {
        let input = c.input(0)?;
        let x = c.widen(input)?;
        let (is_high, lowered) = (c.test(x, Comparison::Greater, limit)?, c.minus(x, bias)?);
        let (is_low, raised) = (c.test(x, Comparison::Less, -limit)?, c.plus(x, bias)?);
        let y = c.keep(is_high, lowered, 0.0)?;
        let y = c.keep(is_low, raised, y)?;
        c.cast_like(y, input)
    })
}

fn clip(node: &mut Node) -> Result<Lowering> {
    let mut limits = [f32::NEG_INFINITY, f32::INFINITY];
    if node.opset < 11 {
        limits = [node.float("min", f32::MIN)?, node.float("max", f32::MAX)?];
    }
    layers(move |c| {
        let mut x = c.input(0)?;
        let given = [c.optional(1)?, c.optional(2)?];
        let fits_bounds = c.data_type(x).is_float() && c.data_type(x).bits() <= 32;
        let is_fixed = given.iter().flatten().all(|&limit| fits_bounds && c.is_constant(limit));
        if is_fixed {
            let mut read = |side: usize| {
                given[side].map_or(Ok(limits[side]), |limit| c.read_f64(limit).map(|v| v as f32))
            };
            // A NaN limit means no limit: `max` and `min` return their other operand.
            let (min, max) = (read(0)?.max(f32::NEG_INFINITY), read(1)?.min(f32::INFINITY));
            // Where the limits cross, the upper one wins.
            return c.clamp(x, min.min(max), max);
        }
        let sides = [(B::Max, f64::NEG_INFINITY), (B::Min, f64::INFINITY)];
        for ((function, none), limit) in sides.into_iter().zip(given) {
            if let Some(limit) = limit {
                let mut limit = c.view(limit, [])?;
                if c.data_type(limit).is_float() {
                    let is_number = c.test(limit, Comparison::Equal, limit)?;
                    limit = c.keep(is_number, limit, none)?;
                }
                x = c.binary(function, x, limit)?;
            }
        }
        Ok(x)
    })
}

type AlongAxis = fn(&mut Call, TensorId, usize) -> Result<TensorId>;

fn along_classes(node: &mut Node, function: AlongAxis) -> Result<Lowering> {
    let (axis, opset) = (node.int("axis", if node.opset < 13 { 1 } else { -1 })?, node.opset);
    layers(move |c| {
        let x = c.input(0)?;
        over_classes(c, x, axis, opset, function)
    })
}

/// Before opset 13, softmax and its relatives flatten all axes from `axis` on into one.
pub(super) fn over_classes(
    c: &mut Call,
    x: TensorId,
    axis: i64,
    opset: i64,
    function: AlongAxis,
) -> Result<TensorId> {
    let axis = c.axis(x, axis)?;
    let classes = if opset < 13 { c.flatten_from(x, axis)? } else { x };
    let y = function(c, classes, axis)?;
    c.view_like(y, x)
}

pub(super) fn softmax(c: &mut Call, x: TensorId, axis: usize) -> Result<TensorId> {
    Ok(c.add(Softmax::new().axis(axis), &[x])?)
}

pub(super) fn log_softmax(c: &mut Call, x: TensorId, axis: usize) -> Result<TensorId> {
    Ok(c.add(Softmax::new().axis(axis).log(true), &[x])?)
}

fn hardmax(c: &mut Call, x: TensorId, axis: usize) -> Result<TensorId> {
    let best = c.add(ArgReduce::new().axis(axis), &[x])?;
    let classes = c.count_along(DataType::Int64, c.size(x, axis)?, axis, c.rank(x))?;
    let is_best = c.test(classes, Comparison::Equal, best)?;
    c.cast_like(is_best, x)
}
