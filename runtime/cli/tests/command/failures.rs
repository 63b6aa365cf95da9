//! Exit statuses and messages.

use crate::harness::{Folder, floats, npy};
use crate::models::{FLOAT32, OPEN, echo};

#[test]
fn bad_usage_is_status_2() {
    let folder = Folder::new();
    for (line, part) in [
        ("", "Usage"),
        ("inspct digits.tflite", "'inspect'"),
        ("run", "<MODEL>"),
        ("run digits.tflite --threads 0", "--threads"),
        ("run digits.tflite --output digits.tflite", ".npz"),
        ("bench digits.tflite --iterations 0", "--iterations"),
        ("plan digits.tflite --json --dot", "--dot"),
        ("plan digits.tflite --pin conv1", "PATTERN=BACKEND"),
        ("plan digits.tflite --shape 1,eight", "`eight`"),
        ("plan digits.tflite --disable-pass folding", "constant-folding"),
        ("plan digits.tflite --limit bytes=1", "tensor_bytes, total_bytes"),
        ("plan digits.tflite --limit layers=many", "a whole number"),
        ("diff digits.tflite --compiled digits.tenon", "--compiled"),
        ("tune digits.tflite --recovery fail", "--recovery"),
        ("backends --option isa=avx2", "BACKEND.KEY=VALUE"),
    ] {
        folder.fail(line, 2, &[part]);
    }
}

#[test]
fn an_error_is_status_1_and_names_its_cause() {
    let folder = Folder::new();
    for (line, part) in [
        ("inspect absent.tflite", "absent.tflite"),
        ("inspect labels.txt", "labels.txt"),
        ("run digits.tflite -i absent.png", "absent.png"),
        ("run digits.tflite -i seven.png --labels absent.txt", "absent.txt"),
        ("run digits.tflite -i seven.png -o absent/out.npz", "absent/out.npz"),
        ("plan digits.tflite --backends Npu", "Npu"),
        ("plan digits.tflite --signature absent", "absent"),
        ("plan digits.tflite --option CpuRef.speed=11", "speed"),
        ("plan digits.tflite --compiled labels.txt", "labels.txt"),
        ("plan digits.tflite --mean 1", "no input is a picture"),
        ("compile digits.tflite -o digits.tflite", "is the model"),
    ] {
        folder.fail(line, 1, &[part]);
    }
}

#[test]
fn a_wrong_input_names_the_tensor_what_was_expected_and_what_came() {
    let folder = Folder::new();
    folder.write("small.npy", floats("(1, 4, 4, 1)", &[0.0; 16]));
    folder.write("bytes.npy", npy("|u1", "(1, 8, 8, 1)", &[0; 64]));
    for (line, came) in [
        ("run digits.tflite -i small.npy", "float32[1, 4, 4, 1]"),
        ("run digits.tflite -i bytes.npy", "uint8[1, 8, 8, 1]"),
        ("run digits.tflite", "nothing"),
    ] {
        folder.fail(line, 1, &["`picture`", "float32[?, 8, 8, 1]", came]);
    }
}

#[test]
fn only_a_tflite_input_is_resized_and_only_as_its_operators_allow() {
    let folder = Folder::new();
    // Pooling halves 7, rounding up, as it does 8.
    assert_eq!(folder.output::<f32>("digits.tflite -i seven.png --shape 1,7,7,1").0, [1, 10]);
    folder.fail("plan digits.tflite --shape 1,9,9,1", 1, &["`features` (RESHAPE)"]);
    folder.write("m.onnx", echo(FLOAT32, &[1, 2]));
    folder.fail("plan m.onnx --shape 1,3", 1, &["[1, 3]", "`x`", "float32[1, 2]"]);
}

#[test]
fn a_limit_is_named_and_can_be_changed() {
    let folder = Folder::new();
    folder.write("m.onnx", echo(FLOAT32, &[OPEN, 512]));
    let line = "plan m.onnx --limit layers=none --limit tensor_bytes=2K";
    folder.succeed(line);
    folder.fail(&format!("{line} --shape 2,512"), 1, &["4096 bytes", "`tensor_bytes` is 2048"]);
    folder.fail("plan m.onnx --shape 1000000000,512", 1, &["`x`", "`tensor_bytes`"]);
}

#[test]
fn a_failed_run_leaves_every_existing_file_alone() {
    let folder = Folder::new();
    let every = "--dump . --profile trace.json --output-text out.txt";
    let files = ["0000_conv1.npy", "trace.json", "out.txt", "out.npz", "locked.npz"];
    files.iter().for_each(|name| folder.write(name, "precious"));
    let mut permissions = folder.path("locked.npz").metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(folder.path("locked.npz"), permissions).unwrap();
    folder.write("one.txt", "cat");
    folder.write("zeros.txt", "0 ".repeat(10));
    let before = folder.list(".");
    let run = "run digits.tflite -i seven.png";
    for (line, cause) in [
        (format!("{run} {every} -o out.npz --backends Npu"), "Npu"),
        (format!("{run} {every} -o out.npz --labels one.txt"), "1 label"),
        (format!("{run} {every} -o out.npz --compare zeros.txt"), "zeros.txt has 0.0"),
        (format!("{run} {every} -o absent/out.npz"), "absent/out.npz"),
        (format!("{run} {every} -o locked.npz"), "read-only"),
        (format!("{run} {every} -o {}", "n".repeat(300)), "cannot write"),
        (format!("{run} -o out.npz --output-text out.npz"), "two results"),
        (format!("{run} -o out.npz --output-text digits.tflite"), "is the model"),
        ("plan digits.tflite --dump . --profile .".into(), "not a regular file"),
        ("compile digits.tflite -o out.txt --backends Npu".into(), "Npu"),
        ("tune digits.tflite -o out.txt --backends Npu".into(), "Npu"),
        ("check one.txt --only known --junit out.txt".into(), "one.txt"),
    ] {
        let output = folder.tenon(&line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(cause), "{line}: {message}");
        assert!(files.iter().all(|name| folder.read(name) == b"precious"), "{line}");
        assert_eq!(folder.list("."), before, "{line}");
    }
    folder.succeed(&format!("{run} {every} -o out.npz"));
    assert!(files[..4].iter().all(|name| folder.read(name) != b"precious"));
}

#[test]
fn a_closed_standard_error_changes_no_status() {
    let folder = Folder::new();
    for (line, status) in
        [("run digits.tflite -i seven.png --output-text - -vv", 0), ("inspect absent.tflite", 1)]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let output = folder.command(line).stderr(closed).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}");
    }
}
