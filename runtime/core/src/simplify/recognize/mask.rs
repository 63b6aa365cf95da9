//! Converts attention masks to what `Attention` takes: one additive mask, or the causal flag.

use smallvec::{SmallVec, smallvec};
use tenon_graph::layers::{Attention, BinaryFunction, Select};
use tenon_graph::{DataType, Op, Shape};

use crate::simplify::draft::{Draft, ValueId};
use crate::simplify::folding::SMALL;

#[derive(Clone, Copy)]
pub enum Mask {
    Added(ValueId),
    /// Scores become `with` where `condition` is `when`.
    Replaced {
        condition: ValueId,
        when: bool,
        with: ValueId,
    },
}

impl Mask {
    /// Each way to interpret `value` as `(scores, mask)`. Either operand could be the scores.
    pub fn readings(draft: &Draft, value: ValueId) -> Option<SmallVec<[(ValueId, Self); 2]>> {
        if let Some([a, b]) = draft.binary(value, BinaryFunction::Add) {
            return Some(smallvec![(a, Self::Added(b)), (b, Self::Added(a))]);
        }
        let node = &draft[draft.producer(value)?];
        let (Op::Select(_), &[condition, set, unset]) = (&node.op, &node.inputs[..]) else {
            return None;
        };
        let reading = |(scores, when, with)| {
            let with = draft.unbroadcast(with).unwrap_or(with);
            (draft.scalar(with)? <= Attention::HIDING_MASK)
                .then_some((scores, Self::Replaced { condition, when, with }))
        };
        Some([(set, false, unset), (unset, true, set)].into_iter().filter_map(reading).collect())
    }

    /// A value of the mask's type.
    pub fn term(self) -> ValueId {
        let (Self::Added(term) | Self::Replaced { with: term, .. }) = self;
        term
    }

    /// The mask in additive form, with four axes.
    fn additive(self, draft: &mut Draft) -> Option<ValueId> {
        let mask = match self {
            Self::Added(mask) => draft.unbroadcast(mask).unwrap_or(mask),
            Self::Replaced { condition, when, with } => {
                let zero = draft.filled(&Shape::from_slice(draft.shape(with)), 0.0f32)?;
                let zero = draft.cast(zero, draft.data_type(with))?;
                let [set, unset] = if when { [with, zero] } else { [zero, with] };
                draft.add(Select::new(), &[condition, set, unset])?
            }
        };
        let mut shape = Shape::from_elem(1, 4usize.checked_sub(draft.shape(mask).len())?);
        shape.extend_from_slice(draft.shape(mask));
        draft.reshape(mask, &shape)
    }
}

/// The mask to add, if any, and whether attention is causal. `size` counts queries and keys, and
/// without it no mask becomes the causal flag.
pub fn combine(
    draft: &mut Draft,
    masks: &[Mask],
    size: Option<[usize; 2]>,
    data_type: DataType,
) -> Option<(Option<ValueId>, bool)> {
    let (mut sum, mut causal) = (None, false);
    for &mask in masks {
        let mask = mask.additive(draft)?;
        let (wide, mask) = (draft.widen(mask)?, draft.cast(mask, data_type)?);
        let known =
            (draft.info(mask).element_count() <= SMALL).then(|| draft.floats(wide)).flatten();
        if known.is_some_and(|terms| terms.iter().all(|&term| term == 0.0)) {
            continue;
        }
        // Only a lone mask becomes the flag. If two masks together hide all of a query's keys,
        // their finite values decide the result, and the flag would change that.
        if masks.len() == 1
            && let Some(size) = size
            && draft.shape(mask)[2..] == size
            && known.is_some_and(|terms| is_causal(terms, size))
        {
            causal = true;
            continue;
        }
        sum = Some(match sum {
            Some(sum) => draft.add(BinaryFunction::Add, &[sum, mask])?,
            None => mask,
        });
    }
    Some((sum, causal))
}

fn is_causal(terms: &[f32], [queries, keys]: [usize; 2]) -> bool {
    queries <= keys
        && terms.chunks(keys).zip((0..queries).cycle()).all(|(row, query)| {
            let (seen, hidden) = row.split_at(query + keys - queries + 1);
            seen.iter().all(|&term| term == 0.0)
                && hidden.iter().all(|&term| term <= Attention::HIDING_MASK)
        })
}
