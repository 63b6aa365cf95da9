//! Rows that are picked before they are computed.

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::{Div, Sub};
use tenon_graph::layers::UnaryFunction::Tanh;
use tenon_graph::layers::{FullyConnected, Gather, LayerNorm, Slice};
use tenon_graph::{Tensor, TensorId};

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
