//! Shapes and branches that are known only at run time, and state.

use std::collections::HashSet;

use tenon::{Error, EventKind, LoadOptions, Model, Network, Tensor, TensorViewMut};

use crate::code;
use crate::flat::Field::{Int, Ints, Text};
use crate::graphs::assert_mentions;
use crate::rig::{Rig, on};
use crate::writer::{
    BOOL, FLOAT16, File, INT32, RESOURCE, Spec, Subgraph, builtin, custom, float, floats, tensor,
};

fn model(subgraphs: impl Into<Vec<Subgraph>>) -> Model {
    Model::from_bytes(File::new(subgraphs).bytes(), &Default::default()).unwrap()
}

fn any_length() -> Spec {
    float(&[1]).with(7, Ints(vec![-1]))
}

fn squares() -> Model {
    let mut g = Subgraph::default();
    let x = g.input(any_length());
    let y = g.apply(builtin(code::MUL), &[x, x], float(&[1]));
    model([g.returning(&[y])])
}

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_slice([values.len()], values).unwrap()
}

fn run(network: &Network, values: &[f32]) -> tenon::Result<Vec<f32>> {
    Ok(network.run(&[vector(values).view()])?[0].as_slice()?.to_vec())
}

fn mock_first() -> LoadOptions {
    LoadOptions::new().backends(["MockA", "CpuRef"])
}

#[test]
fn plans_are_bounded_and_prepared_ones_stay() {
    let rig = Rig::new("");
    let network = rig.runtime().load_with(squares(), &on(&["MockA"]).plan_cache_size(3)).unwrap();
    network.prepare(&[[50]]).unwrap();
    for length in 0..40 {
        assert_eq!(run(&network, &vec![3.0; length]).unwrap(), vec![9.0; length]);
    }
    let made = rig.count("create_workload");
    assert_eq!((made, made - rig.count("destroy_workload")), (41, 2 + 3));
    for length in [1, 50, 37, 38, 39] {
        run(&network, &vec![0.0; length]).unwrap();
    }
    assert_eq!(rig.count("create_workload"), made);
}

/// How many of these lengths the network has to plan for.
fn planned(network: &Network, lengths: impl IntoIterator<Item = usize>) -> usize {
    let is_planned = |&length: &usize| {
        let (_, events) = network.profile(&[vector(&vec![3.0; length]).view()]).unwrap();
        events.iter().any(|event| event.kind == EventKind::Planning)
    };
    lengths.into_iter().filter(is_planned).count()
}

#[test]
fn light_plans_are_kept_up_to_a_number_of_bytes_and_others_up_to_eight() {
    let rig = Rig::new("");
    let kept = |options: LoadOptions| {
        let network = rig.runtime().load_with(squares(), &options).unwrap();
        let loading = network.planning_time();
        assert_eq!(planned(&network, 2..102), 100);
        assert!(network.planning_time() > loading);
        100 - planned(&network, (2..102).rev())
    };
    assert_eq!(kept(on(&["CpuRef"])), 100);
    assert!((12..50).contains(&kept(on(&["CpuRef"]).plan_cache_bytes(32 << 10))));
    assert_eq!(kept(on(&["CpuRef"]).plan_cache_bytes(0)), 8);
    assert_eq!(kept(on(&["CpuRef"]).plan_cache_size(2)), 2);
    assert_eq!(kept(on(&["MockA"])), 8);
}

#[test]
fn the_constants_of_one_shape_count_towards_its_plan() {
    let mut g = Subgraph::default();
    let x = g.input(any_length());
    let shape = g.apply(builtin(code::SHAPE), &[x], tensor(INT32, &[1]));
    let one = g.tensor(floats(&[], &[1.0]));
    let ones = g.apply(builtin(code::FILL), &[shape, one], float(&[1]));
    let y = g.apply(builtin(code::CONCATENATION), &[x, ones], float(&[2]));
    let options = LoadOptions::new().backends(["CpuRef"]).plan_cache_bytes(1 << 20);
    let network = Rig::new("").runtime().load_with(model([g.returning(&[y])]), &options).unwrap();
    // Each has a constant of 64 KiB.
    assert_eq!(planned(&network, 16_384..16_424), 40);
    assert_eq!(40 - planned(&network, (16_384..16_424).rev()), 15);
}

#[test]
fn a_working_memory_that_grows_by_megabytes_stays_right() {
    let mut g = Subgraph::default();
    let x = g.input(any_length());
    let square = g.apply(builtin(code::MUL), &[x, x], float(&[1]));
    let y = g.apply(builtin(code::CONCATENATION), &[square, square], float(&[2]));
    let runtime = tenon_tests::builder_with_cpu_acc().build().unwrap();
    let network = runtime.load(model([g.returning(&[y])])).unwrap();
    for (value, length) in [(1.0, 600_000), (2.0, 1_700_000), (3.0, 600_000), (4.0, 4_000_000)] {
        let found = run(&network, &vec![value; length]).unwrap();
        assert!(found == vec![value * value; 2 * length], "{length}");
    }
}

#[test]
fn a_backend_is_asked_again_only_about_the_layers_that_changed() {
    let mut g = Subgraph::default();
    let (x, fixed) = (g.input(any_length()), g.input(float(&[1])));
    let square = g.apply(builtin(code::MUL), &[fixed, fixed], float(&[1]));
    let y = g.apply(builtin(code::CONCATENATION), &[x, square], float(&[2]));
    let rig = Rig::new("");
    let network = rig.runtime().load_with(model([g.returning(&[y])]), &on(&["MockA"])).unwrap();
    let asked = rig.count("supports");
    let outputs = network.run(&[vector(&[1.0, 2.0]).view(), vector(&[3.0]).view()]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [1.0, 2.0, 9.0]);
    assert_eq!((asked, rig.count("supports")), (2, 3));
}

#[test]
fn a_network_can_be_kept_from_compiling_inside_a_run() {
    let rig = Rig::new("compiler=full");
    let options = on(&["MockA"]).input_shapes([[2]]).compile_in_runs(false);
    let network = rig.runtime().load_with(squares(), &options).unwrap();
    assert_eq!(run(&network, &[2.0, 3.0]).unwrap(), [4.0, 9.0]);
    assert_mentions(run(&network, &[1.0; 3]).unwrap_err(), &["float32[3]", "prepare"]);
    assert_eq!(rig.count("compile"), 1);
    network.prepare(&[[3]]).unwrap();
    assert_eq!(run(&network, &[2.0; 3]).unwrap(), [4.0; 3]);
    assert_mentions(network.prepare(&[[3, 1]]).unwrap_err(), &["must be float32[?]"]);
}

#[test]
fn the_cache_key_covers_shapes() {
    let rig = Rig::new("compiler=full");
    for (length, compilations) in [(2, 1), (3, 2), (2, 2)] {
        let runtime = rig.builder().cache(rig.path("cache")).build().unwrap();
        runtime.load_with(squares(), &on(&["MockA"]).input_shapes([[length]])).unwrap();
        assert_eq!(rig.count("compile"), compilations);
    }
}

#[test]
fn folded_weights_keep_one_identity_at_every_shape() {
    let mut g = Subgraph::default();
    let (x, halves) =
        (g.input(any_length()), g.tensor(tensor(FLOAT16, &[600]).data(&[half::f16::ONE; 600])));
    let weights = g.apply(builtin(code::DEQUANTIZE), &[halves], float(&[600]));
    let y = g.apply(builtin(code::CONCATENATION), &[x, weights], float(&[601]));
    let rig = Rig::new("");
    let network = rig.runtime().load_with(model([g.returning(&[y])]), &mock_first()).unwrap();
    for length in 1..=20 {
        assert_eq!(run(&network, &vec![1.0; length]).unwrap(), vec![1.0; 600 + length]);
    }
    let ids = rig.calls(&["constant"]);
    assert_eq!((ids.len(), HashSet::<String>::from_iter(ids).len()), (20, 1));
}

#[test]
fn a_plugins_shape_rule_overrides_what_the_file_declares() {
    let scale = Subgraph::single(custom("Scale", &[]), &[any_length()], &[float(&[1])]);
    let network = Rig::new("").runtime().load_with(model([scale]), &mock_first()).unwrap();
    assert_eq!(run(&network, &[1.0, 2.0, 3.0]).unwrap(), [3.0, 6.0, 9.0]);
}

fn with(operator: i32, constant: f32, result: Spec) -> Subgraph {
    Subgraph::single(builtin(operator), &[float(&[1]), floats(&[1], &[constant])], &[result])
}

/// Triples its input while that is below 100.
fn growth() -> Model {
    let main = Subgraph::single(
        builtin(code::WHILE).options(93, &[Int(1), Int(2)]),
        &[float(&[1])],
        &[float(&[1])],
    );
    model([main, with(code::LESS, 100.0, tensor(BOOL, &[1])), with(code::MUL, 3.0, float(&[1]))])
}

#[test]
fn a_loops_body_runs_on_the_plugin_and_is_compiled_once() {
    let rig = Rig::new("");
    let network = rig.runtime().load_with(growth(), &mock_first()).unwrap();
    assert_eq!(rig.count("create_workload"), 1);
    let mut turns = 0;
    for (x, y, count) in
        [(2.0, 162.0, 4), (50.0, 150.0, 1), (500.0, 500.0, 0), (1.0, 243.0, 5), (2.0, 162.0, 4)]
    {
        assert_eq!(run(&network, &[x]).unwrap(), [y]);
        turns += count;
        assert_eq!(rig.count("run"), turns, "no stage runs twice");
    }
    assert_eq!(rig.count("create_workload"), 1);
}

#[test]
fn each_way_through_a_model_can_be_prepared_from_an_example() {
    let mut g = Subgraph::default();
    let (x, limit) = (g.input(float(&[1])), g.tensor(floats(&[1], &[10.0])));
    let is_low = g.apply(builtin(code::LESS), &[x, limit], tensor(BOOL, &[1]));
    let y = g.apply(builtin(code::IF).options(92, &[Int(1), Int(2)]), &[is_low, x], float(&[1]));
    let [low, high] = [2.0, 3.0].map(|factor| with(code::MUL, factor, float(&[1])));
    let (model, options) =
        (model([g.returning(&[y]), low, high]), mock_first().compile_in_runs(false));
    let network = Rig::new("").runtime().load_with(model, &options).unwrap();
    assert!(matches!(network.plan(), Err(Error::ShapesUnknown(_))));
    network.plans_for(&[vector(&[50.0]).view()]).unwrap();
    assert_eq!(run(&network, &[40.0]).unwrap(), [120.0]);
    assert!(matches!(run(&network, &[2.0]), Err(Error::NotPrepared(_))));
}

#[test]
fn a_session_commits_its_state_only_on_success() {
    let mut g = Subgraph::default();
    let x = g.input(float(&[1]));
    let name = builtin(code::VAR_HANDLE).options(111, &[Text(String::new()), Text("total".into())]);
    let variable = g.apply(name, &[], tensor(RESOURCE, &[]));
    let before = g.apply(builtin(code::READ_VARIABLE), &[variable], float(&[1]));
    let after = g.apply(builtin(code::ADD), &[before, x], float(&[1]));
    g.node(builtin(code::ASSIGN_VARIABLE), &[variable, after], &[]);
    let network =
        Rig::new("").runtime().load_with(model([g.returning(&[after])]), &mock_first()).unwrap();

    let add = |session: &mut tenon::Session, room: &mut [f32]| {
        let output = TensorViewMut::from_slice([room.len()], room).unwrap();
        session.run_into(&[vector(&[5.0]).view()], &mut [output]).map(|()| room[0])
    };
    let (mut first, mut second) = (network.session(), network.session());
    assert_eq!([(); 2].map(|()| add(&mut first, &mut [0.0]).unwrap()), [5.0, 10.0]);
    add(&mut first, &mut [0.0; 2]).unwrap_err();
    assert_eq!(add(&mut first, &mut [0.0]).unwrap(), 15.0);
    assert_eq!(
        (add(&mut second, &mut [0.0]).unwrap(), run(&network, &[1.0]).unwrap()[0]),
        (5.0, 1.0)
    );
    first.reset();
    assert_eq!(add(&mut first, &mut [0.0]).unwrap(), 5.0);
}
