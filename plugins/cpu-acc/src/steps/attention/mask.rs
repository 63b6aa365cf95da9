//! Reads a query's row of the mask, and finds the keys that the row leaves to the query.

use std::ops::Range;

use tenon_plugin::graph::layers::Attention;

use super::KEY_BLOCK;
use super::operands::{Operands, blocks};

/// The index in the mask of a query's first term.
#[derive(Clone, Copy, PartialEq)]
pub struct MaskRow(usize);

pub fn hides(term: f32) -> bool {
    term <= Attention::HIDING_MASK
}

impl<'a> Operands<'a> {
    /// `None` if there is no mask.
    pub fn mask_row(&self, head: usize, position: usize) -> Option<MaskRow> {
        let [by_batch, by_head, by_query, _] = self.problem.mask?;
        let heads = self.problem.groups * self.problem.heads_per_group;
        Some(MaskRow(head / heads * by_batch + head % heads * by_head + position * by_query))
    }

    /// The row's terms for at most a block of keys.
    pub fn terms<'b>(&self, row: MaskRow, keys: &Range<usize>, buffer: &'b mut [f32]) -> &'b [f32]
    where
        'a: 'b,
    {
        if let Some([.., 0]) = self.problem.mask {
            let term = self.floats(self.stored(3, row.0, 1), buffer)[0];
            buffer[..keys.len()].fill(term);
            return &buffer[..keys.len()];
        }
        self.floats(self.stored(3, row.0 + keys.start, keys.len()), buffer)
    }

    /// The terms of `count` consecutive queries from `row` on, and the distance between their rows.
    pub fn term_rows<'b>(
        &self,
        (row, count): (MaskRow, usize),
        keys: &Range<usize>,
        buffer: &'b mut [f32],
    ) -> (&'b [f32], usize)
    where
        'a: 'b,
    {
        let [.., by_query, by_key] = self.problem.mask.unwrap_or_default();
        if by_key == 1 && self.problem.element_size() == 4 {
            let stored = self.stored(3, row.0 + keys.start, (count - 1) * by_query + keys.len());
            return (self.floats(stored, buffer), by_query);
        }
        for (query, buffer) in buffer.chunks_mut(KEY_BLOCK).take(count).enumerate() {
            // The other kinds of mask are widened or repeated into the buffer.
            self.terms(MaskRow(row.0 + query * by_query), keys, buffer);
        }
        (buffer, KEY_BLOCK)
    }

    /// `keys`, without those at both ends that the row hides, as in a causal or padding mask. If it
    /// hides them all, then its own values decide the weights, and all keys stay.
    pub fn trim(&self, row: MaskRow, keys: Range<usize>) -> Range<usize> {
        let mut buffer = [0.0; KEY_BLOCK];
        let mut find = |block: Range<usize>, from_end: bool| {
            let mut terms = self.terms(row, &block, &mut buffer).iter();
            // Unlike a search, a loop without an exit is vectorized.
            if terms.clone().fold(true, |all, &term| all & hides(term)) {
                return None;
            }
            let is_seen = |&term: &f32| !hides(term);
            let place = if from_end { terms.rposition(is_seen) } else { terms.position(is_seen) };
            Some(block.start + place?)
        };
        let Some(first) = blocks(keys.clone()).find_map(|block| find(block, false)) else {
            return keys;
        };
        first..blocks(keys).rev().find_map(|block| find(block, true)).unwrap_or(first) + 1
    }

    /// Whether any of the row's terms for `keys` is not zero.
    pub fn is_biased(&self, row: MaskRow, keys: Range<usize>) -> bool {
        let mut buffer = [0.0; KEY_BLOCK];
        blocks(keys).any(|block| {
            let terms = self.terms(row, &block, &mut buffer).iter();
            terms.fold(0, |bits, term| bits | term.to_bits()) << 1 != 0
        })
    }
}
