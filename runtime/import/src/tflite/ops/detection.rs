//! The last steps of object detectors.

use tenon_graph::layers::{Comparison, DetectionPostProcess, Gather, NonMaxSuppression};
use tenon_graph::{DataType, TensorId};

use super::creation::counting;
use super::padding::pad_by;
use super::{Operands, Operator, Prepared, Site, builtin, custom, many};
use crate::Result;
use crate::error::ensure;
use crate::lower::{Stride, to_size};
use crate::tflite::read::flex_options;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(120, "NON_MAX_SUPPRESSION_V4", 5, |_| many(suppress_without_scores)),
    builtin(121, "NON_MAX_SUPPRESSION_V5", 6, suppress_with_scores),
    custom("TFLite_Detection_PostProcess", 3, post_process),
];

fn post_process(site: &Site) -> Prepared {
    let options = flex_options(site.custom_options())?;
    let layer = DetectionPostProcess::new()
        .classes(to_size(options.int("num_classes"))?)
        .max_detections(to_size(options.int("max_detections"))?)
        .classes_per_detection(options.positive("max_classes_per_detection")?)
        .per_class(options.flag("use_regular_nms"))
        .detections_per_class(to_size(options.int_or("detections_per_class", 100))?)
        .score_threshold(options.float("nms_score_threshold"))
        .iou_threshold(options.float("nms_iou_threshold"))
        .scales(["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| options.float(name)));
    many(move |t, operands| Ok(t.add_many(layer.clone(), &operands.inputs::<3>()?)?))
}

fn suppress_without_scores(t: &mut Tracer, operands: &Operands) -> Result<Vec<TensorId>> {
    suppress(t, operands).map(|[indices, _, count]| vec![indices, count])
}

fn suppress_with_scores(site: &Site) -> Prepared {
    ensure!(
        site.input(5)?.numbers() == Some([0.0]),
        "soft suppression is not implemented, so its sigma must be a constant 0"
    );
    many(|t, operands| suppress(t, operands).map(Vec::from))
}

/// The boxes that are kept and their scores, both filled up with zeros, and their count.
fn suppress(t: &mut Tracer, operands: &Operands) -> Result<[TensorId; 3]> {
    let [boxes, scores, most, overlap, least_score] = operands.inputs()?;
    let ([candidates], most) = (t.dimensions(scores)?, to_size(t.read_i64(most)?)?);
    let layer = NonMaxSuppression::new()
        .max_per_class(most)
        // TFLite drops a box that overlaps by exactly the threshold too.
        .iou_threshold((t.read_f64(overlap)? as f32).next_down())
        .score_threshold(t.read_f64(least_score)? as f32);
    let inputs = [t.reshape(boxes, [1, candidates, 4])?, t.reshape(scores, [1, 1, candidates])?];
    let found = t.add_many(layer, &inputs)?;
    let (rows, count) = (most.min(candidates), t.reshape(found[1], [])?);

    let indices = t.slice_axis(found[0], 1, Stride::contiguous(2, 1))?;
    let indices = t.reshape(indices, [rows])?;
    let kept = t.add(Gather::new(), &[scores, indices])?;
    let (places, zero) = (counting(t, DataType::Int64, &[rows], 0)?, t.scalar_like(kept, 0.0)?);
    let is_used = t.compare(Comparison::Less, places, count)?;
    let kept = t.select(is_used, kept, zero)?;
    let unused = [[0, most - rows]];
    Ok([pad_by(t, indices, &unused, None)?, pad_by(t, kept, &unused, None)?, count])
}
