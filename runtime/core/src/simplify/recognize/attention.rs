//! Recognises `softmax(scale * Q * Kᵀ + mask) * V`, working back from the second `MatMul`.

use smallvec::SmallVec;
use tenon_graph::layers::{Attention, MatMul, UnaryFunction};
use tenon_graph::{DataType, Op, Shape};

use super::counted::Counted;
use super::mask::{self, Mask};
use crate::simplify::draft::{Draft, NodeId, ValueId, Values};
use crate::simplify::fuse::matrix::swapped;
use crate::simplify::layout::View;

/// How many layers may lie between the first `MatMul` and the softmax.
const DEPTH: u32 = 16;

/// Attention whose masks, if any, are added.
pub fn recognize_attention(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    recognize(draft, node, false)
}

/// Attention with a mask that is a `Select` on the scores.
pub fn recognize_selecting_attention(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    recognize(draft, node, true)
}

fn recognize(draft: &mut Draft, node: NodeId, selects: bool) -> Option<ValueId> {
    let (Op::MatMul(mixing), &[weights, values]) = (&draft[node].op, &draft[node].inputs[..])
    else {
        return None;
    };
    if mixing.transpose_a || !draft.fits_f32(weights) {
        return None;
    }
    let values_are_swapped = mixing.transpose_b;
    let (softmax, is_guarded) = softmax(draft, weights)?;
    let Op::Softmax(layer) = &draft[softmax].op else { return None };
    let logits = draft.input(softmax);
    let counted = Counted::of(draft, logits, values).filter(|_| !values_are_swapped);
    let (logits, values) = counted.map_or((logits, values), |it| (it.scores, it.values));
    let mut scores = Scores::of(draft, logits, DEPTH)?;
    if layer.log
        || selects != matches!(scores.masks.first(), Some(Mask::Replaced { .. }))
        || layer.axis + 1 != draft.shape(logits).len()
        || (layer.beta != 1.0 && !scores.masks.is_empty())
    {
        return None;
    }
    scores = scores.times(layer.beta);

    // Masks broadcast, so they decide how the leading axes divide into batches and heads.
    let shape = Shape::from_slice(draft.shape(scores.masked.unwrap_or(weights)));
    let &[.., length, sources] = &shape[..] else { return None };
    let heads = shape.len().checked_sub(3).map_or(1, |axis| shape[axis]);
    let batch = shape[..shape.len().saturating_sub(3)].iter().product();
    let [queries, keys] =
        [0, 1].map(|side| scores.unscaled(draft, draft[scores.node].inputs[side]));
    let queries = matrices(draft, queries, scores.product.transpose_a, [batch, heads])?;
    // In multi-query attention the products broadcast one group's keys and values to all heads.
    let has_one_group = |value| draft.shape(value).len() == 4 && draft.shape(value)[1] == 1;
    let groups = if has_one_group(keys) && has_one_group(values) { 1 } else { heads };
    let keys = matrices(draft, keys, !scores.product.transpose_b, [batch, groups])?;
    let values = matrices(draft, values, values_are_swapped, [batch, groups])?;
    if !scores.scale.is_normal() || !scores.cap.is_none_or(f32::is_normal) || length * sources == 0
    {
        return None;
    }

    draft.name_after(softmax);
    let mut inputs = Values::from_slice(&[queries, keys, values]);
    let terms = scores.masks.iter().map(|mask| mask.term());
    let mut data_type = draft.common_type(&Values::from_iter(inputs.iter().copied().chain(terms)));
    // Widening a 16-bit cache for the sake of its mask would take time for every unused row.
    let stored = draft.data_type(keys);
    if let (Some(_), &[Mask::Added(mask)]) = (counted, &scores.masks[..])
        && inputs.iter().chain([&mask]).all(|&it| fits_exactly(draft, it, stored))
    {
        data_type = stored;
    }
    for input in &mut inputs {
        *input = draft.cast(*input, data_type)?;
    }
    // The causal flag would place the last query at the last counted key, and not where a mask does.
    let size = counted.is_none().then_some([length, sources]);
    let (mask, causal) = mask::combine(draft, &scores.masks, size, data_type)?;
    inputs.extend(mask);
    if let Some(Counted { count, .. }) = counted {
        let count = draft.reshape(count, &[1])?;
        inputs.push(draft.broadcast(count, &[batch])?);
    }
    let attention = Attention::new().scale(scores.scale).causal(causal).counted(counted.is_some());
    let attention = attention.soft_cap(scores.cap.unwrap_or(0.0)).zeroes_nan_weights(is_guarded);
    let result = draft.add(attention, &inputs)?;
    let result = draft.cast(result, draft.data_type(weights))?;
    draft.reshape(result, &Shape::from_slice(draft.shape(draft.output(node))))
}

/// Whether `value` is known to lose nothing in the float type `to`.
fn fits_exactly(draft: &Draft, value: ValueId, to: DataType) -> bool {
    let is_in_any_type = |term| [0.0, f32::NEG_INFINITY].map(Some).contains(&draft.scalar(term));
    let selects_such_terms = draft.producer(value).is_some_and(|node| {
        matches!(draft[node].op, Op::Select(_))
            && draft[node].inputs[1..].iter().copied().all(is_in_any_type)
    });
    let mut forms = [value].into_iter().chain(draft.cast_source(value));
    selects_such_terms || forms.any(|form| draft.data_type(form) == to)
}

/// The producer of `weights`, which should be a softmax, and whether a *guard* follows it:
/// `Select(IsNan(w), 0, w)`. `None` if the weights have other readers.
fn softmax(draft: &Draft, weights: ValueId) -> Option<(NodeId, bool)> {
    let weights = (0..DEPTH).fold(weights, |value, _| recast(draft, value).unwrap_or(value));
    let node = draft.private_producer(weights)?;
    let (Op::Select(_), &[test, zero, raw]) = (&draft[node].op, &draft[node].inputs[..]) else {
        return Some((node, false));
    };
    let is_guard = draft.unary(test, UnaryFunction::IsNan) == Some(raw)
        && (draft.readers(test), draft.readers(raw)) == (1, 2)
        && draft.scalar(zero) == Some(0.0);
    is_guard.then_some((draft.producer(raw)?, true))
}

/// `x`, if `value` has one reader and is a float cast of `x`, or a reshape of its leading axes.
fn recast(draft: &Draft, value: ValueId) -> Option<ValueId> {
    if let Some(source) = draft.cast_source(value).filter(|_| draft.readers(value) == 1) {
        return Some(source);
    }
    let node = draft.private_producer(value).filter(|&n| matches!(draft[n].op, Op::Reshape(_)))?;
    let matrix = |value| draft.shape(value).last_chunk::<2>();
    (matrix(draft.input(node))? == matrix(value)?).then(|| draft.input(node))
}

/// The attention scores: a `MatMul`, scaled, capped and then masked, that nothing else reads.
struct Scores {
    node: NodeId,
    product: MatMul,
    scale: f32,
    cap: Option<f32>,
    masks: SmallVec<[Mask; 2]>,
    /// The scores in the shape in which they meet the masks.
    masked: Option<ValueId>,
}

impl Scores {
    fn of(draft: &Draft, value: ValueId, depth: u32) -> Option<Self> {
        let node = draft.private_producer(value)?;
        if let Op::MatMul(product) = &draft[node].op {
            let (product, masks) = (product.clone(), SmallVec::new());
            return Some(Self { node, product, scale: 1.0, cap: None, masks, masked: None });
        }
        let depth = depth.checked_sub(1)?;
        if let Some(source) = recast(draft, value) {
            return Self::of(draft, source, depth);
        }
        if let Some((source, by)) = draft.scaled(value) {
            let scores = Self::of(draft, source, depth).filter(|scores| scores.masks.is_empty())?;
            return Some(scores.times(by));
        }
        if let Some(source) = draft.unary(value, UnaryFunction::Tanh) {
            let scores = Self::of(draft, source, depth)?;
            let is_bare = scores.masks.is_empty() && scores.cap.is_none();
            return is_bare.then_some(Self { cap: Some(1.0), ..scores });
        }
        Mask::readings(draft, value)?.into_iter().find_map(|(source, mask)| {
            let mut scores = Self::of(draft, source, depth)?;
            let is_alike = |other| draft.shape(other) == draft.shape(value);
            let fits = is_alike(source) && scores.masked.is_none_or(is_alike);
            // A mask that replaces scores would also replace what an earlier mask added to them.
            let is_in_order = scores.masks.is_empty() || matches!(mask, Mask::Added(_));
            scores.masks.push(mask);
            (fits && is_in_order).then_some(Self { masked: Some(value), ..scores })
        })
    }

    /// A factor after the cap scales the cap too: `c * tanh(x)` is `c * x` with a cap of `|c|`.
    fn times(self, factor: f32) -> Self {
        Self { scale: self.scale * factor, cap: self.cap.map(|cap| cap * factor.abs()), ..self }
    }

    /// If the queries or keys are `x * c`, moves `c` into the scale and returns `x`.
    fn unscaled(&mut self, draft: &Draft, value: ValueId) -> ValueId {
        let Some((source, by)) = draft.scaled(value) else { return value };
        self.scale *= by;
        source
    }
}

/// `value` as `[batch, heads, rows, columns]`. With `swap` the last two axes are transposed, and
/// the result is `None` if that would add a transpose at run time.
fn matrices(
    draft: &mut Draft,
    mut value: ValueId,
    swap: bool,
    leading: [usize; 2],
) -> Option<ValueId> {
    if swap {
        let (view, shape) = swapped(draft, value);
        if view.moves_data()
            && !draft.is_foldable(value)
            && !(view.transposes > 1 && View::of(draft, value).moves_data())
        {
            return None;
        }
        value = view.emit(draft, &shape)?;
    }
    let (own, &[rows, columns]) = draft.shape(value).split_last_chunk()?;
    let is_broadcast = own.iter().product::<usize>() != leading[0] * leading[1];
    (!is_broadcast).then(|| draft.reshape(value, &[leading[0], leading[1], rows, columns]))?
}

/// Grouped-query attention: exporters repeat a group's keys and values for each head. This removes
/// the repetition, since `Attention` shares them among the heads itself.
pub fn share_groups(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::Attention(_) = draft[node].op else { return None };
    let mut inputs = draft[node].inputs.clone();
    let mut unrepeat = |value| {
        let view = View::of(draft, value);
        let source = draft.unbroadcast(view.root).filter(|_| !view.moves_data())?;
        let (
            &[batch, groups, 1, rows, columns],
            &[b, g, _, r, c],
            &[own_batch, _, own_rows, own_columns],
        ) = (draft.shape(source), draft.shape(view.root), draft.shape(value))
        else {
            return None;
        };
        let shape = [batch, groups, rows, columns];
        let fits =
            shape == [b, g, r, c] && [batch, rows, columns] == [own_batch, own_rows, own_columns];
        fits.then(|| draft.reshape(source, &shape))?
    };
    (inputs[1], inputs[2]) = (unrepeat(inputs[1])?, unrepeat(inputs[2])?);
    draft.add(draft[node].op.clone(), &inputs)
}
