//! Layers that work along an axis.

use std::ops::Range;

use tenon_plugin::graph::layers::{LayerNorm, Reduce, ReduceFunction, Softmax};
use tenon_plugin::{Error, Result};

use super::{Items, Launch, Site, require};
use crate::kernels::{NORMALIZE, REDUCE, SOFTMAX};

pub fn softmax(op: &Softmax, site: Site<'_>) -> Launch {
    let items = lines(site, op.axis..op.axis + 1);
    Launch::new(SOFTMAX, [site.input(0), site.output()], items).with(op.beta).with(op.log)
}

pub fn layer_norm(op: &LayerNorm, site: Site<'_>) -> Launch {
    let (rank, (bias, has_bias)) = (site.output_shape().len(), site.optional(2));
    let tensors = [site.input(0), site.input(1), bias, site.output()];
    let launch = Launch::new(NORMALIZE, tensors, lines(site, rank - 1..rank));
    launch.with(op.epsilon).with(op.rms).with(has_bias)
}

pub fn reduce(op: &Reduce, site: Site<'_>) -> Result<Launch> {
    let function: usize = match op.function {
        ReduceFunction::Sum | ReduceFunction::Mean => 0,
        ReduceFunction::Max => 1,
        ReduceFunction::Min => 2,
        _ => return Err(Error::unsupported("it lacks this function")),
    };
    let (input, output) = (site.input_shape(0), site.output_shape());
    let mut reduced = (0..input.len()).filter(|&axis| input[axis] != output[axis]);
    let axes = reduced.next().map_or(0..0, |first| first..reduced.next_back().unwrap_or(first) + 1);
    require(
        output[axes.clone()].iter().all(|&size| size == 1),
        "it reduces only neighbouring axes",
    )?;
    let launch = Launch::new(REDUCE, [site.input(0), site.output()], lines(site, axes));
    Ok(launch.with(function).with(op.function == ReduceFunction::Mean))
}

/// The lines of the first input along these axes, taken as one.
fn lines(site: Site<'_>, axes: Range<usize>) -> Items {
    let shape = site.input_shape(0);
    let [outer, length, step] = [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]]
        .map(|sizes| sizes.iter().product::<usize>());
    Items::Lines { count: outer * step, length, step }
}
