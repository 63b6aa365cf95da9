//! The shared memory through which a run's tensors pass. Each connection has its own.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::MmapRaw;
use tenon_graph::Graph;

use crate::memory::ALIGNMENT;

/// Where a workload's tensors lie. Each side works it out for itself.
///
/// A table comes first. For each port it has the number of the state that holds the tensor, or 0
/// if the tensor is in the port's range.
pub(super) struct Layout {
    /// The inputs, then the outputs. Data that is updated in place has an empty range.
    pub ports: Vec<Range<usize>>,
    /// By port: the other port of its update in place.
    pub twins: Vec<Option<usize>>,
    pub size: usize,
}

impl Layout {
    pub fn new(graph: &Graph) -> Self {
        let ids = Vec::from_iter(graph.inputs().iter().chain(graph.outputs()));
        let numbers: HashMap<_, _> = ids.iter().copied().zip(0..).collect();
        let mut twins = vec![None; ids.len()];
        for (data, output) in graph.updates_in_place() {
            if let (Some(&data), Some(&output)) = (numbers.get(&data), numbers.get(&output)) {
                (twins[data], twins[output]) = (Some(output), Some(data));
            }
        }
        let mut size = Self::entry(ids.len()).next_multiple_of(ALIGNMENT);
        let place = |(port, &&id): (usize, _)| {
            let is_empty = twins[port].is_some_and(|twin| twin > port);
            let start = size;
            let end = start.saturating_add(if is_empty { 0 } else { graph.info(id).byte_size() });
            size = end.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
            start..end
        };
        let ports = ids.iter().enumerate().map(place).collect();
        Self { ports, twins, size: size.max(ALIGNMENT) }
    }

    /// The offset of a port's entry in the table.
    pub fn entry(port: usize) -> usize {
        port * size_of::<u64>()
    }
}

/// The host keeps only tensors' elements in this mapping, so a bad helper can cause only wrong data.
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

    pub fn whole(&self) -> *mut [u8] {
        self.part(&(0..self.size()))
    }

    pub fn part(&self, range: &Range<usize>) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start_of(range.start, range.len()), range.len())
    }

    fn start_of(&self, offset: usize, size: usize) -> *mut u8 {
        assert!(offset.saturating_add(size) <= self.size(), "the memory was made for this layout");
        self.0.as_mut_ptr().wrapping_add(offset)
    }
}
