//! Which keys a query sees. Queries of zero attend evenly to those, so a result is their mean.

use tenon_graph::Tensor;

use crate::check_node;
use crate::write::{flags, floats, ints, node, scalar, tensor};

const NAN: f32 = f32::NAN;

/// One head, with one number for each step.
fn steps(values: &[f32]) -> Tensor {
    floats(&[1, 1, values.len(), 1], values)
}

#[test]
fn causal_queries_are_the_last_of_a_static_cache_s_filled_keys() {
    let (keys, values) = (steps(&[0.0, 0.0, 0.0, NAN]), steps(&[2.0, 4.0, 9.0, NAN]));
    for softcap in [0.0, 5.0] {
        let attention =
            node("Attention", "a b c _ _ _ d", "y").int("is_causal", 1).float("softcap", softcap);
        for (filled, expected) in [(3, &[5.0][..]), (3, &[3.0, 5.0]), (1, &[0.0, 2.0]), (0, &[0.0])]
        {
            let queries = steps(&vec![0.0; expected.len()]);
            let inputs = [queries, keys.clone(), values.clone(), ints(&[filled])];
            check_node(24, attention.clone(), &inputs, &[steps(expected)]);
        }
    }
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() {
    let inputs = |mask| [steps(&[0.0; 2]), steps(&[2.0, 4.0]), mask];
    let hidden = f32::NEG_INFINITY;
    for mask in [flags(&[2, 2], &[0, 0, 1, 1]), floats(&[2, 2], &[hidden, hidden, 0.0, 0.0])] {
        let y = steps(&[0.0, 3.0]);
        check_node(
            23,
            node("Attention", "a a b c", "y"),
            &inputs(mask.clone()),
            std::slice::from_ref(&y),
        );
        let shown = node("Attention", "a a b c", "y _ _ z").int("qk_matmul_output_mode", 3);
        let weights = floats(&[1, 1, 2, 2], &[0.0, 0.0, 0.5, 0.5]);
        check_node(23, shown, &inputs(mask), &[y, weights]);
    }
    // Left padding: the first query's only causal key is padding.
    let causal = node("Attention", "a a b c", "y").int("is_causal", 1);
    check_node(23, causal, &inputs(flags(&[2], &[0, 1])), &[steps(&[0.0, 4.0])]);
}

#[test]
fn a_hidden_key_may_hold_anything() {
    let (keys, values) = ([0.0, NAN, 0.0], [2.0, f32::INFINITY, 4.0]);
    let inputs = [steps(&[0.0]), steps(&keys), steps(&values), flags(&[3], &[1, 0, 1])];
    for softcap in [0.0, 5.0] {
        let attention = node("Attention", "a b c d", "y").float("softcap", softcap);
        check_node(23, attention, &inputs, &[steps(&[3.0])]);
    }
    let row = |values: &[f32]| floats(&[1, values.len(), 1], values);
    let padded = node("com.microsoft::MultiHeadAttention", "a b c _ d", "y").int("num_heads", 1);
    let inputs = [row(&[0.0]), row(&keys), row(&values), tensor(&[1, 3], &[1i32, 0, 1])];
    check_node(17, padded, &inputs, &[row(&[3.0])]);
}

#[test]
fn a_window_bounds_each_side() {
    let inputs = [steps(&[0.0; 3]), steps(&[2.0, 4.0, 9.0])];
    for (left, right, expected) in
        [(1, 0, [2.0, 3.0, 6.5]), (0, -1, [5.0, 6.5, 9.0]), (-1, 1, [3.0, 5.0, 5.0])]
    {
        let attention = node("Attention", "a a b", "y")
            .int("left_window_size", left)
            .int("right_window_size", right);
        check_node(25, attention, &inputs, &[steps(&expected)]);
    }
}

#[test]
fn a_first_prompt_counts_on_from_its_first_position() {
    let attention = node("com.microsoft::GroupQueryAttention", "a a a _ _ b c d e f", "_ y")
        .int("num_heads", 1)
        .int("kv_num_heads", 1)
        .int("do_rotary", 1)
        .text("k_quant_type", "NONE")
        .float("qk_norm_epsilon", 1e-6);
    // Each position's "cosine" is its number, which the stored keys then show.
    let (cos, sin) = (floats(&[4, 1], &[0.0, 1.0, 2.0, 3.0]), floats(&[4, 1], &[0.0; 4]));
    let (x, positions) = (floats(&[1, 2, 2], &[1.0; 4]), tensor(&[1, 2], &[2i64, 0]));
    let inputs = [x, tensor(&[1], &[1i32]), scalar(2i32), cos, sin, positions];
    check_node(21, attention, &inputs, &[floats(&[1, 1, 2, 2], &[2.0, 2.0, 3.0, 3.0])]);
}

#[test]
fn the_unused_part_of_a_grouped_query_cache_is_cleared() {
    let attention = node("com.microsoft::GroupQueryAttention", "a a b c c d e", "y _ z")
        .int("num_heads", 1)
        .int("kv_num_heads", 1);
    let (query, value) = (floats(&[1, 1, 1], &[0.0]), floats(&[1, 1, 1], &[4.0]));
    let inputs = [query, value, steps(&[2.0, NAN, NAN]), tensor(&[1], &[1i32]), scalar(3i32)];
    check_node(21, attention, &inputs, &[floats(&[1, 1, 1], &[3.0]), steps(&[2.0, 4.0, 0.0])]);
}
