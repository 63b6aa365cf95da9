//! An interrupted caller does not wait for its helper, and loses no backend by that.

use std::time::Duration;

use tenon::{Error, Recovery, Runtime, interruptible};

use super::{SOURCE, Unruly, await_that, is_running};
use crate::support::{arithmetic, assert_right, on, placement, run};
use tenon_tests::warnings;

/// The timeout would outlast the test.
fn patient(plugin: &Unruly, recovery: Recovery) -> tenon::Result<Runtime> {
    plugin.builder().recovery(recovery).isolation_timeout(Duration::from_secs(3600)).build()
}

/// Does `work`, and interrupts it once the plugin has reached its order.
#[track_caller]
fn interrupt<T>(plugin: &Unruly, work: impl FnOnce() -> tenon::Result<T>) {
    let has_reached = || !plugin.pids().is_empty();
    let (error, warnings) = warnings(|| interruptible(&has_reached, work).err());
    assert!(matches!(error, Some(Error::Cancelled)), "{error:?}");
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn a_helper_that_does_not_answer_is_replaced_without_counting_as_lost() {
    for (order, recovery) in [("run stop", Recovery::FallBack), ("run spin", Recovery::Fail)] {
        let plugin = Unruly::ordered(order);
        let runtime = patient(&plugin, recovery).unwrap();
        let network = runtime.load_with(arithmetic(), &on(&["Unruly", "CpuRef"])).unwrap();
        interrupt(&plugin, || run(&network, &arithmetic()));
        assert!(!is_running(plugin.pids()[0]));
        plugin.order("");
        assert_right(&network, &arithmetic());
        assert_eq!(placement(&network), ["Unruly"; 3]);
    }
}

#[test]
fn starting_and_loading_can_be_interrupted() {
    for point in ["initialiser", "create", "before_load", "supports", "optimize", "compile"] {
        let plugin = Unruly::ordered(&format!("{point} stop"));
        interrupt(&plugin, || {
            let runtime = patient(&plugin, Recovery::Restart(2))?;
            runtime.load_with(arithmetic(), &on(&["Unruly", "CpuRef"]))
        });
        await_that(|| !plugin.pids().into_iter().any(is_running));
    }
}

#[test]
fn a_backend_whose_first_start_was_interrupted_starts_when_it_is_next_named() {
    let plugin = Unruly::ordered("create stop");
    plugin.0.add_c("unruly", SOURCE, &["FLAGS=TENON_PLUGIN_ONLY_WHEN_NAMED"]);
    let runtime = patient(&plugin, Recovery::FallBack).unwrap();
    let load = || runtime.load_with(arithmetic(), &on(&["Unruly", "CpuRef"]));
    interrupt(&plugin, load);
    plugin.order("");
    let network = load().unwrap();
    assert_right(&network, &arithmetic());
    assert_eq!(placement(&network), ["Unruly"; 3]);
}
