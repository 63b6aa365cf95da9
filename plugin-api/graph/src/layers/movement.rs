//! Layers that move data without looking at it.

use super::rule::{
    Checked, Inferred, Rule, Work, axis_size, broadcast, ensure, exactly, plain, resized,
    same_elements, with_optional,
};
use crate::declare::{choice, layer};
use crate::{Granularity, Shape, TensorInfo};

layer! {
    /// The same elements, in the same order, in another shape.
    Reshape = 25 @ 1 {
        /// The output's shape.
        1 @ 1 => shape: Vec<usize> = Vec::new(),
    }
}

layer! {
    /// Permutes the axes. Scales along an axis move with it.
    Transpose = 26 @ 1 {
        /// For each axis of the output, the axis of the input that it is.
        1 @ 1 => axes: Vec<usize> = Vec::new(),
    }
}

layer! {
    /// Joins one or more inputs of one quantization along an axis.
    Concat = 27 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
    }
}

layer! {
    /// Cuts its input into consecutive parts along an axis.
    Split = 28 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
        /// The size of each part.
        2 @ 1 => sizes: Vec<usize> = Vec::new(),
    }
}

layer! {
    /// Along each axis, output index `i` reads input index `start + i * step`.
    Slice = 29 @ 1 {
        /// The first index along each axis.
        1 @ 1 => starts: Vec<usize> = Vec::new(),
        /// The step along each axis. A negative one reverses.
        2 @ 1 => steps: Vec<isize> = Vec::new(),
        /// The output's shape.
        3 @ 1 => sizes: Vec<usize> = Vec::new(),
    }
}

choice! {
    /// What padding holds, shown for two cells before `a b c`. Long pads repeat the pattern.
    PadMode {
        /// The optional second input, or real zero.
        Constant = 1 @ 1,
        /// `c b`.
        Reflect = 2 @ 1,
        /// `b a`.
        Symmetric = 3 @ 1,
        /// `a a`.
        Edge = 4 @ 1,
        /// `b c`.
        Wrap = 5 @ 1,
    }
}

layer! {
    /// Pads each axis. An optional second input of one element is the value to pad with.
    Pad = 30 @ 1 {
        /// The cells before each axis.
        1 @ 1 => before: Vec<usize> = Vec::new(),
        /// The cells after each axis.
        2 @ 1 => after: Vec<usize> = Vec::new(),
        /// What the cells hold.
        3 @ 1 => mode: PadMode = PadMode::Constant,
    }
}

layer! {
    /// Repeats its input along axes of size 1.
    Broadcast = 31 @ 1 {
        /// The output's shape, of the input's rank.
        1 @ 1 => shape: Vec<usize> = Vec::new(),
    }
}

fn one_per_axis(input: &TensorInfo, lengths: &[usize]) -> Checked<()> {
    let fit = lengths.iter().all(|&length| length == input.rank());
    ensure!(fit, "its attributes need one value for each axis of {input}");
    Ok(())
}

impl Rule for Reshape {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        plain(input)?;
        let output = input.with_shape(&self.shape);
        let fits = output.element_count() == input.element_count();
        ensure!(fits, "{input} cannot take the shape {:?}", self.shape);
        Ok(vec![output])
    }
}

impl Rule for Transpose {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        let place = |axis| self.axes.iter().position(|&source| source == axis);
        ensure!(
            self.axes.len() == input.rank() && (0..input.rank()).all(|axis| place(axis).is_some()),
            "{:?} is no permutation of the axes of {input}",
            self.axes
        );
        let output =
            input.with_shape(Shape::from_iter(self.axes.iter().map(|&a| input.shape()[a])));
        if let Some(quantization) = input.quantization()
            && let Granularity::Axis(axis) = quantization.granularity()
            && let Some(moved) = place(axis)
            && input.data_type().bits() >= 8
        {
            return Ok(vec![output.with_quantization(quantization.along(moved))]);
        }
        plain(input).map(|()| vec![output])
    }
}

impl Rule for Concat {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let first = inputs.first().ok_or("it needs at least one input")?;
        let mut total = 0usize;
        for input in inputs {
            same_elements(first, input)?;
            ensure!(
                resized(first, self.axis, 0)? == resized(input, self.axis, 0)?,
                "{first} and {input} may only differ along axis {}",
                self.axis
            );
            total = total.saturating_add(input.shape()[self.axis]);
        }
        Ok(vec![first.with_shape(resized(first, self.axis, total)?)])
    }
}

impl Rule for Split {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        plain(input)?;
        let total = self.sizes.iter().copied().reduce(usize::saturating_add);
        let size = axis_size(input, self.axis)?;
        ensure!(total == Some(size), "the parts {:?} do not add up to {size}", self.sizes);
        let part = |&size| Ok(input.with_shape(resized(input, self.axis, size)?));
        self.sizes.iter().map(part).collect()
    }
}

impl Rule for Slice {
    const WORK: Work<Self> = Work::Gathers;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        plain(input)?;
        one_per_axis(input, &[self.starts.len(), self.steps.len(), self.sizes.len()])?;
        for (axis, &available) in input.shape().iter().enumerate() {
            let (first, size) = (self.starts[axis] as i128, self.sizes[axis] as i128);
            let last = first.saturating_add((size - 1).saturating_mul(self.steps[axis] as i128));
            let inside = [first, last].iter().all(|index| (0..available as i128).contains(index));
            ensure!(size == 0 || inside, "it reads outside {input} along axis {axis}");
        }
        Ok(vec![input.with_shape(&self.sizes)])
    }

    fn resolve(&mut self, inputs: &[&TensorInfo]) {
        for (axis, &available) in inputs[0].shape().iter().enumerate() {
            self.starts[axis] = self.starts[axis].min(available);
            if self.steps[axis].unsigned_abs() > available {
                self.steps[axis] = 1;
            }
        }
    }
}

impl Rule for Pad {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let ([input], value) = with_optional(inputs)?;
        same_elements(input, value.unwrap_or(input))?;
        ensure!(value.is_none_or(|v| v.element_count() == 1), "it can only pad with one value");
        one_per_axis(input, &[self.before.len(), self.after.len()])?;
        let mut shape = Shape::from_slice(input.shape());
        for (axis, size) in shape.iter_mut().enumerate() {
            let added = self.before[axis].saturating_add(self.after[axis]);
            let has_source = *size > 0 || added == 0 || self.mode == PadMode::Constant;
            ensure!(has_source, "axis {axis} of {input} has nothing to repeat");
            *size = size.saturating_add(added);
        }
        Ok(vec![input.with_shape(shape)])
    }
}

impl Rule for Broadcast {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        plain(input)?;
        let fits = *broadcast(input.shape(), &self.shape)? == *self.shape;
        ensure!(fits, "{input} does not broadcast to {:?}", self.shape);
        Ok(vec![input.with_shape(&self.shape)])
    }
}
