//! Gathers and scatters by an index for each element, or by coordinates for each slice.

use tenon_plugin::Result;
use tenon_plugin::graph::{DataType, TensorInfo};

use super::{Buffers, Step, resolve_index};
use crate::machine::Machine;
use crate::memory::elements;

/// An axis's size, and its stride through the data in bytes.
type Axis = (usize, usize);

/// A gather or a scatter. A "pick" is the element or slice of the data that one index names.
pub struct Indexed {
    /// The axes of the picks, innermost first, and at least one.
    picks: Vec<Axis>,
    /// The axes along which the indices of one pick choose.
    chosen: Vec<Axis>,
    /// The bytes of a pick.
    cell: usize,
    wide_indices: bool,
    /// Whether a third input holds updates, which replace the picks in a copy of the data.
    scatters: bool,
}

fn axes(info: &TensorInfo) -> Vec<Axis> {
    let (shape, size) = (info.shape(), info.data_type().alignment());
    (0..shape.len())
        .map(|at| (shape[at], shape[at + 1..].iter().product::<usize>() * size))
        .collect()
}

impl Indexed {
    /// `GatherElements`, or with a third input `ScatterElements`.
    pub fn elements(inputs: &[&TensorInfo], axis: usize) -> Self {
        let data = axes(inputs[0]);
        let pick = |(at, &size): (usize, _)| (size, if at == axis { 0 } else { data[at].1 });
        let picks = inputs[1].shape().iter().enumerate().rev().map(pick).collect();
        Self::new(inputs, picks, vec![data[axis]], inputs[0].data_type().alignment())
    }

    /// `GatherNd`, or with a third input `ScatterNd`.
    pub fn slices(inputs: &[&TensorInfo], batch_axes: usize) -> Self {
        let (data, indices) = (axes(inputs[0]), inputs[1].shape());
        let (last, batches) = (indices.len() - 1, indices[..batch_axes].iter().product());
        let (chosen, batch_size) =
            (data[batch_axes..][..indices[last]].to_vec(), inputs[0].byte_size() / batches);
        let cell = chosen.last().map_or(batch_size, |&(_, stride)| stride);
        let picks = vec![(indices[batch_axes..last].iter().product(), 0), (batches, batch_size)];
        Self::new(inputs, picks, chosen, cell)
    }

    fn new(inputs: &[&TensorInfo], picks: Vec<Axis>, chosen: Vec<Axis>, cell: usize) -> Self {
        let wide_indices = inputs[1].data_type() == DataType::Int64;
        Self { picks, chosen, cell, wide_indices, scatters: inputs.len() == 3 }
    }

    /// The offset in bytes that the indices of one pick add to its position in the data.
    fn offset(&self, indices: &[u8], pick: usize) -> Result<usize> {
        let mut offset = 0;
        for (at, &(size, stride)) in (pick * self.chosen.len()..).zip(&self.chosen) {
            let index = match self.wide_indices {
                true => elements::<i64>(indices)[at],
                false => elements::<i32>(indices)[at].into(),
            };
            offset += resolve_index(index, size)? * stride;
        }
        Ok(offset)
    }
}

impl Step for Indexed {
    fn run(&self, _: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        let (indices, source) = (inputs(1), inputs(if self.scatters { 2 } else { 0 }));
        if self.scatters {
            output.copy_from_slice(inputs(0));
        }
        let ((columns, pitch), outer) = (self.picks[0], &self.picks[1..]);
        for row in 0..outer.iter().map(|(size, _)| size).product() {
            let (mut rest, mut start) = (row, 0);
            for (size, stride) in outer {
                (rest, start) = (rest / size, start + rest % size * stride);
            }
            for column in 0..columns {
                let pick = row * columns + column;
                let (dense, picked) =
                    (pick * self.cell, start + column * pitch + self.offset(indices, pick)?);
                let (from, to) = if self.scatters { (dense, picked) } else { (picked, dense) };
                // A constant size makes the copy a single move.
                match self.cell {
                    4 => output[to..][..4].copy_from_slice(&source[from..][..4]),
                    cell => output[to..][..cell].copy_from_slice(&source[from..][..cell]),
                }
            }
        }
        Ok(())
    }
}
