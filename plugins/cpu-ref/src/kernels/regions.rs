//! Pooling over regions of interest.

use tenon_plugin::Workload;
use tenon_plugin::graph::layers::{RoiAlign, RoiSide};

use super::indexing::position;
use crate::format::Unit;
use crate::kernel::{Kernel, Signature};
use crate::number::add_scaled;
use crate::walk::row;
use crate::widen::Widen;

pub(super) fn roi_align(op: &RoiAlign, layer: Signature) -> Kernel {
    let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| layer.inputs[0].shape()[axis]);
    let (op, [rows, columns]) = (op.clone(), op.output_size);
    let kernel = Widen::new(layer, Unit::Real).kernel::<f64>(move |values| {
        let [images, boxes, indices] = [0, 1, 2].map(|place| values.inputs[place]);
        for (region, bins) in values.outputs[0].chunks_mut(rows * columns * channels).enumerate() {
            let index = (indices[region] as i64).rem_euclid(batch as i64) as usize;
            let image = Image { cells: row(images, index, height * width * channels), width };
            let corners = std::array::from_fn(|at| boxes[4 * region + at] as f32);
            let Some(sides) = op.sides(corners, [height, width]) else {
                bins.fill(f64::NAN);
                continue;
            };
            for (bin, results) in bins.chunks_mut(channels).enumerate() {
                image.pool(op.maximum, sides, [bin / columns, bin % columns], results);
            }
        }
    });
    let (count, index_type) = (layer.inputs[2].element_count(), layer.inputs[2].data_type());
    let scratch_size = kernel.scratch_size();
    Kernel::fallible(move |run| {
        for region in 0..count {
            position(index_type, run.inputs[2].bytes(), region, batch)?;
        }
        kernel.run(run)
    })
    .with_scratch::<u8>(scratch_size)
}

struct Image<'a> {
    cells: &'a [f64],
    width: usize,
}

impl Image<'_> {
    /// Writes every channel of one bin, over zeros.
    fn pool(&self, maximum: bool, [down, across]: [RoiSide; 2], bin: [usize; 2], sums: &mut [f64]) {
        let count = down.count() * across.count();
        let inside = down.samples(bin[0]).count() * across.samples(bin[1]).count();
        // A sample outside the image is a zero among the terms.
        if maximum && count > 0 && inside == count {
            sums.fill(f64::NEG_INFINITY);
        }
        for (y, y_weight) in down.samples(bin[0]).flatten() {
            for (x, x_weight) in across.samples(bin[1]).flatten() {
                tenon_plugin::checkpoint_after(sums.len());
                let cell = row(self.cells, y * self.width + x, sums.len());
                let weight = f64::from(y_weight) * f64::from(x_weight);
                if !maximum {
                    add_scaled(sums, weight / count as f64, cell);
                    continue;
                }
                for (greatest, term) in sums.iter_mut().zip(cell.iter().map(|it| weight * it)) {
                    if term > *greatest || term.is_nan() {
                        *greatest = term;
                    }
                }
            }
        }
    }
}
