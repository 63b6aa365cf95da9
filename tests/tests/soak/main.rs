//! Heavy use through loaded plugins: answers stay right, and what the process holds stays flat.
//!
//! `cargo test --test soak` plays every scenario. `SOAK_ONLY` chooses those whose names hold it, and
//! `SOAK_PERCENT` scales how long they go on.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod conversations;
mod decoders;
mod kills;
mod lives;
mod runs;
mod shapes;
mod subject;
mod usage;
mod watch;

// Only a file can have open shapes.
#[allow(dead_code)]
#[path = "../onnx/write.rs"]
mod onnx;
// The name under which `attending` looks for it.
use onnx as write;

#[allow(dead_code)]
#[path = "../onnx/decoders.rs"]
mod attending;
#[allow(dead_code)]
#[path = "../contract/decoder.rs"]
mod repeating;

/// They count for the whole process, and so are one test and take turns.
#[test]
fn heavy_use_leaves_nothing_behind() {
    usage::restart_without_thread_caches();
    let scenarios: [(&str, fn()); _] = [
        ("leaks that must be seen", watch::planted_leaks),
        ("loads", lives::loads),
        ("isolated loads", lives::isolated_loads),
        ("runs", runs::eight_threads),
        ("isolated runs", runs::isolated),
        ("unloading during runs", lives::unloading_during_runs),
        ("two runtimes", lives::two_runtimes),
        ("changing shapes", shapes::in_host),
        ("isolated changing shapes", shapes::isolated),
        ("kills", kills::at_random_moments),
        ("conversations", conversations::eight_threads),
        ("conversations with kills", conversations::with_kills),
        ("conversations with lost devices", conversations::with_lost_devices),
    ];
    // Builds the plugins.
    drop(subject::builder());
    let only = std::env::var("SOAK_ONLY").unwrap_or_default();
    let chosen = Vec::from_iter(scenarios.iter().filter(|(name, _)| name.contains(&only)));
    assert!(!chosen.is_empty(), "no scenario's name holds `{only}`");
    for (name, scenario) in chosen {
        println!("{name}");
        watch::tidy(scenario);
    }
}
