//! Layers over pictures: convolutions, pools and resizing.

use tenon_plugin::graph::Op;
use tenon_plugin::graph::layers::{Bounds, Conv2d, DepthwiseConv2d, TransposeConv2d, Window};
use tenon_plugin::graph::layers::{Interpolation, Pool2d, PoolFunction, Resize, Sampling};
use tenon_plugin::{Error, Result};

use super::axes::{four, product, vector_count};
use super::weighted::Weighted;
use super::{Launch, Site, common_format, limits, matrix};
use super::{require, require_real, require_short_sum, require_small};
use crate::kernels::{ROWS, Source, Variant};
use crate::weights::Filters;

/// The most products that are summed in float16 before they join a sum in float32.
const HALF_SPAN: usize = 32;

/// How windows slide from one `[N, H, W, C]` to another.
pub struct Geometry {
    pub input: [usize; 4],
    pub output: [usize; 4],
    pub windows: [Window; 2],
}

pub struct Convolution {
    pub geometry: Geometry,
    pub groups: usize,
    pub is_transposed: bool,
    pub bounds: Bounds,
}

impl Geometry {
    fn new(site: Site<'_>, windows: [Window; 2]) -> Self {
        Self { input: four(site.input_shape(0)), output: four(site.output_shape()), windows }
    }

    /// Adds the arguments that `WINDOW` declares.
    fn pass(&self, launch: Launch) -> Result<Launch> {
        let Self { input, output, windows } = *self;
        for (axis, window) in (1..).zip(windows) {
            // No position that a kernel computes is further from zero.
            let far =
                [input[axis], window.span(), window.dilation, window.pad_before, window.pad_after];
            require_small(
                far.into_iter()
                    .fold(output[axis].saturating_mul(window.stride), usize::saturating_add),
            )?;
        }
        Ok(launch
            .with([input[1], input[2]])
            .with([output[1], output[2]])
            .with(windows.map(|window| window.size))
            .with(windows.map(|window| window.stride))
            .with(windows.map(|window| window.dilation))
            .with(windows.map(|window| window.pad_before)))
    }
}

fn kernel_size(site: Site<'_>) -> [usize; 2] {
    [site.input_shape(1)[1], site.input_shape(1)[2]]
}

pub fn conv2d(op: &Conv2d, site: Site<'_>) -> Result<Launch> {
    let (geometry, bounds) = (Geometry::new(site, op.windows(kernel_size(site))), op.activation);
    convolve(site, &Convolution { geometry, groups: op.groups, is_transposed: false, bounds })
}

pub fn transpose_conv2d(op: &TransposeConv2d, site: Site<'_>) -> Result<Launch> {
    let (geometry, bounds) = (Geometry::new(site, op.windows(kernel_size(site))), op.activation);
    convolve(site, &Convolution { geometry, groups: op.groups, is_transposed: true, bounds })
}

pub fn convolve(site: Site<'_>, convolution: &Convolution) -> Result<Launch> {
    let &Convolution { ref geometry, groups, is_transposed, bounds } = convolution;
    let Geometry { input, output, windows } = geometry;
    let (depth, count, pixels) = (input[3] / groups, output[3] / groups, product(&output[..3]));
    let length = windows[0].size * windows[1].size * depth;
    let is_depth_major = matches!(&site.layer.op, Op::FullyConnected(op) if op.transposed_weights);
    let filters = Filters { groups, is_depth_major, ..Filters::matrix(count, length) };
    let (weights, bounds) = (Weighted::packed(site, filters)?, limits(bounds, site.output_info()));

    let is_matrix_product = groups == 1
        && [input[1], input[2], output[1], output[2]] == [1; 4]
        && windows.iter().all(|window| (window.size, window.pad_before) == (1, 0));
    if is_matrix_product && pixels < ROWS {
        return Ok(matrix::gemv(site, &weights, [pixels, depth, count], bounds));
    }
    let variant = weights.variant(Source::Convolve, site);
    let span = if variant.has_half_products { HALF_SPAN } else { weights.span };
    let launch = Launch::new(variant, pixels.div_ceil(ROWS) * filters.block_count());
    let launch = geometry.pass(weights.pass(launch.on([site.input(0)])).on([site.output()]))?;
    let launch = launch.with(pixels).with(groups).with(depth).with(span).with(count);
    Ok(launch.with(is_transposed).with(bounds).taking_tail(count))
}

pub fn depthwise_conv2d(op: &DepthwiseConv2d, site: Site<'_>) -> Result<Launch> {
    const WEIGHTED: usize = 0;
    let launch = slide(site, &Weighted::depthwise(site)?, op.windows(kernel_size(site)), WEIGHTED)?;
    Ok(launch.with([0usize; 4]).with(limits(op.activation, site.output_info())))
}

pub fn pool2d(op: &Pool2d, site: Site<'_>) -> Result<Launch> {
    require_real(site.info(0))?;
    require(op.function as usize <= PoolFunction::L2 as usize, "it lacks this function")?;
    let [_, height, width, _] = four(site.input_shape(0));
    let terms = op.window[0].min(height) * op.window[1].min(width);
    match op.function {
        PoolFunction::L2 if site.is_quantized() => require_short_sum(terms)?,
        PoolFunction::Average if site.is_quantized() => require_short_sum(terms.div_ceil(255))?,
        _ => {}
    }
    let counted =
        |pads: [usize; 2]| if op.count_padding { pads.map(|pad| pad as isize) } else { [0; 2] };
    let ([top, left], [bottom, right]) = (counted(op.pads_before), counted(op.pads_after));
    let launch = slide(site, &Weighted::NONE, op.windows(), op.function as usize)?;
    let launch = launch.with([-top, -left, height as isize + bottom, width as isize + right]);
    Ok(launch.with(limits(op.activation, site.output_info())))
}

fn slide(
    site: Site<'_>,
    weights: &Weighted,
    windows: [Window; 2],
    function: usize,
) -> Result<Launch> {
    let geometry @ Geometry { input: [.., channels], output, .. } = Geometry::new(site, windows);
    let (input, is_integer) = (common_format(&[site.input(0)]), site.is_quantized());
    let launch =
        Launch::new(Variant { input, is_integer, ..Source::Slide.into() }, vector_count(&output));
    let launch = geometry.pass(weights.pass(launch.on([site.input(0)])).on([site.output()]))?;
    Ok(launch.with(function).with(channels).with(output[3] / channels).taking_tail(output[3]))
}

pub fn resize(op: &Resize, site: Site<'_>) -> Result<Launch> {
    require_real(site.info(0))?;
    let (input, output) = (site.input_shape(0), site.output_shape());
    let is_bilinear = op.interpolation == Interpolation::Bilinear;
    require(
        is_bilinear || op.interpolation == Interpolation::Nearest,
        "it lacks this interpolation",
    )?;
    let fraction = |axis: usize| {
        require_small(input[axis].saturating_mul(2 * output[axis]))?;
        let (from, to) = (input[axis] as isize, output[axis] as isize);
        let [scale, shift, divisor] = match op.sampling {
            Sampling::Asymmetric => return Ok([from, 0, to]),
            Sampling::HalfPixel => [2 * from, from - to, 2 * to],
            Sampling::AlignCorners => [2 * (from - 1), 0, 2 * (to - 1).max(1)],
            _ => return Err(Error::unsupported("it lacks this sampling")),
        };
        // The kernel rounds down.
        Ok([scale, if is_bilinear { shift } else { shift + divisor / 2 }, divisor])
    };
    let fractions = [fraction(1)?, fraction(2)?];
    let [scale, shift, divisor] = [0, 1, 2].map(|part| fractions.map(|fraction| fraction[part]));
    let launch =
        Launch::new(Source::Resize, vector_count(output)).on([site.input(0), site.output()]);
    let launch = launch.with([input[1], input[2]]).with(op.size).with(output[3]);
    Ok(launch.with(scale).with(shift).with(divisor).with(is_bilinear))
}
