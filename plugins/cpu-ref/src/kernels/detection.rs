//! Suppression of overlapping boxes. Overlaps and scores meet their thresholds in single precision,
//! as they do in both formats. A score of NaN marks a box that is out of the running.

use tenon_plugin::graph::layers::{DetectionPostProcess, NonMaxSuppression};

use crate::format::Unit;
use crate::kernel::{Kernel, Signature};
use crate::walk::{row, row_mut};
use crate::widen::{Values, Widen, take};

pub(super) fn non_max_suppression(op: &NonMaxSuppression, layer: Signature) -> Kernel {
    let [batch, classes, count] = [0, 1, 2].map(|axis| layer.inputs[1].shape()[axis]);
    // Without boxes there may be any number of pictures and classes.
    let (op, lanes) = (op.clone(), if count == 0 { 0 } else { batch * classes });
    Widen::new(layer, Unit::Real).spare(count).kernel::<f64>(move |values| {
        let mut kept = 0;
        for lane in 0..lanes {
            let (picture, class) = (lane / classes, lane % classes);
            let boxes = row(values.inputs[0], picture, count * 4);
            for (entry, &score) in values.spare.iter_mut().zip(row(values.inputs[1], lane, count)) {
                *entry = if score as f32 > op.score_threshold { score } else { f64::NAN };
            }
            let rectangle = |index| Rectangle::spanning(row(boxes, index, 4));
            suppress(values.spare, op.max_per_class, op.iou_threshold, rectangle, |index, _| {
                let found = [picture, class, index].map(|number| number as f64);
                row_mut(values.outputs[0], kept, 3).copy_from_slice(&found);
                kept += 1;
            });
        }
        values.outputs[1][0] = kept as f64;
    })
}

pub(super) fn post_process(op: &DetectionPostProcess, layer: Signature) -> Kernel {
    let [anchors, fields] = [1, 2].map(|axis| layer.inputs[0].shape()[axis]);
    if anchors == 0 {
        // Nothing is found, among however many classes.
        return Widen::new(layer, Unit::Real).kernel::<f64>(|_| ());
    }
    let detector =
        Detector { op: op.clone(), anchors, fields, columns: layer.inputs[1].shape()[2] };
    let table = if op.per_class { op.classes * anchors } else { op.classes };
    Widen::new(layer, Unit::Real).spare(5 * anchors + table).kernel::<f64>(move |values| {
        let Values { inputs, outputs, spare } = values;
        let mut spare = &mut **spare;
        let (boxes, running) = (take(&mut spare, 4 * anchors), take(&mut spare, anchors));
        detector.decode(inputs[0], inputs[2], boxes);
        let mut report = |place: usize, anchor: usize, class: usize| {
            row_mut(outputs[0], place, 4).copy_from_slice(row(boxes, anchor, 4));
            outputs[1][place] = class as f64;
            outputs[2][place] = detector.class_scores(inputs[1], anchor)[class];
        };
        let find = if detector.op.per_class { Detector::by_class } else { Detector::by_best_class };
        let count = find(&detector, inputs[1], boxes, [running, spare], &mut report);
        outputs[3][0] = count as f64;
    })
}

struct Detector {
    op: DetectionPostProcess,
    anchors: usize,
    fields: usize,
    columns: usize,
}

/// Takes an output row, the anchor that fills it and the class.
type Report<'a> = &'a mut dyn FnMut(usize, usize, usize);

impl Detector {
    fn decode(&self, encodings: &[f64], anchors: &[f64], boxes: &mut [f64]) {
        let scales = self.op.scales.map(f64::from);
        for (index, corners) in boxes.chunks_exact_mut(4).enumerate() {
            let (encoding, anchor) = (row(encodings, index, self.fields), row(anchors, index, 4));
            for axis in 0..2 {
                let centre = encoding[axis] / scales[axis] * anchor[axis + 2] + anchor[axis];
                let half = (encoding[axis + 2] / scales[axis + 2]).exp() * anchor[axis + 2] / 2.0;
                (corners[axis], corners[axis + 2]) = (centre - half, centre + half);
            }
        }
    }

    /// An anchor's scores, without the background's.
    fn class_scores<'a>(&self, scores: &'a [f64], anchor: usize) -> &'a [f64] {
        &row(scores, anchor, self.columns)[self.columns - self.op.classes..]
    }

    /// Suppresses boxes by the score that each anchor is given.
    fn select(
        &self,
        boxes: &[f64],
        running: &mut [f64],
        limit: usize,
        score: impl Fn(usize) -> f64,
        keep: impl FnMut(usize, f64),
    ) {
        for (anchor, entry) in running.iter_mut().enumerate() {
            let score = score(anchor);
            *entry = if score as f32 >= self.op.score_threshold { score } else { f64::NAN };
        }
        let rectangle = |anchor| Rectangle::new(row(boxes, anchor, 4));
        suppress(running, limit, self.op.iou_threshold, rectangle, keep);
    }

    fn by_best_class(
        &self,
        scores: &[f64],
        boxes: &[f64],
        [running, classes]: [&mut [f64]; 2],
        report: Report,
    ) -> usize {
        let best =
            |anchor| self.class_scores(scores, anchor).iter().copied().fold(f64::NAN, f64::max);
        let (mut count, per_box) = (0, self.op.classes_per_detection);
        self.select(boxes, running, self.op.max_detections, best, |anchor, _| {
            classes.copy_from_slice(self.class_scores(scores, anchor));
            for (place, (class, _)) in best_first(classes).take(per_box).enumerate() {
                report(count * per_box + place, anchor, class);
            }
            count += 1;
        });
        count
    }

    fn by_class(
        &self,
        scores: &[f64],
        boxes: &[f64],
        [running, survivors]: [&mut [f64]; 2],
        report: Report,
    ) -> usize {
        survivors.fill(f64::NAN);
        let limit = self.op.detections_per_class;
        for class in 0..self.op.classes {
            let score = |anchor| self.class_scores(scores, anchor)[class];
            let survivors = row_mut(survivors, class, self.anchors);
            self.select(boxes, running, limit, score, |anchor, score| survivors[anchor] = score);
        }
        let mut count = 0;
        for (index, _) in best_first(survivors).take(self.op.max_detections) {
            report(count, index % self.anchors, index / self.anchors);
            count += 1;
        }
        count
    }
}

/// Keeps the best box and drops those that overlap it, up to `limit` times.
fn suppress(
    scores: &mut [f64],
    limit: usize,
    threshold: f32,
    rectangle: impl Fn(usize) -> Rectangle,
    mut keep: impl FnMut(usize, f64),
) {
    for _ in 0..limit {
        tenon_plugin::checkpoint_after(scores.len());
        let Some((best, score)) = best_first(scores).next() else { return };
        keep(best, score);
        let winner = rectangle(best);
        for (index, score) in scores.iter_mut().enumerate() {
            if !score.is_nan() && winner.overlap(&rectangle(index)) > threshold {
                *score = f64::NAN;
            }
        }
    }
}

/// Takes scores out of the running, with their indices. Of equal ones the earlier comes first.
fn best_first(scores: &mut [f64]) -> impl Iterator<Item = (usize, f64)> {
    std::iter::from_fn(|| {
        let running = scores.iter().copied().enumerate().filter(|(_, score)| !score.is_nan());
        let (index, score) =
            running.reduce(|best, next| if next.1 > best.1 { next } else { best })?;
        scores[index] = f64::NAN;
        Some((index, score))
    })
}

struct Rectangle {
    from: [f32; 2],
    to: [f32; 2],
}

impl Rectangle {
    fn new(corners: &[f64]) -> Self {
        let corner = |first: usize| [corners[first] as f32, corners[first + 1] as f32];
        Self { from: corner(0), to: corner(2) }
    }

    /// The rectangle between any two opposite corners.
    fn spanning(corners: &[f64]) -> Self {
        let Self { from: a, to: b } = Self::new(corners);
        Self { from: [0, 1].map(|i| a[i].min(b[i])), to: [0, 1].map(|i| a[i].max(b[i])) }
    }

    fn area(&self) -> f32 {
        (self.to[0] - self.from[0]).max(0.0) * (self.to[1] - self.from[1]).max(0.0)
    }

    /// The area of the intersection over that of the union.
    fn overlap(&self, other: &Self) -> f32 {
        let from = [0, 1].map(|i| self.from[i].max(other.from[i]));
        let shared = Self { from, to: [0, 1].map(|i| self.to[i].min(other.to[i])) }.area();
        if shared > 0.0 { shared / (self.area() + other.area() - shared) } else { 0.0 }
    }
}
