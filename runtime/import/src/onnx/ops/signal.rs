//! Windows and Fourier transforms.

use std::f64::consts::TAU;

use tenon_graph::layers::Fft;
use tenon_graph::{DataType, TensorId};

use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::lower::to_size;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("BlackmanWindow", 17, 1..=1, |node| window(node, [0.42, 0.5, 0.08])),
    op("DFT", 17, 1..=3, dft),
    op("HammingWindow", 17, 1..=1, hamming_window),
    op("HannWindow", 17, 1..=1, |node| window(node, [0.5, 0.5, 0.0])),
    op("MelWeightMatrix", 17, 5..=5, mel_weight_matrix),
    op("STFT", 17, 2..=4, stft),
];

fn output_type(node: &mut Node) -> Result<DataType> {
    Ok(node.data_type("output_datatype")?.unwrap_or(DataType::Float32))
}

fn hamming_window(node: &mut Node) -> Result<Lowering> {
    let [level, first] = match node.opset {
        ..29 => [25.0 / 46.0, 21.0 / 46.0],
        _ => [node.float("alpha", 0.54)?, node.float("beta", 0.46)?].map(f64::from),
    };
    window(node, [level, first, 0.0])
}

fn window(node: &mut Node, [level, first, second]: [f64; 3]) -> Result<Lowering> {
    let (data_type, is_periodic) = (output_type(node)?, node.flag("periodic", true)?);
    layers(move |c| {
        let size = to_size(c.int(0)?)?;
        let step = TAU / (size as f64 - f64::from(!is_periodic));
        c.table(data_type, &[size], |index| {
            let angle = step * index as f64;
            level - first * angle.cos() + second * (2.0 * angle).cos()
        })
    })
}

fn mel_weight_matrix(node: &mut Node) -> Result<Lowering> {
    let data_type = output_type(node)?;
    layers(move |c| {
        let (bands, length, rate) = (to_size(c.int(0)?)?, to_size(c.int(1)?)?, c.real(2)?);
        let [low, high] =
            [c.real(3)?, c.real(4)?].map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10());
        let edge = |index: usize| {
            let mel = low + (high - low) * index as f64 / (bands as f64 + 2.0);
            let hertz = 700.0 * (10f64.powf(mel / 2595.0) - 1.0);
            ((length as f64 + 1.0) * hertz / rate).floor()
        };
        c.table(data_type, &[length / 2 + 1, bands], |index| {
            let (bin, band) = ((index / bands) as f64, index % bands);
            let (left, peak, right) = (edge(band), edge(band + 1), edge(band + 2));
            let width = if bin < peak { peak - left } else { right - peak };
            // `max(1.0)` avoids dividing by 0 where a side of the triangle has no width.
            (1.0 - (bin - peak).abs() / width.max(1.0)).max(0.0)
        })
    })
}

/// Transforms `[.., samples, 1 or 2]`.
fn transform(c: &mut Call, layer: Fft, x: TensorId) -> Result<TensorId> {
    let y = c.add(layer, &[x])?;
    c.spectra().insert(y);
    Ok(y)
}

fn dft(node: &mut Node) -> Result<Lowering> {
    let layer =
        Fft::new().inverse(node.flag("inverse", false)?).one_sided(node.flag("onesided", false)?);
    let default_axis = if node.opset < 20 { node.int("axis", 1)? } else { -2 };
    layers(move |c| {
        c.compute_in_float32()?;
        let (x, axis) = (c.input(0)?, c.optional_int(2)?.unwrap_or(default_axis));
        let (axis, inner) = (c.axis(x, axis)?, c.axis(x, -2)?);
        ensure!(axis <= inner, "the last axis holds the parts of a number, not a signal");
        let size = c.size(x, axis)?;
        let is_half = layer.inverse && layer.one_sided;
        let implied = if is_half { 2 * size.saturating_sub(1) } else { size };
        let length = c.optional_int(1)?.map_or(Ok(implied), to_size)?;
        let x = c.move_axis(x, axis, inner)?;
        let y = transform(c, layer.clone().length(length), x)?;
        c.move_axis(y, inner, axis)
    })
}

fn stft(node: &mut Node) -> Result<Lowering> {
    let layer = Fft::new().one_sided(node.flag("onesided", true)?);
    layers(move |c| {
        c.compute_in_float32()?;
        let (x, step, window) = (c.input(0)?, to_size(c.int(1)?)?, c.optional(2)?);
        // PyTorch omits the last axis, of real and imaginary parts, for a real signal.
        let x = if c.rank(x) == 2 { c.unsqueeze(x, &[2])? } else { x };
        let [_, samples, _] = c.dimensions(x)?;
        let implied = window.map_or(samples, |window| c.element_count(window));
        let length = c.optional_int(3)?.map_or(Ok(implied), to_size)?;
        ensure!(
            step > 0 && (1..=samples).contains(&length),
            "no frames of {length} step by {step} through {samples}"
        );
        let mut frames = frames(c, x, step, length)?;
        if let Some(window) = window {
            let window = c.along(window, 0, 2)?;
            frames = c.times(frames, window)?;
        }
        transform(c, layer.clone().length(length), frames)
    })
}

/// Cuts `[batch, samples, parts]` into `[batch, frames, length, parts]`. It gathers whole hops of
/// `step` samples, so that the table of indices has only a few entries for each frame.
fn frames(c: &mut Call, x: TensorId, step: usize, length: usize) -> Result<TensorId> {
    let [batch, samples, parts] = c.dimensions(x)?;
    let (count, step) = ((samples - length) / step + 1, step.min(samples));
    let per_frame = length.div_ceil(step);
    let hops = count - 1 + per_frame;
    let x = c.narrow(x, 1, 0, samples.min(hops * step))?;
    let x = c.pad_axis(x, 1, [0, (hops * step).saturating_sub(samples)], 0.0)?;
    let x = c.view(x, [batch, hops, step, parts])?;
    let indices =
        c.table(DataType::Int64, &[count, per_frame], |i| (i / per_frame + i % per_frame) as f64)?;
    let frames = c.gather(x, indices, 1)?;
    let frames = c.view(frames, [batch, count, per_frame * step, parts])?;
    c.narrow(frames, 2, 0, length)
}
