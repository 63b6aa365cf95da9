//! Panels whose weights are narrower than the words that a micro-kernel multiplies.
//!
//! Such a panel is `[word][lane]` like any other, but each word takes only one or two bytes.

use super::{MAX_PANEL_LANES, Span};
use crate::simd::{Simd, unroll};

/// How far ahead a GEMV prefetches its weights, in bytes.
const BYTES_AHEAD: usize = 1024;

/// How a word of weights is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Narrow {
    Float16,
    BFloat16,
    /// A float, as an unsigned byte with a zero point and a scale.
    Byte,
    /// Two 16-bit integers, as two unsigned bytes with a zero point.
    BytePair,
}

impl Narrow {
    /// The bytes of a word.
    #[inline(always)]
    pub fn size(self) -> usize {
        if self == Self::Byte { 1 } else { 2 }
    }

    /// What is added to a lane's bytes to subtract their `zero` point. The halves of a pair also
    /// gain 2^15, so that neither borrows from the other.
    pub fn offset(self, zero: i32) -> i32 {
        if self == Self::BytePair { (0x8000 - zero).wrapping_mul(0x1_0001) } else { -zero }
    }
}

#[derive(Clone, Copy)]
pub struct NarrowPanel<'a> {
    pub format: Narrow,
    pub weights: &'a [u8],
    pub lanes: usize,
    /// Each lane's [`offset`](Narrow::offset).
    pub offsets: &'a [i32],
    /// Each lane's scale.
    pub scales: &'a [f32],
}

/// Writes the panel's first words as the micro-kernel reads them, until `output` is full.
pub fn widen_panel<S: Simd>(simd: S, panel: &NarrowPanel, output: &mut [u32]) {
    match panel.vectors::<S>(output.len() / panel.lanes) {
        1 => Reader::<S, 1>::with(
            simd,
            panel,
            #[inline(always)]
            |it| it.widen(output),
        ),
        2 => Reader::<S, 2>::with(
            simd,
            panel,
            #[inline(always)]
            |it| it.widen(output),
        ),
        3 => Reader::<S, 3>::with(
            simd,
            panel,
            #[inline(always)]
            |it| it.widen(output),
        ),
        _ => Reader::<S, 4>::with(
            simd,
            panel,
            #[inline(always)]
            |it| it.widen(output),
        ),
    }
}

/// Adds the products of one row of input and the panel to `sums`, widening weights in registers.
pub fn narrow_gemv<S: Simd>(
    simd: S,
    panel: &NarrowPanel,
    row: (&[u8], &[Span]),
    sums: &mut [u32; MAX_PANEL_LANES],
) {
    assert!(row.1.iter().all(|span| span.offset + 4 * span.words <= row.0.len()));
    if panel.format == Narrow::BytePair {
        simd.vectorize(
            #[inline(always)]
            || subtract_zero_points(panel, row, sums),
        );
    }
    match panel.vectors::<S>(row.1.iter().map(|span| span.words).sum()) {
        1 => Reader::<S, 1>::with(
            simd,
            panel,
            #[inline(always)]
            |it| it.gemv(row, sums),
        ),
        2 => Reader::<S, 2>::with(
            simd,
            panel,
            #[inline(always)]
            |it| it.gemv(row, sums),
        ),
        3 => Reader::<S, 3>::with(
            simd,
            panel,
            #[inline(always)]
            |it| it.gemv(row, sums),
        ),
        _ => Reader::<S, 4>::with(
            simd,
            panel,
            #[inline(always)]
            |it| it.gemv(row, sums),
        ),
    }
}

/// `sum(x * (w - zero))` is `sum(x * w) - zero * sum(x)`, which halves the work for each weight.
#[inline(always)]
fn subtract_zero_points(panel: &NarrowPanel, (input, spans): (&[u8], &[Span]), sums: &mut [u32]) {
    let mut total = 0i32;
    for span in spans {
        for &value in input[span.offset..][..4 * span.words].as_chunks().0 {
            total = total.wrapping_add(i16::from_ne_bytes(value).into());
        }
    }
    for (sum, offset) in sums.iter_mut().zip(&panel.offsets[..panel.lanes]) {
        let zero = 0x8000 - (offset & 0xffff);
        *sum = sum.wrapping_add_signed(total.wrapping_mul(-zero));
    }
}

impl NarrowPanel<'_> {
    /// The panel's width in vectors. Panics unless it has this many words.
    fn vectors<S: Simd>(&self, words: usize) -> usize {
        assert!(self.lanes.is_multiple_of(S::LANES) && (1..=4).contains(&(self.lanes / S::LANES)));
        assert!(words * self.lanes * self.format.size() <= self.weights.len());
        assert!(self.lanes <= self.offsets.len().min(self.scales.len()));
        assert!(self.format != Narrow::BytePair || !S::DOT.is_8_bit());
        self.lanes / S::LANES
    }
}

/// Reads a panel of `NV` vectors, which has been checked for all the words that are read.
#[derive(Clone, Copy)]
struct Reader<S: Simd, const NV: usize> {
    simd: S,
    format: Narrow,
    weights: *const u8,
    offsets: [S::Vector; NV],
    scales: [S::Vector; NV],
}

impl<S: Simd, const NV: usize> Reader<S, NV> {
    /// Calls `kernel` with a constant format, so that its loops are compiled for each format.
    fn with(simd: S, panel: &NarrowPanel, kernel: impl FnOnce(Self)) {
        simd.vectorize(
            #[inline(always)]
            move || {
                let [mut offsets, mut scales] = [[simd.splat(0.0); NV]; 2];
                unroll!(v < NV, {
                    // SAFETY: the check covers a word for each lane.
                    unsafe {
                        offsets[v] = simd.load(panel.offsets.as_ptr().add(v * S::LANES).cast());
                        scales[v] = simd.load(panel.scales.as_ptr().add(v * S::LANES));
                    }
                });
                let weights = panel.weights.as_ptr();
                let reader = Self { simd, format: panel.format, weights, offsets, scales };
                match panel.format {
                    Narrow::Float16 => kernel(Self { format: Narrow::Float16, ..reader }),
                    Narrow::BFloat16 => kernel(Self { format: Narrow::BFloat16, ..reader }),
                    Narrow::Byte => kernel(Self { format: Narrow::Byte, ..reader }),
                    Narrow::BytePair => kernel(Self { format: Narrow::BytePair, ..reader }),
                }
            },
        );
    }

    #[inline(always)]
    fn address(self, word: usize, v: usize) -> *const u8 {
        self.weights.wrapping_add((word * NV + v) * S::LANES * self.format.size())
    }

    #[inline(always)]
    unsafe fn vector(self, word: usize, v: usize) -> S::Vector {
        let (simd, from) = (self.simd, self.address(word, v));
        // SAFETY: the caller's word is one that the check covers.
        unsafe {
            match self.format {
                Narrow::Float16 => simd.load_float16(from.cast()),
                Narrow::BFloat16 => simd.load_bfloat16(from.cast()),
                Narrow::Byte => {
                    let steps = simd.add_int(simd.load_bytes(from, S::LANES), self.offsets[v]);
                    simd.mul(simd.to_float(steps), self.scales[v])
                }
                Narrow::BytePair => {
                    let raised = simd.add_int(simd.load_byte_pairs(from.cast()), self.offsets[v]);
                    simd.xor(raised, simd.splat_int(0x8000_8000_u32.cast_signed()))
                }
            }
        }
    }

    #[inline(always)]
    fn widen(self, output: &mut [u32]) {
        for (word, vectors) in output.chunks_exact_mut(NV * S::LANES).enumerate() {
            unroll!(v < NV, {
                // SAFETY: the check covers as many words as the output has.
                unsafe {
                    self.simd
                        .store(vectors.as_mut_ptr().add(v * S::LANES).cast(), self.vector(word, v));
                }
            });
        }
    }

    /// Sums both halves of each span at once, as the GEMV of the shared tiles does.
    #[inline(always)]
    fn gemv(self, (input, spans): (&[u8], &[Span]), totals: &mut [u32; MAX_PANEL_LANES]) {
        let (simd, totals) = (self.simd, totals.as_mut_ptr().cast::<f32>());
        let ([mut sums, mut later], mut first) = ([[simd.splat(0.0); NV]; 2], 0);
        // SAFETY: the checks cover every span of the input, and as many words of weights. No panel
        // is wider than the totals.
        unsafe {
            unroll!(v < NV, { sums[v] = simd.load(totals.add(v * S::LANES)) });
            for span in spans {
                let (row, half) = (input.as_ptr().add(span.offset).cast::<f32>(), span.words / 2);
                for word in 0..half {
                    self.add_word(&mut sums, row.add(word), first + word);
                    self.add_word(&mut later, row.add(half + word), first + half + word);
                }
                if span.words % 2 == 1 {
                    self.add_word(&mut sums, row.add(2 * half), first + 2 * half);
                }
                first += span.words;
            }
            unroll!(v < NV, {
                let total = match self.format {
                    Narrow::BytePair => simd.add_int(sums[v], later[v]),
                    _ => simd.add(sums[v], later[v]),
                };
                simd.store(totals.add(v * S::LANES), total);
            });
        }
    }

    #[inline(always)]
    unsafe fn add_word(self, sums: &mut [S::Vector; NV], input: *const f32, word: usize) {
        let simd = self.simd;
        simd.prefetch(self.address(word, 0).wrapping_add(BYTES_AHEAD));
        // SAFETY: passed on to the caller.
        unsafe {
            let input = simd.splat(input.read_unaligned());
            unroll!(v < NV, {
                sums[v] = match self.format {
                    // The zero points have been subtracted already, once for the whole sum.
                    Narrow::BytePair => {
                        simd.dot(sums[v], input, simd.load_byte_pairs(self.address(word, v).cast()))
                    }
                    _ => simd.mul_add(input, self.vector(word, v), sums[v]),
                };
            });
        }
    }
}
