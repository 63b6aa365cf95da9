//! The matrix product behind every convolution: rows of activations times one panel of weights.
//!
//! Both sides are read as 32-bit words, which hold one float, two 16-bit or four 8-bit integers.
//! A row is found through a table and may come in several runs, so patches are never gathered.

mod by_lane;
mod halves;
mod skinny;
mod tile;

use tenon_plugin::graph::layers::Bounds;

pub use self::skinny::lengthwise_product;
use self::tile::{FLOATS, INTEGERS, SHORTCUT, tiles};
use super::requantize::Requantizer;
use crate::memory::SharedSlice;
use crate::simd::{MAX_LANES, Shortcut, Simd};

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

/// What the sums start from, and what becomes of them.
#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    /// Floats, plus those of `residual`, which is laid out like the output and may be it.
    Float { bounds: Bounds, residual: Option<SharedSlice<'a>> },
    /// Integer sums, requantized and stored as bytes.
    Bytes(Scaling<'a>),
    /// Integer sums, requantized and stored as floats that count steps from the zero point.
    CenteredFloats(Scaling<'a>),
    /// Integer sums as floats, times a factor and plus an offset for each lane, and then plus the
    /// `residual`. Each operation rounds, as the layers that this stands for would.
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

/// One panel's product with any number of rows.
#[derive(Clone, Copy)]
pub struct Gemm<'a> {
    pub input: &'a [u8],
    /// Both offsets ascend.
    pub rows: &'a [Row],
    /// At least one.
    pub spans: &'a [Span],
    /// `[word][vector][lane]`, for the words of all spans in turn.
    pub weights: &'a [u32],
    /// A word for each lane of the panel.
    pub bias: &'a [u32],
    /// The columns that are stored. The panel has just enough vectors for them.
    pub columns: usize,
    /// A factor for each lane and one for each row, whose product is added to an integer sum. This
    /// is how [`Dot::U8I8`](crate::simd::Dot) takes the weights' zero points into account.
    pub correction: Option<(&'a [i32], &'a [i32])>,
    pub epilogue: Epilogue<'a>,
    /// How many bytes after these weights the next job's begin, or zero if they are in the cache.
    pub lookahead: usize,
    pub output: SharedSlice<'a>,
    /// The distance between the vectors of an output row, in bytes.
    pub vector_pitch: usize,
}

impl Gemm<'_> {
    /// Panics unless all that the tiles will touch lies inside the slices.
    fn check(&self, lanes: usize) {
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
        let tail = self.columns - (vectors - 1) * lanes;
        let end = last.output + (vectors - 1) * self.vector_pitch + tail * element;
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

/// # Safety
/// As for [`Kernels::product`](super::Kernels::product).
pub unsafe fn product<S: Simd>(simd: S, job: &Gemm) {
    job.check(S::LANES);
    // SAFETY: the bounds are checked, and the rest is passed on to the caller.
    unsafe {
        match job.epilogue {
            Epilogue::Float { .. } => panel::<S::Floats, FLOATS>(simd.floats(), job),
            _ => panel::<S, INTEGERS>(simd, job),
        }
    }
}

/// # Safety
/// As for [`Kernels::product`](super::Kernels::product).
pub unsafe fn shortcut_product<S: Simd>(simd: S, job: &Gemm) {
    job.check(S::LANES);
    let sums_floats = matches!(job.epilogue, Epilogue::Float { .. });
    assert!(simd.has_shortcut() && sums_floats == (S::SHORTCUT == Some(Shortcut::Bfloats)));
    if const { S::SHORTCUT.is_some() } {
        // SAFETY: the bounds and the processor are checked, and the rest is passed on to the caller.
        unsafe { panel::<S, SHORTCUT>(simd, job) }
    }
}

/// Picks the tallest tile whose sums, weights and one input fit in the registers. Beyond 8 rows
/// the general registers run out, and 8 sums already hide the latency of two multipliers.
unsafe fn panel<S: Simd, const FORM: u8>(simd: S, job: &Gemm) {
    let vectors = job.columns.div_ceil(S::LANES);
    // SAFETY: each arm's width is that of the job.
    unsafe {
        if const { S::REGISTERS >= 32 } {
            match vectors {
                1 => strip::<S, FORM, 8, 1>(simd, job),
                2 => strip::<S, FORM, 8, 2>(simd, job),
                // Multiplying by lane takes a register for each row.
                3 if const { S::BY_LANE } => strip::<S, FORM, 6, 3>(simd, job),
                3 if const { !S::BY_LANE } => strip::<S, FORM, 8, 3>(simd, job),
                // Pairs also take the weights apart, and find their lanes in only 16 registers.
                4 if const { S::BY_LANE && FORM == INTEGERS && !S::DOT.is_8_bit() } => {
                    strip::<S, FORM, 4, 4>(simd, job)
                }
                4 => strip::<S, FORM, 6, 4>(simd, job),
                _ => unreachable!("a panel is too wide"),
            }
        } else {
            match vectors {
                1 => strip::<S, FORM, 8, 1>(simd, job),
                2 => strip::<S, FORM, 6, 2>(simd, job),
                3 => strip::<S, FORM, 3, 3>(simd, job),
                _ => unreachable!("a panel is too wide"),
            }
        }
    }
}

/// Covers the rows with tall tiles, and the rest with tiles of 4, 2 and 1.
unsafe fn strip<S: Simd, const FORM: u8, const MR: usize, const NV: usize>(simd: S, job: &Gemm) {
    let count = job.rows.len();
    let mut done = count - count % MR;
    // A tile of 2 floats waits for its own sums, so two of 4 are quicker than 6 and 2.
    if MR == 6 && done > 0 && (count - done) / 2 == 1 {
        done -= MR;
    }
    // SAFETY: passed on to the caller. Each range is a whole number of its tiles.
    unsafe {
        tiles::<S, FORM, MR, NV>(simd, job, 0..done);
        if const { MR > 4 } {
            let end = count - (count - done) % 4;
            tiles::<S, FORM, 4, NV>(simd, job, done..end);
            done = end;
        }
        if count - done >= 2 {
            tiles::<S, FORM, 2, NV>(simd, job, done..done + 2);
            done += 2;
        }
        if done < count {
            tiles::<S, FORM, 1, NV>(simd, job, done..count);
        }
    }
}
