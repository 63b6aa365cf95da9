//! The limits that a device declares. The mock fails a run when the host breaks one.

use tenon::graph::layers::{BinaryFunction, UnaryFunction};
use tenon::{Network, Selector};

use crate::graphs::{
    CHAIN_OUTPUT, answer, assert_mentions, backends, build, chain, first_refusal, input,
};
use crate::rig::{Rig, on};

fn hammer(networks: &[Network]) {
    std::thread::scope(|scope| {
        for network in networks.iter().cycle().take(6) {
            scope.spawn(move || (0..50).for_each(|_| assert_eq!(answer(network), CHAIN_OUTPUT)));
        }
    });
}

#[test]
fn the_limit_on_runs_holds_across_networks() {
    for settings in ["concurrent_runs=1", "concurrent_runs=2", "concurrent_runs=1 queues=true"] {
        let runtime = Rig::new(settings).runtime();
        hammer(&[(); 2].map(|()| runtime.load_with(chain(), &on(&["MockA"])).unwrap()));
    }
}

#[test]
fn a_single_threaded_backend_sees_one_thread_from_creation_to_destruction() {
    let rig = Rig::new("MockSolo.handles=true");
    hammer(&[rig.runtime().load_with(chain(), &on(&["MockSolo"])).unwrap()]);
    let journal = rig.journal_of("MockSolo");
    assert_eq!(journal.last().unwrap(), "destroy");
    assert!(journal.iter().all(|line| !line.contains("wrong thread")));
}

#[test]
fn a_subgraph_beyond_the_budget_moves_on_until_room_is_made() {
    let runtime = Rig::new("handles=true budget=1000 workload_size=600").runtime();
    let load = || runtime.load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap();
    let (first, second) = (load(), load());
    assert_eq!((&*backends(&first)[0], &*backends(&second)[0]), ("MockA", "CpuRef"));
    assert_mentions(
        first_refusal(&second, 0),
        &["600 more bytes", "400 are left of its memory budget"],
    );
    drop(first);
    assert_eq!(backends(&load())[0], "MockA");

    let tiny = Rig::new("handles=true budget=31").runtime();
    assert_eq!(backends(&tiny.load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap())[0], "CpuRef");
}

#[test]
fn runs_take_turns_when_the_budget_holds_one_working_memory() {
    let rig = Rig::new("handles=true budget=32");
    hammer(&[rig.runtime().load_with(chain(), &on(&["MockA"])).unwrap()]);
    assert_eq!(rig.count("create_handle"), 2);
}

/// `|x| + -x`, with the two branches on `first` and `second`.
fn branches(runtime: &tenon::Runtime, first: &str, second: &str) -> Network {
    let graph = build(|b, x| {
        let left = b.name_layers("first").add(UnaryFunction::Abs, &[x])?;
        let right = b.name_layers("second").add(UnaryFunction::Neg, &[x])?;
        b.name_layers("sum").add_many(BinaryFunction::Add, &[left, right])
    });
    let pin = |name: &str| Selector::Name(name.into());
    runtime
        .load_with(graph, &on(&["CpuRef"]).pin(pin("first"), first).pin(pin("second"), second))
        .unwrap()
}

#[test]
fn other_work_goes_on_between_a_submission_and_its_wait() {
    let rig = Rig::new("queues=true");
    let shared_journal = rig.builder().option("MockB.journal", rig.path("MockA").to_str().unwrap());
    assert_eq!(
        answer(&branches(&shared_journal.build().unwrap(), "MockA", "MockB")),
        [0.0, 4.0, 0.0, 8.0]
    );
    assert_eq!(rig.calls(&["submit", "run", "wait"]), ["submit", "run 0", "wait"]);
}

#[test]
fn a_backend_with_fences_is_not_waited_for_between_its_own_workloads() {
    let graph = || {
        build(|b, x| {
            let first = b.name_layers("first").add(UnaryFunction::Neg, &[x])?;
            let second = b.name_layers("second").add(UnaryFunction::Abs, &[x])?;
            b.name_layers("sum").add_many(BinaryFunction::Add, &[first, second])
        })
    };
    let fenced = ["submit", "submit", "fence 0", "wait", "wait"];
    let waited = ["submit", "wait", "submit", "wait"];
    for (settings, calls) in [
        ("fences=true", &fenced[..]),
        ("fences=true handles=true", &fenced),
        ("fences=true concurrent_runs=1", &waited),
        ("fences=false", &waited),
    ] {
        let rig = Rig::new(&format!("queues=true refuse=second {settings}"));
        let network = rig.runtime().load_with(graph(), &on(&["MockA", "CpuRef"])).unwrap();
        assert_eq!(answer(&network), [0.0, 4.0, 0.0, 8.0]);
        assert_eq!(rig.calls(&["submit", "fence", "wait"]), calls, "{settings}");
    }
}

#[test]
fn a_failed_run_still_waits_for_what_it_has_submitted() {
    let rig = Rig::new("queues=true MockB.fail_at=run");
    branches(&rig.runtime(), "MockA", "MockB").run(&[input().view()]).unwrap_err();
    assert_eq!(rig.calls(&["submit", "wait", "after_run"]), ["submit", "wait", "after_run false"]);
}

#[test]
fn runs_that_take_two_devices_in_opposite_orders_do_not_deadlock() {
    let runtime =
        Rig::new("queues=true concurrent_runs=1 MockB.queues=true MockB.concurrent_runs=1")
            .runtime();
    std::thread::scope(|scope| {
        for network in [branches(&runtime, "MockA", "MockB"), branches(&runtime, "MockB", "MockA")]
        {
            scope.spawn(move || {
                (0..300).for_each(|_| assert_eq!(answer(&network), [0.0, 4.0, 0.0, 8.0]))
            });
        }
    });
}
