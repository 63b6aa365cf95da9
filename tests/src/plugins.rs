//! Builds plugins, and puts them in folders of their own.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

/// The root of the repository.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are inside the workspace")
}

/// The folder of the profile that the running test was built with.
fn profile_folder() -> PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    test.ancestors().nth(2).expect("tests are built in <profile>/deps").into()
}

fn run(command: &mut Command) {
    let output = command.current_dir(workspace()).output().expect("the build tool starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Builds a package's library and examples, once for each test program.
fn build(package: &str) {
    /// Named for their features, with which `cargo test` has compiled every dependency already.
    const OTHERS: [&str; 3] = ["-ptenon-cli", "-ptenon-runtime", "-ptenon-tests"];
    static BUILT: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (folder, mut built) = (profile_folder(), BUILT.lock().expect("no other build has failed"));
    if !built.iter().any(|name| name == package) {
        let profile = folder.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--lib", "--examples", "--package", package]).args(OTHERS);
        cargo.arg("--profile").arg(profile);
        // A cross build has a folder for its target in between.
        let depth = if std::env::var_os("CARGO_BUILD_TARGET").is_some() { 2 } else { 1 };
        run(cargo.arg("--target-dir").arg(folder.ancestors().nth(depth).expect("a target folder")));
        built.push(package.into());
    }
}

fn library_name(name: &str) -> String {
    format!("{DLL_PREFIX}{}{DLL_SUFFIX}", name.replace('-', "_"))
}

fn build_library(package: &str) -> PathBuf {
    build(package);
    profile_folder().join(library_name(package))
}

/// Copies a library to a folder within the target folder, and returns that folder.
fn install(library: &Path, folder: &str, name: &str) -> PathBuf {
    let folder = profile_folder().join(folder);
    std::fs::create_dir_all(&folder).expect("a writable target folder");
    // Replaced in one step, since another test program may have the old one mapped.
    let copy = tempfile::NamedTempFile::new_in(&folder).expect("a temporary file");
    std::fs::copy(library, &copy).expect("the library was built");
    copy.persist(folder.join(library_name(name))).expect("a rename");
    folder
}

/// A folder that holds `CpuAcc` alone.
pub(crate) fn cpu_acc_folder() -> &'static Path {
    const PACKAGE: &str = "tenon-cpuacc-backend";
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| install(&build_library(PACKAGE), "cpu-acc-alone", PACKAGE));
    &FOLDER
}

/// A folder that holds `MockA`, `MockB` and `MockSolo`, from `tests/plugins/mock`.
pub fn mock_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        build("tenon-mock");
        let [folder, ..] = ["mock_a", "mock_b", "mock_solo"].map(|name| {
            let library = profile_folder().join("examples").join(library_name(name));
            install(&library, "mocks", &format!("{name}_backend"))
        });
        folder
    });
    &FOLDER
}

/// A temporary folder of plugins.
#[derive(Debug)]
pub struct PluginFolder(TempDir);

impl Default for PluginFolder {
    fn default() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }
}

impl PluginFolder {
    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Where the plugin called `name` is, or would be.
    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(format!("{name}_backend{DLL_SUFFIX}"))
    }

    /// Adds the library of a package of the workspace.
    pub fn add_rust(&self, name: &str, package: &str) -> &Self {
        std::fs::copy(build_library(package), self.file(name)).expect("the library was built");
        self
    }

    /// Adds the library of an example of a package of the workspace.
    pub fn add_example(&self, example: &str, package: &str) -> &Self {
        build(package);
        let library = profile_folder().join("examples").join(library_name(example));
        std::fs::copy(library, self.file(example)).expect("the library was built");
        self
    }

    /// Adds a plugin that is compiled from one C file, given from the root of the repository,
    /// with these `-D` definitions.
    pub fn add_c(&self, name: &str, source: &str, definitions: &[&str]) -> &Self {
        let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        cc.args([
            "-std=c11",
            "-Wall",
            "-Werror",
            "-shared",
            "-fPIC",
            "-Iplugin-api/abi/include",
            source,
            "-lm",
        ]);
        run(cc
            .args(definitions.iter().map(|definition| format!("-D{definition}")))
            .arg("-o")
            .arg(self.file(name)));
        self
    }
}
