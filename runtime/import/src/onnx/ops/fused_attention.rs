//! ONNX Runtime's attention operators.

use tenon_graph::layers::{BinaryFunction, Comparison, UpdateSlice};
use tenon_graph::{DataType, TensorId, f16};

use super::attention::{
    Heads, append_to_cache, check_places, clear_unused, merge_heads, split_heads,
};
use super::integer::real_product;
use super::matrix::multiply;
use super::rotary::rotate;
use super::{Operator, op};
use crate::Result;
use crate::error::{bail, ensure};
use crate::growth::Extent;
use crate::lower::to_size;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

const PLAIN: &str = "no rotation, and no buffer shared by past and present";
const USUAL_PENALTY: f32 = -10000.0;

pub(super) const OPERATORS: &[Operator] = &[
    op("Attention", 1, 2..=6, attention).outputs(2).note(PLAIN),
    op("GroupQueryAttention", 1, 1..=11, group_query_attention)
        .outputs(3)
        .note("no smooth softmax, head sinks, norms or quantized cache; a windowed cache only with `kv-cache`"),
    op("MultiHeadAttention", 1, 3..=8, multi_head_attention)
        .outputs(3)
        .note("separate queries, keys and values, and no buffer shared by past and present"),
    op("QAttention", 1, 5..=9, quantized_attention).outputs(2).note(PLAIN),
];

/// The attributes that these operators share.
#[derive(Clone, Copy)]
struct Settings {
    heads: usize,
    scale: Option<f32>,
    penalty: f64,
    is_causal: bool,
}

impl Settings {
    fn read(node: &mut Node) -> Result<Self> {
        node.only("do_rotary", 0)?;
        node.only("past_present_share_buffer", 0)?;
        Ok(Self {
            heads: node.count("num_heads", None)?,
            scale: node.optional_float("scale")?.filter(|&scale| scale != 0.0),
            penalty: node.float("mask_filter_value", USUAL_PENALTY)?.into(),
            is_causal: node.flag("unidirectional", false)?,
        })
    }

    /// The result, and the keys and values with their past.
    fn attend(
        self,
        c: &mut Call,
        [q, k, v]: [TensorId; 3],
        past: [Option<TensorId>; 2],
        [padding, bias]: [Option<TensorId>; 2],
    ) -> Result<[TensorId; 3]> {
        let (k, v) = (split_heads(c, k, self.heads)?, split_heads(c, v, self.heads)?);
        let (keys, values) = (append_to_cache(c, past[0], k)?, append_to_cache(c, past[1], v)?);
        let queries = split_heads(c, q, self.heads)?;
        let mut heads = Heads::new(c, [queries, keys, values], self.scale)?;
        if self.is_causal && c.size(heads.queries, 2)? > 1 {
            check_places(c, k)?;
            heads.causal = Some(c.size(keys, 2)? - c.size(k, 2)?);
        }
        if let Some(padding) = padding {
            let is_seen = unpadded(c, &heads, padding)?;
            self.penalize(c, &mut heads, is_seen)?;
        }
        if let Some(bias) = bias {
            heads.add_mask(c, bias)?;
        }
        let y = heads.attend(c)?;
        Ok([merge_heads(c, y)?, keys, values])
    }

    /// Adds the penalty (`mask_filter_value`) to the scores of padding. If a query sees a real key,
    /// the usual penalty gives padding no weight, so the padding is hidden and its NaN cannot
    /// spread.
    fn penalize(self, c: &mut Call, heads: &mut Heads, is_seen: TensorId) -> Result<()> {
        let mut penalty = c.full_like(heads.queries, &[1; 4], self.penalty)?;
        if self.penalty <= USUAL_PENALTY.into() {
            let mut hidden = *heads;
            hidden.hide(c, is_seen)?;
            let sees_any = hidden.sees_any(c)?;
            let infinite = c.scalar_like(penalty, f64::NEG_INFINITY)?;
            penalty = c.select(sees_any, infinite, penalty)?;
        }
        let zero = c.scalar_like(penalty, 0.0)?;
        heads.mask = Some(c.select(is_seen, zero, penalty)?);
        // A penalty can be minus infinity, in the file or once it is rounded to 16 bits.
        heads.may_hide_all = self.penalty < f16::MIN.to_f64();
        Ok(())
    }

    /// For operators whose projection is the concatenation of queries, keys and values, and whose
    /// past and present stack keys and values along the first axis.
    fn attend_packed(
        self,
        c: &mut Call,
        projected: [TensorId; 3],
        past: Option<TensorId>,
        masks: [Option<TensorId>; 2],
    ) -> Result<Vec<TensorId>> {
        let mut half = |index| past.map(|past| c.at(past, 0, index)).transpose();
        let past = [half(0)?, half(1)?];
        let [y, keys, values] = self.attend(c, projected, past, masks)?;
        Ok(if c.wants(1) { vec![y, c.stack(&[keys, values], 0)?] } else { vec![y] })
    }
}

/// Which keys are not padding. `mask` holds lengths, or ends and starts, or a flag for each key.
fn unpadded(c: &mut Call, heads: &Heads, mask: TensorId) -> Result<TensorId> {
    let batch = c.size(heads.keys, 0)?;
    match *c.shape(mask) {
        [count] if count == batch => heads.keys_that(c, Comparison::Less, mask),
        [count] if count == 2 * batch => {
            let [ends, starts] = c.equal_parts(mask, 0)?;
            let before_end = heads.keys_that(c, Comparison::Less, ends)?;
            let from_start = heads.keys_that(c, Comparison::GreaterOrEqual, starts)?;
            c.binary(BinaryFunction::And, before_end, from_start)
        }
        [rows, keys] => {
            let flags = c.view(mask, [rows, 1, 1, keys])?;
            c.test(flags, Comparison::Greater, 0.0)
        }
        [_, _, _] => {
            let flags = c.unsqueeze(mask, &[1])?;
            c.test(flags, Comparison::Greater, 0.0)
        }
        _ => bail!("a mask of {} is unsupported", c.info(mask)),
    }
}

fn attention(node: &mut Node) -> Result<Lowering> {
    node.ignore(&["rotary_embedding_dim"]);
    let (settings, stated) = (Settings::read(node)?, node.sizes("qkv_hidden_sizes", 1)?);
    ensure!(matches!(stated.len(), 0 | 3), "`qkv_hidden_sizes` must have 3 values");
    layers(move |c| {
        c.compute_in_float32()?;
        let ([x, weights], bias) = (c.inputs()?, c.optional(2)?);
        let projected = multiply(c, x, weights)?;
        let projected = c.offset(projected, bias)?;
        let projected = match *stated {
            [q, k, v] => c.parts(projected, 2, [q, k, v])?,
            _ => c.equal_parts(projected, 2)?,
        };
        let (past, masks) = (c.optional(4)?, [c.optional(3)?, c.optional(5)?]);
        settings.attend_packed(c, projected, past, masks)
    })
}

fn quantized_attention(node: &mut Node) -> Result<Lowering> {
    let settings = Settings::read(node)?;
    layers(move |c| {
        let [x, weights, bias, x_scale, weight_scale] = c.inputs()?;
        let operands = [(x, c.optional(6)?), (weights, c.optional(7)?)];
        let projected = real_product(c, operands, [x_scale, weight_scale], Some(bias))?;
        let (projected, past, masks) =
            (c.equal_parts(projected, 2)?, c.optional(8)?, [c.optional(5)?, None]);
        settings.attend_packed(c, projected, past, masks)
    })
}

fn multi_head_attention(node: &mut Node) -> Result<Lowering> {
    let settings = Settings::read(node)?;
    layers(move |c| {
        let mut operands: [_; 3] = c.inputs()?;
        if let Some(bias) = c.optional(3)? {
            let width = c.last_size(operands[0])?;
            let rest = c.element_count(bias).saturating_sub(2 * width);
            for (x, bias) in operands.iter_mut().zip(c.parts(bias, 0, [width, width, rest])?) {
                // Keys and values of rank 4 come from a cache, and already include their bias.
                if c.rank(*x) == 3 {
                    *x = c.plus(*x, bias)?;
                }
            }
        }
        let (past, masks) = ([c.optional(6)?, c.optional(7)?], [c.optional(4)?, c.optional(5)?]);
        settings.attend(c, operands, past, masks).map(Vec::from)
    })
}

fn group_query_attention(node: &mut Node) -> Result<Lowering> {
    node.only("qk_output", 0)?;
    node.only("causal", 1)?;
    // A session's cache is no port, so it may as well hold every token.
    ensure!(
        !node.flag("sliding_window_cache", false)? || node.compiler.keeps_cache,
        "a `sliding_window_cache` needs the setting `kv-cache`"
    );
    node.choice("k_quant_type", &[("NONE", ())])?;
    node.choice("v_quant_type", &[("NONE", ())])?;
    // These matter only to a quantized cache, or with the inputs that hold the norms' weights.
    node.ignore(&["kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    ensure!(node.int("smooth_softmax", 0)? <= 0, "`smooth_softmax` is unsupported");
    let (head_count, groups) = (node.count("num_heads", None)?, node.count("kv_num_heads", None)?);
    let (scale, cap) =
        (node.optional_float("scale")?.filter(|&s| s != 0.0), node.float("softcap", 0.0)?);
    let (rotates, is_interleaved) =
        (node.flag("do_rotary", false)?, node.flag("rotary_interleaved", false)?);
    let window = usize::try_from(node.int("local_window_size", -1)?).ok();
    ensure!(window != Some(0), "a `local_window_size` of 0 leaves nothing to attend to");
    layers(move |c| {
        let [mut q, mut k, v] = grouped_operands(c, head_count, groups)?;
        let ([batch, _, length, _], lasts) = (c.dimensions(q)?, c.input(5)?);
        let lasts = c.cast(lasts, DataType::Int32)?;
        let lasts = c.view(lasts, [batch])?;
        let pasts = [c.optional(3)?, c.optional(4)?];
        // A cache of fixed capacity has room already, and is not empty.
        let caches = pasts[0].zip(pasts[1]).and_then(|(k, v)| c.cache_of(k).zip(c.cache_of(v)));
        let shared = pasts[0].zip(pasts[1]).filter(|&(keys, _)| c.is_shared_cache(keys));
        let total = match (caches, shared) {
            (Some((keys, _)), _) => check_total(c, length).and(c.size(keys, 2))?,
            (_, Some(_)) if length > 1 && has_total(c, length)? => length,
            (_, Some((keys, _))) => c.size(keys, 2)?,
            (None, None) => to_size(c.int(6)?)?,
        };
        let is_first_prompt = length == total;
        // A first prompt starts at 0, and later tokens end at their row's entry in `lasts`.
        let starts = match is_first_prompt {
            true => c.integers(DataType::Int32, &[1], &[0])?,
            false => c.minus(lasts, length as f64 - 1.0)?,
        };
        if rotates {
            let positions = rotary_positions(c, starts, length, is_first_prompt)?;
            let (cos, sin) = (c.input(7)?, c.input(8)?);
            let angles = [c.gather(cos, positions, 0)?, c.gather(sin, positions, 0)?];
            (q, k) = (rotate(c, q, angles, is_interleaved)?, rotate(c, k, angles, is_interleaved)?);
        }
        let (keys, values) = match caches.or(shared) {
            Some((keys, values)) => (write(c, keys, k, starts)?, write(c, values, v, starts)?),
            None => (store(c, pasts[0], k, starts, total)?, store(c, pasts[1], v, starts, total)?),
        };
        let used = [c.narrow(keys, 2, 0, total)?, c.narrow(values, 2, 0, total)?];
        let mut heads = Heads { cap, ..Heads::new(c, [q, used[0], used[1]], scale)? };
        (heads.causal, heads.window) = (total.checked_sub(length), window.unwrap_or(0));
        if let Some(bias) = c.optional(10)? {
            heads.add_mask(c, bias)?;
        }
        if is_first_prompt {
            // A row that is shorter than the batch ends in padding.
            let is_real = heads.keys_that(c, Comparison::LessOrEqual, lasts)?;
            heads.hide(c, is_real)?;
            heads.may_hide_all |= window.is_some();
        } else {
            heads.counts = Some(c.plus(lasts, 1.0)?);
        }
        let y = heads.attend(c)?;
        if caches.is_some() {
            [keys, values].into_iter().for_each(|present| c.set_growing(present, [2]));
        }
        Ok(vec![merge_heads(c, y)?, keys, values])
    })
}

/// Queries, keys and values in heads, whether they come apart or packed into the first input.
fn grouped_operands(c: &mut Call, heads: usize, groups: usize) -> Result<[TensorId; 3]> {
    if c.has(1) {
        let [q, k, v] = c.inputs()?;
        return Ok([
            split_heads(c, q, heads)?,
            split_heads(c, k, groups)?,
            split_heads(c, v, groups)?,
        ]);
    }
    let packed = c.input(0)?;
    let packed = split_heads(c, packed, heads + 2 * groups)?;
    c.parts(packed, 1, [heads, groups, groups])
}

/// Fails if the present may not be the past and `length` more steps. It is not if the caller's past
/// has room to spare, which only the total length tells.
fn check_total(c: &mut Call, length: usize) -> Result<()> {
    let (total, expected) = (c.input(6)?, Extent { slope: 1, offset: length as i64 });
    let is_right = match c.known_extents(total) {
        Some(known) => *known == [expected],
        None => c.growth.as_ref().is_some_and(|growth| !growth.returns_presents),
    };
    ensure!(is_right, "its total sequence length is not that of the past and the new tokens");
    Ok(())
}

/// Whether the total length is `length`. Reading that length itself would take a plan for each value.
fn has_total(c: &mut Call, length: usize) -> Result<bool> {
    let total = c.input(6)?;
    let is_equal = c.test(total, Comparison::Equal, length as f64)?;
    Ok(c.read_i64(is_equal)? != 0)
}

/// The position of each of `length` new tokens, `[B or 1, length]`.
fn rotary_positions(
    c: &mut Call,
    mut starts: TensorId,
    length: usize,
    is_first_prompt: bool,
) -> Result<TensorId> {
    if let Some(given) = c.optional(9)? {
        if !is_first_prompt {
            return Ok(given);
        }
        // In a first prompt, every row's positions start at the first position id.
        let ids = c.flatten_from(given, 0)?;
        starts = c.narrow(ids, 0, 0, 1)?;
    }
    let steps = c.count_along(c.data_type(starts), length, 1, 2)?;
    let starts = c.along(starts, 0, 2)?;
    c.plus(steps, starts)
}

/// The past, grown to at least `total` steps, with `new` at `starts` and zeros after it.
fn store(
    c: &mut Call,
    past: Option<TensorId>,
    new: TensorId,
    starts: TensorId,
    total: usize,
) -> Result<TensorId> {
    // An empty past may have any width, since files leave that open.
    let past = past.filter(|&past| c.element_count(past) > 0);
    let mut cache = past.map_or_else(|| c.narrow(new, 2, 0, 0), Ok)?;
    ensure!(!c.is_padded(cache), "its past must be an input of the model");
    let ([batch, _, capacity, _], length) = (c.dimensions(cache)?, c.size(new, 2)?);
    if capacity == 0 && length == total {
        return Ok(new);
    }
    // Skip clearing if a single row grows by exactly its new steps: nothing is unused.
    if length > 0 && capacity > 0 && (batch > 1 || capacity + length > total) {
        let (steps, starts) =
            (c.count_along(DataType::Int32, capacity, 3, 4)?, c.along(starts, 0, 4)?);
        let is_used = c.test(steps, Comparison::Less, starts)?;
        cache = clear_unused(c, cache, is_used)?;
    }
    let cache = c.pad_axis(cache, 2, [0, total.saturating_sub(capacity)], 0.0)?;
    write(c, cache, new, starts)
}

fn write(c: &mut Call, cache: TensorId, new: TensorId, starts: TensorId) -> Result<TensorId> {
    Ok(c.add(UpdateSlice::new().axis(2), &[cache, new, starts])?)
}
