//! Layers read large weights as they are stored.

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::Mul;
use tenon_graph::layers::{Cast, Conv2d, FullyConnected, MatMul};
use tenon_graph::{DataType, Graph, Tensor, TensorId, f16};

use crate::net::{Net, kinds, lacking, quirky_first};

/// The type and shape of the weights that the first layer is left with.
fn weights_of(net: &Net, output: TensorId, disabled: &[Pass]) -> (DataType, Vec<usize>) {
    let graph: Graph = net.simplified_without(&[output], disabled);
    assert_eq!(graph.layers().len(), 1, "{}", kinds(&graph));
    let info = graph.info(graph.layers()[0].inputs[1]);
    (info.data_type(), info.shape().to_vec())
}

#[test]
fn only_a_small_matrix_is_transposed_ahead() {
    for (depth, shape) in [(300, [300, 250]), (3, [250, 3])] {
        let mut net = Net::new(1);
        let operands = [net.input(&[2, depth]), net.weights(&[depth, 250])];
        let y = net.add(MatMul::new(), &operands);
        assert_eq!(weights_of(&net, y, &[]), (DataType::Float32, shape.to_vec()));
    }
}

#[test]
fn float16_weights_stay_short_unless_they_are_scaled() {
    let mut net = Net::new(2);
    let values = Vec::from_iter((0..250 * 300).map(|it| f16::from_f32((it % 97) as f32 / 971.0)));
    let short = net.constant(Tensor::from_slice([250, 300], &values).unwrap());
    let wide = net.builder.add_as(Cast::new(), &[short], DataType::Float32, None).unwrap();
    let x = net.input(&[2, 300]);
    let y = net.add(FullyConnected::new(), &[x, wide]);
    assert_eq!(weights_of(&net, y, &[]).0, DataType::Float16);
    assert_eq!(weights_of(&net, y, &[Pass::MatrixProducts]).0, DataType::Float32);
    let scaled = net.with(Mul, y, 0.3);
    assert_eq!(weights_of(&net, scaled, &[]).0, DataType::Float32);
}

#[test]
fn a_float_convolution_keeps_its_quantized_weights() {
    let mut net = Net::new(3);
    let operands = [net.input(&[1, 3, 3, 90]), net.dequantized_weights(&[84, 3, 3, 90], 0)];
    let y = net.add(Conv2d::new(), &operands);
    assert_eq!(weights_of(&net, y, &[]).0, DataType::Int8);
    assert_eq!(weights_of(&net, y, &[Pass::Quantized]).0, DataType::Float32);
}

#[test]
fn a_level_1_plugin_keeps_the_layer_or_gives_its_own_reason() {
    let mut net = Net::new(4);
    let operands = [net.input(&[2, 300]), net.weights(&[300, 250])];
    let y = net.add(MatMul::new(), &operands);
    let graph = net.builder.finish(&[y]).unwrap();
    let place = |lacks: &str| {
        lacking(lacks).load_with(graph.clone(), &quirky_first()).unwrap().plan().unwrap()
    };
    assert_eq!(place("Transpose").layers()[0].backend, "QuirkyA");
    let plan = place("FullyConnected");
    assert!(plan.layers()[0].refusals[0].reason.contains("it lacks this kind"));
}
