//! Layers that combine the elements along axes. A reduced axis stays, with size 1.

use super::rule::{
    Inferred, Rule, Work, axis_size, ensure, exactly, numeric, plain, rescaled, resized,
};
use crate::declare::{choice, layer};
use crate::{DataType, Shape, TensorInfo};

choice! {
    /// How elements are combined. No elements give the function's identity.
    ReduceFunction {
        /// The sum.
        Sum = 1 @ 1,
        /// The mean. Plain integers round towards zero.
        Mean = 2 @ 1,
        /// The greatest; for `Bool`, whether any is set.
        Max = 3 @ 1,
        /// The least; for `Bool`, whether all are set.
        Min = 4 @ 1,
        /// The product.
        Product = 5 @ 1,
    }
}

layer! {
    /// Combines the elements along some axes.
    Reduce = 18 @ 1 {
        /// How they are combined.
        1 @ 1 => function: ReduceFunction = ReduceFunction::Sum,
        /// The axes, ascending.
        2 @ 1 => axes: Vec<usize> = Vec::new(),
    }
}

layer! {
    /// The index of the greatest element along an axis, as `Int64` or `Int32`.
    ArgReduce = 19 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
        /// Whether the least element is sought instead.
        2 @ 1 => smallest: bool = false,
        /// Whether the last of equal elements wins, rather than the first.
        3 @ 1 => last: bool = false,
    }
}

layer! {
    /// Running sums along an axis.
    CumSum = 20 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
        /// Whether a sum leaves out its own element.
        2 @ 1 => exclusive: bool = false,
        /// Whether the sums run from the end.
        3 @ 1 => reverse: bool = false,
    }
}

layer! {
    /// The `k` greatest elements along an axis, best first, and their indices as `Int64`. Of equal
    /// elements the earlier comes first.
    TopK = 21 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
        /// How many are kept.
        2 @ 1 => k: usize = 1,
        /// Whether the least elements are sought instead.
        3 @ 1 => smallest: bool = false,
    }
}

impl Rule for Reduce {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        match self.function {
            ReduceFunction::Max | ReduceFunction::Min => plain(input)?,
            _ => numeric(input)?,
        }
        ensure!(self.axes.is_sorted_by(|a, b| a < b), "the axes {:?} must ascend", self.axes);
        let mut shape = Shape::from_slice(input.shape());
        for &axis in &self.axes {
            axis_size(input, axis)?;
            shape[axis] = 1;
        }
        Ok(vec![input.with_shape(shape)])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

impl Rule for ArgReduce {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        plain(input)?;
        let (axis, size) = (self.axis, axis_size(input, self.axis)?);
        ensure!(size > 0, "axis {axis} of {input} is empty");
        // The indices may be declared as `Int32`.
        ensure!(i32::try_from(size - 1).is_ok(), "axis {axis} of {input} is longer than 2^31");
        Ok(vec![TensorInfo::new(DataType::Int64, resized(input, self.axis, 1)?)])
    }

    fn allows(&self, _: &TensorInfo, declared: &TensorInfo) -> bool {
        super::indexing::check_indices(declared).is_ok()
    }
}

impl Rule for CumSum {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        numeric(input)?;
        axis_size(input, self.axis)?;
        Ok(vec![input.clone()])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

impl Rule for TopK {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        numeric(input)?;
        let size = axis_size(input, self.axis)?;
        ensure!(self.k <= size, "it cannot take {} of {size} elements", self.k);
        let shape = resized(input, self.axis, self.k)?;
        Ok(vec![input.with_shape(&shape), TensorInfo::new(DataType::Int64, shape)])
    }
}
