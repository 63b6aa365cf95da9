//! The keys and values of a head, cut into blocks that stay in the L2 cache.

use std::ops::Range;

use crate::gemm::DynamicGemm;
use crate::kernels::{MAX_PANEL_LANES, TILE_MULTIPLE};
use crate::machine::Machine;

/// Some consecutive keys, with their values.
pub struct KeyBlock {
    pub sources: Range<usize>,
    pub keys: DynamicGemm,
    pub values: DynamicGemm,
}

impl KeyBlock {
    /// The key blocks, of which the first is the longest, and how many queries are taken at once.
    pub fn cut(
        machine: &Machine,
        [length, sources]: [usize; 2],
        [depth, width]: [usize; 2],
    ) -> (Vec<Self>, usize) {
        // A quarter of the cache for a key block, and as much for its scores.
        let capacity = machine.caches.l2 / 4 / size_of::<f32>();
        let count = sources.div_ceil((capacity / (depth + width)).max(2 * MAX_PANEL_LANES));
        let size = sources.div_ceil(count).next_multiple_of(MAX_PANEL_LANES).min(sources);
        // Each block of queries fetches every key block. If there are several, take more queries.
        let most = if size < sources { 4 } else { 2 };
        let block = ((capacity / size / TILE_MULTIPLE).clamp(1, most) * TILE_MULTIPLE).min(length);
        let key_block = |first: usize| {
            let count = size.min(sources - first);
            let mut keys = DynamicGemm::new(machine, [block, depth, count], true);
            let mut values = DynamicGemm::new(machine, [block, count, width], false);
            (keys.streams, values.streams) = (size < sources, size < sources);
            values.accumulates = first > 0;
            Self { sources: first..first + count, keys, values }
        };
        ((0..sources).step_by(size).map(key_block).collect(), block)
    }

    /// The words of the packed keys, and then the values.
    pub fn words(&self) -> usize {
        self.keys.words() + self.values.words()
    }

    /// Packs this block's part of a head's `keys` and `values`.
    pub fn pack(&self, [keys, values]: [&[u32]; 2], packed: &mut [u32]) {
        let (first, (for_keys, for_values)) =
            (self.sources.start, packed.split_at_mut(self.keys.words()));
        self.keys.pack_all(&keys[first * self.keys.depth..], for_keys);
        self.values.pack_all(&values[first * self.values.columns..], for_values);
    }
}
