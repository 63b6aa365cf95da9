//! A decoder so simple that a mock can run it, and a test can tell what its cache holds.

use tenon::DataType::{Float32, Int32};
use tenon::{ImportOptions, Model, Session, Tensor};

use super::onnx::{Graph, node};

/// A token is two floats, which layer `i` appends to its cache `i + 1` times over. The logits are
/// the rows that `picks` names, summed over the layers.
pub fn file(layers: usize) -> Vec<u8> {
    let mut graph = Graph::default()
        .input("inputs_embeds", Float32, "batch tokens 2")
        .input("picks", Int32, "picks")
        .output("logits", Float32, "batch picks 2");
    let (mut rows, mut sum) = (String::from("inputs_embeds"), String::new());
    for layer in 0..layers {
        let [past, present, picked, more, total] =
            ["past", "present", "picked", "rows", "sum"].map(|name| format!("{name}.{layer}"));
        graph = graph
            .input(&past, Float32, "batch past_length 2")
            .output(&present, Float32, "batch length 2")
            .node(node("Concat", &format!("{past} {rows}"), &present).int("axis", 1))
            .node(node("Gather", &format!("{present} picks"), &picked).int("axis", 1))
            .node(node("Add", &format!("{rows} inputs_embeds"), &more))
            .node(node("Sum", format!("{sum} {picked}").trim(), &total));
        (rows, sum) = (more, total);
    }
    graph.node(node("Identity", &sum, "logits")).model(18).0
}

pub fn model(layers: usize, capacity: usize) -> Model {
    let mut options = ImportOptions::default();
    options.kv_cache = Some(capacity);
    Model::from_bytes(file(layers), &options).unwrap()
}

pub fn inputs(tokens: &[f32], picks: &[i32]) -> [Tensor; 2] {
    let rows = Vec::from_iter(tokens.iter().flat_map(|&token| [token, -token]));
    [Tensor::from_slice([1, tokens.len(), 2], &rows), Tensor::from_slice([picks.len()], picks)]
        .map(Result::unwrap)
}

/// Feeds `tokens`, and gives the first float of each row that is picked.
pub fn step(session: &mut Session, tokens: &[f32], picks: &[i32]) -> tenon::Result<Vec<f32>> {
    let outputs = session.run(&inputs(tokens, picks).each_ref().map(Tensor::view))?;
    Ok(outputs[0].as_slice::<f32>()?.iter().step_by(2).copied().collect())
}
