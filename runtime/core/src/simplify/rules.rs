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

/// A rule with its pass, and a test of the kinds of node at which it can match. Most nodes are of
/// a kind that few rules want, and every new shape is simplified again.
type Entry = (Pass, Rule, fn(&Op) -> bool);

macro_rules! at {
    ($($kind:ident)|+) => {
        |op| matches!(op, $(Op::$kind(_))|+)
    };
}

const ANYWHERE: fn(&Op) -> bool = |_| true;

/// These rules also apply to layers on constants, where they save a copy of the weights.
const TIDYING: &[Entry] = &[
    (Pass::Identities, identities::drop_idle, ANYWHERE),
    (Pass::Identities, identities::drop_empty_result, ANYWHERE),
    (Pass::Identities, identities::drop_empty_parts, at!(Concat)),
    (Pass::Identities, identities::drop_broadcasts, at!(Binary | Compare | Select)),
    (Pass::Identities, identities::cheapen_arithmetic, at!(Binary)),
    (Pass::Quantized, quantized::cancel_relabelling, at!(Cast)),
    (Pass::Quantized, quantized::gather_first, at!(Gather)),
];

/// Rules for whole patterns come first, since a smaller fusion could break up such a pattern.
const FUSING: &[Entry] = &[
    (Pass::Quantized, quantized::fuse_quantize, at!(Quantize)),
    (Pass::Quantized, quantized::keep_weights_quantized, at!(FullyConnected)),
    (Pass::Functions, functions::recognize_function, at!(Binary)),
    (Pass::LayerNorm, norm::recognize_mean, at!(Binary)),
    (Pass::LayerNorm, norm::recognize_norm, at!(Binary)),
    (Pass::LayerNorm, norm::recognize_distributed_norm, at!(Binary)),
    (Pass::Attention, attention::recognize_attention, at!(MatMul)),
    (Pass::SelectMasks, attention::recognize_selecting_attention, at!(MatMul)),
    (Pass::Attention, attention::share_groups, at!(Attention)),
    (Pass::MatrixProducts, matrix::to_fully_connected, at!(MatMul)),
    (Pass::MatrixProducts, matrix::absorb_transposes, at!(MatMul)),
    (Pass::ChannelArithmetic, channels::fuse_batch_norm, at!(BatchNorm)),
    (Pass::ChannelArithmetic, channels::fuse_arithmetic_after, at!(Binary)),
    (Pass::ChannelArithmetic, channels::fuse_arithmetic_before, at!(Conv2d | DepthwiseConv2d)),
    (Pass::Padding, padding::fuse_pad, ANYWHERE),
    (Pass::Activations, activation::clamp_extremum, at!(Binary)),
    (Pass::Activations, activation::fuse_clamp, at!(Clamp)),
    (Pass::MatrixProducts, context::split_off_context, at!(Conv2d)),
    (Pass::Selections, selection::select_first, at!(Gather | Slice)),
];

/// The rules of the passes that are on, with what they remember during one sweep.
pub(super) struct Rules {
    seen: Option<Seen>,
    merger: Option<Merger>,
    rotations: Option<Rotations>,
    /// The tidying rules, and the fusing rules.
    enabled: [Vec<Entry>; 2],
    /// By layer kind, once a node has had it: the enabled rules that can match there.
    by_kind: Vec<Option<[Vec<Rule>; 2]>>,
}

impl Rules {
    pub fn before_layout(is_on: impl Fn(Pass) -> bool) -> Self {
        Self::new(is_on, &[(Pass::Layout, wrap_shuffle, at!(Reshape))])
    }

    pub fn after_layout(is_on: impl Fn(Pass) -> bool) -> Self {
        // `widen_squares` runs in the second sweep, so that `LayerNorm` is recognised first.
        Self::new(
            is_on,
            &[
                (Pass::Layout, unwrap_shuffle, at!(Gather)),
                (Pass::LayerNorm, squares::widen_squares, at!(Unary | Binary)),
            ],
        )
    }

    fn new(is_on: impl Fn(Pass) -> bool, own: &[Entry]) -> Self {
        let enabled =
            |rules: &[Entry]| rules.iter().filter(|(pass, ..)| is_on(*pass)).copied().collect();
        Self {
            seen: is_on(Pass::CommonSubexpressions).then(Seen::default),
            merger: is_on(Pass::Layout).then(Merger::default),
            rotations: is_on(Pass::Attention).then(Rotations::default),
            enabled: [enabled(TIDYING), enabled(&[FUSING, own].concat())],
            by_kind: Vec::new(),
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
        let [tidying, fusing] = self.rules_for(&draft[node].op);
        let fusing = if draft.is_foldable(output) { &[] } else { &fusing[..] };
        tidying.iter().chain(fusing).find_map(|rule| {
            draft.name_after(node);
            rule(draft, node).filter(|&value| fits(draft, value))
        })
    }

    fn rules_for(&mut self, op: &Op) -> &[Vec<Rule>; 2] {
        let kind = op.schema().kind as usize;
        if self.by_kind.len() <= kind {
            self.by_kind.resize(kind + 1, None);
        }
        let matching = |entries: &Vec<Entry>| {
            entries.iter().filter(|(.., can_match)| can_match(op)).map(|entry| entry.1).collect()
        };
        self.by_kind[kind].get_or_insert_with(|| self.enabled.each_ref().map(matching))
    }
}
