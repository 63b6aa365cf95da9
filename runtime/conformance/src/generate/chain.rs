//! Several layers in one subgraph, which a backend may fuse.

use super::builder::{CaseBuilder, Outputs, unusable};
use super::families::Generator;
use super::{elementwise, matrix, movement, reduction, spatial};
use crate::recipe::{Elements, Recipe};

/// The layers that chains are made of, and how often each is drawn.
const LINKS: &[(&str, Generator, usize)] = &[
    ("Conv2d", spatial::conv2d, 5),
    ("Binary", elementwise::binary, 6),
    ("Clamp", elementwise::clamp, 3),
    ("DepthwiseConv2d", spatial::depthwise, 3),
    ("Unary", elementwise::unary, 3),
    ("FullyConnected", matrix::fully_connected, 2),
    ("Pool2d", spatial::pool2d, 2),
    ("Pad", movement::pad, 1),
    ("Reshape", movement::reshape, 1),
    ("Transpose", movement::transpose, 1),
    ("Concat", movement::concat, 1),
    ("Split", movement::split, 1),
    ("Slice", movement::slice, 1),
    ("Softmax", reduction::softmax, 1),
    ("Reduce", reduction::reduce, 1),
    ("BatchNorm", reduction::batch_norm, 1),
    ("LayerNorm", reduction::layer_norm, 1),
    ("MatMul", matrix::mat_mul, 1),
    ("TransposeConv2d", spatial::transposed, 1),
    ("Resize", spatial::resize, 1),
    ("Quantize", elementwise::quantize, 1),
    ("Dequantize", elementwise::dequantize, 1),
];

/// Only a chain that is asked for is longer than six layers.
const LONGEST: usize = 12;

/// A chain of `length` layers, in which those after the second have its choices.
pub(crate) fn lengthened(chain: &Recipe, length: usize) -> Recipe {
    let second =
        chain.choices.iter().filter_map(|(name, value)| Some((name.strip_prefix("2.")?, value)));
    second.fold(chain.with_choice("layers", length), |longer, (name, &value)| {
        (3..=length).fold(longer, |it, place| it.with_choice(&format!("{place}.{name}"), value))
    })
}

/// The longest chain, which ends by adding its first layer's result.
pub(crate) fn with_long_skip(chain: &Recipe) -> Recipe {
    let binary = LINKS.iter().position(|(name, ..)| *name == "Binary").map_or(0, |at| at + 1);
    let longest = lengthened(chain, LONGEST - 1).with_choice("layers", LONGEST);
    [("kind", binary), ("residual", 1), ("link", 1)]
        .into_iter()
        .fold(longest, |it, (name, value)| it.with_choice(&format!("{LONGEST}.{name}"), value))
}

pub(super) fn first_links() -> Vec<String> {
    LINKS.iter().map(|(name, ..)| format!("from {name}")).collect()
}

pub(super) fn chain(s: &mut CaseBuilder) -> Outputs {
    (s.is_chain, s.scales) = (true, super::quantization::Scales::Moderate);
    let first = s.sampler.int(super::VARIANT, 0..=LINKS.len() - 1);
    let length =
        s.sampler.number("layers", 2..=LONGEST, |rng| rng.usize(2..=4).max(rng.usize(0..=6)));
    let weighted = LINKS.iter().enumerate().flat_map(|(index, link)| vec![index; link.2]);
    let weighted = Vec::from_iter(weighted);
    let mut outputs = Vec::new();
    for place in 1..=length {
        s.sampler.scope = format!("{place}.");
        // Choice 0 repeats the first kind, since a backend that accepts it once is likely to accept
        // it again.
        let draw = |rng: &mut fastrand::Rng| 1 + weighted[rng.usize(..weighted.len())];
        let kind = if place == 1 { 0 } else { s.sampler.number("kind", 0..=LINKS.len(), draw) };
        let made = LINKS[kind.checked_sub(1).unwrap_or(first)].1(s)?;
        let (&link, others) = made.split_first().ok_or_else(|| unusable("no output"))?;
        outputs.extend(others);
        // A tensor that is also read outside must not be fused away.
        if place == length || s.sampler.one_in(6, "exposed") {
            outputs.push(link);
        }
        s.elements = Elements::of(s.builder.info(link));
        s.links.push(link);
    }
    Ok(outputs)
}
