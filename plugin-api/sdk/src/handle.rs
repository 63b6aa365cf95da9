//! Tensors in memory that need not be the host's.

use std::any::Any;

use tenon_graph::TensorInfo;

use crate::{Error, Result, Sources};

/// Where shared memory is. It stays valid, and its owner's, for as long as the handle that
/// imported or exported it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// Memory that the host process can address.
    HostPointer(*mut u8),
    /// A file descriptor that can be mapped, such as a dma-buf or a memfd.
    FileDescriptor(i32),
}

/// Where a tensor lies in shared memory.
#[derive(Debug, PartialEq, Eq)]
pub struct ExternalMemory {
    pub(crate) source: Source,
    pub(crate) offset: u64,
    pub(crate) capacity: u64,
    pub(crate) strides: Option<Vec<u64>>,
}

impl ExternalMemory {
    /// A dense tensor at `offset` in `capacity` bytes, to be exported.
    ///
    /// # Safety
    ///
    /// The memory must be valid to read and write for as long as the handle that exports it.
    pub unsafe fn dense(source: Source, offset: u64, capacity: u64) -> Self {
        Self { source, offset, capacity, strides: None }
    }

    /// The memory.
    pub fn source(&self) -> Source {
        self.source
    }

    /// Where the tensor's first element is.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The size of the whole memory.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The distance in bytes between neighbours along each axis, unless the tensor is dense.
    pub fn strides(&self) -> Option<&[u64]> {
        self.strides.as_deref()
    }
}

/// Makes a backend's tensor handles.
pub trait TensorHandleFactory {
    /// Allocates a tensor.
    fn create(&self, info: &TensorInfo) -> Result<Box<dyn TensorHandle>>;

    /// Makes a tensor over somebody else's memory. After [`Error::unsupported`] the host copies.
    ///
    /// The owner reads and writes that memory between runs without telling the handle, so each run
    /// makes its imported inputs visible to the device, and its outputs to the owner. Tensors that
    /// are never in use at once may be imported over the same bytes.
    fn import(
        &self,
        _info: &TensorInfo,
        _memory: &ExternalMemory,
    ) -> Result<Box<dyn TensorHandle>> {
        Err(Error::unsupported("it imports no memory"))
    }
}

/// What the host will do with a mapping.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Read it.
    Read,
    /// Overwrite all of it.
    Write,
}

/// A tensor in a backend's memory, used by one run at a time. Implement either [`map`](Self::map),
/// or [`read`](Self::read) and [`write`](Self::write).
pub trait TensorHandle: Any + Send + Sync {
    /// Maps the whole tensor, densely, calls `visit` with the bytes, and unmaps the tensor.
    fn map(&self, _access: Access, _visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        Err(Error::unsupported("its tensors cannot be mapped"))
    }

    /// Copies the whole tensor to the host.
    fn read(&self, destination: &mut [u8]) -> Result<()> {
        self.map(Access::Read, &mut |mapped| destination.copy_from_slice(mapped))
    }

    /// Copies the whole tensor from the host.
    fn write(&self, source: &[u8]) -> Result<()> {
        self.map(Access::Write, &mut |mapped| mapped.copy_from_slice(source))
    }

    /// Describes the tensor's memory as the one source that is set in `source`. After
    /// [`Error::unsupported`] the host copies.
    fn export(&self, _source: Sources) -> Result<ExternalMemory> {
        Err(Error::unsupported("it exports no memory"))
    }

    /// A tensor over this one's bytes from `offset`, a multiple of the backend's alignment.
    fn sub_tensor(&self, _info: &TensorInfo, _offset: usize) -> Result<Box<dyn TensorHandle>> {
        Err(Error::unsupported("it has no sub-tensors"))
    }
}
