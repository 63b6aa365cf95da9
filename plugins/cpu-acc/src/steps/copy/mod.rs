//! The layers that only move elements, of any type.

mod row_concat;
mod strided;

use tenon_plugin::graph::layers::{Pad, PadMode, Slice};
use tenon_plugin::graph::{Graph, Layer, TensorInfo};
use tenon_plugin::{Error, Result};

pub use self::row_concat::RowConcat;
use self::strided::Strided;
pub use self::strided::{Axis, Line, copy_line};
use super::{Buffers, Step};
use crate::machine::Machine;
use crate::steps::no_kernel;

/// Beyond this many bytes, the cost of starting a step is lost in that of its copy.
const SHORT_COPY: usize = 4 << 10;

/// What fills the elements of the output that no box covers.
enum Background {
    Covered,
    Byte(u8),
    Element(Vec<u8>),
    /// The one element of the second input.
    Input,
}

/// Copies boxes, which are strided blocks of its inputs, into one output.
pub struct Copies {
    background: Background,
    /// Each box, with the index of its input.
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

    pub fn pad(
        machine: &Machine,
        inputs: &[&TensorInfo],
        output: &TensorInfo,
        op: &Pad,
    ) -> Result<Self> {
        let input = inputs[0];
        if op.mode != PadMode::Constant {
            let boxes = boxes(machine, input, output, op)?;
            return Ok(Self { background: Background::Covered, boxes });
        }
        let size = input.data_type().alignment();
        let background = match (inputs.len(), zero_byte(input)) {
            (2, _) => Background::Input,
            (_, Some(byte)) => Background::Byte(byte),
            _ => Background::Element(i64::from(zero_point(input)).to_le_bytes()[..size].to_vec()),
        };
        Ok(Self { background, boxes: vec![(0, Self::placed(machine, input, output, &op.before))] })
    }
}

impl Step for Copies {
    fn short_copies(&self) -> Option<Vec<(usize, Line)>> {
        let Background::Covered = self.background else { return None };
        let lines = self.boxes.iter().map(|(place, copy)| Some((*place, copy.line()?)));
        let lines = lines.collect::<Option<Vec<_>>>()?;
        (lines.iter().map(|(_, line)| line.size()).sum::<usize>() <= SHORT_COPY).then_some(lines)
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

/// Padding that repeats a small input many times over is not worth a copy for each repeat.
const MAX_BOXES: usize = 1024;

/// Consecutive elements of an output axis that read the input at a constant `step`.
#[derive(Clone, Copy)]
struct Run {
    to: usize,
    from: usize,
    size: usize,
    step: isize,
}

fn zero_point(info: &TensorInfo) -> i32 {
    info.uniform_quantization().map_or(0, |(_, zero_point)| zero_point)
}

/// The byte that makes real zero when it is repeated, if there is such a byte.
fn zero_byte(info: &TensorInfo) -> Option<u8> {
    (zero_point(info) == 0 || info.data_type().alignment() == 1).then(|| zero_point(info) as u8)
}

/// One box for each choice of a run along every axis.
fn boxes(
    machine: &Machine,
    input: &TensorInfo,
    output: &TensorInfo,
    op: &Pad,
) -> Result<Vec<(usize, Strided)>> {
    let (from, to) = (strides(input), strides(output));
    let mut boxes = vec![([0; 2], Vec::new())];
    for axis in 0..input.rank() {
        let (size, total) = (input.shape()[axis], output.shape()[axis]);
        let (mut longer, mut done) = (Vec::new(), 0);
        while done < total {
            let run = Run::at(op.mode, done, op.before[axis], size)?;
            let size = run.size.min(total - done);
            let next = Axis { size, from: run.step * from[axis] as isize, to: to[axis] };
            longer.extend(boxes.iter().map(|([source, target], axes)| {
                let starts = [source + run.from * from[axis], target + run.to * to[axis]];
                (starts, [&axes[..], &[next]].concat())
            }));
            if longer.len() > MAX_BOXES {
                return Err(Error::unsupported("its padding repeats the input too many times"));
            }
            done += size;
        }
        boxes = longer;
    }
    let element = input.data_type().alignment();
    let copy = |(starts, axes): ([usize; 2], Vec<Axis>)| {
        (0, Strided::new(machine, starts, &axes, element))
    };
    Ok(boxes.into_iter().map(copy).collect())
}

impl Run {
    /// The longest run from element `to` on, where `before` elements precede an input of `size`.
    fn at(mode: PadMode, to: usize, before: usize, size: usize) -> Result<Self> {
        let phase = |period: usize| (to + period - before % period) % period;
        let forwards = |from: usize| Self { to, from, size: size - from, step: 1 };
        let still = |from: usize, size: usize| Self { to, from, size, step: 0 };
        Ok(match mode {
            _ if size == 1 => still(0, usize::MAX),
            PadMode::Edge if to < before => still(0, before - to),
            PadMode::Edge if to >= before + size => still(size - 1, usize::MAX),
            PadMode::Edge | PadMode::Wrap => forwards(phase(size)),
            PadMode::Reflect | PadMode::Symmetric => {
                // `Symmetric` repeats the elements at the edges, and `Reflect` does not.
                let ends = usize::from(mode == PadMode::Symmetric);
                let period = 2 * (size - 1 + ends);
                match phase(period) {
                    phase if phase < size => forwards(phase),
                    phase => {
                        Self { to, from: period - ends - phase, size: period - phase, step: -1 }
                    }
                }
            }
            other => return Err(no_kernel(other)),
        })
    }
}
