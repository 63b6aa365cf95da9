//! Constants that are worked out while tracing, at sizes that the model chooses.

use std::ops::Range;

use tenon_graph::{DataType, Shape, TensorId, TensorInfo};

use crate::Result;
use crate::budget::{Effort, try_collect};
use crate::error::ensure;
use crate::tracer::Tracer;

impl Tracer<'_> {
    /// Charges for computing a constant of `shape`, and returns its number of elements.
    pub fn charge_table(&self, data_type: DataType, shape: &[usize]) -> Result<usize> {
        let info = TensorInfo::new(data_type, shape);
        self.budget.check_tensor("constant", &info)?;
        self.budget.spend(Effort::Compute, info.element_count())?;
        info.validate()?;
        Ok(info.element_count())
    }

    /// Charges for unrolling `steps` steps of a recurrence, and returns their range.
    pub fn unroll(&self, steps: usize) -> Result<Range<usize>> {
        self.budget.check_iterations(steps)?;
        self.budget.count_operators(steps).map(|()| 0..steps)
    }

    /// A constant whose elements are a function of their flat position.
    pub fn table(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        element: impl FnMut(usize) -> f64,
    ) -> Result<TensorId> {
        let values = try_collect((0..self.charge_table(data_type, shape)?).map(element))?;
        self.floats(data_type, shape, &values)
    }

    /// 0 to `count - 1` along `axis` of a tensor whose other axes have size 1.
    pub fn count_along(
        &mut self,
        data_type: DataType,
        count: usize,
        axis: usize,
        rank: usize,
    ) -> Result<TensorId> {
        let shape = Shape::from_iter((0..rank).map(|other| if other == axis { count } else { 1 }));
        self.table(data_type, &shape, |index| index as f64)
    }

    /// The whole numbers from `start` up or down to just before `limit`.
    pub fn range(&mut self, data_type: DataType, bounds: [i64; 3]) -> Result<TensorId> {
        let [start, limit, step] = bounds.map(i128::from);
        ensure!(step != 0, "its step must not be 0");
        let distance = ((limit - start) * step.signum()).max(0).unsigned_abs();
        let count = usize::try_from(distance.div_ceil(step.unsigned_abs())).unwrap_or(usize::MAX);
        let values = (0..self.charge_table(data_type, &[count])?).map(|i| start + i as i128 * step);
        self.integers(data_type, &[count], &try_collect(values.map(|value| value as i64))?)
    }
}
