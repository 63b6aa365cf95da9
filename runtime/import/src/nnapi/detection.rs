//! The last step of an SSD detector.

use tenon_graph::layers::{BinaryFunction, Comparison, DetectionPostProcess};
use tenon_graph::{DataType, TensorId};

use super::Lowering::Many;
use super::{Call, Operation};
use crate::Result;
use crate::error::ensure;
use crate::lower::Stride;

pub(super) const OPERATIONS: &[Operation] = &[("DETECTION_POSTPROCESSING", Many(post_process))];

/// The layer takes one picture of a batch, and gives its counts and classes as floats.
fn post_process(c: &mut Call) -> Result<Vec<TensorId>> {
    c.compute_in_float32()?;
    let (scores, deltas, anchors) = (c.input(0)?, c.input(1)?, c.input(2)?);
    let ([batch, _, columns], [pictures, _, _]) = (c.dimensions(scores)?, c.dimensions(deltas)?);
    ensure!(columns > 1, "its scores need a class beside the background");
    ensure!(batch == pictures, "it has scores for {batch} pictures, and boxes for {pictures}");
    let per_class = c.flag(7)?;
    let per_box = if per_class { 1 } else { c.size(9)? };
    let layer = DetectionPostProcess::new()
        .classes(columns - 1)
        .scales([c.real(3)?, c.real(4)?, c.real(5)?, c.real(6)?])
        .per_class(per_class)
        .max_detections(c.size(8)?)
        .classes_per_detection(per_box)
        .detections_per_class(if per_class { c.size(10)? } else { 1 })
        // Android keeps no score that equals its threshold, and no overlap that does.
        .score_threshold(c.real(11)?.next_up())
        .iou_threshold(c.real(12)?.next_down());
    ensure!(per_box < columns, "it cannot report {per_box} of {} classes", columns - 1);

    let mut found = [const { Vec::new() }; 4];
    for picture in c.unroll(batch)? {
        let own = Stride::contiguous(picture, 1);
        let inputs = [c.slice_axis(deltas, 0, own)?, c.slice_axis(scores, 0, own)?, anchors];
        found
            .iter_mut()
            .zip(c.add_many(layer.clone(), &inputs)?)
            .for_each(|(all, it)| all.push(it));
    }
    let [boxes, classes, scores, counts] = found.map(|parts| c.concat(&parts, 0));
    let (mut classes, counts) =
        (c.cast(classes?, DataType::Int32)?, c.cast(counts?, DataType::Int32)?);
    let counts = c.binary_scalar(BinaryFunction::Mul, counts, per_box as f64)?;
    if c.flag(13)? {
        // The background is class 0, and rows that are not used stay zero.
        let rows = c.shape(classes)[1];
        let (places, used) =
            (c.count_along(DataType::Int32, rows, 1, 2)?, c.unsqueeze(counts, &[1])?);
        let is_used = c.compare(Comparison::Less, places, used)?;
        let shift = c.cast(is_used, DataType::Int32)?;
        classes = c.binary(BinaryFunction::Add, classes, shift)?;
    }
    Ok(vec![scores?, boxes?, classes, counts])
}
