//! The plugin of level 1, and the files that were stored with it.

use tenon::graph::layers::{BinaryFunction, Concat, Split, UnaryFunction};
use tenon::{LoadOptions, Model, Network, Runtime, Tensor};

use super::{FrozenPlugin, released, stored_cache};
use crate::support::{assert_right, graph, on, placement, values};

const BOTH: &[&str] = &["Level1", "CpuRef"];
const MODELS: &[&str] = &["digits.tflite", "double.onnx", "total.tflite"];

fn plugin(definitions: &[&str]) -> FrozenPlugin {
    FrozenPlugin::new("0.1", "level1", definitions)
}

fn model(name: &str) -> Model {
    Model::from_file(released("0.1/models").join(name)).unwrap()
}

/// Loads one of [`MODELS`], and asserts that the plugin has a part in its right result.
#[track_caller]
fn assert_runs(runtime: &Runtime, name: &str, options: &LoadOptions) -> Network {
    let network = runtime.load_with(model(name), options).unwrap();
    assert!(placement(&network).contains(&"Level1".into()), "{name}");
    let run = |network: &Network, inputs: &[Tensor]| {
        let outputs = network.run(&Vec::from_iter(inputs.iter().map(Tensor::view))).unwrap();
        Vec::from_iter(outputs.iter().flat_map(|it| it.as_slice::<f32>().unwrap().to_vec()))
    };
    let floats = |shape: &[usize], values: &[f32]| Tensor::from_slice(shape, values).unwrap();
    let (inputs, expected) = match name {
        "double.onnx" => {
            let x = floats(&[2, 4], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
            (vec![x], vec![8.0, 5.0, 13.0, 4.0, 9.0, 25.0])
        }
        "total.tflite" => {
            let stored = Tensor::from_slice([2], &[1i8, -5]).unwrap();
            (vec![floats(&[2], &[1.0, 2.0]), stored], vec![1.0, 2.0, 2.0, -1.0])
        }
        _ => {
            let inputs = vec![values(&[1, 8, 8, 1], 0)];
            let reference = runtime.load_with(model(name), &on(&["CpuRef"])).unwrap();
            let expected = run(&reference, &inputs);
            (inputs, expected)
        }
    };
    let found = run(&network, &inputs);
    // Relative, so that the smallest of the digits' scores counts too.
    let is_near =
        |(found, expected): (&f32, &f32)| (found - expected).abs() <= expected.abs() * 1e-3;
    assert!(
        found.len() == expected.len() && found.iter().zip(&expected).all(is_near),
        "{name}: {found:?}"
    );
    network
}

#[test]
fn the_c_plugin_runs_on_host_memory() {
    let plugin = plugin(&[]);
    let runtime = plugin.builder().threads(2).build().unwrap();
    MODELS.iter().for_each(|name| drop(assert_runs(&runtime, name, &on(BOTH))));
    let graph = graph(|b, x, y| {
        let twice = b.add(BinaryFunction::Add, &[x, x]).unwrap();
        let sum = b.add(BinaryFunction::Add, &[twice, y]).unwrap();
        vec![b.name_layers("unwanted").add(UnaryFunction::Neg, &[sum]).unwrap()]
    });
    // With another factor, a result shows that the substitution was made.
    let tripling = plugin.builder().option("Level1.factor", "3").build().unwrap();
    let [network, tripled] =
        [&runtime, &tripling].map(|it| it.load_with(graph.clone(), &on(BOTH)).unwrap());
    assert_eq!(placement(&network), ["Level1", "Level1", "CpuRef"]);
    assert_right(&network, &graph);
    assert_ne!(crate::support::run(&tripled, &graph).unwrap(), crate::support::expected(&graph));
    drop((network, tripled, runtime, tripling));
    plugin.assert_called(
        "create describe destroy supports infer_custom optimize_subgraph compile transient
        create_workload run destroy_workload create_network destroy_network acquire_memory
        release_memory before_load after_load after_run before_unload after_unload",
    );
}

#[test]
fn the_c_plugin_runs_with_handles_and_a_queue() {
    let graph = graph(|b, x, y| {
        let negated = b.add(UnaryFunction::Neg, &[x]).unwrap();
        let sum = b.add(BinaryFunction::Add, &[x, y]).unwrap();
        let joined = b.add(Concat::new(), &[negated, sum]).unwrap();
        let twice = b.add(BinaryFunction::Add, &[joined, joined]).unwrap();
        let halves = b.add_many(Split::new().sizes(vec![2, 2]), &[twice]).unwrap();
        let sum = b.add(BinaryFunction::Add, &halves).unwrap();
        let size = b.add(UnaryFunction::Abs, &[sum]).unwrap();
        vec![b.add(UnaryFunction::Neg, &[size]).unwrap()]
    });
    for (build, copies) in [(&[][..], "read_handle write_handle"), (&["MAPS"], "map unmap")] {
        let plugin = plugin(build);
        let builder =
            plugin.builder().option("Level1.memory", "own").option("Level1.queues", "true");
        let runtime = builder.build().unwrap();
        assert_right(&runtime.load_with(graph.clone(), &on(BOTH)).unwrap(), &graph);
        plugin.assert_called(copies);
        plugin.assert_called(
            "submit wait_for fence create_handle import_memory export_memory create_sub_tensor
            destroy_handle",
        );
    }
}

#[test]
fn the_stored_files_are_used() {
    let plugin = plugin(&[]);
    let runtime = plugin.builder().build().unwrap();
    for name in MODELS {
        let file = released("0.1/stored").join(name).with_extension("compiled");
        assert_runs(&runtime, name, &on(BOTH).compiled(file));
    }
    assert_eq!(plugin.calls("supports"), 0, "a compiled file holds the placement");

    let slim = on(BOTH).compiled(released("0.2/stored/digits.weights-in-model.compiled"));
    assert_runs(&runtime, "digits.tflite", &slim);

    let cache = stored_cache("0.1");
    let cached = plugin.builder().cache(cache.path()).build().unwrap();
    MODELS.iter().for_each(|name| drop(assert_runs(&cached, name, &on(BOTH))));
    assert_eq!(plugin.calls("compile"), 0, "the files hold the compiled bytes");

    // Each lists CpuRef first, so only its entry for the layer can bring the plugin in.
    for release in ["0.1", "0.2"] {
        let tuned =
            LoadOptions::new().tuned(released(release).join("stored/digits.placement.json"));
        assert_runs(&runtime, "digits.tflite", &tuned);
    }
}
