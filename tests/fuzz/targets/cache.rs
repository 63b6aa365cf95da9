//! Compiled files, placement files and cache entries, loaded and run.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/contract/stored/library.rs"]
mod library;
#[path = "../../tests/contract/stored/models.rs"]
mod models;
#[path = "../../tests/contract/stored/mutate.rs"]
mod mutate;
#[allow(dead_code)]
#[path = "../../tests/onnx/write.rs"]
mod onnx;
#[path = "../seeds.rs"]
mod seeds;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use library::Library;
use tenon_mock::Mock;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let builder = tenon::Runtime::builder().default_paths(false);
    Library::new(builder.register::<Mock<0>>().register::<Mock<1>>())
});

fuzz_target!(init: seeds::keep(LIBRARY.seeds()), |input: &[u8]| {
    drop(LIBRARY.open(input));
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    let mutated = (random.u8(..4) > 0).then(|| mutate::mutate(&buffer[..size], &mut random));
    match mutated.flatten().filter(|mutated| mutated.len() <= most) {
        Some(mutated) => {
            buffer[..mutated.len()].copy_from_slice(&mutated);
            mutated.len()
        }
        None => fuzzer_mutate(buffer, size, most),
    }
});
