//! Rotary position embeddings.

use super::BinaryFunction::{Add, Mul, Sub};
use super::rule::{Inferred, Rule, Work, dimensions, ensure, exactly, float, same_elements};
use super::widen::in_float32;
use super::{Concat, Slice};
use crate::declare::layer;
use crate::{GraphBuilder, Result, TensorId, TensorInfo};

layer! {
    /// Rotates `P` pairs of elements in each head of the floats `[B, H, L, D]`, by the cosines and
    /// the sines in its other two inputs, which are `[B or 1, L or 1, P]`. The pair `(x, y)` becomes
    /// `(x cos - y sin, y cos + x sin)`. The elements from `2 P` on are copied.
    Rotary = 51 @ 2 {
        /// Whether pair `p` is the elements `2 p` and `2 p + 1`, rather than `p` and `P + p`.
        1 @ 2 => interleaved: bool = false,
    }
}

impl Rule for Rotary {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input, cosines, sines] = exactly(inputs)?;
        float(input)?;
        same_elements(input, cosines)?;
        ensure!(cosines == sines, "the cosines {cosines} and the sines {sines} must be alike");
        let [batch, _, length, depth] = dimensions("input", input)?;
        let [rows, steps, pairs] = dimensions("cosines", cosines)?;
        ensure!(
            [1, batch].contains(&rows) && [1, length].contains(&steps),
            "the angles {cosines} do not go with the input {input}"
        );
        ensure!((1..=depth / 2).contains(&pairs), "a head of {depth} cannot rotate {pairs} pairs");
        Ok(vec![input.clone()])
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        in_float32(b, inputs, |b, inputs| {
            let [batch, heads, length, depth] =
                std::array::from_fn(|axis| b.info(inputs[0]).shape()[axis]);
            let [rows, steps, pairs] = std::array::from_fn(|axis| b.info(inputs[1]).shape()[axis]);
            let elements = |b: &mut GraphBuilder, start: usize, step: isize, count: usize| {
                let slice = Slice::new().starts(vec![0, 0, 0, start]).steps(vec![1, 1, 1, step]);
                b.add(slice.sizes(vec![batch, heads, length, count]), &inputs[..1])
            };
            let (step, partner) = if self.interleaved { (2, 1) } else { (1, pairs) };
            let (x, y) = (elements(b, 0, step, pairs)?, elements(b, partner, step, pairs)?);
            let cos = b.reshape(inputs[1], [rows, 1, steps, pairs])?;
            let sin = b.reshape(inputs[2], [rows, 1, steps, pairs])?;
            let mut parts = Vec::new();
            for (own, other, function) in [(x, y, Sub), (y, x, Add)] {
                let terms = [b.add(Mul, &[own, cos])?, b.add(Mul, &[other, sin])?];
                parts.push(b.add(function, &terms)?);
            }
            if self.interleaved {
                for part in &mut parts {
                    *part = b.reshape(*part, [batch, heads, length, pairs, 1])?;
                }
                let woven = b.add(Concat::new().axis(4), &parts)?;
                parts = vec![b.reshape(woven, [batch, heads, length, 2 * pairs])?];
            }
            if 2 * pairs < depth {
                parts.push(elements(b, 2 * pairs, 1, depth - 2 * pairs)?);
            }
            if parts.len() == 1 { Ok(parts) } else { b.add_many(Concat::new().axis(3), &parts) }
        })
    }
}
