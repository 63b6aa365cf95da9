//! Layers that move elements without looking at them.

use bytemuck::Pod;
use tenon_plugin::graph::TensorInfo;
use tenon_plugin::graph::layers::{Concat, Pad, PadMode, Slice, Split, Transpose};

use crate::format::{Format, Unit};
use crate::kernel::{Kernel, Signature};
use crate::number::{elements, elements_mut};
use crate::walk::{Axis, Walk, product, row, row_mut, strides};

/// The bytes in one element of a tensor whose elements are whole bytes.
pub(super) fn element_size(info: &TensorInfo) -> usize {
    info.data_type().bits() / 8
}

pub(super) fn reshape() -> Kernel {
    Kernel::new(|run| run.outputs[0].bytes_mut().copy_from_slice(run.inputs[0].bytes()))
}

pub(super) fn transpose(op: &Transpose, layer: Signature) -> Kernel {
    let dense = strides(layer.inputs[0].shape());
    strided(0, op.axes.iter().map(|&axis| dense[axis]).collect(), layer)
}

pub(super) fn slice(op: &Slice, layer: Signature) -> Kernel {
    let dense = strides(layer.inputs[0].shape());
    let start = op.starts.iter().zip(&dense).map(|(start, &stride)| start * stride as usize).sum();
    let steps = op.steps.iter().zip(&dense).map(|(step, stride)| step * stride);
    strided(start, steps.collect(), layer)
}

pub(super) fn broadcast(layer: Signature) -> Kernel {
    strided(0, strides(layer.inputs[0].shape()), layer)
}

/// Fills the output from the input's element `start`, with these strides along the output's axes.
fn strided(start: usize, source_strides: Vec<isize>, layer: Signature) -> Kernel {
    let shape = layer.outputs[0].shape();
    let walk = Walk::new(shape, [source_strides, strides(shape)]);
    if let Some(matrices) = walk.outer().filter(|it| it.row.strides[0] == 1 && walk.row.size > 0) {
        let copy = match element_size(layer.outputs[0]) {
            1 => copy_transposed::<u8>,
            2 => copy_transposed::<u16>,
            4 => copy_transposed::<u32>,
            _ => copy_transposed::<u64>,
        };
        return Kernel::new(move |run| {
            let (source, target) = (run.inputs[0].bytes(), run.outputs[0].bytes_mut());
            matrices.rows([start, 0], &mut |[from, to]| {
                copy([matrices.row, walk.row], (source, from), (target, to));
            });
        });
    }
    let copy = match element_size(layer.outputs[0]) {
        1 => copy_strided::<u8>,
        2 => copy_strided::<u16>,
        4 => copy_strided::<u32>,
        _ => copy_strided::<u64>,
    };
    Kernel::new(move |run| copy(&walk, start, run.inputs[0].bytes(), run.outputs[0].bytes_mut()))
}

/// Copies a matrix whose columns are runs of the source. Every model's weights may pass through
/// here, so it goes by blocks whose cache lines are used up before the next are fetched.
fn copy_transposed<T: Pod>(
    [down, across]: [Axis<2>; 2],
    (source, from): (&[u8], usize),
    (target, to): (&mut [u8], usize),
) {
    const SIDE: usize = 8;
    const BAND: usize = 64;
    let (source, target) = (elements::<T>(source), &mut elements_mut::<T>(target)[to..]);
    for (band, rows) in target[..down.size * across.size].chunks_mut(BAND * across.size).enumerate()
    {
        let height = rows.len() / across.size;
        for left in (0..across.size).step_by(SIDE) {
            let width = SIDE.min(across.size - left);
            let column = |index: usize| {
                let at = across.advance([from + band * BAND, 0], left + index.min(width - 1));
                &source[at[0]..][..height]
            };
            let columns: [_; SIDE] = std::array::from_fn(column);
            for (y, row) in (0..height).zip(rows.chunks_exact_mut(across.size)) {
                let part = columns.map(|column| column[y]);
                match row[left..].first_chunk_mut() {
                    Some(whole) => *whole = part,
                    None => row[left..].copy_from_slice(&part[..width]),
                }
            }
        }
    }
}

fn copy_strided<T: Pod>(walk: &Walk<2>, start: usize, source: &[u8], target: &mut [u8]) {
    let (source, target) = (elements::<T>(source), elements_mut::<T>(target));
    let (length, stride) = (walk.row.size, walk.row.strides[0]);
    if stride == 1 {
        return walk.rows([start, 0], &mut |[from, to]| {
            target[to..][..length].copy_from_slice(&source[from..][..length]);
        });
    }
    // Neighbouring output rows of a transpose read the same cache lines. Cutting rows into strips
    // of this length keeps those lines in the cache from one row to the next.
    const STRIP: usize = 64;
    for first in (0..length).step_by(STRIP) {
        walk.rows(walk.row.advance([start, 0], first), &mut |[from, to]| {
            for (index, element) in (0..).zip(&mut target[to..][..STRIP.min(length - first)]) {
                *element = source[from.wrapping_add_signed(index * stride)];
            }
        });
    }
}

/// How many slabs come before `axis`, and each part that is not empty with the bytes in one slab.
fn slabs(parts: &[&TensorInfo], axis: usize) -> (usize, Vec<(usize, usize)>) {
    let width = |part: &&TensorInfo| product(&part.shape()[axis..]) * element_size(part);
    let widths = parts.iter().map(width).enumerate().filter(|&(_, width)| width > 0);
    (product(&parts[0].shape()[..axis]), widths.collect())
}

pub(super) fn concat(op: &Concat, layer: Signature) -> Kernel {
    let (count, parts) = slabs(layer.inputs, op.axis);
    Kernel::new(move |run| {
        let (whole, mut at) = (run.outputs[0].bytes_mut(), 0);
        for slab in 0..count {
            for &(part, width) in &parts {
                whole[at..][..width].copy_from_slice(row(run.inputs[part].bytes(), slab, width));
                at += width;
            }
        }
    })
}

pub(super) fn split(op: &Split, layer: Signature) -> Kernel {
    let (count, parts) = slabs(layer.outputs, op.axis);
    Kernel::new(move |run| {
        let (whole, mut at) = (run.inputs[0].bytes(), 0);
        for slab in 0..count {
            for &(part, width) in &parts {
                let target = row_mut(run.outputs[part].bytes_mut(), slab, width);
                target.copy_from_slice(&whole[at..][..width]);
                at += width;
            }
        }
    })
}

pub(super) fn select(layer: Signature) -> Kernel {
    let (output, size) = (layer.outputs[0].shape(), element_size(layer.outputs[0]));
    let [condition, a, b] = [0, 1, 2].map(|input| layer.inputs[input].shape());
    let walk = Walk::broadcast(output, [condition, a, b, output]);
    Kernel::new(move |run| {
        let (conditions, target) = (run.inputs[0].bytes(), run.outputs[0].bytes_mut());
        walk.each(|at| {
            let chosen = if conditions[at[0]] != 0 { 1 } else { 2 };
            let source = row(run.inputs[chosen].bytes(), at[chosen], size);
            row_mut(target, at[3], size).copy_from_slice(source);
        });
    })
}

pub(super) fn pad(op: &Pad, layer: Signature) -> Kernel {
    let input = layer.inputs[0];
    let mut zero = vec![0u64];
    Format::new(input, Unit::Real).write(&mut [0.0], bytemuck::cast_slice_mut(&mut zero), 0);
    let zero = bytemuck::cast_slice(&zero)[..element_size(input)].to_vec();
    // The axes after the last padded one are copied whole.
    let padded = (0..input.rank()).rfind(|&axis| op.before[axis] + op.after[axis] > 0);
    let axis = |axis: usize| PaddedAxis {
        mode: op.mode,
        before: op.before[axis],
        size: input.shape()[axis],
        padded_size: layer.outputs[0].shape()[axis],
    };
    let axes: Vec<_> = (0..padded.map_or(0, |last| last + 1)).map(axis).collect();
    Kernel::new(move |run| {
        let value = run.inputs.get(1).map_or(&zero[..], |value| value.bytes());
        pad_axes(&axes, run.inputs[0].bytes(), value, run.outputs[0].bytes_mut());
    })
}

fn pad_axes(axes: &[PaddedAxis], source: &[u8], value: &[u8], target: &mut [u8]) {
    let Some((axis, inner)) = axes.split_first() else { return target.copy_from_slice(source) };
    let width = source.len() / axis.size.max(1);
    for (index, slab) in target.chunks_exact_mut(target.len() / axis.padded_size).enumerate() {
        match axis.source(index) {
            Some(index) => pad_axes(inner, row(source, index, width), value, slab),
            None => slab.chunks_exact_mut(value.len()).for_each(|cell| cell.copy_from_slice(value)),
        }
    }
}

struct PaddedAxis {
    mode: PadMode,
    before: usize,
    size: usize,
    padded_size: usize,
}

impl PaddedAxis {
    /// The input index that an output index repeats, unless it holds the constant.
    fn source(&self, index: usize) -> Option<usize> {
        let (position, size) = (index as isize - self.before as isize, self.size as isize);
        let mirror = |period: isize, turn: isize| {
            let phase = position.rem_euclid(period.max(1));
            if phase < size { phase } else { turn - phase }
        };
        let source = match self.mode {
            _ if (0..size).contains(&position) => position,
            PadMode::Reflect => mirror(2 * size - 2, 2 * size - 2),
            PadMode::Symmetric => mirror(2 * size, 2 * size - 1),
            PadMode::Edge => position.clamp(0, size - 1),
            PadMode::Wrap => position.rem_euclid(size),
            _ => return None,
        };
        Some(source as usize)
    }
}
