//! Attention with hidden keys. Its decomposition needs booleans to keep those out.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::Attention;

use super::axes::steps;
use super::{Items, Launch, Operand, Site, require, require_small};
use crate::kernels::{MIX, ROWS, SCORE, SOFTMAX};

pub fn attention(op: &Attention, site: Site<'_>) -> Result<Vec<Launch>> {
    let shape = |index: usize| std::array::from_fn(|axis| site.input_shape(index)[axis]);
    let ([batch, heads, length, depth], [_, groups, sources, width]) = (shape(0), shape(2));
    let (mask, has_mask) = site.optional(3);
    require(has_mask || op.causal, "without a mask it runs as its products and softmax")?;
    let (lines, tiles) = (batch * heads * length, batch * heads * length.div_ceil(ROWS));
    require_small(lines.saturating_mul(sources))?;
    let scores = Operand::Temporary(lines * sources * size_of::<f32>());
    let mask_steps = if has_mask { steps(site.input_shape(3)) } else { vec![0; 4] };

    let tensors = [site.input(0), site.input(1), mask, scores];
    let score = Launch::new(SCORE, tensors, Items::Each(tiles * sources))
        .with([heads, length, sources, depth])
        .with(heads / groups)
        .with(op.scale)
        .with(op.causal)
        .with(has_mask)
        .with([0, 1, 2, 3].map(|axis| mask_steps[axis]))
        .with(Attention::HIDING_MASK);
    let lines = Items::Lines { count: lines, length: sources, step: 1 };
    let softmax = Launch::new(SOFTMAX, [scores, scores], lines).with(1.0).with(false);
    let items = Items::Each(tiles * width.div_ceil(site.width));
    let mix = Launch::new(MIX, [scores, site.input(2), site.output()], items);
    Ok(vec![score, softmax, mix.with(length).with(sources).with(width).with(heads / groups)])
}
