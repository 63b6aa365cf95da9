//! Codes that are packed into words, and weights in GGUF's blocks.

use fastrand::Rng;
use tenon_graph::f16;

use crate::write::{floats, node, scalar, tensor};
use crate::{assert_mentions, check_node, failure, single};

#[test]
fn codes_are_a_stream_of_bits() {
    let mut random = Rng::with_seed(1);
    for (radix, digits, width) in [(2u64, 1, 1), (8, 1, 3), (3, 5, 8), (3, 39, 62), (255, 7, 56)] {
        let codes = Vec::from_iter((0..45).map(|_| random.u64(..radix) as u8));
        let number =
            |group: &[u8]| group.iter().rfold(0, |sum, &code| sum * radix + u64::from(code));
        let fields = codes.chunks(digits).map(number);
        let bits = Vec::from_iter(fields.flat_map(|n| (0..width).map(move |bit| n >> bit & 1)));
        let word = |bits: &[u64]| bits.iter().rfold(0, |word, bit| word << 1 | bit);
        let bytes = Vec::from_iter(bits.chunks(8).map(|bits| word(bits) as u8));
        let words = Vec::from_iter(bits.chunks(32).map(|bits| word(bits) as u32));

        let codes = [tensor(&[codes.len()], &codes)];
        let with = |operator, inputs| {
            node(operator, inputs, "y").int("radix", radix as i64).int("group_size", digits as i64)
        };
        for (code, packed) in
            [(2, tensor(&[bytes.len()], &bytes)), (12, tensor(&[words.len()], &words))]
        {
            check_node(
                29,
                with("Pack", "a").int("output_type", code),
                &codes,
                std::slice::from_ref(&packed),
            );
            check_node(29, with("Unpack", "a b"), &[packed, scalar(45i64)], &codes);
        }
    }
}

fn check_block(format: &str, block: &[&[u8]], expected: &[f32]) {
    let (bytes, shape) = (block.concat(), [expected.len()]);
    let dequantize = |input| {
        node("DequantizePacked", input, "y")
            .text("format", format)
            .ints("shape", &[shape[0] as i64])
    };
    let inputs = [scalar(0f32), tensor(&[bytes.len()], &bytes)];
    check_node(29, dequantize("b"), &inputs, &[floats(&shape, expected)]);
}

#[test]
fn low_nibbles_come_before_high_ones() {
    let (half, codes) =
        (f16::from_f32(0.5).to_le_bytes(), Vec::from_iter((0..16).map(|i| 0x90 + i)));
    let expected = Vec::from_iter((0..32).map(|i| if i < 16 { (i - 8) as f32 / 2.0 } else { 0.5 }));
    check_block("gguf:q4_0", &[&half, &codes], &expected);
    // The fifth bits are a little-endian word. Here only the last element has one.
    let mut expected = Vec::from_iter(expected.iter().map(|value| value + 4.5));
    expected[31] += 8.0;
    check_block("gguf:q5_1", &[&half, &half, &[0, 0, 0, 0x80], &codes], &expected);
}

#[test]
fn the_later_parts_of_a_k_block_borrow_bits_for_their_scales() {
    let one = f16::ONE.to_le_bytes();
    let scales = [0x41, 2, 3, 4, 0x80, 0, 0, 1, 0x15, 6, 7, 8];
    // Each part is scale * code - minimum, with codes of 1 in even parts and 2 in odd ones.
    let parts = [1.0, 4.0, 3.0, 7.0, 21.0 - 33.0, 12.0, 7.0, 16.0];
    let expected = Vec::from_iter(parts.into_iter().flat_map(|value| [value; 32]));
    check_block("gguf:q4_k", &[&one, &one, &scales, &[0x21; 128]], &expected);
}

#[test]
fn bytes_that_do_not_fill_the_shape_are_refused() {
    let dequantize =
        node("DequantizePacked", "a", "y").text("format", "gguf:q8_0").ints("shape", &[32]);
    let inputs = [tensor(&[33], &[0u8; 33])];
    let file = single(dequantize, &inputs, &[scalar(0f32)], false).model(29);
    assert_mentions(&failure(file, &inputs), &["uint8[34]", "uint8[33]"]);
}
