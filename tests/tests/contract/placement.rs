//! Fall-back, steering, decomposition and backends' changes to their subgraphs.

use tenon::graph::layers::{Attention, BatchNorm, BinaryFunction, Custom, Rotary, UnaryFunction};
use tenon::graph::{Graph, GraphBuilder};
use tenon::{DataType, Runtime, Selector, Tensor, TensorInfo};

use crate::graphs::{
    CHAIN_OUTPUT, answer, assert_mentions, backends, build, chain, first_refusal, info,
};
use crate::rig::{Rig, on};

fn name(pattern: &str) -> Selector {
    Selector::Name(pattern.into())
}

#[test]
fn a_layer_goes_to_the_first_backend_that_takes_it() {
    let rig = Rig::new("refuse=Unary MockB.refuse=negation");
    let network = rig.runtime().load_with(chain(), &on(&["MockA", "MockB", "CpuRef"])).unwrap();
    assert_eq!(backends(&network), ["MockA", "MockA", "MockB", "CpuRef"]);
    let plan = network.plan().unwrap();
    assert_eq!(
        Vec::from_iter(plan.layers()[3].refusals.iter().map(|r| &*r.backend)),
        ["MockA", "MockB"]
    );
    assert_eq!(plan.subgraphs().len(), 3);
    assert_eq!(answer(&network), CHAIN_OUTPUT);
}

#[test]
fn an_explicit_list_is_taken_as_given_and_the_error_names_the_fix() {
    let error = Rig::new("refuse=Unary").runtime().load_with(chain(), &on(&["MockA"])).unwrap_err();
    assert_mentions(
        error,
        &["Unary at `magnitude` and 1 more", "MockA: it was told to refuse", "CpuRef can run them"],
    );
}

#[test]
fn neighbours_do_not_merge_around_another_backend() {
    let diamond = build(|b, x| {
        let top = b.add(UnaryFunction::Neg, &[x])?;
        let side = b.name_layers("side").add(UnaryFunction::Abs, &[top])?;
        b.name_layers("bottom").add_many(BinaryFunction::Add, &[top, side])
    });
    let network =
        Rig::new("refuse=side").runtime().load_with(diamond, &on(&["MockA", "CpuRef"])).unwrap();
    assert_eq!(network.plan().unwrap().subgraphs().len(), 3);
    assert_eq!(answer(&network), [0.0, 4.0, 0.0, 8.0]);
}

#[test]
fn layers_can_be_pinned_and_forbidden() {
    let runtime = Rig::new("refuse=product").runtime();
    let options = on(&["MockA", "CpuRef"]).pin(name("s?m"), "MockB").forbid(name("neg*"), "MockA");
    let network = runtime.load_with(chain(), &options).unwrap();
    assert_eq!(backends(&network), ["CpuRef", "MockB", "MockA", "CpuRef"]);
    assert_eq!(answer(&network), CHAIN_OUTPUT);

    let by_kind = on(&["CpuRef"]).pin(Selector::Kind("Unary".into()), "MockA");
    assert_eq!(
        backends(&runtime.load_with(chain(), &by_kind).unwrap()),
        ["CpuRef", "CpuRef", "MockA", "MockA"]
    );
    let refused = runtime.load_with(chain(), &on(&["CpuRef"]).pin(name("product"), "MockA"));
    assert_mentions(refused.unwrap_err(), &["`product`", "pin them nowhere else"]);
    let misspelt =
        runtime.load_with(chain(), &on(&["CpuRef"]).pin(Selector::Kind("conv2d".into()), "MockA"));
    assert_mentions(misspelt.unwrap_err(), &["did you mean `Conv2d`?"]);
}

#[test]
fn a_rule_that_selects_no_layer_gets_one_warning() {
    let runtime = Rig::new("").runtime();
    let options = || {
        let options = on(&["MockA", "CpuRef"]).pin(name("sum"), "MockB").pin(name("smu"), "MockB");
        options.forbid(Selector::Kind("Conv2d".into()), "MockA").forbid(name("neg*"), "MockA")
    };
    let reused = options();
    let load = || tenon_tests::warnings(|| runtime.load_with(chain(), &reused).unwrap()).1;
    let compile = || runtime.compile_to_bytes(chain(), &options()).unwrap();
    for warnings in [load(), tenon_tests::warnings(compile).1] {
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        assert_mentions(&warnings[0], &["`pin smu=MockB` selects no layer"]);
        assert_mentions(&warnings[1], &["`forbid kind:Conv2d=MockA` selects no layer"]);
    }
    assert_eq!(load(), [""; 0]);
}

#[test]
fn a_rule_for_a_kind_holds_where_an_old_backend_takes_some_of_a_layer_s_parts() {
    let mut builder = GraphBuilder::new();
    let mut input = |shape: &[usize]| builder.input("x", TensorInfo::new(DataType::Float32, shape));
    let inputs = [input(&[1, 1, 1, 2]), input(&[1; 3]), input(&[1; 3])].map(Result::unwrap);
    let outputs = builder.add_many(Rotary::new(), &inputs).unwrap();
    let (graph, runtime) = (builder.finish(&outputs).unwrap(), Rig::new("refuse=Slice").runtime());
    let load = |options| runtime.load_with(graph.clone(), &options);
    let (options, rotary) = (|| on(&["MockA", "CpuRef"]), || Selector::Kind("Rotary".into()));

    let shared = backends(&load(options()).unwrap());
    assert!(["MockA", "CpuRef"].iter().all(|id| shared.iter().any(|it| it == id)), "{shared:?}");
    for steered in [options().pin(rotary(), "MockA"), options().forbid(rotary(), "CpuRef")] {
        assert_mentions(load(steered).unwrap_err(), &["no backend runs these layers", "Rotary"]);
    }
}

#[test]
fn strict_mode_fails_rather_than_fall_back() {
    let strict = on(&["MockA", "CpuRef"]).strict(true);
    for setting in ["refuse=sum", "hand_back=sum", "fail_at=create_workload"] {
        assert_mentions(
            Rig::new(setting).runtime().load_with(chain(), &strict).unwrap_err(),
            &["strict mode"],
        );
    }
    let steered =
        Rig::new("").runtime().load_with(chain(), &strict.forbid(name("sum"), "MockA")).unwrap();
    assert_eq!(backends(&steered), ["MockA", "CpuRef", "MockA", "MockA"]);
}

#[test]
fn an_all_or_nothing_backend_gets_all_or_nothing() {
    let options = on(&["MockA", "MockB", "CpuRef"]);
    let whole = Rig::new("all_or_nothing=true").runtime().load_with(chain(), &options).unwrap();
    assert_eq!(backends(&whole), ["MockA"; 4]);
    for setting in ["refuse=sum", "hand_back=sum"] {
        let rig = Rig::new(&format!("all_or_nothing=true MockB.all_or_nothing=true {setting}"));
        assert_eq!(backends(&rig.runtime().load_with(chain(), &options).unwrap()), ["MockB"; 4]);
    }
}

#[test]
fn only_what_is_handed_back_is_placed_again() {
    let rig = Rig::new("hand_back=magnitude");
    let network = rig.runtime().load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap();
    assert_eq!(backends(&network), ["MockA", "MockA", "CpuRef", "MockA"]);
    assert_eq!(first_refusal(&network, 2), "handed back: on second thoughts, no");
    assert_eq!(
        rig.calls(&["create_workload"]),
        ["create_workload Binary,Binary", "create_workload Unary"]
    );
    assert_eq!(answer(&network), CHAIN_OUTPUT);
}

#[test]
fn a_substitution_reaches_the_factory() {
    let rig = Rig::new("fuse=well");
    let network = rig.runtime().load_with(chain(), &on(&["MockA"])).unwrap();
    assert_eq!(rig.calls(&["create_workload"]), ["create_workload Custom,Unary,Unary"]);
    assert_eq!(answer(&network), CHAIN_OUTPUT);
}

#[test]
fn the_next_backend_gets_the_layers_and_not_a_failed_substitution() {
    let rig = Rig::new("fuse=well fail_at=create_workload");
    let network = rig.runtime().load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap();
    assert_eq!(first_refusal(&network, 0), "it failed to compile: told to fail at create_workload");
    assert_eq!(answer(&network), CHAIN_OUTPUT);
}

#[test]
fn an_invalid_reply_hands_back_everything() {
    for (fault, reason) in [
        ("wrong-shape", "gives `sum` as float32[999]"),
        ("twice", "replaced twice"),
        ("unknown-layer", "no layer 999"),
        ("no-output", "`sum` is still needed"),
        ("cycle", "its own output"),
    ] {
        let network = Rig::new(&format!("fuse={fault}"))
            .runtime()
            .load_with(chain(), &on(&["MockA", "CpuRef"]))
            .unwrap();
        assert_mentions(first_refusal(&network, 3), &["invalid", reason]);
        assert_eq!(answer(&network), CHAIN_OUTPUT);
    }
}

#[test]
fn a_decomposition_is_offered_before_the_next_backend() {
    let mut builder = GraphBuilder::new();
    let mut inputs = vec![builder.input("x", TensorInfo::new(DataType::Float32, [1, 2])).unwrap()];
    for parameter in [[2.0f32, 3.0], [1.0, -1.0], [1.0, 2.0], [4.0, 16.0]] {
        inputs.push(builder.constant(Tensor::from_slice([2], &parameter).unwrap()).unwrap());
    }
    let outputs = builder.add_many(BatchNorm::new().epsilon(0.0), &inputs).unwrap();
    let rig = Rig::new("");
    let network = rig
        .runtime()
        .load_with(builder.finish(&outputs).unwrap(), &on(&["MockA", "CpuRef"]))
        .unwrap();
    assert_eq!(rig.calls(&["create_workload"]), ["create_workload Binary,Binary"]);
    let outputs =
        network.run(&[Tensor::from_slice([1, 2], &[5.0f32, 10.0]).unwrap().view()]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [5.0, 5.0]);
}

#[test]
fn a_backend_without_selections_still_gets_masked_attention() {
    let steps = |values: [f32; 2]| Tensor::from_slice([1, 1, 2, 1], &values).unwrap();
    let (mut builder, values) = (GraphBuilder::new(), steps([2.0, 4.0]));
    let zeros = builder.constant(steps([0.0; 2])).unwrap();
    let x = builder.input("x", values.info().clone()).unwrap();
    let y = builder.add(Attention::new().causal(true), &[zeros, x, x, zeros]).unwrap();

    let folder = tenon_tests::PluginFolder::default();
    folder.add_example("quirky_a", "tenon-quirky");
    let runtime = Runtime::builder().default_paths(false).backend_path(folder.path());
    let runtime = runtime.option("QuirkyA.lacks", "Attention&Compare&Select").build().unwrap();
    let network = runtime.load_with(builder.finish(&[y]).unwrap(), &on(&["QuirkyA"])).unwrap();
    assert_eq!(network.run(&[values.view()]).unwrap(), [steps([2.0, 3.0])]);
}

#[test]
fn constants_are_folded_before_any_backend_is_asked() {
    let graph = build(|b, x| {
        let squares = b.constant(Tensor::from_slice([2, 2], &[1.0f32, 4.0, 9.0, 16.0])?)?;
        let roots = b.add(UnaryFunction::Sqrt, &[squares])?;
        b.add_many(BinaryFunction::Mul, &[x, roots])
    });
    let network = Rig::new("")
        .runtime()
        .load_with(graph, &tenon::LoadOptions::new().backends(["MockA"]))
        .unwrap();
    assert_eq!(answer(&network), [1.0, -4.0, 9.0, -16.0]);
}

fn custom(operator: &str) -> Graph {
    build(|b, x| b.add_declared(Custom::new().operator(operator.into()), &[x], vec![info()]))
}

#[test]
fn a_plugin_supplies_a_custom_operator() {
    let runtime = Rig::new("factor=0.5").runtime();
    assert_eq!(answer(&runtime.load(custom("Scale")).unwrap()), [0.5, -1.0, 1.5, -2.0]);
    assert_mentions(runtime.load(custom("Mystery")).unwrap_err(), &["the custom operator Mystery"]);
}
