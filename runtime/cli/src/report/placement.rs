//! Which backend got which layers, and why the others refused.

use std::collections::{BTreeMap, BTreeSet};

use tenon::graph::Layer;
use tenon::{LayerPlacement, Plan, Runtime};

use super::table::Table;
use super::text::kinds;

/// Reasons often quote a layer's own sizes, so there may be one for every layer.
const REASONS_SHOWN: usize = 3;

/// Every layer of every stage.
pub fn layers(plans: &[Plan]) -> impl Iterator<Item = (&Layer, &LayerPlacement)> {
    plans.iter().flat_map(|plan| plan.graph().layers().iter().zip(plan.layers()))
}

/// A row for each backend that got a layer.
pub fn backends(runtime: &Runtime, plans: &[Plan]) -> String {
    let mut table = Table::new(["Backend", "Origin", "Layers", "Kinds"]).numbers([2]).paths([1]);
    // Listing all backends would start those that are used only when named.
    let used = BTreeSet::from_iter(layers(plans).map(|(_, placement)| &placement.backend));
    let mut used = Vec::from_iter(used.into_iter().filter_map(|id| runtime.backend(id).ok()));
    used.sort_by_key(|backend| (backend.id == "CpuRef", std::cmp::Reverse(backend.priority)));
    for backend in used {
        let own = layers(plans).filter(|(_, placement)| placement.backend == backend.id);
        let own: Vec<_> = own.map(|(layer, _)| layer.op.name()).collect();
        if !own.is_empty() {
            table.row([&backend.id, &backend.origin, &own.len(), &kinds(own)]);
        }
    }
    table.to_string()
}

/// A row for each backend, kind of layer and reason, unless nothing was refused.
pub fn refusals(plans: &[Plan]) -> Option<String> {
    let mut groups: BTreeMap<(&str, &str), BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for (layer, placement) in layers(plans) {
        for refusal in &placement.refusals {
            let reasons = groups.entry((&refusal.backend, layer.op.name())).or_default();
            reasons.entry(&refusal.reason).or_default().push(&layer.name);
        }
    }
    let mut table = Table::new(["Refused by", "Kind", "Layers", "Because", "First"]).numbers([2]);
    for ((backend, kind), reasons) in groups {
        let mut reasons = Vec::from_iter(reasons);
        reasons.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
        let (shown, hidden) = reasons.split_at(reasons.len().min(REASONS_SHOWN));
        for (reason, names) in shown {
            table.row([&backend, &kind, &names.len(), reason, &names[0]]);
        }
        if let [(_, names), ..] = hidden {
            let count: usize = hidden.iter().map(|(_, names)| names.len()).sum();
            table.row([&backend, &kind, &count, &"other reasons, which --json lists", &names[0]]);
        }
    }
    table.unless_empty()
}
