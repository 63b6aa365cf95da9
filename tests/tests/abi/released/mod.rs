//! What each release built and stored, in today's host. docs/compatibility.md has the other baselines.

mod level_1;
mod level_2;

use std::ffi::{CString, c_char};
use std::path::PathBuf;

use tempfile::TempDir;
use tenon::RuntimeBuilder;
use tenon_tests::{PluginFolder, workspace};

/// A frozen C plugin, in a library of its own so that its counts are one test's.
struct FrozenPlugin {
    folder: PluginFolder,
    library: libloading::Library,
    counter: String,
}

impl FrozenPlugin {
    fn new(release: &str, name: &str, definitions: &[&str]) -> Self {
        let folder = PluginFolder::default();
        folder.add_c(name, &format!("tests/released/{release}/c-plugin/plugin.c"), definitions);
        // SAFETY: the library is ours.
        let library = unsafe { libloading::Library::new(folder.file(name)) }.unwrap();
        Self { folder, library, counter: format!("{name}_calls") }
    }

    fn builder(&self) -> RuntimeBuilder {
        tenon_tests::builder().backend_path(self.folder.path()).threads(1)
    }

    fn calls(&self, name: &str) -> u32 {
        let name = CString::new(name).unwrap();
        // SAFETY: the library has this function, which takes a C string.
        unsafe {
            let calls =
                self.library.get::<unsafe extern "C" fn(*const c_char) -> u32>(&*self.counter);
            calls.unwrap()(name.as_ptr())
        }
    }

    #[track_caller]
    fn assert_called(&self, names: &str) {
        let missed = Vec::from_iter(names.split_whitespace().filter(|name| self.calls(name) == 0));
        assert!(missed.is_empty(), "the host never called {missed:?}");
    }
}

fn released(path: &str) -> PathBuf {
    workspace().join("tests/released").join(path)
}

/// A copy, since the cache notes when an entry was used.
fn stored_cache(release: &str) -> TempDir {
    let cache = tempfile::tempdir().unwrap();
    for entry in released(release).join("stored/cache").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), cache.path().join(entry.file_name())).unwrap();
    }
    cache
}
