//! NumPy's broadcasting, for layers whose operands must have the same rank.

use tenon_graph::layers::{BinaryFunction, Broadcast, Compare, Comparison, Select};
use tenon_graph::{Operand, Shape, TensorId};

use crate::Result;
use crate::error::{bail, ensure};
use crate::tracer::Tracer;

/// The shape that `a` and `b` broadcast to, whatever their ranks.
pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Shape> {
    let rank = a.len().max(b.len());
    let size = |pair| match pair {
        (1, size) | (size, 1) => Ok(size),
        (left, right) if left == right => Ok(left),
        _ => bail!("{a:?} and {b:?} do not broadcast"),
    };
    std::iter::zip(with_leading_ones(a, rank), with_leading_ones(b, rank)).map(size).collect()
}

fn with_leading_ones(shape: &[usize], rank: usize) -> Shape {
    std::iter::repeat_n(1, rank.saturating_sub(shape.len())).chain(shape.iter().copied()).collect()
}

impl Tracer<'_> {
    /// `x` with leading axes of size 1, up to at least `rank`.
    pub fn raise_rank(&mut self, x: TensorId, rank: usize) -> Result<TensorId> {
        if self.rank(x) >= rank {
            return Ok(x);
        }
        self.align(x, with_leading_ones(self.info(x).shape(), rank))
    }

    /// Reshapes an operand so that it broadcasts against another.
    pub fn align(&mut self, x: TensorId, shape: impl AsRef<[usize]>) -> Result<TensorId> {
        let (Operand { name, info, constant, .. }, shape) =
            (self.graph().operand(x), shape.as_ref());
        match constant.as_ref().filter(|_| info.quantization().is_none() && info.shape() != shape) {
            // Every bias, scale and zero point comes this way, and a layer would be folded at each
            // new shape.
            Some(data) => {
                let (name, info, data) = (name.clone(), info.with_shape(shape), data.clone());
                Ok(self.shared_constant(name, info, data)?)
            }
            None => Ok(self.reshape(x, shape)?),
        }
    }

    /// The operands, each raised to the highest rank among them.
    pub fn equalize<const N: usize>(&mut self, mut ids: [TensorId; N]) -> Result<[TensorId; N]> {
        let rank = ids.iter().map(|&id| self.rank(id)).max().unwrap_or(0);
        for id in &mut ids {
            *id = self.raise_rank(*id, rank)?;
        }
        Ok(ids)
    }

    pub fn binary(
        &mut self,
        function: BinaryFunction,
        a: TensorId,
        b: TensorId,
    ) -> Result<TensorId> {
        let operands = self.equalize([a, b])?;
        Ok(self.add(function, &operands)?)
    }

    /// [`binary`](Self::binary) with a number as the second operand.
    pub fn binary_scalar(
        &mut self,
        function: BinaryFunction,
        a: TensorId,
        b: f64,
    ) -> Result<TensorId> {
        let b = self.scalar_like(a, b)?;
        self.binary(function, a, b)
    }

    pub fn compare(
        &mut self,
        comparison: Comparison,
        a: TensorId,
        b: TensorId,
    ) -> Result<TensorId> {
        let operands = self.equalize([a, b])?;
        Ok(self.add(Compare::new().comparison(comparison), &operands)?)
    }

    /// `a` where `condition` is set, and `b` elsewhere.
    pub fn select(&mut self, condition: TensorId, a: TensorId, b: TensorId) -> Result<TensorId> {
        let operands = self.equalize([condition, a, b])?;
        Ok(self.add(Select::new(), &operands)?)
    }

    /// `x` repeated until it has exactly `shape`.
    pub fn broadcast_to(&mut self, x: TensorId, shape: &[usize]) -> Result<TensorId> {
        let x = self.raise_rank(x, shape.len())?;
        if self.info(x).shape() == shape {
            return Ok(x);
        }
        Ok(self.add(Broadcast::new().shape(shape.to_vec()), &[x])?)
    }

    /// Copies of all of `x`, `repeats[axis]` of them along each axis.
    pub fn tile(&mut self, x: TensorId, repeats: &[usize]) -> Result<TensorId> {
        let shape = self.shape(x);
        ensure!(repeats.len() == shape.len(), "{shape:?} cannot be repeated by {repeats:?}");
        let (mut single, mut repeated, mut merged) = (Shape::new(), Shape::new(), Shape::new());
        for (&size, &count) in shape.iter().zip(repeats) {
            // An axis of size 1 can be broadcast directly. Any other needs a new axis before it.
            if count != 1 && size != 1 {
                single.push(1);
                repeated.push(count);
            }
            single.push(size);
            repeated.push(if size == 1 { count } else { size });
            merged.push(size.saturating_mul(count));
        }
        let x = self.reshape(x, single)?;
        let x = self.broadcast_to(x, &repeated)?;
        Ok(self.reshape(x, merged)?)
    }
}
