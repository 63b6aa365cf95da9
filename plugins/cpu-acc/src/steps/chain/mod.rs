//! A chain: a depthwise convolution, fused with the convolutions before and after it.
//!
//! A task takes a band of output rows through all three. For one panel of channels at a time, the
//! first convolution writes rows straight into a ring of planes, just ahead of the depthwise kernel
//! that reads them, so the widest tensor of an inverted residual block never exists. Without a
//! first convolution the ring is filled from the input.

mod blocking;
mod ring;
mod source;
mod weights;

use tenon_plugin::Result;

pub use self::blocking::Blocking;
use self::ring::Ring;
use self::source::Source;
use self::weights::DepthwiseWeights;
use super::convolution::{Band, Bands};
use super::post_ops::PostOps;
use super::{Buffers, Inputs, Step};
use crate::gemm::{Conv, Output, PackedGemm, Panel};
use crate::kernels::{Depthwise, FloatMode, Function};
use crate::machine::{Machine, Workers, share};
use crate::memory::{SharedSlice, elements_mut, split_scratch, total_scratch};
use crate::weight_cache::WeightCache;

/// The layers of a chain.
pub struct Layers {
    /// An ungrouped convolution, and the functions that are applied to its float results.
    pub expand: Option<(Conv, Vec<Function>)>,
    pub depthwise: (Conv, PostOps),
    /// A pointwise convolution.
    pub project: Option<(Conv, PostOps)>,
}

pub struct Chain {
    conv: Conv,
    source: Source,
    panels: Vec<Panel>,
    ring: Ring,
    weights: DepthwiseWeights,
    post_ops: PostOps,
    project: Option<Bands>,
    blocking: Blocking,
    /// The bytes that the source, the ring, the depthwise band and the projection need.
    parts: [usize; 4],
    workers: Workers,
}

impl Chain {
    pub fn new(
        machine: &Machine,
        cache: &WeightCache,
        layers: Layers,
        blocking: Blocking,
    ) -> Result<Self> {
        let Layers { expand, depthwise: (mut conv, post_ops), mut project } = layers;
        // Only the projection reads these bytes, so write them with the sign that it needs.
        if let Some((project, _)) = project.as_mut().filter(|_| post_ops.layers.is_empty()) {
            project.input = project.input.with_flip(machine.dot.offset());
            conv.output = Output::Real(project.input);
        }
        let panels = crate::gemm::panels(conv.filters, machine.lanes, blocking.vectors);
        let ring = Ring::new(machine, &conv, &panels, blocking.band_height);
        let source = Source::new(machine, cache, expand, (&conv, &ring), &blocking)?;
        let pixels = blocking.band_height * conv.output_size[1];
        let project = project.map(|(conv, post_ops)| {
            let conv = conv.into_tall_image();
            let gemm = PackedGemm::new(machine, cache, &conv);
            gemm.map(|gemm| Bands::new(machine, &conv, gemm, pixels, post_ops))
        });
        let project = project.transpose()?;
        let [band, projection] = match &project {
            Some(project) => [pixels * conv.output_pixel_size(), project.scratch_size()],
            None => [0, 0],
        };
        let parts = [source.scratch_size(), ring.size(), band, projection];
        let (weights, workers) = (
            DepthwiseWeights::new(machine, cache, &conv, ring.plane_type)?,
            machine.workers(blocking.threads, total_scratch(parts)),
        );
        Ok(Self {
            conv,
            source,
            panels,
            ring,
            weights,
            post_ops,
            project,
            blocking,
            parts,
            workers,
        })
    }

    /// Computes the depthwise layer's part of `band` into `output`, which starts at the band.
    ///
    /// # Safety
    /// No other thread may touch the band's channels of its pixels.
    unsafe fn convolve(
        &self,
        machine: &Machine,
        band: &Band,
        output: SharedSlice,
        scratch: [&mut [u8]; 2],
    ) {
        let _mode = FloatMode::flushing();
        let [source_scratch, planes] = scratch;
        let (conv, planes) = (&self.conv, elements_mut(planes));
        let (width, pixel_size) = (conv.output_size[1], conv.output_pixel_size());
        let mut feed =
            self.source.feed(machine, band.image, conv.input_rows(&band.rows), source_scratch);
        self.ring.clear_padding(planes);
        for index in band.panels.clone() {
            let (panel, mut filled) = (&self.panels[index], 0);
            for top in band.rows.clone().step_by(self.ring.step) {
                let rows = top..band.rows.end.min(top + self.ring.step);
                let needed = conv.input_rows(&rows);
                for run in self.ring.runs(needed.start.max(filled)..needed.end) {
                    feed.fill(machine, (index, panel), run, &self.ring, planes);
                }
                filled = needed.end;
                let start = (top - band.rows.start) * width * pixel_size;
                let job = Depthwise {
                    plane_type: self.ring.plane_type,
                    planes,
                    plane_size: self.ring.plane_size,
                    sources: &self.ring.sources[top * conv.windows[0].stride..],
                    windows: &conv.windows,
                    size: [rows.len(), width],
                    channels: panel.columns,
                    weights: self.weights.weights(panel),
                    epilogue: self.weights.epilogue(panel),
                    output: output.skip(start + panel.first_column * conv.output.size()),
                    pixel_pitch: pixel_size,
                };
                // SAFETY: passed on to the caller.
                unsafe { machine.kernels.depthwise(&job) };
            }
        }
    }

    /// # Safety
    /// No other thread may touch the band's part of its output.
    unsafe fn compute(&self, machine: &Machine, inputs: Inputs, band: Band, scratch: &mut [u8]) {
        let [source, planes, middle, projection] = split_scratch(scratch, self.parts);
        let pixels = band.rows.len() * self.conv.output_size[1];
        let output = match self.project {
            Some(_) => SharedSlice::new(middle),
            None => band.output.skip(band.first_pixel * self.conv.output_pixel_size()),
        };
        // SAFETY: the output is the band's own, or this worker's.
        unsafe {
            self.convolve(machine, &band, output, [source, planes]);
            let (pixels, columns) = (
                band.first_pixel..band.first_pixel + pixels,
                Panel::columns_of(&self.panels[band.panels.clone()]),
            );
            self.post_ops.apply_to_block(machine, inputs, output, pixels, columns);
        }
        if let Some(project) = &self.project {
            let band =
                Band { image: middle, rows: 0..pixels, panels: 0..project.panel_count(), ..band };
            // SAFETY: a chain that projects gives each task all the channels of its rows.
            unsafe { project.compute(machine, inputs, band, projection) };
        }
    }
}

impl Step for Chain {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, [height, width]) = (SharedSlice::new(output), self.conv.output_size);
        let Blocking { bands: per_image, splits, .. } = self.blocking;
        assert!(splits == 1 || self.project.is_none());
        let (bands, image_size) = (self.conv.batch * per_image, inputs(0).len() / self.conv.batch);
        self.workers.run(machine, splits * bands, scratch, &|task, scratch| {
            let (image, rows) =
                (task % bands / per_image, share(height, per_image, task % per_image));
            let band = Band {
                image: &inputs(0)[image * image_size..][..image_size],
                first_pixel: (image * height + rows.start) * width,
                rows,
                panels: share(self.panels.len(), splits, task / bands),
                output,
            };
            // SAFETY: no two tasks have the same panels of the same rows.
            unsafe { self.compute(machine, inputs, band, scratch) };
        });
        Ok(())
    }
}
