//! A float 3 by 3 convolution by Winograd's minimal filtering.
//!
//! A task transforms a block of input tiles once. Then, a panel of filters at a time, it runs a
//! GEMM for every point and transforms the results back while they are in the cache.
//!
//! The transforms mix all of a tile's pixels, so a tile that comes out NaN or infinite is
//! computed again by direct convolution.

mod choice;
mod weights;

use std::ops::Range;
use std::sync::Arc;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::Bounds;

pub use self::choice::side_for;
pub use self::weights::Transformed;
use super::post_ops::PostOps;
use super::{Buffers, Inputs, Step};
use crate::gemm::{Conv, Panel};
use crate::kernels::{
    Epilogue, FloatMode, Gemm, InputTile, NO_BIAS, OutputTile, PanelWeights, Row, Span, bias_point,
};
use crate::machine::{Machine, Workers, share};
use crate::memory::{
    CACHE_LINE, SharedSlice, elements, elements_mut, split_scratch, total_scratch,
};
use crate::weight_cache::Packed;

/// A large block has a multiple of this many tiles, which is the MR of most GEMM tiles.
const BLOCK_MULTIPLE: usize = 6;

pub struct Winograd {
    conv: Conv,
    side: usize,
    /// The tiles down and across an image.
    grid: [usize; 2],
    packed: Arc<Packed>,
    bias: Vec<u32>,
    panels: Vec<Panel>,
    /// A GEMM row for each tile of a block.
    rows: Vec<Row>,
    /// The floats between tiles, before and after the GEMMs.
    tile_pitches: [usize; 2],
    /// The floats between points.
    point_pitches: [usize; 2],
    /// How many tasks share a block's panels.
    splits: usize,
    /// Whether the weights are too many to stay in the L2 cache.
    streams: bool,
    post_ops: PostOps,
    workers: Workers,
}

impl Winograd {
    pub fn new(
        machine: &Machine,
        conv: Conv,
        Transformed { side, panels, packed }: Transformed,
        post_ops: PostOps,
    ) -> Result<Self> {
        let (grid, points, l2) = (choice::grid(&conv, side), side * side, machine.caches.l2);
        let widest = panels.iter().map(|panel| panel.lanes).max().unwrap_or(0);
        let tile_pitches = [conv.channels.next_multiple_of(machine.lanes), widest];
        let tiles = conv.batch * grid[0] * grid[1];
        let threads = machine.threads_for(choice::cycles(machine, &conv, side));

        // Each block fetches all the weights, so more weights call for larger blocks.
        let weights_size = 4 * points * conv.channels * conv.filters;
        let least = match weights_size / l2 {
            0 | 1 => 2 * BLOCK_MULTIPLE,
            2..=7 => 5 * BLOCK_MULTIPLE,
            _ => 9 * BLOCK_MULTIPLE,
        };
        let cached = (l2 / 2 / (4 * points * (tile_pitches[0] + widest))).max(least);
        let by_columns = tiles < threads * least && panels.len() >= threads;
        let blocks = tiles.div_ceil(cached).next_multiple_of(if by_columns { 1 } else { threads });
        let block =
            tiles.div_ceil(blocks).next_multiple_of(if blocks > 4 { BLOCK_MULTIPLE } else { 2 });

        let mut bias = conv.biases()?;
        bias.resize(conv.filters.next_multiple_of(machine.lanes), 0);
        let row =
            |tile: usize| Row { input: 4 * tile * tile_pitches[0], output: 4 * tile * widest };
        // An odd number of lines, so that the points of a tile fall in different sets of a cache.
        let point_pitches = tile_pitches
            .map(|pitch| ((4 * block * pitch).div_ceil(CACHE_LINE) | 1) * CACHE_LINE / 4);
        let scratch = total_scratch(parts(&conv, side, point_pitches));
        Ok(Self {
            packed,
            rows: (0..block).map(row).collect(),
            splits: if by_columns { threads } else { 1 },
            streams: weights_size > l2 / 2,
            workers: machine.workers(threads, scratch),
            conv,
            side,
            grid,
            bias,
            panels,
            tile_pitches,
            point_pitches,
            post_ops,
        })
    }

    /// The image, and the first output row and column, of each of some tiles.
    fn corners(&self, tiles: Range<usize>) -> impl Iterator<Item = [usize; 3]> {
        let ([down, across], step) = (self.grid, self.side - 2);
        let first = [
            tiles.start / across / down,
            tiles.start / across % down * step,
            tiles.start % across * step,
        ];
        let next = move |&[image, y, x]: &[usize; 3]| match (
            x + step < across * step,
            y + step < down * step,
        ) {
            (true, _) => Some([image, y, x + step]),
            (false, true) => Some([image, y + step, 0]),
            (false, false) => Some([image + 1, 0, 0]),
        };
        std::iter::successors(Some(first), next).take(tiles.len())
    }

    /// The input of one tile. A tile that overlaps the padding is copied into `patch`.
    fn tile<'a>(
        &self,
        input: &'a [f32],
        [image, y, x]: [usize; 3],
        patch: &'a mut [f32],
    ) -> InputTile<'a> {
        let Conv { input_size: [height, width], channels, windows, .. } = self.conv;
        let [top, left] = windows.map(|window| window.pad_before);
        let inside = |start: usize, pad: usize, size: usize| {
            pad.saturating_sub(start).min(self.side)
                ..(pad + size).saturating_sub(start).min(self.side)
        };
        let (rows, columns) = (inside(y, top, height), inside(x, left, width));
        let from = |row: usize| {
            ((image * height + y + row - top) * width + x + columns.start - left) * channels
        };
        let (side, point_pitch) = (self.side, self.point_pitches[0]);
        let tile = |input, row_pitch| InputTile { side, input, row_pitch, channels, point_pitch };
        if rows.len() == self.side && columns.len() == self.side {
            return tile(&input[from(0)..], width * channels);
        }
        bytemuck::fill_zeroes(patch);
        for row in rows.filter(|_| !columns.is_empty()) {
            let to = &mut patch[(row * self.side + columns.start) * channels..]
                [..columns.len() * channels];
            to.copy_from_slice(&input[from(row)..][..to.len()]);
        }
        tile(patch, self.side * channels)
    }

    fn weights_of(&self, panel: &Panel) -> PanelWeights<'_> {
        let Conv { channels, .. } = self.conv;
        let per_lane = self.side * self.side * channels;
        PanelWeights {
            points: &self.packed.words()[panel.first_lane * per_lane..],
            signs: &self.packed.words()[self.bias.len() * per_lane + panel.first_lane * channels..],
            bias: bytemuck::cast_slice(&self.bias[panel.first_lane..][..panel.lanes]),
        }
    }

    fn multiply(
        &self,
        machine: &Machine,
        panel: &Panel,
        tiles: usize,
        points: &[f32],
        products: &mut [f32],
    ) {
        let (count, matrix) = (self.side * self.side, self.conv.channels * panel.lanes);
        let weights: &[u32] = bytemuck::cast_slice(self.weights_of(panel).points);
        for point in 0..count {
            let job = Gemm {
                input: bytemuck::cast_slice(&points[point * self.point_pitches[0]..]),
                rows: &self.rows[..tiles],
                spans: &[Span { offset: 0, words: self.conv.channels }],
                weights: &weights[point * matrix..],
                bias: if point == bias_point(self.side) {
                    &self.bias[panel.first_lane..]
                } else {
                    &NO_BIAS
                },
                columns: panel.lanes,
                correction: None,
                epilogue: Epilogue::Float { bounds: Bounds::NONE, residual: None },
                lookahead: if self.streams { 4 * matrix } else { 0 },
                output: SharedSlice::new(&mut products[point * self.point_pitches[1]..]),
                vector_pitch: 4 * machine.lanes,
            };
            // SAFETY: the output is borrowed exclusively, and the rows ascend.
            unsafe { machine.gemm.float32.run(&job) };
        }
    }

    /// The first pixel of a tile's output, and its rows and columns.
    fn place(&self, [image, y, x]: [usize; 3]) -> (usize, [usize; 2]) {
        let [height, width] = self.conv.output_size;
        (
            (image * height + y) * width + x,
            [height - y, width - x].map(|rest| rest.min(self.side - 2)),
        )
    }

    /// # Safety
    /// No other thread may touch these panels' columns of these tiles' output.
    unsafe fn compute(
        &self,
        machine: &Machine,
        inputs: Inputs,
        (tiles, panels): (Range<usize>, &[Panel]),
        output: SharedSlice,
        scratch: &mut [u8],
    ) {
        let Self { side, conv: Conv { output_size: [_, width], bounds, .. }, .. } = *self;
        let [patch, points, products] =
            split_scratch(scratch, parts(&self.conv, side, self.point_pitches)).map(elements_mut);
        let (image, mode) = (elements(inputs(0)), FloatMode::flushing());
        for (index, corner) in self.corners(tiles.clone()).enumerate() {
            let job = self.tile(image, corner, patch);
            machine.kernels.winograd_input(&job, &mut points[index * self.tile_pitches[0]..]);
        }
        let (pixel_size, residual) =
            (self.conv.output_pixel_size(), self.post_ops.residual.map(inputs));
        for panel in panels {
            self.multiply(machine, panel, tiles.len(), points, products);
            for (index, corner) in self.corners(tiles.clone()).enumerate() {
                let (pixel, size) = self.place(corner);
                let start = pixel * pixel_size + 4 * panel.first_column;
                let job = OutputTile {
                    side,
                    points: &products[index * self.tile_pitches[1]..],
                    point_pitch: self.point_pitches[1],
                    channels: panel.columns,
                    size,
                    pitches: [width * pixel_size, pixel_size],
                    output: output.skip(start),
                    residual: residual.map(|residual| &residual[start..]),
                    bounds,
                };
                // SAFETY: passed on to the caller.
                unsafe {
                    if !machine.kernels.winograd_output(&job) {
                        let input = self.tile(image, corner, patch);
                        machine.kernels.winograd_direct(&input, self.weights_of(panel), &job);
                    }
                }
            }
        }
        drop(mode);
        for (pixel, [rows, columns]) in self.corners(tiles).map(|corner| self.place(corner)) {
            for first in (pixel..).step_by(width).take(if self.post_ops.layers.is_empty() {
                0
            } else {
                rows
            }) {
                let (block, pixels) = (output.skip(first * pixel_size), first..first + columns);
                // SAFETY: passed on to the caller.
                unsafe {
                    self.post_ops.apply_to_block(
                        machine,
                        inputs,
                        block,
                        pixels,
                        Panel::columns_of(panels),
                    )
                };
            }
        }
    }
}

/// The bytes of a padded tile, of a block's points, and of one panel's products.
fn parts(conv: &Conv, side: usize, point_pitches: [usize; 2]) -> [usize; 3] {
    [conv.channels, point_pitches[0], point_pitches[1]].map(|floats| 4 * side * side * floats)
}

impl Step for Winograd {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, block) = (SharedSlice::new(output), self.rows.len());
        let tiles = self.conv.batch * self.grid[0] * self.grid[1];
        let blocks = tiles.div_ceil(block);
        self.workers.run(machine, self.splits * blocks, scratch, &|task, scratch| {
            let first = task % blocks * block;
            let panels = &self.panels[share(self.panels.len(), self.splits, task / blocks)];
            // SAFETY: no two tasks have the same panels of the same tiles.
            unsafe {
                self.compute(
                    machine,
                    inputs,
                    (first..tiles.min(first + block), panels),
                    output,
                    scratch,
                )
            };
        });
        Ok(())
    }
}
