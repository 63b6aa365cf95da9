//! Writes rows into a tensor, such as a key-value cache.

use tenon_plugin::Result;
use tenon_plugin::graph::{TensorInfo, layers};

use super::{Buffers, Step, resolve_index};
use crate::machine::Machine;
use crate::memory::elements;

pub struct UpdateSlice {
    /// The rows along the axis: of the data, and of the update.
    rows: [usize; 2],
    /// The bytes of a row.
    row_size: usize,
    in_place: bool,
}

impl UpdateSlice {
    pub fn new(inputs: &[&TensorInfo], op: &layers::UpdateSlice) -> Self {
        let row: usize = inputs[0].shape()[op.axis + 1..].iter().product();
        Self {
            rows: [0, 1].map(|place| inputs[place].shape()[op.axis]),
            row_size: row * inputs[0].data_type().alignment(),
            in_place: op.in_place,
        }
    }
}

impl Step for UpdateSlice {
    fn run(&self, _: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        let ([size, count], update, starts) = (self.rows, inputs(1), elements::<i32>(inputs(2)));
        if !self.in_place {
            output.copy_from_slice(inputs(0));
        }
        if update.is_empty() {
            return Ok(());
        }
        // All starts are checked first, so that a failed run leaves the data as it was.
        for &start in starts {
            resolve_index(start.into(), size)?;
            resolve_index(i64::from(start) + count as i64 - 1, size)?;
        }
        let updates = update.chunks_exact(count * self.row_size);
        let lines_per_start = updates.len() / starts.len();
        let lines = output.chunks_exact_mut(size * self.row_size).zip(updates);
        for (index, (line, update)) in lines.enumerate() {
            let start = resolve_index(starts[index / lines_per_start].into(), size)?;
            // From a negative start, the indices may pass zero, and so go on at the first row.
            let (head, wrapped) = update.split_at(count.min(size - start) * self.row_size);
            line[start * self.row_size..][..head.len()].copy_from_slice(head);
            line[..wrapped.len()].copy_from_slice(wrapped);
        }
        Ok(())
    }
}
