//! The shared memory through which a run's tensors pass. Each connection has its own.

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::MmapRaw;
use tenon_graph::Graph;

use crate::memory::ALIGNMENT;

/// Where a workload's tensors lie. Each side works it out for itself.
pub(super) struct Layout {
    pub inputs: Vec<Range<usize>>,
    pub outputs: Vec<Range<usize>>,
    pub size: usize,
}

impl Layout {
    pub fn new(graph: &Graph) -> Self {
        let mut size = 0usize;
        let mut place = |&id| {
            let start = size;
            let end = start.saturating_add(graph.info(id).byte_size());
            size = end.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
            start..end
        };
        let inputs = graph.inputs().iter().map(&mut place).collect();
        let outputs = graph.outputs().iter().map(&mut place).collect();
        Self { inputs, outputs, size: size.max(ALIGNMENT) }
    }
}

/// The host only copies to and from this mapping, so a bad helper can cause only wrong data.
pub(super) struct Tensors(MmapRaw);

impl Tensors {
    pub fn map(file: &File) -> io::Result<Self> {
        MmapRaw::map_raw(file).map(Self)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn write(&mut self, offset: usize, source: &[u8]) {
        let start = self.start_of(offset, source.len());
        // SAFETY: the range is within the mapping, to which no reference exists.
        unsafe { start.copy_from_nonoverlapping(source.as_ptr(), source.len()) };
    }

    pub fn read(&self, offset: usize, destination: &mut [u8]) {
        let start = self.start_of(offset, destination.len());
        // SAFETY: as in `write`, and any bytes are valid.
        unsafe { start.copy_to_nonoverlapping(destination.as_mut_ptr(), destination.len()) };
    }

    /// # Safety
    ///
    /// Only for the helper, during a run: the host keeps off the memory until it has the reply.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.size()) }
    }

    fn start_of(&self, offset: usize, size: usize) -> *mut u8 {
        assert!(offset.saturating_add(size) <= self.size(), "the memory was made for this layout");
        self.0.as_mut_ptr().wrapping_add(offset)
    }
}
