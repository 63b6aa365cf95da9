//! Scaled dot-product attention.

mod decompose;

use self::decompose::{Masking, decompose};
use super::rule::{
    Inferred, Rule, Work, broadcast, dimensions, ensure, float, same_elements, with_optional,
};
use crate::declare::layer;
use crate::{DataType, GraphBuilder, Result, TensorId, TensorInfo};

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
        /// Whether there is a last input, `Int32` `[B]`, that says how many keys each row of the
        /// batch has. It is clamped to `0..=S`, and stands for `S` in the other attributes. The
        /// keys, values and mask terms beyond it have no effect, whatever they hold, and should
        /// cost no time: they are the unused part of a cache. A query without keys gives NaN.
        3 @ 2 => counted: bool = false,
        /// If it is not 0, query `i` sees only the keys after `i + S - L - window`. With `causal`
        /// those are its own key and the `window - 1` before it.
        4 @ 2 => window: usize = 0,
        /// If it is not 0, each scaled product `x` becomes `soft_cap * tanh(x / soft_cap)` before
        /// the mask is added.
        5 @ 2 => soft_cap: f32 = 0.0,
        /// Whether a query whose weights are NaN gives zeros, as in PyTorch's exports. It may still
        /// give NaN in a column in which one of the row's values is NaN or infinite.
        6 @ 2 => zeroes_nan_weights: bool = false,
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
        decompose(self, b, inputs, Masking::Add)
    }

    /// Splits a layer's inputs into queries, keys and values, the mask, and the counts of keys.
    /// `None` if there are too few or too many.
    pub fn roles<T: Copy>(&self, inputs: &[T]) -> Option<([T; 3], Option<T>, Option<T>)> {
        let (inputs, counts) = inputs.split_at(inputs.len().checked_sub(self.counted.into())?);
        let (operands, mask) = inputs.split_first_chunk().filter(|(_, mask)| mask.len() <= 1)?;
        Some((*operands, mask.first().copied(), counts.first().copied()))
    }
}

impl Rule for Attention {
    const WORK: Work<Self> = Work::Combines(|_, inputs, _| {
        let (queries, values) = (inputs[0].shape(), inputs[2].shape());
        [queries[..3].iter().product(), values[2].saturating_mul(queries[3] + values[3])]
    });
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let (inputs, counts) = inputs.split_at(inputs.len().saturating_sub(self.counted.into()));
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
        ensure!(
            self.soft_cap == 0.0 || (self.soft_cap > 0.0 && self.soft_cap.is_normal()),
            "{} is no valid soft cap",
            self.soft_cap
        );
        if let Some(counts) = counts.first() {
            let expected = TensorInfo::new(DataType::Int32, [batch]);
            ensure!(**counts == expected, "the counts of keys must be {expected}, not {counts}");
        }
        if self.counted || self.window > 0 {
            ensure!(length.max(sources) < 1 << 30, "it cannot number {length} by {sources} keys");
        }
        if let Some(mask) = mask {
            let scores = [batch, heads, length, sources];
            let fits = *broadcast(mask.shape(), &scores)? == scores;
            ensure!(fits, "the mask {mask} does not broadcast to {scores:?}");
        }
        Ok(vec![queries.with_shape([batch, heads, length, width])])
    }

    fn resolve(&mut self, inputs: &[&TensorInfo]) {
        self.window = self.window.min(inputs[1].shape()[2].max(1));
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        decompose(self, b, inputs, Masking::Replace)
    }
}
