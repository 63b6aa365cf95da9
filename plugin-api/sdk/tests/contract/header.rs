//! Generates `tenon_plugin.h`.

use std::collections::HashSet;
use std::process::Command;

use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};

use crate::{abi_file, read, vocabulary};

const HEADER: &str = "include/tenon_plugin.h";

const OPENING: &str = r#"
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
fn module_doc(path: &str) -> String {
    let source = read(&abi_file(path));
    let lines = source.lines().map_while(|line| line.strip_prefix("//!"));
    lines.map(|line| format!("//{}\n", line.replace("[`", "`").replace("`]", "`"))).collect()
}

fn generate() -> String {
    let sections = [
        module_doc("src/lib.rs") + "//" + OPENING,
        declarations(),
        ENTRY.into(),
        vocabulary::data_types(),
        module_doc("../graph/src/layers/mod.rs"),
        module_doc("../graph/src/layers/convolution.rs"),
        module_doc("../graph/src/layers/pooling.rs"),
        module_doc("../graph/src/layers/elementwise.rs"),
        module_doc("../graph/src/layers/reduction.rs"),
        module_doc("../graph/src/layers/indexing.rs"),
        vocabulary::layers(),
        "#endif\n".into(),
    ];
    sections.map(|section| section.trim().to_owned() + "\n").join("\n")
}

#[test]
fn the_header_is_current_and_is_strict_c99() {
    let (path, generated) = (abi_file(HEADER), generate());
    if std::env::var_os("TENON_BLESS").is_some() {
        std::fs::write(&path, &generated).expect("a writable header");
    }
    assert!(read(&path) == generated, "{HEADER} is stale; run the tests with TENON_BLESS=1");
    // The tests need no C++ compiler, so it is `.ci/run` that compiles the header as C++.
    let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    cc.args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only", "-xc"]);
    let output = cc.arg(&path).output().expect("a C compiler");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn no_two_constants_share_a_name() {
    let (header, mut seen) = (generate(), HashSet::new());
    let defined = header.lines().filter_map(|line| line.strip_prefix("#define "));
    for name in defined.filter_map(|definition| definition.split(' ').next()) {
        assert!(seen.insert(name) || name == "TENON_EXPORT", "{name} is defined twice");
    }
}
