//! Memory for packed weights, in blocks that are large enough for huge pages.
//!
//! A language model has hundreds of matrices that are each smaller than a huge page, and streams
//! all of them for every token. On ordinary pages that is slower, since each page misses the TLB.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tenon_plugin::Result;

use crate::machine::{Allocation, Machine};
use crate::memory::CACHE_LINE;

const HUGE_PAGE: usize = 2 << 20;

/// A slab is half as large as all packings that are alive, but within these sizes. So a small
/// network gets none, and the unused end of the last is a small part of a large one.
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
    /// The bytes of all pieces that have not been dropped.
    alive: Arc<AtomicUsize>,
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

impl Slab {
    fn new(machine: &Machine, size: usize) -> Result<Arc<Self>> {
        let mut memory = machine.services.allocate(size)?;
        let (start, size) = (memory.as_mut_ptr(), memory.len());
        Ok(Arc::new(Self { _memory: memory, start, size }))
    }
}

struct Piece {
    slab: Arc<Slab>,
    offset: usize,
    size: usize,
    alive: Arc<AtomicUsize>,
}

impl Slabs {
    pub fn allocate(&self, machine: &Machine, size: usize) -> Result<Allocation> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (slab, offset) = match state.share(machine, size) {
            Some(shared) => shared,
            None => (Slab::new(machine, size)?, 0),
        };
        state.alive.fetch_add(size, Relaxed);
        Ok(Box::new(Piece { slab, offset, size, alive: state.alive.clone() }))
    }
}

impl State {
    /// A shared slab and an offset in it, or nothing if the packing should have memory of its own.
    fn share(&mut self, machine: &Machine, size: usize) -> Option<(Arc<Slab>, usize)> {
        let slab_size = (self.alive.load(Relaxed) / 2 / HUGE_PAGE * HUGE_PAGE).min(SLAB_SIZES[1]);
        if slab_size < SLAB_SIZES[0] || size > slab_size / MIN_PIECES {
            return None;
        }
        let slab = match self.current.upgrade() {
            Some(slab) if self.used + size <= slab.size => slab,
            _ => {
                // If this fails, the host may still have room for the packing alone.
                let slab = Slab::new(machine, slab_size).ok()?;
                (self.current, self.used) = (Arc::downgrade(&slab), 0);
                slab
            }
        };
        let offset = self.used;
        self.used += size.next_multiple_of(CACHE_LINE);
        Some((slab, offset))
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.alive.fetch_sub(self.size, Relaxed);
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

    #[test]
    fn a_small_network_gets_no_slab_however_often_it_packs() {
        let machine = Machine::new(isas().remove(0).1, Caches::detect(), Box::new(Threads(1)));
        let slabs = Slabs::default();
        for _ in 0..100 {
            let _piece = slabs.allocate(&machine, 700_001).unwrap();
            assert_eq!(slabs.0.lock().unwrap().current.strong_count(), 0);
        }
    }
}
