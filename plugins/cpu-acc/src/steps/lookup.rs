//! Gathers rows of a table from the packing that a product by it reads. So an embedding that is tied
//! to a model's last layer is in memory once.

use tenon_plugin::Result;
use tenon_plugin::graph::{DataType, TensorInfo};

use super::{Buffers, Step, resolve_index};
use crate::machine::{Machine, Workers};
use crate::memory::elements;

/// About the cycles for one element, most of which go to fetching its panel.
const CYCLES_PER_ELEMENT: usize = 4;

/// Writes the row with this index.
pub type ReadRow = Box<dyn Fn(usize, &mut [u8]) + Send + Sync>;

/// Its only input is the indices.
pub struct Lookup {
    read_row: ReadRow,
    rows: usize,
    wide_indices: bool,
    count: usize,
    /// The bytes of a row of the output, and the rows that one task writes.
    row_size: usize,
    per_task: usize,
    workers: Workers,
}

impl Lookup {
    pub fn new(
        machine: &Machine,
        [table, indices, output]: &[TensorInfo; 3],
        read_row: ReadRow,
    ) -> Self {
        let (count, work) = (indices.element_count(), output.element_count() * CYCLES_PER_ELEMENT);
        let threads = machine.threads_for(work).min(count);
        Self {
            read_row,
            rows: table.shape()[0],
            wide_indices: indices.data_type() == DataType::Int64,
            count,
            row_size: output.byte_size() / count,
            per_task: count.div_ceil(threads),
            workers: machine.workers(threads, 0),
        }
    }
}

impl Step for Lookup {
    fn run(&self, machine: &Machine, Buffers { inputs, output, .. }: Buffers) -> Result<()> {
        let row = |at: usize| match self.wide_indices {
            true => resolve_index(elements::<i64>(inputs(0))[at], self.rows),
            false => resolve_index(elements::<i32>(inputs(0))[at].into(), self.rows),
        };
        (0..self.count).try_for_each(|at| row(at).map(drop))?;
        let chunks = (output, self.per_task * self.row_size);
        self.workers.run_chunks(machine, chunks, &mut [], |task, chunk, _| {
            let rows = (task * self.per_task..self.count).flat_map(row);
            rows.zip(chunk.chunks_mut(self.row_size))
                .for_each(|(row, to)| (self.read_row)(row, to));
        });
        Ok(())
    }
}
