//! What the two importers' targets do. An input is a file, or the sketch of one.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fastrand::Rng;
use tenon_import::Model;

use crate::damage::{mutate, specialize};
use crate::sketched;

/// The sketch that `input` is, and its file.
fn as_sketch(input: &[u8]) -> Option<(&str, Vec<u8>)> {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() || *byte == b' ';
    let text = str::from_utf8(input).ok().filter(|_| input.iter().all(is_plain))?;
    Some((text, sketched::file(text)?))
}

pub fn file(input: &[u8]) -> Vec<u8> {
    as_sketch(input).map_or_else(|| input.to_vec(), |(_, file)| file)
}

pub fn attempt(input: &[u8]) {
    let file = file(input);
    let seed = BuildHasherDefault::<DefaultHasher>::new().hash_one(input);
    if seed.is_multiple_of(16) {
        open_from_disk(&file);
    }
    if let Err(error) = specialize::attempt(file, Some(Rng::with_seed(seed))) {
        assert!(!error.to_string().is_empty());
    }
}

/// A file on disk is first searched for its weights, which one in memory is not.
fn open_from_disk(file: &[u8]) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("model");
    std::fs::write(&path, file).expect("a writable folder");
    drop(Model::from_file_with(path, &specialize::small_limits()));
}

/// A sketch mostly stays one. Now and then it becomes its file, whose bytes libFuzzer damages.
pub fn mutate(buffer: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let changed = as_sketch(&buffer[..size]).and_then(|(text, file)| match random.u8(..50) {
        0 => Some(file),
        1..=3 => None,
        _ => Some(mutate::sketch(text, &mut random).into_bytes()),
    });
    match changed.filter(|changed| changed.len() <= most) {
        Some(changed) => {
            buffer[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(buffer, size, most),
    }
}
