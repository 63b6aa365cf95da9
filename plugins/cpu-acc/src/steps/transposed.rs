//! Transposed convolution, as one plain convolution for each phase of the stride.
//!
//! A phase is the outputs whose positions are equal modulo the stride. They use the same few taps,
//! reversed, on consecutive inputs. So no inserted zeros are multiplied, and nothing is scattered.

use tenon_plugin::graph::layers::{TransposeConv2d, Window};
use tenon_plugin::graph::{Graph, Layer};
use tenon_plugin::{Error, Result};

use super::convolution::cached_height;
use super::post_ops::PostOps;
use super::{Buffers, Step};
use crate::gemm::{Conv, Destination, PackedGemm, Staging, cost};
use crate::kernels::Row;
use crate::machine::{Machine, Workers};
use crate::memory::SharedSlice;
use crate::weight_cache::WeightCache;
use crate::weights::View;

/// Checks a layer. The result has the layer's own windows, which slide over the output.
pub fn describe(graph: &Graph, layer: &Layer, op: &TransposeConv2d) -> Result<Conv> {
    let mut conv = Conv::spatial(graph, layer, |size| op.windows(size), op.groups, op.activation)?;
    for window in &conv.windows {
        if window.dilation > 1 || window.size < window.stride {
            return Err(Error::unsupported(
                "its taps must be undilated, and no fewer than its stride",
            ));
        }
        if window.pad_before > window.size - window.stride {
            return Err(Error::unsupported("it cuts off more than its windows overlap"));
        }
    }
    if conv.input_size[0] == 1 && conv.output_size[0] == 1 && conv.windows[0].size == 1 {
        conv.swap_axes();
    }
    Ok(conv)
}

/// The window, and the layer's taps in it, that make the `count` outputs from `phase` on.
fn phase_window(layer: &Window, phase: usize, inputs: usize, count: usize) -> (Window, Vec<usize>) {
    let (shifted, mut window) = (phase + layer.pad_before, *layer);
    let taps: Vec<_> = (shifted % layer.stride..layer.size).step_by(layer.stride).rev().collect();
    (window.size, window.stride) = (taps.len(), 1);
    window.pad_before = taps.len() - 1 - shifted / layer.stride;
    window.pad_after = (count + taps.len() - 1).saturating_sub(window.pad_before + inputs);
    (window, taps)
}

/// The plain convolution that makes the outputs from the pixel `phase` on.
pub fn phase_conv(layer: &Conv, phase: [usize; 2]) -> Conv {
    let output_size = [0, 1]
        .map(|axis| (layer.output_size[axis] - phase[axis]).div_ceil(layer.windows[axis].stride));
    let [(vertical, rows), (horizontal, columns)] = [0, 1].map(|axis| {
        phase_window(&layer.windows[axis], phase[axis], layer.input_size[axis], output_size[axis])
    });
    let taps = rows.iter().flat_map(|y| columns.iter().map(move |x| y * layer.windows[1].size + x));
    let mut conv = Conv { output_size, windows: [vertical, horizontal], ..layer.clone() };
    conv.weights.view = View::Taps(taps.collect());
    conv
}

struct Phase {
    gemm: PackedGemm,
    staging: Staging,
    rows: Vec<Row>,
    size: [usize; 2],
    /// The phase's first pixel in an image of the output.
    start: usize,
}

pub struct Transposed {
    layer: Conv,
    phases: Vec<Phase>,
    /// The rows of each phase that a task takes.
    band_height: usize,
    post_ops: PostOps,
    workers: Workers,
}

impl Transposed {
    pub fn new(
        machine: &Machine,
        cache: &WeightCache,
        layer: Conv,
        post_ops: PostOps,
    ) -> Result<Self> {
        let ([height, width], [down, across]) =
            (layer.output_size, layer.windows.map(|window| window.stride));
        let first = phase_conv(&layer, [0; 2]);
        let threads = machine
            .threads_for(layer.batch * height * width * cost::cycles_per_pixel(machine, &first));
        let bands = first.output_size[0].div_ceil(cached_height(machine, &first, usize::MAX));
        let band_height = first.output_size[0].div_ceil(bands.next_multiple_of(threads));
        let phase = |(y, x): (usize, usize)| {
            let (conv, pixel_size) = (phase_conv(&layer, [y, x]), layer.output_pixel_size());
            let gemm = PackedGemm::new(machine, cache, &conv)?;
            let staging = Staging::new(machine, &conv, band_height);
            let rows = staging.rows(band_height, [down * width * pixel_size, across * pixel_size]);
            Ok(Phase { gemm, staging, rows, size: conv.output_size, start: y * width + x })
        };
        let places =
            (0..down.min(height)).flat_map(|y| (0..across.min(width)).map(move |x| (y, x)));
        let phases = places.map(phase).collect::<Result<Vec<_>>>()?;
        let scratch = phases.iter().map(|phase| phase.staging.scratch_size()).max().unwrap_or(0);
        Ok(Self {
            layer,
            phases,
            band_height,
            post_ops,
            workers: machine.workers(threads, scratch),
        })
    }
}

impl Step for Transposed {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, [height, width]) = (SharedSlice::new(output), self.layer.output_size);
        let (stride, pixel_size) = (self.layer.windows[0].stride, self.layer.output_pixel_size());
        let (per_image, image_size) =
            (height.div_ceil(stride * self.band_height), self.layer.image_size());
        self.workers.run(machine, self.layer.batch * per_image, scratch, &|task, scratch| {
            let (index, top) = (task / per_image, task % per_image * self.band_height);
            let image = &inputs(0)[index * image_size..][..image_size];
            let pixel = |row: usize| (index * height + height.min(row * stride)) * width;
            let pixels = pixel(top)..pixel(top + self.band_height);
            // SAFETY: no other task has these rows of this image.
            let block = unsafe { output.slice(pixels.start * pixel_size..pixels.end * pixel_size) };
            for phase in self.phases.iter().filter(|phase| top < phase.size[0]) {
                let rows = top..phase.size[0].min(top + self.band_height);
                let staged = phase.staging.stage(machine, image, &rows, scratch);
                let output = SharedSlice::new(&mut block[phase.start * pixel_size..]);
                let (table, panels) =
                    (&phase.rows[..rows.len() * phase.size[1]], 0..phase.gemm.panels().len());
                let destination = Destination::Pixels { output, residual: None };
                // SAFETY: the output is borrowed exclusively.
                unsafe { phase.gemm.multiply(staged, table, panels, destination) };
            }
            self.post_ops.apply(machine, inputs, pixels.start * self.layer.filters, block);
        });
        Ok(())
    }
}
