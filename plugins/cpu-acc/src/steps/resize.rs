//! Nearest and bilinear resizing.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{self, Interpolation, Sampling};
use tenon_plugin::graph::{Graph, Layer};

use super::elementwise::unclamped;
use super::no_kernel;
use super::rows::{Chunk, Extent, Rows};
use crate::codec::{Codec, Sink};
use crate::kernels::{Lerp, Quant8};
use crate::memory::{elements_mut, split_scratch, total_scratch};

pub struct Resize {
    input_shape: [usize; 4],
    /// For each output row, in rows.
    rows: Vec<Lerp>,
    /// For each output column, in elements.
    columns: Vec<Lerp>,
    /// Whether every output pixel is a copy of one input pixel.
    copies: bool,
    codec: Codec,
    sink: Sink,
}

impl Resize {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::Resize) -> Result<Self> {
        let info = graph.info(layer.inputs[0]);
        let input_shape @ [_, height, width, channels] =
            std::array::from_fn(|axis| info.shape()[axis]);
        let codec = match Codec::of(info)? {
            Codec::Float => Codec::Float,
            Codec::Bytes(bytes) => Codec::Bytes(Quant8 { scale: 1.0, zero_point: 0, ..bytes }),
        };
        let rows = lerps(op, height, op.size[0], 1)?;
        let columns = lerps(op, width, op.size[1], channels)?;
        let copies = rows.iter().chain(&columns).all(|lerp| lerp.weight == 0.0);
        Ok(Self { input_shape, rows, columns, copies, codec, sink: unclamped(codec) })
    }

    fn row_length(&self) -> usize {
        self.columns.len() * self.input_shape[3]
    }

    fn parts(&self) -> [usize; 4] {
        let ([_, _, width, channels], length) = (self.input_shape, self.row_length());
        let parts = [
            self.codec.scratch_size(width * channels),
            4 * length,
            4 * length,
            self.codec.scratch_size(length),
        ];
        if self.copies { [0; 4] } else { parts }
    }

    /// The two input rows of output row `index`, numbered through the batch, and the second's
    /// weight.
    fn sources(&self, index: usize) -> ([usize; 2], f32) {
        let Lerp { sources, weight } = self.rows[index % self.rows.len()];
        (sources.map(|row| index / self.rows.len() * self.input_shape[1] + row), weight)
    }

    fn input_row<'a>(&self, input: &'a [u8], row: usize) -> &'a [u8] {
        let size = self.input_shape[2] * self.input_shape[3] * self.codec.size();
        &input[row * size..][..size]
    }

    fn copy_pixels(&self, input: &[u8], first: usize, output: &mut [u8]) {
        let (element, size) = (self.codec.size(), self.row_length() * self.codec.size());
        let pixel_size = self.input_shape[3] * element;
        for place in 0..output.len() / size {
            let row = self.sources(first + place).0[0];
            if place > 0 && self.sources(first + place - 1).0[0] == row {
                output.copy_within((place - 1) * size..place * size, place * size);
                continue;
            }
            let row = self.input_row(input, row);
            for (pixel, lerp) in output[place * size..].chunks_mut(pixel_size).zip(&self.columns) {
                pixel.copy_from_slice(&row[lerp.sources[0] * element..][..pixel_size]);
            }
        }
    }
}

/// Where each of `outputs` samples lies among `inputs` that are `pitch` apart. The arithmetic is
/// exact, so that no sample falls on the wrong side of a whole number.
fn lerps(op: &layers::Resize, inputs: usize, outputs: usize, pitch: usize) -> Result<Vec<Lerp>> {
    let (n, m, is_nearest) =
        (inputs as i128, outputs as i128, op.interpolation == Interpolation::Nearest);
    // Sample `i` lies at `(slope * i + offset) / divisor`.
    let (slope, offset, divisor) = match (op.sampling, op.interpolation) {
        (_, other) if !is_nearest && other != Interpolation::Bilinear => {
            return Err(no_kernel(other));
        }
        (Sampling::Asymmetric, _) => (n, 0, m),
        (Sampling::HalfPixel, _) => (2 * n, if is_nearest { n } else { n - m }, 2 * m),
        (Sampling::AlignCorners, _) if m == 1 => (0, 0, 1),
        (Sampling::AlignCorners, _) => {
            (2 * (n - 1), if is_nearest { m - 1 } else { 0 }, 2 * (m - 1))
        }
        (other, _) => return Err(no_kernel(other)),
    };
    let lerp = |index: i128| {
        let position = (slope * index + offset).clamp(0, (n - 1) * divisor);
        let (below, rest) =
            ((position / divisor) as usize, if is_nearest { 0 } else { position % divisor });
        let sources = [below, below + usize::from(rest > 0)].map(|source| source * pitch);
        Lerp { sources, weight: (rest as f64 / divisor as f64) as f32 }
    };
    Ok((0..m).map(lerp).collect())
}

impl Rows for Resize {
    fn extent(&self) -> Extent {
        let rows = self.input_shape[0] * self.rows.len();
        Extent {
            rows,
            row_size: self.row_length() * self.codec.size(),
            operations: 4 * rows * self.row_length(),
            // Each chunk starts by resizing two input rows, which few output rows would not repay.
            least_rows: 8.max(4 * self.rows.len() / self.input_shape[1]),
            scratch_size: total_scratch(self.parts()),
        }
    }

    fn write(&self, Chunk { kernels, inputs, first, scratch }: Chunk, output: &mut [u8]) {
        if self.copies {
            return self.copy_pixels(inputs(0), first, output);
        }
        let [input_buffer, even, odd, output_buffer] = split_scratch(scratch, self.parts());
        // The last even and odd input rows that were brought to the output's width.
        let mut widened = [even, odd].map(|row| (None, elements_mut::<f32>(row)));
        for (index, output) in
            (first..).zip(output.chunks_mut(self.row_length() * self.codec.size()))
        {
            let (sources, weight) = self.sources(index);
            for source in sources {
                let (held, row) = &mut widened[source % 2];
                if held.replace(source) != Some(source) {
                    let input =
                        self.codec.decode(kernels, self.input_row(inputs(0), source), input_buffer);
                    kernels.lerp_pixels(&self.columns, self.input_shape[3], input, row);
                }
            }
            let rows = sources.map(|source| &*widened[source % 2].1);
            self.sink.write(kernels, output, output_buffer, |output| {
                kernels.lerp_rows(rows, weight, output)
            });
        }
    }
}
