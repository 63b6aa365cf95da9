//! Packs a schedule's host memory into one arena for each allocator.

use std::alloc::System;
use std::sync::{Arc, LazyLock};

use tenon_plugin::MemoryBlock;

use super::{Region, RegionSource, Schedule};
use crate::backend::Workload;
use crate::memory::{self, ALIGNMENT, Allocator};
use crate::{MemoryStrategy, Result};

pub(super) fn allocate(
    schedule: &mut Schedule,
    workloads: &[Arc<Workload>],
    strategy: &dyn MemoryStrategy,
) -> Result<()> {
    let last_step = schedule.steps.len();
    // One and the same, since a working memory has an arena for each allocator.
    static SYSTEM: LazyLock<Arc<dyn Allocator>> = LazyLock::new(|| Arc::new(System));
    let fallback = workloads.first().map_or_else(|| &*SYSTEM, |first| first.backend().allocator());
    let mut groups: Vec<(&Arc<dyn Allocator>, Vec<_>, Vec<_>)> = Vec::new();
    for (index, region) in schedule.regions.iter().enumerate() {
        let Some(block) = region.block_needed(last_step) else { continue };
        let allocator = region.owner.map_or(fallback, |part| workloads[part].backend().allocator());
        let group = groups
            .iter()
            .position(|(other, ..)| Arc::ptr_eq(other, allocator))
            .unwrap_or_else(|| {
                groups.push((allocator, Vec::new(), Vec::new()));
                groups.len() - 1
            });
        groups[group].1.push(index);
        groups[group].2.push(block);
    }
    let mut tightest = Vec::new();
    for (arena, (allocator, regions, blocks)) in groups.into_iter().enumerate() {
        let layout = memory::lay_out(strategy, &blocks)?;
        for (&region, offset) in regions.iter().zip(layout.offsets) {
            schedule.regions[region].block = Some((arena, offset));
        }
        schedule.arenas.push((allocator.clone(), layout.size));
        schedule.memory.planned += layout.size;
        tightest.extend(regions.into_iter().zip(blocks));
    }
    // For the lower bound, also leave out the gaps inside each workload's scratch.
    let mut slack = vec![0; schedule.regions.len()];
    for (task, workload) in schedule.tasks.iter().zip(workloads) {
        task.iter().for_each(|task| slack[task.scratch] = workload.slack);
    }
    let tighten = |(region, block): (usize, MemoryBlock)| {
        let size = block.size.saturating_sub(slack[region]).next_multiple_of(ALIGNMENT);
        MemoryBlock::new(size, block.steps)
    };
    schedule.memory.least = memory::least_size(&Vec::from_iter(tightest.into_iter().map(tighten)));
    Ok(())
}

impl Region {
    fn block_needed(&self, last_step: usize) -> Option<MemoryBlock> {
        let steps = match self.source {
            RegionSource::Constant(_) | RegionSource::Empty => return None,
            RegionSource::Port if self.alignment == 1 && self.over_read == 0 => return None,
            // A port's copy is filled before the first step or read after the last.
            RegionSource::Port => 0..=last_step,
            RegionSource::Arena | RegionSource::Export(_) => self.steps.clone()?,
        };
        let padding = self.over_read + self.alignment.saturating_sub(ALIGNMENT);
        Some(MemoryBlock::new(self.size.saturating_add(padding), steps))
    }
}
