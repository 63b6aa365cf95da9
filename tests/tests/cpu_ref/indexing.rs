use tenon::graph::layers::{
    Gather, GatherElements, GatherNd, NonZero, ScatterElements, ScatterFunction, ScatterNd,
    UpdateSlice,
};

use crate::support::{Quantized, check, check_all, check_fails, empty, floats, tensor};

#[test]
fn gather() {
    let data = floats([2, 3], &[1, 2, 3, 4, 5, 6]);
    check(Gather::new(), &[&data, &tensor([], &[-1i64])], &floats([3], &[4, 5, 6]));
    let indices = tensor([2, 1], &[2, 0]);
    check(Gather::new().axis(1), &[&data, &indices], &floats([2, 2, 1], &[3, 1, 6, 4]));
    check(Gather::new().axis(1).batch_axes(1), &[&data, &indices], &floats([2, 1], &[3, 4]));
    let cube = floats([2, 2, 2], &[1, 2, 3, 4, 5, 6, 7, 8]);
    let op = Gather::new().axis(2).batch_axes(1);
    check(op, &[&cube, &tensor([2], &[1, 0])], &floats([2, 2], &[2, 4, 5, 7]));
}

#[test]
fn gather_elements_and_coordinates() {
    let data = floats([2, 3], &[1, 2, 3, 4, 5, 6]);
    let indices = tensor([2, 2], &[1, 0, -2, 1]);
    check(GatherElements::new(), &[&data, &indices], &floats([2, 2], &[4, 2, 1, 5]));
    check(GatherElements::new().axis(1), &[&data, &indices], &floats([2, 2], &[2, 1, 5, 5]));
    check(GatherNd::new(), &[&data, &indices], &floats([2], &[4, 2]));
    check(GatherNd::new(), &[&data, &tensor([1], &[1])], &floats([3], &[4, 5, 6]));
    check(GatherNd::new().batch_axes(1), &[&data, &tensor([2, 1], &[2, 1])], &floats([2], &[3, 5]));
}

#[test]
fn updates_apply_in_order() {
    let cases = [
        (ScatterFunction::Replace, 2),
        (ScatterFunction::Add, 14),
        (ScatterFunction::Mul, 70),
        (ScatterFunction::Min, 2),
        (ScatterFunction::Max, 7),
    ];
    for (function, result) in cases {
        let operands = [&tensor([2], &[1, 5]), &tensor([2], &[1, -1]), &tensor([2], &[7, 2])];
        check(ScatterElements::new().function(function), &operands, &tensor([2], &[1, result]));
        let operands = [
            &floats([2, 2], &[1, 1, 5, 5]),
            &tensor([2, 1], &[1, 1]),
            &floats([2, 2], &[7, 7, 2, 2]),
        ];
        check(
            ScatterNd::new().function(function),
            &operands,
            &floats([2, 2], &[1, 1, result, result]),
        );
    }
}

#[test]
fn an_index_out_of_range_fails_the_run() {
    let (data, update) = (floats([3], &[1, 2, 3]), floats([1], &[9]));
    for index in [3, -4, i64::MAX, i64::MIN] {
        let (flat, nested) = (tensor([1], &[index]), tensor([1, 1], &[index]));
        let words = format!("the index {index} is outside an axis of size 3");
        check_fails(Gather::new(), &[&data, &flat], &words);
        check_fails(GatherElements::new(), &[&data, &flat], &words);
        check_fails(GatherNd::new(), &[&data, &nested], &words);
        check_fails(ScatterElements::new(), &[&data, &flat, &update], &words);
        check_fails(ScatterNd::new(), &[&data, &nested, &update], &words);
    }
    check_fails(Gather::new(), &[&empty([0]), &tensor([1], &[0])], "an axis of size 0");
}

#[test]
fn non_zero() {
    let input = tensor([2, 2], &[3i8, 0, 4, 3]).scaled(1.0, 3);
    let rows = tensor([4, 2], &[0i64, 1, 1, 0, 0, 0, 0, 0]);
    check_all(NonZero::new(), &[&input], &[&rows, &tensor([1], &[2i64])]);
    check_all(
        NonZero::new(),
        &[&empty([0])],
        &[&tensor::<i64>([0, 1], &[]), &tensor([1], &[0i64])],
    );
}

#[test]
fn update_slice_replaces_consecutive_rows() {
    let data = tensor([2, 4], &[1u8, 2, 3, 4, 5, 6, 7, 8]);
    let update = tensor([2, 2], &[10u8, 20, 30, 40]);
    for in_place in [false, true] {
        let op = UpdateSlice::new().axis(1).in_place(in_place);
        let run = |starts: &[i32], expected: [u8; 8]| {
            let starts = tensor([starts.len()], starts);
            check(op.clone(), &[&data, &update, &starts], &tensor([2, 4], &expected));
        };
        run(&[1], [1, 10, 20, 4, 5, 30, 40, 8]);
        run(&[2, 0], [1, 2, 10, 20, 30, 40, 7, 8]);
        run(&[-2, -1], [1, 2, 10, 20, 40, 6, 7, 30]);
        check_fails(op, &[&data, &update, &tensor([1], &[3i32])], "the index 4 is outside");
    }
}
