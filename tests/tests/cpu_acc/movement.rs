use tenon::graph::layers::{Broadcast, Concat, Gather, Pad, PadMode, Slice, Split, Transpose};
use tenon::graph::{DataType, Tensor, TensorId};

use crate::case::Case;
use crate::elementwise::narrowed;
use crate::harness::{for_exact_cases, runtimes};

const SIZES: &[DataType] = &[DataType::Float32, DataType::Int8, DataType::Int16, DataType::Int64];

fn input(case: &mut Case) -> (TensorId, Vec<usize>) {
    let mut shape = case.shape();
    // Now and then enough for a second thread.
    shape[0] *= case.pick(&[1, 1, 1, 9]);
    (case.input(&shape, 1.0), shape)
}

#[test]
fn transposes() {
    for_exact_cases(60, SIZES, |case| {
        let (x, shape) = input(case);
        let mut axes = Vec::from_iter(0..shape.len());
        case.rng.shuffle(&mut axes);
        case.builder.add_many(Transpose::new().axes(axes), &[x]).unwrap()
    });
}

#[test]
fn slices_forwards_and_backwards() {
    for_exact_cases(48, SIZES, |case| {
        let (x, shape) = input(case);
        let starts: Vec<_> = shape.iter().map(|&size| case.size(0..=size - 1)).collect();
        let steps: Vec<_> = shape.iter().map(|_| case.pick(&[1, 1, 1, 2, -1, -3isize])).collect();
        let size = |axis: usize| {
            let room = if steps[axis] > 0 { shape[axis] - 1 - starts[axis] } else { starts[axis] };
            room / steps[axis].unsigned_abs() + 1
        };
        let op = Slice::new().sizes((0..shape.len()).map(size).collect());
        case.builder.add_many(op.starts(starts).steps(steps), &[x]).unwrap()
    });
}

#[test]
fn concatenation_and_splitting() {
    for_exact_cases(36, SIZES, |case| {
        let (x, mut shape) = input(case);
        let (axis, mut inputs) = (case.size(0..=shape.len() - 1), vec![x]);
        for _ in 0..2 {
            shape[axis] = case.size(0..=5);
            inputs.push(case.input_like(case.builder.info(x).with_shape(&shape), 1.0));
        }
        let joined = case.builder.add(Concat::new().axis(axis), &inputs).unwrap();
        let total = case.shape_of(joined)[axis];
        let first = case.size(0..=total);
        case.builder
            .add_many(Split::new().axis(axis).sizes(vec![first, total - first]), &[joined])
            .unwrap()
    });
}

/// Short copies run as one step, in which each may read the results of those before it.
#[test]
fn runs_of_short_copies() {
    for_exact_cases(24, SIZES, |case| {
        let (rows, columns) = (case.size(2..=5), case.pick(&[2, 6, 8, 32, 64]));
        let mut state = case.input(&[rows, columns], 1.0);
        let mut outputs = Vec::new();
        for _ in 0..case.size(1..=6) {
            let row = case.input_like(case.builder.info(state).with_shape([1, columns]), 1.0);
            let b = &mut case.builder;
            let window = b.add(Concat::new(), &[state, row]).unwrap();
            let flat = b.reshape(window, [(rows + 1) * columns]).unwrap();
            let shift = Slice::new().starts(vec![columns]).sizes(vec![rows * columns]);
            let shifted = b.add(shift.steps(vec![1]), &[flat]).unwrap();
            let shifted = b.reshape(shifted, [rows, columns]).unwrap();
            let split = Split::new().axis(1).sizes(vec![columns / 2; 2]);
            let halves = b.add_many(split, &[shifted]).unwrap();
            state = b.add(Concat::new().axis(1), &[halves[1], halves[0]]).unwrap();
            outputs.push(case.pick(&[flat, shifted, halves[0]]));
        }
        [outputs, vec![state]].concat()
    });
}

/// With many rows, each of which is written whole.
#[test]
fn concatenation_and_padding_along_an_inner_axis() {
    for_exact_cases(48, SIZES, |case| {
        let mut shape = [case.pick(&[4, 5, 170]), 8, case.size(1..=3), case.channels()];
        let (x, axis) = (case.input(&shape, 1.0), case.size(2..=3));
        let [mut before, mut after] = [vec![0; 4], vec![0; 4]];
        [before[axis], after[axis]] = case.pair(0..=3);
        let mut inputs =
            vec![case.builder.add(Pad::new().before(before).after(after), &[x]).unwrap()];
        for _ in 0..2 {
            shape[axis] = case.size(0..=9);
            inputs.push(case.input_like(case.builder.info(x).with_shape(shape), 1.0));
        }
        case.rng.shuffle(&mut inputs);
        case.builder.add_many(Concat::new().axis(axis), &inputs).unwrap()
    });
}

#[test]
fn padding_and_broadcasting() {
    for_exact_cases(36, SIZES, |case| {
        let shape = case.shape();
        let narrow = narrowed(case, &shape);
        let x = case.input(&narrow, 1.0);
        let mut inputs =
            vec![case.builder.add(Broadcast::new().shape(shape.clone()), &[x]).unwrap()];
        if case.rng.bool() {
            inputs.push(case.input_like(case.builder.info(x).with_shape([1]), 1.0));
        }
        let [before, after] =
            [0; 2].map(|_| shape.iter().map(|_| case.pick(&[0, 0, 1, 3])).collect());
        case.builder.add_many(Pad::new().before(before).after(after), &inputs).unwrap()
    });
}

#[test]
fn padding_that_repeats_the_input() {
    for_exact_cases(64, SIZES, |case| {
        let (x, shape) = input(case);
        let mode = case.pick(&[PadMode::Reflect, PadMode::Symmetric, PadMode::Edge, PadMode::Wrap]);
        // Now and then more than the axis has.
        let [before, after] =
            [0; 2].map(|_| shape.iter().map(|_| case.pick(&[0, 0, 1, 2, 5])).collect());
        case.builder.add_many(Pad::new().mode(mode).before(before).after(after), &[x]).unwrap()
    });
}

#[test]
fn gathering() {
    for_exact_cases(24, SIZES, |case| {
        let shape = case.shape();
        let (x, axis) = (case.input(&shape, 1.0), case.size(0..=shape.len() - 1));
        let batch_axes = case.size(0..=axis);
        let (sizes, limit) = ([&shape[..batch_axes], &[2, 3]].concat(), shape[axis] as i32);
        let indices: Vec<_> =
            (0..sizes.iter().product()).map(|_: usize| case.rng.i32(-limit..limit)).collect();
        let indices = match case.rng.bool() {
            true => Tensor::from_slice(sizes, &indices),
            false => Tensor::from_slice(sizes, &Vec::from_iter(indices.into_iter().map(i64::from))),
        };
        let indices = case.given(indices.unwrap());
        case.builder
            .add_many(Gather::new().axis(axis).batch_axes(batch_axes), &[x, indices])
            .unwrap()
    });
}

#[test]
fn an_index_out_of_range_fails_the_run() {
    let mut case = Case::new(0, DataType::Float32);
    let inputs = [case.input(&[4], 1.0), case.given(Tensor::from_slice([1], &[-5i32]).unwrap())];
    let y = case.builder.add(Gather::new(), &inputs).unwrap();
    let network = runtimes()[0].load(&case.builder.finish(&[y]).unwrap());
    let error = network.run(&[case.inputs[0].view(), case.inputs[1].view()]).unwrap_err();
    assert!(error.to_string().contains("-5"), "{error}");
}
