//! The Fourier transform, at lengths that take each of the usual algorithms.

use tenon::graph::layers::Fft;

use super::builder::{CaseBuilder, Outputs};
use super::families::Family;
use super::fill::Values;
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![Family::new("Fft", fft, 48, |_, _| Class::Sum)]
}

fn fft(s: &mut CaseBuilder) -> Outputs {
    let op = Fft::new()
        .length(s.sampler.pick("length", &[4, 1, 2, 3, 7, 16, 20, 45, 64, 83, 101, 256, 400]))
        .inverse(s.sampler.flag("inverse"))
        .one_sided(s.sampler.flag("one_sided"));
    let read = op.input_length();
    let size = s.sampler.seldom(3, "size", &[read, read + 3, read.div_ceil(2)]);
    let batch = s.sampler.pick("batch", &[&[1][..], &[], &[5], &[2, 3]]);
    let shape = [batch, &[size, s.sampler.int("parts", 1..=2)]].concat();
    let signals = s.first_input(&shape, Values::Within(-1.0, 1.0))?;
    s.add(op, &[signals])
}
