//! A depthwise convolution, with the convolution before it and the pointwise one after it.
//!
//! A task takes a band of output rows through all three. For one panel of channels at a time, the
//! first convolution writes rows straight into a ring of planes, just ahead of the depthwise kernel
//! that reads them, so the widest tensor of an inverted residual block never exists. Without a
//! first convolution the ring is filled from the input.

mod blocking;
mod ring;
mod source;
mod taps;

use tenon_plugin::Result;

pub use self::blocking::Blocking;
use self::ring::Ring;
use self::source::Source;
use self::taps::Taps;
use super::convolution::{Band, Bands};
use super::tail::Tail;
use super::{Buffers, Inputs, Step};
use crate::kernels::{Depthwise, FloatMode, Function};
use crate::machine::{Crew, Machine, share};
use crate::memory::{Target, carve, elements_mut, room_for};
use crate::product::{Filter, Multiplier, Panel};
use crate::store::Store;

/// The layers of a chain.
pub struct Layers {
    /// An ungrouped convolution, and what is applied to its floats.
    pub expand: Option<(Filter, Vec<Function>)>,
    pub depthwise: (Filter, Tail),
    /// A pointwise convolution.
    pub project: Option<(Filter, Tail)>,
}

pub struct Chain {
    filter: Filter,
    source: Source,
    panels: Vec<Panel>,
    ring: Ring,
    taps: Taps,
    tail: Tail,
    project: Option<Bands>,
    blocking: Blocking,
    /// The bytes that the source, the ring, the depthwise band and the projection need.
    parts: [usize; 4],
    crew: Crew,
}

impl Chain {
    pub fn new(
        machine: &Machine,
        store: &Store,
        layers: Layers,
        blocking: Blocking,
    ) -> Result<Self> {
        let Layers { expand, depthwise: (mut filter, tail), mut project } = layers;
        // Only the projection sees the depthwise layer's bytes, so they can be as it would stage them.
        if let Some((project, _)) = project.as_mut().filter(|_| tail.layers.is_empty()) {
            filter.output = filter.output.with_flip(machine.dot.offset());
            project.input = filter.output;
        }
        let panels = crate::product::panels(filter.filters, machine.lanes, blocking.vectors);
        let ring = Ring::new(machine, &filter, &panels, blocking.band_height);
        let source = Source::new(machine, store, expand, (&filter, &ring), &blocking)?;
        let pixels = blocking.band_height * filter.output_size[1];
        let project = project.map(|(filter, tail)| {
            let filter = filter.upright();
            let multiplier = Multiplier::new(machine, store, &filter);
            multiplier.map(|multiplier| Bands::new(machine, &filter, multiplier, pixels, tail))
        });
        let project = project.transpose()?;
        let [band, projection] = match &project {
            Some(project) => [pixels * filter.output_pixel_size(), project.scratch_size()],
            None => [0, 0],
        };
        let parts = [source.scratch_size(), ring.size(), band, projection];
        let (taps, crew) = (
            Taps::new(machine, store, &filter, ring.cells)?,
            machine.crew(blocking.threads, room_for(parts)),
        );
        Ok(Self { filter, source, panels, ring, taps, tail, project, blocking, parts, crew })
    }

    /// Computes the depthwise layer's part of `band` into `output`, which starts at the band.
    ///
    /// # Safety
    /// No other thread may touch the band's channels of its pixels.
    unsafe fn convolve(
        &self,
        machine: &Machine,
        band: &Band,
        output: Target,
        scratch: [&mut [u8]; 2],
    ) {
        let _mode = FloatMode::flushing();
        let [source_scratch, planes] = scratch;
        let (filter, planes) = (&self.filter, elements_mut(planes));
        let (width, pixel_size) = (filter.output_size[1], filter.output_pixel_size());
        let mut feed =
            self.source.feed(machine, band.image, filter.input_rows(&band.rows), source_scratch);
        self.ring.clear_padding(planes);
        for index in band.panels.clone() {
            let (panel, mut filled) = (&self.panels[index], 0);
            for top in band.rows.clone().step_by(self.ring.step) {
                let rows = top..band.rows.end.min(top + self.ring.step);
                let needed = filter.input_rows(&rows);
                for run in self.ring.runs(needed.start.max(filled)..needed.end) {
                    feed.fill(machine, (index, panel), run, &self.ring, planes);
                }
                filled = needed.end;
                let start = (top - band.rows.start) * width * pixel_size;
                let job = Depthwise {
                    cells: self.ring.cells,
                    planes,
                    plane_size: self.ring.plane_size,
                    sources: &self.ring.sources[top * filter.windows[0].stride..],
                    windows: &filter.windows,
                    size: [rows.len(), width],
                    channels: panel.columns,
                    weights: self.taps.weights(panel),
                    store: self.taps.store(panel),
                    output: output.skip(start + panel.first_column * filter.output.size()),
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
        let [source, planes, middle, projection] = carve(scratch, self.parts);
        let pixels = band.rows.len() * self.filter.output_size[1];
        let output = match self.project {
            Some(_) => Target::new(middle),
            None => band.output.skip(band.first_pixel * self.filter.output_pixel_size()),
        };
        // SAFETY: the output is the band's own, or this worker's.
        unsafe {
            self.convolve(machine, &band, output, [source, planes]);
            let (pixels, columns) = (
                band.first_pixel..band.first_pixel + pixels,
                Panel::columns_of(&self.panels[band.panels.clone()]),
            );
            self.tail.apply_to_block(machine, inputs, output, pixels, columns);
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
        self.crew.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, [height, width]) = (Target::new(output), self.filter.output_size);
        let Blocking { bands: per_image, splits, .. } = self.blocking;
        assert!(splits == 1 || self.project.is_none());
        let (bands, image_size) =
            (self.filter.batch * per_image, inputs(0).len() / self.filter.batch);
        self.crew.run(machine, splits * bands, scratch, &|task, scratch| {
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
