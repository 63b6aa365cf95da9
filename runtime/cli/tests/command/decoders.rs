//! `--kv-cache` and `--logits-to-keep`.

use tenon::DataType::{Float32, Int64};

use crate::harness::Folder;
use crate::onnx::{Graph, floats, ints, node};

/// The logits are the number of tokens that the mask shows, plus each new token's position.
fn folder() -> Folder {
    let graph = Graph::default()
        .input("input_ids", Int64, "batch tokens")
        .input("attention_mask", Int64, "batch length")
        .input("position_ids", Int64, "batch tokens")
        .input("past.0", Float32, "batch past_length 1")
        .constant("table", floats(&[3, 1], &[0.0, 10.0, 20.0]))
        .constant("one", ints(&[1]))
        .constant("two", ints(&[2]))
        .node(node("Gather", "table input_ids", "rows"))
        .node(node("Concat", "past.0 rows", "present.0").int("axis", 1))
        .node(node("ReduceSum", "attention_mask one", "shown"))
        .node(node("Add", "shown position_ids", "sums"))
        .node(node("Unsqueeze", "sums two", "column"))
        .node(node("Cast", "column", "logits").int("to", 1))
        .output("logits", Float32, "batch tokens 1")
        .output("present.0", Float32, "batch length 1");
    let folder = Folder::new();
    folder.write("decoder.onnx", graph.model(18).0);
    folder
}

#[test]
fn a_run_is_a_prompt_and_needs_no_past() {
    let folder = folder();
    for (name, numbers) in [("ids", "1 2 1"), ("mask", "1 1 1"), ("positions", "0 1 2")] {
        folder.write(name, numbers);
    }
    let line = "decoder.onnx -i ids -i mask -i positions --kv-cache";
    assert_eq!(folder.output::<f32>(&format!("{line} 3")), (vec![1, 3, 1], vec![3.0, 4.0, 5.0]));
    let last = folder.output::<f32>(&format!("{line} 3 --logits-to-keep 1"));
    assert_eq!(last, (vec![1, 1, 1], vec![5.0]));
    folder.fail(&format!("run {line} 2"), 1, &["no room for 3"]);
    folder.fail(&format!("run {line} many"), 2, &["kv-cache"]);
    folder.fail("plan digits.tflite --kv-cache 8", 1, &["digits.tflite", "past"]);
}

#[test]
fn bench_and_plan_are_of_the_step_after_the_prompt() {
    let (folder, line) = (folder(), "decoder.onnx --shape input_ids=2,5 --kv-cache");
    let plan = folder.json(&format!("plan {line} 6 --json"));
    let layers = plan["layers"].as_array().unwrap();
    let shape_of = |kind: &str| {
        &layers.iter().rfind(|layer| layer["kind"] == kind).unwrap()["outputs"][0]["shape"]
    };
    assert_eq!(
        [shape_of("UpdateSlice"), shape_of("Gather")].map(ToString::to_string),
        ["[2,6,1]", "[2,1,1]"]
    );

    let report = folder.json(&format!("bench {line} 6 --iterations 3 --json --profile trace.json"));
    assert_eq!(report["iterations"], 3);
    assert!(String::from_utf8(folder.read("trace.json")).unwrap().contains("present.0"));
    folder.fail(&format!("bench {line} 5"), 1, &["the step after the prompt", "no room for 1"]);
}

#[test]
fn inspect_shows_the_ports_that_are_left() {
    let folder = folder();
    let report = folder.json("inspect decoder.onnx --kv-cache 64 --json");
    assert_eq!(report["inputs"].as_array().unwrap().len(), 3);
    assert_eq!(report["kv_cache"].to_string(), r#"{"capacity":64,"tensors":1}"#);
    assert!(folder.succeed("inspect decoder.onnx --kv-cache 64").contains("64 tokens in 1 tensor"));
    assert!(folder.json("inspect decoder.onnx --json")["kv_cache"].is_null());
}
