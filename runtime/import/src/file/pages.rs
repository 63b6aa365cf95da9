//! The memory that large constants are read into.
//!
//! Clearing fresh pages takes longer than reading a file into them. A backend loads, packs and
//! drops one tensor after another, often of one size, so each can take over the pages of the last.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use memmap2::MmapMut;

use super::zeroed_pages;
use crate::Result;

/// Larger pages are never kept, since they could raise the peak of memory by their size.
const MAX_SPARE: usize = 16 << 20;

thread_local! {
    static SCOPES: Cell<usize> = const { Cell::new(0) };
    /// The last scope empties it, so the thread needs no destructor.
    static SPARE: Cell<ManuallyDrop<Option<MmapMut>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn replace_spare(pages: Option<MmapMut>) -> Option<MmapMut> {
    ManuallyDrop::into_inner(SPARE.replace(ManuallyDrop::new(pages)))
}

/// While this lives, its thread keeps the pages of the last large constant that it has dropped.
#[doc(hidden)]
pub struct PageReuse(PhantomData<*const ()>);

impl PageReuse {
    /// Scopes may nest.
    pub fn begin() -> Self {
        SCOPES.set(SCOPES.get() + 1);
        Self(PhantomData)
    }
}

impl Drop for PageReuse {
    fn drop(&mut self) {
        SCOPES.set(SCOPES.get() - 1);
        if SCOPES.get() == 0 {
            replace_spare(None);
        }
    }
}

/// A mapping of its own, which is `None` only while it is dropped.
pub(super) struct Pages(Option<MmapMut>);

impl Pages {
    /// `fill` must write every byte.
    pub fn new(size: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let spare = replace_spare(None).filter(|pages| pages.len() == size);
        let mut pages = spare.map_or_else(|| zeroed_pages(size), Ok)?;
        // This fails where huge pages are switched off, and the copy keeps ordinary pages.
        #[cfg(target_os = "linux")]
        drop(pages.advise(memmap2::Advice::HugePage));
        fill(&mut pages)?;
        Ok(Self(Some(pages)))
    }
}

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if SCOPES.get() > 0 && self.as_ref().len() <= MAX_SPARE {
            replace_spare(self.0.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Marks new pages of this size, and gives the mark that they had.
    fn remark(size: usize, mut mark: u8) -> u8 {
        let swap = |bytes: &mut [u8]| {
            std::mem::swap(&mut bytes[0], &mut mark);
            Ok(())
        };
        drop(Pages::new(size, swap).unwrap());
        mark
    }

    #[test]
    fn pages_pass_on_only_within_a_scope_and_at_one_size() {
        let scope = PageReuse::begin();
        assert_eq!([remark(4096, 1), remark(4096, 2), remark(8192, 3)], [0, 1, 0]);
        drop(scope);
        assert_eq!([remark(8192, 4), remark(8192, 5)], [0, 0]);
    }
}
