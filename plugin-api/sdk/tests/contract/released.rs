//! Holds the contract to the record of each frozen level, which has one fact to a line.
//!
//! Nothing rewrites a record, not even `TENON_BLESS`.

use std::collections::BTreeSet;
use std::mem::offset_of;

use abi_stable::StableAbi;
use abi_stable::type_layout::{TLData, TLField, TLFunction, TypeLayout};
use tenon_abi::{BLOCKS, TenonCompile2, TenonLayouts, TenonPlugin};
use tenon_graph::schema::{ChoiceSchema, Level};
use tenon_graph::{DataType, Op};

use crate::{abi_file, header, read};

const NEWEST_FROZEN: Level = 2;

type Facts = BTreeSet<String>;

/// Records a struct, and every one that it reaches.
fn walk(layout: &'static TypeLayout, facts: &mut Facts) {
    let mut reached = Vec::from_iter(layout.phantom_fields());
    match layout.data() {
        TLData::Struct { fields } if layout.name().starts_with("Tenon") => {
            let (name, size, alignment) = (layout.name(), layout.size(), layout.alignment());
            facts.insert(format!("struct {name}: {size} bytes, aligned to {alignment}"));
            // A layout has no offsets, but those of `repr(C)` follow from the fields.
            let mut end = 0usize;
            for field in fields {
                let offset = end.next_multiple_of(field.layout().alignment());
                facts.insert(format!("struct {name} @{offset:03} {}", declaration(&field)));
                end = offset + field.layout().size();
                reached.push(field);
            }
            assert_eq!(end.next_multiple_of(alignment), size, "{name} is not laid out as in C");
        }
        TLData::Struct { fields } => reached.extend(fields),
        _ => {}
    }
    for field in reached {
        walk(field.layout(), facts);
        for function in field.function_range() {
            let types = function.param_type_layouts.iter().chain(function.return_type_layout());
            types.for_each(|layout| walk(layout(), facts));
        }
    }
}

/// C's `char` is signed on some processors and not on others.
fn type_name(layout: &TypeLayout) -> String {
    layout.full_type().to_string().trim().replace("i8", "u8")
}

fn declaration(field: &TLField) -> String {
    let may_be_null = field.layout().name() == "Option";
    match field.function_range().iter().next() {
        Some(function) if may_be_null => {
            format!("{}: null or {}", field.name(), signature(&function))
        }
        Some(function) => format!("{}: {}", field.name(), signature(&function)),
        None => format!("{}: {}", field.name(), type_name(field.layout())),
    }
}

fn signature(function: &TLFunction) -> String {
    let parameters = function.param_names.split(',').zip(function.param_type_layouts.iter());
    let parameters =
        Vec::from_iter(parameters.map(|(name, layout)| format!("{name}: {}", type_name(layout()))));
    let result = function.return_type_layout().map(|layout| format!(" -> {}", type_name(layout())));
    format!("fn({}){}", parameters.join(", "), result.unwrap_or_default())
}

/// The table grows, so neither it nor its head has a layout of abi_stable's.
fn table(level: Level, facts: &mut Facts) {
    let head = [
        ("TenonPlugin", "magic", offset_of!(TenonPlugin, magic)),
        ("TenonPlugin", "size", offset_of!(TenonPlugin, size)),
        ("TenonPlugin", "level", offset_of!(TenonPlugin, level)),
        ("TenonPlugin", "layouts", offset_of!(TenonPlugin, layouts)),
        ("TenonLayouts", "series", offset_of!(TenonLayouts, series)),
        ("TenonLayouts", "count", offset_of!(TenonLayouts, count)),
        ("TenonLayouts", "blocks", offset_of!(TenonLayouts, blocks)),
    ];
    facts.extend(head.map(|(name, field, offset)| format!("struct {name} @{offset:03} {field}")));
    for block in BLOCKS.iter().filter(|block| block.level <= level) {
        let offset = block.end - block.layout.size();
        facts.insert(format!("struct TenonPlugin @{offset:03} {}", block.layout.name()));
        walk(block.layout, facts);
    }
    if level >= 2 {
        walk(TenonCompile2::LAYOUT, facts);
    }
}

fn vocabulary(level: Level, facts: &mut Facts) {
    let mut enumerations: Vec<&ChoiceSchema> = vec![DataType::SCHEMA];
    for layer in Op::SCHEMAS.iter().filter(|layer| layer.level <= level) {
        facts.insert(format!("layer {} = {}", layer.name, layer.kind));
        for attribute in layer.attributes.iter().filter(|attribute| attribute.level <= level) {
            let (name, key, default) = (attribute.name, attribute.key, (attribute.default)());
            let among = attribute.choices.map_or(String::new(), |c| format!(", among {}", c.name));
            facts
                .insert(format!("layer {}.{name} = {key}, default {default:?}{among}", layer.name));
            enumerations.extend(attribute.choices);
        }
    }
    for schema in enumerations {
        let values = schema.values.iter().filter(|value| value.level <= level);
        facts.extend(values.map(|v| format!("choice {}.{} = {}", schema.name, v.name, v.code)));
    }
}

/// The declarations that cbindgen writes on one line: the constants, and the types of a status and
/// of the entry. A newer constant says so at the end of its comment.
fn constants(level: Level, facts: &mut Facts) {
    let declarations = header::declarations();
    let is_fact = |line: &&str| {
        (line.starts_with("#define") && !line.contains("TENON_NEWEST_LEVEL"))
            || (line.starts_with("typedef") && line.ends_with(';'))
    };
    let pairs = [""].into_iter().chain(declarations.lines()).zip(declarations.lines());
    let since = |comment: &str| {
        comment.rsplit_once("Since level ").and_then(|(_, end)| end.strip_suffix('.')?.parse().ok())
    };
    let known = pairs.filter(|(comment, _)| since(comment).unwrap_or(1) <= level);
    facts.extend(known.map(|(_, line)| line).filter(is_fact).map(String::from));
}

fn lines<'a>(facts: impl Iterator<Item = &'a String>) -> String {
    facts.map(|fact| format!("{fact}\n")).collect()
}

/// All that a plugin of this level may rely on.
fn facts_of(level: Level) -> Facts {
    let mut facts = Facts::new();
    table(level, &mut facts);
    vocabulary(level, &mut facts);
    constants(level, &mut facts);
    facts
}

/// A level's record holds what that level adds.
#[test]
fn each_frozen_level_is_as_it_was_released() {
    let mut recorded = Facts::new();
    for level in 1..=NEWEST_FROZEN {
        let record = read(&abi_file(&format!("released/level-{level}.txt")));
        recorded.extend(record.lines().map(String::from));
        let now = facts_of(level);
        let (gone, new) = (lines(recorded.difference(&now)), lines(now.difference(&recorded)));
        assert!(
            gone.is_empty(),
            "plugins rely on these:\n{gone}\nand would now meet these:\n{new}"
        );
        assert!(new.is_empty(), "these are new, and need a level above {level}:\n{new}");
    }
}
