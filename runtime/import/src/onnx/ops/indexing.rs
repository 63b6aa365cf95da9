//! Operators whose indices are data.

use tenon_graph::layers::{
    BinaryFunction, Comparison, Gather, GatherElements, GatherNd, ScatterElements, ScatterFunction,
    ScatterNd, UpdateSlice,
};
use tenon_graph::{DataType, Op, TensorId};

use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::lower::{resolve_axis, to_size};
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("Gather", 1, 2..=2, |node| gather(node, |axis| Gather::new().axis(axis).into())),
    op("GatherElements", 11, 2..=2, |n| gather(n, |axis| GatherElements::new().axis(axis).into())),
    op("GatherND", 11, 2..=2, gather_nd),
    op("OneHot", 9, 3..=3, one_hot),
    op("ReverseSequence", 10, 2..=2, reverse_sequence),
    op("Scatter", 9, 3..=3, scatter_elements),
    op("ScatterElements", 11, 3..=3, scatter_elements),
    op("ScatterND", 11, 3..=3, scatter_nd),
    op("TensorScatter", 24, 2..=3, tensor_scatter),
];

pub(super) const MICROSOFT: &[Operator] = &[op("GatherND", 1, 2..=2, gather_nd)];

fn gather(node: &mut Node, layer: fn(usize) -> Op) -> Result<Lowering> {
    let axis = node.int("axis", 0)?;
    layers(move |c| {
        let (data, indices) = (c.movable(0)?, c.input(1)?);
        let layer = layer(c.axis(data, axis)?);
        Ok(c.add(layer, &[data, indices])?)
    })
}

fn gather_nd(node: &mut Node) -> Result<Lowering> {
    let layer = GatherNd::new().batch_axes(node.size("batch_dims", 0)?);
    layers(move |c| {
        let inputs: [_; 2] = c.inputs()?;
        Ok(c.add(layer.clone(), &inputs)?)
    })
}

/// How the updates of one element combine with it.
#[derive(Clone, Copy)]
enum Reduction {
    By(ScatterFunction),
    Mean,
}

impl Reduction {
    fn read(node: &mut Node) -> Result<Self> {
        use ScatterFunction::{Add, Max, Min, Mul, Replace};
        let [none, add, mul, min, max] = [Replace, Add, Mul, Min, Max].map(Self::By);
        let choices = [
            ("none", none),
            ("add", add),
            ("mul", mul),
            ("min", min),
            ("max", max),
            ("mean", Self::Mean),
        ];
        node.choice("reduction", &choices)
    }

    fn lower(self, c: &mut Call, layer: impl Fn(ScatterFunction) -> Op) -> Result<TensorId> {
        if let Self::By(function) = self {
            if matches!(function, ScatterFunction::Add | ScatterFunction::Mul) {
                c.compute_in_float32()?;
            }
            let inputs: [_; 3] = c.inputs()?;
            return Ok(c.add(layer(function), &inputs)?);
        }
        let [data, indices, updates] = c.inputs()?;
        let is_float = c.data_type(data).is_float();
        // The sum of large values must not overflow, since their mean does not.
        let wide = match c.data_type(data) {
            DataType::Uint64 => DataType::Uint64,
            _ if is_float => DataType::Float64,
            _ => DataType::Int64,
        };
        let values = [c.cast(data, wide)?, c.cast(updates, wide)?];
        let ones = [c.full(wide, &c.shape(data), 1.0)?, c.full(wide, &c.shape(updates), 1.0)?];
        let mut total =
            |[own, added]: [_; 2]| c.add(layer(ScatterFunction::Add), &[own, indices, added]);
        let (sums, counts) = (total(values)?, total(ones)?);
        let divide = if is_float { BinaryFunction::Div } else { BinaryFunction::FloorDiv };
        let means = c.binary(divide, sums, counts)?;
        c.cast_like(means, data)
    }
}

fn scatter_elements(node: &mut Node) -> Result<Lowering> {
    let (axis, reduction) = (node.int("axis", 0)?, Reduction::read(node)?);
    layers(move |c| {
        let axis = c.axis(c.labelled(0)?, axis)?;
        reduction.lower(c, |function| ScatterElements::new().axis(axis).function(function).into())
    })
}

fn scatter_nd(node: &mut Node) -> Result<Lowering> {
    let reduction = Reduction::read(node)?;
    layers(move |c| reduction.lower(c, |function| ScatterNd::new().function(function).into()))
}

fn one_hot(node: &mut Node) -> Result<Lowering> {
    let (axis, counts_from_end) = (node.int("axis", -1)?, node.opset >= 11);
    layers(move |c| {
        let ([indices, _, values], depth) = (c.inputs()?, to_size(c.int(1)?)?);
        let rank = c.rank(indices) + 1;
        let axis = resolve_axis(axis, rank)?;
        let indices = c.cast(indices, DataType::Int64)?;
        let mut indices = c.unsqueeze(indices, &[axis])?;
        if counts_from_end {
            let is_negative = c.test(indices, Comparison::Less, 0.0)?;
            let from_end = c.plus(indices, depth as f64)?;
            indices = c.select(is_negative, from_end, indices)?;
        }
        let classes = c.count_along(DataType::Int64, depth, axis, rank)?;
        let is_hot = c.test(indices, Comparison::Equal, classes)?;
        let [off, on] = c.parts(values, 0, [1, 1])?;
        c.select(is_hot, on, off)
    })
}

fn reverse_sequence(node: &mut Node) -> Result<Lowering> {
    let (batch, time) = (node.size("batch_axis", 1)?, node.size("time_axis", 0)?);
    ensure!(matches!((batch, time), (0, 1) | (1, 0)), "its axes must be 0 and 1");
    layers(move |c| {
        let [x, lengths] = c.inputs()?;
        let sizes = [c.size(x, 0)?, c.size(x, 1)?];
        let lengths = c.along(lengths, batch, 2)?;
        let steps = c.count_along(DataType::Int64, sizes[time], time, 2)?;
        let last = c.minus(lengths, 1.0)?;
        let (mirrored, is_inside) =
            (c.minus(last, steps)?, c.test(steps, Comparison::Less, lengths)?);
        let sources = c.select(is_inside, mirrored, steps)?;
        let sources = c.broadcast_to(sources, &sizes)?;
        // Each sequence gathers whole slices of its own.
        let (x, sources) = (c.move_axis(x, batch, 0)?, c.move_axis(sources, batch, 0)?);
        let y = c.add(Gather::new().axis(1).batch_axes(1), &[x, sources])?;
        c.move_axis(y, 0, batch)
    })
}

fn tensor_scatter(node: &mut Node) -> Result<Lowering> {
    let wraps = node.choice("mode", &[("linear", false), ("circular", true)])?;
    let axis = node.int("axis", -2)?;
    layers(move |c| {
        let [cache, update] = c.inputs()?;
        let (axis, shape) = (c.axis(cache, axis)?, c.shape(update));
        let (starts, size) = (c.optional(2)?, c.size(cache, axis)? as f64);
        let starts = starts.map_or_else(|| c.indices(&[0]), Ok)?;
        if !wraps {
            // A start that is out of range stays so in 32 bits.
            let starts = c.apply(BinaryFunction::Min, starts, size)?;
            let starts = c.apply(BinaryFunction::Max, starts, -size - 1.0)?;
            let starts = c.cast(starts, DataType::Int32)?;
            return Ok(c.add(UpdateSlice::new().axis(axis), &[cache, update, starts])?);
        }
        let steps = c.count_along(DataType::Int64, c.size(update, axis)?, axis, shape.len())?;
        let starts = c.along(starts, 0, shape.len())?;
        let places = c.plus(steps, starts)?;
        let places = c.apply(BinaryFunction::FloorMod, places, size)?;
        let places = c.broadcast_to(places, &shape)?;
        Ok(c.add(ScatterElements::new().axis(axis), &[cache, places, update])?)
    })
}
