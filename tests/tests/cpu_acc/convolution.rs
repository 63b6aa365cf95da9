use tenon::graph::layers::{Conv2d, DepthwiseConv2d, FullyConnected, TransposeConv2d};
use tenon::graph::{DataType, TensorId};

use crate::case::{Case, FLOAT, REALS, TYPES};
use crate::harness::for_cases;

type Generator = fn(&mut Case) -> TensorId;

/// An input that is no smaller than a window.
fn image(case: &mut Case, kernel: [usize; 2], dilations: [usize; 2], channels: usize) -> TensorId {
    let [height, width] =
        [0, 1].map(|axis| (kernel[axis] - 1) * dilations[axis] + case.size(1..=9));
    let batch = case.pick(&[1, 1, 2]);
    case.input(&[batch, height, width, channels], 1.0)
}

fn general(case: &mut Case) -> TensorId {
    let (kernel, dilations, groups) =
        (case.pair(1..=3), case.pair(1..=2), case.pick(&[1, 1, 1, 2, 3]));
    let (depth, filters) = (case.channels().div_ceil(groups), case.channels().div_ceil(groups));
    let op = Conv2d::new().strides(case.pair(1..=3)).dilations(dilations).groups(groups);
    let op =
        op.pads_before(case.pair(0..=3)).pads_after(case.pair(0..=2)).activation(case.bounds());
    let x = image(case, kernel, dilations, depth * groups);
    case.weighted(op, x, &[filters * groups, kernel[0], kernel[1], depth], 0)
}

fn depthwise(case: &mut Case) -> TensorId {
    let (kernel, channels) =
        ([case.size(1..=5), case.pick(&[1, 2, 3, 3, 5, 5, 7])], case.channels());
    let (dilation, multiplier) = (case.pick(&[1, 1, 1, 2, 4]), case.pick(&[1, 1, 1, 2, 3]));
    let op = DepthwiseConv2d::new().strides(case.pair(1..=3)).dilations([dilation; 2]);
    let op =
        op.pads_before(case.pair(0..=4)).pads_after(case.pair(0..=4)).activation(case.bounds());
    let x = image(case, kernel, [dilation; 2], channels);
    case.weighted(op, x, &[1, kernel[0], kernel[1], channels * multiplier], 3)
}

fn fully_connected(case: &mut Case) -> TensorId {
    let (rows, depth, filters) =
        (case.pick(&[1, 1, 2, 3, 7, 26]), case.pick(&[1, 5, 64, 131, 1201]), case.channels());
    let (x, op) =
        (case.input(&[1, rows, depth], 1.0), FullyConnected::new().activation(case.bounds()));
    case.weighted(op, x, &[filters, depth], 0)
}

#[test]
fn convolutions() {
    for_cases(120, REALS, general);
}

#[test]
fn depthwise_convolutions() {
    for_cases(120, REALS, depthwise);
}

#[test]
fn fully_connected_layers() {
    for_cases(60, REALS, fully_connected);
}

/// Products of 255 and -128, side by side, are what saturates a sum of 16 bits.
#[test]
fn extreme_quantization() {
    for_cases(90, &TYPES[1..], |case| {
        case.extreme = true;
        case.pick::<Generator>(&[general, depthwise, fully_connected])(case)
    });
}

#[test]
fn bfloat16_layers() {
    for_cases(9, &[DataType::BFloat16], |case| {
        case.pick::<Generator>(&[general, depthwise, fully_connected])(case)
    });
}

/// Large enough for Winograd's algorithm and for a second thread, were it in floats.
#[test]
fn a_large_int16_convolution_is_within_a_step() {
    for_cases(2, &[DataType::Int16], |case| {
        let x = case.input(&[1, 34, 34, 32], 1.0);
        case.weighted(Conv2d::new(), x, &[32, 3, 3, 32], 0)
    });
}

#[test]
fn special_floats_reach_only_their_own_windows() {
    for_cases(24, FLOAT, |case| {
        case.special_floats = true;
        case.pick::<Generator>(&[depthwise, fully_connected])(case)
    });
}

#[test]
fn pointwise_and_one_dimensional_convolutions() {
    for_cases(30, TYPES, |case| {
        let (depth, filters, taps) = (case.channels(), case.channels(), case.pick(&[1, 1, 3]));
        let shape = [
            case.size(1..=2),
            if taps == 1 { case.size(1..=3) } else { 1 },
            case.size(7..=150),
            depth,
        ];
        let (x, op) = (
            case.input(&shape, 1.0),
            Conv2d::new().pads_before([0, taps / 2]).dilations([1, taps]),
        );
        case.weighted(op, x, &[filters, 1, taps, depth], 0)
    });
}

/// Few enough filters for the skinny micro-kernel, whose sums are sometimes cut into passes.
#[test]
fn convolutions_to_a_mask() {
    for_cases(24, FLOAT, |case| {
        case.special_floats = case.rng.bool();
        let (kernel, groups) = (case.pair(1..=3), case.size(1..=2));
        let (depth, filters) = (case.pick(&[24, 47, 64, 130]), case.size(1..=2));
        let op = Conv2d::new().strides([2, 1]).groups(groups).pads_before(case.pair(0..=1));
        let (x, op) = (image(case, kernel, [1; 2], depth * groups), op.activation(case.bounds()));
        case.weighted(op, x, &[filters * groups, kernel[0], kernel[1], depth], 0)
    });
}

#[test]
fn convolutions_that_suit_winograd() {
    for_cases(12, FLOAT, |case| {
        let ([height, width], [depth, filters]) = (case.pair(5..=15), case.pair(16..=40));
        let op = Conv2d::new()
            .pads_before(case.pair(0..=2))
            .pads_after(case.pair(0..=1))
            .activation(case.bounds());
        let x = case.input(&[1, height, width, depth], 1.0);
        case.weighted(op, x, &[filters, 3, 3, depth], 0)
    });
}

#[test]
fn transposed_convolutions() {
    for_cases(160, REALS, transposed);
}

fn transposed(case: &mut Case) -> TensorId {
    let (strides, dilations) = (case.pair(1..=4), case.pair(1..=4));
    let dilations = if case.rng.bool() { dilations } else { [1; 2] };
    let (mut kernel, mut size) = (case.pair(1..=5), case.pair(1..=6));
    let is_flat = case.rng.u8(..4) == 0;
    if is_flat {
        (kernel[0], size) = (1, [1, 60]);
    }
    let reach = [0, 1].map(|it| (size[it] - 1) * strides[it] + (kernel[it] - 1) * dilations[it]);
    // The output may be any part that holds a cell which some tap reaches.
    let reached = [0, 1].map(|it| {
        case.size(0..=size[it] - 1) * strides[it] + case.size(0..=kernel[it] - 1) * dilations[it]
    });
    let pads = reached.map(|cell| if case.rng.bool() { case.size(0..=cell) } else { cell.min(1) });
    let mut output = [0, 1].map(|it| case.size(reached[it] + 1..=reach[it] + 4) - pads[it]);
    if is_flat {
        output[0] = 1;
    }
    let (groups, depth, filters) = (case.size(1..=2), case.size(1..=9), case.channels());
    let op = TransposeConv2d::new().strides(strides).dilations(dilations).pads_before(pads);
    let op = op.output_size(output).groups(groups).activation(case.bounds());
    let batch = case.size(1..=2);
    let x = case.input(&[batch, size[0], size[1], depth * groups], 1.0);
    case.weighted(op, x, &[filters * groups, kernel[0], kernel[1], depth], 0)
}

/// With `lengths` windows along each axis, some of which may hold only padding.
fn depthwise_windows(case: &mut Case, lengths: [usize; 2]) -> TensorId {
    let (kernel, dilations, strides) = (case.pair(1..=5), case.pair(1..=2), case.pair(1..=2));
    let padded =
        [0, 1].map(|it| (kernel[it] - 1) * dilations[it] + (lengths[it] - 1) * strides[it] + 1);
    let size = padded.map(|padded| case.size(padded.saturating_sub(3).max(1)..=padded));
    let before = [0, 1].map(|it| case.size(0..=padded[it] - size[it]));
    let op = DepthwiseConv2d::new().strides(strides).dilations(dilations).pads_before(before);
    let op = op.pads_after([0, 1].map(|it| padded[it] - size[it] - before[it]));
    let (op, shape) =
        (op.activation(case.bounds()), [case.size(1..=3), size[0], size[1], case.channels()]);
    let x = case.input(&shape, 1.0);
    case.weighted(op, x, &[1, kernel[0], kernel[1], shape[3]], 3)
}

#[test]
fn depthwise_convolutions_with_one_window() {
    for_cases(64, REALS, |case| {
        case.extreme = case.data_type.bits() == 8 && case.rng.bool();
        depthwise_windows(case, [1; 2])
    });
}

#[test]
fn weights_and_biases_that_are_inputs() {
    use DataType::{Float16, Float32};
    for_cases(120, &[Float32, Float32, Float32, Float16], |case| {
        case.variable = case.pick(&[[true, true], [true, false], [false, true]]);
        let depthwise = |case: &mut Case| {
            let lengths = case.pair(1..=6);
            depthwise_windows(case, lengths)
        };
        case.pick::<Generator>(&[general, fully_connected, transposed, depthwise])(case)
    });
}
