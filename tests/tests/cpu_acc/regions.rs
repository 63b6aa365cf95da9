//! Pooling over regions of interest.

use tenon::graph::layers::RoiAlign;
use tenon::graph::{DataType, Tensor, TensorId};

use crate::case::{Case, FLOAT};
use crate::harness::{failure, for_cases};

fn given<T: tenon::graph::Element>(case: &mut Case, shape: &[usize], values: &[T]) -> TensorId {
    case.given(Tensor::from_slice(shape, values).unwrap())
}

#[test]
fn boxes_inside_outside_and_backwards() {
    for_cases(60, FLOAT, |case| {
        let op = RoiAlign::new().output_size(case.pair(1..=4)).spatial_scale(0.5);
        let op = op.sampling_ratio(case.pick(&[0, 0, 1, 2, 5])).half_pixel(case.rng.bool());
        let op = op.maximum(case.rng.u8(..3) == 0);
        let ([height, width], count) = (case.pair(1..=14), case.size(1..=20));
        let shape = [2, height, width, case.pick(&[1, 7, 16, 70])];
        let images = case.input(&shape, 1.0);
        let mut corners = Vec::from_iter((0..4 * count).map(|_| 36.0 * case.rng.f32() - 6.0));
        corners[..4].copy_from_slice(&case.pick(&[[0.0, 0.0, 28.0, 28.0], [-3e7, -3e7, 3e7, 3e7]]));
        let indices = Vec::from_iter((0..count).map(|_| case.rng.i32(-2..2)));
        let inputs = [images, given(case, &[count, 4], &corners), given(case, &[count], &indices)];
        case.builder.add(op, &inputs).unwrap()
    });
}

#[test]
fn an_image_that_does_not_exist_fails_the_run() {
    let mut case = Case::new(0, DataType::Float32);
    let [images, boxes] = [&[2, 3, 3, 1][..], &[1, 4]].map(|shape| case.input(shape, 1.0));
    let indices = given(&mut case, &[1], &[2i64]);
    let output = case.builder.add(RoiAlign::new(), &[images, boxes, indices]).unwrap();
    assert!(failure(case, output).contains("the index 2 is outside an axis of size 2"));
}
