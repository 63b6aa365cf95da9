//! No command writes over a file that it reads as a model, or as what was made for one.

use std::fs;

use tenon::{LoadOptions, Model, Runtime};

use crate::harness::Folder;
use crate::models::with_external_weights;

/// Holds `m.onnx`, its weights in `w.npz`, an input `x.txt`, and other names for the weights.
fn with_weights() -> (Folder, Vec<&'static str>) {
    let folder = Folder::new();
    folder.write("m.onnx", with_external_weights("w.npz"));
    folder.write("w.npz", 2f32.to_le_bytes());
    folder.write("x.txt", "1");
    fs::create_dir(folder.path("sub")).unwrap();
    fs::hard_link(folder.path("w.npz"), folder.path("hard.npz")).unwrap();
    let names = vec!["w.npz", "sub/../w.npz", "hard.npz"];
    #[cfg(unix)]
    let names = {
        std::os::unix::fs::symlink("w.npz", folder.path("soft.npz")).unwrap();
        [names, vec!["soft.npz"]].concat()
    };
    (folder, names)
}

#[test]
fn the_weights_are_refused_as_an_output_before_any_work() {
    let (folder, names) = with_weights();
    assert_eq!(folder.output::<f32>("m.onnx -i x.txt").1, [3.0]);
    for name in names {
        for command in [
            "run m.onnx --output",
            "run m.onnx --output-text",
            "run m.onnx --profile",
            "plan m.onnx --profile",
            "bench m.onnx --profile",
            "diff m.onnx --profile",
            "compile m.onnx --output",
            "tune m.onnx --output",
        ] {
            // Any later step would fail for the missing input.
            let line = format!("{command} {name} -i absent.txt");
            folder.fail(&line, 1, &[name, "holds the model's weights"]);
        }
    }
    assert_eq!(folder.read("w.npz"), 2f32.to_le_bytes());
}

#[test]
fn a_dump_does_not_replace_the_weights() {
    let (folder, _) = with_weights();
    folder.write("m.onnx", with_external_weights("0000_y.npy"));
    folder.write("0000_y.npy", 2f32.to_le_bytes());
    folder.fail("run m.onnx -i x.txt --dump .", 1, &["holds the model's weights"]);
    assert_eq!(folder.read("0000_y.npy"), 2f32.to_le_bytes());
}

#[test]
fn other_files_that_are_read_are_refused_too() {
    let folder = Folder::new();
    for (flags, role) in [
        ("compile digits.tflite --tuned labels.txt -o ./labels.txt", "--tuned"),
        ("bench digits.tflite --tuned labels.txt --profile ./labels.txt", "--tuned"),
        ("run digits.tflite --compiled labels.txt --output-text ./labels.txt", "--compiled"),
        ("run digits.tflite --labels labels.txt --output-text ./labels.txt", "--labels"),
        ("check labels.txt --junit ./labels.txt", "the plugin"),
        ("check seven.png --cases labels.txt --junit ./labels.txt", "--cases"),
    ] {
        folder.fail(flags, 1, &[&format!("labels.txt is read as {role}")]);
    }
}

#[test]
fn the_library_refuses_as_the_command_does() {
    let (folder, names) = with_weights();
    let (model, options) = (Model::from_file(folder.path("m.onnx")).unwrap(), LoadOptions::new());
    let runtime = Runtime::new().unwrap();
    for path in names.iter().chain(&["m.onnx"]).map(|name| folder.path(name)) {
        let compiling = runtime.compile(model.clone(), &options, &path).unwrap_err();
        let tuning = runtime.tune(model.clone(), &options, &[], &path).unwrap_err();
        assert!([compiling, tuning].iter().all(|it| it.to_string().contains("name another file")));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_log_that_a_stream_is_appended_to_keeps_what_it_holds() {
    let (folder, _) = with_weights();
    let log = || {
        folder.write("log", "earlier\n");
        fs::File::options().append(true).open(folder.path("log")).unwrap()
    };
    let run = |stream| folder.command(&format!("run m.onnx -i x.txt --output-text /dev/{stream}"));
    assert!(run("stdout").stdout(log()).output().unwrap().status.success());
    assert!(folder.read("log").starts_with(b"earlier\n3.0\nOutput"));
    assert!(run("stderr").stderr(log()).output().unwrap().status.success());
    assert_eq!(folder.read("log"), b"earlier\n3.0\n");

    let compiled = folder.command("compile m.onnx -o /dev/stdout").stdout(log()).output().unwrap();
    assert_eq!((compiled.status.code(), folder.read("log")), (Some(1), b"earlier\n".into()));
}
