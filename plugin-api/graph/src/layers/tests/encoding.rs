//! The numeric form of layers.

use std::collections::HashSet;
use std::hash::Hash;

use crate::Op;
use crate::layers::{Lstm, Slice, Unary};
use crate::schema::{Attribute, AttributeSchema, Value};

fn all_differ<T: Eq + Hash>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.all(|item| seen.insert(item))
}

/// A valid value that is not the default.
fn other_value(attribute: &AttributeSchema) -> Value {
    match ((attribute.default)(), attribute.choices) {
        (Value::Ints(code), Some(choices)) => {
            let mut codes = choices.values.iter().map(|value| i64::from(value.code));
            Value::Ints(codes.rfind(|&other| other != code[0]).into_iter().collect())
        }
        (Value::Ints(ints), None) if ints.is_empty() => Value::Ints([3, 1, 4, 1, 5][..].into()),
        (Value::Ints(ints), None) => Value::Ints(ints.iter().map(|int| int ^ 1).collect()),
        (Value::Floats(floats), _) => Value::Floats(floats.iter().map(|_| -0.375).collect()),
        (Value::Bytes(_), _) => Value::Bytes("größer".into()),
    }
}

#[test]
fn numbers_are_unique() {
    assert!(all_differ(Op::SCHEMAS.iter().map(|schema| schema.kind)));
    for schema in Op::SCHEMAS {
        assert!(all_differ(schema.attributes.iter().map(|it| it.key)), "{}", schema.name);
        assert!(schema.attributes.iter().all(|it| it.level >= schema.level), "{}", schema.name);
    }
}

#[test]
fn defaults_are_left_out() {
    for schema in Op::SCHEMAS {
        let spell_out = |it: &AttributeSchema| Attribute { key: it.key, value: (it.default)() };
        let defaults: Vec<_> = schema.attributes.iter().map(spell_out).collect();
        let op = Op::decode(schema.kind, &defaults).unwrap();
        assert_eq!(op, Op::decode(schema.kind, &[]).unwrap());
        assert_eq!((op.name(), op.attributes()), (schema.name, vec![]));
    }
}

#[test]
fn every_attribute_survives_a_round_trip() {
    for schema in Op::SCHEMAS {
        let change = |it: &AttributeSchema| Attribute { key: it.key, value: other_value(it) };
        let changed: Vec<_> = schema.attributes.iter().map(change).collect();
        for attributes in changed.chunks(1).chain([&changed[..]]) {
            let op = Op::decode(schema.kind, attributes).unwrap();
            assert_eq!(op.attributes(), attributes, "{}", schema.name);
        }
    }
}

#[test]
fn negative_numbers_survive_a_round_trip() {
    for op in [Op::from(Slice::new().steps(vec![-2, 1])), Lstm::new().hidden_zero_point(-7).into()]
    {
        assert_eq!(Op::decode(op.schema().kind, &op.attributes()), Ok(op));
    }
}

#[test]
fn what_is_unknown_is_refused() {
    let kind = Op::from(Unary::new()).schema().kind;
    let int = |key, int| Attribute { key, value: Value::Ints([int][..].into()) };
    assert!(Op::decode(kind, &[int(1, 2)]).is_ok());
    assert!(Op::decode(0, &[]).is_err(), "a kind");
    assert!(Op::decode(kind, &[int(99, 2)]).is_err(), "a key");
    assert!(Op::decode(kind, &[int(1, 999)]).is_err(), "a choice");
    assert!(Op::decode(kind, &[int(2, 2)]).is_err(), "an integer for a float");
}
