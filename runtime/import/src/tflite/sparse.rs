//! Sparse constants, which are made dense at load.
//!
//! The format generalises CSR. It nests one *level* for each axis, and one more for each axis that
//! is cut into blocks. A level is dense, or lists the indices that occur under each parent entry.

use tenon_graph::{Tensor, TensorInfo};

use crate::Result;
use crate::budget::{reserve, try_collect};
use crate::error::{bail, ensure};

pub(super) const MAX_LEVELS: usize = 16;

/// Where the stored values of a sparse constant belong.
pub struct Sparsity {
    /// The axis of each level. Those within a block are numbered after the tensor's own.
    pub order: Vec<usize>,
    /// The axes that are cut into blocks.
    pub blocked: Vec<usize>,
    /// The levels, outermost first.
    pub levels: Vec<Level>,
}

/// Which indices occur along one axis.
pub enum Level {
    /// All of this many.
    Dense(usize),
    /// For each place in the level above, one run of `indices`.
    Listed {
        /// Where each run begins, and where the last ends.
        segments: Vec<usize>,
        /// The runs, one after another.
        indices: Vec<usize>,
    },
}

/// An axis of the dense tensor, once its blocks are split off.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: usize,
}

impl Sparsity {
    /// The tensor that `values` stand for.
    pub fn densify(&self, info: TensorInfo, values: &[u8]) -> Result<Tensor> {
        let data_type = info.data_type();
        ensure!(data_type.bits() >= 8, "sparse tensors of {data_type} are not supported");
        let axes = self.split_axes(info.shape())?;

        // The offset in the dense tensor of each place in the level that has been reached.
        let mut offsets = vec![0; info.element_count().min(1)];
        for (&axis, level) in self.order.iter().zip(&self.levels) {
            offsets = descend(&offsets, level, axes[axis])?;
        }
        let width = info.data_type().alignment();
        ensure!(
            values.len() / width >= offsets.len(),
            "it has fewer values than its sparse layout lists"
        );
        let mut dense = Tensor::zeros(info)?;
        for (offset, value) in offsets.into_iter().zip(values.chunks_exact(width)) {
            dense.bytes_mut()[offset * width..][..width].copy_from_slice(value);
        }
        Ok(dense)
    }

    /// The tensor's own axes, counted in blocks, and then the axes within a block.
    fn split_axes(&self, shape: &[usize]) -> Result<Vec<Axis>> {
        let Self { order, blocked, levels } = self;
        let count = shape.len() + blocked.len();
        let is_whole = count <= MAX_LEVELS && [order.len(), levels.len()] == [count; 2];
        ensure!(
            is_whole && (0..count).all(|axis| order.contains(&axis)),
            "its sparse layout does not fit {shape:?}"
        );
        let axis =
            |index: usize| Axis { size: shape[index], stride: shape[index + 1..].iter().product() };
        let mut axes: Vec<_> = (0..shape.len()).map(axis).collect();
        for &index in blocked {
            let place = order.iter().take_while(|&&axis| axis != axes.len()).count();
            let Level::Dense(size) = levels[place] else { bail!("its blocks are not dense") };
            let Some(outer) = axes
                .get_mut(index)
                .filter(|axis| (1..=axis.size).contains(&size) && axis.size % size == 0)
            else {
                bail!("blocks of {size} along axis {index} do not fit {shape:?}");
            };
            let inner = Axis { size, stride: outer.stride };
            *outer = Axis { size: outer.size / size, stride: outer.stride * size };
            axes.push(inner);
        }
        Ok(axes)
    }
}

fn descend(parents: &[usize], level: &Level, Axis { size, stride }: Axis) -> Result<Vec<usize>> {
    let Level::Listed { segments, indices } = level else {
        let children = |&parent: &usize| (0..size).map(move |index| parent + index * stride);
        return try_collect(parents.iter().flat_map(children));
    };
    let mut children = Vec::new();
    for (place, parent) in parents.iter().enumerate() {
        let row = segments.get(place..place + 2).and_then(|ends| indices.get(ends[0]..ends[1]));
        let Some(row) =
            row.filter(|row| row.len() <= size && row.iter().all(|&index| index < size))
        else {
            bail!("its sparse indices are out of range");
        };
        reserve(&mut children, row.len())?;
        children.extend(row.iter().map(|index| parent + index * stride));
    }
    Ok(children)
}
