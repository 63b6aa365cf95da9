//! Packs a filter's weights into panels of words.

use std::sync::Arc;

use tenon_plugin::Result;

use super::shortcut::halve;
use super::{Conv, Panel, Words};
use crate::codec::Codec;
use crate::kernels::to_bfloat;
use crate::machine::Machine;
use crate::simd::Dot;
use crate::weight_cache::{Packed, WeightCache};
use crate::weights::Weights;

/// How the weights of one filter become words. Each span is padded to whole words with zeros.
#[derive(Debug, Clone, Copy)]
pub struct Depth {
    pub spans: usize,
    /// The elements of a span.
    pub span_length: usize,
    /// The bytes of an element, in the weights and in the staged input alike.
    pub element_size: usize,
    /// The words that follow the spans, and repeat one of theirs.
    pub repeats: usize,
}

impl Depth {
    pub fn of(conv: &Conv, dot: Dot) -> Self {
        let [vertical, horizontal] = conv.windows;
        // Neighbouring taps are neighbours in memory, unless other channels or pixels lie between.
        let merged = conv.groups == 1 && horizontal.dilation == 1;
        let spans = if merged { vertical.size } else { conv.taps() };
        let (element_size, repeats) = match (&conv.words, conv.input, dot) {
            (Words::SmallQuads { halved }, ..) => (1, halved.len()),
            (Words::Bfloats, ..) => (2, 0),
            (_, Codec::Float, _) => (4, 0),
            (.., Dot::I16I16) => (2, 0),
            (.., Dot::U8I8 | Dot::I8I8) => (1, 0),
        };
        let span_length = conv.taps() / spans * (conv.channels / conv.groups);
        Self { spans, span_length, element_size, repeats }
    }

    pub fn span_words(self) -> usize {
        (self.span_length * self.element_size).div_ceil(4)
    }

    pub fn words(self) -> usize {
        self.spans * self.span_words() + self.repeats
    }

    pub fn length(self) -> usize {
        self.spans * self.span_length
    }
}

/// The panels one after another, and then for each lane of integer weights the sum of their
/// distances from the zero point.
pub fn pack(
    machine: &Machine,
    cache: &WeightCache,
    conv: &Conv,
    depth: Depth,
    panels: &[Panel],
) -> Result<Arc<Packed>> {
    let (words, lanes) = (depth.words(), panels.iter().map(|panel| panel.lanes).sum::<usize>());
    let mut layout = vec![depth.spans, depth.span_length, depth.element_size, depth.repeats];
    layout.extend(panels.iter().flat_map(|panel| [panel.columns, panel.lanes]));
    let form = if conv.words == Words::Bfloats { "bfloat panels" } else { "panels" };
    cache.get(machine, &conv.weights, (form, &layout), (words + 1) * lanes, |weights, packed| {
        let (packed, sums) = packed.split_at_mut(words * lanes);
        let mut rows = Vec::new();
        for panel in panels {
            let packed = &mut packed[panel.first_lane * words..][..panel.lanes * words];
            let stored = weights.filters(panel.first_column..panel.first_column + panel.columns);
            if conv.words == Words::Bfloats {
                let bfloats = bfloats(weights, panel.first_column, depth, &stored);
                panel.pack_rows(&bytemuck::pod_collect_to_vec(&bfloats), words, packed);
                continue;
            }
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
                if let Words::SmallQuads { halved } = &conv.words {
                    halve(row, halved);
                }
            }
            panel.pack_rows(&rows, words, packed);
        }
    })
}

/// The weights of the filters from `first` on, whose spans are whole words.
fn bfloats(weights: &Weights, first: usize, depth: Depth, stored: &[u8]) -> Vec<u16> {
    if weights.info.quantization().is_none() {
        return stored.as_chunks().0.iter().map(|&it| to_bfloat(u32::from_ne_bytes(it))).collect();
    }
    let depth = Depth { element_size: 4, ..depth };
    let mut floats = vec![0; stored.len()];
    let filters = stored.chunks(depth.length()).zip(floats.chunks_mut(depth.length()));
    for (filter, (stored, row)) in (first..).zip(filters) {
        convert(weights, depth, filter, stored, row);
    }
    floats.into_iter().map(to_bfloat).collect()
}

/// What is taken from a stored weight to make it signed, as [`Dot::U8I8`] needs it.
pub fn signed_offset(weights: &Weights) -> i32 {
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
    // In runs whose sums fit 16 bits, which makes for twice the lanes.
    let sum = |run: &[u8]| run.iter().map(|&byte| steps(byte)).sum::<i16>();
    stored.chunks(128).fold(0, |total, run| total.wrapping_add(sum(run).into()))
}

fn fill<T: bytemuck::Pod>(words: &mut [u32], span: &[u8], convert: impl Fn(u8) -> T) {
    for (element, &byte) in bytemuck::cast_slice_mut(words).iter_mut().zip(span) {
        *element = convert(byte);
    }
}
