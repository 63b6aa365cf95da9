//! The flags and the keys of JSON only grow: all that a release had is still there.
//!
//! Each test leaves today's list in `target/tmp`, from where a new release records it.

use std::collections::BTreeSet;
use std::env::consts::DLL_SUFFIX;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::Folder;

/// Objects whose keys come from a model or a backend.
const MAPS: [&str; 2] = ["layer_counts", "properties"];

fn releases() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released"))
}

#[track_caller]
fn assert_holds_released(name: &str, today: &BTreeSet<String>) {
    let list = String::from_iter(today.iter().map(|line| format!("{line}\n")));
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), list).unwrap();
    let files =
        fs::read_dir(releases()).unwrap().map(|it| it.unwrap().path().join("command").join(name));
    let released = String::from_iter(files.flat_map(fs::read_to_string));
    assert!(!released.is_empty(), "no release has {name}");
    // A value that was only ever seen as null may have any type.
    let is_kept = |line: &str| {
        let start = line.strip_suffix("null").unwrap_or(line);
        today.iter().any(|found| found == line || (start != line && found.starts_with(start)))
    };
    let lost = Vec::from_iter(released.lines().filter(|line| !is_kept(line)));
    assert!(lost.is_empty(), "these were released, and must stay: {lost:#?}");
}

#[test]
fn every_released_flag_is_still_there() {
    let (folder, mut flags) = (Folder::new(), BTreeSet::new());
    let overview = folder.succeed("--help");
    let commands = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    for command in
        commands.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help")
    {
        let help = folder.succeed(&format!("{command} --help"));
        let is_flag = |line: &&str| line.starts_with('-') && !line.starts_with("- ");
        for line in help.lines().map(str::trim).filter(is_flag) {
            // A flag whose value is optional, as in `--isolate[=<A,B>]`, still works without one.
            let usage = line.split("  ").next().unwrap().split("[=").next().unwrap();
            let (names, value) = usage.split_once(" <").map_or((usage, ""), |it| (it.0, " VALUE"));
            let names = names.trim_end_matches('.').split(", ");
            flags.extend(names.map(|name| format!("{command} {name}{value}")));
        }
    }
    assert_holds_released("flags.txt", &flags);
}

fn collect(path: String, value: &Value, keys: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|it| collect(format!("{path}[]"), it, keys)),
        Value::Object(fields) if !MAPS.iter().any(|map| path.ends_with(map)) => {
            fields.iter().for_each(|(key, it)| collect(format!("{path}.{key}"), it, keys));
        }
        _ => {}
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    keys.insert(format!("{path} {kind}"));
}

#[test]
fn every_released_key_is_still_there_with_its_type() {
    let folder = Folder::with_quirky_plugins();
    folder.plugins().add_rust("faulty", "tenon-faulty");
    folder.write(&format!("junk_backend{DLL_SUFFIX}"), "no library");
    fs::copy(releases().join("0.1/models/total.tflite"), folder.path("total.tflite")).unwrap();
    fs::copy(releases().join("0.2/stored/level2.compiled"), folder.path("level2.compiled"))
        .unwrap();
    fs::copy(releases().join("0.2/models/gain.onnx"), folder.path("gain.onnx")).unwrap();
    let quirky = "digits.tflite --backend-path . --backends QuirkyA,CpuRef";
    let faulty = format!("faulty_backend{DLL_SUFFIX} --option Faulty.fault=padding");
    let mut keys = BTreeSet::new();
    for (command, flags) in [
        ("backends", "--backend-path ."),
        ("inspect", "total.tflite"),
        ("inspect", "digits.tflite"),
        ("inspect", "gain.onnx"),
        ("inspect", "level2.compiled"),
        ("plan", &format!("{quirky} --forbid kind:Softmax=QuirkyA")),
        ("bench", "digits.tflite --iterations 1"),
        ("diff", &format!("{quirky} --option QuirkyA.wrong=Conv2d&Pool2d")),
        ("check", &format!("{faulty} --replay Conv2d:float32,padding=2,before1=1")),
    ] {
        let output = folder.tenon(&format!("{command} {flags} --json"));
        let report = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{command}: {}", String::from_utf8_lossy(&output.stderr)));
        collect(command.into(), &report, &mut keys);
    }
    assert_holds_released("keys.txt", &keys);
}
