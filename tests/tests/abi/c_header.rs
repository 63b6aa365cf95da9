//! Generates `tenon.h`, the header of libtenon. `.ci/run` tests the library itself, from C.

use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};
use tenon::DataType;
use tenon_tests::{assert_current, workspace};

/// In lower case, so that no name can ever meet one of `tenon_plugin.h`.
const TYPES: &[(&str, &str)] = &[
    ("Status", "tenon_status"),
    ("LogCallback", "tenon_log_callback"),
    ("Runtime", "tenon_runtime"),
    ("Backend", "tenon_backend"),
    ("Skipped", "tenon_skipped"),
    ("Network", "tenon_network"),
    ("Port", "tenon_port"),
    ("Fallback", "tenon_fallback"),
    ("Session", "tenon_session"),
    ("Tensor", "tenon_tensor"),
    ("Buffer", "tenon_buffer"),
    ("SharedBuffer", "tenon_shared_buffer"),
    ("Layout", "tenon_layout"),
    ("ReleaseCallback", "tenon_release_callback"),
    ("RunCallback", "tenon_run_callback"),
    ("Event", "tenon_event"),
    ("Plan", "tenon_plan"),
    ("Layer", "tenon_layer"),
    ("Refusal", "tenon_refusal"),
];

/// Spelled as in `tenon_plugin.h`, since a program may include both.
fn data_types() -> String {
    let define = |value: &tenon::graph::schema::ChoiceValue| {
        let (doc, name) = (value.doc.concat(), value.name.to_uppercase());
        format!("\n//{doc}\n#define TENON_DATA_TYPE_{name} {}\n", value.code)
    };
    DataType::SCHEMA.values.iter().map(define).collect()
}

fn generate() -> String {
    let source = workspace().join("runtime/c/src/lib.rs");
    let text = std::fs::read_to_string(&source).expect("the library's source");
    let introduction = text.lines().map_while(|line| line.strip_prefix("//!"));
    let introduction: String = introduction.map(|line| format!("//{line}\n")).collect();
    let mut config = Config {
        language: Language::C,
        style: Style::Both,
        documentation_style: DocumentationStyle::C99,
        header: Some(introduction + "//\n// SPDX-License-Identifier: MIT OR Apache-2.0"),
        autogen_warning: Some("// Generated from the library's source; do not edit.".into()),
        include_guard: Some("TENON_H".into()),
        no_includes: true,
        sys_includes: vec!["stddef.h".into(), "stdint.h".into()],
        after_includes: Some(data_types().trim_end().into()),
        cpp_compat: true,
        usize_is_size_t: true,
        ..Config::default()
    };
    config.export.rename.extend(TYPES.iter().map(|&(rust, c)| (rust.into(), c.into())));
    let mut header = Vec::new();
    let bindings = Builder::new().with_config(config).with_src(source).generate();
    bindings.expect("cbindgen reads the library").write(&mut header);
    let header = String::from_utf8(header).expect("text").replace("struct tenon_", "tenon_");
    header.replace("typedef tenon_", "typedef struct tenon_")
}

#[test]
fn the_header_of_libtenon_is_current() {
    assert_current("runtime/c/include/tenon.h", &generate());
}
