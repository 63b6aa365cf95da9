//! What follows a loss: the other backends, an error or a restart.

use tenon::plugin::ErrorKind;
use tenon::{Error, Network, Recovery, Runtime, Selector};

use super::{Unruly, await_that, is_running};
use crate::support::{arithmetic, assert_right, assert_says, expected, on, placement, run};
use tenon_tests::warnings;

fn load(runtime: &Runtime) -> tenon::Result<Network> {
    runtime.load_with(arithmetic(), &on(&["Unruly", "CpuRef"]))
}

#[track_caller]
fn assert_lost(error: Error, said: &str) {
    assert!(
        matches!(&error, Error::Backend { cause, .. } if cause.kind() == ErrorKind::DeviceLost)
    );
    assert_says(error, said);
}

#[test]
fn every_network_moves_on_and_its_plan_says_why() {
    let plugin = Unruly::new();
    let runtime = plugin.runtime();
    let fixed = on(&["Unruly", "CpuRef"]).compile_in_runs(false);
    let networks = [load(&runtime).unwrap(), runtime.load_with(arithmetic(), &fixed).unwrap()];
    plugin.order("run segv");
    for network in networks.into_iter().chain(std::iter::once_with(|| load(&runtime).unwrap())) {
        assert_right(&network, &arithmetic());
        assert_eq!(placement(&network), ["CpuRef"; 3]);
        assert_says(&network.plan().unwrap().layers()[0].refusals[0].reason, "SIGSEGV");
    }
    assert_eq!((plugin.pids().len(), runtime.process_id("Unruly")), (1, None));
}

#[test]
fn a_helper_that_is_slow_to_meet_a_crowd_is_not_lost() {
    let plugin = Unruly::new();
    let runtime = plugin.builder().recovery(Recovery::Fail).build().unwrap();
    let (network, helper) = (load(&runtime).unwrap(), runtime.process_id("Unruly").unwrap());
    // SAFETY: the helper is this runtime's, and is not reaped before that is dropped.
    let signal = |signal| assert_eq!(unsafe { libc::kill(helper as i32, signal) }, 0);
    let (graph, expected) = (arithmetic(), expected(&arithmetic()));
    signal(libc::SIGSTOP);
    std::thread::scope(|scope| {
        for _ in 0..200 {
            scope.spawn(|| assert_eq!(run(&network, &graph).unwrap(), expected));
        }
        std::thread::sleep(std::time::Duration::from_millis(200));
        signal(libc::SIGCONT);
    });
}

#[test]
fn with_nowhere_to_go_the_error_is_the_crash() {
    let pinned = on(&["CpuRef"]).pin(Selector::Kind("Unary".into()), "Unruly");
    for options in [on(&["Unruly"]), on(&["Unruly", "CpuRef"]).strict(true), pinned] {
        let plugin = Unruly::ordered("run abort");
        let network = plugin.runtime().load_with(arithmetic(), &options).unwrap();
        for _ in 0..2 {
            assert_lost(run(&network, &arithmetic()).unwrap_err(), "(SIGABRT)");
        }
    }
    let runtime = Unruly::ordered("create abort").runtime();
    assert_lost(runtime.load_with(arithmetic(), &on(&["Unruly"])).unwrap_err(), "(SIGABRT)");
}

#[test]
fn a_host_can_ask_for_an_error() {
    for point in ["initialiser", "create", "supports", "create_workload", "after_load", "run"] {
        let plugin = Unruly::ordered(&format!("{point} segv"));
        let runtime = plugin.builder().recovery(Recovery::Fail).build();
        let outcome = runtime.and_then(|runtime| run(&load(&runtime)?, &arithmetic()));
        assert_lost(outcome.unwrap_err(), &format!("{} died while", plugin.file().display()));
    }
}

#[test]
fn a_restart_mends_a_single_crash_anywhere() {
    for point in ["initialiser", "create", "before_load", "compile", "run", "after_run"] {
        let plugin = Unruly::ordered(&format!("{point} segv once"));
        let runtime = plugin.builder().recovery(Recovery::Restart(1)).build().unwrap();
        let network = load(&runtime).unwrap();
        (0..2).for_each(|_| assert_right(&network, &arithmetic()));
        assert_eq!(placement(&network), ["Unruly"; 3], "{point}");
        assert_ne!(plugin.pids(), [runtime.process_id("Unruly").unwrap()]);
    }
}

#[test]
fn restarts_run_out() {
    for point in ["create", "run"] {
        let plugin = Unruly::ordered(&format!("{point} segv"));
        let network = load(&plugin.builder().recovery(Recovery::Restart(2)).build().unwrap());
        assert_right(network.as_ref().unwrap(), &arithmetic());
        assert_eq!(placement(&network.unwrap()), ["CpuRef"; 3]);
        assert_eq!(plugin.pids().len(), 3);
    }
}

#[test]
fn concurrent_runs_share_one_restart() {
    let plugin = Unruly::new();
    let runtime = plugin.builder().recovery(Recovery::Restart(1)).build().unwrap();
    let (network, expected) = (load(&runtime).unwrap(), expected(&arithmetic()));
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let (network, expected, plugin) = (&network, &expected, &plugin);
            scope.spawn(move || {
                for turn in 0..20 {
                    if (thread, turn) == (0, 10) {
                        plugin.order("run segv once");
                    }
                    assert_eq!(&run(network, &arithmetic()).unwrap(), expected);
                }
            });
        }
    });
    assert_eq!((plugin.pids().len(), placement(&network)), (1, vec!["Unruly".into(); 3]));
}

#[test]
fn a_helper_that_is_killed_while_idle_is_missed_by_the_next_run() {
    let plugin = Unruly::new();
    let runtime = plugin.runtime();
    let (network, pid) = (load(&runtime).unwrap(), runtime.process_id("Unruly").unwrap());
    // SAFETY: it is our own child, which has not been reaped.
    assert_eq!(unsafe { libc::kill(pid as i32, libc::SIGKILL) }, 0);
    await_that(|| !is_running(pid));
    let ((), warnings) = warnings(|| assert_right(&network, &arithmetic()));
    assert_says(&warnings[0], "signal: 9 (SIGKILL)");
}

#[test]
fn a_lost_device_is_treated_alike_in_the_host_and_in_a_helper() {
    for builder in [Unruly::in_host, Unruly::builder] {
        for (recovery, home) in [(Recovery::FallBack, "CpuRef"), (Recovery::Restart(1), "Unruly")] {
            let plugin = Unruly::ordered("run lost once");
            let network = load(&builder(&plugin).recovery(recovery).build().unwrap()).unwrap();
            let ((), warnings) = warnings(|| assert_right(&network, &arithmetic()));
            assert_says(&warnings[0], &format!("({}): the card fell out", plugin.file().display()));
            assert_eq!(placement(&network), [home; 3]);
        }
        let plugin = Unruly::ordered("run lost once");
        let network = load(&builder(&plugin).recovery(Recovery::Fail).build().unwrap()).unwrap();
        assert_lost(run(&network, &arithmetic()).unwrap_err(), "the card fell out");
        assert_right(&network, &arithmetic());
    }
}

#[test]
fn a_compiled_file_gives_way_when_its_backend_is_lost() {
    let plugin = Unruly::new();
    let (file, options) = (plugin.0.path().join("compiled"), on(&["Unruly", "CpuRef"]));
    plugin.runtime().compile(arithmetic(), &options, &file).unwrap();
    for order in ["create_workload segv", "run segv"] {
        plugin.order(order);
        let network = plugin.runtime().load_with(arithmetic(), &options.clone().compiled(&file));
        assert_right(&network.unwrap(), &arithmetic());
    }
    assert_eq!(plugin.pids().len(), 2);
}
