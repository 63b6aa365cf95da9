//! Packs a filter's weights into panels of words.

use std::sync::Arc;

use tenon_plugin::Result;

use super::{Filter, Panel};
use crate::codec::Codec;
use crate::machine::Machine;
use crate::simd::Dot;
use crate::weights::{Packed, Store, Weights};

/// How the weights of one filter become words. Each span is padded to whole words with zeros.
#[derive(Debug, Clone, Copy)]
pub struct Depth {
    pub spans: usize,
    /// The elements of a span.
    pub span_length: usize,
    /// The bytes of an element, in the weights and in the staged input alike.
    pub element_size: usize,
}

impl Depth {
    pub fn of(filter: &Filter, dot: Dot) -> Self {
        let [vertical, horizontal] = filter.windows;
        // Neighbouring taps are neighbours in memory, unless other channels or pixels lie between.
        let joined = filter.groups == 1 && horizontal.dilation == 1;
        let spans = if joined { vertical.size } else { filter.taps() };
        let element_size = match (filter.input, dot) {
            (Codec::Float, _) => 4,
            (_, Dot::Pairs) => 2,
            (_, Dot::Quads | Dot::SignedQuads) => 1,
        };
        let span_length = filter.taps() / spans * (filter.channels / filter.groups);
        Self { spans, span_length, element_size }
    }

    pub fn span_words(self) -> usize {
        (self.span_length * self.element_size).div_ceil(4)
    }

    pub fn words(self) -> usize {
        self.spans * self.span_words()
    }

    pub fn length(self) -> usize {
        self.spans * self.span_length
    }
}

/// The panels one after another, and then for each lane of integer weights the sum of their
/// distances from the zero point.
pub fn pack(
    machine: &Machine,
    store: &Store,
    weights: &Weights,
    depth: Depth,
    panels: &[Panel],
) -> Result<Arc<Packed>> {
    let (words, lanes) = (depth.words(), panels.iter().map(|panel| panel.lanes).sum::<usize>());
    let mut layout = vec![depth.spans, depth.span_length, depth.element_size];
    layout.extend(panels.iter().map(|panel| panel.columns));
    store.get(machine, weights, ("panels", &layout), (words + 1) * lanes, |weights, packed| {
        let (packed, sums) = packed.split_at_mut(words * lanes);
        let mut rows = Vec::new();
        for panel in panels {
            let packed = &mut packed[panel.first_lane * words..][..panel.lanes * words];
            let stored = weights.filters(panel.first_column..panel.first_column + panel.columns);
            if weights.info.quantization().is_none() {
                match bytemuck::try_cast_slice(&stored) {
                    Ok(floats) => panel.pack_rows(floats, words, packed),
                    Err(_) => {
                        panel.pack_rows(&bytemuck::pod_collect_to_vec(&stored), words, packed)
                    }
                }
                continue;
            }
            rows.resize(panel.columns * words, 0);
            for (index, (row, stored)) in
                rows.chunks_mut(words).zip(stored.chunks(depth.length())).enumerate()
            {
                let sum = convert(weights, depth, panel.first_column + index, stored, row);
                sums[panel.first_lane + index] = sum.cast_unsigned();
            }
            panel.pack_rows(&rows, words, packed);
        }
    })
}

/// What is taken from a stored weight to make it signed, as [`Dot::Quads`] needs it.
pub fn quad_offset(weights: &Weights) -> i32 {
    if weights.is_signed() { 0 } else { 128 }
}

/// Writes the words of one filter with 8-bit weights, and gives the sum of their steps.
fn convert(weights: &Weights, depth: Depth, filter: usize, stored: &[u8], row: &mut [u32]) -> i32 {
    let (scale, zero_point) = weights.quantization(filter);
    // In unsigned form, one loop serves both types.
    let flip = if weights.is_signed() { 0x80 } else { 0 };
    let zero = zero_point as i16 + i16::from(flip);
    let steps = |byte: u8| i16::from(byte ^ flip) - zero;
    for (span, words) in stored.chunks(depth.span_length).zip(row.chunks_mut(depth.span_words())) {
        match depth.element_size {
            1 => fill(words, span, |byte| byte ^ flip ^ 0x80),
            2 => fill(words, span, steps),
            _ => fill(words, span, |byte| scale * f32::from(steps(byte))),
        }
    }
    stored.iter().fold(0, |sum, &byte| sum.wrapping_add(steps(byte).into()))
}

fn fill<T: bytemuck::Pod>(words: &mut [u32], span: &[u8], convert: impl Fn(u8) -> T) {
    for (element, &byte) in bytemuck::cast_slice_mut(words).iter_mut().zip(span) {
        *element = convert(byte);
    }
}
