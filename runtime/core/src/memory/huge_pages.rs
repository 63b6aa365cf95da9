//! The default allocator: the system's, with large blocks on huge pages.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::{Arc, LazyLock};

use super::Allocator;

pub(super) const HUGE_PAGE: usize = 2 << 20;

/// Huge pages are quicker to fault in, and a kernel that streams weights or tensors has far fewer
/// TLB misses. Only Linux is asked for huge pages.
pub(crate) struct HugePages;

impl HugePages {
    /// The one instance that backends are given, by which an arena knows this allocator.
    pub fn shared() -> &'static Arc<dyn Allocator> {
        static SHARED: LazyLock<Arc<dyn Allocator>> = LazyLock::new(|| Arc::new(HugePages));
        &SHARED
    }

    /// Enlarges a block and keeps its pages, which are slow to fault in again. The new bytes are
    /// zero. Returns null, and leaves the block alone, where the system cannot do that.
    ///
    /// # Safety
    ///
    /// This allocator must have given `data` for the layout `from`. Afterwards the block has the
    /// layout `to`, which must be larger and need no more alignment than a page.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub unsafe fn grow(data: *mut u8, from: Layout, to: Layout) -> *mut u8 {
        #[cfg(target_os = "linux")]
        if let Some((from, to)) = linux::mapped_size(from).zip(linux::mapped_size(to)) {
            // SAFETY: the block is a mapping of its own, of that size.
            let moved = unsafe { libc::mremap(data.cast(), from, to, libc::MREMAP_MAYMOVE) };
            if moved != libc::MAP_FAILED {
                return moved.cast();
            }
        }
        std::ptr::null_mut()
    }
}

// SAFETY: `alloc_zeroed` and `dealloc` both choose between `mmap` and `System` by the layout.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unsafe { self.alloc_zeroed(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        #[cfg(target_os = "linux")]
        if let Some(size) = linux::mapped_size(layout) {
            return linux::map(size);
        }
        // SAFETY: passed on to the caller.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        #[cfg(target_os = "linux")]
        if let Some(size) = linux::mapped_size(layout) {
            // SAFETY: `map` gave this block, and nothing uses it any more.
            unsafe { libc::munmap(data.cast(), size) };
            return;
        }
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(data, layout) }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::alloc::Layout;

    use super::HUGE_PAGE;

    /// A multiple of every ordinary page size.
    const PAGE: usize = 64 << 10;

    /// The size to map for a large block. A tail shorter than a huge page stays on ordinary pages.
    pub fn mapped_size(layout: Layout) -> Option<usize> {
        let is_large = layout.size() >= HUGE_PAGE && layout.align() <= HUGE_PAGE;
        is_large.then(|| layout.size().next_multiple_of(PAGE))
    }

    /// Maps zeroed memory that is aligned to a huge page. Returns null on failure.
    pub fn map(size: usize) -> *mut u8 {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and only its own ends are cut off.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), size + HUGE_PAGE, access, kind, -1, 0);
            if start == libc::MAP_FAILED {
                return std::ptr::null_mut();
            }
            let head = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
            if head > 0 {
                libc::munmap(start, head);
            }
            libc::munmap(start.add(head + size), HUGE_PAGE - head);
            // This fails where huge pages are switched off, and the block keeps ordinary pages.
            libc::madvise(start.add(head), size, libc::MADV_HUGEPAGE);
            start.add(head).cast()
        }
    }
}
