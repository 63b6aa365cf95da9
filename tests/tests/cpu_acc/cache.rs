//! A key-value cache: its updates, its rotations, and attention to the part that is filled.

use tenon::graph::layers::{Attention, BinaryFunction, Rotary, UpdateSlice};
use tenon::graph::{DataType, Tensor, TensorId, TensorInfo, bf16, f16};

use crate::case::{Case, FLOAT};
use crate::elementwise::narrowed;
use crate::harness::{failure, for_cases, for_close_cases, for_exact_cases, runtimes};

const FLOATS: &[DataType] = &[FLOAT[0], FLOAT[0], DataType::Float16, FLOAT[0], DataType::BFloat16];

/// An input of the case's type of floats.
fn given(case: &mut Case, shape: &[usize], values: &[f32]) -> TensorId {
    let values = values.iter().copied();
    let tensor = match case.data_type {
        DataType::Float16 => Tensor::from_slice(shape, &Vec::from_iter(values.map(f16::from_f32))),
        DataType::BFloat16 => {
            Tensor::from_slice(shape, &Vec::from_iter(values.map(bf16::from_f32)))
        }
        _ => Tensor::from_slice(shape, &Vec::from_iter(values)),
    };
    case.given(tensor.unwrap())
}

fn integers(case: &mut Case, values: &[i32]) -> TensorId {
    case.given(Tensor::from_slice([values.len()], values).unwrap())
}

/// Keys or values, with NaN beyond the counts.
fn cache(case: &mut Case, shape: [usize; 4], counts: &[i32]) -> TensorId {
    let [_, groups, sources, width] = shape;
    let values = Vec::from_iter((0..shape.iter().product()).map(|at: usize| {
        let is_filled = ((at / width % sources) as i32) < counts[at / width / sources / groups];
        if is_filled { 3.0 * case.rng.f32() - 1.5 } else { f32::NAN }
    }));
    given(case, &shape, &values)
}

/// Each row hides keys at both ends, or all keys. It may also hide or bias those between.
fn mask(case: &mut Case, scores: [usize; 4]) -> TensorId {
    let (shape, bias) = (narrowed(case, &scores), case.pick(&[0.0, 0.0, 3.0]));
    let (hiding, has_holes) = (case.pick(&[f32::NEG_INFINITY, -3e38]), case.rng.u8(..4) == 0);
    let mut terms = vec![hiding; shape.iter().product()];
    for row in terms.chunks_mut(shape[3]) {
        let end = if case.rng.bool() { shape[3] } else { case.size(0..=shape[3]) };
        let start = if case.rng.bool() { 0 } else { case.size(0..=end) };
        let mut term = || if has_holes && case.rng.bool() { hiding } else { bias * case.rng.f32() };
        row[start..end].fill_with(&mut term);
    }
    given(case, &shape, &terms)
}

#[test]
fn attention_with_every_attribute() {
    for_cases(160, FLOATS, |case| {
        let ([batch, groups], [depth, width]) =
            (case.pair(1..=2), [(); 2].map(|()| case.channels()));
        let (heads, length) =
            (groups * case.pick(&[1, 2, 3, 7]), case.pick(&[1, 1, 2, 4, 7, 9, 35]));
        let sources = length + case.pick(&[0, 3, 63, 64, 140]);
        let op = Attention::new().scale(0.3).causal(case.rng.bool()).counted(case.rng.u8(..4) > 0);
        let op = op.window(case.pick(&[0, 0, 1, 5, 70])).soft_cap(case.pick(&[0.0, 0.0, 1.5]));
        let op = op.zeroes_nan_weights(case.rng.bool());
        let least = if op.counted { -1 } else { sources as i32 };
        let counts = Vec::from_iter((0..batch).map(|_| case.rng.i32(least..sources as i32 + 2)));
        let mut inputs = vec![case.input(&[batch, heads, length, depth], 1.5)];
        inputs.extend([depth, width].map(|it| cache(case, [batch, groups, sources, it], &counts)));
        if case.rng.bool() {
            inputs.push(mask(case, [batch, heads, length, sources]));
        }
        inputs.extend(op.counted.then(|| integers(case, &counts)));
        case.add(op, &inputs, 0.0)
    });
}

/// Enough keys for several blocks in each of several segments, and for threads to share them.
#[test]
fn decoding_a_long_context_does_not_depend_on_threads() {
    let make = |case: &mut Case| {
        let (groups, counts) = (case.pick(&[1, 3]), [case.rng.i32(1100..1300), 70]);
        let mut inputs = vec![case.input(&[2, 3 * groups, 1, 16], 3.0)];
        inputs.extend([16, 32].map(|width| cache(case, [2, groups, 1300, width], &counts)));
        inputs.push(integers(case, &counts));
        case.add(Attention::new().counted(true), &inputs, 0.0)
    };
    for_cases(3, FLOATS, make);
    let mut case = Case::new(0, DataType::Float32);
    let output = make(&mut case);
    let graph = case.builder.finish(&[output]).unwrap();
    let inputs = Vec::from_iter(case.inputs.iter().map(Tensor::view));
    for [one, two] in runtimes().as_chunks().0 {
        assert_eq!(one.load(&graph).run(&inputs).unwrap(), two.load(&graph).run(&inputs).unwrap());
    }
}

#[test]
fn rotations() {
    for_cases(40, FLOATS, |case| {
        let ([batch, heads], length) = (case.pair(1..=3), case.pick(&[1, 2, 7, 150]));
        let pairs = case.channels();
        let shape = [batch, heads, length, 2 * pairs + case.pick(&[0, 0, 1, 10])];
        let angles = [narrowed(case, &[batch, length]), vec![pairs]].concat();
        let inputs = [&shape[..], &angles, &angles].map(|shape| case.input(shape, 1.0));
        let op = Rotary::new().interleaved(case.rng.bool());
        case.add(op, &inputs, 0.0)
    });
}

#[test]
fn updates_of_any_type() {
    use DataType::{Bool, Float16, Float32, Float64, Int8};
    for_exact_cases(60, &[Float32, Float16, Int8, Float64, Bool], |case| {
        let mut shape = case.shape();
        let (axis, info) = (case.rng.usize(..shape.len()), case.info(&shape, 1.0));
        let (size, rows) = (shape[axis] as i32, case.size(0..=shape[axis]));
        let count = if axis > 0 && case.rng.bool() { shape[0] } else { 1 };
        let starts = Vec::from_iter((0..count).map(|_| case.rng.i32(-size..=size - rows as i32)));
        shape[axis] = rows;
        let [update, data] = [info.with_shape(shape), info].map(|info| case.input_like(info, 1.0));
        let inputs = [data, update, integers(case, &starts)];
        let op = UpdateSlice::new().axis(axis).in_place(case.rng.bool());
        case.builder.add_many(op, &inputs).unwrap()
    });
}

#[test]
fn an_update_beyond_the_capacity_fails() {
    let mut case = Case::new(0, DataType::Float32);
    let inputs = [case.input(&[5, 2], 1.0), case.input(&[2, 2], 1.0), integers(&mut case, &[4])];
    let output = case.add(UpdateSlice::new().in_place(true), &inputs, 0.0);
    assert!(failure(case, output).contains("the index 5 is outside an axis of size 5"));
}

/// With 16-bit floats, the layers around the cache compute in float32, but the cache stays as it is.
#[test]
fn a_step_of_decoding_updates_its_cache_in_place() {
    for_close_cases(5, FLOATS, |case| {
        let (length, past) = (case.pick(&[1, 12]), case.rng.i32(0..80));
        let (start, count) = (integers(case, &[past]), integers(case, &[past + length as i32]));
        let [keys, values] = [(); 2].map(|()| {
            let (data, new) =
                (cache(case, [1, 2, 100, 8], &[past]), case.input(&[1, 2, length, 8], 1.0));
            let factor = case.constant(TensorInfo::new(case.data_type, [1; 4]), 1.0);
            let new = case.add(BinaryFunction::Mul, &[new, factor], 0.0);
            case.add(UpdateSlice::new().axis(2).in_place(true), &[data, new, start], 0.0)
        });
        let inputs = [case.input(&[1, 4, length, 8], 1.0), keys, values, count];
        vec![case.add(Attention::new().causal(true).counted(true), &inputs, 0.0), keys, values]
    });
}
