//! Operators that pick some elements, so that the data or an input decides their output's size.

use tenon_graph::TensorId;
use tenon_graph::layers::{NonMaxSuppression, NonZero, TopK};

use super::{Operator, op};
use crate::Result;
use crate::lower::to_size;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("Compress", 9, 2..=2, compress),
    op("NonMaxSuppression", 10, 2..=5, non_max_suppression),
    op("NonZero", 9, 1..=1, non_zero),
    op("TopK", 1, 1..=2, top_k).outputs(2),
    op("Unique", 11, 1..=1, unique).outputs(4).note("the input is read while planning"),
];

fn non_zero(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let x = c.input(0)?;
        let x = c.raise_rank(x, 1)?;
        let rows = c.used_rows(NonZero::new(), &[x])?;
        c.permute(rows, [1, 0])
    })
}

/// The input and its axis, or the flat input.
fn slices(c: &mut Call, axis: Option<i64>) -> Result<(TensorId, usize)> {
    let x = c.input(0)?;
    Ok(match axis {
        Some(axis) => (x, c.axis(x, axis)?),
        None => (c.flatten_from(x, 0)?, 0),
    })
}

fn compress(node: &mut Node) -> Result<Lowering> {
    let axis = node.optional_int("axis")?;
    layers(move |c| {
        let ((x, axis), condition) = (slices(c, axis)?, c.input(1)?);
        let rows = c.used_rows(NonZero::new(), &[condition])?;
        let indices = c.squeeze(rows, &[1])?;
        c.gather(x, indices, axis)
    })
}

fn non_max_suppression(node: &mut Node) -> Result<Lowering> {
    let is_centred = node.flag("center_point_box", false)?;
    layers(move |c| {
        let [mut boxes, scores] = c.inputs()?;
        if is_centred {
            boxes = c.widen(boxes)?;
            let [centre, size] = c.parts(boxes, 2, [2, 2])?;
            // The layer takes corners in any order, but a box of negative size has no area.
            let size = c.clamp(size, 0.0, f32::INFINITY)?;
            let half = c.times(size, 0.5)?;
            let corners = [c.minus(centre, half)?, c.plus(centre, half)?];
            boxes = c.concat(&corners, 2)?;
        }
        let mut layer = NonMaxSuppression::new();
        layer.max_per_class = c.optional_int(2)?.unwrap_or(0).clamp(0, i32::MAX.into()) as usize;
        if c.has(3) {
            layer.iou_threshold = c.real(3)? as f32;
        }
        if c.has(4) {
            layer.score_threshold = c.real(4)? as f32;
        }
        c.used_rows(layer, &[boxes, scores])
    })
}

fn top_k(node: &mut Node) -> Result<Lowering> {
    node.ignore(&["sorted"]);
    let (axis, largest) = (node.int("axis", -1)?, node.flag("largest", true)?);
    let stated = (node.opset < 10).then(|| node.required_int("k")).transpose()?;
    layers(move |c| {
        let (x, k) = (c.input(0)?, stated.map_or_else(|| c.int(1), Ok)?);
        let layer = TopK::new().axis(c.axis(x, axis)?).k(to_size(k)?).smallest(!largest);
        Ok(c.add_many(layer, &[x])?)
    })
}

fn unique(node: &mut Node) -> Result<Lowering> {
    let (axis, is_sorted) = (node.optional_int("axis")?, node.flag("sorted", true)?);
    layers(move |c| {
        let (x, axis) = slices(c, axis)?;
        let (rows, count) = (c.move_axis(x, axis, 0)?, c.size(x, axis)?);
        let [firsts, places, sizes] = c.unique(rows, count, is_sorted)?;
        Ok(vec![c.gather(x, firsts, axis)?, firsts, places, sizes])
    })
}
