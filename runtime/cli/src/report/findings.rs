//! What `tenon diff` found.

use serde_json::{Value, json};

use super::table::Table;
use super::text::{counted, number, visible};
use crate::diff::{Findings, FusedFault, LayerFinding, Outcome, REFERENCE};

/// A row for each layer under test, any run that is wrong, and a summary.
pub fn tables(findings: &Findings) -> String {
    let header = ["#", "Kind", "Backend", "Error", "Bias", "Peak", "Result", "Layer"];
    let mut table = Table::new(header).numbers([0, 3, 4, 5]);
    for (index, layer) in findings.layers.iter().enumerate() {
        let result = match layer.outcome {
            Outcome::Right => "ok",
            Outcome::Wrong(_) => "WRONG",
            Outcome::Skipped(why) => why,
            Outcome::OnReference => continue,
        };
        let (error, peak) = match layer.error {
            None => Default::default(),
            Some(steps) if layer.is_quantized && steps.is_finite() => {
                (counted(steps as usize, "step"), String::new())
            }
            Some(error) => (number(error), number(layer.peak)),
        };
        let bias = layer.bias.map(|steps| format!("{steps:+.3}")).unwrap_or_default();
        table.row([
            &index,
            &layer.kind,
            &layer.backend,
            &error,
            &bias,
            &peak,
            &result,
            &layer.name,
        ]);
    }
    let mut sections = vec![table.to_string()];
    if let Some(FusedFault { layers, problem }) = &findings.fused {
        let mut table = Table::new(["#", "Kind", "Wrong only together"]).numbers([0]);
        for (index, layer) in layers.iter().map(|&index| (index, &findings.layers[index])) {
            table.row([&index, &layer.kind, &layer.name]);
        }
        sections.push(format!("{table}{}\n", visible(problem)));
    }
    sections.push(summary(findings));
    sections.join("\n")
}

fn summary(findings: &Findings) -> String {
    let count = |is: fn(&Outcome) -> bool| {
        findings.layers.iter().filter(|layer| is(&layer.outcome)).count()
    };
    let parts = [
        (count(|outcome| *outcome == Outcome::Right), "right".to_owned()),
        (count(|outcome| matches!(outcome, Outcome::Wrong(_))), "wrong".into()),
        (count(|outcome| matches!(outcome, Outcome::Skipped(_))), "not compared alone".into()),
        (count(|outcome| *outcome == Outcome::OnReference), format!("left to {REFERENCE}")),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let parts = Vec::from_iter(parts.map(|(count, what)| format!("{count} {what}"))).join(", ");
    let stretches = match (findings.stretches, &findings.fused) {
        (0, _) => String::new(),
        (stretches, None) => format!(" Stretches: {stretches} right."),
        (stretches, Some(_)) => format!(" Stretches: {} right, and then 1 wrong.", stretches - 1),
    };
    format!("Layers: {parts}.{stretches}\n")
}

/// The layers of the fault that ends earliest, and what is wrong.
fn first(findings: &Findings) -> Option<(Vec<usize>, &str)> {
    let alone =
        findings.layers.iter().enumerate().find_map(|(index, layer)| match &layer.outcome {
            Outcome::Wrong(problem) => Some((vec![index], problem.as_str())),
            _ => None,
        });
    let fused = findings.fused.as_ref().map(|fault| (fault.layers.clone(), &*fault.problem));
    alone.into_iter().chain(fused).min_by_key(|(layers, _)| layers.last().copied())
}

pub fn first_fault(findings: &Findings) -> Option<String> {
    let (indices, problem) = first(findings)?;
    let layers = || indices.iter().map(|&index| &findings.layers[index]);
    let names = Vec::from_iter(layers().map(|layer| format!("{} `{}`", layer.kind, layer.name)));
    let (backend, names) = (&layers().next()?.backend, names.join(", "));
    let place = if indices.len() == 1 { "at" } else { "when one subgraph holds" };
    Some(format!("{backend} first leaves {REFERENCE} {place} {names}: {problem}"))
}

pub fn json(findings: &Findings) -> Value {
    let fault = |layers: &[usize], problem: &str| json!({"layers": layers, "problem": problem});
    json!({
        "first": first(findings).map(|(layers, problem)| fault(&layers, problem)),
        "layers": Vec::from_iter(findings.layers.iter().map(layer_json)),
        "runs": findings.stretches,
        "fused": findings.fused.as_ref().map(|fused| fault(&fused.layers, &fused.problem)),
    })
}

fn layer_json(layer: &LayerFinding) -> Value {
    let (result, detail) = match &layer.outcome {
        Outcome::Right => ("right", None),
        Outcome::Wrong(problem) => ("wrong", Some(problem.as_str())),
        Outcome::Skipped(why) => ("skipped", Some(*why)),
        Outcome::OnReference => ("reference", None),
    };
    json!({
        "name": layer.name,
        "kind": layer.kind,
        "stage": layer.stage,
        "backend": layer.backend,
        "result": result,
        "detail": detail,
        "error": layer.error,
        "bias": layer.bias,
        "peak": layer.error.map(|_| layer.peak),
        "quantized": layer.is_quantized,
    })
}
