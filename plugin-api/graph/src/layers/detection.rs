//! The last step of object detectors.

use super::rule::{Inferred, Rule, Work, dimensions, ensure, exactly, real};
use crate::declare::layer;
use crate::{DataType, TensorInfo};

layer! {
    /// Decodes the boxes of an SSD detector and suppresses overlapping ones, as
    /// `TFLite_Detection_PostProcess` does. The inputs, each `Float32` or quantized, are encodings
    /// `[1, A, 4 or more]`, scores `[1, A, classes or classes + 1]` (a first extra one is the
    /// background) and anchors `[A, 4]` as centre y, centre x, height and width. The `Float32`
    /// outputs are boxes `[1, D, 4]` (top, left, bottom, right), classes `[1, D]`, scores `[1, D]`
    /// and the count `[1]`, with `D = max_detections * classes_per_detection`. Unused rows are zero.
    DetectionPostProcess = 37 @ 1 {
        /// The number of classes, without the background.
        1 @ 1 => classes: usize = 1,
        /// The most boxes that are kept.
        2 @ 1 => max_detections: usize = 1,
        /// How many classes are reported for each box, unless `per_class` is set.
        3 @ 1 => classes_per_detection: usize = 1,
        /// Whether each class is suppressed on its own, rather than each box by its best class.
        4 @ 1 => per_class: bool = false,
        /// With `per_class`, the most boxes that one class keeps.
        5 @ 1 => detections_per_class: usize = 100,
        /// The least score that is kept.
        6 @ 1 => score_threshold: f32 = 0.0,
        /// A box that overlaps a better one by more than this is dropped.
        7 @ 1 => iou_threshold: f32 = 0.5,
        /// What the encodings of y, x, height and width are divided by.
        8 @ 1 => scales: [f32; 4] = [1.0; 4],
    }
}

layer! {
    /// For each picture and class, keeps the best boxes that no better one overlaps. The inputs,
    /// floats or quantized, are boxes `[B, A, 4]`, as two opposite corners, and scores `[B, C, A]`.
    /// The `Int64` outputs are rows of picture, class and box `[B * C * min(max_per_class, A), 3]`,
    /// ordered by picture, class and falling score, and their count `[1]`. Unused rows are zero.
    NonMaxSuppression = 43 @ 1 {
        /// The most boxes that one class of one picture keeps.
        1 @ 1 => max_per_class: usize = 0,
        /// A box that overlaps a better one by more than this is dropped.
        2 @ 1 => iou_threshold: f32 = 0.0,
        /// Only scores above this are kept.
        3 @ 1 => score_threshold: f32 = f32::NEG_INFINITY,
    }
}

impl Rule for DetectionPostProcess {
    const WORK: Work<Self> = Work::Combines(|_, inputs, coordinates| {
        let scores = inputs[1].element_count();
        [scores, scores.min(coordinates / 4)]
    });
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [encodings, scores, anchors] = exactly(inputs)?;
        inputs.iter().try_for_each(|input| real(input))?;
        let [batch, count, fields] = dimensions("encodings", encodings)?;
        let [score_batch, score_count, columns] = dimensions("scores", scores)?;
        ensure!(
            [batch, score_batch] == [1, 1] && fields >= 4 && score_count == count,
            "the encodings {encodings} and scores {scores} are not those of one picture"
        );
        ensure!(anchors.shape() == [count, 4], "it needs {count} anchors, not {anchors}");
        ensure!(
            self.classes > 0 && matches!(columns.checked_sub(self.classes), Some(0 | 1)),
            "the scores {scores} are not those of {} classes",
            self.classes
        );
        ensure!(self.classes_per_detection > 0, "a detection needs at least one class");
        ensure!(
            self.classes_per_detection <= i32::MAX as usize,
            "{} classes for each detection are out of range",
            self.classes_per_detection
        );
        let rows = self.max_detections.saturating_mul(self.classes_per_detection);
        let shapes: [&[usize]; 4] = [&[1, rows, 4], &[1, rows], &[1, rows], &[1]];
        Ok(shapes.map(|shape| TensorInfo::new(DataType::Float32, shape)).into())
    }

    fn resolve(&mut self, _: &[&TensorInfo]) {
        self.detections_per_class = self.detections_per_class.min(self.max_detections);
    }
}

impl Rule for NonMaxSuppression {
    const WORK: Work<Self> =
        Work::Combines(|layer, inputs, _| [inputs[1].element_count(), layer.max_per_class]);
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [boxes, scores] = exactly(inputs)?;
        real(boxes).and(real(scores))?;
        let [batch, classes, count] = dimensions("scores", scores)?;
        let fits = boxes.shape() == [batch, count, 4];
        ensure!(fits, "the boxes {boxes} do not go with the scores {scores}");
        let rows = batch * classes * self.max_per_class.min(count);
        Ok(vec![TensorInfo::new(DataType::Int64, [rows, 3]), TensorInfo::new(DataType::Int64, [1])])
    }

    fn resolve(&mut self, inputs: &[&TensorInfo]) {
        self.max_per_class = self.max_per_class.min(inputs[0].shape()[1]);
    }
}
