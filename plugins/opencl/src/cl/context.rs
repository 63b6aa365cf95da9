//! An open device, and its buffers.

use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tenon_plugin::{Error, ErrorKind, Result};

use super::host_range::HostRange;
use super::status::{self, Outcome, describe};
use super::{Device, FORKED, Object, has_forked};

const CONTEXT_PLATFORM: isize = 0x1084;
const READ_WRITE: u64 = 1;
const USE_HOST_POINTER: u64 = 1 << 3;

/// An open device. Once it is lost, it stays lost.
pub struct Context {
    pub device: Device,
    pub(super) object: Object,
    loss: OnceLock<Error>,
    /// The bytes that may still be allocated. The host's count is not enough, since weights and
    /// pooled buffers outlive the workloads and handles that it counts them under.
    left: Arc<AtomicU64>,
    buffers_made: AtomicU64,
}

/// Memory that kernels can use.
pub struct Buffer {
    pub(super) object: Object,
    size: usize,
    serial: u64,
    _share: Option<Share>,
    _host_range: Option<HostRange>,
}

/// Some of a context's budget, until it is dropped.
struct Share(Arc<AtomicU64>, u64);

impl Context {
    pub fn new(device: Device, budget: u64) -> Result<Self> {
        let properties = [CONTEXT_PLATFORM, device.platform as isize, 0];
        let refused = |code| {
            let cause = describe("clCreateContext", code);
            Error::new(ErrorKind::Unavailable, format!("cannot open {}: {cause}", device.name))
        };
        // SAFETY: the properties end in zero, and the list has one device.
        let object = Object::new(device.api.release_context, |status| unsafe {
            (device.api.create_context)(
                properties.as_ptr(),
                1,
                &device.id,
                null(),
                null_mut(),
                status,
            )
        });
        let object = object.map_err(refused)?;
        let left = Arc::new(budget.into());
        Ok(Self { device, object, loss: OnceLock::new(), left, buffers_made: 0.into() })
    }

    /// Fails if the device has been lost.
    pub fn check_alive(&self) -> Result<()> {
        if has_forked() {
            return Err(Error::new(ErrorKind::DeviceLost, FORKED));
        }
        self.loss.get().cloned().map_or(Ok(()), Err)
    }

    /// Fails if no buffer can be so large.
    pub fn check_buffer_size(&self, size: usize) -> Result<()> {
        if size as u64 > self.device.largest_buffer {
            let Device { name, largest_buffer, .. } = &self.device;
            let reason = format!("{name} has buffers of up to {largest_buffer} bytes, not {size}");
            return Err(Error::new(ErrorKind::OutOfMemory, reason));
        }
        Ok(())
    }

    pub fn allocate(&self, size: usize) -> Result<Buffer> {
        self.check_buffer_size(size)?;
        let take = |left: u64| left.checked_sub(size as u64);
        self.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).map_err(|left| {
            let reason =
                format!("out of memory: {size} bytes are needed, and GpuCl.memory leaves {left}");
            Error::new(ErrorKind::OutOfMemory, reason)
        })?;
        let share = Share(self.left.clone(), size as u64);
        // SAFETY: no host memory is given. A buffer cannot be empty.
        let buffer = unsafe { self.create_buffer(READ_WRITE, size.max(1), null_mut()) }?;
        Ok(Buffer { _share: Some(share), ..buffer })
    }

    /// A buffer over the host's memory, unless another buffer is already over some of it.
    ///
    /// # Safety
    ///
    /// The `size` bytes at `memory` must outlive the buffer, and the work that uses it.
    pub unsafe fn wrap(&self, memory: *mut u8, size: usize) -> Result<Option<Buffer>> {
        self.check_alive()?;
        let Some(range) = HostRange::claim(memory.addr()..memory.addr() + size) else {
            return Ok(None);
        };
        // SAFETY: the caller's promise.
        let buffer = unsafe { self.create_buffer(READ_WRITE | USE_HOST_POINTER, size, memory) }?;
        Ok(Some(Buffer { _host_range: Some(range), ..buffer }))
    }

    unsafe fn create_buffer(&self, flags: u64, size: usize, memory: *mut u8) -> Result<Buffer> {
        self.check_alive()?;
        let api = self.device.api;
        // SAFETY: the callers pass memory that suits the flags.
        let object = Object::new(api.release_buffer, |status| unsafe {
            (api.create_buffer)(self.object.raw, flags, size, memory.cast(), status)
        });
        let object =
            object.map_err(|code| self.error(&format!("allocating {size} bytes"), code))?;
        let serial = self.buffers_made.fetch_add(1, Ordering::Relaxed);
        Ok(Buffer { object, size, serial, _share: None, _host_range: None })
    }

    /// Judges a call that makes or queues something.
    pub(super) fn check<T>(&self, call: &str, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|code| self.error(call, code))
    }

    /// Judges work that had been queued. Drivers have no common code for a reset or a fault, so any
    /// failure but that of an allocation, which they put off until a buffer is used, is a loss.
    pub(super) fn check_work<T>(&self, call: &str, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|code| match code {
            status::MEM_OBJECT_ALLOCATION_FAILURE | status::OUT_OF_HOST_MEMORY => {
                self.error(call, code)
            }
            _ => self.lose(call, code),
        })
    }

    fn error(&self, call: &str, code: i32) -> Error {
        let (name, cause) = (&self.device.name, describe(call, code));
        match code {
            status::MEM_OBJECT_ALLOCATION_FAILURE
            | status::OUT_OF_RESOURCES
            | status::OUT_OF_HOST_MEMORY => {
                Error::new(ErrorKind::OutOfMemory, format!("{name} is out of memory: {cause}"))
            }
            // The context and the queue were valid, and are still ours.
            status::DEVICE_NOT_AVAILABLE
            | status::CONTEXT_TERMINATED_KHR
            | status::INVALID_CONTEXT
            | status::INVALID_COMMAND_QUEUE => self.lose(call, code),
            _ => Error::failed(format!("on {name}, {cause}")),
        }
    }

    fn lose(&self, call: &str, code: i32) -> Error {
        let message = || format!("{} is lost: {}", self.device.name, describe(call, code));
        self.loss.get_or_init(|| Error::new(ErrorKind::DeviceLost, message())).clone()
    }
}

impl Buffer {
    /// In bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Tells it from every other buffer of its context, even one that had the same address.
    pub fn serial(&self) -> u64 {
        self.serial
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Ordering::Relaxed);
    }
}
