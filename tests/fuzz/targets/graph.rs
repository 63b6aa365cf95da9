//! Whatever graph the validator lets through is simplified and run on both CPU backends.

#![no_main]

#[path = "../../tests/cpu_ref/hostile/builder.rs"]
mod builder;
#[path = "../../tests/cpu_ref/hostile/fuzz_input.rs"]
mod fuzz_input;
#[path = "../../tests/cpu_ref/hostile/layers.rs"]
mod layers;
#[path = "../../tests/cpu_ref/hostile/trial.rs"]
mod trial;
#[path = "../../tests/cpu_ref/hostile/weights.rs"]
mod weights;

use std::sync::LazyLock;

use tenon::Runtime;

static RUNTIMES: LazyLock<[Runtime; 4]> =
    LazyLock::new(|| trial::runtimes(|| Runtime::builder().default_paths(false)));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(trial::build_and_run(&*RUNTIMES, bytes)));
