//! Short spellings for the arithmetic that lowerings are made of. Operands broadcast.

use tenon_graph::layers::{BinaryFunction, Bounds, Clamp, Comparison, MatMul, UnaryFunction};
use tenon_graph::{DataType, TensorId, TensorInfo};

use super::call::Call;
use crate::Result;
use crate::tracer::Tracer;

/// An operand: a tensor, or a number that takes the type of the other operand.
pub(super) trait Term: Copy {
    fn beside(self, c: &mut Call, other: TensorId) -> Result<TensorId>;
}

impl Term for TensorId {
    fn beside(self, _: &mut Call, _: TensorId) -> Result<TensorId> {
        Ok(self)
    }
}

impl Term for f64 {
    fn beside(self, c: &mut Call, other: TensorId) -> Result<TensorId> {
        c.scalar_like(other, self)
    }
}

impl Call<'_, '_> {
    pub fn unary(&mut self, function: UnaryFunction, x: TensorId) -> Result<TensorId> {
        Ok(self.add(function, &[x])?)
    }

    pub fn apply(&mut self, f: BinaryFunction, a: TensorId, b: impl Term) -> Result<TensorId> {
        let b = b.beside(self, a)?;
        self.binary(f, a, b)
    }

    pub fn plus(&mut self, a: TensorId, b: impl Term) -> Result<TensorId> {
        self.apply(BinaryFunction::Add, a, b)
    }

    pub fn minus(&mut self, a: TensorId, b: impl Term) -> Result<TensorId> {
        self.apply(BinaryFunction::Sub, a, b)
    }

    pub fn times(&mut self, a: TensorId, b: impl Term) -> Result<TensorId> {
        self.apply(BinaryFunction::Mul, a, b)
    }

    pub fn over(&mut self, a: TensorId, b: impl Term) -> Result<TensorId> {
        self.apply(BinaryFunction::Div, a, b)
    }

    /// `number - x`.
    pub fn take_from(&mut self, number: f64, x: TensorId) -> Result<TensorId> {
        let number = self.scalar_like(x, number)?;
        self.minus(number, x)
    }

    /// `x * factor`, without a layer if that is `x`.
    pub fn scaled(&mut self, x: TensorId, factor: impl Into<f64>) -> Result<TensorId> {
        let factor = factor.into();
        if factor == 1.0 { Ok(x) } else { self.times(x, factor) }
    }

    /// `x + offset`, if there is one.
    pub fn offset(&mut self, x: TensorId, offset: Option<TensorId>) -> Result<TensorId> {
        offset.map_or(Ok(x), |offset| self.plus(x, offset))
    }

    pub fn clamp(&mut self, x: TensorId, min: f32, max: f32) -> Result<TensorId> {
        Ok(self.add(Clamp::new().bounds(Bounds { min, max }), &[x])?)
    }

    pub fn test(&mut self, a: TensorId, comparison: Comparison, b: impl Term) -> Result<TensorId> {
        let b = b.beside(self, a)?;
        self.compare(comparison, a, b)
    }

    /// `x` where `condition` is set, and `rest` elsewhere.
    pub fn keep(&mut self, condition: TensorId, x: TensorId, rest: impl Term) -> Result<TensorId> {
        let rest = rest.beside(self, x)?;
        self.select(condition, x, rest)
    }

    pub fn cast_like(&mut self, x: TensorId, like: TensorId) -> Result<TensorId> {
        let data_type = self.data_type(like);
        self.cast(x, data_type)
    }

    /// `x` as `Float32`, or as `Float64` if `Float32` cannot hold its type exactly.
    pub fn widen(&mut self, x: TensorId) -> Result<TensorId> {
        let data_type = self.data_type(x);
        let fits_single = data_type == DataType::Float32 || data_type.bits() <= 16;
        self.cast(x, if fits_single { DataType::Float32 } else { DataType::Float64 })
    }

    /// `x`, in `Float32` if it is a 16-bit float.
    pub fn widen_half(&mut self, x: TensorId) -> Result<TensorId> {
        if self.data_type(x).is_float() { self.widen(x) } else { Ok(x) }
    }

    pub fn full(&mut self, data_type: DataType, shape: &[usize], value: f64) -> Result<TensorId> {
        self.filled(&TensorInfo::new(data_type, shape), value)
    }

    /// `value` in the type of `like`.
    pub fn full_like(&mut self, like: TensorId, shape: &[usize], value: f64) -> Result<TensorId> {
        self.full(self.data_type(like), shape, value)
    }

    /// Forwards to the tracer, like the next method. Through `DerefMut`, the arguments could not
    /// borrow the call.
    pub fn table(
        &mut self,
        data_type: DataType,
        shape: &[usize],
        element: impl FnMut(usize) -> f64,
    ) -> Result<TensorId> {
        Tracer::table(self, data_type, shape, element)
    }

    pub fn count_along(
        &mut self,
        data_type: DataType,
        count: usize,
        axis: usize,
        rank: usize,
    ) -> Result<TensorId> {
        Tracer::count_along(self, data_type, count, axis, rank)
    }

    /// The product of matrices, or of stacks of them.
    pub fn product(&mut self, layer: MatMul, a: TensorId, b: TensorId) -> Result<TensorId> {
        let operands = self.equalize([a, b])?;
        Ok(self.add(layer, &operands)?)
    }
}
