use std::f64::consts::TAU;

use tenon::graph::layers::Fft;

use crate::support::{check, empty, floats, noise, run};

#[test]
fn every_length_gives_the_sums_of_the_definition() {
    for length in (1..20).chain([64, 97, 100]) {
        let signal = noise([length, 2], length);
        let (numbers, _) = signal.as_slice::<f32>().unwrap().as_chunks::<2>();
        let bin = |k: usize| {
            numbers.iter().enumerate().fold([0.0; 2], |[re, im], (n, x)| {
                let (sin, cos) = (-TAU * (k * n) as f64 / length as f64).sin_cos();
                let [a, b] = x.map(f64::from);
                [re + a * cos - b * sin, im + a * sin + b * cos]
            })
        };
        let spectrum = floats([length, 2], &Vec::from_iter((0..length).flat_map(bin)));
        check(Fft::new().length(length), &[&signal], &spectrum);
        check(Fft::new().length(length).inverse(true), &[&spectrum], &signal);
    }
}

/// The squares of its indices pass 32 bits.
#[test]
fn a_long_transform_of_an_impulse_is_flat() {
    const LENGTH: usize = 70_001;
    let flat = floats([LENGTH, 2], &[1, 0].repeat(LENGTH));
    check(Fft::new().length(LENGTH), &[&floats([1, 1], &[1])], &flat);
}

#[test]
fn a_signal_is_cut_or_padded() {
    let (op, signal) = (Fft::new().one_sided(true), floats([3, 1], &[1, 2, 3]));
    check(op.clone().length(2), &[&signal], &floats([2, 2], &[3, 0, -1, 0]));
    check(op.clone().length(4), &[&signal], &floats([3, 2], &[6, 0, -2, -2, 2, 0]));
    check(op.length(2), &[&empty([0, 1])], &floats([2, 2], &[0; 4]));
}

#[test]
fn the_inverse_of_one_side_is_real() {
    // The imaginary parts of the first and the middle bin have no effect.
    let spectrum = floats([3, 2], &[10, 7, -2, 2, -2, 7]);
    let op = Fft::new().length(4).one_sided(true).inverse(true);
    check(op, &[&spectrum], &floats([4, 1], &[1, 2, 3, 4]));
}

#[test]
fn the_ends_of_a_real_spectrum_are_exactly_real() {
    let spectrum = &run(Fft::new().length(20), &[&noise([20, 1], 0)]).unwrap()[0];
    assert_eq!([1, 21].map(|at| spectrum.as_slice::<f32>().unwrap()[at].to_bits()), [0; 2]);
}
