//! Takes each element from one of two tensors, by a condition.

use tenon_plugin::graph::{Graph, Layer};

use super::rows::{Chunk, Extent, Rows};
use crate::memory::{elements, elements_mut};

/// For elements of 32 bits, a row of the last axis at a time.
pub struct Select {
    /// The size of each axis, innermost first, with each operand's stride along it.
    axes: Vec<(usize, [usize; 3])>,
}

impl Select {
    pub fn new(graph: &Graph, layer: &Layer) -> Self {
        let output = graph.info(layer.outputs[0]);
        let stride =
            |place: usize, axis: usize| match &graph.info(layer.inputs[place]).shape()[axis..] {
                [1, ..] => 0,
                sizes => sizes[1..].iter().product(),
            };
        let axis = |axis: usize| (output.shape()[axis], [0, 1, 2].map(|place| stride(place, axis)));
        Self { axes: (0..output.rank()).rev().map(axis).collect() }
    }

    /// Where each operand's part of a row starts.
    fn starts(&self, mut row: usize) -> [usize; 3] {
        let mut starts = [0; 3];
        for (size, strides) in &self.axes[1..] {
            starts = [0, 1, 2].map(|place| starts[place] + row % size * strides[place]);
            row /= size;
        }
        starts
    }
}

impl Rows for Select {
    fn extent(&self) -> Extent {
        let (rows, columns) = (self.axes[1..].iter().map(|axis| axis.0).product(), self.axes[0].0);
        Extent {
            rows,
            row_size: 4 * columns,
            operations: 8 * rows * columns,
            least_rows: 1,
            scratch_size: 0,
        }
    }

    fn write(&self, Chunk { inputs, first, .. }: Chunk, output: &mut [u8]) {
        let (columns, steps) = self.axes[0];
        for (row, output) in (first..).zip(elements_mut::<u32>(output).chunks_mut(columns)) {
            let starts = self.starts(row);
            let conditions = &inputs(0)[starts[0]..];
            let [yes, no] = [1, 2].map(|place| &elements::<u32>(inputs(place))[starts[place]..]);
            if steps == [1; 3] {
                for (((result, &condition), &yes), &no) in
                    output.iter_mut().zip(conditions).zip(yes).zip(no)
                {
                    *result = if condition != 0 { yes } else { no };
                }
            } else {
                for (x, result) in output.iter_mut().enumerate() {
                    *result = if conditions[x * steps[0]] != 0 {
                        yes[x * steps[1]]
                    } else {
                        no[x * steps[2]]
                    };
                }
            }
        }
    }
}
