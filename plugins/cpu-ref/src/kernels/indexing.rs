//! Layers whose indices are data. Each index is checked before it is used.

use tenon_plugin::graph::DataType;
use tenon_plugin::graph::layers::{
    Gather, GatherElements, GatherNd, ScatterElements, ScatterFunction, ScatterNd, UpdateSlice,
};
use tenon_plugin::{Error, Result};

use super::movement::element_size;
use crate::format::{Format, Unit};
use crate::kernel::{Kernel, Signature};
use crate::number::{Number, elements};
use crate::walk::{Walk, product, row, row_mut, strides};
use crate::widen::{Widen, scratch};

pub(super) fn gather(op: &Gather, layer: Signature) -> Kernel {
    let (data, indices) = (layer.inputs[0].shape(), layer.inputs[1].shape());
    let (batches, between) =
        (product(&data[..op.batch_axes]), product(&data[op.batch_axes..op.axis]));
    let picks = product(&indices[op.batch_axes..]);
    let size = data[op.axis];
    let strides = [vec![between * size, size, 0], vec![picks, 0, 1]];
    let strides =
        strides.map(|strides| strides.into_iter().map(|stride| stride as isize).collect());
    let places = Places {
        walk: Walk::new(&[batches, between, picks], strides),
        coordinates: vec![Coordinate { size, stride: 1 }],
        cell: product(&data[op.axis + 1..]),
        index_type: layer.inputs[1].data_type(),
    };
    if op.dequantizes(layer.inputs[0]) {
        dequantize_rows(places, layer)
    } else {
        read(places, layer)
    }
}

/// Reads only the rows that are picked, since the table may be a whole vocabulary.
fn dequantize_rows(places: Places, layer: Signature) -> Kernel {
    let [table, output] = [layer.inputs[0], layer.outputs[0]].map(|it| Format::new(it, Unit::Real));
    let width = places.cell;
    let kernel = Kernel::fallible(move |run| {
        let (values, results) = (scratch::<f64>(run.scratch, width), run.outputs[0].bytes_mut());
        places.each(run.inputs[1].bytes(), &mut |pick, place| {
            table.read(run.inputs[0].bytes(), place * width, values);
            output.write(values, results, pick * width);
        })
    });
    kernel.with_scratch::<f64>(width)
}

pub(super) fn gather_elements(op: &GatherElements, layer: Signature) -> Kernel {
    read(Places::of_elements(op.axis, layer), layer)
}

pub(super) fn gather_nd(op: &GatherNd, layer: Signature) -> Kernel {
    read(Places::of_coordinates(op.batch_axes, layer), layer)
}

pub(super) fn scatter_elements<N: Number>(
    op: &ScatterElements,
    layer: Signature,
) -> Option<Kernel> {
    update::<N>(Places::of_elements(op.axis, layer), op.function, layer)
}

pub(super) fn scatter_nd<N: Number>(op: &ScatterNd, layer: Signature) -> Option<Kernel> {
    update::<N>(Places::of_coordinates(0, layer), op.function, layer)
}

pub(super) fn update_slice(op: &UpdateSlice, layer: Signature) -> Kernel {
    let (data, in_place) = (layer.inputs[0].shape(), op.in_place);
    let (size, rows) = (data[op.axis], layer.inputs[1].shape()[op.axis]);
    let (outer, width) =
        (product(&data[..op.axis]), product(&data[op.axis + 1..]) * element_size(layer.inputs[0]));
    Kernel::fallible(move |run| {
        let (update, output) = (run.inputs[1].bytes(), run.outputs[0].bytes_mut());
        let starts = elements::<i32>(run.inputs[2].bytes());
        if !in_place {
            output.copy_from_slice(run.inputs[0].bytes());
        }
        for pick in 0..outer * rows {
            let (line, step) = (pick / rows, pick % rows);
            let start = starts[line / (outer / starts.len())];
            let place = line * size + resolve(i64::from(start) + step as i64, size)?;
            row_mut(output, place, width).copy_from_slice(row(update, pick, width));
        }
        Ok(())
    })
}

fn read(places: Places, layer: Signature) -> Kernel {
    let width = places.cell * element_size(layer.inputs[0]);
    Kernel::fallible(move |run| {
        let (data, output) = (run.inputs[0].bytes(), run.outputs[0].bytes_mut());
        places.each(run.inputs[1].bytes(), &mut |pick, place| {
            row_mut(output, pick, width).copy_from_slice(row(data, place, width));
        })
    })
}

fn update<N: Number>(
    places: Places,
    function: ScatterFunction,
    layer: Signature,
) -> Option<Kernel> {
    let combine: Option<fn(N, N) -> N> = match function {
        ScatterFunction::Replace => None,
        ScatterFunction::Add => Some(N::plus),
        ScatterFunction::Mul => Some(N::times),
        ScatterFunction::Min => Some(N::lesser),
        ScatterFunction::Max => Some(N::greater),
        _ => return None,
    };
    let format = Format::new(layer.inputs[0], Unit::Real);
    let (cell, width) = (places.cell, places.cell * element_size(layer.inputs[0]));
    Some(Kernel::fallible(move |run| {
        let (updates, output) = (run.inputs[2].bytes(), run.outputs[0].bytes_mut());
        output.copy_from_slice(run.inputs[0].bytes());
        places.each(run.inputs[1].bytes(), &mut |pick, place| {
            let (source, target) = (row(updates, pick, width), row_mut(output, place, width));
            let Some(combine) = combine else { return target.copy_from_slice(source) };
            for element in 0..cell {
                let (mut old, mut new) = ([N::ZERO], [N::ZERO]);
                format.read(target, element, &mut old);
                format.read(source, element, &mut new);
                format.write(&mut [combine(old[0], new[0])], target, element);
            }
        })
    }))
}

/// The places in the data that indices pick. A place is a cell of consecutive elements.
struct Places {
    /// For each pick, its place if every coordinate were 0, and the number of its tuple of indices.
    walk: Walk<2>,
    /// What each index of a tuple chooses.
    coordinates: Vec<Coordinate>,
    cell: usize,
    index_type: DataType,
}

struct Coordinate {
    size: usize,
    stride: usize,
}

impl Places {
    fn of_elements(axis: usize, layer: Signature) -> Self {
        let (data, indices) = (layer.inputs[0].shape(), layer.inputs[1].shape());
        let mut fixed = strides(data);
        let stride = std::mem::take(&mut fixed[axis]) as usize;
        Self {
            walk: Walk::new(indices, [fixed, strides(indices)]),
            coordinates: vec![Coordinate { size: data[axis], stride }],
            cell: 1,
            index_type: layer.inputs[1].data_type(),
        }
    }

    fn of_coordinates(batch_axes: usize, layer: Signature) -> Self {
        let (data, indices) = (layer.inputs[0].shape(), layer.inputs[1].shape());
        let last = indices.len() - 1;
        let (chosen, cell) = data[batch_axes..].split_at(indices[last]);
        let shape = [product(&data[..batch_axes]), product(&indices[batch_axes..last])];
        let coordinate = |(axis, &size)| Coordinate { size, stride: product(&chosen[axis + 1..]) };
        Self {
            walk: Walk::new(&shape, [vec![product(chosen) as isize, 0], strides(&shape)]),
            coordinates: chosen.iter().enumerate().map(coordinate).collect(),
            cell: product(cell),
            index_type: layer.inputs[1].data_type(),
        }
    }

    /// Passes the number and the place of each pick, in order, up to the first bad index.
    fn each(&self, indices: &[u8], visit: &mut dyn FnMut(usize, usize)) -> Result<()> {
        let (mut pick, mut outcome) = (0, Ok(()));
        self.walk.each(|[start, tuple]| {
            if outcome.is_ok() {
                outcome = self.offset(indices, tuple).map(|offset| visit(pick, start + offset));
                pick += 1;
            }
        });
        outcome
    }

    fn offset(&self, indices: &[u8], tuple: usize) -> Result<usize> {
        let term = |(at, &Coordinate { size, stride }): (usize, &Coordinate)| {
            Ok(position(self.index_type, indices, at, size)? * stride)
        };
        (tuple * self.coordinates.len()..).zip(&self.coordinates).map(term).sum()
    }
}

/// The position that the index at `at` names on an axis of `size`.
pub(super) fn position(
    index_type: DataType,
    indices: &[u8],
    at: usize,
    size: usize,
) -> Result<usize> {
    let index = match index_type {
        DataType::Int32 => elements::<i32>(indices)[at].into(),
        _ => elements::<i64>(indices)[at],
    };
    resolve(index, size)
}

fn resolve(index: i64, size: usize) -> Result<usize> {
    match usize::try_from(if index < 0 { index + size as i64 } else { index }) {
        Ok(from_start) if from_start < size => Ok(from_start),
        _ => Err(Error::failed(format!("the index {index} is outside an axis of size {size}"))),
    }
}

pub(super) fn non_zero(layer: Signature) -> Kernel {
    let shape = layer.inputs[0].shape().to_vec();
    Widen::new(layer, Unit::Steps).kernel::<f64>(move |values| {
        let mut count = 0;
        for (mut rest, _) in values.inputs[0].iter().enumerate().filter(|(_, x)| **x != 0.0) {
            let coordinates = row_mut(values.outputs[0], count, shape.len());
            for (coordinate, size) in coordinates.iter_mut().zip(&shape).rev() {
                *coordinate = (rest % size) as f64;
                rest /= size;
            }
            count += 1;
        }
        values.outputs[1][0] = count as f64;
    })
}
