//! The two forms of a plane, and of the weights that go with it.

use tenon_plugin::graph::layers::Window;

/// What a plane holds for each channel of a pixel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlaneType {
    /// 8-bit layers can use these too: their sums are small enough for floats to hold exactly.
    /// A word of weights is one tap.
    Floats,
    /// The activations of a product of quads. A word of weights is four neighbouring taps.
    Bytes,
}

impl PlaneType {
    /// Whether bytes can serve a window's rows, and are quicker at them.
    pub fn suit_bytes(horizontal: &Window) -> bool {
        horizontal.dilation == 1 && horizontal.stride <= 2 && (3..=7).contains(&horizontal.size)
    }

    pub fn pixel_words(self, lanes: usize) -> usize {
        if self == Self::Floats { lanes } else { lanes / 4 }
    }

    /// The pixels that are read of a plane's row, for this many windows.
    pub fn row_pixels(self, horizontal: &Window, columns: usize) -> usize {
        // Tiles have 8 windows, and the last 4, 6 or 8.
        let last = columns.next_multiple_of(if columns % 8 > 4 { 2 } else { 4 }) - 1;
        match self {
            Self::Floats => last * horizontal.stride + horizontal.span(),
            Self::Bytes => last * horizontal.stride / 2 * 2 + 4 * ByteTaps::of(horizontal).words,
        }
    }

    /// The words of one channel's bias and weights.
    pub fn filter_words(self, [vertical, horizontal]: &[Window; 2]) -> usize {
        let ByteTaps { phases, words } = ByteTaps::of(horizontal);
        1 + vertical.size * if self == Self::Floats { horizontal.size } else { phases * words }
    }
}

/// How a row of taps meets [`PlaneType::Bytes`].
///
/// Those are loaded only from even pixels, so that two windows can share a load. A window that
/// starts on an odd pixel has weights of its own, which begin with a zero.
#[derive(Debug, Clone, Copy)]
pub struct ByteTaps {
    /// The sets of weights: two if some windows start on odd pixels.
    pub phases: usize,
    /// The words of a set, which ends with zeros.
    pub words: usize,
}

impl ByteTaps {
    pub fn of(horizontal: &Window) -> Self {
        let phases = 1 + horizontal.stride % 2;
        Self { phases, words: (horizontal.size + phases - 1).div_ceil(4) }
    }
}
