use std::f64::consts::LN_2;

use tenon::graph::layers::{Attention, CellActivation, Gru, Lstm, Rotary};

use crate::support::{Quantized, check, check_all, empty, floats, tensor};

#[test]
fn attention_weighs_values_by_scaled_scores() {
    let (queries, keys) = (floats([1, 1, 2, 1], &[0.0, LN_2]), floats([1, 1, 3, 1], &[0, 2, 4]));
    let values = floats([1, 1, 3, 1], &[21, 42, 0]);
    let operands =
        [&queries, &keys, &values, &floats([1, 1, 1, 3], &[0.0, f64::NEG_INFINITY, 0.0])];
    let op = Attention::new().scale(0.5);
    // The second query's weights are as 1 to 2 to 4.
    check(op.clone(), &operands[..3], &floats([1, 1, 2, 1], &[21, 15]));
    check(op.clone().causal(true), &operands[..3], &floats([1, 1, 2, 1], &[31.5, 15.0]));
    check(op, &operands, &floats([1, 1, 2, 1], &[10.5, 4.2]));
}

#[test]
fn neighbouring_heads_share_a_group() {
    let operands = [
        &floats([1, 4, 1, 1], &[1; 4]),
        &floats([1, 2, 1, 1], &[1; 2]),
        &floats([1, 2, 1, 1], &[3, 5]),
    ];
    check(Attention::new(), &operands, &floats([1, 4, 1, 1], &[3, 3, 5, 5]));
}

/// All scores are equal, so a result is the mean of the values that its query sees.
#[test]
fn counts_and_windows_choose_the_keys() {
    let nan = f64::NAN;
    let (queries, keys) = (floats([1, 1, 2, 1], &[0, 0]), floats([1, 1, 4, 1], &[1., 2., 3., nan]));
    let values = floats([1, 1, 4, 1], &[3.0, 9.0, 24.0, nan]);
    let run = |op: Attention, count: i32, expected: [f64; 2]| {
        let operands = [&queries, &keys, &values, &tensor([1], &[count])];
        check(op.counted(true), &operands, &floats([1, 1, 2, 1], &expected));
    };
    run(Attention::new(), 3, [12.0, 12.0]);
    run(Attention::new().causal(true), 3, [6.0, 12.0]);
    run(Attention::new().causal(true).window(2), 3, [6.0, 16.5]);
    run(Attention::new().window(1), 3, [16.5, 24.0]);
    run(Attention::new().causal(true), 1, [nan, 3.0]);
    run(Attention::new().causal(true).zeroes_nan_weights(true), 1, [0.0, 3.0]);
    run(Attention::new(), -4, [nan, nan]);
    run(Attention::new().causal(true), 99, [12.0, nan]);
}

/// The cap turns scores of 1000 and -1000 into `ln 2` and `-ln 2`, and the mask comes after it.
#[test]
fn a_soft_cap_bounds_the_scores() {
    let (query, keys) = (floats([1, 1, 1, 1], &[10]), floats([1, 1, 2, 1], &[100, -100]));
    let (values, mask) = (floats([1, 1, 2, 1], &[5, 20]), floats([1, 1, 1, 2], &[0.0, 2.0 * LN_2]));
    let op = Attention::new().soft_cap(LN_2 as f32);
    check(op.clone(), &[&query, &keys, &values], &floats([1; 4], &[8]));
    check(op, &[&query, &keys, &values, &mask], &floats([1; 4], &[12.5]));
}

/// The first pair turns by a quarter, the second by a half, and the last element stays.
#[test]
fn rotary_turns_pairs() {
    let (cosines, sines) = (floats([1, 1, 2], &[0, -1]), floats([1, 1, 2], &[1, 0]));
    let operands = [&floats([1, 1, 1, 5], &[1, 2, 3, 4, 5]), &cosines, &sines];
    check(Rotary::new(), &operands, &floats([1, 1, 1, 5], &[-3, -2, 1, -4, 5]));
    check(Rotary::new().interleaved(true), &operands, &floats([1, 1, 1, 5], &[-2, 1, -3, -4, 5]));
}

/// The gates stand at 1/2, 1/4 and 3/4, so `cell = cell / 4 + (x + hidden) / 2`.
#[test]
fn lstm_carries_its_state_either_way() {
    let ln_3 = 3f64.ln();
    let (weights, bias) = (floats([4, 1], &[0, 0, 1, 0]), floats([4], &[0.0, -ln_3, 0.0, ln_3]));
    let state = |value: f64| floats([1, 1], &[value]);
    let (hidden, cell) = (state(2.0), state(8.0));
    let run = |op: Lstm, steps: &[f64], results: &[f64], last: [f64; 2]| {
        let shape = [steps.len(), 1, 1];
        let operands = [&floats(shape, steps), &hidden, &cell, &weights, &weights, &bias];
        let op = op.activation(CellActivation::Identity);
        check_all(op, &operands, &[&floats(shape, results), &state(last[0]), &state(last[1])]);
    };
    run(Lstm::new(), &[2.0, 11.0], &[3.0, 6.0], [6.0, 8.0]);
    run(Lstm::new().reverse(true), &[11.0, 2.0], &[6.0, 3.0], [6.0, 8.0]);
    run(Lstm::new().cell_clip(6.0), &[2.0, 11.0], &[3.0, 4.5], [4.5, 6.0]);
    run(Lstm::new().gate_clip(5.0), &[2.0, 11.0], &[3.0, 2.625], [2.625, 3.5]);
    let operands = [&empty([0, 1, 1]), &hidden, &cell, &weights, &weights, &bias];
    check_all(Lstm::new(), &operands, &[&empty([0, 1, 1]), &hidden, &cell]);
}

#[test]
fn the_integer_lstm_scales_its_biases() {
    let x = tensor([1, 1, 1], &[14i8]).scaled(0.25, 10);
    let hidden = |shape: &[usize], value: i8| tensor(shape, &[value]).scaled(0.125, -3);
    let cell = |value: i16| tensor([1, 1], &[value]).scaled(1.0 / 2048.0, 0);
    let weights = tensor([3, 1], &[0i8, 2, 0]).scaled(0.5, 0);
    let (bias, projection) = (tensor([3], &[0, 4, 0]), tensor([1, 1], &[8i8]).scaled(0.5, 0));
    // The cell gate is 1 + 0.5 + 0.5, the cell (1 + 2) / 2, and the projection 4 * 0.75 + 0.25.
    let operands = [
        &x,
        &hidden(&[1, 1], 1),
        &cell(2048),
        &weights,
        &weights,
        &bias,
        &projection,
        &tensor([1], &[64]),
    ];
    let op = Lstm::new().coupled_gates(true).projection(true).activation(CellActivation::Identity);
    check_all(op, &operands, &[&hidden(&[1, 1, 1], 23), &hidden(&[1, 1], 23), &cell(3072)]);
}

/// The update gate stands at 1/4 and the reset gate at 1/2. The candidate's weights are 1, and its
/// recurrent bias is 4.
#[test]
fn a_gru_resets_before_or_after_its_product() {
    let weights = floats([3, 1], &[0, 0, 1]);
    let operands = [
        &floats([2, 1, 1], &[2, 6]),
        &floats([1, 1], &[8]),
        &weights,
        &weights,
        &floats([3], &[-(3f64.ln()), 0.0, 0.0]),
        &floats([3], &[0, 0, 4]),
    ];
    let op = Gru::new().activation(CellActivation::Identity);
    for (op, results, last) in [
        (op.clone(), [9.5, 13.4375], 13.4375),
        (op.clone().reset_after(true), [8.0, 11.0], 11.0),
        (op.clone().reset_after(true).reverse(true), [9.875, 11.0], 9.875),
        (op.clip(9.0), [8.75, 8.9375], 8.9375),
    ] {
        check_all(op, &operands, &[&floats([2, 1, 1], &results), &floats([1, 1], &[last])]);
    }
}

/// Without gates and with weights of 1, the state is a running sum.
#[test]
fn steps_beyond_a_length_keep_the_state_and_give_zeros() {
    let (one, zero) = (floats([1, 1], &[1]), floats([1], &[0]));
    let (x, hidden) = (floats([2, 3, 1], &[1, 1, 1, 2, 2, 2]), floats([3, 1], &[10, 20, 30]));
    let operands = [&x, &hidden, &tensor([3], &[5i32, 1, -1]), &one, &one, &zero, &zero];
    let op = Gru::new().ungated(true).activation(CellActivation::Identity).lengths(true);
    let last = floats([3, 1], &[13, 21, 30]);
    check_all(op.clone(), &operands, &[&floats([2, 3, 1], &[11, 21, 0, 13, 0, 0]), &last]);
    check_all(op.reverse(true), &operands, &[&floats([2, 3, 1], &[13, 21, 0, 12, 0, 0]), &last]);
}
