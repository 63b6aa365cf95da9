//! Maximum and average pooling, an output row at a time.

use std::ops::Range;

use tenon_plugin::graph::layers::{Pool2d, PoolFunction, Window};
use tenon_plugin::graph::{Graph, Layer};
use tenon_plugin::{Error, Result};

use super::rows::{Chunk, Extent, Rows};
use crate::codec::{Codec, Sink};
use crate::kernels::{self, Quant8, Reduction};
use crate::memory::{split_scratch, total_scratch};

/// Consecutive windows along an axis that have the same taps inside the image.
#[derive(Debug, Clone)]
struct WindowRun {
    windows: Range<usize>,
    /// The index of the first window's first tap that is not padding.
    first: usize,
    taps: usize,
    /// The number of elements that an average divides by.
    cells: usize,
}

pub struct Pool {
    reduction: Reduction,
    windows: [Window; 2],
    input_shape: [usize; 4],
    output_size: [usize; 2],
    /// A run of one window for each output row.
    rows: Vec<WindowRun>,
    columns: Vec<WindowRun>,
    input: Codec,
    sink: Sink,
}

impl Pool {
    pub fn new(graph: &Graph, layer: &Layer, op: &Pool2d) -> Result<Self> {
        let reduction = match op.function {
            PoolFunction::Max => Reduction::Max,
            PoolFunction::Average => Reduction::Sum,
            other => {
                return Err(Error::unsupported(format!("it has no kernel for {other:?} pooling")));
            }
        };
        let (info, windows) = (graph.info(layer.inputs[0]), op.windows());
        let input_shape: [usize; 4] = std::array::from_fn(|axis| info.shape()[axis]);
        let output_size = [1, 2].map(|axis| graph.info(layer.outputs[0]).shape()[axis]);
        let [rows, singles] = [0, 1].map(|axis| -> Vec<_> {
            let run =
                |at| WindowRun::of(&windows[axis], at, input_shape[axis + 1], op.count_padding);
            (0..output_size[axis]).map(run).collect()
        });
        if rows.iter().chain(&singles).any(|run| run.taps == 0) {
            return Err(Error::unsupported("one of its windows holds only padding"));
        }
        let mut columns: Vec<WindowRun> = Vec::new();
        for next in singles {
            match columns.last_mut() {
                Some(last) if last.continues_into(&next, windows[1].stride) => {
                    last.windows.end += 1
                }
                _ => columns.push(next),
            }
        }
        let (mut input, mut sink) = (Codec::of(info)?, Sink::new(Codec::of(info)?, op.activation));
        if let Codec::Bytes(bytes) = input {
            // Whole numbers sum exactly, and a tie goes away from stored zero, as in TFLite.
            let zero_point = if op.count_padding { bytes.zero_point } else { 0 };
            let whole = Quant8 { scale: 1.0, zero_point, ..bytes };
            let [min, max] = bytes.clamped_range(op.activation).map(|it| (it - zero_point) as f32);
            input = Codec::Bytes(whole);
            sink = Sink::new(input, tenon_plugin::graph::layers::Bounds { min, max });
        }
        Ok(Self { reduction, windows, input_shape, output_size, rows, columns, input, sink })
    }

    fn parts(&self) -> [usize; 2] {
        let [_, height, width, channels] = self.input_shape;
        let rows = self.windows[0].span().min(height);
        [
            self.input.scratch_size(rows * width * channels),
            self.input.scratch_size(self.output_size[1] * channels),
        ]
    }
}

impl WindowRun {
    fn of(window: &Window, position: usize, size: usize, count_padding: bool) -> Self {
        let start = position * window.stride;
        let taps_below =
            |end: usize| end.saturating_sub(start).div_ceil(window.dilation).min(window.size);
        let (skipped, end) = (taps_below(window.pad_before), window.pad_before + size);
        let taps = taps_below(end) - skipped;
        Self {
            windows: position..position + 1,
            first: (start + skipped * window.dilation).saturating_sub(window.pad_before),
            taps,
            cells: if count_padding { taps_below(end + window.pad_after) } else { taps },
        }
    }

    fn continues_into(&self, next: &Self, stride: usize) -> bool {
        (next.first, next.taps, next.cells)
            == (self.first + self.windows.len() * stride, self.taps, self.cells)
    }
}

impl Rows for Pool {
    fn extent(&self) -> Extent {
        let ([batch, height, width, channels], [vertical, horizontal]) =
            (self.input_shape, self.windows);
        let (rows, length) = (batch * self.output_size[0], self.output_size[1] * channels);
        let taps = vertical.size.min(height) * horizontal.size.min(width);
        Extent {
            rows,
            row_size: length * self.input.size(),
            operations: (rows * length).saturating_mul(2 * taps),
            least_rows: 1,
            scratch_size: total_scratch(self.parts()),
        }
    }

    fn write(&self, Chunk { kernels, inputs, first, scratch }: Chunk, output: &mut [u8]) {
        let ([_, height, width, channels], [vertical, horizontal]) =
            (self.input_shape, self.windows);
        let (row_size, [input_buffer, output_buffer]) =
            (width * channels * self.input.size(), split_scratch(scratch, self.parts()));
        for (index, output) in (first..).zip(output.chunks_mut(self.extent().row_size)) {
            let (image, rows) = (index / self.rows.len(), &self.rows[index % self.rows.len()]);
            let stored = &inputs(0)[(image * height + rows.first) * row_size..];
            let stored = &stored[..((rows.taps - 1) * vertical.dilation + 1) * row_size];
            let input = self.input.decode(kernels, stored, input_buffer);
            self.sink.write(kernels, output, output_buffer, |output| {
                for columns in &self.columns {
                    let job = kernels::Pool {
                        reduction: self.reduction,
                        input: &input[columns.first * channels..],
                        taps: [rows.taps, columns.taps],
                        pitches: [
                            vertical.dilation * width * channels,
                            horizontal.dilation * channels,
                        ],
                        step: horizontal.stride * channels,
                        channels,
                        divisor: (rows.cells * columns.cells) as f32,
                        bounds: self.sink.bounds,
                    };
                    kernels.pool(
                        &job,
                        &mut output
                            [columns.windows.start * channels..columns.windows.end * channels],
                    );
                }
            });
        }
    }
}
