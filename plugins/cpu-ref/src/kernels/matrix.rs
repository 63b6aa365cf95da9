//! Matrix products.

use tenon_plugin::graph::TensorInfo;
use tenon_plugin::graph::layers::{FullyConnected, MatMul};

use super::rescale::OutputStage;
use crate::format::{Format, Unit, scale};
use crate::kernel::{Kernel, Signature};
use crate::number::{Number, add_scaled, dot};
use crate::walk::{Walk, product, row, row_mut};
use crate::widen::{Widen, scratch, take};

/// Weights are converted this many rows at a time: all of them could take gigabytes.
const WEIGHT_ROWS: usize = 16;

pub(super) fn fully_connected(op: &FullyConnected, layer: Signature) -> Kernel {
    let unit = if layer.inputs[0].quantization().is_some() { Unit::Steps } else { Unit::Real };
    let formats: Vec<_> = layer.inputs.iter().map(|info| Format::new(info, unit)).collect();
    let output = Format::new(layer.outputs[0], unit);
    let (shape, is_transposed) = (layer.inputs[1].shape(), op.transposed_weights);
    let (units, depth) = if is_transposed { (shape[1], shape[0]) } else { (shape[0], shape[1]) };
    let finish = OutputStage::exact(layer, op.activation);
    let sizes = [formats[0].element_count(), WEIGHT_ROWS * depth, units, output.element_count()];
    let room = sizes.iter().sum();
    let kernel = Kernel::new(move |run| {
        let mut scratch = scratch::<f64>(run.scratch, room);
        let [input, weights, bias, sums] = sizes.map(|size| take(&mut scratch, size));
        formats[0].read(run.inputs[0].bytes(), 0, input);
        for first in (0..units).step_by(WEIGHT_ROWS) {
            let count = WEIGHT_ROWS.min(units - first);
            let stored = run.inputs[1].bytes();
            if is_transposed {
                for k in 0..depth {
                    let line = &mut [0.0; WEIGHT_ROWS][..count];
                    formats[1].read(stored, k * units + first, line);
                    (0..count).for_each(|unit| weights[unit * depth + k] = line[unit]);
                }
            } else {
                formats[1].read(stored, first * depth, &mut weights[..count * depth]);
            }
            for (sample, sums) in sums.chunks_exact_mut(units).enumerate() {
                for (unit, sum) in sums[first..][..count].iter_mut().enumerate() {
                    *sum = dot(row(input, sample, depth), row(weights, unit, depth));
                }
            }
        }
        let bias = formats.get(2).map(|format| {
            format.read(run.inputs[2].bytes(), 0, bias);
            &*bias
        });
        finish.apply(sums, bias);
        output.write(sums, run.outputs[0].bytes_mut(), 0);
    });
    kernel.with_scratch::<f64>(room)
}

pub(super) fn mat_mul<N: Number>(op: &MatMul, layer: Signature) -> Kernel {
    let products = Products::new(op, layer);
    let [a, b, output] =
        [layer.inputs[0], layer.inputs[1], layer.outputs[0]].map(|info| f64::from(scale(info)));
    let factor = layer.outputs[0].quantization().map(|_| a * b / output);
    Widen::new(layer, Unit::Steps).spare(products.depth).kernel::<N>(move |values| {
        products.add(values.inputs[0], values.inputs[1], values.outputs[0], values.spare);
        if let Some(factor) = factor {
            let rescale = |sum: &mut N| *sum = N::from_real((sum.to_real() * factor).round());
            values.outputs[0].iter_mut().for_each(rescale);
        }
    })
}

pub(super) fn integer_mat_mul(layer: Signature) -> Kernel {
    let products = Products::new(&MatMul::new(), layer);
    let sizes = [layer.inputs[0], layer.inputs[1]].map(TensorInfo::element_count);
    let walks = [0, 1].map(|operand| {
        let (shape, zero_points) =
            (layer.inputs[operand].shape(), layer.inputs[operand + 2].shape());
        Walk::broadcast(shape, [shape, zero_points])
    });
    let spare = sizes[0] + sizes[1] + products.depth;
    Widen::new(layer, Unit::Stored).spare(spare).kernel::<f64>(move |values| {
        let mut spare = &mut *values.spare;
        let [a, b] = [0, 1].map(|operand| {
            let centred = take(&mut spare, sizes[operand]);
            let (stored, zero_points) = (values.inputs[operand], values.inputs[operand + 2]);
            walks[operand].each(|[at, zero]| centred[at] = stored[at] - zero_points[zero]);
            centred
        });
        products.add(a, b, values.outputs[0], spare);
    })
}

/// The sizes of a batch of products.
struct Products {
    op: MatMul,
    batches: Walk<3>,
    rows: usize,
    depth: usize,
    columns: usize,
}

impl Products {
    fn new(op: &MatMul, layer: Signature) -> Self {
        let shapes = [layer.inputs[0], layer.inputs[1], layer.outputs[0]].map(TensorInfo::shape);
        let leading = shapes[2].len() - 2;
        let batches = Walk::broadcast(&shapes[2][..leading], shapes.map(|shape| &shape[..leading]));
        let (rows, columns) = (shapes[2][leading], shapes[2][leading + 1]);
        Self {
            op: op.clone(),
            batches,
            rows,
            depth: product(&shapes[0][leading..]) / rows,
            columns,
        }
    }

    /// Adds the products to `sums`. `line` is room for one row of `a`.
    fn add<N: Number>(&self, a: &[N], b: &[N], sums: &mut [N], line: &mut [N]) {
        let Self { rows, depth, columns, .. } = *self;
        self.batches.each(|[a_index, b_index, index]| {
            let (a, b) = (row(a, a_index, rows * depth), row(b, b_index, depth * columns));
            for (m, sums) in
                row_mut(sums, index, rows * columns).chunks_exact_mut(columns).enumerate()
            {
                for (k, x) in line.iter_mut().enumerate() {
                    *x = if self.op.transpose_a { a[k * rows + m] } else { a[m * depth + k] };
                }
                if self.op.transpose_b {
                    (0..columns).for_each(|n| sums[n] = sums[n].plus(dot(line, row(b, n, depth))));
                } else {
                    (0..depth).for_each(|k| add_scaled(sums, line[k], row(b, k, columns)));
                }
            }
        });
    }
}
