//! Creation, options, contexts, the memory manager and panics.

use tenon::Origin;

use crate::graphs::{CHAIN_OUTPUT, answer, assert_mentions, backends, chain, first_refusal, input};
use crate::rig::{Rig, on};

const HOOKS: &[&str] = &["before_", "after_"];

#[test]
fn a_network_lives_and_dies_in_order() {
    let rig = Rig::new("");
    let network = rig.runtime().load_with(chain(), &on(&["MockA"])).unwrap();
    assert_eq!(answer(&network), CHAIN_OUTPUT);
    drop(network);
    let expected = [
        "create",
        "before_load 0",
        "create_network",
        "supports",
        "supports",
        "supports",
        "supports",
        "optimize 4",
        "create_workload Binary,Binary,Unary,Unary",
        "after_load true",
        "acquire",
        "run 0",
        "after_run true",
        "before_unload 0",
        "release",
        "destroy_workload",
        "destroy_network",
        "after_unload 0",
        "destroy",
    ];
    assert_eq!(rig.journal_of("MockA"), expected);
}

#[test]
fn hooks_are_paired_when_a_load_fails() {
    let rig = Rig::new("refuse=sum");
    rig.runtime().load_with(chain(), &on(&["MockA"])).unwrap_err();
    assert_eq!(rig.calls(HOOKS), ["before_load 0", "after_load false"]);
    assert_eq!(rig.count("destroy_network"), 1);
}

#[test]
fn a_context_can_stay_out_of_a_network() {
    let rig = Rig::new("fail_at=before_load");
    let network = rig.runtime().load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap();
    assert_eq!(answer(&network), CHAIN_OUTPUT);
    assert_eq!(first_refusal(&network, 0), "told to fail at before_load");
    drop(network);
    assert_eq!(rig.calls(HOOKS), ["before_load 0", "after_load false"]);
}

#[test]
fn a_failed_run_is_reported_to_the_caller_and_the_context() {
    let rig = Rig::new("fail_at=run");
    let network = rig.runtime().load_with(chain(), &on(&["MockA"])).unwrap();
    assert_eq!(
        network.run(&[input().view()]).unwrap_err().to_string(),
        "backend MockA: told to fail at run (in the layers from `product` to `negation`)"
    );
    assert_eq!(rig.calls(&["after_run"]), ["after_run false"]);
}

#[test]
fn an_idle_network_gives_its_memory_back_and_takes_it_again() {
    let rig = Rig::new("handles=true");
    let network = rig.runtime().load_with(chain(), &on(&["MockA"])).unwrap();
    let memory = || rig.calls(&["acquire", "release", "create_handle", "destroy_handle"]);
    assert!(memory().is_empty());
    answer(&network);
    answer(&network);
    network.release_memory();
    let cycle = [
        "acquire",
        "create_handle 16",
        "create_handle 16",
        "destroy_handle",
        "destroy_handle",
        "release",
    ];
    assert_eq!(memory(), cycle);
    assert_eq!(answer(&network), CHAIN_OUTPUT);
    assert_eq!(memory()[6..], cycle[..3]);
}

#[test]
fn an_absent_device_is_reported_with_its_reason() {
    let runtime = Rig::new("present=false").runtime();
    assert!(runtime.backends().all(|backend| backend.id != "MockA"));
    assert_eq!(runtime.discovery().skipped[0].reason, "unavailable: no card in the slot");
    assert_mentions(
        runtime.load_with(chain(), &on(&["MockA"])).unwrap_err(),
        &["MockA", "no card in the slot"],
    );
    assert_eq!(backends(&runtime.load(chain()).unwrap())[0], "MockB");
}

#[test]
fn a_panic_anywhere_becomes_a_refusal_or_an_error() {
    let runtime = Rig::new("panic_at=create").runtime();
    assert_mentions(
        &runtime.discovery().skipped[0].reason,
        &["panic at", "device.rs", "told to panic"],
    );
    for call in ["before_load", "create_network", "supports", "optimize", "create_workload"] {
        let network = Rig::new(&format!("panic_at={call}"))
            .runtime()
            .load_with(chain(), &on(&["MockA", "CpuRef"]))
            .unwrap();
        assert_eq!(answer(&network), CHAIN_OUTPUT);
        assert_mentions(first_refusal(&network, 0), &["panic", call]);
    }
    for call in ["acquire", "create_handle", "upload", "run", "task", "download"] {
        let network = Rig::new(&format!("handles=true panic_at={call}"))
            .runtime()
            .load_with(chain(), &on(&["MockA"]))
            .unwrap();
        assert_mentions(network.run(&[input().view()]).unwrap_err(), &["MockA", "panic", call]);
    }
}

#[test]
fn backends_describe_themselves_in_order_of_priority() {
    let runtime = Rig::new("target=large concurrent_runs=2").runtime();
    let ids: Vec<_> =
        runtime.backends().map(|backend| &*backend.id).filter(|&id| id != "CpuAcc").collect();
    assert_eq!(ids, ["MockSolo", "MockA", "MockB", "CpuRef"]);
    let mock = runtime.backends().nth(1).unwrap();
    assert!(matches!(mock.origin, Origin::File(_)) && mock.layout_checked);
    assert_eq!(mock.capabilities.concurrent_runs, Some(2));
    assert_eq!(mock.capabilities.properties[0], ("chip".into(), "large".into()));
    let target = mock.options.iter().find(|option| option.name == "target").unwrap();
    assert_eq!((&*target.default, &*target.value), ("small", "large"));
    // MockSolo has the highest priority, but is used only when named.
    assert_eq!(backends(&runtime.load(chain()).unwrap())[0], "MockA");
}

#[test]
fn wrong_settings_are_errors_with_a_suggestion() {
    for (setting, message) in [
        ("hadnles=true", "MockA has no option `hadnles`; did you mean `handles`?"),
        ("handles=yes", "MockA.handles cannot be `yes`; give true or false"),
        ("budget=1.5", "MockA.budget cannot be `1.5`; give a whole number"),
        ("factor=x", "MockA.factor cannot be `x`; give a number"),
        ("imports=pointers", "MockA.imports cannot be `pointers`; did you mean `pointer`?"),
        ("cpuref.x=1", "there is no backend `cpuref` to configure; did you mean `CpuRef`?"),
    ] {
        assert_eq!(Rig::new(setting).builder().build().unwrap_err().to_string(), message);
    }
}

#[test]
fn runtimes_share_a_library_but_no_state() {
    let (first, second) = (Rig::new("refuse=sum"), Rig::new(""));
    let (refusing, accepting) = (first.runtime(), second.runtime());
    assert_eq!(refusing.refusal("MockA", &chain(), 1).unwrap().unwrap(), "it was told to refuse");
    drop(refusing);
    assert_eq!((first.count("destroy"), second.count("destroy")), (1, 0));
    assert_eq!(accepting.refusal("MockA", &chain(), 1).unwrap(), None);
}
