//! Axes and sizes as files write them, signed and counted from either end, and the layers that add
//! or drop axes.

use tenon_graph::layers::{Reduce, ReduceFunction};
use tenon_graph::{DataType, Shape, TensorId};

use crate::Result;
use crate::error::{bail, ensure};
use crate::tracer::Tracer;

/// Zero for a negative number. Where `as usize` would wrap a number to a plausible size on a 32-bit
/// processor, this gives a size that the validator refuses.
pub(crate) fn saturating_size(number: i64) -> usize {
    number.max(0).try_into().unwrap_or(usize::MAX)
}

/// The axis of a tensor of `rank` that a possibly negative number names.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(resolved) if resolved < rank => Ok(resolved),
        _ => bail!("a tensor of rank {rank} has no axis {axis}"),
    }
}

/// The named axes, ascending and each once.
pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    Ok(axes)
}

/// `value`, unless it is negative.
pub(crate) fn to_size(value: i64) -> Result<usize> {
    usize::try_from(value).or_else(|_| bail!("{value} is no valid size"))
}

/// A shape for `count` elements, in which one size may be -1: whatever is left.
pub(crate) fn resolve_shape(sizes: &[i64], count: usize) -> Result<Shape> {
    let open = sizes.iter().position(|&size| size == -1);
    let known =
        |(axis, &size): (usize, &i64)| if open == Some(axis) { Ok(1) } else { to_size(size) };
    let mut shape = sizes.iter().enumerate().map(known).collect::<Result<Shape>>()?;
    if let Some(axis) = open {
        let rest = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        ensure!(rest > 0 && count.is_multiple_of(rest), "{count} elements do not fill {sizes:?}");
        shape[axis] = count / rest;
    }
    Ok(shape)
}

impl Tracer<'_> {
    /// A copy of the shape of `x`, which does not borrow the tracer.
    pub fn shape(&self, x: TensorId) -> Shape {
        Shape::from_slice(self.info(x).shape())
    }

    pub fn rank(&self, x: TensorId) -> usize {
        self.info(x).rank()
    }

    pub fn data_type(&self, x: TensorId) -> DataType {
        self.info(x).data_type()
    }

    /// The shape of `x`, which must have rank `N`.
    pub fn dimensions<const N: usize>(&self, x: TensorId) -> Result<[usize; N]> {
        let info = self.info(x);
        info.shape().try_into().or_else(|_| bail!("it needs a tensor of rank {N}, not {info}"))
    }

    /// Removes `axes`, each of which must have size 1.
    pub fn squeeze(&mut self, x: TensorId, axes: &[usize]) -> Result<TensorId> {
        let shape = self.shape(x);
        let removable = axes.iter().all(|&axis| shape.get(axis) == Some(&1));
        ensure!(removable, "the axes {axes:?} of {shape:?} must have size 1");
        let kept = (0..shape.len()).filter(|axis| !axes.contains(axis));
        Ok(self.reshape(x, Shape::from_iter(kept.map(|axis| shape[axis])))?)
    }

    /// Inserts axes of size 1. `axes` ascend, and are those of the result.
    pub fn unsqueeze(&mut self, x: TensorId, axes: &[usize]) -> Result<TensorId> {
        let mut shape = self.shape(x);
        for &axis in axes {
            ensure!(axis <= shape.len(), "{shape:?} has no place for an axis {axis}");
            shape.insert(axis, 1);
        }
        Ok(self.reshape(x, shape)?)
    }

    /// Combines the elements along `axes`, which ascend. No axes leave `x` as it is.
    pub fn reduce(
        &mut self,
        function: ReduceFunction,
        x: TensorId,
        axes: &[usize],
        keep_axes: bool,
    ) -> Result<TensorId> {
        if axes.is_empty() {
            return Ok(x);
        }
        let reduced = self.add(Reduce::new().function(function).axes(axes.to_vec()), &[x])?;
        if keep_axes { Ok(reduced) } else { self.squeeze(reduced, axes) }
    }
}
