use tenon::graph::layers::{Cast, Dequantize, DynamicQuantize, Quantize, Rounding};
use tenon::graph::{DataType, Granularity, f16};

use crate::support::{Quantized, bools, check, check_all, floats, graph, packed, run_on, tensor};

#[test]
fn floats_truncate_and_saturate_while_integers_wrap() {
    let x = floats([5], &[-1.9, 0.5, 300.0, -1e30, f64::NAN]);
    check(Cast::new(), &[&x], &tensor([5], &[-1i8, 0, 127, -128, 0]));
    check(Cast::new(), &[&x], &tensor([5], &[0u64, 0, 300, 0, 0]));
    check(Cast::new(), &[&x], &bools([5], &[1; 5]));
    let x = tensor([3], &[-1i64, 256, 0]);
    check(Cast::new(), &[&x], &tensor([3], &[255u8, 0, 0]));
    check(Cast::new(), &[&x], &tensor([3], &[u64::MAX, 256, 0]));
    check(Cast::new(), &[&x], &bools([3], &[1, 1, 0]));
    check(Cast::new(), &[&x], &tensor([3], &[-1.0, 256.0, 0.0].map(f16::from_f32)));
}

#[test]
fn a_cast_ignores_quantization_and_packs_nibbles() {
    let bytes = tensor([3], &[-8i8, 7, -1]).scaled(0.5, 1);
    let nibbles = packed(DataType::Int4, [3], &[0x78, 0x0f]);
    check(Cast::new(), &[&bytes], &nibbles);
    check(Cast::new(), &[&nibbles], &bytes);
    check(Cast::new(), &[&packed(DataType::Uint4, [3], &[0x78, 0x0f])], &floats([3], &[8, 7, 15]));
}

#[test]
fn every_type_casts_to_every_other() {
    let input = floats([3], &[1, 0, 1]);
    for &first in DataType::ALL {
        for &second in DataType::ALL {
            let graph = graph(&[&input], |builder, ids| {
                let mut x = ids[0];
                let mut cast = |to| {
                    x = builder.add_as(Cast::new(), &[x], to, None).unwrap();
                    x
                };
                vec![cast(first), cast(second), cast(DataType::Float32)]
            });
            let outputs = run_on(&["CpuRef"], graph, &[&input]).unwrap();
            assert_eq!(outputs[2], input, "{first} to {second}");
        }
    }
}

#[test]
fn quantize_rounds_ties_as_it_is_told() {
    let x = floats([5], &[0.25, 0.75, -0.25, 99.0, f64::NAN]);
    check(Quantize::new(), &[&x], &tensor([5], &[4i8, 5, 2, 127, 3]).scaled(0.5, 3));
    let to_even = Quantize::new().rounding(Rounding::ToEven);
    check(to_even, &[&x], &tensor([5], &[3i8, 5, 3, 127, 3]).scaled(0.5, 3));
}

#[test]
fn requantizing_rounds_twice() {
    // A quarter of 5 is halved to 3, and that to 2.
    let x = tensor([3], &[5i8, -5, 100]).scaled(1.0, 0);
    check(Quantize::new(), &[&x], &tensor([3], &[130u8, 127, 153]).scaled(4.0, 128));
}

#[test]
fn each_group_has_its_own_scale() {
    let block = |axis| Granularity::Block { axis, size: 2 };
    let cases: [(_, &[f32], [i32; 9]); 4] = [
        (Granularity::Axis(0), &[1.0, 2.0, 4.0], [3, 3, 3, 4, 4, 4, 4, 4, 4]),
        (Granularity::Axis(1), &[1.0, 2.0, 8.0], [3, 4, 8, 3, 4, 8, 3, 4, 8]),
        (block(0), &[1.0, 2.0, 8.0, 1.0, 2.0, 4.0], [3, 4, 8, 3, 4, 8, 0, -2, -8]),
        (block(1), &[1.0, 2.0, 8.0, 1.0, 2.0, 4.0], [3, 3, 4, 8, 8, 0, -2, -2, -8]),
    ];
    for (granularity, scales, real) in cases {
        let zero_points = &[0, 1, 2, 3, 4, 5][..scales.len()];
        let nibbles = packed(DataType::Uint4, [3, 3], &[0x33, 0x33, 0x33, 0x33, 0x03]);
        let stored = nibbles.grouped(granularity, scales, zero_points);
        check(Dequantize::new(), &[&stored], &floats([3, 3], &real));
        check(Quantize::new(), &[&floats([3, 3], &real)], &stored);
    }
}

#[test]
fn a_group_may_straddle_the_kernels_chunks() {
    let stored =
        tensor([3, 100], &[1i8; 300]).grouped(Granularity::Axis(0), &[1.0, 2.0, 3.0], &[0; 3]);
    check(
        Dequantize::new(),
        &[&stored],
        &floats([3, 100], &[[1; 100], [2; 100], [3; 100]].concat()),
    );
}

#[test]
fn dynamic_quantization_spans_the_values_and_zero() {
    let cases = [
        ([-10.0, 117.5, 0.25], [0u8, 255, 20], 0.5, 20u8),
        ([510.0, 3.0, 5.0], [255, 2, 2], 2.0, 0),
        ([0.0; 3], [0; 3], 1.0, 0),
        ([1.0, f64::NAN, -2.0], [0; 3], f64::NAN, 0),
    ];
    for (x, stored, scale, zero_point) in cases {
        let expected = [&tensor([3], &stored), &floats([], &[scale]), &tensor([], &[zero_point])];
        check_all(DynamicQuantize::new(), &[&floats([3], &x)], &expected);
    }
}
