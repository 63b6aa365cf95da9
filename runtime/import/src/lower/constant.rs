//! Small constants that a lowering makes up, and changes of element type.

use tenon_graph::layers::Cast;
use tenon_graph::{DataType, Shape, Tensor, TensorId, TensorInfo};

use super::{from_f64s, from_i64s};
use crate::Result;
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
}
