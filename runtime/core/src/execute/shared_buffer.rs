//! Memory that a caller registers once, such as a camera's frames, and uses in many runs.

use std::alloc::System;
use std::fmt;
use std::sync::Arc;

use tenon_abi::{self as abi, TenonExternalMemory};
use tenon_graph::TensorInfo;

use crate::backend::{BackendNetwork, Handle};
use crate::memory::Arena;
use crate::{Error, Result};

/// Memory that the caller hands over to a [`SharedBuffer`].
pub struct SharedMemory {
    start: *mut u8,
    capacity: usize,
    descriptor: Option<i32>,
    is_writable: bool,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: `start` points into `_owner`, which may move between threads.
unsafe impl Send for SharedMemory {}
// SAFETY: the bytes are only written through `&mut`.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Any bytes in this process.
    pub fn new(bytes: impl AsMut<[u8]> + Send + Sync + 'static) -> Self {
        // Moving a `Box` would invalidate pointers into it; moving a `Vec` does not.
        let mut owner = vec![bytes];
        let bytes = owner[0].as_mut();
        let (start, capacity) = (bytes.as_mut_ptr(), bytes.len());
        Self { start, capacity, descriptor: None, is_writable: true, _owner: Box::new(owner) }
    }

    /// A dma-buf, a memfd or any other descriptor that can be mapped for reading and writing.
    ///
    /// # Safety
    ///
    /// The memory must not shrink while this lives. Nothing else may write to it during a run that
    /// uses it or while its bytes are borrowed, nor read it while a run or a mutable borrow writes
    /// to it. That includes another `SharedMemory` over the same memory.
    #[cfg(unix)]
    pub unsafe fn from_descriptor(descriptor: std::os::fd::OwnedFd) -> Result<Self> {
        Self::map(descriptor, true)
    }

    /// Like [`from_descriptor`](Self::from_descriptor), for memory that may only be read. A run
    /// refuses it as an output, and [`SharedBuffer::bytes_mut`] is empty. Backends import it only
    /// if the descriptor itself would allow writing.
    ///
    /// # Safety
    ///
    /// The memory must not shrink while this lives. Nothing may write to it during a run that uses
    /// it, or while its bytes are borrowed.
    #[cfg(unix)]
    pub unsafe fn from_read_only_descriptor(descriptor: std::os::fd::OwnedFd) -> Result<Self> {
        Self::map(descriptor, false)
    }

    #[cfg(unix)]
    fn map(descriptor: std::os::fd::OwnedFd, is_writable: bool) -> Result<Self> {
        use std::io::{Seek, SeekFrom};
        use std::os::fd::AsRawFd;

        let mut file = std::fs::File::from(descriptor);
        // A dma-buf reports its size through `lseek`. In a file, that would move the position
        // of the caller's duplicates too.
        let size = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        let map = size.map_or_else(|| file.seek(SeekFrom::End(0)), Ok).and_then(|size| {
            let mut options = memmap2::MmapOptions::new();
            options.len(size.try_into().map_err(std::io::Error::other)?);
            if is_writable { options.map_raw(&file) } else { options.map_raw_read_only(&file) }
        });
        let map =
            map.map_err(|error| Error::System(format!("cannot map the descriptor: {error}")))?;
        // The ABI has no read-only source, so a backend may map any descriptor for writing.
        let may_be_offered =
            is_writable || memmap2::MmapOptions::new().len(1).map_raw(&file).is_ok();
        let descriptor = may_be_offered.then(|| file.as_raw_fd());
        Ok(Self {
            start: map.as_mut_ptr(),
            capacity: map.len(),
            descriptor,
            is_writable,
            _owner: Box::new((map, file)),
        })
    }
}

impl fmt::Debug for SharedMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedMemory({} bytes)", self.capacity)
    }
}

/// Where a tensor lies in a [`SharedMemory`]. The default is densely, at its start.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct BufferLayout {
    offset: usize,
    strides: Option<Vec<usize>>,
}

impl BufferLayout {
    /// Where the first element is.
    pub fn offset(self, bytes: usize) -> Self {
        Self { offset: bytes, ..self }
    }

    /// The distance in bytes between neighbours along each axis.
    pub fn strides(self, bytes: impl Into<Vec<usize>>) -> Self {
        Self { strides: Some(bytes.into()), ..self }
    }
}

/// A tensor in memory that is registered with a network.
///
/// A backend that has imported the buffer reads or writes it in place. Other backends also use a
/// dense tensor in place, and get a copy of a strided tensor.
pub struct SharedBuffer {
    /// First, so that they are dropped before the memory and the network.
    handles: Vec<(Arc<BackendNetwork>, Handle)>,
    info: TensorInfo,
    memory: SharedMemory,
    offset: usize,
    /// The size and stride of each outer axis. The inner axes make `run` contiguous bytes.
    outer_axes: Vec<(usize, usize)>,
    run: usize,
    /// The dense copy, for a tensor that is not dense or not aligned.
    staging: Option<Arena>,
    /// Keeps the network loaded for as long as the handles exist.
    _network: Arc<dyn Send + Sync>,
}

// SAFETY: its memory is only written by a run, which borrows it mutably.
unsafe impl Sync for SharedBuffer {}

impl SharedBuffer {
    pub(crate) fn new<'a>(
        network: Arc<dyn Send + Sync>,
        backends: impl Iterator<Item = &'a Arc<BackendNetwork>>,
        info: TensorInfo,
        memory: SharedMemory,
        layout: &BufferLayout,
    ) -> Result<Self> {
        info.validate()?;
        let (outer_axes, run) = runs(&info, layout)?;
        let reach = |end: usize, &(size, stride): &(usize, usize)| {
            end.saturating_add((size - 1).saturating_mul(stride))
        };
        let end = outer_axes.iter().fold(layout.offset.saturating_add(run), reach);
        if end > memory.capacity {
            return Err(Error::Binding(format!(
                "{info} ends at byte {end} of a buffer of {}",
                memory.capacity
            )));
        }
        let is_aligned =
            (memory.start.addr() + layout.offset).is_multiple_of(info.data_type().alignment());
        let needs_staging = !outer_axes.is_empty() || !is_aligned;
        let staging = needs_staging
            .then(|| Arena::new(info.byte_size(), &(Arc::new(System) as _)))
            .transpose()?;
        let handles = backends.filter_map(|backend| {
            Some((backend.clone(), import(backend, &info, &memory, layout)?))
        });
        let (handles, offset) = (handles.collect(), layout.offset);
        Ok(Self { handles, info, memory, offset, outer_axes, run, staging, _network: network })
    }

    /// The tensor's description.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// Whether a backend has imported it.
    #[doc(hidden)]
    pub fn is_imported(&self) -> bool {
        !self.handles.is_empty()
    }

    /// All of the memory.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the memory is ours, and no run is borrowing it.
        unsafe { std::slice::from_raw_parts(self.memory.start, self.memory.capacity) }
    }

    /// All of the memory, to be written, or none of it if it is read-only.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let length = if self.is_writable() { self.memory.capacity } else { 0 };
        // SAFETY: as in `bytes`.
        unsafe { std::slice::from_raw_parts_mut(self.memory.start, length) }
    }

    pub(super) fn is_writable(&self) -> bool {
        self.memory.is_writable
    }

    pub(super) fn handle_for(&self, backend: &Arc<BackendNetwork>) -> Option<&Handle> {
        self.handles
            .iter()
            .find(|(importer, _)| Arc::ptr_eq(importer, backend))
            .map(|(_, handle)| handle)
    }

    /// The address of the dense tensor: the staging copy if there is one, else the memory itself.
    pub(super) fn dense(&self) -> *mut u8 {
        self.staging.as_ref().map_or(self.memory.start.wrapping_add(self.offset), Arena::start)
    }

    /// Whether the host uses the tensor through a dense copy.
    pub(super) fn is_staged(&self) -> bool {
        self.staging.is_some()
    }

    pub(super) fn gather(&self) {
        // SAFETY: `new` has checked that each run lies in the memory, and the copy holds them all.
        self.for_each_run(|strided, dense| unsafe {
            dense.copy_from_nonoverlapping(strided, self.run)
        });
    }

    pub(super) fn scatter(&self) {
        // SAFETY: as in `gather`.
        self.for_each_run(|strided, dense| unsafe {
            strided.copy_from_nonoverlapping(dense, self.run)
        });
    }

    fn for_each_run(&self, copy: impl Fn(*mut u8, *mut u8)) {
        let Some(staging) = &self.staging else { return };
        for index in 0..self.outer_axes.iter().map(|(size, _)| size).product() {
            let step = |(rest, offset): (usize, usize), &(size, stride): &(usize, usize)| {
                (rest / size, offset + rest % size * stride)
            };
            let (_, offset) = self.outer_axes.iter().rev().fold((index, self.offset), step);
            copy(
                self.memory.start.wrapping_add(offset),
                staging.start().wrapping_add(index * self.run),
            );
        }
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBuffer({})", self.info)
    }
}

/// Splits a layout into outer axes and the length of the contiguous runs within them.
fn runs(info: &TensorInfo, layout: &BufferLayout) -> Result<(Vec<(usize, usize)>, usize)> {
    let Some(strides) = layout.strides.as_ref().filter(|_| info.byte_size() > 0) else {
        return Ok((Vec::new(), info.byte_size()));
    };
    if strides.len() != info.rank() || info.data_type().bits() < 8 {
        return Err(Error::Binding(format!("{info} cannot have the strides {strides:?}")));
    }
    let mut axes: Vec<_> = info.shape().iter().copied().zip(strides.iter().copied()).collect();
    let mut run = info.data_type().alignment();
    while let Some((size, _)) = axes.pop_if(|(size, stride)| *stride == run || *size == 1) {
        run *= size;
    }
    Ok((axes, run))
}

fn import(
    backend: &Arc<BackendNetwork>,
    info: &TensorInfo,
    memory: &SharedMemory,
    layout: &BufferLayout,
) -> Option<Handle> {
    let takes = backend.backend.capabilities().imports;
    let descriptor = memory.descriptor.filter(|_| takes.file_descriptor);
    let source = match descriptor {
        Some(_) => abi::TENON_SOURCE_FILE_DESCRIPTOR,
        // A driver may write back to the pages of a pointer, even if no workload has changed them.
        None if takes.host_pointer && memory.is_writable => abi::TENON_SOURCE_HOST_POINTER,
        None => return None,
    };
    let strides = layout.strides.as_ref().filter(|strides| strides.len() == info.rank());
    let strides =
        strides.map(|strides| Vec::from_iter(strides.iter().map(|&stride| stride as u64)));
    let external = TenonExternalMemory {
        source,
        file_descriptor: descriptor.unwrap_or(-1),
        pointer: memory.start,
        offset: layout.offset as u64,
        capacity: memory.capacity as u64,
        strides: strides.as_ref().map_or(std::ptr::null(), |strides| strides.as_ptr()),
    };
    // SAFETY: the tensor lies within the memory, which the buffer drops after its handles.
    let handle = unsafe { Handle::import(backend, info, &external) };
    handle
        .inspect_err(|why| {
            tracing::debug!(backend = &*backend.backend.id, "a buffer is not imported: {why}")
        })
        .ok()
}
