//! A convolution or fully connected layer, cut into bands of rows and ranges of panels.

use std::ops::Range;
use std::sync::Arc;

use tenon_plugin::Result;

use super::dynamic_range::Dequantizer;
use super::post_ops::{PostOps, Rescaling};
use super::{Buffers, Inputs, Step};
use crate::gemm::{Conv, Destination, PackedGemm, Panel, Staged, Staging, cost, specialize};
use crate::kernels::{Quant8, Row, TILE_MULTIPLE};
use crate::machine::{Machine, Workers, share};
use crate::memory::{SharedSlice, elements, split_scratch, total_scratch};
use crate::weight_cache::{Packed, WeightCache};

/// A thread's part of a step is not cut into tasks shorter than this.
const MIN_SHARE_CYCLES: usize = 100_000;

/// A task gets at least this many panels, since each task reads its band's input again.
const MIN_SHARE_PANELS: usize = 4;

/// With this many pixels, a thread takes longer to multiply by weights than to fetch them.
const MIN_PIXELS_PER_THREAD: usize = 48;

/// Computes bands of a convolution's output, and applies the post-ops while a band is in the cache.
pub struct Bands {
    gemm: PackedGemm,
    staging: Staging,
    rows: Vec<Row>,
    width: usize,
    pixel_size: usize,
    dynamic_zero_point: Option<Quant8>,
    dequantizer: Option<Dequantizer>,
    post_ops: PostOps,
    /// The scratch memory of the staged input, and of a widened panel.
    parts: [usize; 2],
}

impl Bands {
    /// For bands of at most `height` rows.
    pub fn new(
        machine: &Machine,
        conv: &Conv,
        gemm: PackedGemm,
        height: usize,
        post_ops: PostOps,
    ) -> Self {
        let staging = Staging::new(machine, conv, height);
        let (width, pixel_size) = (conv.output_size[1], conv.output_pixel_size());
        let rows = staging.rows(height, [width * pixel_size, pixel_size]);
        Self {
            parts: [staging.scratch_size(), gemm.scratch_size()],
            gemm,
            staging,
            rows,
            width,
            pixel_size,
            dynamic_zero_point: conv.dynamic_zero_point(),
            dequantizer: None,
            post_ops,
        }
    }

    pub fn scratch_size(&self) -> usize {
        total_scratch(self.parts)
    }

    pub fn panel_count(&self) -> usize {
        self.gemm.panels().len()
    }

    /// # Safety
    /// No other thread may touch the band's part of its output.
    pub unsafe fn compute(
        &self,
        machine: &Machine,
        inputs: Inputs,
        band: Band,
        scratch: &mut [u8],
    ) {
        let [scratch, widened] = split_scratch(scratch, self.parts);
        let stage = |zero, scratch| {
            self.staging.stage_with_zero(machine, (band.image, zero), &band.rows, scratch)
        };
        let staged = if let Some(bytes) = self.dynamic_zero_point {
            let zero = inputs(1)[0] ^ bytes.flip();
            Staged { zero: zero.into(), ..stage(zero, scratch) }
        } else if let Some(dequantizer) = &self.dequantizer {
            stage(dequantizer.zero_point(inputs, band.first_pixel), scratch)
        } else {
            self.staging.stage(machine, band.image, &band.rows, scratch)
        };
        let (pixels, start) = (band.rows.len() * self.width, band.first_pixel * self.pixel_size);
        let residual =
            self.post_ops.residual.map(|place| SharedSlice::read_only(&inputs(place)[start..]));
        let output = band.output.skip(start);
        let destination = match self.post_ops.rescaling {
            None => Destination::Pixels { output, residual },
            Some(Rescaling { factors, offsets }) => Destination::Dequantized {
                output,
                residual,
                factors: factors.map_or(&[1.0], |place| elements(inputs(place))),
                // Adding negative zero changes nothing, not even the sign of a zero.
                offsets: offsets.map_or(&[-0.0], |place| elements(inputs(place))),
            },
        };
        let (rows, columns) =
            (&self.rows[..pixels], Panel::columns_of(&self.gemm.panels()[band.panels.clone()]));
        // SAFETY: passed on to the caller.
        unsafe {
            self.gemm.multiply_widening(machine, (staged, rows), band.panels, destination, widened);
            let pixels = band.first_pixel..band.first_pixel + pixels;
            if let Some(dequantizer) = &self.dequantizer {
                dequantizer.apply_to_block(
                    machine,
                    inputs,
                    output,
                    pixels.clone(),
                    columns.clone(),
                );
            }
            self.post_ops.apply_to_block(machine, inputs, output, pixels, columns);
        }
    }
}

/// Some rows of one image's output, and some of their columns.
pub struct Band<'a> {
    pub image: &'a [u8],
    pub rows: Range<usize>,
    pub panels: Range<usize>,
    /// The whole output tensor.
    pub output: SharedSlice<'a>,
    /// The index of the band's first pixel in the output.
    pub first_pixel: usize,
}

pub struct Convolution {
    conv: Conv,
    bands: Bands,
    band_height: usize,
    /// How many tasks share a band's panels.
    splits: usize,
    /// Whether a thread keeps to its own columns, rather than to its own rows.
    by_columns: bool,
    workers: Workers,
    _magnitudes: Option<Arc<Packed>>,
}

impl Convolution {
    pub fn new(
        machine: &Machine,
        cache: &WeightCache,
        conv: Conv,
        post_ops: PostOps,
    ) -> Result<Self> {
        let mut conv = conv.into_tall_image();
        let measured = specialize(machine, cache, &mut conv)?;
        let gemm = PackedGemm::new(machine, cache, &conv)?;
        let [height, width] = conv.output_size;
        let pixels = conv.batch * height * width;
        // With few pixels it is fetching the weights that takes the time.
        let cycles = pixels.max(4).saturating_mul(cost::cycles_per_pixel(machine, &conv));
        let threads = machine.threads_for(cycles);

        // Threads that keep to their own rows pass nothing to each other between layers. They split
        // the columns instead only where fetching all the weights would be most of the work.
        let input_size = pixels * cost::input_per_pixel(machine, &conv);
        let panels = gemm.panels().len();
        let is_even = panels >= 4 * threads || panels.is_multiple_of(threads);
        let by_columns = (cost::weights_size(machine, &conv) > input_size
            && is_even
            && pixels < threads * MIN_PIXELS_PER_THREAD)
            || conv.batch * height < threads;

        let mut count = height.div_ceil(cached_height(machine, &conv, gemm.pass_size()));
        if !by_columns && conv.batch < threads {
            count = count.next_multiple_of(threads);
        }
        let mut band_height = height.div_ceil(count);
        if width == 1 && band_height > 4 * TILE_MULTIPLE / count.min(4) {
            let multiple = if count > 4 * threads { TILE_MULTIPLE } else { TILE_MULTIPLE / 4 };
            band_height = band_height.next_multiple_of(multiple).min(height);
        }
        let dequantizer = Dequantizer::of(&conv, &gemm)?;
        let bands =
            Bands { dequantizer, ..Bands::new(machine, &conv, gemm, band_height, post_ops) };
        // Cores are seldom equally fast. If nothing is staged, smaller tasks cost nothing extra and
        // let the faster core take more of them.
        let most_shares = if threads > 1 && bands.staging.scratch_size() == 0 { 4 } else { 1 };
        let shares = (cycles / threads / MIN_SHARE_CYCLES).clamp(1, most_shares);
        let splits = if by_columns {
            let is_even = |shares: &usize| panels.is_multiple_of(shares * threads);
            ((1..=shares).rev().find(is_even).unwrap_or(1) * threads).min(panels)
        } else {
            let bands = conv.batch * height.div_ceil(band_height);
            (shares * threads / bands).clamp(1, (panels / MIN_SHARE_PANELS).max(1))
        };
        let workers = machine.workers(threads, bands.scratch_size());
        let _magnitudes = measured.magnitudes;
        Ok(Self { conv, bands, band_height, splits, by_columns, workers, _magnitudes })
    }
}

/// The rows of a band whose input stays in a cache while every panel passes over it.
pub fn cached_height(machine: &Machine, conv: &Conv, pass_size: usize) -> usize {
    let (l1, l2) = (machine.caches.l1, machine.caches.l2);
    let input = cost::input_per_pixel(machine, conv).min(pass_size);
    let pixels = if cost::weights_size(machine, conv) <= l2 / 2 {
        (l1 / 2 / input).min(l2 / 8 / conv.output_pixel_size())
    } else {
        // Each band fetches the weights from beyond the L2 cache, so there should be few bands.
        l2 / 2 / input
    };
    let vertical = &conv.windows[0];
    let overlap = vertical.span().div_ceil(vertical.stride) - 1;
    pixels.clamp(2 * TILE_MULTIPLE, 2048).div_ceil(conv.output_size[1]).max(2 * overlap)
}

impl Step for Convolution {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, [height, width]) = (SharedSlice::new(output), self.conv.output_size);
        let (per_image, image_size) = (height.div_ceil(self.band_height), self.conv.image_size());
        let bands = self.conv.batch * per_image;
        self.workers.run(machine, self.splits * bands, scratch, &|task, scratch| {
            // A thread starts on a run of consecutive tasks.
            let (band, split) = match self.by_columns {
                true => (task % bands, task / bands),
                false => (task / self.splits, task % self.splits),
            };
            let (image, top) = (band / per_image, band % per_image * self.band_height);
            let band = Band {
                image: &inputs(0)[image * image_size..][..image_size],
                rows: top..height.min(top + self.band_height),
                panels: share(self.bands.panel_count(), self.splits, split),
                output,
                first_pixel: (image * height + top) * width,
            };
            // SAFETY: no two tasks have the same panels of the same rows.
            unsafe { self.bands.compute(machine, inputs, band, scratch) };
        });
        Ok(())
    }
}
