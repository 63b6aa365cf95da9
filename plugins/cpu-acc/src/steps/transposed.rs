//! A transposed convolution by constant weights, as one GEMM for each of its [`Phases`].

use tenon_plugin::graph::layers::TransposeConv2d;
use tenon_plugin::graph::{Graph, Layer};
use tenon_plugin::{Error, Result};

use super::convolution::cached_height;
use super::phases::{Phase, PhaseBands, Phases, has_phases};
use super::post_ops::PostOps;
use super::{Buffers, Step};
use crate::gemm::{Conv, Destination, PackedGemm, cost};
use crate::machine::{Machine, Workers};
use crate::memory::SharedSlice;
use crate::weight_cache::WeightCache;

/// Checks a layer. The result has the layer's own windows, which slide over the output.
pub fn describe(graph: &Graph, layer: &Layer, op: &TransposeConv2d) -> Result<Conv> {
    // The phases pad their input by up to a window, which is too much only at a vast dilation.
    let windows = |size| {
        op.windows(size).map(|mut window| {
            window.pad_after = (window.span() - 1) / window.stride;
            window
        })
    };
    let mut conv = Conv::spatial(graph, layer, windows, op.groups, op.activation)?;
    if !has_phases(&conv) {
        return Err(Error::unsupported("it cuts off every output that its input reaches"));
    }
    if conv.input_size[0] == 1 && conv.output_size[0] == 1 && conv.windows[0].size == 1 {
        conv.swap_axes();
    }
    Ok(conv)
}

/// A pixel of the output that no tap reaches.
fn bias_pixel(layer: &Conv) -> Result<Vec<u8>> {
    let biases = layer.biases()?.into_iter();
    Ok(match layer.requantizer() {
        Some(requantizer) => {
            let byte =
                |(filter, bias): (_, u32)| requantizer.byte(bias as i32, layer.scale(filter));
            biases.enumerate().map(byte).collect()
        }
        None => {
            let clamp = |bias| f32::from_bits(bias).clamp(layer.bounds.min, layer.bounds.max);
            biases.flat_map(|bias| clamp(bias).to_ne_bytes()).collect()
        }
    })
}

pub struct Transposed {
    layer: Conv,
    phases: Vec<(PackedGemm, PhaseBands)>,
    /// What the output is filled with first, if the phases leave gaps.
    background: Option<Vec<u8>>,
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
        let ([height, width], all) = (layer.output_size, Phases::transposed(&layer));
        let (heaviest, rows) = (all.heaviest(), height.div_ceil(all.strides[0]));
        let threads = machine.threads_for(
            (layer.batch * height * width)
                .saturating_mul(cost::cycles_per_pixel(machine, heaviest)),
        );
        let bands = rows.div_ceil(cached_height(machine, heaviest, usize::MAX));
        let band_height = rows.div_ceil(bands.next_multiple_of(threads));
        let phase = |phase: &Phase| {
            let bands = PhaseBands::new(machine, (&layer, all.strides), phase, band_height);
            Ok((PackedGemm::new(machine, cache, &phase.conv)?, bands))
        };
        let phases = all.list.iter().map(phase).collect::<Result<Vec<_>>>()?;
        let scratch = phases.iter().map(|(_, it)| it.staging.scratch_size()).max().unwrap_or(0);
        Ok(Self {
            background: all.has_gaps.then(|| bias_pixel(&layer)).transpose()?,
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
            if let Some(pixel) = &self.background {
                block.chunks_exact_mut(pixel_size).for_each(|to| to.copy_from_slice(pixel));
            }
            for (gemm, bands) in &self.phases {
                let rows = top..top + self.band_height;
                let Some((staged, rows)) = bands.stage(machine, image, rows, scratch) else {
                    continue;
                };
                let output = SharedSlice::new(&mut block[bands.offset..]);
                let destination = Destination::Pixels { output, residual: None };
                // SAFETY: the output is borrowed exclusively.
                unsafe { gemm.multiply(staged, rows, 0..gemm.panels().len(), destination) };
            }
            self.post_ops.apply(machine, inputs, pixels.start * self.layer.filters, block);
        });
        Ok(())
    }
}
