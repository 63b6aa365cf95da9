//! What `tenon run` prints and writes.

use serde_json::json;

use crate::harness::{Folder, assert_close, floats, npy, parse};
use crate::models::{BOOL, FLOAT32, INT64, OPEN, Pair, echo, model};

const SEVEN: &str = "digits.tflite -i seven.png";

/// The logarithms of the scores that LiteRT gives `seven.png`.
const LOG_SCORES: [f32; 10] =
    [-21.166, -37.35, -22.362, -17.069, -12.96, -29.031, -29.54, 0.0, -19.04, -25.831];

#[test]
fn the_bundled_model_gives_the_scores_that_litert_gives() {
    let folder = Folder::new();
    for flags in ["", "--backends CpuRef", "--disable-pass all --threads 2"] {
        let (shape, scores) = folder.output::<f32>(&format!("{SEVEN} {flags}"));
        assert_eq!(shape, [1, 10]);
        assert_close(&Vec::from_iter(scores.into_iter().map(f32::ln)), &LOG_SCORES, 2e-3);
    }
}

#[test]
fn every_way_to_save_labels_names_the_same_classes() {
    let folder = Folder::new();
    let clean = String::from_utf8(folder.read("labels.txt")).unwrap();
    let indexed = |first: usize, separator: &str| -> String {
        (first..).zip(clean.lines()).map(|(i, name)| format!("{i}{separator}{name}\n")).collect()
    };
    let variants = [
        clean.clone(),
        format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n")),
        format!("background\n{clean}"),
        indexed(0, "  "),
        indexed(1, ":"),
    ];
    for labels in variants {
        folder.write("l.txt", &labels);
        let shown = folder.succeed(&format!("run {SEVEN} --labels l.txt --top 2"));
        let expected = " Score  Class  Label\n1.0000      7  seven\n0.0000      4  four\n";
        assert_eq!(shown, expected, "{labels:?}");
    }
    folder.write("l.txt", Vec::from_iter(clean.encode_utf16().flat_map(u16::to_le_bytes)));
    folder.fail(&format!("run {SEVEN} --labels l.txt"), 1, &["l.txt", "save it as UTF-8"]);
    folder.write("l.txt", "cat\ndog\n");
    folder.fail(&format!("run {SEVEN} --labels l.txt"), 1, &["l.txt", "2 labels", "[1, 10]"]);
}

#[test]
fn the_labels_may_be_packed_in_the_model() {
    let folder = Folder::new();
    assert!(folder.succeed(&format!("run {SEVEN} --top 1")).ends_with("7  seven\n"));
    let report = folder.json("inspect digits.tflite --json");
    assert_eq!(report["inputs"][0]["normalization"], json!({"mean": [0.0], "std": [255.0]}));
    assert_eq!(report["outputs"][0]["labels"], "labels.txt");
    let shown = folder.succeed("inspect digits.tflite");
    assert!(shown.contains("mean 0, std 255") && shown.contains("labels: labels.txt"), "{shown}");

    let model = folder.read("digits.tflite");
    folder.write("digits.tflite", &model[..model.len() - 100]);
    folder.fail(&format!("run {SEVEN} --top 1"), 1, &["cannot unpack `labels.txt`", "--labels"]);
    folder.write("m.onnx", echo(FLOAT32, &[1, 3]));
    folder.fail("run m.onnx --top 1", 1, &["has no labels", "--labels"]);
}

#[test]
fn labels_that_lack_the_background_are_shifted_with_a_warning() {
    let folder = Folder::new();
    folder.write("m.onnx", echo(FLOAT32, &[OPEN, 3]));
    folder.write("x.npy", floats("(2, 3)", &[0.0, 0.0, 1.0, 1.0, 0.0, 0.0]));
    folder.write("l.txt", "cat\ndog\n");
    let output = folder.tenon("run m.onnx -i x.npy --labels l.txt --top 1");
    let shown = String::from_utf8(output.stdout).unwrap();
    let best = shown.lines().filter_map(|line| line.strip_prefix("1.0000"));
    assert_eq!(Vec::from_iter(best.map(str::trim)), ["2  dog", "0  background"]);
    assert!(String::from_utf8(output.stderr).unwrap().contains("one short"));
}

#[test]
fn the_archive_holds_every_output_in_order_and_in_its_own_type() {
    let folder = Folder::new();
    let pairs = [
        Pair { input: "a", output: "z/last:0", element: INT64, shape: &[] },
        Pair { input: "b", output: "../up", element: BOOL, shape: &[2] },
        Pair { input: "c", output: "___up", element: FLOAT32, shape: &[OPEN, 2] },
    ];
    folder.write("m.onnx", model("Identity", &pairs));
    folder.write("a.npy", npy("<i8", "()", &(i64::MAX - 1).to_le_bytes()));
    folder.write("b.npy", npy("|b1", "(2,)", &[1, 0]));
    folder.write("c.npy", floats("(0, 2)", &[]));
    let (names, arrays): (Vec<_>, Vec<_>) =
        folder.run("m.onnx -i a.npy -i b.npy -i c.npy").into_iter().unzip();
    assert_eq!(names, ["z/last:0.npy", "___up.npy", "___up_2.npy"]);
    assert_eq!(parse(&arrays[0]), (vec![], vec![i64::MAX - 1]));
    assert_eq!(parse(&arrays[1]), (vec![2], vec![true, false]));
    assert_eq!(parse::<f32>(&arrays[2]), (vec![0, 2], vec![]));
}

#[test]
fn a_dump_holds_each_layers_output_in_order() {
    let folder = Folder::new();
    let scores = folder.output::<f32>(&format!("{SEVEN} --dump new/dump")).1;
    let names = folder.list("new/dump");
    let layers = folder.json("plan digits.tflite --json")["layers"].as_array().unwrap().len();
    assert_eq!(names.len(), layers, "{names:?}");
    let dumped = |name: &String| parse::<f32>(&folder.read(&format!("new/dump/{name}")));
    assert_eq!(dumped(&names[0]).0, [1, 8, 8, 8]);
    assert_close(&dumped(&names[layers - 1]).1, &scores, 1e-6);
}

#[cfg(unix)]
#[test]
fn an_output_is_written_through_a_link_and_keeps_its_permissions() {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new();
    folder.write("target.npz", "old");
    fs::set_permissions(folder.path("target.npz"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("target.npz", folder.path("out.npz")).unwrap();
    assert_eq!(folder.run(SEVEN)[0].0, "scores.npy");
    assert!(folder.path("out.npz").is_symlink());
    assert_eq!(
        fs::metadata(folder.path("target.npz")).unwrap().permissions().mode() & 0o777,
        0o640
    );
}
