//! The contract as C sees it, and as it was released.

mod header;
#[cfg(target_pointer_width = "64")]
mod released;
mod vocabulary;

use std::path::{Path, PathBuf};

/// A file of `tenon-abi`.
fn abi_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../abi").join(path)
}

/// The text of a file, with Unix line ends however it was checked out.
fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_default().replace("\r\n", "\n")
}
