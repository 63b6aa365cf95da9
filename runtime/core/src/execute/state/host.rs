//! A state's copy in host memory. A cache is mostly empty, so untouched pages must cost nothing.

use std::sync::{Arc, Weak};

use memmap2::{MmapMut, MmapRaw};
use tenon_graph::{DataType, Tensor, TensorInfo};

use crate::backend::{Backend, HelperMemory};
use crate::{Error, Result};

/// The smallest size of a page, and the greatest alignment that a backend may ask for.
const PAGE: usize = 4096;
/// Smaller tensors come from the heap, which may have to clear them.
const LEAST_MAPPED: usize = 16 * PAGE;

/// What a plan needs of the memory, so that it need not copy the tensor.
#[derive(Clone, Copy)]
pub(in crate::execute) struct HostNeeds<'a> {
    pub alignment: usize,
    pub over_read: usize,
    /// The isolated backend whose helper process must have it mapped.
    pub isolated: Option<&'a Arc<Backend>>,
}

impl HostNeeds<'_> {
    pub const NONE: Self = Self { alignment: 1, over_read: 0, isolated: None };
}

pub(super) struct HostMemory {
    start: *mut u8,
    size: usize,
    alignment: usize,
    /// The bytes that can be read past the tensor.
    padding: usize,
    owner: Owner,
}

#[expect(dead_code, reason = "the memory is reached through `start`")]
enum Owner {
    Heap(Tensor),
    Mapping(MmapRaw),
    Helper { memory: Box<dyn HelperMemory>, backend: Weak<Backend>, host: u32 },
}

// SAFETY: `start` points into `owner`, which may move between threads.
unsafe impl Send for HostMemory {}

impl HostMemory {
    pub fn zeros(size: usize, needs: HostNeeds<'_>) -> Result<Self> {
        let HostNeeds { alignment, mut over_read, isolated } = needs;
        let (start, owner) = if let Some(backend) = isolated {
            // The proxy needs no padding, but the plugin behind it may.
            over_read = over_read.max(backend.description.capabilities.over_read as usize);
            let memory = backend.share_memory(size + over_read)?;
            let (backend, host) = (Arc::downgrade(backend), std::process::id());
            (memory.start(), Owner::Helper { memory, backend, host })
        } else if size >= LEAST_MAPPED {
            let mapping = MmapMut::map_anon(size + over_read).or(Err(Error::OutOfMemory(size)))?;
            // On huge pages, the first row of each head would bring in megabytes.
            #[cfg(target_os = "linux")]
            drop(mapping.advise(memmap2::Advice::NoHugePage));
            let mapping = MmapRaw::from(mapping);
            (mapping.as_mut_ptr(), Owner::Mapping(mapping))
        } else {
            let room = size + over_read + alignment;
            let mut block = Tensor::zeros(TensorInfo::new(DataType::Uint8, [room]))?;
            let start = block.bytes_mut().as_mut_ptr();
            (start.map_addr(|address| address.next_multiple_of(alignment)), Owner::Heap(block))
        };
        Ok(Self { start, size, alignment, padding: over_read, owner })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours, and no step is running.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.size) }
    }

    pub fn meets(&self, needs: HostNeeds<'_>) -> Result<bool> {
        self.check_own()?;
        let is_shared_with = |isolated: &Arc<Backend>| matches!(&self.owner, Owner::Helper { backend, .. } if backend.as_ptr() == Arc::as_ptr(isolated));
        Ok(self.start.addr().is_multiple_of(needs.alignment)
            && self.padding >= needs.over_read
            && needs.isolated.is_none_or(is_shared_with))
    }

    /// `needs` and those that this was made for, so that two plans do not move a state to and fro.
    pub fn keeping_up<'a>(&self, needs: HostNeeds<'a>) -> HostNeeds<'a> {
        let (alignment, over_read) =
            (needs.alignment.max(self.alignment), needs.over_read.max(self.padding));
        HostNeeds { alignment, over_read, ..needs }
    }

    /// Writes no page of `destination` that would stay zero.
    pub fn copy_over_zeros(&self, destination: &mut [u8]) -> Result<()> {
        self.check_own()?;
        // SAFETY: as in `bytes_mut`.
        let source = unsafe { std::slice::from_raw_parts(self.start, self.size) };
        for (from, to) in source.chunks(PAGE).zip(destination.chunks_mut(PAGE)) {
            if !is_zero(from) {
                to.copy_from_slice(from);
            }
        }
        Ok(())
    }

    /// A fork does not copy shared memory, so the parent goes on writing to the same pages.
    fn check_own(&self) -> Result<()> {
        match self.owner {
            Owner::Helper { host, .. } if host != std::process::id() => {
                Err(Error::StateLost("it stayed with the parent process at a fork".into()))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn is_zero(bytes: &[u8]) -> bool {
    static ZEROS: [u8; PAGE] = [0; PAGE];
    bytes.chunks(PAGE).all(|page| *page == ZEROS[..page.len()])
}

impl From<Tensor> for HostMemory {
    fn from(mut tensor: Tensor) -> Self {
        let (size, start) = (tensor.bytes().len(), tensor.bytes_mut().as_mut_ptr());
        Self { start, size, alignment: 1, padding: 0, owner: Owner::Heap(tensor) }
    }
}
