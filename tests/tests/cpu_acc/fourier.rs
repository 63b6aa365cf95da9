//! The Fourier transform.

use tenon::graph::DataType::{Float16, Float32};
use tenon::graph::layers::Fft;

use crate::case::Case;
use crate::harness::{assert_agrees, for_cases};

#[test]
fn any_length_and_form() {
    for_cases(60, &[Float32, Float32, Float32, Float16], |case| {
        let length = case.pick(&[1, 2, 3, 6, 16, 20, 37, 83, 105, 166, 400, 1024, 1031]);
        let op = Fft::new().length(length).inverse(case.rng.bool()).one_sided(case.rng.bool());
        let size = case.pick(&[op.input_length(), length + 2, length.div_ceil(3)]);
        let shape = [case.pick(&[1, 3, 20]), size, case.size(1..=2)];
        let signals = case.input(&shape, 1.0);
        case.builder.add(op, &[signals]).unwrap()
    });
}

/// The phase of a negative real number hangs on the sign of this zero.
#[test]
fn the_ends_of_a_real_spectrum_are_exactly_real() {
    for (length, inverse) in [(20, false), (20, true), (83, false), (166, false)] {
        let mut case = Case::new(0, Float32);
        let signals = case.input(&[5, length, 1], 1.0);
        let spectra = case.builder.add(Fft::new().length(length).inverse(inverse), &[signals]);
        assert_agrees(case, spectra.unwrap(), |found, expected| {
            expected != 0.0 || found.to_bits() == 0
        });
    }
}
