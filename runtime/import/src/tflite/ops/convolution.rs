//! Convolutions, and the geometry that pools share with them.

use tenon_graph::layers::{
    Bounds, Clamp, Conv2d, Conv3d, DepthwiseConv2d, InputPrecision, TransposeConv2d,
};
use tenon_graph::{Granularity, TensorId};

use super::activation::Activation;
use super::elements::compute;
use super::matrix::{check_weighted_sum, dynamic_range_inputs, weighted_sum_inputs};
use super::{Operator, Prepared, Site, builtin, one};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::{TransposeConv3d, same_padding, to_size};
use crate::tflite::options::Options;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(3, "CONV_2D", 2, conv_2d),
    builtin(4, "DEPTHWISE_CONV_2D", 2, depthwise_conv_2d),
    builtin(67, "TRANSPOSE_CONV", 3, transpose_conv),
    builtin(132, "CONV_3D", 2, conv_3d),
    builtin(141, "CONV_3D_TRANSPOSE", 3, conv_3d_transpose),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::tflite) enum Padding {
    Same,
    Valid,
    /// Before and after the height and the width. Only Android's operations state their pads.
    Explicit([[usize; 2]; 2]),
}

impl Padding {
    pub fn of(options: &Options) -> Result<Self> {
        if let Some(&[top, bottom, left, right]) = options.ints("pads") {
            let [top, bottom, left, right] = [top, bottom, left, right].map(to_size);
            return Ok(Self::Explicit([[top?, bottom?], [left?, right?]]));
        }
        match options.int("padding") {
            0 => Ok(Self::Same),
            1 => Ok(Self::Valid),
            other => bail!("the padding {other} is unknown"),
        }
    }
}

/// How a window slides over `N` spatial axes.
#[derive(Clone, Copy)]
pub(super) struct Geometry<const N: usize> {
    pub padding: Padding,
    pub strides: [usize; N],
    pub dilations: [usize; N],
}

impl Geometry<2> {
    pub fn planar(options: &Options) -> Result<Self> {
        Self::named(options, ["stride_h", "stride_w"], ["dilation_h", "dilation_w"])
    }
}

impl Geometry<3> {
    fn solid(options: &Options) -> Result<Self> {
        Self::named(
            options,
            ["stride_d", "stride_h", "stride_w"],
            ["dilation_d", "dilation_h", "dilation_w"],
        )
    }
}

impl<const N: usize> Geometry<N> {
    fn named(options: &Options, strides: [&str; N], dilations: [&str; N]) -> Result<Self> {
        Ok(Self {
            padding: Padding::of(options)?,
            strides: options.positives(strides)?,
            dilations: options.positives(dilations)?,
        })
    }

    /// The pads before and after each axis.
    pub fn pads(&self, sizes: [usize; N], kernel: [usize; N]) -> [[usize; N]; 2] {
        let pads = |axis: usize| match self.padding {
            Padding::Same => {
                same_padding(sizes[axis], kernel[axis], self.strides[axis], self.dilations[axis])
            }
            Padding::Valid => [0, 0],
            Padding::Explicit(pads) => pads[axis],
        };
        [0, 1].map(|side| std::array::from_fn(|axis| pads(axis)[side]))
    }
}

/// The axes of a tensor between its first and its last, of which there must be `N`.
pub(super) fn spatial<const N: usize>(shape: &[usize]) -> Result<[usize; N]> {
    ensure!(shape.len() == N + 2, "it needs a tensor of rank {}, not {shape:?}", N + 2);
    Ok(std::array::from_fn(|axis| shape[axis + 1]))
}

/// The number of groups: the input's channels divided by the filters' depth.
fn groups(t: &Tracer, input: TensorId, weights: TensorId) -> usize {
    let depth = |x| t.info(x).shape().last().copied().unwrap_or(1);
    depth(input).checked_div(depth(weights)).unwrap_or(1)
}

fn conv_2d(site: &Site) -> Prepared {
    check_weighted_sum(site, 0, 1)?;
    let (geometry, activation) = (Geometry::planar(site.options())?, Activation::of(site)?);
    one(move |t, operands| {
        let [x, weights] = operands.inputs()?;
        let [before, after] = geometry.pads(spatial(&t.shape(x))?, spatial(&t.shape(weights))?);
        let layer = Conv2d::new()
            .strides(geometry.strides)
            .dilations(geometry.dilations)
            .pads_before(before)
            .pads_after(after)
            .groups(groups(t, x, weights))
            .activation(activation.bounds());
        let (info, bias) = (t.info(weights), operands.optional(2));
        let granularity = info.quantization().map(|it| it.granularity());
        let is_by_filter = matches!(granularity, Some(Granularity::Tensor | Granularity::Axis(0)));
        let (inputs, precision) = if is_by_filter && info.data_type().bits() == 8 {
            dynamic_range_inputs(t, [x, weights], bias)?
        } else {
            (weighted_sum_inputs(t, x, weights, bias)?, InputPrecision::Full)
        };
        let y = compute(t, layer.input_precision(precision), &inputs, operands.output()?)?;
        activation.finish(t, y)
    })
}

fn depthwise_conv_2d(site: &Site) -> Prepared {
    check_weighted_sum(site, 0, 1)?;
    let (geometry, activation) = (Geometry::planar(site.options())?, Activation::of(site)?);
    one(move |t, operands| {
        let [x, weights] = operands.inputs()?;
        let [before, after] = geometry.pads(spatial(&t.shape(x))?, spatial(&t.shape(weights))?);
        let layer = DepthwiseConv2d::new()
            .strides(geometry.strides)
            .dilations(geometry.dilations)
            .pads_before(before)
            .pads_after(after)
            .activation(activation.bounds());
        let inputs = weighted_sum_inputs(t, x, weights, operands.optional(2))?;
        let y = compute(t, layer, &inputs, operands.output()?)?;
        activation.finish(t, y)
    })
}

fn transpose_conv(site: &Site) -> Prepared {
    check_weighted_sum(site, 2, 1)?;
    let (geometry, activation) = (Geometry::planar(site.options())?, Activation::of(site)?);
    one(move |t, operands| {
        let [shape, weights, x] = operands.inputs()?;
        let size = spatial(&t.read_sizes(shape)?)?;
        let [before, _] = geometry.pads(size, spatial(&t.shape(weights))?);
        let layer = TransposeConv2d::new()
            .strides(geometry.strides)
            .pads_before(before)
            .output_size(size)
            .activation(activation.bounds());
        let inputs = weighted_sum_inputs(t, x, weights, operands.optional(3))?;
        let y = compute(t, layer, &inputs, operands.output()?)?;
        activation.finish(t, y)
    })
}

/// The weights are stored as `[D, H, W, I, O]`.
fn conv_3d(site: &Site) -> Prepared {
    check_weighted_sum(site, 0, 1)?;
    let (geometry, activation) = (Geometry::solid(site.options())?, Activation::of(site)?);
    one(move |t, operands| {
        let [x, weights] = operands.inputs()?;
        let weights = t.transpose(weights, [4, 0, 1, 2, 3])?;
        let [before, after] = geometry.pads(spatial(&t.shape(x))?, spatial(&t.shape(weights))?);
        let layer = Conv3d::new()
            .strides(geometry.strides)
            .dilations(geometry.dilations)
            .pads_before(before)
            .pads_after(after)
            .groups(groups(t, x, weights))
            .activation(activation.bounds());
        let inputs = weighted_sum_inputs(t, x, weights, operands.optional(2))?;
        let y = compute(t, layer, &inputs, operands.output()?)?;
        activation.finish(t, y)
    })
}

/// The weights are stored as `[D, H, W, O, I]`.
fn conv_3d_transpose(site: &Site) -> Prepared {
    ensure!(
        site.tensors().all(|tensor| !tensor.is_quantized()),
        "it is implemented for floats only"
    );
    let (geometry, activation) = (Geometry::solid(site.options())?, Activation::of(site)?);
    one(move |t, operands| {
        let [shape, weights, x] = operands.inputs()?;
        let weights = t.transpose(weights, [3, 0, 1, 2, 4])?;
        let (size, kernel) = (spatial::<3>(&t.read_sizes(shape)?)?, spatial(&t.shape(weights))?);
        let [cut, _] = geometry.pads(size, kernel);
        let (strides, dilations) = (geometry.strides, geometry.dilations);
        let layer =
            TransposeConv3d { strides, dilations, pads_before: cut, output_size: size, groups: 1 };
        let inputs = weighted_sum_inputs(t, x, weights, operands.optional(3))?;
        let mut y = t.transpose_conv_3d(&layer, [inputs[0], inputs[1]], inputs.get(2).copied())?;
        if activation.bounds() != Bounds::NONE {
            y = t.add(Clamp::new().bounds(activation.bounds()), &[y])?;
        }
        activation.finish(t, y)
    })
}
