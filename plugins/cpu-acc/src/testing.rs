//! What the unit tests share.

use std::ops::{Deref, DerefMut};

use fastrand::Rng;
use tenon_plugin::Result;
use tenon_plugin::graph::{DataType, bf16};

use crate::isa::ISAS;
use crate::kernels::Kernels;
use crate::machine::{Allocation, Services};
use crate::memory::CACHE_LINE;
use crate::simd::Arrays;

/// Every instruction set that this processor has, and scalar models of two that it may lack.
pub fn isas() -> Vec<(&'static str, Box<dyn Kernels>)> {
    let mut isas: Vec<(_, Box<dyn Kernels>)> = vec![
        ("model of avx-vnni", Box::new(Arrays::<8, 16, true>)),
        ("model of avx512", Box::new(Arrays::<16, 32, true>)),
    ];
    isas.extend(ISAS.iter().filter_map(|isa| Some((isa.name, (isa.detect)()?))));
    isas
}

#[test]
fn says_which_isas_run() {
    for isa in ISAS {
        let verdict = if (isa.detect)().is_some() { "tested" } else { "skipped: not present" };
        println!("{}: {verdict}", isa.name);
    }
    assert!(isas().iter().any(|(name, _)| *name == "portable"));
}

/// Between -1 and 1.
pub fn floats(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// Rounds a value between -1 and 1 so that a micro-kernel with this type of input adds no rounding
/// of its own. float16 also has to hold each sum of 32 products.
pub fn exact_in(input: DataType, value: f32) -> f32 {
    match input {
        DataType::BFloat16 => bf16::from_f32(value).to_f32(),
        DataType::Float16 => (8.0 * value).round() / 8.0,
        _ => value,
    }
}

pub fn bytes(rng: &mut Rng, count: usize) -> Vec<u8> {
    (0..count).map(|_| rng.u8(..)).collect()
}

/// Lengths below, at and above one and two vectors.
pub fn lengths(lanes: usize) -> Vec<usize> {
    (1..=lanes + 1).chain([2 * lanes - 1, 2 * lanes, 2 * lanes + 1, 5 * lanes + 3]).collect()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, context: &str) {
    assert_eq!(found.len(), expected.len(), "{context}");
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let same = found == expected || (found.is_nan() && expected.is_nan());
        let close =
            expected.is_finite() && (found - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(same || close, "{context}: element {index} is {found}, not {expected}");
    }
}

/// Bytes that start on a cache line.
pub struct Aligned {
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl Aligned {
    pub fn filled(byte: u8, len: usize) -> Self {
        let storage = vec![byte; len + CACHE_LINE];
        Self { start: storage.as_ptr().align_offset(CACHE_LINE), storage, len }
    }
}

impl Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.len]
    }
}

/// Claims this many threads, but runs their tasks backwards on the calling thread.
pub struct Threads(pub usize);

impl Services for Threads {
    fn thread_count(&self) -> usize {
        self.0
    }

    fn parallel_for(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        (0..count).rev().for_each(|index| task(index, index % self.0));
    }

    fn allocate(&self, size: usize) -> Result<Allocation> {
        Ok(Box::new(Aligned::filled(0, size)))
    }
}
