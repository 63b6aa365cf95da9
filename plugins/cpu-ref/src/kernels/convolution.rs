//! Convolutions. Sums of products of 8- and 16-bit steps are exact in an `f64`, so the same loops
//! serve floats and quantized tensors.

use tenon_plugin::graph::layers::{
    Bounds, Conv2d, Conv3d, DepthwiseConv2d, IntegerConv2d, TransposeConv2d,
};

use super::rescale::OutputStage;
use super::windows::Windows;
use crate::format::Unit;
use crate::kernel::{Kernel, Signature};
use crate::number::dot;
use crate::walk::row;
use crate::widen::Widen;

pub(super) fn conv2d(op: &Conv2d, layer: Signature) -> Kernel {
    grouped(Windows::new(&op.windows(kernel_size(layer)), layer), op.groups, op.activation, layer)
}

pub(super) fn conv3d(op: &Conv3d, layer: Signature) -> Kernel {
    grouped(Windows::new(&op.windows(kernel_size(layer)), layer), op.groups, op.activation, layer)
}

pub(super) fn transposed(op: &TransposeConv2d, layer: Signature) -> Kernel {
    let windows = Windows::transposed(&op.windows(kernel_size(layer)), layer);
    grouped(windows, op.groups, op.activation, layer)
}

pub(super) fn depthwise(op: &DepthwiseConv2d, layer: Signature) -> Kernel {
    let windows = Windows::new(&op.windows(kernel_size(layer)), layer);
    let [channels, filters] = channel_counts(layer);
    convolve(windows, op.activation, layer, move |sums, pixel, weights, tap| {
        let weights = row(weights, tap, filters);
        if filters == channels {
            sums.iter_mut().zip(pixel).zip(weights).for_each(|((sum, x), w)| *sum += x * w);
        } else {
            let multiplier = filters / channels;
            (0..filters).for_each(|o| sums[o] += pixel[o / multiplier] * weights[o]);
        }
    })
}

pub(super) fn integer(op: &IntegerConv2d, layer: Signature) -> Kernel {
    let windows = Windows::new(&op.windows(kernel_size(layer)), layer);
    let [channels, filters] = channel_counts(layer);
    let (depth, per_group, taps) = (channels / op.groups, filters / op.groups, windows.tap_count());
    Widen::new(layer, Unit::Stored).kernel::<f64>(move |values| {
        let [input, weights, input_zero, weight_zeros] = [0, 1, 2, 3].map(|it| values.inputs[it]);
        // Without channels there is nothing to add, though there may be any number of taps.
        if channels == 0 {
            return;
        }
        for (pixel, sums) in values.outputs[0].chunks_exact_mut(filters).enumerate() {
            windows.taps(pixel, &mut |tap, source| {
                for (filter, sum) in sums.iter_mut().enumerate() {
                    let xs = row(row(input, source, channels), filter / per_group, depth);
                    let ws = row(weights, filter * taps + tap, depth);
                    let zero = weight_zeros[filter % weight_zeros.len()];
                    let product = |(x, w): (&f64, &f64)| (x - input_zero[0]) * (w - zero);
                    *sum += xs.iter().zip(ws).map(product).sum::<f64>();
                }
            });
        }
    })
}

fn grouped(windows: Windows, groups: usize, activation: Bounds, layer: Signature) -> Kernel {
    let [channels, filters] = channel_counts(layer);
    let (depth, per_group, taps) = (channels / groups, filters / groups, windows.tap_count());
    convolve(windows, activation, layer, move |sums, pixel, weights, tap| {
        for (group, sums) in sums.chunks_exact_mut(per_group).enumerate() {
            let pixel = row(pixel, group, depth);
            for (filter, sum) in (group * per_group..).zip(sums) {
                *sum += dot(pixel, row(weights, filter * taps + tap, depth));
            }
        }
    })
}

/// `add_tap` gets an output pixel's sums, an input pixel, all the weights and the tap between them.
fn convolve(
    windows: Windows,
    activation: Bounds,
    layer: Signature,
    add_tap: impl Fn(&mut [f64], &[f64], &[f64], usize) + Send + Sync + 'static,
) -> Kernel {
    let [channels, filters] = channel_counts(layer);
    let finish = OutputStage::fixed_point(layer, activation);
    let unit = if layer.inputs[0].quantization().is_some() { Unit::Steps } else { Unit::Real };
    Widen::new(layer, unit).kernel(move |values| {
        let (input, weights) = (values.inputs[0], values.inputs[1]);
        // Without channels there is nothing to add, though there may be any number of taps.
        if channels > 0 {
            for (pixel, sums) in values.outputs[0].chunks_exact_mut(filters).enumerate() {
                windows.taps(pixel, &mut |tap, source| {
                    add_tap(sums, row(input, source, channels), weights, tap);
                });
            }
        }
        finish.apply(values.outputs[0], values.inputs.get(2).copied());
    })
}

fn kernel_size<const N: usize>(layer: Signature) -> [usize; N] {
    std::array::from_fn(|axis| layer.inputs[1].shape()[axis + 1])
}

fn channel_counts(layer: Signature) -> [usize; 2] {
    [layer.inputs[0], layer.outputs[0]].map(|info| info.shape()[info.rank() - 1])
}
