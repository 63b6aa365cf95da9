//! Widening and transposing weights of fewer than 32 bits.

use bytemuck::cast_slice;
use fastrand::Rng;
use half::{bf16, f16};

use crate::kernels::{FloatMode, Narrow, NarrowPanel, transpose_bytes};
use crate::testing::{bytes, isas};

#[test]
fn every_short_float_widens_exactly_even_while_subnormals_are_flushed() {
    let shorts = Vec::from_iter(0..=u16::MAX);
    type Widen = fn(u16) -> f32;
    let exact: [(_, Widen); 2] = [
        (Narrow::Float16, |bits| f16::from_bits(bits).to_f32()),
        (Narrow::BFloat16, |bits| bf16::from_bits(bits).to_f32()),
    ];
    for (isa, kernels) in isas() {
        for (format, exact) in exact {
            let (weights, lanes) = (cast_slice(&shorts), 2 * kernels.lanes());
            let panel =
                NarrowPanel { format, weights, lanes, offsets: &[0; 32], scales: &[0.0; 32] };
            let (mut words, mode) = (vec![0; shorts.len()], FloatMode::flushing());
            kernels.widen_panel(&panel, &mut words);
            drop(mode);
            for (&short, &word) in shorts.iter().zip(&words) {
                let both_nan = exact(short).is_nan() && f32::from_bits(word).is_nan();
                assert!(both_nan || word == exact(short).to_bits(), "{isa}: {format:?} {short:#x}");
            }
        }
    }
}

#[test]
fn elements_of_any_size_are_transposed() {
    let rng = &mut Rng::with_seed(1);
    for (size, [rows, columns]) in [1, 2, 4]
        .into_iter()
        .flat_map(|size| [[1, 1], [16, 64], [7, 90], [35, 83]].map(|it| (size, it)))
    {
        let pitches = [size * columns + 3, size * rows + 1];
        let (input, mut output) = (bytes(rng, rows * pitches[0]), vec![7; columns * pitches[1]]);
        transpose_bytes(size, (&input, pitches[0]), (&mut output, pitches[1]), [rows, columns]);
        for (index, &found) in output.iter().enumerate() {
            let (column, at) = (index / pitches[1], index % pitches[1]);
            let source = input.get(at / size * pitches[0] + column * size + at % size);
            assert_eq!(found, *source.unwrap_or(&7), "{rows} by {columns} of {size} bytes");
        }
    }
}
