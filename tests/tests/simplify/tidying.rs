//! Dead code, common subexpressions, identities and constant folding.

use tenon::Pass;
use tenon_graph::layers::BinaryFunction::{Add, Div, Mul, Pow, Sub};
use tenon_graph::layers::UnaryFunction::{Exp, Neg, Tanh};
use tenon_graph::layers::{Broadcast, Concat, FullyConnected, Slice, Split};
use tenon_graph::{Graph, Tensor};

use crate::net::{Net, kinds};

#[test]
fn passes_are_read_by_name() {
    for &pass in Pass::ALL {
        assert_eq!(pass.name().parse(), Ok(pass));
    }
    assert!("folding".parse::<Pass>().unwrap_err().contains("constant-folding"));
}

#[test]
fn dead_layers_go_and_unread_inputs_are_still_taken() {
    let mut net = Net::new(1);
    let (x, unread) = (net.input(&[4]), net.input(&[2]));
    let dead = net.add(Exp, &[unread]);
    net.add(Neg, &[dead]);
    let y = net.add(Tanh, &[x]);
    assert_eq!(kinds(&net.simplified_without(&[y], &[])), "Tanh");
}

#[test]
fn twins_merge_even_with_constants_of_their_own() {
    let mut net = Net::new(2);
    let x = net.input(&[4]);
    let outputs = [3.0, 3.0, 4.0].map(|term| {
        let sum = net.with(Add, x, term);
        net.add(Tanh, &[sum])
    });
    net.becomes(&outputs, Pass::CommonSubexpressions, "Add Tanh Add Tanh");
}

#[test]
fn layers_that_differ_in_their_outputs_or_operand_order_are_no_twins() {
    let mut net = Net::new(3);
    let (a, b) = (net.input(&[4]), net.input(&[4]));
    let outputs = [
        net.quantize(a, 0.1, 0),
        net.quantize(a, 0.2, 0),
        net.add(Sub, &[a, b]),
        net.add(Sub, &[b, a]),
    ];
    net.is_left_by(&outputs, Pass::CommonSubexpressions);
}

#[test]
fn an_output_may_become_an_input() {
    let mut net = Net::new(4);
    let (mut y, empty) = (net.input(&[2, 3]), net.input(&[0, 3]));
    for (function, scalar) in [(Mul, 1.0), (Div, 1.0), (Add, 0.0), (Sub, 0.0), (Pow, 1.0)] {
        y = net.with(function, y, scalar);
    }
    y = net.add(Slice::new().starts(vec![0, 0]).steps(vec![1, 1]).sizes(vec![2, 3]), &[y]);
    y = net.add(Concat::new(), &[empty, y]);
    net.becomes(&[y, y], Pass::Identities, "");
}

#[test]
fn reversals_and_swapped_operands_are_no_identities() {
    let mut net = Net::new(5);
    let x = net.input(&[3]);
    let (zero, one) = (net.scalar(x, 0.0), net.scalar(x, 1.0));
    let reversed = net.add(Slice::new().starts(vec![2]).steps(vec![-1]).sizes(vec![3]), &[x]);
    let outputs =
        [reversed, net.add(Sub, &[zero, x]), net.add(Div, &[one, x]), net.add(Pow, &[one, x])];
    net.is_left_by(&outputs, Pass::Identities);
}

#[test]
fn small_powers_become_products() {
    let mut net = Net::new(6);
    let outputs = [2.0, 3.0, -1.0, 4.0].map(|exponent| {
        let x = net.input(&[5]);
        net.with(Pow, x, exponent)
    });
    net.becomes(&outputs, Pass::Identities, "Square Square Mul Reciprocal Pow");
}

#[test]
fn a_broadcast_goes_only_where_its_reader_implies_it() {
    let mut net = Net::new(7);
    let (wide, narrow, row) = (net.input(&[2, 3]), net.input(&[1, 3]), net.input(&[1, 3]));
    let rows = net.add(Broadcast::new().shape(vec![2, 3]), &[row]);
    let (implied, needed) = (net.add(Add, &[wide, rows]), net.add(Add, &[narrow, rows]));
    net.becomes(&[implied], Pass::Identities, "Add");
    net.is_left_by(&[needed], Pass::Identities);
}

#[test]
fn layers_on_constants_fold() {
    let mut net = Net::new(8);
    let (x, table) = (net.input(&[2]), net.weights(&[5]));
    let table = net.add(Exp, &[table]);
    let parts = net.builder.add_many(Split::new().sizes(vec![2, 3]), &[table]).unwrap();
    let y = net.add(Add, &[x, parts[0]]);
    net.becomes(&[y, parts[1]], Pass::ConstantFolding, "Add");
}

#[test]
fn a_reshaped_constant_shares_its_data() {
    let mut net = Net::new(9);
    let (x, table) = (net.input(&[2, 50]), net.weights(&[100]));
    let reshaped = net.reshape(table, &[2, 50]);
    let y = net.add(Add, &[x, reshaped]);
    let id = |graph: &Graph| graph.operands().iter().find_map(|o| o.constant.clone()).unwrap().id();
    assert_eq!(id(&net.becomes(&[y], Pass::ConstantFolding, "Add")), id(net.builder.graph()));
}

#[test]
fn a_small_constant_grows_large_only_as_weights() {
    let mut net = Net::new(10);
    let (x, row) = (net.input(&[1, 300]), net.weights(&[1, 300]));
    let large = net.add(Broadcast::new().shape(vec![300, 300]), &[row]);
    net.is_left_by(&[large], Pass::ConstantFolding);
    let y = net.add(FullyConnected::new(), &[x, large]);
    net.becomes(&[y], Pass::ConstantFolding, "FullyConnected");
}

#[test]
fn long_chains_need_no_deep_stack() {
    let mut net = Net::new(11);
    let x = net.input_of(Tensor::from_slice([2, 1], &[1.0f32, 2.0]).unwrap());
    let (mut fixed, mut dead) = (net.scalar(x, 1.0), x);
    for _ in 0..10_000 {
        (fixed, dead) = (net.add(Neg, &[fixed]), net.add(Neg, &[dead]));
    }
    let y = net.add(Mul, &[x, fixed]);
    let (graph, results) = net.run(&[y], &[]);
    assert_eq!(kinds(&graph), "");
    assert_eq!(results[0].as_slice::<f32>().unwrap(), [1.0, 2.0]);
}

#[test]
fn nothing_is_computed_for_an_empty_result() {
    let mut net = Net::new(9);
    let (x, empty) = (net.input(&[1, 3]), net.input(&[0, 3]));
    let x = net.add(Exp, &[x]);
    let none = net.add(Add, &[x, empty]);
    let none = net.add(Tanh, &[none]);
    let y = net.add(Concat::new(), &[x, none]);
    net.becomes(&[y, none], Pass::Identities, "Exp");
}
