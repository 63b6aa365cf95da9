//! The last steps of object detectors. No two scores are equal, so that one order is right.

use tenon::graph::Quantization;
use tenon::graph::layers::{DetectionPostProcess, NonMaxSuppression, RoiAlign};
use tenon::{DataType, TensorInfo};

use super::builder::{CaseBuilder, Outputs};
use super::families::Family;
use super::fill::Values;
use super::quantization::Scales;
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("DetectionPostProcess", post_process, 40, |_, _| Class::Composite),
        Family::new("NonMaxSuppression", non_max_suppression, 40, |_, _| Class::Composite),
        Family::new("RoiAlign", roi_align, 48, |_, _| Class::Composite),
    ]
}

/// A tensor for values from 0 to 1.
fn unit(s: &CaseBuilder, shape: &[usize]) -> TensorInfo {
    let data_type = s.elements.data_type;
    let range = data_type.integer_range().filter(|_| s.elements.quantized);
    TensorInfo::new(data_type, shape).with_quantization(range.map(|range| {
        Quantization::per_tensor(1.0 / (range.end() - range.start()) as f32, *range.start() as i32)
    }))
}

fn post_process(s: &mut CaseBuilder) -> Outputs {
    s.scales = Scales::Moderate;
    let (count, classes) = (s.sampler.int("anchors", 1..=20), s.sampler.int("classes", 1..=4));
    let fields = s.sampler.seldom(4, "fields", &[4, 6]);
    let encodings = s.first_input(&[1, count, fields], Values::Within(-1.0, 1.0))?;
    let columns = classes + usize::from(s.sampler.flag("background"));
    let scores = s.operand("scores", unit(s, &[1, count, columns]), Values::Distinct, false)?;
    let anchors = s.parameter("anchors", unit(s, &[count, 4]), Values::Within(0.3, 0.7))?;
    let op = DetectionPostProcess::new()
        .classes(classes)
        .max_detections(s.sampler.int("max_detections", 1..=8))
        .classes_per_detection(s.sampler.int("classes_per_detection", 1..=classes.min(2)))
        .per_class(s.sampler.flag("per_class"))
        .detections_per_class(s.sampler.pick("detections_per_class", &[100, 1, 3]))
        .score_threshold(s.sampler.pick("score_threshold", &[0.0, 0.3137, 0.6911]))
        .iou_threshold(s.sampler.pick("iou_threshold", &[0.5, 0.2137, 0.7911]))
        .scales(s.sampler.pick("scales", &[[1.0; 4], [10.0, 8.0, 5.0, 4.0]]));
    s.add(op, &[encodings, scores, anchors])
}

fn non_max_suppression(s: &mut CaseBuilder) -> Outputs {
    s.scales = Scales::Moderate;
    let (batch, count) = (s.sampler.int("batch", 1..=2), s.sampler.int("boxes", 1..=20));
    let classes = s.sampler.int("classes", 1..=3);
    let boxes = s.first_input(&[batch, count, 4], Values::Any)?;
    let scores = s.operand("scores", unit(s, &[batch, classes, count]), Values::Distinct, false)?;
    let op = NonMaxSuppression::new()
        .max_per_class(s.sampler.pick("max_per_class", &[3, 1, 30, 0]))
        .iou_threshold(s.sampler.pick("iou_threshold", &[0.0, 0.2137, 0.5113]))
        .score_threshold(s.sampler.pick("score_threshold", &[f32::NEG_INFINITY, 0.3137]));
    s.add(op, &[boxes, scores])
}

/// The boxes reach beyond the image, and half of their sides run backwards.
fn roi_align(s: &mut CaseBuilder) -> Outputs {
    let op = RoiAlign::new()
        .output_size([s.sampler.int("rows", 1..=3), s.sampler.int("columns", 1..=4)])
        .sampling_ratio(s.sampler.pick("sampling_ratio", &[2, 0, 0, 1, 3]))
        .spatial_scale(s.sampler.pick("spatial_scale", &[1.0, 0.25, 0.37]))
        .half_pixel(s.sampler.flag("half_pixel"))
        .maximum(s.sampler.one_in(3, "maximum"));
    let (batch, count) = (s.sampler.int("batch", 1..=3), s.sampler.int("boxes", 1..=12));
    let [height, width] = ["height", "width"].map(|name| s.sampler.int(name, 1..=12));
    let shape = [batch, height, width, s.sampler.width("channels")];
    let images = s.first_input(&shape, Values::Within(-1.0, 1.0))?;
    let [low, high] =
        [-3.0, height.max(width) as f64 + 3.0].map(|it| it / f64::from(op.spatial_scale));
    let boxes = s.either("corners", s.like(images, &[count, 4]), Values::Within(low, high))?;
    let index_type = s.sampler.pick("index_type", &[DataType::Int64, DataType::Int32]);
    let indices = Values::Stored(-(batch as i128), batch as i128 - 1);
    let indices = s.either("indices", TensorInfo::new(index_type, [count]), indices)?;
    s.add(op, &[images, boxes, indices])
}
