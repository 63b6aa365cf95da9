//! Single operators: faults that other runtimes have had, and meanings that change with the opset.

use std::f32::consts::{LN_2, PI};

use tenon_graph::DataType::Float32;

use crate::write::{Graph, attribute, floats, halves, ints, node, scalar, tensor};
use crate::{check, check_node};

#[test]
fn broadcasting_keeps_the_operands_in_order() {
    let (row, one) = (floats(&[1, 2], &[3.0, 5.0]), floats(&[1], &[2.0]));
    for (operator, inputs, expected) in [
        ("Sub", "a b", [1.0, 3.0]),
        ("Sub", "b a", [-1.0, -3.0]),
        ("Div", "a b", [1.5, 2.5]),
        ("Div", "b a", [2.0 / 3.0, 0.4]),
        ("Pow", "b a", [8.0, 32.0]),
    ] {
        let operands = [row.clone(), one.clone()];
        check_node(14, node(operator, inputs, "y"), &operands, &[floats(&[1, 2], &expected)]);
    }
}

#[test]
fn the_last_ceil_mode_window_counts_only_what_exists() {
    let pool = |operator| {
        node(operator, "a", "y")
            .ints("kernel_shape", &[2])
            .ints("strides", &[2])
            .int("ceil_mode", 1)
    };
    let x = [floats(&[1, 1, 3], &[2.0, 4.0, 6.0])];
    let average = pool("AveragePool").int("count_include_pad", 1);
    check_node(19, average, &x, &[floats(&[1, 1, 2], &[3.0, 6.0])]);
    check_node(19, pool("LpPool").int("p", 1), &x, &[floats(&[1, 1, 2], &[6.0, 6.0])]);
}

#[test]
fn max_pool_indices_count_through_all_channels() {
    let pool = node("MaxPool", "a", "y z").ints("kernel_shape", &[2]).ints("pads", &[1, 0]);
    let x = [floats(&[1, 2, 2], &[-1.0, -2.0, 3.0, 4.0])];
    let greatest = floats(&[1, 2, 2], &[-1.0, -1.0, 3.0, 4.0]);
    check_node(12, pool, &x, &[greatest, tensor(&[1, 2, 2], &[0i64, 0, 2, 3])]);
}

#[test]
fn max_pool_indices_may_count_down_the_columns() {
    let pool = node("MaxPool", "a", "y z").ints("kernel_shape", &[2, 2]).int("storage_order", 1);
    let x = [floats(&[1, 1, 2, 3], &[0.0, 1.0, 5.0, 4.0, 3.0, 2.0])];
    let expected = [floats(&[1, 1, 1, 2], &[4.0, 5.0]), tensor(&[1, 1, 1, 2], &[1i64, 4])];
    check_node(12, pool, &x, &expected);
}

#[test]
fn same_padding_puts_the_odd_cell_where_it_is_told() {
    let inputs = [floats(&[1, 1, 3], &[1.0, 2.0, 3.0]), floats(&[1, 1, 2], &[10.0, 1.0])];
    for (side, expected) in [("SAME_UPPER", [12.0, 23.0, 30.0]), ("SAME_LOWER", [1.0, 12.0, 23.0])]
    {
        let conv = node("Conv", "a b", "y").text("auto_pad", side);
        check_node(11, conv, &inputs, &[floats(&[1, 1, 3], &expected)]);
    }
}

#[test]
fn a_transposed_convolution_has_its_stated_size() {
    let inputs = [floats(&[1, 1, 1, 1], &[1.0]), floats(&[1, 1, 2, 2], &[1.0; 4])];
    let expected = [floats(&[1, 1, 3, 3], &[1.0, 1.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0])];
    let conv = node("ConvTranspose", "a b", "y").ints("strides", &[2, 2]);
    check_node(11, conv.clone().ints("output_shape", &[3, 3]), &inputs, &expected);
    check_node(11, conv.ints("output_padding", &[1, 1]), &inputs, &expected);
}

#[test]
fn a_transposed_convolution_keeps_its_groups_apart() {
    let expected = [1.0, 2.0, 3.0, 4.0, 50.0, 60.0, 70.0, 80.0];
    let weights = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    for ones in [&[][..], &[1], &[1, 1]] {
        let shape = |front: [usize; 2], last| [&front, ones, &[last]].concat();
        let inputs = [floats(&shape([1, 2], 1), &[1.0, 10.0]), floats(&shape([2, 2], 2), &weights)];
        let conv = node("ConvTranspose", "a b", "y").int("group", 2);
        check_node(11, conv, &inputs, &[floats(&shape([1, 4], 2), &expected)]);
    }
}

#[test]
fn resize_samples_by_the_stated_convention() {
    for (convention, expected) in [
        ("half_pixel", [0.0, 1.0, 3.0, 4.0]),
        ("align_corners", [0.0, 4.0 / 3.0, 8.0 / 3.0, 4.0]),
        ("asymmetric", [0.0, 2.0, 4.0, 4.0]),
    ] {
        let resize = node("Resize", "a _ _ b", "y")
            .text("mode", "linear")
            .text("coordinate_transformation_mode", convention);
        // A picture has a layer of its own. A vector is gathered.
        for ones in [&[1, 1, 1][..], &[]] {
            let (from, to) = ([ones, &[2]].concat(), [ones, &[4]].concat());
            let sizes = ints(&Vec::from_iter(to.iter().map(|&size| size as i64)));
            let inputs = [floats(&from, &[0.0, 4.0]), sizes];
            check_node(13, resize.clone(), &inputs, &[floats(&to, &expected)]);
        }
    }
}

#[test]
fn resize_changed_its_default_convention_in_opset_11() {
    let inputs = [floats(&[1, 1, 2], &[0.0, 4.0]), floats(&[3], &[1.0, 1.0, 2.0])];
    let old = [floats(&[1, 1, 4], &[0.0, 2.0, 4.0, 4.0])];
    check_node(10, node("Resize", "a b", "y").text("mode", "linear"), &inputs, &old);
    let new = [floats(&[1, 1, 4], &[0.0, 1.0, 3.0, 4.0])];
    check_node(13, node("Resize", "a _ b", "y").text("mode", "linear"), &inputs, &new);
    let scales = [1.0, 1.0, 2.0].into_iter().fold(attribute("scales", 6), |a, s| a.float(7, s));
    let upsample = node("Upsample", "a", "y").text("mode", "linear").with(scales);
    check_node(7, upsample, &inputs[..1], &old);
}

#[test]
fn softmax_spans_the_trailing_axes_before_opset_13() {
    let (softmax, x) = (node("Softmax", "a", "y").int("axis", 1), [floats(&[1, 2, 2], &[0.0; 4])]);
    check_node(11, softmax.clone(), &x, &[floats(&[1, 2, 2], &[0.25; 4])]);
    check_node(13, softmax, &x, &[floats(&[1, 2, 2], &[0.5; 4])]);
}

#[test]
fn attributes_that_became_inputs_mean_the_same() {
    let x = floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    let both = |opset, operator, name, list: &[i64], expected| {
        let (old, expected) = (node(operator, "a", "y").ints(name, list), [expected]);
        check_node(opset - 1, old, std::slice::from_ref(&x), &expected);
        check_node(opset, node(operator, "a b", "y"), &[x.clone(), ints(list)], &expected);
    };
    both(13, "ReduceSum", "axes", &[-1], floats(&[2, 1], &[3.0, 7.0]));
    both(18, "ReduceMean", "axes", &[0], floats(&[1, 2], &[2.0, 3.0]));
    both(13, "Unsqueeze", "axes", &[-1, 0], floats(&[1, 2, 2, 1], &[1.0, 2.0, 3.0, 4.0]));
    both(11, "Pad", "pads", &[-1, 1, 0, 0], floats(&[1, 3], &[0.0, 3.0, 4.0]));

    let clipped = [floats(&[2, 2], &[1.0, 2.0, 2.5, 2.5])];
    check_node(7, node("Clip", "a", "y").float("max", 2.5), std::slice::from_ref(&x), &clipped);
    check_node(11, node("Clip", "a _ b", "y"), &[x, scalar(2.5f32)], &clipped);
}

#[test]
fn group_normalization_scales_groups_in_opset_18_and_channels_since() {
    let norm = node("GroupNormalization", "a b c", "y").int("num_groups", 1).float("epsilon", 0.0);
    let x = floats(&[1, 2, 1], &[1.0, 3.0]);
    let by_group = [x.clone(), floats(&[1], &[2.0]), floats(&[1], &[1.0])];
    check_node(18, norm.clone(), &by_group, &[floats(&[1, 2, 1], &[-1.0, 3.0])]);
    let by_channel = [x, floats(&[2], &[2.0, 5.0]), floats(&[2], &[1.0, 0.0])];
    check_node(21, norm, &by_channel, &[floats(&[1, 2, 1], &[-1.0, 5.0])]);
}

#[test]
fn slices_clamp_and_run_backwards() {
    let x = floats(&[4], &[0.0, 1.0, 2.0, 3.0]);
    for (start, end, expected) in
        [(i64::MAX, i64::MIN, &[3.0, 1.0][..]), (-9, i64::MIN, &[0.0]), (-1, i64::MAX, &[3.0, 1.0])]
    {
        let inputs = [x.clone(), ints(&[start]), ints(&[end]), ints(&[-2])];
        let expected = [floats(&[expected.len()], expected)];
        check_node(13, node("Slice", "a b c _ d", "y"), &inputs, &expected);
    }
}

#[test]
fn a_triangle_may_end_at_any_diagonal() {
    let inputs = [floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), scalar(i64::MAX)];
    check_node(14, node("Trilu", "a b", "y").int("upper", 0), &inputs, &inputs[..1]);
    check_node(14, node("Trilu", "a b", "y"), &inputs, &[floats(&[2, 2], &[0.0; 4])]);
}

#[test]
fn a_resize_that_keeps_the_shape_is_a_copy() {
    let inputs = [floats(&[1, 1, 2], &[0.0, 4.0]), floats(&[3], &[1.0, 1.0, 1.25])];
    check_node(13, node("Resize", "a _ b", "y").text("mode", "linear"), &inputs, &inputs[..1]);
}

#[test]
fn products_take_vectors_diagonals_and_factors() {
    let (matrix, vector) = (floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), floats(&[2], &[1.0, 10.0]));
    let inputs = [matrix.clone(), vector.clone()];
    check_node(13, node("MatMul", "a b", "y"), &inputs, &[floats(&[2], &[21.0, 43.0])]);
    check_node(13, node("MatMul", "b a", "y"), &inputs, &[floats(&[2], &[31.0, 42.0])]);
    let einsum = node("Einsum", "a b", "y").text("equation", "ii, i");
    check_node(13, einsum, &inputs, &[scalar(41f32)]);
    let gemm = node("Gemm", "a b c", "y").int("transA", 1).float("alpha", 2.0).float("beta", 3.0);
    let expected = floats(&[2, 2], &[23.0, 58.0, 31.0, 70.0]);
    check_node(13, gemm, &[matrix.clone(), matrix, vector], &[expected]);
}

#[test]
fn lstm_gates_are_in_the_order_input_output_forget_cell() {
    // The input gate is open, the output gate half open, and the forget gate shut.
    let weights = floats(&[1, 4, 1], &[100.0, 0.0, -100.0, 0.5]);
    let (x, cell) = (floats(&[1, 1, 1], &[1.0]), floats(&[1, 1, 1], &[7.0]));
    let inputs = [x, weights, floats(&[1, 4, 1], &[0.0; 4]), cell];
    let cell = 0.5f32.tanh();
    let expected = [floats(&[1, 1, 1], &[0.5 * cell.tanh()]), floats(&[1, 1, 1], &[cell])];
    let lstm = node("LSTM", "a b c _ _ _ d", "_ y z");
    check_node(14, lstm.clone(), &inputs, &expected);
    check_node(14, lstm.float("clip", 1000.0), &inputs, &expected);
}

#[test]
fn a_backward_recurrence_starts_at_the_end_of_each_sequence() {
    let identity = attribute("activations", 8).bytes(9, "Relu");
    let rnn = node("RNN", "a b c _ d", "y z").text("direction", "reverse").with(identity);
    let (x, one) = (floats(&[2, 2, 1], &[1.0, 10.0, 2.0, 20.0]), floats(&[1, 1, 1], &[1.0]));
    let expected =
        [floats(&[2, 1, 2, 1], &[3.0, 10.0, 2.0, 0.0]), floats(&[1, 2, 1], &[3.0, 10.0])];
    check_node(14, rnn, &[x, one.clone(), one, tensor(&[2], &[2i32, 1])], &expected);
}

#[test]
fn grid_sample_knows_what_lies_outside() {
    // Positions -1, 0.5 and 2.5 of a row of two cells.
    let grid = floats(&[1, 1, 3, 2], &[-1.5, 0.0, 0.0, 0.0, 2.0, 0.0]);
    let inputs = [floats(&[1, 1, 1, 2], &[2.0, 4.0]), grid];
    for (outside, expected) in
        [("zeros", [0.0, 3.0, 0.0]), ("border", [2.0, 3.0, 4.0]), ("reflection", [2.0, 3.0, 3.0])]
    {
        let sample = node("GridSample", "a b", "y").text("padding_mode", outside);
        check_node(20, sample, &inputs, &[floats(&[1, 1, 1, 3], &expected)]);
    }
}

#[test]
fn a_fourier_transform_and_its_inverse() {
    let signal = [floats(&[1, 4, 1], &[1.0, 2.0, 3.0, 4.0])];
    let spectrum = [floats(&[1, 3, 2], &[10.0, 0.0, -2.0, 2.0, -2.0, 0.0])];
    let dft = node("DFT", "a", "y").int("onesided", 1);
    check_node(20, dft.clone(), &signal, &spectrum);
    check_node(20, dft.int("inverse", 1), &spectrum, &signal);
}

#[test]
fn frames_may_overlap_or_skip_samples() {
    let signal = floats(&[1, 8, 1], &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0]);
    // The transform of two samples is their sum and their difference.
    let skipping = [3.0, 0.0, -1.0, 0.0, 24.0, 0.0, -8.0, 0.0, 192.0, 0.0, -64.0, 0.0];
    let (stft, scalar) = (node("STFT", "a b _ c", "y"), |value: i64| tensor(&[], &[value]));
    let inputs = [signal.clone(), scalar(3), scalar(2)];
    check_node(17, stft.clone(), &inputs, &[floats(&[1, 3, 2, 2], &skipping)]);
    let first = [15.0, 0.0, -3.0, 6.0, -5.0, 0.0];
    let overlapping = [first, first.map(|part| 8.0 * part)].concat();
    check_node(17, stft, &[signal, scalar(3), scalar(4)], &[floats(&[1, 2, 3, 2], &overlapping)]);
}

#[test]
fn a_mel_band_narrower_than_a_bin_is_a_spike() {
    // All of the band's edges fall into bin 1.
    let inputs = [scalar(1i64), scalar(4i64), scalar(5000i64), scalar(1100f32), scalar(1200f32)];
    let expected = [floats(&[3, 1], &[0.0, 1.0, 0.0])];
    check_node(17, node("MelWeightMatrix", "a b c d e", "y"), &inputs, &expected);
}

#[test]
fn an_odd_exponent_stays_odd() {
    let power = node("Pow", "a b", "y");
    for (x, exponent) in [(floats(&[1], &[-1.0]), 16_777_217), (halves(&[1], &[-1.0]), 2049)] {
        check_node(18, power.clone(), &[x.clone(), ints(&[exponent])], &[x]);
    }
}

#[test]
fn a_limit_that_is_nan_is_ignored() {
    let (x, nan) = (floats(&[2], &[-1.0, 3.0]), scalar(f32::NAN));
    let inputs = [x, nan, scalar(2f32)];
    check_node(21, node("Clip", "a b c", "y"), &inputs, &[floats(&[2], &[-1.0, 2.0])]);
    check_node(21, node("Clip", "a c b", "y"), &inputs, &[floats(&[2], &[2.0, 3.0])]);
}

#[test]
fn a_crop_may_reach_into_the_other_side_s_padding() {
    let inputs = [floats(&[2], &[1.0, 2.0]), ints(&[-3, 4]), scalar(7f32)];
    check_node(18, node("Pad", "a b c", "y"), &inputs, &[floats(&[3], &[7.0; 3])]);
}

#[test]
fn a_pool_s_window_may_be_larger_than_its_input() {
    let x = [floats(&[1, 1, 2, 3], &[1.0, 2.0, 9.0, 3.0, 6.0, 9.0])];
    let pool = |operator, rows| {
        node(operator, "a", "y").ints("kernel_shape", &[rows, 2]).ints("strides", &[2, 2])
    };
    check_node(19, pool("MaxPool", 3), &x, &[floats(&[1, 1, 1, 1], &[6.0])]);
    check_node(19, pool("AveragePool", 3), &x, &[floats(&[1, 1, 1, 1], &[3.0])]);
    check_node(19, pool("MaxPool", 4), &x, &[floats(&[1, 1, 0, 1], &[])]);
}

#[test]
fn the_mean_of_nothing_is_zero() {
    let inputs = [floats(&[2, 0], &[]), ints(&[1])];
    check_node(18, node("ReduceMean", "a b", "y"), &inputs, &[floats(&[2, 1], &[0.0; 2])]);
}

#[test]
fn resized_integers_are_truncated() {
    let resize = node("Resize", "a _ _ b", "y").text("mode", "linear");
    let inputs = [tensor(&[1, 3], &[0i8, -11, 100]), ints(&[1, 7])];
    check_node(19, resize, &inputs, &[tensor(&[1, 7], &[0i8, -1, -6, -11, 36, 84, 100])]);
}

#[test]
fn a_sample_outside_the_picture_is_zero_whatever_the_edge_holds() {
    let picture = floats(&[1, 1, 1, 2], &[f32::NAN, 4.0]);
    let inputs = [picture, floats(&[1, 1, 2, 2], &[-5.0, -5.0, 1.0, 0.0])];
    for operator in ["GridSample", "com.microsoft::GridSample"] {
        check_node(20, node(operator, "a b", "y"), &inputs, &[floats(&[1, 1, 1, 2], &[0.0, 2.0])]);
    }
}

#[test]
fn a_centred_box_of_negative_size_suppresses_nothing() {
    let suppress = node("NonMaxSuppression", "a b c d", "y").int("center_point_box", 1);
    let boxes = floats(&[1, 2, 4], &[5.0, 5.0, -4.0, 4.0, 5.0, 5.0, 4.0, 4.0]);
    let inputs = [boxes, floats(&[1, 1, 2], &[0.9, 0.8]), ints(&[9]), floats(&[1], &[0.5])];
    check_node(21, suppress, &inputs, &[tensor(&[2, 3], &[0i64, 0, 0, 0, 0, 1])]);
}

#[test]
fn small_arguments_of_expm1_and_log1p_keep_their_digits() {
    let x = floats(&[3], &[1e-8, -1e-30, f32::INFINITY]);
    for operator in ["Expm1", "Log1p"] {
        let graph = Graph::default()
            .input("x", Float32, None)
            .constant("gains", floats(&[3], &[1e8, 1e30, 1.0]))
            .node(node(operator, "x", "small"))
            .node(node("Mul", "small gains", "y"))
            .output("y", Float32, None);
        check(
            graph.model(29),
            std::slice::from_ref(&x),
            &[floats(&[3], &[1.0, -1.0, f32::INFINITY])],
        );
    }
}

#[test]
fn a_cumulative_log_sum_neither_overflows_nor_loses_small_prefixes() {
    let (low, high) = (f32::NEG_INFINITY, f32::INFINITY);
    let x = floats(&[7], &[low, low, -200.0, 200.0, 200.0, high, high]);
    let sums = floats(&[7], &[low, low, -200.0, 200.0, 200.0 + LN_2, high, high]);
    check_node(29, node("LogCumSumExp", "a", "y"), &[x], &[sums]);
}

#[test]
fn a_scattered_mean_counts_the_original_and_rounds_down() {
    let scatter = node("ScatterElements", "a b c", "y").text("reduction", "mean");
    let inputs = [tensor(&[2], &[-100i8, 7]), ints(&[0, 0]), tensor(&[2], &[-100i8, -99])];
    check_node(29, scatter, &inputs, &[tensor(&[2], &[-100i8, 7])]);
}

#[test]
fn each_row_meets_the_groups_that_it_selects() {
    let (weights, biases) =
        (floats(&[3, 1, 1], &[2.0, 3.0, 4.0]), floats(&[3, 1], &[0.0, 0.5, 0.25]));
    let product = node("GroupedMatMul", "a b c d", "y");
    for (selected, expected) in
        [(&[2i64, 0][..], &[4.25, 20.0][..]), (&[2, 1, 0, 2], &[4.25, 3.5, 20.0, 40.25])]
    {
        let (x, count) = (floats(&[2, 1], &[1.0, 10.0]), selected.len() / 2);
        let inputs = [x, weights.clone(), tensor(&[2, count], selected), biases.clone()];
        check_node(29, product.clone(), &inputs, &[floats(&[2, count, 1], expected)]);
    }
}

#[test]
fn the_phase_of_a_negative_real_bin_is_pi() {
    let phase = |source| {
        Graph::default()
            .input("signal", Float32, None)
            .constant("zero", scalar(0f32))
            .constant("pi", scalar(PI))
            .node(source)
            .node(node("Split", "spectrum", "re im").int("axis", -1).int("num_outputs", 2))
            .node(node("Div", "im re", "ratio"))
            .node(node("Atan", "ratio", "angle"))
            .node(node("Add", "angle pi", "above"))
            .node(node("Sub", "angle pi", "below"))
            .node(node("Greater", "im zero", "is_above"))
            .node(node("Less", "re zero", "is_left"))
            .node(node("Where", "is_above above below", "left"))
            .node(node("Where", "is_left left angle", "y"))
            .output("y", Float32, None)
            .model(20)
    };
    let transform = node("DFT", "signal", "spectrum").int("onesided", 1);
    // The second signal has an empty bin.
    let signals = floats(&[2, 2, 1], &[-3.0, 1.0, 1.0, 1.0]);
    check(phase(transform), &[signals], &[floats(&[2, 2, 1], &[PI, PI, 0.0, 0.0])]);
    // Anywhere else the file means what it says.
    let given = node("Identity", "signal", "spectrum");
    check(phase(given), &[floats(&[2], &[-3.0, 0.0])], &[floats(&[1], &[-PI])]);
}

#[test]
fn padding_never_has_the_index_of_a_maximum() {
    let pool = node("MaxPool", "a", "y z").ints("kernel_shape", &[2]).ints("pads", &[1, 0]);
    let expected = [floats(&[1, 1, 2], &[f32::NEG_INFINITY; 2]), tensor(&[1, 1, 2], &[0i64, 0])];
    check_node(12, pool, &expected[..1], &expected);
}

#[test]
fn a_sequence_without_steps_ends_in_zeros() {
    let one = floats(&[1, 1, 1], &[1.0]);
    let inputs = [one, tensor(&[1], &[0i32])];
    check_node(14, node("RNN", "a a a _ b a", "_ y"), &inputs, &[floats(&[1, 1, 1], &[0.0])]);
}

/// Against the definition, in which each input adds its products with all taps to the output.
#[test]
fn a_transposed_convolution_of_volumes() {
    let mut rng = fastrand::Rng::with_seed(0);
    let cells = |[d, h, w]: [usize; 3]| (0..d * h * w).map(move |i| [i / w / h, i / w % h, i % w]);
    for _ in 0..60 {
        let [size, kernel, strides, dilations] =
            [4, 4, 3, 2].map(|most| [0; 3].map(|_| rng.usize(1..=most)));
        let [batch, groups, depth, width] = [0; 4].map(|_| rng.usize(1..=2));
        let extra = strides.map(|stride| rng.usize(..stride));
        let full = [0, 1, 2]
            .map(|i| (size[i] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 + extra[i]);
        let [before, after] = [0; 2].map(|_| full.map(|full| rng.usize(..full.div_ceil(2))));
        let output = [0, 1, 2].map(|i| full[i] - before[i] - after[i]);
        let (channels, filters) = (groups * depth, groups * width);
        let shapes =
            [([batch, channels], size), ([channels, width], kernel), ([batch, filters], output)]
                .map(|(front, back)| [&front[..], &back].concat());
        let [inputs, taps, outputs] = [size, kernel, output].map(|it| it.iter().product::<usize>());
        let [x, weights, bias] = [batch * channels * inputs, channels * width * taps, filters]
            .map(|count| Vec::from_iter((0..count).map(|_| f32::from(rng.i8(-9..=9)))));

        let mut y =
            Vec::from_iter((0..batch * filters * outputs).map(|i| bias[i / outputs % filters]));
        for [image, channel, place] in cells([batch, channels, width]) {
            let x = &x[(image * channels + channel) * inputs..];
            let y = &mut y[(image * filters + channel / depth * width + place) * outputs..];
            for (from, x) in cells(size).zip(x) {
                for (tap, weight) in cells(kernel).zip(&weights[(channel * width + place) * taps..])
                {
                    let to = [0, 1, 2].map(|i| {
                        (from[i] * strides[i] + tap[i] * dilations[i]).wrapping_sub(before[i])
                    });
                    if (0..3).all(|i| to[i] < output[i]) {
                        y[(to[0] * output[1] + to[1]) * output[2] + to[2]] += x * weight;
                    }
                }
            }
        }
        let signed = |sizes: &[usize]| Vec::from_iter(sizes.iter().map(|&size| size as i64));
        let conv = node("ConvTranspose", "a b c", "y")
            .int("group", groups as i64)
            .ints("strides", &signed(&strides))
            .ints("dilations", &signed(&dilations))
            .ints("pads", &signed(&[before, after].concat()))
            .ints("output_padding", &signed(&extra));
        let operands =
            [floats(&shapes[0], &x), floats(&shapes[1], &weights), floats(&[filters], &bias)];
        check_node(11, conv, &operands, &[floats(&shapes[2], &y)]);
    }
}

#[test]
fn celu_bends_the_negative_side_whatever_the_sign_of_alpha() {
    for (alpha, bent) in [(2.0, 2.0 * (-1f32).exp_m1()), (-2.0, -2.0 * 1f32.exp_m1())] {
        let (x, y) = (floats(&[3], &[-2.0, 0.0, 3.0]), floats(&[3], &[bent, 0.0, 3.0]));
        check_node(13, node("Celu", "a", "y").float("alpha", alpha), &[x], &[y]);
    }
}
