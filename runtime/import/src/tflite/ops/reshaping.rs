//! Operators that reshape a tensor or reorder its elements.

use tenon_graph::{Shape, TensorId};

use super::padding::{crop, pad_by, read_pairs};
use super::{Operands, Operator, Prepared, Site, builtin, one};
use crate::Result;
use crate::error::ensure;
use crate::lower::{DepthOrder, resolve_axes, resolve_axis, resolve_shape};
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(5, "DEPTH_TO_SPACE", 1, depth_to_space),
    builtin(22, "RESHAPE", 1, reshape),
    builtin(26, "SPACE_TO_DEPTH", 1, space_to_depth),
    builtin(37, "BATCH_TO_SPACE_ND", 3, |_| one(batch_to_space)),
    builtin(38, "SPACE_TO_BATCH_ND", 3, |_| one(space_to_batch)),
    builtin(39, "TRANSPOSE", 2, |_| one(transpose)),
    builtin(43, "SQUEEZE", 1, squeeze),
    builtin(69, "TILE", 2, |_| one(tile)),
    builtin(70, "EXPAND_DIMS", 2, |_| one(expand_dims)),
    builtin(130, "BROADCAST_TO", 2, |_| one(broadcast_to)),
];

fn reshape(site: &Site) -> Prepared {
    let stated = match site.options().ints("new_shape") {
        // How the first converters wrote a scalar's shape.
        Some([0]) => Vec::new(),
        Some(sizes) => sizes.to_vec(),
        None => site.output()?.shape.iter().map(|&size| size as i64).collect(),
    };
    one(move |t, operands| {
        let x = operands.input(0)?;
        let sizes = match operands.optional(1).filter(|&shape| t.rank(shape) == 1) {
            Some(shape) => t.read_i64s(shape)?,
            None => stated.clone(),
        };
        let shape = resolve_shape(&sizes, t.info(x).element_count())?;
        Ok(t.reshape(x, shape)?)
    })
}

fn squeeze(site: &Site) -> Prepared {
    let axes = site.options().ints("axes").unwrap_or_default().to_vec();
    one(move |t, operands| {
        let x = operands.input(0)?;
        if axes.is_empty() {
            let shape = Shape::from_iter(t.shape(x).into_iter().filter(|&size| size != 1));
            return Ok(t.reshape(x, shape)?);
        }
        t.squeeze(x, &resolve_axes(&axes, t.rank(x))?)
    })
}

fn expand_dims(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [x, axis] = operands.inputs()?;
    let axis = resolve_axis(t.read_i64(axis)?, t.rank(x) + 1)?;
    t.unsqueeze(x, &[axis])
}

fn transpose(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [x, axes] = operands.inputs()?;
    let axes = t.read_i64s(axes)?.into_iter().map(|axis| resolve_axis(axis, t.rank(x)));
    let axes = axes.collect::<Result<Shape>>()?;
    Ok(t.transpose(x, axes)?)
}

fn tile(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let repeats = t.read_sizes(operands.input(1)?)?;
    t.tile(operands.input(0)?, &repeats)
}

fn broadcast_to(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let shape = t.read_sizes(operands.input(1)?)?;
    t.broadcast_to(operands.input(0)?, &shape)
}

fn depth_to_space(site: &Site) -> Prepared {
    let block = site.options().positive("block_size")?;
    one(move |t, operands| t.depth_to_space(operands.input(0)?, block, DepthOrder::BlockMajor))
}

fn space_to_depth(site: &Site) -> Prepared {
    let block = site.options().positive("block_size")?;
    one(move |t, operands| t.space_to_depth(operands.input(0)?, block))
}

/// The block along each spatial axis of `x`, and the margins around every axis.
fn blocks_and_margins(t: &mut Tracer, operands: &Operands) -> Result<(Shape, Vec<[usize; 2]>)> {
    let [x, block, margins] = operands.inputs()?;
    let (block, mut margins) = (t.read_sizes(block)?, read_pairs(t, margins)?);
    let fits = block.len() < t.rank(x) && block.len() == margins.len() && !block.contains(&0);
    ensure!(fits, "blocks of {block:?} with margins of {margins:?} do not fit {}", t.info(x));
    margins.insert(0, [0, 0]);
    margins.resize(t.rank(x), [0, 0]);
    Ok((block, margins))
}

fn space_to_batch(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let (block, pads) = blocks_and_margins(t, operands)?;
    let x = pad_by(t, operands.input(0)?, &pads, None)?;
    if block.iter().all(|&size| size == 1) {
        return Ok(x);
    }
    // [N, H / b, b, .., rest] becomes [b, .., N, H / b, .., rest].
    let (mut merged, count) = (t.shape(x), block.len());
    let mut split = vec![merged[0]];
    for (axis, &size) in (1..).zip(&block) {
        ensure!(
            merged[axis].is_multiple_of(size),
            "{} does not divide into blocks of {block:?}",
            t.info(x)
        );
        merged[axis] /= size;
        merged[0] = merged[0].saturating_mul(size);
        split.extend([merged[axis], size]);
    }
    split.push(merged[count + 1..].iter().product());
    let (inner, outer) = ((1..=count).map(|i| 2 * i), (0..=count).map(|i| 2 * i + 1));
    t.rearrange(x, &split, &Shape::from_iter(inner.chain([0]).chain(outer)), &merged)
}

fn batch_to_space(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let (block, crops) = blocks_and_margins(t, operands)?;
    let mut x = operands.input(0)?;
    if block.iter().any(|&size| size != 1) {
        // [b, .., N, H, .., rest] becomes [N, H, b, .., rest].
        let (shape, count) = (t.shape(x), block.len());
        let (mut merged, mut axes) = (shape.clone(), vec![count]);
        for (axis, &size) in (1..).zip(&block) {
            ensure!(
                merged[0].is_multiple_of(size),
                "a batch of {} does not fill blocks of {block:?}",
                shape[0]
            );
            merged[0] /= size;
            merged[axis] = merged[axis].saturating_mul(size);
            axes.extend([count + axis, axis - 1]);
        }
        axes.push(2 * count + 1);
        let rest = shape[count + 1..].iter().product();
        x = t.rearrange(
            x,
            &[&block[..], &[merged[0]], &shape[1..=count], &[rest]].concat(),
            &axes,
            &merged,
        )?;
    }
    crop(t, x, &crops)
}
