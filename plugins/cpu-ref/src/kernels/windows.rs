//! Which input pixels each output pixel of a convolution or a pool reads.

use std::ops::Range;

use tenon_plugin::graph::layers::Window;

use crate::kernel::Signature;

/// Windows over the spatial axes of channels-last tensors. Pixels and taps are numbered row-major.
pub(super) struct Windows {
    axes: Vec<Axis>,
    transposed: bool,
}

struct Axis {
    window: Window,
    input: usize,
    output: usize,
}

impl Windows {
    pub fn new(windows: &[Window], layer: Signature) -> Self {
        let (input, output) = (&layer.inputs[0].shape()[1..], &layer.outputs[0].shape()[1..]);
        let axis = |(i, &window)| Axis { window, input: input[i], output: output[i] };
        Self { axes: windows.iter().enumerate().map(axis).collect(), transposed: false }
    }

    /// Windows that slide over the output, one for each input pixel.
    pub fn transposed(windows: &[Window], layer: Signature) -> Self {
        Self { transposed: true, ..Self::new(windows, layer) }
    }

    pub fn tap_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.window.size).product()
    }

    /// Passes each tap of an output pixel that meets the input, and the input pixel that it meets.
    pub fn taps(&self, pixel: usize, visit: &mut dyn FnMut(usize, usize)) {
        self.descend(&self.axes, pixel, visit);
    }

    fn descend(&self, axes: &[Axis], pixel: usize, visit: &mut dyn FnMut(usize, usize)) {
        // What is left of the pixel's number once every axis is taken off is the batch.
        let Some((axis, outer)) = axes.split_last() else { return visit(0, pixel) };
        let position = pixel % axis.output;
        let taps = if self.transposed { 0..axis.window.size } else { axis.taps_inside(position) };
        if taps.is_empty() {
            return;
        }
        self.descend(outer, pixel / axis.output, &mut |outer_tap, outer_source| {
            // Each tap has a loop over the channels, of which there are typically tens.
            tenon_plugin::checkpoint_after(taps.len().saturating_mul(64));
            for tap in taps.clone() {
                let source = match self.transposed {
                    true => axis.transposed_source(position, tap),
                    false => axis.window.source(position, tap, axis.input),
                };
                if let Some(source) = source {
                    let tap = outer_tap.wrapping_mul(axis.window.size).wrapping_add(tap);
                    visit(tap, outer_source * axis.input + source);
                }
            }
        });
    }

    /// How many taps of an output pixel meet the input or, if asked, its padding.
    pub fn cell_count(&self, mut pixel: usize, with_padding: bool) -> f64 {
        let mut count = 1.0;
        for axis in self.axes.iter().rev() {
            let position = pixel % axis.output;
            let padded = axis.window.pad_before + axis.input + axis.window.pad_after;
            count *= match with_padding {
                true => axis.taps_before(position, padded),
                false => axis.taps_inside(position).len(),
            } as f64;
            pixel /= axis.output;
        }
        count
    }
}

impl Axis {
    /// How many taps lie before `limit` in the padded input.
    fn taps_before(&self, position: usize, limit: usize) -> usize {
        let Window { size, stride, dilation, .. } = self.window;
        limit.saturating_sub(position * stride).div_ceil(dilation).min(size)
    }

    fn taps_inside(&self, position: usize) -> Range<usize> {
        let first = self.window.pad_before;
        self.taps_before(position, first)..self.taps_before(position, first + self.input)
    }

    fn transposed_source(&self, position: usize, tap: usize) -> Option<usize> {
        let Window { stride, dilation, pad_before, .. } = self.window;
        let start = (position + pad_before).checked_sub(tap * dilation)?;
        (start.is_multiple_of(stride) && start / stride < self.input).then_some(start / stride)
    }
}
