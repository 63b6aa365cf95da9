//! Elementwise layers and activations.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Binary, BinaryFunction, Bounds, Clamp, Unary, UnaryFunction};

use super::axes::{Walk, steps};
use super::{Items, Launch, Site, require, vector_count};
use crate::kernels::{BINARY, UNARY};

pub fn unary(op: &Unary, site: Site<'_>) -> Result<Launch> {
    let function = op.function as usize;
    require(function <= UnaryFunction::GeluTanh as usize, "it lacks this function")?;
    Ok(map(site).with(function).with(op.alpha).with(op.beta).with(Bounds::NONE))
}

pub fn clamp(op: &Clamp, site: Site<'_>) -> Launch {
    const IDENTITY: usize = 0;
    map(site).with(IDENTITY).with(0.0).with(0.0).with(op.bounds)
}

fn map(site: Site<'_>) -> Launch {
    let length: usize = site.output_shape().iter().product();
    let items = Items::Each(length.div_ceil(site.width));
    Launch::new(UNARY, [site.input(0), site.output()], items).with(length)
}

pub fn binary(op: &Binary, site: Site<'_>) -> Result<Launch> {
    require(
        op.function != BinaryFunction::FloorDiv,
        "a device's division is not exact, so the floor could be off by one",
    )?;
    let function = op.function as usize;
    require(function <= BinaryFunction::Atan2 as usize, "it lacks this function")?;
    let [a, b, y] = [site.input_shape(0), site.input_shape(1), site.output_shape()].map(steps);
    let Walk { shape, steps: [a, b, y] } = Walk::new(site.output_shape(), [&a, &b, &y])?;
    let items = Items::Each(vector_count(&shape, site.width));
    let launch = Launch::new(BINARY, [site.input(0), site.input(1), site.output()], items);
    Ok(launch.with(shape).with(a).with(b).with(y).with(function).with(op.activation))
}
