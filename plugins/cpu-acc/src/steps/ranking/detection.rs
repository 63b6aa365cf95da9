//! The last step of an SSD detector. Boxes are taken best first, and only those that come up before
//! the outputs are full are ever decoded.

use tenon_plugin::graph::TensorInfo;
use tenon_plugin::graph::layers::DetectionPostProcess;
use tenon_plugin::{Error, Result};

use super::{Candidate, Rectangle, best_first};
use crate::codec::Codec;
use crate::machine::Machine;
use crate::memory::{elements, elements_mut, split_scratch, total_scratch};
use crate::steps::{Buffers, Inputs, Step};

pub struct Detection {
    op: DetectionPostProcess,
    /// Of the encodings, the scores and the anchors.
    codecs: [Codec; 3],
    anchors: usize,
    /// The elements of an anchor's encoding, and of its scores.
    fields: usize,
    columns: usize,
}

/// The real value of an element.
fn real(codec: Codec, data: &[u8], index: usize) -> f64 {
    match codec {
        Codec::Float => elements::<f32>(data)[index].into(),
        Codec::Bytes(bytes) => {
            let steps = i32::from(data[index] ^ bytes.flip()) - bytes.unsigned_zero();
            f64::from(steps) * f64::from(bytes.scale)
        }
    }
}

/// The greatest real value of a row that is not empty. NaN only if all are.
fn greatest(codec: Codec, row: &[u8]) -> f32 {
    match codec {
        Codec::Float => elements(row).iter().copied().fold(f32::NAN, f32::max),
        Codec::Bytes(bytes) => {
            let peak = row.iter().map(|byte| byte ^ bytes.flip()).fold(0, u8::max);
            real(codec, &[peak ^ bytes.flip()], 0) as f32
        }
    }
}

impl Detection {
    pub fn new(inputs: &[&TensorInfo], op: &DetectionPostProcess) -> Result<Self> {
        let codecs = [Codec::of(inputs[0])?, Codec::of(inputs[1])?, Codec::of(inputs[2])?];
        let [anchors, fields] = [1, 2].map(|axis| inputs[0].shape()[axis]);
        if inputs[1].element_count() > Candidate::LIMIT {
            return Err(Error::unsupported("it ranks under 2^32 scores"));
        }
        Ok(Self { op: op.clone(), codecs, anchors, fields, columns: inputs[1].shape()[2] })
    }

    /// The scratch for candidate boxes, one box's classes, and the kept boxes and their groups.
    fn parts(&self) -> [usize; 4] {
        let DetectionPostProcess { classes, max_detections, per_class, .. } = self.op;
        let candidates = if per_class { classes * self.anchors } else { self.anchors };
        let (candidate, kept) = (size_of::<Candidate>(), max_detections.min(candidates));
        [candidate * candidates, candidate * classes, size_of::<Rectangle>() * kept, 4 * kept]
    }

    /// An anchor's scores, without the background's.
    fn scores<'a>(&self, inputs: Inputs<'a>, anchor: usize) -> &'a [u8] {
        let (end, size) = ((anchor + 1) * self.columns, self.codecs[1].size());
        &inputs(1)[(end - self.op.classes) * size..end * size]
    }

    fn score(&self, scores: &[u8], class: usize) -> f32 {
        real(self.codecs[1], scores, class) as f32
    }

    /// Lists the scores that reach the threshold, as `group * anchors + anchor`. A box suppresses
    /// only boxes of its own group. The group is the class if `per_class` is set, and otherwise 0.
    fn list_candidates<'a>(
        &self,
        inputs: Inputs,
        buffer: &'a mut [Candidate],
    ) -> &'a mut [Candidate] {
        let mut count = 0;
        let mut offer = |score: f32, index| {
            if score >= self.op.score_threshold {
                buffer[count] = Candidate::new(score, false, index);
                count += 1;
            }
        };
        for anchor in 0..self.anchors {
            let scores = self.scores(inputs, anchor);
            let best = greatest(self.codecs[1], scores);
            if !self.op.per_class {
                offer(best, anchor);
            } else if best >= self.op.score_threshold {
                for class in 0..self.op.classes {
                    offer(self.score(scores, class), class * self.anchors + anchor);
                }
            }
        }
        &mut buffer[..count]
    }

    fn decode(&self, inputs: Inputs, anchor: usize) -> Rectangle {
        let offset = |field: usize| {
            let encoding = real(self.codecs[0], inputs(0), anchor * self.fields + field);
            encoding / f64::from(self.op.scales[field])
        };
        let prior = |field: usize| real(self.codecs[2], inputs(2), 4 * anchor + field);
        let [[top, bottom], [left, right]] = [0, 1].map(|axis| {
            let centre = offset(axis) * prior(axis + 2) + prior(axis);
            let half = offset(axis + 2).exp() * prior(axis + 2) / 2.0;
            [(centre - half) as f32, (centre + half) as f32]
        });
        Rectangle([top, left, bottom, right])
    }

    /// Whether to keep a box, given the better boxes of its group that were kept.
    fn keeps(&self, next: Rectangle, kept_boxes: impl Iterator<Item = Rectangle>) -> bool {
        let mut count = 0;
        for kept_box in kept_boxes {
            if kept_box.iou(next) > self.op.iou_threshold {
                return false;
            }
            count += 1;
        }
        !self.op.per_class || count < self.op.detections_per_class
    }

    /// The classes that are reported for a box with these scores.
    fn best_classes(&self, scores: &[u8], buffer: &mut [Candidate]) -> impl Iterator<Item = usize> {
        let mut count = 0;
        for class in (0..self.op.classes).filter(|&class| !self.score(scores, class).is_nan()) {
            buffer[count] = Candidate::new(self.score(scores, class), false, class);
            count += 1;
        }
        let per_box = self.op.classes_per_detection;
        best_first(&mut buffer[..count], per_box).take(per_box)
    }
}

impl Step for Detection {
    fn scratch_size(&self) -> usize {
        total_scratch(self.parts())
    }

    fn run(&self, _: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, mut more_outputs, scratch } = buffers;
        output.fill(0);
        more_outputs.iter_mut().for_each(|output| output.fill(0));
        let (boxes, [classes, scores, total]) =
            (elements_mut(output), more_outputs.map(elements_mut::<f32>));
        let [candidates, ranked, kept, groups] = split_scratch(scratch, self.parts());
        let (kept, groups) = (elements_mut::<Rectangle>(kept), elements_mut::<u32>(groups));
        let mut count = 0;
        for index in
            best_first(self.list_candidates(inputs, elements_mut(candidates)), 4 * kept.len())
        {
            let (group, anchor) = (index / self.anchors, index % self.anchors);
            let (next, own) = (self.decode(inputs, anchor), self.scores(inputs, anchor));
            let kept_boxes =
                kept[..count].iter().zip(&*groups).filter(|(_, it)| **it == group as u32);
            if !self.keeps(next, kept_boxes.map(|(kept_box, _)| *kept_box)) {
                continue;
            }
            let mut report = |row: usize, class: usize| {
                (boxes[row], classes[row], scores[row]) =
                    (next, class as f32, self.score(own, class));
            };
            if self.op.per_class {
                report(count, group);
            } else {
                let rows = count * self.op.classes_per_detection..;
                let best = self.best_classes(own, elements_mut(ranked));
                rows.zip(best).for_each(|(row, class)| report(row, class));
            }
            (kept[count], groups[count]) = (next, group as u32);
            count += 1;
            if count == kept.len() {
                break;
            }
        }
        total[0] = count as f32;
        Ok(())
    }
}
