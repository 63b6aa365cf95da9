//! Takes each element from one of two tensors, by a condition.

use tenon_plugin::graph::{Graph, Layer};

use super::rows::{Chunk, Extent, Rows};
use crate::memory::{elements, elements_mut};

/// Finding a row's operands takes divisions, so shorter rows are merged where the strides allow.
const LONG_ROW: usize = 256;

/// For elements of 32 bits, a row at a time.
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
        let mut axes = Vec::<(usize, [usize; 3])>::new();
        for (axis, &size) in output.shape().iter().enumerate().rev() {
            let strides = [0, 1, 2].map(|place| stride(place, axis));
            match axes.last_mut() {
                _ if size == 1 => {}
                Some((inner, steps))
                    if *inner < LONG_ROW && steps.map(|it| it * *inner) == strides =>
                {
                    *inner *= size;
                }
                _ => axes.push((size, strides)),
            }
        }
        axes.resize(axes.len().max(1), (1, [0; 3]));
        Self { axes }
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
            let conditions = conditions.iter().map(|&condition| condition != 0);
            let (each_yes, each_no) = (yes.iter().copied(), no.iter().copied());
            // Unlike `repeat`, a mapped range leaves the loop with one counter, so it vectorises.
            let all = |value: u32| (0..columns).map(move |_| value);
            match steps {
                [1, 1, 1] => choose(conditions, each_yes, each_no, output),
                [1, 1, _] => choose(conditions, each_yes, all(no[0]), output),
                [1, _, 1] => choose(conditions, all(yes[0]), each_no, output),
                [1, ..] => choose(conditions, all(yes[0]), all(no[0]), output),
                _ => {
                    let is_yes = inputs(0)[starts[0]] != 0;
                    let (values, step) = if is_yes { (yes, steps[1]) } else { (no, steps[2]) };
                    if step == 0 {
                        output.fill(values[0])
                    } else {
                        output.copy_from_slice(&values[..columns])
                    }
                }
            }
        }
    }
}

fn choose(
    conditions: impl Iterator<Item = bool>,
    yes: impl Iterator<Item = u32>,
    no: impl Iterator<Item = u32>,
    output: &mut [u32],
) {
    for (((result, condition), yes), no) in output.iter_mut().zip(conditions).zip(yes).zip(no) {
        *result = if condition { yes } else { no };
    }
}
