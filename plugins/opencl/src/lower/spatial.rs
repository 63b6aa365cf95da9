//! Layers over pictures: convolutions, pools and resizing.

use tenon_plugin::graph::layers::{Bounds, Conv2d, DepthwiseConv2d, TransposeConv2d, Window};
use tenon_plugin::graph::layers::{Interpolation, Pool2d, PoolFunction, Resize, Sampling};
use tenon_plugin::{Error, Result};

use super::{Items, Launch, Operand, Site, require, require_small, vector_count};
use crate::kernels::{CONVOLVE, RESIZE, ROWS, SLIDE};
use crate::weights::{Filters, Layout};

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
        let four = |shape: &[usize]| std::array::from_fn(|axis| shape[axis]);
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
    require(site.is_constant(1), "it needs constant weights")?;
    let Geometry { input, output, windows } = geometry;
    let (depth, filters) = (input[3] / groups, output[3] / groups);
    let taps = windows[0].size * windows[1].size;
    let packing = Filters { groups, filters, taps, depth, width: site.width };
    require_small(packing.packed_length())?;
    let weights = Operand::Tensor(site.layer.inputs[1], Layout::Filters(packing));
    let (pixels, (bias, has_bias)) = (output[..3].iter().product::<usize>(), site.optional(2));
    let items = Items::Each(pixels.div_ceil(ROWS) * packing.block_count());
    let launch = Launch::new(CONVOLVE, [site.input(0), weights, bias, site.output()], items);
    let launch = geometry.pass(launch)?.with(pixels).with(groups).with(depth).with(filters);
    Ok(launch.with(is_transposed).with(has_bias).with(bounds))
}

pub fn depthwise_conv2d(op: &DepthwiseConv2d, site: Site<'_>) -> Result<Launch> {
    const WEIGHTED: usize = 0;
    let launch = slide(site, op.windows(kernel_size(site)), WEIGHTED)?;
    Ok(launch.with([0usize; 4]).with(op.activation))
}

pub fn pool2d(op: &Pool2d, site: Site<'_>) -> Result<Launch> {
    require(op.function as usize <= PoolFunction::L2 as usize, "it lacks this function")?;
    let counted =
        |pads: [usize; 2]| if op.count_padding { pads.map(|pad| pad as isize) } else { [0; 2] };
    let ([top, left], [bottom, right]) = (counted(op.pads_before), counted(op.pads_after));
    let [height, width] = [1, 2].map(|axis| site.input_shape(0)[axis] as isize);
    let launch = slide(site, op.windows(), op.function as usize)?;
    Ok(launch.with([-top, -left, height + bottom, width + right]).with(op.activation))
}

fn slide(site: Site<'_>, windows: [Window; 2], function: usize) -> Result<Launch> {
    let geometry @ Geometry { input: [.., channels], output, .. } = Geometry::new(site, windows);
    let ((weights, _), (bias, has_bias)) = (site.optional(1), site.optional(2));
    let items = Items::Each(vector_count(&output, site.width));
    let launch = Launch::new(SLIDE, [site.input(0), weights, bias, site.output()], items);
    Ok(geometry
        .pass(launch)?
        .with(function)
        .with(channels)
        .with(output[3] / channels)
        .with(has_bias))
}

pub fn resize(op: &Resize, site: Site<'_>) -> Result<Launch> {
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
    let items = Items::Each(vector_count(output, site.width));
    let launch = Launch::new(RESIZE, [site.input(0), site.output()], items);
    let launch = launch.with([input[1], input[2]]).with(op.size).with(output[3]);
    Ok(launch.with(scale).with(shift).with(divisor).with(is_bilinear))
}
