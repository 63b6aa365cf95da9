//! Attention as exporters spell it out.

use tenon::{LoadOptions, Pass};
use tenon_graph::layers::BinaryFunction::{Add, Div, Mul};
use tenon_graph::layers::UnaryFunction::{IsNan, Tanh};
use tenon_graph::layers::{Broadcast, Compare, Comparison, MatMul, Select, Softmax, UpdateSlice};
use tenon_graph::{DataType, Op, Tensor, TensorId, TensorInfo};

use crate::net::{Net, kinds, numbers};

const SHAPE: [usize; 4] = [2, 4, 3, 5];

fn scores(net: &mut Net, queries: TensorId, keys: TensorId) -> TensorId {
    let keys = net.transpose(keys, &[0, 1, 3, 2]);
    let [queries, keys] = [queries, keys].map(|x| net.with(Mul, x, 0.6));
    net.add(MatMul::new(), &[queries, keys])
}

fn mix(net: &mut Net, scores: TensorId, values: TensorId) -> TensorId {
    let weights = net.add(Softmax::new().axis(net.shape(scores).len() - 1), &[scores]);
    net.add(MatMul::new(), &[weights, values])
}

fn booleans(shape: [usize; 4], values: &[u8]) -> Tensor {
    Tensor::from_bytes(TensorInfo::new(DataType::Bool, shape), values).unwrap()
}

#[test]
fn bert_attention_keeps_its_mask_and_its_transposes() {
    let mut net = Net::new(1);
    let [queries, keys, values] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|axes| {
        let x = net.input(&[2, 3, 4, 5]);
        net.transpose(x, &axes)
    });
    let mask = net.input(&[2, 1, 1, 3]);
    let scores = net.add(MatMul::new(), &[queries, keys]);
    let scores = net.with(Div, scores, 2.2);
    let scores = net.add(Add, &[scores, mask]);
    let y = mix(&mut net, scores, values);
    net.becomes(&[y], Pass::Attention, "Transpose Transpose Transpose Attention");
}

#[test]
fn a_constant_triangle_is_causal_and_other_conditions_are_masks() {
    for (seen, causal) in
        [([1, 0, 0, 1, 1, 0, 1, 1, 1], true), ([1, 0, 0, 0, 0, 0, 1, 1, 1], false)]
    {
        let mut net = Net::new(2);
        let [queries, keys, values] = [(); 3].map(|()| net.input(&SHAPE));
        let scores = scores(&mut net, queries, keys);
        let (seen, least) =
            (net.constant(booleans([1, 1, 3, 3], &seen)), net.scalar(scores, f32::MIN));
        let scores = net.add(Select::new(), &[seen, scores, least]);
        let y = mix(&mut net, scores, values);
        let graph = net.becomes(&[y], Pass::Attention, "Attention");
        assert!(matches!(&graph.layers()[0].op, Op::Attention(layer) if layer.causal == causal));
    }
}

/// A `Select` hides the last key, which is NaN, from all queries, and all keys from the second.
fn selecting_attention(net: &mut Net, hiding: f32) -> TensorId {
    let mut keys = net.noise(&SHAPE, -1.0, 1.0);
    keys.as_mut_slice().unwrap()[14] = f32::NAN;
    let (queries, keys, values) = (net.input(&SHAPE), net.input_of(keys), net.input(&SHAPE));
    let seen = net.input_of(booleans([1, 1, 3, 3], &[1, 1, 0, 0, 0, 0, 0, 1, 0]));
    let scores = scores(net, queries, keys);
    let hiding = net.scalar(scores, hiding);
    let scores = net.add(Select::new(), &[seen, scores, hiding]);
    mix(net, scores, values)
}

#[test]
fn a_selecting_mask_still_hides_a_key_that_is_nan() {
    for (hiding, spoilt) in [(f32::NEG_INFINITY, 2 * 4 * 5), (f32::MIN, 0)] {
        let mut net = Net::new(7);
        let y = selecting_attention(&mut net, hiding);
        net.becomes(&[y], Pass::SelectMasks, "Select Attention");
        let results = numbers(&net.run(&[y], &[]).1[0]);
        assert_eq!(results.iter().filter(|x| x.is_nan()).count(), spoilt);
    }
}

#[test]
fn a_selecting_mask_stays_beside_a_backend_that_may_only_add_masks() {
    let mut net = Net::new(8);
    let y = selecting_attention(&mut net, f32::MIN);
    let runtime = tenon_tests::builder().backend_path(tenon_tests::mock_folder()).build().unwrap();
    let options = LoadOptions::new().backends(["MockA", "CpuRef"]);
    let network = runtime.load_with(net.builder.finish(&[y]).unwrap(), &options).unwrap();
    assert!(kinds(network.plan().unwrap().graph()).ends_with("Select Softmax MatMul"));
}

#[test]
fn a_nan_guard_still_zeroes_hidden_rows_and_still_shows_bad_values() {
    let mut net = Net::new(3);
    let mut values = net.noise(&SHAPE, -1.0, 1.0);
    values.as_mut_slice().unwrap()[7] = f32::NAN;
    let (queries, keys, values) = (net.input(&SHAPE), net.input(&SHAPE), net.input_of(values));
    let mask =
        net.input_of(Tensor::from_slice([1, 1, 3, 1], &[0.0, f32::NEG_INFINITY, 0.0]).unwrap());
    let scores = scores(&mut net, queries, keys);
    let scores = net.add(Add, &[mask, scores]);
    let weights = net.add(Softmax::new().axis(3), &[scores]);
    let (is_nan, zero) = (net.add(IsNan, &[weights]), net.scalar(weights, 0.0));
    let weights = net.add(Select::new(), &[is_nan, zero, weights]);
    let y = net.add(MatMul::new(), &[weights, values]);
    let (graph, results) = net.run(&[y], &[]);
    assert_eq!(kinds(&graph), "Attention");
    // The second query sees no key, so no value has any weight in its result.
    let mut expected = numbers(&net.run(&[y], Pass::ALL).1[0]);
    assert!([2, 7, 12].iter().all(|&at| expected[at].is_nan()));
    expected[7] = 0.0;
    for (found, expected) in numbers(&results[0]).into_iter().zip(expected) {
        assert!((found - expected).abs() < 1e-5 || (found.is_nan() && expected.is_nan()));
    }
}

#[test]
fn a_tanh_between_factors_is_a_soft_cap() {
    for factor in [2.0, -3.0] {
        let mut net = Net::new(9);
        let [queries, keys, values] = [(); 3].map(|()| net.input(&SHAPE));
        let (scores, mask) = (scores(&mut net, queries, keys), net.input(&[1, 1, 3, 3]));
        let scores = net.with(Div, scores, 2.0);
        let scores = net.add(Tanh, &[scores]);
        let scores = net.with(Mul, scores, factor);
        let masked = net.add(Add, &[scores, mask]);
        let y = mix(&mut net, masked, values);
        net.becomes(&[y], Pass::Attention, "Attention");
        let capped_late = net.add(Tanh, &[masked]);
        let y = mix(&mut net, capped_late, values);
        net.is_left_by(&[y], Pass::Attention);
    }
}

/// Three queries after one earlier token, with a cache of six rows whose unused ones hold NaN. The
/// scores and the values are cut off at these `counts`, by comparison with these `numbers`.
fn cached_attention(net: &mut Net, numbers: [i32; 6], counts: [i32; 2]) -> Vec<TensorId> {
    let integer = |net: &mut Net, it: i32| net.input_of(Tensor::from_slice([1], &[it]).unwrap());
    let (start, count) = (integer(net, 1), integer(net, counts[0]));
    let other_count = if counts[0] == counts[1] { count } else { integer(net, counts[1]) };
    let caches = [(); 2].map(|()| {
        let mut data = net.noise(&[2, 2, 6, 5], -1.0, 1.0);
        data.as_mut_slice().unwrap().chunks_mut(30).for_each(|rows| rows[20..].fill(f32::NAN));
        let (data, new) = (net.input_of(data), net.input(&[2, 2, 3, 5]));
        net.add(UpdateSlice::new().axis(2).in_place(true), &[data, new, start])
    });
    let [keys, values] = caches.map(|x| {
        let x = net.reshape(x, &[2, 2, 1, 6, 5]);
        let x = net.add(Broadcast::new().shape(vec![2, 2, 2, 6, 5]), &[x]);
        net.reshape(x, &[2, 4, 6, 5])
    });
    let cut = |net: &mut Net, x, shape: [usize; 4], count, filler| {
        let numbers = net.constant(Tensor::from_slice(shape, &numbers).unwrap());
        let (count, filler) = (net.reshape(count, &[1; 4]), net.scalar(x, filler));
        let filled = net.add(Compare::new().comparison(Comparison::Less), &[numbers, count]);
        net.add(Select::new(), &[filled, x, filler])
    };
    // Causal for a full cache. The causal flag would hide more of this one.
    let triangle = (0..18).map(|at| if at % 6 > at / 6 + 3 { f32::MIN } else { 0.0 });
    let (queries, mask) = (net.input(&SHAPE), net.floats(&[1, 1, 3, 6], &Vec::from_iter(triangle)));
    let scores = scores(net, queries, keys);
    let scores = net.add(Add, &[scores, mask]);
    let scores = cut(net, scores, [1, 1, 1, 6], count, f32::NEG_INFINITY);
    let values = cut(net, values, [1, 1, 6, 1], other_count, 0.0);
    vec![mix(net, scores, values), caches[0], caches[1]]
}

#[test]
fn selections_of_the_filled_rows_become_counts_beside_any_backend() {
    let mut net = Net::new(10);
    let outputs = cached_attention(&mut net, [0, 1, 2, 3, 4, 5], [4, 4]);
    let expected = "UpdateSlice UpdateSlice Broadcast Attention";
    let graph = net.becomes(&outputs, Pass::Attention, expected);
    assert_eq!(graph.updates_in_place().count(), 2);
    assert_eq!(graph.layers()[3].inputs[1..3], graph.outputs()[1..]);
    assert_eq!(kinds(&net.simplified_without(&outputs, &[Pass::SelectMasks])), expected);
}

#[test]
fn other_selections_are_no_counts() {
    for (numbers, counts) in [([0, 1, 2, 7, 4, 5], [4, 4]), ([0, 1, 2, 3, 4, 5], [4, 2])] {
        let mut net = Net::new(11);
        let outputs = cached_attention(&mut net, numbers, counts);
        assert!(kinds(&net.simplified_without(&outputs, &[])).contains("Select"));
    }
}

#[test]
fn heads_that_are_folded_into_the_batch_meet_their_mask_unfolded() {
    let mut net = Net::new(4);
    let [queries, keys, values] = [(); 3].map(|()| net.input(&[8, 3, 5]));
    let mask = net.input(&[2, 1, 3, 3]);
    let scores = net.add(MatMul::new().transpose_b(true), &[queries, keys]);
    let scores = net.reshape(scores, &[2, 4, 3, 3]);
    let scores = net.add(Add, &[scores, mask]);
    let scores = net.reshape(scores, &[8, 3, 3]);
    let y = mix(&mut net, scores, values);
    net.becomes(&[y], Pass::Attention, "Reshape Reshape Reshape Attention Reshape");
}

#[test]
fn repeated_keys_and_values_become_groups() {
    let mut net = Net::new(5);
    let queries = net.input(&SHAPE);
    let [keys, values] = [(); 2].map(|()| {
        let x = net.input(&[2, 2, 3, 5]);
        let x = net.reshape(x, &[2, 2, 1, 3, 5]);
        let x = net.add(Broadcast::new().shape(vec![2, 2, 2, 3, 5]), &[x]);
        net.reshape(x, &SHAPE)
    });
    let scores = scores(&mut net, queries, keys);
    let y = mix(&mut net, scores, values);
    net.becomes(&[y], Pass::Attention, "Attention");
}

#[test]
fn keys_and_values_that_the_products_broadcast_are_one_group() {
    let mut net = Net::new(12);
    let (queries, [keys, values]) = (net.input(&SHAPE), [(); 2].map(|()| net.input(&[2, 1, 3, 5])));
    let scores = scores(&mut net, queries, keys);
    let y = mix(&mut net, scores, values);
    net.becomes(&[y], Pass::Attention, "Attention");
}

#[test]
fn near_misses_stay() {
    let mut net = Net::new(6);
    let [queries, keys, values] = [(); 3].map(|()| net.input(&SHAPE));
    let (scores, mask) = (scores(&mut net, queries, keys), net.input(&[1, 1, 3, 3]));
    let mut misses = Vec::new();

    let across = net.add(Softmax::new().axis(2), &[scores]);
    misses.push(vec![net.add(MatMul::new(), &[across, values])]);
    misses.push(vec![mix(&mut net, scores, values), scores]);
    let masked = net.add(Add, &[scores, mask]);
    let scaled_late = net.with(Mul, masked, 2.0);
    misses.push(vec![mix(&mut net, scaled_late, values)]);
    let (seen, mild) = (net.constant(booleans([1, 1, 1, 3], &[1, 0, 1])), net.scalar(scores, -1.0));
    let replaced = net.add(Select::new(), &[seen, scores, mild]);
    misses.push(vec![mix(&mut net, replaced, values)]);

    misses.iter().for_each(|outputs| net.is_left_by(outputs, Pass::Attention));
}
