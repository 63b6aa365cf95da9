//! The contract as C sees it, and as it was released.

mod descriptors;
mod header;
#[cfg(target_pointer_width = "64")]
mod released;
mod vocabulary;

use std::path::{Path, PathBuf};
use std::process::Command;

/// A file of `tenon-abi`.
fn abi_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../abi").join(path)
}

/// The text of a file, with Unix line ends however it was checked out.
fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_default().replace("\r\n", "\n")
}

/// Fails unless the file of `tenon-abi` holds `generated`, which `TENON_BLESS` first writes there.
fn assert_current(file: &str, generated: &str) {
    let path = abi_file(file);
    if std::env::var_os("TENON_BLESS").is_some() && read(&path) != generated {
        std::fs::write(&path, generated).expect("a writable header");
    }
    assert!(read(&path) == generated, "{file} is stale; run the tests with TENON_BLESS=1");
}

/// The tests need no C++ compiler, so it is `.ci/run` that compiles the headers as C++.
fn assert_strict_c99(file: &str) {
    let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    cc.args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only", "-xc"]);
    let output = cc.arg(abi_file(file)).output().expect("a C compiler");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
