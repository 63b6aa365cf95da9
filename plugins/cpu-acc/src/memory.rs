//! The layout of scratch memory, and outputs that threads share.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

/// The size of a cache line, and of the widest vector.
pub const CACHE_LINE: usize = 64;

/// The size of the scratch memory that holds parts of these sizes in bytes.
pub fn total_scratch<const N: usize>(sizes: [usize; N]) -> usize {
    sizes.iter().map(|size| size.next_multiple_of(CACHE_LINE)).sum()
}

/// Splits memory of [`total_scratch`] bytes into those parts, each on its own cache lines.
pub fn split_scratch<const N: usize>(mut scratch: &mut [u8], sizes: [usize; N]) -> [&mut [u8]; N] {
    sizes.map(|size| {
        let (part, rest) =
            std::mem::take(&mut scratch).split_at_mut(size.next_multiple_of(CACHE_LINE));
        scratch = rest;
        &mut part[..size]
    })
}

/// Casts a tensor's bytes to elements. Only an empty tensor may be misaligned.
pub fn elements<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

/// See [`elements`].
pub fn elements_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// Borrowed bytes that several threads write at once. A thread's share may be a block of columns,
/// which no slice can describe, so the writers must keep their shares apart themselves.
#[derive(Clone, Copy)]
pub struct SharedSlice<'a> {
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: the bytes can only be reached by unsafe code, which must rule out races.
unsafe impl Send for SharedSlice<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedSlice<'_> {}

impl<'a> SharedSlice<'a> {
    pub fn new<T: Pod>(values: &'a mut [T]) -> Self {
        Self { len: size_of_val(values), start: values.as_mut_ptr().cast(), borrow: PhantomData }
    }

    /// For an operand that a kernel only reads, but that in other jobs is the kernel's output.
    pub fn read_only(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len(), borrow: PhantomData }
    }

    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// Drops the first `count` bytes.
    pub fn skip(self, count: usize) -> Self {
        assert!(count <= self.len);
        Self { start: self.start.wrapping_add(count), len: self.len - count, ..self }
    }

    /// # Safety
    /// Nothing else may touch the range while the slice lives, and this must not be read-only.
    pub unsafe fn slice(self, range: Range<usize>) -> &'a mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is inside the borrow, and the caller vouches that it is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
