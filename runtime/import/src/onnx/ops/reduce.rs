//! Operators that combine elements along axes.

use tenon_graph::TensorId;
use tenon_graph::layers::ReduceFunction::{self, Max, Mean, Min, Product, Sum};
use tenon_graph::layers::{ArgReduce, BinaryFunction as B, Comparison, CumSum, UnaryFunction as U};

use super::shape::List;
use super::{Operator, op};
use crate::Result;
use crate::lower::resolve_axes;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("ArgMax", 1, 1..=1, |node| arg_reduce(node, false)),
    op("ArgMin", 1, 1..=1, |node| arg_reduce(node, true)),
    op("CumProd", 26, 2..=2, cumulative_product),
    op("CumSum", 11, 2..=2, cumulative_sum),
    op("LogCumSumExp", 29, 1..=1, log_cumulative_sum_exp),
    op("ReduceL1", 1, 1..=2, |node| reduce(node, 18, |c, x, axes| sum_of(c, U::Abs, x, axes))),
    op("ReduceL2", 1, 1..=2, |node| reduce(node, 18, l2_norm)),
    op("ReduceLogSum", 1, 1..=2, |node| reduce(node, 18, log_sum)),
    op("ReduceLogSumExp", 1, 1..=2, |node| reduce(node, 18, log_sum_exp)),
    op("ReduceMax", 1, 1..=2, |node| plain(node, 18, Max)),
    op("ReduceMean", 1, 1..=2, |node| reduce(node, 18, mean)),
    op("ReduceMin", 1, 1..=2, |node| plain(node, 18, Min)),
    op("ReduceProd", 1, 1..=2, |node| plain(node, 18, Product)),
    op("ReduceSum", 1, 1..=2, |node| plain(node, 13, Sum)),
    op("ReduceSumSquare", 1, 1..=2, |n| reduce(n, 18, |c, x, axes| sum_of(c, U::Square, x, axes))),
];

fn plain(node: &mut Node, input_since: i64, function: ReduceFunction) -> Result<Lowering> {
    reduce(node, input_since, move |c, x, axes| c.reduce(function, x, axes, true))
}

/// `combine` keeps the axes, and may give a wider type.
fn reduce(
    node: &mut Node,
    input_since: i64,
    combine: impl Fn(&mut Call, TensorId, &[usize]) -> Result<TensorId> + Send + Sync + 'static,
) -> Result<Lowering> {
    let axes = List::new(node, "axes", 1, input_since)?;
    let (keeps_axes, none_is_all) =
        (node.flag("keepdims", true)?, !node.flag("noop_with_empty_axes", false)?);
    layers(move |c| {
        let x = c.input(0)?;
        let mut axes = resolve_axes(&axes.read(c)?, c.rank(x))?;
        if axes.is_empty() && none_is_all {
            axes.extend(0..c.rank(x));
        }
        let y = combine(c, x, &axes)?;
        let y = c.cast_like(y, x)?;
        if keeps_axes { Ok(y) } else { c.squeeze(y, &axes) }
    })
}

/// As in ONNX Runtime, the mean of no elements is 0.
fn mean(c: &mut Call, x: TensorId, axes: &[usize]) -> Result<TensorId> {
    let function = if c.element_count(x) == 0 { Sum } else { Mean };
    c.reduce(function, x, axes, true)
}

pub(super) fn sum_of(c: &mut Call, function: U, x: TensorId, axes: &[usize]) -> Result<TensorId> {
    let x = c.widen_half(x)?;
    let terms = c.unary(function, x)?;
    c.reduce(Sum, terms, axes, true)
}

pub(super) fn l2_norm(c: &mut Call, x: TensorId, axes: &[usize]) -> Result<TensorId> {
    let x = c.widen(x)?;
    let sum = sum_of(c, U::Square, x, axes)?;
    c.unary(U::Sqrt, sum)
}

fn log_sum(c: &mut Call, x: TensorId, axes: &[usize]) -> Result<TensorId> {
    let x = c.widen(x)?;
    let sum = c.reduce(Sum, x, axes, true)?;
    c.unary(U::Log, sum)
}

fn log_sum_exp(c: &mut Call, x: TensorId, axes: &[usize]) -> Result<TensorId> {
    let x = c.widen(x)?;
    let greatest = c.reduce(Max, x, axes, true)?;
    let magnitude = c.unary(U::Abs, greatest)?;
    let is_finite = c.test(magnitude, Comparison::Less, f64::INFINITY)?;
    let shift = c.keep(is_finite, greatest, 0.0)?;
    let shifted = c.minus(x, shift)?;
    let sum = sum_of(c, U::Exp, shifted, axes)?;
    let log = c.unary(U::Log, sum)?;
    c.plus(log, shift)
}

fn arg_reduce(node: &mut Node, smallest: bool) -> Result<Lowering> {
    let (axis, keeps_axis) = (node.int("axis", 0)?, node.flag("keepdims", true)?);
    let layer = ArgReduce::new().smallest(smallest).last(node.flag("select_last_index", false)?);
    layers(move |c| {
        let x = c.input(0)?;
        let axis = c.axis(x, axis)?;
        let y = c.add(layer.clone().axis(axis), &[x])?;
        if keeps_axis { Ok(y) } else { c.squeeze(y, &[axis]) }
    })
}

fn cumulative_sum(node: &mut Node) -> Result<Lowering> {
    let (exclusive, reverse) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    layers(move |c| {
        let (x, axis) = (c.input(0)?, c.int(1)?);
        let layer = CumSum::new().axis(c.axis(x, axis)?).exclusive(exclusive).reverse(reverse);
        Ok(c.add(layer, &[x])?)
    })
}

fn cumulative_product(node: &mut Node) -> Result<Lowering> {
    let (exclusive, reverse) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    layers(move |c| {
        c.compute_in_float32()?;
        let (x, axis) = (c.input(0)?, c.int(1)?);
        let scan = Scan { axis: c.axis(x, axis)?, reverse, identity: 1.0 };
        let x = if exclusive { scan.shift(c, x, 1)? } else { x };
        scan.lower(c, x, |c, a, b| c.times(a, b))
    })
}

fn log_cumulative_sum_exp(node: &mut Node) -> Result<Lowering> {
    let axis = node.int("axis", 0)?;
    layers(move |c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let scan = Scan { axis: c.axis(x, axis)?, reverse: false, identity: f64::NEG_INFINITY };
        scan.lower(c, x, log_add_exp)
    })
}

/// `log(exp(a) + exp(b))`, without overflow.
fn log_add_exp(c: &mut Call, a: TensorId, b: TensorId) -> Result<TensorId> {
    let (greater, lesser) = (c.binary(B::Max, a, b)?, c.binary(B::Min, a, b)?);
    // The difference of equal infinities would be NaN.
    let (gap, differ) = (c.minus(lesser, greater)?, c.test(a, Comparison::NotEqual, b)?);
    let gap = c.keep(differ, gap, 0.0)?;
    let excess = c.unary(U::Softplus, gap)?;
    c.plus(greater, excess)
}

/// A prefix scan for which there is no layer.
struct Scan {
    axis: usize,
    reverse: bool,
    identity: f64,
}

impl Scan {
    /// Each round doubles the number of inputs that every element has combined.
    fn lower(
        &self,
        c: &mut Call,
        mut x: TensorId,
        combine: fn(&mut Call, TensorId, TensorId) -> Result<TensorId>,
    ) -> Result<TensorId> {
        for round in 0..c.size(x, self.axis)?.next_power_of_two().ilog2() {
            let earlier = self.shift(c, x, 1 << round)?;
            x = combine(c, x, earlier)?;
        }
        Ok(x)
    }

    fn shift(&self, c: &mut Call, x: TensorId, distance: usize) -> Result<TensorId> {
        let (cells, start) =
            if self.reverse { ([0, distance], distance) } else { ([distance, 0], 0) };
        let padded = c.pad_axis(x, self.axis, cells, self.identity)?;
        c.narrow(padded, self.axis, start, c.size(x, self.axis)?)
    }
}
