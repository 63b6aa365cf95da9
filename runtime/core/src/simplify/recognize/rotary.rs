//! Recognises rotary embeddings in the form of Hugging Face's `rotate_half`:
//! `x * cos + concat(-second half of x, first half of x) * sin`.
//!
//! That is a rotation only if both halves of `cos` are equal, and both halves of `sin`.

use foldhash::HashMap;
use tenon_graph::Op;
use tenon_graph::layers::BinaryFunction::{Add, Mul};
use tenon_graph::layers::{Rotary, Slice, UnaryFunction};

use crate::simplify::draft::{Draft, NodeId, ValueId};

/// How many layers may lie between the doubled angles and their use.
const DEPTH: usize = 12;

/// Remembers which tables have equal halves, since every block of a model reads the same two.
#[derive(Default)]
pub struct Rotations(HashMap<ValueId, bool>);

impl Rotations {
    pub fn recognize(&mut self, draft: &mut Draft, node: NodeId) -> Option<ValueId> {
        let sum = draft.output(node);
        let (terms, &[_, _, _, depth]) = (draft.binary(sum, Add)?, draft.shape(sum)) else {
            return None;
        };
        let factors = |term| draft.binary(term, Mul).filter(|_| draft.readers(term) == 1);
        let [a, b] = [factors(terms[0])?, factors(terms[1])?];
        let (x, tables) = [[a, b], [b, a]].into_iter().find_map(|[plain, turned]| {
            let (x, sines) = in_both_orders(turned)
                .find_map(|[turned, sines]| Some((unturned(draft, turned)?, sines)))?;
            let [_, cosines] = in_both_orders(plain).find(|[first, _]| *first == x)?;
            Some((x, [cosines, sines]))
        })?;
        let &[rows, 1, steps, columns] = draft.shape(tables[0]) else { return None };
        if !draft.fits_f32(x)
            || columns != depth
            || draft.shape(tables[0]) != draft.shape(tables[1])
            || !tables.iter().all(|&table| self.has_equal_halves(draft, table))
        {
            return None;
        }
        let [cosines, sines] = tables.map(|table| {
            let half = Slice::new().starts(vec![0; 4]).steps(vec![1; 4]);
            let half = draft.add(half.sizes(vec![rows, 1, steps, depth / 2]), &[table])?;
            draft.reshape(half, &[rows, steps, depth / 2])
        });
        draft.add(Rotary::new(), &[x, cosines?, sines?])
    }

    /// Whether each row along the last axis is known to be its first half twice.
    fn has_equal_halves(&mut self, draft: &Draft, table: ValueId) -> bool {
        let halves = |mut value| {
            for _ in 0..DEPTH {
                if draft.is_foldable(value) {
                    let info = draft.info(value);
                    let size = info.shape().last()? * info.data_type().alignment();
                    let mut rows = draft.data(value)?.bytes().ok()?.chunks(size.max(1));
                    return Some(rows.all(|row| row[..size / 2] == row[size / 2..]));
                }
                let node = &draft[draft.producer(value)?];
                if let (Op::Concat(concat), [first, second]) = (&node.op, &node.inputs[..]) {
                    return Some(first == second && concat.axis + 1 == draft.shape(value).len());
                }
                value = source_of_rows(draft, value)?;
            }
            None
        };
        *self.0.entry(table).or_insert_with(|| halves(table).unwrap_or(false))
    }
}

fn in_both_orders([a, b]: [ValueId; 2]) -> impl Iterator<Item = [ValueId; 2]> {
    [[a, b], [b, a]].into_iter()
}

/// `x`, if `value` is `rotate_half(x)`.
fn unturned(draft: &Draft, value: ValueId) -> Option<ValueId> {
    let node = &draft[draft.private_producer(value)?];
    let (Op::Concat(concat), &[negated, first]) = (&node.op, &node.inputs[..]) else { return None };
    let (second, half) = (draft.unary(negated, UnaryFunction::Neg)?, *draft.shape(first).last()?);
    let whole = |part: ValueId, start: usize| {
        let node = draft.producer(part)?;
        let Op::Slice(slice) = &draft[node].op else { return None };
        let is_half = slice.starts == [0, 0, 0, start] && slice.steps == [1; 4];
        (is_half && slice.sizes[3] == half).then(|| draft.input(node))
    };
    let x = whole(first, 0)?;
    (concat.axis == 3 && whole(second, half)? == x && draft.shape(x) == draft.shape(value))
        .then_some(x)
}

/// The float tensor that `value` is made from, if that keeps the elements of a row in their places
/// and treats them all alike.
fn source_of_rows(draft: &Draft, value: ValueId) -> Option<ValueId> {
    let (node, last) = (draft.producer(value)?, draft.shape(value).len().checked_sub(1)?);
    let input = *draft[node].inputs.first()?;
    let source = match &draft[node].op {
        Op::Unary(_) | Op::Cast(_) | Op::Reshape(_) => input,
        Op::Transpose(transpose) if transpose.axes[last] == last => input,
        Op::Slice(slice) if slice.steps[last] == 1 => input,
        Op::Gather(gather) if gather.axis + 1 < draft.shape(input).len() => input,
        _ => draft.scaled(value)?.0,
    };
    (draft.fits_f32(source) && draft.shape(source).last() == draft.shape(value).last())
        .then_some(source)
}
