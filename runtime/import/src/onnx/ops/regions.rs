//! `RoiAlign`: pooling over regions of interest that are given at run time.

use tenon_graph::layers::RoiAlign;

use super::{Operator, op};
use crate::Result;
use crate::lower::saturating_size;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[op("RoiAlign", 10, 3..=3, roi_align)];

fn roi_align(node: &mut Node) -> Result<Lowering> {
    let conventions = [("half_pixel", true), ("output_half_pixel", false)];
    let layer = RoiAlign::new()
        .output_size([node.count("output_height", 1)?, node.count("output_width", 1)?])
        .sampling_ratio(saturating_size(node.int("sampling_ratio", 0)?))
        .spatial_scale(node.float("spatial_scale", 1.0)?)
        .half_pixel(
            node.opset >= 16 && node.choice("coordinate_transformation_mode", &conventions)?,
        )
        .maximum(node.choice("mode", &[("avg", false), ("max", true)])?);
    layers(move |c| {
        c.compute_in_float32()?;
        let [x, boxes, indices] = c.inputs()?;
        let (images, boxes) = (c.channels_last(x)?, c.cast_like(boxes, x)?);
        let indices = c.along(indices, 0, 1)?;
        let y = c.add(layer.clone(), &[images, boxes, indices])?;
        c.channels_first(y)
    })
}
