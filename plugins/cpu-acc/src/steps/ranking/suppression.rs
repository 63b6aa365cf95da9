//! Non-maximum suppression. A box is compared only with the boxes that are already kept.

use tenon_plugin::graph::layers::NonMaxSuppression;
use tenon_plugin::graph::{DataType, TensorInfo};
use tenon_plugin::{Error, Result};

use super::{Candidate, Rectangle, best_first};
use crate::machine::Machine;
use crate::memory::{elements, elements_mut, split_scratch, total_scratch};
use crate::steps::{Buffers, Step};

pub struct Suppression {
    op: NonMaxSuppression,
    classes: usize,
    boxes: usize,
}

impl Suppression {
    pub fn new(inputs: &[&TensorInfo], op: &NonMaxSuppression) -> Result<Self> {
        let [classes, boxes] = [1, 2].map(|axis| inputs[1].shape()[axis]);
        if inputs.iter().any(|it| it.data_type() != DataType::Float32) || boxes > Candidate::LIMIT {
            return Err(Error::unsupported("it suppresses under 2^32 boxes, in float32"));
        }
        Ok(Self { op: op.clone().max_per_class(op.max_per_class.min(boxes)), classes, boxes })
    }

    fn parts(&self) -> [usize; 2] {
        [size_of::<Candidate>() * self.boxes, size_of::<Rectangle>() * self.op.max_per_class]
    }
}

impl Step for Suppression {
    fn scratch_size(&self) -> usize {
        total_scratch(self.parts())
    }

    fn run(&self, _: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs: [total, ..], scratch } = buffers;
        let [candidates, kept] = split_scratch(scratch, self.parts());
        let (candidates, kept) = (elements_mut(candidates), elements_mut::<Rectangle>(kept));
        let (rows, mut used) = (elements_mut::<[i64; 3]>(output), 0);
        for (lane, scores) in elements::<f32>(inputs(1)).chunks(self.boxes).enumerate() {
            let (picture, class) = (lane / self.classes, lane % self.classes);
            let boxes = &elements::<[f32; 4]>(inputs(0))[picture * self.boxes..];
            let (mut running, mut count) = (0, 0);
            for (index, &score) in scores.iter().enumerate() {
                if score > self.op.score_threshold {
                    candidates[running] = Candidate::new(score, false, index);
                    running += 1;
                }
            }
            for index in best_first(&mut candidates[..running], 4 * kept.len()) {
                let [y, x, other_y, other_x] = boxes[index];
                let next =
                    Rectangle([y.min(other_y), x.min(other_x), y.max(other_y), x.max(other_x)]);
                if kept[..count].iter().any(|better| better.iou(next) > self.op.iou_threshold) {
                    continue;
                }
                (kept[count], rows[used]) = (next, [picture, class, index].map(|it| it as i64));
                (count, used) = (count + 1, used + 1);
                if count == kept.len() {
                    break;
                }
            }
        }
        rows[used..].fill([0; 3]);
        elements_mut(total)[0] = used as i64;
        Ok(())
    }
}
