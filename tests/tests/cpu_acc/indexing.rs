//! Gathers and scatters by elements and by coordinates, and the search for elements that are not zero.

use tenon::graph::layers::{
    GatherElements, GatherNd, NonZero, ScatterElements, ScatterFunction, ScatterNd,
};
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

/// Few places and many updates, so that most places get several.
#[test]
fn scatters_that_combine() {
    use DataType::{Float16, Float32, Float64, Int32, Int64, Uint16};
    use ScatterFunction::{Add, Max, Min, Mul};
    for_exact_cases(96, &[Float32, Float16, Float32, Float64, Int32, Int64, Uint16], |case| {
        let (function, columns) = (case.pick(&[Add, Mul, Min, Max]), case.channels());
        case.special_floats = matches!(function, Min | Max);
        let (op, shape): (Op, _) = match case.rng.bool() {
            true => (ScatterElements::new().function(function).into(), [7, columns]),
            false => (ScatterNd::new().function(function).into(), [7, 1]),
        };
        let [data, updates] = [3, 7].map(|rows| case.input(&[rows, columns], 2.0));
        let indices = indices(case, &shape, &[3]);
        vec![case.builder.add(op, &[data, indices, updates]).unwrap()]
    });
}

#[test]
fn coordinates_of_non_zero_elements() {
    use DataType::{Bool, Float16, Float32, Int64, Uint8};
    for_exact_cases(40, &[Bool, Float32, Float16, Int64, Uint8], |case| {
        let (shape, odds) = (case.shape(), case.pick(&[1, 2, 40, 5000]));
        let info = case.info(&shape, 1.0);
        let zero = info.uniform_quantization().map_or(0, |(_, zero)| zero as u8);
        let mut tensor = case.fill(info, 1.0);
        for element in tensor.bytes_mut().chunks_mut(case.data_type.alignment()) {
            if case.rng.u32(..odds) > 0 {
                element.fill(zero);
            }
        }
        if let Ok([first, .., last]) = tensor.as_mut_slice::<f32>() {
            (*first, *last) = (-0.0, case.pick(&[f32::NAN, 1e-44]));
        }
        let x = case.given(tensor);
        case.builder.add_many(NonZero::new(), &[x]).unwrap()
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
