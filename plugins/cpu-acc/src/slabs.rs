//! Memory for packed weights, in blocks that are large enough for huge pages.
//!
//! A language model has hundreds of matrices that are each smaller than a huge page, and streams
//! all of them for every token. On ordinary pages that is slower, since each page misses the TLB.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tenon_plugin::Result;

use crate::machine::{Allocation, Machine};
use crate::memory::CACHE_LINE;

const HUGE_PAGE: usize = 2 << 20;

/// A slab is half as large as all earlier packings, but within these sizes. So a small network gets
/// none, and the unused end of the last is a small part of a large one.
const SLAB_SIZES: [usize; 2] = [2 * HUGE_PAGE, 16 * HUGE_PAGE];

/// A packing that would take more of a slab than one part in this many gets memory of its own.
const MIN_PIECES: usize = 4;

/// Hands out pieces of slabs. A slab is freed with the last of its pieces.
#[derive(Default)]
pub struct Slabs(Mutex<State>);

#[derive(Default)]
struct State {
    current: Weak<Slab>,
    /// The bytes of the current slab that have been handed out.
    used: usize,
    /// All the bytes that have ever been asked for.
    total: usize,
}

struct Slab {
    /// Owns the bytes, which are reached only through `start`.
    _memory: Allocation,
    start: *mut u8,
    size: usize,
}

// SAFETY: each piece has its own bytes, and borrows them as a `Box` would.
unsafe impl Send for Slab {}
// SAFETY: as for `Send`.
unsafe impl Sync for Slab {}

struct Piece {
    slab: Arc<Slab>,
    offset: usize,
    size: usize,
}

impl Slabs {
    pub fn allocate(&self, machine: &Machine, size: usize) -> Result<Allocation> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let slab_size = (state.total / 2 / HUGE_PAGE * HUGE_PAGE).min(SLAB_SIZES[1]);
        state.total = state.total.saturating_add(size);
        if slab_size < SLAB_SIZES[0] || size > slab_size / MIN_PIECES {
            return machine.services.allocate(size);
        }
        let slab = match state.current.upgrade() {
            Some(slab) if state.used + size <= slab.size => slab,
            _ => {
                // The host may have room for the packing alone.
                let Ok(mut memory) = machine.services.allocate(slab_size) else {
                    return machine.services.allocate(size);
                };
                let (start, size) = (memory.as_mut_ptr(), memory.len());
                let slab = Arc::new(Slab { _memory: memory, start, size });
                (state.current, state.used) = (Arc::downgrade(&slab), 0);
                slab
            }
        };
        let offset = state.used;
        state.used += size.next_multiple_of(CACHE_LINE);
        Ok(Box::new(Piece { slab, offset, size }))
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: these bytes lie inside the slab, and no other piece has them.
        unsafe { std::slice::from_raw_parts(self.slab.start.add(self.offset), self.size) }
    }
}

impl DerefMut for Piece {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.slab.start.add(self.offset), self.size) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::Caches;
    use crate::testing::{Threads, isas};

    #[test]
    fn pieces_are_zeroed_aligned_and_apart_and_free_their_slab() {
        let machine = Machine::new(isas().remove(0).1, Caches::detect(), Box::new(Threads(1)));
        let (slabs, mut pieces) = (Slabs::default(), Vec::new());
        let has_slab = || slabs.0.lock().unwrap().current.strong_count() > 0;
        for mark in 1..=30 {
            let mut piece = slabs.allocate(&machine, 700_001).unwrap();
            assert!(piece.iter().all(|&byte| byte == 0));
            assert_eq!((piece.len(), piece.as_ptr().addr() % CACHE_LINE), (700_001, 0));
            assert_eq!(has_slab(), mark > 12);
            piece.fill(mark);
            pieces.push(piece);
        }
        assert!((1..).zip(pieces).all(|(mark, piece)| piece.iter().all(|&byte| byte == mark)));
        assert!(!has_slab());
    }
}
