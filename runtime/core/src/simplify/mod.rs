//! Rewrites a graph into a cheaper one with the same results, before any backend sees it.
//!
//! The graph is copied into an editable *draft*. A *rule* is one pattern rewrite, a *pass* is a
//! group of rules that the user can switch off, and a *sweep* offers each node to the rules once.

mod common;
mod draft;
mod folding;
mod fuse;
mod identities;
mod layout;
mod pass;
mod quantized;
mod recognize;
mod rounded;
mod rules;
mod selection;
mod storage;

use std::sync::Arc;

use tenon_graph::layers::Attention;
use tenon_graph::{Constant, Graph, Limits, Op, Result, TensorInfo};
use tenon_plugin::Capabilities;

use draft::Draft;
use layout::Layouts;
pub use pass::Pass;
pub(crate) use rounded::{Fusion, fusions_across_rounding};
use rules::Rules;

/// A layer whose inputs are all constant.
pub(crate) struct Foldable<'a> {
    pub name: &'a Arc<str>,
    pub op: &'a Op,
    pub inputs: &'a [(&'a TensorInfo, &'a Constant)],
    pub outputs: &'a [TensorInfo],
}

/// Computes layers on constants.
pub(crate) trait Folder {
    /// The resource limits that the model was loaded with.
    fn limits(&self) -> Limits;

    /// The outputs of `layer`, or `None` if they cannot be computed. The same layer on the same
    /// inputs gives constants with the same ids in every specialization.
    fn fold(&mut self, layer: Foldable<'_>) -> Option<Vec<Constant>>;
}

/// Whether the backend declares that masked keys cannot affect attention's result, even if NaN.
pub(crate) fn ignores_hidden_keys(backend: &Capabilities) -> bool {
    let mut properties = backend.properties.iter();
    properties.any(|(name, value)| (&**name, &**value) == Attention::IGNORES_HIDDEN_KEYS)
}

/// The passes that are `disabled`, and those whose results one of the `backends` could get wrong.
pub(crate) fn passes_to_skip<'a>(
    disabled: &[Pass],
    mut backends: impl Iterator<Item = &'a Capabilities>,
) -> Vec<Pass> {
    // A backend that adds the mask would spread a NaN that the `Select` hid.
    let unsafe_pass = (!backends.all(ignores_hidden_keys)).then_some(Pass::SelectMasks);
    disabled.iter().copied().chain(unsafe_pass).collect()
}

/// The result has the same inputs and outputs, in order. An output may become a constant, an
/// input or a repeat of another.
pub(crate) fn simplify(graph: Graph, disabled: &[Pass], folder: &mut dyn Folder) -> Result<Graph> {
    let is_on = |pass| {
        !disabled.contains(&pass)
            && (pass != Pass::SelectMasks || !disabled.contains(&Pass::Attention))
    };
    if !Pass::ALL.iter().copied().any(is_on) {
        return Ok(graph);
    }
    let mut draft = Draft::new(graph, folder);
    if is_on(Pass::DeadCode) {
        draft.remove_dead();
    } else {
        draft.keep_dead();
    }
    let mut rules = Rules::before_layout(is_on);
    draft.sweep(|draft, node| rules.apply(draft, node));
    // The second sweep also finds patterns that were hidden by duplicate nodes or by transposes.
    let layouts = is_on(Pass::Layout).then(|| Layouts::choose(&draft));
    let mut rules = Rules::after_layout(is_on);
    draft.sweep(|draft, node| {
        let rearranged = layouts.as_ref().and_then(|layouts| layouts.apply(draft, node));
        rearranged.or_else(|| rules.apply(draft, node))
    });
    if is_on(Pass::MatrixProducts) {
        draft.sweep(|draft, node| storage::read_as_stored(draft, node, is_on(Pass::Quantized)));
    }
    if is_on(Pass::ConstantFolding) {
        draft.sweep(folding::fold);
    }
    draft.finish()
}
