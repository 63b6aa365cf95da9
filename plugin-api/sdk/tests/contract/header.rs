//! Generates `tenon_plugin.h`.

use std::collections::HashSet;

use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};

use crate::{abi_file, assert_current, assert_strict_c99, read, vocabulary};

const HEADER: &str = "include/tenon_plugin.h";

const OPENING: &str = r#"
// Search for these headings, each of which stands between `====`:
//
//   The table      constants and structs, which end with `TenonPlugin`
//   Data types
//   Layers         what holds for every layer, and which layers decompose into what
//   Convolutions   the quantization rules: weights by channel, the bias's units, padding, rounding
//   Pooling        the same for pools
//
// `tenon_layers.h` adds typed readers of attributes with their defaults, and names to print.
// `tenon_plugin.hpp` is the SDK for C++.
//
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef TENON_PLUGIN_H
#define TENON_PLUGIN_H

#include <stdint.h>

#if defined(_WIN32)
#define TENON_EXPORT __declspec(dllexport)
#elif defined(__GNUC__)
#define TENON_EXPORT __attribute__((visibility("default")))
#else
#define TENON_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif
"#;

const ENTRY: &str = r#"
// The one function that a plugin defines. See `TenonPluginEntry`.
TENON_EXPORT const TenonPlugin *tenon_plugin_entry(uint32_t host_level);

#ifdef __cplusplus
}
#endif
"#;

/// The constants and structs of `tenon-abi`.
pub fn declarations() -> String {
    let mut config = Config {
        language: Language::C,
        style: Style::Both,
        documentation_style: DocumentationStyle::C99,
        no_includes: true,
        ..Config::default()
    };
    config.export.include = vec!["TenonPluginEntry".into(), "TenonCompile2".into()];
    config.export.exclude = vec!["Void".into()];
    config.export.rename.insert("Void".into(), "void".into());
    let builder = Builder::new().with_config(config).with_src(abi_file("src/lib.rs"));
    let mut text = Vec::new();
    builder.generate().expect("cbindgen reads tenon-abi").write(&mut text);
    let text = String::from_utf8(text).expect("text").replace("struct Tenon", "Tenon");
    text.replace("typedef Tenon", "typedef struct Tenon")
}

/// A Rust module's own documentation, as a C comment.
pub fn module_doc(path: &str) -> String {
    let source = read(&abi_file(path));
    let lines = source.lines().map_while(|line| line.strip_prefix("//!"));
    vocabulary::comment(lines, "")
}

pub fn heading(title: &str) -> String {
    format!("// ==== {title} ====\n")
}

fn generate() -> String {
    let sections = [
        module_doc("src/lib.rs") + "//" + OPENING,
        heading("The table"),
        declarations(),
        ENTRY.into(),
        heading("Data types"),
        vocabulary::data_types(),
        heading("Layers"),
        module_doc("../graph/src/layers/mod.rs"),
        vocabulary::layers(),
        "#endif\n".into(),
    ];
    sections.map(|section| section.trim().to_owned() + "\n").join("\n")
}

#[test]
fn the_header_is_current_and_is_strict_c99() {
    assert_current(HEADER, &generate());
    assert_strict_c99(HEADER);
}

#[test]
fn no_two_constants_share_a_name() {
    let (header, mut seen) = (generate(), HashSet::new());
    let defined = header.lines().filter_map(|line| line.strip_prefix("#define "));
    for name in defined.filter_map(|definition| definition.split(' ').next()) {
        assert!(seen.insert(name) || name == "TENON_EXPORT", "{name} is defined twice");
    }
}
