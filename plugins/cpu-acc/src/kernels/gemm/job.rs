//! The arguments of a GEMM micro-kernel: rows of activations, and one panel of weights.
//!
//! Both operands are read as 32-bit words, each of which holds one float, or two 16-bit or four
//! 8-bit values. The GEMM is indirect: a table gives each row's start, and a row may consist of
//! several spans. So a convolution needs no im2col copy.

use tenon_plugin::graph::layers::Bounds;

use crate::kernels::requantize::Requantizer;
use crate::memory::SharedSlice;
use crate::simd::MAX_LANES;

/// The most lanes of a panel.
pub const MAX_PANEL_LANES: usize = 4 * MAX_LANES;

pub static NO_BIAS: [u32; MAX_PANEL_LANES] = [0; _];

/// Where one row starts in the input and in the output, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub input: usize,
    pub output: usize,
}

/// Consecutive words of a row.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    /// The distance from the row's start, in bytes.
    pub offset: usize,
    /// At least one.
    pub words: usize,
}

/// What is done to a tile's sums, in registers, before they are stored.
#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    /// Float sums, plus `residual`, which has the output's layout and may be the output itself.
    Float { bounds: Bounds, residual: Option<SharedSlice<'a>> },
    /// Integer sums, requantized and stored as bytes.
    Bytes(Scaling<'a>),
    /// Integer sums, requantized and stored as floats with the zero point subtracted.
    CenteredFloats(Scaling<'a>),
    /// Integer sums, converted to floats, times each lane's factor, plus its offset, plus
    /// `residual`. Each operation rounds, as the unfused layers would.
    Dequantized { factors: &'a [f32], offsets: &'a [f32], residual: Option<SharedSlice<'a>> },
    /// Integer sums as they are.
    Int32,
}

/// How integer sums become quantized values.
#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    /// For each lane of the panel.
    pub scales: &'a [f32],
    pub requantizer: Requantizer,
}

/// A GEMM of any number of rows by one panel.
#[derive(Clone, Copy)]
pub struct Gemm<'a> {
    pub input: &'a [u8],
    /// Both offsets ascend.
    pub rows: &'a [Row],
    /// At least one.
    pub spans: &'a [Span],
    /// The words of all spans in turn, as the micro-kernel packs them: mostly `[word][vector][lane]`.
    pub weights: &'a [u32],
    /// A word for each lane of the panel.
    pub bias: &'a [u32],
    /// The columns that are stored. The panel has just enough vectors for them.
    pub columns: usize,
    /// A factor for each lane and a factor for each row, whose product is added to an integer sum.
    /// That corrects for zero points which 8-bit weights could not have subtracted when packed.
    pub correction: Option<(&'a [i32], &'a [i32])>,
    pub epilogue: Epilogue<'a>,
    /// The distance in bytes to the next job's weights, to prefetch them. Zero for no prefetch.
    pub lookahead: usize,
    pub output: SharedSlice<'a>,
    /// The distance between the vectors of an output row, in bytes.
    pub vector_pitch: usize,
}

impl Gemm<'_> {
    /// The weights to prefetch, for a panel of this many lanes. They never lie beyond `weights`:
    /// a TLB does not remember an unmapped page, so each prefetch there walks the page tables.
    pub(in crate::kernels) fn next_weights(&self, lanes: usize) -> &[u32] {
        let size = lanes * self.spans.iter().map(|span| span.words).sum::<usize>();
        &self.weights[(self.lookahead / 4).min(self.weights.len() - size)..][..size]
    }

    /// The same job for a panel `count` panels later. All are as wide as this one, have `size` words
    /// of weights, and write to consecutive columns.
    #[inline(always)]
    pub(super) fn after(&self, count: usize, size: usize) -> Self {
        let lanes = count * self.columns;
        let skip = |residual: Option<_>| residual.map(|it| SharedSlice::skip(it, 4 * lanes));
        let (epilogue, element) = match self.epilogue {
            Epilogue::Float { bounds, residual } => {
                (Epilogue::Float { bounds, residual: skip(residual) }, 4)
            }
            Epilogue::Bytes(it) => {
                (Epilogue::Bytes(Scaling { scales: &it.scales[lanes..], ..it }), 1)
            }
            _ => unreachable!("other epilogues take a panel at a time"),
        };
        Self {
            weights: &self.weights[count * size..],
            bias: &self.bias[lanes..],
            correction: self.correction.map(|(by_lane, by_row)| (&by_lane[lanes..], by_row)),
            epilogue,
            output: self.output.skip(lanes * element),
            ..*self
        }
    }

    /// Panics unless all that the tiles will touch lies inside the slices.
    pub(super) fn check(&self, lanes: usize) {
        let Some(last) = self.rows.last() else { return };
        debug_assert!(self.rows.is_sorted_by(|a, b| a.input <= b.input && a.output <= b.output));
        let vectors = self.columns.div_ceil(lanes);
        let (mut words, mut reach) = (0, 0);
        for span in self.spans {
            assert!(span.words > 0);
            (words, reach) = (words + span.words, reach.max(span.offset + 4 * span.words));
        }
        assert!(words > 0 && last.input + reach <= self.input.len());
        assert!(
            words * vectors * lanes <= self.weights.len() && vectors * lanes <= self.bias.len()
        );
        let element = if matches!(self.epilogue, Epilogue::Bytes(_)) { 1 } else { 4 };
        let rest = self.columns - (vectors - 1) * lanes;
        let end = last.output + (vectors - 1) * self.vector_pitch + rest * element;
        assert!(end <= self.output.len() && (vectors == 1 || self.vector_pitch >= lanes * element));
        match self.epilogue {
            Epilogue::Float { residual, .. } => assert!(residual.is_none_or(|r| end <= r.len())),
            Epilogue::Bytes(scaling) | Epilogue::CenteredFloats(scaling) => {
                assert!(vectors * lanes <= scaling.scales.len());
            }
            Epilogue::Dequantized { factors, offsets, residual } => {
                assert!(vectors * lanes <= factors.len().min(offsets.len()));
                assert!(residual.is_none_or(|r| end <= r.len()));
            }
            Epilogue::Int32 => {}
        }
        if let Some((by_lane, by_row)) = self.correction {
            assert!(vectors * lanes <= by_lane.len() && self.rows.len() <= by_row.len());
        }
    }
}
