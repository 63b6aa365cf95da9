//! A placement file outlasts a change of passes, or says that it has not.

use std::path::Path;

use serde_json::Value;
use tenon::graph::layers::{Clamp, FullyConnected, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder};
use tenon::{LoadOptions, Pass, Runtime, Selector};

use crate::support::{assert_says, float, on, values};
use tenon_tests::warnings;

/// The passes make one layer of `dense` and `clamp`.
fn model() -> Graph {
    let mut b = GraphBuilder::new();
    let x = b.input("x", float([2, 4])).unwrap();
    let weights = b.constant(values(&[4, 4], 1)).unwrap();
    let y = b.name_layers("tanh").add(UnaryFunction::Tanh, &[x]).unwrap();
    let y = b.name_layers("dense").add(FullyConnected::new(), &[y, weights]).unwrap();
    let y = b
        .name_layers("clamp")
        .add(Clamp::new().bounds(tenon::graph::layers::Bounds::RELU), &[y])
        .unwrap();
    let y = b.name_layers("exp").add(UnaryFunction::Exp, &[y]).unwrap();
    b.finish(&[y]).unwrap()
}

fn without_passes(options: LoadOptions) -> LoadOptions {
    options.disable_passes(Pass::ALL.iter().copied())
}

/// Writes a file that puts `dense` and `clamp` on the second of its backends.
fn tune(runtime: &Runtime, options: LoadOptions, file: &Path) {
    let pin = |options: LoadOptions, name: &str| options.pin(Selector::Name(name.into()), "CpuRef");
    let options = ["dense", "clamp"].into_iter().fold(options, pin);
    runtime.tune(model(), &options, &[values(&[2, 4], 0).view()], file).unwrap();
}

/// Each layer with its backend, and the warnings.
fn load(runtime: &Runtime, options: &LoadOptions) -> (String, Vec<String>) {
    let (plan, warnings) =
        warnings(|| runtime.load_with(model(), options).unwrap().plan().unwrap());
    let layers = plan.graph().layers().iter().zip(plan.layers());
    let layers = layers.map(|(layer, place)| format!("{} {}", layer.name, place.backend));
    (Vec::from_iter(layers).join(", "), warnings)
}

const FUSED: &str = "tanh CpuAcc, dense CpuRef, exp CpuAcc";

#[test]
fn it_holds_whatever_the_passes_fuse() {
    let (runtime, folder) = (tenon_tests::builder().build().unwrap(), tempfile::tempdir().unwrap());
    let file = folder.path().join("placement.json");
    for options in [on(&["CpuAcc"]), without_passes(on(&["CpuAcc"]))] {
        tune(&runtime, options, &file);
        let tuned = LoadOptions::new().tuned(&file);
        assert_eq!(load(&runtime, &tuned), (FUSED.into(), vec![]));
        let apart = "tanh CpuAcc, dense CpuRef, clamp CpuRef, exp CpuAcc";
        assert_eq!(load(&runtime, &without_passes(tuned)), (apart.into(), vec![]));
    }
}

#[test]
fn one_that_names_only_layers_says_when_they_have_changed() {
    let (runtime, folder) = (tenon_tests::builder().build().unwrap(), tempfile::tempdir().unwrap());
    let file = folder.path().join("placement.json");
    tune(&runtime, on(&["CpuAcc"]), &file);
    let mut json: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    for layer in json["layers"].as_array_mut().unwrap() {
        layer.as_object_mut().unwrap().remove("also_computes").unwrap();
    }
    std::fs::write(&file, json.to_string()).unwrap();

    let tuned = LoadOptions::new().tuned(&file);
    assert_eq!(load(&runtime, &tuned), (FUSED.into(), vec![]));
    let (layers, warnings) = load(&runtime, &without_passes(tuned));
    assert_eq!(layers, "tanh CpuAcc, dense CpuRef, clamp CpuAcc, exp CpuAcc");
    assert_eq!(warnings.len(), 1);
    assert_says(&warnings[0], "placement.json does not match 1 of 4 layers, such as Clamp `clamp`");
}
