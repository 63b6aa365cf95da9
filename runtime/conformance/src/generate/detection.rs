//! The last step of object detectors. No two scores are equal, so that one order is right.

use tenon::TensorInfo;
use tenon::graph::Quantization;
use tenon::graph::layers::{DetectionPostProcess, NonMaxSuppression};

use super::fill::Values;
use super::quantization::Scales;
use super::sketch::{Made, Sketch};

/// A tensor for values from 0 to 1.
fn unit(s: &Sketch, shape: &[usize]) -> TensorInfo {
    let data_type = s.elements.data_type;
    let range = data_type.integer_range().filter(|_| s.elements.quantized);
    TensorInfo::new(data_type, shape).with_quantization(range.map(|range| {
        Quantization::per_tensor(1.0 / (range.end() - range.start()) as f32, *range.start() as i32)
    }))
}

pub(super) fn post_process(s: &mut Sketch) -> Made {
    s.scales = Scales::Moderate;
    let (count, classes) = (s.draw.int("anchors", 1..=20), s.draw.int("classes", 1..=4));
    let fields = s.draw.seldom(4, "fields", &[4, 6]);
    let encodings = s.subject(&[1, count, fields], Values::Within(-1.0, 1.0))?;
    let columns = classes + usize::from(s.draw.flag("background"));
    let scores = s.operand("scores", unit(s, &[1, count, columns]), Values::Distinct, false)?;
    let anchors = s.parameter("anchors", unit(s, &[count, 4]), Values::Within(0.3, 0.7))?;
    let op = DetectionPostProcess::new()
        .classes(classes)
        .max_detections(s.draw.int("max_detections", 1..=8))
        .classes_per_detection(s.draw.int("classes_per_detection", 1..=classes.min(2)))
        .per_class(s.draw.flag("per_class"))
        .detections_per_class(s.draw.pick("detections_per_class", &[100, 1, 3]))
        .score_threshold(s.draw.pick("score_threshold", &[0.0, 0.3137, 0.6911]))
        .iou_threshold(s.draw.pick("iou_threshold", &[0.5, 0.2137, 0.7911]))
        .scales(s.draw.pick("scales", &[[1.0; 4], [10.0, 8.0, 5.0, 4.0]]));
    s.add(op, &[encodings, scores, anchors])
}

pub(super) fn non_max_suppression(s: &mut Sketch) -> Made {
    s.scales = Scales::Moderate;
    let (batch, count) = (s.draw.int("batch", 1..=2), s.draw.int("boxes", 1..=20));
    let classes = s.draw.int("classes", 1..=3);
    let boxes = s.subject(&[batch, count, 4], Values::Any)?;
    let scores = s.operand("scores", unit(s, &[batch, classes, count]), Values::Distinct, false)?;
    let op = NonMaxSuppression::new()
        .max_per_class(s.draw.pick("max_per_class", &[3, 1, 30, 0]))
        .iou_threshold(s.draw.pick("iou_threshold", &[0.0, 0.2137, 0.5113]))
        .score_threshold(s.draw.pick("score_threshold", &[f32::NEG_INFINITY, 0.3137]));
    s.add(op, &[boxes, scores])
}
