//! Operators that move elements without looking at them.

use tenon_graph::layers::{BinaryFunction, Comparison, Pad, PadMode, Reshape};
use tenon_graph::{DataType, Shape, TensorId};

use super::shape::List;
use super::{MANY, Operator, op};
use crate::Result;
use crate::error::{bail, ensure};
use crate::growth::Extent;
use crate::lower::{DepthOrder, Stride, resolve_axis, saturating_size};
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[
    op("CenterCropPad", 18, 2..=2, center_crop_pad),
    op("Concat", 4, 1..=MANY, concat),
    op("DepthToSpace", 1, 1..=1, depth_to_space),
    op("DynamicSlice", 1, 3..=4, |node| slice(node, 1)).note("as ONNX Runtime defines it"),
    op("Pad", 2, 1..=4, pad),
    op("Slice", 1, 1..=5, |node| slice(node, 10)),
    op("SpaceToDepth", 1, 1..=1, space_to_depth),
    op("Split", 2, 1..=2, split).outputs(MANY),
    op("Tile", 6, 2..=2, tile),
    op("Transpose", 1, 1..=1, transpose),
    op("Trilu", 14, 1..=2, trilu),
];

pub(super) const MICROSOFT: &[Operator] = &[op("Trilu", 1, 1..=2, trilu)];

/// The named axes in their own order, or the first `count` if none is named.
pub(super) fn listed_axes(named: &[i64], count: usize, rank: usize) -> Result<Vec<usize>> {
    let named = if named.is_empty() { &Vec::from_iter(0..count as i64) } else { named };
    ensure!(named.len() == count, "{count} values do not go with the axes {named:?}");
    let axes = named.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((1..count).all(|i| !axes[..i].contains(&axes[i])), "{named:?} names an axis twice");
    Ok(axes)
}

fn transpose(node: &mut Node) -> Result<Lowering> {
    let axes = node.ints("perm")?.map(|axes| types::shape(&axes)).transpose()?;
    layers(move |c| {
        let x = c.movable(0)?;
        c.permute(x, axes.clone().unwrap_or_else(|| (0..c.rank(x)).rev().collect()))
    })
}

fn concat(node: &mut Node) -> Result<Lowering> {
    let axis = node.required_int("axis")?;
    layers(move |c| {
        let mut parts = c.all_inputs()?;
        // PyTorch joins an empty tensor of any shape to anything, and its exporter keeps that.
        if parts.iter().any(|&part| c.element_count(part) > 0) {
            parts.retain(|&part| c.element_count(part) > 0);
        }
        let axis = c.axis(parts[0], axis)?;
        c.concat(&parts, axis)
    })
}

fn split(node: &mut Node) -> Result<Lowering> {
    let (axis, sizes) = (node.int("axis", 0)?, List::new(node, "split", 1, 13)?);
    let (count, may_be_uneven) = (node.output_count(), node.opset >= 18);
    ensure!(node.count("num_outputs", count)? == count, "`num_outputs` must be {count}");
    layers(move |c| {
        let x = c.movable(0)?;
        let axis = c.axis(x, axis)?;
        let (size, mut sizes) = (c.size(x, axis)?, types::shape(&sizes.read(c)?)?);
        if sizes.is_empty() {
            ensure!(may_be_uneven || size % count == 0, "{size} does not divide by {count}");
            let part = size.div_ceil(count);
            sizes.extend((0..count).map(|index| size.saturating_sub(index * part).min(part)));
        }
        ensure!(sizes.len() == count, "the parts {sizes:?} do not go with {count} outputs");
        c.split(x, axis, &sizes)
    })
}

fn slice(node: &mut Node, inputs_since: i64) -> Result<Lowering> {
    let (starts, ends) = (
        List::required(node, "starts", 1, inputs_since)?,
        List::required(node, "ends", 2, inputs_since)?,
    );
    let axes = List::new(node, "axes", 3, inputs_since)?;
    layers(move |c| {
        let (x, starts, ends) = (c.movable(0)?, starts.read_sizes(c)?, ends.read_sizes(c)?);
        let axes = listed_axes(&axes.read(c)?, starts.len(), c.rank(x))?;
        let steps = c.optional_ints(4)?.unwrap_or_else(|| vec![1; axes.len()]);
        let counts = [starts.len(), ends.len(), steps.len()];
        ensure!(
            counts == [axes.len(); 3],
            "its starts, ends and steps have the lengths {counts:?}"
        );
        let (mut strides, mut varying) = (c.whole(x), Vec::new());
        for (i, &axis) in axes.iter().enumerate() {
            if c.grows(x, axis) || starts[i].slope != 0 || ends[i].slope != 0 {
                ensure!(steps[i] == 1, "it takes the cache's rows in steps of {}", steps[i]);
                varying.push((axis, [starts[i], ends[i]]));
            } else {
                strides[axis] =
                    stride(c.size(x, axis)?, starts[i].offset, ends[i].offset, steps[i])?;
            }
        }
        let x = c.slice(x, &strides)?;
        varying.into_iter().try_fold(x, |x, (axis, bounds)| slice_by_length(c, x, axis, bounds))
    })
}

/// A slice whose bounds, or whose axis, depend on the length of a cache.
fn slice_by_length(
    c: &mut Call,
    mut x: TensorId,
    axis: usize,
    bounds: [Extent; 2],
) -> Result<TensorId> {
    c.follow_growth([&mut x])?;
    let (size, lengths) = (c.true_shape(x)?[axis], c.lengths());
    let place = |bound: Extent| {
        let from_end = match lengths.map(|length| bound.at(length) < 0) {
            [true, true] => bound + size,
            [false, false] => bound,
            _ => return None,
        };
        Some(from_end.order(0.into(), lengths)?[1].order(size, lengths)?[0])
    };
    let [Some(start), Some(end)] = bounds.map(place) else {
        let [start, end] = bounds;
        bail!(
            "the slice from {start} to {end} passes the end of an axis of size {size} at some \
             lengths only; a lower capacity may help"
        );
    };
    let (count, grows) = c.padded_size(end - start)?;
    let count = saturating_size(count);
    if start.slope != 0 || (c.grows(x, axis) && !grows) {
        let steps = c.range(DataType::Int64, [0, count as i64, 1])?;
        c.set_growing(steps, grows.then_some(0));
        let start = c.extents(DataType::Int64, &[1], &[start])?;
        let places = c.plus(steps, start)?;
        return c.gather(x, places, axis);
    }
    let is_growing = |&other: &usize| if other == axis { grows } else { c.grows(x, other) };
    let growing = Vec::from_iter((0..c.rank(x)).filter(is_growing));
    let mut y = c.narrow(x, axis, start.offset as usize, count)?;
    if y == x && !c.grows(x, axis) {
        // Other readers of `x` take all of that axis.
        let same = Reshape::new().shape(c.shape(x).to_vec());
        y = c.add(same, &[x])?;
    }
    c.set_growing(y, growing);
    Ok(y)
}

/// ONNX's slice differs from Python's in two ways. A backward slice clamps its start to the first
/// element. And ONNX Runtime reads an end of `INT_MAX` as open, even for a backward slice.
fn stride(size: usize, start: i64, end: i64, step: i64) -> Result<Stride> {
    let is_open = step < 0 && [i32::MAX.into(), i64::MAX].contains(&end);
    Stride::python(size, Some(start.max(-(size as i64))), (!is_open).then_some(end), step)
}

fn tile(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let (x, repeats) = (c.movable(0)?, types::shape(&c.ints(1)?)?);
        c.tile(x, &repeats)
    })
}

fn pad(node: &mut Node) -> Result<Lowering> {
    use PadMode::{Constant, Edge, Reflect, Wrap};
    let modes = [("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)];
    let (mode, cells) = (node.choice("mode", &modes)?, List::required(node, "pads", 1, 11)?);
    let stated = if node.opset < 11 { node.optional_float("value")? } else { None };
    layers(move |c| {
        let (x, cells) = (c.input(0)?, cells.read(c)?);
        ensure!(cells.len() % 2 == 0, "the pads {cells:?} must come in pairs");
        let (before, after) = cells.split_at(cells.len() / 2);
        let named = c.optional_ints(3)?.unwrap_or_default();
        let rank = c.rank(x);
        ensure!(!named.is_empty() || before.len() == rank, "{cells:?} cannot pad rank {rank}");
        let mut pairs = vec![[0; 2]; rank];
        for (i, axis) in listed_axes(&named, before.len(), rank)?.into_iter().enumerate() {
            pairs[axis] = [before[i], after[i]];
        }
        let value = match stated {
            Some(value) => Some(c.scalar_like(x, value.into())?),
            None => c.optional(2)?.filter(|&value| c.element_count(value) > 0),
        };
        crop_and_pad(c, x, &pairs, mode, value.filter(|_| mode == Constant))
    })
}

/// Pads `x` by `cells` before and after each axis. A negative amount crops.
fn crop_and_pad(
    c: &mut Call,
    x: TensorId,
    cells: &[[i64; 2]],
    mode: PadMode,
    value: Option<TensorId>,
) -> Result<TensorId> {
    let (mut strides, mut cells) = (c.whole(x), cells.to_vec());
    for (stride, pair) in strides.iter_mut().zip(&mut cells) {
        let [front, back] = pair.map(|count| saturating_size(count.saturating_neg()));
        let size = stride.count;
        if front.saturating_add(back) <= size {
            *stride = Stride::contiguous(front, size - front - back);
            continue;
        }
        // Cropping goes on into the padding of the other side, and only padding is left.
        let left = (size as i64).saturating_add(pair[0]).saturating_add(pair[1]);
        ensure!(mode == PadMode::Constant && left >= 0, "{pair:?} crops more than {size} elements");
        (*stride, *pair) = (Stride::contiguous(0, 0), [0, left]);
    }
    let mut inputs = vec![c.slice(x, &strides)?];
    if cells.iter().flatten().all(|&count| count <= 0) {
        return Ok(inputs[0]);
    }
    // Without a value, later passes can see that the padding is zero.
    if let Some(value) = value
        && !(c.is_constant(value) && c.read_f64(value)? == 0.0)
    {
        inputs.push(value);
    }
    let side = |side: usize| cells.iter().map(|pair| saturating_size(pair[side])).collect();
    Ok(c.add(Pad::new().before(side(0)).after(side(1)).mode(mode), &inputs)?)
}

fn center_crop_pad(node: &mut Node) -> Result<Lowering> {
    let named = node.ints("axes")?.unwrap_or_default();
    layers(move |c| {
        let (x, sizes) = (c.input(0)?, types::shape(&c.ints(1)?)?);
        let mut cells = vec![[0; 2]; c.rank(x)];
        for (axis, size) in listed_axes(&named, sizes.len(), c.rank(x))?.into_iter().zip(sizes) {
            let growth = size as i64 - c.size(x, axis)? as i64;
            cells[axis] = [growth / 2, growth - growth / 2];
        }
        crop_and_pad(c, x, &cells, PadMode::Constant, None)
    })
}

fn blocks(node: &mut Node) -> Result<(usize, DepthOrder)> {
    let orders = [("DCR", DepthOrder::BlockMajor), ("CRD", DepthOrder::ChannelMajor)];
    Ok((node.count("blocksize", None)?, node.choice("mode", &orders)?))
}

fn depth_to_space(node: &mut Node) -> Result<Lowering> {
    let (block, order) = blocks(node)?;
    layers(move |c| {
        let x = c.movable(0)?;
        let x = c.channels_last(x)?;
        let y = c.depth_to_space(x, block, order)?;
        c.channels_first(y)
    })
}

fn space_to_depth(node: &mut Node) -> Result<Lowering> {
    let (block, order) = blocks(node)?;
    layers(move |c| {
        let x = c.movable(0)?;
        let x = c.channels_last(x)?;
        let mut y = c.space_to_depth(x, block)?;
        if order == DepthOrder::ChannelMajor {
            let (shape, channels) = (c.shape(y), c.last_size(x)?);
            let split = [shape[..3].iter().product(), block.saturating_mul(block), channels];
            y = c.rearrange(y, &split, &[0, 2, 1], &shape)?;
        }
        c.channels_first(y)
    })
}

fn trilu(node: &mut Node) -> Result<Lowering> {
    let side = if node.flag("upper", true)? {
        Comparison::GreaterOrEqual
    } else {
        Comparison::LessOrEqual
    };
    layers(move |c| {
        let x = c.input(0)?;
        let shape: Shape = c.shape(x);
        let row_axis = c.axis(x, -2)?;
        let rows = c.count_along(DataType::Int64, shape[row_axis], 0, 2)?;
        let columns = c.count_along(DataType::Int64, shape[row_axis + 1], 1, 2)?;
        // Clamp `k`: any larger value gives the same result, and could overflow.
        let (diagonal, furthest) = (c.optional(1)?, shape[row_axis + 1] as f64);
        let diagonal = diagonal.map(|k| c.apply(BinaryFunction::Min, k, furthest)).transpose()?;
        let edge = c.offset(rows, diagonal)?;
        let is_kept = c.test(columns, side, edge)?;
        c.keep(is_kept, x, 0.0)
    })
}
