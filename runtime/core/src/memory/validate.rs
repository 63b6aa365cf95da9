//! Checks a memory strategy's answer.

use std::collections::BTreeMap;

use tenon_plugin::MemoryBlock;

use super::{ALIGNMENT, Change};

pub(super) fn check(
    blocks: &[MemoryBlock],
    timeline: &[Change],
    offsets: &[usize],
) -> Result<(), String> {
    if offsets.len() != blocks.len() {
        return Err(format!("it gave {} offsets for {} blocks", offsets.len(), blocks.len()));
    }
    for (block, &offset) in offsets.iter().enumerate() {
        if !offset.is_multiple_of(ALIGNMENT) || isize::try_from(offset).is_err() {
            return Err(format!(
                "block {block} is at {offset}, which is no multiple of {ALIGNMENT} in range"
            ));
        }
    }
    let mut alive = BTreeMap::new();
    for &Change { step, ends, block } in timeline {
        let start = offsets[block];
        if ends {
            alive.remove(&start);
            continue;
        }
        // Live blocks are disjoint, so it is enough to test the last one that starts below our end.
        let below = alive.range(..start + blocks[block].size).next_back();
        if let Some((_, other)) =
            below.filter(|&(at, &other): &(_, &usize)| at + blocks[other].size > start)
        {
            return Err(format!("blocks {other} and {block} overlap at step {step}"));
        }
        alive.insert(start, block);
    }
    Ok(())
}
