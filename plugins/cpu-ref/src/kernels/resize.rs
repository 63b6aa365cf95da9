//! Resizing of pictures. Source positions are fractions of integers, so no rounding error moves one
//! across a sample.

use tenon_plugin::graph::layers::{Interpolation, Resize, Sampling};

use crate::format::Unit;
use crate::kernel::{Kernel, Signature};
use crate::walk::row;
use crate::widen::Widen;

pub(super) fn resize(op: &Resize, layer: Signature) -> Kernel {
    let (input, output) = (layer.inputs[0], layer.outputs[0].shape());
    let axes = [1, 2].map(|axis| Axis {
        sampling: op.sampling,
        input: input.shape()[axis],
        output: output[axis],
    });
    let [rows, columns] = axes;
    // The picture's first row, then the row and the column, of an output pixel.
    let place = move |pixel: usize| {
        let line = pixel / columns.output;
        (line / rows.output * rows.input, line % rows.output, pixel % columns.output)
    };

    if op.interpolation == Interpolation::Nearest {
        let width = output[3] * input.data_type().alignment();
        return Kernel::new(move |run| {
            for (pixel, target) in run.outputs[0].bytes_mut().chunks_exact_mut(width).enumerate() {
                let (first, y, x) = place(pixel);
                let source = (first + rows.nearest(y)) * columns.input + columns.nearest(x);
                target.copy_from_slice(row(run.inputs[0].bytes(), source, width));
            }
        });
    }

    let (channels, is_integer) = (output[3], input.data_type().is_integer());
    Widen::new(layer, Unit::Stored).kernel::<f64>(move |values| {
        for (pixel, results) in values.outputs[0].chunks_exact_mut(channels).enumerate() {
            tenon_plugin::checkpoint_after(channels);
            let (first, y, x) = place(pixel);
            let ((ys, down), (xs, across)) = (rows.around(y), columns.around(x));
            let sample = |y, x| row(values.inputs[0], (first + y) * columns.input + x, channels);
            let corners = ys.map(|y| xs.map(|x| sample(y, x)));
            for (channel, result) in results.iter_mut().enumerate() {
                let lines = corners.map(|line| between(line.map(|pixel| pixel[channel]), across));
                let value = between(lines, down);
                *result = if is_integer { value.round() } else { value };
            }
        }
    })
}

fn between([a, b]: [f64; 2], fraction: f64) -> f64 {
    if fraction == 0.0 { a } else { a * (1.0 - fraction) + b * fraction }
}

#[derive(Clone, Copy)]
struct Axis {
    sampling: Sampling,
    input: usize,
    output: usize,
}

impl Axis {
    /// Where an output index lies in the input, as a numerator and an even denominator.
    fn position(self, index: usize) -> (i128, i128) {
        let [index, input, output] = [index, self.input, self.output].map(|size| size as i128);
        match self.sampling {
            Sampling::HalfPixel => ((2 * index + 1) * input - output, 2 * output),
            Sampling::AlignCorners => (2 * index * (input - 1), 2 * (output - 1).max(1)),
            _ => (2 * index * input, 2 * output),
        }
    }

    fn nearest(self, index: usize) -> usize {
        let (numerator, denominator) = self.position(index);
        let half = if self.sampling == Sampling::Asymmetric { 0 } else { denominator / 2 };
        ((numerator + half) / denominator) as usize
    }

    /// The samples on either side, and how far the position is from the first to the second.
    fn around(self, index: usize) -> ([usize; 2], f64) {
        let (numerator, denominator) = self.position(index);
        let numerator = numerator.clamp(0, (self.input as i128 - 1) * denominator);
        let (before, rest) = ((numerator / denominator) as usize, numerator % denominator);
        ([before, (before + 1).min(self.input - 1)], rest as f64 / denominator as f64)
    }
}
