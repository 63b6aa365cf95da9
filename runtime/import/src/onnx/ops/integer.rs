//! Dynamic quantization: integer products whose scales are applied afterwards.

use tenon_graph::layers::{DynamicQuantize, IntegerConv2d, IntegerMatMul};
use tenon_graph::{DataType, TensorId};

use super::convolution::Convolution;
use super::geometry::{AxisWindow, per_axis, windowed_shape};
use super::matrix::as_matrices;
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("ConvInteger", 10, 2..=4, conv),
    op("DynamicQuantizeLinear", 11, 1..=1, |_| layers(quantize_input)).outputs(3),
    op("MatMulInteger", 10, 2..=4, mat_mul),
];

pub(super) const MICROSOFT: &[Operator] = &[
    op("DynamicQuantizeMatMul", 1, 3..=5, quantize_and_multiply),
    op("MatMulIntegerToFloat", 1, 4..=7, mat_mul_to_float),
];

/// Integers and their zero point.
type Shifted = (TensorId, Option<TensorId>);

fn quantize_input(c: &mut Call) -> Result<Vec<TensorId>> {
    let x = c.input(0)?;
    Ok(c.add_many(DynamicQuantize::new(), &[x])?)
}

/// A vector of zero points has one for each row of `a`, or for each column of `b`.
fn multiply(c: &mut Call, (a, a_zero): Shifted, (b, b_zero): Shifted) -> Result<TensorId> {
    as_matrices(c, a, b, |c, [a, b]| {
        let rank = c.rank(a);
        let mut zero_point = |operand, given: Option<TensorId>, axis| match given {
            None => c.scalar_like(operand, 0.0),
            Some(given) if c.rank(given) <= 1 => c.along(given, axis, rank),
            Some(given) => c.raise_rank(given, rank),
        };
        let inputs = [a, b, zero_point(a, a_zero, rank - 2)?, zero_point(b, b_zero, rank - 1)?];
        Ok(c.add(IntegerMatMul::new(), &inputs)?)
    })
}

/// The real product of two operands with these scales, in the scales' type.
pub(super) fn real_product(
    c: &mut Call,
    [a, b]: [Shifted; 2],
    [a_scale, b_scale]: [TensorId; 2],
    bias: Option<TensorId>,
) -> Result<TensorId> {
    let sums = multiply(c, a, b)?;
    let is_per_row = c.rank(a_scale) == 1 && c.element_count(a_scale) > 1;
    let a_scale = if is_per_row { c.along(a_scale, 0, 2)? } else { a_scale };
    let (sums, wide) = (c.cast(sums, DataType::Float32)?, [c.widen(a_scale)?, c.widen(b_scale)?]);
    let scale = c.times(wide[0], wide[1])?;
    let y = c.times(sums, scale)?;
    let bias = bias.map(|bias| c.cast_like(bias, y)).transpose()?;
    let y = c.offset(y, bias)?;
    c.cast_like(y, a_scale)
}

fn mat_mul(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let (a, b) = ((c.input(0)?, c.optional(2)?), (c.input(1)?, c.optional(3)?));
        multiply(c, a, b)
    })
}

fn mat_mul_to_float(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let ([a, b, a_scale, b_scale], bias) = (c.inputs()?, c.optional(6)?);
        let operands = [(a, c.optional(4)?), (b, c.optional(5)?)];
        real_product(c, operands, [a_scale, b_scale], bias)
    })
}

fn quantize_and_multiply(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let (a, [_, b, b_scale], bias) = (quantize_input(c)?, c.inputs()?, c.optional(4)?);
        let operands = [(a[0], Some(a[2])), (b, c.optional(3)?)];
        real_product(c, operands, [a[1], b_scale], bias)
    })
}

fn conv(node: &mut Node) -> Result<Lowering> {
    let convolution = Convolution::read(node)?;
    layers(move |c| {
        let ([x, weights], groups) = (c.inputs()?, convolution.groups);
        let slides = convolution.slides(c, x, weights)?;
        let mut zero_points = |operand, place| {
            let given = c.optional(place)?.map_or_else(|| c.scalar_like(operand, 0.0), Ok)?;
            c.view(given, [c.element_count(given)])
        };
        let zeros = [zero_points(x, 2)?, zero_points(weights, 3)?];
        if slides.len() > 2 {
            return multiply_windows(c, [x, weights], zeros, &slides, groups);
        }
        let layer = IntegerConv2d::new()
            .strides(per_axis(&slides, |s| s.stride))
            .dilations(per_axis(&slides, |s| s.dilation))
            .pads_before(per_axis(&slides, |s| s.before))
            .pads_after(per_axis(&slides, |s| s.after));
        let inputs = [c.nhwc(x)?, c.nhwc(weights)?, zeros[0], zeros[1]];
        let y = c.add(layer.groups(groups), &inputs)?;
        c.nchw(y, slides.len())
    })
}

/// A convolution of any rank: the windows, padded with the zero point, times each group's filters.
fn multiply_windows(
    c: &mut Call,
    [x, weights]: [TensorId; 2],
    [zero_point, mut column_zeros]: [TensorId; 2],
    slides: &[AxisWindow],
    groups: usize,
) -> Result<TensorId> {
    let (windows, filters) = (c.im2col(x, slides, zero_point)?, c.size(weights, 0)?);
    let [batch, channels, taps, count] = c.dimensions(windows)?;
    let fits = channels % groups == 0 && filters % groups == 0;
    ensure!(fits, "{channels} channels and {filters} filters do not form {groups} groups");
    let (depth, width) = (channels / groups * taps, filters / groups);
    let rows = c.view(windows, [batch, groups, depth, count])?;
    let columns = c.view(weights, [1, groups, width, depth])?;
    let (rows, columns) = (c.move_axis(rows, 2, 3)?, c.move_axis(columns, 2, 3)?);
    if c.element_count(column_zeros) > 1 {
        column_zeros = c.view(column_zeros, [1, groups, 1, width])?;
    }
    let y = multiply(c, (rows, Some(zero_point)), (columns, Some(column_zeros)))?;
    let y = c.move_axis(y, 2, 3)?;
    c.view(y, windowed_shape(batch, filters, slides))
}
