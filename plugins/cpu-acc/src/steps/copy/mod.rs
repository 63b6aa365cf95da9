//! The layers that only move elements, of any type.

mod pad;
mod row_concat;
mod strided;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::Slice;
use tenon_plugin::graph::{Graph, Layer, TensorInfo};

pub use self::row_concat::RowConcat;
use self::strided::{Axis, Strided};
use super::{Buffers, Step};
use crate::machine::Machine;

/// What the cells that no box covers hold.
enum Background {
    Covered,
    Byte(u8),
    Element(Vec<u8>),
    /// The one element of the second input.
    Input,
}

/// Boxes of its inputs, copied into one output.
pub struct Copies {
    background: Background,
    /// With the place of the input.
    boxes: Vec<(usize, Strided)>,
}

/// The bytes between neighbours along each axis.
fn strides(info: &TensorInfo) -> Vec<usize> {
    let inner = |axis: usize| info.shape()[axis + 1..].iter().product::<usize>();
    (0..info.rank()).map(|axis| inner(axis) * info.data_type().alignment()).collect()
}

fn offset(strides: &[usize], index: &[usize]) -> usize {
    strides.iter().zip(index).map(|(stride, index)| stride * index).sum()
}

impl Copies {
    /// For a step with nothing to write.
    pub fn nothing() -> Self {
        Self { background: Background::Covered, boxes: Vec::new() }
    }

    /// Fills all of `output` from the first input, starting at a byte and moving by `from(axis)`.
    fn gathered(
        machine: &Machine,
        output: &TensorInfo,
        start: usize,
        from: impl Fn(usize) -> isize,
    ) -> Self {
        let axis = |(axis, to)| match output.shape()[axis] {
            1 => Axis { size: 1, from: 0, to },
            size => Axis { size, from: from(axis), to },
        };
        let axes: Vec<_> = strides(output).into_iter().enumerate().map(axis).collect();
        let copy = Strided::new(machine, [start, 0], &axes, output.data_type().alignment());
        Self { background: Background::Covered, boxes: vec![(0, copy)] }
    }

    /// Puts all of `input` into `output`, from an index on.
    fn placed(
        machine: &Machine,
        input: &TensorInfo,
        output: &TensorInfo,
        index: &[usize],
    ) -> Strided {
        let (from, to) = (strides(input), strides(output));
        let axis = |axis: usize| Axis {
            size: input.shape()[axis],
            from: from[axis] as isize,
            to: to[axis],
        };
        let axes: Vec<_> = (0..input.rank()).map(axis).collect();
        Strided::new(machine, [0, offset(&to, index)], &axes, input.data_type().alignment())
    }

    pub fn transpose(machine: &Machine, [input, output]: [&TensorInfo; 2], axes: &[usize]) -> Self {
        let from = strides(input);
        Self::gathered(machine, output, 0, |axis| from[axes[axis]] as isize)
    }

    pub fn broadcast(machine: &Machine, [input, output]: [&TensorInfo; 2]) -> Self {
        let from = strides(input);
        Self::gathered(machine, output, 0, |axis| {
            if input.shape()[axis] == 1 { 0 } else { from[axis] as isize }
        })
    }

    pub fn slice(machine: &Machine, [input, output]: [&TensorInfo; 2], op: &Slice) -> Self {
        let from = strides(input);
        Self::gathered(machine, output, offset(&from, &op.starts), |axis| {
            from[axis] as isize * op.steps[axis]
        })
    }

    /// Each output of a split along `axis`.
    pub fn split(machine: &Machine, graph: &Graph, layer: &Layer, axis: usize) -> Vec<Self> {
        let (from, mut start) = (strides(graph.info(layer.inputs[0])), 0);
        let part = |output: &TensorInfo| {
            let first = start * from[axis];
            start += output.shape()[axis];
            match output.element_count() {
                0 => Self::nothing(),
                _ => Self::gathered(machine, output, first, |axis| from[axis] as isize),
            }
        };
        layer.outputs.iter().map(|&id| graph.info(id)).map(part).collect()
    }

    pub fn concat(machine: &Machine, graph: &Graph, layer: &Layer, axis: usize) -> Self {
        let output = graph.info(layer.outputs[0]);
        let (mut index, mut boxes) = (vec![0; output.rank()], Vec::new());
        for (place, input) in layer.inputs.iter().map(|&id| graph.info(id)).enumerate() {
            if input.element_count() > 0 {
                boxes.push((place, Self::placed(machine, input, output, &index)));
            }
            index[axis] += input.shape()[axis];
        }
        Self { background: Background::Covered, boxes }
    }
}

impl Step for Copies {
    fn scratch_size(&self) -> usize {
        0
    }

    fn run(&self, machine: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        match &self.background {
            Background::Covered => {}
            Background::Byte(byte) => output.fill(*byte),
            Background::Element(element) => repeat(element, output),
            Background::Input => repeat(inputs(1), output),
        }
        for (place, copy) in &self.boxes {
            copy.run(machine, inputs(*place), output);
        }
        Ok(())
    }
}

/// Fills `output` by doubling.
fn repeat(element: &[u8], output: &mut [u8]) {
    output[..element.len()].copy_from_slice(element);
    let mut filled = element.len();
    while filled < output.len() {
        let count = filled.min(output.len() - filled);
        output.copy_within(..count, filled);
        filled += count;
    }
}
