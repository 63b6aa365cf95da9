//! The C++ SDK, and the accelerator of `tenon new`. These tests need a C++ compiler, so they run
//! only when asked for: `cargo test --test abi -- --ignored cpp_sdk`.

#[cfg(target_os = "linux")]
mod accelerator;
mod readers;

use std::process::Command;

use tenon_tests::{PluginFolder, workspace};

/// A library from these files of the repository. A template's id becomes `Npu`.
fn compile(files: &[impl AsRef<str>]) -> Vec<u8> {
    let folder = PluginFolder::default();
    let mut cxx = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
    cxx.args(["-std=c++17", "-Wall", "-Wextra", "-Werror", "-pedantic", "-shared", "-fPIC"]);
    cxx.args(["-pthread", "-fvisibility=hidden", "-I"]);
    cxx.arg(workspace().join("plugin-api/abi/include"));
    for file in files.iter().map(|file| workspace().join(file.as_ref())) {
        let copy = folder.path().join(file.file_name().unwrap());
        let source = std::fs::read_to_string(&file).unwrap();
        std::fs::write(&copy, source.replace("{{id}}", "Npu")).unwrap();
        cxx.args(copy.extension().is_some_and(|it| it == "cpp").then_some(&copy));
    }
    let output = cxx.arg("-o").arg(folder.file("cpp")).output().expect("a C++ compiler");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::fs::read(folder.file("cpp")).unwrap()
}

fn folder_with(library: &[u8]) -> PluginFolder {
    let folder = PluginFolder::default();
    std::fs::write(folder.file("cpp"), library).unwrap();
    folder
}
