//! Runs the runtime's thread pool and the SDK's parallel loops under loom, which tries each order
//! of their threads' steps and each value that a weak load may give.
//!
//! The files being checked are the real ones, compiled against the `std` and `rayon` of
//! `stand-ins`. Loom cannot tell a `SeqCst` update from an `AcqRel` one, and models no fork.

/// Loom's threads share one of the system's, so they need thread-locals of loom's.
macro_rules! thread_local {
    ($(static $name:ident: $type:ty = const { $value:expr };)*) => {$(
        static $name: std::thread::LocalKey<$type> = {
            loom::thread_local!(static KEY: $type = $value);
            std::thread::LocalKey(&KEY)
        };
    )*};
}

#[allow(dead_code)]
#[path = "../../../plugin-api/sdk/src/checkpoint.rs"]
mod checkpoint;
#[allow(dead_code)]
#[path = "../../../runtime/core/src/backend/executor.rs"]
mod executor;
#[allow(dead_code)]
#[path = "../../../plugin-api/sdk/src/host.rs"]
mod host;
#[allow(dead_code)]
#[path = "../../../runtime/core/src/backend/pool.rs"]
mod pool;

mod models;
mod rig;
mod surroundings;

use surroundings::*;

fn main() {
    let only = std::env::args().nth(1).unwrap_or_default();
    let chosen = Vec::from_iter(models::ALL.iter().filter(|(name, ..)| name.contains(&only)));
    assert!(!chosen.is_empty(), "no model's name holds `{only}`");
    for &(name, preemptions, model) in chosen {
        println!("{name}");
        println!("  {} executions", rig::explore(preemptions, model));
    }
}
