//! Which rules each pass consists of, and in what order a node is offered to them.

use tenon_graph::Op;

use super::common::Seen;
use super::draft::{Draft, NodeId, ValueId, Values};
use super::fuse::{activation, channels, context, matrix, padding};
use super::layout::{Merger, unwrap_shuffle, wrap_shuffle};
use super::recognize::rotary::Rotations;
use super::recognize::{attention, functions, norm, squares};
use super::{Pass, identities, quantized, selection};

/// Returns a replacement for a node's only output, or `None` if the rule does not match.
type Rule = fn(&mut Draft, NodeId) -> Option<ValueId>;

/// These rules also apply to layers on constants, where they save a copy of the weights.
const TIDYING: &[(Pass, Rule)] = &[
    (Pass::Identities, identities::drop_idle),
    (Pass::Identities, identities::drop_empty_parts),
    (Pass::Identities, identities::drop_broadcasts),
    (Pass::Identities, identities::cheapen_arithmetic),
    (Pass::Quantized, quantized::cancel_relabelling),
    (Pass::Quantized, quantized::gather_first),
];

/// Rules for whole patterns come first, since a smaller fusion could break up such a pattern.
const FUSING: &[(Pass, Rule)] = &[
    (Pass::Quantized, quantized::fuse_quantize),
    (Pass::Quantized, quantized::keep_weights_quantized),
    (Pass::Functions, functions::recognize_function),
    (Pass::LayerNorm, norm::recognize_mean),
    (Pass::LayerNorm, norm::recognize_norm),
    (Pass::LayerNorm, norm::recognize_distributed_norm),
    (Pass::Attention, attention::recognize_attention),
    (Pass::SelectMasks, attention::recognize_selecting_attention),
    (Pass::Attention, attention::share_groups),
    (Pass::MatrixProducts, matrix::to_fully_connected),
    (Pass::MatrixProducts, matrix::absorb_transposes),
    (Pass::ChannelArithmetic, channels::fuse_batch_norm),
    (Pass::ChannelArithmetic, channels::fuse_arithmetic_after),
    (Pass::ChannelArithmetic, channels::fuse_arithmetic_before),
    (Pass::Padding, padding::fuse_pad),
    (Pass::Activations, activation::clamp_extremum),
    (Pass::Activations, activation::fuse_clamp),
    (Pass::MatrixProducts, context::split_off_context),
    (Pass::Selections, selection::select_first),
];

/// The rules of the passes that are on, with what they remember during one sweep.
pub(super) struct Rules {
    seen: Option<Seen>,
    merger: Option<Merger>,
    rotations: Option<Rotations>,
    tidying: Vec<Rule>,
    fusing: Vec<Rule>,
}

impl Rules {
    pub fn before_layout(is_on: impl Fn(Pass) -> bool) -> Self {
        Self::new(is_on, &[(Pass::Layout, wrap_shuffle)])
    }

    pub fn after_layout(is_on: impl Fn(Pass) -> bool) -> Self {
        // `widen_squares` runs in the second sweep, so that `LayerNorm` is recognised first.
        Self::new(
            is_on,
            &[(Pass::Layout, unwrap_shuffle), (Pass::LayerNorm, squares::widen_squares)],
        )
    }

    fn new(is_on: impl Fn(Pass) -> bool, own: &[(Pass, Rule)]) -> Self {
        let enabled = |rules: &[(Pass, Rule)]| {
            rules.iter().filter(|(pass, _)| is_on(*pass)).map(|&(_, rule)| rule).collect()
        };
        Self {
            seen: is_on(Pass::CommonSubexpressions).then(Seen::default),
            merger: is_on(Pass::Layout).then(Merger::default),
            rotations: is_on(Pass::Attention).then(Rotations::default),
            tidying: enabled(TIDYING),
            fusing: enabled(&[FUSING, own].concat()),
        }
    }

    pub fn apply(&mut self, draft: &mut Draft, node: NodeId) -> Option<Values> {
        // A custom layer may not be deterministic, so even duplicates must stay.
        if matches!(draft[node].op, Op::Custom(_)) {
            return None;
        }
        if let Some(value) = self.replace_single(draft, node) {
            return Some(Values::from_slice(&[value]));
        }
        self.seen.as_mut()?.twin(draft, node)
    }

    fn replace_single(&mut self, draft: &mut Draft, node: NodeId) -> Option<ValueId> {
        let &[output] = &draft[node].outputs[..] else { return None };
        let fits = |draft: &Draft, value| draft.info(value) == draft.info(output);
        if let Some(value) = self.merger.as_mut().and_then(|merger| merger.merge(draft, node))
            && fits(draft, value)
        {
            return Some(value);
        }
        if !draft.is_foldable(output)
            && let Some(value) = self.rotations.as_mut().and_then(|it| it.recognize(draft, node))
            && fits(draft, value)
        {
            return Some(value);
        }
        let fusing = if draft.is_foldable(output) { &[] } else { &self.fusing[..] };
        self.tidying.iter().chain(fusing).find_map(|rule| {
            draft.name_after(node);
            rule(draft, node).filter(|&value| fits(draft, value))
        })
    }
}
