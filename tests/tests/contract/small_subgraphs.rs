//! Subgraphs that are not worth their hand-over.

use tenon::graph::Graph;
use tenon::graph::layers::UnaryFunction;
use tenon::{LoadOptions, Network, Runtime, Selector};

use crate::graphs::{CHAIN_OUTPUT, answer, assert_mentions, backends, build, chain, first_refusal};
use crate::rig::{Rig, on};

fn load(settings: &str, graph: Graph, options: LoadOptions) -> Network {
    Rig::new(settings).runtime().load_with(graph, &options).unwrap()
}

/// A runtime in which `QuirkyA` declares this least subgraph.
fn declaring(size: &str) -> Runtime {
    let folder = tenon_tests::PluginFolder::default();
    folder.add_example("quirky_a", "tenon-quirky");
    let rig = tenon_tests::builder().backend_path(tenon_tests::mock_folder());
    let rig = rig.backend_file(folder.file("quirky_a"));
    rig.option("QuirkyA.min_subgraph_size", size).build().unwrap()
}

/// `first`, a reshape, `second`, another reshape, and `last`.
fn with_reshapes() -> Graph {
    build(|b, x| {
        let x = b.name_layers("first").add(UnaryFunction::Neg, &[x])?;
        let x = b.name_layers("flatten").reshape(x, [4])?;
        let x = b.name_layers("second").add(UnaryFunction::Abs, &[x])?;
        let x = b.name_layers("restore").reshape(x, [2, 2])?;
        b.name_layers("last").add_many(UnaryFunction::Neg, &[x])
    })
}

fn without(options: LoadOptions, layers: &[&str]) -> LoadOptions {
    layers.iter().fold(options, |it, &name| it.forbid(Selector::Name(name.into()), "QuirkyA"))
}

#[test]
fn small_subgraphs_move_on_unless_nobody_else_takes_them() {
    let network = load("refuse=sum", chain(), on(&["MockA", "MockB"]).min_subgraph_size(2));
    assert_eq!(backends(&network), ["MockB", "MockB", "MockA", "MockA"]);
    assert_eq!(first_refusal(&network, 0), "its subgraph would have fewer than 2 layers");
    assert_eq!(answer(&network), CHAIN_OUTPUT);
    let last = on(&["MockA"]).pin(Selector::Name("sum".into()), "CpuRef").min_subgraph_size(2);
    assert_eq!(backends(&load("", chain(), last))[0], "MockA");
}

#[test]
fn size_moves_no_layer_to_the_reference() {
    for (settings, list) in [
        ("", &["MockA", "CpuRef"][..]),
        ("", &["MockA", "CpuRef", "MockB"]),
        ("MockB.refuse=u", &["MockA", "MockB", "CpuRef"]),
        ("MockB.all_or_nothing=true MockB.refuse=sum", &["MockA", "MockB", "CpuRef"]),
    ] {
        let network =
            load(&format!("refuse=sum {settings}"), chain(), on(list).min_subgraph_size(9));
        assert_eq!(backends(&network), ["MockA", "CpuRef", "MockA", "MockA"], "{list:?}");
    }
}

#[test]
fn islands_of_the_fast_cpu_backend_stay() {
    let runtime = tenon_tests::builder_with_cpu_acc().backend_path(tenon_tests::mock_folder());
    let options = on(&["CpuAcc", "MockA", "CpuRef"]).forbid(Selector::Name("sum".into()), "CpuAcc");
    let network = runtime.build().unwrap().load_with(chain(), &options.min_subgraph_size(9));
    assert_eq!(backends(&network.unwrap()), ["CpuAcc", "MockA", "CpuAcc", "CpuAcc"]);
}

#[test]
fn a_backend_declares_its_least_subgraph_and_the_caller_overrides_it() {
    let (runtime, list) = (declaring("2"), on(&["QuirkyA", "MockA"]));
    let options = without(list.clone(), &["sum"]);
    let network = runtime.load_with(chain(), &options).unwrap();
    assert_eq!(backends(&network), ["MockA", "MockA", "QuirkyA", "QuirkyA"]);
    assert_mentions(first_refusal(&network, 0), &["fewer than the 2 layers that it declares"]);
    let network = runtime.load_with(chain(), &options.min_subgraph_size(1)).unwrap();
    assert_eq!(backends(&network), ["QuirkyA", "MockA", "QuirkyA", "QuirkyA"]);
    let whole = declaring("100").load_with(chain(), &list).unwrap();
    assert_eq!(backends(&whole), ["QuirkyA"; 4]);
}

#[test]
fn a_least_subgraph_that_is_no_count_is_reported() {
    for size in ["four", "-1", "2.5"] {
        let error = declaring(size).load_with(chain(), &on(&["QuirkyA"])).unwrap_err();
        assert_mentions(error, &["min_subgraph_size", size, "not a count"]);
    }
}

#[test]
fn layers_that_compute_nothing_do_not_count() {
    let runtime = tenon_tests::builder_with_cpu_acc();
    let folder = tenon_tests::PluginFolder::default();
    folder.add_example("quirky_a", "tenon-quirky");
    let runtime = runtime.backend_file(folder.file("quirky_a")).build().unwrap();
    let place = |options| backends(&runtime.load_with(with_reshapes(), &options).unwrap());
    let middle = without(on(&["QuirkyA", "CpuAcc"]), &["first", "last"]);
    assert_eq!(place(middle.clone()), ["CpuAcc", "QuirkyA", "QuirkyA", "QuirkyA", "CpuAcc"]);
    assert_eq!(place(middle.min_subgraph_size(2)), ["CpuAcc"; 5]);

    for cpu in ["CpuAcc", "CpuRef"] {
        let idle = without(on(&["QuirkyA", cpu]), &["first", "second", "last"]);
        let network = runtime.load_with(with_reshapes(), &idle).unwrap();
        assert_eq!(network.plan().unwrap().subgraphs().len(), 1);
        assert_eq!(first_refusal(&network, 1), "its subgraph would compute nothing");
        assert_eq!(place(idle.min_subgraph_size(0))[1], "QuirkyA");
    }
}
