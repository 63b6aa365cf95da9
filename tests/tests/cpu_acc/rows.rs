use tenon::DataType;
use tenon::graph::TensorId;
use tenon::graph::layers::{
    ArgReduce, CumSum, Interpolation, LayerNorm, LocalResponseNorm, Pool2d, PoolFunction, Reduce,
    ReduceFunction, Resize, Sampling, Softmax,
};

use crate::case::{Case, REALS};
use crate::harness::{for_cases, for_exact_cases};

const FLOATS: &[DataType] =
    &[DataType::Float32, DataType::Float32, DataType::Float32, DataType::Float16];

#[test]
fn pools() {
    for_cases(120, REALS, |case| {
        case.special_floats = case.rng.u8(..4) == 0;
        let (window, function) =
            (case.pair(1..=4), case.pick(&[PoolFunction::Max, PoolFunction::Average]));
        let dilations = [case.pick(&[1, 1, 2]); 2];
        let [before, after] = [0; 2].map(|_| window.map(|size| case.size(0..=size - 1)));
        let [height, width] = [0, 1].map(|axis| window[axis] * dilations[axis] + case.size(0..=9));
        let op = Pool2d::new()
            .function(function)
            .window(window)
            .strides(case.pair(1..=3))
            .dilations(dilations);
        let op = op.pads_before(before).pads_after(after).activation(case.bounds());
        let op = op.count_padding(case.rng.bool()).ceil_mode(case.rng.bool());
        let shape = [case.size(1..=2), height, width, case.channels()];
        let x = case.input(&shape, 2.0);
        case.builder.add(op, &[x]).unwrap()
    });
}

#[test]
fn reductions() {
    use ReduceFunction::{Max, Mean, Min, Sum};
    for_cases(96, REALS, |case| {
        case.special_floats = case.rng.u8(..4) == 0;
        let (mut shape, function) = (case.shape(), case.pick(&[Sum, Mean, Max, Min]));
        if shape.len() == 1 {
            shape[0] *= 100;
        }
        let first = case.size(0..=shape.len() - 1);
        let axes = Vec::from_iter(first..=case.size(first..=shape.len() - 1));
        let count: usize = axes.iter().map(|&axis| shape[axis]).product();
        let x = case.input(&shape, 1.0);
        case.add(
            Reduce::new().function(function).axes(axes),
            &[x],
            if function == Sum { count as f32 } else { 1.0 },
        )
    });
}

#[test]
fn reductions_of_integers_wrap() {
    use DataType::{Int32, Int64};
    use ReduceFunction::{Max, Min, Product, Sum};
    for_exact_cases(48, &[Int32, Int64], |case| {
        let (mut shape, function) = (case.shape(), case.pick(&[Sum, Product, Max, Min]));
        let long = case.size(0..=shape.len() - 1);
        shape[long] += 300;
        let first = case.size(0..=shape.len() - 1);
        let axes = Vec::from_iter(first..=case.size(first..=shape.len() - 1));
        let x = case.input(&shape, 100.0);
        vec![case.add(Reduce::new().function(function).axes(axes), &[x], 1.0)]
    });
}

#[test]
fn resizing() {
    for_cases(96, REALS, |case| {
        let sampling =
            case.pick(&[Sampling::Asymmetric, Sampling::HalfPixel, Sampling::AlignCorners]);
        let interpolation =
            case.pick(&[Interpolation::Nearest, Interpolation::Bilinear, Interpolation::Bilinear]);
        let op =
            Resize::new().size(case.pair(1..=25)).sampling(sampling).interpolation(interpolation);
        let shape = [case.size(1..=2), case.size(1..=9), case.size(1..=9), case.channels()];
        let x = case.input(&shape, 2.0);
        case.builder.add(op, &[x]).unwrap()
    });
}

#[test]
fn softmax_along_any_axis() {
    for_cases(64, REALS, |case| {
        case.special_floats = case.rng.u8(..4) == 0;
        let (shape, log) = (case.shape(), case.rng.u8(..3) == 0);
        let op = Softmax::new()
            .axis(case.size(0..=shape.len() - 1))
            .beta(case.pick(&[1.0, 0.3, 9.0]))
            .log(log);
        let x = case.input(&shape, 5.0);
        case.add(op, &[x], if log { 8.0 } else { 1.0 })
    });
}

#[test]
fn layer_normalisation() {
    for_cases(20, FLOATS, |case| {
        let (shape, count) = (case.shape(), case.size(1..=2));
        let mut inputs = vec![case.input(&shape, 3.0)];
        inputs.extend((0..count).map(|_| case.input(&shape[shape.len() - 1..], 1.0)));
        let op = LayerNorm::new().epsilon(1e-3).rms(case.rng.bool());
        case.add(op, &inputs, 0.0)
    });
}

#[test]
fn local_response_normalisation() {
    for_cases(20, FLOATS, |case| {
        let (shape, [before, after]) = (case.shape(), case.pair(0..=4));
        let op = LocalResponseNorm::new().before(before).after(after).bias(2.0).alpha(0.3);
        let (x, op) = (case.input(&shape, 3.0), op.beta(case.pick(&[0.5, 0.75, 1.3])));
        case.add(op, &[x], 0.0)
    });
}

#[test]
fn indices_of_extremes() {
    for_exact_cases(64, REALS, |case| {
        (case.special_floats, case.extreme) = (true, case.rng.bool());
        let shape = case.shape();
        let op = ArgReduce::new().axis(case.size(0..=shape.len() - 1));
        let op = op.smallest(case.rng.bool()).last(case.rng.bool());
        let (x, index) = (case.input(&shape, 1.0), case.pick(&[DataType::Int32, DataType::Int64]));
        vec![case.builder.add_as(op, &[x], index, None).unwrap()]
    });
}

fn running_sums(case: &mut Case) -> TensorId {
    let mut shape = case.shape();
    let (axis, long) = (case.size(0..=shape.len() - 1), case.size(0..=shape.len() - 1));
    if shape.len() < 3 {
        shape[long] += 300;
    }
    let op = CumSum::new().axis(axis).exclusive(case.rng.bool()).reverse(case.rng.bool());
    let x = case.input(&shape, 1.0);
    case.add(op, &[x], 10.0)
}

#[test]
fn running_sums_of_reals() {
    for_cases(48, REALS, running_sums);
}

#[test]
fn running_sums_of_integers_wrap() {
    for_exact_cases(24, &[DataType::Int32, DataType::Int64], |case| vec![running_sums(case)]);
}
