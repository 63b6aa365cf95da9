//! Scaled dot-product attention.

use tenon_plugin::graph::layers::Attention;

use super::normalization::softmax_in_place;
use crate::format::Unit;
use crate::kernel::{Kernel, Signature};
use crate::number::{add_scaled, dot};
use crate::walk::{row, strides};
use crate::widen::Widen;

pub(super) fn attention(op: &Attention, layer: Signature) -> Kernel {
    let [heads, length, depth] = [1, 2, 3].map(|axis| layer.inputs[0].shape()[axis]);
    let [groups, sources, width] = [1, 2, 3].map(|axis| layer.inputs[2].shape()[axis]);
    let mask_strides = layer.inputs.get(3).map(|mask| strides(mask.shape()));
    let (scale, causal) = (f64::from(op.scale), op.causal);
    Widen::new(layer, Unit::Real).spare(sources).kernel::<f64>(move |values| {
        for (index, result) in values.outputs[0].chunks_exact_mut(width).enumerate() {
            let (batch, head, position) =
                (index / length / heads, index / length % heads, index % length);
            let first = (batch * groups + head / (heads / groups)) * sources;
            let visible = if causal { position + sources - length + 1 } else { sources };
            let (query, scores) =
                (row(values.inputs[0], index, depth), &mut values.spare[..visible]);
            let mask = |source: usize| {
                mask_strides.as_ref().map_or(0.0, |strides| {
                    let place = [batch, head, position, source].into_iter().zip(strides);
                    values.inputs[3][place.map(|(i, &step)| i * step as usize).sum::<usize>()]
                })
            };
            let is_hidden = |source: usize| mask(source) <= f64::from(Attention::HIDING_MASK);
            for (source, score) in scores.iter_mut().enumerate() {
                *score = mask(source);
                if !is_hidden(source) {
                    *score += scale * dot(query, row(values.inputs[1], first + source, depth));
                }
            }
            softmax_in_place(scores, false);
            for (source, &weight) in scores.iter().enumerate() {
                if weight != 0.0 || !is_hidden(source) {
                    add_scaled(result, weight, row(values.inputs[2], first + source, width));
                }
            }
        }
    })
}
