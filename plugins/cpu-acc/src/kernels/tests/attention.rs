use fastrand::Rng;
use half::{bf16, f16};

use super::UNTOUCHED;
use crate::kernels::{ColumnSoftmax, KeyScores, OnlineSoftmax, Product, Rotation};
use crate::testing::{assert_close, floats, isas, lengths};

/// Checks a kernel's product with the left operand stored both ways, and that it writes no further.
fn check_product(
    rng: &mut Rng,
    [rows, terms, columns]: [usize; 3],
    context: &str,
    kernel: impl Fn(&Product, &mut [f32]),
) {
    let (left, right) = (floats(rng, rows * terms), floats(rng, terms * columns));
    for (strides, accumulates) in [([terms, 1], false), ([1, rows], true)] {
        let (mut found, count) = (floats(rng, rows * columns), rows * columns);
        let mut expected = Vec::from_iter(found.iter().enumerate().map(|(at, &old)| {
            let term = |k| {
                left[at / columns * strides[0] + k * strides[1]] * right[k * columns + at % columns]
            };
            (0..terms).map(term).sum::<f32>() + if accumulates { old } else { 0.0 }
        }));
        [&mut found, &mut expected].into_iter().for_each(|all| all.push(UNTOUCHED));
        let ahead = [&[0; 300][..], &[]];
        let job = Product { left: &left, strides, right: &right, columns, accumulates, ahead };
        kernel(&job, &mut found[..count]);
        assert_close(&found, &expected, 1e-5, &format!("{context}, {rows} by {columns}"));
    }
}

#[test]
fn products() {
    let rng = &mut Rng::with_seed(40);
    for (name, kernels) in isas() {
        for rows in 1..=14 {
            for vectors in 1..=kernels.panel_vectors() {
                let size = [rows, 1 + rows % 5, vectors * kernels.lanes()];
                check_product(rng, size, name, |job, output| kernels.panel_product(job, output));
            }
            for columns in lengths(kernels.lanes()).into_iter().chain([8 * kernels.lanes()]) {
                let size = [rows, 1 + columns % 3, columns];
                check_product(rng, size, name, |job, output| kernels.mix_values(job, output));
            }
        }
    }
}

#[test]
fn scores_of_a_few_queries() {
    let rng = &mut Rng::with_seed(41);
    for (name, kernels) in isas() {
        for (depth, rows) in
            lengths(kernels.lanes()).into_iter().flat_map(|it| (1..=7).map(move |n| (it, n)))
        {
            let count = rng.usize(1..=9);
            let (queries, keys) = (floats(rng, rows * depth), floats(rng, count * depth));
            let dot = |query: &[f32], key: &[f32]| query.iter().zip(key).map(|(a, b)| a * b).sum();
            let scores =
                queries.chunks(depth).flat_map(|it| keys.chunks(depth).map(|key| dot(it, key)));
            let expected = Vec::<f32>::from_iter(scores.chain([UNTOUCHED]));
            let mut found = vec![UNTOUCHED; expected.len()];
            let job = KeyScores { queries: &queries, keys: &keys, depth, ahead: [&[]; 2] };
            kernels.key_scores(&job, &mut found[..rows * count]);
            assert_close(&found, &expected, 1e-5, &format!("{name}, {rows} by {count} by {depth}"));
        }
    }
}

/// The row of sums gets each block's weights, so it must stay equal to the totals.
#[test]
fn online_softmax_down_columns() {
    let rng = &mut Rng::with_seed(42);
    for (name, kernels) in isas() {
        let columns = kernels.panel_vectors() * kernels.lanes();
        let mut peaks = vec![OnlineSoftmax::EMPTY.peak; columns];
        let (mut totals, mut sums) = (vec![0.0; columns], vec![0.0; columns]);
        let mut seen = vec![Vec::new(); columns];
        for rows in 1..=9 {
            let (mut scores, mut terms) =
                (floats(rng, rows * columns), floats(rng, rows * columns));
            (scores[0], terms[0]) = (if rows % 2 == 0 { f32::NAN } else { 0.0 }, f32::NEG_INFINITY);
            let edges = [0..=rows / 2, 0..=rows]
                .map(|it| std::array::from_fn(|_| rng.usize(it.clone()) as f32));
            let (terms, edges) =
                ((rows % 2 == 0).then_some(&terms[..]), (rows % 3 > 0).then_some(&edges));
            let masked = Vec::from_iter(scores.iter().enumerate().map(|(at, score)| {
                let (row, column, term) =
                    ((at / columns) as f32, at % columns, terms.map_or(0.0, |it| it[at]));
                let is_seen =
                    edges.is_none_or(|[start, end]| (start[column]..end[column]).contains(&row));
                if is_seen && term.is_finite() { score + term } else { f32::NEG_INFINITY }
            }));
            let (peaks, totals, sums) = (&mut peaks[..], &mut totals[..], &mut sums[..]);
            let job = ColumnSoftmax { terms, edges, peaks, totals, sums };
            kernels.online_softmax_columns(job, &mut scores);
            masked.iter().enumerate().for_each(|(at, &score)| seen[at % columns].push(score));
            let expected = seen.iter().map(|all| all.iter().fold(f32::MIN, |a, &b| a.max(b)));
            assert_eq!(peaks, Vec::from_iter(expected), "{name}");
            let weight = |score: &f32, column: usize| (score - peaks[column]).exp();
            let weights = masked.iter().enumerate().map(|(at, score)| weight(score, at % columns));
            assert_close(&scores, &Vec::from_iter(weights), 1e-5, name);
            let total = |column: usize| seen[column].iter().map(|it| weight(it, column)).sum();
            assert_close(totals, &Vec::from_iter((0..columns).map(total)), 1e-5, name);
            scores.iter().enumerate().for_each(|(at, weight)| sums[at % columns] += weight);
            assert_close(sums, totals, 1e-5, name);
        }
    }
}

#[test]
fn rotations() {
    let rng = &mut Rng::with_seed(43);
    for (name, kernels) in isas() {
        for (pairs, interleaved) in
            lengths(kernels.lanes()).into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let (depth, pitch) = (2 * pairs + pairs % 3, pairs * rng.usize(0..=1));
            let [input, cosines, sines] =
                &[depth, pairs, pairs].map(|count| floats(rng, 3 * count));
            let mut expected = input.clone();
            for (head, pair) in (0..3 * pairs).map(|at| (at / pairs, at % pairs)) {
                let places =
                    if interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pairs + pair] };
                let [x, y] = places.map(|place| head * depth + place);
                let [cos, sin] = [cosines, sines].map(|table| table[head * pitch + pair]);
                expected[x] = input[x] * cos - input[y] * sin;
                expected[y] = input[y] * cos + input[x] * sin;
            }
            let mut found = vec![UNTOUCHED; input.len()];
            let job = Rotation { input, depth, pairs, interleaved, cosines, sines, pitch };
            kernels.rotate(&job, &mut found);
            assert_eq!(found, expected, "{name}, {pairs} pairs");
        }
    }
}

#[test]
fn short_floats_are_widened_exactly() {
    let rng = &mut Rng::with_seed(44);
    for (name, kernels) in isas() {
        for (count, is_bfloat) in
            lengths(kernels.lanes()).into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let shorts = Vec::from_iter((0..count).map(|_| rng.u16(..)));
            let widen = |&bits: &u16| match is_bfloat {
                true => bf16::from_bits(bits).to_f32(),
                false => f16::from_bits(bits).to_f32(),
            };
            let expected = Vec::from_iter(shorts.iter().map(widen).chain([UNTOUCHED]));
            let mut found = vec![UNTOUCHED; count + 1];
            kernels.widen_floats(is_bfloat, &shorts, &mut found[..count]);
            assert_close(&found, &expected, 0.0, name);
        }
    }
}
