//! The rewrites that depend on what the backends take. They come between simplification and placement.

use tenon_graph::Graph;

use super::splice::{Replacement, splice};
use super::{Rules, SupportCache, signed};
use crate::simplify::{Folder, Fusion, fusions_across_rounding};
use crate::{Error, Result};

/// The result has the same inputs and outputs.
pub(crate) fn adapt(
    mut graph: Graph,
    rules: Rules<'_>,
    folder: &mut dyn Folder,
    support_cache: &mut SupportCache,
) -> Result<Graph> {
    if (0..rules.members.len()).any(|member| rules.offers_equal_forms(member)) {
        graph = signed::relabel(&graph, rules, folder, support_cache)?.unwrap_or(graph);
    }
    let mut fusions = fusions_across_rounding(&graph, rules.skipped_passes, folder);
    if !rules.members.iter().all(|member| member.is_cpu()) {
        fusions.retain(|fusion| !takes_work(&graph, fusion, rules, folder));
    }
    if fusions.is_empty() {
        return Ok(graph);
    }
    let replacement = |Fusion { layers, input, output, graph, .. }| Replacement {
        layers,
        graph,
        inputs: vec![input],
        outputs: vec![output],
    };
    let spliced = splice(graph, &Vec::from_iter(fusions.into_iter().map(replacement)));
    Ok(spliced.map_err(|reason| Error::Graph(tenon_graph::Error::Graph(reason)))?.0)
}

/// Whether an accelerator would run one of the fusion's parts, but refuses the fused layer.
fn takes_work(graph: &Graph, fusion: &Fusion, rules: Rules<'_>, folder: &mut dyn Folder) -> bool {
    let mut parts = fusion.layers.iter().filter(|&&it| Fusion::computes(&graph.layers()[it]));
    parts.any(|&part| {
        rules.first_taker(graph, part, folder).is_some_and(|member| {
            !rules.members[member].is_cpu()
                && rules.offer(&fusion.graph, fusion.fused, member, folder).is_err()
        })
    })
}
