//! Isolation, against a plugin in C that misbehaves on order.

mod faults;
mod interrupting;
mod progress;
mod recovering;
mod setting_up;
mod tidiness;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tenon::{Runtime, RuntimeBuilder};
use tenon_tests::PluginFolder;

const SOURCE: &str = "tests/plugins/unruly.c";

/// A copy of the plugin, with orders of its own.
struct Unruly(PluginFolder);

impl Unruly {
    fn new() -> Self {
        static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let folder = PluginFolder::default();
            std::fs::read(folder.add_c("unruly", SOURCE, &[]).file("unruly")).unwrap()
        });
        let plugin = Self(PluginFolder::default());
        std::fs::write(plugin.file(), &*LIBRARY).unwrap();
        plugin
    }

    fn ordered(order: &str) -> Self {
        let plugin = Self::new();
        plugin.order(order);
        plugin
    }

    fn file(&self) -> PathBuf {
        self.0.file("unruly")
    }

    fn order(&self, order: &str) {
        std::fs::write(self.file().with_added_extension("order"), order).unwrap();
    }

    /// The processes in which it has carried out an order.
    fn pids(&self) -> Vec<u32> {
        let signed = std::fs::read_to_string(self.file().with_added_extension("pids"));
        signed.unwrap_or_default().lines().map(|line| line.parse().unwrap()).collect()
    }

    fn in_host(&self) -> RuntimeBuilder {
        tenon_tests::builder().backend_path(self.0.path()).threads(2)
    }

    fn builder(&self) -> RuntimeBuilder {
        tenon_tests::with_helper(self.in_host()).isolate("Unruly")
    }

    fn runtime(&self) -> Runtime {
        self.builder().build().unwrap()
    }
}

/// A process that has died, and that its new parent has not reaped yet, counts as gone.
fn is_running(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("(zombie)"))
}

/// The time limit only ends a test that would hang.
#[track_caller]
fn await_that(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Tries longer timeouts until one is long enough for the calls that do not hang.
fn with_timeout<T>(attempt: impl Fn(Duration) -> Option<T>) -> T {
    let timeouts = [500, 2000, 8000, 30_000].map(Duration::from_millis);
    timeouts.into_iter().find_map(attempt).expect("no timeout was long enough")
}
