use fastrand::Rng;

use crate::kernels::{CellUpdate, GateSums, HiddenState, Quant16, Rescale};
use crate::testing::isas;

/// The compiler may unroll these loops to as many as four vectors of 32 values.
fn lengths() -> impl Iterator<Item = usize> {
    (1..=33).chain([63, 64, 65, 127, 128, 129])
}

fn integers(rng: &mut Rng, count: usize, [min, max]: [i32; 2]) -> Vec<i32> {
    (0..count).map(|_| [min, max, rng.i32(min..=max), rng.i32(min..=max)][rng.usize(..4)]).collect()
}

const SHORT: [i32; 2] = [-32768, 32767];

/// Ties up in the fraction's product, and away from zero in the shift.
fn rescaled(value: i32, factor: f32) -> f64 {
    let shift = 2f64.powi((factor.log2().floor() as i32 + 1).min(0));
    ((f64::from(value) * f64::from(factor) / shift + 0.5).floor() * shift).round()
}

#[test]
fn activations_are_near_the_true_values() {
    let rng = &mut Rng::with_seed(1);
    for (name, kernels) in isas() {
        for (len, whole_bits) in lengths().zip((0..=6).cycle()) {
            let arguments = integers(rng, len, SHORT);
            let [mut sigmoids, mut tanhs] = [arguments.clone(), arguments.clone()];
            kernels.sigmoid16(whole_bits, &mut sigmoids);
            kernels.tanh16(whole_bits, &mut tanhs);
            for (index, &argument) in arguments.iter().enumerate() {
                let x = f64::from(argument << whole_bits) / 32768.0;
                let is_near =
                    |found: i32, real: f64| (f64::from(found) - real * 32768.0).abs() < 16.0;
                assert!(
                    is_near(sigmoids[index], 1.0 / (1.0 + (-x).exp())),
                    "{name}: sigmoid of {x}"
                );
                assert!(is_near(tanhs[index], x.tanh()), "{name}: tanh of {x}");
            }
        }
    }
}

#[test]
fn gate_sums_saturate_in_sixteen_bits() {
    let rng = &mut Rng::with_seed(2);
    for (name, kernels) in isas() {
        for len in lengths() {
            let [from_input, from_hidden, bias] =
                [0; 3].map(|_| integers(rng, len, [-99_999, 99_999]));
            let factors =
                [0; 2].map(|_| Vec::from_iter((0..len).map(|_| (9.0 - 45.0 * rng.f32()).exp2())));
            let [first, second] =
                factors.each_ref().map(|it| Vec::from_iter(it.iter().copied().map(Rescale::new)));
            let mut found = vec![0; len];
            let job = GateSums {
                products: [&from_input, &from_hidden],
                factors: [&first, &second],
                bias: &bias,
            };
            kernels.gate_sums(&job, &mut found);
            let expected = (0..len).map(|i| {
                let early = f64::from(rescaled(from_input[i] + bias[i], factors[0][i]) as i16);
                i32::from((early + rescaled(from_hidden[i], factors[1][i])) as i16)
            });
            assert_eq!(found, Vec::from_iter(expected), "{name}");
        }
    }
}

#[test]
fn cells_and_hidden_states() {
    let rng = &mut Rng::with_seed(3);
    for (name, kernels) in isas() {
        for (len, whole_bits) in lengths().zip((0..=6).cycle()) {
            let [input_gate, forget] = &[0; 2].map(|_| integers(rng, len, [0, 32768]));
            let [candidate, old] = &[0; 2].map(|_| integers(rng, len, SHORT));
            let mut cell = Vec::from_iter(old.iter().map(|&value| value as i16));
            let job =
                CellUpdate { input_gate, forget, candidate, whole_bits, range: [-30000, 32767] };
            kernels.update_cell(&job, &mut cell);
            let term =
                |a: i32, b: i32, bits: u32| (f64::from(a * b) / f64::from(1 << bits)).round();
            let sum = |i: usize| {
                term(forget[i], old[i], 15) + term(input_gate[i], candidate[i], 15 + whole_bits)
            };
            assert_eq!(
                cell,
                Vec::from_iter((0..len).map(|i| sum(i).max(-30000.0) as i16)),
                "{name}"
            );

            let (factor, mut hidden) = (1.3e-7, vec![0; len]);
            let (rescale, range) = (Rescale::new(factor), [-128, 127]);
            let job = HiddenState { factors: [input_gate, old], rescale, zero_point: 5, range };
            kernels.hidden_state(&job, &mut hidden);
            let stored = |i: usize| (rescaled(input_gate[i] * old[i], factor) + 5.0) as i8 as u8;
            assert_eq!(hidden, Vec::from_iter((0..len).map(stored)), "{name}");
        }
    }
}

#[test]
fn int16_to_floats_and_back() {
    let (rng, format) = (&mut Rng::with_seed(4), Quant16 { scale: 0.5, zero_point: -7 });
    for (name, kernels) in isas() {
        for (len, to_even) in lengths().zip([true, false].into_iter().cycle()) {
            let stored = Vec::from_iter((0..len).map(|_| rng.i16(..)));
            let mut reals = vec![0.0; len];
            kernels.dequantize16(format, &stored, &mut reals);
            assert_eq!(reals, Vec::from_iter(stored.iter().map(|&x| (f32::from(x) + 7.0) * 0.5)));

            // Quarters of a step, so that some are ties.
            reals.fill_with(|| rng.i32(-150_000..150_000) as f32 / 8.0);
            for special in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
                reals[rng.usize(..len)] = special;
            }
            let (round, mut found) =
                (if to_even { f32::round_ties_even } else { f32::round }, stored);
            kernels.quantize16(format, to_even, &reals, &mut found);
            let expected =
                reals.iter().map(|x| if x.is_nan() { -7 } else { (round(x * 2.0) - 7.0) as i16 });
            assert_eq!(found, Vec::from_iter(expected), "{name}");
        }
    }
}
