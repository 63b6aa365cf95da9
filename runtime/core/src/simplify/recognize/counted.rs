//! Recognises how spelt-out attention leaves out the unused rows of a cache.
//!
//! With `filled = [0, 1, ..] < count` along the keys, the softmax reads
//! `Select(filled, scores, -inf)` and the second `MatMul` reads `Select(filled, values, 0)`.

use tenon_graph::layers::Comparison;
use tenon_graph::{DataType, Op};

use crate::simplify::draft::{Draft, ValueId};
use crate::simplify::layout::View;

#[derive(Clone, Copy)]
pub struct Counted {
    /// The scores and the values before their `Select`s.
    pub scores: ValueId,
    pub values: ValueId,
    /// One `Int32`.
    pub count: ValueId,
}

impl Counted {
    pub fn of(draft: &Draft, scores: ValueId, values: ValueId) -> Option<Self> {
        draft.private_producer(scores)?;
        let (scores, count) = filled_part(draft, scores, 1, f32::NEG_INFINITY)?;
        let (values, other_count) = filled_part(draft, values, 2, 0.0)?;
        (count == other_count).then_some(Self { scores, values, count })
    }
}

/// `x` and the count, if `value` is `x` with `filler` from that count on, along the axis that is
/// `from_end` before the end of its shape.
fn filled_part(
    draft: &Draft,
    value: ValueId,
    from_end: usize,
    filler: f32,
) -> Option<(ValueId, ValueId)> {
    let select = &draft[draft.producer(value)?];
    let (Op::Select(_), &[filled, kept, other]) = (&select.op, &select.inputs[..]) else {
        return None;
    };
    let compare = &draft[draft.producer(filled)?];
    let (Op::Compare(layer), &[numbers, count]) = (&compare.op, &compare.inputs[..]) else {
        return None;
    };
    let (shape, info) = (draft.shape(value), draft.info(numbers));
    let axis = shape.len().checked_sub(from_end)?;
    let fits = layer.comparison == Comparison::Less
        && draft.scalar(other) == Some(filler)
        && draft.shape(kept) == shape
        && (info.data_type(), draft.info(count).element_count()) == (DataType::Int32, 1)
        && !draft.is_quantized(numbers)
        && !draft.is_quantized(count)
        && [info.shape()[axis], info.element_count()] == [shape[axis]; 2];
    let numbers = fits.then(|| draft.data(numbers))??.bytes().ok()?.as_chunks().0;
    let counts_up =
        numbers.iter().zip(0..).all(|(&bytes, index)| i32::from_ne_bytes(bytes) == index);
    counts_up.then(|| (kept, View::of(draft, count).root))
}
