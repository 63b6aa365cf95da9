//! Pooling over regions of interest that are given at run time.

mod decompose;

use super::indexing::check_indices;
use super::rule::{Inferred, Rule, Work, dimensions, ensure, exactly, float, same_elements};
use crate::declare::layer;
use crate::{GraphBuilder, Result, TensorId, TensorInfo};

layer! {
    /// Divides boxes into bins, and pools bilinear samples in each bin. Float images `[N, H, W, C]`,
    /// boxes `[R, 4]` and the index `[R]` of each box's image give `[R, height, width, C]`. A box
    /// is its left, top, right and bottom. The indices are treated as in `Gather`.
    ///
    /// Along each axis, in float32: a box's ends are multiplied by `spatial_scale`. With
    /// `half_pixel` both are then lowered by 0.5, and without it the box is at least 1 long. Of `n`
    /// samples in a bin, sample `i` lies at `start + bin * size + (i + 0.5) * size / n`, where
    /// `size` is the length of a bin. A sample below -1, or above the image's size, is zero. Any
    /// other is clamped to the image. A bin gives the mean of its samples, or zero if it has none.
    ///
    /// The results are unspecified for a box with an end that is NaN, or more than 2^24 from zero.
    RoiAlign = 48 @ 2 {
        /// The bins along the height and the width of a box.
        1 @ 2 => output_size: [usize; 2] = [1; 2],
        /// The samples along each side of a bin, up to 2^16. 0 means the bin's size, rounded up.
        2 @ 2 => sampling_ratio: usize = 0,
        /// The image's cells in one unit of a box's coordinates.
        3 @ 2 => spatial_scale: f32 = 1.0,
        /// Whether the centre of the first cell is at 0.5 rather than at 0.
        4 @ 2 => half_pixel: bool = false,
        /// Whether a bin gives the greatest of the four weighted terms of any of its samples, as in
        /// ONNX, rather than the mean.
        5 @ 2 => maximum: bool = false,
    }
}

/// Beyond this, float32 cannot tell neighbouring cells apart.
const MOST_CELLS: usize = 1 << 24;

/// Where the samples of one box lie along one axis of an image.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub struct RoiSide {
    start: f32,
    bin_size: f32,
    count: usize,
    cells: usize,
}

impl RoiAlign {
    /// The vertical and the horizontal side of a box, in an image of this height and width. `None`
    /// if the results of the box are unspecified.
    #[doc(hidden)]
    pub fn sides(&self, corners: [f32; 4], image: [usize; 2]) -> Option<[RoiSide; 2]> {
        let offset = if self.half_pixel { 0.5 } else { 0.0 };
        let side = |axis: usize| {
            let [start, end] = [1, 3].map(|at| corners[at - axis] * self.spatial_scale - offset);
            let length = if self.half_pixel { end - start } else { (end - start).max(1.0) };
            let bin_size = length / self.output_size[axis] as f32;
            let count = match self.sampling_ratio {
                0 => bin_size.ceil() as usize,
                ratio => ratio,
            };
            let is_near = [start, end].iter().all(|it| it.abs() <= MOST_CELLS as f32);
            is_near.then_some(RoiSide { start, bin_size, count, cells: image[axis] })
        };
        Some([side(0)?, side(1)?])
    }

    /// The most that [`RoiSide::samples`] gives along an axis of this many cells.
    #[doc(hidden)]
    pub fn most_samples(&self, cells: usize) -> usize {
        match self.sampling_ratio {
            // They are at least half a cell apart.
            0 => 2 * (cells + 1 + 2 * ROUNDING_MARGIN) + 2,
            ratio => ratio,
        }
    }
}

/// How many cells float32's rounding can move a sample of the longest box.
const ROUNDING_MARGIN: usize = 8;

impl RoiSide {
    /// The number of samples in each bin, with those outside the image.
    pub fn count(&self) -> usize {
        self.count
    }

    /// For each sample of a bin that is not outside the image, its two cells and their weights.
    /// The time that this takes does not grow with the part of the box that is outside.
    pub fn samples(&self, bin: usize) -> impl Iterator<Item = [(usize, f32); 2]> + use<> {
        let Self { start, bin_size, count, cells } = *self;
        let start = start + bin as f32 * bin_size;
        let (spacing, mut near) = (f64::from(bin_size) / count as f64, 0..count);
        if spacing >= 0.5 {
            let index = |position: f64| ((position - f64::from(start)) / spacing) as usize;
            let margin = ROUNDING_MARGIN as f64;
            near = index(-1.0 - margin)..index(cells as f64 + margin).min(count - 1) + 1;
        }
        near.map(move |index| start + (index as f32 + 0.5) * bin_size / count as f32)
            .filter(move |position| (-1.0..=cells as f32).contains(position))
            .map(move |position| {
                let position = position.clamp(0.0, (cells - 1) as f32);
                let (below, fraction) = (position as usize, position.fract());
                [(below, 1.0 - fraction), ((below + 1).min(cells - 1), fraction)]
            })
    }
}

impl Rule for RoiAlign {
    /// Boxes are data, so adaptive sampling is counted for boxes that cover their image.
    const WORK: Work<Self> = Work::Combines(|layer, inputs, results| {
        let samples = |axis: usize| match layer.sampling_ratio {
            0 => inputs[0].shape()[1 + axis].div_ceil(layer.output_size[axis]),
            ratio => ratio,
        };
        [results, samples(0).saturating_mul(4 * samples(1))]
    });
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [images, boxes, indices] = exactly(inputs)?;
        float(images)?;
        same_elements(images, boxes)?;
        check_indices(indices)?;
        let ([_, height, width, channels], [count]) =
            (dimensions("images", images)?, dimensions("indices", indices)?);
        ensure!(boxes.shape() == [count, 4], "its boxes must be [{count}, 4], not {boxes}");
        let [rows, columns] = self.output_size;
        ensure!(
            [height, width, rows, columns].iter().all(|side| (1..=MOST_CELLS).contains(side)),
            "the sides of its images {images} and of its output must be from 1 to 2^24"
        );
        ensure!(self.sampling_ratio <= 1 << 16, "its sampling ratio must be at most 2^16");
        Ok(vec![images.with_shape([count, rows, columns, channels])])
    }

    fn decompose(
        &self,
        builder: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        decompose::roi_align(self, builder, inputs)
    }
}
