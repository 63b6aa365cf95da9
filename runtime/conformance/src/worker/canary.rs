//! Guards the memory that the host gives a backend: its scratch, the copies of tensors that it may
//! read past the end of, and whatever it allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tenon::{GreedyPacking, MemoryBlock, MemoryStrategy};

use super::guarded::{CANARY, last_written};

const GAP: usize = 256;
/// That of the runtime's blocks. It allocates this much more than they need, and aligns by hand.
const BLOCK_ALIGNMENT: usize = 64;

/// An allocator that puts canaries around all that it gives.
#[derive(Default)]
pub(super) struct CanaryAllocator {
    /// By address.
    live: Mutex<BTreeMap<usize, Layout>>,
    /// The last layout that was made, which after a load is that of a run's working memory.
    blocks: Mutex<Vec<Range<usize>>>,
    was_overrun: AtomicBool,
}

/// Packs blocks as usual, but with a gap before each.
pub(super) struct GappedPacking(pub Arc<CanaryAllocator>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MemoryStrategy for GappedPacking {
    fn offsets(&self, blocks: &[MemoryBlock]) -> Vec<usize> {
        let widen = |block: &MemoryBlock| MemoryBlock::new(block.size + GAP, block.steps.clone());
        let mut offsets = GreedyPacking.offsets(&Vec::from_iter(blocks.iter().map(widen)));
        offsets.iter_mut().for_each(|offset| *offset += GAP);
        let ranges = offsets.iter().zip(blocks).map(|(&start, block)| start..start + block.size);
        *lock(&self.0.blocks) = ranges.collect();
        offsets
    }
}

/// The layout with a margin on each side, and that margin.
fn with_margins(layout: Layout) -> Option<(Layout, usize)> {
    let margin = GAP.max(layout.align());
    let size = layout.size().checked_add(2 * margin)?;
    Some((Layout::from_size_align(size, layout.align()).ok()?, margin))
}

// SAFETY: each allocation lies within one of the system's, at an offset that keeps its alignment.
unsafe impl GlobalAlloc for CanaryAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some((wider, margin)) = with_margins(layout) else { return std::ptr::null_mut() };
        // SAFETY: the size is not zero, and all that is written lies within it.
        unsafe {
            let start = System.alloc(wider);
            if start.is_null() {
                return start;
            }
            start.write_bytes(CANARY, wider.size());
            lock(&self.live).insert(start.add(margin).expose_provenance(), layout);
            start.add(margin)
        }
    }

    unsafe fn dealloc(&self, data: *mut u8, _: Layout) {
        // The layout is taken from the record, so that a backend's wrong one does no harm.
        let layout = lock(&self.live).remove(&data.addr());
        let Some((wider, margin)) = layout.and_then(with_margins) else { return };
        // SAFETY: `alloc` made this allocation, with these margins.
        unsafe {
            let all = std::slice::from_raw_parts(data.sub(margin), wider.size());
            let margins = [&all[..margin], &all[wider.size() - margin..]];
            let is_overrun = margins.into_iter().any(|margin| last_written(margin).is_some());
            self.was_overrun.fetch_or(is_overrun, Ordering::Relaxed);
            System.dealloc(data.sub(margin), wider);
        }
    }
}

impl CanaryAllocator {
    pub fn live_bytes(&self) -> usize {
        lock(&self.live).values().map(Layout::size).sum()
    }

    /// Whether memory that was freed since the last call had been written past.
    pub fn take_overrun(&self) -> bool {
        self.was_overrun.swap(false, Ordering::Relaxed)
    }

    /// Shows `visit` the working memory of the one network that is loaded, and its blocks.
    ///
    /// # Safety
    ///
    /// No run may be in progress.
    unsafe fn with_arena<T>(
        &self,
        visit: impl FnOnce(&mut [u8], &[Range<usize>]) -> T,
    ) -> Option<T> {
        let (blocks, live) = (lock(&self.blocks), lock(&self.live));
        let size = blocks.iter().map(|block| block.end).max()?;
        let arena = Layout::array::<u8>(size + BLOCK_ALIGNMENT).ok()?;
        let (address, _) = live.iter().find(|(_, layout)| **layout == arena)?;
        let start =
            std::ptr::with_exposed_provenance_mut(address.next_multiple_of(BLOCK_ALIGNMENT));
        // SAFETY: it is alive while the list is locked, and unused by the caller's promise.
        Some(visit(unsafe { std::slice::from_raw_parts_mut(start, size + GAP) }, &blocks))
    }

    /// Fills the working memory with canaries, since a run may assume nothing of what is in it.
    /// Says whether there is any.
    ///
    /// # Safety
    ///
    /// No run may be in progress.
    pub unsafe fn poison(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.with_arena(|arena, _| arena.fill(CANARY)) }.is_some()
    }

    /// What a run has done to poisoned working memory that it should not have. `copies` are the
    /// names and right contents of the tensors that the runtime keeps there, so aligned.
    ///
    /// # Safety
    ///
    /// No run may be in progress.
    pub unsafe fn trespass(&self, copies: &[(&str, &[u8])], alignment: usize) -> Option<String> {
        let inspect = |arena: &mut [u8], blocks: &[Range<usize>]| {
            let holds = |block: &Range<usize>, bytes: &[u8]| {
                let block = &arena[block.clone()];
                let aligned = block.get(block.as_ptr().align_offset(alignment)..);
                aligned.and_then(|block| block.strip_prefix(bytes)).map(last_written) == Some(None)
            };
            let is_lost =
                |(_, bytes): &&(&str, &[u8])| !blocks.iter().any(|block| holds(block, bytes));
            if let Some((name, _)) = copies.iter().find(is_lost) {
                return Some(format!("it wrote where it may only read, in or after `{name}`"));
            }
            blocks.iter().for_each(|block| arena[block.clone()].fill(CANARY));
            last_written(arena).map(|_| "it wrote outside its scratch and its tensors".into())
        };
        // SAFETY: the caller's promise.
        unsafe { self.with_arena(inspect) }.flatten()
    }
}
