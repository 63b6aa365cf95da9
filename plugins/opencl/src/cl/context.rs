//! An open device, and its buffers.

use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cl3::context::{CL_CONTEXT_PLATFORM, create_context, release_context};
use cl3::error_codes as codes;
use cl3::memory::{CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, create_buffer, release_mem_object};
use tenon_plugin::{Error, ErrorKind, Result};

use super::{Device, FORKED, Object, Outcome, describe, has_forked};

/// An open device. Once it is lost, it stays lost.
pub struct Context {
    pub device: Device,
    pub(super) object: Object,
    loss: OnceLock<Error>,
    /// The bytes that may still be allocated. The host's count is not enough, since weights and
    /// pooled buffers outlive the workloads and handles that it counts them under.
    left: Arc<AtomicU64>,
}

/// Memory that kernels can use.
pub struct Buffer {
    pub(super) object: Object,
    size: usize,
    _share: Option<Share>,
}

/// Some of a context's budget, until it is dropped.
struct Share(Arc<AtomicU64>, u64);

impl Context {
    pub fn new(device: Device, budget: u64) -> Result<Self> {
        let properties = [CL_CONTEXT_PLATFORM, device.platform as isize, 0];
        let refused = |code| {
            let cause = describe("clCreateContext", code);
            Error::new(ErrorKind::Unavailable, format!("cannot open {}: {cause}", device.name))
        };
        let raw = create_context(&[device.id], properties.as_ptr(), None, null_mut());
        let object = Object { raw: raw.map_err(refused)?, release: release_context };
        Ok(Self { device, object, loss: OnceLock::new(), left: Arc::new(budget.into()) })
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
        let buffer = unsafe { self.create_buffer(CL_MEM_READ_WRITE, size.max(1), null()) }?;
        Ok(Buffer { _share: Some(share), ..buffer })
    }

    /// # Safety
    ///
    /// The `size` bytes at `memory` must outlive the buffer, and the work that uses it.
    pub unsafe fn wrap(&self, memory: *mut u8, size: usize) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { self.create_buffer(CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, size, memory) }
    }

    unsafe fn create_buffer(&self, flags: u64, size: usize, memory: *const u8) -> Result<Buffer> {
        self.check_alive()?;
        // SAFETY: the callers pass memory that suits the flags.
        let raw = unsafe { create_buffer(self.object.raw, flags, size, memory.cast_mut().cast()) };
        let raw = raw.map_err(|code| self.error(&format!("allocating {size} bytes"), code))?;
        Ok(Buffer { object: Object { raw, release: release_mem_object }, size, _share: None })
    }

    /// Judges a call that makes or queues something.
    pub(super) fn check<T>(&self, call: &str, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|code| self.error(call, code))
    }

    /// Judges work that had been queued. Drivers have no common code for a reset or a fault, so any
    /// failure but that of an allocation, which they put off until a buffer is used, is a loss.
    pub(super) fn check_work<T>(&self, call: &str, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|code| match code {
            codes::CL_MEM_OBJECT_ALLOCATION_FAILURE | codes::CL_OUT_OF_HOST_MEMORY => {
                self.error(call, code)
            }
            _ => self.lose(call, code),
        })
    }

    fn error(&self, call: &str, code: i32) -> Error {
        let (name, cause) = (&self.device.name, describe(call, code));
        match code {
            codes::CL_MEM_OBJECT_ALLOCATION_FAILURE
            | codes::CL_OUT_OF_RESOURCES
            | codes::CL_OUT_OF_HOST_MEMORY => {
                Error::new(ErrorKind::OutOfMemory, format!("{name} is out of memory: {cause}"))
            }
            // The context and the queue were valid, and are still ours.
            codes::CL_DEVICE_NOT_AVAILABLE
            | codes::CL_CONTEXT_TERMINATED_KHR
            | codes::CL_INVALID_CONTEXT
            | codes::CL_INVALID_COMMAND_QUEUE => self.lose(call, code),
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
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Ordering::Relaxed);
    }
}
