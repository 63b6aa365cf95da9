//! Layers whose indices are data.
//!
//! Indices are `Int32` or `Int64`. A negative index counts from the end, and an index that is out
//! of range fails the run.

use super::quantized_rows;
use super::rule::{
    Checked, Inferred, Rule, Work, axis_size, ensure, exactly, numeric, plain, same_elements,
};
use crate::declare::{choice, layer};
use crate::schema::Level;
use crate::{DataType, GraphBuilder, Result, Shape, TensorId, TensorInfo};

layer! {
    /// Picks slices of its first input along an axis, which the indices' axes replace. Since level 2,
    /// it can also pick rows of a matrix of 2, 4 or 8 bits that is quantized by row, or in blocks
    /// along its rows. The output is then the real values of those rows, as `Float32`.
    Gather = 32 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
        /// How many leading axes the data and the indices share.
        2 @ 1 => batch_axes: usize = 0,
    }
}

layer! {
    /// For each index, the element of the first input that has the same coordinates as the index,
    /// except along `axis`, where the index's value is the coordinate.
    GatherElements = 33 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
    }
}

layer! {
    /// Picks slices of its first input by the coordinates in the last axis of its second.
    GatherNd = 34 @ 1 {
        /// How many leading axes the data and the indices share.
        1 @ 1 => batch_axes: usize = 0,
    }
}

choice! {
    /// How an update is combined with the existing value. Updates apply in order.
    ScatterFunction {
        /// The update replaces the value.
        Replace = 1 @ 1,
        /// The sum.
        Add = 2 @ 1,
        /// The product.
        Mul = 3 @ 1,
        /// The lesser.
        Min = 4 @ 1,
        /// The greater.
        Max = 5 @ 1,
    }
}

layer! {
    /// A copy of the data with updates where `GatherElements` would read. The inputs are the data,
    /// the indices and the updates.
    ScatterElements = 35 @ 1 {
        /// The axis.
        1 @ 1 => axis: usize = 0,
        /// How an update is applied.
        2 @ 1 => function: ScatterFunction = ScatterFunction::Replace,
    }
}

layer! {
    /// A copy of the data with updates where `GatherNd` would read. The inputs are the data, the
    /// indices and the updates.
    ScatterNd = 36 @ 1 {
        /// How an update is applied.
        1 @ 1 => function: ScatterFunction = ScatterFunction::Replace,
    }
}

layer! {
    /// The coordinates of the elements that are not zero, in order. The `Int64` outputs are one row
    /// for each element of the input `[elements, rank]`, and the count `[1]` of those in use. The
    /// other rows are zero.
    NonZero = 44 @ 1 {}
}

pub(super) fn check_indices(indices: &TensorInfo) -> Checked<()> {
    let is_index = matches!(indices.data_type(), DataType::Int32 | DataType::Int64);
    ensure!(is_index && indices.quantization().is_none(), "{indices} cannot hold indices");
    Ok(())
}

fn data_and_indices<'a>(inputs: &[&'a TensorInfo], batch: usize) -> Checked<[&'a TensorInfo; 2]> {
    let [data, indices] = exactly(inputs)?;
    plain(data)?;
    check_indices(indices)?;
    let leading = data.shape().get(..batch);
    ensure!(
        leading.is_some() && leading == indices.shape().get(..batch),
        "{data} and {indices} do not share {batch} leading axes"
    );
    Ok([data, indices])
}

impl Gather {
    /// Whether this layer gives the real values of rows of `data`, and not its elements as they are.
    pub fn dequantizes(&self, data: &TensorInfo) -> bool {
        (self.axis, self.batch_axes) == (0, 0) && quantized_rows::block_size(data).is_some()
    }
}

impl Rule for Gather {
    const WORK: Work<Self> = Work::Gathers;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        if let &[table, indices] = inputs
            && self.dequantizes(table)
        {
            check_indices(indices)?;
            let shape = [indices.shape(), &table.shape()[1..]].concat();
            return Ok(vec![TensorInfo::new(DataType::Float32, shape)]);
        }
        let [data, indices] = data_and_indices(inputs, self.batch_axes)?;
        axis_size(data, self.axis)?;
        ensure!(self.batch_axes <= self.axis, "axis {} is a batch axis", self.axis);
        let (outer, inner) = (&data.shape()[..self.axis], &data.shape()[self.axis + 1..]);
        Ok(vec![data.with_shape([outer, &indices.shape()[self.batch_axes..], inner].concat())])
    }

    fn level(&self, inputs: &[&TensorInfo], _: &[&TensorInfo]) -> Level {
        if self.dequantizes(inputs[0]) { 2 } else { 1 }
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        Ok(quantized_rows::gather(b, inputs[0], inputs[1])?.map(|rows| vec![rows]))
    }
}

impl Rule for GatherElements {
    const WORK: Work<Self> = Work::Gathers;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [data, indices] = data_and_indices(inputs, 0)?;
        axis_size(data, self.axis)?;
        let inside = |axis: usize| axis == self.axis || indices.shape()[axis] <= data.shape()[axis];
        let fits = data.rank() == indices.rank() && (0..data.rank()).all(inside);
        ensure!(fits, "the indices {indices} do not fit in {data}");
        Ok(vec![data.with_shape(indices.shape())])
    }
}

impl Rule for GatherNd {
    const WORK: Work<Self> = Work::Gathers;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [data, indices] = data_and_indices(inputs, self.batch_axes)?;
        let shape = indices.shape().split_last().and_then(|(&depth, outer)| {
            let inner = data.shape().get(self.batch_axes + depth..)?;
            (outer.len() >= self.batch_axes).then(|| outer.iter().chain(inner).copied())
        });
        let shape = shape.ok_or_else(|| format!("{indices} holds no coordinates in {data}"))?;
        Ok(vec![data.with_shape(Shape::from_iter(shape))])
    }
}

fn scatter(gather: &impl Rule, function: ScatterFunction, inputs: &[&TensorInfo]) -> Inferred {
    let [data, indices, updates] = exactly(inputs)?;
    same_elements(data, updates)?;
    if function != ScatterFunction::Replace {
        numeric(data)?;
    }
    let expected = &gather.infer(&[data, indices])?[0];
    ensure!(updates == expected, "the updates must be {expected}, not {updates}");
    Ok(vec![data.clone()])
}

impl Rule for ScatterElements {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        scatter(&GatherElements::new().axis(self.axis), self.function, inputs)
    }
}

impl Rule for ScatterNd {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        scatter(&GatherNd::new(), self.function, inputs)
    }
}

impl Rule for NonZero {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        plain(input)?;
        let rows = TensorInfo::new(DataType::Int64, [input.element_count(), input.rank()]);
        Ok(vec![rows, TensorInfo::new(DataType::Int64, [1])])
    }
}
