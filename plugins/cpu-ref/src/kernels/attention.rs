//! Scaled dot-product attention, and the rotation of its queries and keys.

use tenon_plugin::graph::layers::{Attention, Rotary};

use super::normalization::softmax_in_place;
use crate::format::{Format, Unit};
use crate::kernel::{Kernel, Signature};
use crate::number::{add_scaled, dot, elements};
use crate::walk::{row, strides};
use crate::widen::{Widen, scratch, take};

/// Converts only the keys and values that a row of the batch has, since a cache may be mostly empty.
pub(super) fn attention(op: &Attention, layer: Signature) -> Option<Kernel> {
    let ([queries, keys, values], mask, counts) = op.roles(layer.inputs)?;
    let [batch, heads, length, depth] = std::array::from_fn(|axis| queries.shape()[axis]);
    let [_, groups, sources, width] = std::array::from_fn(|axis| values.shape()[axis]);
    let mask = mask.map(|mask| (Format::new(mask, Unit::Real), strides(mask.shape())));
    let [queries, keys, values, results] =
        [queries, keys, values, layer.outputs[0]].map(|info| Format::new(info, Unit::Real));
    let (op, counts) = (op.clone(), counts.map(|_| layer.inputs.len() - 1));
    let room = depth + width + sources * (depth + width + 2);
    let kernel = Kernel::new(move |run| {
        let mut room = scratch::<f64>(run.scratch, room);
        let [query, result, key_rows, value_rows, terms, scores] =
            [depth, width, sources * depth, sources * width, sources, sources]
                .map(|count| take(&mut room, count));
        for group in 0..batch * groups {
            let count = counts.map_or(sources, |input| {
                let count = elements::<i32>(run.inputs[input].bytes())[group / groups];
                usize::try_from(count).unwrap_or(0).min(sources)
            });
            let first = group * sources;
            keys.read(run.inputs[1].bytes(), first * depth, &mut key_rows[..count * depth]);
            values.read(run.inputs[2].bytes(), first * width, &mut value_rows[..count * width]);
            let rows = heads / groups * length;
            for index in group * rows..(group + 1) * rows {
                let place = [index / length / heads, index / length % heads, index % length];
                let after_own = (place[2] + 1 + count).saturating_sub(length);
                let start = if op.window == 0 { 0 } else { after_own.saturating_sub(op.window) };
                let seen = start..if op.causal { after_own } else { count };
                let (terms, scores) = (&mut terms[seen.clone()], &mut scores[seen.clone()]);
                terms.fill(0.0);
                if let Some((format, strides)) = &mask {
                    let line: usize = place.iter().zip(strides).map(|(i, &s)| i * s as usize).sum();
                    for (source, term) in seen.clone().zip(terms.chunks_mut(1)) {
                        format.read(
                            run.inputs[3].bytes(),
                            line + source * strides[3] as usize,
                            term,
                        );
                    }
                }
                queries.read(run.inputs[0].bytes(), index * depth, query);
                let seen_rows = [&key_rows[start * depth..], &value_rows[start * width..]];
                attend(&op, query, seen_rows, terms, scores, result);
                results.write(result, run.outputs[0].bytes_mut(), index * width);
            }
        }
    });
    Some(kernel.with_scratch::<f64>(room))
}

/// One query's result, from as many keys and values as the `mask` has terms.
fn attend(
    op: &Attention,
    query: &[f64],
    [keys, values]: [&[f64]; 2],
    mask: &[f64],
    scores: &mut [f64],
    result: &mut [f64],
) {
    let is_hidden = |source: usize| mask[source] <= f64::from(Attention::HIDING_MASK);
    let cap = f64::from(op.soft_cap);
    for (source, score) in scores.iter_mut().enumerate() {
        *score = mask[source];
        if !is_hidden(source) {
            let product = f64::from(op.scale) * dot(query, row(keys, source, query.len()));
            *score += if cap == 0.0 { product } else { cap * (product / cap).tanh() };
        }
    }
    softmax_in_place(scores, false);
    if scores.first().is_none_or(|weight| weight.is_nan()) {
        return result.fill(if op.zeroes_nan_weights { 0.0 } else { f64::NAN });
    }
    result.fill(0.0);
    for (source, &weight) in scores.iter().enumerate() {
        if weight != 0.0 || !is_hidden(source) {
            add_scaled(result, weight, row(values, source, result.len()));
        }
    }
}

pub(super) fn rotary(op: &Rotary, layer: Signature) -> Kernel {
    let [heads, length, depth] = [1, 2, 3].map(|axis| layer.inputs[0].shape()[axis]);
    let [rows, steps, pairs] = std::array::from_fn(|axis| layer.inputs[1].shape()[axis]);
    let (stride, partner) = if op.interleaved { (2, 1) } else { (1, pairs) };
    Widen::new(layer, Unit::Real).kernel::<f64>(move |values| {
        for (index, result) in values.outputs[0].chunks_exact_mut(depth).enumerate() {
            let angles = index / length / heads % rows * steps + index % length % steps;
            let [cosines, sines] = [1, 2].map(|input| row(values.inputs[input], angles, pairs));
            result.copy_from_slice(row(values.inputs[0], index, depth));
            for (first, (cos, sin)) in (0..).step_by(stride).zip(cosines.iter().zip(sines)) {
                let (x, y) = (result[first], result[first + partner]);
                (result[first], result[first + partner]) = (x * cos - y * sin, y * cos + x * sin);
            }
        }
    })
}
