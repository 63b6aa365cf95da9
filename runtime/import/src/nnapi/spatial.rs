//! Operations on pictures, which may be NCHW, and the fully connected one.

use tenon_graph::{DataType, TensorId};

use super::Lowering::One;
use super::call::{Setting, int};
use super::{Call, Operation};
use crate::Result;
use crate::error::{bail, ensure};
use crate::tflite::fragment::Value;

pub(super) const OPERATIONS: &[Operation] = &[
    ("AVERAGE_POOL_2D", One(|c| pool(c, "AVERAGE_POOL_2D"))),
    ("BATCH_TO_SPACE_ND", One(batch_to_space)),
    ("CONV_2D", One(convolution)),
    ("DEPTHWISE_CONV_2D", One(depthwise_convolution)),
    ("DEPTH_TO_SPACE", One(|c| move_blocks(c, "DEPTH_TO_SPACE"))),
    ("FULLY_CONNECTED", One(fully_connected)),
    ("GROUPED_CONV_2D", One(grouped_convolution)),
    ("L2_POOL_2D", One(|c| pool(c, "L2_POOL_2D"))),
    ("MAX_POOL_2D", One(|c| pool(c, "MAX_POOL_2D"))),
    ("RESIZE_BILINEAR", One(|c| resize(c, "RESIZE_BILINEAR"))),
    ("RESIZE_NEAREST_NEIGHBOR", One(|c| resize(c, "RESIZE_NEAREST_NEIGHBOR"))),
    ("SPACE_TO_BATCH_ND", One(space_to_batch)),
    ("SPACE_TO_DEPTH", One(|c| move_blocks(c, "SPACE_TO_DEPTH"))),
    ("TRANSPOSE_CONV_2D", One(transposed_convolution)),
];

/// Gives `lower` the first input as NHWC. The flag at `layout` says whether it is NCHW, as the
/// result then is too. Simplification removes the transposes between neighbours.
fn channels_last(
    c: &mut Call,
    layout: usize,
    lower: impl FnOnce(&mut Call, TensorId) -> Result<TensorId>,
) -> Result<TensorId> {
    let x = c.input(0)?;
    c.dimensions::<4>(x)?;
    if !c.flag(layout)? {
        return lower(c, x);
    }
    let x = c.transpose(x, [0, 2, 3, 1])?;
    let y = lower(c, x)?;
    Ok(c.transpose(y, [0, 3, 1, 2])?)
}

fn padding_scheme(c: &mut Call, position: usize) -> Result<Setting> {
    match c.int(position)? {
        code @ (1 | 2) => Ok(int("padding", code - 1)),
        other => bail!("the padding scheme {other} is unknown"),
    }
}

/// The padding that begins at `first`, as four pads or as one scheme, and the two strides that
/// follow it. Also gives the position after them.
fn window(c: &mut Call, first: usize, is_explicit: bool) -> Result<(Vec<Setting>, usize)> {
    let (padding, at) = if is_explicit {
        let [left, right, top, bottom] = [0, 1, 2, 3].map(|side| c.int(first + side));
        (("pads", Value::Ints(vec![top?, bottom?, left?, right?])), first + 4)
    } else {
        (padding_scheme(c, first)?, first + 1)
    };
    Ok((vec![padding, int("stride_w", c.int(at)?), int("stride_h", c.int(at + 1)?)], at + 2))
}

fn pool(c: &mut Call, operator: &'static str) -> Result<TensorId> {
    let (mut settings, at) = window(c, 1, c.has_int(7))?;
    settings.extend([int("filter_w", c.int(at)?), int("filter_h", c.int(at + 1)?)]);
    settings.push(c.activation(at + 2)?);
    channels_last(c, at + 3, |c, x| c.tflite(operator, &settings, &[x]))
}

/// What convolutions end with, from `at` on: the activation, the layout and the dilations.
/// `depth` is the number of input channels that the filter is for.
fn convolve(
    c: &mut Call,
    operator: &'static str,
    (mut settings, at): (Vec<Setting>, usize),
    depth: usize,
) -> Result<TensorId> {
    settings.push(c.activation(at)?);
    settings.push(int("dilation_w", c.int_or(at + 2, 1)?));
    settings.push(int("dilation_h", c.int_or(at + 3, 1)?));
    channels_last(c, at + 1, |c, x| {
        let [.., channels] = c.dimensions::<4>(x)?;
        ensure!(channels == depth, "its filter is for {depth} channels, not {channels}");
        c.tflite(operator, &settings, &[x, c.input(1)?, c.input(2)?])
    })
}

fn convolution(c: &mut Call) -> Result<TensorId> {
    let (window, [.., depth]) = (window(c, 3, c.has_int(7))?, c.dimensions::<4>(c.input(1)?)?);
    convolve(c, "CONV_2D", window, depth)
}

fn depthwise_convolution(c: &mut Call) -> Result<TensorId> {
    let (settings, at) = window(c, 3, c.has_int(8))?;
    let (multiplier, [.., filters]) = (c.size(at)?, c.dimensions::<4>(c.input(1)?)?);
    ensure!(
        multiplier > 0 && filters.is_multiple_of(multiplier),
        "its {filters} filters do not fit a multiplier of {multiplier}"
    );
    convolve(c, "DEPTHWISE_CONV_2D", (settings, at + 1), filters / multiplier)
}

fn grouped_convolution(c: &mut Call) -> Result<TensorId> {
    let (settings, at) = window(c, 3, c.has_int(8))?;
    let (groups, [.., depth]) = (c.size(at)?, c.dimensions::<4>(c.input(1)?)?);
    convolve(c, "CONV_2D", (settings, at + 1), depth.saturating_mul(groups))
}

fn transposed_convolution(c: &mut Call) -> Result<TensorId> {
    let is_explicit = c.has_int(8);
    let (mut settings, at) = window(c, if is_explicit { 3 } else { 4 }, is_explicit)?;
    settings.push(c.activation(at)?);
    channels_last(c, at + 1, |c, x| {
        let (filter, bias) = (c.input(1)?, c.input(2)?);
        let shape = if is_explicit {
            let (input, kernel) = (c.dimensions::<4>(x)?, c.dimensions::<4>(filter)?);
            let mut size = |axis: usize, pads: usize, stride: usize| -> Result<i64> {
                let span = (input[axis] as i64 - 1).saturating_mul(c.int(stride)?);
                Ok(span.saturating_add(kernel[axis] as i64 - c.int(pads)? - c.int(pads + 1)?))
            };
            [0, size(1, 5, 8)?, size(2, 3, 7)?, 0]
        } else {
            let shape = c.input(3)?;
            match (&c.read_i64s(shape)?[..], c.flag(at + 1)?) {
                (&[_, height, width, _], false) | (&[_, _, height, width], true) => {
                    [0, height, width, 0]
                }
                (other, _) => bail!("its output shape must have 4 sizes, not {other:?}"),
            }
        };
        // The pads after the axes have done their part. They may be negative, which sizes may not.
        if let Value::Ints(pads) = &mut settings[0].1 {
            (pads[1], pads[3]) = (0, 0);
        }
        let shape = c.indices(&shape)?;
        c.tflite("TRANSPOSE_CONV", &settings, &[shape, filter, x, bias])
    })
}

fn fully_connected(c: &mut Call) -> Result<TensorId> {
    let activation = c.activation(3)?;
    c.tflite("FULLY_CONNECTED", &[activation], &c.all()?[..3])
}

/// The new width and height are sizes if they are integers, and otherwise factors.
fn resize(c: &mut Call, operator: &'static str) -> Result<TensorId> {
    let settings = [int("align_corners", c.flag(4)?), int("half_pixel_centers", c.flag(5)?)];
    channels_last(c, 3, |c, x| {
        let [_, height, width, _] = c.dimensions(x)?;
        let mut resized = |size: usize, position| match c.has_int(position) {
            true => c.int(position),
            false => Ok((size as f32 * c.real(position)?).floor() as i64),
        };
        let size = [resized(height, 2)?, resized(width, 1)?];
        ensure!(size[0] > 0 && size[1] > 0, "it cannot resize to {size:?}");
        let size = c.indices(&size)?;
        c.tflite(operator, &settings, &[x, size])
    })
}

fn move_blocks(c: &mut Call, operator: &'static str) -> Result<TensorId> {
    let block = int("block_size", c.int(1)?);
    channels_last(c, 2, |c, x| c.tflite(operator, &[block], &[x]))
}

fn batch_to_space(c: &mut Call) -> Result<TensorId> {
    let crops = c.integers(DataType::Int32, &[2, 2], &[0; 4])?;
    channels_last(c, 2, |c, x| c.tflite("BATCH_TO_SPACE_ND", &[], &[x, c.input(1)?, crops]))
}

fn space_to_batch(c: &mut Call) -> Result<TensorId> {
    let (block, pads) = (c.input(1)?, c.input(2)?);
    channels_last(c, 3, |c, x| c.tflite("SPACE_TO_BATCH_ND", &[], &[x, block, pads]))
}
