//! A float convolution, plain or transposed, whose weights or bias are inputs of the run.
//!
//! A task packs one panel at a time and multiplies a whole band by it, so the packed weights never
//! exist all at once.

use tenon_plugin::Result;

use super::post_ops::PostOps;
use super::transposed::phase_conv;
use super::{Buffers, Step};
use crate::gemm::{Conv, Panel, Parameters, Staging, VariableGemm, cost};
use crate::kernels::Row;
use crate::machine::{Machine, Workers, share};
use crate::memory::{SharedSlice, elements, elements_mut, split_scratch, total_scratch};

/// Each band packs the weights again. With this many pixels, that is a small part of its work.
const MIN_BAND_PIXELS: usize = 256;

/// One phase of a [transposed](super::transposed) convolution, or all of a plain convolution.
struct Phase {
    gemm: VariableGemm,
    staging: Staging,
    rows: Vec<Row>,
    size: [usize; 2],
    /// The phase's first pixel in an image of the output.
    start: usize,
}

pub struct VariableWeights {
    layer: Conv,
    phases: Vec<Phase>,
    /// The distance between the rows of a phase in the output.
    stride: usize,
    /// The rows of each phase that a task takes.
    band_height: usize,
    /// How many tasks share a band's panels.
    splits: usize,
    /// The bytes of a staged band and of a packed panel.
    parts: [usize; 2],
    post_ops: PostOps,
    workers: Workers,
}

impl VariableWeights {
    pub fn plain(machine: &Machine, layer: Conv, post_ops: PostOps) -> Self {
        let layer = layer.into_tall_image();
        Self::new(machine, &layer, [1; 2], &|_| layer.clone(), post_ops)
    }

    pub fn transposed(machine: &Machine, layer: Conv, post_ops: PostOps) -> Self {
        let strides = layer.windows.map(|window| window.stride);
        Self::new(machine, &layer, strides, &|phase| phase_conv(&layer, phase), post_ops)
    }

    fn new(
        machine: &Machine,
        layer: &Conv,
        [down, across]: [usize; 2],
        phase_at: &dyn Fn([usize; 2]) -> Conv,
        post_ops: PostOps,
    ) -> Self {
        let ([height, width], first) = (layer.output_size, phase_at([0; 2]));
        // Packing costs about as much as a vector's worth of pixels.
        let pixels = layer.batch * height * width + machine.lanes;
        let threads = machine.threads_for(pixels * cost::cycles_per_pixel(machine, &first));
        let cached = machine.caches.l2 / 4 / cost::input_per_pixel(machine, &first);
        let [rows, columns] = first.output_size;
        let bands = rows.div_ceil(cached.clamp(MIN_BAND_PIXELS, 2048).div_ceil(columns));
        let band_height = rows.div_ceil(bands);
        let phase = |(y, x): (usize, usize)| {
            let (conv, pixel_size) = (phase_at([y, x]), layer.output_pixel_size());
            let (gemm, staging) =
                (VariableGemm::new(machine, &conv), Staging::new(machine, &conv, band_height));
            let rows = staging.rows(band_height, [down * width * pixel_size, across * pixel_size]);
            Phase { gemm, staging, rows, size: conv.output_size, start: y * width + x }
        };
        let places =
            (0..down.min(height)).flat_map(|y| (0..across.min(width)).map(move |x| (y, x)));
        let phases: Vec<_> = places.map(phase).collect();
        let parts = phases.iter().fold([0; 2], |[staged, packed], phase| {
            [phase.staging.scratch_size().max(staged), phase.gemm.scratch_size().max(packed)]
        });
        let is_uneven = layer.batch * bands < 4 * threads;
        Self {
            layer: layer.clone(),
            splits: if is_uneven { threads.min(phases[0].gemm.panels().len()) } else { 1 },
            phases,
            stride: down,
            band_height,
            parts,
            post_ops,
            workers: machine.workers(threads, total_scratch(parts)),
        }
    }
}

impl Step for VariableWeights {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, [height, width]) = (SharedSlice::new(output), self.layer.output_size);
        let (pixel_size, image_size) = (self.layer.output_pixel_size(), self.layer.image_size());
        let bias = self.layer.bias.is_some().then(|| elements(inputs(2)));
        let parameters = Parameters { weights: elements(inputs(1)), bias };
        let per_image = height.div_ceil(self.stride * self.band_height);
        let (bands, panels) = (self.layer.batch * per_image, self.phases[0].gemm.panels());
        self.workers.run(machine, self.splits * bands, scratch, &|task, scratch| {
            let (index, top) = (task % bands / per_image, task % per_image * self.band_height);
            let panels = &panels[share(panels.len(), self.splits, task / bands)];
            let image = &inputs(0)[index * image_size..][..image_size];
            let pixel = |row: usize| (index * height + height.min(row * self.stride)) * width;
            let pixels = pixel(top)..pixel(top + self.band_height);
            let block = output.skip(pixels.start * pixel_size);
            let [staged, packed] = split_scratch(scratch, self.parts);
            for phase in self.phases.iter().filter(|phase| top < phase.size[0]) {
                let rows = top..phase.size[0].min(top + self.band_height);
                let staged = phase.staging.stage(machine, image, &rows, staged);
                let input = (staged, &phase.rows[..rows.len() * phase.size[1]]);
                let output = block.skip(phase.start * pixel_size);
                for panel in panels {
                    let packed = elements_mut(packed);
                    // SAFETY: no two tasks have the same panels of the same rows.
                    unsafe { phase.gemm.multiply(input, (panel, parameters), output, packed) };
                }
            }
            let columns = Panel::columns_of(panels);
            // SAFETY: as above.
            unsafe { self.post_ops.apply_to_block(machine, inputs, block, pixels, columns) };
        });
        Ok(())
    }
}
