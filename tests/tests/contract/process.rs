//! Backends in a forked child, and the thread pool in a restricted CPU set.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon::RunOptions;
use tenon::graph::layers::UnaryFunction;

use crate::graphs::{CHAIN_OUTPUT, INPUT, answer, build, chain, input};
use crate::rig::{Rig, on};

/// Has a forked child check `subject` and drop it, and gives it back to the parent.
pub fn in_child<T>(subject: T, check: impl FnOnce(&mut T) -> bool) -> T {
    // SAFETY: the child uses only the subject, and leaves without returning to the harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let holds = catch_unwind(AssertUnwindSafe(move || check(&mut { subject })));
            libc::_exit(if holds.unwrap_or(false) { 0 } else { 1 });
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    subject
}

#[test]
fn a_forked_child_runs_and_drops_what_its_parent_loaded() {
    let mut network = Rig::new("").runtime().load_with(chain(), &on(&["MockA"])).unwrap();
    // The helper is still spinning at the first forks, and has gone to sleep by the last.
    for pause in [0, 0, 20] {
        answer(&network);
        std::thread::sleep(std::time::Duration::from_millis(pause));
        network = in_child(network, |network| (0..20).all(|_| answer(network) == CHAIN_OUTPUT));
    }
}

#[test]
fn what_needs_a_thread_of_the_parent_gives_a_forked_child_an_error_and_no_hang() {
    let network = Rig::new("").runtime().load_with(chain(), &on(&["MockSolo"])).unwrap();
    let network = in_child(network, |network| {
        let errors = [
            network.run(&[input().view()]).err(),
            network.spawn(vec![input()], &RunOptions::new()).err(),
        ];
        errors
            .iter()
            .all(|error| error.as_ref().is_some_and(|error| error.to_string().contains("fork")))
    });
    assert_eq!(answer(&network), CHAIN_OUTPUT);
}

#[test]
fn a_forked_child_keeps_off_its_parents_device() {
    for device in ["queues=true", "handles=true", "handles=true queues=true concurrent_runs=1"] {
        let rig = Rig::new(device);
        let runtime = rig.runtime();
        let network = runtime.load_with(chain(), &on(&["MockA", "CpuRef"])).unwrap();
        assert_eq!(answer(&network), CHAIN_OUTPUT);
        let before = rig.journal_of("MockA").len();
        let network = in_child(network, |network| {
            let run = network.run(&[input().view()]).err();
            let load = runtime.load_with(chain(), &on(&["MockA", "CpuRef"])).err();
            [run, load].into_iter().all(|it| it.is_some_and(|it| it.to_string().contains("fork")))
        });
        let mut calls = rig.journal_of("MockA").split_off(before);
        calls.retain(|call| call != "supports" && !call.starts_with("optimize"));
        assert_eq!(calls, [""; 0]);
        assert_eq!(answer(&network), CHAIN_OUTPUT);
    }
}

#[test]
fn a_device_that_has_no_layers_is_not_in_a_forked_childs_way() {
    let rig = Rig::new("queues=true refuse=u");
    let graph = build(|b, x| b.name_layers("u").add_many(UnaryFunction::Neg, &[x]));
    let (runtime, options) = (rig.runtime(), on(&["MockA", "CpuRef"]));
    in_child(runtime.load_with(graph.clone(), &options).unwrap(), |inherited| {
        let fresh = runtime.load_with(graph, &options).unwrap();
        [&*inherited, &fresh].into_iter().all(|network| answer(network) == INPUT.map(|x| -x))
    });
}

#[test]
fn the_default_thread_count_respects_the_cpu_set() {
    let rig = Rig::new("");
    let builder = rig.builder().threads(0);
    let restricted = std::thread::spawn(move || {
        // SAFETY: an empty set is all zeros, and only this thread's affinity changes.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        }
        let runtime = builder.build().unwrap();
        (runtime.thread_count(), answer(&runtime.load_with(chain(), &on(&["MockA"])).unwrap()))
    });
    assert_eq!(restricted.join().unwrap(), (1, CHAIN_OUTPUT.to_vec()));
}
