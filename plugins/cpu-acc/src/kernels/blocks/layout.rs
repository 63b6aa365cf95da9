//! How weights of 2, 4 or 8 bits, with a scale for each block, lie in memory.
//!
//! A *panel* holds [`VECTORS`] vectors of columns, with a column in each lane. It is a single
//! stream of blocks: each block's scales, its zero points unless all are equal, and then its
//! weights as `[word][lane]`. A weight is unsigned. Each byte of a word holds every fourth weight,
//! so one shift and one mask give the four neighbours that a dot product takes.

use crate::memory::CACHE_LINE;
use crate::simd::{Simd, unroll};

/// The vectors of a panel.
pub const VECTORS: usize = 2;

/// The terms that a kernel unpacks at a time. A block is a multiple of this.
pub const STEP: usize = 16;

/// How many bytes ahead the weights are prefetched.
const LOOKAHEAD: usize = 4096;

/// The type in which scales are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScaleType {
    Float16,
    BFloat16,
    Float32,
}

impl ScaleType {
    pub fn size(self) -> usize {
        if self == Self::Float32 { 4 } else { 2 }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct BlockLayout {
    /// The columns of a panel.
    pub lanes: usize,
    pub bits: usize,
    /// The terms of a sum.
    pub depth: usize,
    /// The terms that share a scale. The last block may be shorter.
    pub block: usize,
    pub scale_type: ScaleType,
    /// `None` if each block of each column has its own.
    pub zero_point: Option<u8>,
}

impl BlockLayout {
    /// The terms of a *group*, which are summed before they are scaled. No group spans two blocks.
    pub fn group(&self) -> usize {
        if self.block.is_multiple_of(2 * STEP) { 2 * STEP } else { STEP }
    }

    /// The groups of a column. The last is padded.
    pub fn groups(&self) -> usize {
        self.depth.div_ceil(self.group())
    }

    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    /// The bytes of a block's scales and zero points.
    pub fn header_size(&self) -> usize {
        self.lanes * (self.scale_type.size() + usize::from(self.zero_point.is_none()))
    }

    /// The bytes that this many terms take in a panel.
    pub fn size_of(&self, terms: usize) -> usize {
        terms * self.bits / 8 * self.lanes
    }

    /// The bytes from one block to the next.
    pub fn block_size(&self) -> usize {
        self.header_size() + self.size_of(self.block)
    }

    pub fn panel_size(&self) -> usize {
        self.blocks() * self.header_size() + self.size_of(self.groups() * self.group())
    }

    /// Panics unless the kernels of `S` can walk this layout.
    pub(super) fn check<S: Simd>(&self) {
        assert!(self.lanes == VECTORS * S::LANES && self.depth > 0);
        assert!(self.block > 0 && self.block.is_multiple_of(STEP));
    }
}

/// Which of a column's words holds a term, and from which bit on.
#[inline(always)]
pub const fn place(bits: usize, term: usize) -> (usize, usize) {
    let per_word = 32 / bits;
    (term / per_word, term % 4 * 8 + term % per_word / 4 * bits)
}

/// Moves the weights of a word from their order in a tensor, low bits first, to their [`place`].
#[inline(always)]
pub fn interleave_weights(bits: usize, word: u32) -> u32 {
    let swap = |word: u32, mask: u32, distance: u32| {
        let difference = (word ^ word >> distance) & mask;
        word ^ difference ^ difference << distance
    };
    match bits {
        2 => swap(swap(word, 0x0000_f0f0, 12), 0x00cc_00cc, 6),
        4 => swap(swap(word, 0x0000_ff00, 8), 0x00f0_00f0, 4),
        _ => word,
    }
}

/// Walks through panels, a group at a time.
#[derive(Clone, Copy)]
pub(super) struct Cursor<S> {
    simd: S,
    /// The current block's scales.
    header: *const u8,
    /// The next weights, or the next header if the block has ended.
    next: *const u8,
    /// No prefetch starts later, since each prefetch of an unmapped page walks the page tables.
    last_prefetch: *const u8,
    groups_left: usize,
    groups_per_block: usize,
    header_size: usize,
    scale_type: ScaleType,
    zero_point: Option<u8>,
}

impl<S: Simd> Cursor<S> {
    /// At the block that starts at `weights[start]`.
    #[inline(always)]
    pub fn new(simd: S, layout: &BlockLayout, weights: &[u8], start: usize) -> Self {
        let next = weights[start..].as_ptr();
        Self {
            simd,
            header: next,
            next,
            last_prefetch: weights[weights.len().saturating_sub(Self::lines(8) * CACHE_LINE)..]
                .as_ptr(),
            groups_left: 0,
            groups_per_block: layout.block / layout.group(),
            header_size: layout.header_size(),
            scale_type: layout.scale_type,
            zero_point: layout.zero_point,
        }
    }

    /// The cache lines of the longest group, with a header of float32 scales.
    const fn lines(bits: usize) -> usize {
        (VECTORS * S::LANES * (2 * STEP * bits / 8 + 4)).div_ceil(CACHE_LINE)
    }

    /// From the start of one panel to that of another, this many bytes further on.
    #[inline(always)]
    pub fn ahead(self, bytes: usize) -> Self {
        Self { next: self.next.wrapping_add(bytes), ..self }
    }

    /// Goes past some groups of the first block.
    #[inline(always)]
    pub fn skip(&mut self, layout: &BlockLayout, groups: usize) {
        let size = self.header_size + layout.size_of(groups * layout.group());
        self.next = self.next.wrapping_add(size);
        self.groups_left = self.groups_per_block - groups;
    }

    #[inline(always)]
    pub fn start_group<const BITS: usize>(&mut self) {
        if self.groups_left == 0 {
            (self.header, self.next) = (self.next, self.next.wrapping_add(self.header_size));
            self.groups_left = self.groups_per_block;
        }
        self.groups_left -= 1;
        let ahead = self.next.wrapping_add(LOOKAHEAD).min(self.last_prefetch);
        for line in 0..const { Self::lines(BITS) } {
            self.simd.prefetch(ahead.wrapping_add(line * CACHE_LINE));
        }
    }

    /// Goes past one [`STEP`] of weights.
    #[inline(always)]
    pub fn advance<const BITS: usize>(&mut self) {
        self.next = self.next.wrapping_add(STEP * BITS / 8 * VECTORS * S::LANES);
    }

    /// One of each column's next words.
    ///
    /// # Safety
    /// The current group must have that word.
    #[inline(always)]
    pub unsafe fn words(&self, word: usize) -> [S::Vector; VECTORS] {
        let mut words = [self.simd.splat(0.0); VECTORS];
        unroll!(v < VECTORS, {
            let at = (word * VECTORS + v) * S::LANES;
            // SAFETY: passed on to the caller.
            words[v] = unsafe { self.simd.load(self.next.cast::<f32>().add(at)) };
        });
        words
    }

    /// # Safety
    /// A group of the panel must have been started.
    #[inline(always)]
    pub unsafe fn scales(&self) -> [S::Vector; VECTORS] {
        let (simd, shorts, floats) = (self.simd, self.header.cast(), self.header.cast());
        // SAFETY: the header starts with two vectors of that type.
        unsafe {
            match self.scale_type {
                ScaleType::Float32 => [simd.load(floats), simd.load(floats.add(S::LANES))],
                ScaleType::Float16 => {
                    [simd.load_float16(shorts), simd.load_float16(shorts.add(S::LANES))]
                }
                ScaleType::BFloat16 => {
                    [simd.load_bfloat16(shorts), simd.load_bfloat16(shorts.add(S::LANES))]
                }
            }
        }
    }

    /// As floats.
    ///
    /// # Safety
    /// As for [`scales`](Self::scales).
    #[inline(always)]
    pub unsafe fn zero_points(&self) -> [S::Vector; VECTORS] {
        let simd = self.simd;
        let mut zeros = [simd.splat(self.zero_point.unwrap_or(0).into()); VECTORS];
        if self.zero_point.is_none() {
            unroll!(v < VECTORS, {
                let at = self.header_size - VECTORS * S::LANES + v * S::LANES;
                // SAFETY: the header ends with a byte for each lane.
                zeros[v] = simd.to_float(unsafe { simd.load_bytes(self.header.add(at), S::LANES) });
            });
        }
        zeros
    }
}
