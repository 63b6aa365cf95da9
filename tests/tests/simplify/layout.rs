//! Transposes and reshapes cancel.

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::{Add, Mul};
use tenon_graph::layers::UnaryFunction::{Sigmoid, Tanh};
use tenon_graph::layers::{Concat, DynamicQuantize, Pad, Reduce, ReduceFunction, Softmax, Split};

use crate::net::Net;

#[test]
fn a_residual_network_keeps_only_its_outer_transposes() {
    let mut net = Net::new(1);
    let x = net.input(&[1, 3, 5, 4]);
    let mut y = net.onnx_conv(x, 2);
    for _ in 0..2 {
        let branch = net.onnx_conv(y, 2);
        y = net.add(Add, &[branch, y]);
        y = net.relu(y);
    }
    net.becomes(&[y], Pass::Layout, "Transpose Conv2d Conv2d Add Conv2d Add Transpose");
}

#[test]
fn squeeze_and_excitation_needs_no_reshapes() {
    let mut net = Net::new(2);
    let x = net.input(&[1, 3, 5, 4]);
    let y = net.onnx_conv(x, 2);
    let mean = net.add(Reduce::new().function(ReduceFunction::Mean).axes(vec![2, 3]), &[y]);
    let gate = net.onnx_conv(mean, 2);
    let gate = net.add(Sigmoid, &[gate]);
    let y = net.add(Mul, &[y, gate]);
    let y = net.onnx_conv(y, 1);
    net.becomes(&[y], Pass::Layout, "Transpose Conv2d Reduce Conv2d Sigmoid Mul Conv2d Reshape");
}

#[test]
fn skip_connections_concatenate_channels_last() {
    let mut net = Net::new(3);
    let x = net.input(&[2, 3, 5, 4]);
    let skip = net.onnx_conv(x, 2);
    let deep = net.onnx_conv(skip, 3);
    let y = net.add(Concat::new().axis(1), &[skip, deep]);
    let y = net.add(Pad::new().before(vec![0, 0, 1, 2]).after(vec![0; 4]), &[y]);
    let y = net.onnx_conv(y, 2);
    let y = net.add(Softmax::new().axis(1), &[y]);
    net.becomes(&[y], Pass::Layout, "Transpose Conv2d Conv2d Concat Conv2d Softmax Transpose");
}

#[test]
fn one_dimensional_networks_stay_in_four_axes() {
    for batch in [1, 2] {
        let mut net = Net::new(4);
        let x = net.input(&[batch, 3, 7]);
        let y = net.onnx_conv(x, 4);
        let halves = net.builder.add_many(Split::new().axis(1).sizes(vec![2, 2]), &[y]).unwrap();
        let gates = [net.add(Tanh, &[halves[0]]), net.add(Sigmoid, &[halves[1]])];
        let y = net.add(Mul, &gates);
        let y = net.onnx_conv(y, 3);
        let y = net.add(Add, &[y, x]);
        let y = net.onnx_conv(y, 2);
        let expected =
            "Transpose Reshape Conv2d Split Tanh Sigmoid Mul Conv2d Add Conv2d Reshape Transpose";
        net.becomes(&[y], Pass::Layout, expected);
    }
}

#[test]
fn transposes_merge_across_reshapes() {
    let mut net = Net::new(5);
    let x = net.input(&[1, 4, 5, 3]);
    let y = net.transpose(x, &[0, 3, 1, 2]);
    let y = net.reshape(y, &[1, 3, 20]);
    let y = net.transpose(y, &[0, 2, 1]);
    net.becomes(&[y], Pass::Layout, "Reshape");
}

#[test]
fn transposes_stay_apart_where_a_reshape_mixes_their_axes() {
    let mut net = Net::new(6);
    let x = net.input(&[2, 3]);
    let y = net.transpose(x, &[1, 0]);
    let y = net.reshape(y, &[2, 3]);
    let y = net.transpose(y, &[1, 0]);
    net.is_left_by(&[y], Pass::Layout);
}

#[test]
fn one_transpose_does_not_become_two() {
    let mut net = Net::new(7);
    let (x, other) = (net.input(&[4, 3]), net.input(&[3, 4]));
    let x = net.transpose(x, &[1, 0]);
    let y = net.add(Add, &[x, other]);
    net.is_left_by(&[y], Pass::Layout);
}

#[test]
fn a_channel_shuffle_is_the_only_transpose_inside_its_network() {
    let mut net = Net::new(8);
    let x = net.input(&[2, 3, 5, 4]);
    let y = net.onnx_conv(x, 6);
    let y = net.add(Tanh, &[y]);
    let y = net.reshape(y, &[2, 2, 3, 5, 4]);
    let y = net.transpose(y, &[0, 2, 1, 3, 4]);
    let y = net.reshape(y, &[2, 6, 5, 4]);
    let halves = net.builder.add_many(Split::new().axis(1).sizes(vec![3, 3]), &[y]).unwrap();
    let branch = net.onnx_conv(halves[0], 3);
    let y = net.add(Concat::new().axis(1), &[branch, halves[1]]);
    let y = net.onnx_conv(y, 2);
    let expected =
        "Transpose Conv2d Tanh Reshape Transpose Reshape Split Conv2d Concat Conv2d Transpose";
    net.becomes(&[y], Pass::Layout, expected);
}

#[test]
fn dynamic_quantization_works_in_any_layout() {
    let mut net = Net::new(1);
    let x = net.input(&[1, 4, 5, 3]);
    let planes = net.transpose(x, &[0, 3, 1, 2]);
    let mut outputs = net.builder.add_many(DynamicQuantize::new(), &[planes]).unwrap();
    outputs[0] = net.transpose(outputs[0], &[0, 2, 3, 1]);
    net.becomes(&outputs, Pass::Layout, "DynamicQuantize");
}
