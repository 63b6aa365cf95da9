//! A depthwise convolution that packs neither its input nor its weights.
//!
//! A chain's planes pay off when neighbouring windows share them. They do not when an image has a
//! single window, as in a streaming model, and a chain cannot take weights that are an input.

use std::ops::Range;
use std::sync::Arc;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Bounds, Window};

use super::rows::{Chunk, Extent, Rows};
use crate::gemm::Conv;
use crate::kernels::{ByteFormats, DepthwisePixel, FloatMode};
use crate::machine::Machine;
use crate::memory::elements;
use crate::weight_cache::{Packed, WeightCache};
use crate::weights::loaded;

/// A layer with one filter for each channel. Its rows are the pixels of the output.
pub struct DirectDepthwise {
    batch: usize,
    input_size: [usize; 2],
    output_size: [usize; 2],
    windows: [Window; 2],
    /// The bytes of a pixel, and of a tap's weights.
    pixel_size: usize,
    /// The weights and the bias, unless a run reads them from its inputs.
    constants: Option<(Arc<Packed>, Vec<u32>)>,
    has_bias: bool,
    formats: Option<ByteFormats>,
    bounds: Bounds,
}

impl DirectDepthwise {
    /// Keeps a copy of the weights, whose elements must be as large as the input's.
    pub fn with_constants(machine: &Machine, cache: &WeightCache, conv: &Conv) -> Result<Self> {
        let size = conv.weights.info.byte_size();
        let weights =
            cache.get(machine, &conv.weights, ("stored", &[]), size, |weights, copy| {
                copy.copy_from_slice(loaded(&weights.data));
            })?;
        Ok(Self { constants: Some((weights, conv.biases()?)), ..Self::new(conv) })
    }

    /// Reads the weights and the bias in each run.
    pub fn new(conv: &Conv) -> Self {
        let weight_flip = conv.weights.flip();
        let zero = |channel| (conv.weights.quantization(channel).1 + i32::from(weight_flip)) as f32;
        let formats =
            conv.input.bytes().zip(conv.requantizer()).map(|(input, requantizer)| ByteFormats {
                input,
                weight_flip,
                weight_zeros: (0..conv.filters).map(zero).collect(),
                scales: (0..conv.filters).map(|channel| conv.scale(channel)).collect(),
                requantizer,
            });
        Self {
            batch: conv.batch,
            input_size: conv.input_size,
            output_size: conv.output_size,
            windows: conv.windows,
            pixel_size: conv.output_pixel_size(),
            constants: None,
            has_bias: conv.bias.is_some(),
            formats,
            bounds: conv.bounds,
        }
    }

    /// The taps of a window that are not padding, and the index that the first of them reads.
    fn inside(&self, axis: usize, position: usize) -> (Range<usize>, usize) {
        let window = &self.windows[axis];
        let start = position * window.stride;
        // Most windows hold no padding, and need no division to tell.
        if let Some(first) = start.checked_sub(window.pad_before)
            && first + window.span() <= self.input_size[axis]
        {
            return (0..window.size, first);
        }
        let taps_below =
            |end: usize| end.saturating_sub(start).div_ceil(window.dilation).min(window.size);
        let taps =
            taps_below(window.pad_before)..taps_below(window.pad_before + self.input_size[axis]);
        match taps.is_empty() {
            true => (0..0, 0),
            false => (taps.clone(), start + taps.start * window.dilation - window.pad_before),
        }
    }
}

impl Rows for DirectDepthwise {
    fn extent(&self) -> Extent {
        let rows = self.batch * self.output_size[0] * self.output_size[1];
        let taps = self.windows[0].size * self.windows[1].size;
        // A byte takes about four times the instructions of a float.
        let operations = (rows * self.pixel_size).saturating_mul(taps + 4);
        Extent { rows, row_size: self.pixel_size, operations, least_rows: 1, scratch_size: 0 }
    }

    fn write(&self, Chunk { kernels, inputs, first, .. }: Chunk, output: &mut [u8]) {
        let Self {
            input_size: [height, width], windows: [vertical, horizontal], pixel_size, ..
        } = *self;
        let _mode = self.formats.is_none().then(FloatMode::flushing);
        let (weights, bias) = match &self.constants {
            Some((weights, bias)) => (weights.words(), Some(&bias[..])),
            None => (inputs(1), self.has_bias.then(|| elements(inputs(2)))),
        };
        for (pixel, output) in (first..).zip(output.chunks_mut(pixel_size)) {
            let (row, x) = (pixel / self.output_size[1], pixel % self.output_size[1]);
            let (image, y) = (row / self.output_size[0], row % self.output_size[0]);
            let ((rows, top), (columns, left)) = (self.inside(0, y), self.inside(1, x));
            let job = DepthwisePixel {
                input: &inputs(0)[((image * height + top) * width + left) * pixel_size..],
                weights: &weights[(rows.start * horizontal.size + columns.start) * pixel_size..],
                bias,
                taps: [rows.len(), columns.len()],
                input_pitches: [vertical.dilation * width, horizontal.dilation]
                    .map(|pixels| pixels.saturating_mul(pixel_size)),
                weight_pitches: [horizontal.size * pixel_size, pixel_size],
                formats: self.formats.as_ref(),
                bounds: self.bounds,
            };
            kernels.depthwise_pixel(&job, output);
        }
    }
}
