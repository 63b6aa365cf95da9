//! Convolutions, pools and resizing.

use std::array::from_fn;

use tenon::graph::layers::{
    Conv2d, Conv3d, DepthwiseConv2d, IntegerConv2d, Interpolation, Pool2d, Pool3d, PoolFunction,
    Resize, Sampling, TransposeConv2d, Window,
};
use tenon::graph::{Graph, Layer, Op, Result, TensorId};
use tenon::{DataType, TensorInfo};

use super::builder::{CaseBuilder, Outputs, unusable};
use super::families::Family;
use super::fill::{Fill, Values, specials};
use super::matrix::{WeightForm, short_weights, with_float_bias};
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("Conv2d", conv2d, 240, |_, _| Class::Sum),
        Family::new("IntegerConv2d", integer, 240, |_, _| Class::Sum),
        Family::new("DepthwiseConv2d", depthwise, 160, |_, _| Class::Sum),
        Family::new("TransposeConv2d", transposed, 80, |_, _| Class::Sum),
        Family::new("Conv3d", conv3d, 40, |_, _| Class::Sum),
        Family::new("Pool2d", pool2d, 60, pool_class).of(PoolFunction::ALL),
        Family::new("Pool3d", pool3d, 20, pool_class).of(PoolFunction::ALL),
        Family::new("Resize", resize, 40, resize_class).of(Interpolation::ALL),
    ]
}

fn pool_class(_: &Graph, layer: &Layer) -> Class {
    match layer.op {
        Op::Pool2d(Pool2d { function: PoolFunction::Max, .. })
        | Op::Pool3d(Pool3d { function: PoolFunction::Max, .. }) => Class::Exact,
        _ => Class::Sum,
    }
}

fn resize_class(_: &Graph, layer: &Layer) -> Class {
    match layer.op {
        Op::Resize(Resize { interpolation: Interpolation::Nearest, .. }) => Class::Moved,
        _ => Class::Sum,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Valid,
    Same,
    Any,
}

/// A window along `N` axes, and the input that it slides over.
struct Slide<const N: usize> {
    input: TensorId,
    shape: Vec<usize>,
    kernel: [usize; N],
    strides: [usize; N],
    dilations: [usize; N],
    before: [usize; N],
    after: [usize; N],
}

/// One choice for all axes, as in most models, or one for each.
fn per_axis<const N: usize>(s: &mut CaseBuilder, name: &str, options: &[usize]) -> [usize; N] {
    let is_uneven = s.sampler.one_in(3, "uneven");
    from_fn(|axis| match axis {
        1.. if is_uneven => s.sampler.pick(&format!("{name}{axis}"), options),
        _ => s.sampler.pick(name, options),
    })
}

impl<const N: usize> Slide<N> {
    fn draw(s: &mut CaseBuilder, channels: usize, fill: Fill) -> Result<Self> {
        let sizes: &[usize] = if N == 2 { &[1, 3, 2, 5, 4, 7, 3, 3, 1] } else { &[1, 3, 2] };
        let mut kernel: [usize; N] = per_axis(s, "kernel", sizes);
        let mut strides: [usize; N] = per_axis(s, "stride", &[1, 2, 3, 1, 1, 2]);
        let mut dilations: [usize; N] = per_axis(s, "dilation", &[1, 2, 3, 1, 1, 1, 1, 1]);
        if N == 2 && !s.is_chain {
            // Speech models have long kernels, transformers cut patches, and segmenters dilate.
            let more = s.sampler.seldom(16, "long_kernel", &[0, 8, 10, 14, 30]);
            let stride = s.sampler.seldom(24, "long_stride", &[1, 4, 16]);
            let dilation = s.sampler.seldom(24, "long_dilation", &[1, 4, 6, 18]);
            let is_tall = (more, stride, dilation) != (0, 1, 1) && s.sampler.flag("tall");
            let axis = usize::from(!is_tall);
            kernel[axis] += more;
            strides[axis] *= stride;
            dilations[axis] *= dilation;
        }
        let spans: [usize; N] = from_fn(|axis| (kernel[axis] - 1) * dilations[axis] + 1);
        let padding = s.sampler.pick("padding", &[Padding::Valid, Padding::Same, Padding::Any]);
        let mut shape = s.image_shape(&if padding == Padding::Same { [1; N] } else { spans });
        if s.links.is_empty() {
            shape[N + 1] *= channels;
        }
        if shape.len() != N + 2 {
            return Err(unusable("not an image"));
        }
        let mut pads = |axis: usize| {
            let (size, stride, span) = (shape[axis + 1], strides[axis], spans[axis]);
            let same = ((size.div_ceil(stride).max(1) - 1) * stride + span).saturating_sub(size);
            match padding {
                Padding::Valid if size >= span => [0, 0],
                Padding::Valid | Padding::Same => [same / 2, same.div_ceil(2)],
                Padding::Any => ["before", "after"]
                    .map(|side| s.sampler.int(&format!("{side}{axis}"), 0..=span)),
            }
        };
        let pads: [[usize; 2]; N] = from_fn(&mut pads);
        let (before, after) = (pads.map(|pad| pad[0]), pads.map(|pad| pad[1]));
        Ok(Self {
            input: s.first_input(&shape, fill)?,
            shape,
            kernel,
            strides,
            dilations,
            before,
            after,
        })
    }

    /// The shape of a convolution's weights, and its groups.
    fn filters(s: &mut CaseBuilder) -> Result<(Self, Vec<usize>, usize)> {
        let (groups, fill) =
            (s.sampler.seldom(5, "groups", &[1, 2, 3, 4]), s.summands(specials::NAN));
        let slide = Self::draw(s, groups, fill)?;
        let groups = if slide.shape[N + 1].is_multiple_of(groups) { groups } else { 1 };
        let (filters, depth) = (s.sampler.width("filters") * groups, slide.shape[N + 1] / groups);
        let terms = slide.kernel.iter().product::<usize>() * depth;
        s.afford(&[slide.shape[..=N].iter().product(), filters, terms])?;
        let shape = [&[filters][..], &slide.kernel, &[depth]].concat();
        Ok((slide, shape, groups))
    }

    /// The input, the weights and perhaps the bias of a convolution, and its groups.
    fn convolution(s: &mut CaseBuilder) -> Result<(Self, Vec<TensorId>, usize)> {
        let (slide, shape, groups) = Self::filters(s)?;
        let operands = s.weights(slide.input, &shape, 0, shape[1..].iter().product())?;
        Ok((slide, operands, groups))
    }
}

pub(super) fn conv2d(s: &mut CaseBuilder) -> Outputs {
    use WeightForm::{DynamicRange, LikeInput, Quantized, ShortFloats};
    let (slide, shape, groups) = Slide::filters(s)?;
    let (input, terms) = (slide.input, shape[1..].iter().product::<usize>());
    let form = match s.elements.data_type == DataType::Float32 && !s.is_chain {
        true => {
            s.sampler.seldom(3, "weights_form", &[LikeInput, Quantized, DynamicRange, ShortFloats])
        }
        false => LikeInput,
    };
    let operands = match form {
        Quantized | DynamicRange => {
            let (info, fill) = s.quantized_weights(&shape, 0, 1.5 / (terms.max(1) as f64).sqrt());
            let weights = s.parameter("weights", info, fill)?;
            with_float_bias(s, input, weights)?
        }
        ShortFloats => short_weights(s, input, &shape)?,
        _ => s.weights(input, &shape, 0, terms)?,
    };
    let op = Conv2d::new().strides(slide.strides).dilations(slide.dilations).groups(groups);
    let op = op.pads_before(slide.before).pads_after(slide.after).activation(s.activation());
    s.add_rescaled(op.input_precision(form.precision()), &operands)
}

fn integer(s: &mut CaseBuilder) -> Outputs {
    let (slide, shape, groups) = Slide::filters(s)?;
    let data_type = s.sampler.pick("weights_type", &[DataType::Int8, DataType::Uint8]);
    let values = if s.sampler.one_in(6, "extreme") { Values::Ends } else { Values::Any };
    let weights = s.parameter("weights", TensorInfo::new(data_type, &shape), values)?;
    let zeros = if s.sampler.flag("zero_per_filter") { shape[0] } else { 1 };
    let input_zero = s.either("input_zero", s.like(slide.input, &[1]), Values::Any)?;
    let weights_zero = s.parameter("weights_zero", s.like(weights, &[zeros]), Values::Any)?;
    let op = IntegerConv2d::new().strides(slide.strides).dilations(slide.dilations).groups(groups);
    let op = op.pads_before(slide.before).pads_after(slide.after);
    s.add(op, &[slide.input, weights, input_zero, weights_zero])
}

fn conv3d(s: &mut CaseBuilder) -> Outputs {
    let (slide, operands, groups) = Slide::convolution(s)?;
    let op = Conv3d::new().strides(slide.strides).dilations(slide.dilations).groups(groups);
    let op = op.pads_before(slide.before).pads_after(slide.after).activation(s.activation());
    s.add_rescaled(op, &operands)
}

pub(super) fn depthwise(s: &mut CaseBuilder) -> Outputs {
    let fill = s.summands(specials::NAN);
    let Slide { input, shape, kernel: [height, width], strides, dilations, before, after } =
        Slide::draw(s, 1, fill)?;
    let filters = shape[3] * s.sampler.seldom(4, "multiplier", &[1, 2, 3, 8]);
    let operands = s.weights(input, &[1, height, width, filters], 3, height * width)?;
    let op = DepthwiseConv2d::new().strides(strides).dilations(dilations);
    let op = op.pads_before(before).pads_after(after).activation(s.activation());
    s.add_rescaled(op, &operands)
}

pub(super) fn transposed(s: &mut CaseBuilder) -> Outputs {
    let (slide, operands, groups) = Slide::<2>::convolution(s)?;
    let size = |axis: usize| {
        let span = (slide.kernel[axis] - 1) * slide.dilations[axis] + 1;
        let reached = slide.shape[axis + 1].saturating_sub(1) * slide.strides[axis] + span;
        let beyond = s.sampler.seldom(3, &format!("beyond{axis}"), &[0, 1, 2]);
        (reached + beyond).saturating_sub(slide.before[axis] + slide.after[axis]).max(1)
    };
    let op = TransposeConv2d::new().output_size(from_fn(size)).groups(groups);
    let op = op.strides(slide.strides).dilations(slide.dilations).pads_before(slide.before);
    let op = op.activation(s.activation());
    s.add_rescaled(op, &operands)
}

pub(super) fn pool2d(s: &mut CaseBuilder) -> Outputs {
    let (function, fill) = (s.variant(PoolFunction::ALL), s.summands(specials::NOT_FINITE));
    let mut slide = Slide::draw(s, 1, fill)?;
    if s.sampler.one_in(8, "global") {
        slide.kernel = [slide.shape[1], slide.shape[2]];
        (slide.dilations, slide.before, slide.after) = ([1; 2], [0; 2], [0; 2]);
    }
    let op = Pool2d::new().function(function).window(slide.kernel).activation(s.activation());
    let op = op.strides(slide.strides).dilations(slide.dilations);
    let op = op.pads_before(slide.before).pads_after(slide.after);
    let op = op
        .count_padding(s.sampler.flag("count_padding"))
        .ceil_mode(s.sampler.one_in(3, "ceil_mode"));
    pool(s, &op.windows(), op.into(), slide.input)
}

fn pool3d(s: &mut CaseBuilder) -> Outputs {
    let (function, fill) = (s.variant(PoolFunction::ALL), s.summands(specials::NOT_FINITE));
    let slide = Slide::draw(s, 1, fill)?;
    let op = Pool3d::new().function(function).window(slide.kernel).activation(s.activation());
    let op = op.strides(slide.strides).dilations(slide.dilations);
    let op = op.pads_before(slide.before).pads_after(slide.after);
    let op = op
        .count_padding(s.sampler.flag("count_padding"))
        .ceil_mode(s.sampler.one_in(3, "ceil_mode"));
    pool(s, &op.windows(), op.into(), slide.input)
}

/// The layers do not say what becomes of a window that holds only padding, so there is none.
fn pool(s: &mut CaseBuilder, windows: &[Window], op: Op, input: TensorId) -> Outputs {
    let (shape, outputs) = (s.shape(input), s.add(op, &[input])?);
    let counts = s.shape(outputs[0]);
    let is_filled = |(axis, window): (usize, &Window)| {
        let reads =
            |at| (0..window.size).any(|tap| window.source(at, tap, shape[axis + 1]).is_some());
        (0..counts[axis + 1]).all(reads)
    };
    if windows.iter().enumerate().all(is_filled) { Ok(outputs) } else { Err(unusable("no cells")) }
}

pub(super) fn resize(s: &mut CaseBuilder) -> Outputs {
    let interpolation = s.variant(Interpolation::ALL);
    // A blend's zero weight times an infinity is NaN or nothing, depending on how it is written.
    let specials =
        if interpolation == Interpolation::Nearest { specials::ALL } else { specials::TINY };
    // Integers are blended as floats, which do not hold every wide one.
    let is_wide = s.elements.data_type.is_integer() && s.elements.data_type.bits() > 16;
    let is_blend = is_wide && interpolation == Interpolation::Bilinear;
    let values = if is_blend { Values::Stored(-100_000, 100_000) } else { Values::Any };
    let (shape, fill) = (s.image_shape(&[1, 1]), s.spiced(values, specials));
    let input = s.first_input(&shape, fill)?;
    let &[_, height, width, _] = &shape[..] else { return Err(unusable("not an image")) };
    let size = match s.sampler.pick("factor", &[2, 0, 0, 1, 3, 4]) {
        0 => [s.sampler.size("new_height"), s.sampler.size("new_width")],
        factor => [height * factor, width * factor],
    };
    let op = Resize::new().size(size).interpolation(interpolation);
    let op = op.sampling(s.sampler.pick("sampling", Sampling::ALL));
    s.add(op, &[input])
}
