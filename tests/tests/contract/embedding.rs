//! What a host is told: which layers fell back, and that its own callback panicked.

use std::sync::atomic::{AtomicBool, Ordering};

use tenon::graph::layers::{Reshape, UnaryFunction};
use tenon::{Error, LoadOptions, MemoryBlock, MemoryStrategy, RunOptions};

use crate::code;
use crate::flat::Field::Text;
use crate::graphs::{CHAIN_OUTPUT, answer, assert_mentions, backends, build, chain, input};
use crate::rig::{Rig, on};
use crate::writer::{File, RESOURCE, Subgraph, builtin, float, int8, tensor};

#[test]
fn fallbacks_are_the_layers_that_the_reference_runs() {
    let load = |settings, graph| {
        Rig::new(settings).runtime().load_with(graph, &on(&["MockA", "CpuRef"])).unwrap()
    };
    assert_eq!(load("", chain()).fallbacks(), []);

    let fallbacks = load("refuse=Unary", chain()).fallbacks();
    assert_eq!(
        Vec::from_iter(fallbacks.iter().map(|layer| &layer.name)),
        ["magnitude", "negation"]
    );
    assert_mentions(&fallbacks[0], &["Unary `magnitude` (MockA: "]);

    let reshaped = build(|b, x| {
        let negated = b.add(UnaryFunction::Neg, &[x])?;
        let flat = b.add(Reshape::new().shape(vec![4]), &[negated])?;
        b.add_many(UnaryFunction::Abs, &[flat])
    });
    let network = load("refuse=Reshape", reshaped);
    assert_eq!(backends(&network), ["MockA", "CpuRef", "MockA"]);
    assert_eq!(network.fallbacks(), []);
}

#[test]
fn so_are_the_layers_that_a_preferred_backend_leaves_to_any_other() {
    let homes = |settings, options: tenon::LoadOptions| {
        let network = Rig::new(settings).runtime().load_with(chain(), &options).unwrap();
        Vec::from_iter(network.fallbacks().into_iter().map(|layer| layer.backend))
    };
    for next in ["CpuAcc", "MockB"] {
        let (options, unary) = (on(&["MockA", next]), tenon::Selector::Kind("Unary".into()));
        assert_eq!(homes("refuse=Unary", options.clone()), [next; 2]);
        assert_eq!(homes("fail_at=before_load", options.clone()).len(), chain().layers().len());
        assert_eq!(homes("", options.clone().forbid(unary.clone(), "MockA")), [""; 0]);
        assert_eq!(homes("", options.pin(unary, next)), [""; 0]);
    }
}

#[track_caller]
fn assert_panicked<T>(result: tenon::Result<T>, message: &str) {
    let error = result.err();
    assert!(matches!(&error, Some(Error::Panic(text)) if text == message), "{error:?}");
}

struct Panicking;

impl MemoryStrategy for Panicking {
    fn offsets(&self, _: &[MemoryBlock]) -> Vec<usize> {
        panic!("no layout")
    }
}

#[test]
fn a_callbacks_panic_fails_the_load() {
    let rig = Rig::new("compiler=full");
    let (runtime, file) = (rig.runtime(), rig.path("compiled"));
    let options = on(&["MockA", "CpuRef"]);
    let watched = options.clone().on_progress(|backend, _| panic!("no progress on {backend}"));
    assert_panicked(runtime.load_with(chain(), &watched), "no progress on MockA");
    assert_panicked(runtime.compile(chain(), &watched, &file), "no progress on MockA");
    let laid_out: LoadOptions = on(&["MockA"]).memory_strategy(Panicking);
    let error = runtime.load_with(chain(), &laid_out).unwrap_err();
    assert_mentions(error, &["panicked"]);
    assert_eq!(answer(&runtime.load_with(chain(), &options).unwrap()), CHAIN_OUTPUT);
}

#[test]
fn a_callbacks_panic_fails_only_that_run() {
    static PANICS: AtomicBool = AtomicBool::new(true);
    let options = on(&["MockA", "CpuRef"])
        .on_tensor(|_, _, _| assert!(!PANICS.load(Ordering::Relaxed), "no looking"));
    for settings in ["", "handles=true queues=true"] {
        PANICS.store(true, Ordering::Relaxed);
        let rig = Rig::new(settings);
        let network = rig.runtime().load_with(chain(), &options).unwrap();
        assert_panicked(network.run(&[input().view()]), "no looking");
        assert_panicked(
            network.run_into(&[input().view()], &mut [input().view_mut()]),
            "no looking",
        );
        assert_panicked(network.session().run(&[input().view()]), "no looking");
        assert_panicked(
            network.spawn(vec![input()], &RunOptions::new()).unwrap().wait(),
            "no looking",
        );
        PANICS.store(false, Ordering::Relaxed);
        assert_eq!(answer(&network), CHAIN_OUTPUT);
    }
}

/// C cannot write a model, so its tests read this one: state, quantization and two of each port.
#[test]
fn the_model_of_the_tests_in_c_is_current() {
    let mut g = Subgraph::default();
    let x = g.input(float(&[2]).named("x"));
    let stored = g.input(int8(&[2], 0.5, -3).named("stored"));
    let name = builtin(code::VAR_HANDLE).options(111, &[Text(String::new()), Text("sum".into())]);
    let variable = g.apply(name, &[], tensor(RESOURCE, &[]));
    let before = g.apply(builtin(code::READ_VARIABLE), &[variable], float(&[2]));
    let total = g.apply(builtin(code::ADD), &[before, x], float(&[2]).named("total"));
    g.node(builtin(code::ASSIGN_VARIABLE), &[variable, total], &[]);
    let real = g.apply(builtin(code::DEQUANTIZE), &[stored], float(&[2]).named("real"));
    let bytes = File::new([g.returning(&[total, real])]).bytes();

    let path = tenon_tests::workspace().join("runtime/c/tests/total.tflite");
    if std::env::var_os("TENON_BLESS").is_some() {
        std::fs::write(&path, &bytes).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == bytes, "stale; run the tests with TENON_BLESS=1");
}
