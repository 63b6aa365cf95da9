//! Slow compilers, the cache, and compiling ahead of time.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tenon::graph::Graph;
use tenon::graph::layers::BinaryFunction;
use tenon::plugin::ErrorKind;
use tenon::{Cancellation, Error, Limit, Limits, LoadOptions, Model, RuntimeBuilder, Tensor};

use crate::graphs::{CHAIN_OUTPUT, answer, assert_mentions, backends, build, chain, first_refusal};
use crate::rig::{Rig, on};

#[test]
fn a_slow_compiler_reports_progress_and_can_be_cancelled() {
    let (rig, reports) = (Rig::new("compiler=full"), Arc::new(Mutex::new(Vec::new())));
    let (runtime, sink) = (rig.runtime(), reports.clone());
    let watched = on(&["MockA"])
        .on_progress(move |backend, done| sink.lock().unwrap().push((backend.to_string(), done)));
    runtime.load_with(chain(), &watched).unwrap();
    assert_eq!(*reports.lock().unwrap(), [("MockA".into(), 0.5), ("MockA".into(), 1.0)]);

    rig.close_gate();
    let cancellation = Cancellation::new();
    let options = on(&["MockA", "CpuRef"])
        .cancellation(&cancellation)
        .on_progress(move |_, _| cancellation.cancel());
    assert!(matches!(runtime.load_with(chain(), &options), Err(Error::Cancelled)));
    assert_eq!(rig.calls(&["after_load"]), ["after_load true", "after_load false"]);
}

fn scaled(factor: f32) -> Graph {
    build(|b, x| {
        let weights = b.constant(Tensor::from_slice([2, 2], &[factor; 4])?)?;
        b.add_many(BinaryFunction::Mul, &[x, weights])
    })
}

/// Whether loading `graph` in a new runtime with the rig's cache had to compile.
fn compiles(rig: &Rig, builder: RuntimeBuilder, graph: Graph) -> bool {
    let before = rig.count("compile");
    let network = builder
        .cache(rig.path("cache"))
        .build()
        .unwrap()
        .load_with(graph, &on(&["MockA"]))
        .unwrap();
    answer(&network);
    rig.count("compile") > before
}

fn entries(rig: &Rig) -> Vec<PathBuf> {
    std::fs::read_dir(rig.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_cache_key_covers_graph_weights_options_and_driver() {
    let rig = Rig::new("compiler=full");
    assert!(compiles(&rig, rig.builder(), scaled(2.0)));
    assert!(!compiles(&rig, rig.builder(), scaled(2.0)));
    assert!(compiles(&rig, rig.builder(), scaled(3.0)));
    assert!(compiles(&rig, rig.builder(), chain()));
    assert!(compiles(&rig, rig.builder().option("MockA.factor", "4"), scaled(2.0)));
    assert!(!compiles(&rig, rig.builder(), scaled(2.0)));
    std::fs::write(rig.path("driver"), "2.0").unwrap();
    assert!(compiles(&rig, rig.builder(), scaled(2.0)));
}

#[test]
fn the_cache_key_leaves_out_options_that_do_not_affect_compiling() {
    let rig = Rig::new("compiler=full");
    assert!(compiles(&rig, rig.builder(), chain()));
    assert!(!compiles(&rig, rig.builder().option("MockA.clock", "2"), chain()));
    assert!(!compiles(
        &rig,
        tenon_tests::isolated(rig.builder()).option("MockA.clock", "3"),
        chain()
    ));
}

#[test]
fn a_damaged_or_rejected_entry_only_costs_a_compilation() {
    let rig = Rig::new("compiler=full");
    compiles(&rig, rig.builder(), chain());
    let entry = entries(&rig).remove(0);
    let whole = std::fs::read(&entry).unwrap();
    let flipped = |at: usize| {
        Vec::from_iter(whole.iter().enumerate().map(|(i, byte)| byte ^ u8::from(i == at)))
    };
    for damaged in [
        Vec::new(),
        whole[..20].to_vec(),
        flipped(0),
        flipped(8),
        flipped(20),
        flipped(whole.len() - 1),
    ] {
        std::fs::write(&entry, damaged).unwrap();
        assert!(compiles(&rig, rig.builder(), chain()));
        assert_eq!(std::fs::read(&entry).unwrap(), whole);
    }
    std::fs::write(rig.path("driver.revision"), "b").unwrap();
    assert!(compiles(&rig, rig.builder(), chain()));
    assert!(!compiles(&rig, rig.builder(), chain()));
}

#[test]
fn an_unwritable_cache_only_costs_compilations() {
    let rig = Rig::new("compiler=full");
    std::fs::write(rig.path("cache"), "a file where the folder should be").unwrap();
    assert!(compiles(&rig, rig.builder(), chain()) && compiles(&rig, rig.builder(), chain()));
}

#[test]
fn the_cache_stays_within_its_limit_and_leaves_other_files_alone() {
    let rig = Rig::new("compiler=full");
    compiles(&rig, rig.builder(), scaled(0.0));
    let size = entries(&rig)[0].metadata().unwrap().len();
    std::fs::write(rig.path("cache/notes.txt"), [0; 1000]).unwrap();
    for factor in 1..8 {
        compiles(&rig, rig.builder().cache_limit(3 * size), scaled(factor as f32));
    }
    assert_eq!(entries(&rig).len(), 3 + 1);
    assert!(rig.path("cache/notes.txt").exists());
}

fn compile_ahead(model: impl Into<Model>, settings: &str, file: &Path) {
    let workstation = Rig::new(&format!("compiler=full present=false {settings}"));
    let runtime = workstation.builder().compile_only(true).build().unwrap();
    runtime.compile(model, &on(&["MockA", "CpuRef"]), file).unwrap();
    assert_eq!(workstation.count("create_workload"), 0);
}

#[test]
fn a_board_that_cannot_compile_runs_what_was_compiled_elsewhere() {
    let board = Rig::new("compiler=run-only target=large handles=true");
    let (runtime, file) = (board.runtime(), board.path("chain.compiled"));
    let options = on(&["MockA", "CpuRef"]);
    assert_mentions(
        first_refusal(&runtime.load_with(chain(), &options).unwrap(), 0),
        &["only runs compiled models"],
    );

    compile_ahead(chain(), "target=large refuse=magnitude fuse=well", &file);
    let network =
        runtime.load_with(chain(), &options.compiled(&file).compile_in_runs(false)).unwrap();
    assert_eq!(backends(&network), ["MockA", "MockA", "CpuRef", "MockA"]);
    assert_eq!(first_refusal(&network, 2), "it was told to refuse");
    assert_eq!(
        board.calls(&["create_workload"])[1..],
        ["create_workload Custom", "create_workload Unary"]
    );
    assert_eq!(answer(&network), CHAIN_OUTPUT);
}

#[test]
fn a_busy_or_full_device_is_blamed_rather_than_the_model_or_the_file() {
    for (failure, kind) in [("busy", ErrorKind::Busy), ("full", ErrorKind::OutOfMemory)] {
        let board = Rig::new(&format!("compiler=full fail_at=create_workload failure={failure}"));
        let (runtime, file, options) = (board.runtime(), board.path("chain.tenon"), on(&["MockA"]));
        compile_ahead(chain(), "", &file);
        for load in [runtime.load_with(chain(), &options), runtime.load_compiled(&file, &options)] {
            let error = load.unwrap_err();
            assert!(
                matches!(&error, Error::Backend { cause, .. } if cause.kind() == kind),
                "{error}"
            );
        }
    }
}

#[test]
fn a_compiled_file_that_does_not_suit_says_why() {
    let board = Rig::new("compiler=run-only");
    let (runtime, file) = (board.runtime(), board.path("scaled.compiled"));
    let load = |graph, backends: &[&str]| runtime.load_with(graph, &on(backends).compiled(&file));
    compile_ahead(scaled(2.0), "target=large", &file);
    assert_mentions(
        load(scaled(2.0), &["MockA"]).unwrap_err(),
        &["scaled.compiled", "for another chip"],
    );

    compile_ahead(scaled(2.0), "", &file);
    assert_eq!(answer(&load(scaled(2.0), &["MockA"]).unwrap()), [2.0, -4.0, 6.0, -8.0]);
    assert_mentions(load(scaled(3.0), &["MockA"]).unwrap_err(), &["from another model"]);
    assert_mentions(load(scaled(2.0), &["CpuRef"]).unwrap_err(), &["needs the backend MockA"]);

    let whole = std::fs::read(&file).unwrap();
    for (bytes, reason) in [
        (whole[..whole.len() - 1].to_vec(), "damaged or incomplete"),
        ([&whole[..8], &[3], &whole[9..]].concat(), "version 3"),
        (b"something else".to_vec(), "no compiled file"),
    ] {
        std::fs::write(&file, bytes).unwrap();
        assert_mentions(load(scaled(2.0), &["MockA"]).unwrap_err(), &[reason]);
    }
}

#[test]
fn a_compiled_file_is_held_to_the_limits_of_whoever_loads_it() {
    let board = Rig::new("compiler=run-only");
    let (runtime, file) = (board.runtime(), board.path("chain.compiled"));
    compile_ahead(chain(), "", &file);
    let load = |limit, most| {
        let model = Model::from(chain()).with_limits(Limits::new().with(limit, most));
        runtime.load_with(model, &on(&["MockA"]).compiled(&file))
    };
    for limit in [Limit::RunWork, Limit::TotalBytes] {
        assert_mentions(load(limit, 8).unwrap_err(), &["chain.compiled", limit.name()]);
        assert_eq!(answer(&load(limit, 1 << 20).unwrap()), CHAIN_OUTPUT);
    }
}

#[test]
fn compiling_counts_a_devices_weights_and_edges_against_its_budget() {
    let board = Rig::new("compiler=run-only handles=true");
    let file = board.path("scaled.compiled");
    // The weights, the input and the output have 16 bytes each.
    for (budget, backend) in [(48, "MockA"), (47, "CpuRef")] {
        compile_ahead(scaled(2.0), &format!("handles=true budget={budget}"), &file);
        let network = board.runtime().load_compiled(&file, &LoadOptions::new()).unwrap();
        assert_eq!(backends(&network), [backend]);
    }
}

#[test]
fn a_compiled_file_alone_cannot_do_without_a_lost_backend() {
    let board = Rig::new("compiler=run-only");
    let (file, unplugged) = (board.path("chain.compiled"), board.path("unplugged"));
    compile_ahead(chain(), "", &file);
    let runtime = board.builder().option("MockA.unplugged", unplugged.to_str().unwrap());
    let network = runtime.build().unwrap().load_compiled(&file, &on(&["MockA", "CpuRef"])).unwrap();
    assert_eq!(answer(&network), CHAIN_OUTPUT);
    std::fs::write(unplugged, "").unwrap();
    let error = network.run(&[crate::graphs::input().view()]).unwrap_err();
    assert!(
        matches!(&error, tenon::Error::Backend { backend, .. } if backend == "MockA"),
        "{error}"
    );
}

#[test]
fn a_compiled_file_finds_its_weights_in_the_model() {
    let (rig, path) = (Rig::new(""), tenon_tests::workspace().join("tests/examples/digits.tflite"));
    let (model, file) = (Model::from_file(&path).unwrap(), rig.path("digits.compiled"));
    let options = on(&["MockA", "CpuRef"]).weights_in_model(true);
    Rig::new("compiler=full").runtime().compile(model.clone(), &options, &file).unwrap();
    let runtime = Rig::new("compiler=run-only").runtime();
    let port = &model.inputs()[0];
    let mut input = Tensor::zeros(port.info(&port.default_shape().unwrap())).unwrap();
    input.bytes_mut().iter_mut().enumerate().for_each(|(i, byte)| *byte = (i * 37 % 61) as u8);
    let expected =
        runtime.load_with(model, &on(&["CpuRef"])).unwrap().run(&[input.view()]).unwrap();
    let copied = Model::from_bytes(std::fs::read(path).unwrap(), &Default::default()).unwrap();
    let network = runtime.load_with(copied, &on(&["MockA", "CpuRef"]).compiled(&file)).unwrap();
    assert_eq!(network.run(&[input.view()]).unwrap(), expected);
}
