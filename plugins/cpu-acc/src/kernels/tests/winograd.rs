use fastrand::Rng;
use tenon_plugin::graph::layers::Bounds;

use super::UNTOUCHED;
use crate::kernels::{InputTile, OutputTile, bias_point, tap_factors};
use crate::memory::SharedSlice;
use crate::testing::{assert_close, floats, isas, lengths};

/// Each channel is convolved with one kernel, by multiplying its points here.
#[test]
fn the_transforms_make_a_convolution() {
    let (rng, bounds, bias) = (&mut Rng::with_seed(12), Bounds { min: -1.0, max: 2.0 }, 0.375);
    for (name, kernels) in isas() {
        for (channels, side) in lengths(kernels.lanes()).into_iter().flat_map(|n| [(n, 4), (n, 6)])
        {
            let (point_pitch, row_pitch) =
                (channels.next_multiple_of(kernels.lanes()), 7 * channels);
            let [input, taps, terms] =
                [side * row_pitch, 9, 25 * (channels + 1)].map(|n| floats(rng, n));
            let mut points = vec![0.0; side * side * point_pitch];
            kernels.winograd_input(
                &InputTile { side, input: &input, row_pitch, channels, point_pitch },
                &mut points,
            );
            for (index, point) in points.chunks_mut(point_pitch).enumerate() {
                let [down, across] =
                    [index / side, index % side].map(|place| tap_factors(side)[place]);
                let weight: f32 =
                    (0..9).map(|tap| taps[tap] * down[tap / 3] * across[tap % 3]).sum();
                let offset = if index == bias_point(side) { bias } else { 0.0 };
                point.iter_mut().for_each(|value| *value = *value * weight + offset);
            }

            let (size, pixel) = ([0; 2].map(|_| rng.usize(1..side - 1)), channels + 1);
            let (mut found, residual) =
                (vec![UNTOUCHED; terms.len()], rng.bool().then(|| bytemuck::cast_slice(&terms)));
            let (pitches, output) = ([20 * pixel, 4 * pixel], SharedSlice::new(&mut found));
            let job = OutputTile {
                side,
                points: &points,
                point_pitch,
                channels,
                size,
                pitches,
                output,
                residual,
                bounds,
            };
            // SAFETY: the output is borrowed exclusively.
            assert!(unsafe { kernels.winograd_output(&job) });
            let result = |cell: usize| {
                let (y, x, channel) = (cell / pixel / 5, cell / pixel % 5, cell % pixel);
                if y >= size[0] || x >= size[1] || channel == channels {
                    return UNTOUCHED;
                }
                let term = |tap: usize| {
                    taps[tap]
                        * input[(y + tap / 3) * row_pitch + (x + tap % 3) * channels + channel]
                };
                let sum =
                    bias + (0..9).map(term).sum::<f32>() + residual.map_or(0.0, |_| terms[cell]);
                sum.clamp(bounds.min, bounds.max)
            };
            let expected: Vec<_> = (0..found.len()).map(result).collect();
            assert_close(
                &found,
                &expected,
                2e-5,
                &format!("{name}, side {side}, {channels} channels"),
            );
        }
    }
}
