//! Products by blocks of small weights, against sums in float64.

use fastrand::Rng;
use half::{bf16, f16};
use tenon_plugin::graph::layers::Bounds;

use super::UNTOUCHED;
use crate::kernels::{
    BlockLayout, BlockProduct, InputGroup, ScaleType, VECTORS, interleave_weights, place,
};
use crate::memory::SharedSlice;
use crate::testing::{assert_close, bytes, floats, isas};

/// Packed panels, and their real values as `[column][term]`, with the padding of the last group.
fn panels(
    rng: &mut Rng,
    layout: &BlockLayout,
    count: usize,
    fill: Option<u8>,
) -> (Vec<u8>, Vec<f32>) {
    let BlockLayout { lanes, bits, block, scale_type, .. } = *layout;
    let (size, depth) = (count * layout.panel_size(), layout.groups() * layout.group());
    let mut packed = fill.map_or_else(|| bytes(rng, size), |byte| vec![byte; size]);
    let mut reals = Vec::new();
    for column in 0..count * lanes {
        let (panel, lane) = (&mut packed[column / lanes * layout.panel_size()..], column % lanes);
        for first in (0..depth).step_by(block) {
            let (header, words) =
                panel[first / block * layout.block_size()..].split_at_mut(layout.header_size());
            let scale = f32::from(rng.i8(-8..=8)) / (1 << (bits + 4)) as f32;
            let stored = match scale_type {
                ScaleType::Float16 => &f16::from_f32(scale).to_le_bytes()[..],
                ScaleType::BFloat16 => &bf16::from_f32(scale).to_le_bytes(),
                ScaleType::Float32 => &scale.to_le_bytes(),
            };
            header[lane * stored.len()..][..stored.len()].copy_from_slice(stored);
            let zero = layout.zero_point.unwrap_or_else(|| {
                let zero = &mut header[lanes * stored.len() + lane];
                *zero >>= 8 - bits;
                *zero
            });
            reals.extend((0..block.min(depth - first)).map(|term| {
                let (word, bit) = place(bits, term);
                let byte = words[4 * (word * lanes + lane) + bit / 8];
                scale * (f32::from(byte >> (bit % 8) & 0xff >> (8 - bits)) - f32::from(zero))
            }));
        }
    }
    (packed, reals)
}

/// Rows that 8 bits hold exactly, with a scale for each group. At the `extreme`, signs come in runs.
fn on_grids(rng: &mut Rng, layout: &BlockLayout, rows: usize, extreme: bool) -> Vec<f32> {
    let (mut scale, mut signs) = (0.0, 0);
    let value = |at: usize| {
        let term = at % layout.depth;
        if term.is_multiple_of(layout.group()) {
            (scale, signs) = ([0.0, 1.0 / 64.0, 1.0 / 512.0][rng.usize(..3)], rng.u8(..));
        } else if !extreme {
            return scale * f32::from(rng.i8(-127..=127));
        }
        scale * if signs >> (term % 4 / 2) & 1 == 0 { 127.0 } else { -127.0 }
    };
    (0..rows * layout.depth).map(value).collect()
}

#[test]
fn products_and_expansions_of_blocks() {
    for (isa, kernels) in isas() {
        let (rng, lanes) = (&mut Rng::with_seed(1), VECTORS * kernels.lanes());
        for case in 0..78 {
            let (bits, rows, extreme) = ([2, 4, 8][case % 3], 1 + case % 13, case % 2 == 1);
            let largest = 0xff >> (8 - bits);
            let layout = BlockLayout {
                lanes,
                bits,
                depth: [1, 32, 47, 64, 100][rng.usize(..5)],
                block: [16, 32, 32, 48, 64, 128][rng.usize(..6)],
                scale_type: [ScaleType::Float16, ScaleType::BFloat16, ScaleType::Float32]
                    [rng.usize(..3)],
                zero_point: [None, Some(0), Some(largest / 2), Some(largest)][rng.usize(..4)],
            };
            let (columns, depth) = (rng.usize(1..=2 * lanes), layout.groups() * layout.group());
            let context = format!("{isa}: {rows} rows, {columns} columns, {layout:?}");
            let fill = extreme.then(|| [0, 0xff][rng.usize(..2)]);
            let (weights, reals) = panels(rng, &layout, columns.div_ceil(lanes), fill);
            let (input, bias) = (on_grids(rng, &layout, rows, extreme), floats(rng, 2 * lanes));
            let (bias, pitch) = (rng.bool().then_some(&bias[..]), columns + 1);
            let bounds = [Bounds::NONE, Bounds::NONE, Bounds::RELU][rng.usize(..3)];

            let mut expected = vec![UNTOUCHED; rows * pitch];
            for (sums, input) in expected.chunks_mut(pitch).zip(input.chunks(layout.depth)) {
                for (column, sum) in sums[..columns].iter_mut().enumerate() {
                    let terms = input.iter().zip(&reals[column * depth..]);
                    let total: f64 = terms.map(|(&x, &w)| f64::from(x) * f64::from(w)).sum();
                    *sum = (total as f32 + bias.map_or(0.0, |it| it[column])).max(bounds.min);
                }
            }
            let check = |rows: usize, run: &dyn Fn(&BlockProduct)| {
                let mut found = vec![UNTOUCHED; rows * pitch];
                let (output, weights) = (SharedSlice::new(&mut found), &weights[..]);
                run(&BlockProduct { layout, weights, rows, columns, bias, bounds, output, pitch });
                assert_close(&found, &expected[..rows * pitch], 2e-5, &context);
            };

            let mut groups: Vec<InputGroup> = bytemuck::zeroed_vec(rows * layout.groups());
            kernels.quantize_groups(&layout, &input, &mut groups);
            // SAFETY: the output is this thread's own.
            check(rows, &|job| unsafe { kernels.integer_product(job, &groups) });

            let mut padded = vec![0.0; rows.min(1 + case % 2) * depth];
            for (to, from) in padded.chunks_mut(depth).zip(input.chunks(layout.depth)) {
                to[..from.len()].copy_from_slice(from);
            }
            // SAFETY: as above.
            check(padded.len() / depth, &|job| unsafe { kernels.float_product(job, &padded) });

            let first = rng.usize(..layout.groups());
            let terms = first * layout.group()..depth;
            let mut expanded = vec![UNTOUCHED; terms.len() * lanes];
            kernels.expand_blocks(&layout, &weights, first..layout.groups(), &mut expanded);
            let by_term = terms.flat_map(|term| reals[term..].iter().step_by(depth).take(lanes));
            assert!(expanded.iter().eq(by_term), "{context}");
        }
    }
}

#[test]
fn interleaving_puts_each_weight_in_its_place() {
    for (bits, bit) in [2, 4, 8].into_iter().flat_map(|bits| (0..32).map(move |bit| (bits, bit))) {
        assert_eq!(
            interleave_weights(bits, 1 << bit),
            1 << (place(bits, bit / bits).1 + bit % bits)
        );
    }
}

#[test]
fn inputs_round_to_the_nearest_step_unless_they_are_not_finite() {
    for (isa, kernels) in isas() {
        let (lanes, scale_type) = (VECTORS * kernels.lanes(), ScaleType::Float32);
        let layout =
            BlockLayout { lanes, bits: 4, depth: 32, block: 32, scale_type, zero_point: None };
        let quantize = |values: &[f32]| {
            let mut group = [bytemuck::Zeroable::zeroed()];
            kernels.quantize_groups(&layout, values, &mut group);
            group[0]
        };
        let rng = &mut Rng::with_seed(2);
        for (at, magnitude) in (0..32).zip([1.0, 1e-30, 3e38].into_iter().cycle()) {
            let mut values = Vec::from_iter(floats(rng, 32).iter().map(|it| it * magnitude));
            let InputGroup { values: steps, scale, .. } = quantize(&values);
            assert_eq!(steps.iter().map(|step| step.unsigned_abs()).max(), Some(127), "{isa}");
            let is_near = |(x, step): (&f32, i8)| (x / scale - f32::from(step)).abs() < 0.501;
            assert!(values.iter().zip(steps).all(is_near), "{isa}");
            for spoiler in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
                values[at] = spoiler;
                assert!(quantize(&values).scale.is_nan(), "{isa}");
            }
        }
    }
}
