//! A binary function of two tensors, with broadcasting.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{self, BinaryFunction};
use tenon_plugin::graph::{Graph, Layer};

use super::no_kernel;
use crate::codec::{Codec, Sink};
use crate::kernels::{Binary, ByteBinary, Kernels, Operator, Side};
use crate::memory::{elements, elements_mut};
use crate::simd::MAX_LANES;

/// The most 8-bit elements that are dequantized at a time.
pub const PIECE: usize = 512;

/// Neighbouring axes, merged because each operand is broadcast along all of them or none.
#[derive(Debug, Clone, Copy)]
struct Axis {
    size: usize,
    strides: [usize; 2],
}

pub struct Broadcast {
    pub operator: Operator,
    pub sink: Sink,
    codecs: [Codec; 2],
    /// Innermost first, and at least two.
    axes: Vec<Axis>,
}

/// Whole rows along the innermost axis, or part of one.
struct Piece {
    /// Where each operand's values start.
    starts: [usize; 2],
    rows: usize,
    columns: usize,
}

impl Broadcast {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Binary) -> Result<Self> {
        let (infos, output) =
            ([0, 1].map(|side| graph.info(layer.inputs[side])), graph.info(layer.outputs[0]));
        let (mut axes, mut counts) = (Vec::<Axis>::new(), [1; 2]);
        for (index, &size) in output.shape().iter().enumerate().rev().filter(|(_, size)| **size > 1)
        {
            let strides =
                [0, 1].map(|side| if infos[side].shape()[index] == 1 { 0 } else { counts[side] });
            match axes.last_mut() {
                Some(inner) if inner.strides.map(|stride| stride * inner.size) == strides => {
                    inner.size *= size
                }
                _ => axes.push(Axis { size, strides }),
            }
            counts = [0, 1].map(|side| counts[side] * infos[side].shape()[index]);
        }
        axes.resize(axes.len().max(2), Axis { size: 1, strides: [0; 2] });
        let codecs = [Codec::of(infos[0])?, Codec::of(infos[1])?];
        let sink = Sink::new(Codec::of(output)?, op.activation);
        Ok(Self { operator: operator_of(op.function)?, sink, codecs, axes })
    }

    /// See [`Elementwise::apply`](super::elementwise::Elementwise::apply).
    pub fn apply(
        &self,
        kernels: &dyn Kernels,
        operands: [Option<&[u8]>; 2],
        first: usize,
        output: &mut [u8],
    ) {
        if self.sink.codec == Codec::Float {
            let operands = operands.map(|operand| operand.map(elements));
            self.apply_to_floats(kernels, operands, first, elements_mut(output));
        } else {
            self.apply_to_bytes(kernels, operands, first, output);
        }
    }

    fn apply_to_floats(
        &self,
        kernels: &dyn Kernels,
        operands: [Option<&[f32]>; 2],
        first: usize,
        output: &mut [f32],
    ) {
        let mut done = 0;
        while done < output.len() {
            let piece = self.piece(first + done, output.len() - done);
            let values =
                [0, 1].map(|side| operands[side].map(|values| &values[piece.starts[side]..]));
            let count = piece.rows * piece.columns;
            compute(kernels, self.job(&piece, values), &mut output[done..done + count]);
            done += count;
        }
    }

    fn apply_to_bytes(
        &self,
        kernels: &dyn Kernels,
        operands: [Option<&[u8]>; 2],
        first: usize,
        output: &mut [u8],
    ) {
        let mut done = 0;
        if let (
            &[Axis { strides: [1, 1], .. }, Axis { size: 1, .. }],
            [Codec::Bytes(a), Codec::Bytes(b)],
            Some(quantizer),
        ) = (&self.axes[..], self.codecs, self.sink.quantizer)
        {
            let operands = operands.map(|operand| operand.map(|bytes| &bytes[first..]));
            let job = ByteBinary { operator: self.operator, operands, formats: [a, b], quantizer };
            done = kernels.byte_binary(&job, output);
            if done == output.len() {
                return;
            }
        }
        let [left, right, results] = &mut [[0f32; PIECE]; 3];
        while done < output.len() {
            let piece = self.piece(first + done, PIECE.min(output.len() - done));
            let count = piece.rows * piece.columns;
            let output = &mut output[done..done + count];
            let stored = |side: usize| {
                let [column, row] = [0, 1].map(|axis| self.axes[axis].strides[side]);
                let reach = (piece.rows - 1) * row + (piece.columns - 1) * column + 1;
                operands[side].map_or(&*output, |bytes| &bytes[piece.starts[side]..][..reach])
            };
            let a = self.codecs[0].decode(kernels, stored(0), bytemuck::cast_slice_mut(left));
            let b = self.codecs[1].decode(kernels, stored(1), bytemuck::cast_slice_mut(right));
            compute(kernels, self.job(&piece, [Some(a), Some(b)]), &mut results[..count]);
            self.sink.encode(kernels, &results[..count], output);
            done += count;
        }
    }

    /// The longest piece of at most `limit` elements that starts at element `first`.
    fn piece(&self, first: usize, limit: usize) -> Piece {
        let (mut rest, mut starts) = (first, [0; 2]);
        for axis in &self.axes {
            starts = [0, 1].map(|side| starts[side] + rest % axis.size * axis.strides[side]);
            rest /= axis.size;
        }
        let (width, height) = (self.axes[0].size, self.axes[1].size);
        let columns = limit.min(width - first % width);
        let rows =
            if columns == width { (limit / width).min(height - first / width % height) } else { 1 };
        Piece { starts, rows, columns }
    }

    fn job<'a>(&self, piece: &Piece, values: [Option<&'a [f32]>; 2]) -> Binary<'a> {
        let sides = [0, 1].map(|side| match (values[side], self.axes[0].strides[side]) {
            (None, _) => Side::Output,
            (Some(values), 0) => Side::Scalars(values, self.axes[1].strides[side]),
            (Some(values), _) => Side::Rows(values, self.axes[1].strides[side]),
        });
        Binary { operator: self.operator, sides, columns: piece.columns, bounds: self.sink.bounds }
    }
}

/// A row of a few channels would fill only part of a vector. If one operand is the same for all
/// rows, such as the mean of each colour, it is repeated so that many rows become one long row.
fn compute(kernels: &dyn Kernels, mut job: Binary, mut output: &mut [f32]) {
    const SHORT: usize = 16;
    let (columns, long) = (job.columns, MAX_LANES * job.columns);
    let is_dense = |side: Side| match side {
        Side::Output => true,
        Side::Rows(_, pitch) => pitch == columns,
        Side::Scalars(..) => false,
    };
    if columns < SHORT
        && output.len() >= 2 * long
        && let Some(dense) = job.sides.into_iter().position(is_dense)
        && let Side::Rows(row, 0) = job.sides[1 - dense]
    {
        let mut repeated = [0.0; SHORT * MAX_LANES];
        repeated[..long].chunks_mut(columns).for_each(|copy| copy.copy_from_slice(&row[..columns]));
        let (mut sides, done) = (job.sides, output.len() - output.len() % long);
        sides[1 - dense] = Side::Rows(&repeated, 0);
        if let Side::Rows(values, _) = job.sides[dense] {
            (sides[dense], job.sides[dense]) =
                (Side::Rows(values, long), Side::Rows(&values[done..], columns));
        }
        kernels.binary(&Binary { sides, columns: long, ..job }, &mut output[..done]);
        output = &mut output[done..];
    }
    kernels.binary(&job, output);
}

fn operator_of(function: BinaryFunction) -> Result<Operator> {
    Ok(match function {
        BinaryFunction::Add => Operator::Add,
        BinaryFunction::Sub => Operator::Sub,
        BinaryFunction::Mul => Operator::Mul,
        BinaryFunction::Div => Operator::Div,
        BinaryFunction::Min => Operator::Min,
        BinaryFunction::Max => Operator::Max,
        BinaryFunction::SquaredDifference => Operator::SquaredDifference,
        BinaryFunction::Prelu => Operator::Prelu,
        other => return Err(no_kernel(other)),
    })
}
