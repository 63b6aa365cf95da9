//! Each field that changes what an operator means is honoured or refused. The values are LiteRT's.

use crate::flat::Field::{self, Byte, Bytes, Child, Floats, Int, Ints};
use crate::writer::{
    COMPLEX64, File, INT4, INT8, INT32, Operator, Spec, Subgraph, UINT8, builtin, float, floats,
    ints, tensor,
};
use crate::{check, check_all, code, failure, import};

#[track_caller]
fn assert_refused(file: impl Into<File>, reason: &str) {
    let error = failure(file);
    assert!(error.contains(reason), "{error}");
}

fn unary(operator: Operator, input: Spec) -> Subgraph {
    Subgraph::single(operator, &[input], &[float(&[])])
}

#[test]
fn a_version_from_the_future_is_refused() {
    let tanh = |version| unary(builtin(code::TANH).in_code(2, Int(version)), float(&[1]));
    check(tanh(3), &[&[0.]], &[1], &[0.]);
    assert_refused(tanh(4), "TANH: it has version 4, and Tenon knows it up to 3");
    assert_refused(unary(builtin(code::SHAPE).in_code(2, Int(2)), float(&[1])), "up to 1");
}

#[test]
fn an_unknown_field_is_refused_wherever_it_is_set() {
    let (tanh, x) = (|| builtin(code::TANH), || float(&[1]).named("x"));
    let add = |options: &[Field]| {
        Subgraph::single(builtin(code::ADD).options(11, options), &[x(), x()], &[x()])
    };
    check(add(&[Byte(0), Byte(0)]), &[&[1.], &[2.]], &[1], &[3.]);
    let quantization = Child(vec![(2, Floats(vec![1.])), (7, Int(1))]);
    for (graph, reason) in [
        (add(&[Byte(0), Byte(0), Byte(1)]), "ADD: field 2 of its options is set"),
        (unary(tanh().options(250, &[Int(1)]), x()), "field 0 of its options"),
        (unary(tanh().with(14, Int(1)), x()), "field 14 of its node"),
        (unary(tanh().in_code(4, Int(1)), x()), "field 4 of its operator code"),
        (unary(tanh(), x().with(11, Int(1))), "`x` sets field 11 of its declaration"),
        (unary(tanh(), x().with(4, quantization)), "`x` sets field 7 of its quantization"),
    ] {
        assert_refused(graph, reason);
    }
}

#[test]
fn the_options_of_another_operator_are_passed_over() {
    let with_relu = |kind| {
        let add = builtin(code::ADD).options(kind, &[Byte(1)]);
        Subgraph::single(add, &[float(&[1]), floats(&[1], &[-3.])], &[float(&[1])])
    };
    check(with_relu(11), &[&[1.]], &[1], &[0.]);
    check(with_relu(21), &[&[1.]], &[1], &[-2.]);
}

#[test]
fn a_quant_spec_is_refused() {
    let product = |spec: &[u8]| {
        let options = [vec![Byte(0); 5], vec![Bytes(spec.into())]].concat();
        let operands = [float(&[1, 1]), floats(&[1, 1], &[2.])];
        let operator = builtin(code::FULLY_CONNECTED).options(8, &options);
        Subgraph::single(operator, &operands, &[float(&[])])
    };
    check(product(b""), &[&[3.]], &[1, 1], &[6.]);
    assert_refused(product(b"any"), "FULLY_CONNECTED: a quant_spec is not implemented");
}

#[test]
fn compressed_weights_are_refused() {
    let graph = unary(builtin(code::TANH), float(&[1]));
    let file = File { metadata: vec![("COMPRESSION_METADATA", vec![0])], ..graph.into() };
    assert!(import(file).unwrap_err().to_string().contains("compressed for TFLite Micro"));
}

/// Dequantizes `[[1, 2, 3, 4], [0, 0, -1, 2]]` with the scales 1, 2, 3 and 4, which are tensor 1.
fn blocks(first: Spec, details: Vec<(u16, Field)>) -> Subgraph {
    let mut g = Subgraph::default();
    g.tensor(first);
    g.tensor(floats(&[4], &[1., 2., 3., 4.]));
    g.tensor(floats(&[4], &[-0.5, 0.25, 1., 0.]));
    let details = Child([vec![(0, Int(1))], details].concat());
    let weights = tensor(INT4, &[2, 4]).with(4, Child(vec![(4, Byte(2)), (5, details)]));
    let weights = g.tensor(weights.data(&[0x21u8, 0x43, 0x00, 0x2f]));
    let y = g.apply(builtin(code::DEQUANTIZE), &[weights], float(&[]));
    g.returning(&[y])
}

#[test]
fn blocks_have_their_zero_points() {
    let ones = || tensor(INT8, &[4]).data(&[1i8; 4]);
    let (plain, shifted) = ([1., 2., 6., 8., 0., 0., -4., 8.], [0., 1., 4., 6., -3., -3., -8., 4.]);
    let (in_rows, in_columns) = (|| (3, Ints(vec![1, 2])), (3, Ints(vec![2, 1])));
    for (first, details, expected) in [
        (ones(), vec![(1, Int(-1)), in_rows()], plain),
        // A field that is left out is 0, which names a tensor.
        (ones(), vec![in_rows()], shifted),
        (float(&[4]), vec![(2, Int(2))], plain),
        (ones(), vec![(1, Int(2)), in_rows()], [1.5, 2.5, 5.5, 7.5, -3., -3., -4., 8.]),
        (ones(), vec![(1, Int(2)), in_columns], [1.5, 3.5, 6., 16., 0.5, -0.5, -6., 8.]),
    ] {
        check(blocks(first, details), &[], &[2, 4], &expected);
    }
    assert_refused(blocks(ones(), vec![(3, Ints(vec![2]))]), "do not have its rank");
    assert_refused(blocks(ones(), vec![in_rows(), (4, Int(1))]), "field 4 of its blocks");
}

#[test]
fn a_symmetric_uint8_table_holds_int8() {
    for (scales, expected) in [(&[2.][..], [-112., 6.]), (&[2., 0.5], [-28., 1.5])] {
        let table = tensor(UINT8, &[2, 2]).scales(0, scales, 0).data(&[0u8, 1, 200, 3]);
        let operands = [tensor(INT32, &[1]), table];
        let graph = Subgraph::single(builtin(code::EMBEDDING_LOOKUP), &operands, &[float(&[])]);
        check(graph, &[&[1.]], &[1, 2], &expected);
    }
}

#[test]
fn an_offset_end_counts_from_where_the_slice_starts() {
    let slice = |begin_mask, [begin, length, step]: [i32; 3]| {
        let options = [Int(begin_mask), Int(0), Int(0), Int(0), Int(0), Byte(1)];
        let operands =
            [float(&[5]), ints(&[1], &[begin]), ints(&[1], &[length]), ints(&[1], &[step])];
        let operator = builtin(code::STRIDED_SLICE).options(32, &options);
        Subgraph::single(operator, &operands, &[float(&[])])
    };
    for (begin_mask, bounds, expected) in [
        (0, [-2, 2, 1], &[3., 4.][..]),
        (0, [-4, 3, 2], &[1., 3.]),
        (0, [-1, -2, -1], &[4., 3.]),
        (1, [3, 2, 1], &[0., 1.]),
        (0, [3, -1, 1], &[]),
    ] {
        check(slice(begin_mask, bounds), &[&[0., 1., 2., 3., 4.]], &[expected.len()], expected);
    }
    assert_refused(slice(0, [4, 2, 1]), "it takes 2 elements where the axis has 1");
}

#[test]
fn floor_division_floors_the_exact_quotient() {
    let operands = [float(&[2]), floats(&[2], &[0.1, 0.2])];
    let graph = Subgraph::single(builtin(code::FLOOR_DIV), &operands, &[float(&[])]);
    check(graph, &[&[1., 6.]], &[2], &[9., 29.]);
}

#[test]
fn a_cast_keeps_the_real_part_or_adds_a_zero_imaginary_one() {
    let (mut g, complex) = (Subgraph::default(), || tensor(COMPLEX64, &[]));
    let (x, lengths) = (g.input(float(&[1, 3])), g.tensor(ints(&[2], &[1, 4])));
    let z = g.apply(builtin(code::RFFT2D), &[x, lengths], complex());
    let z = g.apply(builtin(code::CAST), &[z], complex());
    let real = g.apply(builtin(code::CAST), &[z], float(&[]));
    let shape = g.apply(builtin(code::SHAPE), &[z], tensor(INT32, &[2]));
    let widened = g.apply(builtin(code::CAST), &[x], complex());
    let difference = g.apply(builtin(code::SUB), &[z, widened], complex());
    let parts = [code::REAL, code::IMAG].map(|it| g.apply(builtin(it), &[difference], float(&[])));
    // The bins of [5, 4, 2, 0] are 11, 3 - 4i and 3.
    check_all(
        g.returning(&[real, shape, parts[0], parts[1]]),
        &[&[5., 4., 2.]],
        &[
            (&[1, 3], &[11., 3., 3.]),
            (&[2], &[1., 3.]),
            (&[1, 3], &[6., -1., 1.]),
            (&[1, 3], &[0., -4., 0.]),
        ],
    );
}
