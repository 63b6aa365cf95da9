//! Layers that work along an axis.

use std::ops::Range;

use tenon_plugin::graph::layers::{ArgReduce, CumSum, LayerNorm, Reduce, ReduceFunction, Softmax};
use tenon_plugin::{Error, Result};

use super::axes::product;
use super::{Launch, Operand, Site, Storage, is_real, require, scale};
use crate::kernels::{Format, GROUP, Source};

// As in `lines.cl` and `scan.cl`.
const SUM: usize = 0;
const MAX: usize = 1;
const MIN: usize = 2;
const RUNNING_SUM: usize = 3;
const INDEX_OF_MAX: usize = 4;
const INDEX_OF_MIN: usize = 5;

/// The fewest elements that are worth another member of a team.
pub const SHARE: usize = 16;

pub fn softmax(op: &Softmax, site: Site<'_>) -> Result<Launch> {
    let (beta, gain) = (op.beta * scale(site.info(0)), scale(site.output_info()).recip());
    require(beta.is_finite() || !site.is_quantized(), "its scales are too large for float32")?;
    let launch = lines(Source::Softmax, site, op.axis..op.axis + 1);
    Ok(launch.on([site.input(0), site.output()]).with(beta).with(op.log).with(gain))
}

pub fn layer_norm(op: &LayerNorm, site: Site<'_>) -> Launch {
    let rank = site.output_shape().len();
    let tensors = [site.input(0), site.input(1), site.optional(2), site.output()];
    lines(Source::Normalize, site, rank - 1..rank).on(tensors).with(op.epsilon).with(op.rms)
}

pub fn reduce(op: &Reduce, site: Site<'_>) -> Result<Vec<Launch>> {
    let is_real = is_real(site.info(0));
    let function = match op.function {
        ReduceFunction::Sum => SUM,
        ReduceFunction::Mean if is_real => SUM,
        ReduceFunction::Max => MAX,
        ReduceFunction::Min => MIN,
        _ => return Err(Error::unsupported("it lacks this function for this type")),
    };
    let (input, output) = (site.input_shape(0), site.output_shape());
    let mut reduced = (0..input.len()).filter(|&axis| input[axis] != output[axis]);
    let axes = reduced.next().map_or(0..0, |first| first..reduced.next_back().unwrap_or(first) + 1);
    require(
        output[axes.clone()].iter().all(|&size| size == 1),
        "it reduces only neighbouring axes",
    )?;
    if !is_real {
        return Ok(vec![scan(site, axes, function, [false; 2])]);
    }
    let pass = |lines: [usize; 3], tensors, ratio: f32| {
        let launch = teams(Source::Reduce, lines).on(tensors).with(function);
        launch.with(op.function == ReduceFunction::Mean).with(ratio)
    };
    // A few long lines would keep only a few work-groups busy, so their parts are reduced first.
    let whole @ [outer, length, step] = split(site, axes);
    let most_parts = (GROUP / (outer * step)).min(length / (GROUP * SHARE));
    let Some(parts) = (2..=most_parts).rfind(|&parts| length.is_multiple_of(parts)) else {
        return Ok(vec![pass(whole, [site.input(0), site.output()], site.ratio()?)]);
    };
    let partial = Storage::Temporary(outer * parts * step * size_of::<f32>());
    let partial = Operand::new(partial, Format::Float32);
    Ok(vec![
        pass([outer * parts, length / parts, step], [site.input(0), partial], 1.0),
        pass([outer, parts, step], [partial, site.output()], site.ratio()?),
    ])
}

pub fn arg_reduce(op: &ArgReduce, site: Site<'_>) -> Launch {
    let function = if op.smallest { INDEX_OF_MIN } else { INDEX_OF_MAX };
    scan(site, op.axis..op.axis + 1, function, [op.last, false])
}

pub fn cum_sum(op: &CumSum, site: Site<'_>) -> Result<Launch> {
    require(!is_real(site.info(0)), "it has running sums only of plain integers")?;
    Ok(scan(site, op.axis..op.axis + 1, RUNNING_SUM, [op.reverse, op.exclusive]))
}

fn scan(
    site: Site<'_>,
    axes: Range<usize>,
    function: usize,
    [is_reversed, is_exclusive]: [bool; 2],
) -> Launch {
    let launch = lines(Source::Scan, site, axes).on([site.input(0), site.output()]);
    launch.with(function).with(is_reversed).with(is_exclusive)
}

/// A team for each line of the first input along these axes, taken as one.
fn lines(source: Source, site: Site<'_>, axes: Range<usize>) -> Launch {
    teams(source, split(site, axes))
}

fn teams(source: Source, [outer, length, step]: [usize; 3]) -> Launch {
    Launch::new(source, outer * step).in_teams(length / SHARE).with(length).with(step)
}

/// The first input's sizes before these axes, along them, and after them.
fn split(site: Site<'_>, axes: Range<usize>) -> [usize; 3] {
    let shape = site.input_shape(0);
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(product)
}
