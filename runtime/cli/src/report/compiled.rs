//! What a compiled file holds.

use serde_json::{Value, json};
use tenon::{CompiledBackend, CompiledContents, Subgraph};

use super::table::Table;
use super::text::bytes;
use super::{placement, structure};

/// The backends, their refusals and the subgraphs.
pub fn placement(contents: &CompiledContents) -> Vec<String> {
    let plans = std::slice::from_ref(&contents.plan);
    let tables = [backends(contents), placement::refusals(plans), structure::subgraphs(plans)];
    tables.into_iter().flatten().collect()
}

fn subgraphs(contents: &CompiledContents) -> impl Iterator<Item = (&Subgraph, Option<usize>)> {
    contents.plan.subgraphs().iter().zip(contents.compiled_bytes.iter().copied())
}

fn backends(contents: &CompiledContents) -> Option<String> {
    let titles = ["Backend", "Version", "Fingerprint", "Subgraphs", "Layers", "Compiled"];
    let mut table = Table::new(titles).numbers([3, 4, 5]);
    for CompiledBackend { id, version, fingerprint, .. } in &contents.backends {
        let own = || subgraphs(contents).filter(|(subgraph, _)| subgraph.backend == *id);
        let layers: usize = own().map(|(subgraph, _)| subgraph.layers.len()).sum();
        let size = own().filter_map(|(_, size)| size).reduce(|a, b| a + b).map(bytes);
        let [version, fingerprint, size] =
            [version, fingerprint, &size].map(|it| it.as_deref().unwrap_or("-"));
        table.row([id, &version, &fingerprint, &own().count(), &layers, &size]);
    }
    table.unless_empty()
}

pub fn sizes(contents: &CompiledContents) -> String {
    let needs = if contents.stands_alone { "stands alone" } else { "needs its model" };
    let mut table = Table::without_header();
    table
        .row([&"Format", &format!("compiled file of version {}, which {needs}", contents.version)]);
    table.row([&"File", &bytes(contents.file_bytes)]);
    table.row([&"Compiled", &bytes(contents.compiled_bytes.iter().flatten().sum())]);
    table.row([&"Constants", &bytes(contents.constant_bytes)]);
    if contents.model_bytes > 0 {
        table.row([&"Left in the model", &bytes(contents.model_bytes)]);
    }
    if !contents.states.is_empty() {
        table.row([&"State", &bytes(contents.states.iter().map(|it| it.byte_size()).sum())]);
    }
    table.to_string()
}

pub fn describe(contents: &CompiledContents) -> Value {
    let backend = |CompiledBackend { id, version, fingerprint, .. }: &CompiledBackend| json!({"id": id, "version": version, "fingerprint": fingerprint});
    let subgraph = |(subgraph, size): (&Subgraph, Option<usize>)| json!({"backend": subgraph.backend, "layers": subgraph.layers.len(), "compiled_bytes": size});
    json!({
        "version": contents.version,
        "stands_alone": contents.stands_alone,
        "backends": Value::from_iter(contents.backends.iter().map(backend)),
        "subgraphs": Value::from_iter(subgraphs(contents).map(subgraph)),
        "model_bytes": contents.model_bytes,
    })
}
