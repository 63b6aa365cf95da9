//! What the micro-kernels share to pack weights.

use std::borrow::Cow;
use std::ops::Range;

use crate::kernels::transpose;
use crate::weights::Weights;

/// The layout of a GEMM's inner dimension (K). Each span is padded to whole words with zeros.
#[derive(Debug, Clone, Copy)]
pub struct Depth {
    pub spans: usize,
    /// The elements of a span.
    pub span_length: usize,
    /// The bytes of a staged activation.
    pub element_size: usize,
    /// How many words are read a second time, after the spans.
    pub repeats: usize,
}

impl Depth {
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

/// The weights of one panel, as the model stores them.
pub struct PanelSource<'a> {
    pub weights: &'a Weights,
    /// The panel's filters, which become its columns.
    pub filters: Range<usize>,
    /// The bytes of those filters, one after another.
    pub stored: &'a [u8],
    /// The width of the packed panel.
    pub lanes: usize,
    pub depth: Depth,
    /// The words that [`accepts`](super::Microkernel::accepts) listed.
    pub repeated: &'a [usize],
    /// Where [`convert`](Self::convert) writes `[filter][word]`. A layer's panels share it.
    pub rows: &'a mut Vec<u32>,
}

impl PanelSource<'_> {
    /// The real values of the weights, as `[filter][element]`.
    pub fn floats(&self) -> Cow<'_, [f32]> {
        self.weights.floats(self.filters.clone(), self.stored)
    }

    /// Fills `rows` from 8-bit weights. `convert` gets a weight's distance from the zero point,
    /// and its stored value in signed form.
    pub fn convert<T: bytemuck::Pod>(&mut self, convert: impl Fn(i16, i8) -> T) {
        let (depth, flip) = (self.depth, self.weights.flip());
        self.rows.resize(self.filters.len() * depth.words(), 0);
        let rows = self.stored.chunks(depth.length()).zip(self.rows.chunks_mut(depth.words()));
        for (filter, (stored, row)) in self.filters.clone().zip(rows) {
            let zero = self.weights.quantization(filter).1 as i16 + i16::from(flip);
            let spans = stored.chunks(depth.span_length).zip(row.chunks_mut(depth.span_words()));
            for (span, words) in spans {
                for (element, &byte) in bytemuck::cast_slice_mut(words).iter_mut().zip(span) {
                    let signed = (byte ^ flip ^ 0x80).cast_signed();
                    *element = convert(i16::from(byte ^ flip) - zero, signed);
                }
            }
        }
    }

    /// Transposes `[filter][word]` to `[word][lane]`, which is how the shared tiles read weights.
    pub fn interleave(&self, rows: &[u32], packed: &mut [u32]) {
        let words = self.depth.words();
        transpose((rows, words), (packed, self.lanes), [self.filters.len(), words]);
    }
}
