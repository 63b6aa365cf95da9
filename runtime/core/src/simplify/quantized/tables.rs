//! Moves a `Gather` before the `Dequantize` or `Cast` of a table, so that the table stays small.

use tenon_graph::layers::{BinaryFunction, Cast, Dequantize, Gather};
use tenon_graph::{DataType, Granularity, Op, Quantization, Shape, TensorInfo};

use crate::simplify::draft::{Draft, NodeId, ValueId};

pub fn gather_first(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::Gather(gather) = &draft[node].op else { return None };
    let (gather, &[wide, indices]) = (gather.clone(), &draft[node].inputs[..]) else { return None };
    let widening =
        draft.producer(wide).filter(|_| draft.is_foldable(wide) && gather.batch_axes == 0)?;
    let op @ (Op::Dequantize(_) | Op::Cast(_)) = draft[widening].op.clone() else { return None };
    let (table, output) = (draft.input(widening), draft.output(node));
    // The number of indices is ignored, so that plans for all shapes share the same table.
    if draft.info(table).byte_size() >= draft.info(wide).byte_size() {
        return None;
    }
    if gather.dequantizes(draft.info(table)) {
        if !matches!(op, Op::Dequantize(_)) {
            return None;
        }
        let rows = draft.add(gather, &[table, indices])?;
        return draft.cast(rows, draft.data_type(output));
    }
    let label = draft.info(table).quantization().cloned();
    let rows = match (&op, label.as_ref().map(|label| (label, label.granularity()))) {
        (Op::Dequantize(_), Some((label, Granularity::Axis(axis)))) => {
            let bare = draft.relabel(table, None)?;
            let rows = draft.add(gather.clone(), &[bare, indices])?;
            if axis == gather.axis {
                return scale_rows(draft, rows, label, &gather, indices);
            }
            let added = draft.shape(indices).len();
            let axis = if axis < gather.axis { axis } else { axis + added - 1 };
            draft.relabel(rows, Some(label.along(axis)))?
        }
        _ => draft.add(gather, &[table, indices])?,
    };
    draft.name_after(widening);
    draft.add_like(op, &[rows], output)
}

/// Dequantizes rows with per-row scales, by gathering the scales with the same indices.
fn scale_rows(
    draft: &mut Draft,
    rows: ValueId,
    label: &Quantization,
    gather: &Gather,
    indices: ValueId,
) -> Option<ValueId> {
    let count = label.scales().len();
    let mut shape = Shape::from_elem(1, draft.shape(rows).len() + 1 - draft.shape(indices).len());
    shape[gather.axis] = count;
    let mut look_up = |stored: i32, scales: Vec<f32>, zero_points: Vec<i32>| {
        let label = Quantization::new(Granularity::Axis(gather.axis), scales, zero_points);
        let filled = draft.filled(&shape, stored)?;
        let labelled = draft.relabel(filled, Some(label))?;
        let column = draft.add(Dequantize::new(), &[labelled])?;
        draft.add(gather.clone(), &[column, indices])
    };
    let scales = look_up(1, label.scales().into(), vec![0; count])?;
    let is_symmetric = label.zero_points().iter().all(|&zero_point| zero_point == 0);
    let offsets = if is_symmetric {
        None
    } else {
        Some(look_up(0, vec![1.0; count], label.zero_points().into())?)
    };
    let floats = TensorInfo::new(DataType::Float32, draft.shape(rows));
    let mut rows = draft.add_as(Cast::new(), &[rows], floats)?;
    if let Some(offsets) = offsets {
        rows = draft.add(BinaryFunction::Add, &[rows, offsets])?;
    }
    draft.add(BinaryFunction::Mul, &[rows, scales])
}
