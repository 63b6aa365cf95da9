//! Quantization with stated scales.
//!
//! ONNX keeps scales in operators and Tenon keeps them in tensors. Constant scales are attached to
//! the tensor, as its *label*. A quantized operator becomes its float layer between `Dequantize`
//! and `Quantize`, which simplification fuses exactly as it does those of a QDQ model. Scales that
//! are known only at run time become arithmetic.

use std::sync::OnceLock;

use tenon_graph::layers::{Cast, Dequantize, Quantize, Rounding, UnaryFunction};
use tenon_graph::{
    ConstantTensor, DataType, Granularity, Quantization, TensorId, TensorInfo, ZeroPoints,
};

use super::convolution::Convolution;
use super::matrix::multiply;
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::lower::{BYTES_PER_SCALE, broadcast_shapes, stored_scales, to_i64s, zero_points_for};
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("DequantizeLinear", 10, 2..=3, dequantize_linear),
    op("QLinearConv", 10, 8..=9, conv),
    op("QLinearMatMul", 10, 8..=8, mat_mul),
    op("QuantizeLinear", 10, 2..=3, quantize_linear),
];

/// A scale and a zero point, and how several of them spread over a tensor.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    scale: TensorId,
    zero_point: Option<TensorId>,
    axis: i64,
    /// The length of a block along the axis, or 0 for one scale at each index.
    block: usize,
}

impl Scaling {
    /// The inputs `index` and `index + 1`.
    pub fn at(c: &mut Call, index: usize, axis: i64) -> Result<Self> {
        Ok(Self { scale: c.input(index)?, zero_point: c.optional(index + 1)?, axis, block: 0 })
    }

    /// For blocks along the last axis.
    pub fn in_blocks(scale: TensorId, zero_point: TensorId, block: usize) -> Self {
        Self { scale, zero_point: Some(zero_point), axis: -1, block }
    }

    /// The scaling of an `Int32` bias: the product of the scales in the two inputs `scales`.
    fn of_bias(c: &mut Call, scales: [usize; 2]) -> Result<Self> {
        let (a, b) = (c.input(scales[0])?, c.input(scales[1])?);
        let scale = if c.is_constant(a) && c.is_constant(b) {
            // Multiply here, which is faster than a call to the evaluator for every layer.
            let (factor, scales) = (c.read_f64(a)?, c.read_f64s(b)?);
            c.table(DataType::Float32, &[scales.len()], |index| factor * scales[index])?
        } else {
            c.times(a, b)?
        };
        Ok(Self { scale, zero_point: None, axis: -1, block: 0 })
    }

    /// For a stack of matrices whose parameters are `[stack]` or `[stack, columns]`.
    pub fn shared_by_rows(self, c: &mut Call) -> Result<Self> {
        let mut widen = |x| if c.rank(x) == 2 { c.unsqueeze(x, &[1]) } else { Ok(x) };
        Ok(Self {
            scale: widen(self.scale)?,
            zero_point: self.zero_point.map(widen).transpose()?,
            ..self
        })
    }

    /// The real values of `x`.
    pub fn dequantize(self, c: &mut Call, x: TensorId, to: DataType) -> Result<TensorId> {
        ensure!(c.data_type(x).is_integer(), "it cannot dequantize {}", c.info(x));
        if let Some(quantization) = self.fixed(c, x, c.data_type(x))? {
            return dequantize_as(c, x, quantization, to);
        }
        let (scale, zero_point) = self.spread(c, x)?;
        let x = c.cast(x, DataType::Float32)?;
        let steps = zero_point.map_or(Ok(x), |zero_point| c.minus(x, zero_point))?;
        let y = c.times(steps, scale)?;
        c.cast(y, to)
    }

    /// `x` stored in the zero point's type, or in `default` without one.
    pub fn quantize(self, c: &mut Call, x: TensorId, default: DataType) -> Result<TensorId> {
        let to = self.zero_point.map_or(default, |zero_point| c.data_type(zero_point));
        ensure!(to.is_integer(), "it cannot quantize to {to}");
        let x = if c.data_type(x).is_float() { x } else { c.cast(x, DataType::Float32)? };
        if let Some(quantization) = self.fixed(c, x, to)? {
            let layer = Quantize::new().rounding(Rounding::ToEven);
            return Ok(c.add_as(layer, &[x], to, Some(quantization))?);
        }
        let ((scale, zero_point), x) = (self.spread(c, x)?, c.cast(x, DataType::Float32)?);
        let steps = c.over(x, scale)?;
        let steps = c.unary(UnaryFunction::Round, steps)?;
        let stored = c.offset(steps, zero_point)?;
        c.cast(stored, to)
    }

    /// As a quantization of `x` stored in `data_type`, if it is constant and Tenon can express it.
    fn fixed(self, c: &mut Call, x: TensorId, data_type: DataType) -> Result<Option<Quantization>> {
        if ![self.scale].into_iter().chain(self.zero_point).all(|id| c.is_constant(id)) {
            return Ok(None);
        }
        if let Some(quantization) = self.stored_blocks(c, x) {
            return Ok(Some(quantization));
        }
        let scales = c.read_f32s(self.scale)?;
        let zero_points = self.zero_point.map_or(Ok(vec![0]), |id| to_i64s(&c.value(id)?))?;
        if zero_points.iter().any(|&zero| i32::try_from(zero).is_err()) {
            return Ok(None);
        }
        c.budget.keep(scales.len().saturating_mul(BYTES_PER_SCALE))?;
        let zero_points = zero_points_for(&scales, &zero_points)?;
        let granularity = match (scales.len(), self.block, c.rank(self.scale)) {
            (1, ..) => Granularity::Tensor,
            (_, 0, 1) => Granularity::Axis(c.axis(x, self.axis)?),
            (_, 0, _) => return Ok(None),
            (_, size, _) => Granularity::Block { axis: c.axis(x, self.axis)?, size },
        };
        let quantization = Quantization::new(granularity, scales, zero_points);
        let info = TensorInfo::new(data_type, c.shape(x));
        Ok(info.with_quantization(quantization.clone()).validate().is_ok().then_some(quantization))
    }

    /// The quantization of the weights `x`, if they have blocks whose parameters can stay in the file.
    fn stored_blocks(self, c: &Call, x: TensorId) -> Option<Quantization> {
        let constant = |id| {
            let operand = c.graph().operand(id);
            ConstantTensor::new(operand.info.clone(), operand.constant.clone()?).ok()
        };
        if self.block == 0 || c.element_count(self.scale) == 1 {
            return None;
        }
        let zero_points = match self.zero_point {
            Some(id) => ZeroPoints::Stored(constant(id)?),
            None => ZeroPoints::Shared(0),
        };
        let blocks = Granularity::Block { axis: c.axis(x, self.axis).ok()?, size: self.block };
        let quantization = stored_scales(blocks, constant(self.scale)?, zero_points).ok()?;
        let weights = constant(x)?.info().clone().with_quantization(quantization.clone());
        weights.validate().is_ok().then_some(quantization)
    }

    /// The scale and the zero point as floats that broadcast to `x`.
    fn spread(self, c: &mut Call, x: TensorId) -> Result<(TensorId, Option<TensorId>)> {
        let mut spread = |parameter| {
            let parameter = c.cast(parameter, DataType::Float32)?;
            let spread = match (c.element_count(parameter), self.block, c.rank(parameter)) {
                (1, ..) => c.view(parameter, [])?,
                (_, 0, 1) => c.along(parameter, c.axis(x, self.axis)?, c.rank(x))?,
                (_, 0, _) => parameter,
                (_, block, _) => {
                    let axis = c.axis(x, self.axis)?;
                    let blocks =
                        c.table(DataType::Int64, &[c.size(x, axis)?], |i| (i / block) as f64)?;
                    c.gather(parameter, blocks, axis)?
                }
            };
            let shape = broadcast_shapes(&c.shape(spread), &c.shape(x))?;
            ensure!(shape == c.shape(x), "{} cannot scale {}", c.info(parameter), c.info(x));
            Ok(spread)
        };
        Ok((spread(self.scale)?, self.zero_point.map(spread).transpose()?))
    }
}

fn dequantize_as(
    c: &mut Call,
    x: TensorId,
    quantization: Quantization,
    to: DataType,
) -> Result<TensorId> {
    let x = label(c, x, quantization)?;
    Ok(c.add_as(Dequantize::new(), &[x], to, None)?)
}

/// Attaches `quantization` to the integers of `x`. A constant keeps its data and its id.
fn label(c: &mut Call, x: TensorId, quantization: Quantization) -> Result<TensorId> {
    let operand = c.graph().operand(x).clone();
    if operand.info.quantization() == Some(&quantization) {
        return Ok(x);
    }
    Ok(match operand.constant {
        Some(data) => {
            c.shared_constant(operand.name, operand.info.with_quantization(quantization), data)?
        }
        None => c.add_as(Cast::new(), &[x], operand.info.data_type(), Some(quantization))?,
    })
}

/// The real values of the input `index`, whose scale and zero point follow it.
pub(super) fn real_input(c: &mut Call, index: usize, axis: i64) -> Result<TensorId> {
    let (x, scaling) = (c.labelled(index)?, Scaling::at(c, index + 1, axis)?);
    scaling.dequantize(c, x, DataType::Float32)
}

/// The real values of an optional `Int32` bias.
pub(super) fn real_bias(
    c: &mut Call,
    index: usize,
    scales: [usize; 2],
) -> Result<Option<TensorId>> {
    let Some(bias) = c.optional(index)? else { return Ok(None) };
    Scaling::of_bias(c, scales)?.dequantize(c, bias, DataType::Float32).map(Some)
}

/// Quantizes `y` by the inputs `index` and `index + 1`. The default type is that of input 0.
pub(super) fn stored_output(c: &mut Call, y: TensorId, index: usize) -> Result<TensorId> {
    let default = c.data_type(c.labelled(0)?);
    Scaling::at(c, index, 1)?.quantize(c, y, default)
}

pub(super) fn quantize_linear(node: &mut Node) -> Result<Lowering> {
    // The division is never less precise than asked for.
    node.ignore(&["saturate", "precision"]);
    let (axis, block) = (node.int("axis", 1)?, node.size("block_size", 0)?);
    let default = node.data_type("output_dtype")?.unwrap_or(DataType::Uint8);
    layers(move |c| {
        let x = c.input(0)?;
        Scaling { block, ..Scaling::at(c, 1, axis)? }.quantize(c, x, default)
    })
}

pub(super) fn dequantize_linear(node: &mut Node) -> Result<Lowering> {
    let (axis, block) = (node.int("axis", 1)?, node.size("block_size", 0)?);
    let stated = node.data_type("output_dtype")?;
    let are_weights = (0..3).all(|index| node.is_constant(index) || !node.has_input(index));
    // Weights can have millions of scales, which are not to be read again in every trace.
    let remembered = OnceLock::new();
    layers(move |c| {
        let (x, scaling) = (c.labelled(0)?, Scaling { block, ..Scaling::at(c, 1, axis)? });
        let to = stated.unwrap_or(c.data_type(scaling.scale));
        let is_fed =
            [scaling.scale].into_iter().chain(scaling.zero_point).any(|id| !c.is_constant(id));
        if is_fed {
            return scaling.dequantize(c, x, to);
        }
        if are_weights && remembered.get().is_none() {
            let quantization = scaling.fixed(c, x, c.data_type(x))?;
            remembered.get_or_init(|| quantization);
        }
        match remembered.get() {
            Some(Some(quantization)) => dequantize_as(c, x, quantization.clone(), to),
            _ => scaling.dequantize(c, x, to),
        }
    })
}

fn conv(node: &mut Node) -> Result<Lowering> {
    let convolution = Convolution::read(node)?;
    layers(move |c| {
        let (operands, bias) =
            ([real_input(c, 0, 1)?, real_input(c, 3, 0)?], real_bias(c, 8, [1, 4])?);
        let y = convolution.lower(c, operands, bias)?;
        stored_output(c, y, 6)
    })
}

fn mat_mul(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let (a, b) = (real_input(c, 0, -2)?, real_input(c, 3, -1)?);
        let y = multiply(c, a, b)?;
        Scaling::at(c, 6, -2)?.quantize(c, y, DataType::Uint8)
    })
}
