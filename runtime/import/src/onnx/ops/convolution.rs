//! Convolutions.

use tenon_graph::layers::{Conv2d, Conv3d, DepthwiseConv2d, TransposeConv2d};
use tenon_graph::{Op, TensorId};

use super::activation::self_gated;
use super::geometry::{AxisWindow, Geometry, Padding, per_axis, volume};
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::lower::TransposeConv3d;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[
    op("CausalConvWithState", 27, 2..=4, causal_conv).outputs(2),
    op("Col2Im", 18, 3..=3, columns_to_image),
    op("Conv", 1, 2..=3, conv),
    op("ConvTranspose", 1, 2..=3, conv_transpose),
];

pub(super) struct Convolution {
    pub geometry: Geometry,
    pub groups: usize,
}

impl Convolution {
    pub fn read(node: &mut Node) -> Result<Self> {
        Ok(Self { geometry: Geometry::read(node)?, groups: node.count("group", 1)? })
    }

    pub fn slides(&self, c: &Call, x: TensorId, weights: TensorId) -> Result<Vec<AxisWindow>> {
        self.geometry.slides(&c.spatial(x)?, &c.spatial(weights)?)
    }

    pub fn lower(
        &self,
        c: &mut Call,
        [x, weights]: [TensorId; 2],
        bias: Option<TensorId>,
    ) -> Result<TensorId> {
        let slides = self.slides(c, x, weights)?;
        convolve(c, [x, weights], bias, &slides, self.groups)
    }
}

fn convolve(
    c: &mut Call,
    [x, weights]: [TensorId; 2],
    bias: Option<TensorId>,
    slides: &[AxisWindow],
    groups: usize,
) -> Result<TensorId> {
    let weights = if slides.len() == 1 { c.unsqueeze(weights, &[2])? } else { weights };
    let is_depthwise = groups > 1 && groups == c.size(x, 1)?;
    let (layer, order): (Op, &[usize]) = match slides.len() {
        3 => {
            let layer = Conv3d::new()
                .strides(per_axis(slides, |s| s.stride))
                .dilations(per_axis(slides, |s| s.dilation))
                .pads_before(per_axis(slides, |s| s.before))
                .pads_after(per_axis(slides, |s| s.after));
            (layer.groups(groups).into(), &[0, 2, 3, 4, 1])
        }
        _ if is_depthwise => {
            let layer = DepthwiseConv2d::new()
                .strides(per_axis(slides, |s| s.stride))
                .dilations(per_axis(slides, |s| s.dilation))
                .pads_before(per_axis(slides, |s| s.before))
                .pads_after(per_axis(slides, |s| s.after));
            (layer.into(), &[1, 2, 3, 0])
        }
        _ => {
            let layer = Conv2d::new()
                .strides(per_axis(slides, |s| s.stride))
                .dilations(per_axis(slides, |s| s.dilation))
                .pads_before(per_axis(slides, |s| s.before))
                .pads_after(per_axis(slides, |s| s.after));
            (layer.groups(groups).into(), &[0, 2, 3, 1])
        }
    };
    let operands = [c.nhwc(x)?, c.permute(weights, order)?];
    let y = c.add(layer, &Vec::from_iter(operands.into_iter().chain(bias)))?;
    c.nchw(y, slides.len())
}

fn conv(node: &mut Node) -> Result<Lowering> {
    let convolution = Convolution::read(node)?;
    layers(move |c| {
        let (operands, bias) = (c.inputs()?, c.optional(2)?);
        convolution.lower(c, operands, bias)
    })
}

fn causal_conv(node: &mut Node) -> Result<Lowering> {
    let is_gated =
        node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let dilation = node.count("dilation", 1)?;
    layers(move |c| {
        if is_gated {
            c.compute_in_float32()?;
        }
        let ([x, weights], bias) = (c.inputs()?, c.optional(2)?);
        let ([_, channels, count], [_, _, kernel]) = (c.dimensions(x)?, c.dimensions(weights)?);
        let memory = kernel.saturating_sub(1).saturating_mul(dilation);
        let padded = match c.optional(3)? {
            Some(past) => c.concat(&[past, x], 2)?,
            None => c.pad_axis(x, 2, [memory, 0], 0.0)?,
        };
        let size = count.saturating_add(memory);
        ensure!(c.size(padded, 2)? == size, "its past state must hold {memory} steps");
        if count == 0 {
            return Ok(vec![x, padded]);
        }
        let slide = AxisWindow { size, kernel, stride: 1, dilation, before: 0, after: 0, count };
        let y = convolve(c, [padded, weights], bias, &[slide], channels)?;
        let y = if is_gated { self_gated(c, y, 1.0)? } else { y };
        Ok(vec![y, c.narrow(padded, 2, count, memory)?])
    })
}

fn conv_transpose(node: &mut Node) -> Result<Lowering> {
    let Convolution { geometry, groups } = Convolution::read(node)?;
    let (extra, stated) = (node.sizes("output_padding", 0)?, node.sizes("output_shape", 0)?);
    layers(move |c| {
        let ([x, weights], bias) = (c.inputs()?, c.optional(2)?);
        let slides = geometry.stated(&c.spatial(x)?, &c.spatial(weights)?)?;
        let slides = transposed_slides(slides, geometry.padding, &extra, &stated)?;
        let (channels, width) = (c.size(weights, 0)?, c.size(weights, 1)?);
        ensure!(channels % groups == 0, "{channels} channels do not divide into {groups} groups");
        let (depth, filters) = (channels / groups, width.saturating_mul(groups));
        if slides.len() == 3 {
            let [frames, height, length] = per_axis(&slides, |slide| slide.kernel);
            let split =
                [groups, depth, width.saturating_mul(volume(&slides, |slide| slide.kernel))];
            let weights = c.rearrange(
                weights,
                &split,
                &[0, 2, 1],
                &[filters, frames, height, length, depth],
            )?;
            let layer = TransposeConv3d {
                strides: per_axis(&slides, |s| s.stride),
                dilations: per_axis(&slides, |s| s.dilation),
                pads_before: per_axis(&slides, |s| s.before),
                output_size: per_axis(&slides, |s| s.size),
                groups,
            };
            let x = c.nhwc(x)?;
            let y = c.transpose_conv_3d(&layer, [x, weights], bias)?;
            return c.nchw(y, slides.len());
        }
        let [height, length] = per_axis(&slides, |slide| slide.kernel);
        let weights = if groups == 1 {
            let weights = c.view(weights, [channels, width, height, length])?;
            c.permute(weights, [1, 2, 3, 0])?
        } else {
            let split = [groups, depth, width * height * length];
            c.rearrange(weights, &split, &[0, 2, 1], &[filters, height, length, depth])?
        };
        let layer = TransposeConv2d::new()
            .strides(per_axis(&slides, |s| s.stride))
            .dilations(per_axis(&slides, |s| s.dilation))
            .pads_before(per_axis(&slides, |s| s.before))
            .output_size(per_axis(&slides, |s| s.size))
            .groups(groups);
        let inputs = Vec::from_iter([c.nhwc(x)?, weights].into_iter().chain(bias));
        let y = c.add(layer, &inputs)?;
        c.nchw(y, slides.len())
    })
}

/// The windows of the matching forward convolution, which slide over this operator's output.
fn transposed_slides(
    mut slides: Vec<AxisWindow>,
    padding: Padding,
    extra: &[usize],
    stated: &[usize],
) -> Result<Vec<AxisWindow>> {
    let rank = slides.len();
    // Some exporters put the batch and the channels in front.
    let stated = if stated.len() == rank + 2 { &stated[2..] } else { stated };
    let fits = [extra, stated].iter().all(|list| list.is_empty() || list.len() == rank);
    ensure!(fits, "`output_shape` and `output_padding` must have {rank} axes");
    let is_same = matches!(padding, Padding::SameUpper | Padding::SameLower);
    for (axis, slide) in slides.iter_mut().enumerate() {
        slide.count = slide.size;
        let full = slide.extent(slide.count).saturating_add(extra.get(axis).copied().unwrap_or(0));
        let same = is_same.then(|| slide.count.saturating_mul(slide.stride));
        if let Some(size) = stated.get(axis).copied().or(same) {
            let cut = full.saturating_sub(size);
            slide.before = if padding == Padding::SameUpper { cut / 2 } else { cut.div_ceil(2) };
            slide.size = size;
        } else {
            ensure!(slide.before + slide.after <= full, "its pads leave no output");
            slide.size = full - slide.before - slide.after;
        }
    }
    Ok(slides)
}

fn columns_to_image(node: &mut Node) -> Result<Lowering> {
    let geometry = Geometry::read(node)?;
    layers(move |c| {
        c.compute_in_float32()?;
        let (x, image, block) =
            (c.input(0)?, types::shape(&c.ints(1)?)?, types::shape(&c.ints(2)?)?);
        let slides = geometry.slides(&image, &block)?;
        let [batch, rows, windows] = c.dimensions(x)?;
        let (taps, needed) = (volume(&slides, |s| s.kernel), volume(&slides, |s| s.count));
        ensure!(rows % taps == 0 && windows == needed, "it needs {needed} columns of {taps} taps");
        let x = c.view(x, [batch, rows / taps, taps.saturating_mul(windows)])?;
        c.fold(x, &slides)
    })
}
