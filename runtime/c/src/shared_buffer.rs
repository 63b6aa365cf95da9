//! Memory that is registered once, such as a camera's frames, and used in many runs.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, PoisonError};

use tenon::{BufferLayout, SharedMemory, TensorInfo};

use crate::arguments::{array, borrow, destroy, result};
use crate::extent::{Extent, FileId};
use crate::network::Network;
use crate::status::{Failure, Result, Status, TENON_ERROR_IN_USE, guard};
use crate::tensor::describe;

/// A tensor in the caller's memory, which is registered with a network. One run at a time uses it.
pub struct SharedBuffer(pub(crate) Arc<Registration>);

/// Where a tensor lies in memory that is registered. This struct never changes.
#[repr(C)]
pub struct Layout {
    /// One of `TENON_DATA_TYPE_*`.
    pub data_type: u32,
    /// The number of axes.
    pub rank: i32,
    /// The size along each axis. May be NULL if there is none.
    pub shape: *const i64,
    /// The distance in bytes between neighbours along each axis, or NULL for dense row-major order.
    pub strides: *const usize,
    /// The byte at which the first element is.
    pub offset: usize,
}

/// Is told that libtenon has finished with some memory. It must return, without throwing.
pub type ReleaseCallback = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// What a handle and the sessions that it is bound to share.
pub(crate) struct Registration {
    /// Empty while a run has it.
    buffer: Mutex<Option<tenon::SharedBuffer>>,
    /// Unknown for a descriptor that has no identity.
    extent: Option<Extent>,
    /// Last, so that the backends let go of the memory first.
    _release: Release,
}

struct Release(ReleaseCallback, *mut c_void);

/// The caller's memory, as `SharedMemory` takes it.
struct HostMemory(*mut [u8]);

// SAFETY: the header says that the callback is called on whichever thread lets go last.
unsafe impl Send for Release {}
// SAFETY: it has no methods.
unsafe impl Sync for Release {}
// SAFETY: the header has the caller leave the memory to any run that uses it, on any thread.
unsafe impl Send for HostMemory {}
// SAFETY: it has no methods that take `&self`.
unsafe impl Sync for HostMemory {}

impl Drop for Release {
    fn drop(&mut self) {
        // SAFETY: the caller gave both.
        self.0.inspect(|release| unsafe { release(self.1) });
    }
}

impl AsMut<[u8]> for HostMemory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the header's rules, and `array` has checked the pointer and the size.
        unsafe { &mut *self.0 }
    }
}

/// A [`Layout`] whose pointers have been read.
struct CheckedLayout<'a> {
    info: TensorInfo,
    strides: Option<&'a [usize]>,
    offset: usize,
}

impl Layout {
    /// The pointers must be null or valid.
    unsafe fn read(&self) -> Result<CheckedLayout<'_>> {
        // SAFETY: the caller's promise.
        let info = unsafe { describe(self.data_type, self.rank, self.shape) }?;
        // SAFETY: as above.
        let read_strides = || unsafe { array(self.strides, info.rank(), "strides") };
        let strides = (!self.strides.is_null()).then(read_strides).transpose()?;
        Ok(CheckedLayout { info, strides, offset: self.offset })
    }
}

impl CheckedLayout<'_> {
    fn register(&self, network: &Network, memory: SharedMemory) -> Result<tenon::SharedBuffer> {
        let layout = BufferLayout::default().offset(self.offset);
        let layout = self.strides.into_iter().fold(layout, BufferLayout::strides);
        Ok(network.inner.register(self.info.clone(), memory, &layout)?)
    }

    /// Where the tensor is, once it has been registered in memory that begins at `start`.
    fn extent(&self, file: Option<FileId>, start: usize) -> Extent {
        Extent::new(file, start + self.offset, &self.info, self.strides)
    }
}

impl Registration {
    fn handle(
        buffer: tenon::SharedBuffer,
        extent: Option<Extent>,
        release: Release,
    ) -> *mut SharedBuffer {
        let registration = Self { buffer: Mutex::new(Some(buffer)), extent, _release: release };
        Box::into_raw(Box::new(SharedBuffer(Arc::new(registration))))
    }

    /// Takes the buffer for one run, which must [give it back](Self::give_back).
    pub fn claim(&self) -> Result<tenon::SharedBuffer> {
        let buffer = self.buffer.lock().unwrap_or_else(PoisonError::into_inner).take();
        buffer.ok_or_else(|| Failure::new(TENON_ERROR_IN_USE, "another run is using its buffer"))
    }

    pub fn give_back(&self, buffer: tenon::SharedBuffer) {
        *self.buffer.lock().unwrap_or_else(PoisonError::into_inner) = Some(buffer);
    }

    /// Whether the two are known to share some bytes.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.extent
            .as_ref()
            .zip(other.extent.as_ref())
            .is_some_and(|(one, other)| one.overlaps(other))
    }
}

/// Registers a tensor in a dma-buf, a memfd or any other descriptor that can be mapped for reading
/// and writing. Each of the network's backends that can import it does so now. The descriptor is
/// duplicated, so the caller may close its own. It needs Unix.
///
/// The memory must not shrink. During a run that uses the tensor, nothing else may write to the
/// tensor, nor read it if it is an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_register_descriptor(
    network: *const Network,
    layout: *const Layout,
    descriptor: c_int,
    buffer: *mut *mut SharedBuffer,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (buffer, network, layout) = unsafe {
            (result(buffer, "buffer")?, borrow(network, "network")?, borrow(layout, "layout")?)
        };
        // SAFETY: as above, and the conditions in this function's comment.
        let (layout, (memory, file)) = unsafe { (layout.read()?, map(descriptor)?) };
        let registered = layout.register(network, memory)?;
        let extent = file.is_some().then(|| layout.extent(file, 0));
        *buffer = Registration::handle(registered, extent, Release(None, std::ptr::null_mut()));
        Ok(())
    })
}

/// Like `tenon_network_register_descriptor`, for a tensor in the `size` bytes at `data`. They must
/// stay valid until the buffer is destroyed and no session has it bound. The call that brings that
/// about then calls `release`, unless it is NULL. If registering fails, `release` is not called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_network_register_memory(
    network: *const Network,
    layout: *const Layout,
    data: *mut c_void,
    size: usize,
    release: ReleaseCallback,
    context: *mut c_void,
    buffer: *mut *mut SharedBuffer,
) -> Status {
    guard(|| {
        // SAFETY: the header's rules.
        let (buffer, network, layout) = unsafe {
            (result(buffer, "buffer")?, borrow(network, "network")?, borrow(layout, "layout")?)
        };
        // SAFETY: as above.
        let (layout, bytes) = unsafe { (layout.read()?, array(data.cast::<u8>(), size, "data")?) };
        let memory = match bytes {
            [] => SharedMemory::new([]),
            _ => {
                SharedMemory::new(HostMemory(std::ptr::slice_from_raw_parts_mut(data.cast(), size)))
            }
        };
        let registered = layout.register(network, memory)?;
        let extent = Some(layout.extent(None, data.addr()));
        *buffer = Registration::handle(registered, extent, Release(release, context));
        Ok(())
    })
}

/// Frees the handle, which may be NULL. The buffer lives on in the sessions that have it bound.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_shared_buffer_destroy(buffer: *mut SharedBuffer) {
    // SAFETY: the header's rules.
    unsafe { destroy(buffer) }
}

/// Maps a duplicate of `descriptor`, on the conditions of [`SharedMemory::from_descriptor`]. Also
/// gives the identity of a regular file, such as a memfd. Before Linux 5.3, all dma-bufs shared one.
#[cfg(unix)]
unsafe fn map(descriptor: c_int) -> Result<(SharedMemory, Option<FileId>)> {
    use std::os::unix::fs::MetadataExt;

    let wrong = |why: &dyn std::fmt::Display| {
        Failure::argument(format!("the descriptor {descriptor} cannot be used: {why}"))
    };
    if descriptor < 0 {
        return Err(wrong(&"it is negative"));
    }
    // SAFETY: it is only duplicated, which fails if it is not open.
    let own = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
    let file = std::fs::File::from(own.map_err(|why| wrong(&why))?);
    let identity = file.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    // SAFETY: the caller's promise.
    let memory = unsafe { SharedMemory::from_descriptor(file.into()) };
    Ok((memory.map_err(|why| wrong(&why))?, identity))
}

#[cfg(not(unix))]
unsafe fn map(_: c_int) -> Result<(SharedMemory, Option<FileId>)> {
    Err(Failure::new(crate::status::TENON_ERROR_UNSUPPORTED, "descriptors need Unix"))
}
