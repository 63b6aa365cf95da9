use tenon::graph::Tensor;
use tenon::graph::layers::RoiAlign;

use crate::support::{check, check_fails, floats, tensor};

/// Two images of 4 by 4 cells, which hold `10 * row + column`, plus 100 in the second.
fn ramps() -> Tensor {
    let cells = (0..32).map(|at| 100 * (at / 16) + 10 * (at / 4 % 4) + at % 4);
    floats([2, 4, 4, 1], &Vec::from_iter(cells))
}

#[track_caller]
fn check_box(op: RoiAlign, corners: [f64; 4], image: i32, expected: &[f64]) {
    let shape = [1, op.output_size[0], op.output_size[1], 1];
    let inputs = [&ramps(), &floats([1, 4], &corners), &tensor([1], &[image])];
    check(op, &inputs, &floats(shape, expected));
}

#[test]
fn a_mean_on_a_ramp_is_the_value_at_the_centre_of_the_bin() {
    for ratio in [0, 1, 3] {
        let op = RoiAlign::new().sampling_ratio(ratio).output_size([1, 2]);
        check_box(op.clone(), [0.0, 1.0, 3.0, 3.0], 0, &[20.75, 22.25]);
        check_box(op.clone().spatial_scale(0.5), [0.0, 2.0, 6.0, 6.0], -1, &[120.75, 122.25]);
        check_box(op.half_pixel(true), [0.5, 1.5, 3.5, 3.5], 1, &[120.75, 122.25]);
    }
}

#[test]
fn only_a_box_without_half_pixel_has_a_least_size() {
    check_box(RoiAlign::new(), [1.0; 4], 0, &[16.5]);
    check_box(RoiAlign::new().half_pixel(true).sampling_ratio(1), [1.0; 4], 0, &[5.5]);
    check_box(RoiAlign::new().half_pixel(true), [1.0; 4], 0, &[0.0]);
}

#[test]
fn the_maximum_is_over_weighted_terms() {
    check_box(RoiAlign::new().maximum(true), [1.0, 1.0, 2.0, 2.0], 0, &[22.0 / 4.0]);
}

#[test]
fn samples_outside_the_image_are_zeros_that_cost_nothing() {
    // Five samples of each row are inside, at -0.5, 0.5 and so on, and give 20, 20.5, 21.5, 22.5, 23.
    let sum = 107.5;
    check_box(RoiAlign::new(), [-3.0, 1.5, 7.0, 2.5], 0, &[sum / 10.0]);
    check_box(RoiAlign::new(), [-4e6, -4e6, 4e6, 4e6], 0, &[0.0]);
    check_box(RoiAlign::new(), [0.0, 0.0, f64::INFINITY, 1.0], 0, &[f64::NAN]);
}

#[test]
fn an_image_that_does_not_exist_fails_the_run() {
    let inputs = [&ramps(), &floats([1, 4], &[0; 4]), &tensor([1], &[2i64])];
    check_fails(RoiAlign::new(), &inputs, "the index 2 is outside an axis of size 2");
}
