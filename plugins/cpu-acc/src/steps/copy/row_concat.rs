//! Concatenation and padding along an inner axis, such as the channels.
//!
//! Copying each input in turn would pass over every output row several times. Here a few rows are
//! finished at a time, by the thread that has them in its cache.

use tenon_plugin::graph::TensorInfo;
use tenon_plugin::graph::layers::{Pad, PadMode};

use super::strided::{Axis, copy_line};
use super::zero_byte;
use crate::machine::Machine;
use crate::steps::rows::{Chunk, Extent, Rows};

/// With fewer rows each input has long runs, which [`Copies`](super::Copies) spreads better over
/// threads.
const MIN_ROWS: usize = 32;

pub struct RowConcat {
    extent: Extent,
    /// For each input, where its bytes start in a row and how many they are.
    pieces: Vec<(usize, usize)>,
    /// The byte that pads the rest of a row, if any.
    background: Option<u8>,
}

impl RowConcat {
    pub fn concat(
        machine: &Machine,
        inputs: &[&TensorInfo],
        output: &TensorInfo,
        axis: usize,
    ) -> Option<Self> {
        Self::new(machine, inputs, output, (axis, 0), None)
    }

    /// Only for zeros along one axis.
    pub fn pad(
        machine: &Machine,
        inputs: &[&TensorInfo],
        output: &TensorInfo,
        op: &Pad,
    ) -> Option<Self> {
        let (&[input], PadMode::Constant) = (inputs, op.mode) else { return None };
        let mut grown = (0..input.rank()).filter(|&it| input.shape()[it] != output.shape()[it]);
        let (Some(axis), None) = (grown.next(), grown.next()) else { return None };
        Self::new(machine, inputs, output, (axis, op.before[axis]), Some(zero_byte(input)?))
    }

    /// The inputs follow each other along `axis`, from the index `first`.
    fn new(
        machine: &Machine,
        inputs: &[&TensorInfo],
        output: &TensorInfo,
        (axis, first): (usize, usize),
        background: Option<u8>,
    ) -> Option<Self> {
        if output.element_count() == 0 {
            return None;
        }
        let rows: usize = output.shape()[..axis].iter().product();
        let row_size = output.byte_size() / rows;
        let mut end = row_size / output.shape()[axis] * first;
        let piece = |input: &&TensorInfo| {
            let start = end;
            end += input.byte_size() / rows;
            (start, end - start)
        };
        let pieces: Vec<_> = inputs.iter().map(piece).collect();
        // Bytes are weighted heavily, since a single thread would fetch them from other cores.
        let cycles = rows.saturating_mul(8 * pieces.len() + row_size / 4);
        let operations = cycles.saturating_mul(machine.lanes);
        let extent = Extent { rows, row_size, operations, least_rows: 1, scratch_size: 0 };
        (rows >= MIN_ROWS).then_some(Self { extent, pieces, background })
    }
}

impl Rows for RowConcat {
    fn extent(&self) -> Extent {
        self.extent
    }

    fn write(&self, Chunk { inputs, first, .. }: Chunk, output: &mut [u8]) {
        if let Some(byte) = self.background {
            output.fill(byte);
        }
        let row_size = self.extent.row_size;
        for (place, &(start, size)) in self.pieces.iter().enumerate().filter(|(_, it)| it.1 > 0) {
            let axis = Axis { size: output.len() / row_size, from: size as isize, to: row_size };
            copy_line(axis, size, (inputs(place), first * size), &mut output[start..]);
        }
    }
}
