//! Layers that take the best of many. Quantized scores are full of ties, whose order must hold.

use tenon::graph::layers::{DetectionPostProcess, NonMaxSuppression, TopK};

use crate::case::{FLOAT, REALS, TYPES};
use crate::harness::for_exact_cases;

#[test]
fn the_top_few() {
    for_exact_cases(48, REALS, |case| {
        (case.special_floats, case.extreme) = (true, case.rng.bool());
        let shape = case.shape();
        let axis = case.size(0..=shape.len() - 1);
        let op = TopK::new().axis(axis).k(case.size(1..=shape[axis])).smallest(case.rng.bool());
        let x = case.input(&shape, 1.0);
        case.builder.add_many(op, &[x]).unwrap()
    });
}

#[test]
fn suppression() {
    for_exact_cases(24, FLOAT, |case| {
        let ([batch, classes], count) = (case.pair(1..=3), case.pick(&[1, 7, 150]));
        let boxes = case.input(&[batch, count, 4], 1.0);
        case.special_floats = true;
        let scores = case.input(&[batch, classes, count], 1.0);
        let op = NonMaxSuppression::new()
            .max_per_class(case.pick(&[1, 4, 200]))
            .iou_threshold(case.pick(&[0.0, 0.1, 0.5]))
            .score_threshold(case.pick(&[f32::NEG_INFINITY, 0.0, 0.9]));
        case.builder.add_many(op, &[boxes, scores]).unwrap()
    });
}

#[test]
fn detection() {
    for_exact_cases(90, TYPES, |case| {
        let (count, classes) = (case.pick(&[1, 9, 200]), case.pick(&[1, 3, 17]));
        let [fields, columns] = [4 + case.size(0..=1), classes + case.size(0..=1)];
        let (encodings, anchors) =
            (case.input(&[1, count, fields], 3.0), case.input(&[count, 4], 1.0));
        case.special_floats = true;
        let scores = case.input(&[1, count, columns], 1.0);
        let op = DetectionPostProcess::new()
            .classes(classes)
            .max_detections(case.pick(&[1, 10, 300]))
            .classes_per_detection(case.pick(&[1, 1, 2, 5]))
            .per_class(case.rng.bool())
            .detections_per_class(case.pick(&[0, 2, 2, 100, 100]))
            .score_threshold(case.pick(&[f32::NEG_INFINITY, 0.0, 0.7]))
            .iou_threshold(case.pick(&[0.0, 0.05, 0.5]))
            .scales([10.0, 10.0, 5.0, 5.0]);
        case.builder.add_many(op, &[encodings, scores, anchors]).unwrap()
    });
}
