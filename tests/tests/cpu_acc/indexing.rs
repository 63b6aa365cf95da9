//! Gathers and scatters by elements and by coordinates.

use tenon::graph::layers::{GatherElements, GatherNd, ScatterElements, ScatterNd};
use tenon::graph::{DataType, Op, Tensor, TensorId};

use crate::case::Case;
use crate::harness::{failure, for_exact_cases};

const SIZES: &[DataType] = &[DataType::Float32, DataType::Int8, DataType::Int16, DataType::Int64];

/// Indices into axes of these `sizes` in turn, some counted from the end.
fn indices(case: &mut Case, shape: &[usize], sizes: &[usize]) -> TensorId {
    let limits = sizes.iter().cycle().take(shape.iter().product()).map(|&size| size as i32);
    let values = Vec::from_iter(limits.map(|limit| case.rng.i32(-limit..limit)));
    let tensor = match case.rng.bool() {
        true => Tensor::from_slice(shape, &values),
        false => Tensor::from_slice(shape, &Vec::from_iter(values.into_iter().map(i64::from))),
    };
    case.given(tensor.unwrap())
}

/// What is gathered, and the data with other values in those places.
fn both(
    case: &mut Case,
    [x, indices]: [TensorId; 2],
    gather: Op,
    scatter: Option<Op>,
) -> Vec<TensorId> {
    let mut results = case.builder.add_many(gather, &[x, indices]).unwrap();
    let updates = case.input_like(case.builder.info(results[0]).clone(), 1.0);
    results.extend(scatter.map(|op| case.builder.add(op, &[x, indices, updates]).unwrap()));
    results
}

#[test]
fn by_elements() {
    for_exact_cases(24, SIZES, |case| {
        let shape = case.shape();
        let axis = case.size(0..=shape.len() - 1);
        let mut picks = Vec::from_iter(shape.iter().map(|&size| case.size(1..=size)));
        picks[axis] = case.size(1..=7);
        let operands = [case.input(&shape, 1.0), indices(case, &picks, &[shape[axis]])];
        let scatter = ScatterElements::new().axis(axis).into();
        both(case, operands, GatherElements::new().axis(axis).into(), Some(scatter))
    });
}

#[test]
fn by_coordinates() {
    for_exact_cases(32, SIZES, |case| {
        let shape = case.shape();
        let batch_axes = case.size(0..=shape.len() - 1) * case.size(0..=1);
        let chosen = &shape[batch_axes..][..case.size(1..=shape.len() - batch_axes)];
        let picks = [&shape[..batch_axes], &[2, 3][..case.size(0..=2)], &[chosen.len()]].concat();
        let operands = [case.input(&shape, 1.0), indices(case, &picks, chosen)];
        let scatter = (batch_axes == 0).then(|| ScatterNd::new().into());
        both(case, operands, GatherNd::new().batch_axes(batch_axes).into(), scatter)
    });
}

#[test]
fn a_coordinate_out_of_range_fails_the_run() {
    for index in [3, -4, i64::MIN] {
        let mut case = Case::new(0, DataType::Float32);
        let coordinates = Tensor::from_slice([2], &[0, index]).unwrap();
        let inputs = [case.input(&[5, 3], 1.0), case.given(coordinates)];
        let y = case.builder.add(GatherNd::new(), &inputs).unwrap();
        assert!(failure(case, y).contains(&format!("index {index} is outside an axis of size 3")));
    }
}
