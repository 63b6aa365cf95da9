//! The weights of a depthwise layer, as floats whatever their type.

use std::sync::Arc;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::Bounds;

use crate::codec::Codec;
use crate::kernels::{Requantizer, Store};
use crate::machine::Machine;
use crate::memory::elements;
use crate::product::{Filter, Panel};
use crate::weights::{self, Packed, Weights};

pub struct Taps {
    packed: Arc<Packed>,
    /// The bias and the weights of one channel.
    per_channel: usize,
    bounds: Bounds,
    quantized: Option<(Vec<f32>, Requantizer)>,
}

impl Taps {
    pub fn new(machine: &Machine, store: &weights::Store, filter: &Filter) -> Result<Self> {
        let (lanes, per_channel) = (machine.lanes, 1 + filter.taps());
        let padded = filter.filters.next_multiple_of(lanes);
        let mut layout = vec![filter.filters];
        layout.extend(filter.bias.iter().flat_map(|bias| bias.id().to_ne_bytes()).map(usize::from));
        let pack = |weights: &Weights, packed: &mut [f32]| {
            for channel in 0..filter.filters {
                let vectors =
                    &mut packed[channel / lanes * lanes * per_channel + channel % lanes..];
                for (slot, value) in
                    vectors.iter_mut().step_by(lanes).zip(values(filter, weights, channel))
                {
                    *slot = value;
                }
            }
        };
        let packed =
            store.get(machine, &filter.weights, ("taps", &layout), padded * per_channel, pack)?;
        let scale = |channel| if channel < filter.filters { filter.scale(channel) } else { 0.0 };
        let quantized = filter.requantizer().map(|it| ((0..padded).map(scale).collect(), it));
        Ok(Self { packed, per_channel, bounds: filter.bounds, quantized })
    }

    pub fn weights(&self, panel: &Panel) -> &[f32] {
        &self.packed.words()[panel.first_lane * self.per_channel..]
    }

    pub fn store(&self, panel: &Panel) -> Store<'_> {
        match &self.quantized {
            Some((scales, requantizer)) => Store::Bytes(&scales[panel.first_lane..], *requantizer),
            None => Store::Floats(self.bounds),
        }
    }
}

/// A channel's bias, then its weights. Integers count steps from their zero point.
fn values(filter: &Filter, weights: &Weights, channel: usize) -> impl Iterator<Item = f32> {
    let is_float = filter.input == Codec::Float;
    let (data, zero_point) = (weights.data.bytes(), weights.quantization(channel).1);
    let weight = move |tap: usize| match tap * filter.filters + channel {
        index if is_float => elements::<f32>(data)[index],
        index => (weights.value(data[index]) - zero_point) as f32,
    };
    let bias = filter.bias(channel);
    let bias = if is_float { f32::from_bits(bias) } else { bias.cast_signed() as f32 };
    std::iter::once(bias).chain((0..filter.taps()).map(weight))
}
