//! Checks the operator tables against each other and against the manual.

use std::fmt::Write;

use super::{FAMILIES, lacking, versions};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tflite.md");
const MARKER: &str = "<!-- The rest is generated: TENON_BLESS=1 cargo test -p tenon-import -->\n";

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    names.sort();
    names.join(", ")
}

fn tables() -> String {
    let mut text =
        String::from("\n| Family | Builtin operators | Custom operators |\n|---|---|---|\n");
    for (family, operators) in FAMILIES {
        let names = |is_builtin| {
            listed(operators.iter().filter(|o| o.code.is_some() == is_builtin).map(|o| o.name))
        };
        writeln!(text, "| {family} | {} | {} |", names(true), names(false)).unwrap();
    }
    let refused = listed(lacking::OPERATORS.iter().map(|&(_, name)| name));
    text + &format!("\nThese builtin operators are refused: {refused}.\n")
}

#[test]
fn the_manual_lists_the_operators() {
    let manual = std::fs::read_to_string(MANUAL).unwrap().replace("\r\n", "\n");
    let (prose, found) = manual.split_once(MARKER).expect("the manual has the marker");
    if std::env::var_os("TENON_BLESS").is_some() {
        std::fs::write(MANUAL, [prose, MARKER, &tables()].concat()).unwrap();
    } else {
        assert_eq!(
            found,
            tables(),
            "docs/tflite.md is out of date; set TENON_BLESS=1 to rewrite it"
        );
    }
}

#[test]
fn every_operator_with_later_versions_is_lowered() {
    let lowered = || FAMILIES.iter().flat_map(|(_, operators)| *operators);
    for name in versions::NEWEST.iter().flat_map(|(_, names)| *names) {
        assert!(lowered().any(|operator| operator.name == *name), "{name}");
    }
}

#[test]
fn every_builtin_code_is_lowered_or_named_exactly_once() {
    // 32 stands for every custom operator, and 127 for every code that needs more than a byte.
    let lowered = FAMILIES.iter().flat_map(|(_, operators)| *operators).filter_map(|o| o.code);
    let mut codes: Vec<_> =
        lowered.chain(lacking::OPERATORS.iter().map(|&(code, _)| code)).chain([32, 127]).collect();
    codes.sort_unstable();
    assert_eq!(codes, Vec::from_iter(0..codes.len() as i32));
}
