//! `RoiAlign` in layers of level 1.

use super::RoiAlign;
use crate::layers::BinaryFunction::{Add, Div, Max, Min, Mul, Sub};
use crate::layers::Comparison::{Greater, GreaterOrEqual, LessOrEqual};
use crate::layers::widen::in_float32;
use crate::layers::{
    BinaryFunction, Bounds, Cast, Clamp, Compare, Comparison, Gather, MatMul, Reduce,
    ReduceFunction, Select, Split, UnaryFunction,
};
use crate::{DataType, GraphBuilder, Result, Tensor, TensorId, TensorInfo};

/// The rank of the tensors that describe samples. The first axis is that of the boxes.
const RANK: usize = 5;

/// The samples that can have a weight in one cell. Adaptive samples are at least half a cell apart,
/// and those within one cell of its centre count.
const SAMPLES_PER_CELL: usize = 6;

pub(super) fn roi_align(
    layer: &RoiAlign,
    b: &mut GraphBuilder,
    inputs: &[TensorId],
) -> Result<Option<Vec<TensorId>>> {
    // The number of samples then depends on data, and a maximum is no product of matrices.
    let is_adaptive_maximum = layer.sampling_ratio == 0 && layer.maximum;
    if is_adaptive_maximum || b.info(inputs[0]).element_count() == 0 {
        return Ok(None);
    }
    in_float32(b, inputs, |b, inputs| {
        let shape = std::array::from_fn(|axis| b.info(inputs[0]).shape()[axis]);
        let count = b.info(inputs[2]).element_count();
        let mut sampler = Sampler { b, layer, shape, count };
        let sides = sampler.sides(inputs[1])?;
        Ok(vec![match layer.sampling_ratio {
            0 => sampler.multiply(inputs[0], inputs[2], sides)?,
            _ => sampler.gather(inputs[0], inputs[2], sides)?,
        }])
    })
}

struct Sampler<'a> {
    b: &'a mut GraphBuilder,
    layer: &'a RoiAlign,
    /// That of the images.
    shape: [usize; 4],
    /// The number of boxes.
    count: usize,
}

/// The bins of every box along one axis of the image.
#[derive(Clone, Copy)]
struct Side {
    axis: usize,
    /// Where each bin starts. The bins lie along the tensor's axis `1 + axis`.
    starts: TensorId,
    bin_size: TensorId,
}

impl Sampler<'_> {
    fn sides(&mut self, boxes: TensorId) -> Result<[Side; 2]> {
        let boxes = self.b.reshape(boxes, [self.count, 4, 1, 1, 1])?;
        let mut boxes = self.with_number(Mul, boxes, self.layer.spatial_scale)?;
        if self.layer.half_pixel {
            boxes = self.with_number(Sub, boxes, 0.5)?;
        }
        let ends = self.b.add_many(Split::new().axis(1).sizes(vec![1; 4]), &[boxes])?;
        let mut side = |axis: usize| -> Result<Side> {
            let (start, bins) = (ends[1 - axis], self.layer.output_size[axis]);
            let mut length = self.b.add(Sub, &[ends[3 - axis], start])?;
            if !self.layer.half_pixel {
                length = self.with_number(Max, length, 1.0)?;
            }
            let bin_size = self.with_number(Div, length, bins as f32)?;
            let numbers = self.count_along(1 + axis, bins)?;
            let offsets = self.b.add(Mul, &[numbers, bin_size])?;
            Ok(Side { axis, starts: self.b.add(Add, &[start, offsets])?, bin_size })
        };
        Ok([side(0)?, side(1)?])
    }

    /// The positions of the samples with these `numbers` out of `count`, clamped to the image, and
    /// a weight that is 0 for those outside the image and 1 for the rest.
    fn place(&mut self, side: Side, numbers: TensorId, count: TensorId) -> Result<[TensorId; 2]> {
        let cells = self.shape[1 + side.axis] as f32;
        let centres = self.with_number(Add, numbers, 0.5)?;
        let stretched = self.b.add(Mul, &[centres, side.bin_size])?;
        let offsets = self.b.add(Div, &[stretched, count])?;
        let positions = self.b.add(Add, &[side.starts, offsets])?;
        let near = self.clamp(positions, -1.0, cells)?;
        let is_near = self.indicator(Comparison::Equal, [near, positions])?;
        Ok([self.clamp(positions, 0.0, cells - 1.0)?, is_near])
    }

    /// Gathers the four cells of a fixed number of samples. The samples have the axes box, row of
    /// bins, column of bins, row in the bin and column in the bin.
    fn gather(&mut self, x: TensorId, indices: TensorId, sides: [Side; 2]) -> Result<TensorId> {
        let ([batch, height, width, channels], ratio) = (self.shape, self.layer.sampling_ratio);
        let firsts = Vec::from_iter((0..batch).map(|image| (image * height * width) as i64));
        let firsts = self.b.constant(Tensor::from_slice([batch, 1, 1, 1, 1], &firsts)?)?;
        let share = if self.layer.maximum { 1.0 } else { 1.0 / (ratio * ratio) as f32 };
        let mut corners =
            vec![[self.b.add(Gather::new(), &[firsts, indices])?, self.number(share)?]];
        for (side, pitch) in sides.into_iter().zip([width as i64, 1]) {
            let (numbers, count) =
                (self.count_along(3 + side.axis, ratio)?, self.number(ratio as f32)?);
            let [positions, is_near] = self.place(side, numbers, count)?;
            let below = self.b.add(UnaryFunction::Floor, &[positions])?;
            let fraction = self.b.add(Sub, &[positions, below])?;
            let far = self.b.add(Mul, &[fraction, is_near])?;
            let next = self.with_number(Add, below, 1.0)?;
            let above = self.clamp(next, 0.0, (self.shape[1 + side.axis] - 1) as f32)?;
            let taps = [[below, self.b.add(Sub, &[is_near, far])?], [above, far]];
            let pitch = self.b.constant(Tensor::from_slice([1; RANK], &[pitch])?)?;
            let earlier = std::mem::take(&mut corners);
            for [cells, factors] in taps {
                let cells = self.b.add_as(Cast::new(), &[cells], DataType::Int64, None)?;
                let offsets = self.b.add(Mul, &[cells, pitch])?;
                for &[places, weights] in &earlier {
                    let places = self.b.add(Add, &[places, offsets])?;
                    corners.push([places, self.b.add(Mul, &[weights, factors])?]);
                }
            }
        }
        let (within, across) = match self.layer.maximum {
            true => (Max, ReduceFunction::Max),
            false => (Add, ReduceFunction::Sum),
        };
        let (cells, [rows, columns]) =
            (self.b.reshape(x, [batch * height * width, channels])?, self.layer.output_size);
        let mut samples = cells;
        for (corner, [places, weights]) in corners.into_iter().enumerate() {
            let values = self.b.add(Gather::new(), &[cells, places])?;
            let weights = self.b.reshape(weights, [self.count, rows, columns, ratio, ratio, 1])?;
            let term = self.b.add(Mul, &[values, weights])?;
            samples = if corner == 0 { term } else { self.b.add(within, &[samples, term])? };
        }
        let pooled = self.b.add(Reduce::new().function(across).axes(vec![3, 4]), &[samples])?;
        self.b.reshape(pooled, [self.count, rows, columns, channels])
    }

    /// A mean of bilinear samples is a matrix on each side of the image, however many they are.
    fn multiply(&mut self, x: TensorId, indices: TensorId, sides: [Side; 2]) -> Result<TensorId> {
        let ([batch, height, width, channels], count) = (self.shape, self.count);
        let [rows, columns] = self.layer.output_size;
        let images = self.count_along(2, batch)?;
        let list = self.b.reshape(images, [batch, 1, 1, 1, 1])?;
        let chosen = self.b.add(Gather::new(), &[list, indices])?;
        let is_chosen = self.indicator(Comparison::Equal, [chosen, images])?;

        let down = self.cell_weights(sides[0])?;
        let down = self.b.reshape(down, [count, rows, 1, height, 1])?;
        let down = self.b.add(Mul, &[down, is_chosen])?;
        let down = self.b.reshape(down, [count * rows, batch * height])?;
        let across = self.cell_weights(sides[1])?;
        let across = self.b.reshape(across, [count, 1, columns, width])?;
        let means = |b: &mut GraphBuilder, x: TensorId| {
            let x = b.reshape(x, [batch * height, width * channels])?;
            let strips = b.add(MatMul::new(), &[down, x])?;
            let strips = b.reshape(strips, [count, rows, width, channels])?;
            b.add(MatMul::new(), &[across, strips])
        };

        // A weight of zero would not cancel a NaN or an infinity, so those stay out of the product.
        // Each infinity is added to the bins in which it has any weight. NaN counts as both.
        let number = |b: &mut GraphBuilder, it: f32| b.constant(Tensor::from_slice([1; 4], &[it])?);
        let b = &mut *self.b;
        let (zero, one) = (number(b, 0.0)?, number(b, 1.0)?);
        let (mut finite, mut terms) = (x, Vec::new());
        for (end, within) in [(f32::MAX, LessOrEqual), (f32::MIN, GreaterOrEqual)] {
            let (end, infinity) = (number(b, end)?, number(b, end * f32::INFINITY)?);
            let is_within = b.add(Compare::new().comparison(within), &[x, end])?;
            finite = b.add(Select::new(), &[is_within, finite, zero])?;
            let marks = b.add(Select::new(), &[is_within, zero, one])?;
            let share = means(b, marks)?;
            let is_reached = b.add(Compare::new().comparison(Greater), &[share, zero])?;
            terms.push(b.add(Select::new(), &[is_reached, infinity, zero])?);
        }
        let finite = means(b, finite)?;
        terms.into_iter().try_fold(finite, |sum, term| b.add(Add, &[sum, term]))
    }

    /// The weight of each cell, along axis 3, in each bin. The samples near a cell lie along axis 4.
    fn cell_weights(&mut self, side: Side) -> Result<TensorId> {
        let count = self.b.add(UnaryFunction::Ceil, &[side.bin_size])?;
        let divisor = self.with_number(Max, count, 1.0)?;
        let spacing = self.b.add(Div, &[side.bin_size, divisor])?;
        // Only a bin with a single sample has a smaller spacing.
        let spacing = self.with_number(Max, spacing, 0.5)?;

        let cells = self.count_along(3, self.shape[1 + side.axis])?;
        let reach = self.with_number(Sub, cells, 1.0)?;
        let distance = self.b.add(Sub, &[reach, side.starts])?;
        let first = self.b.add(Div, &[distance, spacing])?;
        let first = self.b.add(UnaryFunction::Floor, &[first])?;
        let first = self.b.add(Min, &[first, count])?;
        let first = self.with_number(Sub, first, 1.0)?;
        let first = self.with_number(Max, first, 0.0)?;
        let steps = self.count_along(4, SAMPLES_PER_CELL)?;
        let numbers = self.b.add(Add, &[first, steps])?;

        let [positions, is_near] = self.place(side, numbers, divisor)?;
        let exists = self.indicator(Comparison::Less, [numbers, count])?;
        let gaps = self.b.add(Sub, &[positions, cells])?;
        let (gaps, one) = (self.b.add(UnaryFunction::Abs, &[gaps])?, self.number(1.0)?);
        let weights = self.b.add(Sub, &[one, gaps])?;
        let weights = self.clamp(weights, 0.0, 1.0)?;
        let weights = self.b.add(Mul, &[weights, is_near])?;
        let weights = self.b.add(Mul, &[weights, exists])?;
        let sums = self.b.add(Reduce::new().axes(vec![4]), &[weights])?;
        self.b.add(Div, &[sums, divisor])
    }

    fn number(&mut self, value: f32) -> Result<TensorId> {
        self.b.constant(Tensor::from_slice([1; RANK], &[value])?)
    }

    fn with_number(&mut self, function: BinaryFunction, x: TensorId, y: f32) -> Result<TensorId> {
        let y = self.number(y)?;
        self.b.add(function, &[x, y])
    }

    fn clamp(&mut self, x: TensorId, min: f32, max: f32) -> Result<TensorId> {
        self.b.add(Clamp::new().bounds(Bounds { min, max }), &[x])
    }

    /// 1 where the comparison holds, and 0 elsewhere.
    fn indicator(&mut self, comparison: Comparison, operands: [TensorId; 2]) -> Result<TensorId> {
        let holds = self.b.add(Compare::new().comparison(comparison), &operands)?;
        self.b.add_as(Cast::new(), &[holds], DataType::Float32, None)
    }

    /// 0 to `count - 1` along `axis`.
    fn count_along(&mut self, axis: usize, count: usize) -> Result<TensorId> {
        let mut shape = [1; RANK];
        shape[axis] = count;
        let info = TensorInfo::new(DataType::Float32, shape);
        self.b.limits().check_tensor(&info, "positions")?;
        let mut numbers = Tensor::zeros(info)?;
        numbers.as_mut_slice()?.iter_mut().zip(0..).for_each(|(to, at): (_, u32)| *to = at as f32);
        self.b.constant(numbers)
    }
}
