//! `backends`, `inspect`, `plan`, `bench`, `compile` and profiles.

use std::env::consts::DLL_SUFFIX;

use serde_json::{Value, json};
use tenon::DataType::Float32;
use tenon::{LoadOptions, Model, Runtime, Tensor};

use crate::harness::Folder;
use crate::onnx::{Graph, node};

const KINDS: [&str; 7] =
    ["Conv2d", "Pool2d", "Conv2d", "Pool2d", "Reshape", "FullyConnected", "Softmax"];

/// One field of each item in a list.
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

#[test]
fn backends_reports_what_it_found_searched_and_skipped() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("plugins")).unwrap();
    let junk = format!("junk_backend{DLL_SUFFIX}");
    folder.write(&format!("plugins/{junk}"), "no library");

    let report = folder.json("backends --json --backend-path plugins");
    let reference = report["backends"].as_array().unwrap().iter().find(|it| it["id"] == "CpuRef");
    assert_eq!(reference.unwrap()["origin"], "built-in");
    assert!(report["searched"][0].as_str().unwrap().ends_with("plugins"));
    assert!(report["skipped"][0]["path"].as_str().unwrap().ends_with(&junk));
    let reason = report["skipped"][0]["reason"].as_str().unwrap();
    assert!(!reason.is_empty());

    let shown = folder.succeed("backends --backend-path plugins");
    assert!(["CpuRef", "built-in", &junk, reason].iter().all(|it| shown.contains(it)), "{shown}");
}

#[cfg(feature = "cpu-acc")]
#[test]
fn backends_lists_options_with_their_values() {
    let report = Folder::new().json("backends --json --option CpuAcc.isa=portable");
    let backend = &report["backends"][0];
    assert_eq!(backend["id"], "CpuAcc");
    let option = backend["options"].as_array().unwrap().iter().find(|it| it["name"] == "isa");
    assert_eq!(option.unwrap()["value"], "portable");
    assert_ne!(option.unwrap()["default"], "portable");
}

#[test]
fn inspect_shows_ports_layers_and_sizes() {
    let folder = Folder::new();
    let report = folder.json("inspect digits.tflite --json");
    let input = json!({"name": "picture", "type": "float32", "shape": [null, 8, 8, 1], "quantization": null,
        "normalization": {"mean": [0.0], "std": [255.0]}, "labels": null});
    assert_eq!(report["inputs"], json!([input]));
    assert_eq!(column(&report["outputs"], "name"), ["scores"]);
    assert_eq!(report["layer_counts"]["Conv2d"], 2);
    assert_eq!(report["constant_bytes"], 1898 * 4);
    assert_eq!(report["file_bytes"], folder.read("digits.tflite").len());
    let shown = folder.succeed("inspect digits.tflite");
    assert!(
        ["float32[?, 8, 8, 1]", "Softmax", "KiB"].iter().all(|it| shown.contains(it)),
        "{shown}"
    );
}

#[test]
fn plan_lists_layers_and_subgraphs_for_the_given_shape() {
    let line = "plan digits.tflite --json --backends CpuRef --shape 3,8,8,1 --disable-pass all";
    let plan = Folder::new().json(line);
    assert_eq!(column(&plan["layers"], "kind"), KINDS);
    assert_eq!(column(&plan["layers"], "backend"), ["CpuRef"; 7]);
    assert_eq!(plan["layers"][0]["name"], "conv1");
    assert_eq!(plan["layers"][0]["refusals"], json!([]));
    assert_eq!(
        plan["layers"][6]["outputs"],
        json!([{"name": "scores", "type": "float32", "shape": [3, 10]}])
    );
    assert_eq!(column(&plan["subgraphs"], "layers"), [&json!([0, 1, 2, 3, 4, 5, 6])]);
}

#[cfg(feature = "cpu-acc")]
#[test]
fn plan_groups_refusals_and_obeys_steering() {
    let folder = Folder::new();
    let line = "plan digits.tflite --forbid kind:Conv2d=CpuAcc --pin sco*=CpuRef";
    let plan = folder.json(&format!("{line} --json"));
    let backends = column(&plan["layers"], "backend");
    assert_eq!(backends[..4], ["CpuRef", "CpuAcc", "CpuRef", "CpuAcc"]);
    assert_eq!(backends[backends.len() - 1], "CpuRef");
    let refusal = &plan["layers"][0]["refusals"][0];
    assert_eq!(refusal["backend"], "CpuAcc");

    let shown = folder.succeed(line);
    let rows = shown.lines().filter(|row| row.contains(refusal["reason"].as_str().unwrap()));
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace().take(3))));
    assert_eq!(rows, [["CpuAcc", "Conv2d", "2"]], "{shown}");
    assert!(["Subgraph", "direct", "Memory"].iter().all(|it| shown.contains(it)), "{shown}");

    let dot = folder.succeed(&format!("{line} --dot"));
    assert!(dot.contains(r#"[label="Conv2d\nconv1", fillcolor=2]"#), "{dot}");
    assert!(dot.contains(r#"[label="Pool2d\npool1", fillcolor=1]"#), "{dot}");
    assert_eq!(dot.matches(" -> ").count(), backends.len() + 1);

    let sized = folder.json(&format!("{line} --json --min-subgraph 5"));
    assert_eq!(column(&sized["layers"], "backend"), backends);
}

#[test]
fn stages_share_their_working_memory() {
    let graph = Graph::default()
        .input("x", Float32, "64")
        .node(node("Sin", "x", "a"))
        .node(node("NonZero", "a", "places"))
        .node(node("Cast", "places", "b").int("to", 1))
        .node(node("Sin", "b", "y"))
        .output("y", Float32, "1 count");
    let folder = Folder::new();
    folder.write("m.onnx", graph.model(18).0);
    folder.write("x", "1 ".repeat(64));

    let (model, runtime) = (Model::from_file(folder.path("m.onnx")), Runtime::new().unwrap());
    let network = runtime.load_with(model.unwrap(), &LoadOptions::new().backends(["CpuRef"]));
    let x = Tensor::from_slice([64], &[1f32; 64]).unwrap();
    let plans = network.unwrap().plans_for(&[x.view()]).unwrap();
    let sizes = Vec::from_iter(plans.iter().map(|plan| plan.memory().planned));
    assert!(sizes.iter().filter(|&&size| size > 0).count() > 1, "{sizes:?}");
    let plan = folder.json("plan m.onnx -i x --backends CpuRef --json");
    assert_eq!(plan["memory"]["planned_bytes"], json!(sizes.iter().max()));
}

#[test]
fn run_shows_where_the_layers_ran() {
    let shown =
        Folder::new().succeed("run digits.tflite -i seven.png --backends CpuRef --placement");
    let row = Vec::from_iter(shown.lines().last().unwrap().split_whitespace());
    assert_eq!(row[..2], ["CpuRef", "built-in"]);
    assert!(shown.contains("2 Conv2d") && shown.contains("float32[1, 10]"), "{shown}");
}

#[test]
fn bench_gives_its_figures_and_keeps_a_profile_out_of_them() {
    let folder = Folder::new();
    let report = folder.json("bench digits.tflite --iterations 7 --json --profile trace.json");
    let time = |name: &str| report[name].as_f64().unwrap();
    assert!(0.0 < time("min_ms") && time("min_ms") <= time("median_ms"));
    assert!(time("median_ms") <= time("p99_ms") && time("load_ms") > 0.0 && time("first_ms") > 0.0);
    assert_eq!(report["iterations"], 7);
    assert_eq!(report["peak_rss_bytes"].as_u64() > Some(1 << 20), cfg!(target_os = "linux"));
    assert!(folder.path("trace.json").exists());
}

#[test]
fn a_profile_has_an_event_and_a_row_for_each_layer() {
    let folder = Folder::new();
    let flags = "--backends CpuRef --disable-pass all --profile trace.json";
    let shown = folder.succeed(&format!("run digits.tflite -i seven.png {flags}"));
    assert!(["conv1", "pool2", "100.0%  CpuRef"].iter().all(|it| shown.contains(it)), "{shown}");

    let trace: Value = serde_json::from_slice(&folder.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let of = |category: &str| {
        Value::from_iter(events.iter().filter(|it| it["cat"] == category).cloned())
    };
    let (layers, subgraph) = (of("layer"), &of("subgraph")[0]);
    // A reshape takes no step.
    assert_eq!(column(&layers, "name"), ["conv1", "pool1", "conv2", "pool2", "logits", "scores"]);
    // Perfetto nests complete events that share a thread.
    let span = |event: &Value| ["ts", "dur"].map(|field| event[field].as_f64().unwrap());
    let [start, length] = span(subgraph);
    for layer in layers.as_array().unwrap() {
        let [from, duration] = span(layer);
        assert!(layer["ph"] == "X" && layer["tid"] == subgraph["tid"]);
        assert!(start <= from && from + duration <= start + length + 1e-6, "{layer} {subgraph}");
    }
}

#[test]
fn a_compiled_file_carries_the_placement() {
    let folder = Folder::new();
    folder.succeed("compile digits.tflite --backends CpuRef --output digits.tenon");
    let plan = folder.json("plan digits.tflite --compiled digits.tenon --json");
    assert!(column(&plan["layers"], "backend").iter().all(|&backend| backend == "CpuRef"));
    assert_eq!(
        folder.run("digits.tflite -i seven.png --compiled digits.tenon"),
        folder.run("digits.tflite -i seven.png --backends CpuRef")
    );
}

#[test]
fn a_compiled_file_takes_the_place_of_its_model() {
    let folder = Folder::new();
    let printed = folder.succeed("compile digits.tflite --pin kind:Softmax=CpuRef -o digits.tenon");
    assert!(printed.lines().any(|it| it.contains("CpuRef") && it.contains("Softmax")), "{printed}");
    let expected = folder.run("digits.tflite -i seven.png --pin kind:Softmax=CpuRef");
    std::fs::remove_file(folder.path("digits.tflite")).unwrap();
    // The picture is scaled as the model's metadata says.
    assert_eq!(folder.run("digits.tenon -i seven.png"), expected);
    let plan = folder.json("plan digits.tenon --json");
    assert_eq!(column(&plan["subgraphs"], "backend"), ["CpuAcc", "CpuRef"]);
    folder.succeed("bench digits.tenon --iterations 1");
    folder.fail("plan digits.tenon --shape 2,8,8,1", 1, &["has fixed shapes"]);
    folder.fail("tune digits.tenon", 1, &["needs the model itself"]);
    folder.fail("diff digits.tenon", 1, &["the model itself"]);
}

#[test]
fn a_compiled_file_of_either_version_is_inspected_without_its_backends() {
    let folder = Folder::new();
    let old = include_bytes!("../../../../tests/released/0.1/stored/digits.compiled");
    folder.write("old.tenon", old);
    folder.succeed("compile digits.tflite --backends CpuRef --shape 3,8,8,1 -o new.tenon");
    for (name, version, batch, backend) in [("old", 1, 1, "Level1"), ("new", 2, 3, "CpuRef")] {
        let found = folder.json(&format!("inspect {name}.tenon --json"));
        assert_eq!(found["inputs"][0]["name"], "picture");
        assert_eq!(found["outputs"][0]["shape"][0], batch);
        assert_eq!(found["file_bytes"], folder.read(&format!("{name}.tenon")).len());
        let compiled = &found["compiled"];
        assert_eq!(compiled["version"], version);
        assert_eq!(compiled["stands_alone"], version == 2);
        assert!(column(&compiled["backends"], "id").iter().any(|&id| id == backend), "{compiled}");
        assert!(folder.succeed(&format!("inspect {name}.tenon")).contains(backend));
    }
}
