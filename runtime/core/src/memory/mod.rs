//! Working memory: where blocks lie, and where the bytes come from.

mod arena;
mod greedy;
mod huge_pages;
mod meter;
mod validate;

pub use arena::Allocator;
pub(crate) use arena::Arena;
pub use greedy::GreedyPacking;
pub(crate) use huge_pages::HugePages;
pub(crate) use meter::{Meter, MeteredBlocks};
use tenon_plugin::MemoryBlock;

use crate::{Error, Result};

/// The alignment of every block.
pub(crate) const ALIGNMENT: usize = 64;

/// Assigns offsets to blocks of working memory, both between subgraphs and in a workload's scratch.
pub trait MemoryStrategy: Send + Sync {
    /// The offset of each block. Sizes are multiples of 64, and offsets must be too. Blocks that
    /// share a step must not overlap. The runtime checks the answer.
    fn offsets(&self, blocks: &[MemoryBlock]) -> Vec<usize>;
}

/// Never reuses memory. This helps to tell whether a backend's bug depends on memory being reused.
#[derive(Debug, Clone, Copy, Default)]
pub struct NoReuse;

impl MemoryStrategy for NoReuse {
    fn offsets(&self, blocks: &[MemoryBlock]) -> Vec<usize> {
        let place =
            |end: &mut usize, block: &MemoryBlock| Some(std::mem::replace(end, *end + block.size));
        blocks.iter().scan(0, place).collect()
    }
}

/// A layout that has been validated.
pub(crate) struct Layout {
    pub offsets: Vec<usize>,
    pub size: usize,
    /// The most bytes that are needed at once, which no layout can go below.
    pub least: usize,
}

pub(crate) fn lay_out(strategy: &dyn MemoryStrategy, blocks: &[MemoryBlock]) -> Result<Layout> {
    let total = blocks
        .iter()
        .fold(0usize, |sum, block| sum.saturating_add(block.size).saturating_add(ALIGNMENT));
    if isize::try_from(total).is_err() {
        return Err(Error::OutOfMemory(total));
    }
    let rounded = |block: &MemoryBlock| {
        MemoryBlock::new(block.size.next_multiple_of(ALIGNMENT), block.steps.clone())
    };
    let blocks: Vec<_> = blocks.iter().map(rounded).collect();
    let offsets = strategy.offsets(&blocks);
    let timeline = timeline(&blocks);
    validate::check(&blocks, &timeline, &offsets).map_err(Error::MemoryStrategy)?;
    Ok(Layout { size: extent(&blocks, &offsets), least: peak(&blocks, &timeline), offsets })
}

fn extent(blocks: &[MemoryBlock], offsets: &[usize]) -> usize {
    blocks.iter().zip(offsets).map(|(block, offset)| offset + block.size).max().unwrap_or(0)
}

/// A block beginning or ending.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    step: usize,
    /// Ends sort after beginnings in the same step, since a block is alive during its last step.
    ends: bool,
    block: usize,
}

fn timeline(blocks: &[MemoryBlock]) -> Vec<Change> {
    let changes = |(block, MemoryBlock { steps, .. }): (usize, &MemoryBlock)| {
        [(*steps.start(), false), (*steps.end(), true)].map(|(step, ends)| Change {
            step,
            ends,
            block,
        })
    };
    let mut timeline: Vec<_> =
        blocks.iter().enumerate().filter(|(_, block)| block.size > 0).flat_map(changes).collect();
    timeline.sort_unstable();
    timeline
}

/// The most bytes that are needed at once.
pub(crate) fn least_size(blocks: &[MemoryBlock]) -> usize {
    peak(blocks, &timeline(blocks))
}

fn peak(blocks: &[MemoryBlock], timeline: &[Change]) -> usize {
    let mut alive = 0;
    let apply = |Change { ends, block, .. }| {
        alive = if ends { alive - blocks[block].size } else { alive + blocks[block].size };
        alive
    };
    timeline.iter().copied().map(apply).max().unwrap_or(0)
}
