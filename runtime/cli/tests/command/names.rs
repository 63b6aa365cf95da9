//! A model's names, which may be anything, stay text wherever the command puts them.

use serde_json::Value;

use crate::harness::{Folder, floats, parse};
use crate::models::{FLOAT32, OPEN, Pair, model};

const STEERING: [char; 6] = ['\u{1b}', '\u{9b}', '\u{7f}', '\r', '\u{202e}', '\u{200f}'];

#[test]
fn no_name_steers_a_terminal_or_breaks_a_format() {
    let folder = Folder::new();
    let name = "../\"]; \\N &lt;\u{1b}[2J\n\u{202e}\u{9b}\u{7f}";
    let input = "\u{200f}\u{1b}[1m\r\u{9b}\nerror: forged";
    let pair = Pair { input, output: name, element: FLOAT32, shape: &[1, OPEN] };
    folder.write("m.onnx", model("Neg", &[pair]));
    folder.write("x.npy", floats("(1,)", &[1.0]));

    for line in [
        "inspect m.onnx",
        "inspect m.onnx --json",
        "plan m.onnx --forbid *=CpuRef --backends CpuRef",
        "plan m.onnx --dot -vvv",
        "diff m.onnx --json -v",
        "run m.onnx",
        "run m.onnx -i x.npy --dump dump --profile trace.json",
    ] {
        let output = folder.tenon(line);
        let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !shown.contains(STEERING) && !shown.contains("\nerror: forged"),
            "{line}: {shown:?}"
        );
    }
    assert_eq!(folder.json("plan m.onnx --json")["layers"][0]["name"], name);
    let quoted = r#"../\"]; \\N &amp;lt;\\u{1b}[2J\\n\\u{202e}\\u{9b}\\u{7f}""#;
    assert!(folder.succeed("plan m.onnx --dot").contains(quoted));
    assert_eq!(folder.list("dump"), ["0000_________N__lt___2J____.npy"]);
    let trace = String::from_utf8(folder.read("trace.json")).unwrap();
    assert!(!trace.contains(STEERING));
    let events = serde_json::from_str::<Value>(&trace).unwrap()["traceEvents"].take();
    assert!(events.as_array().unwrap().iter().any(|event| event["name"] == name));
}

#[test]
fn no_name_takes_anothers_file_or_one_that_cannot_be() {
    let folder = Folder::new();
    let long = "é".repeat(20_000);
    let names = ["y", "Y", "a/b", "a\\b", "NUL", &long];
    let inputs = names.map(|name| format!("{name}:in"));
    let pair =
        |at: usize| Pair { input: &inputs[at], output: names[at], element: FLOAT32, shape: &[] };
    folder.write("m.onnx", model("Neg", &Vec::from_iter((0..names.len()).map(pair))));
    (0..names.len()).for_each(|at| folder.write(&at.to_string(), at.to_string()));
    let line = "m.onnx -i 0 -i 1 -i 2 -i 3 -i 4 -i 5";

    let (keys, arrays): (Vec<_>, Vec<_>) =
        folder.run(&format!("{line} --dump dump")).into_iter().unzip();
    let short = format!("{}.npy", &long[..120]);
    assert_eq!(keys, ["y.npy", "Y_2.npy", "a/b.npy", "a_b.npy", "NUL.npy", &short]);
    let values = Vec::from_iter(arrays.iter().map(|array| parse::<f32>(array).1[0]));
    assert_eq!(values, [0.0, -1.0, -2.0, -3.0, -4.0, -5.0]);
    folder.succeed(&format!("run {line} --compare out.npz"));

    let dumped = folder.list("dump");
    let mut stems = Vec::from_iter(dumped.iter().map(|name| &name["0000_".len()..]));
    stems.sort_unstable();
    assert_eq!(stems, ["NUL.npy", "Y.npy", "a_b.npy", "a_b.npy", "y.npy", &short]);
    assert!(folder.succeed("plan m.onnx --dot").lines().all(|line| line.len() < 16_000));
}

#[test]
fn long_names_are_shortened_alike_everywhere_and_stay_apart() {
    let folder = Folder::new();
    let filler = "model/conv2d/BiasAdd;".repeat(12);
    let names = ["a", "b"].map(|middle| format!("{filler}{middle};{filler}"));
    let inputs = ["x", "y"];
    let pair =
        |at: usize| Pair { input: inputs[at], output: &names[at], element: FLOAT32, shape: &[1] };
    folder.write("m.onnx", model("Neg", &[pair(0), pair(1)]));
    let shown = |line: &str| {
        let output = folder.tenon(line);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let ports = shown("inspect m.onnx");
    let short = Vec::from_iter(ports.split_whitespace().filter(|word| word.contains('…')));
    assert!(short.len() == 2 && short[0] != short[1], "{ports}");
    assert!(
        short.iter().all(|name| name.starts_with("model/conv2d") && name.chars().count() == 64)
    );

    for line in [
        "inspect m.onnx",
        "plan m.onnx --forbid *=CpuAcc",
        "plan m.onnx --profile trace.json",
        "diff m.onnx --backends CpuAcc",
        "plan m.onnx --forbid *=CpuRef --backends CpuRef",
    ] {
        let (narrow, wide) = (shown(line), shown(&format!("{line} --wide")));
        assert!(narrow.contains(short[0]) && !narrow.contains(&filler), "{line}: {narrow}");
        assert!(wide.contains(&names[0]) && !wide.contains('…'), "{line}: {wide}");
    }
    assert_eq!(folder.json("plan m.onnx --json")["layers"][1]["name"], names[1]);

    let path = "p".repeat(100);
    assert!(shown(&format!("backends --backend-path {path}")).contains(&path));
    assert!(shown(&format!("inspect {path}")).contains(&path));
}
