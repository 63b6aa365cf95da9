//! The default memory strategy.

use std::cmp::Reverse;

use foldhash::{HashMap, HashMapExt};
use tenon_plugin::MemoryBlock;

use super::{Change, MemoryStrategy, extent, peak, timeline};

/// The most orders of placement that are tried. Real graphs settle within a few rounds.
const ROUNDS: usize = 24;
/// Placed blocks are indexed by spans of this many steps, so that finding the blocks whose
/// lifetimes overlap a new block's does not scan every block.
const SPAN: usize = 16;
/// The budget of comparisons between blocks, over all rounds. Comparisons grow with the square of
/// the number of blocks alive at once, which is large in an unrolled loop.
const MAX_COMPARISONS: usize = 1 << 26;

/// Puts each block, largest first, at the lowest offset that is free for all of its life.
///
/// That can leave a block stranded above a gap that is too small for it. The block that sticks out
/// furthest is then moved to the front of the order, and the best of a few such tries is kept.
/// When about ten thousand blocks are alive at once, that search is too slow. A block then reuses
/// only the place of an earlier block of the same size.
#[derive(Debug, Clone, Copy, Default)]
pub struct GreedyPacking;

impl MemoryStrategy for GreedyPacking {
    fn offsets(&self, blocks: &[MemoryBlock]) -> Vec<usize> {
        let timeline = timeline(blocks);
        let affordable = MAX_COMPARISONS / comparisons(blocks, &timeline).max(1);
        if affordable == 0 {
            return recycle(blocks, &timeline);
        }
        let mut order: Vec<_> = (0..blocks.len()).filter(|&block| blocks[block].size > 0).collect();
        order.sort_by_key(|&block| (Reverse(blocks[block].size), *blocks[block].steps.start()));
        let least = peak(blocks, &timeline);
        let good_enough = least + least / 64;
        let mut offsets = first_fit(blocks, &order);
        let mut best = offsets.clone();
        for _ in 0..ROUNDS.min(affordable - 1) {
            if extent(blocks, &best) <= good_enough {
                break;
            }
            let top = extent(blocks, &offsets);
            order.sort_by_key(|&block| offsets[block] + blocks[block].size < top);
            offsets = first_fit(blocks, &order);
            if extent(blocks, &offsets) < extent(blocks, &best) {
                best.clone_from(&offsets);
            }
        }
        best
    }
}

/// Estimates how many comparisons one [`first_fit`] makes.
fn comparisons(blocks: &[MemoryBlock], timeline: &[Change]) -> usize {
    let (mut alive, mut comparisons) = (0, 0usize);
    for &Change { ends, block, .. } in timeline {
        if ends {
            alive -= 1;
        } else {
            alive += 1;
            let steps = &blocks[block].steps;
            comparisons = comparisons
                .saturating_add(alive + steps.end().saturating_sub(*steps.start()) / SPAN);
        }
    }
    comparisons
}

/// The linear-time fallback: each block reuses a freed place of the same size, or gets a new place.
fn recycle(blocks: &[MemoryBlock], timeline: &[Change]) -> Vec<usize> {
    let (mut offsets, mut top) = (vec![0; blocks.len()], 0);
    let mut free: HashMap<usize, Vec<usize>> = HashMap::new();
    for &Change { ends, block, .. } in timeline {
        let size = blocks[block].size;
        let places = free.entry(size).or_default();
        if ends {
            places.push(offsets[block]);
        } else {
            offsets[block] = places.pop().unwrap_or(top);
            top = top.max(offsets[block] + size);
        }
    }
    offsets
}

/// The placed blocks that are alive during one span.
#[derive(Default)]
struct Span {
    begun_earlier: Vec<usize>,
    beginning: Vec<usize>,
}

fn first_fit(blocks: &[MemoryBlock], order: &[usize]) -> Vec<usize> {
    let mut offsets = vec![0; blocks.len()];
    let mut spans: HashMap<usize, Span> = HashMap::new();
    let mut taken = Vec::new();
    for &block in order {
        let MemoryBlock { size, steps, .. } = &blocks[block];
        let meets = |other: &MemoryBlock| {
            other.steps.start() <= steps.end() && steps.start() <= other.steps.end()
        };
        let first = steps.start() / SPAN;
        for index in first..=steps.end() / SPAN {
            let Span { begun_earlier, beginning } = spans.entry(index).or_default();
            // A block that began before a later span was already seen in an earlier span.
            let earlier = if index == first { &begun_earlier[..] } else { &[] };
            let neighbours = earlier.iter().chain(&*beginning).filter(|&&it| meets(&blocks[it]));
            taken.extend(neighbours.map(|&it| (offsets[it], offsets[it] + blocks[it].size)));
            if index == first { beginning } else { begun_earlier }.push(block);
        }
        taken.sort_unstable();
        let mut offset = 0;
        for (start, end) in taken.drain(..) {
            if start >= offset + size {
                break;
            }
            offset = offset.max(end);
        }
        offsets[block] = offset;
    }
    offsets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::lay_out;

    #[test]
    fn the_results_of_a_long_loop_are_laid_out_without_comparing_them_all() {
        const TURNS: usize = 20_000;
        let turn = |step| [MemoryBlock::new(64, step..=TURNS), MemoryBlock::new(640, step..=step)];
        let blocks = Vec::from_iter((0..TURNS).flat_map(turn));
        assert!(comparisons(&blocks, &timeline(&blocks)) > MAX_COMPARISONS);
        assert_eq!(lay_out(&GreedyPacking, &blocks).unwrap().size, 64 * TURNS + 640);
    }
}
