//! A tensor's bytes between guard regions.

use std::ops::Range;
use std::sync::Mutex;

use super::pages::{Pages, page_size};

/// What guard regions and unwritten outputs hold. As any float it is huge, so that it shows.
pub(super) const CANARY: u8 = 0xfb;
const MARGIN: usize = 1024;

/// Mapping pages takes longer than most cases do.
static SPARE: Mutex<Vec<Pages>> = Mutex::new(Vec::new());
const MOST_SPARE: usize = 64;
const LARGEST_SPARE: usize = 1 << 20;

/// Where in its pages a tensor lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// With canaries on both sides, and no better aligned than it must be.
    Middle,
    End,
    Start,
}

pub(super) struct Guarded {
    /// There until it is dropped.
    pages: Option<Pages>,
    range: Range<usize>,
    is_sealed: bool,
}

impl Guarded {
    /// Holds canaries at first. `alignment` is a power of two, up to a page.
    pub fn new(size: usize, alignment: usize, fit: Fit) -> Self {
        let lead = (MARGIN.next_multiple_of(2 * alignment)) + alignment;
        let room = (lead + size + MARGIN).next_multiple_of(page_size());
        let spare = SPARE.lock().ok().and_then(|mut spare| {
            let index = spare.iter().position(|pages| pages.bytes().len() == room)?;
            Some(spare.remove(index))
        });
        let mut pages = spare.unwrap_or_else(|| Pages::new(room));
        pages.bytes_mut().fill(CANARY);
        let start = match fit {
            Fit::Middle => lead,
            Fit::End => room - size.next_multiple_of(alignment),
            Fit::Start => 0,
        };
        Self { pages: Some(pages), range: start..start + size, is_sealed: false }
    }

    pub fn holding(bytes: &[u8], alignment: usize, fit: Fit) -> Self {
        let mut guarded = Self::new(bytes.len(), alignment, fit);
        guarded.bytes_mut().copy_from_slice(bytes);
        guarded
    }

    /// Makes it read-only, which also shows a write that is undone again.
    pub fn seal(&mut self) {
        self.pages.iter_mut().for_each(|pages| pages.set_writable(false));
        self.is_sealed = true;
    }

    fn all(&self) -> &[u8] {
        self.pages.as_ref().map_or(&[], Pages::bytes)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.pages.as_mut().map_or(&mut [], |pages| &mut pages.bytes_mut()[self.range.clone()])
    }

    /// How far outside the tensor something was written, if it was.
    pub fn trespass(&self) -> Option<String> {
        let (before, after) = (&self.all()[..self.range.start], &self.all()[self.range.end..]);
        let past = last_written(after).map(|last| format!("{} bytes past the end of", last + 1));
        past.or_else(|| {
            let first = last_written(before).and(before.iter().position(|&byte| byte != CANARY))?;
            Some(format!("{} bytes before the start of", before.len() - first))
        })
    }
}

/// The place of the last byte that is no canary.
pub(super) fn last_written(bytes: &[u8]) -> Option<usize> {
    const UNTOUCHED: &[u8] = &[CANARY; 1024];
    if bytes.chunks(UNTOUCHED.len()).all(|chunk| *chunk == UNTOUCHED[..chunk.len()]) {
        return None;
    }
    bytes.iter().rposition(|&byte| byte != CANARY)
}

impl AsRef<[u8]> for Guarded {
    fn as_ref(&self) -> &[u8] {
        &self.all()[self.range.clone()]
    }
}

impl AsMut<[u8]> for Guarded {
    fn as_mut(&mut self) -> &mut [u8] {
        self.bytes_mut()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let (Some(mut pages), Ok(mut spare)) = (self.pages.take(), SPARE.lock()) else { return };
        if pages.bytes().len() > LARGEST_SPARE {
            return;
        }
        if self.is_sealed {
            pages.set_writable(true);
        }
        if spare.len() == MOST_SPARE {
            spare.remove(0);
        }
        spare.push(pages);
    }
}

/// Bytes in pages of their own, so that a use of them after they are dropped is a crash.
pub(super) struct Transient(Pages, usize);

impl Transient {
    pub fn holding(bytes: &[u8]) -> Self {
        let mut pages = Pages::new(bytes.len().max(1).next_multiple_of(page_size()));
        pages.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        Self(pages, bytes.len())
    }
}

impl AsRef<[u8]> for Transient {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes()[..self.1]
    }
}
