//! Scaled dot-product attention.

use super::rule::{
    Inferred, Rule, Work, broadcast, dimensions, ensure, float, same_elements, with_optional,
};
use super::widen::in_float32;
use super::{BinaryFunction, Compare, Comparison, MatMul, Select, Softmax, UnaryFunction};
use crate::declare::layer;
use crate::{DataType, GraphBuilder, Limits, Result, Tensor, TensorId, TensorInfo};

layer! {
    /// `softmax(scale * q k' + mask) v` on floats. Queries `[B, H, L, D]`, keys `[B, G, S, D]` and
    /// values `[B, G, S, E]` give `[B, H, L, E]`. Head `h` reads group `h / (H / G)`. The optional
    /// mask broadcasts to `[B, H, L, S]`. A query whose every key is masked by minus infinity gives
    /// NaN, as `Softmax` does.
    ///
    /// `causal`, or a mask of -1e30 or less, hides a key. The mask then replaces the score, so NaN
    /// or infinity in a hidden key has no effect. Neither has NaN or infinity in a value whose
    /// weight is zero. A backend that keeps this rule declares the property `hidden_keys` as
    /// `ignored`. Other backends may just add the mask to the score.
    Attention = 40 @ 1 {
        /// What the products of queries and keys are multiplied by, usually `1 / sqrt(D)`.
        1 @ 1 => scale: f32 = 1.0,
        /// Whether query `i` sees only the keys up to `i + S - L`, so that the last sees them all.
        2 @ 1 => causal: bool = false,
    }
}

impl Attention {
    /// The greatest mask that hides a key. Adding an ordinary score to it leaves it as it was.
    pub const HIDING_MASK: f32 = -1e30;
    /// The name and value of the property by which a backend says that hidden keys never reach
    /// its results.
    pub const IGNORES_HIDDEN_KEYS: (&str, &str) = ("hidden_keys", "ignored");

    /// The decomposition for a backend that may just add the mask. It needs no selection or
    /// comparison, which such a backend may lack.
    #[doc(hidden)]
    pub fn decompose_adding_masks(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        in_float32(b, inputs, |b, inputs| {
            Ok(vec![decompose_attention(self, b, inputs, Masking::Add)?])
        })
    }
}

impl Rule for Attention {
    const WORK: Work<Self> = Work::Combines(|_, inputs, _| {
        let (queries, values) = (inputs[0].shape(), inputs[2].shape());
        [queries[..3].iter().product(), values[2].saturating_mul(queries[3] + values[3])]
    });
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let ([queries, keys, values], mask) = with_optional(inputs)?;
        float(queries)?;
        inputs.iter().try_for_each(|input| same_elements(queries, input))?;
        let [batch, heads, length, depth] = dimensions("queries", queries)?;
        let [_, groups, sources, width] = dimensions("values", values)?;
        ensure!(
            keys.shape() == [batch, groups, sources, depth] && values.shape()[0] == batch,
            "the queries {queries}, keys {keys} and values {values} do not go together"
        );
        ensure!(
            groups > 0 && heads.is_multiple_of(groups),
            "{heads} heads do not divide into {groups} groups"
        );
        ensure!(!self.causal || length <= sources, "{length} causal queries need as many keys");
        if let Some(mask) = mask {
            let scores = [batch, heads, length, sources];
            let fits = *broadcast(mask.shape(), &scores)? == scores;
            ensure!(fits, "the mask {mask} does not broadcast to {scores:?}");
        }
        Ok(vec![queries.with_shape([batch, heads, length, width])])
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        in_float32(b, inputs, |b, inputs| {
            Ok(vec![decompose_attention(self, b, inputs, Masking::Replace)?])
        })
    }
}

/// What a hiding mask does to a score.
#[derive(Clone, Copy, PartialEq)]
enum Masking {
    Add,
    Replace,
}

fn decompose_attention(
    layer: &Attention,
    b: &mut GraphBuilder,
    inputs: &[TensorId],
    masking: Masking,
) -> Result<TensorId> {
    let shape = |place: usize| std::array::from_fn(|axis| b.info(inputs[place]).shape()[axis]);
    let ([batch, heads, length, depth], [_, groups, sources, width]) = (shape(0), shape(2));
    // The heads of a group share their keys, so they are just more rows of one product.
    let rows = heads / groups * length;
    let mut queries = b.reshape(inputs[0], [batch, groups, rows, depth])?;
    if layer.scale != 1.0 {
        let scale = scalar(b, layer.scale)?;
        queries = b.add(BinaryFunction::Mul, &[queries, scale])?;
    }
    let products = b.add(MatMul::new().transpose_b(true), &[queries, inputs[1]])?;
    let mut scores = b.reshape(products, [batch, heads, length, sources])?;
    let mut masks = Vec::from_iter(inputs.get(3).copied());
    if layer.causal && length > 1 {
        masks.push(b.constant(causal_mask(b.limits(), length, sources)?)?);
    }
    for &mask in &masks {
        scores = b.add(BinaryFunction::Add, &[scores, mask])?;
        if masking == Masking::Replace {
            let limit = scalar(b, Attention::HIDING_MASK)?;
            let hides =
                b.add(Compare::new().comparison(Comparison::LessOrEqual), &[mask, limit])?;
            scores = b.add(Select::new(), &[hides, mask, scores])?;
        }
    }
    let weights = b.add(Softmax::new().axis(3), &[scores])?;
    let weights = b.reshape(weights, [batch, groups, rows, sources])?;
    let mixed = if masking == Masking::Replace && !masks.is_empty() {
        mix_seen_values(b, weights, inputs[2])?
    } else {
        b.add(MatMul::new(), &[weights, inputs[2]])?
    };
    b.reshape(mixed, [batch, heads, length, width])
}

/// `weights` times `values`, where a weight of zero cancels even NaN or infinity. Those are left out
/// of the product, and the results in which they have any weight become NaN.
fn mix_seen_values(b: &mut GraphBuilder, weights: TensorId, values: TensorId) -> Result<TensorId> {
    let (zero, one, nan) = (scalar(b, 0.0)?, scalar(b, 1.0)?, scalar(b, f32::NAN)?);
    let zero_if_finite = b.add(BinaryFunction::Mul, &[values, zero])?;
    let is_special = b.add(UnaryFunction::IsNan, &[zero_if_finite])?;
    let finite = b.add(Select::new(), &[is_special, zero, values])?;
    let marks = b.add(Select::new(), &[is_special, one, zero])?;
    let mixed = b.add(MatMul::new(), &[weights, finite])?;
    let share = b.add(MatMul::new(), &[weights, marks])?;
    let is_spoilt = b.add(Compare::new().comparison(Comparison::Greater), &[share, zero])?;
    b.add(Select::new(), &[is_spoilt, nan, mixed])
}

fn scalar(b: &mut GraphBuilder, value: f32) -> Result<TensorId> {
    b.constant(Tensor::from_slice([1; 4], &[value])?)
}

fn causal_mask(limits: &Limits, length: usize, sources: usize) -> Result<Tensor> {
    let info = TensorInfo::new(DataType::Float32, [1, 1, length, sources]);
    limits.check_tensor(&info, "causal mask")?;
    let mut mask = Tensor::zeros(info)?;
    for (query, row) in mask.as_mut_slice::<f32>()?.chunks_mut(sources).enumerate() {
        row[query + sources - length + 1..].fill(f32::NEG_INFINITY);
    }
    Ok(mask)
}
