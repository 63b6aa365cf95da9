//! Decides whether a filter can take its level's second, quicker product.

use std::sync::Arc;

use tenon_plugin::Result;

use super::Conv;
use super::pack::{Depth, signed_offset};
use crate::codec::Codec;
use crate::machine::Machine;
use crate::simd::Shortcut;
use crate::weight_cache::{Packed, WeightCache};
use crate::weights::{View, Weights, loaded};

/// Two weights whose magnitudes add up to this cannot saturate 16 bits, whatever bytes they meet.
const SAFE_PAIR: usize = i16::MAX as usize / 255;

/// At most one word in this many may need halving. Beyond that the usual product is as quick.
const WORDS_PER_HALVING: usize = 16;

/// Shorter sums spend their time on staging and storing.
const MIN_TERMS: usize = 32;

/// What the product finds in a filter's words.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Words {
    /// Floats, or the level's usual integers.
    #[default]
    Usual,
    /// These words could saturate, so each is read twice, with half of its weights each time.
    SmallQuads {
        halved: Vec<usize>,
    },
    Bfloats,
}

impl Conv {
    /// Puts the layer on the shortcut if it can take it. Gives what was measured of its weights,
    /// which later plans need not measure again while it is held.
    pub fn try_shortcut(
        &mut self,
        machine: &Machine,
        cache: &WeightCache,
    ) -> Result<Option<Arc<Packed>>> {
        let (depth, mut magnitudes) = (Depth::of(self, machine.dot), None);
        self.words = match (machine.kernels.shortcut(), self.input) {
            _ if depth.length() < MIN_TERMS => Words::Usual,
            // The spare half of a word would meet a neighbour, which may be infinite.
            (Some(Shortcut::Bfloats), Codec::Float)
                if machine.fast_math && depth.span_length.is_multiple_of(2) =>
            {
                Words::Bfloats
            }
            (Some(Shortcut::SmallQuads), Codec::Bytes(_)) if self.is_symmetric() => {
                let depth = Depth { element_size: 1, ..depth };
                let largest = magnitudes.insert(self.magnitudes(machine, cache, depth)?);
                let halved = saturating_words(largest.words(), depth);
                match halved.len() <= depth.words() / WORDS_PER_HALVING {
                    true => Words::SmallQuads { halved },
                    false => Words::Usual,
                }
            }
            _ => Words::Usual,
        };
        Ok(magnitudes)
    }

    fn magnitudes(
        &self,
        machine: &Machine,
        cache: &WeightCache,
        depth: Depth,
    ) -> Result<Arc<Packed>> {
        let measure =
            |weights: &Weights, largest: &mut [u8]| measure(weights, self.filters, largest);
        cache.get(
            machine,
            &self.weights,
            ("magnitudes", &[depth.length()]),
            depth.length(),
            measure,
        )
    }
}

/// The words in which the largest weights of any filter could saturate.
fn saturating_words(largest: &[u8], depth: Depth) -> Vec<usize> {
    let words = largest.chunks(depth.span_length).flat_map(|span| span.chunks(4));
    let saturates = |pair: &[u8]| pair.iter().map(|&it| usize::from(it)).sum::<usize>() > SAFE_PAIR;
    let risky = words.enumerate().filter(|(_, word)| word.chunks(2).any(saturates));
    risky.map(|(index, _)| index).collect()
}

/// For each place in a filter, the largest magnitude that any filter has there.
fn measure(weights: &Weights, filters: usize, largest: &mut [u8]) {
    let flip = signed_offset(weights) as u8;
    let magnitude = |byte: &u8| (byte ^ flip).cast_signed().unsigned_abs();
    if weights.view == View::Columns {
        for (most, row) in largest.iter_mut().zip(loaded(&weights.data).chunks(filters)) {
            *most = row.iter().map(magnitude).fold(0, u8::max);
        }
        return;
    }
    for filter in weights.filters(0..filters).chunks(largest.len()) {
        largest.iter_mut().zip(filter).for_each(|(most, byte)| *most = magnitude(byte).max(*most));
    }
}

/// Moves half of each weight in the `halved` words of a row to the row's last words.
pub fn halve(row: &mut [u32], halved: &[usize]) {
    let (words, rests) = row.split_at_mut(row.len() - halved.len());
    for (&word, rest) in halved.iter().zip(rests) {
        let whole: [i8; 4] = bytemuck::cast(words[word]);
        words[word] = bytemuck::cast(whole.map(|weight| weight / 2));
        *rest = bytemuck::cast(whole.map(|weight| weight - weight / 2));
    }
}
