//! Maximum and average pooling, an output row at a time.
//!
//! An image is a volume of one frame. A window's frames are first combined into one, whose rows
//! are then pooled as those of an image.

use std::ops::Range;

use tenon_plugin::graph::layers::{Bounds, Pool2d, Pool3d, PoolFunction, Window};
use tenon_plugin::graph::{Graph, Layer};
use tenon_plugin::{Error, Result};

use super::rows::{Chunk, Extent, Rows};
use crate::codec::{Codec, Sink};
use crate::kernels::{self, Binary, Kernels, Operator, Quant8, Reduction, Side};
use crate::memory::{elements_mut, split_scratch, total_scratch};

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
    windows: [Window; 3],
    input_shape: [usize; 5],
    output_size: [usize; 3],
    /// A run of one window for each output frame.
    frames: Vec<WindowRun>,
    /// The same for each output row.
    rows: Vec<WindowRun>,
    columns: Vec<WindowRun>,
    input: Codec,
    sink: Sink,
}

impl Pool {
    pub fn of_images(graph: &Graph, layer: &Layer, op: &Pool2d) -> Result<Self> {
        let with = |depth, [height, width]: [usize; 2]| [depth, height, width];
        let op = Pool3d::new()
            .function(op.function)
            .window(with(1, op.window))
            .strides(with(1, op.strides))
            .dilations(with(1, op.dilations))
            .pads_before(with(0, op.pads_before))
            .pads_after(with(0, op.pads_after))
            .count_padding(op.count_padding)
            .activation(op.activation);
        Self::new(graph, layer, &op)
    }

    pub fn new(graph: &Graph, layer: &Layer, op: &Pool3d) -> Result<Self> {
        let reduction = match op.function {
            PoolFunction::Max => Reduction::Max,
            PoolFunction::Average => Reduction::Sum,
            other => {
                return Err(Error::unsupported(format!("it has no kernel for {other:?} pooling")));
            }
        };
        let (info, windows) = (graph.info(layer.inputs[0]), op.windows());
        let [input_shape, [_, output_size @ .., _]] =
            [info, graph.info(layer.outputs[0])].map(|info| match *info.shape() {
                [batch, height, width, channels] => [batch, 1, height, width, channels],
                _ => std::array::from_fn(|axis| info.shape()[axis]),
            });
        let [frames, rows, singles] = [0, 1, 2].map(|axis| -> Vec<_> {
            let run =
                |at| WindowRun::of(&windows[axis], at, input_shape[axis + 1], op.count_padding);
            (0..output_size[axis]).map(run).collect()
        });
        if frames.iter().chain(&rows).chain(&singles).any(|run| run.taps == 0) {
            return Err(Error::unsupported("one of its windows holds only padding"));
        }
        let mut columns: Vec<WindowRun> = Vec::new();
        for next in singles {
            match columns.last_mut() {
                Some(last) if last.continues_into(&next, windows[2].stride) => {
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
            sink = Sink::new(input, Bounds { min, max });
        }
        Ok(Self {
            reduction,
            windows,
            input_shape,
            output_size,
            frames,
            rows,
            columns,
            input,
            sink,
        })
    }

    /// The bytes for some decoded rows, for those rows of combined frames, and for an output row.
    fn parts(&self) -> [usize; 3] {
        let [_, _, height, width, channels] = self.input_shape;
        let count = self.windows[1].span().min(height) * width * channels;
        [
            self.input.scratch_size(count),
            if self.windows[0].size > 1 { 4 * count } else { 0 },
            self.input.scratch_size(self.output_size[2] * channels),
        ]
    }

    /// The input rows that one output row reads, combined over the frames of its windows.
    fn combined_rows<'a>(
        &self,
        kernels: &dyn Kernels,
        volume: &'a [u8],
        [frames, rows]: [&WindowRun; 2],
        [decoded, combined]: [&'a mut [u8]; 2],
    ) -> &'a [f32] {
        let [_, _, height, width, channels] = self.input_shape;
        let count = ((rows.taps - 1) * self.windows[1].dilation + 1) * width * channels;
        let stored = |tap: usize| {
            let row = (frames.first + tap * self.windows[0].dilation) * height + rows.first;
            &volume[row * width * channels * self.input.size()..][..count * self.input.size()]
        };
        if frames.taps == 1 {
            return self.input.decode(kernels, stored(0), decoded);
        }
        let operator = if self.reduction == Reduction::Sum { Operator::Add } else { Operator::Max };
        let combined = &mut elements_mut(combined)[..count];
        combined.copy_from_slice(self.input.decode(kernels, stored(0), decoded));
        for tap in 1..frames.taps {
            let sides =
                [Side::Output, Side::Rows(self.input.decode(kernels, stored(tap), decoded), 0)];
            kernels.binary(
                &Binary { operator, sides, columns: count, bounds: Bounds::NONE },
                combined,
            );
        }
        combined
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
        let ([batch, size @ .., channels], [frames, rows, columns]) =
            (self.input_shape, self.output_size);
        let (rows, length) = (batch * frames * rows, columns * channels);
        let taps: usize =
            self.windows.iter().zip(size).map(|(it, size)| it.size.min(size)).product();
        Extent {
            rows,
            row_size: length * self.input.size(),
            operations: (rows * length).saturating_mul(2 * taps),
            least_rows: 1,
            scratch_size: total_scratch(self.parts()),
        }
    }

    fn write(&self, Chunk { kernels, inputs, first, scratch }: Chunk, output: &mut [u8]) {
        let ([batch, _, _, width, channels], [_, vertical, horizontal]) =
            (self.input_shape, self.windows);
        let [decoded, combined, output_buffer] = split_scratch(scratch, self.parts());
        let volume_size = inputs(0).len() / batch;
        for (index, output) in (first..).zip(output.chunks_mut(self.extent().row_size)) {
            let (frame, rows) = (index / self.rows.len(), &self.rows[index % self.rows.len()]);
            let volume = &inputs(0)[frame / self.frames.len() * volume_size..];
            let frames = &self.frames[frame % self.frames.len()];
            let input = self.combined_rows(kernels, volume, [frames, rows], [decoded, combined]);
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
                        divisor: frames.cells as f32 * (rows.cells * columns.cells) as f32,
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
