//! Copies a box of elements between two strided layouts.

use crate::kernels::transpose;
use crate::machine::{Machine, Workers};
use crate::memory::{elements, elements_mut};

/// One axis of the box. Strides count bytes.
#[derive(Debug, Clone, Copy)]
pub struct Axis {
    pub size: usize,
    pub from: isize,
    pub to: usize,
}

pub struct Strided {
    /// The box's first byte in the input and in the output.
    starts: [usize; 2],
    /// Outermost in the output first, and at least one.
    axes: Vec<Axis>,
    /// The bytes that are contiguous in both the input and the output.
    unit: usize,
    /// If the copy is a transposition of 32-bit words: the axis along which the input is dense.
    dense: Option<usize>,
    /// How much of the first axis one task copies.
    chunk: usize,
    workers: Workers,
}

impl Strided {
    /// The box must not be empty.
    pub fn new(machine: &Machine, starts: [usize; 2], all: &[Axis], element: usize) -> Self {
        let mut axes: Vec<Axis> = Vec::new();
        for &axis in all.iter().filter(|axis| axis.size > 1) {
            match axes.last_mut() {
                Some(outer)
                    if outer.from == axis.from * axis.size as isize
                        && outer.to == axis.to * axis.size =>
                {
                    *outer = Axis { size: outer.size * axis.size, ..axis };
                }
                _ => axes.push(axis),
            }
        }
        let merged = axes.pop_if(|inner| inner.from == element as isize && inner.to == element);
        let unit = element * merged.map_or(1, |inner| inner.size);
        if axes.is_empty() {
            axes.push(Axis { size: 1, from: 0, to: unit });
        }
        let inner = axes[axes.len() - 1];
        let transposes = element == 4 && unit == 4 && inner.to == 4 && inner.from > 0;
        let dense = axes.iter().position(|axis| transposes && axis.from == 4);
        let units: usize = axes.iter().map(|axis| axis.size).product();
        let threads = machine.threads_for(units * (1 + unit / 16));
        let chunk = axes[0].size.div_ceil(threads);
        Self { starts, axes, unit, dense, chunk, workers: machine.workers(threads, 0) }
    }

    /// The box, if it has a single axis.
    pub fn line(&self) -> Option<Line> {
        let [axis] = self.axes[..] else { return None };
        Some(Line { starts: self.starts, axis, unit: self.unit })
    }

    pub fn run(&self, machine: &Machine, input: &[u8], output: &mut [u8]) {
        let first = self.axes[0];
        // A single task needs no workers.
        if self.chunk == first.size {
            return self.walk(
                0,
                first.size,
                (input, self.starts[0]),
                &mut output[self.starts[1]..],
            );
        }
        let end = output.len().min(self.starts[1] + first.size * first.to);
        let chunks = (&mut output[self.starts[1]..end], self.chunk * first.to);
        self.workers.run_chunks(machine, chunks, &mut [], |index, output, _| {
            let skipped = index * self.chunk;
            let from = self.starts[0].wrapping_add_signed(skipped as isize * first.from);
            self.walk(0, self.chunk.min(first.size - skipped), (input, from), output);
        });
    }

    /// Copies the axes from `depth` on. `height` replaces the size of the outermost axis.
    fn walk(&self, depth: usize, height: usize, (input, from): (&[u8], usize), output: &mut [u8]) {
        let axis_at = |depth: usize| Axis {
            size: if depth == 0 { height } else { self.axes[depth].size },
            ..self.axes[depth]
        };
        let axis = axis_at(depth);
        if depth + 1 < self.axes.len() {
            for index in 0..if self.dense == Some(depth) { 1 } else { axis.size } {
                let from = from.wrapping_add_signed(index as isize * axis.from);
                self.walk(depth + 1, height, (input, from), &mut output[index * axis.to..]);
            }
        } else if let Some(across) = self.dense.map(axis_at) {
            let input = (elements(&input[from..]), axis.from as usize / 4);
            transpose(input, (elements_mut(output), across.to / 4), [axis.size, across.size]);
        } else {
            copy_line(axis, self.unit, (input, from), output);
        }
    }
}

/// A box with one axis, which the calling thread copies.
pub struct Line {
    starts: [usize; 2],
    axis: Axis,
    unit: usize,
}

impl Line {
    /// Its bytes.
    pub fn size(&self) -> usize {
        self.axis.size * self.unit
    }

    #[inline]
    pub fn copy(&self, input: &[u8], output: &mut [u8]) {
        let (from, output) = (self.starts[0], &mut output[self.starts[1]..]);
        match self.axis.size {
            1 => output[..self.unit].copy_from_slice(&input[from..][..self.unit]),
            _ => copy_line(self.axis, self.unit, (input, from), output),
        }
    }
}

/// Copies `unit` bytes for each index along an axis, from a byte of the input on.
pub fn copy_line(axis: Axis, unit: usize, source: (&[u8], usize), output: &mut [u8]) {
    // A constant size makes each copy a move or two, rather than a call.
    match unit {
        1 => line(axis, 1, source, output),
        2 => line(axis, 2, source, output),
        4 => line(axis, 4, source, output),
        8 => line(axis, 8, source, output),
        16 => line(axis, 16, source, output),
        32 => line(axis, 32, source, output),
        _ => line(axis, unit, source, output),
    }
}

#[inline(always)]
fn line(axis: Axis, unit: usize, (input, mut from): (&[u8], usize), output: &mut [u8]) {
    for index in 0..axis.size {
        output[index * axis.to..][..unit].copy_from_slice(&input[from..][..unit]);
        from = from.wrapping_add_signed(axis.from);
    }
}
