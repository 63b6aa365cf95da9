//! Which backends are isolated, and what a wrong set-up is told.

use std::time::Duration;

use super::{SOURCE, Unruly};
use crate::support::{MINIMAL, assert_says, assert_works, backend, reason};

#[test]
fn one_backend_is_isolated_and_every_file_is_probed() {
    for order in ["initialiser segv", "finaliser segv"] {
        let plugin = Unruly::ordered(order);
        plugin.0.add_c("inside", MINIMAL, &["ID=\"Inside\""]).add_c("outside", MINIMAL, &[]);
        let builder = tenon_tests::with_helper(plugin.in_host());
        let runtime = builder.isolate("Minimal").build().unwrap();
        assert_says(reason(&runtime, &plugin.file()), "SIGSEGV");
        for (id, is_isolated) in [("Minimal", true), ("Inside", false), ("CpuRef", false)] {
            assert_eq!(backend(&runtime, id).isolated, is_isolated);
            assert_eq!(runtime.process_id(id).is_some(), is_isolated);
            assert_works(&runtime, id);
        }
    }
}

#[test]
fn a_wrong_set_up_is_an_error_that_says_what_to_do() {
    let plugin = Unruly::new();
    let helped = || tenon_tests::with_helper(plugin.in_host());
    let cases = [
        (plugin.in_host().isolate_all(true), "or call tenon::helper_main() first in main"),
        (plugin.builder().helper("/no/such/program"), "cannot start the helper /no/such/program"),
        (plugin.builder().helper("true"), "true cannot be the helper"),
        (helped().isolate("Unruley"), "there is no backend `Unruley`"),
        (helped().isolate("CpuRef"), "CpuRef cannot be isolated"),
        (plugin.builder().option("Unruly.speed", "9"), "Unruly has no option `speed`"),
        (plugin.builder().isolation_timeout(Duration::ZERO), "more than zero"),
    ];
    for (builder, said) in cases {
        assert_says(builder.build().unwrap_err(), said);
    }
}

#[test]
fn a_file_can_be_named_whatever_it_is_called() {
    let plugin = Unruly::new();
    let [file, missing] = ["plain.so", "missing.so"].map(|name| plugin.0.path().join(name));
    std::fs::rename(plugin.file(), &file).unwrap();
    let builder = tenon_tests::builder().backend_file(&file).backend_file(&missing);
    let runtime = tenon_tests::isolated(builder).build().unwrap();
    assert_works(&runtime, "Unruly");
    assert_eq!(reason(&runtime, &missing), "there is no such file");
}

#[test]
fn a_backend_that_is_used_only_when_named_is_not_created_before() {
    let plugin = Unruly::ordered("create nothing");
    plugin.0.add_c("unruly", SOURCE, &["FLAGS=TENON_PLUGIN_ONLY_WHEN_NAMED"]);
    for (earlier, builder) in [plugin.builder(), plugin.in_host()].into_iter().enumerate() {
        let runtime = builder.build().unwrap();
        runtime.load(crate::support::arithmetic()).unwrap();
        assert_eq!(plugin.pids().len(), earlier);
        assert_works(&runtime, "Unruly");
        assert!(backend(&runtime, "Unruly").only_when_named);
        assert_eq!(plugin.pids().len(), earlier + 1);
    }
}
