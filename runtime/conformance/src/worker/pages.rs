//! Whole pages of memory. On Unix, the page before them and the one after cannot be touched.

pub(super) use system::{Pages, page_size};

#[cfg(unix)]
mod system {
    use std::ptr::null_mut;

    use libc::{MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};

    pub struct Pages {
        start: *mut u8,
        size: usize,
    }

    // SAFETY: it owns its mapping, as a `Box<[u8]>` owns its bytes.
    unsafe impl Send for Pages {}
    // SAFETY: as above.
    unsafe impl Sync for Pages {}

    pub fn page_size() -> usize {
        // SAFETY: it only reads a setting.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    impl Pages {
        /// `size` is a multiple of the page size.
        pub fn new(size: usize) -> Self {
            let (whole, flags) = (size + 2 * page_size(), MAP_PRIVATE | MAP_ANON);
            // SAFETY: a new anonymous mapping overlaps nothing.
            let mapping = unsafe { libc::mmap(null_mut(), whole, PROT_NONE, flags, -1, 0) };
            assert!(mapping != MAP_FAILED, "no memory for a case's tensor");
            let mut pages = Self { start: mapping.cast::<u8>().wrapping_add(page_size()), size };
            pages.set_writable(true);
            pages
        }

        pub fn set_writable(&mut self, writable: bool) {
            let access = if writable { PROT_READ | PROT_WRITE } else { PROT_READ };
            // SAFETY: the pages are this mapping's own, and nothing borrows them.
            let status = unsafe { libc::mprotect(self.start.cast(), self.size, access) };
            assert_eq!(status, 0, "no memory for a case's tensor");
        }

        pub fn bytes(&self) -> &[u8] {
            // SAFETY: they are mapped and readable for as long as `self` lives.
            unsafe { std::slice::from_raw_parts(self.start, self.size) }
        }

        pub fn bytes_mut(&mut self) -> &mut [u8] {
            // SAFETY: as above; writing to them while they are read-only is a signal, no more.
            unsafe { std::slice::from_raw_parts_mut(self.start, self.size) }
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            let mapping = self.start.wrapping_sub(page_size());
            // SAFETY: this is the mapping that `new` made.
            unsafe { libc::munmap(mapping.cast(), self.size + 2 * page_size()) };
        }
    }
}

#[cfg(not(unix))]
mod system {
    pub struct Pages {
        storage: Vec<u8>,
        range: std::ops::Range<usize>,
    }

    pub fn page_size() -> usize {
        4096
    }

    impl Pages {
        pub fn new(size: usize) -> Self {
            let storage = vec![0; size + 3 * page_size()];
            let start = page_size() + storage.as_ptr().align_offset(page_size());
            Self { storage, range: start..start + size }
        }

        pub fn set_writable(&mut self, _: bool) {}

        pub fn bytes(&self) -> &[u8] {
            &self.storage[self.range.clone()]
        }

        pub fn bytes_mut(&mut self) -> &mut [u8] {
            &mut self.storage[self.range.clone()]
        }
    }
}
