//! Layers whose output falls into rows that can be written independently.

use tenon_plugin::Result;

use super::post_ops::PostOps;
use super::{Buffers, Inputs, Step};
use crate::kernels::Kernels;
use crate::machine::{Machine, Workers};
use crate::memory::CACHE_LINE;

/// The size of the work of a [`Rows`].
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    pub rows: usize,
    /// The bytes of a row.
    pub row_size: usize,
    /// About how many operations on single elements the whole layer takes.
    pub operations: usize,
    /// Fewer rows than this are wasteful to write at once.
    pub least_rows: usize,
    pub scratch_size: usize,
}

/// What one call of [`Rows::write`] works with.
pub struct Chunk<'a, 'b> {
    pub kernels: &'b dyn Kernels,
    pub inputs: Inputs<'a>,
    /// The index of the first row.
    pub first: usize,
    pub scratch: &'b mut [u8],
}

pub trait Rows: Send + Sync {
    fn extent(&self) -> Extent;

    /// Fills `output` with consecutive rows.
    fn write(&self, chunk: Chunk, output: &mut [u8]);
}

/// Shares the rows among threads in chunks, and applies the post-ops to each chunk.
pub struct Chunked {
    rows: Box<dyn Rows>,
    post_ops: PostOps,
    chunk_rows: usize,
    row_size: usize,
    workers: Workers,
}

impl Chunked {
    pub fn new(machine: &Machine, rows: Box<dyn Rows>, post_ops: PostOps) -> Self {
        let Extent { rows: count, row_size, operations, least_rows, scratch_size } = rows.extent();
        let threads = machine.threads_for(operations / machine.lanes);
        let cached = (machine.caches.l2 / 8 / row_size).max(least_rows).max(1);
        let chunks = count.div_ceil(cached).next_multiple_of(threads);
        let chunk_rows = count.div_ceil(chunks).next_multiple_of((CACHE_LINE / row_size).max(1));
        Self {
            rows,
            post_ops,
            chunk_rows,
            row_size,
            workers: machine.workers(threads, scratch_size),
        }
    }
}

impl Step for Chunked {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let size = self.chunk_rows * self.row_size;
        self.workers.run_chunks(machine, (output, size), scratch, |index, chunk, scratch| {
            let (kernels, first) = (&*machine.kernels, index * self.chunk_rows);
            self.rows.write(Chunk { kernels, inputs, first, scratch }, chunk);
            let element = index * size / self.post_ops.element_size.max(1);
            self.post_ops.apply(machine, inputs, element, chunk);
        });
        Ok(())
    }
}
