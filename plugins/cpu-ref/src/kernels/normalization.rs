//! Normalisations.

use tenon_plugin::graph::layers::{BatchNorm, LayerNorm, LocalResponseNorm, Softmax};

use crate::format::Unit;
use crate::kernel::{Kernel, Signature};
use crate::number::dot;
use crate::walk::Lanes;
use crate::widen::Widen;

pub(super) fn softmax(op: &Softmax, layer: Signature) -> Kernel {
    let (op, lanes) = (op.clone(), Lanes::new(layer.inputs[0].shape(), op.axis));
    Widen::new(layer, Unit::Real).spare(lanes.length).kernel::<f64>(move |values| {
        for lane in 0..lanes.count {
            for (logit, at) in values.spare.iter_mut().zip(lanes.offsets(lane)) {
                *logit = f64::from(op.beta) * values.inputs[0][at];
            }
            softmax_in_place(values.spare, op.log);
            lanes.offsets(lane).zip(&*values.spare).for_each(|(at, &y)| values.outputs[0][at] = y);
        }
    })
}

pub(super) fn softmax_in_place(logits: &mut [f64], log: bool) {
    let greatest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    logits.iter_mut().for_each(|x| *x -= greatest);
    if log {
        let total = logits.iter().map(|x| x.exp()).sum::<f64>().ln();
        logits.iter_mut().for_each(|x| *x -= total);
    } else {
        logits.iter_mut().for_each(|x| *x = x.exp());
        let total: f64 = logits.iter().sum();
        logits.iter_mut().for_each(|x| *x /= total);
    }
}

pub(super) fn batch_norm(op: &BatchNorm, layer: Signature) -> Kernel {
    let epsilon = f64::from(op.epsilon);
    by_row(layer, move |x, y, parameters| {
        let [scale, bias, mean, variance] = [0, 1, 2, 3].map(|index| parameters[index]);
        for c in 0..x.len() {
            y[c] = (x[c] - mean[c]) / (variance[c] + epsilon).sqrt() * scale[c] + bias[c];
        }
    })
}

pub(super) fn layer_norm(op: &LayerNorm, layer: Signature) -> Kernel {
    let op = op.clone();
    by_row(layer, move |x, y, parameters| {
        y.copy_from_slice(x);
        standardize(y, op.epsilon.into(), !op.rms);
        y.iter_mut().zip(parameters[0]).for_each(|(y, scale)| *y *= scale);
        if let Some(&bias) = parameters.get(1) {
            y.iter_mut().zip(bias).for_each(|(y, bias)| *y += bias);
        }
    })
}

/// Brings the mean of the squares to 1, after bringing the mean to 0 if `centre` is set.
pub(super) fn standardize(values: &mut [f64], epsilon: f64, centre: bool) {
    let count = values.len() as f64;
    if centre {
        let mean = values.iter().sum::<f64>() / count;
        values.iter_mut().for_each(|x| *x -= mean);
    }
    let deviation = (dot(values, values) / count + epsilon).sqrt();
    values.iter_mut().for_each(|x| *x /= deviation);
}

pub(super) fn local_response_norm(op: &LocalResponseNorm, layer: Signature) -> Kernel {
    let (before, after) = (op.before, op.after);
    let [bias, alpha, beta] = [op.bias, op.alpha, op.beta].map(f64::from);
    by_row(layer, move |x, y, _| {
        for c in 0..x.len() {
            let window = &x[c.saturating_sub(before)..=c.saturating_add(after).min(x.len() - 1)];
            y[c] = x[c] / (bias + alpha * dot(window, window)).powf(beta);
        }
    })
}

/// `normalize` gets each row along the last axis, its result, and the layer's other inputs.
fn by_row(
    layer: Signature,
    normalize: impl Fn(&[f64], &mut [f64], &[&[f64]]) + Send + Sync + 'static,
) -> Kernel {
    let width = layer.inputs[0].shape()[layer.inputs[0].rank() - 1];
    Widen::new(layer, Unit::Real).kernel(move |values| {
        let rows = values.inputs[0].chunks_exact(width);
        for (x, y) in rows.zip(values.outputs[0].chunks_exact_mut(width)) {
            tenon_plugin::checkpoint_after(width);
            normalize(x, y, &values.inputs[1..]);
        }
    })
}
