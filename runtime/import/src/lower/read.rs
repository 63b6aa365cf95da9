//! Reads tensors that hold shapes, axes and the like. See [`Tracer::value`] for the cost.

use tenon_graph::{Shape, TensorId};

use super::{to_f32s, to_f64s, to_i64s, to_size};
use crate::Result;
use crate::budget::Effort;
use crate::error::ensure;
use crate::tracer::Tracer;

impl Tracer<'_> {
    /// A list of numbers that describe a layer.
    pub fn read_i64s(&mut self, id: TensorId) -> Result<Vec<i64>> {
        self.budget.spend(Effort::Plan, self.info(id).element_count())?;
        to_i64s(&self.value(id)?)
    }

    pub fn read_f64s(&mut self, id: TensorId) -> Result<Vec<f64>> {
        to_f64s(&self.value(id)?)
    }

    pub fn read_f32s(&mut self, id: TensorId) -> Result<Vec<f32>> {
        to_f32s(&self.value(id)?)
    }

    /// Whole numbers, none of them negative.
    pub fn read_sizes(&mut self, id: TensorId) -> Result<Shape> {
        self.read_i64s(id)?.into_iter().map(to_size).collect()
    }

    /// The one element of `id`, whatever its rank.
    pub fn read_i64(&mut self, id: TensorId) -> Result<i64> {
        self.check_single(id)?;
        Ok(self.read_i64s(id)?[0])
    }

    /// The one element of `id`, whatever its rank.
    pub fn read_f64(&mut self, id: TensorId) -> Result<f64> {
        self.check_single(id)?;
        Ok(self.read_f64s(id)?[0])
    }

    fn check_single(&self, id: TensorId) -> Result<()> {
        let info = self.info(id);
        ensure!(info.element_count() == 1, "it needs one value, not {info}");
        Ok(())
    }
}
