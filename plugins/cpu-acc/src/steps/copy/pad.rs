//! Padding: a background behind the input, or the input again in runs along each axis.

use tenon_plugin::graph::TensorInfo;
use tenon_plugin::graph::layers::{Pad, PadMode};
use tenon_plugin::{Error, Result};

use super::strided::{Axis, Strided};
use super::{Background, Copies, strides};
use crate::machine::Machine;

/// Padding that repeats a small input many times over is not worth a copy for each repeat.
const MAX_BOXES: usize = 1024;

/// Consecutive cells of an output axis that read the input at a steady `step`.
#[derive(Clone, Copy)]
struct Run {
    to: usize,
    from: usize,
    size: usize,
    step: isize,
}

impl Copies {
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

fn zero_point(info: &TensorInfo) -> i32 {
    info.uniform_quantization().map_or(0, |(_, zero_point)| zero_point)
}

/// The one byte that real zero is made of, if there is one.
pub fn zero_byte(info: &TensorInfo) -> Option<u8> {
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
    /// The longest run from cell `to` on, where `before` cells precede an input of `size`.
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
                // A reflection has neither end of the input a second time.
                let ends = usize::from(mode == PadMode::Symmetric);
                let period = 2 * (size - 1 + ends);
                match phase(period) {
                    phase if phase < size => forwards(phase),
                    phase => {
                        Self { to, from: period - ends - phase, size: period - phase, step: -1 }
                    }
                }
            }
            other => return Err(Error::unsupported(format!("it has no kernel for {other:?}"))),
        })
    }
}
