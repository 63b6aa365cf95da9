//! Keeps `docs/layers.md` equal to what the declarations say.

use std::path::Path;

use crate::schema::{AttributeSchema, ChoiceSchema, LayerSchema, Value};
use crate::{DataType, Op};

const HEAD: &str = "\
# Layers

Every layer that a backend can be offered, with the numbers by which it crosses the ABI. This page is generated from
the declarations in `plugin-api/graph/src/layers`: `TENON_BLESS=1 cargo test -p tenon-graph` rewrites it.
[CpuRef](cpu-ref.md) defines the arithmetic.

";

/// The documentation of the modules that set conventions for several layers.
const CONVENTIONS: [&str; 8] = [
    include_str!("../mod.rs"),
    include_str!("../convolution.rs"),
    include_str!("../pooling.rs"),
    include_str!("../elementwise.rs"),
    include_str!("../conversion.rs"),
    include_str!("../reduction.rs"),
    include_str!("../indexing.rs"),
    include_str!("../recurrent.rs"),
];

#[test]
fn the_manual_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/layers.md");
    if std::env::var_os("TENON_BLESS").is_some_and(|value| value == "1") {
        std::fs::write(&path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).unwrap().lines().eq(page().lines());
    assert!(is_current, "docs/layers.md is out of date; run this test with TENON_BLESS=1");
}

fn page() -> String {
    let layers = || Op::SCHEMAS.iter();
    let link = |layer: &&LayerSchema| format!("[{}](#{})", layer.name, layer.name.to_lowercase());
    let mut page =
        format!("{HEAD}{}\n\n## Conventions\n", Vec::from_iter(layers().map(link)).join(", "));
    for source in CONVENTIONS {
        let doc: Vec<_> = source.lines().map_while(|line| line.strip_prefix("//!")).collect();
        page += &format!("\n**{}\n", text(&doc, "\n").replacen('.', ".**", 1));
    }
    page += "\n## Kinds\n";
    page.extend(layers().map(|layer| layer_section(layer)));

    page += "\n## Enumerations\n";
    let mut choices = vec![DataType::SCHEMA];
    choices.extend(layers().flat_map(|layer| layer.attributes).filter_map(|it| it.choices));
    choices.sort_by_key(|choice| choice.name);
    choices.dedup_by_key(|choice| choice.name);
    page.extend(choices.into_iter().map(choice_section));
    page
}

fn layer_section(layer: &LayerSchema) -> String {
    let LayerSchema { name, kind, level, doc, attributes } = layer;
    let mut section =
        format!("\n### {name}\n\nKind {kind}, level {level}.\n\n{}\n", text(doc, "\n"));
    if !attributes.is_empty() {
        section += "\n| Key | Attribute | Level | Default | Meaning |\n|---|---|---|---|---|\n";
    }
    for attribute in *attributes {
        let AttributeSchema { key, name, level, doc, .. } = attribute;
        section +=
            &format!("| {key} | `{name}` | {level} | {} | {} |\n", default(attribute), cell(doc));
    }
    section
}

fn choice_section(choice: &ChoiceSchema) -> String {
    let mut section =
        format!("\n### {}\n\n| Code | Value | Level | Meaning |\n|---|---|---|---|\n", choice.name);
    for value in choice.values {
        section += &format!(
            "| {} | `{}` | {} | {} |\n",
            value.code,
            value.name,
            value.level,
            cell(value.doc)
        );
    }
    section
}

fn default(attribute: &AttributeSchema) -> String {
    let parts: Vec<_> = match ((attribute.default)(), attribute.choices) {
        (Value::Ints(code), Some(choices)) => {
            let value = choices.values.iter().find(|it| i64::from(it.code) == code[0]).unwrap();
            return format!("[`{}`](#{})", value.name, choices.name.to_lowercase());
        }
        (Value::Ints(ints), None) => ints.iter().map(i64::to_string).collect(),
        (Value::Floats(floats), _) => floats.iter().map(|float| format!("{float:?}")).collect(),
        (Value::Bytes(bytes), _) => bytes.iter().map(u8::to_string).collect(),
    };
    if parts.is_empty() { "empty".into() } else { parts.join(", ") }
}

fn text(doc: &[&str], separator: &str) -> String {
    Vec::from_iter(doc.iter().map(|line| line.strip_prefix(' ').unwrap_or(line))).join(separator)
}

fn cell(doc: &[&str]) -> String {
    text(doc, " ").replace('|', "\\|")
}
