//! Every way to die, at every point of a plugin's life.

use std::time::Duration;

use super::{Unruly, await_that, is_running, with_timeout};
use crate::support::{arithmetic, assert_right, assert_says, on, placement};
use tenon_tests::warnings;

/// Each point, with what the host says that the plugin was doing there.
const POINTS: [(&str, &str); 22] = [
    ("initialiser", "being opened"),
    ("entry", "being opened"),
    ("create", "being created"),
    ("describe", "being created"),
    ("before_load", "beginning a load"),
    ("create_network", "creating a network"),
    ("supports", "being asked about a layer"),
    ("optimize", "optimizing a subgraph"),
    ("compile", "compiling"),
    ("create_workload", "creating a workload"),
    ("after_load", "ending a load"),
    ("acquire", "running"),
    ("run", "running"),
    ("task", "running"),
    ("after_run", "ending a run"),
    ("before_unload", "beginning an unload"),
    ("release", "releasing memory"),
    ("destroy_workload", "destroying a workload"),
    ("destroy_network", "destroying a network"),
    ("after_unload", "ending an unload"),
    ("destroy", "being destroyed"),
    ("finaliser", "being unloaded"),
];
const PATIENT: Duration = Duration::from_secs(120);

/// A whole life with the right answers, of which exactly one warning must name the plugin's file.
/// Gives that one, and whether the plugin got as far as its order.
fn survive(order: &str, timeout: Duration) -> (String, bool) {
    let plugin = Unruly::ordered(order);
    let ((), mut warnings) = warnings(|| {
        let runtime = plugin.builder().isolation_timeout(timeout).build().unwrap();
        let network = runtime.load_with(arithmetic(), &on(&["Unruly", "CpuRef"])).unwrap();
        (0..2).for_each(|_| assert_right(&network, &arithmetic()));
    });
    await_that(|| !plugin.pids().into_iter().any(is_running));
    let named = format!("the plugin {} ", plugin.file().display());
    warnings.retain(|warning| warning.contains(&named));
    assert_eq!(warnings.len(), 1, "{order}: {warnings:?}");
    (warnings.remove(0), !plugin.pids().is_empty())
}

fn dies_everywhere(how: &str, status: &str) {
    for (point, doing) in POINTS {
        let (warning, _) = survive(&format!("{point} {how}"), PATIENT);
        assert_says(warning, &format!("died while {doing}, with {status}"));
    }
}

fn hangs(order: &str, doing: &str) {
    let attempt = |timeout| Some(survive(order, timeout)).filter(|(_, reached)| *reached);
    assert_says(with_timeout(attempt).0, &format!("hung while {doing}, and was killed after"));
}

#[test]
fn a_plugin_that_behaves_runs_in_another_process_without_a_word() {
    let plugin = Unruly::ordered("run nothing");
    let (pid, warnings) = warnings(|| {
        let runtime = plugin.runtime();
        let network = runtime.load_with(arithmetic(), &on(&["Unruly", "CpuRef"])).unwrap();
        assert_right(&network, &arithmetic());
        assert_eq!(placement(&network), ["Unruly"; 3]);
        runtime.process_id("Unruly").unwrap()
    });
    assert_eq!((plugin.pids(), warnings), (vec![pid], vec![]));
    assert!(pid != std::process::id() && !is_running(pid));
    let mapped = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!mapped.contains(plugin.file().to_str().unwrap()));
}

#[test]
fn a_segfault_is_survived_everywhere() {
    dies_everywhere("segv", "signal: 11 (SIGSEGV)");
}

#[test]
fn an_abort_is_survived_everywhere() {
    dies_everywhere("abort", "signal: 6 (SIGABRT)");
}

#[test]
fn an_exit_is_survived_everywhere() {
    dies_everywhere("exit", "exit status: 3");
}

#[test]
fn a_hang_is_survived_everywhere() {
    std::thread::scope(|scope| {
        for (point, doing) in POINTS {
            scope.spawn(move || hangs(&format!("{point} hang"), doing));
        }
        // It is not even scheduled; it never stops talking, computing or polling.
        for order in ["run stop", "run flood", "run spin", "run nag"] {
            scope.spawn(|| hangs(order, "running"));
        }
    });
}

#[test]
fn stranger_deaths_and_bad_replies_are_survived() {
    let cases = [
        ("quit", "died while running, with exit status: 0"),
        ("overflow", "died while running, with signal: 11 (SIGSEGV)"),
        // Its child holds the line open, and has to be killed too.
        ("orphan", "died while running, with signal: 11 (SIGSEGV)"),
        ("close", "while running"),
        ("garbage", "sent a bad reply while running, and was killed: it is no message"),
        ("forge", "sent a bad reply while running, and was killed: it answers another request"),
        ("boast", "died while running"),
    ];
    std::thread::scope(|scope| {
        for (how, said) in cases {
            scope.spawn(move || assert_says(survive(&format!("run {how}"), PATIENT).0, said));
        }
    });
}

#[test]
fn a_compiler_that_gets_further_is_given_its_time() {
    let plugin = Unruly::ordered("crawling on");
    let (sender, fractions) = std::sync::mpsc::channel();
    // Only the one timeout is shorter than its two seconds, so a busy machine gets more tries.
    let is_loaded = |_| {
        let runtime = plugin.builder().isolation_timeout(Duration::from_millis(1500)).build();
        let sender = sender.clone();
        let options = on(&["Unruly"]).on_progress(move |_, done| sender.send(done).unwrap());
        runtime.unwrap().load_with(arithmetic(), &options).is_ok()
    };
    assert!((0..5).any(is_loaded));
    assert_eq!(fractions.try_iter().last(), Some(1.0));
}

#[test]
fn its_log_reaches_the_host_from_any_thread() {
    let plugin = Unruly::ordered("create chatter");
    let (_, warnings) = warnings(|| plugin.runtime());
    let line = |text| format!("message={text};backend=\"Unruly\";");
    assert_eq!(warnings, ["a word in the log", "a word from its own thread"].map(line));
}
