//! Gathers and scatters by an index for each element, or by coordinates for each slice.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::ScatterFunction;
use tenon_plugin::graph::{DataType, TensorInfo};

use super::combine::{Combine, combine};
use super::{Buffers, Inputs, Step, resolve_index};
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
    /// Whether a third input holds updates for the picks in a copy of the data.
    scatters: bool,
    /// How an update is applied, unless it replaces its pick.
    combine: Option<Combine>,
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
        let mut picks = Vec::<Axis>::new();
        for (size, stride) in inputs[1].shape().iter().enumerate().rev().map(pick) {
            match picks.last_mut() {
                Some((inner, step)) if *inner * *step == stride => *inner *= size,
                _ => picks.push((size, stride)),
            }
        }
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
        Self { picks, chosen, cell, wide_indices, scatters: inputs.len() == 3, combine: None }
    }

    /// Makes a scatter apply its updates to `data` by `function`.
    pub fn applying(self, function: ScatterFunction, data: &TensorInfo) -> Result<Self> {
        Ok(Self { combine: combine(function, data)?, ..self })
    }

    /// Calls `visit` with each pick's offset in bytes among all picks, and its offset in the data.
    #[inline(always)]
    fn for_picks<I: Copy + Into<i64>>(
        &self,
        indices: &[I],
        mut visit: impl FnMut(usize, usize),
    ) -> Result<()> {
        let ((columns, pitch), outer) = (self.picks[0], &self.picks[1..]);
        let (chosen, cell) = (&self.chosen[..], self.cell);
        for row in 0..outer.iter().map(|(size, _)| size).product() {
            let (mut rest, mut start) = (row, 0);
            for (size, stride) in outer {
                (rest, start) = (rest / size, start + rest % size * stride);
            }
            for column in 0..columns {
                let (pick, mut offset) = (row * columns + column, start + column * pitch);
                if let &[(size, stride)] = chosen {
                    offset += resolve_index(indices[pick].into(), size)? * stride;
                } else {
                    for (&index, &(size, stride)) in
                        indices[pick * chosen.len()..].iter().zip(chosen)
                    {
                        offset += resolve_index(index.into(), size)? * stride;
                    }
                }
                visit(pick * cell, offset);
            }
        }
        Ok(())
    }

    fn apply<I: Copy + Into<i64>>(
        &self,
        inputs: Inputs,
        indices: &[I],
        output: &mut [u8],
    ) -> Result<()> {
        let (data, cell) = (inputs(0), self.cell);
        if !self.scatters {
            return self
                .for_picks(indices, |to, from| copy_cell(cell, &data[from..], &mut output[to..]));
        }
        output.copy_from_slice(data);
        let updates = inputs(2);
        self.for_picks(indices, |from, to| match &self.combine {
            Some(combine) => combine(&mut output[to..][..cell], &updates[from..][..cell]),
            None => copy_cell(cell, &updates[from..], &mut output[to..]),
        })
    }
}

/// Copies the first `size` bytes. A constant size makes the copy a single move.
#[inline(always)]
pub fn copy_cell(size: usize, from: &[u8], to: &mut [u8]) {
    match size {
        4 => to[..4].copy_from_slice(&from[..4]),
        1 => to[0] = from[0],
        _ => to[..size].copy_from_slice(&from[..size]),
    }
}

impl Step for Indexed {
    fn run(&self, _: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        match self.wide_indices {
            true => self.apply::<i64>(inputs, elements(inputs(1)), output),
            false => self.apply::<i32>(inputs, elements(inputs(1)), output),
        }
    }
}
