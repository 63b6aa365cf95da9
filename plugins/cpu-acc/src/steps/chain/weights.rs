//! The weights of a depthwise layer, packed for its type of planes.

use std::sync::Arc;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::Bounds;

use crate::codec::Codec;
use crate::gemm::{Conv, Panel};
use crate::kernels::{ByteTaps, DepthwiseEpilogue, PlaneType, Requantizer};
use crate::machine::Machine;
use crate::memory::elements;
use crate::weight_cache::{Packed, WeightCache};
use crate::weights::{Weights, loaded};

pub struct DepthwiseWeights {
    packed: Arc<Packed>,
    /// The words of one channel's bias and weights.
    per_channel: usize,
    bounds: Bounds,
    quantized: Option<(Vec<f32>, Requantizer)>,
}

impl DepthwiseWeights {
    pub fn new(
        machine: &Machine,
        cache: &WeightCache,
        conv: &Conv,
        plane_type: PlaneType,
    ) -> Result<Self> {
        let (lanes, per_channel) = (machine.lanes, plane_type.filter_words(&conv.windows));
        let padded = conv.filters.next_multiple_of(lanes);
        // Float planes have the input's zero point subtracted. With bytes it is folded into the
        // bias.
        let zero = conv.input.with_flip(machine.dot.offset()).bytes().map_or(0, |it| it.zero_point);
        let (name, mut layout) = match plane_type {
            PlaneType::Floats => ("taps", vec![conv.filters]),
            PlaneType::Bytes => {
                let ([vertical, horizontal], zero) = (conv.windows, zero as usize);
                ("byte_words", vec![conv.filters, vertical.size, horizontal.stride, zero])
            }
        };
        layout.extend(conv.bias.iter().flat_map(|bias| bias.id().to_ne_bytes()).map(usize::from));
        let biases = conv.biases()?;
        let pack = |weights: &Weights, packed: &mut [u32]| {
            for (channel, &bias) in biases.iter().enumerate() {
                let vectors =
                    &mut packed[channel / lanes * lanes * per_channel + channel % lanes..];
                let slots = vectors.iter_mut().step_by(lanes);
                match plane_type {
                    PlaneType::Floats => {
                        fill(slots, floats(conv, weights, channel, bias).map(f32::to_bits))
                    }
                    PlaneType::Bytes => {
                        fill(slots, byte_words(conv, weights, channel, (bias, zero)))
                    }
                }
            }
        };
        let packed =
            cache.get(machine, &conv.weights, (name, &layout), padded * per_channel, pack)?;
        let scale = |channel| if channel < conv.filters { conv.scale(channel) } else { 0.0 };
        let quantized = conv.requantizer().map(|it| ((0..padded).map(scale).collect(), it));
        Ok(Self { packed, per_channel, bounds: conv.bounds, quantized })
    }

    pub fn weights(&self, panel: &Panel) -> &[u32] {
        &self.packed.words()[panel.first_lane * self.per_channel..]
    }

    pub fn epilogue(&self, panel: &Panel) -> DepthwiseEpilogue<'_> {
        match &self.quantized {
            Some((scales, requantizer)) => {
                DepthwiseEpilogue::Bytes(&scales[panel.first_lane..], *requantizer)
            }
            None => DepthwiseEpilogue::Floats(self.bounds),
        }
    }
}

fn fill<'a>(slots: impl Iterator<Item = &'a mut u32>, words: impl Iterator<Item = u32>) {
    slots.zip(words).for_each(|(slot, word)| *slot = word);
}

/// A channel's bias, corrected for the input's zero point, and then its weights as [`ByteTaps`].
fn byte_words(
    conv: &Conv,
    weights: &Weights,
    channel: usize,
    (bias, zero): (u32, i32),
) -> impl Iterator<Item = u32> {
    let (data, zero_point) = (loaded(&weights.data), weights.quantization(channel).1);
    let weight = move |tap: usize| weights.value(data[tap * conv.filters + channel]) - zero_point;
    let total = (0..conv.taps()).map(weight).fold(0, i32::wrapping_add);
    let [vertical, horizontal] = conv.windows;
    let ByteTaps { phases, words } = ByteTaps::of(&horizontal);
    let word = move |y: usize, phase: usize, word: usize| {
        u32::from_ne_bytes(std::array::from_fn(|place| {
            match (4 * word + place).checked_sub(phase) {
                Some(x) if x < horizontal.size => weight(y * horizontal.size + x) as u8,
                _ => 0,
            }
        }))
    };
    let sets = (0..vertical.size).flat_map(move |y| (0..phases).map(move |phase| (y, phase)));
    let words = sets.flat_map(move |(y, phase)| (0..words).map(move |index| word(y, phase, index)));
    std::iter::once(bias.wrapping_sub(total.wrapping_mul(zero).cast_unsigned())).chain(words)
}

/// A channel's bias, and then its weights. 8-bit weights have their zero point subtracted.
fn floats(conv: &Conv, weights: &Weights, channel: usize, bias: u32) -> impl Iterator<Item = f32> {
    let is_float = conv.input == Codec::Float;
    let (data, zero_point) = (loaded(&weights.data), weights.quantization(channel).1);
    let weight = move |tap: usize| match tap * conv.filters + channel {
        index if is_float => elements::<f32>(data)[index],
        index => (weights.value(data[index]) - zero_point) as f32,
    };
    let bias = if is_float { f32::from_bits(bias) } else { bias.cast_signed() as f32 };
    std::iter::once(bias).chain((0..conv.taps()).map(weight))
}
