//! The planes of one panel, as a ring buffer of the rows that are in use.

use std::ops::Range;

use crate::codec::Codec;
use crate::gemm::{Conv, Panel};
use crate::kernels::PlaneType;
use crate::machine::Machine;

/// Filling fewer pixels at once spends too much time in the GEMM's short last tiles.
const MIN_PIXELS: usize = 96;

/// With rows of up to this many words, clearing everything is faster than clearing only padding.
const SHORT_ROW: usize = 96;

/// Input row `y` lives in slot `y % rows`. One more row, of real zeros, stands for all vertical padding.
pub struct Ring {
    pub plane_type: PlaneType,
    /// The byte that padding is filled with.
    padding: u8,
    pub rows: usize,
    /// The output rows that one filling of the ring is enough for.
    pub step: usize,
    /// The words in a row.
    pub row_size: usize,
    /// The words of a row that are not padding.
    pub interior: Range<usize>,
    pub plane_size: usize,
    planes: usize,
    /// Where each padded row of the image starts in a plane.
    pub sources: Vec<usize>,
}

/// The type of a depthwise layer's planes. Byte planes cannot correct for weights' zero points.
pub fn plane_type(machine: &Machine, conv: &Conv) -> PlaneType {
    let takes_bytes = machine.dot.is_8_bit() && conv.input != Codec::Float && conv.is_symmetric();
    if takes_bytes && PlaneType::suit_bytes(&conv.windows[1]) {
        PlaneType::Bytes
    } else {
        PlaneType::Floats
    }
}

/// The words in a row of a plane, which are whole vectors.
pub fn row_size(machine: &Machine, conv: &Conv, plane_type: PlaneType) -> usize {
    let horizontal = &conv.windows[1];
    let read = plane_type.row_pixels(horizontal, conv.output_size[1]);
    let pixels = read.max(horizontal.pad_before + conv.input_size[1]);
    (pixels * plane_type.pixel_words(machine.lanes)).next_multiple_of(machine.lanes)
}

/// The bytes of the L1 cache that a ring should keep within.
pub fn budget(machine: &Machine) -> usize {
    machine.caches.l1 * 5 / 8
}

impl Ring {
    pub fn new(machine: &Machine, conv: &Conv, panels: &[Panel], band_height: usize) -> Self {
        let ([vertical, horizontal], [height, width]) = (conv.windows, conv.input_size);
        let planes = panels.iter().map(|panel| panel.lanes / machine.lanes).max().unwrap_or(1);
        let plane_type = plane_type(machine, conv);
        let (row_size, pixel) =
            (row_size(machine, conv, plane_type), plane_type.pixel_words(machine.lanes));
        let affordable = budget(machine) / (4 * row_size * planes);
        let cached = affordable.saturating_sub(vertical.span()) / vertical.stride + 1;
        let least = match vertical.dilation {
            1 => MIN_PIXELS.div_ceil(width * vertical.stride),
            // Neighbouring output rows share no input, so with a short step every row would miss.
            _ => 2 * vertical.span(),
        };
        let steps = if affordable >= height { 1 } else { band_height.div_ceil(cached.max(least)) };
        let step = band_height.div_ceil(steps);
        let rows = conv.padded_rows(&(0..step)).len().min(height);
        let source = |padded: usize| match padded.checked_sub(vertical.pad_before) {
            Some(row) if row < height => row % rows * row_size,
            _ => rows * row_size,
        };
        let left = horizontal.pad_before * pixel;
        let zero =
            if plane_type == PlaneType::Bytes { conv.staged_zero(machine.dot.offset()) } else { 0 };
        Self {
            plane_type,
            padding: zero,
            rows,
            step,
            row_size,
            interior: left..left + width * pixel,
            plane_size: (rows + 1) * row_size,
            planes,
            sources: conv.padded_rows(&(0..conv.output_size[0])).map(source).collect(),
        }
    }

    /// The bytes of all planes.
    pub fn size(&self) -> usize {
        4 * self.planes * self.plane_size
    }

    /// Where the first real pixel of an input row lies in a plane.
    pub fn start(&self, row: usize) -> usize {
        row % self.rows * self.row_size + self.interior.start
    }

    /// Cuts input rows where the ring wraps.
    pub fn runs(&self, mut rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let run = rows.start..rows.end.min((rows.start / self.rows + 1) * self.rows);
            rows.start = run.end;
            (!run.is_empty()).then_some(run)
        })
    }

    /// Writes real zero to the padding, which filling never touches.
    pub fn clear_padding(&self, planes: &mut [u32]) {
        let clear = |words: &mut [u32]| bytemuck::cast_slice_mut(words).fill(self.padding);
        if self.interior.len() <= SHORT_ROW {
            return clear(planes);
        }
        for plane in planes.chunks_mut(self.plane_size) {
            let mut clean = 0;
            for row in 0..self.rows {
                clear(&mut plane[clean..row * self.row_size + self.interior.start]);
                clean = row * self.row_size + self.interior.end;
            }
            clear(&mut plane[clean..]);
        }
    }
}
