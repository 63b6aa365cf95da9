//! A host and its helper, some of whose messages to each other are replaced.

#![no_main]
#![cfg(fuzzing)]

#[path = "../seeds.rs"]
mod seeds;

libfuzzer_sys::fuzz_target!(init: seeds::keep(tenon::fuzz_seeds()), |input: &[u8]| {
    tenon::fuzz_protocol(input);
});
