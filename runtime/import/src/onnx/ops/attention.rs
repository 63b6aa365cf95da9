//! ONNX's `Attention`, and the building blocks of every attention operator.
//!
//! Shapes use `B` for the batch, `H` for query heads, `G` for key and value heads (*groups*), `L`
//! for queries and `S` for keys. A masked key is *hidden*, and any other is *seen*. A query's
//! *place* is its position in the sequence of keys.

use tenon_graph::layers::{
    Attention, BinaryFunction, Comparison, MatMul, ReduceFunction, UnaryFunction,
};
use tenon_graph::{DataType, TensorId};

use super::activation::softmax;
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::onnx::call::{Call, tensor};
use crate::onnx::node::Node;
use crate::onnx::program::{Body, Lowering, Value, layers};

pub(super) const OPERATORS: &[Operator] = &[op("Attention", 23, 3..=7, attention).outputs(4)];
pub(super) const PREVIEW: &[Operator] = &[op("FlexAttention", 1, 3..=3, flex_attention)];

/// Queries `[B, H, L, D]`, keys `[B, G, S, D]` and values `[B, G, S, E]`, with their settings.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub queries: TensorId,
    pub keys: TensorId,
    pub values: TensorId,
    /// By default `1 / sqrt(D)`.
    pub scale: Option<f32>,
    /// The soft cap: scores become `cap * tanh(score / cap)`. 0 means none.
    pub cap: f32,
    /// Added to the scores. A key that gets minus infinity is hidden, whatever it holds.
    pub mask: Option<TensorId>,
    /// If set, query `i` sees only the keys up to `i` plus this.
    pub causal: Option<usize>,
    /// `Int32` `[B]`: how many keys each row has, if some are unused. Places move back with it, so
    /// that the last query keeps its distance from the last key.
    pub counts: Option<TensorId>,
    /// If it is not 0, a query sees only this many keys up to its own, which is among the last keys.
    pub window: usize,
    /// Whether the mask might hide every key from a query. The result for such a query is 0.
    pub may_hide_all: bool,
}

impl Heads {
    pub fn new(c: &mut Call, mut operands: [TensorId; 3], scale: Option<f32>) -> Result<Self> {
        c.follow_growth(&mut operands)?;
        let [queries, keys, values] = operands;
        let (mask, causal, mut counts) = Default::default();
        if c.grows(keys, 2) {
            let (count, batch) = (c.filled_count(keys, 2, 1)?, c.size(keys, 0)?);
            counts = Some(c.broadcast_to(count, &[batch])?);
        }
        let (cap, window, may_hide_all) = (0.0, 0, false);
        Ok(Self { queries, keys, values, scale, cap, mask, causal, counts, window, may_hide_all })
    }

    /// Adds the caller's own mask to the scores.
    pub fn add_mask(&mut self, c: &mut Call, mask: TensorId) -> Result<()> {
        let (mask, earlier) = (c.raise_rank(mask, 4)?, self.mask);
        let mask = c.cast_like(mask, self.queries)?;
        (self.mask, self.may_hide_all) = (Some(c.offset(mask, earlier)?), true);
        Ok(())
    }

    /// Hides the keys where `is_seen` is not set.
    pub fn hide(&mut self, c: &mut Call, is_seen: TensorId) -> Result<()> {
        let mask = self.mask.map_or_else(|| c.full_like(self.queries, &[1; 4], 0.0), Ok)?;
        self.mask = Some(c.keep(is_seen, mask, f64::NEG_INFINITY)?);
        Ok(())
    }

    /// Hides the keys that lie more than `left` before each query's place, or more than `right`
    /// after it. The places are `[B or 1, 1, L, 1]`.
    pub fn hide_outside(
        &mut self,
        c: &mut Call,
        places: TensorId,
        [left, right]: [Option<usize>; 2],
    ) -> Result<()> {
        let sides =
            [(left, -1.0, Comparison::GreaterOrEqual), (right, 1.0, Comparison::LessOrEqual)];
        for (reach, direction, is_within) in sides {
            let Some(reach) = reach else { continue };
            let edge = c.plus(places, direction * reach.min(i32::MAX as usize) as f64)?;
            let numbers = self.key_numbers(c)?;
            let is_seen = c.test(numbers, is_within, edge)?;
            self.hide(c, is_seen)?;
        }
        Ok(())
    }

    /// The places of queries that follow `past` keys when no key is unused.
    pub fn places_after(&self, c: &mut Call, past: f64) -> Result<TensorId> {
        let steps = c.count_along(DataType::Int64, c.size(self.queries, 2)?, 2, 4)?;
        let Some(counts) = self.counts else { return c.plus(steps, past) };
        let counts = c.cast(counts, DataType::Int64)?;
        let (counts, sources) = (c.along(counts, 0, 4)?, c.size(self.keys, 2)?);
        let steps = c.plus(steps, past - sources as f64)?;
        c.plus(steps, counts)
    }

    /// How many keys come before the queries' own, if those are the last. It may be negative.
    pub fn earlier_keys(&self, c: &Call) -> Result<f64> {
        Ok(c.size(self.keys, 2)? as f64 - c.size(self.queries, 2)? as f64)
    }

    /// Whether each query sees any key at all, `[B or 1, H or 1, L or 1, 1]`.
    pub fn sees_any(mut self, c: &mut Call) -> Result<TensorId> {
        if let (None, Some(counts)) = (self.mask, self.counts) {
            // This costs nothing for the unused keys.
            let earlier = self.earlier_keys(c)?;
            if self.causal.is_some_and(|past| past as f64 == earlier) {
                let places = self.places_after(c, earlier)?;
                return c.test(places, Comparison::GreaterOrEqual, 0.0);
            } else if self.causal.is_none() {
                let counts = c.along(counts, 0, 4)?;
                return c.test(counts, Comparison::Greater, 0.0);
            }
        }
        self.put_all_in_mask(c)?;
        self.is_any_seen(c, &[3])
    }

    /// Whether the mask shows each key to any query, `[B or 1, 1, 1, S]`.
    fn used_keys(&self, c: &mut Call) -> Result<TensorId> {
        self.is_any_seen(c, &[1, 2])
    }

    fn is_any_seen(&self, c: &mut Call, axes: &[usize]) -> Result<TensorId> {
        let Some(mask) = self.mask else { return c.full(DataType::Bool, &[1; 4], 1.0) };
        let greatest = c.reduce(ReduceFunction::Max, mask, axes, true)?;
        c.test(greatest, Comparison::NotEqual, f64::NEG_INFINITY)
    }

    /// The number of each key, along the last of four axes.
    fn key_numbers(&self, c: &mut Call) -> Result<TensorId> {
        c.count_along(DataType::Int64, c.size(self.keys, 2)?, 3, 4)
    }

    /// Compares each key's index with its batch row's entry in `limits`.
    pub fn keys_that(&self, c: &mut Call, are: Comparison, limits: TensorId) -> Result<TensorId> {
        let (numbers, limits) = (self.key_numbers(c)?, c.cast(limits, DataType::Int64)?);
        let limits = c.along(limits, 0, 4)?;
        c.test(numbers, are, limits)
    }

    /// The result `[B, H, L, E]`, as one `Attention` layer where possible.
    pub fn attend(mut self, c: &mut Call) -> Result<TensorId> {
        let (length, sources) = (c.size(self.queries, 2)?, c.size(self.keys, 2)?);
        let has_odd_cap = self.cap > 0.0 && !self.cap.is_normal();
        if has_odd_cap || c.data_type(self.values) != c.data_type(self.queries) || sources == 0 {
            return Ok(self.spell_out(c)?.0);
        }
        if self.causal.is_some_and(|past| past + length != sources) {
            self.hide_future(c)?;
        }
        let layer = Attention::new().scale(self.scale(c)?).causal(self.causal.is_some());
        let layer = layer.counted(self.counts.is_some()).window(self.window);
        let inputs = [self.queries, self.keys, self.values].into_iter().chain(self.mask);
        let y =
            c.add(layer.soft_cap(self.cap.max(0.0)), &Vec::from_iter(inputs.chain(self.counts)))?;
        self.zero_fully_masked(c, y)
    }

    /// Attention as separate layers. Also returns the raw, capped, masked and normalised scores.
    fn spell_out(mut self, c: &mut Call) -> Result<(TensorId, [TensorId; 4])> {
        self.put_all_in_mask(c)?;
        let scores = self.scores(c)?;
        let mut capped = scores;
        if self.cap > 0.0 {
            let relative = c.over(scores, f64::from(self.cap))?;
            let squashed = c.unary(UnaryFunction::Tanh, relative)?;
            capped = c.scaled(squashed, self.cap)?;
        }
        let mut masked = capped;
        if let Some(mask) = self.mask {
            // Select, since a hidden NaN survives both adding minus infinity and multiplying by 0.
            let (is_seen, mask) = (
                c.test(mask, Comparison::NotEqual, f64::NEG_INFINITY)?,
                c.cast_like(mask, capped)?,
            );
            let sums = c.plus(capped, mask)?;
            masked = c.keep(is_seen, sums, f64::NEG_INFINITY)?;
            let is_used = self.used_keys(c)?;
            self.values = clear_unused(c, self.values, is_used)?;
        }
        let weights = softmax(c, masked, 3)?;
        let weights = self.zero_fully_masked(c, weights)?;
        Ok((self.mix(c, weights)?, [scores, capped, masked, weights]))
    }

    /// `rows` with zeros for the queries that see no key, where a softmax gives NaN.
    fn zero_fully_masked(&self, c: &mut Call, rows: TensorId) -> Result<TensorId> {
        if !self.may_hide_all {
            return Ok(rows);
        }
        let sees_any = self.sees_any(c)?;
        c.keep(sees_any, rows, 0.0)
    }

    fn scale(&self, c: &Call) -> Result<f32> {
        Ok(self.scale.unwrap_or((c.size(self.queries, 3)? as f32).sqrt().recip()))
    }

    fn hide_future(&mut self, c: &mut Call) -> Result<()> {
        let Some(past) = self.causal.take() else { return Ok(()) };
        let places = self.places_after(c, past as f64)?;
        self.hide_outside(c, places, [None, Some(0)])
    }

    /// Makes the mask alone say which keys are hidden.
    fn put_all_in_mask(&mut self, c: &mut Call) -> Result<()> {
        self.hide_future(c)?;
        if let Some(left) = std::mem::take(&mut self.window).checked_sub(1) {
            let earlier = self.earlier_keys(c)?;
            let places = self.places_after(c, earlier)?;
            self.hide_outside(c, places, [Some(left), None])?;
        }
        let Some(counts) = self.counts.take() else { return Ok(()) };
        let is_filled = self.keys_that(c, Comparison::Less, counts)?;
        self.hide(c, is_filled)
    }

    /// The scaled product of queries and keys, in at least `Float32`.
    fn scores(&self, c: &mut Call) -> Result<TensorId> {
        let (queries, keys) = (c.widen(self.queries)?, c.widen(self.keys)?);
        let queries = c.scaled(queries, self.scale(c)?)?;
        grouped_product(c, MatMul::new().transpose_b(true), queries, keys)
    }

    fn mix(&self, c: &mut Call, weights: TensorId) -> Result<TensorId> {
        let values = c.widen(self.values)?;
        let weights = c.cast_like(weights, values)?;
        let y = grouped_product(c, MatMul::new(), weights, values)?;
        c.cast_like(y, self.queries)
    }
}

/// Keys or values, with zeros for the steps where `is_used` `[B or 1, 1, 1, S]` is not set.
pub(super) fn clear_unused(c: &mut Call, steps: TensorId, is_used: TensorId) -> Result<TensorId> {
    let is_used = c.move_axis(is_used, 3, 2)?;
    c.keep(is_used, steps, 0.0)
}

/// Each head of `a` times its group's matrix in `b`. A group's heads are stacked as rows, so that
/// `b` is not repeated.
pub(super) fn grouped_product(
    c: &mut Call,
    layer: MatMul,
    a: TensorId,
    b: TensorId,
) -> Result<TensorId> {
    let ([batch, heads, length, depth], [_, groups, _, _]) = (c.dimensions(a)?, c.dimensions(b)?);
    ensure!(groups > 0 && heads % groups == 0, "{heads} heads do not form {groups} groups");
    let rows = c.view(a, [batch, groups, heads / groups * length, depth])?;
    let y = c.product(layer, rows, b)?;
    c.view(y, [batch, heads, length, c.size(y, 3)?])
}

/// `[B, L, H * D]` as `[B, H, L, D]`. A tensor of four axes is that already.
pub(super) fn split_heads(c: &mut Call, x: TensorId, heads: usize) -> Result<TensorId> {
    if c.rank(x) == 4 {
        return Ok(x);
    }
    let [batch, length, width] = c.dimensions(x)?;
    ensure!(heads > 0 && width % heads == 0, "a width of {width} does not form {heads} heads");
    let x = c.view(x, [batch, length, heads, width / heads])?;
    c.permute(x, [0, 2, 1, 3])
}

pub(super) fn merge_heads(c: &mut Call, y: TensorId) -> Result<TensorId> {
    let y = c.permute(y, [0, 2, 1, 3])?;
    c.flatten_from(y, 2)
}

/// Queries take their places after the past. If a cache comes as the `new` keys instead, that is
/// before the cache's rows, where a count of keys cannot put them.
pub(super) fn check_places(c: &Call, new: TensorId) -> Result<()> {
    ensure!(!c.is_padded(new), "it is causal or has a window, but gets the cache as new keys");
    Ok(())
}

/// `new` after the steps in `past`, if there are any.
pub(super) fn append_to_cache(
    c: &mut Call,
    past: Option<TensorId>,
    new: TensorId,
) -> Result<TensorId> {
    match past.filter(|&past| c.element_count(past) > 0) {
        Some(past) if c.grows(past, 2) => c.append(past, new, 2),
        Some(past) => c.concat(&[past, new], 2),
        None => Ok(new),
    }
}

fn attention(node: &mut Node) -> Result<Lowering> {
    // A softmax is never computed less precisely than in float32.
    node.ignore(&["softmax_precision"]);
    let (scale, cap) = (node.optional_float("scale")?, node.float("softcap", 0.0)?);
    let (head_count, groups) = (node.size("q_num_heads", 0)?, node.size("kv_num_heads", 0)?);
    let (is_causal, shown) =
        (node.flag("is_causal", false)?, node.size("qk_matmul_output_mode", 0)?);
    // A negative size leaves that side of the window open.
    let mut side = |name| node.int(name, -1).map(|size| usize::try_from(size).ok());
    let (left, right) = (side("left_window_size")?, side("right_window_size")?);
    ensure!(shown < 4, "`qk_matmul_output_mode` = {shown} is unsupported");
    layers(move |c| {
        let ([q, k, v], past) = (c.inputs()?, [c.optional(4)?, c.optional(5)?]);
        let (k, v) = (split_heads(c, k, groups)?, split_heads(c, v, groups)?);
        let (keys, values) = (append_to_cache(c, past[0], k)?, append_to_cache(c, past[1], v)?);
        let queries = split_heads(c, q, head_count)?;
        let mut heads = Heads { cap, ..Heads::new(c, [queries, keys, values], scale)? };
        if is_causal || left.or(right).is_some() {
            check_places(c, k)?;
        }
        let sources = c.size(keys, 2)?;
        if let Some(mut mask) = c.optional(3)? {
            // A mask that is too short hides the other keys.
            let is_bool = c.data_type(mask) == DataType::Bool;
            let (last, hiding) = (c.axis(mask, -1), if is_bool { 0.0 } else { f64::NEG_INFINITY });
            if let Some(last) = last.ok().filter(|&last| c.grows(mask, last) && !c.grows(keys, 2)) {
                let filled = c.fill_unused(mask, last, hiding)?;
                mask = c.settle(filled);
            }
            let mask = c.raise_rank(mask, 4)?;
            let lacking = [0, sources.saturating_sub(c.size(mask, 3)?)];
            ensure!(lacking[1] == 0 || !c.grows(keys, 2), "its mask does not grow with the cache");
            if is_bool {
                let is_seen = c.pad_axis(mask, 3, lacking, hiding)?;
                heads.hide(c, is_seen)?;
            } else {
                let mask = c.cast_like(mask, q)?;
                heads.mask = Some(c.pad_axis(mask, 3, lacking, hiding)?);
            }
        }
        let filled = c.optional(6)?;
        // In a cache of fixed size, the queries are the last of the keys that are filled.
        let mut earlier = (sources - c.size(k, 2)?) as f64;
        match filled {
            Some(filled) if past[0].is_none() => {
                let counts = c.apply(BinaryFunction::Min, filled, f64::from(i32::MAX))?;
                let counts = c.apply(BinaryFunction::Max, counts, 0.0)?;
                let (counts, batch) = (c.cast(counts, DataType::Int32)?, c.size(keys, 0)?);
                heads.counts = Some(c.broadcast_to(counts, &[batch])?);
                earlier = heads.earlier_keys(c)?;
            }
            Some(filled) => {
                let is_filled = heads.keys_that(c, Comparison::Less, filled)?;
                heads.hide(c, is_filled)?;
            }
            None => {}
        }
        let mut reach = [left, right.filter(|_| !is_causal)];
        if earlier >= 0.0 && earlier == heads.earlier_keys(c)? {
            heads.window = reach[0].take().map_or(0, |left| left.saturating_add(1));
        }
        match is_causal {
            true if earlier >= 0.0 => heads.causal = Some(earlier as usize),
            true => reach[1] = Some(0),
            false => {}
        }
        if reach != [None; 2] {
            let places = heads.places_after(c, earlier)?;
            heads.hide_outside(c, places, reach)?;
        }
        heads.may_hide_all = c.has(3) || filled.is_some() || reach[0].is_some();
        // Masked keys may hold NaN, which a plugin that only adds the mask would spread.
        if heads.mask.is_some() && !c.wants(3) && !c.ignores_hidden_keys() {
            let is_used = heads.used_keys(c)?;
            heads.keys = clear_unused(c, keys, is_used)?;
            heads.values = clear_unused(c, values, is_used)?;
        }
        let (y, scores) = match c.wants(3) {
            true => heads.spell_out(c).map(|(y, stages)| (y, Some(stages[shown])))?,
            false => (heads.attend(c)?, None),
        };
        let scores = scores.map(|scores| c.cast_like(scores, q)).transpose()?;
        let y = if c.rank(q) == 3 { merge_heads(c, y)? } else { y };
        Ok(Vec::from_iter([y, keys, values].into_iter().chain(scores)))
    })
}

fn flex_attention(node: &mut Node) -> Result<Lowering> {
    let (scale, precision) = (node.optional_float("scale")?, node.data_type("softmax_precision")?);
    let (on_scores, on_weights) =
        (node.optional_graph("score_mod")?, node.optional_graph("prob_mod")?);
    let has_one_output = on_scores.iter().chain(&on_weights).all(|body| body.outputs.len() == 1);
    ensure!(has_one_output, "its subgraphs must have one output");
    layers(move |c| {
        let modify = |c: &mut Call, body: &Option<Body>, x| match body {
            Some(body) => tensor(&c.run(body, vec![Value::Tensor(x)])?[0]),
            None => Ok(x),
        };
        let operands = c.inputs()?;
        let heads = Heads::new(c, operands, scale)?;
        let scores = heads.scores(c)?;
        let scores = precision.map_or(Ok(scores), |data_type| c.cast(scores, data_type))?;
        let scores = modify(c, &on_scores, scores)?;
        let weights = softmax(c, scores, 3)?;
        let weights = modify(c, &on_weights, weights)?;
        heads.mix(c, weights)
    })
}
