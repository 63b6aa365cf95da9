//! Rewrites a layer to work with its axes in another order.

use smallvec::SmallVec;
use tenon_graph::{Granularity, Op, Shape, TensorInfo};

use super::view::View;
use crate::simplify::draft::{Draft, NodeId, ValueId, Values};

pub const MAX_AXES: usize = 8;

/// For each new axis, the index of the old axis, or `None` for an added axis of size 1. NCHW to
/// NHWC is `[0, 2, 3, 1]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout(pub SmallVec<[Option<u8>; MAX_AXES]>);

impl Layout {
    /// Reorders a per-axis list, such as a shape. Each added axis gets the value `added`.
    pub fn arrange<'a, T: Copy>(&'a self, old: &'a [T], added: T) -> impl Iterator<Item = T> + 'a {
        self.0.iter().map(move |axis| axis.map_or(added, |axis| old[usize::from(axis)]))
    }

    /// The old axes, in their new order.
    pub fn axes(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flatten().map(|&axis| axis.into())
    }

    fn place(&self, old: usize) -> usize {
        self.0.iter().take_while(|&&axis| axis != Some(old as u8)).count()
    }
}

/// Whether the tensor can be transposed, and given axes of size 1, without special handling.
pub fn is_movable(info: &TensorInfo) -> bool {
    info.rank() <= MAX_AXES
        && info.element_count() > 0
        && info.data_type().bits() >= 8
        && info.quantization().is_none_or(|q| q.granularity() == Granularity::Tensor)
}

/// The inputs that must have the same layout as the outputs. `None` if `node` is rigid.
pub fn flexible_inputs<'d>(draft: &'d Draft, node: NodeId) -> Option<&'d [ValueId]> {
    let node = &draft[node];
    let inputs = match &node.op {
        Op::Unary(_) | Op::Clamp(_) | Op::Binary(_) | Op::Compare(_) | Op::Select(_) => {
            &node.inputs
        }
        Op::Cast(_) | Op::Quantize(_) | Op::Dequantize(_) => &node.inputs,
        Op::DynamicQuantize(_) => &node.inputs,
        Op::Concat(_) | Op::Split(_) | Op::Slice(_) | Op::Broadcast(_) => &node.inputs,
        Op::Reduce(_) | Op::ArgReduce(_) | Op::CumSum(_) | Op::TopK(_) | Op::Softmax(_) => {
            &node.inputs[..]
        }
        Op::Pad(_) => &node.inputs[..1],
        Op::Gather(gather) if gather.batch_axes == 0 && draft.shape(node.inputs[1]).len() == 1 => {
            &node.inputs[..1]
        }
        _ => return None,
    };
    inputs.iter().chain(&node.outputs).all(|&value| is_movable(draft.info(value))).then_some(inputs)
}

/// The outputs of a flexible `node` that take on its layout. The others are scalars.
pub fn flexible_outputs<'d>(draft: &'d Draft, node: NodeId) -> &'d [ValueId] {
    let node = &draft[node];
    if matches!(node.op, Op::DynamicQuantize(_)) { &node.outputs[..1] } else { &node.outputs }
}

/// Adds a copy of `node` that works in `layout`, with transposes before and after the copy. These
/// cancel against the transposes of its neighbours in the region.
pub fn rearrange(draft: &mut Draft, node: NodeId, layout: &Layout) -> Option<Values> {
    let (mut inputs, flexible) = (draft[node].inputs.clone(), flexible_inputs(draft, node)?.len());
    for input in &mut inputs[..flexible] {
        *input = enter(draft, *input, layout)?;
    }
    let arranged = |&output: &ValueId| {
        draft.info(output).with_shape(Shape::from_iter(layout.arrange(draft.shape(output), 1)))
    };
    let (moved, scalars) = draft[node].outputs.split_at(flexible_outputs(draft, node).len());
    let scalars = scalars.iter().map(|&output| draft.info(output).clone());
    let infos: SmallVec<[_; 2]> = moved.iter().map(arranged).chain(scalars).collect();
    let moved = moved.len();
    let mut outputs =
        draft.push(arrange_attributes(draft[node].op.clone(), layout), &inputs, infos);
    for output in &mut outputs[..moved] {
        *output = leave(draft, *output, layout)?;
    }
    Some(outputs)
}

fn enter(draft: &mut Draft, value: ValueId, layout: &Layout) -> Option<ValueId> {
    let shape: Shape = layout.arrange(draft.shape(value), 1).collect();
    View::of_transposed(draft, value, &Shape::from_iter(layout.axes())).emit(draft, &shape)
}

fn leave(draft: &mut Draft, value: ValueId, layout: &Layout) -> Option<ValueId> {
    let rank = layout.axes().count();
    let added = (0..layout.0.len()).filter(|&axis| layout.0[axis].is_none());
    let axes: Shape = (0..rank).map(|old| layout.place(old)).chain(added).collect();
    let shape: Shape = axes[..rank].iter().map(|&axis| draft.shape(value)[axis]).collect();
    View::of_transposed(draft, value, &axes).emit(draft, &shape)
}

fn arrange_attributes(mut op: Op, layout: &Layout) -> Op {
    let arrange = |old: &mut Vec<usize>, added| *old = layout.arrange(old, added).collect();
    match &mut op {
        Op::Concat(layer) => layer.axis = layout.place(layer.axis),
        Op::Split(layer) => layer.axis = layout.place(layer.axis),
        Op::Gather(layer) => layer.axis = layout.place(layer.axis),
        Op::ArgReduce(layer) => layer.axis = layout.place(layer.axis),
        Op::CumSum(layer) => layer.axis = layout.place(layer.axis),
        Op::TopK(layer) => layer.axis = layout.place(layer.axis),
        Op::Softmax(layer) => layer.axis = layout.place(layer.axis),
        Op::Reduce(layer) => {
            layer.axes.iter_mut().for_each(|axis| *axis = layout.place(*axis));
            layer.axes.sort_unstable();
        }
        Op::Slice(layer) => {
            arrange(&mut layer.starts, 0);
            arrange(&mut layer.sizes, 1);
            layer.steps = layout.arrange(&layer.steps, 1).collect();
        }
        Op::Pad(layer) => {
            arrange(&mut layer.before, 0);
            arrange(&mut layer.after, 0);
        }
        Op::Broadcast(layer) => arrange(&mut layer.shape, 1),
        _ => {}
    }
    op
}
