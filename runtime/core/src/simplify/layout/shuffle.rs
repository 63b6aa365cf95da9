//! Lets a channel shuffle change its layout with the layers around it.
//!
//! Models write a shuffle as reshape, transpose, reshape, which would split a region in two. So the
//! shuffle becomes a `Gather` while layouts are chosen, and is expanded again afterwards.

use tenon_graph::layers::Gather;
use tenon_graph::{Op, Shape, Tensor};

use crate::simplify::draft::{Draft, NodeId, ValueId};

/// Limits the size of the `Gather`'s indices.
const MAX_CHANNELS: usize = 4096;

pub fn wrap_shuffle(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::Reshape(_) = draft[node].op else { return None };
    let swap = draft.private_producer(draft.input(node))?;
    let Op::Transpose(transpose) = &draft[swap].op else { return None };
    let grouping = draft.private_producer(draft.input(swap))?;
    let Op::Reshape(grouped) = &draft[grouping].op else { return None };
    let source = draft.input(grouping);
    let shape = draft.shape(source);
    let axis = transpose.axes.iter().enumerate().position(|(place, &axis)| place != axis)?;
    let (channels, groups) = (*shape.get(axis)?, grouped.shape[axis]);
    let is_shuffle = (1..=MAX_CHANNELS).contains(&channels)
        && groups > 1
        && shape == draft.shape(draft.output(node))
        && (grouped.shape[..].into(), transpose.axes[..].into()) == spelling(shape, axis, groups);
    if !is_shuffle || draft.is_foldable(source) {
        return None;
    }
    let indices = Tensor::from_slice([channels], &Vec::from_iter(order(channels, groups))).ok()?;
    let indices = draft.constant(indices.info().clone(), indices.into());
    draft.name_after(swap);
    draft.add(Gather::new().axis(axis), &[source, indices])
}

pub fn unwrap_shuffle(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let (Op::Gather(gather), &[source, indices]) = (&draft[node].op, &draft[node].inputs[..])
    else {
        return None;
    };
    let shape = Shape::from_slice(draft.shape(source));
    let channels = shape[gather.axis];
    if gather.batch_axes > 0 || !draft.is_constant(indices) || draft.shape(indices) != [channels] {
        return None;
    }
    let indices: &[i32] = bytemuck::try_cast_slice(draft.data(indices)?.bytes().ok()?).ok()?;
    let groups = channels.checked_div(usize::try_from(*indices.get(1)?).ok()?)?;
    if groups < 2
        || !channels.is_multiple_of(groups)
        || !order(channels, groups).eq(indices.iter().copied())
    {
        return None;
    }
    let (grouped, axes) = spelling(&shape, gather.axis, groups);
    let grouped = draft.reshape(source, &grouped)?;
    let swapped = draft.transpose(grouped, &axes)?;
    draft.reshape(swapped, &shape)
}

/// The shape for a shuffle's first reshape, and the permutation for its transpose.
fn spelling(shape: &[usize], axis: usize, groups: usize) -> (Shape, Shape) {
    let mut grouped = Shape::from_slice(shape);
    grouped[axis] /= groups;
    grouped.insert(axis, groups);
    let mut axes: Shape = (0..grouped.len()).collect();
    axes.swap(axis, axis + 1);
    (grouped, axes)
}

/// The input channel of each output channel: `0, 3, 1, 4, 2, 5` for 6 channels in 2 groups.
fn order(channels: usize, groups: usize) -> impl Iterator<Item = i32> {
    (0..channels).map(move |place| (place % groups * (channels / groups) + place / groups) as i32)
}
