use fastrand::Rng;
use tenon_plugin::graph::layers::Bounds;

use crate::kernels::{LayerNorm, Lerp, OnlineSoftmax, Pool, Reduction, Softmax, transpose};
use crate::testing::{assert_close, floats, isas, lengths};

fn combine(reduction: Reduction, values: impl Iterator<Item = f32>) -> f32 {
    let pair = |a: f32, b: f32| match reduction {
        _ if a.is_nan() || b.is_nan() => f32::NAN,
        Reduction::Sum => a + b,
        Reduction::Max => a.max(b),
        Reduction::Min => a.min(b),
    };
    values.reduce(pair).unwrap()
}

#[test]
fn pools_and_reductions() {
    let rng = &mut Rng::with_seed(8);
    for (name, kernels) in isas() {
        for (channels, reduction) in lengths(kernels.lanes())
            .into_iter()
            .flat_map(|n| [Reduction::Sum, Reduction::Max, Reduction::Min].map(|f| (n, f)))
        {
            let (mut input, context) =
                (floats(rng, 10 * channels), format!("{name}, {reduction:?}, {channels}"));
            for poisoned in [false, true] {
                input[channels / 2] = if poisoned { f32::NAN } else { 0.5 };
                let expected = combine(reduction, input[..channels].iter().copied());
                assert_close(
                    &[kernels.reduce(reduction, &input[..channels])],
                    &[expected],
                    1e-5,
                    &context,
                );

                // Two windows of 2 by 3, in an image of 2 by 5.
                let (pitches, step, mut found) =
                    ([5 * channels, channels], 2 * channels, vec![0.0; 2 * channels]);
                let (divisor, bounds) = (
                    if reduction == Reduction::Sum { 6.0 } else { 1.0 },
                    Bounds { min: -0.8, max: 0.9 },
                );
                kernels.pool(
                    &Pool {
                        reduction,
                        input: &input,
                        taps: [2, 3],
                        pitches,
                        step,
                        channels,
                        divisor,
                        bounds,
                    },
                    &mut found,
                );
                let result = |cell: usize| {
                    let taps = [0, 1, 2, 5, 6, 7]
                        .map(|tap| input[(cell / channels * 2 + tap) * channels + cell % channels]);
                    (combine(reduction, taps.into_iter()) / divisor).clamp(bounds.min, bounds.max)
                };
                assert_close(
                    &found,
                    &Vec::from_iter((0..2 * channels).map(result)),
                    1e-6,
                    &context,
                );
            }
        }
    }
}

/// The first block is masked, and the third raises the peak.
#[test]
fn online_softmax_takes_a_block_at_a_time() {
    let rng = &mut Rng::with_seed(12);
    for (name, kernels) in isas() {
        for columns in lengths(kernels.lanes()) {
            let (mut states, mut sums, mut seen) =
                ([OnlineSoftmax::EMPTY], vec![0.0; columns], Vec::new());
            for offset in [f32::NEG_INFINITY, -300.0, -297.0, -299.0] {
                let mut scores = Vec::from_iter(floats(rng, columns).iter().map(|it| it + offset));
                seen.extend_from_slice(&scores);
                kernels.online_softmax(&mut scores, &mut states, &mut sums);
                sums.iter_mut().zip(&scores).for_each(|(sum, weight)| *sum += weight);
            }
            let peak = combine(Reduction::Max, seen.iter().copied());
            let sum =
                |column| seen[column..].iter().step_by(columns).map(|it| (it - peak).exp()).sum();
            let (expected, context) =
                (Vec::from_iter((0..columns).map(sum)), format!("{name}, {columns}"));
            assert_close(&sums, &expected, 1e-5, &context);
            let [OnlineSoftmax { total, peak: found }] = states;
            assert_close(&[total, found], &[expected.iter().sum(), peak], 1e-5, &context);
        }
    }
}

#[test]
fn softmax_of_rows() {
    let rng = &mut Rng::with_seed(9);
    for (name, kernels) in isas() {
        for (columns, log) in
            lengths(kernels.lanes()).into_iter().flat_map(|n| [(n, false), (n, true)])
        {
            let mut input: Vec<_> =
                floats(rng, 3 * columns).iter().map(|x| 4.0 * x - 300.0).collect();
            (input[columns], input[2 * columns]) = (f32::NEG_INFINITY, f32::NAN);
            let expected = input.chunks(columns).flat_map(|row| {
                let power = |&x: &f32| (0.5 * f64::from(x)).exp();
                let total: f64 = row.iter().map(power).sum();
                row.iter()
                    .map(move |x| power(x) / total)
                    .map(move |p| (if log { p.ln() } else { p }) as f32)
            });
            let mut found = vec![0.0; input.len()];
            kernels.softmax(Softmax { columns, beta: 0.5, log }, Some(&input), &mut found);
            assert_close(&found, &Vec::from_iter(expected), 1e-6, &format!("{name}, {columns}"));
        }
    }
}

#[test]
fn layer_norm_of_rows() {
    let rng = &mut Rng::with_seed(10);
    for (name, kernels) in isas() {
        for (columns, rms) in
            lengths(kernels.lanes()).into_iter().flat_map(|n| [(n, false), (n, true)])
        {
            let [input, scale, bias] = [2 * columns, columns, columns].map(|n| floats(rng, n));
            let job =
                LayerNorm { scale: &scale, bias: (!rms).then_some(&bias), epsilon: 0.01, rms };
            let expected = input.chunks(columns).flat_map(|row| {
                let mean = if rms { 0.0 } else { row.iter().sum::<f32>() / columns as f32 };
                let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / columns as f32;
                let normal = move |c: usize| (row[c] - mean) / (variance + 0.01).sqrt();
                (0..columns)
                    .map(move |c| normal(c) * job.scale[c] + job.bias.map_or(0.0, |bias| bias[c]))
            });
            let mut found = vec![0.0; input.len()];
            kernels.layer_norm(&job, &input, &mut found);
            assert_close(&found, &Vec::from_iter(expected), 1e-5, &format!("{name}, {columns}"));
        }
    }
}

#[test]
fn blends_of_pixels_and_rows() {
    let rng = &mut Rng::with_seed(11);
    for (name, kernels) in isas() {
        for len in lengths(kernels.lanes()) {
            let (input, mut found) = (floats(rng, 2 * len), vec![0.0; 2 * len]);
            let lerps = [
                Lerp { sources: [0, len], weight: 0.25 },
                Lerp { sources: [len, 0], weight: 0.75 },
            ];
            let expected: Vec<_> =
                (0..2 * len).map(|i| 0.75 * input[i % len] + 0.25 * input[len + i % len]).collect();
            kernels.lerp_pixels(&lerps, len, &input, &mut found);
            assert_close(&found, &expected, 1e-6, name);
            found.fill(0.0);
            kernels.lerp_rows([&input[..len], &input[len..]], 0.25, &mut found[..len]);
            assert_close(&found[..len], &expected[..len], 1e-6, name);
        }
    }
}

#[test]
fn transposition() {
    for (rows, columns) in (1..10).flat_map(|rows| [1, 3, 4, 5, 16, 17, 37].map(|n| (rows, n))) {
        let input: Vec<_> = (1..=rows * (columns + 2)).map(|value| value as u32).collect();
        let mut found = vec![0; columns * (rows + 1)];
        transpose((&input, columns + 2), (&mut found, rows + 1), [rows, columns]);
        let cell = |i: usize| {
            input.get(i % (rows + 1) * (columns + 2) + i / (rows + 1)).copied().unwrap_or(0)
        };
        assert_eq!(found, Vec::from_iter((0..found.len()).map(cell)));
    }
}
