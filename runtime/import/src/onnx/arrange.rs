//! Short spellings for moving axes and elements about.

use tenon_graph::layers::{Gather, Pad, Split};
use tenon_graph::{Shape, TensorId};

use super::call::Call;
use crate::Result;
use crate::error::{ensure, invalid};
use crate::lower::Stride;

impl Call<'_, '_> {
    pub fn size(&self, x: TensorId, axis: usize) -> Result<usize> {
        let info = self.info(x);
        info.shape().get(axis).copied().ok_or_else(|| invalid!("{info} has no axis {axis}"))
    }

    pub fn last_size(&self, x: TensorId) -> Result<usize> {
        self.size(x, self.rank(x).saturating_sub(1))
    }

    pub fn element_count(&self, x: TensorId) -> usize {
        self.info(x).element_count()
    }

    pub fn view(&mut self, x: TensorId, shape: impl AsRef<[usize]>) -> Result<TensorId> {
        Ok(self.reshape(x, shape)?)
    }

    pub fn view_like(&mut self, x: TensorId, like: TensorId) -> Result<TensorId> {
        self.view(x, self.shape(like))
    }

    pub fn permute(&mut self, x: TensorId, axes: impl AsRef<[usize]>) -> Result<TensorId> {
        Ok(self.transpose(x, axes)?)
    }

    /// `x` with its axes from `axis` on merged into one.
    pub fn flatten_from(&mut self, x: TensorId, axis: usize) -> Result<TensorId> {
        let mut shape = self.shape(x);
        ensure!(axis <= shape.len(), "{shape:?} has no axis {axis}");
        let merged = shape.drain(axis..).product();
        shape.push(merged);
        self.view(x, shape)
    }

    /// The elements of `x` along `axis` of a tensor whose other axes have size 1.
    pub fn along(&mut self, x: TensorId, axis: usize, rank: usize) -> Result<TensorId> {
        let count = self.element_count(x);
        self.align(
            x,
            Shape::from_iter((0..rank).map(|other| if other == axis { count } else { 1 })),
        )
    }

    pub fn move_axis(&mut self, x: TensorId, from: usize, to: usize) -> Result<TensorId> {
        self.size(x, from.max(to))?;
        let mut axes: Shape = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        self.permute(x, axes)
    }

    pub fn channels_last(&mut self, x: TensorId) -> Result<TensorId> {
        self.move_axis(x, 1, self.rank(x).saturating_sub(1))
    }

    pub fn channels_first(&mut self, x: TensorId) -> Result<TensorId> {
        self.move_axis(x, self.rank(x).saturating_sub(1), 1)
    }

    /// `count` consecutive elements along `axis`.
    pub fn narrow(
        &mut self,
        x: TensorId,
        axis: usize,
        start: usize,
        count: usize,
    ) -> Result<TensorId> {
        self.slice_axis(x, axis, Stride::contiguous(start, count))
    }

    /// What lies at `index` along `axis`, without that axis.
    pub fn at(&mut self, x: TensorId, axis: usize, index: usize) -> Result<TensorId> {
        let part = self.narrow(x, axis, index, 1)?;
        self.squeeze(part, &[axis])
    }

    /// Joins `parts` along a new axis.
    pub fn stack(&mut self, parts: &[TensorId], axis: usize) -> Result<TensorId> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, &[axis]));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    pub fn split(&mut self, x: TensorId, axis: usize, sizes: &[usize]) -> Result<Vec<TensorId>> {
        Ok(self.add_many(Split::new().axis(axis).sizes(sizes.to_vec()), &[x])?)
    }

    pub fn parts<const N: usize>(
        &mut self,
        x: TensorId,
        axis: usize,
        sizes: [usize; N],
    ) -> Result<[TensorId; N]> {
        let parts = self.split(x, axis, &sizes)?;
        Ok(std::array::from_fn(|index| parts[index]))
    }

    pub fn equal_parts<const N: usize>(
        &mut self,
        x: TensorId,
        axis: usize,
    ) -> Result<[TensorId; N]> {
        self.parts(x, axis, [self.size(x, axis)? / N; N])
    }

    pub fn gather(&mut self, x: TensorId, indices: TensorId, axis: usize) -> Result<TensorId> {
        Ok(self.add(Gather::new().axis(axis), &[x, indices])?)
    }

    /// `x` with cells of `value` before and after one axis.
    pub fn pad_axis(
        &mut self,
        x: TensorId,
        axis: usize,
        cells: [usize; 2],
        value: f64,
    ) -> Result<TensorId> {
        if cells == [0, 0] {
            return Ok(x);
        }
        let rank = self.rank(x);
        let [before, after] = cells
            .map(|count| (0..rank).map(|other| if other == axis { count } else { 0 }).collect());
        let value = self.scalar_like(x, value)?;
        Ok(self.add(Pad::new().before(before).after(after), &[x, value])?)
    }
}
