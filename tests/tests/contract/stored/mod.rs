//! Compiled files, placement files and cache entries that are not what they should be.

mod library;
mod models;
mod mutate;

use library::{ALONE, COMPILED, KINDS, Library, PLACEMENT};
use mutate::mutate;
use serde_json::{Value, json};
use tenon::Error;

use crate::graphs::assert_mentions;

fn library() -> Library {
    Library::new(tenon_tests::builder().backend_path(tenon_tests::mock_folder()))
}

/// Why a tensor of 2^40 elements is refused.
const TOO_LARGE: &str = if usize::BITS == 64 { "tensor_bytes" } else { "too large to address" };

#[test]
fn a_damaged_file_is_refused_or_runs() {
    let (library, mut random) = (library(), fastrand::Rng::with_seed(9));
    let (mut refused, mut ran) = (0, 0);
    for seed in library.seeds() {
        let answer = library.open(&seed).unwrap();
        for _ in 0..if [COMPILED, ALONE].contains(&seed[0]) { 100 } else { 4 } {
            let damaged = mutate(&seed, &mut random).unwrap_or_else(|| {
                let at = random.usize(1..seed.len());
                [&seed[..at], &[random.u8(..)], &seed[at + 1..]].concat()
            });
            match library.open(&damaged) {
                // Only a compiled file has a say in what is computed.
                Ok(outputs) if seed[0] % KINDS >= PLACEMENT => {
                    assert_eq!(outputs, answer)
                }
                Ok(_) => ran += 1,
                Err(Error::CompiledFile { .. } | Error::PlacementFile { .. }) => refused += 1,
                Err(error) => panic!("{error}: {}", String::from_utf8_lossy(&damaged)),
            }
        }
    }
    assert!(refused > 50 && ran > 20, "{refused} were refused, and {ran} ran");
}

#[test]
fn the_seeds_use_each_part_of_the_formats() {
    let seeds = library().seeds();
    for (model, part) in [
        (0, r#"{"blob":{"#),
        (0, r#"{"omitted":"#),
        (0, r#""compiled":{"#),
        (2, r#"{"model":{"#),
        (2, r#"{"tensor":{"#),
        (2, r#""noise":[{"#),
        (3, r#""states":[{"#),
    ] {
        let mut own = seeds.iter().filter(|seed| seed[0] / KINDS == model);
        assert!(own.any(|seed| String::from_utf8_lossy(seed).contains(part)), "no seed has {part}");
    }
}

#[test]
fn a_compiled_file_that_contradicts_itself_is_refused() {
    let library = library();
    let seed = library.seeds().into_iter().find(|seed| seed[0] == COMPILED).unwrap();
    let (header, data) = library::split(&seed[1..]);
    let header: Value = serde_json::from_slice(header).unwrap();
    let all_data = json!({"data": {"start": 0, "end": data.len()}});
    for (place, value, reason) in [
        ("/inputs/0", json!(1), "contradicts"),
        ("/inputs", json!([]), "contradicts"),
        ("/shapes/0", json!([4]), "contradicts"),
        // Each of these has the right type and shape.
        ("/subgraphs/1/inputs", header["graph"]["inputs"].clone(), "contradicts"),
        ("/subgraphs/0/outputs", header["graph"]["layers"][0]["outputs"].clone(), "contradicts"),
        ("/constants", json!([all_data, all_data]), "contradicts"),
        // The part's backend has compiled bytes, but has not promised to do without its weights.
        ("/constants/0", json!({"omitted": 16}), "asks for weights that were left out"),
        ("/constants/0", json!({"blob": {"start": 0, "end": data.len() + 1}}), "contradicts"),
        ("/graph/inputs", json!([0, 0]), "gets a value twice"),
        ("/graph/tensors/0/shape", json!([1 << 20, 1 << 20]), TOO_LARGE),
    ] {
        let mut header = header.clone();
        *header.pointer_mut(place).unwrap() = value;
        let input = [&[COMPILED], header.to_string().as_bytes(), &[0], data].concat();
        assert_mentions(library.open(&input).expect_err(place), &[reason]);
    }
}

#[test]
fn a_file_that_stands_alone_must_agree_with_its_own_ports() {
    let library = library();
    // The last is of the model with state.
    let seed = library.seeds().into_iter().rfind(|seed| seed[0] % KINDS == ALONE).unwrap();
    let (header, data) = library::split(&seed[1..]);
    let header: Value = serde_json::from_slice(header).unwrap();
    for (place, value, reason) in [
        ("/interface", Value::Null, "needs its model"),
        ("/interface/inputs", json!([]), "contradicts"),
        ("/interface/states", json!([]), "contradicts"),
        ("/interface/outputs/0/tensor/shape", json!([7]), "contradicts"),
        ("/interface/inputs/0/tensor/shape", json!([1 << 20, 1 << 20]), TOO_LARGE),
        ("/interface/inputs/0/normalization", json!([[0.0], [0.0]]), "contradicts"),
        ("/interface/states/0/first_value/end", json!(u32::MAX), "contradicts"),
        ("/backends/0/id", json!("Absent"), "needs the backend Absent"),
    ] {
        let mut header = header.clone();
        *header.pointer_mut(place).unwrap() = value;
        let input = [&seed[..1], header.to_string().as_bytes(), &[0], data].concat();
        assert_mentions(library.open(&input).expect_err(place), &[reason]);
    }
}
