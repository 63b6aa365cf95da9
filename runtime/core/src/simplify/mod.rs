//! Rewrites a graph into a cheaper one with the same results, before any backend sees it.

mod common;
mod draft;
mod folding;
mod fuse;
mod identities;
mod layout;
mod pass;
mod quantized;
mod recognize;
mod rules;
mod selection;

use tenon_graph::{Constant, Graph, Op, Result, TensorInfo};

use draft::Draft;
use layout::Layouts;
pub use pass::Pass;
use rules::Rules;

/// Computes layers on constants.
pub(crate) trait Folder {
    /// The outputs of `op` on constant inputs, or `None` if they cannot be computed. The same
    /// question gives the same constants in every specialization.
    fn fold(
        &mut self,
        op: &Op,
        inputs: &[(&TensorInfo, &Constant)],
        outputs: &[TensorInfo],
    ) -> Option<Vec<Constant>>;
}

/// The result has the same inputs and outputs, in order. An output may become a constant, an
/// input or a repeat of another.
pub(crate) fn simplify(graph: Graph, disabled: &[Pass], folder: &mut dyn Folder) -> Result<Graph> {
    let is_on = |pass| !disabled.contains(&pass);
    if !Pass::ALL.iter().copied().any(is_on) {
        return Ok(graph);
    }
    let mut draft = Draft::new(&graph, folder);
    if is_on(Pass::DeadCode) {
        draft.remove_dead();
    } else {
        draft.keep_dead();
    }
    let mut rules = Rules::before_layout(is_on);
    draft.sweep(|draft, node| rules.apply(draft, node));
    // The second sweep also finds what merged readers and cancelled transposes have exposed.
    let layouts = is_on(Pass::Layout).then(|| Layouts::choose(&draft));
    let mut rules = Rules::after_layout(is_on);
    draft.sweep(|draft, node| {
        let rearranged = layouts.as_ref().and_then(|layouts| layouts.apply(draft, node));
        rearranged.or_else(|| rules.apply(draft, node))
    });
    if is_on(Pass::ConstantFolding) {
        draft.sweep(folding::fold);
    }
    draft.finish()
}
