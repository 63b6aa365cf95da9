//! The data of fixed values, computed when it is first asked for.
//!
//! Layers on constants are not replaced by their results until the last sweep. So rules still see
//! how weights were stored, and nothing is computed that a later rewrite would throw away.

use smallvec::SmallVec;
use tenon_graph::{Constant, DataType, Op, bf16, f16};

use super::{Draft, NodeId, ValueId};
use crate::simplify::Foldable;

impl Draft<'_> {
    /// The data of `value`, if it is fixed and can be computed.
    pub fn data(&self, value: ValueId) -> Option<&Constant> {
        if !self.is_foldable(value) {
            return None;
        }
        let is_unknown = |id: &ValueId| self.values[id.index()].data.get().is_none();
        let mut pending = SmallVec::<[ValueId; 8]>::from_slice(&[value]);
        while let Some(&next) = pending.last() {
            let waiting = pending.len();
            if let Some(node) = self.producer(next).filter(|_| is_unknown(&next)) {
                pending.extend(self[node].inputs.iter().copied().filter(is_unknown));
                if pending.len() > waiting {
                    continue;
                }
                self.compute(node);
            }
            pending.pop();
        }
        self.known(value)
    }

    /// The one element of a fixed float tensor, if an `f32` holds it exactly.
    pub fn scalar(&self, value: ValueId) -> Option<f32> {
        let info = self.info(value);
        if info.element_count() != 1 || !info.data_type().is_float() {
            return None;
        }
        let bytes = self.data(value)?.bytes().ok()?;
        match info.data_type() {
            DataType::Float32 => Some(bytemuck::pod_read_unaligned(bytes)),
            DataType::Float16 => Some(bytemuck::pod_read_unaligned::<f16>(bytes).to_f32()),
            DataType::BFloat16 => Some(bytemuck::pod_read_unaligned::<bf16>(bytes).to_f32()),
            _ => {
                let wide: f64 = bytemuck::pod_read_unaligned(bytes);
                (f64::from(wide as f32) == wide).then_some(wide as f32)
            }
        }
    }

    /// The elements of a fixed `Float32` tensor.
    pub fn floats(&self, value: ValueId) -> Option<&[f32]> {
        self.is_f32(value)
            .then(|| bytemuck::try_cast_slice(self.data(value)?.bytes().ok()?).ok())?
    }

    fn known(&self, value: ValueId) -> Option<&Constant> {
        self.values[value.index()].data.get()?.as_ref()
    }

    fn compute(&self, node: NodeId) {
        let mut results = self.fold(node).into_iter().flatten();
        for output in &self[node].outputs {
            let result = results.next();
            self.values[output.index()].data.get_or_init(|| result);
        }
    }

    fn fold(&self, node: NodeId) -> Option<SmallVec<[Constant; 1]>> {
        let node = &self[node];
        let inputs = node.inputs.iter().map(|&id| Some((self.info(id), self.known(id)?)));
        let inputs = inputs.collect::<Option<SmallVec<[_; 4]>>>()?;
        if matches!(node.op, Op::Reshape(_) | Op::Cast(_))
            && self.info(node.inputs[0]).data_type() == self.info(node.outputs[0]).data_type()
        {
            return Some([inputs[0].1.clone()].into());
        }
        let outputs = node.outputs.iter().map(|&id| self.info(id).clone());
        let outputs: SmallVec<[_; 1]> = outputs.collect();
        let layer = Foldable { name: &node.name, op: &node.op, inputs: &inputs, outputs: &outputs };
        self.folder.borrow_mut().fold(layer).map(SmallVec::from_vec)
    }
}
