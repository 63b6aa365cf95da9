//! Staging: converts a band of a convolution's input to the form that its micro-kernel reads.
//!
//! That form is the padded image, without im2col. Values get the micro-kernel's type once, for all
//! the panels that will read them. An image that needs neither padding nor conversion is not
//! copied.

use std::ops::Range;

use super::Conv;
use crate::kernels::{Depth, Epilogue, Gemm, NO_BIAS, Quant8, Row, Span};
use crate::machine::Machine;
use crate::memory::{SharedSlice, elements, elements_mut, split_scratch, total_scratch};

/// A span's last word may reach this far beyond the last pixel, where it meets weights of zero.
const SLACK: usize = 4;

/// A band of input, from the first window's top.
#[derive(Clone, Copy)]
pub struct Staged<'a> {
    pub data: &'a [u8],
    /// The sum of each window, as `[group][pixel]`, if the weights' zero points call for it.
    pub sums: &'a [i32],
    /// The distance between groups in `sums`.
    pub sums_pitch: usize,
    /// The input's zero point in unsigned form, if it is only known during a run.
    pub zero: i32,
}

/// Stages bands of one convolution's input.
pub struct Staging {
    conv: Conv,
    depth: Depth,
    /// What staging subtracts from an unsigned byte.
    offset: u8,
    /// Whether the image is read in place.
    is_direct: bool,
    /// The most output rows of a band.
    band: usize,
    /// The window that gives the output's first column.
    first_column: usize,
    summing: Option<Summing>,
}

/// Sums each window, as a GEMM by one column of ones.
struct Summing {
    ones: Vec<u32>,
    spans: Vec<Span>,
    rows: Vec<Row>,
}

/// Whether [`Staged::sums`] are needed. Weights that are widened to 16 bits need no correction.
pub fn needs_sums(conv: &Conv, depth: Depth) -> bool {
    depth.element_size == 1 && !conv.is_symmetric()
}

/// Where the words of a window lie in staged input.
pub fn spans(conv: &Conv, depth: Depth) -> Vec<Span> {
    let [vertical, horizontal] = conv.windows;
    let per_row = depth.spans / vertical.size;
    let span = |index| {
        let (y, x) = (index / per_row * vertical.dilation, index % per_row * horizontal.dilation);
        let offset = (y * conv.padded_size()[1] + x) * conv.channels * depth.element_size;
        Span { offset, words: depth.span_words() }
    };
    let mut spans: Vec<_> = (0..depth.spans).map(&span).collect();
    spans.extend(conv.repeated.iter().map(|word| Span {
        offset: span(word / depth.span_words()).offset + 4 * (word % depth.span_words()),
        words: 1,
    }));
    spans
}

impl Staging {
    pub fn new(machine: &Machine, conv: &Conv, band: usize) -> Self {
        Self::from_column(machine, conv, band, 0)
    }

    /// For an output whose rows start at a later window than the first.
    pub fn from_column(machine: &Machine, conv: &Conv, band: usize, first_column: usize) -> Self {
        let depth = conv.depth(machine);
        let offset = conv.microkernel(machine).spec().input_offset();
        // The image has no [`SLACK`] after it, so reading in place needs spans of whole words.
        let is_native =
            |bytes: Quant8| bytes.flip() == offset && depth.span_length.is_multiple_of(4);
        let is_direct = !conv.is_padded()
            && depth.element_size == conv.input.size()
            && conv.input.bytes().is_none_or(is_native);
        let mut staging = Self {
            conv: conv.clone(),
            depth,
            offset,
            is_direct,
            band,
            first_column,
            summing: None,
        };
        if needs_sums(conv, depth) {
            let spec = machine.gemm.int8.spec();
            let mut ones = vec![0; spec.weight_words(depth.words()) * spec.lanes];
            for word in 0..depth.words() {
                let first = word % depth.span_words() * 4;
                let is_real = |place| u8::from(first + place < depth.span_length);
                ones[spec.place(word, 0, spec.lanes)] =
                    u32::from_ne_bytes([0, 1, 2, 3].map(is_real));
            }
            let rows = staging.rows(band, [4 * conv.output_size[1], 4]);
            staging.summing = Some(Summing { ones, spans: spans(conv, depth), rows });
        }
        staging
    }

    fn pixel_size(&self) -> usize {
        self.conv.channels * self.depth.element_size
    }

    fn row_size(&self) -> usize {
        self.conv.padded_size()[1] * self.pixel_size()
    }

    /// The offsets of each pixel in `count` output rows. `pitches` are the output's, in bytes.
    pub fn rows(&self, count: usize, pitches: [usize; 2]) -> Vec<Row> {
        let [vertical, horizontal] = self.conv.windows;
        let steps = [vertical.stride * self.row_size(), horizontal.stride * self.pixel_size()];
        let row = |y: usize, x: usize| Row {
            input: y * steps[0] + (self.first_column + x) * steps[1],
            output: y * pitches[0] + x * pitches[1],
        };
        let width = self.conv.output_size[1];
        (0..count).flat_map(|y| (0..width).map(move |x| row(y, x))).collect()
    }

    fn parts(&self) -> [usize; 2] {
        let data = self.conv.padded_rows(&(0..self.band)).len() * self.row_size() + SLACK;
        let sums = self.summing.as_ref().map_or(0, |summing| summing.rows.len());
        [if self.is_direct { 0 } else { data }, 4 * sums * self.conv.groups]
    }

    pub fn scratch_size(&self) -> usize {
        total_scratch(self.parts())
    }

    /// Stages what these output `rows` read of `image`.
    pub fn stage<'a>(
        &self,
        machine: &Machine,
        image: &'a [u8],
        rows: &Range<usize>,
        scratch: &'a mut [u8],
    ) -> Staged<'a> {
        self.stage_with_zero(machine, (image, self.conv.staged_zero(0)), rows, scratch)
    }

    /// The same, where real zero is the unsigned byte `zero`.
    pub fn stage_with_zero<'a>(
        &self,
        machine: &Machine,
        (image, zero): (&'a [u8], u8),
        rows: &Range<usize>,
        scratch: &'a mut [u8],
    ) -> Staged<'a> {
        let padded = self.conv.padded_rows(rows);
        let [copy, sums] = split_scratch(scratch, self.parts());
        let data = if self.is_direct {
            &image[padded.start * self.row_size()..]
        } else {
            self.copy_rows(machine, (image, zero), padded, copy);
            copy
        };
        let sums_pitch = self.summing.as_ref().map_or(0, |summing| {
            summing.run(machine, self, data, rows.len() * self.conv.output_size[1], sums);
            summing.rows.len()
        });
        Staged { data, sums: elements(sums), sums_pitch, zero: 0 }
    }

    /// `staged` from its output row `rows` on.
    pub fn skip<'a>(&self, staged: Staged<'a>, rows: usize) -> Staged<'a> {
        let data = &staged.data[rows * self.conv.windows[0].stride * self.row_size()..];
        let sums = staged.sums.get(rows * self.conv.output_size[1]..).unwrap_or_default();
        Staged { data, sums, ..staged }
    }

    fn copy_rows(
        &self,
        machine: &Machine,
        (image, zero): (&[u8], u8),
        padded: Range<usize>,
        data: &mut [u8],
    ) {
        let Conv { windows: [vertical, horizontal], input_size: [height, width], .. } = self.conv;
        let (row_size, source_size) = (self.row_size(), self.conv.image_size() / height);
        let data = &mut data[..padded.len() * row_size];
        let inside = |row: usize| row.clamp(padded.start, padded.end) - padded.start;
        let (top, bottom) = (inside(vertical.pad_before), inside(vertical.pad_before + height));
        self.pad(zero, &mut data[..top * row_size]);
        self.pad(zero, &mut data[bottom * row_size..]);
        if top == bottom {
            return;
        }
        let data = &mut data[top * row_size..bottom * row_size];
        let first = padded.start + top - vertical.pad_before;
        let source = &image[first * source_size..][..(bottom - top) * source_size];
        let (left, middle) = (horizontal.pad_before * self.pixel_size(), width * self.pixel_size());
        let flip = self.conv.input.bytes().map_or(0, Quant8::flip);
        let convert =
            |from: &[u8], to: &mut [u8]| self.conv.microkernel(machine).stage(flip, from, to);
        if middle == row_size {
            return convert(source, data);
        }
        for (row, source) in data.chunks_mut(row_size).zip(source.chunks(source_size)) {
            self.pad(zero, &mut row[..left]);
            convert(source, &mut row[left..left + middle]);
            self.pad(zero, &mut row[left + middle..]);
        }
    }

    fn pad(&self, zero: u8, data: &mut [u8]) {
        match self.depth.element_size {
            2 => elements_mut(data).fill(u16::from(zero)),
            _ => data.fill(zero ^ self.offset),
        }
    }
}

impl Summing {
    fn run(
        &self,
        machine: &Machine,
        staging: &Staging,
        data: &[u8],
        pixels: usize,
        sums: &mut [u8],
    ) {
        let group_size = staging.pixel_size() / staging.conv.groups;
        for (group, sums) in sums.chunks_mut(4 * self.rows.len()).enumerate() {
            let job = Gemm {
                input: &data[group * group_size..],
                rows: &self.rows[..pixels],
                spans: &self.spans,
                weights: &self.ones,
                bias: &NO_BIAS,
                columns: 1,
                correction: None,
                epilogue: Epilogue::Int32,
                lookahead: 0,
                output: SharedSlice::new(sums),
                vector_pitch: 0,
            };
            // SAFETY: the output is borrowed exclusively, and the rows ascend.
            unsafe { machine.gemm.int8.run(&job) };
        }
    }
}
