//! Arithmetic stays out of the weights where it would change more than the rounding.

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::{self, Add, Div, Mul, Sub};
use tenon_graph::layers::{Conv2d, MatMul};
use tenon_graph::{Tensor, TensorId};

use crate::net::{Net, numbers};

fn image(net: &mut Net, value: f32) -> TensorId {
    net.input_of(Tensor::from_slice([1, 5, 5, 1], &[value; 25]).unwrap())
}

fn box_sum(net: &mut Net, x: TensorId) -> TensorId {
    let ones = net.floats(&[1, 5, 5, 1], &[1.0; 25]);
    net.add(Conv2d::new(), &[x, ones])
}

fn row_sum(net: &mut Net, x: TensorId) -> TensorId {
    let (x, ones) = (net.reshape(x, &[1, 25]), net.floats(&[25, 2], &[1.0; 50]));
    net.add(MatMul::new(), &[x, ones])
}

#[track_caller]
fn assert_unchanged(net: &Net, y: TensorId) {
    net.is_left_by(&[y], Pass::ChannelArithmetic);
    let [found, expected] = [&[], Pass::ALL].map(|off| numbers(&net.run(&[y], off).1[0]));
    assert_eq!(found, expected);
}

const INEXACT: [(BinaryFunction, f32); 4] = [(Div, 25.0), (Mul, 0.04), (Add, 1e-8), (Sub, 0.1)];

#[test]
fn sums_of_whole_numbers_stay_exact() {
    for (function, operand) in INEXACT {
        for sum in [box_sum, row_sum] {
            let mut net = Net::new(1);
            let x = image(&mut net, 1.0);
            let y = sum(&mut net, x);
            let y = net.with(function, y, operand);
            assert_unchanged(&net, y);
        }
        let mut net = Net::new(2);
        let x = image(&mut net, 25.0);
        let x = net.with(function, x, operand);
        let y = box_sum(&mut net, x);
        assert_unchanged(&net, y);
    }
}

#[test]
fn exact_arithmetic_still_moves_into_whole_weights_and_any_into_trained_ones() {
    let mut net = Net::new(3);
    let x = image(&mut net, 1.0);
    let y = box_sum(&mut net, x);
    let y = net.with(Div, y, 4.0);
    let y = net.with(Sub, y, 24.5);
    net.becomes(&[y], Pass::ChannelArithmetic, "Conv2d");
    let y = net.with(Div, y, 25.0);
    net.becomes(&[y], Pass::ChannelArithmetic, "Conv2d Div");

    let y = net.conv(x, 2, 3);
    let y = INEXACT.into_iter().fold(y, |y, (function, operand)| net.with(function, y, operand));
    net.becomes(&[y], Pass::ChannelArithmetic, "Conv2d");
}

#[test]
fn nothing_subnormal_moves_into_a_product() {
    let mut net = Net::new(4);
    let x = image(&mut net, 1.0);
    let y = net.conv(x, 2, 3);
    for function in [Add, Mul] {
        let y = net.with(function, y, 1e-38);
        assert_unchanged(&net, y);
    }
    let y = net.clamp(y, 1e-38, 1.0);
    net.is_left_by(&[y], Pass::Activations);
}
