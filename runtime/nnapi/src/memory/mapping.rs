//! Memory that a client gives as a descriptor.

use std::ffi::c_int;
use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, Weak};

use memmap2::{MmapOptions, MmapRaw};
use tenon::SharedMemory;

use super::Imports;
use crate::error::{Result, Status, ensure};
use crate::lock;

/// Where a byte is: the device and the inode of its file, and its offset there. Two mappings of one
/// file have the same bytes at different addresses. Any other byte has no file, and goes by its address.
pub type Location = (Option<(u64, u64)>, usize);

/// Of a client's buffer.
pub fn locations(raw: *mut [u8]) -> Range<Location> {
    (None, raw.addr())..(None, raw.addr().saturating_add(raw.len()))
}

pub struct Mapping {
    file: File,
    /// That of a regular file. All the memories that come from one device file share its inode.
    inode: Option<(u64, u64)>,
    /// Where `map` begins in the file.
    offset: usize,
    map: MmapRaw,
    is_writable: bool,
    /// The compilations that have registered parts of it.
    importers: Mutex<Vec<Weak<Imports>>>,
}

/// A part of a mapping.
#[derive(Clone)]
pub struct Region {
    pub mapping: Arc<Mapping>,
    range: Range<usize>,
}

impl Mapping {
    /// # Safety
    ///
    /// The memory must not shrink, and must be used as the API says: nobody writes what a model or
    /// an execution reads, or touches what an execution writes.
    pub unsafe fn new(
        file: OwnedFd,
        offset: usize,
        size: usize,
        protection: c_int,
    ) -> Result<Self> {
        let (file, allowed) = (File::from(file), libc::PROT_READ | libc::PROT_WRITE);
        ensure!(
            protection != 0 && protection & !allowed == 0,
            "the protection must be PROT_READ, PROT_WRITE or both"
        );
        let regular = file.metadata().ok().filter(|it| it.is_file());
        // A mapping may pass the end of a file, and reading there would kill the process.
        let length = regular.as_ref().map_or(u64::MAX, |it| it.len());
        ensure!(
            size > 0 && offset.checked_add(size).is_some_and(|end| end as u64 <= length),
            "the descriptor has no {size} bytes from byte {offset} on"
        );
        let is_writable = protection & libc::PROT_WRITE != 0;
        let mut options = MmapOptions::new();
        options.offset(offset as u64).len(size);
        let map =
            if is_writable { options.map_raw(&file) } else { options.map_raw_read_only(&file) };
        let map = map.map_err(|why| Status::Unmappable.because(why).about("cannot map it"))?;
        let inode = regular.map(|it| (it.dev(), it.ino()));
        Ok(Self { file, inode, offset, map, is_writable, importers: Mutex::default() })
    }

    pub fn whole(self: &Arc<Self>) -> Region {
        Region { mapping: self.clone(), range: 0..self.map.len() }
    }

    pub fn region(self: &Arc<Self>, offset: usize, length: usize) -> Result<Region> {
        let (size, end) = (self.map.len(), offset.saturating_add(length));
        ensure!(end <= size, "a memory of {size} bytes has no {length} from byte {offset} on");
        Ok(Region { mapping: self.clone(), range: offset..end })
    }

    /// All of the descriptor's memory, for `imports` to register and to forget when this is freed.
    pub(super) fn share_with(&self, imports: &Arc<Imports>) -> Result<SharedMemory> {
        let mut importers = lock(&self.importers);
        importers.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(imports));
        importers.push(Arc::downgrade(imports));
        let file = self.file.try_clone().map_err(|why| Status::OpFailed.because(why))?.into();
        // SAFETY: the promise made to `new`.
        Ok(unsafe {
            match self.is_writable {
                true => SharedMemory::from_descriptor(file),
                false => SharedMemory::from_read_only_descriptor(file),
            }
        }?)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let importers = std::mem::take(&mut *lock(&self.importers));
        importers.iter().filter_map(Weak::upgrade).for_each(|imports| imports.forget(self));
    }
}

impl Region {
    pub fn as_raw(&self) -> *mut [u8] {
        let start = self.mapping.map.as_mut_ptr().wrapping_add(self.range.start);
        std::ptr::slice_from_raw_parts_mut(start, self.range.len())
    }

    /// Where it begins in the descriptor's memory.
    pub(super) fn offset_in_file(&self) -> usize {
        self.mapping.offset + self.range.start
    }

    pub fn locations(&self) -> Range<Location> {
        let (inode, start) = (self.mapping.inode, self.offset_in_file());
        match inode {
            Some(_) => (inode, start)..(inode, start + self.range.len()),
            None => locations(self.as_raw()),
        }
    }

    pub fn check_writable(&self) -> Result {
        ensure!(self.mapping.is_writable, "the memory was made without PROT_WRITE");
        Ok(())
    }

    /// Replaces all of it.
    pub(super) fn write(&self, bytes: &[u8]) -> Result {
        self.check_writable()?;
        let (size, found) = (self.range.len(), bytes.len());
        ensure!(size == found, "the source has {found} bytes, and the target {size}");
        // SAFETY: the region is mapped for writing, and the client keeps others away from it.
        unsafe { self.as_raw().cast::<u8>().copy_from(bytes.as_ptr(), size) };
        Ok(())
    }
}

impl AsRef<[u8]> for Region {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the region is mapped, and the client does not write it while it is in use.
        unsafe { &*self.as_raw() }
    }
}
