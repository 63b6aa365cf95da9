//! Random operators draw anew in each run, and a seed makes the sequence of runs repeatable.

use tenon::{LoadOptions, Model, Network, Runtime};
use tenon_graph::DataType::{Bool, Float32, Int32, Int64};
use tenon_graph::Tensor;

use crate::write::{Graph, Node, flag, floats, node, scalar};
use crate::{BACKENDS, load, open, run};

const COUNT: usize = 20_000;

fn noise(operator: &str) -> Node {
    node(operator, "", "y").ints("shape", &[COUNT as i64])
}

fn model(node: Node) -> Model {
    open(Graph::default().node(node).output("y", Float32, None).model(22)).unwrap()
}

fn runtime() -> Runtime {
    tenon_tests::builder_with_cpu_acc().threads(1).build().unwrap()
}

fn three_runs(network: &Network) -> [Vec<Tensor>; 3] {
    let runs = [(); 3].map(|()| run(network, &[]).unwrap());
    assert!(runs[0] != runs[1] && runs[1] != runs[2] && runs[0] != runs[2], "the noise is frozen");
    runs
}

fn mean(values: impl Iterator<Item = f32>) -> f32 {
    values.sum::<f32>() / COUNT as f32
}

#[test]
fn unseeded_noise_differs_between_runs_and_networks_and_needs_no_new_plan() {
    let options = LoadOptions::new().compile_in_runs(false);
    let runs = || three_runs(&runtime().load_with(model(noise("RandomNormal")), &options).unwrap());
    assert_ne!(runs()[0], runs()[0]);
}

#[test]
fn a_seed_repeats_the_sequence_of_runs() {
    let runs = |node, options| three_runs(&runtime().load_with(model(node), &options).unwrap());
    let (bare, with) = (noise("RandomUniform"), |seed| LoadOptions::new().seed(seed));
    assert_eq!(runs(bare.clone(), with(1)), runs(bare.clone(), with(1).backends(["CpuRef"])));
    assert_ne!(runs(bare.clone(), with(1))[0], runs(bare.clone(), with(2))[0]);

    let seeded = |seed| bare.clone().float("seed", seed);
    assert_eq!(runs(seeded(0.0), LoadOptions::new()), runs(seeded(0.0), with(2)));
    assert_ne!(runs(seeded(0.0), with(1))[0], runs(seeded(1.0), with(1))[0]);
}

#[test]
fn a_compiled_file_draws_anew() {
    let (folder, model) = (tempfile::tempdir().unwrap(), model(noise("RandomNormal")));
    let (path, options) = (folder.path().join("noise.compiled"), LoadOptions::new().seed(1));
    runtime().compile(model.clone(), &options, &path).unwrap();
    let compiled = options.clone().compiled(&path).compile_in_runs(false);
    let runs = |options| three_runs(&runtime().load_with(model.clone(), options).unwrap());
    assert_eq!(runs(&compiled), runs(&options));
    assert_eq!(three_runs(&runtime().load_compiled(&path, &options).unwrap()), runs(&options));
}

#[test]
fn noise_has_its_distribution() {
    let draw = |node: Node| run(&load(model(node.float("seed", 1.0)), BACKENDS[1]).unwrap(), &[]);
    let normal = draw(noise("RandomNormal").float("mean", 3.0).float("scale", 2.0)).unwrap();
    let centred = || normal[0].as_slice::<f32>().unwrap().iter().map(|value| value - 3.0);
    assert!(mean(centred()).abs() < 0.05 && (mean(centred().map(|x| x * x)) - 4.0).abs() < 0.15);
    assert!((mean(centred().map(|x| (x.abs() < 2.0).into())) - 0.683).abs() < 0.015);
    assert!(mean(centred().zip(centred().skip(1)).map(|(a, b)| a * b)).abs() < 0.1);

    let uniform = draw(noise("RandomUniform").float("low", 2.0).float("high", 6.0)).unwrap();
    let values = || uniform[0].as_slice::<f32>().unwrap().iter();
    assert!(values().all(|value| (2.0..=6.0).contains(value)));
    assert!((mean(values().map(|&value| (value < 3.0).into())) - 0.25).abs() < 0.015);
}

#[test]
fn classes_are_drawn_by_their_probabilities() {
    let chances = [0.0, 0.5, 0.125, 0.0, 0.375, 0.0f32];
    let sampler = node("Multinomial", "x", "y").int("sample_size", COUNT as i64).float("seed", 1.0);
    let graph = Graph::default().input("x", Float32, None).node(sampler).output("y", Int32, None);
    let logits = floats(&[1, 6], &chances.map(|chance| chance.ln() + 100.0));
    for backends in BACKENDS {
        let network = load(open(graph.clone().model(22)).unwrap(), backends).unwrap();
        let drawn = run(&network, std::slice::from_ref(&logits)).unwrap();
        for (class, chance) in (0..).zip(chances) {
            let share =
                mean(drawn[0].as_slice::<i32>().unwrap().iter().map(|&it| (it == class).into()));
            assert!((share - chance).abs() <= chance * 0.05, "class {class} has {share}");
        }
    }
}

#[test]
fn dropout_stays_on_in_training_mode() {
    let graph = Graph::default()
        .input("x", Float32, None)
        .constant("ratio", scalar(0.75f32))
        .constant("training", flag(true))
        .node(node("Dropout", "x ratio training", "y mask").int("seed", 1))
        .output("y", Float32, None)
        .output("mask", Bool, None);
    let network = load(open(graph.model(22)).unwrap(), BACKENDS[1]).unwrap();
    let [first, second] =
        [(); 2].map(|()| run(&network, &[floats(&[COUNT], &[1.0; COUNT])]).unwrap());
    let kept = || first[1].bytes().iter().map(|&is_kept| f32::from(is_kept));
    assert!(first[0].as_slice::<f32>().unwrap().iter().copied().eq(kept().map(|it| it * 4.0)));
    assert!((mean(kept()) - 0.25).abs() < 0.015);
    assert_ne!(first, second);
}

#[test]
fn stages_share_a_run_s_noise_and_each_pass_of_a_loop_has_its_own() {
    let body = Graph::default()
        .input("i", Int64, "")
        .input("go", Bool, "")
        .node(node("RandomUniform", "", "r").ints("shape", &[2]).float("seed", 1.0))
        .output("go", Bool, "")
        .output("r", Float32, None);
    // How many values are picked depends on the noise, so the picking ends a stage.
    let graph = Graph::default()
        .constant("count", scalar(4i64))
        .constant("half", scalar(0.5f32))
        .node(node("Loop", "count", "all").graph("body", body))
        .node(node("Flatten", "all", "row").int("axis", 0))
        .node(node("Squeeze", "row", "y"))
        .node(node("Less", "y half", "is_low"))
        .node(node("Compress", "y is_low", "z"))
        .output("y", Float32, None)
        .output("z", Float32, None);
    let network = load(open(graph.model(22)).unwrap(), BACKENDS[1]).unwrap();
    for _ in 0..20 {
        let outputs = run(&network, &[]).unwrap();
        let [all, low] = [0, 1].map(|index| outputs[index].as_slice::<f32>().unwrap());
        assert!(all.iter().filter(|&&value| value < 0.5).eq(low));
        assert_ne!(all[..2], all[2..4]);
    }
}
