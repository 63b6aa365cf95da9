//! Makes and reads the small constants that describe layers, such as shapes and axes.
//! See [`Tracer::value`] for the cost of reading.

use tenon_graph::layers::Cast;
use tenon_graph::{DataType, Shape, Tensor, TensorId, TensorInfo};

use super::{from_f64s, from_i64s, to_f32s, to_f64s, to_i64s, to_size};
use crate::Result;
use crate::budget::Effort;
use crate::error::ensure;
use crate::tracer::Tracer;

impl Tracer<'_> {
    /// A constant of rank 0.
    pub fn scalar(&mut self, data_type: DataType, value: f64) -> Result<TensorId> {
        Ok(self.constant(from_f64s(TensorInfo::new(data_type, []), &[value])?)?)
    }

    /// The real number `value` with the type, quantization and rank of `like`, and every size 1.
    pub fn scalar_like(&mut self, like: TensorId, value: f64) -> Result<TensorId> {
        let info = self.info(like).clone();
        self.filled(&info.with_shape(Shape::from_elem(1, info.rank())), value)
    }

    /// The real number `value` in every element. Only one element is stored.
    pub fn filled(&mut self, info: &TensorInfo, value: f64) -> Result<TensorId> {
        let stored = match info.uniform_quantization() {
            Some((scale, zero)) => (value / f64::from(scale)).round() + f64::from(zero),
            None => value,
        };
        let one = from_f64s(info.with_shape(Shape::from_elem(1, info.rank())), &[stored])?;
        let one = self.constant(one)?;
        self.broadcast_to(one, info.shape())
    }

    /// A constant of any data type that holds these whole numbers.
    pub fn integers(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        values: &[i64],
    ) -> Result<TensorId> {
        Ok(self.constant(from_i64s(TensorInfo::new(data_type, shape), values)?)?)
    }

    /// An `Int64` vector.
    pub fn indices(&mut self, values: &[i64]) -> Result<TensorId> {
        Ok(self.constant(Tensor::from_slice([values.len()], values)?)?)
    }

    /// A constant of any data type that holds these numbers.
    pub fn floats(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        values: &[f64],
    ) -> Result<TensorId> {
        Ok(self.constant(from_f64s(TensorInfo::new(data_type, shape), values)?)?)
    }

    /// The stored values of `x` in `data_type`, without quantization.
    pub fn cast(&mut self, x: TensorId, data_type: DataType) -> Result<TensorId> {
        if self.data_type(x) == data_type && self.info(x).quantization().is_none() {
            return Ok(x);
        }
        Ok(self.add_as(Cast::new(), &[x], data_type, None)?)
    }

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
