//! A plan as a Graphviz graph: a box for each subgraph, and a colour for each backend.

use std::collections::BTreeSet;

use tenon::Plan;
use tenon::graph::TensorId;

use super::placement;
use super::structure::numbered;
use super::text::abridged;

/// Graphviz's `set312` scheme has this many light colours, numbered from 1.
const COLOURS: usize = 12;

pub fn draw(plans: &[Plan]) -> String {
    let backends: BTreeSet<&str> = placement::layers(plans).map(|(_, it)| &*it.backend).collect();
    let colour = |backend: &str| backends.range(..backend).count() % COLOURS + 1;
    let mut lines = vec![
        "digraph plan {".into(),
        "  node [shape=box, style=\"rounded,filled\", colorscheme=set312];".into(),
    ];
    for (stage, (plan, first_subgraph)) in numbered(plans).enumerate() {
        for (index, subgraph) in (first_subgraph..).zip(plan.subgraphs()) {
            lines.push(format!("  subgraph cluster_{index} {{"));
            lines.push(format!(
                "    label={};",
                label(&[&format!("{index}: {}", subgraph.backend)])
            ));
            for &index in &subgraph.layers {
                let layer = &plan.graph().layers()[index];
                let (label, colour) =
                    (label(&[layer.op.name(), &layer.name]), colour(&subgraph.backend));
                lines.push(format!(
                    "    s{stage}_layer{index} [label={label}, fillcolor={colour}];"
                ));
            }
            lines.push("  }".into());
        }
        connect(plan, stage, &mut lines);
    }
    lines.push("}\n".into());
    lines.join("\n")
}

/// Adds a stage's inputs and outputs, and an arrow for each use of a tensor that is not constant.
fn connect(plan: &Plan, stage: usize, lines: &mut Vec<String>) {
    let graph = plan.graph();
    let mut sources: Vec<_> =
        graph.producers().iter().map(|it| it.map(|at| format!("layer{at}"))).collect();
    for (role, tensors) in [("input", graph.inputs()), ("output", graph.outputs())] {
        for (index, &id) in tensors.iter().enumerate() {
            let label = label(&[&graph.operand(id).name]);
            lines.push(format!(
                "  s{stage}_{role}{index} [label={label}, shape=ellipse, style=solid];"
            ));
        }
    }
    for (index, id) in graph.inputs().iter().enumerate() {
        sources[id.index()] = Some(format!("input{index}"));
    }
    let mut arrow = |id: TensorId, target: String| {
        let (Some(source), info) = (&sources[id.index()], graph.info(id)) else { return };
        let label = label(&[&format!(" {}{:?}", info.data_type(), info.shape())]);
        lines.push(format!("  s{stage}_{source} -> s{stage}_{target} [label={label}];"));
    };
    for (index, layer) in graph.layers().iter().enumerate() {
        layer.inputs.iter().for_each(|&id| arrow(id, format!("layer{index}")));
    }
    graph.outputs().iter().enumerate().for_each(|(index, &id)| arrow(id, format!("output{index}")));
}

/// A quoted string that Graphviz shows as these lines. Each line is shortened, since Graphviz
/// rejects strings of more than 16 KiB.
fn label(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        abridged(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
