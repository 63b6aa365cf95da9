//! Attention and ONNX Runtime's fused operators. Queries of zero attend evenly to what they see.

use crate::check_node;
use crate::write::{floats, node, tensor};

#[test]
fn causal_attention_is_aligned_to_the_first_key_unless_there_is_a_past() {
    let column = |values: &[f32]| floats(&[1, 1, values.len(), 1], values);
    let inputs = [column(&[0.0; 2]), column(&[0.0; 3]), column(&[2.0, 4.0, 9.0])];
    let attention = node("Attention", "a b c", "y").int("is_causal", 1);
    check_node(23, attention, &inputs, &[column(&[2.0, 3.0])]);

    let inputs = [column(&[0.0; 2]), column(&[4.0, 9.0]), column(&[2.0])];
    let attention = node("Attention", "a b b _ c c", "y _ z").int("is_causal", 1);
    check_node(23, attention, &inputs, &[column(&[3.0, 5.0]), column(&[2.0, 4.0, 9.0])]);
}

#[test]
fn a_padding_mask_holds_lengths_or_flags() {
    let (x, weights) = (floats(&[1, 3, 1], &[2.0, 4.0, 9.0]), floats(&[1, 3], &[0.0, 0.0, 1.0]));
    for (mask, mean) in [
        (tensor(&[1], &[2i32]), 3.0),
        (tensor(&[2], &[3i32, 1]), 6.5),
        (tensor(&[1, 3], &[1i32, 0, 1]), 5.5),
    ] {
        let attention = node("com.microsoft::Attention", "a b _ c", "y").int("num_heads", 1);
        let inputs = [x.clone(), weights.clone(), mask];
        check_node(17, attention, &inputs, &[floats(&[1, 3, 1], &[mean; 3])]);
    }
}

#[test]
fn grouped_attention_writes_into_a_cache_that_has_room_to_spare() {
    let attention = node("com.microsoft::GroupQueryAttention", "a b b c c d e", "y _ z")
        .int("num_heads", 2)
        .int("kv_num_heads", 1);
    let inputs = [
        floats(&[1, 1, 2], &[0.0; 2]),
        floats(&[1, 1, 1], &[4.0]),
        floats(&[1, 1, 3, 1], &[2.0, 99.0, 99.0]),
        tensor(&[1], &[1i32]),
        tensor(&[], &[2i32]),
    ];
    let expected = [floats(&[1, 1, 2], &[3.0; 2]), floats(&[1, 1, 3, 1], &[2.0, 4.0, 0.0])];
    check_node(17, attention, &inputs, &expected);
}

#[test]
fn rotation_pairs_halves_or_neighbours() {
    let x = floats(&[1, 1, 1, 4], &[1.0, 2.0, 3.0, 4.0]);
    let quarter_turn = [x, floats(&[1, 1, 2], &[0.0; 2]), floats(&[1, 1, 2], &[1.0; 2])];
    for (interleaved, expected) in [(0, [-3.0, -4.0, 1.0, 2.0]), (1, [-2.0, 1.0, -4.0, 3.0])] {
        let rotary = node("RotaryEmbedding", "a b c", "y").int("interleaved", interleaved);
        check_node(23, rotary, &quarter_turn, &[floats(&[1, 1, 1, 4], &expected)]);
    }
}

#[test]
fn skip_normalization_also_gives_its_sum() {
    let pair = |values: [f32; 2]| floats(&[2], &values);
    let row = |values: [f32; 2]| floats(&[1, 1, 2], &values);
    let inputs =
        [row([1.0, 2.0]), row([0.0, 2.0]), pair([2.0, 3.0]), pair([10.0, 20.0]), pair([0.0, 3.0])];
    let norm = node("com.microsoft::SkipLayerNormalization", "a b c d e", "y _ _ z");
    check_node(17, norm, &inputs, &[row([8.0, 23.0]), row([1.0, 7.0])]);
    let norm = node("com.microsoft::SkipSimplifiedLayerNormalization", "a b c e", "y _ _ z");
    check_node(17, norm, &inputs, &[row([0.4, 4.2]), row([1.0, 7.0])]);
}
