//! Pools.

use tenon_graph::layers::{
    ArgReduce, BinaryFunction, Pool2d, Pool3d, PoolFunction, ReduceFunction, ScatterElements,
    UnaryFunction,
};
use tenon_graph::{DataType, Op, TensorId};

use super::geometry::{AxisWindow, Geometry, per_axis, positions, volume, windowed_shape};
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::lower::Stride;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[
    op("AveragePool", 1, 1..=1, average_pool),
    op("GlobalAveragePool", 1, 1..=1, |_| global_pool(ReduceFunction::Mean)),
    op("GlobalLpPool", 2, 1..=1, global_lp_pool),
    op("GlobalMaxPool", 1, 1..=1, |_| global_pool(ReduceFunction::Max)),
    op("LpPool", 2, 1..=1, lp_pool),
    op("MaxPool", 1, 1..=1, max_pool).outputs(2),
    op("MaxUnpool", 9, 2..=3, max_unpool).note("indices count within `output_shape`, if given"),
];

pub(super) struct Pool {
    geometry: Geometry,
    function: PoolFunction,
    count_padding: bool,
}

impl Pool {
    pub fn read(node: &mut Node, function: PoolFunction) -> Result<Self> {
        let mut geometry = Geometry::read(node)?;
        ensure!(!geometry.kernel.is_empty(), "the attribute `kernel_shape` is missing");
        geometry.ceil_mode = node.flag("ceil_mode", false)?;
        geometry.may_overhang = true;
        Ok(Self { geometry, function, count_padding: node.flag("count_include_pad", false)? })
    }

    fn slides(&self, c: &Call, x: TensorId) -> Result<Vec<AxisWindow>> {
        self.geometry.slides(&c.spatial(x)?, &self.geometry.kernel)
    }

    pub fn lower(&self, c: &mut Call, x: TensorId) -> Result<TensorId> {
        let slides = self.slides(c, x)?;
        self.over(c, x, &slides)
    }

    fn over(&self, c: &mut Call, x: TensorId, slides: &[AxisWindow]) -> Result<TensorId> {
        let shape = windowed_shape(c.size(x, 0)?, c.size(x, 1)?, slides);
        if shape.contains(&0) {
            let empty = c.info(x).with_shape(shape);
            return c.filled(&empty, 0.0);
        }
        // The layer allows an overhang only in `ceil_mode`, which may add a window on other axes.
        let overhangs = |slide: &AxisWindow| slide.span() > slide.before + slide.size + slide.after;
        let ceil_mode = self.geometry.ceil_mode || slides.iter().any(overhangs);
        let layer: Op = if slides.len() == 3 {
            Pool3d::new()
                .function(self.function)
                .window(per_axis(slides, |s| s.kernel))
                .strides(per_axis(slides, |s| s.stride))
                .dilations(per_axis(slides, |s| s.dilation))
                .pads_before(per_axis(slides, |s| s.before))
                .pads_after(per_axis(slides, |s| s.after))
                .count_padding(self.count_padding)
                .ceil_mode(ceil_mode)
                .into()
        } else {
            Pool2d::new()
                .function(self.function)
                .window(per_axis(slides, |s| s.kernel))
                .strides(per_axis(slides, |s| s.stride))
                .dilations(per_axis(slides, |s| s.dilation))
                .pads_before(per_axis(slides, |s| s.before))
                .pads_after(per_axis(slides, |s| s.after))
                .count_padding(self.count_padding)
                .ceil_mode(ceil_mode)
                .into()
        };
        let x = c.nhwc(x)?;
        let y = c.add(layer, &[x])?;
        let y = c.nchw(y, slides.len())?;
        c.slice(y, &Vec::from_iter(shape.iter().map(|&count| Stride::contiguous(0, count))))
    }
}

fn average_pool(node: &mut Node) -> Result<Lowering> {
    let pool = Pool::read(node, PoolFunction::Average)?;
    layers(move |c| {
        let x = c.input(0)?;
        pool.lower(c, x)
    })
}

fn max_pool(node: &mut Node) -> Result<Lowering> {
    let pool = Pool::read(node, PoolFunction::Max)?;
    let is_column_major = node.flag("storage_order", false)?;
    layers(move |c| {
        let x = c.movable(0)?;
        let mut outputs = vec![pool.lower(c, x)?];
        if c.wants(1) {
            let (x, slides) = (c.input(0)?, pool.slides(c, x)?);
            outputs.push(argmax_indices(c, x, &slides, is_column_major)?);
        }
        Ok(outputs)
    })
}

/// The argmax of each window, as a flat index into all of `x`.
fn argmax_indices(
    c: &mut Call,
    x: TensorId,
    slides: &[AxisWindow],
    is_column_major: bool,
) -> Result<TensorId> {
    let (batch, channels) = (c.size(x, 0)?, c.size(x, 1)?);
    let (taps, windows) = (volume(slides, |s| s.kernel), volume(slides, |s| s.count));
    let cells = c.table(DataType::Int64, &[taps.saturating_mul(windows)], |index| {
        let (mut cell, mut pitch) = (0.0, 1.0);
        for (slide, position) in positions(slides, index % windows, index / windows) {
            // In a window of minus infinities, padding may win the tie. It stands for the first
            // real cell.
            let real = position.max(position.rem_euclid(slide.dilation as i64));
            let (position, size) = (real.min(slide.size as i64 - 1) as f64, slide.size as f64);
            cell = if is_column_major { cell * size + position } else { cell + position * pitch };
            pitch *= size;
        }
        cell
    })?;
    let x = c.widen(x)?;
    let least = c.scalar_like(x, f64::NEG_INFINITY)?;
    let values = c.im2col(x, slides, least)?;
    let best = c.add(ArgReduce::new().axis(2), &[values])?;
    let (rows, columns) =
        (c.times(best, windows as f64)?, c.count_along(DataType::Int64, windows, 3, 4)?);
    let entries = c.plus(rows, columns)?;
    let within = c.gather(cells, entries, 0)?;
    let plane = volume(slides, |s| s.size) as f64;
    let planes =
        c.table(DataType::Int64, &[batch, channels, 1, 1], |index| index as f64 * plane)?;
    let indices = c.plus(within, planes)?;
    c.view(indices, windowed_shape(batch, channels, slides))
}

fn max_unpool(node: &mut Node) -> Result<Lowering> {
    let geometry = Geometry::read(node)?;
    layers(move |c| {
        let [x, indices] = c.inputs()?;
        let mut shape = c.shape(x);
        for (axis, slide) in geometry.stated(&c.spatial(x)?, &geometry.kernel)?.iter().enumerate() {
            shape[axis + 2] = slide.extent(slide.size).saturating_sub(slide.before + slide.after);
        }
        let shape = c.optional_ints(2)?.map_or(Ok(shape), |sizes| types::shape(&sizes))?;
        let zeros = c.full_like(x, &shape, 0.0)?;
        let inputs =
            [c.flatten_from(zeros, 0)?, c.flatten_from(indices, 0)?, c.flatten_from(x, 0)?];
        let y = c.add(ScatterElements::new(), &inputs)?;
        c.view(y, shape)
    })
}

fn lp_pool(node: &mut Node) -> Result<Lowering> {
    let pool = Pool { count_padding: true, ..Pool::read(node, PoolFunction::Average)? };
    let power = node.count("p", 2)?;
    layers(move |c| {
        norm(c, power, |c, powers| {
            // With every window inside the padding, each mean divides by the whole window.
            let mut slides = pool.slides(c, powers)?;
            for slide in &mut slides {
                let needed = slide.extent(slide.count).saturating_sub(slide.before + slide.size);
                slide.after = slide.after.max(needed);
            }
            let means = pool.over(c, powers, &slides)?;
            c.times(means, volume(&slides, |slide| slide.kernel) as f64)
        })
    })
}

fn global_lp_pool(node: &mut Node) -> Result<Lowering> {
    let power = node.count("p", 2)?;
    layers(move |c| norm(c, power, |c, powers| pool_all(c, ReduceFunction::Sum, powers)))
}

/// The root of the sums of the input's powers.
fn norm(
    c: &mut Call,
    power: usize,
    sum: impl FnOnce(&mut Call, TensorId) -> Result<TensorId>,
) -> Result<TensorId> {
    let input = c.input(0)?;
    let x = c.widen(input)?;
    let magnitudes = c.unary(UnaryFunction::Abs, x)?;
    let powers = c.apply(BinaryFunction::Pow, magnitudes, power as f64)?;
    let sums = sum(c, powers)?;
    let roots = c.apply(BinaryFunction::Pow, sums, 1.0 / power as f64)?;
    c.cast_like(roots, input)
}

fn global_pool(function: ReduceFunction) -> Result<Lowering> {
    layers(move |c| {
        let x = c.input(0)?;
        pool_all(c, function, x)
    })
}

pub(super) fn pool_all(c: &mut Call, function: ReduceFunction, x: TensorId) -> Result<TensorId> {
    let (x, axes) = (c.channels_last(x)?, Vec::from_iter(1..c.rank(x) - 1));
    let y = c.reduce(function, x, &axes, true)?;
    c.channels_first(y)
}
