//! A compiler that gives some layers of its subgraph to the next backend.

use tenon::{Error, Network, RuntimeBuilder};

use crate::graphs::{CHAIN_OUTPUT, answer, assert_mentions, backends, chain, first_refusal};
use crate::rig::{Rig, on};

const ALL_BUT_MAGNITUDE: [&str; 4] = ["MockA", "MockA", "CpuRef", "MockA"];

fn load(builder: RuntimeBuilder) -> Network {
    let network = builder.build().unwrap().load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap();
    assert_eq!(answer(&network), CHAIN_OUTPUT);
    network
}

#[test]
fn only_the_layers_that_are_handed_back_move() {
    for settings in [
        "compiler=full",
        "compiler=full rejects=late",
        "compiler=full rejects=and-succeeds",
        "compiler=none",
        "compiler=none rejects=and-succeeds",
    ] {
        let rig = Rig::new(&format!("{settings} reject=magnitude"));
        let network = load(rig.builder());
        assert_eq!(backends(&network), ALL_BUT_MAGNITUDE, "{settings}");
        assert_eq!(first_refusal(&network, 2), "handed back: it does not fit a tile");
    }
}

#[test]
fn a_workload_that_was_made_in_spite_of_handing_back_is_destroyed_and_never_runs() {
    let rig = Rig::new("reject=magnitude rejects=and-succeeds");
    drop(load(rig.builder()));
    let counts = ["create_workload", "destroy_workload", "run"].map(|call| rig.count(call));
    assert_eq!(counts, [3, 3, 2]);
}

#[test]
fn the_rest_is_offered_until_nothing_is_handed_back() {
    let rig = Rig::new("compiler=full reject=Unary rejects=one-by-one");
    assert_eq!(backends(&load(rig.builder())), ["MockA", "MockA", "CpuRef", "CpuRef"]);
}

#[test]
fn a_fused_layer_takes_all_that_it_replaced_with_it() {
    let rig = Rig::new("compiler=full fuse=well reject=Custom");
    assert_eq!(backends(&load(rig.builder())), ["CpuRef", "CpuRef", "MockA", "MockA"]);
    // Fusing has changed the later layers' indices.
    let rig = Rig::new("compiler=full fuse=well reject=magnitude");
    assert_eq!(backends(&load(rig.builder())), ALL_BUT_MAGNITUDE);
}

#[test]
fn a_layer_that_does_not_exist_fails_the_whole_subgraph() {
    let rig = Rig::new("compiler=full reject=sum rejects=unknown-layer");
    let network = load(rig.builder());
    assert_eq!(backends(&network), ["CpuRef"; 4]);
    assert_mentions(first_refusal(&network, 0), &["hands back is invalid", "no layer 999"]);
}

#[test]
fn the_cache_remembers_what_was_handed_back() {
    let rig = Rig::new("compiler=full reject=magnitude");
    let cached = || rig.builder().cache(rig.path("cache"));
    let first = load(cached());
    assert_eq!(rig.count("compile"), 3);
    for builder in [cached(), tenon_tests::isolated(cached())] {
        assert_eq!(load(builder).plan().unwrap().layers(), first.plan().unwrap().layers());
        assert_eq!(rig.count("compile"), 3);
    }

    for entry in std::fs::read_dir(rig.path("cache")).unwrap() {
        let path = entry.unwrap().path();
        let whole = std::fs::read(&path).unwrap();
        std::fs::write(path, &whole[..whole.len() - 1]).unwrap();
    }
    assert_eq!(backends(&load(cached())), ALL_BUT_MAGNITUDE);
    assert_eq!(rig.count("compile"), 6);
}

#[test]
fn a_failure_is_not_cached() {
    let rig = Rig::new("compiler=full fail_at=compile");
    (0..2).for_each(|_| drop(load(rig.builder().cache(rig.path("cache")))));
    assert_eq!(rig.count("compile"), 2);
}

#[test]
fn handing_back_is_a_refusal_in_strict_mode_and_no_failure_when_compiling_ahead() {
    let rig = Rig::new("compiler=full reject=magnitude");
    let (options, file) = (on(&["MockA", "CpuRef"]), rig.path("chain.compiled"));
    let error = rig.runtime().load_with(chain(), &options.clone().strict(true)).unwrap_err();
    assert!(matches!(&error, Error::Unplaced { layers, .. } if layers.len() == 1), "{error}");
    assert_mentions(error, &["magnitude", "does not fit a tile"]);

    let workstation = rig.builder().compile_only(true).build().unwrap();
    workstation.compile(chain(), &options, &file).unwrap();
    let network = rig.runtime().load_with(chain(), &options.compiled(&file)).unwrap();
    assert_eq!(backends(&network), ALL_BUT_MAGNITUDE);
    assert_eq!(answer(&network), CHAIN_OUTPUT);
}
