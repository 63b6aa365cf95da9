//! A float convolution, plain or transposed, whose weights or bias are inputs of the run.
//!
//! A task packs one panel at a time and multiplies a whole band by it, so the packed weights never
//! exist all at once.

use std::ops::Range;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::Bounds;

use super::phases::{Phase, PhaseBands, Phases};
use super::post_ops::PostOps;
use super::{Buffers, Step};
use crate::gemm::{Conv, Panel, Parameters, VariableGemm, cost};
use crate::machine::{Machine, Workers, share};
use crate::memory::{SharedSlice, elements, elements_mut, split_scratch, total_scratch};

/// Each band packs the weights again. With this many pixels, that is a small part of its work.
const MIN_BAND_PIXELS: usize = 256;

pub struct VariableWeights {
    layer: Conv,
    phases: Vec<(VariableGemm, PhaseBands)>,
    has_gaps: bool,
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
        Self::new(machine, &Phases::plain(&layer), layer, post_ops)
    }

    pub fn transposed(machine: &Machine, layer: Conv, post_ops: PostOps) -> Self {
        Self::new(machine, &Phases::transposed(&layer), layer, post_ops)
    }

    fn new(machine: &Machine, all: &Phases, layer: Conv, post_ops: PostOps) -> Self {
        let ([height, width], heaviest) = (layer.output_size, all.heaviest());
        // Packing costs about as much as a vector's worth of pixels.
        let pixels = layer.batch * height * width + machine.lanes;
        let cycles = pixels.saturating_mul(cost::cycles_per_pixel(machine, heaviest));
        let threads = machine.threads_for(cycles);
        let cached = machine.caches.l2 / 4 / cost::input_per_pixel(machine, heaviest);
        let (rows, columns) = (height.div_ceil(all.strides[0]), heaviest.output_size[1]);
        let bands = rows.div_ceil(cached.clamp(MIN_BAND_PIXELS, 2048).div_ceil(columns));
        let band_height = rows.div_ceil(bands);
        let phase = |phase: &Phase| {
            let bands = PhaseBands::new(machine, (&layer, all.strides), phase, band_height);
            (VariableGemm::new(machine, &phase.conv), bands)
        };
        let phases = Vec::from_iter(all.list.iter().map(phase));
        let parts = phases.iter().fold([0; 2], |[staged, packed], (gemm, bands)| {
            [bands.staging.scratch_size().max(staged), gemm.scratch_size().max(packed)]
        });
        let is_uneven = layer.batch * bands < 4 * threads;
        Self {
            layer,
            splits: if is_uneven { threads.min(phases[0].0.panels().len()) } else { 1 },
            phases,
            has_gaps: all.has_gaps,
            stride: all.strides[0],
            band_height,
            parts,
            post_ops,
            workers: machine.workers(threads, total_scratch(parts)),
        }
    }

    /// Gives some `columns` of a block's first `pixels` the results that no tap adds to.
    ///
    /// # Safety
    /// The block must be writable, and no other thread may touch those columns of those pixels.
    unsafe fn fill(
        &self,
        (block, pixels): (SharedSlice, usize),
        columns: Range<usize>,
        bias: Option<&[u32]>,
    ) {
        let Bounds { min, max } = self.layer.bounds;
        for start in (0..pixels).map(|pixel| pixel * self.layer.filters) {
            // SAFETY: passed on to the caller.
            let results =
                unsafe { block.slice(4 * (start + columns.start)..4 * (start + columns.end)) };
            for (result, column) in elements_mut::<f32>(results).iter_mut().zip(columns.clone()) {
                *result = bias.map_or(0.0, |bias| f32::from_bits(bias[column])).clamp(min, max);
            }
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
        let (bands, panels) = (self.layer.batch * per_image, self.phases[0].0.panels());
        self.workers.run(machine, self.splits * bands, scratch, &|task, scratch| {
            let (index, top) = (task % bands / per_image, task % per_image * self.band_height);
            let panels = &panels[share(panels.len(), self.splits, task / bands)];
            let image = &inputs(0)[index * image_size..][..image_size];
            let pixel = |row: usize| (index * height + height.min(row * self.stride)) * width;
            let pixels = pixel(top)..pixel(top + self.band_height);
            let block = output.skip(pixels.start * pixel_size);
            let [staged, packed] = split_scratch(scratch, self.parts);
            let columns = Panel::columns_of(panels);
            if self.has_gaps {
                // SAFETY: no two tasks have the same panels of the same rows.
                unsafe { self.fill((block, pixels.len()), columns.clone(), bias) };
            }
            for (gemm, bands) in &self.phases {
                let rows = top..top + self.band_height;
                let Some(input) = bands.stage(machine, image, rows, staged) else { continue };
                let output = block.skip(bands.offset);
                for panel in panels {
                    let packed = elements_mut(packed);
                    // SAFETY: as above.
                    unsafe { gemm.multiply(input, (panel, parameters), output, packed) };
                }
            }
            // SAFETY: as above.
            unsafe { self.post_ops.apply_to_block(machine, inputs, block, pixels, columns) };
        });
        Ok(())
    }
}
