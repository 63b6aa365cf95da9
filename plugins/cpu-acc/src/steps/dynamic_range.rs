//! A float layer with 8-bit weights that may round its input, as TFLite's dynamic range does.
//!
//! Each row or image of the input is quantized by its own range, and goes through the 8-bit GEMM.
//! The sums become floats again while their band is in the cache.

use std::ops::Range;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Bounds, InputPrecision};

use super::convolution::Convolution;
use super::post_ops::PostOps;
use super::{Buffers, Inputs, Step};
use crate::codec::Codec;
use crate::gemm::{Conv, MAX_INT8_DEPTH, Output, PackedGemm};
use crate::kernels::{Kernels, Quant8, Quantizer, Reduction, RowOfSums};
use crate::machine::{Machine, Workers};
use crate::memory::{CACHE_LINE, SharedSlice, elements, elements_mut};
use crate::weight_cache::WeightCache;

/// Shorter sums save less than it costs to quantize their input.
const MIN_DEPTH: usize = 32;

/// The scale and the zero point of a row or an image.
type Parameters = [f32; 2];

/// Whether the layer may multiply integers, and gains by it. Without an 8-bit dot product,
/// integers are hardly faster than floats unless the weights come from memory.
pub fn pays(machine: &Machine, conv: &Conv, precision: InputPrecision) -> bool {
    let depth = conv.weights.info.element_count() / conv.filters;
    precision == InputPrecision::Int8
        && conv.input == Codec::Float
        && conv.weights.info.quantization().is_some()
        && (MIN_DEPTH..=MAX_INT8_DEPTH).contains(&depth)
        && (machine.dot.is_8_bit() || conv.has_large_weights())
}

/// Where the parameters start in the quantized input.
fn parameters_offset(conv: &Conv) -> usize {
    (conv.batch * conv.image_size()).next_multiple_of(CACHE_LINE)
}

pub struct DynamicRange {
    convolution: Convolution,
    /// The elements that share a scale.
    length: usize,
    /// The rows or images of the input, and how many of them a task quantizes.
    count: usize,
    per_task: usize,
    /// Where the parameters start in the scratch memory, and where the convolution's part starts.
    offsets: [usize; 2],
    workers: Workers,
}

impl DynamicRange {
    /// The input consists of `count` rows or images.
    pub fn new(
        machine: &Machine,
        cache: &WeightCache,
        (mut conv, count): (Conv, usize),
        post_ops: PostOps,
    ) -> Result<Self> {
        let pixels = conv.batch * conv.output_size[0] * conv.output_size[1] / count;
        conv.input = Codec::Bytes(Quant8 { signed: false, scale: 1.0, zero_point: 0 });
        conv.output = Output::Dequantized { pixels };
        let (length, start) = (conv.batch * conv.image_size() / count, parameters_offset(&conv));
        let end = (start + count * size_of::<Parameters>()).next_multiple_of(CACHE_LINE);
        let threads = machine.threads_for(4 * count * length / machine.lanes).min(count);
        Ok(Self {
            convolution: Convolution::new(machine, cache, conv, post_ops)?,
            length,
            count,
            per_task: count.div_ceil(threads),
            offsets: [start, end],
            workers: machine.workers(threads, 0),
        })
    }
}

impl Step for DynamicRange {
    fn scratch_size(&self) -> usize {
        self.offsets[1] + self.convolution.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs, scratch } = buffers;
        let (quantized, scratch) = scratch.split_at_mut(self.offsets[1]);
        let (bytes, parameters) = quantized.split_at_mut(self.offsets[0]);
        let (values, parameters) = (elements::<f32>(inputs(0)), SharedSlice::new(parameters));
        let chunks = (&mut bytes[..self.count * self.length], self.per_task * self.length);
        self.workers.run_chunks(machine, chunks, &mut [], |task, bytes, _| {
            for (index, bytes) in (task * self.per_task..).zip(bytes.chunks_mut(self.length)) {
                let found = quantize(
                    &*machine.kernels,
                    &values[index * self.length..][..self.length],
                    bytes,
                );
                let size = size_of::<Parameters>();
                // SAFETY: each index comes once.
                let place = unsafe { parameters.slice(index * size..(index + 1) * size) };
                place.copy_from_slice(bytemuck::bytes_of(&found));
            }
        });
        let inputs = &|place| if place == 0 { &*quantized } else { inputs(place) };
        self.convolution.run(machine, Buffers { inputs, output, more_outputs, scratch })
    }
}

/// NaN or infinity gives a scale of NaN, which reaches every result.
fn quantize(kernels: &dyn Kernels, values: &[f32], output: &mut [u8]) -> Parameters {
    let least = kernels.reduce(Reduction::Min, values).clamp(f32::NEG_INFINITY, 0.0);
    let greatest = kernels.reduce(Reduction::Max, values).clamp(0.0, f32::INFINITY);
    // The width of the range itself could overflow.
    let scale = match greatest / 255.0 - least / 255.0 {
        0.0 => 1.0,
        step if step.is_finite() => step.max(f32::MIN_POSITIVE),
        _ => f32::NAN,
    };
    let zero_point = (-least / scale).round_ties_even() as u8;
    let bytes = Quant8 { signed: false, scale, zero_point: zero_point.into() };
    kernels.quantize(Quantizer { bytes, range: bytes.range(), to_even: true }, values, output);
    [scale, zero_point.into()]
}

/// Turns the sums of the convolution inside a [`DynamicRange`] into floats.
pub struct Dequantizer {
    offset: usize,
    /// The pixels of the output that share their parameters.
    pixels: usize,
    weight_sums: Vec<i32>,
    weight_scales: Vec<f32>,
    biases: Vec<f32>,
    bounds: Bounds,
}

impl Dequantizer {
    /// `None` for any other convolution.
    pub fn of(conv: &Conv, gemm: &PackedGemm) -> Result<Option<Self>> {
        let Output::Dequantized { pixels } = conv.output else { return Ok(None) };
        Ok(Some(Self {
            offset: parameters_offset(conv),
            pixels,
            weight_sums: gemm.weight_sums(),
            weight_scales: (0..conv.filters).map(|it| conv.weights.quantization(it).0).collect(),
            biases: conv.biases()?.into_iter().map(f32::from_bits).collect(),
            bounds: conv.bounds,
        }))
    }

    fn parameters(&self, inputs: Inputs, pixel: usize) -> Parameters {
        elements(&inputs(0)[self.offset..])[pixel / self.pixels]
    }

    /// The zero point of the input that this pixel of the output reads.
    pub fn zero_point(&self, inputs: Inputs, pixel: usize) -> u8 {
        self.parameters(inputs, pixel)[1] as u8
    }

    /// Dequantizes some `columns` of some `pixels`. `block` starts at the first pixel.
    ///
    /// # Safety
    /// The block must be writable, and no other thread may touch those columns of those pixels.
    pub unsafe fn apply_to_block(
        &self,
        machine: &Machine,
        inputs: Inputs,
        block: SharedSlice,
        pixels: Range<usize>,
        columns: Range<usize>,
    ) {
        for (row, pixel) in pixels.enumerate() {
            let ([scale, zero_point], start) =
                (self.parameters(inputs, pixel), row * self.biases.len());
            let job = RowOfSums {
                scale,
                zero_point: zero_point as i32,
                weight_sums: &self.weight_sums[columns.clone()],
                weight_scales: &self.weight_scales[columns.clone()],
                biases: &self.biases[columns.clone()],
                bounds: self.bounds,
            };
            // SAFETY: passed on to the caller.
            let sums =
                unsafe { block.slice(4 * (start + columns.start)..4 * (start + columns.end)) };
            machine.kernels.dequantize_sums(&job, elements_mut(sums));
        }
    }
}
