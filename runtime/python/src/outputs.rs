//! Memory for outputs, which later runs reuse once Python has dropped the arrays.
//!
//! Fresh memory must be cleared and faulted in. A decoder that returns its whole cache for each
//! token would spend more time on that than on its attention.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tenon::{DataType, Tensor, TensorInfo};

/// The allocator is quick enough for smaller outputs.
const LEAST_REUSED: usize = 16 << 10;

/// Holds at most as much as the latest run's outputs took.
#[derive(Default)]
pub struct OutputPool(Arc<Mutex<Spare>>);

#[derive(Default)]
struct Spare {
    /// The oldest first.
    blocks: VecDeque<Tensor>,
    bytes: usize,
    most_bytes: usize,
}

/// Memory with arbitrary content, which goes back to its pool when it is dropped.
pub struct Block {
    /// Empty only while it is dropped.
    bytes: Option<Tensor>,
    pool: Option<Weak<Mutex<Spare>>>,
}

impl OutputPool {
    /// A block of at least `size` bytes.
    pub fn take(&self, size: usize) -> tenon::Result<Block> {
        let allocate = |size| Tensor::zeros(TensorInfo::new(DataType::Uint8, [size]));
        if size < LEAST_REUSED {
            return Ok(allocate(size)?.into());
        }
        let spare = self.spare().take(size);
        // The headroom lets an output that grows with each run keep its block for a while.
        let fresh = || allocate(size.saturating_add(size / 4)).or_else(|_| allocate(size));
        Ok(Block {
            bytes: Some(spare.map_or_else(fresh, Ok)?),
            pool: Some(Arc::downgrade(&self.0)),
        })
    }

    /// Notes the blocks that a run has taken.
    pub fn end_run<'a>(&self, blocks: impl Iterator<Item = &'a Block>) {
        let pooled = blocks.filter(|block| block.pool.is_some()).flat_map(|block| &block.bytes);
        let mut spare = self.spare();
        spare.most_bytes = pooled.map(|block| block.bytes().len()).sum();
        spare.trim();
    }

    fn spare(&self) -> MutexGuard<'_, Spare> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Spare {
    /// If no block fits, frees as much as a new one takes, so that the pool never adds to the peak.
    fn take(&mut self, size: usize) -> Option<Tensor> {
        let fits = |block: &Tensor| (size..=size.saturating_mul(2)).contains(&block.bytes().len());
        let Some(place) = self.blocks.iter().rposition(fits) else {
            self.trim_to(self.bytes.saturating_sub(size));
            return None;
        };
        let block = self.blocks.remove(place)?;
        self.bytes -= block.bytes().len();
        Some(block)
    }

    fn trim(&mut self) {
        self.trim_to(self.most_bytes);
    }

    fn trim_to(&mut self, most: usize) {
        while self.bytes > most
            && let Some(block) = self.blocks.pop_front()
        {
            self.bytes -= block.bytes().len();
        }
    }
}

impl Block {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes.as_mut().map_or(&mut [], Tensor::bytes_mut)
    }
}

impl From<Tensor> for Block {
    fn from(tensor: Tensor) -> Self {
        Self { bytes: Some(tensor), pool: None }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // Never waits: in a forked child, a thread that is gone may hold the lock.
        if let Some(pool) = self.pool.as_ref().and_then(Weak::upgrade)
            && let Ok(mut spare) = pool.try_lock()
            && let Some(block) = self.bytes.take()
        {
            spare.bytes += block.bytes().len();
            spare.blocks.push_back(block);
            spare.trim();
        }
    }
}
