//! The convolution of plain integers, whose zero points are tensors.

use super::convolution::{check_groups, slide};
use super::rule::{Inferred, Rule, Work, dimensions, ensure, exactly, per_filter};
use super::{Concat, IntegerMatMul, Pad, Slice, Window};
use crate::declare::layer;
use crate::{DataType, GraphBuilder, Result, TensorId, TensorInfo};

layer! {
    /// The `Conv2d` of `input - input_zero` by `weights - weights_zero` as `Int32`, for scales that
    /// are known only at run time. The inputs are plain 8-bit integers: `input` `[N, H, W, C]`,
    /// `weights` `[O, KH, KW, C / groups]`, `input_zero` `[1]`, and `weights_zero` `[1]` or `[O]`.
    /// A zero point has its operand's type. Padding holds `input_zero`.
    IntegerConv2d = 49 @ 2 {
        /// The distance between windows: height, width.
        1 @ 2 => strides: [usize; 2] = [1; 2],
        /// The distance between taps.
        2 @ 2 => dilations: [usize; 2] = [1; 2],
        /// Top, left.
        3 @ 2 => pads_before: [usize; 2] = [0; 2],
        /// Bottom, right.
        4 @ 2 => pads_after: [usize; 2] = [0; 2],
        /// Input and output channels are split into this many independent groups.
        5 @ 2 => groups: usize = 1,
    }
}

impl IntegerConv2d {
    /// The geometry along each axis, for a kernel of this height and width.
    pub fn windows(&self, kernel: [usize; 2]) -> [Window; 2] {
        Window::per_axis(kernel, self.strides, self.dilations, self.pads_before, self.pads_after)
    }
}

impl Rule for IntegerConv2d {
    const WORK: Work<Self> = Work::Combines(per_filter);
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input, weights, input_zero, weights_zero] = exactly(inputs)?;
        let [.., channels] = dimensions::<4>("input", input)?;
        let [filters, height, width, depth] = dimensions("weights", weights)?;
        for (operand, zero, most) in [(input, input_zero, 1), (weights, weights_zero, filters)] {
            let is_bytes = matches!(operand.data_type(), DataType::Int8 | DataType::Uint8);
            ensure!(
                is_bytes && operand.quantization().is_none(),
                "it needs plain 8-bit integers, not {operand}"
            );
            let fits =
                zero.has_elements_of(operand) && [[1], [most]].iter().any(|it| it == zero.shape());
            ensure!(fits, "{zero} cannot be the zero point of {operand}");
        }
        check_groups(self.groups, channels, filters, depth)?;
        let sums = TensorInfo::new(DataType::Int32, input.shape());
        slide(&sums, &self.windows([height, width]), false, filters)
    }

    /// Each window becomes a row of a matrix, and each group's filters the columns of another.
    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        let output = b.infer(&self.clone().into(), inputs)?.remove(0);
        let &[filters, height, width, depth] = b.info(inputs[1]).shape() else { return Ok(None) };
        if output.element_count() == 0 || depth == 0 {
            return Ok(None);
        }
        let mut patches = inputs[0];
        if [self.pads_before, self.pads_after] != [[0; 2]; 2] {
            let [before, after] =
                [self.pads_before, self.pads_after].map(|[y, x]| vec![0, y, x, 0]);
            patches = b.add(Pad::new().before(before).after(after), &[patches, inputs[2]])?;
        }
        for (axis, window) in self.windows([height, width]).iter().enumerate().rev() {
            patches = taps_as_channels(b, patches, (axis + 1, window), output.shape()[axis + 1])?;
        }
        let (groups, taps, pixels) =
            (self.groups, height * width, output.element_count() / filters);
        let by_group = |b: &mut GraphBuilder, id, axes: [usize; 3]| match groups {
            1 => Ok(id),
            _ => b.transpose(id, axes),
        };
        let rows = b.reshape(patches, [pixels * taps, groups, depth])?;
        let rows = by_group(b, rows, [1, 0, 2])?;
        let rows = b.reshape(rows, [groups, pixels, taps * depth])?;
        let columns = b.reshape(inputs[1], [groups, filters / groups, taps * depth])?;
        let columns = b.transpose(columns, [0, 2, 1])?;
        let is_shared = b.info(inputs[3]).element_count() == 1;
        let zeros = if is_shared { [1; 3] } else { [groups, 1, filters / groups] };
        let operands = [rows, columns, b.reshape(inputs[2], [1; 3])?, b.reshape(inputs[3], zeros)?];
        let sums = b.add(IntegerMatMul::new(), &operands)?;
        let sums = by_group(b, sums, [1, 0, 2])?;
        Ok(Some(vec![b.reshape(sums, output.shape())?]))
    }
}

/// For each of `count` windows along an axis of padded images, joins the pixels under its taps.
fn taps_as_channels(
    b: &mut GraphBuilder,
    images: TensorId,
    (axis, window): (usize, &Window),
    count: usize,
) -> Result<TensorId> {
    if (window.size, window.stride) == (1, 1) {
        return Ok(images);
    }
    let sizes = b.info(images).shape().to_vec();
    let mut slice = Slice::new().starts(vec![0; 4]).steps(vec![1; 4]).sizes(sizes);
    (slice.steps[axis], slice.sizes[axis]) = (window.stride.cast_signed(), count);
    let mut taps = Vec::new();
    for tap in 0..window.size {
        slice.starts[axis] = tap * window.dilation;
        taps.push(b.add(slice.clone(), &[images])?);
    }
    if let [only] = taps[..] { Ok(only) } else { b.add(Concat::new().axis(3), &taps) }
}
