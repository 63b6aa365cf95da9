//! Replaces the float layers before a `Quantize` with integer layers.

use tenon_graph::layers::{
    BinaryFunction, Bounds, Clamp, Pool2d, PoolFunction, Reduce, ReduceFunction,
};
use tenon_graph::{Op, TensorInfo};

use super::bias::fuse_bias;
use super::clipping::may_seem_plain;
use super::stored::{MAX_SEARCH_STEPS, moved_inputs, stored};
use super::weights::integer_operands;
use crate::simplify::draft::{Draft, NodeId, ValueId, Values};
use crate::simplify::fuse::activation::{activation, compose, with_activation, with_clamp};

pub fn fuse_quantize(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let (op @ Op::Quantize(_), input) = (&draft[node].op, *draft[node].inputs.first()?) else {
        return None;
    };
    let elements = draft.info(draft.output(node));
    if !draft.is_f32(input) || !is_activation(elements) {
        return None;
    }
    let mut target =
        Target { node, op: op.clone(), elements: elements.clone(), steps_left: MAX_SEARCH_STEPS };
    target.give(draft, input, Bounds::NONE)
}

/// Whether the tensor can be an integer layer's activation: 8 or 16 bits, quantized per tensor.
pub fn is_activation(info: &TensorInfo) -> bool {
    info.uniform_quantization().is_some() && matches!(info.data_type().bits(), 8 | 16)
}

/// The `Quantize` that is being fused away, and the quantization that its replacement must have.
struct Target {
    node: NodeId,
    op: Op,
    elements: TensorInfo,
    steps_left: u32,
}

impl Target {
    /// Computes `value`, clamped to `bounds`, in the target's quantization without float layers.
    fn give(&mut self, draft: &mut Draft, value: ValueId, bounds: Bounds) -> Option<ValueId> {
        if let Some(source) = stored(draft, value) {
            return self.convert(draft, source, bounds);
        }
        self.steps_left = self.steps_left.checked_sub(1)?;
        if draft.is_foldable(value) {
            return self.convert(draft, value, bounds);
        }
        // With a second reader the float layer would stay, and the work be done twice.
        let node = draft.private_producer(value).filter(|&node| draft[node].outputs.len() == 1)?;
        match &draft[node].op {
            Op::Clamp(clamp) => self.give(draft, draft.input(node), compose(clamp.bounds, bounds)),
            Op::Pool2d(_) | Op::Pool3d(_) | Op::Resize(_) => {
                self.sample(draft, node, bounds).or_else(|| self.hoist(draft, node, bounds))
            }
            Op::Binary(_) => {
                let info = self.elements.with_shape(draft.shape(value));
                fuse_bias(draft, node, bounds, &info).or_else(|| self.compute(draft, node, bounds))
            }
            _ => self.hoist(draft, node, bounds).or_else(|| self.compute(draft, node, bounds)),
        }
    }

    /// For layers that only move data: quantizes the inputs instead of the output.
    fn hoist(&mut self, draft: &mut Draft, node: NodeId, bounds: Bounds) -> Option<ValueId> {
        let pads_outside =
            matches!(draft[node].op, Op::Pad(_)) && (bounds.min > 0.0 || bounds.max < 0.0);
        let (mut inputs, moved) = (draft[node].inputs.clone(), moved_inputs(draft, node)?);
        if pads_outside {
            return None;
        }
        for input in &mut inputs[..moved] {
            *input = self.give(draft, *input, bounds)?;
        }
        draft.name_after(node);
        draft.add(draft[node].op.clone(), &inputs)
    }

    /// For layers that can requantize their result, such as a convolution.
    fn compute(&mut self, draft: &mut Draft, node: NodeId, bounds: Bounds) -> Option<ValueId> {
        let inputs = match &draft[node].op {
            op if op.has_weights() => integer_operands(draft, node, &self.elements)?,
            op if has_integer_form(op) => {
                let operands = draft[node].inputs.clone().into_iter();
                operands.map(|input| stored_activation(draft, input)).collect::<Option<Values>>()?
            }
            _ => return None,
        };
        let info = self.elements.with_shape(draft.shape(draft.output(node)));
        draft.name_after(node);
        if let Some(op) = with_clamp(&draft[node].op, bounds) {
            return draft.add_as(op, &inputs, info);
        }
        let result = draft.add_as(draft[node].op.clone(), &inputs, info)?;
        self.convert(draft, result, bounds)
    }

    /// For pools and resizing, which give their result in their input's quantization.
    fn sample(&mut self, draft: &mut Draft, node: NodeId, bounds: Bounds) -> Option<ValueId> {
        let input = stored_activation(draft, draft.input(node))?;
        let op = &draft[node].op;
        let bounds = activation(op).map_or(bounds, |own| compose(own, bounds));
        let op = with_activation(op, Bounds::NONE).unwrap_or_else(|| op.clone());
        let scale = |info: &TensorInfo| info.uniform_quantization().map(|(scale, _)| scale);
        let rescales = !draft.info(input).has_elements_of(&self.elements);
        draft.name_after(node);
        let result = match &op {
            Op::Pool2d(pool) if pool.function == PoolFunction::Max => draft.add(op, &[input]),
            Op::Pool2d(pool) if rescales && is_global_mean(pool, draft.shape(input)) => {
                let info = self.elements.with_shape(draft.shape(draft.output(node)));
                let mean = Reduce::new().function(ReduceFunction::Mean).axes(vec![1, 2]);
                draft.add_as(mean, &[input], info)
            }
            // This rounds twice, which is harmless only if the input's scale is no coarser.
            _ if scale(draft.info(input)) <= scale(&self.elements) => draft.add(op, &[input]),
            _ => None,
        };
        self.convert(draft, result?, bounds)
    }

    /// Adds a `Quantize` and a `Clamp`, as far as they are needed.
    fn convert(&self, draft: &mut Draft, mut value: ValueId, bounds: Bounds) -> Option<ValueId> {
        let info = self.elements.with_shape(draft.shape(value));
        draft.name_after(self.node);
        // A later fusion may drop such a rounding, which therefore cannot stand in for a clamp.
        let may_be_dropped =
            [value, draft.output(self.node)].iter().any(|&it| may_seem_plain(draft.name(it)));
        if self.needs_clamp(bounds)? || (may_be_dropped && bounds != Bounds::NONE) {
            if draft.info(value).data_type() != info.data_type() {
                value = draft.add_as(self.op.clone(), &[value], info.clone())?;
            }
            return draft.add_as(Clamp::new().bounds(bounds), &[value], info);
        }
        if *draft.info(value) == info {
            Some(value)
        } else {
            draft.add_as(self.op.clone(), &[value], info)
        }
    }

    /// Whether `bounds` are tighter than the range of the target's type, so a `Clamp` is needed.
    fn needs_clamp(&self, bounds: Bounds) -> Option<bool> {
        let (scale, zero_point) = self.elements.uniform_quantization()?;
        let range = self.elements.data_type().integer_range()?;
        let stored = |real: f32| real / scale + zero_point as f32;
        let (lowest, highest) = (*range.start() as f32, *range.end() as f32);
        Some(stored(bounds.min) >= lowest + 0.25 || stored(bounds.max) <= highest - 0.25)
    }
}

pub fn stored_activation(draft: &mut Draft, value: ValueId) -> Option<ValueId> {
    stored(draft, value).filter(|&source| is_activation(draft.info(source)))
}

fn has_integer_form(op: &Op) -> bool {
    use BinaryFunction::{Add, Max, Min, Mul, Prelu, SquaredDifference, Sub};
    match op {
        Op::MatMul(_) | Op::Unary(_) | Op::Softmax(_) => true,
        Op::Binary(it) => {
            matches!(it.function, Add | Sub | Mul | Min | Max | SquaredDifference | Prelu)
        }
        Op::Reduce(reduce) => reduce.function != ReduceFunction::Product,
        _ => false,
    }
}

fn is_global_mean(pool: &Pool2d, input: &[usize]) -> bool {
    pool.function == PoolFunction::Average
        && pool.window == input[1..3]
        && [pool.pads_before, pool.pads_after, pool.dilations] == [[0; 2], [0; 2], [1; 2]]
}
