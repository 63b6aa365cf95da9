//! Convolutions and pools of volumes.

use std::ops::RangeInclusive;

use tenon::graph::layers::{BinaryFunction, Conv3d, Pool3d, PoolFunction};
use tenon::graph::{DataType, TensorId};

use crate::case::{Case, REALS, TYPES};
use crate::harness::for_cases;

fn triple(case: &mut Case, range: RangeInclusive<usize>) -> [usize; 3] {
    [0; 3].map(|_| case.size(range.clone()))
}

/// An input that is no smaller than a window.
fn volume(case: &mut Case, kernel: [usize; 3], dilations: [usize; 3], channels: usize) -> TensorId {
    let [depth, height, width] = [0, 1, 2].map(|it| kernel[it] * dilations[it] + case.size(0..=3));
    let batch = case.size(1..=2);
    case.input(&[batch, depth, height, width, channels], 1.0)
}

fn convolution(case: &mut Case) -> TensorId {
    let (kernel, dilations, groups) = (triple(case, 1..=3), triple(case, 1..=2), case.size(1..=2));
    let (channels, filters) = (case.size(1..=9), case.pick(&[1, 3, 8, 17]));
    let op = Conv3d::new().strides(triple(case, 1..=2)).dilations(dilations).groups(groups);
    let op = op.pads_before(triple(case, 0..=2)).pads_after(triple(case, 0..=1));
    let (op, x) =
        (op.activation(case.bounds()), volume(case, kernel, dilations, channels * groups));
    case.weighted(op, x, &[filters * groups, kernel[0], kernel[1], kernel[2], channels], 0)
}

#[test]
fn convolutions() {
    for_cases(96, REALS, convolution);
}

#[test]
fn convolutions_whose_weights_are_inputs() {
    for_cases(18, &[DataType::Float32, DataType::Float16], |case| {
        case.variable = case.pick(&[[true, true], [true, false], [false, true]]);
        convolution(case)
    });
}

/// Frames that are large enough for a batch each, in numbers that two threads share or do not.
#[test]
fn large_frames_with_a_residual() {
    for_cases(9, TYPES, |case| {
        let (depth, taps) = (case.size(3..=4), case.pick(&[1, 3]));
        let x = case.input(&[1, depth, 33, 32, 4], 1.0);
        let op = Conv3d::new().pads_before([taps / 2, 1, 0]).pads_after([taps / 2, 1, 0]);
        let y = case.weighted(op, x, &[4, taps, 3, 1, 4], 0);
        case.add(BinaryFunction::Add, &[y, x], 3.0)
    });
}

#[test]
fn pools() {
    for_cases(80, REALS, |case| {
        case.special_floats = case.rng.u8(..4) == 0;
        let (window, dilations) = (triple(case, 1..=3), triple(case, 1..=2));
        let [before, after] = [0; 2].map(|_| window.map(|size| case.size(0..=size - 1)));
        let op = Pool3d::new().function(case.pick(&[PoolFunction::Max, PoolFunction::Average]));
        let op = op.window(window).strides(triple(case, 1..=3)).dilations(dilations);
        let op = op.pads_before(before).pads_after(after).activation(case.bounds());
        let op = op.count_padding(case.rng.bool()).ceil_mode(case.rng.bool());
        let channels = case.channels();
        let x = volume(case, window, dilations, channels);
        case.builder.add(op, &[x]).unwrap()
    });
}
