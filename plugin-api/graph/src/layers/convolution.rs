//! Convolutions.
//!
//! Each convolution reads an input, weights and an optional bias of one value per output channel.
//! Padding holds real zero, which in a quantized tensor is the input's zero point, not stored 0.
//!
//! A quantized convolution, and a quantized `FullyConnected`, has these operands:
//!
//! - The input and the output have one data type, and each has one scale and one zero point.
//! - The weights have 8 bits. They have one scale and zero point, or one of each for every output
//!   channel: along axis 3 for `DepthwiseConv2d`, and otherwise along axis 0. Their zero points
//!   need not be 0.
//! - The bias is `Int32` or `Int64`, in units of the input's scale times that channel's weight
//!   scale, and may use its whole range. If the bias tensor has a quantization of its own, its
//!   zero points are subtracted and its scales are not used.
//!
//! It computes output channel `o` from the stored integers like this:
//!
//! 1. `sum = bias[o] + the sum over the taps of (x - input_zero) * (w - weight_zero[o])`
//! 2. `multiplier = input_scale * weight_scale[o] / output_scale`
//! 3. `stored = output_zero + round(sum * multiplier)`, to the nearest with ties either way
//! 4. `stored` is clamped to its type and to each limit of `activation`, which as a stored integer
//!    is `output_zero + round(limit / output_scale)`, in float32 with ties away from zero.
//!
//! A multiplier may be above 1, and has no lower limit: real models have channels whose weights
//! are all but zero. Below 2^-32 it takes every 32-bit sum to 0, so `CpuRef` makes it zero. From
//! 2^-32 to 2^-31 a large sum still gives 1 or -1.

use super::rule::{
    Inferred, Rule, Work, check_bias, dimensions, ensure, per_filter, rescaled, weighted_sum,
    with_optional,
};
use super::weights::{are_hybrid, are_short_floats, like_input};
use super::{Bounds, InputPrecision, Window};
use crate::declare::layer;
use crate::schema::Level;
use crate::{Granularity, GraphBuilder, Shape, TensorId, TensorInfo};

layer! {
    /// Input `[N, H, W, C]`, weights `[O, KH, KW, C / groups]`, optional bias `[O]`. Since level 2,
    /// a float input may meet quantized weights, which then stand for their real values, and a
    /// `Float32` input may meet weights of 16-bit floats.
    Conv2d = 1 @ 1 {
        /// The distance between windows: height, width.
        1 @ 1 => strides: [usize; 2] = [1; 2],
        /// The distance between taps.
        2 @ 1 => dilations: [usize; 2] = [1; 2],
        /// Top, left.
        3 @ 1 => pads_before: [usize; 2] = [0; 2],
        /// Bottom, right.
        4 @ 1 => pads_after: [usize; 2] = [0; 2],
        /// The least and greatest result.
        5 @ 1 => activation: Bounds = Bounds::NONE,
        /// Input and output channels are split into this many independent groups.
        6 @ 1 => groups: usize = 1,
        /// How a float input may be rounded, if the weights are quantized.
        7 @ 2 => input_precision: InputPrecision = InputPrecision::Full,
    }
}

layer! {
    /// Input `[N, H, W, C]`, weights `[1, KH, KW, C * M]`, optional bias `[C * M]`. Output channel
    /// `o` reads input channel `o / M`.
    DepthwiseConv2d = 2 @ 1 {
        /// The distance between windows: height, width.
        1 @ 1 => strides: [usize; 2] = [1; 2],
        /// The distance between taps.
        2 @ 1 => dilations: [usize; 2] = [1; 2],
        /// Top, left.
        3 @ 1 => pads_before: [usize; 2] = [0; 2],
        /// Bottom, right.
        4 @ 1 => pads_after: [usize; 2] = [0; 2],
        /// The least and greatest result.
        5 @ 1 => activation: Bounds = Bounds::NONE,
    }
}

layer! {
    /// Input `[N, H, W, C]`, weights `[O, KH, KW, C / groups]`, optional bias `[O]`. Input row `y`
    /// and tap `k` add to output row `y * stride + k * dilation - pad_before`, if that exists.
    TransposeConv2d = 3 @ 1 {
        /// The distance between the images of neighbouring inputs: height, width.
        1 @ 1 => strides: [usize; 2] = [1; 2],
        /// The distance between taps.
        2 @ 1 => dilations: [usize; 2] = [1; 2],
        /// What is cut off the top and the left.
        3 @ 1 => pads_before: [usize; 2] = [0; 2],
        /// The output's height and width. Cells that no tap reaches hold the bias alone.
        4 @ 1 => output_size: [usize; 2] = [1; 2],
        /// The least and greatest result.
        5 @ 1 => activation: Bounds = Bounds::NONE,
        /// Input and output channels are split into this many independent groups.
        6 @ 1 => groups: usize = 1,
    }
}

layer! {
    /// Input `[N, D, H, W, C]`, weights `[O, KD, KH, KW, C / groups]`, optional bias `[O]`.
    Conv3d = 4 @ 1 {
        /// The distance between windows: depth, height, width.
        1 @ 1 => strides: [usize; 3] = [1; 3],
        /// The distance between taps.
        2 @ 1 => dilations: [usize; 3] = [1; 3],
        /// Front, top, left.
        3 @ 1 => pads_before: [usize; 3] = [0; 3],
        /// Back, bottom, right.
        4 @ 1 => pads_after: [usize; 3] = [0; 3],
        /// The least and greatest result.
        5 @ 1 => activation: Bounds = Bounds::NONE,
        /// Input and output channels are split into this many independent groups.
        6 @ 1 => groups: usize = 1,
    }
}

impl Conv2d {
    /// The geometry along each axis, for a kernel of this height and width.
    pub fn windows(&self, kernel: [usize; 2]) -> [Window; 2] {
        Window::per_axis(kernel, self.strides, self.dilations, self.pads_before, self.pads_after)
    }
}

impl DepthwiseConv2d {
    /// The geometry along each axis, for a kernel of this height and width.
    pub fn windows(&self, kernel: [usize; 2]) -> [Window; 2] {
        Window::per_axis(kernel, self.strides, self.dilations, self.pads_before, self.pads_after)
    }
}

impl TransposeConv2d {
    /// The geometry of the convolution that this one transposes, which slides over the output.
    pub fn windows(&self, kernel: [usize; 2]) -> [Window; 2] {
        Window::per_axis(kernel, self.strides, self.dilations, self.pads_before, [0; 2])
    }
}

impl Conv3d {
    /// The geometry along each axis, for a kernel of this depth, height and width.
    pub fn windows(&self, kernel: [usize; 3]) -> [Window; 3] {
        Window::per_axis(kernel, self.strides, self.dilations, self.pads_before, self.pads_after)
    }
}

impl Rule for Conv2d {
    const WORK: Work<Self> = Work::Combines(per_filter);
    const HAS_WEIGHTS: bool = true;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let ([input, weights], bias) = with_optional(inputs)?;
        let [.., channels] = dimensions::<4>("input", input)?;
        let [filters, height, width, depth] = dimensions("weights", weights)?;
        if has_narrow_weights(input, weights) {
            bias.map_or(Ok(()), |bias| check_bias(input, bias, filters))?;
        } else {
            weighted_sum(input, weights, 0, bias)?;
        }
        check_groups(self.groups, channels, filters, depth)?;
        self.activation.check()?;
        slide(input, &self.windows([height, width]), false, filters)
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }

    fn level(&self, inputs: &[&TensorInfo], _: &[&TensorInfo]) -> Level {
        if has_narrow_weights(inputs[0], inputs[1]) { 2 } else { 1 }
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> crate::Result<Option<Vec<TensorId>>> {
        let plain = self.clone().input_precision(InputPrecision::Full);
        let mut operands = inputs.to_vec();
        if has_narrow_weights(b.info(inputs[0]), b.info(inputs[1])) {
            operands[1] = like_input(b, inputs[0], inputs[1])?;
        }
        (plain != *self || operands != inputs).then(|| b.add_many(plain, &operands)).transpose()
    }
}

/// Whether a `Conv2d` of floats has valid weights of another type.
fn has_narrow_weights(input: &TensorInfo, weights: &TensorInfo) -> bool {
    let granularity = weights.quantization().map(|it| it.granularity());
    let is_by_filter = matches!(granularity, Some(Granularity::Tensor | Granularity::Axis(0)));
    are_short_floats(input, weights)
        || (are_hybrid(input, weights) && weights.data_type().bits() == 8 && is_by_filter)
}

impl Rule for DepthwiseConv2d {
    const WORK: Work<Self> =
        Work::Combines(|_, inputs, results| [results, inputs[1].shape()[1..3].iter().product()]);
    const HAS_WEIGHTS: bool = true;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let ([input, weights], bias) = with_optional(inputs)?;
        let [.., channels] = dimensions::<4>("input", input)?;
        let [one, height, width, filters] = dimensions("weights", weights)?;
        weighted_sum(input, weights, 3, bias)?;
        ensure!(one == 1, "the first axis of the weights {weights} must be 1");
        check_groups(channels, channels, filters, 1)?;
        self.activation.check()?;
        slide(input, &self.windows([height, width]), false, filters)
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

impl Rule for TransposeConv2d {
    const WORK: Work<Self> = Work::Combines(per_filter);
    const HAS_WEIGHTS: bool = true;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let ([input, weights], bias) = with_optional(inputs)?;
        let [batch, _, _, channels] = dimensions("input", input)?;
        let [filters, height, width, depth] = dimensions("weights", weights)?;
        weighted_sum(input, weights, 0, bias)?;
        check_groups(self.groups, channels, filters, depth)?;
        self.activation.check()?;
        self.windows([height, width]).iter().try_for_each(Window::check)?;
        Ok(vec![input.with_shape([batch, self.output_size[0], self.output_size[1], filters])])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

impl Rule for Conv3d {
    const WORK: Work<Self> = Work::Combines(per_filter);
    const HAS_WEIGHTS: bool = true;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let ([input, weights], bias) = with_optional(inputs)?;
        let [.., channels] = dimensions::<5>("input", input)?;
        let [filters, frames, height, width, depth] = dimensions("weights", weights)?;
        weighted_sum(input, weights, 0, bias)?;
        check_groups(self.groups, channels, filters, depth)?;
        self.activation.check()?;
        slide(input, &self.windows([frames, height, width]), false, filters)
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

pub(super) fn check_groups(
    groups: usize,
    channels: usize,
    filters: usize,
    depth: usize,
) -> Result<(), String> {
    ensure!(
        groups > 0 && depth.checked_mul(groups) == Some(channels) && filters.is_multiple_of(groups),
        "{filters} filters of depth {depth} in {groups} groups do not fit {channels} channels"
    );
    Ok(())
}

/// The result of sliding `windows` over the spatial axes of `input`.
pub(super) fn slide(
    input: &TensorInfo,
    windows: &[Window],
    ceil_mode: bool,
    channels: usize,
) -> Inferred {
    let mut shape = Shape::from_slice(input.shape());
    for (size, window) in shape[1..].iter_mut().zip(windows) {
        *size = window.count(*size, ceil_mode)?;
    }
    shape[windows.len() + 1] = channels;
    Ok(vec![input.with_shape(shape)])
}
