//! What rules ask about a draft, the data of foldable values included.
//!
//! That data is computed when it is first asked for, and layers on constants are not replaced by
//! their results until the last sweep. So rules still see how weights were stored, and nothing is
//! computed that a later rewrite would throw away.

use smallvec::SmallVec;
use tenon_graph::layers::{Binary, BinaryFunction, Bounds, UnaryFunction};
use tenon_graph::{Constant, DataType, Op, TensorInfo, bf16, f16};

use super::{Draft, NodeId, ValueId};
use crate::simplify::Foldable;

impl Draft<'_> {
    /// The living nodes. Complete only between sweeps.
    pub fn order(&self) -> &[NodeId] {
        &self.order
    }

    pub fn graph_outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    /// Every value, including those of removed nodes.
    pub fn values(&self) -> impl ExactSizeIterator<Item = ValueId> + use<> {
        (0..self.values.len() as u32).map(ValueId)
    }

    pub fn is_alive(&self, node: NodeId) -> bool {
        self[node].alive
    }

    pub fn name(&self, value: ValueId) -> &str {
        &self.values[value.index()].name
    }

    pub fn info(&self, value: ValueId) -> &TensorInfo {
        &self.values[value.index()].info
    }

    pub fn shape(&self, value: ValueId) -> &[usize] {
        self.info(value).shape()
    }

    pub fn data_type(&self, value: ValueId) -> DataType {
        self.info(value).data_type()
    }

    pub fn is_f32(&self, value: ValueId) -> bool {
        self.data_type(value) == DataType::Float32
    }

    /// Whether `value` is a float of at most 32 bits, so that `Float32` holds it exactly.
    pub fn fits_f32(&self, value: ValueId) -> bool {
        matches!(self.data_type(value), DataType::Float32 | DataType::Float16 | DataType::BFloat16)
    }

    /// The type that all of `values` have, or `Float32` if their types differ.
    pub fn common_type(&self, values: &[ValueId]) -> DataType {
        let mut types = values.iter().map(|&value| self.data_type(value));
        types.next().filter(|&first| types.all(|it| it == first)).unwrap_or(DataType::Float32)
    }

    pub fn is_quantized(&self, value: ValueId) -> bool {
        self.info(value).quantization().is_some()
    }

    /// Whether `value` depends on no input.
    pub fn is_foldable(&self, value: ValueId) -> bool {
        self.values[value.index()].foldable
    }

    pub fn is_constant(&self, value: ValueId) -> bool {
        self.is_foldable(value) && self.producer(value).is_none()
    }

    pub fn readers(&self, value: ValueId) -> u32 {
        self.values[value.index()].readers
    }

    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        self.values[value.index()].producer
    }

    /// The producer of `value`, if `value` has only one reader. Fusing the two duplicates no work.
    pub fn private_producer(&self, value: ValueId) -> Option<NodeId> {
        self.producer(value).filter(|_| self.readers(value) == 1)
    }

    /// The first input.
    pub fn input(&self, node: NodeId) -> ValueId {
        self[node].inputs[0]
    }

    /// The first output.
    pub fn output(&self, node: NodeId) -> ValueId {
        self[node].outputs[0]
    }

    /// `x`, if `value` is a broadcast of `x`.
    pub fn unbroadcast(&self, value: ValueId) -> Option<ValueId> {
        let node = self.producer(value)?;
        matches!(self[node].op, Op::Broadcast(_)).then(|| self.input(node))
    }

    /// `x`, if `value` is a cast of `x` and both [fit](Self::fits_f32) in `Float32`.
    pub fn cast_source(&self, value: ValueId) -> Option<ValueId> {
        let node = self.producer(value).filter(|&node| matches!(self[node].op, Op::Cast(_)))?;
        (self.fits_f32(value) && self.fits_f32(self.input(node))).then(|| self.input(node))
    }

    /// `value` before any casts between floats, which float16 converters put around any layer.
    pub fn uncast(&self, value: ValueId) -> ValueId {
        const MAX_CASTS: usize = 4;
        (0..MAX_CASTS).fold(value, |value, _| self.cast_source(value).unwrap_or(value))
    }

    /// `x`, if `value` is `function(x)`.
    pub fn unary(&self, value: ValueId, function: UnaryFunction) -> Option<ValueId> {
        let node = &self[self.producer(value)?];
        matches!(&node.op, Op::Unary(unary) if unary.function == function).then(|| node.inputs[0])
    }

    /// The operands, if `value` is `function` of them with no activation.
    pub fn binary(&self, value: ValueId, function: BinaryFunction) -> Option<[ValueId; 2]> {
        let (found, operands, bounds) = self.bounded_binary(value)?;
        (found == function && bounds == Bounds::NONE).then_some(operands)
    }

    /// The function, operands and activation of the `Binary` that produces `value`, provided that
    /// the layer sets no other attribute.
    pub fn bounded_binary(&self, value: ValueId) -> Option<(BinaryFunction, [ValueId; 2], Bounds)> {
        let node = &self[self.producer(value)?];
        let Op::Binary(binary) = &node.op else { return None };
        let (function, bounds) = (binary.function, binary.activation);
        let plain = Binary::new().function(function).activation(bounds);
        (*binary == plain).then(|| (function, [node.inputs[0], node.inputs[1]], bounds))
    }

    /// `x` and `c`, if `value` is `function(x, c)` for a scalar `c`. A commutative function may
    /// have its operands in either order.
    pub fn with_scalar(&self, value: ValueId, function: BinaryFunction) -> Option<(ValueId, f32)> {
        use BinaryFunction::{Add, Max, Min, Mul};
        let [a, b] = self.binary(value, function)?;
        let swapped = || matches!(function, Add | Mul | Min | Max).then(|| self.scalar(a))?;
        self.scalar(b).map(|c| (a, c)).or_else(|| Some((b, swapped()?)))
    }

    /// `x` and `c`, if `value` is `x * c` or `x / (1 / c)`, and `c` is a normal float.
    pub fn scaled(&self, value: ValueId) -> Option<(ValueId, f32)> {
        let divided = || self.with_scalar(value, BinaryFunction::Div).map(|(x, c)| (x, 1.0 / c));
        self.with_scalar(value, BinaryFunction::Mul).or_else(divided).filter(|(_, c)| c.is_normal())
    }
}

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
