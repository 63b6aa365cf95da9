//! Writes copies of `tenon-abi` as modules, each with one change.

use std::path::Path;

/// A link, so that the package is whole by itself.
const SOURCE: &str = "abi";

/// A module's name, and what it has in place of what.
const COPIES: &[(&str, &str, &str)] = &[
    ("faithful", "", ""),
    ("narrowed", "pub count: u64,", "pub count: u32,"),
    ("renamed", "pub over_read: u32,", "pub overread: u32,"),
    ("parameter", "ticket: u64,", "ticket: u32,"),
    ("extended", "pub real: f64,", "pub real: f64, pub more: u64,"),
];

fn read(module: &str) -> String {
    std::fs::read_to_string(format!("{SOURCE}/{module}.rs")).expect("the source of tenon-abi")
}

fn inline(line: &str) -> String {
    match line.strip_prefix("mod ").and_then(|rest| rest.strip_suffix(';')) {
        Some(name) => format!("mod {name} {{\n{}}}\n", read(name).replace("crate::", "super::")),
        None => format!("{line}\n"),
    }
}

fn main() {
    let original: String = read("lib").lines().map(inline).collect();
    let copy = |&(name, old, new): &(&str, &str, &str)| {
        assert!(original.contains(old), "tenon-abi no longer has `{old}`");
        format!("pub mod {name} {{\n{}}}\n", original.replacen(old, new, 1))
    };
    let folder = std::env::var_os("OUT_DIR").expect("cargo runs this");
    let copies: String = COPIES.iter().map(copy).collect();
    std::fs::write(Path::new(&folder).join("copies.rs"), copies).expect("a writable folder");

    // A layout names the package that declares it. This passes for a later release of ours.
    println!("cargo::rustc-env=CARGO_PKG_NAME=tenon-abi");
    println!("cargo::rustc-env=CARGO_PKG_VERSION=1.99.0");
    println!("cargo::rerun-if-changed={SOURCE}");
}
