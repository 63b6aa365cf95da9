//! `RoiAlign`. Bilinear samples on a grid are separable, so a bin is a list of weighted rows and a
//! list of weighted columns.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{self, RoiSide};
use tenon_plugin::graph::{DataType, TensorInfo};

use super::post_ops::PostOps;
use super::rows::{Chunk, Chunked, Extent, Rows};
use super::{Buffers, Step, resolve_index};
use crate::codec::Codec;
use crate::kernels::{Bin, Tap};
use crate::machine::Machine;
use crate::memory::{elements, elements_mut, split_scratch, total_scratch};

/// Checks the indices, which a [`Rows`] cannot do, and then pools.
pub struct RoiAlign {
    indices: Indices,
    bins: Chunked,
}

/// Which image each box is in.
#[derive(Clone, Copy)]
struct Indices {
    count: usize,
    images: usize,
    is_wide: bool,
}

impl Indices {
    fn image(self, bytes: &[u8], region: usize) -> Result<usize> {
        let index = match self.is_wide {
            true => elements::<i64>(bytes)[region],
            false => elements::<i32>(bytes)[region].into(),
        };
        resolve_index(index, self.images)
    }
}

impl RoiAlign {
    pub fn new(machine: &Machine, inputs: &[&TensorInfo], op: &layers::RoiAlign) -> Result<Self> {
        Codec::of(inputs[0])?;
        let [images, height, width, channels] = [0, 1, 2, 3].map(|axis| inputs[0].shape()[axis]);
        let is_wide = inputs[2].data_type() == DataType::Int64;
        let indices = Indices { count: inputs[2].element_count(), images, is_wide };
        let bins = Bins { op: op.clone(), indices, sides: [height, width], channels };
        Ok(Self { indices, bins: Chunked::new(machine, Box::new(bins), PostOps::default()) })
    }
}

impl Step for RoiAlign {
    fn scratch_size(&self) -> usize {
        self.bins.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        for region in 0..self.indices.count {
            self.indices.image((buffers.inputs)(2), region)?;
        }
        self.bins.run(machine, buffers)
    }
}

/// A row is one row of the bins of one box.
struct Bins {
    op: layers::RoiAlign,
    indices: Indices,
    /// The height and the width of the images.
    sides: [usize; 2],
    channels: usize,
}

impl Bins {
    /// The bytes of a bin's taps along each axis.
    fn scratch_parts(&self) -> [usize; 2] {
        self.sides.map(|cells| 2 * self.op.most_samples(cells) * size_of::<Tap>())
    }

    /// The taps of a bin along one axis. For a mean, those on the same cell are merged.
    fn taps<'a>(&self, side: RoiSide, bin: usize, room: &'a mut [Tap]) -> &'a [Tap] {
        let (mut used, share) = (0, 1.0 / side.count() as f32);
        for (cell, weight) in side.samples(bin).flatten() {
            let weight = if self.op.maximum { weight } else { weight * share };
            let mut recent =
                room[..used].iter_mut().rev().take(if self.op.maximum { 0 } else { 2 });
            match recent.find(|tap| tap.cell as usize == cell) {
                Some(tap) => tap.weight += weight,
                None => {
                    room[used] = Tap { cell: cell as u32, weight };
                    used += 1;
                }
            }
        }
        &room[..used]
    }
}

impl Rows for Bins {
    fn extent(&self) -> Extent {
        let [rows, columns] = self.op.output_size;
        let (rows, row) = (self.indices.count * rows, columns * self.channels);
        Extent {
            rows,
            row_size: 4 * row,
            // A usual bin covers about four rows and four columns.
            operations: (rows * row).saturating_mul(16),
            least_rows: 1,
            scratch_size: total_scratch(self.scratch_parts()),
        }
    }

    fn write(&self, Chunk { kernels, inputs, first, scratch }: Chunk, output: &mut [u8]) {
        let [row_room, column_room] =
            split_scratch(scratch, self.scratch_parts()).map(elements_mut);
        let ([height, width], [bin_rows, bin_columns]) = (self.sides, self.op.output_size);
        let image_size = height * width * self.channels;
        let outputs = elements_mut::<f32>(output).chunks_mut(bin_columns * self.channels);
        for (row, output) in (first..).zip(outputs) {
            let region = row / bin_rows;
            let sides = self.op.sides(elements(inputs(1))[region], self.sides);
            let (Ok(index), Some([down, across])) = (self.indices.image(inputs(2), region), sides)
            else {
                output.fill(f32::NAN);
                continue;
            };
            let image = &elements(inputs(0))[index * image_size..][..image_size];
            let rows = self.taps(down, row % bin_rows, row_room);
            for (column, output) in output.chunks_mut(self.channels).enumerate() {
                let columns = self.taps(across, column, column_room);
                let terms = rows.len() * columns.len();
                tenon_plugin::checkpoint_after(terms * self.channels);
                // A sample outside the image is a zero among the terms.
                let is_inside = terms > 0 && terms == 4 * down.count() * across.count();
                let floor = if is_inside { f32::NEG_INFINITY } else { 0.0 };
                let floor = self.op.maximum.then_some(floor);
                kernels.pool_bin(&Bin { image, width, rows, columns, floor }, output);
            }
        }
    }
}
