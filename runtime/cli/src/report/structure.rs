//! A plan's subgraphs, the edges between them, and its memory.

use std::collections::BTreeMap;

use tenon::{EdgeStrategy, Plan};

use super::table::Table;
use super::text::{bytes, kinds};

const SUBGRAPHS_SHOWN: usize = 24;

pub fn tables(plans: &[Plan]) -> Vec<String> {
    subgraphs(plans).into_iter().chain(edges(plans)).chain([memory(plans)]).collect()
}

/// Each stage with the number of its first subgraph: they are numbered through all stages.
pub fn numbered(plans: &[Plan]) -> impl Iterator<Item = (&Plan, usize)> {
    plans.iter().scan(0, |next, plan| {
        let first = *next;
        *next += plan.subgraphs().len();
        Some((plan, first))
    })
}

pub fn strategy_name(strategy: EdgeStrategy) -> String {
    format!("{strategy:?}").to_lowercase()
}

pub fn subgraphs(plans: &[Plan]) -> Option<String> {
    let mut table = Table::new(["Subgraph", "Backend", "Layers", "Kinds"]).numbers([0, 2]);
    let mut all = plans.iter().flat_map(|plan| plan.subgraphs().iter().map(move |it| (plan, it)));
    for (index, (plan, subgraph)) in all.by_ref().take(SUBGRAPHS_SHOWN).enumerate() {
        let layers = plan.graph().layers();
        let mut kinds = kinds(subgraph.layers.iter().map(|&layer| layers[layer].op.name()));
        if subgraph.is_view {
            kinds += " (a view: nothing runs)";
        }
        table.row([&index, &subgraph.backend, &subgraph.layers.len(), &kinds]);
    }
    let table = table.unless_empty()?;
    Some(match all.count() {
        0 => table,
        hidden => format!("{table}… and {hidden} more, which --json lists\n"),
    })
}

fn edges(plans: &[Plan]) -> Option<String> {
    let mut groups: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    for plan in plans {
        let side = |side: Option<usize>| side.map_or("caller", |at| &plan.subgraphs()[at].backend);
        for edge in plan.edges() {
            let key = (edge.from.is_some(), side(edge.from), side(edge.to));
            let (count, size) = groups.entry((key, strategy_name(edge.strategy))).or_default();
            *count += 1;
            *size += plan.graph().info(edge.tensor).byte_size();
        }
    }
    let mut table = Table::new(["Edges", "From", "To", "Strategy", "Size"]).numbers([0, 4]);
    for (((_, from, to), strategy), (count, size)) in groups {
        table.row([&count, &from, &to, &strategy, &bytes(size)]);
    }
    table.unless_empty()
}

/// The bytes that are allocated for a run, and the least that any plan could do with. The stages
/// take turns in one working memory, so the largest decides.
pub fn memory_use(plans: &[Plan]) -> (usize, usize) {
    let uses = plans.iter().map(Plan::memory);
    uses.fold((0, 0), |(planned, least), it| (planned.max(it.planned), least.max(it.least)))
}

fn memory(plans: &[Plan]) -> String {
    let (planned, least) = memory_use(plans);
    let stages = if plans.len() > 1 {
        format!(", in the largest of {} stages", plans.len())
    } else {
        "".into()
    };
    format!("Memory: {} planned; {} is alive at once{stages}\n", bytes(planned), bytes(least))
}
