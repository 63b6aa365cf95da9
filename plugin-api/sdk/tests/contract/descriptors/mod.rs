//! Generates `tenon_layers.h` and `tenon_layers.hpp`: a struct for each kind of layer, the function
//! that reads it, and the names of kinds, data types and choices.

mod c;
mod cpp;

use std::collections::HashSet;

use tenon_graph::schema::{Attribute, AttributeSchema, ChoiceSchema, LayerSchema, Value};
use tenon_graph::{DataType, Op};

use crate::vocabulary::constant;
use crate::{abi_file, assert_current, assert_strict_c99, read};

/// Each file is written by hand down to this line.
const MARK: &str = "// Everything below is generated: \
                    `TENON_BLESS=1 cargo test -p tenon-plugin --test contract`.\n";

#[test]
fn the_readers_are_current_and_are_strict_c99() {
    for (file, generated) in
        [("include/tenon_layers.h", c::generate()), ("include/tenon_layers.hpp", cpp::generate())]
    {
        let committed = read(&abi_file(file));
        let (opening, _) = committed.split_once(MARK).expect("the mark");
        assert_current(file, &format!("{opening}{MARK}\n{generated}"));
    }
    assert_strict_c99("include/tenon_layers.h");
}

/// The type of an attribute.
#[derive(Clone, Copy)]
enum Form {
    Flag,
    Int,
    Ints(usize),
    IntList,
    Choice(&'static ChoiceSchema),
    Float,
    Bounds,
    Floats(usize),
    Text,
    Bytes,
}

/// An attribute as a member of its layer's struct.
struct Member {
    name: &'static str,
    form: Form,
    schema: &'static AttributeSchema,
}

fn members(layer: &LayerSchema) -> Vec<Member> {
    let member = |schema: &'static AttributeSchema| Member {
        // C++ has this word for itself.
        name: if schema.name == "operator" { "operator_name" } else { schema.name },
        form: form(layer, schema),
        schema,
    };
    layer.attributes.iter().map(member).collect()
}

/// The schema has only the encoding, so the type is told from the values that Rust's decoder takes.
fn form(layer: &LayerSchema, attribute: &AttributeSchema) -> Form {
    let takes = |value| Op::decode(layer.kind, &[Attribute { key: attribute.key, value }]).is_ok();
    match ((attribute.default)(), attribute.choices) {
        (_, Some(choices)) => Form::Choice(choices),
        (Value::Ints(ints), _) if takes(Value::Ints(vec![0; ints.len() + 1].into())) => {
            assert!(ints.is_empty(), "the readers have no default for a list but the empty one");
            Form::IntList
        }
        (Value::Ints(ints), _) if ints.len() > 1 => Form::Ints(ints.len()),
        (Value::Ints(_), _) if takes(Value::Ints(vec![2].into())) => Form::Int,
        (Value::Ints(_), _) => Form::Flag,
        (Value::Floats(floats), _) => match floats[..] {
            [_] => Form::Float,
            [f32::NEG_INFINITY, f32::INFINITY] => Form::Bounds,
            _ => Form::Floats(floats.len()),
        },
        (Value::Bytes(bytes), _) => {
            assert!(bytes.is_empty(), "the readers have no default for bytes but the empty one");
            if takes(Value::Bytes(vec![0xff])) { Form::Bytes } else { Form::Text }
        }
    }
}

/// Numbers that have names: the kinds, the data types, or the values of a choice.
struct Enumeration {
    name: &'static str,
    values: Vec<Enumerator>,
}

struct Enumerator {
    name: &'static str,
    /// Its constant in `tenon_plugin.h`.
    constant: String,
    /// What the command prints for it.
    printed: String,
}

fn enumerations() -> Vec<Enumeration> {
    let enumerator = |group, name: &'static str| Enumerator {
        name,
        constant: constant(group, name),
        printed: name.into(),
    };
    let kinds = Op::SCHEMAS.iter().map(|layer| enumerator("Layer", layer.name));
    let data_types = DataType::SCHEMA.values.iter().zip(DataType::ALL).map(|(value, data_type)| {
        Enumerator { printed: data_type.to_string(), ..enumerator("DataType", value.name) }
    });
    let mut all = vec![
        Enumeration { name: "Kind", values: kinds.collect() },
        Enumeration { name: "DataType", values: data_types.collect() },
    ];
    let mut seen = HashSet::from(["DataType"]);
    let choices = Op::SCHEMAS.iter().flat_map(|layer| layer.attributes).filter_map(|it| it.choices);
    all.extend(choices.filter(|schema| seen.insert(schema.name)).map(|schema| Enumeration {
        name: schema.name,
        values: schema.values.iter().map(|value| enumerator(schema.name, value.name)).collect(),
    }));
    all
}

/// Such as `tenon_read_conv2d`.
fn function(verb: &str, subject: &str) -> String {
    constant(verb, subject).to_lowercase()
}

/// The kinds that have attributes. C has no empty structs.
fn with_attributes() -> impl Iterator<Item = &'static LayerSchema> {
    Op::SCHEMAS.iter().copied().filter(|layer| !layer.attributes.is_empty())
}
