//! Avoids computing rows that are then discarded, as when a classifier reads only its first token,
//! or a language model's caller only the last logits.

use foldhash::HashMap;
use smallvec::SmallVec;
use tenon_graph::layers::{Reshape, Slice};
use tenon_graph::{Op, Shape};

use super::draft::{Draft, NodeId, ValueId};
use super::layout::is_movable;

/// A tensor, and the axis along which its rows are selected.
type Rows = (ValueId, usize);

/// Moves a `Slice` or `Gather` of at most half the rows above the layers that work row by row and
/// that feed nothing else. They may branch and join again, as a residual block does.
pub(super) fn select_first(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let selection = Selection::of(draft, node)?;
    let whole = (draft.input(node), selection.axis);
    let region = selection.region(draft, whole);
    if region.iter().all(|layer| matches!(draft[layer.node].op, Op::Reshape(_))) {
        return None;
    }
    let mut parts = HashMap::<Rows, ValueId>::default();
    for RowWise { node: layer, axis, input_axes } in region.into_iter().rev() {
        let mut inputs = draft[layer].inputs.clone();
        for (input, axis) in inputs.iter_mut().zip(input_axes) {
            draft.name_after(node);
            let rows = (*input, axis);
            *input = parts.get(&rows).copied().or_else(|| selection.apply(draft, rows))?;
            parts.insert(rows, *input);
        }
        let outputs = draft[layer].outputs.clone();
        let info = |&output: &ValueId| {
            draft.info(output).with_shape(selection.shape(draft, (output, axis)))
        };
        let infos: SmallVec<[_; 2]> = outputs.iter().map(info).collect();
        let mut op = draft[layer].op.clone();
        match &mut op {
            Op::Reshape(reshape) => *reshape = Reshape::new().shape(infos[0].shape().to_vec()),
            Op::Slice(slice) => slice.sizes = infos[0].shape().to_vec(),
            _ => {}
        }
        draft.name_after(layer);
        let results = draft.add_many_as(op, &inputs, &infos)?;
        parts.extend(outputs.into_iter().map(|output| (output, axis)).zip(results));
    }
    parts.get(&whole).copied()
}

/// A `Slice` along one axis, or a `Gather` with fixed indices.
struct Selection {
    node: NodeId,
    axis: usize,
    /// The axes that take the place of the selected axis.
    picked: Shape,
}

/// A layer that computes each row of its outputs from the same row of its first inputs.
struct RowWise {
    node: NodeId,
    /// The axis of the rows in its outputs, and in each of those inputs.
    axis: usize,
    input_axes: SmallVec<[usize; 3]>,
}

impl Selection {
    fn of(draft: &Draft, node: NodeId) -> Option<Self> {
        let (axis, picked) = match &draft[node].op {
            Op::Gather(gather)
                if gather.batch_axes == 0 && draft.is_foldable(draft[node].inputs[1]) =>
            {
                (gather.axis, Shape::from(draft.shape(draft[node].inputs[1])))
            }
            Op::Slice(slice) => {
                let shape = draft.shape(draft.input(node));
                let mut cut = (0..shape.len()).filter(|&axis| cuts(slice, shape, axis));
                let axis = cut.next().filter(|_| cut.next().is_none())?;
                (axis, Shape::from_elem(slice.sizes[axis], 1))
            }
            _ => return None,
        };
        let (shape, count) = (draft.shape(draft.input(node)), picked.iter().product::<usize>());
        (axis + 1 < shape.len() && (1..=shape[axis] / 2).contains(&count)).then_some(Self {
            node,
            axis,
            picked,
        })
    }

    /// The layers whose other rows nothing needs, each before its producers.
    fn region(&self, draft: &Draft, whole: Rows) -> Vec<RowWise> {
        let (mut region, mut pending) = (Vec::new(), SmallVec::<[Rows; 8]>::from_slice(&[whole]));
        let mut reads = HashMap::<Rows, u32>::default();
        while let Some(rows @ (value, axis)) = pending.pop() {
            *reads.entry(rows).or_default() += 1;
            let is_done = |&value: &ValueId| {
                reads.get(&(value, axis)).map_or(0, |&n| n) == draft.readers(value)
            };
            if let Some(node) = draft.producer(value).filter(|_| !draft.is_foldable(value))
                && draft[node].outputs.iter().all(is_done)
                && let Some(layer) = self.row_wise(draft, node, axis)
            {
                let inputs = draft[node].inputs.iter().copied().zip(layer.input_axes.clone());
                // An operand that is broadcast along the axis has no rows to spare.
                pending.extend(inputs.filter(|&(input, axis)| draft.shape(input)[axis] > 1));
                region.push(layer);
            }
        }
        region
    }

    fn row_wise(&self, draft: &Draft, node: NodeId, axis: usize) -> Option<RowWise> {
        let (inputs, outputs) = (&draft[node].inputs, &draft[node].outputs);
        let (before, after) = (draft.shape(*inputs.first()?), draft.shape(outputs[0]));
        // A layer that names its axes needs them to keep their numbers.
        let keeps_rank = self.picked.len() == 1;
        let (count, input_axis) = match &draft[node].op {
            Op::Unary(_) | Op::Clamp(_) | Op::Cast(_) => (1, axis),
            Op::Binary(_) | Op::Compare(_) | Op::Select(_) => (inputs.len(), axis),
            Op::LayerNorm(_) | Op::FullyConnected(_)
                if axis + 1 < after.len() && before.len() == after.len() =>
            {
                (1, axis)
            }
            Op::Reduce(reduce) if keeps_rank && !reduce.axes.contains(&axis) => (1, axis),
            Op::Softmax(softmax) if keeps_rank && softmax.axis != axis => (1, axis),
            Op::Split(split) if keeps_rank && split.axis != axis => (1, axis),
            // Only a slice of columns, since two selections of rows would trade places for ever.
            Op::Slice(slice)
                if keeps_rank
                    && axis + 1 < before.len()
                    && !(0..before.len() - 1).any(|axis| cuts(slice, before, axis)) =>
            {
                (1, axis)
            }
            Op::Reshape(_) => {
                let place = |shape: &[usize], axis: usize| {
                    (shape[..axis].iter().product::<usize>(), shape[axis])
                };
                (1, (0..before.len()).find(|&own| place(before, own) == place(after, axis))?)
            }
            _ => return None,
        };
        let mut tensors = inputs[..count].iter().chain(outputs);
        let input_axes = SmallVec::from_elem(input_axis, count);
        tensors.all(|&it| is_movable(draft.info(it))).then_some(RowWise { node, axis, input_axes })
    }

    /// The shape of the selected rows. An axis that is broadcast stays so.
    fn shape(&self, draft: &Draft, (value, axis): Rows) -> Shape {
        let mut shape = Shape::from(draft.shape(value));
        let is_broadcast = shape.remove(axis) == 1;
        shape
            .insert_many(axis, self.picked.iter().map(|&size| if is_broadcast { 1 } else { size }));
        shape
    }

    fn apply(&self, draft: &mut Draft, rows @ (value, axis): Rows) -> Option<ValueId> {
        let shape = self.shape(draft, rows);
        match &draft[self.node].op {
            _ if draft.shape(value)[axis] == 1 => draft.reshape(value, &shape),
            Op::Slice(slice) => {
                let (mut starts, mut steps) = (vec![0; shape.len()], vec![1; shape.len()]);
                (starts[axis], steps[axis]) = (slice.starts[self.axis], slice.steps[self.axis]);
                draft.add(Slice::new().starts(starts).steps(steps).sizes(shape.to_vec()), &[value])
            }
            Op::Gather(gather) => {
                draft.add(gather.clone().axis(axis), &[value, draft[self.node].inputs[1]])
            }
            _ => None,
        }
    }
}

/// Whether a slice of a tensor of `shape` drops or moves anything along `axis`.
fn cuts(slice: &Slice, shape: &[usize], axis: usize) -> bool {
    slice.sizes[axis] != shape[axis] || slice.starts[axis] != 0
}
