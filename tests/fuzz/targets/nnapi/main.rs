//! Calls the Neural Networks API in any order and with any values, though only with valid pointers.
//!
//! An input is a script, whose statements are parted by `;`. A statement is an operation, which
//! `building` adds to a model, or else one of the calls in `calls`.

#![no_main]
#![allow(dead_code, reason = "the tests use more of their modules")]

mod building;
mod calls;
#[path = "../../../../runtime/nnapi/examples/replay/client/mod.rs"]
mod client;
#[path = "../../../tests/damage/mutate.rs"]
mod mutate;
#[path = "../../seeds.rs"]
mod seeds;
#[path = "../../../tests/damage/sketch.rs"]
mod sketch;

use std::sync::LazyLock;

use calls::Client;
use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

/// Each model, with each way to run it in turn.
static SEEDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let ways = Vec::from_iter(sketch::lines(include_str!("ways.txt")));
    let models = sketch::lines(include_str!("models.txt"));
    // The device takes the first model.
    let first = models.take(1).flat_map(|model| ways.iter().map(move |way| (model, *way)));
    let others = sketch::lines(include_str!("models.txt")).zip(ways[..4].iter().copied().cycle());
    first.chain(others).map(|(model, way)| format!("{model} ; finish ; {way}")).collect()
});

fn start() {
    let fails = |seed: &&String| !Client::default().follow(seed);
    let failed = Vec::from_iter(SEEDS.iter().filter(fails));
    assert!(failed.is_empty(), "these seeds compute nothing: {failed:#?}");
    seeds::keep(SEEDS.iter().map(|seed| seed.clone().into()).collect());
}

fn mutated(script: &str, random: &mut Rng) -> Option<String> {
    let mut statements = Vec::from_iter(script.split(';').map(str::trim));
    let [at, other] = [(); 2].map(|()| random.usize(..statements.len()));
    let donor = Vec::from_iter(random.choice(&*SEEDS)?.split(';').map(str::trim));
    let borrowed = random.usize(..donor.len());
    let (call, damaged);
    match random.u8(..12) {
        0 => drop(statements.remove(at)),
        1 => statements.swap(at, other),
        2 => statements.insert(at, statements[other]),
        3 => statements.insert(at, donor[borrowed]),
        4 => drop(statements.splice(at + 1.., donor[borrowed..].iter().copied())),
        5 => {
            let name = random.choice(calls::NAMES)?;
            call =
                (0..6).fold(name.to_string(), |call, _| format!("{call} {}", random.u8(..5) / 2));
            statements.insert(at, &call);
        }
        choice => {
            // Half of these go to the first operation.
            let at = if choice < 9 { 0 } else { at };
            damaged = mutate::sketch(Some(statements[at]).filter(|it| !it.is_empty())?, random);
            statements[at] = &damaged;
        }
    }
    Some(statements.join(" ; "))
}

fuzz_target!(init: start(), |input: &[u8]| {
    Client::default().follow(&String::from_utf8_lossy(input));
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    let script = str::from_utf8(&buffer[..size]).ok();
    let changed = script.and_then(|script| mutated(script, &mut Rng::with_seed(seed.into())));
    let Some(changed) = changed.filter(|changed| changed.len() <= most) else {
        return size.min(most);
    };
    buffer[..changed.len()].copy_from_slice(changed.as_bytes());
    changed.len()
});
