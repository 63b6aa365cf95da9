//! `RoiAlign`: pooling over regions of interest that are given at run time.

use tenon_graph::TensorId;
use tenon_graph::layers::{BinaryFunction as B, Comparison, ReduceFunction, UnaryFunction as U};

use super::sampling::{Border, Tap, linear, sample};
use super::{Operator, op};
use crate::Result;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[op("RoiAlign", 10, 3..=3, roi_align)];

/// Samples have the axes region, output row, output column, row in the bin, column in the bin.
struct RoiAlign {
    bins: [usize; 2],
    /// `sampling_ratio`: the samples along each side of a bin, or 0 for about one per input cell.
    ratio: usize,
    scale: f32,
    is_half_pixel: bool,
    is_max: bool,
}

fn roi_align(node: &mut Node) -> Result<Lowering> {
    let conventions = [("half_pixel", true), ("output_half_pixel", false)];
    let align = RoiAlign {
        bins: [node.count("output_height", 1)?, node.count("output_width", 1)?],
        ratio: node.int("sampling_ratio", 0)?.max(0) as usize,
        scale: node.float("spatial_scale", 1.0)?,
        is_half_pixel: node.opset >= 16
            && node.choice("coordinate_transformation_mode", &conventions)?,
        is_max: node.choice("mode", &[("avg", false), ("max", true)])?,
    };
    layers(move |c| {
        c.compute_in_float32()?;
        let [x, regions, pictures] = c.inputs()?;
        let ([_, _, height, width], regions) = (c.dimensions(x)?, c.widen(regions)?);
        let regions = c.scaled(regions, align.scale)?;
        let [left, top, right, bottom] = c.parts(regions, 1, [1; 4])?;
        let taps =
            [align.taps(c, 0, [top, bottom], height)?, align.taps(c, 1, [left, right], width)?];
        let (within, across) = if align.is_max {
            (B::Max, ReduceFunction::Max)
        } else {
            (B::Add, ReduceFunction::Sum)
        };
        let pictures = c.along(pictures, 0, 5)?;
        let samples = sample(c, x, pictures, &taps, Border::Edge, within)?;
        let y = c.reduce(across, samples, &[3, 4], false)?;
        c.channels_first(y)
    })
}

impl RoiAlign {
    /// Every region gets as many samples as the largest. For a mean, the weights sum to 1 and those
    /// of spare samples are 0. For a maximum, spare samples repeat the last.
    fn taps(
        &self,
        c: &mut Call,
        axis: usize,
        ends: [TensorId; 2],
        size: usize,
    ) -> Result<Vec<Tap>> {
        let (mut start, end) = (c.along(ends[0], 0, 5)?, c.along(ends[1], 0, 5)?);
        let mut length = c.minus(end, start)?;
        if self.is_half_pixel {
            start = c.minus(start, 0.5)?;
        } else {
            length = c.apply(B::Max, length, 1.0)?;
        }
        let (bin, data_type) = (c.over(length, self.bins[axis] as f64)?, c.data_type(length));
        let (counts, most) = if self.ratio > 0 {
            (c.scalar_like(bin, self.ratio as f64)?, self.ratio)
        } else {
            let counts = c.unary(U::Ceil, bin)?;
            let most = c.reduce(ReduceFunction::Max, counts, &[0], true)?;
            (counts, c.read_f64(most)?.max(1.0) as usize)
        };
        let (steps, divisor) =
            (c.count_along(data_type, most, 3 + axis, 5)?, c.apply(B::Max, counts, 1.0)?);
        let last = c.minus(divisor, 1.0)?;
        let taken = c.binary(B::Min, steps, last)?;
        let centres = c.plus(taken, 0.5)?;
        let (fractions, bins) =
            (c.over(centres, divisor)?, c.count_along(data_type, self.bins[axis], 1 + axis, 5)?);
        let in_bins = c.plus(bins, fractions)?;
        let in_cells = c.times(in_bins, bin)?;
        let position = c.plus(start, in_cells)?;

        let near = c.clamp(position, -1.0, size as f32)?;
        let is_near = c.test(near, Comparison::Equal, position)?;
        let is_taken = c.test(if self.is_max { taken } else { steps }, Comparison::Less, counts)?;
        let counts = c.binary(B::And, is_near, is_taken)?;
        let share = c.cast(counts, data_type)?;
        let share = if self.is_max { share } else { c.over(share, divisor)? };
        let position = c.clamp(position, 0.0, size.saturating_sub(1) as f32)?;
        let taps = linear(c, position)?.into_iter();
        taps.map(|tap| Ok(Tap { weight: c.times(tap.weight, share)?, ..tap })).collect()
    }
}
