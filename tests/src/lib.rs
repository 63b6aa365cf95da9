//! What the end-to-end tests share: runtimes whose plugins are really built and loaded.

#[cfg(target_os = "linux")]
mod helper;
mod log;
mod plugins;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

#[cfg(target_os = "linux")]
pub use helper::{isolated, with_helper};
pub use log::warnings;
pub use plugins::{PluginFolder, mock_folder, workspace};
use tenon::{Origin, Runtime, RuntimeBuilder};

/// A runtime that searches no folder, whatever is installed on the machine.
pub fn builder() -> RuntimeBuilder {
    Runtime::builder().default_paths(false)
}

/// A runtime that loads `CpuAcc` from its library.
///
/// `cargo test` builds no library by itself, and a linked-in copy would silently stand in for it.
pub fn builder_with_cpu_acc() -> RuntimeBuilder {
    let builder = || builder().backend_path(plugins::cpu_acc_folder());
    let runtime = builder().build().expect("a runtime");
    let cpu_acc = runtime.backends().find(|backend| backend.id == "CpuAcc");
    let is_loaded = cpu_acc.is_some_and(|backend| matches!(backend.origin, Origin::File(_)));
    assert!(is_loaded, "CpuAcc is not loaded from its library: {:?}", runtime.discovery());
    builder()
}

/// Asserts that a generated file of the repository is current. With `TENON_BLESS=1`, rewrites it.
pub fn assert_current(path: impl AsRef<Path>, generated: &str) {
    let path = workspace().join(path);
    if std::env::var_os("TENON_BLESS").is_some() {
        std::fs::write(&path, generated).expect("a writable file");
    }
    let stored = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(stored == generated, "{} is stale; run the tests with TENON_BLESS=1", path.display());
}

/// Adds a file to the corpus that `tests/fuzz/run` is filling, if it is filling one.
pub fn keep_seed(bytes: &[u8]) {
    if let Some(corpus) = std::env::var_os("TENON_FUZZ_SEEDS") {
        let name = format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes));
        std::fs::write(Path::new(&corpus).join(name), bytes).expect("a writable corpus");
    }
}
