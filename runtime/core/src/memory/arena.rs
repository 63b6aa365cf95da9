//! The allocation that holds a layout's blocks.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;
use std::sync::Arc;

use super::ALIGNMENT;
use super::huge_pages::{HUGE_PAGE, HugePages};
use crate::{Error, Result};

/// Provides a backend's host memory: its scratch, the tensors that it writes, and its own requests
/// to the host. Every thread-safe [`GlobalAlloc`] implements this trait.
pub trait Allocator: GlobalAlloc + Send + Sync {}

impl<T: GlobalAlloc + Send + Sync> Allocator for T {}

/// Zeroed bytes that are only reached through pointers, since several backends write to them.
pub(crate) struct Arena {
    data: NonNull<u8>,
    layout: Layout,
    allocator: Arc<dyn Allocator>,
}

// SAFETY: it owns its bytes, and its allocator may be used from any thread.
unsafe impl Send for Arena {}
// SAFETY: a shared reference gives out only the address.
unsafe impl Sync for Arena {}

impl Arena {
    pub fn new(size: usize, allocator: &Arc<dyn Allocator>) -> Result<Self> {
        // Aligned by hand, because `alloc_zeroed` uses `calloc` only for small alignments. With
        // `calloc`, pages that a run never touches cost nothing.
        let layout = Layout::array::<u8>(size.saturating_add(ALIGNMENT))
            .or(Err(Error::OutOfMemory(size)))?;
        // SAFETY: the size is not zero.
        let data = NonNull::new(unsafe { allocator.alloc_zeroed(layout) })
            .ok_or(Error::OutOfMemory(size))?;
        Ok(Self { data, layout, allocator: allocator.clone() })
    }

    /// Enlarges it without giving up its pages, if its allocator can. Says whether it did.
    pub fn grow(&mut self, size: usize) -> bool {
        // Whole huge pages, which Linux then keeps aligned when it has to move them.
        let size = size.saturating_add(ALIGNMENT).checked_next_multiple_of(HUGE_PAGE);
        let layout = size.and_then(|size| Layout::array::<u8>(size).ok());
        let Some(layout) =
            layout.filter(|it| it.size() > self.layout.size() && self.is_from(HugePages::shared()))
        else {
            return false;
        };
        // SAFETY: that allocator gave the block for this layout.
        let data = unsafe { HugePages::grow(self.data.as_ptr(), self.layout, layout) };
        NonNull::new(data).map(|data| (self.data, self.layout) = (data, layout)).is_some()
    }

    pub fn size(&self) -> usize {
        self.layout.size() - ALIGNMENT
    }

    pub fn is_from(&self, allocator: &Arc<dyn Allocator>) -> bool {
        Arc::ptr_eq(&self.allocator, allocator)
    }

    pub fn start(&self) -> *mut u8 {
        self.data.as_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT))
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: this allocator gave it for this layout.
        unsafe { self.allocator.dealloc(self.data.as_ptr(), self.layout) };
    }
}
