//! The operators. Each module lists its own, with the function that reads a node of each.

mod activation;
mod attention;
mod block_weights;
mod control;
mod convolution;
mod einsum;
mod elementwise;
mod fused;
mod fused_attention;
mod fused_quantized;
mod generate;
mod geometry;
mod gguf;
mod indexing;
mod integer;
mod legacy;
mod linear_attention;
mod loss;
mod matrix;
mod movement;
mod normalization;
mod packing;
mod phase;
mod pooling;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod regions;
mod resize;
mod rotary;
mod sampling;
mod selection;
mod sequence;
mod shape;
mod signal;
#[cfg(test)]
mod table;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::node::Node;
use super::program::Lowering;
use crate::Result;
use crate::error::{bail, ensure};

/// The operators of one domain, up to the newest opset whose changes are known.
struct Domain {
    name: &'static str,
    newest: i64,
    operators: &'static [&'static [Operator]],
}

const DOMAINS: &[Domain] = &[
    Domain {
        name: "",
        newest: 29,
        operators: &[
            activation::OPERATORS,
            attention::OPERATORS,
            control::OPERATORS,
            convolution::OPERATORS,
            einsum::OPERATORS,
            elementwise::OPERATORS,
            generate::OPERATORS,
            gguf::OPERATORS,
            indexing::OPERATORS,
            integer::OPERATORS,
            legacy::OPERATORS,
            linear_attention::OPERATORS,
            loss::OPERATORS,
            matrix::OPERATORS,
            movement::OPERATORS,
            normalization::OPERATORS,
            packing::OPERATORS,
            pooling::OPERATORS,
            quantize::OPERATORS,
            random::OPERATORS,
            recurrent::OPERATORS,
            reduce::OPERATORS,
            regions::OPERATORS,
            resize::OPERATORS,
            rotary::OPERATORS,
            sampling::OPERATORS,
            selection::OPERATORS,
            sequence::OPERATORS,
            shape::OPERATORS,
            signal::OPERATORS,
        ],
    },
    Domain { name: "ai.onnx.preview", newest: 1, operators: &[attention::PREVIEW] },
    Domain {
        name: "com.microsoft",
        newest: 1,
        operators: &[
            block_weights::OPERATORS,
            fused::OPERATORS,
            fused_attention::OPERATORS,
            fused_quantized::OPERATORS,
            indexing::MICROSOFT,
            integer::MICROSOFT,
            movement::MICROSOFT,
            recurrent::MICROSOFT,
            rotary::MICROSOFT,
            sampling::MICROSOFT,
        ],
    },
];

/// The end of the range of inputs of an operator that takes any number.
const MANY: usize = usize::MAX;

pub(super) struct Operator {
    name: &'static str,
    /// The first opset whose definition of the operator `read` implements.
    since: i64,
    inputs: RangeInclusive<usize>,
    outputs: usize,
    read: fn(&mut Node) -> Result<Lowering>,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the manual's table shows it"))]
    note: &'static str,
}

/// An operator with one output.
const fn op(
    name: &'static str,
    since: i64,
    inputs: RangeInclusive<usize>,
    read: fn(&mut Node) -> Result<Lowering>,
) -> Operator {
    Operator { name, since, inputs, outputs: 1, read, note: "" }
}

impl Operator {
    const fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    /// The node's lowering, or the reason to refuse it.
    pub fn parse(&self, domain: &str, mut node: Node) -> Result<Lowering> {
        let newest = DOMAINS.iter().find(|known| known.name == domain).map_or(0, |d| d.newest);
        let (opset, since) = (node.opset, self.since);
        ensure!(
            (since..=newest).contains(&opset),
            "opset {opset} is unsupported; it is read in opsets {since} to {newest}"
        );
        if let Some(index) = (0..*self.inputs.start()).find(|&index| !node.has_input(index)) {
            bail!("its input {index} is missing");
        }
        if let Some(index) = (*self.inputs.end()..node.input_count()).find(|&i| node.has_input(i)) {
            bail!("an input {index} is unsupported");
        }
        if let Some(index) = (self.outputs..node.output_count()).find(|&i| node.has_output(i)) {
            bail!("an output {index} is unsupported");
        }
        let lowering = (self.read)(&mut node)?;
        // By convention, tools keep their own remarks in attributes that begin with an underscore.
        match node.attributes.iter().find(|(name, _)| !name.starts_with('_')) {
            Some((name, _)) => bail!("the attribute `{name}` is unsupported in opset {opset}"),
            None => Ok(lowering),
        }
    }
}

pub(super) fn find(domain: &str, name: &str) -> Option<&'static Operator> {
    // Valgrind would report a hash table as possibly lost, since it points into its block.
    static BY_NAME: LazyLock<BTreeMap<(&str, &str), &Operator>> = LazyLock::new(|| {
        let entries = |domain: &'static Domain| {
            domain.operators.iter().copied().flatten().map(|op| ((domain.name, op.name), op))
        };
        DOMAINS.iter().flat_map(entries).collect()
    });
    BY_NAME.get(&(domain, name)).copied()
}

/// Whether the ONNX standard defines the domain, so that no plugin can.
pub(super) fn is_standard(domain: &str) -> bool {
    domain.is_empty() || domain.starts_with("ai.onnx.ml") || domain.starts_with("ai.onnx.preview")
}

/// Whether the domain holds the blocked and channels-last forms that ONNX Runtime makes for the
/// machine that it runs on.
pub(super) fn is_machine_specific(domain: &str) -> bool {
    matches!(domain, "com.microsoft.nchwc" | "com.ms.internal.nhwc")
}

/// The opset to assume for a domain that a model uses without importing it. Only a domain that has
/// had a single opset gets one.
pub(super) fn implied_opset(domain: &str) -> Option<i64> {
    DOMAINS.iter().any(|known| known.name == domain && known.newest == 1).then_some(1)
}

pub(super) fn full_name(domain: &str, operator: &str) -> String {
    if domain.is_empty() { operator.into() } else { format!("{domain}::{operator}") }
}
