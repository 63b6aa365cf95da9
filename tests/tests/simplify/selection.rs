//! Rows that are picked before they are computed.

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::{Add, Div, Mul, Sub};
use tenon_graph::layers::UnaryFunction::{Sigmoid, Tanh};
use tenon_graph::layers::{Cast, FullyConnected, Gather, LayerNorm, Slice, Split};
use tenon_graph::{DataType, Tensor, TensorId};

use crate::net::Net;

/// The end of a transformer, on `[2, 6, 4]`.
fn block(net: &mut Net) -> TensorId {
    let (x, scale, weights) = (net.input(&[2, 6, 4]), net.positive(&[4]), net.weights(&[4, 4]));
    let normal = net.add(LayerNorm::new(), &[x, scale]);
    let product = net.add(FullyConnected::new(), &[normal, weights]);
    let activated = net.add(Tanh, &[product]);
    net.add(Sub, &[x, activated])
}

fn slice(starts: [usize; 3], steps: [isize; 3], sizes: [usize; 3]) -> Slice {
    Slice::new().starts(starts.to_vec()).steps(steps.to_vec()).sizes(sizes.to_vec())
}

#[test]
fn a_block_is_computed_only_for_the_token_that_is_read() {
    let mut net = Net::new(1);
    let (y, last) = (block(&mut net), net.constant(Tensor::from_slice([], &[5i32]).unwrap()));
    let token = net.add(Gather::new().axis(1), &[y, last]);
    net.becomes(&[token], Pass::Selections, "Gather LayerNorm FullyConnected Tanh Sub");

    let tokens = net.add(slice([0, 4, 0], [1, -3, 1], [2, 2, 4]), &[y]);
    net.becomes(&[tokens], Pass::Selections, "Slice LayerNorm FullyConnected Tanh Sub");
}

#[test]
fn the_last_logits_need_only_the_last_row_of_a_gated_block() {
    let mut net = Net::new(4);
    let product = |net: &mut Net, x, units| {
        let weights = net.weights(&[units, 4]);
        net.add(FullyConnected::new(), &[x, weights])
    };
    let (x, scale) = (net.input(&[1, 6, 4]), net.positive(&[4]));
    let residual = product(&mut net, x, 4);
    let normal = net.add(LayerNorm::new().rms(true), &[residual, scale]);
    let flat = net.reshape(normal, &[6, 4]);
    let both = product(&mut net, flat, 8);
    let halves = net.builder.add_many(Split::new().axis(1).sizes(vec![4, 4]), &[both]).unwrap();
    let sigmoid = net.add(Sigmoid, &[halves[0]]);
    let gate = net.add(Mul, &[halves[0], sigmoid]);
    let gated = net.add(Mul, &[gate, halves[1]]);
    let gated = net.reshape(gated, &[1, 6, 4]);
    let sum = net.add(Add, &[residual, gated]);
    let logits = product(&mut net, sum, 9);
    let logits = net.builder.add_as(Cast::new(), &[logits], DataType::BFloat16, None).unwrap();
    let last = net.add(slice([0, 5, 0], [1; 3], [1, 1, 9]), &[logits]);
    let graph = net.simplified_without(&[last], &[]);
    assert_eq!(graph.layers()[0].op.name(), "Slice");
    assert!(graph.layers().iter().all(|it| !graph.info(it.outputs[0]).shape().contains(&6)));

    // A second reader of the residual needs all its rows, but none of the later layers' rows.
    let graph = net.simplified_without(&[last, residual], &[]);
    let is_whole = |it: &&tenon_graph::Layer| graph.info(it.outputs[0]).shape().contains(&6);
    assert_eq!(graph.layers().iter().filter(is_whole).count(), 1);
}

#[test]
fn a_reshape_that_mixes_rows_ends_the_move() {
    let mut net = Net::new(5);
    let x = net.input(&[6, 2, 4]);
    let x = net.add(Tanh, &[x]);
    let x = net.reshape(x, &[2, 6, 4]);
    let y = net.add(Sigmoid, &[x]);
    let token = net.add(slice([0, 5, 0], [1; 3], [2, 1, 4]), &[y]);
    net.becomes(&[token], Pass::Selections, "Tanh Reshape Slice Sigmoid");
}

#[test]
fn two_selections_of_rows_keep_their_order() {
    let mut net = Net::new(6);
    let x = net.input(&[2, 6, 4]);
    let sample = net.add(slice([1, 0, 0], [1; 3], [1, 6, 4]), &[x]);
    let token = net.add(slice([0, 5, 0], [1; 3], [1, 1, 4]), &[sample]);
    net.is_left_by(&[token], Pass::Selections);
}

#[test]
fn operands_may_broadcast_along_any_axis() {
    for shape in [[1, 6, 4], [2, 1, 4], [2, 6, 1], [1, 1, 4]] {
        let mut net = Net::new(2);
        let (x, divisor) = (net.input(&[2, 6, 4]), net.positive(&shape));
        let y = net.add(Div, &[x, divisor]);
        let indices = net.constant(Tensor::from_slice([2, 1], &[3i32, 0]).unwrap());
        let gathered = net.add(Gather::new().axis(1), &[y, indices]);
        net.becomes(&[gathered], Pass::Selections, "Gather Div");
        let sliced = net.add(slice([0, 1, 0], [1; 3], [2, 3, 4]), &[y]);
        net.becomes(&[sliced], Pass::Selections, "Slice Div");
    }
}

#[test]
fn columns_most_rows_and_shared_results_are_left() {
    let mut net = Net::new(3);
    let y = block(&mut net);
    for sizes in [[2, 6, 1], [2, 4, 4], [1, 1, 4]] {
        let part = net.add(slice([0; 3], [1; 3], sizes), &[y]);
        net.is_left_by(&[part], Pass::Selections);
    }
    let token = net.add(slice([0; 3], [1; 3], [2, 1, 4]), &[y]);
    net.is_left_by(&[token, y], Pass::Selections);
}
