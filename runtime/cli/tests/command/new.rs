//! `tenon new`. It is `.ci/run` that builds the Rust and C++ backends, and the wheels.

use crate::harness::Folder;

#[cfg(unix)]
#[test]
fn a_new_c_backend_builds_and_runs_a_layer() {
    let folder = Folder::new();
    assert!(folder.succeed("new my+npu --lang c").contains("tenon check libmynpu_backend.so"));
    let mut make = std::process::Command::new("make");
    let made = make.arg("CFLAGS=-O0").current_dir(folder.path("my npu")).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let shown = folder.succeed(
        "run digits.tflite -i seven.png --labels labels.txt --top 1 --placement \
         --backend-path my+npu --backends MyNpu,CpuRef",
    );
    assert!(shown.contains("7  seven"), "{shown}");
    assert!(shown.lines().any(|it| it.starts_with("MyNpu") && it.ends_with("1 FullyConnected")));
}

#[test]
fn a_new_rust_backend_carries_the_sdk_and_is_named_after_its_folder() {
    let folder = Folder::new();
    for (words, path, id, library) in [
        ("acme-dsp", "acme-dsp", "AcmeDsp", "acmedsp_backend"),
        ("deep/my_backend", "deep/my_backend", "MyBackend", "my_backend"),
        ("3d", "3d", "My3d", "my3d_backend"),
        ("x --id Npu-2", "x", "Npu-2", "npu_2_backend"),
    ] {
        folder.succeed(&format!("new {words} --lang rust"));
        let read = |file| String::from_utf8(folder.read(&format!("{path}/{file}"))).unwrap();
        assert!(read("src/lib.rs").contains(&format!("BackendInfo::new(\"{id}\"")));
        assert!(read("Cargo.toml").contains(&format!("name = \"{library}\"")));
        assert!(!read("README.md").contains("{{"));
        assert!(read("sdk/plugin/src/sequence/mod.rs").contains("pub struct Sequence"));
    }
}

#[test]
fn each_project_has_its_sources_and_a_wheel_that_packs_what_it_builds() {
    let folder = Folder::new();
    for (path, flags, file, built) in [
        ("a", "--lang rust", "src/lib.rs", "target/release/"),
        ("b", "--lang c", "tenon_layers.h", "libnpu_2_backend"),
        ("c", "--lang cpp", "sdk/tenon_plugin.hpp", "build/libnpu_2_backend"),
        ("d", "--template accelerator", "driver.cpp", "build/libnpu_2_backend"),
    ] {
        let shown = folder.succeed(&format!("new {path} {flags} --wheel --id Npu-2"));
        assert!(shown.contains(&format!("tenon check {built}")), "{shown}");
        let read = |file| String::from_utf8(folder.read(&format!("{path}/{file}"))).unwrap();
        assert!(read("pyproject.toml").contains(&format!("library = \"{built}")));
        assert!(read("pyproject.toml").contains("Npu-2 = \"tenon_npu_2\""));
        assert!(
            read("README.md").starts_with("# Npu-2") && read("README.md").contains("pip wheel")
        );
        assert!(!read(file).is_empty());
        for file in ["README.md", "pyproject.toml", "python/tenon_npu_2/__init__.py"] {
            assert!(!read(file).contains("{{"), "{path}/{file}");
        }
    }
    let list = String::from_utf8(folder.read("d/CMakeLists.txt")).unwrap();
    assert!(list.contains("(npu_2_backend MODULE backend.cpp compiler.cpp driver.cpp)"));
    folder.succeed("new plain --lang cpp");
    assert!(!folder.path("plain/pyproject.toml").exists());
}

#[test]
fn new_overwrites_nothing_and_refuses_an_id_that_would_not_load() {
    let folder = Folder::new();
    let before = folder.list(".");
    folder.fail("new . --lang c", 1, &["already holds", "new or empty"]);
    folder.fail("new labels.txt --lang c", 1, &["labels.txt"]);
    folder.fail("new cpu-ref --lang c", 1, &["CpuRef", "--id"]);
    folder.fail("new x --lang c --id a\"b", 1, &["cannot be a backend's id"]);
    folder.fail("new x --lang go", 2, &["rust", "c", "cpp"]);
    folder.fail("new x --lang c --template accelerator", 1, &["C++", "--lang"]);
    assert_eq!(folder.list("."), before);
}
