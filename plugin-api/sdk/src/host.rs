//! The threads, log and memory that the host lends.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use tenon_abi::{self as abi, TenonServices, TenonTask, Void};

use crate::checkpoint::{self, Cancelled, Poll};
use crate::wire::c_string;
use crate::{Error, ErrorKind, Result};

/// How much a line of the log matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum LogLevel {
    /// Something failed.
    Error = abi::TENON_LOG_ERROR,
    /// Something that the user should know.
    Warning = abi::TENON_LOG_WARNING,
    /// A notable step.
    Info = abi::TENON_LOG_INFO,
    /// Detail for the backend's author.
    Debug = abi::TENON_LOG_DEBUG,
}

/// The host's threads, log and memory. Cheap to clone.
///
/// Use these rather than rayon or tracing: inside a library those get a pool and a subscriber of
/// their own, which the host never sees.
pub struct Host(NonNull<TenonServices>);

// SAFETY: the ABI lets every service be called from any thread, and the table never changes.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

impl Host {
    /// # Safety
    ///
    /// `services` must be a valid table from the host.
    pub(crate) unsafe fn retain(services: &TenonServices) -> Self {
        // SAFETY: the table is valid now, and this keeps it so until `drop`.
        unsafe { (services.retain)(services.context) };
        Self(NonNull::from(services))
    }

    fn services(&self) -> &TenonServices {
        // SAFETY: retained for as long as `self` lives.
        unsafe { self.0.as_ref() }
    }

    /// The most tasks that one [`parallel_for`](Self::parallel_for) runs at once.
    pub fn thread_count(&self) -> usize {
        self.services().thread_count as usize
    }

    /// Calls `task(index, worker)` once for each index below `count`, and returns when all are
    /// done. It allocates nothing.
    ///
    /// `worker` is below [`thread_count`](Self::thread_count), and differs between tasks of this
    /// call that run at once. Neighbouring indices tend to go to one worker. A panic in a task
    /// goes on in the caller. So does a [`checkpoint`](crate::checkpoint()) that ends one, and the
    /// tasks that have not begun are then left out.
    pub fn parallel_for(&self, count: usize, task: impl Fn(usize, usize) + Sync) {
        struct Loop<F> {
            task: F,
            poll: Option<Poll>,
            is_cancelled: AtomicBool,
            panic: Mutex<Option<Box<dyn Any + Send>>>,
        }

        unsafe extern "C" fn call<F: Fn(usize, usize)>(
            context: *mut Void,
            index: u64,
            worker: u32,
        ) {
            // SAFETY: `context` is the `Loop` below, which outlives the host's call.
            let this = unsafe { &*context.cast::<Loop<F>>() };
            if this.is_cancelled.load(Ordering::Relaxed) {
                return;
            }
            let task = AssertUnwindSafe(|| (this.task)(index as usize, worker as usize));
            // SAFETY: the loop's caller is inside the call that the poll came with.
            if let Err(panic) = unsafe { checkpoint::with(this.poll, || catch_unwind(task)) } {
                this.is_cancelled.fetch_or(panic.is::<Cancelled>(), Ordering::Relaxed);
                *this.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
            }
        }

        fn erase<F: Fn(usize, usize)>(this: &Loop<F>) -> TenonTask {
            TenonTask { context: std::ptr::from_ref(this).cast_mut().cast(), call: call::<F> }
        }

        let (poll, is_cancelled) = (checkpoint::current(), AtomicBool::new(false));
        let this = Loop { task, poll, is_cancelled, panic: Mutex::new(None) };
        let services = self.services();
        // SAFETY: the task is `Sync`, and the host returns only when no call of it is left.
        unsafe { (services.parallel_for)(services.context, count as u64, &erase(&this)) };
        if let Some(panic) = this.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }

    /// Calls `task(index, chunk)` in parallel for each chunk of `chunk_size` elements of `data`.
    pub fn parallel_chunks<T: Send>(
        &self,
        data: &mut [T],
        chunk_size: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let (length, chunk_size) = (data.len(), chunk_size.max(1));
        let base = std::sync::atomic::AtomicPtr::new(data.as_mut_ptr());
        self.parallel_for(length.div_ceil(chunk_size), |index, _| {
            let (base, start) = (base.load(Ordering::Relaxed), index * chunk_size);
            // SAFETY: each index comes once, so the chunks are disjoint parts of `data`.
            task(index, unsafe {
                std::slice::from_raw_parts_mut(base.add(start), chunk_size.min(length - start))
            });
        });
    }

    /// Writes a line to the host's log.
    pub fn log(&self, level: LogLevel, text: &str) {
        let services = self.services();
        // SAFETY: the text ends in a zero and outlives the call.
        unsafe { (services.log)(services.context, level as u32, c_string(text).as_ptr()) };
    }

    /// Zeroed memory, aligned to 64 bytes, from the allocator that the host chose for this backend.
    pub fn allocate(&self, size: usize) -> Result<HostBuffer> {
        let services = self.services();
        // SAFETY: the size is not zero and the alignment is a power of two.
        let data = unsafe { (services.allocate)(services.context, size.max(1) as u64, ALIGNMENT) };
        let refused =
            || Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {size} bytes"));
        Ok(HostBuffer { data: NonNull::new(data).ok_or_else(refused)?, size, host: self.clone() })
    }
}

impl Clone for Host {
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps the table valid.
        unsafe { Self::retain(self.services()) }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let &TenonServices { context, release, .. } = self.services();
        // SAFETY: undoes the `retain` that made `self`.
        unsafe { release(context) };
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Host({} threads)", self.thread_count())
    }
}

const ALIGNMENT: u64 = 64;

/// Bytes from [`Host::allocate`].
#[derive(Debug)]
pub struct HostBuffer {
    data: NonNull<u8>,
    size: usize,
    host: Host,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for HostBuffer {}
// SAFETY: as above.
unsafe impl Sync for HostBuffer {}

impl Deref for HostBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the host gave this many zeroed bytes.
        unsafe { std::slice::from_raw_parts(self.data.as_ptr(), self.size) }
    }
}

impl DerefMut for HostBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and nothing else points at them.
        unsafe { std::slice::from_raw_parts_mut(self.data.as_ptr(), self.size) }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        let (services, size) = (self.host.services(), self.size.max(1) as u64);
        // SAFETY: these are the arguments that it was allocated with.
        unsafe { (services.free)(services.context, self.data.as_ptr(), size, ALIGNMENT) };
    }
}
