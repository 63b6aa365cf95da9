//! `tenon_layers.h`, which alone holds the defaults and the names.

use tenon_graph::schema::{LayerSchema, Value};

use super::{Enumeration, Form, Member, enumerations, function, members, with_attributes};
use crate::header::heading;
use crate::vocabulary::{comment_since, constant};

pub fn generate() -> String {
    let mut sections = vec![heading("Names")];
    sections.extend(enumerations().iter().map(names));
    sections.push(heading("Layers"));
    sections.extend(with_attributes().flat_map(|layer| [descriptor(layer), reader(layer)]));
    sections.push("#endif\n".into());
    sections.join("\n")
}

fn names(enumeration: &Enumeration) -> String {
    let name = function("name_of", enumeration.name);
    let mut text = format!("static inline const char *{name}(uint32_t value) {{\n");
    text += "  switch (value) {\n";
    for value in &enumeration.values {
        text += &format!("    case {}: return \"{}\";\n", value.constant, value.printed);
    }
    text + "    default: return \"unknown\";\n  }\n}\n"
}

fn descriptor(layer: &LayerSchema) -> String {
    let mut text = format!("typedef struct Tenon{} {{\n", layer.name);
    for Member { name, form, schema } in members(layer) {
        text += &comment_since(schema.doc, schema.level, "  ");
        text += &match form {
            Form::Flag => format!("  bool {name};\n"),
            Form::Int => format!("  int64_t {name};\n"),
            Form::Ints(count) => format!("  int64_t {name}[{count}];\n"),
            Form::IntList => format!("  TenonInts {name};\n"),
            Form::Choice(it) => format!("  uint32_t {name};  // {}\n", constant(it.name, "*")),
            Form::Float => format!("  float {name};\n"),
            Form::Bounds => format!("  TenonBounds {name};\n"),
            Form::Floats(count) => format!("  float {name}[{count}];\n"),
            Form::Text | Form::Bytes => format!("  TenonBytes {name};\n"),
        };
    }
    text + &format!("}} Tenon{};\n", layer.name)
}

fn reader(layer: &LayerSchema) -> String {
    let (kind, reader, members) = (layer.name, function("read", layer.name), members(layer));
    let defaults = Vec::from_iter(members.iter().map(default)).join(", ");
    let mut text = format!("static inline Tenon{kind} {reader}(const TenonLayer *layer) {{\n");
    text += &format!("  Tenon{kind} it = {{{defaults}}};\n");
    for Member { name, form, schema } in members {
        let (getter, place) = match form {
            Form::Flag => ("flag", format!("&it.{name}")),
            Form::Int => ("ints", format!("&it.{name}, 1")),
            Form::Ints(count) => ("ints", format!("it.{name}, {count}")),
            Form::IntList => ("list", format!("&it.{name}")),
            Form::Choice(_) => ("choice", format!("&it.{name}")),
            Form::Float => ("floats", format!("&it.{name}, 1")),
            Form::Bounds => ("bounds", format!("&it.{name}")),
            Form::Floats(count) => ("floats", format!("it.{name}, {count}")),
            Form::Text | Form::Bytes => ("bytes", format!("&it.{name}")),
        };
        let key = constant(kind, schema.name);
        text += &format!("  tenon_attribute_{getter}(layer, {key}, {place});\n");
    }
    text + "  return it;\n}\n"
}

fn default(member: &Member) -> String {
    let float = |value: &f32| match *value {
        f32::INFINITY => "INFINITY".into(),
        f32::NEG_INFINITY => "-INFINITY".into(),
        finite => format!("{finite:?}f"),
    };
    let values: Vec<_> = match (member.form, (member.schema.default)()) {
        (Form::Flag, Value::Ints(flag)) => vec![(flag[0] == 1).to_string()],
        (Form::Choice(choice), Value::Ints(code)) => {
            let value = choice.values.iter().find(|value| i64::from(value.code) == code[0]);
            vec![constant(choice.name, value.expect("one of the choices").name)]
        }
        (Form::IntList, _) | (_, Value::Bytes(_)) => vec!["NULL".into(), "0".into()],
        (_, Value::Ints(ints)) => ints.iter().map(i64::to_string).collect(),
        (_, Value::Floats(floats)) => floats.iter().map(float).collect(),
    };
    if values.len() == 1 { values.concat() } else { format!("{{{}}}", values.join(", ")) }
}
