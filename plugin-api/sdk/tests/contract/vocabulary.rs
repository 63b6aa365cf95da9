//! The C constants that derive from the declarations of data types and layers.

use std::collections::HashSet;

use tenon_graph::schema::{AttributeSchema, ChoiceSchema, LayerSchema, Level, Value};
use tenon_graph::{DataType, Op};

use crate::header::{heading, module_doc};

/// The modules whose documentation holds for several kinds: the first of those kinds, a heading
/// and the module.
const GROUPS: [(&str, &str, &str); 7] = [
    ("Conv2d", "Convolutions", "convolution"),
    ("Pool2d", "Pooling", "pooling"),
    ("Unary", "Elementwise layers", "elementwise"),
    ("Cast", "Conversions", "conversion"),
    ("Reduce", "Reductions", "reduction"),
    ("Gather", "Indexing", "indexing"),
    ("Lstm", "Recurrent layers", "recurrent"),
];

pub fn data_types() -> String {
    choices(DataType::SCHEMA)
}

/// Each kind with its attributes, and each enumeration after the first kind that uses it.
pub fn layers() -> String {
    let mut text = String::from(
        "// Each kind below is followed by the keys of its attributes. An attribute that is absent\n\
         // has the default that is given here. A flag is the integer 0 or 1.\n",
    );
    let mut written = HashSet::from([DataType::SCHEMA.name]);
    for layer in Op::SCHEMAS {
        if let Some((_, title, module)) = GROUPS.iter().find(|(first, ..)| *first == layer.name) {
            let rules = module_doc(&format!("../graph/src/layers/{module}.rs"));
            text += &format!("\n{}\n{rules}", heading(title));
        }
        text += &format!("\n// ---- {} ----\n\n", layer.name);
        text += &define(layer.doc, layer.level, &constant("Layer", layer.name), layer.kind);
        text.extend(layer.attributes.iter().map(|attribute| key(layer, attribute)));
        let used = layer.attributes.iter().filter_map(|attribute| attribute.choices);
        for schema in used.filter(|schema| written.insert(schema.name)) {
            text += &format!("\n{}", choices(schema));
        }
    }
    text
}

fn key(layer: &LayerSchema, attribute: &AttributeSchema) -> String {
    let default = (attribute.default)();
    let encoding = match (attribute.choices, &default) {
        (Some(schema), Value::Ints(code)) => {
            let value = schema.values.iter().find(|value| code[..] == [i64::from(value.code)]);
            let default = constant(schema.name, value.expect("one of the choices").name);
            format!("An integer, {}. Default: {default}.", constant(schema.name, "*"))
        }
        (_, Value::Ints(ints)) => format!("Integers. Default: {ints:?}."),
        (_, Value::Floats(floats)) => format!("Floats. Default: {floats:?}."),
        (_, Value::Bytes(bytes)) => format!("Bytes. Default: {bytes:?}."),
    };
    let doc = [attribute.doc, &[&encoding]].concat();
    define(&doc, attribute.level, &constant(layer.name, attribute.name), attribute.key)
}

fn choices(schema: &ChoiceSchema) -> String {
    let values = schema.values.iter();
    values.map(|v| define(v.doc, v.level, &constant(schema.name, v.name), v.code)).collect()
}

fn define(doc: &[&str], level: Level, name: &str, value: u32) -> String {
    format!("{}#define {name} {value}\n", comment_since(doc, level, ""))
}

/// Lines of Rust's documentation as a C comment.
pub fn comment<'a>(lines: impl IntoIterator<Item = &'a str>, indent: &str) -> String {
    let line = |line: &str| {
        let line = line.strip_prefix(' ').unwrap_or(line).replace("[`", "`").replace("`]", "`");
        format!("{indent}// {line}").trim_end().to_owned() + "\n"
    };
    lines.into_iter().map(line).collect()
}

/// Like [`comment`], with a last line that gives any level but the first.
pub fn comment_since(doc: &[&str], level: Level, indent: &str) -> String {
    let since = (level > 1).then(|| format!("Since level {level}."));
    comment(doc.iter().copied().chain(since.as_deref()), indent)
}

/// `TENON_GROUP_MEMBER`, from names in camel or snake case.
pub fn constant(group: &str, member: &str) -> String {
    let mut name = String::new();
    let mut previous = '_';
    for letter in format!("Tenon_{group}_{member}").chars() {
        if letter.is_uppercase() && (previous.is_lowercase() || previous.is_numeric()) {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
        previous = letter;
    }
    name
}
