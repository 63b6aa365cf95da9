//! Attention, and the rotation of its queries and keys.

use tenon_plugin::Result;
use tenon_plugin::graph::Op;
use tenon_plugin::graph::layers::{Attention, Rotary};

use super::axes::four;
use super::lines::SHARE;
use super::movement::copy;
use super::{LARGEST, Launch, Operand, Site, Storage, common_format, require_small};
use crate::kernels::{Format, ROWS, Source, Variant, WIDTH};

pub fn attention(op: &Attention, site: Site<'_>) -> Result<Vec<Launch>> {
    let [batch, heads, length, depth] = four(site.input_shape(0));
    let [_, groups, sources, width] = four(site.input_shape(2));
    let (inputs, sharing) = (site.layer.inputs.len(), heads / groups);
    let counts = if op.counted { site.input(inputs - 1) } else { Operand::ABSENT };
    let (mask, mask_steps) = match inputs - usize::from(op.counted) {
        3 => (Operand::ABSENT, [0; 4]),
        _ => (site.input(3), four(site.input_steps(3))),
    };
    let tiles_per_group = (sharing * length).div_ceil(ROWS);
    let tiles = batch * groups * tiles_per_group;
    let weight_count = tiles.saturating_mul(sources);
    require_small(weight_count)?;
    let weights = Storage::Temporary(weight_count.saturating_mul(size_of::<[f32; ROWS]>()));
    let weights = Operand::new(weights, Format::Float32);
    let start = |source: Source, input: usize, count: usize| {
        let variant = Variant { input: common_format(&[site.input(input)]), ..source.into() };
        let launch =
            Launch::new(variant, count).on([counts]).with([groups, sharing, length, sources]);
        launch.with(op.causal).with(op.window.min(LARGEST))
    };

    let score = start(Source::Score, 1, tiles)
        .in_teams(sources / ROWS)
        .on([site.input(0), site.input(1), mask, weights])
        .with(four(site.input_steps(0)))
        .with(four(site.input_steps(1)))
        .with(mask_steps)
        .with(depth)
        .with(op.scale)
        .with(op.soft_cap)
        .with(Attention::HIDING_MASK);
    let (output, output_steps) = destination(site);
    // Many queries are enough work for the device. The few of a decoder's step need teams.
    let mix = start(Source::Mix, 2, tiles * width.div_ceil(WIDTH))
        .in_teams(sources / SHARE / tiles_per_group)
        .on([weights, site.input(2), output])
        .with(four(site.input_steps(2)))
        .with(output_steps)
        .with(width)
        .with(op.zeroes_nan_weights);
    Ok(vec![score, mix])
}

/// The `Transpose` that alone reads attention's result, as when heads are merged. Attention then
/// writes that layer's output.
pub fn transposer(site: Site<'_>) -> Option<usize> {
    let &[reader] = site.tensors.readers(site.layer.outputs[0])? else { return None };
    let layer = &site.tensors.graph.layers()[reader];
    let keeps_rows = matches!(&layer.op, Op::Transpose(op) if op.axes[3] == 3);
    (keeps_rows && site.tensors.is_root(layer.outputs[0])).then_some(reader)
}

/// Where the result goes, and the steps there along the result's own axes.
fn destination(site: Site<'_>) -> (Operand, [isize; 4]) {
    let transposer = transposer(site).map(|index| &site.tensors.graph.layers()[index]);
    let output = transposer.unwrap_or(site.layer).outputs[0];
    let mut steps = four(site.steps(output));
    if let Some(Op::Transpose(op)) = transposer.map(|layer| &layer.op) {
        op.axes.iter().zip(site.steps(output)).for_each(|(&axis, &step)| steps[axis] = step);
    }
    (site.tensors.operand(output), steps)
}

pub fn rotary(op: &Rotary, site: Site<'_>) -> Result<Vec<Launch>> {
    let ([batch, heads, length, depth], pairs) =
        (four(site.input_shape(0)), site.input_shape(1)[2]);
    let launch = Launch::new(Source::Rotate, batch * heads * length * pairs.div_ceil(WIDTH))
        .on([site.input(0), site.input(1), site.input(2), site.output()])
        .with([heads, length, depth, pairs])
        .with(four(site.input_steps(0)))
        .with([0, 1].map(|axis| site.input_steps(1)[axis]))
        .with(op.interleaved);
    let mut launches = vec![launch];
    if 2 * pairs < depth {
        let rest =
            [site.input(0), site.output()].map(|it| Operand { first: it.first + 2 * pairs, ..it });
        let steps = [site.input_steps(0), site.steps(site.layer.outputs[0])];
        launches.push(copy(&[batch, heads, length, depth - 2 * pairs], rest, steps)?);
    }
    Ok(launches)
}
